"""Preconditioned L-BFGS, which becomes OWL-QN where there is an L1 term."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcrf._kernels import descent, stacked_zeros
from fastcrf._solvers import centring
from fastcrf._solvers.objective import Evaluation, Objective
from fastcrf._solvers.problem import Problem
from fastcrf._solvers.progress import Progress, extrapolate
from fastcrf._types import Floats

LEAST_MEMORY, MOST_MEMORY = 6, 50
REFRESH_EVERY = 10  # iterations between estimates of the Hessian's diagonal
SUFFICIENT_DECREASE = 1e-4
MAX_TRIALS = 40
ROUGH_UNTIL = 2e-6  # passes are in float32 until a step gains less than this share
WORTH_ROUGH = 300  # multiply-adds a pass for each weight, which must be converted


def minimise(problem: Problem, weights: Floats, progress: Progress) -> Evaluation:
    """Move the weights in place until `progress` says to stop, and return their evaluation."""
    values: list[float] = []
    solver = Lbfgs(problem, weights)
    window = 30 if solver.centring and problem.c1 else 7  # it then has long pauses
    for point in solver.iterate():
        values.append(point.value)
        proven = math.inf if point.gap is None else point.gap
        distance = problem.relative(min(proven, extrapolate(values, window)), point.value)
        details = {"steepness": point.steepness, **solver.last_search}
        if len(values) > 1 and not progress.record(
            "lbfgs", point.value, distance, lambda: weights, **details
        ):
            break
    else:
        progress.converged = True  # as far as float64 can tell
    return solver.sharpen() if solver.is_rough else point


class Correction(NamedTuple):
    s: Floats  # a step
    y: Floats  # the gradient's change over it
    curvature: float  # s · y


class Lbfgs:
    """Moves `weights` in place.

    The first guess at the inverse Hessian is a diagonal: the inverse square root of the true one,
    times whatever undoes the scale of each attribute's values. The plain inverse would overshoot,
    since attributes that occur together each correct the same error.
    """

    def __init__(self, problem: Problem, weights: Floats) -> None:
        # Remember as many steps as cost little beside a pass; few weights then get nearly BFGS.
        affordable = max(problem.work, 10**7) // (200 * len(weights))
        if problem.data.elsewhere is not None:  # a pass is always dear; keep 80 MB for any corpus
            affordable = 10**7 // len(weights)
        self.memory = problem.memory or max(LEAST_MEMORY, min(affordable, MOST_MEMORY))
        problem.require_vectors(7 + self.memory + 2 * problem.n_threads)
        self.problem, self.weights = problem, weights
        is_heavy = (
            problem.work > max(WORTH_ROUGH * len(weights), 10**8) and problem.data.layout.k > 8
        )
        self.is_rough = (
            is_heavy
            and problem.fits_float32
            and problem.is_convex
            and not centring.is_needed(problem)
        )
        self.objective = Objective(problem, weights, 32 if self.is_rough else 64)
        self.origin, self.direction = np.empty_like(weights), np.empty_like(weights)
        self.gradient, self.last_gradient = np.empty_like(weights), np.empty_like(weights)
        self.slope = np.empty_like(weights) if problem.c1 else self.gradient
        self.last_slope = np.empty_like(weights) if problem.c1 else self.last_gradient
        self.curvature = stacked_zeros(problem.n_threads, len(weights))
        squares = np.maximum(problem.data.squares * problem.data.sample_weights.mean(), 1e-30)
        self.squares = problem.data.layout.per_weight(np.minimum(squares, 1e38).astype(np.float32))
        self.scales = np.empty(len(weights), np.float32)
        self.centring = centring.Centring(problem) if centring.is_needed(problem) else None
        self.history: deque[Correction] = deque()
        self.size = 1.0  # of the diagonal
        self.last_search: dict[str, float] = {}

    def iterate(self) -> Iterator[Evaluation]:
        """Yield the start, then each iterate, until no step lowers the objective."""
        point = self._evaluate(refresh=True)
        yield point
        iteration = 0
        while point.steepness > 0:
            iteration += 1
            self._find_direction()
            lower = self._search(point, refresh=iteration % REFRESH_EVERY == 0)
            if lower is not None:
                self._remember()
            if self.is_rough and (lower is None or lower.value > (1 - ROUGH_UNTIL) * point.value):
                point = self.sharpen()
                yield from [] if lower is None else [point]
            elif lower is not None:
                yield (point := lower)
            elif self.history:
                self.history.clear()
            else:
                return

    def sharpen(self) -> Evaluation:
        """Go over to float64."""
        self.is_rough, self.objective = False, Objective(self.problem, self.weights)
        return self._evaluate(refresh=False)

    def _evaluate(self, refresh: bool) -> Evaluation:
        point = self.objective(self.gradient, self.slope, self.curvature if refresh else None)
        if refresh:
            if self.centring:
                self.centring.refresh(self.curvature)
            ridge = 2 * self.problem.c2
            self.problem.over_weights(
                descent.precondition, self.curvature, self.squares, ridge, self.scales
            )
        return point

    def _find_direction(self) -> None:
        """The two-loop recursion: direction = H slope. Each update also takes the next product."""
        q, over_weights, history = self.direction, self.problem.over_weights, self.history
        np.copyto(q, self.slope)
        if not history:
            self._precondition(0, np.zeros_like(self.scales), 1)
            q /= math.sqrt(np.einsum("i,i", q, self.slope)) or 1  # one unit in the diagonal's norm
            return
        alphas, factor, term = [], 0.0, history[-1].y
        for s, y, curvature in reversed(history):
            alphas.append(over_weights(descent.add_then_dot, q, factor, term, s) / curvature)
            factor, term = -alphas[-1], y
        product = self._precondition(factor, term, self.size)
        for i, (s, _, curvature) in enumerate(history):
            following = history[min(i + 1, len(history) - 1)].y
            factor = alphas.pop() - product / curvature
            product = over_weights(descent.add_then_dot, q, factor, s, following)

    def _precondition(self, factor: float, term: Floats, size: float) -> float:
        """direction ← size H₀ (direction + factor term); returns its product with `term`."""
        q, over_weights = self.direction, self.problem.over_weights
        if not self.centring:
            return float(over_weights(descent.add_then_scale, q, factor, term, self.scales, size))
        over_weights(descent.add_then_dot, q, factor, term, term)
        solved, _ = self.centring.solve(q, self.weights)
        over_weights(descent.add_then_scale, q, 0, term, self.scales, size)
        self.centring.add(q, size * solved)
        return float(over_weights(descent.add_then_dot, q, 0, term, term))

    def _swap(self) -> None:
        self.gradient, self.last_gradient = self.last_gradient, self.gradient
        self.slope, self.last_slope = self.last_slope, self.slope

    def _search(self, start: Evaluation, refresh: bool) -> Evaluation | None:
        """Backtrack along the direction to a sufficient decrease; stay put if there is none."""
        np.copyto(self.origin, self.weights)
        self._swap()
        length = 1.0
        for trials in range(1, MAX_TRIALS + 1):
            expected = self.problem.over_weights(
                descent.move,
                self.weights,
                self.origin,
                self.direction,
                length,
                self.last_slope,
                self.problem.c1 > 0,
            )
            if self.centring and self.problem.c1:
                part = self.centring.part
                intended = part(self.origin) - length * part(self.direction)
                expected += self.centring.rebalance(self.weights, intended, self.last_slope)
            if abs(expected) <= 1e-15 * start.value:  # below the objective's own rounding
                break
            shrink = 0.5
            if expected < 0:
                point = self._evaluate(refresh)
                change = point.value - start.value
                if change <= SUFFICIENT_DECREASE * expected:
                    self.last_search = {"trials": trials, "length": length}
                    return point
                # Go to the minimum of the parabola through both points, within reason.
                shrink = max(0.1, min(expected / (2 * (expected - change)), 0.5))
            length *= shrink
        np.copyto(self.weights, self.origin)
        self._swap()
        return None

    def _remember(self) -> None:
        if len(self.history) == self.memory:
            s, y, _ = self.history.popleft()
        else:
            s, y = np.empty_like(self.scales), np.empty_like(self.scales)
        curvature, steepness = self.problem.over_weights(
            descent.remember,
            s,
            y,
            self.weights,
            self.origin,
            self.gradient,
            self.last_gradient,
            self.scales,
        )
        if self.centring:
            steepness += self.centring.solve(y, self.weights)[1]
        if 0 < curvature < math.inf and 0 < steepness < math.inf:
            self.history.append(Correction(s, y, curvature))
            self.size = curvature / steepness
