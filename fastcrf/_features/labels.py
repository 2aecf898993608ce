"""Labels: which values may be one, and their pairing with the sequences of X."""

from __future__ import annotations

import array
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._features.encoding import is_ordered, numbered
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
    """Numbers labels by first appearance."""

    def __missing__(self, label: Any) -> int:
        return self.setdefault(plain_label(label), len(self))


class Labelled:
    """Walks X and y together, once: yields numbered sequences and keeps the labels' codes.

    Sequences of weight 0 are passed over, so that they leave no trace in the model.
    """

    def __init__(self, X: Iterable[Any], y: Iterable[Any], weights: Floats | None = None) -> None:
        if not is_ordered(y):
            raise ValueError(f"y must hold a list of labels for each sequence, not {y!r:.40}")
        self._X, self._y, self._weights = X, iter(y), weights
        self._codes, self._coded = _Codes(), array.array("i")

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
                self._add(number, labels, len(x) if type(x) is list else x.shape[0])
        if next(self._y, _ENDED) is not _ENDED:
            raise ValueError(f"y has more sequences than X, which has {count}")
        if weights is not None and len(weights) != count:
            raise ValueError(f"sample_weight has {len(weights)} entries for {count} sequences")

    def _add(self, number: int, labels: Any, length: int) -> None:
        if type(labels) is not list:
            if not is_ordered(labels):
                raise ValueError(
                    f"y[{number}] is {labels!r:.40}, not a list of labels; "
                    "pass [x] and [labels] for a single sequence"
                )
            labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        if len(labels) != length:
            raise ValueError(f"sequence {number} has {length} items but {len(labels)} labels")
        before = len(self._coded)
        try:
            self._coded.extend(map(self._codes.__getitem__, labels))
        except TypeError:
            position = len(self._coded) - before
            cause = (
                "cannot be a label; use a str, bytes, int, bool, finite float or a tuple of these"
            )
            raise BadPlace(number, position, f"{labels[position]!r:.40} {cause}") from None
        if len(self._codes) > MAX_LABELS:
            raise ValueError(f"y has more than {MAX_LABELS:,} distinct labels by sequence {number}")

    def classes(self) -> list[Any]:
        return in_order(self._codes)

    def gold(self, classes: list[Any]) -> Ints:
        """Each position's label as an index into `classes`, or -1."""
        return find_labels(self._codes, classes).take(np.asarray(self._coded))


def find_labels(labels: Iterable[Any], classes: list[Any]) -> Ints:
    index = {label: i for i, label in enumerate(classes)}
    return np.array([index.get(label, -1) for label in labels], np.int32)


def label_array(labels: list[Any]) -> NDArray[Any]:
    """A vector from which labels come back as they went in."""
    kinds = set(map(type, labels))
    if kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, labels)) < 2**63):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))
