# Solvers that step only when the best labelling of a sequence has d > 0 wrong labels. With Δ the
# gold labelling's counts minus the best one's, m = −w · Δ, and u the sequence's weight:
#
#   perceptron          w += u size Δ                                   loss u d / length
#   passive-aggressive  w += min(cost / (‖Δ‖² + softness / u), u size) Δ    cost = m + √d, or m + 1
#   AROW                w += cost σ ⊙ Δ / (softness / u + Σ σ Δ²)           cost = m + d
#                       1 / σ += u Δ² / softness
#
# `weighted` adds each step times its number, from which the mean of all the weights follows.
#
# Needs linear/likelihood.pxi, chain/viterbi.pxi.

cpdef enum UpdateRule:
    PERCEPTRON
    PASSIVE_AGGRESSIVE
    AROW


@cython.final
cdef class MistakeDriven(Likelihood):
    cdef UpdateRule rule
    cdef double size, softness
    cdef bint error_sensitive
    cdef Viterbi viterbi
    cdef int64_t* path
    cdef real* weighted   # or for AROW, σ
    cdef real* change     # Δ, which is 0 outside `touched`
    cdef uint8_t* unlisted  # whether an entry is a weight, and is not in `touched`
    cdef int64_t* touched
    cdef Py_ssize_t n_touched
    cdef readonly double steps

    def __init__(self, Design design, weights, gold, sample_weights, UpdateRule rule, settings,
                 weighted, is_weight):
        Likelihood.__init__(self, design, weights, gold, sample_weights)
        self.rule, self.steps = rule, 1
        self.size, self.softness, self.error_sensitive = settings
        self.viterbi = Viterbi(self.transitions, design.longest)
        self.path = <int64_t*>self.take(design.longest, sizeof(int64_t))
        self.weighted = <real*>self.hold(weighted, sizeof(real))
        self.unlisted = <uint8_t*>self.hold(is_weight, sizeof(uint8_t))
        self.change = <real*>self.zeros(len(weights), sizeof(real))
        self.touched = <int64_t*>self.take(len(weights), sizeof(int64_t))

    def visit(self, const int64_t[::1] order) -> float:
        """Step on these sequences, and return their loss."""
        cdef Py_ssize_t i, s, wrong
        cdef double loss = 0
        with nogil:
            self.refresh()
            for i in range(order.shape[0]):
                s = order[i]
                self.score(s, s + 1)
                self.viterbi.decode(self.sequence(s), self.path)
                wrong = self.compare(self.design.offsets[s], self.sequence(s).m)
                if wrong:
                    loss += self.step(wrong, self.sequence(s).m, self.sample_weights[s])
                    self.refresh()
                self.steps += 1
        return loss

    cdef inline void count(self, Py_ssize_t i, double amount) noexcept nogil:
        if self.unlisted[i]:
            self.unlisted[i], self.change[i], self.touched[self.n_touched] = False, 0, i
            self.n_touched += 1
        self.change[i] += amount

    cdef void count_label(self, Py_ssize_t j, Py_ssize_t label, double sign) noexcept nogil:
        cdef selection rows = entries_at(self.design.rows, j, 0)
        cdef selection pairs = entries_at(self.design.pairs, j, 0)
        cdef const Cell* cells = self.design.cells + self.design.pairs.starts[j]
        cdef Py_ssize_t e
        for e in range(rows.n):
            self.count(rows.rows[e] * self.width + label, sign * value_of(rows, e))
        for e in range(pairs.n):
            if cells[e].label == label:
                self.count(self.pairs_at + pairs.rows[e], sign * value_of(pairs, e))
        for e in range(self.n_dense):
            self.count(self.dense_at + e * self.width + label,
                       sign * self.design.dense[j * self.n_dense + e])

    cdef void count_pair(self, Py_ssize_t j, Py_ssize_t cell, double sign) noexcept nogil:
        cdef selection tables = entries_at(self.design.edges, j, 0)
        cdef Py_ssize_t e
        self.count(cell, sign)
        for e in range(tables.n):
            self.count(tables.rows[e] * self.k * self.width + cell, sign * value_of(tables, e))

    cdef Py_ssize_t compare(self, Py_ssize_t low, Py_ssize_t m) noexcept nogil:
        """Fill Δ, and return d."""
        cdef const int32_t* gold = self.gold + low
        cdef const int64_t* path = self.path
        cdef Py_ssize_t j, wrong = 0
        self.n_touched = 0
        for j in range(m):
            if path[j] != gold[j]:
                wrong += 1
                self.count_label(low + j, gold[j], 1)
                self.count_label(low + j, path[j], -1)
            if j and (path[j] != gold[j] or path[j - 1] != gold[j - 1]):
                self.count_pair(low + j, gold[j - 1] * self.width + gold[j], 1)
                self.count_pair(low + j, path[j - 1] * self.width + path[j], -1)
        return wrong

    cdef double step(self, double wrong, Py_ssize_t m, double u) noexcept nogil:
        cdef Py_ssize_t t, i
        cdef double cost = 0, norm = self.softness / u, length = u * self.size, delta
        for t in range(self.n_touched):
            i = self.touched[t]
            cost -= self.weights[i] * self.change[i]
            norm += self.change[i] * self.change[i] * (self.weighted[i] if self.rule == AROW else 1)
        if self.rule == PERCEPTRON:
            cost = wrong / m
        else:
            cost += wrong if self.rule == AROW else sqrt(wrong) if self.error_sensitive else 1
            length = min(cost / norm, length) if norm > 0 else 0
        for t in range(self.n_touched):
            i = self.touched[t]
            delta, self.unlisted[i] = self.change[i], True
            if self.rule == AROW:
                self.weights[i] += length * self.weighted[i] * delta
                self.weighted[i] /= 1 + self.weighted[i] * u * delta * delta / self.softness
            else:
                self.weights[i] += length * delta
                self.weighted[i] += self.steps * length * delta
        return u * cost
