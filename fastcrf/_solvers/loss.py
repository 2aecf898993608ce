"""The loss and its gradient over a training set, on threads."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcrf._features.training import TrainingSet
from fastcrf._kernels import aligned_zeros, engine_for, stacked_zeros
from fastcrf._solvers.problem import Problem
from fastcrf._types import Floats

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Gradient


def gradient_kernel(data: TrainingSet, weights: Floats, sums: Floats) -> Gradient:
    engine = engine_for(8 * weights.itemsize, data.layout.k)
    inputs = data.design, weights, data.gold, data.sample_weights, sums
    return (
        engine.Gradient(*inputs)
        if data.candidates is None
        else engine.Partial(*inputs, data.candidates)
    )


class Loss:
    """A call adds each thread's share of the gradient to its row of `parts`, and of `curvature`.

    With 32 `bits`, the passes run on float32 copies.
    """

    def __init__(self, problem: Problem, weights: Floats, bits: int) -> None:
        layout, n_threads = problem.data.layout, problem.n_threads
        self._problem, self._weights = problem, weights
        self.parts = stacked_zeros(n_threads, len(weights))
        self._own, self._sums, self._diagonals = weights, self.parts, None
        if bits == 32:
            size = layout.n_rows * engine_for(32, layout.k).padded(layout.k) + layout.n_pairs
            self._own = aligned_zeros(size, np.float32)
            self._sums = stacked_zeros(n_threads, size, np.float32)
            self._diagonals = stacked_zeros(n_threads, size, np.float32)
        self._kernels = [gradient_kernel(problem.data, self._own, sums) for sums in self._sums]

    def __call__(self, curvature: Floats | None) -> float:
        problem, layout = self._problem, self._problem.data.layout
        if problem.data.elsewhere is not None:
            return problem.data.elsewhere(
                self._weights, self.parts[0], None if curvature is None else curvature[0]
            )
        is_narrow = self._diagonals is not None
        diagonals = self._diagonals if is_narrow and curvature is not None else curvature

        def add(thread: int, first: int, stop: int) -> float:
            return self._kernels[thread].add(
                first, stop, None if diagonals is None else diagonals[thread]
            )

        def widen(thread: int) -> None:
            for narrow, wide in (self._sums, self.parts), (diagonals, curvature):
                if narrow is not None and wide is not None:
                    layout.copy(narrow[thread, : len(self._own)], wide[thread, : layout.size])
                    narrow[thread] = 0

        if not is_narrow:
            return problem.over_sequences(add)
        layout.copy(self._weights, self._own)
        loss = problem.over_sequences(add)
        problem.team.map(widen, range(problem.n_threads))
        return loss
