# Forward-backward in logs, exact for any scores.
#     α_1(b) = start(b) + scores_1(b)    α_j(b) = scores_j(b) + log Σ_a exp[α_{j-1}(a) + T_j(a, b)]
#     β_m(a) = end(a)                    β_{j-1}(a) = log Σ_b exp[T_j(a, b) + scores_j(b) + β_j(b)]
# Each row is stored with its maximum at 0, and what was taken out is kept in double precision.
#
# Needs chain/transitions.pxi.

cdef inline real least_safe() noexcept nogil:
    """The least sum of products in [0, 1] that underflow cannot have spoiled.

    Underflow loses less than the smallest normal number (1e-308, 1e-38). That stays below
    rounding error even when divided by this twice, as it is in forward.pxi.
    """
    return 1e-140 if REAL_BITS == 64 else 1e-14


cdef double log_sum_exp(const real* x, const real* y, Py_ssize_t step, Py_ssize_t k) noexcept nogil:
    """log Σ_i exp(x[i] + y[i step])"""
    cdef Py_ssize_t i
    cdef double term, top = -INFINITY, total = 0
    for i in range(k):
        top = max(top, <double>x[i] + y[i * step])
    if top == -INFINITY:
        return top
    for i in range(k):
        term = <double>x[i] + y[i * step] - top
        if term > -50:  # the rest is below the rounding of a total of at least 1
            total += exp(term)
    return top + log(total)


@cython.final
cdef class LogLattice(Scratch):
    cdef Transitions transitions
    cdef Py_ssize_t k, width
    cdef real* alpha
    cdef real* beta
    cdef double* shifts  # what the last recursion took out of each row
    cdef real* row
    cdef real* shares
    cdef real* q

    def __init__(self, Transitions transitions, Py_ssize_t longest):
        self.transitions, self.k, self.width = transitions, transitions.k, transitions.width
        self.alpha = <real*>self.take(longest * self.width, sizeof(real))
        self.beta = <real*>self.take(longest * self.width, sizeof(real))
        self.shifts = <double*>self.take(longest, sizeof(double))
        self.row = <real*>self.take(self.width, sizeof(real))
        self.shares = <real*>self.take(self.width, sizeof(real))
        self.q = <real*>self.take(self.k * self.width, sizeof(real))

    cdef void step(self, real* out, const real* row, Py_ssize_t edge, bint forward) noexcept nogil:
        """The log Σ exp of either recursion, from a row whose maximum is 0.

        A matrix product gives the sums with k exponentials instead of k²; any that is too
        small to trust is taken again term by term.
        """
        cdef Py_ssize_t i, k = self.k, width = self.width
        cdef const real* logs = self.transitions.logs
        cdef bint has_logs = self.transitions.shared
        self.transitions.prepare(edge)
        exponentiate(self.shares, row, 0, width)
        if forward:
            self.transitions.forward(out, self.shares)
        else:
            self.transitions.backward(out, self.shares)
        for i in range(k):
            if out[i] >= least_safe():
                out[i] = log(out[i]) + self.transitions.top
                continue
            if not has_logs:
                self.transitions.select(edge)
                has_logs = True
            if forward:
                out[i] = log_sum_exp(row, logs + i, width, k)
            else:
                out[i] = log_sum_exp(row, logs + i * width, 1, k)
        pad(out, out, k, -INFINITY)

    cdef inline double add_scores(self, real* row, Sequence x, Py_ssize_t j) noexcept nogil:
        """Add scores_j to a row, subtract its maximum, and return all that was subtracted."""
        pad(self.shares, x.scores + j * x.stride, self.k, -INFINITY)
        cdef double removed = subtract_max(self.shares, self.width)
        add_scaled(row, 1, self.shares, self.width)
        return removed + subtract_max(row, self.width)

    cdef double forward(self, Sequence x) noexcept nogil:
        """Fill `alpha` and return log Z."""
        cdef Py_ssize_t j
        cdef real* alpha = self.alpha
        cdef double removed = 0
        if x.m == 0:
            return 0
        pad(alpha, self.transitions.start, self.k, -INFINITY)
        for j in range(x.m):
            if j:
                alpha += self.width
                self.step(alpha, alpha - self.width, x.edge + j - 1, True)
            removed += self.add_scores(alpha, x, j)
            self.shifts[j] = removed
        return removed + log_sum_exp(alpha, self.transitions.end, 1, self.k)

    cdef void backward(self, Sequence x) noexcept nogil:
        """Fill `beta`."""
        cdef Py_ssize_t j
        cdef real* beta
        cdef double removed = 0
        for j in reversed(range(x.m)):
            beta = self.beta + j * self.width
            if j == x.m - 1:
                pad(beta, self.transitions.end, self.k, -INFINITY)
            else:
                pad(self.row, beta + self.width, self.k, -INFINITY)
                removed += self.add_scores(self.row, x, j + 1)
                self.step(beta, self.row, x.edge + j, False)
            removed += subtract_max(beta, self.width)
            self.shifts[j] = removed

    cdef double marginal(self, Py_ssize_t j, real total) noexcept nogil:
        """row(b) ∝ exp[α_j(b) + β_j(b)]; returns as `softmax` does."""
        pad(self.row, self.alpha + j * self.width, self.k, -INFINITY)
        add_scaled(self.row, 1, self.beta + j * self.width, self.width)
        return softmax(self.row, total, self.width)

    cdef double pair(self, Sequence x, Py_ssize_t j, real total) noexcept nogil:
        """q(a, b) ∝ exp[α_{j-1}(a) + T_j(a, b) + scores_j(b) + β_j(b)]; returns likewise."""
        cdef Py_ssize_t a, width = self.width
        cdef real* q = self.q
        self.transitions.select(x.edge + j - 1)
        pad(self.row, self.beta + j * width, self.k, -INFINITY)
        self.add_scores(self.row, x, j)
        for a in range(self.k):
            fill(q + a * width, self.alpha[(j - 1) * width + a], width)
            add_scaled(q + a * width, 1, self.row, width)
        add_scaled(q, 1, self.transitions.logs, self.k * width)
        return softmax(q, total, self.k * width)

    cdef double entropy(self, Sequence x) noexcept nogil:
        """H = H(s_1) + Σ_j [H(s_{j-1}, s_j) − H(s_{j-1})], or -inf without a path.

        log Z − E[score] is shorter, but cancels to nothing when scores are large.
        """
        cdef Py_ssize_t j
        cdef double single, total = 0
        if self.forward(x) == -INFINITY:
            return -INFINITY
        self.backward(x)
        for j in range(x.m):
            single = self.marginal(j, 1)
            if single == -INFINITY:
                return single
            if j == 0:
                total += single
            if j + 1 < x.m:
                total += self.pair(x, j + 1, 1) - single
        return total

    cdef Py_ssize_t draw(self, Py_ssize_t j, const real* onward, Py_ssize_t step,
                         double uniform) noexcept nogil:
        """A label a, with probability ∝ exp[α_j(a) + onward[a step]]."""
        cdef Py_ssize_t a, drawn = 0
        cdef real* row = self.row
        pad(row, self.alpha + j * self.width, self.k, -INFINITY)
        for a in range(self.k):
            row[a] += onward[a * step]
        subtract_max(row, self.width)
        exponentiate(row, row, 0, self.width)
        cdef double remaining = uniform * row_sum(row, self.width)
        for a in range(self.k):
            if row[a] > 0:  # rounding may leave a remainder; a forbidden label must not get it
                drawn = a
                remaining -= row[a]
                if remaining < 0:
                    break
        return drawn

    cdef double sample(self, Sequence x, const double* uniforms, int64_t* paths, Py_ssize_t n,
                       Py_ssize_t stride) noexcept nogil:
        """Draw n paths, `stride` apart, from the last position backwards. Returns log Z."""
        cdef Py_ssize_t i, j, at
        cdef double log_z = self.forward(x)
        for j in reversed(range(x.m)):
            if j + 1 < x.m:
                self.transitions.select(x.edge + j)
            for i in range(n):
                at = i * stride + j
                if j + 1 < x.m:
                    paths[at] = self.draw(j, self.transitions.logs + paths[at + 1], self.width,
                                          uniforms[at])
                else:
                    paths[at] = self.draw(j, self.transitions.end, 1, uniforms[at])
        return log_z
