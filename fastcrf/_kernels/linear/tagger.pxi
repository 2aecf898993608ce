# Inference with fixed weights, on one corpus after another. Outputs are stacked over the corpus.
# A model without tables has only `potentials`.
#
# A design pays for being built over many passes. For one it is left unbuilt, unless it has edge
# tables or dense columns. The scores are then the same sums in the same order.
#
# Needs linear/potentials.pxi, chain/viterbi.pxi, chain/spans.pxi.

from fastcrf._kernels.linear.design cimport Place


cdef enum:
    RUN = 64  # positions whose weights are found together, so that their cache misses overlap
    PLACES_AHEAD = 128  # entries


ctypedef struct PairsAt:  # an attribute's pairs, which add to one position's scores
    int32_t first, count
    real* scores
    real value


ctypedef struct Summed:  # position j has the row at first + types[j] * stride
    const real* first
    const int32_t* types
    Py_ssize_t stride


def add_product(real[:, ::1] out, const real[:, ::1] left, const real[:, ::1] right):
    """Add left @ right to padded rows. Unlike with BLAS, a row's bits depend on no other row."""
    with nogil:
        multiply(&out[0, 0], strided(&left[0, 0], left.shape[1], 1, NULL),
                 matrix(&right[0, 0], right.shape[0], right.shape[1], False), out.shape[0], True)


@cython.final
cdef class Tagger(LinearPotentials):
    """One thread's kernel for a model. What it derives from the weights serves every corpus."""

    cdef readonly object impossible  # after inference, the first sequence with no path, or None
    cdef Design idle                 # the empty design, which it has between corpora
    cdef Scratch call                # memory that lasts for one corpus
    cdef Viterbi viterbi             # for sequences of up to BLOCK_ROWS, once there was one
    cdef bint has_logs, has_factors
    cdef Summed* summed
    cdef Py_ssize_t n_summed
    cdef term* run_rows              # of an unbuilt design
    cdef PairsAt* run_pairs

    def __init__(self, Design empty, weights):
        LinearPotentials.__init__(self, empty, weights)
        self.idle = empty

    cdef begin(self, corpus, bint boundaries):
        """Turn to a corpus. The start and end weights are part of the scores if `boundaries`."""
        self.design, self.call = Design(self.idle.places, corpus, boundaries), Scratch()
        self.impossible, self.n_summed = None, 0
        cdef const int64_t* starts = self.design.attributes.starts
        cdef Py_ssize_t j, most = 0, n = self.design.n_positions
        self.scores = <real*>self.call.take(min(self.design.longest + BLOCK_ROWS, n) * self.width,
                                            sizeof(real))
        if corpus.summed:
            self.hold_summed(corpus.summed)
        if self.design.places.n_tables > 1 or self.design.dense:
            self.design.build()
            self.transitions.edges = self.design.edges
            return
        for j in range(min(starts[n], PLACES_AHEAD)):  # which are all of a short sentence's
            prefetch(self.design.places.of + self.design.attributes.targets[j])
        for j in range(n):
            most = max(most, starts[min(j + RUN, n)] - starts[j])
        self.run_pairs = <PairsAt*>self.call.take(most + 1, sizeof(PairsAt))
        most += min(RUN, n) * (self.n_summed + 2)  # a position may also have the start and the end
        self.run_rows = <term*>self.call.take(most + LOOK_AHEAD, sizeof(term))

    cdef hold_summed(self, list summed):
        cdef Py_ssize_t cell, n_cells, total = sum([len(types) for _, types in summed])
        cdef const real* table
        cdef const int32_t* ids
        self.summed = <Summed*>self.call.take(total, sizeof(Summed))
        for rows, types in summed:
            table, n_cells = <real*>self.call.hold(rows, sizeof(real)), len(types)
            ids = <int32_t*>self.call.hold(types, sizeof(int32_t))
            for cell in range(n_cells):
                self.summed[self.n_summed] = Summed(
                    table + cell * self.width, ids + cell * self.design.n_positions,
                    n_cells * self.width)
                self.n_summed += 1

    cdef end(self):
        self.design, self.call, self.normalisers = self.idle, None, NULL

    cdef void ready(self, bint with_factors) noexcept nogil:
        """Read the weights, and exponentiate the table if that is needed, unless done before."""
        if not (self.has_logs and self.transitions.shared):  # edge tables belong to a corpus
            self.refresh()
            self.has_logs, self.has_factors = True, False
        if (with_factors or self.design.places.local) and self.is_chain() and not self.has_factors:
            self.transitions.exponentiate()
            self.has_factors = True

    cdef void fill_scores(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Do what `chain_scores` does, whether the design is built or not."""
        if self.design.rows.targets:
            self.score(first, stop)
        else:
            self.score_unbuilt(first, stop)
        self.make_chain(first, stop)

    cdef void score_unbuilt(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t j = self.design.offsets[first], high = self.design.offsets[stop]
        self.first_row = j
        while j < high:
            first = self.score_run(first, j, min(j + RUN, high))
            j += RUN

    cdef Py_ssize_t score_run(self, Py_ssize_t s, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        """Score some positions, from sequence s on, and return the sequence of the last."""
        cdef const int64_t* offsets = self.design.offsets
        cdef const int64_t* starts = self.design.attributes.starts
        cdef const int32_t* attributes = self.design.attributes.targets
        cdef const double* values = self.design.attributes.values
        cdef const Place* places = self.design.places.of
        cdef const uint16_t* pair_labels = self.design.places.pair_labels
        cdef const real* weights = self.weights
        cdef const real* pair_weights = weights + self.pairs_at
        cdef bint boundaries = self.design.boundaries and self.design.places.n_tables
        cdef Py_ssize_t j, e, pair, n_rows = 0, n_pairs = 0, width = self.width
        cdef Py_ssize_t last = starts[self.design.n_positions] - 1
        cdef Py_ssize_t bounds[RUN + 1]
        cdef term* rows = self.run_rows
        cdef PairsAt* pairs = self.run_pairs
        cdef real* scores = self.scores + (low - self.first_row) * width
        cdef Place place
        cdef PairsAt own
        cdef real value
        bounds[0] = 0
        for j in range(low, high):
            for e in range(self.n_summed):
                rows[n_rows + e] = term(
                    self.summed[e].first + self.summed[e].types[j] * self.summed[e].stride, 1)
            n_rows += self.n_summed
            for e in range(starts[j], starts[j + 1]):
                prefetch(places + attributes[min(e + PLACES_AHEAD, last)])
                place, value = places[attributes[e]], <real>values[e] if values else 1
                # Write as if it had both, since a branch could not be predicted.
                rows[n_rows] = term(weights + (place.first & place.pairs >> 31) * width, value)
                pairs[n_pairs] = PairsAt(place.first, place.pairs, scores + (j - low) * width,
                                         value)
                n_rows += place.pairs < 0
                n_pairs += place.pairs > 0
            while j >= offsets[s + 1]:
                s += 1
            if boundaries and j == offsets[s]:
                rows[n_rows] = term(weights + self.design.places.start_row * width, 1)
                n_rows += 1
            if self.design.places.has_intercept or (
                    boundaries and j == offsets[s + 1] - 1 and not self.design.places.local):
                rows[n_rows] = term(weights + self.design.places.end_row * width, 1)
                n_rows += 1
            bounds[j - low + 1] = n_rows
        for e in range(LOOK_AHEAD):
            rows[n_rows + e].row = weights
            prefetch(rows[e].row)
            prefetch(rows[e].row + width // 2)
            prefetch(rows[e].row + width - 1)
        for e in range(n_pairs):
            prefetch(pair_weights + pairs[e].first)
            prefetch(pair_weights + pairs[e].first + pairs[e].count - 1)
            prefetch(pair_labels + pairs[e].first)
        for j in range(high - low):
            sum_terms(scores + j * width, rows + bounds[j], bounds[j + 1] - bounds[j], LOOK_AHEAD,
                      width)
        for e in range(n_pairs):
            own = pairs[e]
            for pair in range(own.first, own.first + own.count):
                own.scores[pair_labels[pair]] += own.value * pair_weights[pair]
        return s

    cdef inline void note(self, Py_ssize_t s, double total) noexcept nogil:
        if self.design.offsets[s] < self.design.offsets[s + 1] and total == -INFINITY:
            with gil:
                self.impossible = s if self.impossible is None else self.impossible

    def add_up(self, corpus, rows):
        """Write the sum of each position's state weights to padded rows."""
        self.begin(corpus, False)
        self.scores = <real*>self.call.hold(rows, sizeof(real))
        with nogil:
            self.score_unbuilt(0, self.design.n_sequences)
        self.end()

    def decode(self, corpus, paths):
        """Write the best labels' numbers."""
        self.begin(corpus, True)
        self.decode_into(<int64_t*>self.call.hold(paths, sizeof(int64_t)))
        self.end()

    def labels(self, corpus, list classes) -> list[list[Any]]:
        """Find the best labels, as a list for each sequence."""
        self.begin(corpus, True)
        cdef int64_t* path = <int64_t*>self.call.take(self.design.n_positions, sizeof(int64_t))
        cdef const int64_t* offsets = self.design.offsets
        cdef Py_ssize_t s, j
        self.decode_into(path)
        found = [[classes[path[j]] for j in range(offsets[s], offsets[s + 1])]
                 for s in range(self.design.n_sequences)]
        self.end()
        return found

    cdef Viterbi search(self):
        """Get a search with room for the longest sequence. Only a small one is kept."""
        if self.design.longest > BLOCK_ROWS:
            return Viterbi(self.transitions, self.design.longest)
        if self.viterbi is None:
            self.viterbi = Viterbi(self.transitions, BLOCK_ROWS)
        return self.viterbi

    cdef decode_into(self, int64_t* out):
        cdef Viterbi viterbi = self.search()
        cdef const int64_t* offsets = self.design.offsets
        cdef Py_ssize_t i, stop, s = 0
        with nogil:
            self.ready(False)
            while s < self.design.n_sequences:
                stop = block_end(offsets, s, self.design.n_sequences)
                self.fill_scores(s, stop)
                for i in range(s, stop):
                    self.note(i, viterbi.decode(self.sequence(i), out + offsets[i]))
                s = stop

    def spans(self, corpus, table, double threshold, span_type) -> list[list[Any]]:
        """Find the spans that reach the threshold or, if that is 0, those of the best labels."""
        self.begin(corpus, True)
        cdef Py_ssize_t s, n = self.design.n_sequences, longest = self.design.longest
        cdef SpanFinder finder = SpanFinder(self.transitions, longest, table, threshold)
        cdef Viterbi viterbi = None if threshold else self.search()
        cdef int64_t* path = <int64_t*>self.call.take(longest, sizeof(int64_t))
        cdef double total = 0
        with nogil:
            self.ready(True)
            for s in range(n):
                self.fill_scores(s, s + 1)
                if threshold:
                    finder.likely(self.sequence(s), s, &total)
                else:
                    total = viterbi.decode(self.sequence(s), path)
                    if total > -INFINITY:
                        finder.along(self.sequence(s), s, path)
                self.note(s, total)
        self.end()
        return finder.lists(n, table.names, span_type)

    def marginals(self, corpus, rows):
        """Write the probability of each label at each position."""
        self.begin(corpus, True)
        cdef Lattice lattice = Lattice(self.transitions, self.design.longest)
        cdef real* out = <real*>self.call.hold(rows, sizeof(real))
        cdef const int64_t* offsets = self.design.offsets
        cdef double log_z[BLOCK_SEQUENCES]
        cdef Py_ssize_t i, stop, s = 0
        with nogil:
            mode = flush_subnormals()
            self.ready(True)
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
        self.end()

    def potentials(self, corpus, bint boundaries, rows, tables, normalisers):
        """Write the scores and, if asked, a table per edge and each N_{j+1}, over zeros."""
        self.begin(corpus, boundaries)
        cdef real* out = <real*>self.call.hold(rows, sizeof(real))
        cdef real* table = <real*>self.call.hold(tables, sizeof(real))
        cdef Py_ssize_t s, j, a, k = self.k, width = self.width
        self.normalisers = <real*>self.call.hold(normalisers, sizeof(real))
        with nogil:
            self.ready(False)
            for s in range(self.design.n_sequences):
                self.fill_scores(s, s + 1)
                for j in range(self.sequence(s).m):
                    unpad(out + (self.first_row + j) * k, self.scores + j * width, k)
                    if table and j:
                        self.transitions.select(self.first_row + j - 1)
                        for a in range(k):
                            unpad(table, self.transitions.logs + a * width, k)
                            table += k
        self.end()
