# The backward recursion and the marginals, after forward.pxi and in its notation:
#     r_j = e_j ⊙ β_j           β_{j-1} = F r_j      β_m = 1 / c_m
#     p(s_j) = α_j ⊙ β_j        q_j(a, b) = α_{j-1}(a) F(a, b) r_j(b)
# Where the forward recursion was safe, r is bounded too.
#
# Needs chain/forward.pxi.

cdef enum:
    RENORMALISE_EVERY = 32  # Over more steps than this, rounding lets Σ α_j β_j drift.


@cython.final
cdef class Lattice(ForwardLattice):
    """A lattice that also runs the backward recursion, and so gives marginals."""

    cdef inline void backward_step(self, Py_ssize_t i, Py_ssize_t j, real weight, real* out,
                                   Py_ssize_t stride, Py_ssize_t width) noexcept nogil:
        """Compute r_j and the marginals of sequence i from β_j."""
        cdef Py_ssize_t row = self.first[i] + j
        cdef real* beta = self.ahead + i * width
        cdef const vec* alpha = <vec*>(self.alpha + row * width)
        cdef vec* emit = <vec*>(self.emit + row * width)
        cdef size_t v, last = vectors(width) - 1
        cdef real total
        if j == self.sequences[i].m - 1:
            fill(beta, weight / self.total[i], width)
        elif j % RENORMALISE_EVERY == RENORMALISE_EVERY - 1:
            total = dot(<real*>alpha, beta, width)
            scale(beta, weight / total if total else 0, width)
        for v in range(last + 1):
            emit[v] = mul(emit[v], (<vec*>beta)[v])
        if out:
            out += row * stride
            for v in range(last):
                store(out + v * LANES, mul(alpha[v], (<vec*>beta)[v]))
            store_first(out + last * LANES, min(stride - <Py_ssize_t>last * LANES, LANES),
                        mul(alpha[last], (<vec*>beta)[last]))

    cdef Py_ssize_t backward_narrow(self, Py_ssize_t j, real* out,
                                    Py_ssize_t stride) noexcept nogil:
        """Step back from j with β in a register, and return the position reached.

        It stops where the next position is the first, or is due for renormalising.
        """
        cdef const real* transposed = self.transitions.transposed.first
        cdef const vec* alpha = <vec*>self.alpha
        cdef vec* emit = <vec*>self.emit
        cdef vec r, beta = load(self.ahead)
        cdef Py_ssize_t k = self.k
        while j > 1 and j % RENORMALISE_EVERY:
            j -= 1
            emit[j] = r = mul(emit[j], beta)
            if out:
                store_first(out + j * stride, stride, mul(alpha[j], beta))
            beta = multiply_narrow(r, transposed, k)
        store(self.ahead, beta)
        return j

    cdef void backward(self, const double* weights, double* log_z, real* out, Py_ssize_t stride,
                       PairSink sink) noexcept nogil:
        """Write the marginals to `out` and give the pairs to `sink`, times each sequence's weight.

        It must follow `forward`. The weights, `out` and `sink` may each be absent. `stride` is k or
        the padded width.
        """
        cdef Py_ssize_t i, j, running = 0, width = self.width
        cdef bint per_edge = sink is not None and (sink.per_edge or not self.transitions.shared)
        cdef const Py_ssize_t* first = self.first
        cdef real weight[BLOCK_SEQUENCES]
        for i in range(self.count):
            weight[i] = weights[self.number[i]] if weights else 1
        j = self.sequences[0].m if self.count else 0
        while j:
            j -= 1
            while running < self.count and self.sequences[running].m > j:
                running += 1
            for i in range(running):
                if width == LANES:
                    self.backward_step(i, j, weight[i], out, stride, LANES)
                else:
                    self.backward_step(i, j, weight[i], out, stride, width)
            if j == 0:
                break
            if self.transitions.shared:
                self.transitions.backward_rows(
                    self.ahead, strided(self.emit + j * width, width, 1, first), running)
            if per_edge or not self.transitions.shared:
                for i in range(running):
                    self.cross_edge(i, j, sink)
            elif self.is_narrow():
                j = self.backward_narrow(j, out, stride)
        if sink is not None and not per_edge:
            self.sum_pairs(sink)
        for i in range(self.count):
            if not self.safe[i] and not self.backward_in_logs(i, weight[i], out, stride, sink):
                log_z[self.number[i]] = -INFINITY

    cdef void cross_edge(self, Py_ssize_t i, Py_ssize_t j, PairSink sink) noexcept nogil:
        """Do the work that needs the edge's own table: q_j, and β_{j-1} if tables differ."""
        cdef Py_ssize_t a, width = self.width, edge = self.sequences[i].edge + j - 1
        cdef const real* alpha = self.alpha + (self.first[i] + j - 1) * width
        cdef const real* r = self.emit + (self.first[i] + j) * width
        if not self.transitions.shared:
            self.transitions.prepare(edge)
            self.transitions.backward(self.ahead + i * width, r)
        if sink is not None and self.safe[i]:
            for a in range(self.k):
                product(self.q + a * width, r, self.transitions.factors + a * width, alpha[a],
                        width)
            sink.take(edge, self.q)

    cdef void sum_pairs(self, PairSink sink) noexcept nogil:
        """Give the sink Σ_j q_j = F ⊙ Σ_j α_{j-1}ᵀ r_j, for the block or for each sequence."""
        cdef Py_ssize_t i
        for i in range(self.count):  # no edge leads into a first position
            clear(self.emit + self.first[i] * self.width, self.width)
            if sink.per_sequence:
                self.sum_rows(sink, self.first[i], self.first[i] + self.sequences[i].m,
                              self.sequences[i].edge)
        if not sink.per_sequence:
            self.sum_rows(sink, 0, self.rows, -1)

    cdef inline void sum_rows(self, PairSink sink, Py_ssize_t row, Py_ssize_t stop,
                              Py_ssize_t edge) noexcept nogil:
        """Give the sink the sum of q_j over the edges between these rows of the block."""
        cdef Py_ssize_t width = self.width
        row += 1
        if self.transitions.structure == SPARSE and sink.is_one_sum():
            self.transitions.sparse.count(sink.out, self.alpha + (row - 1) * width,
                                          self.emit + row * width, stop - row)
            return
        while row < stop:
            multiply(self.q, strided(self.alpha + (row - 1) * width, 1, width, NULL),
                     matrix(self.emit + row * width, min(stop - row, PAIR_ROWS), width, False),
                     self.k, False)
            product(self.q, self.q, self.transitions.factors, 1, self.k * width)
            sink.take(edge, self.q)
            row += PAIR_ROWS

    cdef bint backward_in_logs(self, Py_ssize_t i, real weight, real* out, Py_ssize_t stride,
                               PairSink sink) noexcept nogil:
        """Do `backward` for one unsafe sequence, and return whether it has a path."""
        cdef Sequence x = self.sequences[i]
        cdef Py_ssize_t j
        if self.exact.forward(x) == -INFINITY:
            return False
        self.exact.backward(x)
        for j in range(x.m):
            if self.exact.marginal(j, weight) == -INFINITY:
                return False
            if out:
                unpad(out + (self.first[i] + j) * stride, self.exact.row, stride)
            if j and sink is not None and not self.exact.count(x, j, weight, sink):
                return False
        return True
