"""The iterations of L-BFGS under a diagonal preconditioner; with an L1 term, those of OWL-QN."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._kernels import stacked_zeros
from fastcrf._kernels.optimize import lbfgs_steps
from fastcrf._optimize.objective import Evaluation, Evaluator, Objective

LEAST_MEMORY = 6  # steps remembered, as in CRFsuite
MOST_MEMORY = 50  # where remembering is cheap beside a pass
REFRESH_EVERY = 10  # iterations between estimates of the Hessian's diagonal
SUFFICIENT_DECREASE = 1e-4  # the usual constant of Armijo's condition
MAX_TRIALS = 40  # each at least halves the step, which by then is a trillionth
FLOAT32_UNTIL = 2e-6  # passes are in float32 until a step gains less than this share
WORTH_FLOAT32 = 300  # multiply-adds a pass for each weight, which must be converted
LEAST_CURVATURE = 0.01  # of one example's weight; supposed of a direction that nothing is known of


class Correction(NamedTuple):
    """One remembered step of L-BFGS."""

    s: Floats  # a step
    y: Floats  # the gradient's change over it
    curvature: float  # s · y


class Lbfgs:
    """L-BFGS, which moves `weights` in place.

    The first guess at the inverse Hessian is a diagonal: the inverse square root of the true one,
    times whatever undoes the scale of each attribute's values. The plain inverse would overshoot,
    since attributes that occur together each correct the same error.
    """

    point: Evaluation  # of the latest iterate
    allows_float32 = True
    margin = 1  # by which the extrapolated distance is multiplied

    def __init__(self, objective: Objective, weights: Floats) -> None:
        # Remember as many steps as cost little beside a pass; few weights then get nearly BFGS.
        affordable = max(objective.work, 10**7) // (200 * len(weights))
        if not objective.is_local:  # a pass is always dear; keep 80 MB for any corpus
            affordable = 10**7 // len(weights)
        self.memory = max(LEAST_MEMORY, min(affordable, MOST_MEMORY))
        objective.require_vectors(7 + self.memory + 2 * objective.n_threads)
        self.objective, self.weights = objective, weights
        is_heavy = objective.work > max(WORTH_FLOAT32 * len(weights), 10**8)
        is_safe = objective.fits_float32 and objective.c2 > 1e-9 and objective.is_convex
        is_safe &= self.allows_float32
        self.is_float32 = is_heavy and is_safe and objective.gains_from_float32
        self.evaluator = Evaluator(objective, weights, 32 if self.is_float32 else 64)
        self.origin, self.direction = np.empty_like(weights), np.empty_like(weights)
        self.gradient, self.last_gradient = np.empty_like(weights), np.empty_like(weights)
        self.slope = np.empty_like(weights) if objective.c1 else self.gradient
        self.last_slope = np.empty_like(weights) if objective.c1 else self.last_gradient
        self.curvature = stacked_zeros(objective.n_threads, len(weights))
        self.squares = objective.squares()
        self.scales = np.empty(len(weights), np.float32)
        self.history: deque[Correction] = deque()
        self.size = 1.0  # of the first guess H₀: s · y over y · H₀ y
        self.last_search: dict[str, float] = {}

    def iterate(self) -> Iterator[Evaluation]:
        """Yield the start, then each iterate, until no step lowers the objective."""
        self.point = self._evaluate(refresh=True)
        yield self.point
        iteration = 0
        while (point := self.point).squared_slope > 0:
            iteration += 1
            self._find_direction()
            lower = self._search(point, refresh=iteration % REFRESH_EVERY == 0)
            if lower is not None:
                self._remember()
            if self.is_float32 and (
                lower is None or lower.value > (1 - FLOAT32_UNTIL) * point.value
            ):
                self.use_float64()
                yield from [] if lower is None else [self.point]
            elif lower is not None:
                self.point = lower
                yield lower
            elif self.history:
                self.history.clear()
            else:
                return

    def gain_left(self, has_stalled: bool = False) -> float:
        """Estimate how far the objective can still fall."""
        return self.decrement() + self._bound(self.slope[self.objective.hidden_curvature])

    def _bound(self, slope: Floats) -> float:
        """Bound what weights of this slope could gain, if little curves them."""
        return dot(slope, slope) / (4 * self.objective.c2 + LEAST_CURVATURE * self.objective.unit)

    def decrement(self) -> float:
        """Estimate what a Newton step would gain, taking the preconditioner for the Hessian."""
        return float(self._gains().sum())

    def _gains(self) -> Floats:
        """Compute each weight's slope² / 2·curvature, undoing the square root in `scales`."""
        factors = self.squares / 2
        factors[self.objective.n_free :] += self.objective.c2
        return np.square(self.slope * self.scales) * factors

    def use_float64(self) -> None:
        self.is_float32 = False
        self.evaluator = Evaluator(self.objective, self.weights)
        self.point = self._evaluate(refresh=False)

    def _evaluate(self, refresh: bool) -> Evaluation:
        point = self.evaluator(self.gradient, self.slope, self.curvature if refresh else None)
        if refresh:
            self._refresh()
        return point

    def _refresh(self) -> None:
        ridge = 2 * self.objective.c2
        self.objective.rescale(self.squares, self.curvature)
        self.objective.over_weights(
            lbfgs_steps.precondition,
            self.curvature,
            self.squares,
            ridge,
            self.objective.n_free,
            self.scales,
        )

    def _find_direction(self) -> None:
        """Set direction = H slope by the two-loop recursion. Each update takes the next product."""
        q, over_weights, history = self.direction, self.objective.over_weights, self.history
        np.copyto(q, self.slope)
        if not history:
            self._precondition(0, np.zeros_like(self.scales), 1)
            q /= math.sqrt(np.einsum("i,i", q, self.slope)) or 1  # one unit in the diagonal's norm
            return
        alphas, factor, term = [], 0.0, history[-1].y
        for s, y, curvature in reversed(history):
            alphas.append(over_weights(lbfgs_steps.add_then_dot, q, factor, term, s) / curvature)
            factor, term = -alphas[-1], y
        product = self._precondition(factor, term, self.size)
        for i, (s, _, curvature) in enumerate(history):
            following = history[min(i + 1, len(history) - 1)].y
            factor = alphas.pop() - product / curvature
            product = over_weights(lbfgs_steps.add_then_dot, q, factor, s, following)

    def _precondition(self, factor: float, term: Floats, size: float) -> float:
        """direction ← size H₀ (direction + factor term); returns its product with `term`."""
        q, over_weights = self.direction, self.objective.over_weights
        return float(over_weights(lbfgs_steps.add_then_scale, q, factor, term, self.scales, size))

    def _move(self, length: float) -> float:
        """Step from the origin, and return the change that its slope predicts."""
        line = self.weights, self.origin, self.direction, length, self.last_slope
        return float(
            self.objective.over_weights(
                lbfgs_steps.move, *line, self.objective.c1 > 0, self.objective.n_free
            )
        )

    def _swap(self) -> None:
        self.gradient, self.last_gradient = self.last_gradient, self.gradient
        self.slope, self.last_slope = self.last_slope, self.slope

    def _search(self, start: Evaluation, refresh: bool) -> Evaluation | None:
        """Backtrack along the direction to a sufficient decrease; stay put if there is none."""
        np.copyto(self.origin, self.weights)
        self._swap()
        length = 1.0
        for trials in range(1, MAX_TRIALS + 1):
            expected = self._move(length)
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
        ends = self.weights, self.origin, self.gradient, self.last_gradient
        curvature, y_h_y = self.objective.over_weights(
            lbfgs_steps.remember, s, y, *ends, self.scales
        )
        if 0 < curvature < math.inf and 0 < y_h_y < math.inf:
            self.history.append(Correction(s, y, curvature))
            self.size = curvature / y_h_y


def dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i", a, b))  # not by BLAS, whose threads would change the rounding
