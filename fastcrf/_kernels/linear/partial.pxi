# The marginal likelihood of labels that are only partly known, A_i being the labellings they allow:
#     loss = Σ_i u_i [log Z(x^i) − log Σ_{s ∈ A_i} exp score(s)]
#     gradient = the expected counts over all labellings, minus those over A_i
# In a local model Z is 1, and the first counts are those of each step's own choice, taken after
# each previous label as often as A_i has it.
#
# Needs linear/gradient.pxi.

@cython.final
cdef class PartialGradient(Gradient):
    cdef real* clamped  # −u p_j over A_i
    cdef double negated[BLOCK_SEQUENCES]

    def __init__(self, Design design, weights, gold, sample_weights, gradient, sets):
        Gradient.__init__(self, design, weights, gold, sample_weights, gradient)
        self.sets = <uint8_t*>self.hold(sets, sizeof(uint8_t))
        self.clamped = <real*>self.take((design.longest + BLOCK_ROWS) * self.width, sizeof(real))

    cdef double compare(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t s, low = self.design.offsets[first], high = self.design.offsets[stop]
        cdef double loss = 0
        if self.normalises_steps():
            self.chain_scores(first, stop)
        else:
            self.infer(first, stop, self.residuals, self.sink)
            loss = self.weighted_log_z(first, stop)
        self.keep_candidates(first, stop)
        for s in range(first, stop):
            self.negated[s - first] = -self.sample_weights[s]
        self.forward_backward(first, stop, self.negated, self.clamped, self.sink)
        loss -= self.weighted_log_z(first, stop)
        if self.normalises_steps():
            self.score(first, stop)
            for s in range(first, stop):
                self.count_local_choices(self.sequence(s), self.sample_weights[s])
        add_scaled(self.residuals, 1, self.clamped, (high - low) * self.width)
        return loss

    cdef void count_local_choices(self, Sequence x, real weight) noexcept nogil:
        """Count q_j(a, b) = u p(s_{j-1} = a | A) p(b | a at j), and write its sums over a."""
        cdef Py_ssize_t j, a, k = self.k, width = self.width
        cdef Py_ssize_t at = (x.edge - self.first_row) * width
        cdef real* q = self.lattice.q
        cdef real share
        for j in range(x.m):
            self.add_boundaries(x, j)
            if j == 0:
                pad(self.residuals + at, self.scores + at, k, -INFINITY)
                softmax(self.residuals + at, weight, width)
            else:
                if not self.transitions.shared:
                    self.transitions.select(x.edge + j - 1)
                clear(self.residuals + at, width)
                clear(q, k * width)
                for a in range(k):
                    share = -self.clamped[at - width + a]
                    if share > 0:
                        pad(q + a * width, self.scores + at, k, -INFINITY)
                        add_scaled(q + a * width, 1, self.transitions.logs + a * width, width)
                        softmax(q + a * width, share, width)
                        add_scaled(self.residuals + at, 1, q + a * width, width)
                self.sink.take(x.edge + j - 1, q)
            at += width
