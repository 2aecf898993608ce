"""What a solver minimises, and how its work is shared among threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._features.layout import SMALLER_MODEL
from fastcrf._features.training import TrainingSet
from fastcrf._limits import require_memory
from fastcrf._threads import LONGEST_CALL, WORTH_A_THREAD, Team, even_ranges, position_work, split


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
        return data.n_positions * step + 2 * int(data.counts.sum()) * max(k, 8)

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
        return self.data.elsewhere is None and self.data.is_moderate and 1e-9 < self.c2 < 1e9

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
