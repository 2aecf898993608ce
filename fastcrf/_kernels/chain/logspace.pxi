# Forward-backward in logs, exact for any scores.
#     α_1(b) = start(b) + scores_1(b)    α_j(b) = scores_j(b) + log Σ_a exp[α_{j-1}(a) + T_j(a, b)]
#     β_m(a) = end(a)                    β_{j-1}(a) = log Σ_b exp[T_j(a, b) + scores_j(b) + β_j(b)]
# Each row is stored with its maximum at 0, and what was taken out is kept in double precision.
#
# Needs chain/transitions.pxi.

cdef inline real least_safe() noexcept nogil:
    """Return the least sum of products in [0, 1] that underflow cannot have spoiled.

    Underflow loses less than the smallest normal number (1e-308, 1e-38). That stays below
    rounding error even when divided by this twice, as it is in forward.pxi.
    """
    return 1e-140 if REAL_BITS == 64 else 1e-14


cdef double log_sum_exp(const real* x, const real* y, Py_ssize_t width) noexcept nogil:
    """Return log Σ_i exp(x[i] + y[i]), over padded rows."""
    cdef vec top = splat(-INFINITY), total = splat(0)
    cdef size_t v
    for v in range(vectors(width)):
        top = larger(top, add((<vec*>x)[v], (<vec*>y)[v]))
    cdef real shift = max_lanes(top)
    if shift == -INFINITY:
        return shift
    for v in range(vectors(width)):
        total = add(total, exponential(sub(add((<vec*>x)[v], (<vec*>y)[v]), splat(shift))))
    return shift + log(sum_lanes(total))


cdef inline vec panel_term(const real* x, Panel panel, Py_ssize_t i) noexcept nogil:
    return add(splat(x[panel.rows[i] if panel.rows else i]), load(panel.logs + i * panel.stride))


cdef vec log_sum_exp_columns(const real* x, Panel panel) noexcept nogil:
    """Return log Σ_a exp[x(a) + panel(a, b)] for each column b."""
    cdef vec term, top = splat(-INFINITY), total = splat(0)
    cdef Py_ssize_t i
    for i in range(panel.n):
        top = larger(top, panel_term(x, panel, i))
    cdef vec shift = if_above(top, splat(-INFINITY), top, splat(0))
    for i in range(panel.n):
        term = sub(panel_term(x, panel, i), shift)
        if any_below(splat(-50), term):  # the rest is below the rounding of a total of at least 1
            total = add(total, exponential(term))
    return add(top, logarithm(larger(total, splat(1))))


cdef Py_ssize_t draw_share(real* row, Py_ssize_t n, double uniform) noexcept nogil:
    """Draw an i below n with probability ∝ row(i). This clears the row's padding."""
    cdef Py_ssize_t i, drawn = 0
    pad(row, row, n, 0)
    cdef double remaining = uniform * row_sum(row, padded(n))
    for i in range(n):
        if row[i] > 0:  # rounding may leave a remainder; a forbidden label must not get it
            drawn = i
            remaining -= row[i]
            if remaining < 0:
                break
    return drawn


@cython.final
cdef class LogLattice(Scratch):
    """The forward and backward recursions in logs, for one sequence at a time."""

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
        """Take the log Σ exp of either recursion, from a row whose maximum is 0.

        A matrix product gives the sums with k exponentials instead of k²; any that is too
        small to trust is taken again term by term.
        """
        cdef Py_ssize_t v, k = self.k, width = self.width
        cdef bint has_logs = self.transitions.shared
        cdef vec sums, logs, least = splat(least_safe())
        self.transitions.prepare(edge)
        exponentiate(self.shares, row, 0, width)
        if forward:
            self.transitions.forward(out, self.shares)
        else:
            self.transitions.backward(out, self.shares)
        pad(out, out, k, 1)
        for v in range(<Py_ssize_t>vectors(width)):
            sums = (<vec*>out)[v]
            logs = add(logarithm(larger(sums, least)), splat(self.transitions.top))
            if any_below(sums, least):
                if not has_logs:
                    self.transitions.select(edge)
                    has_logs = True
                logs = if_above(least, sums, self.by_terms(row, out, v, forward), logs)
            (<vec*>out)[v] = logs
        pad(out, out, k, -INFINITY)

    cdef vec by_terms(self, const real* row, const real* sums, Py_ssize_t v,
                      bint forward) noexcept nogil:
        """Return vector v of a step, summed term by term in the lanes whose sums are too small."""
        cdef real lanes[LANES]
        cdef Py_ssize_t i, a
        if forward:
            return log_sum_exp_columns(row, self.transitions.panel(v))
        if self.transitions.structure == SPARSE:
            return log_sum_exp_columns(row, self.transitions.sparse.panel(v, False))
        for i in range(LANES):
            a, lanes[i] = v * LANES + i, 0
            if sums[a] < least_safe():
                lanes[i] = log_sum_exp(row, self.transitions.logs + a * self.width, self.width)
        return load(lanes)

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
        return removed + log_sum_exp(alpha, self.transitions.end, self.width)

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
        """Set row(b) ∝ exp[α_j(b) + β_j(b)], and return its entropy, or -inf without a path."""
        pad(self.row, self.alpha + j * self.width, self.k, -INFINITY)
        add_scaled(self.row, 1, self.beta + j * self.width, self.width)
        return softmax(self.row, total, self.width)

    cdef double pair(self, Sequence x, Py_ssize_t j, real total) noexcept nogil:
        """Set q(a, b) ∝ exp[α_{j-1}(a) + T_j(a, b) + scores_j(b) + β_j(b)].

        It returns the entropy of q, or -inf without a path.
        """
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

    cdef bint count(self, Sequence x, Py_ssize_t j, real total, PairSink sink) noexcept nogil:
        """Give q_j to the sink, and return whether there is a path."""
        if self.transitions.structure == SPARSE and sink.is_one_sum():
            pad(self.row, self.beta + j * self.width, self.k, -INFINITY)
            self.add_scores(self.row, x, j)
            return self.transitions.sparse.count_in_logs(
                sink.out, self.alpha + (j - 1) * self.width, self.row, total)
        if self.pair(x, j, total) == -INFINITY:
            return False
        sink.take(x.edge + j - 1, self.q)
        return True

    cdef double entropy(self, Sequence x) noexcept nogil:
        """Return H = H(s_1) + Σ_j [H(s_{j-1}, s_j) − H(s_{j-1})], or -inf without a path.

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

    cdef Py_ssize_t draw(self, Py_ssize_t n, double uniform) noexcept nogil:
        """Draw an i below n with probability ∝ exp row(i)."""
        pad(self.row, self.row, n, -INFINITY)
        subtract_max(self.row, padded(n))
        exponentiate(self.row, self.row, 0, padded(n))
        return draw_share(self.row, n, uniform)

    cdef Py_ssize_t draw_before(self, Py_ssize_t j, Py_ssize_t b, double uniform) noexcept nogil:
        """Draw the label a that precedes b, with probability ∝ exp[α_j(a) + T(a, b)]."""
        cdef Py_ssize_t n = self.transitions.ways_into(self.row, self.alpha + j * self.width, b)
        cdef const int32_t* labels = self.transitions.panel(vectors(b)).rows
        if n == 0:  # the sequence has no path
            return 0
        return labels[self.draw(n, uniform)] if labels else self.draw(n, uniform)

    cdef double sample(self, Sequence x, const double* uniforms, int64_t* paths, Py_ssize_t n,
                       Py_ssize_t stride) noexcept nogil:
        """Draw n paths, `stride` apart, from the last position backwards, and return log Z."""
        cdef Py_ssize_t i, j, at
        cdef double log_z = self.forward(x)
        for j in reversed(range(x.m)):
            if j + 1 < x.m:
                self.transitions.select(x.edge + j)
            for i in range(n):
                at = i * stride + j
                if j + 1 < x.m:
                    paths[at] = self.draw_before(j, paths[at + 1], uniforms[at])
                else:
                    pad(self.row, self.alpha + j * self.width, self.k, -INFINITY)
                    add_scaled(self.row, 1, self.transitions.end, self.width)
                    paths[at] = self.draw(self.k, uniforms[at])
        return log_z
