# Viterbi's search for the best labelling:
#     δ_1(b) = start(b) + scores_1(b)
#     δ_j(b) = max_a [δ_{j-1}(a) + T_j(a, b)] + scores_j(b),   back_j(b) = the lowest such a
# The best path ends on the lowest b that maximises δ_m(b) + end(b), and follows `back`.
#
# Needs chain/transitions.pxi.

@cython.final
cdef class Viterbi(Scratch):
    cdef Transitions transitions
    cdef uint16_t* back  # rows of k: each overwrites the padding of the one before
    cdef real* delta     # every row if `keeps_rows`, else two that take turns
    cdef bint keeps_rows
    cdef double removed  # from every δ so far

    def __init__(self, Transitions transitions, Py_ssize_t longest, bint keeps_rows=False):
        cdef Py_ssize_t width = transitions.width
        self.transitions, self.keeps_rows = transitions, keeps_rows
        self.back = <uint16_t*>self.take(longest * transitions.k + width, sizeof(uint16_t))
        self.delta = <real*>self.take((longest if keeps_rows else 2) * width, sizeof(real))

    cdef double decode(self, Sequence x, int64_t* path) noexcept nogil:
        """Write the best path and return its score."""
        if x.m == 0:
            return 0
        self.extend(x, 0)
        return self.finish(x.m, path)

    cdef void extend(self, Sequence x, Py_ssize_t done) noexcept nogil:
        """Take the scores of the next x.m positions, after `done` others."""
        cdef Py_ssize_t j, k = self.transitions.k, width = self.transitions.width
        cdef Py_ssize_t row_mask = -1 if self.keeps_rows else 1
        cdef matrix table = self.transitions.logs_for(x.m)
        cdef bint shared = self.transitions.shared
        cdef uint16_t* back = self.back
        cdef real* rows = self.delta
        cdef real* previous
        if done == 0:
            self.removed = 0
            pad(rows, x.scores, k, -INFINITY)
            add_scaled(rows, 1, self.transitions.start, width)
        for j in range(max(done, 1), done + x.m):
            previous = rows + ((j - 1) & row_mask) * width
            if REAL_BITS == 32:  # a growing total would swamp the differences between labels
                self.removed += subtract_max(previous, width)
            if not shared:
                self.transitions.select(x.edge + j - 1)
            self.transitions.maximise(rows + (j & row_mask) * width, back + j * k, previous, table,
                                      x.scores + (j - done) * x.stride)

    cdef double finish(self, Py_ssize_t m, int64_t* path) noexcept nogil:
        """Write the best path through all m positions and return its score."""
        cdef Py_ssize_t b, last = 0, row = (m - 1) & (-1 if self.keeps_rows else 1)
        cdef const real* delta = self.delta + row * self.transitions.width
        cdef const real* end = self.transitions.end
        for b in range(1, self.transitions.k):
            if delta[b] + end[b] > delta[last] + end[last]:
                last = b
        self.trace(path, m - 1, last)
        return self.removed + (delta[last] + end[last])

    cdef inline void trace(self, int64_t* path, Py_ssize_t j, Py_ssize_t label) noexcept nogil:
        """Write the best path up to `label` at position j."""
        cdef Py_ssize_t k = self.transitions.k
        cdef const uint16_t* back = self.back + j * k
        while j > 0:
            path[j] = label
            label = back[label]
            back -= k
            j -= 1
        path[0] = label
