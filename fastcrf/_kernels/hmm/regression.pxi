# A Gaussian regression in each state, on a design z whose first entry is 1:
#     r = y − β_b · z        log p(y | b) = −(r² / σ²_b + log 2πσ²_b) / 2
# The counts are the lower triangle of Σ_j γ_j u_j u_jᵀ, with u = (z, r). The design is in standard
# units, and the model's coefficients are those of the terms themselves.
#
# Needs hmm/updates.pxi.

from fastcrf._kernels.hmm.m_step cimport solve


@cython.final
cdef class RegressionEmissions(Emissions):
    cdef const real* rows    # z and then y, which is NaN where the row explains nothing
    cdef const real* centre  # of each term, as is `spread`
    cdef const real* spread
    cdef Py_ssize_t p, step
    cdef vec* tables         # β_i, then −1 / 2σ², then the constant; `step` vectors each

    def __init__(self, rows, centre, spread, coef, variance):
        self.p = rows.shape[1] - 1
        super().__init__(len(variance), lower(self.p + 1, 0))
        self.step = vectors(self.width)
        self.rows = <real*>self.hold(rows, sizeof(real))
        self.centre = <real*>self.hold(centre, sizeof(real))
        self.spread = <real*>self.hold(spread, sizeof(real))
        self.tables = <vec*>self.zeros((self.p + 2) * self.width, sizeof(real))
        fill(<real*>self.tables + (self.p + 1) * self.width, -INFINITY, self.width)
        self.use(<real*>self.hold(coef, sizeof(real)), <real*>self.hold(variance, sizeof(real)))

    cdef void use(self, const real* coef, const real* variance) noexcept nogil:
        cdef Py_ssize_t b, i, p = self.p, width = self.width
        cdef real* tables = <real*>self.tables
        for b in range(self.k):
            tables[b] = coef[b * p]
            for i in range(1, p):
                tables[b] += coef[b * p + i] * self.centre[i - 1]
                tables[i * width + b] = coef[b * p + i] * self.spread[i - 1]
            tables[p * width + b] = -0.5 / variance[b]
            tables[(p + 1) * width + b] = -(LOG_TWO_PI + log(variance[b])) / 2

    cdef inline vec residual(self, const real* row, Py_ssize_t v) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec mean = self.tables[v]
        for i in range(1, self.p):
            mean = mul_add(splat(row[i]), self.tables[i * self.step + v], mean)
        return sub(splat(row[self.p]), mean)

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, v, p = self.p, step = self.step
        cdef const real* row
        cdef vec r
        for j in range(first, first + n):
            row = self.rows + j * (p + 1)
            if row[p] == row[p]:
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
        cdef const real* row
        cdef vec* sums
        cdef vec gamma, r, weighted
        for j in range(n):
            row = self.rows + (first + j) * (p + 1)
            for v in range(step if row[p] == row[p] else 0):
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


@cython.final
cdef class RegressionUpdate(Update):
    """Least squares, and the variance about the new means. The vector holds both, in that order."""

    cdef Py_ssize_t k, p
    cdef const real* centre
    cdef const real* spread
    cdef double floor, ridge
    cdef bint shares_variance
    cdef double* gram
    cdef double* shift

    def __init__(self, Py_ssize_t k, centre, spread, double floor, double ridge,
                 bint shares_variance):
        self.k, self.p, self.floor, self.ridge = k, 1 + len(centre), floor, ridge
        self.centre = <real*>self.hold(centre, sizeof(real))
        self.spread = <real*>self.hold(spread, sizeof(real))
        self.shares_variance = shares_variance
        self.gram = <double*>self.take(self.p * self.p, sizeof(double))
        self.shift = <double*>self.take(self.p, sizeof(double))

    cdef void load(self, Emissions emissions, real* params) noexcept nogil:
        cdef real* variance = params + self.k * self.p
        cdef Py_ssize_t b
        for b in range(self.k):
            variance[b] = max(variance[b], self.floor)
        (<RegressionEmissions>emissions).use(params, variance)

    cdef void maximise(self, real* out, const real* old, Table counts, double least) noexcept nogil:
        cdef real* variance = out + self.k * self.p
        cdef Py_ssize_t b
        cdef double mass, scatter, all_mass = 0, all_scatter = 0
        for b in range(self.k):
            mass = counts.first[b]
            if mass > least:
                scatter = self.regress(out + b * self.p, counts.first + b, counts.row)
                variance[b] = max(scatter / mass, self.floor)
                all_mass, all_scatter = all_mass + mass, all_scatter + scatter
        for b in range(self.k if self.shares_variance and all_mass else 0):
            variance[b] = max(all_scatter / all_mass, self.floor)

    cdef double regress(self, real* coef, const double* sums, Py_ssize_t row) noexcept nogil:
        """Move one state's coefficients. Returns the sum of squares that is left."""
        cdef Py_ssize_t i, j, p = self.p
        cdef double scatter = sums[lower(p, p) * row]
        cdef double* shift = self.shift
        for i in range(p):
            shift[i] = sums[lower(p, i) * row]
            for j in range(p):
                self.gram[i * p + j] = sums[lower(max(i, j), min(i, j)) * row]
            self.gram[i * p + i] = self.gram[i * p + i] * (1 + self.ridge) or 1
        if not solve(self.gram, shift, p):
            return scatter
        for i in range(p):
            scatter -= 2 * shift[i] * sums[lower(p, i) * row]
            for j in range(p):
                scatter += shift[i] * shift[j] * sums[lower(max(i, j), min(i, j)) * row]
        coef[0] += shift[0]
        for i in range(1, p):
            coef[i] += shift[i] / self.spread[i - 1]
            coef[0] -= shift[i] / self.spread[i - 1] * self.centre[i - 1]
        return scatter
