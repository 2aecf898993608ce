"""Find the attributes that can have a weight under L1."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcrf._core.threads import even_ranges
from fastcrf._core.types import Floats
from fastcrf._kernels import aligned_zeros, engine_for
from fastcrf._linear.layout import to_flags
from fastcrf._linear.training.objective import LinearObjective


def steepest_slopes(objective: LinearObjective, residuals: Floats, floor: float) -> Floats:
    """Compute each attribute's largest |gradient|, or only a bound where it is below `floor`."""
    data, n_threads = objective.data, objective.n_threads
    k, design = data.layout.k, data.local.design
    engine = engine_for(8 * residuals.itemsize, k)

    def total(kernel: Any, size: int, *arguments: Any) -> Floats:
        def add(bounds: tuple[int, int]) -> Floats:
            kernel(
                design, *bounds, residuals, *arguments, out := aligned_zeros(size, residuals.dtype)
            )
            return out

        first, *others = objective.team.map(add, even_ranges(0, data.n_positions, n_threads))
        return sum(others, first)

    slopes = total(engine.bound_gradients, 1 + data.schema.size)
    slopes[0] = 0  # which stands for unknown attributes
    (doubtful,) = np.nonzero(slopes > floor)
    row_of = np.zeros(len(slopes), np.int32)  # the others all add to row 0
    row_of[doubtful] = np.arange(1, len(doubtful) + 1)
    width = engine.padded(k)
    gradients = total(engine.add_gradients, (len(doubtful) + 1) * width, row_of)
    exists = to_flags(data.statistics.seen[doubtful - 1], width)
    slopes[doubtful] = (np.abs(gradients).reshape(-1, width)[1:] * exists).max(axis=1)
    return slopes[1:]
