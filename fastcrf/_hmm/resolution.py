"""How finely the data was recorded, and what a narrower state gains by that alone.

As a state closes in on a repeated value, its density grows without limit. That is the right state
for a sensor that reads exactly 0 when it is off. But on rounded data any value would serve, and
would beat the true states. A recorded value stands for an interval, whose probability is at most 1.
So wherever fits are compared, no density counts for more than 1 over that interval's width.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.data.record import Block, Data, sorted_columns
from fastcrf._hmm.families.base import LEAST_SPREAD, Factor, Peak, Scale
from fastcrf._hmm.model import Model
from fastcrf._hmm.parameters import MIX
from fastcrf._hmm.passes.e_step import EStep

_MOST_ROWS = 1 << 15  # evenly spread, from which the intervals are taken
_AT_FLOOR = 1.01  # times its default floor: the width of a state that emits a single value
# Among continuous values such a state has no interval, so it gets this share of the column's
# spread. It then wins if it lasts, or holds a tenth of the data, but not for a few scattered ties.
_POINT_WIDTH = 0.05
_COMMONEST = 8  # values, among which two are one step of the recording apart
_OFF_STEP = 1e-3  # of a step: as far as arithmetic in single precision moves a rounded value
_MOSTLY = 0.9


class Grid:
    """The distinct values of a column, each with the width of the interval that it stands for."""

    def __init__(self, column: Floats, spread: float) -> None:
        seen = np.sort(column[column == column])
        self._share, self._spread = len(seen) / len(column), spread
        bounded = np.concatenate([[-np.inf], seen if len(seen) else [0], [np.inf]])
        steps = bounded[1:] - bounded[:-1]
        (edges,) = steps.nonzero()
        gaps, self._counts = steps[edges], edges[1:] - edges[:-1]
        self._values = bounded[edges[1:]]
        self._bounds = self._values[1:] - gaps[1:-1] / 2
        self._widths = np.minimum(gaps[:-1], gaps[1:]) if len(gaps) > 2 else np.zeros(1)
        self._widths[self._counts == 1] = 0
        if len(self._values) < len(seen):
            self._widths = np.maximum(self._widths, _steps(self._values, self._counts, spread))
        self.widest = max(self._widths.max(), _POINT_WIDTH * spread) / math.sqrt(2 * math.pi)

    @functools.cached_property
    def _typical(self) -> float:
        """The width at most rows, for a regression, whose centre may lie anywhere."""
        return np.sort(self._widths.repeat(self._counts))[self._counts.sum() // 2]

    def excess(self, peak: Peak) -> Floats:
        """Return each state's log of its peak density times the interval's width, or else 0."""
        if np.minimum.reduce(peak.deviations, None) > self.widest:
            return np.zeros(len(peak.deviations))
        if peak.centres is None:
            widths: Any = self._typical
        else:
            widths = self._widths[self._bounds.searchsorted(peak.centres)]
        widths = np.maximum(widths, _POINT_WIDTH * self._spread * _is_point(peak))
        ratios = np.maximum(widths / (math.sqrt(2 * math.pi) * peak.deviations), 1)
        return self._share * np.add.reduce(peak.weights * np.log(ratios), axis=1)

    def n_points(self, peak: Peak) -> int:
        """Count the values on which mixes have closed in, once for each state with one there."""
        assert peak.centres is not None
        states, mixes = np.nonzero(_is_point(peak) & (peak.weights > 1 / self._counts.sum() ** 2))
        return len(
            set(zip(states, self._bounds.searchsorted(peak.centres[states, mixes]), strict=True))
        )

    def repeats_at(self, peak: Peak) -> bool:
        """Return whether each state that emits a single value has one that the data repeats."""
        if peak.centres is None:
            return False
        at = self._bounds.searchsorted(peak.centres)
        is_exact = abs(peak.centres - self._values[at]) <= 1e-3 * peak.deviations
        return bool((is_exact & (self._counts[at] > 1))[_is_point(peak)].all())


def _steps(values: Floats, counts: Ints, spread: float) -> Floats | float:
    """Return the step of the recording at each value that lies on its lattice, and 0 elsewhere.

    The gap to the next value does not always show that step. A filled-in value lies between two
    recorded ones, and differences that should be equal are a rounding error apart.
    """
    origin, *others = np.argsort(-counts, kind="stable")[:_COMMONEST]
    offsets, n_others = values - values[origin], counts.sum() - counts[origin]
    for step in abs(offsets[others]):
        if step > LEAST_SPREAD * spread:
            multiples = np.rint(offsets / step)
            is_on = abs(offsets - multiples * step) < _OFF_STEP * step
            is_lattice = np.ptp(multiples[is_on]) > 1  # any two values are one step apart
            if is_lattice and counts[is_on].sum() - counts[origin] >= _MOSTLY * n_others:
                return step * is_on
    return 0.0


def _is_point(peak: Peak) -> Any:
    return peak.deviations < _AT_FLOOR * peak.floor


class Resolution:
    """The grids of a model's continuous columns in some data. They are found on first use."""

    def __init__(self, model: Model, data: Data, scales: list[Scale | None] | list[Scale]) -> None:
        self._model, self._data, self._scales = model, data, scales
        self._grids: dict[tuple[int, int], Grid] = {}

    @property
    def has_mixes(self) -> bool:
        return any(MIX in slot.axes for slot in self._model.slots.values())

    def _peaks(self, theta: Floats) -> Iterator[tuple[int, int, Peak]]:
        """Yield each continuous column's peak, after the numbers of its factor and of itself."""
        for i, (factor, scale) in enumerate(zip(self._model.factors, self._scales, strict=True)):
            peaks = [] if scale is None else factor.family._peaks(factor.params(theta), scale)
            yield from ((i, column, peak) for column, peak in enumerate(peaks))

    def _grid(self, i: int, column: int) -> Grid:
        if (i, column) not in self._grids:
            rows, scale = slice(None, None, 1 + len(self._data) // _MOST_ROWS), self._scales[i]
            assert scale is not None
            values = self._data.blocks[i].numbers(rows)[:, column]
            self._grids[i, column] = Grid(values, scale.spread[column])
        return self._grids[i, column]

    def excess(self, theta: Floats) -> Floats:
        """Return for each state the log density that a position gains by its being too narrow.

        Where θ has a row for each of several models, their states are stacked.
        """
        total = np.zeros(theta.size // theta.shape[-1] * self._model.k)
        for i, column, peak in self._peaks(theta):
            total += self._grid(i, column).excess(peak)
        return total

    def n_points(self, theta: Floats) -> int:
        """Count the single values that the mixes of all states emit."""
        mixed = (found for found in self._peaks(theta) if found[2].deviations.shape[1] > 1)
        return sum(self._grid(i, column).n_points(peak) for i, column, peak in mixed)

    def collapsed(self, theta: Floats) -> Iterator[Factor]:
        """Yield the factors with a state at its floor, unless that lies on a repeated value."""
        for i, column, peak in self._peaks(theta):
            if np.count_nonzero(_is_point(peak)) and not self._grid(i, column).repeats_at(peak):
                yield self._model.factors[i]


class CohortResolution(Resolution):
    """The same for a cohort, whose data and θ have a first axis of series.

    Few series have a state so narrow that their grids are needed.
    """

    @functools.cached_property
    def _widest(self) -> Floats:
        """For each series and column, the deviation above which no state gains anything."""
        values, (scale,) = self._data.blocks[0].values, self._scales
        assert scale is not None
        ordered, spreads = sorted_columns(values), scale.spread.ravel()
        widest = _POINT_WIDTH * spreads / math.sqrt(2 * math.pi)
        for i in np.flatnonzero((ordered[:, 1:] == ordered[:, :-1]).any(axis=1)):
            widest[i] = Grid(ordered[i], spreads[i]).widest
        return widest.reshape(scale.spread.shape)

    def are_narrow(self, theta: Floats) -> Bools:
        """Return which series have a state that may be too narrow."""
        found = np.zeros(len(theta), bool)
        for _, column, peak in self._peaks(theta):
            found |= peak.deviations.reshape(len(theta), -1).min(axis=1) <= self._widest[:, column]
        return found

    def excess(self, theta: Floats) -> Floats:
        total = np.zeros((len(theta), theta[0].size // theta.shape[-1] * self._model.k))
        for series in np.flatnonzero(self.are_narrow(theta)):
            (scale,), values = self._scales, self._data.blocks[0].values[series]
            assert scale is not None
            own = scale._replace(centre=scale.centre[series], spread=scale.spread[series])
            data = Data([Block(values)], self._data.offsets)
            total[series] = Resolution(self._model, data, [own]).excess(theta[series])
        return total.ravel()


def comparable_likelihood(passes: EStep) -> float:
    """Return the log-likelihood by which fits are compared, without what narrow states gain."""
    model, data, total, scales = passes.model, passes.data, passes.log_likelihood(), []
    for factor, block in zip(model.factors, data.blocks, strict=True):
        is_lacking = block.symbols is not None or np.isnan(block.present_rows()[1]).all(0).any()
        scales.append(None if is_lacking else factor.family._scale(block, factor.n_terms))
    excess = Resolution(model, data, scales).excess(model.theta)
    if total == -math.inf or not excess.any():
        return total
    posteriors = type(passes)(model, replace(data, weights=None), passes.team).posteriors()
    return total - float(data.position_weights() @ posteriors @ excess)
