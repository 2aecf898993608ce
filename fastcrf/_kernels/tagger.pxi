# Inference with fixed weights. Outputs are stacked over the whole design.

@cython.final
cdef class Tagger(Linear):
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
            self.refresh()
            for s in range(self.design.n_sequences):
                self.score(s, s + 1)
                viterbi.decode(self.sequence(s), out + self.first_row)

    def marginals(self, rows):
        cdef Lattice lattice = Lattice(self.transitions, self.design.longest)
        cdef real* out = <real*>self.hold(rows, sizeof(real))
        cdef double log_z[BLOCK_SEQUENCES]
        cdef Py_ssize_t stop, s = 0
        with nogil:
            mode = flush_subnormals()
            self.refresh()
            self.transitions.exponentiate()
            while s < self.design.n_sequences:
                stop = block_end(self.design.offsets, s, self.design.n_sequences)
                self.load(lattice, s, stop)
                lattice.forward(log_z, True)
                lattice.backward(NULL, log_z, out + self.first_row * self.k, self.k, None)
                s = stop
            restore_subnormals(mode)

    def potentials(self, rows, tables):
        """Write the scores and, if asked, a table per edge: what makes a `Chain`."""
        cdef real* out = <real*>self.hold(rows, sizeof(real))
        cdef real* table = <real*>self.hold(tables, sizeof(real))
        cdef Py_ssize_t s, j, a, k = self.k, width = self.width
        with nogil:
            self.refresh()
            for s in range(self.design.n_sequences):
                self.score(s, s + 1)
                for j in range(self.sequence(s).m):
                    unpad(out + (self.first_row + j) * k, self.scores + j * width, k)
                    if table and j:
                        self.transitions.select(self.first_row + j - 1)
                        for a in range(k):
                            unpad(table, self.transitions.logs + a * width, k)
                            table += k
