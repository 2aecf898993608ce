"""The CRF's objective, −Σ u_i log p(s^i | x^i) + c1‖w‖₁ + c2‖w‖², evaluated on threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastcrf._features.layout import SMALLER_MODEL
from fastcrf._features.training import TrainingSet
from fastcrf._kernels import aligned_zeros, descent, engine_for
from fastcrf._limits import require_memory
from fastcrf._threads import LONGEST_CALL, WORTH_A_THREAD, Team, even_ranges, position_work, split
from fastcrf._types import Floats


@dataclass(frozen=True)
class Problem:
    """What to minimise, and with which threads."""

    data: TrainingSet
    c1: float
    c2: float
    team: Team
    memory: int | None = None  # the steps that L-BFGS keeps, if the caller has a view

    @functools.cached_property
    def work(self) -> int:
        """The multiply-adds of one pass over the data."""
        data, k = self.data, self.data.layout.k
        step = 100 + 20 * k if data.design.separate else 3 * position_work(k)
        return len(data.gold) * step + 2 * int(data.counts.sum()) * max(k, 8)

    @functools.cached_property
    def n_threads(self) -> int:
        worthwhile = min(self.work // WORTH_A_THREAD, len(self.data.sample_weights))
        return max(1, min(self.team.size, worthwhile))

    @property
    def is_convex(self) -> bool:
        return self.data.candidates is None

    @property
    def unit_rate(self) -> float:
        """The rate at which a residual of 1 moves a typical position's score by 1."""
        return 1 / (self.data.mean_square_norm * float(self.data.sample_weights.mean()))

    @property
    def fits_float32(self) -> bool:
        return self.data.is_moderate and 1e-9 < self.c2 < 1e9

    def over_weights(
        self, kernel: Callable[..., Any], *arguments: Any, size: int = 0, cost: int = 1
    ) -> Any:
        """Run kernel(low, high, *arguments) over a weight vector, and add up what it returns."""
        size = size or self.data.layout.size
        parts = max(1, min(self.team.size * cost, size * cost >> 16), size * cost >> 25)
        if parts == 1:
            return kernel(0, size, *arguments)
        results = self.team.map(lambda part: kernel(*part, *arguments), even_ranges(0, size, parts))
        return None if results[0] is None else np.sum(results, axis=0).tolist()

    def over_sequences(self, task: Callable[[int, int, int], float]) -> float:
        """Add up task(thread, first, stop) over the data. A thread always has the same share."""

        def add_share(thread: int) -> float:
            share = self._ranges[thread :: self.n_threads]
            return sum(task(thread, *bounds) for bounds in share if not self.team.stopping)

        return sum(self.team.map(add_share, range(self.n_threads)))

    @functools.cached_property
    def _ranges(self) -> list[tuple[int, int]]:
        calls = 1 + self.work // (self.n_threads * LONGEST_CALL)
        return split(self.data.offsets, self.n_threads * calls)

    def relative(self, distance: float, objective: float) -> float:
        """A distance from the minimum, in the terms of `tol`."""
        return distance / max(objective, float(self.data.sample_weights.mean()))

    def require_vectors(self, count: float) -> None:
        """Refuse to start without room for this many float64 copies of the weights."""
        layout, longest = self.data.layout, self.data.design.longest
        lattices = 4 * self.n_threads * longest * layout.width
        what = f"training {layout.size:,} weights on sequences of up to {longest:,} positions"
        require_memory(8 * (count * layout.size + lattices), what, SMALLER_MODEL)


class Evaluation(NamedTuple):
    value: float
    gap: float | None  # a proven bound on value − minimum, where the L2 term gives one
    steepness: float  # the squared norm of the smallest subgradient


def stacked_zeros(count: int, size: int, dtype: DTypeLike = np.float64) -> Floats:
    """`count` vectors of at least `size` zeros, each starting on a cache line."""
    return aligned_zeros(count * (size + -size % 16), dtype).reshape(count, -1)


class Objective:
    """Evaluates a problem at `weights`, which the caller changes in place.

    Each thread has its own share of the sequences and its own sums, and these are added in a
    fixed order, so that results repeat. With 32 `bits`, passes over the data are in float32.
    """

    def __init__(self, problem: Problem, weights: Floats, bits: int = 64) -> None:
        data, n_threads = problem.data, problem.n_threads
        problem.require_vectors(2 + n_threads)
        self.problem, self.weights = problem, weights
        self._is_weight = data.layout.is_weight()
        self._parts = stacked_zeros(n_threads, len(weights))
        engine = engine_for(bits, data.layout.k)
        self._own, self._sums, self._diagonals = weights, self._parts, None
        if bits == 32:
            size = data.layout.n_rows * engine.padded(data.layout.k) + data.layout.n_pairs
            self._own = aligned_zeros(size, np.float32)
            self._sums = stacked_zeros(n_threads, size, np.float32)
            self._diagonals = stacked_zeros(n_threads, size, np.float32)
        inputs = data.design, self._own, data.gold, data.sample_weights
        self._kernels = [
            engine.Gradient(*inputs, sums)
            if data.candidates is None
            else engine.Partial(*inputs, sums, data.candidates)
            for sums in self._sums
        ]

    def _loss(self, curvature: Floats | None) -> float:
        """Fill each thread's row of `_parts`, and of `curvature`."""
        problem, layout = self.problem, self.problem.data.layout
        is_narrow = self._diagonals is not None
        diagonals = self._diagonals if is_narrow and curvature is not None else curvature

        def add(thread: int, first: int, stop: int) -> float:
            return self._kernels[thread].add(
                first, stop, None if diagonals is None else diagonals[thread]
            )

        def widen(thread: int) -> None:
            for narrow, wide in (self._sums, self._parts), (diagonals, curvature):
                if narrow is not None and wide is not None:
                    layout.copy(narrow[thread, : len(self._own)], wide[thread, : layout.size])
                    narrow[thread] = 0

        if not is_narrow:
            return problem.over_sequences(add)
        layout.copy(self.weights, self._own)
        loss = problem.over_sequences(add)
        problem.team.map(widen, range(problem.n_threads))
        return loss

    def __call__(
        self, gradient: Floats, slope: Floats, curvature: Floats | None = None
    ) -> Evaluation:
        """Write the smooth part's gradient and the smallest subgradient, which may share an array.

        Each thread adds the diagonal of the loss's Hessian to its row of `curvature`.
        """
        problem, loss = self.problem, self._loss(curvature)
        penalty, steepness = problem.over_weights(
            descent.penalise,
            self._parts,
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
