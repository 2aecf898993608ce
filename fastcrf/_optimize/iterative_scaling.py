"""Generalised and improved iterative scaling, for MaxEnt, the MEMM and the CRF alike.

Both maximise a bound on the gain that treats each weight alone, and holds if T is at least the
total feature count. GIS takes the largest total for every T. IIS keeps the totals apart.
"""

import math

import numpy as np

from fastcrf._core.progress import Progress, extrapolate
from fastcrf._core.types import Floats
from fastcrf._kernels.optimize import iterative_scaling_step
from fastcrf._optimize.objective import Evaluation, Objective, Solution


def scale(
    algorithm: str, objective: Objective, start: Floats | None, progress: Progress, rng: object
) -> Solution:
    """Iterate "gis" or "iis" until `progress` says to stop."""
    weights, c2 = objective.zeros() if start is None else start, objective.c2
    expected = objective.counts_by_total(weights, improved=algorithm == "iis")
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
