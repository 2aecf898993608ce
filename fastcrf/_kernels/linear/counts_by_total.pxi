# Expected feature counts for iterative scaling, kept apart by level of total feature count:
#     counts[level, (f, b)] = Σ_j x_jf p_j(b), over the (j, b) of that level
# and likewise with q_j for the tables. In a chain, a whole sequence has one level.
#
# Needs linear/likelihood.pxi, chain/viterbi.pxi.

@cython.final
cdef class CountsByTotal(Likelihood):
    cdef real* counts
    cdef Py_ssize_t stride       # from one level's counts to the next
    cdef const int32_t* levels   # per position, or if they are separate per (position, label)
    cdef real* marginals
    cdef real* row
    cdef PairSink sink

    def __init__(self, Design design, weights, gold, sample_weights, counts, levels):
        """Count by these `levels`, or with None, all in one level."""
        Likelihood.__init__(self, design, weights, gold, sample_weights)
        self.counts, self.stride = <real*>self.hold(counts, sizeof(real)), counts.shape[1]
        self.levels = <int32_t*>self.hold(levels, sizeof(int32_t))
        self.marginals = <real*>self.take((design.longest + BLOCK_ROWS) * self.width, sizeof(real))
        self.row = <real*>self.take(self.width, sizeof(real))
        self.sink = self.sink_into(self.counts, self.levels, self.stride)

    def totals(self, Py_ssize_t first, Py_ssize_t stop, double[:, ::1] out) -> float:
        """Write the largest total of each sequence or, if positions are apart, each label's.

        The weights must all be 1.
        """
        cdef Viterbi viterbi = Viterbi(self.transitions, self.design.longest)
        cdef int64_t* path = <int64_t*>self.take(self.design.longest, sizeof(int64_t))
        cdef Py_ssize_t s, b
        with nogil:
            self.refresh()
            for s in range(first, stop):
                self.score(s, s + 1)
                if self.design.separate:
                    for b in range(self.k):
                        out[s, b] = self.scores[b]
                else:
                    out[s, 0] = viterbi.decode(self.sequence(s), path)
        return 0

    def observe(self, Py_ssize_t first, Py_ssize_t stop) -> float:
        """Subtract the gold labels' counts from level 0."""
        cdef Py_ssize_t s, j
        with nogil:
            for s in range(first, stop):
                for j in range(self.design.offsets[s], self.design.offsets[s + 1]):
                    clear(self.row, self.width)
                    self.row[self.gold[j]] = -self.sample_weights[s]
                    self.add_counts(self.counts, self.row, j, j + 1, False)
            self.subtract_gold_pairs(self.counts, first, stop)
        return 0

    def add(self, Py_ssize_t first, Py_ssize_t stop) -> float:
        """Add these sequences' expected counts, and return their loss."""
        cdef double loss = 0
        cdef Py_ssize_t end
        with nogil:
            mode = flush_subnormals()
            self.prepare()
            while first < stop:
                end = block_end(self.design.offsets, first, stop)
                self.infer(first, end, self.marginals, self.sink)
                self.add_block(first, end)
                loss += self.block_loss(first, end)
                first = end
            restore_subnormals(mode)
        return loss

    cdef void add_block(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef const int64_t* offsets = self.design.offsets
        cdef const real* rows
        cdef Py_ssize_t s
        if not self.levels:
            self.add_counts(self.counts, self.marginals, offsets[first], offsets[stop], False)
            return
        for s in range(first, stop):
            rows = self.marginals + (offsets[s] - self.first_row) * self.width
            if self.design.separate:
                self.add_by_label(s, <real*>rows)
            elif offsets[s] < offsets[s + 1]:
                self.add_counts(self.counts + self.levels[offsets[s]] * self.stride, rows,
                                offsets[s], offsets[s + 1], False)

    cdef void add_by_label(self, Py_ssize_t j, real* marginals) noexcept nogil:
        """Spread the labels of each level in turn, taking them out of `marginals`."""
        cdef const int32_t* levels = self.levels + j * self.k
        cdef Py_ssize_t a, b
        for a in range(self.k):
            if marginals[a]:
                clear(self.row, self.width)
                for b in range(a, self.k):
                    if levels[b] == levels[a]:
                        self.row[b], marginals[b] = marginals[b], 0
                self.add_counts(self.counts + levels[a] * self.stride, self.row, j, j + 1, False)
