"""A training set's negative log-likelihood, with penalties, as the solvers' `Objective`."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastcrf._core.limits import require_memory
from fastcrf._core.threads import LONGEST_CALL, WORTH_A_THREAD, Team, position_work, split
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._kernels import aligned_zeros
from fastcrf._linear.layout import SMALLER_MODEL
from fastcrf._linear.training.counts import CountsByTotal
from fastcrf._linear.training.loss import RemoteLoss, ThreadedLoss, remote_loss
from fastcrf._linear.training.online.batches import LONGEST_WHOLE, batch_size
from fastcrf._linear.training.online.crews import Threads
from fastcrf._linear.training.online.duals import LinearDuals
from fastcrf._linear.training.online.replicas import Replicas
from fastcrf._linear.training.online.workers import Workers
from fastcrf._linear.training.training_set import TrainingSet
from fastcrf._linear.training.whitening import Whitening
from fastcrf._optimize.objective import Loss, Objective

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

LARGE_SQUARE = 1000  # features of a smaller mean square cannot hide a flat direction for long


class LinearObjective(Objective):
    """−Σ_i u_i log p(s^i | x^i) + c1‖w‖₁ + c2‖w‖², where u_i is the weight of example i."""

    def __init__(self, data: TrainingSet, c1: float, c2: float, team: Team) -> None:
        self.data, self.c1, self.c2, self.team = data, c1, c2, team
        k, (_, counts, squares, _) = data.layout.k, data.statistics
        self.is_local = data.parts.local is not None
        weights = data.sample_weights
        self.size, self.n_examples = data.layout.size, weights.n
        self.unit = weights.total / weights.n
        self.value_at_zero = self.unit * data.n_positions * math.log(k + 1)
        self.mean_square_norm = 1 + float((counts * squares).sum()) / data.n_positions
        self.n_attributes_at_once = 1 + float(counts.sum()) / data.n_positions
        self.is_convex = not data.is_partial
        has_range = squares.max(initial=1) < 1e12 and 1e-6 < weights.least <= weights.most < 1e6
        self.is_moderate = bool(has_range)
        self.gains_from_float32 = self.is_local and k > 8  # fewer labels fit a vector or two anyway
        is_separate = self.is_local and data.local.design.separate
        step = 100 + 20 * k if is_separate else 3 * position_work(k)
        self.work = data.n_positions * step + 2 * int(counts.sum()) * max(k, 8)
        most = min(team.size, self.work // WORTH_A_THREAD, self.n_examples)
        self.n_threads = max(1, most) if self.is_local else 1
        self.residuals: Floats | None = None

    def narrowed(self, kept: Bools) -> LinearObjective:
        """The same objective, with every state weight held to 0 but those of these attributes."""
        return LinearObjective(self.data.narrowed(kept, self.team), self.c1, self.c2, self.team)

    @contextlib.contextmanager
    def keeping_residuals(self) -> Iterator[Floats]:
        """Within the block, a float64 gradient also leaves each position's padded residuals."""
        self.residuals = aligned_zeros(self.data.n_positions * self.data.layout.width)
        yield self.residuals
        self.residuals = None

    def over_examples(self, task: Callable[[int, int, int], float]) -> float:
        """Add up task(thread, first, stop). Each thread has a fixed share, so results repeat."""

        def add_share(thread: int) -> float:
            share = self._ranges[thread :: self.n_threads]
            return sum(task(thread, *bounds) for bounds in share if not self.team.stopping)

        return sum(self.team.map(add_share, range(self.n_threads)))

    @functools.cached_property
    def _ranges(self) -> list[tuple[int, int]]:
        calls = 1 + self.work // (self.n_threads * LONGEST_CALL)
        return split(self.data.local.offsets, self.n_threads * calls)

    def is_weight(self) -> Ints:
        return self.data.layout.is_weight()

    def require_vectors(self, count: float) -> None:
        longest = self.data.local.design.longest if self.is_local else 0
        lattices = 4 * self.n_threads * longest * self.data.layout.width
        what = f"training {self.size:,} weights on sequences of up to {longest:,} positions"
        require_memory(8 * (count * self.size + lattices), what, SMALLER_MODEL)

    def loss(self, weights: Floats, bits: int) -> Loss:
        return (
            ThreadedLoss(self, weights, bits) if self.is_local else RemoteLoss(self.data, weights)
        )

    def value(self, weights: Floats) -> float:
        data = self.data
        if self.is_local:
            loss = self.over_examples(lambda _, *ends: data.local.likelihood(weights).loss(*ends))
        else:
            loss = data.parts.total(remote_loss, operator.add, data.layout.unpadded(weights))
        return loss + self.penalty(weights)

    def squares(self) -> Floats:
        squares = np.clip(self.data.statistics.squares * self.unit, 1e-30, 1e38)
        return self.data.layout.per_weight(squares.astype(np.float32))

    def centring(self) -> Whitening | None:
        return None if self.data.sample.values is None else Whitening(self.data, self.c2, self.unit)

    def may_be_collinear(self) -> Bools:
        layout, sample = self.data.layout, self.data.sample
        squares = layout.per_weight(self.data.statistics.squares)
        layout.rows(squares)[layout.head_rows :][
            np.isin(layout.row_attributes, sample.attributes)
        ] = 0
        if sample.values is not None and not layout.local:
            # Large biases can pass freely between the transitions into a label and those out of it.
            layout.rows(squares)[: layout.head_rows] = np.inf
        return squares > LARGE_SQUARE

    def replicas(self, bits: int) -> Replicas:
        return Replicas(self, Threads(self, bits, has_duals=False), has_l1=False)

    def duals(self, bits: int) -> LinearDuals:
        crew = Threads(self, bits, has_duals=True) if self.is_local else Workers(self, bits)
        return LinearDuals(self, crew)

    def n_dual_steps(self) -> int:
        n = self.data.n_positions
        n_segments = max(self.data.n_sequences, n // LONGEST_WHOLE)
        return min(n // batch_size(self.data.layout, n, has_duals=True), n_segments)

    def mistake_steps(
        self, rule: str, settings: tuple[float, float, bool], weights: Floats, weighted: Floats
    ) -> Engine.MistakeDriven:
        engine, inputs = self.data.layout.engine, self.data.local.inputs(weights)
        return engine.MistakeDriven(
            *inputs, engine.UpdateRule[rule], settings, weighted, self.is_weight()
        )

    def counts_by_total(self, weights: Floats, *, improved: bool) -> CountsByTotal:
        return CountsByTotal(self, weights, improved)
