import numpy as np
import pytest

from fastcrf._labels import coding
from fastcrf._labels.coding import Coded, LabelReader


def read(*sequences):
    reader = LabelReader("y")
    for number, labels in enumerate(sequences):
        reader.add(number, labels, len(labels))
    return reader.coded()


def test_labels_are_numbered_by_first_appearance():
    coded = read(["b", None, {"c", "a"}], np.array(["a", "b"]))
    assert coded.codes.tolist() == [1, 0, 2, 3, 1]
    assert list(coded.labels()) == ["b", "a", "c"]
    assert coded.first_unknown(["a", "b"]) == (2, "c")
    assert coded.first_unknown(["a", "b", "c"]) is None


def test_none_is_not_a_value():
    assert read([None]).used() == {}
    assert read([None, "a"]).take(np.array([False, True])).used() == {1: "a"}


def test_frequencies_add_up_over_chunks():
    codes = np.random.default_rng(0).integers(3, size=coding.CHUNK + 5)
    assert Coded(codes, [None, "a", "b"]).frequencies.tolist() == np.bincount(codes).tolist()


@pytest.mark.parametrize("all_as_sets", [False, True])
def test_labels_outside_the_classes_are_left_out(all_as_sets):
    coded = read(["b", None, {"a", "z"}, "z"])
    allowed = coded.allowed(["a", "b"], all_as_sets=all_as_sets)
    assert allowed.flags().tolist() == [[0, 1], [1, 1], [1, 0], [0, 0]]
    assert (allowed.codes[[0, 2]] < 0).tolist() == [all_as_sets] * 2


@pytest.mark.parametrize("bad", [set(), ["a"], np.nan, {None}])
def test_a_bad_label_is_placed(bad):
    with pytest.raises(ValueError, match=r"sequence 1, position 2.* cannot be a label"):
        read(["a"], ["a", {"a", "b"}, bad, "b"])


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("y", "ab", r"y\[3\] is 'ab', not a list of labels"),
        ("y", ["a"], "sequence 3 has 2 items but 1 labels$"),
        ("allowed", ["a"], "1 labels in allowed$"),
    ],
)
def test_a_bad_sequence_is_named(name, labels, message):
    with pytest.raises(ValueError, match=message):
        LabelReader(name).add(3, labels, 2)


def test_the_most_labels(monkeypatch):
    monkeypatch.setattr(coding, "MAX_LABELS", 2)
    assert len(read(["a", "b"]).labels()) == 2
    with pytest.raises(ValueError, match="more than 2 distinct labels"):
        read(["a", {"b", "c"}])
