# loss = Σ_i u_i [log Z(x^i) − score(s^i)], with u_i the weight of sequence i
# ∂/∂w(f, b) = Σ_i u_i Σ_j x_jf [p_j(b) − 1(s_j = b)], and likewise with q_j for the tables
# curvature(f, b) = Σ_i u_i Σ_j x_jf² p_j(b) (1 − p_j(b)), the Hessian's diagonal if positions
# were independent

cdef class Learner(Chained):
    """A linear model with labelled data, and a lattice to compare the two."""

    cdef const int32_t* gold
    cdef const double* sample_weights
    cdef Lattice lattice
    cdef double log_z[BLOCK_SEQUENCES]

    def __init__(self, Design design, weights, gold, sample_weights):
        Chained.__init__(self, design, weights)
        self.gold = <int32_t*>self.hold(gold, sizeof(int32_t))
        self.sample_weights = <double*>self.hold(sample_weights, sizeof(double))
        self.lattice = Lattice(self.transitions, design.longest)

    def loss(self, Py_ssize_t first, Py_ssize_t stop):
        """The loss of these sequences, by the forward recursion alone."""
        cdef double loss = 0
        cdef Py_ssize_t end
        with nogil:
            mode = flush_subnormals()
            self.prepare()
            while first < stop:
                end = block_end(self.design.offsets, first, stop)
                self.infer(first, end, NULL, None)
                loss += self.block_loss(first, end)
                first = end
            restore_subnormals(mode)
        return loss

    @cython.final
    cdef double block_loss(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """The loss of the block that has just gone forward."""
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
    cdef void subtract_gold_pairs(self, real* out, Py_ssize_t first,
                                  Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t s, j
        for s in range(first, stop):
            for j in range(self.design.offsets[s] + 1, self.design.offsets[s + 1]):
                self.add_edge(out, j, self.gold[j - 1], self.gold[j], -self.sample_weights[s])

    @cython.final
    cdef inline void infer(self, Py_ssize_t first, Py_ssize_t stop, real* marginals,
                           PairSink sink) noexcept nogil:
        """A block's log Z and, if asked, its weighted marginals and pairs."""
        self.chain_scores(first, stop)
        self.weigh(first, stop, self.sample_weights + first, marginals, sink)

    @cython.final
    cdef inline void weigh(self, Py_ssize_t first, Py_ssize_t stop, const double* weights,
                           real* marginals, PairSink sink) noexcept nogil:
        """`infer`, from the scores as they are."""
        if self.design.separate:
            self.normalise(stop - first, weights, marginals if marginals else self.lattice.emit)
            return
        self.load(self.lattice, first, stop)
        self.lattice.forward(self.log_z, True)
        if marginals:
            self.lattice.backward(weights, self.log_z, marginals, self.width, sink)

    @cython.final
    cdef void normalise(self, Py_ssize_t n, const double* weights, real* out) noexcept nogil:
        """p_j = softmax(scores_j), where each position stands alone."""
        cdef Py_ssize_t j, width = self.width
        cdef real total
        for j in range(n):
            pad(out + j * width, self.scores + j * width, self.k, -INFINITY)
            self.log_z[j] = level(out + j * width, width)
        exponentiate(out, out, 0, n * width)
        for j in range(n):
            total = row_sum(out + j * width, width)
            self.log_z[j] += log(total)
            scale(out + j * width, weights[j] / total, width)

    @cython.final
    cdef inline void spread(self, real* out, const real* rows, Py_ssize_t low, Py_ssize_t high,
                            bint square) noexcept nogil:
        """out(f, b) += Σ_j x_jf rows_j(b), or with x_jf²."""
        cdef stepping whole = steps(1, 1, 0)
        self.add_sparse(out, rows, low, high, pattern(NULL, 0), whole, whole, square)
        self.add_dense(out, rows, low, high, square)


cdef class Gradient(Learner):
    cdef real* gradient
    cdef real* residuals
    cdef PairSink sink

    def __init__(self, Design design, weights, gold, sample_weights, gradient):
        Learner.__init__(self, design, weights, gold, sample_weights)
        self.gradient = <real*>self.hold(gradient, sizeof(real))
        self.residuals = <real*>self.take((design.longest + BLOCK_ROWS) * self.width, sizeof(real))
        self.sink = self.sink_into(self.gradient)

    def add(self, Py_ssize_t first, Py_ssize_t stop, real[::1] curvature=None):
        """Add these sequences' gradient, and curvature if asked, and return their loss.

        Rows get a gradient for every label; `penalise` drops those that are no weights.
        """
        cdef real* diagonal = NULL if curvature is None else &curvature[0]
        cdef double loss = 0
        cdef Py_ssize_t end
        with nogil:
            mode = flush_subnormals()
            self.prepare()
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
                self.residuals[(j - self.first_row) * self.width + self.gold[j]] -= (
                    self.sample_weights[s])
        self.subtract_gold_pairs(self.gradient, first, stop)
        return self.block_loss(first, stop)

    cdef double add_block(self, Py_ssize_t first, Py_ssize_t stop, real* curvature) noexcept nogil:
        cdef Py_ssize_t s
        cdef const int64_t* offsets = self.design.offsets
        cdef double loss = self.compare(first, stop)
        self.spread(self.gradient, self.residuals, offsets[first], offsets[stop], False)
        if curvature:
            for s in range(first, stop):
                self.to_variances(s)
            self.spread(curvature, self.residuals, offsets[first], offsets[stop], True)
            for s in range(first, stop):
                self.add_table_curvature(curvature, s)
        return loss

    cdef void to_variances(self, Py_ssize_t s) noexcept nogil:
        """u p (1 − p) = |d| (1 − |d| / u) for a residual d, whether or not the label is gold."""
        cdef vec* row = <vec*>(self.residuals + (self.design.offsets[s] - self.first_row)
                               * self.width)
        cdef vec size, factor = splat(-1 / self.sample_weights[s])
        cdef size_t v
        for v in range(vectors(self.sequence(s).m * self.width)):
            size = larger(row[v], sub(splat(0), row[v]))
            row[v] = larger(mul(size, mul_add(size, factor, splat(1))), splat(0))

    cdef void add_table_curvature(self, real* out, Py_ssize_t s) noexcept nogil:
        """A rough diagonal: each position's variances count where its neighbour is right."""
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
