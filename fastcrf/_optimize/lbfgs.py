"""Preconditioned L-BFGS, which becomes OWL-QN where there is an L1 term."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcrf._core.progress import Progress, extrapolate
from fastcrf._core.types import Bools, Floats
from fastcrf._kernels import stacked_zeros
from fastcrf._kernels.optimize import lbfgs_steps
from fastcrf._optimize.objective import Block, Evaluation, Evaluator, Objective, Solution

LEAST_MEMORY = 6  # steps remembered, as in CRFsuite
MOST_MEMORY = 50  # where remembering is cheap beside a pass
REFRESH_EVERY = 10  # iterations between estimates of the Hessian's diagonal
SUFFICIENT_DECREASE = 1e-4  # the usual constant of Armijo's condition
MAX_TRIALS = 40  # each at least halves the step, which by then is a trillionth
FLOAT32_UNTIL = 2e-6  # passes are in float32 until a step gains less than this share
WORTH_FLOAT32 = 300  # multiply-adds a pass for each weight, which must be converted
WHITENED_MEMORY = 10  # a good first guess needs few steps, and with L1 each is dear to use
STALL_TOL = 1e-9  # a smaller `tol` than this may lie below what float64 can confirm
LEAST_CURVATURE = 0.01  # of one example's weight; supposed of a direction that nothing is known of


def minimise(
    objective: Objective,
    start: Floats | None,
    progress: Progress,
    rng: object,
    memory: int | None = None,
) -> Solution:
    """Iterate until `progress` says to stop. `memory` is how many steps to remember."""
    weights = objective.zeros() if start is None else start
    values: list[float] = []
    block = objective.centring()
    solver = (
        Lbfgs(objective, weights, memory)
        if block is None
        else WhitenedLbfgs(objective, weights, memory, block)
    )
    for point in solver.iterate():
        values.append(point.value)
        estimate = solver.margin * extrapolate(values, 7)
        if objective.relative(estimate, point.value) <= progress.tol:  # or is this a plateau?
            estimate = max(estimate, solver.decrement() + solver.hidden_gain())
        proven = math.inf if point.gap is None else point.gap
        distance = objective.relative(min(proven, estimate), point.value)
        details = {"squared_slope": point.squared_slope, **solver.last_search}
        if len(values) > 1 and not progress.record(
            "lbfgs", point.value, distance, lambda: weights, **details
        ):
            break
    else:  # no step lowers the objective, which at a minimum is because of rounding
        distance = min(distance, objective.relative(solver.decrement(), point.value))
        progress.converged = distance <= max(progress.tol, STALL_TOL)
    if solver.is_float32:
        point = solver.use_float64()
    return weights, solver.evaluator.tightened(point, solver.gradient)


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

    allows_float32 = True
    margin = 1  # by which the extrapolated distance is multiplied

    def __init__(self, objective: Objective, weights: Floats, memory: int | None) -> None:
        # Remember as many steps as cost little beside a pass; few weights then get nearly BFGS.
        affordable = max(objective.work, 10**7) // (200 * len(weights))
        if not objective.is_local:  # a pass is always dear; keep 80 MB for any corpus
            affordable = 10**7 // len(weights)
        self.memory = memory or max(LEAST_MEMORY, min(affordable, MOST_MEMORY))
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
        point = self._evaluate(refresh=True)
        yield point
        iteration = 0
        while point.squared_slope > 0:
            iteration += 1
            self._find_direction()
            lower = self._search(point, refresh=iteration % REFRESH_EVERY == 0)
            if lower is not None:
                self._remember()
            if self.is_float32 and (
                lower is None or lower.value > (1 - FLOAT32_UNTIL) * point.value
            ):
                point = self.use_float64()
                yield from [] if lower is None else [point]
            elif lower is not None:
                yield (point := lower)
            elif self.history:
                self.history.clear()
            else:
                return

    def decrement(self) -> float:
        """What a Newton step would gain, if the preconditioner's model of the Hessian is right."""
        return float(self._gains().sum())

    def _gains(self) -> Floats:
        """Each weight's slope² / 2·curvature, undoing the square root in `scales`."""
        return np.square(self.slope * self.scales) * (self.squares / 2 + self.objective.c2)

    def hidden_gain(self) -> float:
        """What the weights for which that model may be wrong could gain, if little curves them."""
        objective = self.objective
        slope = self.slope[objective.may_be_collinear()]
        return _dot(slope, slope) / (4 * objective.c2 + LEAST_CURVATURE * objective.unit)

    def use_float64(self) -> Evaluation:
        self.is_float32 = False
        self.evaluator = Evaluator(self.objective, self.weights)
        return self._evaluate(refresh=False)

    def _evaluate(self, refresh: bool) -> Evaluation:
        point = self.evaluator(self.gradient, self.slope, self.curvature if refresh else None)
        if refresh:
            self._refresh()
        return point

    def _refresh(self) -> None:
        ridge = 2 * self.objective.c2
        self.objective.over_weights(
            lbfgs_steps.precondition, self.curvature, self.squares, ridge, self.scales
        )

    def _find_direction(self) -> None:
        """The two-loop recursion: direction = H slope. Each update also takes the next product."""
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
        return float(self.objective.over_weights(lbfgs_steps.move, *line, self.objective.c1 > 0))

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


class WhitenedLbfgs(Lbfgs):
    """For nearly collinear features: among their weights, the first guess is a `Block`.

    Those weights balance each other so finely that the history must be float64, and that L1 cannot
    simply stop one at 0. The step is found again with that weight fixed, so the others make up.
    """

    allows_float32 = False
    margin = 10  # its first steps gain so fast that their rate misleads

    def __init__(
        self, objective: Objective, weights: Floats, memory: int | None, block: Block
    ) -> None:
        super().__init__(objective, weights, memory)
        self.memory = memory or min(self.memory, WHITENED_MEMORY)
        objective.require_vectors(12 + 3 * self.memory + 2 * objective.n_threads)
        self.block, self.places = block, block.places
        self.exists: Bools = objective.is_weight() > 0

    def decrement(self) -> float:
        gains = self._gains()
        _, slope, free = self._orthant(self.weights, self.gradient)
        self.block.restrict(free[self.places])
        gains[self.places] = slope[self.places] * self.block.solve(slope[self.places])[0] / 2
        return abs(float(gains.sum()))

    def _refresh(self) -> None:
        self.block.refresh(self.curvature[:, self.places].sum(axis=0))
        super()._refresh()

    def _orthant(self, weights: Floats, gradient: Floats) -> tuple[Floats, Floats, Bools]:
        """The sign that each weight may take, the slope given those, and which are free to move."""
        c1, places, signs = self.objective.c1, self.places, np.sign(weights)
        if not c1:
            return signs, gradient, self.exists
        # The steep directions swamp the gradient at a weight of 0, so judge it by what would be
        # left after a step of the others.
        left = gradient + c1 * signs
        self.block.restrict(weights[places] != 0)
        left[places] = self.block.solve(left[places])[1]
        signs = np.where(signs, signs, -np.sign(left) * (abs(left) > c1) * self.exists)
        return signs, gradient + c1 * signs, signs != 0

    def _find_direction(self) -> None:
        """`_move` does this, since with L1 the direction depends on the length."""

    def _move(self, length: float) -> float:
        origin, places, c1 = self.origin, self.places, self.objective.c1
        signs, slope, free = self._orthant(origin, self.last_gradient)
        while True:
            self.block.restrict(free[places])
            self.weights[:] = origin - length * self._two_loops(slope, free)
            self.weights -= self._balanced(origin, free)
            if not c1:
                break
            crossed = free & (self.weights * signs < 0)
            late = places[crossed[places]]
            reached = origin[late] / (origin[late] - self.weights[late])
            self.weights[crossed] = 0
            if not len(late):
                break
            # Fix the quarter that reach 0 first; the others may then stay clear of it.
            crossed[late] = reached <= np.quantile(reached, 0.25, method="lower")
            free = free & ~crossed
        return float(np.einsum("i,i", slope, self.weights - origin))

    def _balanced(self, step: Floats, free: Bools) -> Floats:
        """The step of the weights that are not free, and what the others do to make up for it."""
        step = step * ~free
        if (fixed := step[self.places]).any():
            step[self.places] = self.block.solve(np.zeros_like(fixed), fixed)[0]
        return step

    def _first_guess(self, slope: Floats, free: Bools) -> Floats:
        step = slope * self.scales * free
        step[self.places] = self.block.solve(slope[self.places])[0]
        return step

    def _two_loops(self, slope: Floats, free: Bools) -> Floats:
        """H slope among the free weights, onto which the remembered steps are projected."""
        q, terms, size = slope.copy(), [], 0.0
        for s, y, whole in reversed(self.history):
            if self.objective.c1:
                s = s - self._balanced(s, free)
            if (curvature := _dot(s, y)) > 0.2 * whole:  # else it tells mostly of other weights
                size = size or curvature / _dot(y, self._first_guess(y, free))
                alpha = _dot(s, q) / curvature
                q -= alpha * y
                terms.append((s, y, curvature, alpha))
        q = self._first_guess(q, free) * (size or 1)
        for s, y, curvature, alpha in reversed(terms):
            q += (alpha - _dot(y, q) / curvature) * s
        return q

    def _remember(self) -> None:
        s, y = self.weights - self.origin, self.gradient - self.last_gradient
        if 0 < (curvature := _dot(s, y)) < math.inf:
            self.history.append(Correction(s, y, curvature))
        if len(self.history) > self.memory:
            self.history.popleft()


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i", a, b))  # not by BLAS, whose threads would change the rounding
