"""A partition's examples as the online solvers visit them, and the duals that they keep."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import aligned_zeros, engine_for
from fastcrf._linear.solvers.online.rates import Rates
from fastcrf._linear.training.examples import Examples
from fastcrf._linear.training.structure import FeatureSet
from fastcrf._linear.training.training_set import TrainingSet

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

BATCH_POSITIONS = 80  # about four sentences, which can step together
BATCH_ENTRIES = 1500  # positions with many attributes repay a step sooner
FEWEST_BATCHES = 256  # small data gets shorter batches
SEGMENT_POSITIONS = 32  # a sequence is cut into as many segments of this length as it holds
FAR_OFF = 4  # times the mean need
EVEN_SHARE = 0.25  # of the visits go to all batches alike, so that none is forgotten


def batch_size(features: FeatureSet, n_positions: int, *, has_duals: bool) -> int:
    """Choose how many positions a batch holds.

    Shorter batches need fewer passes. But a step costs k² whatever its size, and a batch's duals
    hold k² numbers for each table, so a batch must not be too small.
    """
    layout, counts = features.layout, features.statistics.counts
    n_entries = max(counts.sum() - counts[features.dense].sum(), 1)
    most = min(BATCH_POSITIONS, n_positions / max(FEWEST_BATCHES, n_entries / BATCH_ENTRIES))
    return math.ceil(max(layout.k * (layout.n_tables if has_duals else 1) / 8, most))


def steps_per_pass(data: TrainingSet) -> int:
    """Estimate how many steps dual ascent takes in a pass."""
    n = data.n_positions
    n_segments = max(data.n_sequences, n // (2 * SEGMENT_POSITIONS))
    return min(n // batch_size(data.features, n, has_duals=True), n_segments)


def cut_points(offsets: Ints, gold: Ints) -> Ints:
    """Choose the positions at which long sequences are cut into segments."""
    lengths = np.diff(offsets)
    (long,) = np.nonzero(lengths >= 2 * SEGMENT_POSITIONS)
    parts = lengths[long] // SEGMENT_POSITIONS
    nth = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
    within = nth * np.repeat(lengths[long], parts) // np.repeat(parts, parts)
    cuts = (np.repeat(offsets[long], parts) + within)[nth > 0]
    return cuts[(gold[cuts - 1] >= 0) & (gold[cuts] >= 0)]


class Batches:
    """Segments, which are sequences or parts of long ones, grouped into the batches of a step.

    segments.pxi and online.pxi explain the arrays that their kernels take from here.
    """

    def __init__(self, examples: Examples, bits: int, n_positions: int, *, has_duals: bool) -> None:
        layout, n = examples.features.layout, len(examples.gold)
        cuts = cut_points(examples.offsets, examples.gold) if has_duals else examples.offsets[:0]
        self.offsets = np.union1d(examples.offsets, cuts)
        self.is_cut = np.zeros(len(self.offsets), bool)
        self.is_cut[np.searchsorted(self.offsets, cuts)] = True
        sequences = np.searchsorted(examples.offsets, self.offsets[:-1], "right") - 1
        self.sample_weights = examples.sample_weights[sequences]
        self.candidates = examples.candidates

        size = batch_size(examples.features, n_positions, has_duals=has_duals)
        _, firsts = np.unique(self.offsets[:-1] // size, return_index=True)
        self.bounds = np.append(firsts, len(self.offsets) - 1)
        self.count = len(firsts)
        self._lengths = np.diff(self.offsets[self.bounds])
        self.longest = int(self._lengths.max())
        self._list_tables(examples)

        width, dtype = engine_for(bits, layout.k).padded(layout.k), np.dtype(f"float{bits}")
        self.duals: Floats | None = None
        self.table_duals: Floats | None = None
        if has_duals:
            table_rows = len(self.tables) * layout.k
            n_bytes = (n + table_rows) * width * dtype.itemsize
            require_memory(n_bytes, "dual ascent", 'use algorithm="lbfgs"')
            self.duals = aligned_zeros(n * width, dtype)
            self.table_duals = aligned_zeros(table_rows * width, dtype)
        dense = examples.corpus.dense  # reading it takes half as long in float32
        self.dense = None if dense is None else dense.astype(dtype, copy=False)
        n_messages = 2 * len(self.offsets) if len(cuts) else 0
        self.incoming_messages = aligned_zeros(n_messages * width, dtype)
        self.outgoing_messages = aligned_zeros(n_messages * width, dtype)
        self.outgoing_messages.reshape(-1, width)[:, : layout.k] = 1 / layout.k
        self.pass_messages()
        self.has_cut = np.logical_or.reduceat(self.is_cut[:-1] | self.is_cut[1:], firsts)
        self.distances = np.zeros(self.count)  # each batch's H at its last visit
        lanes = engine_for(bits, layout.k).padded(1)
        self.last_direction = aligned_zeros(self.count * lanes, dtype)  # sketched, for each batch
        self.damping = np.ones(self.count)
        self._needs = np.zeros(self.count)  # a running mean of √H, relative to all batches'
        # The visits owed to each batch. The golden ratio spreads their first values evenly.
        self._credit = np.arange(self.count) * 0.618 % 1

    def _list_tables(self, examples: Examples) -> None:
        """List the transition tables that each batch touches."""
        n_tables, numbers = examples.features.layout.n_tables, np.arange(self.count)
        keys = numbers * n_tables  # every batch has the plain table
        if n_tables > 1:
            starts, tables = examples.design.edge_entries()
            entries = np.diff(starts[self.offsets[self.bounds]])
            keys = np.union1d(keys, np.repeat(keys, entries) + tables)
        self.tables = (keys % n_tables).astype(np.int32)
        self.table_starts = np.searchsorted(keys, np.arange(self.count + 1) * n_tables)

    def steps(self, examples: Examples, weights: Floats, rates: Rates) -> Engine.OnlineSteps:
        """Make the kernel that steps these weights. The examples may have a narrowed layout."""
        engine = engine_for(8 * weights.itemsize, examples.features.k)
        design = examples.design.cut(self.offsets)
        return engine.OnlineSteps(design, weights, examples.gold, self.sample_weights, self, rates)

    def pass_messages(self) -> None:
        """Deliver the messages across the cuts, between rounds only, so that results repeat."""
        np.copyto(self.incoming_messages, self.outgoing_messages)

    def draw(self, rng: np.random.Generator, n_threads: int) -> list[Ints]:
        """Draw the batches that each thread visits in a pass. No batch goes to two threads.

        A batch is visited the more often the further its duals were off. Those that are far
        off go to the same thread: they tend to contradict each other, and on separate copies of the
        weights each would seem to be solved.
        """
        latest = np.sqrt(self.distances)
        self._needs += (latest / (latest.mean() or 1) - self._needs) / 2
        total = self._needs.sum()
        if self.duals is None or not 0 < total < math.inf:
            return np.array_split(rng.permutation(self.count), n_threads)
        self._credit += EVEN_SHARE + (1 - EVEN_SHARE) * self.count * self._needs / total
        counts = self._credit.astype(np.int64)
        self._credit -= counts
        order = np.argsort(rng.random(self.count) - (self._needs > FAR_OFF * total / self.count))
        work = offsets_of((counts * self._lengths)[order])
        shares = np.split(
            order, np.searchsorted(work, work[-1] * np.arange(1, n_threads) / n_threads)
        )
        return [rng.permutation(np.repeat(own, counts[own])) for own in shares]
