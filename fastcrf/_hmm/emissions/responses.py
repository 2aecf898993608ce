"""One observed column as the model sees it, for residuals, forecasts and plots."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.columns import Key


class Response(NamedTuple):
    name: Key
    values: Floats  # in each row of the data; NaN where it adds no likelihood
    cdf: Callable[[Floats], Floats] | None  # from x to (states, len(x)); None if it is unordered
    means: Any  # (states, rows or 1), or with `symbols` (states, symbols); None if unknown
    symbols: Sequence[Any] | None = None
    is_circular: bool = False  # then the means are E exp(ix)
    varies: bool = False  # from row to row, so that `cdf` needs an x for each
    lags: int = 0
    feedback: Floats | None = None  # (states, lags), if the mean is linear in them

    def require_cdf(self, purpose: str) -> Callable[[Floats], Floats]:
        if self.cdf is None:
            raise ValueError(f"column {self.name!r} has an unordered family, and so no {purpose}")
        return self.cdf


def wrapped(angles: Floats) -> Floats:
    """Into (−π, π]; those that are there already keep every digit."""
    turns = np.ceil(angles / (2 * math.pi) - 0.5)
    return angles - 2 * math.pi * turns
