"""L-BFGS for features that a diagonal misjudges: among their weights, a `Block` preconditions."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._optimize.objective import Block, Evaluation, ExactBlock, Objective
from fastcrf._optimize.quasi_newton import REFRESH_EVERY, Correction, Lbfgs, dot

WHITENED_MEMORY = 10  # a good first guess needs few steps, and with L1 each is dear to use
AGREEMENT = 4  # the Hessian is stale once it and a step differ in curvature by this factor
MOST_BENDS = 30  # in one step, each of which costs a factorisation
FLAT = 0.7  # a line search ends where the slope is within this share of its first size
MOST_TRIALS = 80  # enough to find a wall, and then to come down it by a factor of e a trial
NOISE = 1e-6  # the share of the objective that extreme values may round away


class WhitenedLbfgs(Lbfgs):
    """L-BFGS for nearly collinear features, among whose weights the first guess is a `Block`.

    Those weights balance each other so finely that the history must be float64, and that L1 cannot
    simply stop one at 0. The step is found again with that weight fixed, so the others make up.
    """

    allows_float32 = False
    margin = 10  # its first steps gain so fast that their rate misleads

    def __init__(self, objective: Objective, weights: Floats, block: Block) -> None:
        super().__init__(objective, weights)
        self.memory = min(self.memory, WHITENED_MEMORY)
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
        """Find the sign that each weight may take, the slope given those, and the free weights."""
        c1, places, signs = self.objective.c1, self.places, np.sign(weights)
        if not c1:
            return signs, gradient, self.exists
        signs[: self.objective.n_free] = 0
        # The steep directions swamp the gradient at a weight of 0, so judge it by what would be
        # left after a step of the others.
        left = gradient + c1 * signs
        self.block.restrict((weights[places] != 0) | (places < self.objective.n_free))
        left[places] = self.block.solve(left[places])[1]
        left[: self.objective.n_free] = 0
        signs = np.where(signs, signs, -np.sign(left) * (abs(left) > c1) * self.exists)
        free = signs != 0
        free[: self.objective.n_free] = True
        return signs, gradient + c1 * signs, free

    def _find_direction(self) -> None:
        """Leave the direction to `_move`, since with L1 it depends on the step's length."""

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
        """Keep the step of the fixed weights, and move the free ones to make up for it."""
        step = step * ~free
        if (fixed := step[self.places]).any():
            step[self.places] = self.block.solve(np.zeros_like(fixed), fixed)[0]
        return step

    def _first_guess(self, slope: Floats, free: Bools) -> Floats:
        step = slope * self.scales * free
        step[self.places] = self.block.solve(slope[self.places])[0]
        return step

    def _two_loops(self, slope: Floats, free: Bools) -> Floats:
        """Compute H slope among the free weights, projecting the remembered steps onto them."""
        q, terms, size = slope.copy(), [], 0.0
        for s, y, whole in reversed(self.history):
            if self.objective.c1:
                s = s - self._balanced(s, free)
            if (curvature := dot(s, y)) > 0.2 * whole:  # else it tells mostly of other weights
                size = size or curvature / dot(y, self._first_guess(y, free))
                alpha = dot(s, q) / curvature
                q -= alpha * y
                terms.append((s, y, curvature, alpha))
        q = self._first_guess(q, free) * (size or 1)
        for s, y, curvature, alpha in reversed(terms):
            q += (alpha - dot(y, q) / curvature) * s
        return q

    def _remember(self) -> None:
        s, y = self.weights - self.origin, self.gradient - self.last_gradient
        if 0 < (curvature := dot(s, y)) < math.inf:
            self.history.append(Correction(s, y, curvature))
        if len(self.history) > self.memory:
            self.history.popleft()


class Tangent(NamedTuple):
    """The value and slope of the objective at some length along a step."""

    length: float
    value: float
    slope: float

    def crossing(self, other: Tangent) -> float:
        """Find where this falling tangent meets a later one, or half way if rounding spoils it."""
        width, turn = other.length - self.length, other.slope - self.slope
        ahead = (self.value - other.value + other.slope * width) / turn if turn > 0 else 0
        return self.length + (ahead if 0 < ahead < width else width / 2)


class NewtonLbfgs(WhitenedLbfgs):
    """L-BFGS for extreme values, whose `Block` is the Hessian, found again when it changes.

    A position with a huge value is a wall: it costs nothing on one side of a thin layer, and
    enormously on the other. The line search stops within that layer, where the Hessian sees it.
    """

    block: ExactBlock
    _age = REFRESH_EVERY  # the steps since the Hessian was found; or more, once it is stale

    def gain_left(self, has_stalled: bool = False) -> float:
        if self._is_fading():  # as it does for ever where classes are separable
            return self._bound(self.slope) if has_stalled else math.inf
        # The margin is for a CRF, whose positions are not independent.
        return (1 if has_stalled else self.margin) * super().gain_left()

    def _is_fading(self) -> bool:
        """Tell whether a Newton step would take away some of the curvature that limits it."""
        if self._age:
            self._renew()
        _, slope, free = self._orthant(self.weights, self.gradient)
        self.block.restrict(free[self.places])
        return not self.block.outlasts(self.block.solve(slope[self.places])[0])

    def _refresh(self) -> None:
        Lbfgs._refresh(self)  # only the diagonal, as this is also called for steps that fail

    def _renew(self) -> None:
        """Find the Hessian again, and forget the steps along which it has changed."""
        before = list(map(self._measure, self.history))
        self.block.refresh(self.weights)
        steps = zip(self.history, before, map(self._measure, self.history), strict=True)
        kept = [step for step, a, b in steps if (np.maximum(a, b) <= 2 * np.minimum(a, b)).all()]
        self._age, self.history = 0, deque(kept)

    def _measure(self, correction: Correction) -> tuple[float, float]:
        """Compute sᵀ H s and yᵀ H⁻¹ y. Both equal s · y if the Hessian is what the step met."""
        s, y = correction.s[self.places], correction.y[self.places]
        self.block.restrict(np.ones(len(s), bool))
        return self.block.curvature(s), dot(y, self.block.solve(y)[0])

    def _find_direction(self) -> None:
        """Leave the whole step in `direction`. With L1 it bends wherever a weight reaches 0."""
        if self._age >= REFRESH_EVERY or (self._age and not self.history):
            self._renew()
        origin, places = self.weights, self.places
        signs, slope, free = self._orthant(origin, self.gradient)
        signs, bend = signs * bool(self.objective.c1), origin
        for _ in range(MOST_BENDS):
            self.block.restrict(free[places])
            end = origin - self._two_loops(slope, free) - self._balanced(origin, free)
            crossed = free & (end * signs < 0)
            late, crossed[places] = places[crossed[places]], False
            end[crossed] = 0
            if not len(late):
                bend = end
                break
            reached = bend[late] / (bend[late] - end[late])
            bend, first = bend + reached.min() * (end - bend), late[reached == reached.min()]
            bend[first], free[first] = 0, False
        self.direction = bend - origin

    def _search(self, start: Evaluation, refresh: bool) -> Evaluation | None:
        """Close in on the lowest point of the step, by where the tangents on either side cross."""
        step, penalised = self.direction, slice(self.objective.n_free, None)
        l1 = self.objective.c1 * dot(np.sign(self.weights + step / 2)[penalised], step[penalised])
        low = first = Tangent(0, start.value, dot(self.gradient, step) + l1)
        if first.slope >= 0 or (-first.slope < 1e-18 * start.value and not self._is_fading()):
            return None
        high, length = first, 1.0
        np.copyto(self.origin, self.weights)
        self._swap()
        for trials in range(1, MOST_TRIALS + 1):
            if not length:
                break
            self.weights[:] = self.origin + length * step
            point = self._evaluate(refresh or len(self.objective.hidden_curvature) > 0)
            here = Tangent(length, point.value, dot(self.gradient, step) + l1)
            # The objective is convex, so a slope shows a fall that rounding would hide.
            falls = here.slope <= 0 and here.value < start.value * (1 + NOISE)
            is_flat = abs(here.slope) <= -FLAT * first.slope and (falls or here.value < start.value)
            is_ample = trials == 1 and here.value < start.value + first.slope / 4
            is_last = trials == MOST_TRIALS and here.value < start.value * (1 - 1e-12)
            if is_flat or is_ample or is_last or (falls and trials == 1):
                self.last_search = {"trials": trials, "length": length}
                return point
            low, high = (here, high) if falls else (low, here)
            length = low.crossing(high) if trials < MOST_TRIALS - 1 else low.length
        np.copyto(self.weights, self.origin)
        self._swap()
        return None

    def _remember(self) -> None:
        super()._remember()
        self._age += 1
        last = self.history[-1] if self.history and self.last_search["trials"] <= 2 else None
        if not last or max(self._measure(last)) > AGREEMENT * last.curvature:
            self._age = REFRESH_EVERY
