"""Address a corpus to a weight vector, so that passes over it look nothing up.

The vector is rows of k weights followed by single (attribute, label) pairs; `Layout` says which
attribute goes where. The rows are, in order: k for each transition table (the plain one, then one
per edge attribute), a start row for each table, the end row, one per dense column, and the rest.
In a model without tables each position is a sequence, so its end row is an intercept.
"""

from libc.string cimport memset

import numpy as np


cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)


cpdef enum:
    FEW_PAIRS = 4  # `pair_labels` has this many spare entries


cdef class Places(Scratch):
    def __init__(self, k, places, pair_labels, bits, tables, dense_tables, n_tables, local,
                 forbidden):
        self.local, self.forbidden = local, <uint8_t*>self.hold(forbidden, sizeof(uint8_t))
        self.k, self.n_tables, self.n_dense = k, n_tables, len(dense_tables)
        self.n_rows, self.words = bits.shape
        self.n_pairs = len(pair_labels) - FEW_PAIRS
        self.start_row = self.n_tables * self.k
        self.end_row = self.start_row + self.n_tables
        self.dense_row = self.end_row + 1
        self.has_intercept = not n_tables and bits[self.end_row].any()
        self.of = <Place*>self.hold(places, sizeof(int32_t)) + 1  # attribute -1 has no weights
        self.pair_labels = <uint16_t*>self.hold(pair_labels, sizeof(uint16_t))
        self.bits = <uint16_t*>self.hold(bits, sizeof(uint16_t))
        self.tables = <int32_t*>self.hold(tables if n_tables > 1 else None, sizeof(int32_t))
        self.dense_tables = <int32_t*>self.hold(dense_tables, sizeof(int32_t))

    def write(self, double[::1] weights, Py_ssize_t width, const int32_t[::1] attributes,
              const int32_t[::1] labels, const double[::1] values):
        """Set the weight of each (attribute, label) that has one; -1 is neither."""
        cdef Py_ssize_t e, pair, row, label
        cdef Place place
        with nogil:
            for e in range(attributes.shape[0]):
                if attributes[e] < 0 or labels[e] < 0:
                    continue
                place, label = self.of[attributes[e]], labels[e]
                row = place.first
                if place.pairs < 0 and self.bits[row * self.words + label // 16] >> label % 16 & 1:
                    weights[row * width + label] = values[e]
                for pair in range(place.first, place.first + place.pairs):
                    if self.pair_labels[pair] == label:
                        weights[self.n_rows * width + pair] = values[e]


cdef inline int64_t put(Entries to, int64_t at, Py_ssize_t target, double value,
                        bint writes) noexcept nogil:
    if writes:
        to.targets[at] = <int32_t>target
        if to.values:
            to.values[at] = value
    return at + 1


cdef class Design(Scratch):
    """A list, for each position, of the rows, the pairs and the transition tables that it adds up.

    Build it with `count` over all sequences, then `allocate`, then `fill`. Start and end weights
    become rows of the first and last position if `boundaries` is set. Given the `gold` labels of a
    local model, transitions become rows too, so that `set_apart` can make each position a sequence.
    """

    def __init__(self, Places places, corpus, bint boundaries, gold=None):
        cdef Py_ssize_t s
        self.places, self.boundaries = places, boundaries
        self.previous = <int32_t*>self.hold(gold, sizeof(int32_t))
        self.n_sequences = len(corpus.offsets) - 1
        self.offsets = <int64_t*>self.hold(corpus.offsets, sizeof(int64_t))
        self.n_positions = self.offsets[self.n_sequences]
        for s in range(self.n_sequences):
            self.longest = max(self.longest, self.offsets[s + 1] - self.offsets[s])
        self.attributes.starts = <int64_t*>self.hold(corpus.starts, sizeof(int64_t))
        self.attributes.targets = <int32_t*>self.hold(corpus.attributes, sizeof(int32_t))
        self.attributes.values = <double*>self.hold(corpus.values, sizeof(double))
        self.dense = <double*>self.hold(corpus.dense, sizeof(double))
        if corpus.allowed is not None:
            self.codes = <int32_t*>self.hold(corpus.allowed.codes, sizeof(int32_t))
            self.sets = <uint8_t*>self.hold(corpus.allowed.sets, sizeof(uint8_t))
        self.rows.starts = <int64_t*>self.zeros(self.n_positions + 1, sizeof(int64_t))
        self.pairs.starts = <int64_t*>self.zeros(self.n_positions + 1, sizeof(int64_t))
        self.edges.starts = <int64_t*>self.zeros(self.n_positions + 1, sizeof(int64_t))

    def build(self):
        """Take all three steps on this thread."""
        self.count(0, self.n_sequences)
        self.allocate()
        self.fill(0, self.n_sequences)

    def count(self, Py_ssize_t first, Py_ssize_t stop) -> int:
        """Count the entries of these sequences, and return about how many bytes they need."""
        cdef Py_ssize_t j, total = 0
        with nogil:
            self.walk(first, stop, False)
            for j in range(self.offsets[first] + 1, self.offsets[stop] + 1):
                total += self.rows.starts[j] + self.pairs.starts[j] + self.edges.starts[j]
        return total * (16 if self.attributes.values else 8)

    def allocate(self):
        cdef Entries* kinds[3]
        cdef Entries* entries
        cdef Py_ssize_t j, kind, n = self.n_positions
        kinds[:] = [&self.rows, &self.pairs, &self.edges]
        for kind in range(3):
            entries = kinds[kind]
            for j in range(n):
                entries.starts[j + 1] += entries.starts[j]
            entries.targets = <int32_t*>self.take(entries.starts[n] + LOOK_AHEAD, sizeof(int32_t))
            memset(entries.targets + entries.starts[n], 0, LOOK_AHEAD * sizeof(int32_t))
            if self.attributes.values or (self.places.tables and self.places.n_dense):
                entries.values = <double*>self.take(entries.starts[n], sizeof(double))
        self.cells = <Cell*>self.take(self.pairs.starts[n], sizeof(Cell))

    def fill(self, Py_ssize_t first, Py_ssize_t stop):
        with nogil:
            self.walk(first, stop, True)

    def cut(self, offsets) -> Design:
        """Return a filled design's positions as these shorter sequences."""
        cdef Design other = Design.__new__(Design)
        other.owned.append(self)
        other.places, other.n_positions, other.dense = self.places, self.n_positions, self.dense
        other.attributes, other.rows, other.edges = self.attributes, self.rows, self.edges
        other.pairs, other.cells = self.pairs, self.cells
        other.offsets = <int64_t*>other.hold(offsets, sizeof(int64_t))
        other.n_sequences, other.longest = len(offsets) - 1, np.diff(offsets).max()
        return other

    def edge_entries(self) -> tuple[Ints, Ints]:
        """Return where each position's edge tables start, and their numbers."""
        cdef Py_ssize_t n = self.n_positions
        tables = np.array(<int32_t[:self.edges.starts[n] + 1]>self.edges.targets)
        return np.array(<int64_t[:n + 1]>self.edges.starts), tables[:len(tables) - 1]

    def set_apart(self, offsets):
        """Make each position of a filled design a sequence. The offsets are 0, 1, 2 and so on."""
        self.offsets = <int64_t*>self.hold(offsets, sizeof(int64_t))
        self.n_sequences, self.longest, self.separate = self.n_positions, 1, True

    cdef void walk(self, Py_ssize_t first, Py_ssize_t stop, bint writes) noexcept nogil:
        cdef Entries source = self.attributes
        cdef Entries rows = self.rows, pairs = self.pairs, edges = self.edges
        cdef const Place* places = self.places.of
        cdef const int32_t* tables = self.places.tables
        cdef const uint16_t* pair_labels = self.places.pair_labels
        cdef Cell* cells = self.cells
        cdef Py_ssize_t s, j, e, pair, attribute, table, n_dense = self.places.n_dense
        cdef Py_ssize_t last = source.starts[self.n_positions] - 1, k = self.places.k
        cdef bint boundaries = self.boundaries and self.places.n_tables
        cdef int64_t row_at = 0, pair_at = 0, edge_at = 0
        cdef int64_t row_room = rows.starts[self.offsets[stop]] if writes and not rows.values else 0
        cdef int64_t pair_room = pairs.starts[self.offsets[stop]] - FEW_PAIRS if writes else 0
        cdef int32_t is_row
        cdef Place place
        cdef double value
        for s in range(first, stop):
            for j in range(self.offsets[s], self.offsets[s + 1]):
                if writes:
                    row_at, pair_at, edge_at = rows.starts[j], pairs.starts[j], edges.starts[j]
                else:
                    row_at = pair_at = edge_at = 0
                    for e in range(source.starts[j], source.starts[j + 1]):
                        prefetch(places + source.targets[min(e + 4 * LOOK_AHEAD, last)])
                        place = places[source.targets[e]]
                        row_at += place.pairs < 0  # without a branch, which could not be predicted
                        pair_at += place.pairs + (place.pairs < 0)
                for e in range(source.starts[j], source.starts[j + 1] if writes else 0):
                    if e + 2 * LOOK_AHEAD <= last:
                        prefetch(places + source.targets[e + 2 * LOOK_AHEAD])
                        prefetch(pair_labels + places[source.targets[e + LOOK_AHEAD]].first)
                    place = places[source.targets[e]]
                    if place.pairs <= FEW_PAIRS and row_at < row_room and pair_at <= pair_room:
                        # Likewise: write as if it had both, and then keep what it has.
                        is_row, rows.targets[row_at] = place.pairs >> 31, place.first
                        attribute = place.first & ~is_row
                        for pair in range(FEW_PAIRS):
                            cells[pair_at + pair] = Cell(pair_labels[attribute + pair], <uint16_t>j)
                            pairs.targets[pair_at + pair] = <int32_t>(attribute + pair)
                        row_at, pair_at = row_at - is_row, pair_at + place.pairs - is_row
                        continue
                    value = source.values[e] if source.values else 1
                    if place.pairs < 0:
                        row_at = put(rows, row_at, place.first, value, True)
                    for pair in range(place.first, place.first + place.pairs):
                        cells[pair_at] = Cell(pair_labels[pair], <uint16_t>j)
                        pair_at = put(pairs, pair_at, pair, value, True)
                for e in range(source.starts[j] - n_dense, source.starts[j + 1] if tables else 0):
                    if not tables:
                        break
                    if e < source.starts[j]:  # the dense columns come first
                        attribute = e - source.starts[j] + n_dense
                        table = self.places.dense_tables[attribute]
                        value = self.dense[j * n_dense + attribute]
                    else:
                        table = tables[source.targets[e]] if source.targets[e] >= 0 else 0
                        value = source.values[e] if source.values else 1
                    if table and j == self.offsets[s]:
                        row_at = put(rows, row_at, self.places.start_row + table, value, writes)
                    elif table and self.previous != NULL:
                        row_at = put(rows, row_at, table * k + self.previous[j - 1], value, writes)
                    elif table:
                        edge_at = put(edges, edge_at, table, value, writes)
                if self.previous != NULL and j > self.offsets[s] and self.places.n_tables > 0:
                    row_at = put(rows, row_at, self.previous[j - 1], 1, writes)
                if boundaries and j == self.offsets[s]:
                    row_at = put(rows, row_at, self.places.start_row, 1, writes)
                if self.places.has_intercept or (
                        boundaries and j == self.offsets[s + 1] - 1 and not self.places.local):
                    row_at = put(rows, row_at, self.places.end_row, 1, writes)
                if not writes:
                    rows.starts[j + 1], pairs.starts[j + 1] = row_at, pair_at
                    edges.starts[j + 1] = edge_at
