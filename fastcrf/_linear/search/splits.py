"""Turn `cv` into pairs of sequence numbers, and take those sequences from an encoded corpus."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastcrf._core.arrays import is_ordered, offsets_of
from fastcrf._core.limits import whole_number
from fastcrf._core.types import Ints
from fastcrf._features.corpus import Corpus
from fastcrf._linear.training.examples import Partition

Split = tuple[Ints, Ints]  # the sequences to train on, and those held out


def is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str | bytes)


def pairs_from(splitter: Any, X: Any, y: Any, groups: Any) -> list[Any]:
    try:
        return list(splitter.split(X, y, groups))
    except ValueError as error:
        name = type(splitter).__name__
        if "Stratified" not in name:
            raise
        raise ValueError(
            f"{name} needs one class for each sequence, and y has a label for each position; "
            "split on classes of your own, and give cv those (train, test) pairs"
        ) from error


def splits_of(cv: Any, n: int) -> list[Split]:
    """Make the splits from index pairs, or from a number of folds as `KFold` would."""
    if is_ordered(cv):
        if splits := [_checked(pair, n) for pair in cv]:
            return splits
        raise ValueError("cv gave no splits; a generator of them can be used only once")
    if not isinstance(cv, int | np.integer):
        raise ValueError(
            f"cv must be a number of folds, a splitter or (train, test) pairs, not {cv!r:.40}"
        )
    if whole_number(cv, "cv", 2) > n:
        raise ValueError(f"cv={cv} needs at least {cv} sequences, and X has {n}")
    every = np.arange(n)
    return [(np.delete(every, test), test) for test in np.array_split(every, cv)]


def _checked(pair: Any, n: int) -> Split:
    if not is_ordered(pair) or len(sides := list(pair)) != 2:
        raise ValueError(f"cv must give (train, test) pairs, not {pair!r:.40}")
    return _indices(sides[0], n), _indices(sides[1], n)


def _indices(side: Iterable[Any], n: int) -> Ints:
    indices = np.asarray(side)
    if indices.dtype == bool and indices.shape == (n,):
        indices = np.flatnonzero(indices)
    is_vector = indices.ndim == 1 and indices.dtype.kind in "iu" and len(indices) > 0
    if not is_vector or indices.min() < 0 or indices.max() >= n:
        raise ValueError(
            f"each side of a split in cv must list one or more sequences, numbered from 0 to "
            f"{n - 1}, not {side!r:.40}"
        )
    return indices.astype(np.int64)


def subset(whole: Partition, numbers: Ints) -> Partition:
    """Take these sequences in this order, skipping any of weight 0, which `whole` lacks."""
    corpus = whole.corpus
    held = np.asarray(corpus.numbers, np.int64)
    numbers = numbers[np.isin(numbers, held)]
    chosen = np.searchsorted(held, numbers)
    offsets, rows = _ranges(corpus.offsets, chosen)
    starts, entries = _ranges(corpus.starts, rows)
    taken = Corpus(
        offsets,
        starts,
        corpus.attributes[entries],
        None if corpus.values is None else corpus.values[entries],
        None if corpus.dense is None else corpus.dense[rows],
        numbers.tolist(),
    )
    weights = None if whole.weights is None else whole.weights[chosen]
    return Partition(whole.schema, taken, whole.labels.take(rows), weights)


def _ranges(offsets: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """Stack the chosen ranges. Return their new offsets, and the old index of each element."""
    sizes = offsets[chosen + 1] - offsets[chosen]
    stacked = offsets_of(sizes)
    indices = np.repeat(offsets[chosen] - stacked[:-1], sizes)
    indices += np.arange(stacked[-1])
    return stacked, indices
