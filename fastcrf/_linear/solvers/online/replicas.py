"""Online passes on several threads, with results that repeat.

Each thread steps its own copy of the weights through its share of a round, and the copies are
then merged. A rare weight is seldom touched by two threads at once, so their steps simply add.
On a frequent weight every thread would correct the same error, so each takes steps `gain` times
as long, as if it stood for the others too, and the merge divides by as much.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.threads import even_ranges
from fastcrf._core.types import Floats
from fastcrf._kernels import aligned_zeros, engine_for, stacked_zeros
from fastcrf._linear.solvers.online.executors import Executor
from fastcrf._linear.solvers.online.rates import Rates, Sizes
from fastcrf._linear.training.objective import LinearObjective

FREQUENT = 2  # occurrences a round, from which an attribute's weights are merged every time
WORTH_SHARING = 1 << 17  # weights, from which all threads take part in a merge

Units = tuple[int, int]  # a range of the rows, or of the pairs, which are numbered after them


class MergeRule(NamedTuple):
    """The averaging and penalties applied when threads' steps merge; merge.pxi has the formula."""

    blend: float
    threshold: float = 0.0
    decay: float = 1.0


class Replicas:
    """The threads' copies, their merged `weights`, and the `average` of those over merges."""

    def __init__(self, objective: LinearObjective, executor: Executor, has_l1: bool) -> None:
        data, bits = objective.data, executor.bits
        self.objective, self.executor, self.layout = objective, executor, data.layout
        layout, self.dtype = data.layout, np.dtype(f"float{bits}")
        self._engine = engine_for(bits, layout.k)
        self._width = self._engine.padded(layout.k)
        self._size = layout.size_in(bits)
        objective.require_vectors((4 + executor.n_copies) * bits / 64)

        sizes = Sizes(data.n_positions, data.n_sequences, executor.n_threads, executor.n_rounds)
        self.rates = Rates(data.features, sizes, bits, has_l1, objective.scales)
        rows, pairs = layout.most_frequent(data.statistics.counts >= FREQUENT * executor.n_rounds)
        pairs += layout.n_rows
        self._frequent = [(0, rows), (layout.n_rows, pairs)]
        self._rare = [(rows, layout.n_rows), (pairs, layout.n_rows + layout.n_pairs)]

        self._copies = stacked_zeros(executor.n_copies, self._size, self.dtype)
        self.weights, self.average = self.zeros(), self.zeros()
        executor.attach(objective, self._copies[:, : self._size], self.rates)

    def zeros(self) -> Floats:
        return aligned_zeros(self._size, self.dtype)

    def per_weight(self, profile: Floats) -> Floats:
        """Expand a profile, as `Rates` holds them, to a number for each weight."""
        out, n_rows = np.full(self._size, profile[-1]), self.layout.n_rows
        self.layout.rows(out)[:] = profile[:n_rows, None]
        self.layout.pairs(out)[: len(profile) - 1 - n_rows] = profile[n_rows:-1]
        return out

    def assign(self, weights: Floats) -> None:
        """Go on from these weights, of either precision."""
        self._copies[:, : self._size] = self.layout.copy(weights, self.weights)

    def sweep(
        self,
        rng: np.random.Generator,
        merge_rule: Callable[[float, float], MergeRule],
        share: float = 1,
    ) -> float:
        """Make a pass with this share of the loss, and return ΣH (see online.pxi).

        A merge asks `merge_rule(done, step)`, with the share of the pass that is over and the share
        since those weights were last merged.
        """
        self.executor.draw(rng)
        n_rounds, rare_merged = self.executor.n_rounds, 0
        for done in range(1, n_rounds + 1):
            distance = self.executor.step(done - 1, share)
            rule = merge_rule(done / n_rounds, 1 / n_rounds)
            merges = [(units, rule) for units in self._frequent]
            if done % self.executor.rare_every == 0 or done == n_rounds:
                rule = merge_rule(done / n_rounds, (done - rare_merged) / n_rounds)
                merges += [(units, rule) for units in self._rare]
                rare_merged = done
            self._merge(merges)
        return distance

    def replay(self) -> None:
        """Subtract the counts of the duals from the weights, at the rates last set."""
        self.executor.replay()
        self._merge([(units, MergeRule(0)) for units in self._frequent + self._rare])

    def _merge(self, merges: list[tuple[Units, MergeRule]]) -> None:
        vectors = self._copies, self.weights, self.average, self.rates.gains
        self._over_units([(units, self._engine.merge, *vectors, *rule) for units, rule in merges])

    def recentre(self, *arguments: Any) -> tuple[float, float]:
        """Run merge.pxi's `recentre`, from its argument `result` on."""
        call = self._engine.recentre, self._copies, self.weights, self.average, *arguments
        results = self._over_units([(units, *call) for units in self._frequent + self._rare])
        move, fall = map(sum, zip(*results, strict=True))
        return move, fall

    def _over_units(self, calls: list[tuple[Any, ...]]) -> list[Any]:
        """For each (units, kernel, *arguments), run the kernel on that range of rows or pairs."""
        n_rows, width = self.layout.n_rows, self._width
        size = sum((high - low) * (width if low < n_rows else 1) for (low, high), *_ in calls)
        parts = len(self._copies) if size >= WORTH_SHARING else 1

        def run(part: int) -> list[Any]:
            results = []
            for (low, high), kernel, *rest in calls:
                own = even_ranges(low, high, parts)[part]
                results.append(kernel(self._engine.Sweep(n_rows, width, *own), *rest))
            return results

        return [result for some in self.objective.team.map(run, range(parts)) for result in some]
