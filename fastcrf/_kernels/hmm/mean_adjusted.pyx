"""Hamilton's autoregression: its M-step, and a whole step of EM without Python.

A hidden state is a run of 1 + lags states, as the digits of one number with the present first.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fastcrf._kernels.hmm.em cimport Iterate, Step
from fastcrf._kernels.hmm.updates cimport Counts, Place, Update, as_place, at, count, lower, solve

import numpy as np


# In the run s_0, s_1, ..., the mean is μ(s_0) + Σ_l φ_l(s_0) (x_l − μ(s_l)), a plain regression on
# the design z of regression.pxi. Its derivative by each coefficient is linear in z too, so the sums
# that are counted there give a Gauss-Newton step of μ and φ together.

@cython.final
cdef class MeanAdjustedUpdate(Update):
    """The mean and p − 1 lags, and the variance, of each state. `runs` is (hidden states, p).

    `owners` has for each state's coefficients the number of the free one that it is, or -1.
    """

    cdef Place coef, variances
    cdef Py_ssize_t k, p, n_free
    cdef const int64_t[:, ::1] runs, owners
    cdef const double[::1] centre, spread
    cdef double floor, ridge, penalty
    cdef double* system
    cdef double* shift
    cdef double[:, ::1] coef_table
    cdef double[::1] variance_table

    def __init__(self, free, double least, runs, owners, tuple coef, tuple variances, centre,
                 spread, double floor, double ridge, double penalty):
        super().__init__(free, least, (centre, spread, np.empty(runs.shape), np.empty(len(runs))))
        self.centre, self.spread, self.coef_table, self.variance_table = self.tables
        self.runs, self.owners, (self.k, self.p) = runs, owners, owners.shape
        self.coef, self.variances = as_place(coef), as_place(variances)
        self.floor, self.ridge, self.penalty = floor, ridge, penalty
        self.n_free = 1 + owners.max()
        self.system = <double*>self.take(self.n_free * (1 + self.n_free), sizeof(double))
        self.shift = self.system + self.n_free * self.n_free

    cdef inline bint is_first_use(self, Py_ssize_t b, Py_ssize_t i) noexcept nogil:
        """Return whether a coefficient is free, and is not state 0's that this state shares."""
        return self.owners[b, i] >= 0 and (b == 0 or self.owners[b, i] != self.owners[0, i])

    cdef double clip(self, double* theta) except? -1 nogil:
        cdef Py_ssize_t b, i, entry
        cdef double squares = 0
        for b in range(self.k):
            entry = at(self.variances, b, 0, 0)
            if self.free[entry] and not theta[entry] > self.floor:
                theta[entry], self.met_floor = self.floor, True
            for i in range(1, self.p):
                squares += self.is_first_use(b, i) * theta[at(self.coef, b, 0, i)] ** 2
        return -self.penalty * squares

    cdef void fill_tables(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t h, i, b
        for h in range(self.runs.shape[0]):
            b = self.runs[h, 0]
            self.variance_table[h] = theta[at(self.variances, b, 0, 0)]
            self.coef_table[h, 0] = theta[at(self.coef, b, 0, 0)]
            for i in range(1, self.p):
                self.coef_table[h, i] = theta[at(self.coef, b, 0, i)]
                self.coef_table[h, 0] -= (self.coef_table[h, i]
                                          * theta[at(self.coef, self.runs[h, i], 0, 0)])

    cdef inline Py_ssize_t derivative(self, double* by, const double* theta, Py_ssize_t h,
                                      Py_ssize_t n) noexcept nogil:
        """Write a derivative of a run's mean as by[0] + by[1] z_i, and return its free number.

        For n < p it is by the mean of the run's state n, and otherwise by the lag i = n − p + 1.
        """
        cdef Py_ssize_t b = self.runs[h, 0], i = n - self.p + 1
        if n < self.p:
            by[0], by[1] = -theta[at(self.coef, b, 0, n)] if n else 1, 0
            return self.owners[self.runs[h, n], 0]
        by[0] = self.centre[i - 1] - theta[at(self.coef, self.runs[h, i], 0, 0)]
        by[1] = self.spread[i - 1]
        return self.owners[b, i]

    cdef void add_run(self, const double* theta, Counts counts, Py_ssize_t h) noexcept nogil:
        """Add a run's share to the information in `system`, and to the gradient in `shift`."""
        cdef Py_ssize_t m, n, i, j, row, column, p = self.p
        cdef double u[2]
        cdef double v[2]
        cdef double precision = 1 / theta[at(self.variances, self.runs[h, 0], 0, 0)]
        for m in range(2 * p - 1):
            row, i = self.derivative(u, theta, h, m), max(m - p + 1, 0)
            if row < 0:
                continue
            self.shift[row] += precision * (u[0] * count(counts, lower(p, 0), h)
                                            + u[1] * count(counts, lower(p, i), h))
            for n in range(2 * p - 1):
                column, j = self.derivative(v, theta, h, n), max(n - p + 1, 0)
                if column >= 0:
                    self.system[row * self.n_free + column] += precision * (
                        u[0] * (v[0] * count(counts, 0, h) + v[1] * count(counts, lower(j, 0), h))
                        + u[1] * (v[0] * count(counts, lower(i, 0), h)
                                  + v[1] * count(counts, lower(max(i, j), min(i, j)), h)))

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        cdef Py_ssize_t h, b, i, own, entry, n = self.n_free, each = self.runs.shape[0] // self.k
        cdef double mass = 0, squares = 0
        memset(self.system, 0, n * (n + 1) * sizeof(double))
        for b in range(self.k):
            if self.variances.state:
                mass = squares = 0
            for h in range(b * each, (b + 1) * each):
                self.add_run(old, counts, h)
                mass += count(counts, 0, h)
                squares += count(counts, lower(self.p, self.p), h)
            entry = at(self.variances, b, 0, 0)
            if self.free[entry] and mass > self.least:
                new[entry] = max(squares / mass, self.floor)
            for i in range(1, self.p):
                if self.is_first_use(b, i):
                    own = self.owners[b, i]
                    self.shift[own] -= 2 * self.penalty * old[at(self.coef, b, 0, i)]
                    self.system[own * (n + 1)] += 2 * self.penalty
        for own in range(n):
            self.system[own * (n + 1)] = self.system[own * (n + 1)] * (1 + self.ridge) or 1
        for b in range(self.k if solve(self.system, self.shift, n) else 0):
            for i in range(self.p):
                if self.owners[b, i] >= 0:
                    entry = at(self.coef, b, 0, i)
                    new[entry] = old[entry] + self.shift[self.owners[b, i]]
        return 0


@cython.final
cdef class _KeptCounts(Update):
    """An update that only notes where a step's counts are."""

    cdef Counts counts

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        self.counts = counts
        return 0


@cython.final
cdef class StepInRuns(Step):
    """A step of a plain chain of k states, whose E-step is a compiled one on the hidden states.

    `in_runs(update)` makes that one. Its θ is just the hidden chain, and its emissions read the
    tables of `emissions`.
    """

    cdef Step inner
    cdef Update start, moves, emissions
    cdef _KeptCounts kept
    cdef double* summed  # the counts of the start and the moves, in the k states

    def __init__(self, Py_ssize_t size, Py_ssize_t k, chain_updates, Update emissions, in_runs):
        Step.__init__(self, size, k, False)
        self.start = chain_updates[0] if len(chain_updates) > 1 else Update(None, 0)
        self.moves = chain_updates[len(chain_updates) - 1]
        self.emissions, self.kept = emissions, _KeptCounts(None, 0)
        self.inner = in_runs(self.kept)
        self.summed = <double*>self.take((1 + k) * k, sizeof(double))

    cdef void select(self, Py_ssize_t series) noexcept nogil:
        self.inner.select(series)

    cdef int evaluate(self, Iterate* now, bint needs_m_step) except -1 nogil:
        cdef Py_ssize_t h, b, following, k = self.k, n = self.inner.k, each = n // k
        cdef Iterate* hidden = self.inner.iterates
        cdef double log_prior = (self.start.clip(now.theta) + self.moves.clip(now.theta)
                                 + self.emissions.clip(now.theta))
        self.emissions.fill_tables(now.theta)
        for b in range(k):
            hidden.theta[b * each] = now.theta[b]
            for h in range(n):
                hidden.theta[(1 + h) * n + b * each + h // k] = now.theta[(1 + h // each) * k + b]
        self.inner.evaluate(hidden, True)
        now.log_likelihood = hidden.log_likelihood
        now.log_posterior = now.log_likelihood + log_prior

        cdef Counts counts = self.kept.counts
        memset(self.summed, 0, (1 + k) * k * sizeof(double))
        for b in range(k):
            self.summed[b] = now.occupancy[b] = count(counts, 0, b * each)
            for h in range(n):
                following = b * each + h // k
                self.summed[(1 + h // each) * k + b] += count(counts, 1 + h, following)
                now.occupancy[b] += count(counts, 1 + h, following)
        memcpy(now.following, now.theta, self.size * sizeof(double))
        self.start.step(now.following, now.theta, Counts(self.summed, k, k))
        self.moves.step(now.following, now.theta, Counts(self.summed, k, k))
        counts.first += (1 + n) * counts.width
        return self.emissions.step(now.following, now.theta, counts)

    cdef int is_steady(self, const Iterate* before, const Iterate* after) except -1 nogil:
        return True
