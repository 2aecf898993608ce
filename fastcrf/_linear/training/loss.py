"""The loss and its gradient, added up over this machine's threads."""

from typing import Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._kernels import aligned_zeros, stacked_zeros


class ThreadedLoss:
    """A `Loss` on this machine. With 32 `bits`, the passes run on float32 copies."""

    def __init__(self, objective: Any, weights: Floats, bits: int) -> None:
        layout, n_threads = objective.data.layout, objective.n_threads
        self._objective, self._weights = objective, weights
        self.parts = stacked_zeros(n_threads, len(weights))
        self._own, self._sums, self._diagonals = weights, self.parts, None
        if bits == 32:
            size = layout.size_in(32)
            self._own = aligned_zeros(size, np.float32)
            self._sums = stacked_zeros(n_threads, size, np.float32)
            self._diagonals = stacked_zeros(n_threads, size, np.float32)
        self._kernels = [objective.data.local.gradient(self._own, sums) for sums in self._sums]
        for kernel in self._kernels:
            kernel.write_residuals_to(objective.residuals)

    def __call__(self, curvature: Floats | None) -> float:
        objective, layout = self._objective, self._objective.data.layout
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
            return objective.over_examples(add)
        layout.copy(self._weights, self._own)
        loss = objective.over_examples(add)
        objective.team.map(widen, range(objective.n_threads))
        return loss
