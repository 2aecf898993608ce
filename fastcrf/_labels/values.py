"""Check that Python values can be labels, and order and return lists of them."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.limits import MAX_NESTING
from fastcrf._core.types import Ints


def plain_label(label: Any, depth: int = 0) -> Any:
    """Turn the NumPy scalars in a label into Python's own, or raise TypeError if it is no label."""
    if isinstance(label, np.generic) and label.dtype.kind in "biufSU":
        label = label.item()
    if isinstance(label, tuple) and depth < MAX_NESTING:
        parts = tuple(plain_label(part, depth + 1) for part in label)
        return parts if type(label) is tuple else label
    if isinstance(label, str | bytes | int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    raise TypeError


def in_order(labels: Collection[Any]) -> list[Any]:
    """Sort labels if they can be compared, and otherwise keep their order."""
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


def find_labels(labels: Iterable[Any], classes: list[Any]) -> Ints:
    """Find each label's index in `classes`, or -1 if it is not there."""
    index = {label: i for i, label in enumerate(classes)}
    return np.array([index.get(label, -1) for label in labels], np.int32)


def label_array(labels: list[Any]) -> NDArray[Any]:
    """Put labels in a vector whose dtype gives them back unchanged."""
    kinds = set(map(type, labels))
    if kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, labels)) < 2**63):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def one_line(label: object) -> str:
    """Return a label as one line of text, in which no control code acts on a terminal."""
    return text if (text := str(label)).isprintable() else repr(text)
