"""The sparse array behind `state_weights_`, which refuses changes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastcrf._core.read_only import refuse_change
from fastcrf._core.types import Floats, Ints

_ARRAYS = ("data", "indices", "indptr")


class ReadOnlyWeights(csr_array):
    """Read-only arrays alone would not do, since SciPy stores a new entry by replacing them.

    SciPy gives copies, slices and products this class too, so only the original is locked.
    """

    _is_locked = False

    @staticmethod
    def of(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> ReadOnlyWeights:
        weights = ReadOnlyWeights((np.asarray(values, np.float64), (rows, columns)), shape)
        weights.sum_duplicates()  # which SciPy would otherwise try later, in place
        for name in _ARRAYS:
            getattr(weights, name).flags.writeable = False
        weights._is_locked = True
        return weights

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._is_locked:
            refuse_change()
        super().__setitem__(key, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_locked and name in (*_ARRAYS, "_shape"):
            refuse_change()
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return csr_array, (tuple(getattr(self, name).copy() for name in _ARRAYS), self.shape)
