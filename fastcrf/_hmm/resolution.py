"""How finely the data was recorded, and what a narrower state gains by that alone.

As a state closes in on a repeated value, its density grows without limit. That is the right state
for a sensor that reads exactly 0 when it is off. But on rounded data any value would serve, and
would beat the true states. A recorded value stands for an interval, whose probability is at most 1.
So wherever fits are compared, no density counts for more than 1 over that interval's width.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Family, Peak
from fastcrf._hmm.parts.table import Table

_MOST_ROWS = 1 << 15  # evenly spread, from which the intervals are taken
_AT_FLOOR = 2  # times its default floor: the width of a state that emits a single value
# Among continuous values such a state has no interval, so it gets this share of the column's
# spread. It then wins if it lasts, or holds a tenth of the data, but not for a few scattered ties.
_POINT_WIDTH = 0.05


class Grid:
    """The distinct values of a column, each with the width of the interval that it stands for."""

    def __init__(self, column: Floats) -> None:
        seen = column[~np.isnan(column)]
        self.share = len(seen) / len(column)  # of the rows, that have a value
        self.spread = float(Numbers(seen[:, None], False, None).location()[1][0])
        self._values, counts = np.unique(seen, return_counts=True)
        gaps = np.diff(self._values, prepend=-np.inf, append=np.inf)
        nearest = np.minimum(gaps[:-1], gaps[1:])
        self._is_repeated = counts > 1
        self._widths = np.where(self._is_repeated & (nearest < np.inf), nearest, 0)
        self._typical = float(np.median(np.repeat(self._widths, counts)))

    def _nearest(self, centres: Floats) -> Any:
        return np.searchsorted((self._values[1:] + self._values[:-1]) / 2, centres)

    def _is_point(self, peak: Peak) -> Any:
        return peak.deviations < _AT_FLOOR * peak.relative_floor * self.spread

    def excess(self, peak: Peak) -> Floats:
        """For each state, the log of its peak density times the width of the interval there."""
        widths = (
            self._typical if peak.centres is None else self._widths[self._nearest(peak.centres)]
        )
        widths = np.maximum(widths, _POINT_WIDTH * self.spread * self._is_point(peak))
        ratios = np.maximum(widths / (math.sqrt(2 * math.pi) * peak.deviations), 1)
        return self.share * (peak.weights * np.log(ratios)).sum(axis=1)

    def repeats_at(self, peak: Peak) -> bool:
        """Whether each state that emits a single value has one that the data repeats."""
        if not (is_point := self._is_point(peak)).any():
            return True
        if peak.centres is None:
            return False
        at = self._nearest(centres := peak.centres[is_point])
        is_exact = abs(centres - self._values[at]) <= 1e-3 * peak.deviations[is_point]
        return bool((is_exact & self._is_repeated[at]).all())


class Resolution:
    """The grids of a family's continuous columns in some data. They are found on first use."""

    def __init__(self, family: Family, data: Numbers | Table) -> None:
        self._family, self._data = family, data
        self._grids: dict[int, Grid | None] = {}

    @functools.cached_property
    def _rows(self) -> Floats:
        data = self._data
        if isinstance(data, Table) and data.codes is not None:
            return data.values[data.codes[:: 1 + len(data) // _MOST_ROWS]]
        return data.values[:: 1 + len(data.values) // _MOST_ROWS]

    def _pairs(self, params: Params) -> Iterator[tuple[Grid, Peak]]:
        for peak in self._family.peaks(params):
            if peak.column not in self._grids:
                column = self._rows[:, peak.column]
                self._grids[peak.column] = None if np.isnan(column).all() else Grid(column)
            if (grid := self._grids[peak.column]) is not None:
                yield grid, peak

    def excess(self, params: Params) -> Floats:
        """For each state, the log density that a position gains by the state's being too narrow."""
        none = np.zeros(len(params["startprob"]))
        return sum((grid.excess(peak) for grid, peak in self._pairs(params)), none)

    def explains_floors(self, params: Params) -> bool:
        """Whether the states at their floors are right to be there, as on noiseless levels."""
        return all(grid.repeats_at(peak) for grid, peak in self._pairs(params))
