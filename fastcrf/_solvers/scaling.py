"""Generalised and improved iterative scaling, for MaxEnt, the MEMM and the CRF alike.

Both maximise a bound on the gain that treats each weight alone, and holds if T is at least the
total feature count. GIS takes the largest total for every T. IIS keeps the totals apart.
"""

from __future__ import annotations

import math

import numpy as np

from fastcrf._kernels import scaling_step, stacked_zeros
from fastcrf._solvers.objective import Evaluation
from fastcrf._solvers.problem import Problem
from fastcrf._solvers.progress import Progress, extrapolate
from fastcrf._types import Floats, Ints

# Each level has a copy of the counts. Where the distinct totals would need more numbers than this,
# they are rounded up to quantiles, which only shortens some steps a little.
LEVEL_ROOM, FEWEST_LEVELS = 1 << 22, 8


def scale(problem: Problem, improved: bool, weights: Floats, progress: Progress) -> Evaluation:
    """Move the weights in place until `progress` says to stop, and return their evaluation."""
    scaler, values = Scaler(problem, weights, improved), []
    scaler.plan()
    while True:
        np.copyto(weights, scaler.moved)
        point = scaler.plan()
        values.append(point.value)
        proven = math.inf if point.gap is None else point.gap
        distance = min(proven, extrapolate(values, 7)) if point.steepness > scaler.noise else 0
        name, distance = "iis" if improved else "gis", problem.relative(distance, point.value)
        if not progress.record(name, point.value, distance, lambda: weights):
            return point


class Scaler:
    def __init__(self, problem: Problem, weights: Floats, improved: bool) -> None:
        self._problem, self._weights = problem, weights
        self._is_weight = problem.data.layout.is_weight()
        self.moved = np.zeros_like(weights)
        problem.require_vectors(5 + problem.n_threads)

        ones = problem.data.layout.zeros()
        ones += self._is_weight
        self._use(ones, 1, None)
        totals = self._totals()
        problem.over_sequences(lambda thread, *bounds: self._kernels[thread].observe(*bounds))
        self._observed = -self._counts.sum(axis=(0, 1))[: len(weights)]
        self.noise = 1e-28 * float(np.square(self._observed).sum())  # in a squared gradient
        if not problem.c2:
            self._require_observed()

        self._levels, places = np.array([totals.max()]), None
        if improved:
            self._levels, places = _levels(totals, max(LEVEL_ROOM // len(weights), FEWEST_LEVELS))
            if not problem.data.design.separate:
                places = np.repeat(places, np.diff(problem.data.offsets))
        problem.require_vectors(4 + problem.n_threads * len(self._levels))
        self._use(weights, len(self._levels), places if len(self._levels) > 1 else None)

    def _use(self, weights: Floats, n_levels: int, places: Ints | None) -> None:
        data, n_threads = self._problem.data, self._problem.n_threads
        counts = stacked_zeros(n_threads * n_levels, len(weights))
        self._counts = counts.reshape(n_threads, n_levels, -1)
        self._kernels = [
            data.layout.engine.Scaling(
                data.design, weights, data.gold, data.sample_weights, own, places
            )
            for own in self._counts
        ]

    def _totals(self) -> Floats:
        data = self._problem.data
        out = np.empty((len(data.sample_weights), data.layout.k if data.design.separate else 1))
        self._problem.over_sequences(lambda thread, *span: self._kernels[thread].totals(*span, out))
        return out

    def _require_observed(self) -> None:
        """A feature that could fire but never does would need a weight of -inf."""
        problem, layout = self._problem, self._problem.data.layout
        self._use(layout.zeros(), 1, None)
        problem.over_sequences(lambda thread, *bounds: self._kernels[thread].add(*bounds))
        possible = self._counts.sum(axis=(0, 1))[: layout.size] * self._is_weight > 0
        if len(lacking := np.flatnonzero(possible & (self._observed == 0))):
            row = lacking[0] // layout.width
            if row < layout.n_tables * layout.k:
                kind, option = "a transition", "all_transitions=False"
            elif row < layout.head_rows:
                kind, option = "a first or last label", "boundaries=False"
            else:
                kind, option = "an attribute with some label", "all_states=False"
            raise ValueError(
                f"{len(lacking):,} feature(s) are never observed, such as {kind}, and iterative "
                f'scaling with c2 = 0 would send their weights to -inf; use algorithm="lbfgs", '
                f"c2 > 0 or {option}"
            )

    def plan(self) -> Evaluation:
        """Evaluate the weights, and write the next ones to `moved`."""
        problem, c2 = self._problem, self._problem.c2
        loss = problem.over_sequences(lambda thread, *bounds: self._kernels[thread].add(*bounds))
        square, steepness = problem.over_weights(
            scaling_step.step,
            *(self._counts, self._levels, self._observed, self._is_weight),
            *(self._weights, 2 * c2, self.moved),
            cost=16,
        )
        return Evaluation(loss + c2 * square, steepness / (4 * c2) if c2 else None, steepness)


def _levels(totals: Floats, most: int) -> tuple[Floats, Ints]:
    """At most so many ascending levels, and for each total the first that is no less."""
    levels = np.unique(totals)
    if len(levels) > most:
        levels = np.unique(np.quantile(totals, np.arange(1, most + 1) / most, method="higher"))
    return levels, np.searchsorted(levels, totals).astype(np.int32)
