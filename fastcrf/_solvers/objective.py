"""The CRF's objective, −Σ u_i log p(s^i | x^i) + c1‖w‖₁ + c2‖w‖², evaluated on threads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcrf._kernels import descent, engine_for
from fastcrf._solvers.loss import Loss
from fastcrf._solvers.problem import Problem
from fastcrf._types import Floats


class Evaluation(NamedTuple):
    value: float
    gap: float | None  # a proven bound on value − minimum, where the L2 term gives one
    steepness: float  # the squared norm of the smallest subgradient


class Objective:
    """Evaluates a problem at `weights`, which the caller changes in place.

    Each thread has its own share of the sequences and its own sums, and these are added in a
    fixed order, so that results repeat.
    """

    def __init__(self, problem: Problem, weights: Floats, bits: int = 64) -> None:
        data, n_threads = problem.data, problem.n_threads
        problem.require_vectors(2 + n_threads)
        self.problem, self.weights = problem, weights
        self._is_weight = data.layout.is_weight()
        self._loss = Loss(problem, weights, bits)

    def __call__(
        self, gradient: Floats, slope: Floats, curvature: Floats | None = None
    ) -> Evaluation:
        """Write the smooth part's gradient and the smallest subgradient, which may share an array.

        Each thread adds the diagonal of the loss's Hessian to its row of `curvature`.
        """
        problem, loss = self.problem, self._loss(curvature)
        penalty, steepness = problem.over_weights(
            descent.penalise,
            self._loss.parts,
            self._is_weight,
            self.weights,
            problem.c1,
            problem.c2,
            gradient,
            slope,
        )
        # The objective is 2·c2-strongly convex, so it is at most ‖slope‖² / 4·c2 above its minimum.
        gap = steepness / (4 * problem.c2) if problem.c2 and problem.is_convex else None
        return Evaluation(loss + penalty, gap, steepness)


class Value:
    """The objective alone, at a third of the cost, for weights of either precision."""

    def __init__(self, problem: Problem, weights: Floats) -> None:
        data, engine = problem.data, engine_for(8 * weights.itemsize, problem.data.layout.k)
        self.problem, self.weights = problem, weights
        self._kernels = [
            engine.Learner(data.design, weights, data.gold, data.sample_weights)
            for _ in range(problem.n_threads)
        ]

    def __call__(self) -> float:
        problem, weights = self.problem, self.weights
        value = problem.over_sequences(lambda thread, *bounds: self._kernels[thread].loss(*bounds))
        value += problem.c2 * float(np.square(weights).sum())
        return value + (problem.c1 and problem.c1 * float(np.abs(weights).sum()))


def evaluate(problem: Problem, weights: Floats) -> Evaluation:
    slope = np.empty_like(weights)
    return Objective(problem, weights)(slope, slope)
