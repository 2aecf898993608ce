"""The factors that have no kernel: their log densities are tabulated in NumPy, a row at a time.

Where few rows are distinct, as with marks or small counts, only those are kept, and a family's work
no longer grows with the length of the data.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.limits import require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import Factor, Scale

_FEWEST_MERGED = 512  # rows; with fewer, finding the distinct ones costs more than it saves
_REPEATS = 4  # of the average row, from which they are merged
_MOST_KEYS = 1 << 62
_HEAD = 64  # rows, which are enough to tell that most columns are not whole numbers


class Tabulated:
    """Some factors on their blocks. If rows were merged, position j has the row `codes[j]`."""

    def __init__(self, factors: list[Factor], blocks: list[Block]) -> None:
        self._factors, self._k, self.codes = factors, factors[0].k, None
        if all(factor.family._merges_rows for factor in factors) and (
            merged := _distinct([vector for block in blocks for vector in block.values.T])
        ):
            self.codes, blocks = merged[0], [block.take(merged[1]) for block in blocks]
        self.n_rows = len(blocks[0].values)
        require_memory(
            64 * self.n_rows * self._k, "the log densities of all positions", "pass fewer"
        )
        self._rows = [block.present_rows() for block in blocks]

    def logs(self, theta: Floats) -> Floats:
        """Return the sum of the factors' log densities, as (rows, states)."""
        total = np.zeros((self._k, self.n_rows))
        for factor, (rows, X) in zip(self._factors, self._rows, strict=True):
            if len(X):
                total[:, rows] += factor.family._logs(X, factor.params(theta), self._k)
        return np.ascontiguousarray(total.T)

    def statistics(self, theta: Floats, posteriors: Floats, scales: list[Scale]) -> list[Any]:
        """Return each factor's statistics, from the posteriors of the rows."""
        weights = np.ascontiguousarray(posteriors.T)
        return [
            factor.family._statistics(X, weights[:, rows], factor.params(theta), scale)
            for factor, (rows, X), scale in zip(self._factors, self._rows, scales, strict=True)
        ]


def _distinct(vectors: list[NDArray[Any]]) -> tuple[Ints, Ints] | None:
    """Return each row's code and a row of each code, if they are whole and repeat often."""
    n = len(vectors[0])
    if n < _FEWEST_MERGED or any((np.floor(v[:_HEAD]) < v[:_HEAD]).any() for v in vectors):
        return None
    keys, n_keys = np.zeros(n, np.int64), 1
    for vector in vectors:
        low, high = float(np.fmin.reduce(vector)), float(np.fmax.reduce(vector))
        if not max(-low, high) < 2**31:  # or all are missing
            return None
        radix = int(high - low) + 1
        if vector.dtype.kind == "f":
            if (np.floor(vector) < vector).any():
                return None
            vector, radix = np.nan_to_num(vector, nan=high + 1).astype(np.int64), radix + 1
        if (n_keys := n_keys * radix) > _MOST_KEYS:
            return None
        keys *= radix
        np.add(keys, vector, keys, dtype=np.int64, casting="unsafe")
        keys -= int(low)
    if n_keys > 4 * n:
        keys = np.unique(keys, return_inverse=True)[1]
    row_of = np.full(min(n_keys, 4 * n), -1)
    row_of[keys] = np.arange(n)
    is_used = row_of >= 0
    if _REPEATS * np.count_nonzero(is_used) > n:
        return None
    return (np.cumsum(is_used, dtype=np.int32) - np.int32(1))[keys], row_of[is_used]
