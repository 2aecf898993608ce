# A Gaussian regression in each state, on a design z whose first entry is 1:
#     r = y − β_b · z        log p(y | b) = −(r² / σ²_b + log 2πσ²_b) / 2
# The counts are the lower triangle of Σ_j γ_j u_j u_jᵀ, with u = (z, r). The design is in standard
# units, and the model's coefficients are those of the terms themselves.
#
# Needs hmm/gaussians.pxi.

@cython.final
cdef class RegressionEmissions(Emissions):
    cdef const real* rows    # y and then the terms; a row with a NaN explains nothing
    cdef const real* centre  # of each term, as is `spread`
    cdef const real* spread
    cdef const real* coef
    cdef const real* variance
    cdef Py_ssize_t p, step
    cdef vec* tables         # β_i, then −1 / 2σ², then the constant; `step` vectors each
    cdef real* scales        # 1 / `spread`
    cdef real* row           # z and then y, of the position at hand

    def __init__(self, rows, centre, spread, coef, variance):
        self.p = rows.shape[1]
        super().__init__(len(variance), lower(self.p + 1, 0))
        self.step = vectors(self.width)
        self.rows = <real*>self.hold(rows, sizeof(real))
        self.centre = <real*>self.hold(centre, sizeof(real))
        self.spread = <real*>self.hold(spread, sizeof(real))
        self.coef = <real*>self.hold(coef, sizeof(real))
        self.variance = <real*>self.hold(variance, sizeof(real))
        self.tables = <vec*>self.zeros((self.p + 2) * self.width, sizeof(real))
        fill(<real*>self.tables + (self.p + 1) * self.width, -INFINITY, self.width)
        self.scales = <real*>self.hold(1 / spread, sizeof(real))
        self.row = <real*>self.take(self.p + 1, sizeof(real))
        self.row[0] = 1
        self.reload()

    cdef void reload(self) noexcept nogil:
        cdef Py_ssize_t b, i, p = self.p, width = self.width
        cdef const real* coef = self.coef
        cdef const real* variance = self.variance
        cdef real* tables = <real*>self.tables
        for b in range(self.k):
            tables[b] = coef[b * p]
            for i in range(1, p):
                tables[b] += coef[b * p + i] * self.centre[i - 1]
                tables[i * width + b] = coef[b * p + i] * self.spread[i - 1]
            tables[p * width + b] = -0.5 / variance[b]
            tables[(p + 1) * width + b] = -(LOG_TWO_PI + log(variance[b])) / 2

    cdef inline bint take_row(self, Py_ssize_t j) noexcept nogil:
        """Fill `row` for a position, and return whether it has all its values."""
        cdef const real* given = self.rows + j * self.p
        cdef Py_ssize_t i
        cdef real total = given[0]
        for i in range(1, self.p):
            self.row[i] = (given[i] - self.centre[i - 1]) * self.scales[i - 1]
            total += given[i]
        self.row[self.p] = given[0]
        return total == total

    cdef inline vec residual(self, const real* row, Py_ssize_t v) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec mean = self.tables[v]
        for i in range(1, self.p):
            mean = mul_add(splat(row[i]), self.tables[i * self.step + v], mean)
        return sub(splat(row[self.p]), mean)

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, v, p = self.p, step = self.step
        cdef const real* row = self.row
        cdef vec r
        for j in range(first, first + n):
            if self.take_row(j):
                for v in range(step):
                    r = self.residual(row, v)
                    (<vec*>out)[v] = mul_add(mul(r, self.tables[p * step + v]), r,
                                             self.tables[(p + 1) * step + v])
            else:
                clear(out, self.width)
                pad(out, out, self.k, -INFINITY)
            out += self.width

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, v, a, b, p = self.p, step = self.step
        cdef const real* row = self.row
        cdef vec* sums
        cdef vec gamma, r, weighted
        for j in range(n):
            for v in range(step if self.take_row(first + j) else 0):
                gamma, r = (<vec*>posteriors)[j * step + v], self.residual(row, v)
                sums = <vec*>counts + v
                for a in range(p):
                    weighted = mul(gamma, splat(row[a]))
                    for b in range(a + 1):
                        sums[0] = mul_add(weighted, splat(row[b]), sums[0])
                        sums += step
                weighted = mul(gamma, r)
                for b in range(p):
                    sums[b * step] = mul_add(weighted, splat(row[b]), sums[b * step])
                sums[p * step] = mul_add(weighted, r, sums[p * step])
