# Inference with fixed weights. Outputs are stacked over the whole design.
# A model without tables has only `potentials`.
#
# Needs linear/potentials.pxi, chain/viterbi.pxi.

@cython.final
cdef class Tagger(LinearPotentials):
    cdef readonly object impossible  # after inference, the first sequence with no path, or None

    cdef inline void note(self, Py_ssize_t s, double total) noexcept nogil:
        if self.design.offsets[s] < self.design.offsets[s + 1] and total == -INFINITY:
            with gil:
                self.impossible = s if self.impossible is None else self.impossible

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
                self.note(s, viterbi.decode(self.sequence(s), out + self.first_row))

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
                self.chain_scores(s, stop)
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
                self.chain_scores(s, s + 1)
                for j in range(self.sequence(s).m):
                    unpad(out + (self.first_row + j) * k, self.scores + j * width, k)
                    if table and j:
                        self.transitions.select(self.first_row + j - 1)
                        for a in range(k):
                            unpad(table, self.transitions.logs + a * width, k)
                            table += k
