"""`allowed=`: the labels that a prediction is held to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import is_ordered
from fastcrf._features.labels import LabelReader
from fastcrf._limits import BadPlace

Result = TypeVar("Result")


class Restriction:
    def __init__(self, allowed: Iterable[Any], classes: list[Any]) -> None:
        if not is_ordered(allowed):
            raise ValueError(f"allowed must hold a list for each sequence, not {allowed!r:.40}")
        self._allowed, self._classes = list(allowed), classes

    def counting(self, sequences: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        count, expected = 0, len(self._allowed)
        for count, sequence in enumerate(sequences, 1):
            if count > expected:
                raise ValueError(f"X has more sequences than allowed, which has {expected}")
            yield sequence
        if count < expected:
            raise ValueError(f"allowed has more sequences than X, which has {count}")

    def before(self, task: Callable[[Corpus], Result]) -> Callable[[Corpus], Result]:
        return lambda corpus: task(self._apply(corpus))

    def _apply(self, corpus: Corpus) -> Corpus:
        reader = LabelReader("allowed")
        for number, length in zip(corpus.numbers, np.diff(corpus.offsets).tolist(), strict=True):
            reader.add(number, self._allowed[number], length)
        if stranger := reader.first_stranger(self._classes):
            cause = f"{stranger[1]!r:.40} is not among the labels, {self._classes!r:.200}"
            raise BadPlace(*corpus.place(stranger[0]), cause)
        corpus.allowed = reader.marks(self._classes)
        return corpus
