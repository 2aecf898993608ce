"""Generalised and improved iterative scaling, for MaxEnt, the MEMM and the CRF alike.

Both maximise a bound on the gain that treats each weight alone, and holds if T is at least the
total feature count. GIS takes the largest total for every T. IIS keeps the totals apart: for
MaxEnt and the MEMM those of each position and label, and for a CRF the largest of each sequence.
"""

import math

import numpy as np

from fastcrf._core.progress import Progress, extrapolate
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import stacked_zeros
from fastcrf._kernels.optimize import iterative_scaling_step
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._optimize.objective import Evaluation, Solution

# Each level has a copy of the counts. Where the distinct totals would need more numbers than this,
# they are rounded up to quantiles, which only shortens some steps a little.
LEVEL_ROOM, FEWEST_LEVELS = 1 << 22, 8


def scale(
    algorithm: str,
    objective: LinearObjective,
    start: Floats | None,
    progress: Progress,
    rng: object,
) -> Solution:
    """Iterate "gis" or "iis" until `progress` says to stop."""
    weights, c2 = objective.zeros() if start is None else start, objective.c2
    expected = CountsByTotal(objective, weights, improved=algorithm == "iis")
    inputs = expected.counts, expected.levels, expected.observed, objective.is_weight(), weights
    rounding = 1e-28 * float(np.square(expected.observed).sum())  # of a squared gradient
    following, values = np.zeros_like(weights), []

    def evaluate_and_step() -> Evaluation:
        loss = expected.add()
        square, squared_slope = objective.over_weights(
            iterative_scaling_step.step, *inputs, 2 * c2, objective.n_free, following, cost=16
        )
        return Evaluation(loss + c2 * square, objective.gap(squared_slope), squared_slope)

    evaluate_and_step()
    while True:
        np.copyto(weights, following)
        point = evaluate_and_step()
        values.append(point.value)
        proven = math.inf if point.gap is None else point.gap
        distance = min(proven, extrapolate(values, 7)) if point.squared_slope > rounding else 0
        distance = objective.relative(distance, point.value)
        if not progress.record(algorithm, point.value, distance, lambda: weights):
            return weights, point


class CountsByTotal:
    """The expected feature counts, split by the total count of the example that they came from.

    `add()` adds to counts[thread, level] those of the examples whose total is of that level.
    """

    def __init__(self, objective: LinearObjective, weights: Floats, improved: bool) -> None:
        self._objective, self._layout = objective, objective.data.layout
        self._examples = examples = objective.data.local
        objective.require_vectors(5 + objective.n_threads)
        ones = objective.zeros()
        ones += objective.is_weight()
        self._use(ones, 1, None)
        totals = np.empty((objective.n_examples, self._layout.k if examples.design.separate else 1))
        objective.over_examples(
            lambda thread, *bounds: self._kernels[thread].totals(*bounds, totals)
        )
        objective.over_examples(lambda thread, *bounds: self._kernels[thread].observe(*bounds))
        self.observed = -self.counts.sum(axis=(0, 1))[: len(weights)]
        if not objective.c2:
            self._require_observed()

        self.levels, places = np.array([totals.max()]), None
        if improved:
            self.levels, places = _levels(totals, max(LEVEL_ROOM // len(weights), FEWEST_LEVELS))
            if not examples.design.separate:
                places = np.repeat(places, np.diff(examples.offsets))
        objective.require_vectors(4 + objective.n_threads * len(self.levels))
        self._use(weights, len(self.levels), places if len(self.levels) > 1 else None)

    def add(self) -> float:
        """Count under the weights as they are now, and return the loss."""
        return self._objective.over_examples(lambda thread, *span: self._kernels[thread].add(*span))

    def _use(self, weights: Floats, n_levels: int, places: Ints | None) -> None:
        n_threads, inputs = self._objective.n_threads, self._examples.inputs(weights)
        counts = stacked_zeros(n_threads * n_levels, len(weights))
        self.counts = counts.reshape(n_threads, n_levels, -1)
        kernel = self._layout.engine.CountsByTotal
        self._kernels = [kernel(*inputs, own, places) for own in self.counts]

    def _require_observed(self) -> None:
        """Refuse a feature that could fire but never does, since its weight would be -inf."""
        layout = self._layout
        self._use(layout.zeros(), 1, None)
        self.add()
        possible = self.counts.sum(axis=(0, 1))[: layout.size] * layout.is_weight() > 0
        if len(lacking := np.flatnonzero(possible & (self.observed == 0))):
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


def _levels(totals: Floats, most: int) -> tuple[Floats, Ints]:
    """Choose at most `most` ascending levels, and give each total the first that is no less."""
    levels = np.unique(totals)
    if len(levels) > most:
        levels = np.unique(np.quantile(totals, np.arange(1, most + 1) / most, method="higher"))
    return levels, np.searchsorted(levels, totals).astype(np.int32)
