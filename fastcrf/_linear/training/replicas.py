"""Online passes on several threads, with results that repeat.

Each thread steps its own copy of the weights through its share of a round, and the copies are
then merged. A rare weight is seldom touched by two threads at once, so their steps simply add.
On a frequent weight every thread would correct the same error, so each takes steps `gain` times
as long, as if it stood for the others too, and the merge divides by as much.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastcrf._core.limits import require_memory
from fastcrf._core.threads import LONGEST_CALL, even_ranges
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import aligned_zeros, engine_for, stacked_zeros
from fastcrf._kernels.linear.batches import Batches
from fastcrf._linear.training.training_set import TrainingSet
from fastcrf._optimize.objective import MergeRule, Objective

ROUNDS = 8  # merges a pass
RARE_EVERY = 4  # rounds between merges of the rare weights, which are most of the vector
FREQUENT = 16  # occurrences from which an attribute's weights count as frequent
# n threads that each remove an error e, merged with 1 / gain, leave e (1 − n / gain). So the gain
# must exceed n / 2, and any more shortens the steps.
GAIN_PER_THREAD = 0.65
MAX_THREADS = 8  # the gain grows with them
BATCH_POSITIONS = 80  # about four sentences, which can step together
FEWEST_BATCHES = 256  # small data gets shorter batches


def batch_bounds(data: TrainingSet, *, dual: bool) -> Ints:
    """Cut the sequences into the batches that a step takes."""
    offsets, layout = data.local.offsets, data.layout
    # A step costs k² whatever its size, and a batch's dual holds k² numbers for each table.
    least = layout.k * (layout.n_tables if dual else 1) / 8
    size = math.ceil(max(least, min(BATCH_POSITIONS, offsets[-1] / FEWEST_BATCHES)))
    _, firsts = np.unique(offsets[:-1] // size, return_index=True)
    return np.append(firsts, len(offsets) - 1)


class Replicas:
    """The threads' copies, their merged `weights`, and the `average` of those over merges."""

    def __init__(
        self,
        data: TrainingSet,
        objective: Objective,
        rule: str,
        bits: int,
        rng: np.random.Generator,
    ) -> None:
        examples, layout = data.local, data.layout
        self._data, self._objective, self._rng = data, objective, rng
        self.convert = layout.copy  # between this precision and float64
        self.engine = engine_for(bits, layout.k)
        self.dtype, width = np.dtype(f"float{bits}"), self.engine.padded(layout.k)
        bounds = batch_bounds(data, dual=rule == "DUAL_ASCENT")
        self._n_threads = max(1, min(objective.n_threads, MAX_THREADS, len(bounds) // (2 * ROUNDS)))
        self._n_rounds = min(ROUNDS, len(bounds) - 1)
        objective.require_vectors(4 + self._n_threads)

        gain = max(1, GAIN_PER_THREAD * self._n_threads)
        rows, pairs = layout.most_frequent(data.statistics.counts >= FREQUENT)
        self._batches = Batches(examples.design, bounds, examples.gold, gain, rows, pairs)
        pairs_at = layout.n_rows * width
        self.size = pairs_at + layout.n_pairs
        self._frequent = [(0, rows * width, 1 / gain), (pairs_at, pairs_at + pairs, 1 / gain)]
        self._rare = [(rows * width, pairs_at, 1.0), (pairs_at + pairs, self.size, 1.0)]

        self.copies = stacked_zeros(self._n_threads, self.size, self.dtype)
        self.weights, self.average = self.zeros(), self.zeros()
        duals = self._gold_duals(width) if rule == "DUAL_ASCENT" else (None, None)
        labels, kind = (examples.gold, examples.sample_weights), self.engine.OnlineRule[rule]
        self._kernels = [
            self.engine.OnlineSteps(self._batches, kind, copy, *labels, *duals)
            for copy in self.copies
        ]

    def zeros(self) -> Floats:
        return aligned_zeros(self.size, self.dtype)

    def _gold_duals(self, width: int) -> tuple[Floats, Floats]:
        data = self._data.local
        rows, table_rows = len(data.gold), self._batches.n_tables * self._data.layout.k
        n_bytes = (rows + table_rows) * width * self.dtype.itemsize
        require_memory(n_bytes, "dual ascent", 'use algorithm="lbfgs"')
        marginals = aligned_zeros(rows * width, self.dtype)
        marginals[np.arange(rows) * width + data.gold] = np.repeat(
            data.sample_weights, np.diff(data.offsets)
        )
        return marginals, aligned_zeros(table_rows * width, self.dtype)

    def assign(self, weights: Floats) -> None:
        """Start from these float64 weights."""
        self.copies[:, : self.size] = self.convert(weights, self.weights)

    def sweep(
        self,
        rate: float,
        threshold: float,
        damping: float,
        merge_rule: Callable[[float, float], MergeRule],
    ) -> tuple[float, float]:
        """Visit every batch once, in random order, and return ΣH and ΣγH (see online.pxi).

        A merge asks `merge_rule(done, step)`, with the share of the pass that is over and the share
        since those weights were last merged.
        """
        team, n_threads, n_rounds = self._objective.team, self._n_threads, self._n_rounds
        order = self._rng.permutation(self._batches.count)
        calls = 1 + self._objective.work // (n_rounds * n_threads * LONGEST_CALL)
        shares = even_ranges(0, len(order), n_rounds * n_threads)

        def visit(share: int) -> Floats:
            kernel, sums = self._kernels[share % n_threads], np.zeros(2)
            for low, high in even_ranges(*shares[share], calls):
                if not team.stopping:
                    sums += kernel.visit(order[low:high], rate, threshold, damping)
            return sums

        totals, rare_merged = np.zeros(2), 0
        for done in range(1, n_rounds + 1):
            totals += sum(team.map(visit, range((done - 1) * n_threads, done * n_threads)))
            merges = [(*part, merge_rule(done / n_rounds, 1 / n_rounds)) for part in self._frequent]
            if done % RARE_EVERY == 0 or done == n_rounds:
                slower = merge_rule(done / n_rounds, (done - rare_merged) / n_rounds)
                merges += [(*part, slower) for part in self._rare]
                rare_merged = done
            self._merge(merges)
        return float(totals[0]), float(totals[1])

    def _merge(self, merges: list[tuple[int, int, float, MergeRule]]) -> None:
        parts = self._n_threads if self.size >> 17 else 1

        def merge_part(part: int) -> None:
            for low, high, share, (blend, threshold, decay) in merges:
                low, high = even_ranges(low, high, parts)[part]
                vectors = self.copies, self.weights, self.average
                self.engine.merge(low, high, *vectors, share, threshold, decay, blend)

        self._objective.team.map(merge_part, range(parts))
