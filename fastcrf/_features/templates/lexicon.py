"""Mark the tokens that the entries of a word list cover."""

import functools
import itertools

import numpy as np

from fastcrf._core.types import Ints
from fastcrf._features.names import Names, Vocabulary
from fastcrf._features.segmentation import split_words
from fastcrf._features.templates.spelling import Function
from fastcrf._features.templates.tokens import names_of

_MARKS = names_of("OBI")


class Lexicon:
    """A word list, whose entries are cut like the tokens into words and signs, or characters.

    So the entry "St. Louis" is found however the text was tokenized.
    """

    def __init__(self, entries: list[str], functions: list[Function], by_character: bool) -> None:
        self._entries, self._functions, self._by_character = entries, functions, by_character

    def _pieces(self, text: str) -> list[str]:
        if text.isascii() and text.isalnum() and not self._by_character:
            return [text]
        return list("".join(text.split())) if self._by_character else split_words(text)[0]

    def _mapped(self, names: Names) -> list[str]:
        for function in self._functions:
            names = function.map(names)
        return names.to_strings()

    @functools.cached_property
    def _beginnings(self) -> dict[str, bool]:
        """Map each prefix of an entry to whether it is a whole entry. A space ends each piece."""
        words = [entry.split() for entry in self._entries]
        mapped = iter(self._mapped(names_of(itertools.chain.from_iterable(words))))
        beginnings: dict[str, bool] = {}
        for own in words:
            text = ""
            for word in itertools.islice(mapped, len(own)):
                for piece in self._pieces(word):
                    text += f"{piece} "
                    beginnings.setdefault(text, False)
            beginnings[text] = True
        return beginnings

    def mark(self, tokens: Names, offsets: Ints) -> Names:
        """Mark each token B, I or O, by the first of the longest entries over it."""
        beginnings, distinct = self._beginnings, Vocabulary()
        ids = distinct.number(tokens, adds=True)
        texts = [
            "".join(f"{p} " for p in self._pieces(own)) for own in self._mapped(distinct.names)
        ]
        may_begin = np.array([bool(text) and text in beginnings for text in texts], bool)
        starts = np.flatnonzero(may_begin[ids])
        ends = offsets[np.searchsorted(offsets, starts, "right")]
        numbers, found = ids.tolist(), []
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            text, length = "", 0
            for j in range(start, end):
                text += texts[numbers[j]]
                if (is_whole := beginnings.get(text)) is None:
                    break
                if is_whole and texts[numbers[j]]:
                    length = j + 1 - start
            if length:
                found.append((length, -start))
        marks = np.zeros(len(ids), np.int32)
        for length, back in sorted(found):
            marks[-back : length - back] = 2
            marks[-back] = 1
        return _MARKS.take(marks)
