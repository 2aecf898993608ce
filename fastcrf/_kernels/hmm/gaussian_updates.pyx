"""The M-steps of Gaussians and their mixtures, and of a Gaussian regression."""

cimport cython
from libc.math cimport INFINITY, log, sqrt
from libc.string cimport memcpy, memset

from fastcrf._kernels.hmm.updates cimport (
    Counts,
    DirichletUpdate,
    Place,
    Update,
    as_place,
    at,
    count,
    lower,
    solve,
)

import numpy as np

cdef double LOG_TWO_PI = 1.8378770664093453
cdef double ROUNDING = 1e-12  # of a mass: what may be left of it after a subtraction
cdef double SOUND = 1 - 1e-12  # a covariance must stay definite with its variances times this


cdef bint cholesky(double* root, const double* matrix, Py_ssize_t d, double factor,
                   const double* floor) noexcept nogil:
    """Factorise the matrix, with each variance times `factor` and less any `floor`, as L Lᵀ.

    `root` gets L as a packed triangle. Returns whether the matrix is positive definite.
    """
    cdef Py_ssize_t i, j, p
    cdef double total
    for i in range(d):
        for j in range(i + 1):
            total = matrix[i * d + j]
            if i == j:
                total = total * factor - (floor[i] if floor else 0)
            for p in range(j):
                total -= root[lower(i, p)] * root[lower(j, p)]
            if i == j and not total > 0:
                return False
            root[lower(i, j)] = sqrt(total) if i == j else total / root[lower(j, j)]
    return True


cdef void invert_triangle(double* out, const double* root, Py_ssize_t d) noexcept nogil:
    """Write L⁻¹, a row at a time."""
    cdef Py_ssize_t i, j, p
    for i in range(d):
        memset(out + lower(i, 0), 0, i * sizeof(double))
        for p in range(i):
            for j in range(p + 1):
                out[lower(i, j)] -= root[lower(i, p)] * out[lower(p, j)]
        out[lower(i, i)] = 1
        for j in range(i + 1):
            out[lower(i, j)] /= root[lower(i, i)]


# With the sums of δ = x − μ that gaussians.pxi counts, and a = the new mean − `centre`:
#     the mean moves by s = (Σ γ δ + pull (centre − μ)) / (Σ γ + pull)
#     C = (Σ γ (δ − s)(δ − s)ᵀ + pull a aᵀ + scatter) / (Σ γ + ν)
#     log prior = −[ν log det C + trace(scatter C⁻¹) + pull aᵀ C⁻¹ a] / 2
# Components that share a covariance add their sums. Those that share a mean add theirs times
# their precisions.

@cython.final
cdef class GaussianUpdate(Update):
    """The parameters of k states, each a mixture of `n_mix` Gaussians in d dimensions.

    `weights` is the update of the mixtures' weights, or None. A covariance is d variances or, if
    `full`, a whole matrix; `floor` is the least in each column, and `floored(matrix, floor)` raises
    a matrix to it. `prior` is None, or the centre and pull of each mean's entries, and the scatter
    and ν of each entry of the covariances in θ.
    """

    cdef DirichletUpdate weights
    cdef Place means, variances
    cdef Py_ssize_t k, n_mix, d, n_factors, per_mix, n_means, n_variances
    cdef double share_of_mean  # that one component has: less than 1 if the states share it
    cdef bint full
    cdef object floored
    cdef const double* floors  # a row for each series
    cdef const double* floor
    cdef const double* centre
    cdef const double* pull
    cdef const double* scatter
    cdef const double* nu
    cdef double* numerators
    cdef double* denominators
    cdef double* root
    cdef double* inverse
    cdef double[:, :, ::1] mean_table, factors, constants

    def __init__(self, free, double least, tuple sizes, bint full, weights,
                 tuple means, tuple variances, floor, floored, prior):
        k, n_mix, d, self.n_means, self.n_variances = sizes
        self.k, self.n_mix, self.d, self.full, self.weights = k, n_mix, d, full, weights
        self.means, self.variances = as_place(means), as_place(variances)
        self.share_of_mean = self.n_means / (k * n_mix * d)
        self.n_factors = lower(d, 0) if full else d
        self.per_mix = 1 + d + self.n_factors + (0 if full else d)
        tables = [np.empty((n_mix, size, k)) for size in (d, self.n_factors, 1)]
        super().__init__(free, least, tuple(tables))
        self.mean_table, self.factors, self.constants = tables
        self.floored = floored
        self.floor = self.floors = <double*>self.hold(floor, sizeof(double))
        if prior is not None:
            self.centre = <double*>self.hold(prior[0], sizeof(double))
            self.pull = <double*>self.hold(prior[1], sizeof(double))
            self.scatter = <double*>self.hold(prior[2], sizeof(double))
            self.nu = <double*>self.hold(prior[3], sizeof(double))
        cdef Py_ssize_t most = max(self.n_means, self.n_variances) if self.free else 0
        self.numerators = <double*>self.take(2 * most + 2 * self.n_factors, sizeof(double))
        self.denominators, self.root = self.numerators + most, self.numerators + 2 * most
        self.inverse = self.root + self.n_factors

    cdef void select(self, Py_ssize_t series) noexcept nogil:
        self.floor = self.floors + series * self.d

    cdef void fill_tables(self, const double* theta) noexcept nogil:
        """The tables are the means, the whitening factors W and the constants of gaussians.pxi."""
        cdef Py_ssize_t b, mix, i, entry, done = -1, d = self.d
        cdef double constant, weight = 1
        for b in range(self.k):
            for mix in range(self.n_mix):
                entry = at(self.variances, b, mix, 0)
                if self.full and entry != done:
                    cholesky(self.root, &theta[entry], d, 1, NULL)
                    invert_triangle(self.inverse, self.root, d)
                    done = entry
                for i in range(self.n_factors):
                    self.factors[mix, i, b] = (self.inverse[i] if self.full
                                               else 1 / sqrt(theta[at(self.variances, b, mix, i)]))
                if self.weights is not None:
                    weight = theta[self.weights.first + mix * self.weights.n + b % self.weights.n]
                constant = (log(weight) if weight else -INFINITY) - d * LOG_TWO_PI / 2
                for i in range(d):
                    self.mean_table[mix, i, b] = theta[at(self.means, b, mix, i)]
                    constant += log(self.factors[mix, lower(i, i) if self.full else i, b])
                self.constants[mix, 0, b] = constant

    cdef double clip(self, double* theta) except? -1 nogil:
        self.raise_to_floor(theta)
        cdef double log_prior = 0
        cdef Py_ssize_t b, mix
        if self.weights is not None:
            log_prior = self.weights.clip(theta)
        if self.centre:
            self.fill_tables(theta)
            for b in range(self.k):
                for mix in range(self.n_mix):
                    log_prior -= self.penalty(b, mix) / 2
        return log_prior

    cdef int raise_to_floor(self, double* theta) except -1 nogil:
        cdef Py_ssize_t i, entry, d = self.d, first = self.variances.first
        for i in range(0 if self.full else self.n_variances):
            if self.free[first + i] and not theta[first + i] > self.floor[i % d]:
                theta[first + i], self.met_floor = self.floor[i % d], True
        for i in range(self.n_variances // (d * d) if self.full else 0):
            entry = first + i * d * d
            if self.free[entry] and not (cholesky(self.root, theta + entry, d, 1, self.floor)
                                         and cholesky(self.root, theta + entry, d, SOUND, NULL)):
                with gil:
                    self.raise_matrix(theta + entry)

    cdef raise_matrix(self, double* matrix):
        cdef Py_ssize_t i, d = self.d
        given = np.array([matrix[i] for i in range(d * d)]).reshape(d, d)
        floor = np.array([self.floor[i] for i in range(d)])
        cdef double[:, ::1] raised = self.floored(given, floor)
        memcpy(matrix, &raised[0, 0], d * d * sizeof(double))
        self.met_floor = True

    cdef double penalty(self, Py_ssize_t b, Py_ssize_t mix) noexcept nogil:
        """Return a component's share of −2 log prior, from the tables."""
        cdef Py_ssize_t r, i, j, low, entry, d = self.d, n = self.k * self.n_mix
        cdef double w, whitened, of_mean = 0, of_covariance = 0
        for r in range(d):  # the rows of W
            low, whitened = 0 if self.full else r, 0
            for i in range(low, r + 1):
                w = self.factors[mix, lower(r, i) if self.full else r, b]
                entry = at(self.means, b, mix, i) - self.means.first
                whitened += w * (self.mean_table[mix, i, b] - self.centre[entry])
                for j in range(low, r + 1):
                    of_covariance += (w * self.scatter[self.variance_at(b, mix, i, j)]
                                      * self.factors[mix, lower(r, j) if self.full else r, b])
            of_mean += self.pull[entry] * whitened * whitened
            of_covariance -= 2 * self.nu[self.variance_at(b, mix, r, r)] * log(w)
        return (of_mean * self.share_of_mean
                + of_covariance * self.n_variances / (n * d * (d if self.full else 1)))

    cdef inline Py_ssize_t variance_at(self, Py_ssize_t b, Py_ssize_t mix, Py_ssize_t i,
                                       Py_ssize_t j) noexcept nogil:
        """Return the place of entry (i, j) among the covariances."""
        return at(self.variances, b, mix, i * self.d + j if self.full else i) - self.variances.first

    cdef inline double mass(self, Counts counts, Py_ssize_t b, Py_ssize_t mix,
                            Py_ssize_t i) noexcept nogil:
        """Return Σ γ over the positions that count for column i."""
        cdef double total = count(counts, mix * self.per_mix, b)
        cdef Py_ssize_t row = mix * self.per_mix + 1 + 2 * self.d + i
        cdef double missed = 0 if self.full else count(counts, row, b)
        return total - missed if total - missed >= ROUNDING * total else 0

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        if self.weights is not None:
            self.weights.step(new, old, counts)
        self.move_means(new, old, counts)
        self.fit_covariances(new, old, counts)
        self.raise_to_floor(new)

    cdef void move_means(self, double* new, const double* old, Counts counts) noexcept nogil:
        cdef Py_ssize_t b, mix, i, own, first = self.means.first
        cdef double total, mass, weight = 1, share = self.share_of_mean
        cdef bint is_shared = share < 1
        for own in range(self.n_means):
            self.numerators[own] = self.denominators[own] = 0
        for b in range(self.k):
            for mix in range(self.n_mix):
                for i in range(self.d):
                    own = at(self.means, b, mix, i) - first
                    total = count(counts, mix * self.per_mix + 1 + i, b)
                    mass = self.mass(counts, b, mix, i)
                    if self.centre:
                        total += share * self.pull[own] * (self.centre[own] - old[first + own])
                        mass += share * self.pull[own]
                    if is_shared:  # its precision, relative to that of the first state
                        weight = old[at(self.variances, 0, 0, i)] / old[at(self.variances, b, 0, i)]
                    self.numerators[own] += weight * total
                    self.denominators[own] += weight * mass
        for own in range(self.n_means):
            if self.free[first + own] and self.denominators[own] > (0 if is_shared else self.least):
                new[first + own] += self.numerators[own] / self.denominators[own]

    cdef void fit_covariances(self, double* new, const double* old,
                              Counts counts) noexcept nogil:
        cdef Py_ssize_t b, mix, i, j, own, first = self.variances.first
        for own in range(self.n_variances):
            self.numerators[own] = self.scatter[own] if self.centre else 0
            self.denominators[own] = self.nu[own] if self.centre else 0
        for b in range(self.k):
            for mix in range(self.n_mix):
                for i in range(self.d):
                    for j in range(0 if self.full else i, self.d if self.full else i + 1):
                        own = self.variance_at(b, mix, i, j)
                        self.numerators[own] += self.squares(new, old, counts, b, mix, max(i, j),
                                                             min(i, j))
                        self.denominators[own] += self.mass(counts, b, mix, i)
        for own in range(self.n_variances):
            if self.free[first + own] and self.denominators[own] > self.least:
                new[first + own] = self.numerators[own] / self.denominators[own]

    cdef inline double squares(self, const double* new, const double* old,
                               Counts counts, Py_ssize_t b, Py_ssize_t mix,
                               Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        """Return entry (i, j ≤ i) of a component's sum of squares about its new mean."""
        cdef Py_ssize_t row = mix * self.per_mix + 1, first = self.means.first
        cdef Py_ssize_t p = at(self.means, b, mix, i), q = at(self.means, b, mix, j)
        cdef double s = new[p] - old[p], t = new[q] - old[q]
        cdef double total = count(counts, row + self.d + (lower(i, j) if self.full else i), b)
        total -= (count(counts, row + i, b) - self.mass(counts, b, mix, i) * s) * t
        total -= count(counts, row + j, b) * s
        if self.centre:
            total += (self.pull[p - first] * self.share_of_mean
                      * (new[p] - self.centre[p - first]) * (new[q] - self.centre[q - first]))
        return total


# With the sums of u uᵀ that regression.pxi counts, where u is the design z and the residual r:
#     the coefficients move by s = (Σ γ z zᵀ)⁻¹ Σ γ z r        σ² = Σ γ (r − s · z)² / Σ γ
# States that share their coefficients add those sums times their precisions.

@cython.final
cdef class RegressionUpdate(Update):
    """The p coefficients and the variance of each state, with a design in standard units."""

    cdef Place coef, variances
    cdef Py_ssize_t k, p
    cdef const double* centre
    cdef const double* spread
    cdef double floor, ridge
    cdef double* gram
    cdef double* shift
    cdef double[:, ::1] coef_table
    cdef double[::1] variance_table

    def __init__(self, free, double least, Py_ssize_t k, tuple coef, tuple variances, centre,
                 spread, double floor, double ridge):
        self.k, self.p, self.floor, self.ridge = k, 1 + len(centre), floor, ridge
        super().__init__(free, least, (centre, spread, np.empty((k, self.p)), np.empty(k)))
        self.coef_table, self.variance_table = self.tables[2:]
        self.coef, self.variances = as_place(coef), as_place(variances)
        self.centre = <double*>self.hold(centre, sizeof(double))
        self.spread = <double*>self.hold(spread, sizeof(double))
        self.gram = <double*>self.take(self.p * self.p, sizeof(double))
        self.shift = <double*>self.take(self.p, sizeof(double))

    cdef double clip(self, double* theta) except? -1 nogil:
        cdef Py_ssize_t b, entry
        for b in range(self.k):
            entry = at(self.variances, b, 0, 0)
            if self.free[entry] and not theta[entry] > self.floor:
                theta[entry], self.met_floor = self.floor, True
        return 0

    cdef void fill_tables(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t b, i
        for b in range(self.k):
            self.variance_table[b] = theta[at(self.variances, b, 0, 0)]
            for i in range(self.p):
                self.coef_table[b, i] = theta[at(self.coef, b, 0, i)]

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        cdef Py_ssize_t b, entry, k = self.k
        cdef double mass = 0, squares = 0
        for b in range(k):
            if self.coef.state or b == 0:
                self.find_shift(old, counts, b, b + 1 if self.coef.state else k)
                self.move(&new[at(self.coef, b, 0, 0)])
            if self.variances.state:
                mass = squares = 0
            mass, squares = mass + count(counts, 0, b), squares + self.squares(counts, b)
            entry = at(self.variances, b, 0, 0)
            if self.free[entry] and mass > self.least:
                new[entry] = max(squares / mass, self.floor)

    cdef void find_shift(self, const double* old, Counts counts, Py_ssize_t low,
                         Py_ssize_t high) noexcept nogil:
        """Solve the least squares of the states from `low` to `high`, or else set no shift."""
        cdef Py_ssize_t b, i, j, p = self.p
        cdef double weight, mass = 0
        memset(self.gram, 0, p * p * sizeof(double))
        memset(self.shift, 0, p * sizeof(double))
        for b in range(low, high):
            weight = old[at(self.variances, low, 0, 0)] / old[at(self.variances, b, 0, 0)]
            mass += count(counts, 0, b)
            for i in range(p):
                self.shift[i] += weight * count(counts, lower(p, i), b)
                for j in range(p):
                    self.gram[i * p + j] += weight * count(counts, lower(max(i, j), min(i, j)), b)
        for i in range(p):
            self.gram[i * p + i] = self.gram[i * p + i] * (1 + self.ridge) or 1
        if not (self.free[at(self.coef, low, 0, 0)] and mass > self.least
                and solve(self.gram, self.shift, p)):
            memset(self.shift, 0, p * sizeof(double))

    cdef void move(self, double* coef) noexcept nogil:
        """Add the shift, which is in standard units, to coefficients of the terms themselves."""
        cdef Py_ssize_t i
        coef[0] += self.shift[0]
        for i in range(1, self.p):
            coef[i] += self.shift[i] / self.spread[i - 1]
            coef[0] -= self.shift[i] / self.spread[i - 1] * self.centre[i - 1]

    cdef double squares(self, Counts counts, Py_ssize_t b) noexcept nogil:
        """Return a state's sum of squared residuals after the shift."""
        cdef Py_ssize_t i, j, p = self.p
        cdef double total = count(counts, lower(p, p), b)
        for i in range(p):
            total -= 2 * self.shift[i] * count(counts, lower(p, i), b)
            for j in range(p):
                total += (self.shift[i] * self.shift[j]
                          * count(counts, lower(max(i, j), min(i, j)), b))
        return total
