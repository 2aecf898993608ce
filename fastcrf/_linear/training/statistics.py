"""What the training data shows of each attribute, and of the transitions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcrf._core.arrays import locate
from fastcrf._core.errors import BadPlace
from fastcrf._core.threads import Team, even_ranges
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.schema import Schema
from fastcrf._kernels.linear import patterns
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.constraints import neighbours
from fastcrf._linear.layout import empty_bits, to_bits

HEAVY_TAIL = 10  # the mean of x² over the squared mean of |x|, which is 1.6 for normal values
LARGE_SQUARE = 1000  # features of a smaller mean square cannot hide a flat direction for long
FEW_VALUES = 100


class Statistics(NamedTuple):
    """The counts and moments of the attributes. Each array has an entry for every attribute."""

    seen: Ints  # bits: the labels that it occurs with, candidates included
    counts: Ints
    squares: Floats  # the mean square of its values
    sums: Floats
    sizes: Floats  # the sum of its absolute values

    @staticmethod
    def of(
        corpus: Corpus, labels: AllowedLabels, dense: Ints, size: int, team: Team | None = None
    ) -> Statistics:
        sets = to_bits(labels.sets)
        sets[0] = 0  # None says nothing of any label
        seen, counts = _mark(corpus, labels, sets, size, team or Team(1))
        if corpus.values is None:
            squares, sums, sizes = (counts.astype(np.float64) for _ in range(3))
        else:  # on one thread, so that the rounding does not depend on their number
            squares, sums, sizes = np.zeros((3, size))
            patterns.add_values(sums, sizes, squares, corpus.attributes, corpus.values)
        if corpus.dense is not None:
            columns = seen[dense], counts[dense], sums[dense], sizes[dense], squares[dense]
            patterns.mark_dense(*columns, corpus.dense, labels.codes, sets)
            seen[dense], counts[dense], sums[dense], sizes[dense], squares[dense] = columns
        np.divide(squares, counts, out=squares, where=counts > 0)
        return Statistics(seen, counts, squares, sums, sizes)

    def joined(self, other: Statistics) -> Statistics:
        counts = self.counts + other.counts
        total = self.counts * self.squares + other.counts * other.squares
        squares = total / np.maximum(counts, 1)
        sums, sizes = self.sums + other.sums, self.sizes + other.sizes
        return Statistics(self.seen | other.seen, counts, squares, sums, sizes)

    def heavy_tailed(self) -> Ints:
        """Find the attributes whose mean square says little of their curvature.

        A few values may make up most of it, or there may be large values and too few to tell.
        """
        (real,) = np.nonzero((self.squares != 1) & (self.sizes > 0))
        counts, squares = self.counts[real], self.squares[real]
        has_tail = squares > HEAVY_TAIL * np.square(self.sizes[real] / counts)
        return real[has_tail | ((squares > LARGE_SQUARE) & (counts < FEW_VALUES))]

    def take(self, kept: Bools) -> Statistics:
        return Statistics._make(array[kept] for array in self)


def _mark(
    corpus: Corpus, labels: AllowedLabels, sets: Ints, size: int, team: Team
) -> tuple[Ints, Ints]:
    """Find the labels that each attribute has among the sparse entries, and count it."""

    def mark(bounds: tuple[int, int]) -> tuple[Ints, Ints]:
        low, high = bounds
        seen, counts = empty_bits(size, labels.sets.shape[1]), np.zeros(size, np.int64)
        starts, codes = corpus.starts[low : high + 1], labels.codes[low:high]
        patterns.mark(seen, counts, starts, corpus.attributes, codes, sets)
        return seen, counts

    # Each thread fills tables of its own, which must be no larger than its entries.
    table_bytes = size * (8 + 2 * sets.shape[1])
    parts = max(min(team.size, 4 * len(corpus.attributes) // (table_bytes + (1 << 20))), 1)
    (seen, counts), *others = team.map(mark, even_ranges(0, corpus.n_positions, parts))
    for more_seen, more_counts in others:
        seen |= more_seen
        counts += more_counts
    return seen, counts


def mark_transitions(tables: Bools, corpus: Corpus, gold: Ints, dense: Ints, edges: Ints) -> None:
    """Flag each (table, previous, next) that occurs with both labels known; row k is the start."""
    previous, _ = neighbours(corpus.offsets, gold, tables.shape[2])
    (entries,) = np.nonzero(np.isin(corpus.attributes, edges))
    rows = np.searchsorted(corpus.starts, entries, "right") - 1
    attributes = corpus.attributes[entries]
    if corpus.dense is not None:
        is_edge = np.isin(dense, edges)
        dense_rows, columns = np.nonzero(corpus.dense[:, is_edge])
        rows, attributes = np.r_[rows, dense_rows], np.r_[attributes, dense[is_edge][columns]]
    rows = np.r_[np.arange(len(gold)), rows]
    table = np.r_[np.zeros_like(gold), 1 + np.searchsorted(edges, attributes)]
    known = (previous[rows] >= 0) & (gold[rows] >= 0)
    tables[table[known], previous[rows[known]], gold[rows[known]]] = True


def refuse_negative(corpus: Corpus, schema: Schema, dense: Ints) -> None:
    if corpus.values is not None and corpus.values.min(initial=0) < 0:
        entry = (corpus.values < 0).argmax()
        row, _ = locate(corpus.starts, int(entry))
        attribute = corpus.attributes[entry]
    elif corpus.dense is not None and corpus.dense.min(initial=0) < 0:
        row, column = np.argwhere(corpus.dense < 0)[0]
        attribute = dense[column]
    else:
        return
    raise BadPlace(
        *corpus.place(int(row)),
        f"attribute {schema.names()[attribute]!r} is negative, which iterative scaling cannot "
        'take; use algorithm="lbfgs"',
    )
