"""Read the sequences of X in step with their labels: `y` in training, and `allowed` after it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fastcrf._core.arrays import copy_if_iterator, is_ordered, unwrapped
from fastcrf._core.errors import BadPlace
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import length_of, numbered
from fastcrf._features.schema import Schema
from fastcrf._features.shares import encode_in_shares, number_strings
from fastcrf._labels.coding import LabelReader

Result = TypeVar("Result")

_ENDED = object()


class Labelled(LabelReader):
    """One pass over X and y together, which yields numbered sequences and codes their labels.

    Sequences of weight 0 are passed over, so that they leave no trace in the model.
    """

    def __init__(self, X: Iterable[Any], y: Iterable[Any], weights: Floats | None = None) -> None:
        if not is_ordered(y):
            raise ValueError(f"y must hold a list of labels for each sequence, not {y!r:.40}")
        super().__init__("y")
        self._X, self._y, self._weights = unwrapped(X), unwrapped(y), weights

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        y, weights = iter(self._y), self._weights
        count = 0
        for number, x in numbered(self._X):
            count, labels = number + 1, next(y, _ENDED)
            if labels is _ENDED:
                raise ValueError(f"X has more sequences than y, which has {number}")
            if weights is not None and number >= len(weights):
                raise ValueError(f"X has more sequences than sample_weight, which has {number}")
            if weights is None or weights[number]:
                yield number, x
                self.add(number, labels, length_of(x))
        if next(y, _ENDED) is not _ENDED:
            raise ValueError(f"y has more sequences than X, which has {count}")
        if weights is not None and len(weights) != count:
            raise ValueError(f"sample_weight has {len(weights)} entries for {count} sequences")

    def encode_lists(self, schema: Schema, team: Team) -> Corpus | None:
        """Encode X on all threads if it and y are lists. If this returns None, it read nothing."""
        X, y, weights = self._X, self._y, self._weights
        if type(X) is not list or type(y) is not list or len(X) != len(y):
            return None
        numbers: Sequence[int] = range(len(X))
        if weights is not None:
            if len(weights) != len(X):
                return None
            numbers = np.flatnonzero(weights).tolist()
            X, y = [X[i] for i in numbers], [y[i] for i in numbers]
        if (corpus := encode_in_shares(X, schema, team)) is None:
            return None
        corpus.numbers = numbers
        if strings := number_strings(y, corpus.offsets, team):
            distinct, indices = strings
            self._codes.append(self._coder.encode(distinct).take(indices))
        else:
            for sequence in zip(numbers, y, np.diff(corpus.offsets).tolist(), strict=True):
                self.add(*sequence)
        return corpus


class Restriction:
    """The labels to which `allowed=` restricts a prediction, attached to each corpus in turn."""

    def __init__(self, allowed: Iterable[Any], classes: list[Any]) -> None:
        if not is_ordered(allowed):
            raise ValueError(f"allowed must hold a list for each sequence, not {allowed!r:.40}")
        self._allowed, self._classes = list(copy_if_iterator(allowed)), classes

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
        coded = reader.coded()
        if unknown := coded.first_unknown(self._classes):
            row, label = unknown
            cause = f"{label!r:.40} is not among the labels, {self._classes!r:.200}"
            raise BadPlace(*corpus.place(row), cause)
        corpus.allowed = coded.allowed(self._classes)
        return corpus
