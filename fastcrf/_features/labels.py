"""Labels: which values may be one, and their pairing with the sequences of X."""

from __future__ import annotations

import array
import math
from collections.abc import Collection, Iterable, Iterator, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._features.corpus import Marks
from fastcrf._features.encoding import is_ordered, length_of, numbered
from fastcrf._limits import MAX_LABELS, MAX_NESTING, BadPlace
from fastcrf._types import Floats, Ints

_ENDED = object()


def plain_label(label: Any, depth: int = 0) -> Any:
    """The label, with NumPy scalars turned into Python's own."""
    if isinstance(label, np.generic) and label.dtype.kind in "biufSU":
        label = label.item()
    if isinstance(label, tuple) and depth < MAX_NESTING:
        parts = tuple(plain_label(part, depth + 1) for part in label)
        return parts if type(label) is tuple else label
    if isinstance(label, str | bytes | int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    raise TypeError


def in_order(labels: Collection[Any]) -> list[Any]:
    """Sorted where they compare, otherwise as they come."""
    try:
        return sorted(labels)
    except TypeError:
        return list(labels)


def distinct_labels(labels: Any, name: str, most: int) -> list[Any]:
    """Check a list of labels that a file or an option gave."""
    try:
        if not set(map(type, labels)) <= {str, int}:
            labels = list(map(plain_label, labels))
        if isinstance(labels, list) and 1 <= len(set(labels)) == len(labels) <= most:
            return labels
    except TypeError:
        pass
    raise ValueError(f"{name} must be 1 to {most:,} distinct values, none of them missing")


class _Codes(dict[Any, int]):
    """Numbers labels by first appearance, and sets of them downwards from -1, which is None."""

    def __init__(self) -> None:
        super().__init__({None: -1})
        self.labels: list[Any] = []
        self.sets: list[list[int]] = [[]]

    def __missing__(self, label: Any) -> int:
        if not isinstance(label, frozenset):
            self.labels.append(plain_label(label))
            return self.setdefault(self.labels[-1], len(self.labels) - 1)
        members = [self[plain_label(member)] for member in sorted(label, key=repr)]
        if not members:
            raise TypeError
        if len(members) == 1:
            return members[0]
        self.sets.append(members)
        return self.setdefault(label, -len(self.sets))


class LabelReader:
    """Collects a label, a set of labels or None for each position of some sequences."""

    def __init__(self, name: str) -> None:
        self._name, self._codes, self._coded = name, _Codes(), array.array("i")

    def add(self, number: int, labels: Any, length: int) -> None:
        if labels is None:
            labels = [None] * length
        if type(labels) is not list:
            if not is_ordered(labels):
                raise ValueError(
                    f"{self._name}[{number}] is {labels!r:.40}, not a list of labels; "
                    "pass [x] and [labels] for a single sequence"
                )
            labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        if len(labels) != length:
            where = "" if self._name == "y" else f" in {self._name}"
            raise ValueError(
                f"sequence {number} has {length} items but {len(labels)} labels{where}"
            )
        before, code_of = len(self._coded), self._codes.__getitem__
        try:
            try:
                self._coded.extend(map(code_of, labels))
            except TypeError:  # a set cannot be a key
                rest = labels[len(self._coded) - before :]
                self._coded.extend(code_of(frozenset(s) if isinstance(s, Set) else s) for s in rest)
        except TypeError:
            position = len(self._coded) - before
            cause = (
                "cannot be a label; use a str, bytes, int, bool, finite float or a tuple of these, "
                "a set of one or more, or None"
            )
            raise BadPlace(number, position, f"{labels[position]!r:.40} {cause}") from None
        if len(self._codes.labels) > MAX_LABELS:
            raise ValueError(
                f"{self._name} has more than {MAX_LABELS:,} distinct labels by sequence {number}"
            )

    @property
    def labels(self) -> list[Any]:
        """By first appearance."""
        return self._codes.labels

    @property
    def is_partial(self) -> bool:
        return bool(np.min(self._coded, initial=0) < 0)

    def classes(self) -> list[Any]:
        return in_order(self._codes.labels)

    def marks(self, classes: list[Any]) -> Marks:
        """In terms of `classes`. Any other label becomes the last set, which is empty."""
        found, members = find_labels(self._codes.labels, classes), self._codes.sets
        sets = np.zeros((len(members) + 1, len(classes) + 1), bool)
        for flags, own in zip(sets, members, strict=False):
            flags[found[own] if own else slice(None)] = True
        found[found < 0] = ~len(members)
        table = np.append(found, np.arange(-len(members), 0, dtype=np.int32))
        return Marks(table[np.asarray(self._coded)], np.ascontiguousarray(sets[:, :-1]))

    def first_stranger(self, classes: list[Any]) -> tuple[int, Any] | None:
        """The first row that names a label outside `classes`, and that label."""
        (strangers,) = np.nonzero(find_labels(self._codes.labels, classes) < 0)
        if not len(strangers):
            return None
        first = int(strangers[0])
        holders = [~i for i, members in enumerate(self._codes.sets) if first in members]
        return int(np.isin(self._coded, [first, *holders]).argmax()), self._codes.labels[first]


class Labelled(LabelReader):
    """Walks X and y together, once: yields numbered sequences and keeps the labels' codes.

    Sequences of weight 0 are passed over, so that they leave no trace in the model.
    """

    def __init__(self, X: Iterable[Any], y: Iterable[Any], weights: Floats | None = None) -> None:
        if not is_ordered(y):
            raise ValueError(f"y must hold a list of labels for each sequence, not {y!r:.40}")
        super().__init__("y")
        self._X, self._y, self._weights = X, iter(y), weights

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        count, weights = 0, self._weights
        for number, x in numbered(self._X):
            count, labels = number + 1, next(self._y, _ENDED)
            if labels is _ENDED:
                raise ValueError(f"X has more sequences than y, which has {number}")
            if weights is not None and number >= len(weights):
                raise ValueError(f"X has more sequences than sample_weight, which has {number}")
            if weights is None or weights[number]:
                yield number, x
                self.add(number, labels, length_of(x))
        if next(self._y, _ENDED) is not _ENDED:
            raise ValueError(f"y has more sequences than X, which has {count}")
        if weights is not None and len(weights) != count:
            raise ValueError(f"sample_weight has {len(weights)} entries for {count} sequences")
        del self._X, self._y  # the labels outlive them


def find_labels(labels: Iterable[Any], classes: list[Any]) -> Ints:
    index = {label: i for i, label in enumerate(classes)}
    return np.array([index.get(label, -1) for label in labels], np.int32)


def label_array(labels: list[Any]) -> NDArray[Any]:
    """A vector from which labels come back as they went in."""
    kinds = set(map(type, labels))
    if kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, labels)) < 2**63):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))
