# Inference with fixed weights. Outputs are stacked over the whole design.
# A model without tables has only `potentials`.
#
# A design pays for being built over many passes. For one, it may be left unbuilt, if its attributes
# have no values, tables or dense columns. The scores are then the same sums in the same order.
#
# Needs linear/potentials.pxi, chain/viterbi.pxi, chain/spans.pxi.

from fastcrf._kernels.linear.design cimport Place


cdef enum:
    RUN = 64  # positions whose weights are found together, so that their cache misses overlap


ctypedef struct PairsAt:
    int32_t first, count
    int32_t position  # in the run


@cython.final
cdef class Tagger(LinearPotentials):
    cdef readonly object impossible  # after inference, the first sequence with no path, or None
    cdef int32_t* run_rows  # of an unbuilt design
    cdef PairsAt* run_pairs

    def __init__(self, Design design, weights):
        LinearPotentials.__init__(self, design, weights)
        if design.rows.targets:
            return
        cdef const int64_t* starts = design.attributes.starts
        cdef Py_ssize_t j, most = 0, n = design.n_positions
        for j in range(n):
            most = max(most, starts[min(j + RUN, n)] - starts[j])
        self.run_rows = <int32_t*>self.zeros(most + RUN + LOOK_AHEAD, sizeof(int32_t))
        self.run_pairs = <PairsAt*>self.take(most + 1, sizeof(PairsAt))

    cdef void fill_scores(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """As `chain_scores`."""
        cdef Py_ssize_t s, j
        if not self.run_rows:
            self.chain_scores(first, stop)
            return
        self.first_row = self.design.offsets[first]
        for s in range(first, stop):
            j = self.design.offsets[s]
            while j < self.design.offsets[s + 1]:
                self.score_run(s, j, min(j + RUN, self.design.offsets[s + 1]))
                j += RUN
        self.make_chain(first, stop)

    cdef void score_run(self, Py_ssize_t s, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        cdef const int64_t* starts = self.design.attributes.starts
        cdef const int32_t* attributes = self.design.attributes.targets
        cdef const Place* places = self.design.places.of
        cdef const uint16_t* pair_labels = self.design.places.pair_labels
        cdef const real* pair_weights = self.weights + self.pairs_at
        cdef bint boundaries = self.design.boundaries and self.design.places.n_tables
        cdef Py_ssize_t j, e, pair, n_rows = 0, n_pairs = 0, width = self.width
        cdef Py_ssize_t last = starts[self.design.n_positions] - 1
        cdef Py_ssize_t bounds[RUN + 1]
        cdef int32_t* rows = self.run_rows
        cdef PairsAt* pairs = self.run_pairs
        cdef real* scores = self.scores + (low - self.first_row) * width
        cdef Place place
        bounds[0] = 0
        for j in range(low, high):
            for e in range(starts[j], starts[j + 1]):
                prefetch(places + attributes[min(e + 4 * LOOK_AHEAD, last)])
                place = places[attributes[e]]
                # Write as if it had both, since a branch could not be predicted.
                rows[n_rows] = place.first
                pairs[n_pairs] = PairsAt(place.first, place.pairs, <int32_t>(j - low))
                n_rows += place.pairs < 0
                n_pairs += place.pairs > 0
            if boundaries and j == self.design.offsets[s]:
                rows[n_rows] = <int32_t>self.design.places.start_row
                n_rows += 1
            if self.design.places.has_intercept or (
                    boundaries and j == self.design.offsets[s + 1] - 1
                    and not self.design.places.local):
                rows[n_rows] = <int32_t>self.design.places.end_row
                n_rows += 1
            bounds[j - low + 1] = n_rows
        for e in range(n_pairs):
            prefetch(pair_weights + pairs[e].first)
            prefetch(pair_labels + pairs[e].first)
        for j in range(high - low):
            gather(scores + j * width, self.weights,
                   selection(rows + bounds[j], NULL, bounds[j + 1] - bounds[j], LOOK_AHEAD), NULL,
                   width)
        for e in range(n_pairs):
            for pair in range(pairs[e].first, pairs[e].first + pairs[e].count):
                scores[pairs[e].position * width + pair_labels[pair]] += pair_weights[pair]

    cdef inline void note(self, Py_ssize_t s, double total) noexcept nogil:
        if self.design.offsets[s] < self.design.offsets[s + 1] and total == -INFINITY:
            with gil:
                self.impossible = s if self.impossible is None else self.impossible

    def decode(self, paths):
        """Write the best labels' numbers."""
        self.decode_into(<int64_t*>self.hold(paths, sizeof(int64_t)))

    def labels(self, list classes) -> list[list[Any]]:
        """The best labels, as a list for each sequence."""
        cdef int64_t* path = <int64_t*>self.take(self.design.n_positions, sizeof(int64_t))
        cdef const int64_t* offsets = self.design.offsets
        cdef Py_ssize_t s, j
        self.decode_into(path)
        return [[classes[path[j]] for j in range(offsets[s], offsets[s + 1])]
                for s in range(self.design.n_sequences)]

    cdef decode_into(self, int64_t* out):
        cdef Viterbi viterbi = Viterbi(self.transitions, self.design.longest)
        cdef Py_ssize_t s
        with nogil:
            if self.design.places.local:
                self.prepare()
            else:
                self.refresh()
            for s in range(self.design.n_sequences):
                self.fill_scores(s, s + 1)
                self.note(s, viterbi.decode(self.sequence(s), out + self.first_row))

    def spans(self, table, double threshold, span_type) -> list[list[Any]]:
        """The spans that reach the threshold or, if that is 0, those of the best labels."""
        cdef Py_ssize_t s, longest = self.design.longest
        cdef SpanFinder finder = SpanFinder(self.transitions, longest, table, threshold)
        cdef Viterbi viterbi = Viterbi(self.transitions, 0 if threshold else longest)
        cdef int64_t* path = <int64_t*>self.take(longest, sizeof(int64_t))
        cdef double total = 0
        with nogil:
            self.prepare()
            for s in range(self.design.n_sequences):
                self.fill_scores(s, s + 1)
                if threshold:
                    finder.likely(self.sequence(s), s, &total)
                else:
                    total = viterbi.decode(self.sequence(s), path)
                    if total > -INFINITY:
                        finder.along(self.sequence(s), s, path)
                self.note(s, total)
        return finder.lists(self.design.n_sequences, table.names, span_type)

    def marginals(self, rows):
        cdef Lattice lattice = Lattice(self.transitions, self.design.longest)
        cdef real* out = <real*>self.hold(rows, sizeof(real))
        cdef const int64_t* offsets = self.design.offsets
        cdef double log_z[BLOCK_SEQUENCES]
        cdef Py_ssize_t i, stop, s = 0
        with nogil:
            mode = flush_subnormals()
            self.prepare()
            while s < self.design.n_sequences:
                stop = block_end(offsets, s, self.design.n_sequences)
                self.fill_scores(s, stop)
                self.load(lattice, s, stop)
                lattice.forward(log_z, True)
                lattice.backward(NULL, log_z, out + self.first_row * self.k, self.k, None)
                for i in range(s, stop):
                    self.note(i, log_z[i - s])
                s = stop
            restore_subnormals(mode)

    def potentials(self, rows, tables, normalisers):
        """Write the scores and, if asked, a table per edge and each N_{j+1}, over zeros."""
        cdef real* out = <real*>self.hold(rows, sizeof(real))
        cdef real* table = <real*>self.hold(tables, sizeof(real))
        cdef Py_ssize_t s, j, a, k = self.k, width = self.width
        self.normalisers = <real*>self.hold(normalisers, sizeof(real))
        with nogil:
            self.prepare()
            for s in range(self.design.n_sequences):
                self.fill_scores(s, s + 1)
                for j in range(self.sequence(s).m):
                    unpad(out + (self.first_row + j) * k, self.scores + j * width, k)
                    if table and j:
                        self.transitions.select(self.first_row + j - 1)
                        for a in range(k):
                            unpad(table, self.transitions.logs + a * width, k)
                            table += k
