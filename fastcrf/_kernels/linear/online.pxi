# Solvers that step after each batch, a short run of sequences. Each step is
#     w ← w − γ rate Δ,    Δ = Σ_j x_j d_j = the counts under p minus those under μ.
#
#                 p                     μ                          γ
#   dual ascent   the marginals         the batch's dual variable  H / (H + damping rate ‖Δ‖²)
#   gradient      the marginals         the gold labels            the same
#
# H = Σ d² / ((p + μ) / 2) stands for the curvature of the entropy along d, so that γ is a Newton
# step on the dual. Dual ascent then moves μ by γ d, which keeps w = rate (observed − counts(μ)).
#
# Weights below the `frequent` marks step `gain` times as far: see `Replicas`.
#
# Needs linear/likelihood.pxi.

from fastcrf._kernels.linear.batches cimport Batches


cpdef enum OnlineRule:
    DUAL_ASCENT
    GRADIENT


@cython.final
cdef class OnlineSteps(Likelihood):
    cdef OnlineRule rule
    cdef Batches batches
    cdef real* marginals   # μ: a padded row per position
    cdef real* pair_duals  # per batch and table, its pair counts under μ minus the gold ones
    cdef real* residuals
    cdef real* change      # Δ of the tables and dense rows, laid out like the weights
    cdef PairSink sink
    cdef real* row
    cdef real gain

    def __init__(self, Batches batches, OnlineRule rule, weights, gold, sample_weights,
                 marginals, pair_duals):
        Likelihood.__init__(self, batches.design, weights, gold, sample_weights)
        self.rule, self.batches, self.gain = rule, batches, batches.gain
        self.marginals = <real*>self.hold(marginals, sizeof(real))
        self.pair_duals = <real*>self.hold(pair_duals, sizeof(real))
        self.residuals = <real*>self.take(batches.longest * self.width, sizeof(real))
        self.change = <real*>self.zeros(self.dense_at + self.n_dense * self.width, sizeof(real))
        self.row = <real*>self.zeros(self.width, sizeof(real))
        self.sink = self.sink_into(self.change)

    def visit(self, const int64_t[::1] order, real rate, real threshold, real damping):
        """Step on these batches. Returns ΣH and ΣγH."""
        cdef Py_ssize_t i
        cdef double distance, gamma, distances = 0, progress = 0
        self.threshold = threshold
        with nogil:
            mode = flush_subnormals()
            for i in range(order.shape[0]):
                distance = self.compare(order[i])
                gamma = 1 if distance > 0 else 0
                if gamma:
                    gamma = distance / (distance + damping * rate * self.norm(order[i]))
                self.step(order[i], gamma, rate)
                distances += distance
                progress += gamma * distance
            restore_subnormals(mode)
        return distances, progress

    cdef double compare(self, Py_ssize_t batch) noexcept nogil:
        """Fill `residuals` and `change`, and return H."""
        cdef const int64_t* offsets = self.design.offsets
        cdef Py_ssize_t first = self.batches.bounds[batch], stop = self.batches.bounds[batch + 1]
        cdef Py_ssize_t i, j, end, s = first, low = offsets[first], size = self.k * self.width
        cdef Entries tables = self.batches.tables
        cdef double distance = 0
        self.prepare()
        while s < stop:
            end = block_end(offsets, s, stop)
            self.infer(s, end, self.residuals + (offsets[s] - low) * self.width, self.sink)
            s = end
        self.subtract_gold_pairs(self.change, first, stop)
        if self.rule == DUAL_ASCENT:
            distance = subtract(self.residuals, self.marginals + low * self.width,
                                (offsets[stop] - low) * self.width)
            distance *= independence(self.residuals, offsets[stop] - low, self.width)
            for i in range(tables.starts[batch], tables.starts[batch + 1]):
                add_scaled(self.change + tables.targets[i] * size, -1, self.pair_duals + i * size,
                           size)
        else:
            for s in range(first, stop):
                for j in range(offsets[s], offsets[s + 1]):
                    self.row[self.gold[j]] = self.sample_weights[s]
                    distance += subtract(self.residuals + (j - low) * self.width, self.row,
                                         self.width)
                    self.row[self.gold[j]] = 0
        self.add_dense(self.change, self.residuals, low, offsets[stop], False)
        return distance

    cdef double norm(self, Py_ssize_t batch) noexcept nogil:
        """About ‖Δ‖², with gains: exact for tables and dense rows, and as `Batches` says else."""
        cdef Py_ssize_t i, j, width = self.width, size = self.k * width
        cdef Py_ssize_t low = self.design.offsets[self.batches.bounds[batch]]
        cdef Py_ssize_t high = self.design.offsets[self.batches.bounds[batch + 1]]
        cdef Entries repeats = self.batches.repeats, tables = self.batches.tables
        cdef const real* numbers = self.change + self.dense_at
        cdef double repeated = dot(numbers, numbers, self.n_dense * width)
        cdef vec total = splat(0), load_here, d
        cdef size_t v
        for i in range(tables.starts[batch], tables.starts[batch + 1]):
            numbers = self.change + tables.targets[i] * size
            repeated += dot(numbers, numbers, size)
        for i in range(self.batches.groups[batch], self.batches.groups[batch + 1]):
            gather(self.row, self.residuals, entries_at(repeats, i, 0), 0, width)
            for v in range(vectors(width)):
                d = (<vec*>self.row)[v]
                total = mul_add(d, d, total)
        total = mul(total, splat(self.gain))
        clear(self.row, width)
        for j in range(low, high):
            load_here = splat(self.batches.loads[j])
            for v in range(vectors(width)):
                d = (<vec*>(self.residuals + (j - low) * width))[v]
                total = mul_add(mul(d, load_here), d, total)
        return self.gain * repeated + sum_lanes(total)

    cdef void step(self, Py_ssize_t batch, real gamma, real rate) noexcept nogil:
        cdef Py_ssize_t i, table, k = self.k, size = k * self.width
        cdef Py_ssize_t low = self.design.offsets[self.batches.bounds[batch]]
        cdef Py_ssize_t high = self.design.offsets[self.batches.bounds[batch + 1]]
        cdef real move = -gamma * rate
        if self.rule == DUAL_ASCENT:
            add_scaled(self.marginals + low * self.width, gamma, self.residuals,
                       (high - low) * self.width)
        for i in range(self.batches.tables.starts[batch], self.batches.tables.starts[batch + 1]):
            table = self.batches.tables.targets[i]
            if self.rule == DUAL_ASCENT:
                add_scaled(self.pair_duals + i * size, gamma, self.change + table * size, size)
            self.apply_change(table * k, k, move * self.gain)
        self.apply_change(self.design.places.dense_row, self.n_dense, move * self.gain)
        if gamma:
            self.add_sparse(self.weights, self.residuals, low, high, self.pattern,
                            steps(move, move * self.gain, self.batches.frequent_rows),
                            steps(move, move * self.gain, self.batches.frequent_pairs), False)

    cdef inline void apply_change(self, Py_ssize_t row, Py_ssize_t n, real move) noexcept nogil:
        cdef Py_ssize_t at = row * self.width
        self.mask(self.change, row, row + n)
        add_scaled(self.weights + at, move, self.change + at, n * self.width)
        clear(self.change + at, n * self.width)


cdef double subtract(real* p, const real* mu, Py_ssize_t n) noexcept nogil:
    """Replace p by d = p − μ, and return H."""
    cdef vec d, size, total = splat(0)
    cdef size_t v
    for v in range(vectors(n)):
        d = sub((<vec*>p)[v], (<vec*>mu)[v])
        size = larger(add((<vec*>p)[v], (<vec*>mu)[v]), splat(1e-30))
        (<vec*>p)[v], total = d, mul_add(d, divide(d, size), total)
    return 2 * sum_lanes(total)


cdef double independence(const real* d, Py_ssize_t m, Py_ssize_t width) noexcept nogil:
    """1 − r², with r the correlation of neighbouring residuals.

    A run of labels that change together is one choice, which H would count once per position.
    """
    cdef double squares = dot(d, d, m * width)
    if not squares > 0:
        return 1
    cdef double r = dot(d, d + width, (m - 1) * width) / squares
    return max(1 - r * r, 1.0 / m)
