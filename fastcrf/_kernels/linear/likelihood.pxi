# What every training kernel shares: labelled data, and the loss of the model on it,
#     loss = Σ_i u_i [log Z(x^i) − score(s^i)], with u_i the weight of sequence i
#
# Needs linear/potentials.pxi.

cdef enum:
    LARGE_SCORE = 1024  # a sum of smaller scores loses no digit that matters


cdef class Likelihood(LinearPotentials):
    cdef const int32_t* gold
    cdef const double* sample_weights
    cdef const uint8_t* sets  # of candidates, if some labels are only partly known
    cdef Lattice lattice
    cdef real* shares  # room for a block's probabilities, if positions stand alone
    cdef real* biases  # room for those of the transitions
    cdef double log_z[BLOCK_SEQUENCES]

    def __init__(self, Design design, weights, gold, sample_weights, sets=None):
        LinearPotentials.__init__(self, design, weights)
        if design.separate:
            self.shares = <real*>self.take((1 + BLOCK_ROWS) * self.width, sizeof(real))
        self.biases = <real*>self.zeros(2 * self.width, sizeof(real))
        self.gold = <int32_t*>self.hold(gold, sizeof(int32_t))
        self.sample_weights = <double*>self.hold(sample_weights, sizeof(double))
        self.sets = <uint8_t*>self.hold(sets, sizeof(uint8_t))
        self.lattice = Lattice(self.transitions, design.longest)

    def loss(self, Py_ssize_t first, Py_ssize_t stop) -> float:
        """Return the loss of these sequences, by the forward recursion alone."""
        cdef double loss = 0
        cdef Py_ssize_t end
        with nogil:
            mode = flush_subnormals()
            self.prepare_levelled()
            while first < stop:
                end = block_end(self.design.offsets, first, stop)
                self.infer(first, end, NULL, None)
                loss += self.partial_loss(first, end) if self.sets else self.block_loss(first, end)
                first = end
            restore_subnormals(mode)
        return loss

    @cython.final
    cdef void prepare_levelled(self) noexcept nogil:
        """Do `prepare`, and move any large biases from a CRF's transitions to its scores.

        Such biases cancel a feature's large mean. Left apart from it, they would round the
        marginals and the pairs differently, and the mean would magnify that in the gradient.
        """
        cdef Py_ssize_t a, width = self.width
        self.transitions.biases = NULL
        for a in range(self.k if self.is_chain() and not self.normalises_steps() else 0):
            self.biases[a] = self.weights[a]
            self.biases[width + a] = self.weights[a * width] - self.weights[0]
            if fabs(self.biases[a]) + fabs(self.biases[width + a]) > LARGE_SCORE:
                self.transitions.biases = self.biases
        self.prepare()

    @cython.final
    cdef double block_loss(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Return the loss of the block whose log Z was just found."""
        cdef Py_ssize_t s, j, width = self.width
        cdef const int32_t* gold
        cdef Sequence x
        cdef double gold_score, loss = 0
        for s in range(first, stop):
            x, gold, gold_score = self.sequence(s), self.gold + self.design.offsets[s], 0
            for j in range(x.m):
                gold_score += x.scores[j * width + gold[j]]
                if j:
                    gold_score += self.transitions.entry(x.edge + j - 1, gold[j - 1], gold[j])
            if x.m:
                loss += self.sample_weights[s] * (self.log_z[s - first] - gold_score)
        return loss

    @cython.final
    cdef double partial_loss(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Do `block_loss` for partly known labels, as partial.pxi defines it."""
        cdef double loss = self.weighted_log_z(first, stop)
        self.keep_candidates(first, stop)
        self.forward_backward(first, stop, NULL, NULL, None)
        return loss - self.weighted_log_z(first, stop)

    @cython.final
    cdef void keep_candidates(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t low = self.design.offsets[first], high = self.design.offsets[stop]
        keep_allowed(self.scores, self.gold + low, self.sets, high - low, self.k, -INFINITY)

    @cython.final
    cdef double weighted_log_z(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t s
        cdef double total = 0
        for s in range(first, stop):
            if self.design.offsets[s] < self.design.offsets[s + 1]:
                total += self.sample_weights[s] * self.log_z[s - first]
        return total

    @cython.final
    cdef void subtract_gold_pairs(self, real* out, Py_ssize_t first,
                                  Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t s, j
        for s in range(first, stop):
            for j in range(self.design.offsets[s] + 1, self.design.offsets[s + 1]):
                self.add_edge(out, j, self.gold[j - 1], self.gold[j], -self.sample_weights[s])

    @cython.final
    cdef inline void infer(self, Py_ssize_t first, Py_ssize_t stop, real* marginals,
                           PairSink sink) noexcept nogil:
        """Find a block's log Z and, if asked, its weighted marginals and pairs."""
        self.chain_scores(first, stop)
        if self.transitions.biases:
            self.add_biases(first, stop)
        self.level_large_scores(self.design.offsets[stop])
        self.forward_backward(first, stop, self.sample_weights + first, marginals, sink)

    @cython.final
    cdef void add_biases(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t s, j, width = self.width
        cdef real* row
        for s in range(first, stop):
            for j in range(self.design.offsets[s] + 1, self.design.offsets[s + 1]):
                row = self.scores + (j - self.first_row) * width
                add_scaled(row, 1, self.biases, width)
                add_scaled(row - width, 1, self.biases + width, width)

    @cython.final
    cdef inline void level_large_scores(self, Py_ssize_t high) noexcept nogil:
        """Take a large gold score from all labels at its position, which changes no probability.

        Otherwise log Z and the gold path's score would both hold it, and round the loss away.
        """
        cdef Py_ssize_t j, b
        cdef real* row = self.scores
        cdef real level
        for j in range(self.first_row, high):
            level = row[self.gold[j]] if self.gold[j] >= 0 else 0
            if LARGE_SCORE < fabs(level) < INFINITY:
                for b in range(self.k):
                    row[b] -= level
            row += self.width

    @cython.final
    cdef inline void forward_backward(self, Py_ssize_t first, Py_ssize_t stop,
                                      const double* weights, real* marginals,
                                      PairSink sink) noexcept nogil:
        """Do `infer` from the scores as they are."""
        if self.design.separate:
            self.normalise(stop - first, weights, marginals if marginals else self.shares)
            return
        self.load(self.lattice, first, stop)
        self.lattice.forward(self.log_z, True)
        if marginals:
            self.lattice.backward(weights, self.log_z, marginals, self.width, sink)

    @cython.final
    cdef void normalise(self, Py_ssize_t n, const double* weights, real* out) noexcept nogil:
        """Set p_j = softmax(scores_j), where each position stands alone."""
        cdef Py_ssize_t j, width = self.width
        cdef real total
        for j in range(n):
            pad(out + j * width, self.scores + j * width, self.k, -INFINITY)
            self.log_z[j] = subtract_max(out + j * width, width)
        exponentiate(out, out, 0, n * width)
        for j in range(n):
            total = row_sum(out + j * width, width)
            self.log_z[j] += log(total)
            scale(out + j * width, weights[j] / total, width)

    @cython.final
    cdef inline void add_counts(self, real* out, const real* rows, Py_ssize_t low, Py_ssize_t high,
                                bint square) noexcept nogil:
        """Add Σ_j x_jf rows_j(b) to out(f, b); with `square`, x_jf is squared."""
        self.add_sparse(out, rows, low, high, pattern(NULL, 0), profile(NULL, 0), square)
        self.add_dense(out, rows, low, high, square)
