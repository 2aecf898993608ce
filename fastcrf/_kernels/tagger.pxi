# Inference with fixed weights. Outputs are stacked over the whole design.
#
# A local model has p(b | a at j) = exp[scores_j(b) + T_j(a, b) − N_j(a)], where N_j(a) is the log
# of the sum over b. Taking N_j from scores_{j-1} makes it a chain like any other, with log Z = 0.
# A model without tables has only `potentials`.

@cython.final
cdef class Tagger(Linear):
    cdef LogLattice sums
    cdef real* normalisers  # (positions, k), if they are wanted

    def __init__(self, Design design, weights):
        Linear.__init__(self, design, weights)
        if design.places.local:
            self.sums = LogLattice(self.transitions, 0)

    cdef void chain_scores(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t s
        self.score(first, stop)
        for s in range(first, stop if self.design.places.local and self.is_chain() else first):
            self.fold(self.sequence(s))

    cdef void fold(self, Sequence x) noexcept nogil:
        cdef Py_ssize_t j, a, k = self.k, width = self.width
        cdef real* row = <real*>x.scores
        cdef real* sums = self.sums.row
        cdef double first_sum = 0
        for j in range(x.m):
            pad(row, row, k, -INFINITY)
            level(row, width)  # which a step's own normaliser undoes
            if j == 0:
                exponentiate(sums, row, 0, width)
                first_sum = log(row_sum(sums, width))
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

    def decode(self, paths):
        """Write the best labels' numbers."""
        self.decode_into(<int64_t*>self.hold(paths, sizeof(int64_t)))

    def labels(self, list classes):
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
                self.chain_scores(s, s + 1)
                viterbi.decode(self.sequence(s), out + self.first_row)

    def marginals(self, rows):
        cdef Lattice lattice = Lattice(self.transitions, self.design.longest)
        cdef real* out = <real*>self.hold(rows, sizeof(real))
        cdef const int64_t* offsets = self.design.offsets
        cdef double log_z[BLOCK_SEQUENCES]
        cdef Py_ssize_t stop, s = 0
        with nogil:
            mode = flush_subnormals()
            self.prepare()
            while s < self.design.n_sequences:
                stop = block_end(offsets, s, self.design.n_sequences)
                self.chain_scores(s, stop)
                lattice.load(self.scores, self.width, offsets + s, offsets + s, stop - s)
                lattice.forward(log_z, True)
                lattice.backward(NULL, log_z, out + self.first_row * self.k, self.k, None)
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
                self.chain_scores(s, s + 1)
                for j in range(self.sequence(s).m):
                    unpad(out + (self.first_row + j) * k, self.scores + j * width, k)
                    if table and j:
                        self.transitions.select(self.first_row + j - 1)
                        for a in range(k):
                            unpad(table, self.transitions.logs + a * width, k)
                            table += k
