# The gradient of the loss is the expected counts minus the observed ones:
# ∂/∂w(f, b) = Σ_i u_i Σ_j x_jf [p_j(b) − 1(s_j = b)], and likewise with q_j for the tables
# curvature(f, b) = Σ_i u_i Σ_j x_jf² p_j(b) (1 − p_j(b)), the Hessian's diagonal if positions
# were independent
#
# Needs linear/likelihood.pxi.

cdef inline void subtract_gold(real* row, Py_ssize_t gold, double weight,
                               Py_ssize_t width) noexcept nogil:
    """Turn weighted marginals into residuals."""
    row[gold] -= weight
    # Near certainty that difference is mostly rounding, which a large value would magnify. The
    # other labels' shares are exact. Float32 passes never meet such values.
    if REAL_BITS == 64 and row[gold] > -1e-6 * weight:
        row[gold] = 0
        row[gold] = -row_sum(row, width)


cdef class Gradient(Likelihood):
    cdef real* gradient
    cdef real* residuals
    cdef real* all_residuals  # of every position, if they are wanted
    cdef PairSink sink

    def __init__(self, Design design, weights, gold, sample_weights, gradient):
        Likelihood.__init__(self, design, weights, gold, sample_weights)
        self.gradient = <real*>self.hold(gradient, sizeof(real))
        self.residuals = <real*>self.take((design.longest + BLOCK_ROWS) * self.width, sizeof(real))
        self.sink = self.sink_into(self.gradient)

    def write_residuals_to(self, out):
        self.all_residuals = <real*>self.hold(out, sizeof(real))

    def add(self, Py_ssize_t first, Py_ssize_t stop, real[::1] curvature=None) -> float:
        """Add these sequences' gradient, and curvature if asked, and return their loss.

        Rows get a gradient for every label; `penalise` drops those that are no weights.
        """
        cdef real* diagonal = NULL if curvature is None else &curvature[0]
        cdef double loss = 0
        cdef Py_ssize_t end
        with nogil:
            mode = flush_subnormals()
            self.prepare_levelled()
            while first < stop:
                end = block_end(self.design.offsets, first, stop)
                loss += self.add_block(first, end, diagonal)
                first = end
            restore_subnormals(mode)
        return loss

    cdef double compare(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Fill `residuals`, add the tables' gradient, and return the block's loss."""
        cdef Py_ssize_t s, j
        self.infer(first, stop, self.residuals, self.sink)
        for s in range(first, stop):
            for j in range(self.design.offsets[s], self.design.offsets[s + 1]):
                subtract_gold(self.residuals + (j - self.first_row) * self.width, self.gold[j],
                              self.sample_weights[s], self.width)
        self.subtract_gold_pairs(self.gradient, first, stop)
        return self.block_loss(first, stop)

    cdef double add_block(self, Py_ssize_t first, Py_ssize_t stop, real* curvature) noexcept nogil:
        cdef Py_ssize_t s
        cdef const int64_t* offsets = self.design.offsets
        cdef double loss = self.compare(first, stop)
        self.add_counts(self.gradient, self.residuals, offsets[first], offsets[stop], False)
        if self.all_residuals:
            memcpy(self.all_residuals + offsets[first] * self.width, self.residuals,
                   (offsets[stop] - offsets[first]) * self.width * sizeof(real))
        if curvature:
            for s in range(first, stop):
                self.to_variances(s)
            self.add_counts(curvature, self.residuals, offsets[first], offsets[stop], True)
            for s in range(first, stop):
                self.add_table_curvature(curvature, s)
        return loss

    cdef void to_variances(self, Py_ssize_t s) noexcept nogil:
        """Turn each residual d, gold or not, into the variance u p (1 − p) = |d| (1 − |d| / u)."""
        cdef vec* row = <vec*>(self.residuals + (self.design.offsets[s] - self.first_row)
                               * self.width)
        cdef vec size, factor = splat(-1 / self.sample_weights[s])
        cdef size_t v
        for v in range(vectors(self.sequence(s).m * self.width)):
            size = magnitude(row[v])
            row[v] = larger(mul(size, mul_add(size, factor, splat(1))), splat(0))

    cdef void add_table_curvature(self, real* out, Py_ssize_t s) noexcept nogil:
        """Add a rough diagonal: each position's variances count beside its neighbour's gold."""
        cdef Py_ssize_t j, e, a, table, width = self.width
        cdef const real* variances
        cdef selection tables
        cdef real* cells
        cdef real square
        for j in range(self.design.offsets[s] + 1, self.design.offsets[s + 1]):
            if self.gold[j - 1] < 0 or self.gold[j] < 0:
                continue
            variances = self.residuals + (j - self.first_row) * width
            tables = entries_at(self.design.edges, j, 0)
            for e in range(-1, tables.n):
                table = tables.rows[e] if e >= 0 else 0
                square = value_of(tables, e) * value_of(tables, e) if e >= 0 else 1
                cells = out + table * self.k * width
                add_scaled(cells + self.gold[j - 1] * width, square, variances, width)
                for a in range(self.k):
                    cells[a * width + self.gold[j]] += square * variances[a - width]
