"""How the demo turns places into words."""

from fastcrf._cli.demo import words


def test_the_first_character_begins_a_word_whatever_its_label():
    assert words([2, 3, 0, 1]) == {(0, 2), (2, 4)}
