"""Where each weight of a linear chain model lies in one flat vector."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.limits import MAX_INDEX, require_memory
from fastcrf._core.threads import Team, split
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.weights import Weights
from fastcrf._kernels import aligned_zeros, engine_for
from fastcrf._kernels.linear import patterns
from fastcrf._kernels.linear.design import FEW_PAIRS, Design, Places
from fastcrf._labels.constraints import as_logs

SMALLER_MODEL = "raise min_count, leave all_states off, or use fewer edge_features or labels"


class Form(enum.Enum):
    """What a model normalises over: a whole sequence, each step of one, or a single sample."""

    SEQUENCE = "CRF"
    STEP = "MEMM"
    SAMPLE = "MaxEnt"

    def n_tables(self, n_edges: int) -> int:
        """Count the transition tables: the plain one, and one for each edge attribute."""
        return 0 if self is Form.SAMPLE else 1 + n_edges


def empty_bits(rows: int, k: int) -> Ints:
    """Allocate a row of k clear bits for each of `rows` attributes."""
    words = (k + 15) // 16
    require_memory(rows * (2 * words + 64), f"a model of {rows:,} attributes", SMALLER_MODEL)
    return np.zeros((rows, words), np.uint16)


def to_bits(flags: Bools) -> Ints:
    """Pack each row of k flags into 16-bit words."""
    k = flags.shape[-1]
    whole = np.pad(flags.reshape(-1, k), [(0, 0), (0, -k % 16)])
    return np.packbits(whole, axis=1, bitorder="little").view("<u2").astype(np.uint16)


def to_flags(bits: Ints, width: int) -> Ints:
    """Unpack what `to_bits` packed, into rows that are padded to this width."""
    return np.unpackbits(bits.astype("<u2").view(np.uint8), 1, width, "little")


class Layout:
    """The weight vector: rows of k weights, padded, and then single (attribute, label) pairs.

    An attribute with many labels gets a row, which adds in a few vector operations; one with few
    gets a pair for each. Either kind goes by falling frequency, so that the busy weights share
    cache lines. `design.pyx` gives the order of the rows.

    Parameters
    ----------
    seen : (attributes, words) bits
        The labels for which each attribute has a weight.
    counts : (attributes,)
        How often each occurs.
    dense, edges : attribute numbers
        Those in dense columns, and those with a transition table of their own.
    head : bits
        Which weights exist in the head: the first rows, which hold the transition tables, the
        start and the end.
    forbidden : (k + 1, k + 1), optional
        The transitions that cannot happen; index k is the start or the end.
    """

    def __init__(
        self,
        k: int,
        seen: Ints,
        counts: Ints,
        dense: Ints,
        edges: Ints,
        head: Ints,
        form: Form,
        forbidden: Bools | None,
    ) -> None:
        self.k, self.edges, self.form, self.forbidden = k, edges, form, forbidden
        self.n_attributes, self.n_tables = len(seen), form.n_tables(len(edges))
        self.normalises_locally = form is not Form.SEQUENCE  # each step on its own
        n_labels = np.zeros(len(seen), np.int32)
        patterns.count_labels(seen, n_labels)
        self.n_state_weights = int(n_labels.sum(dtype=np.int64))
        n_labels[dense] = 0
        sparse = np.flatnonzero(n_labels > 0)
        rarity = ~np.minimum(counts.take(sparse), 0xFFFF).astype(np.uint16)
        order = sparse.take(np.argsort(rarity, kind="stable"))
        has_row = n_labels.take(order) >= min(k, 2 + k // 8)
        self.row_attributes = np.concatenate([dense, order.compress(has_row)])
        self.pair_attributes = order.compress(~has_row)
        self.pair_counts = n_labels.take(self.pair_attributes)
        self.head_rows, self.n_rows = len(head), len(head) + len(self.row_attributes)
        # The first weights are MaxEnt's intercept, if it has one, and are free of the penalties.
        self.n_free = k if form is Form.SAMPLE and head.any() else 0
        self.n_pairs = int(self.pair_counts.sum(dtype=np.int64))
        if max(self.n_rows, self.n_pairs) > MAX_INDEX:
            raise MemoryError(f"the model has more than {MAX_INDEX:,} rows; {SMALLER_MODEL}")
        self.engine = engine_for(64, k)
        self.width = self.engine.padded(k)
        self.size = self.n_rows * self.width + self.n_pairs
        require_memory(8 * self.size, f"a model of {self.size:,} weights", SMALLER_MODEL)

        spare_first = np.zeros((1 + len(seen), 2), np.int32)
        places = spare_first[1:]
        places[self.row_attributes, 0] = np.arange(len(head), self.n_rows)
        places[self.row_attributes, 1] = -1
        pair_labels = np.zeros(self.n_pairs + FEW_PAIRS, np.uint16)
        self.pair_labels = pair_labels[: self.n_pairs]
        patterns.place_pairs(seen, self.pair_attributes, self.pair_labels, places)
        self.bits = np.concatenate([head, seen.take(self.row_attributes, axis=0)])
        tables = np.zeros(len(seen), np.int32)
        tables[edges] = np.arange(1, self.n_tables)
        states = spare_first, pair_labels, self.bits
        self.places = Places(
            k, *states, tables, tables[dense], self.n_tables, self.normalises_locally, forbidden
        )

    @staticmethod
    def holding(weights: Weights, form: Form) -> Layout:
        """Make a layout for just these state weights, and for every transition."""
        k, size, edges = len(weights.classes), weights.schema.size, weights.edges
        seen, counts = empty_bits(size, k), np.zeros(size, np.int64)
        starts = np.arange(len(weights.labels) + 1)
        patterns.mark(seen, counts, starts, weights.attributes, weights.labels, empty_bits(1, k))
        has_head = form is not Form.SAMPLE or bool(np.any(weights.end))
        head = to_bits(np.full((form.n_tables(len(edges)) * (k + 1) + 1, k), has_head))
        return Layout(
            k, seen, counts, weights.schema.dense_attributes(), edges, head, form, weights.forbidden
        )

    def most_frequent(self, frequent: Bools) -> tuple[int, int]:
        """Count the rows and the pairs of the head, the dense columns and these attributes."""
        fixed = self.places.n_dense
        rows = self.head_rows + fixed + frequent[self.row_attributes[fixed:]].sum()
        return int(rows), int(self.pair_counts[frequent[self.pair_attributes]].sum())

    def design(
        self,
        corpus: Corpus,
        team: Team | None = None,
        boundaries: bool = True,
        gold: Ints | None = None,
    ) -> Design:
        """Build the design of a corpus: its entries as addresses in the weight vector."""
        design = Design(self.places, corpus, boundaries, gold)
        if team is None:
            design.build()
            return design
        ranges = split(corpus.offsets, max(team.size, len(corpus.attributes) >> 22))
        n_bytes = sum(team.map(lambda bounds: design.count(*bounds), ranges))
        require_memory(n_bytes, "the encoded corpus", "train on fewer sequences or attributes")
        design.allocate()
        team.map(lambda bounds: design.fill(*bounds), ranges)
        return design

    def size_in(self, bits: int) -> int:
        """Compute the length of a weight vector in this precision, whose padding is its own."""
        return self.n_rows * engine_for(bits, self.k).padded(self.k) + self.n_pairs

    def zeros(self) -> Floats:
        return aligned_zeros(self.size)

    def padded(self, weights: Floats) -> Floats:
        """Copy weights of any width or precision into a float64 vector for this build."""
        return self.copy(weights, self.zeros())

    def rows(self, weights: Floats) -> Floats:
        """View the rows of a weight vector as (rows, k), whatever its padding."""
        return weights[: len(weights) - self.n_pairs].reshape(self.n_rows, -1)[:, : self.k]

    def pairs(self, weights: Floats) -> Floats:
        """View the weights of the single (attribute, label) pairs."""
        return weights[len(weights) - self.n_pairs :]

    def tables(self, weights: Floats) -> Floats:
        """View the transition weights as (tables, previous, next)."""
        return self.rows(weights)[: self.n_tables * self.k].reshape(self.n_tables, self.k, self.k)

    def starts(self, weights: Floats) -> Floats:
        """View the weights of the first label as (tables, k)."""
        return self.rows(weights)[self.n_tables * self.k : self.head_rows - 1]

    def end(self, weights: Floats) -> Floats:
        """View the weights of the last label, which for MaxEnt are the intercept."""
        return self.rows(weights)[self.head_rows - 1, :]

    def chain_weights(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Copy the plain transitions, the start and the end, with -inf where forbidden."""
        flags = np.zeros((self.k + 1,) * 2, bool) if self.forbidden is None else self.forbidden
        table, start, end = as_logs(flags)
        return (
            self.tables(weights)[0] + table,
            self.starts(weights)[0] + start,
            self.end(weights) + end,
        )

    def copy(self, source: Floats, target: Floats) -> Floats:
        """Copy between vectors for builds of different widths, and return the target."""
        self.rows(target)[:], self.pairs(target)[:] = self.rows(source), self.pairs(source)
        return target

    def unpadded(self, weights: Floats) -> Floats:
        """Copy the weights without their padding, so that they are the same on every build."""
        return self.copy(weights, np.empty(self.n_rows * self.k + self.n_pairs, weights.dtype))

    def copy_to(self, other: Layout, source: Floats, target: Floats) -> Floats:
        """Copy the shared weights to a layout for another subset of the same attributes."""
        if other is self:
            return self.copy(source, target)
        (our_rows, our_pairs), (their_rows, their_pairs) = self._shared(other), other._shared(self)
        other.rows(target)[their_rows] = self.rows(source)[our_rows]
        other.pairs(target)[their_pairs] = self.pairs(source)[our_pairs]
        return target

    def _shared(self, other: Layout) -> tuple[Bools, Bools]:
        """Flag the rows and pairs that the other layout has too, in the same order."""
        has = np.zeros(self.n_attributes, bool)
        has[other.row_attributes] = has[other.pair_attributes] = True
        rows = np.append(np.ones(self.head_rows, bool), has[self.row_attributes])
        return rows, np.repeat(has[self.pair_attributes], self.pair_counts)

    def in_use(self, weights: Floats) -> Bools:
        """Flag the attributes that have a state weight other than 0."""
        used = np.zeros(self.n_attributes, bool)
        used[self.row_attributes] = self.rows(weights)[self.head_rows :].any(axis=1)
        used[np.repeat(self.pair_attributes, self.pair_counts)[self.pairs(weights) != 0]] = True
        return used

    def is_weight(self) -> Ints:
        """Mark each entry of the vector with 1 if it is a weight, and 0 if a gap or padding."""
        rows = to_flags(self.bits, self.width)
        return np.concatenate([rows.reshape(-1), np.ones(self.n_pairs, np.uint8)])

    def per_weight(self, per_attribute: NDArray[Any], others: float = 1) -> NDArray[Any]:
        """Give each weight its attribute's number, and `others` to those that have none."""
        out = np.full(self.size, others, per_attribute.dtype)
        self.tables(out)[1:] = per_attribute[self.edges, None, None]
        self.starts(out)[1:] = per_attribute[self.edges, None]
        self.rows(out)[self.head_rows :] = per_attribute[self.row_attributes, None]
        self.pairs(out)[:] = np.repeat(per_attribute[self.pair_attributes], self.pair_counts)
        return out

    def labels(self) -> Ints:
        """List the label of each weight. That of a transition is its later label."""
        return np.concatenate([np.tile(np.arange(self.width), self.n_rows), self.pair_labels])

    def state_weights(self, weights: Floats) -> tuple[Ints, Ints, Floats]:
        """List the attribute, label and value of each state weight that is not 0."""
        rows, pairs = self.rows(weights)[self.head_rows :], self.pairs(weights)
        in_rows, in_pairs = rows != 0, pairs != 0
        row_labels = np.broadcast_to(np.arange(self.k, dtype=np.int32), rows.shape)[in_rows]
        row_attributes = np.repeat(self.row_attributes.astype(np.int32), in_rows.sum(axis=1))
        pair_attributes = np.repeat(self.pair_attributes.astype(np.int32), self.pair_counts)
        return (
            np.concatenate([row_attributes, pair_attributes[in_pairs]]),
            np.concatenate([row_labels, self.pair_labels[in_pairs]]),
            np.concatenate([rows[in_rows], pairs[in_pairs]]),
        )
