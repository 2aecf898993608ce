# Viterbi's search for the best labelling:
#     δ_1(b) = start(b) + scores_1(b)
#     δ_j(b) = max_a [δ_{j-1}(a) + T_j(a, b)] + scores_j(b),   back_j(b) = the lowest such a
# The best path ends on the lowest b that maximises δ_m(b) + end(b), and follows `back`.
#
# The path needs only one back_j(b) of each row. So where a dense sequence's rows fit the cache, it
# is quicker to keep the maxima, and to search for that one on the way back. A pruned step
# has so few candidates that it keeps its back-pointers in any case.
#
# Needs chain/transitions.pxi.

cdef enum:
    SEARCHED_NUMBERS = 1 << 15  # A sequence is searched up to this many positions times width.


@cython.final
cdef class Viterbi(Scratch):
    """Viterbi's search over one sequence, whose scores may come a few rows at a time."""

    cdef Transitions transitions
    cdef uint16_t* back  # rows of k: each overwrites the padding of the one before
    cdef real* delta     # every row if it `keeps_rows` or `searches`, else two that take turns
    cdef real* maxima    # every δ before its scores were added, if it `searches`
    cdef uint8_t* is_pruned  # at each position, if it `searches` and `prunes`
    cdef Py_ssize_t most_searched
    cdef bint keeps_rows, searches, prunes
    cdef bint ends_high  # a tie at the last position goes to the highest b instead
    cdef double removed  # from every δ so far

    def __init__(self, Transitions transitions, Py_ssize_t longest, bint keeps_rows=False):
        cdef Py_ssize_t width = transitions.width
        self.transitions, self.keeps_rows = transitions, keeps_rows
        transitions.allow_pruning()
        self.back = <uint16_t*>self.take(longest * transitions.k + width, sizeof(uint16_t))
        if transitions.shared and width > LANES and not keeps_rows:
            self.most_searched = min(longest, SEARCHED_NUMBERS // width)
            self.maxima = <real*>self.take(self.most_searched * width, sizeof(real))
            self.is_pruned = <uint8_t*>self.take(self.most_searched, sizeof(uint8_t))
        cdef Py_ssize_t rows = longest if keeps_rows else max(self.most_searched, 2)
        self.delta = <real*>self.take(rows * width, sizeof(real))

    cdef double decode(self, Sequence x, int64_t* path) noexcept nogil:
        """Write the best path and return its score."""
        if x.m == 0:
            return 0
        self.begin(x.m)
        self.extend(x, 0)
        return self.finish(x.m, path)

    cdef inline void begin(self, Py_ssize_t m) noexcept nogil:
        """Start a sequence of m positions."""
        self.transitions.examine()
        self.searches = m <= self.most_searched and self.transitions.structure == DENSE
        self.prunes = (self.transitions.pruning is not None and self.transitions.structure == DENSE
                       and self.transitions.pruning.is_due(m - 1))
        self.removed = 0

    cdef void extend(self, Sequence x, Py_ssize_t done) noexcept nogil:
        """Take the scores of the next x.m positions, after `done` others."""
        cdef Py_ssize_t j, k = self.transitions.k, width = self.transitions.width
        cdef Py_ssize_t row_mask = -1 if self.keeps_rows else 1
        cdef matrix table = self.transitions.logs_for(x.m)
        cdef bint shared = self.transitions.shared, prunes = self.prunes
        cdef uint16_t* back = self.back
        cdef real* rows = self.delta
        cdef real* previous
        cdef real* row
        cdef const real* scores
        if done == 0:
            pad(rows, x.scores, k, -INFINITY)
            add_scaled(rows, 1, self.transitions.start, width)
        if self.searches:
            self.keep_maxima(x, done, table)
            return
        if REAL_BITS == 64 and width == LANES and shared and not self.keeps_rows:
            self.extend_narrow(x, done)
            return
        for j in range(max(done, 1), done + x.m):
            previous = rows + ((j - 1) & row_mask) * width
            row, scores = rows + (j & row_mask) * width, x.scores + (j - done) * x.stride
            if REAL_BITS == 32:  # a growing total would swamp the differences between labels
                self.removed += subtract_max(previous, width)
            if not shared:
                self.transitions.select(x.edge + j - 1)
            if not (prunes and self.transitions.pruning.maximise(row, back + j * k, previous,
                                                                 scores)):
                self.transitions.maximise(row, back + j * k, previous, table, scores)

    cdef void extend_narrow(self, Sequence x, Py_ssize_t done) noexcept nogil:
        """Do `extend` with a δ of one vector in a register, as each step waits for the last."""
        cdef Py_ssize_t j, k = self.transitions.k, first = max(done, 1), stop = done + x.m
        cdef const real* table = self.transitions.logs
        cdef uint16_t* back = self.back
        cdef vec delta = load(self.delta + (first - 1) % 2 * LANES)
        for j in range(first, stop):
            delta = add(max_plus_narrow(back + j * k, delta, table, k),
                        load_first(x.scores + (j - done) * x.stride, k, splat(0)))
        store(self.delta + (stop - 1) % 2 * LANES, delta)

    cdef void keep_maxima(self, Sequence x, Py_ssize_t done, matrix table) noexcept nogil:
        """Do `extend`, keeping the maxima of dense steps in place of back-pointers."""
        cdef Py_ssize_t j, width = table.width
        cdef bint prunes = self.prunes
        cdef real* previous
        cdef const real* scores
        for j in range(max(done, 1), done + x.m):
            previous, scores = self.delta + (j - 1) * width, x.scores + (j - done) * x.stride
            if REAL_BITS == 32:
                self.removed += subtract_max(previous, width)
            if prunes:
                self.is_pruned[j] = self.transitions.pruning.maximise(
                    previous + width, self.back + j * table.depth, previous, scores)
            if not (prunes and self.is_pruned[j]):
                max_plus_values(previous + width, self.maxima + j * width, previous, table, scores)

    cdef double finish(self, Py_ssize_t m, int64_t* path) noexcept nogil:
        """Write the best path through all m positions and return its score."""
        cdef Py_ssize_t b, last = 0, row = (m - 1) & (-1 if self.keeps_rows or self.searches else 1)
        cdef const real* delta = self.delta + row * self.transitions.width
        cdef const real* end = self.transitions.end
        for b in range(1, self.transitions.k):
            if delta[b] + end[b] > delta[last] + end[last]:
                last = b
            elif self.ends_high and delta[b] + end[b] == delta[last] + end[last]:
                last = b
        if self.searches:
            self.search(path, m - 1, last)
        else:
            self.trace(path, m - 1, last)
        return self.removed + (delta[last] + end[last])

    cdef inline void search(self, int64_t* path, Py_ssize_t j, Py_ssize_t label) noexcept nogil:
        """Write the path that `trace` would, by searching for the label that gave each maximum."""
        cdef Py_ssize_t last = self.transitions.k - 1, width = self.transitions.width
        cdef const real* column
        cdef const real* delta
        cdef real best
        while j > 0:
            path[j] = label
            if self.prunes and self.is_pruned[j]:
                label = self.back[j * (last + 1) + label]
            else:
                best, column = self.maxima[j * width + label], self.transitions.logs + label
                label, delta = 0, self.delta + (j - 1) * width
                while label < last and delta[label] + column[label * width] < best:
                    label += 1
            j -= 1
        path[0] = label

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
