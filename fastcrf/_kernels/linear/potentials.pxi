# The linear model's scores as those of a chain, with what is forbidden at -inf.
#
# A local model has p(b | a at j) = exp[scores_j(b) + T_j(a, b) − N_j(a)], where N_j(a) is the log
# of the sum over b. Taking N_j from scores_{j-1} makes it a chain like any other, with log Z = 0.
#
# Needs linear/scores.pxi, chain/allowed.pxi.

cdef class LinearPotentials(LinearScores):
    cdef LogLattice sums
    cdef real* normalisers  # (positions, k), if they are wanted

    def __init__(self, Design design, weights):
        LinearScores.__init__(self, design, weights)
        if self.normalises_steps():
            self.sums = LogLattice(self.transitions, 0)

    @cython.final
    cdef inline bint normalises_steps(self) noexcept nogil:
        return self.design.places.local and self.is_chain()

    @cython.final
    cdef void chain_scores(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        self.score(first, stop)
        self.make_chain(first, stop)

    @cython.final
    cdef void make_chain(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Turn the block last scored into a chain, by normalising and by applying `allowed`."""
        cdef Py_ssize_t s
        for s in range(first, stop if self.normalises_steps() else first):
            self.normalise_steps(self.sequence(s))
        if self.design.codes:
            keep_allowed(self.scores, self.design.codes + self.first_row, self.design.sets,
                         self.design.offsets[stop] - self.first_row, self.k, -INFINITY)

    @cython.final
    cdef inline void add_boundaries(self, Sequence x, Py_ssize_t j) noexcept nogil:
        """Forbid the labels that may not come first or last, if position j is either."""
        if j == 0:
            add_scaled(<real*>x.scores, 1, self.transitions.start, self.width)
        if j == x.m - 1:
            add_scaled(<real*>x.scores + j * self.width, 1, self.transitions.end, self.width)

    @cython.final
    cdef void normalise_steps(self, Sequence x) noexcept nogil:
        cdef Py_ssize_t j, a, k = self.k, width = self.width
        cdef real* row = <real*>x.scores
        cdef real* sums = self.sums.row
        cdef double first_sum = 0
        for j in range(x.m):
            self.add_boundaries(x, j)
            pad(row, row, k, -INFINITY)
            subtract_max(row, width)  # which a step's own normaliser undoes
            if j == 0:
                exponentiate(sums, row, 0, width)
                first_sum = log(max(row_sum(sums, width), 1))  # 0 if no label is left
            else:
                self.sums.step(sums, row, x.edge + j - 1, False)
                for a in range(k):
                    if sums[a] > -INFINITY:  # else nothing may follow, and nothing is to be shared
                        row[a - width] -= sums[a]
                        if self.normalisers:
                            self.normalisers[(x.edge + j - 1) * k + a] = sums[a]
            row += width
        for a in range(k if x.m else 0):
            (<real*>x.scores)[a] -= first_sum
