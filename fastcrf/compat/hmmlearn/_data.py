"""Stacked sequences, checked as hmmlearn checks them, and in the forms that the kernels take."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln
from sklearn.utils import check_array

from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import MAX_OBSERVATION
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels.checks import are_within
from fastcrf.compat.hmmlearn import _engine


def checked_samples(X: Any) -> NDArray[Any]:
    """Check X as `check_array` does. Calling that would take longer than scoring a short X."""
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size
    if is_plain and (X.dtype.kind in "iu" or (X.dtype.kind == "f" and np.isfinite(X).all())):
        return X
    return check_array(X)


def float_array(values: Any) -> Floats:
    array = np.ascontiguousarray(values, float)
    return array if array.flags.aligned else array.copy()


def offsets_for(lengths: Any, rows: int) -> Ints:
    if lengths is None:
        return np.array([0, rows], np.int64)
    sizes = np.ravel(lengths)
    if sizes.sum() != rows:
        raise ValueError(f"lengths add up to {sizes.sum()}, but X has {rows} rows")
    if sizes.dtype.kind not in "iub" and not all(hasattr(size, "__index__") for size in sizes):
        raise TypeError(f"lengths must be integers, not {sizes.dtype}")
    if len(wrong := np.flatnonzero((sizes < 0) | (sizes > rows))):
        raise ValueError(f"lengths[{wrong[0]}] is {sizes[wrong[0]]}, outside 0 to {rows}")
    return offsets_of(sizes)


class Data:
    """X and the offsets of its non-empty sequences, with a cache of what a fit derives."""

    def __init__(self, X: Any, lengths: Any = None) -> None:
        self.X = X
        self.offsets = offsets_for(lengths, len(X))
        if len(self.offsets) > 2:
            self.offsets = self.offsets[np.append(True, self.offsets[1:] > self.offsets[:-1])]

    def sequences(self) -> list[Any]:
        return [self.X[low:high] for low, high in itertools.pairwise(self.offsets.tolist())]

    @functools.cached_property
    def numbers(self) -> tuple[Floats, bool]:
        """X as floats, and whether they are all of a size that the kernels can trust."""
        values = float_array(self.X)
        if values.ndim != 2 or not values.shape[1]:
            raise ValueError(f"X must have shape (n_samples, n_features), not {values.shape}")
        return values, are_within(values.ravel(), -MAX_OBSERVATION, MAX_OBSERVATION)

    def columns(self, d: int) -> tuple[Floats, bool]:
        """Return `numbers`, after checking that X has d columns."""
        if (found := self.numbers[0].shape[1]) != d:
            raise ValueError(f"X has {found} column(s), but the model has {d}")
        return self.numbers

    @functools.cached_property
    def symbols(self) -> tuple[NDArray[Any], int] | None:
        """The symbols and the largest of them, or None unless X is one column of indices."""
        X = self.X
        if not isinstance(X, np.ndarray) or X.shape[1:] != (1,) or X.dtype.kind not in "iu":
            return None
        # Read as unsigned, negative numbers are the largest, which spares a pass.
        largest = int(np.maximum.reduce(X.view(f"{X.dtype.byteorder}u{X.itemsize}"), axis=None))
        if largest >> min(8 * X.itemsize - (X.dtype.kind == "i"), 31):
            return None
        return X.ravel().astype(np.uint8 if largest < 256 else np.int32), largest

    @functools.cached_property
    def poisson_constants(self) -> Floats:
        return _engine.poisson_constants(self.numbers[0])

    @functools.cached_property
    def multinomial_constants(self) -> Floats:
        """The log normaliser of each row as a multinomial.

        A multinomial is independent Poissons, given their total n. The rates add up to 1, so
        p(n) = 1 / (e n!).
        """
        totals = np.maximum(self.numbers[0].sum(axis=1), 0)
        return self.poisson_constants + gammaln(totals + 1) + 1
