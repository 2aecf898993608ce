"""The M-steps of probabilities, of a stationary chain and of Poisson rates.

All the parameters of an HMM lie in one vector θ, and each `Update` looks after a part of it.
"""

cimport cython
from libc.math cimport INFINITY, log

import numpy as np


cdef class Update(Scratch):
    """The M-step of some parameters, with their prior.

    `free` flags the entries of θ that are learned, and a state with less mass than `least` keeps
    its parameters. Without a fit, `free` is None, and the update serves only to `load`.
    `met_floor` says whether it has ever had to hold a spread at its floor.

    A compiled subclass overrides the last four methods, and one in Python those that call them.
    """

    def __init__(self, free, double least, tuple tables=()):
        self.free, self.least, self.tables = <unsigned char*>self.hold(free, 1), least, tables

    def clip_and_log_prior(self, double[::1] theta) -> float:
        """Bring the parameters within the limits of a fit, and return their log prior."""
        return self.clip(&theta[0])

    def load(self, const double[::1] theta):
        """Write the parameters into `tables`, in the form that their emission kernel takes."""
        self.fill_tables(&theta[0])

    def maximise(self, double[::1] new, const double[::1] old, counts):
        """Overwrite the parameters in `new`, a copy of `old`. `counts` has a column a state."""
        if counts.strides[1] != sizeof(double):  # padded rows serve as they are
            counts = np.ascontiguousarray(counts)
        cdef const double[:, :] rows = counts
        cdef Py_ssize_t width = rows.strides[0] // <Py_ssize_t>sizeof(double)
        self.step(&new[0], &old[0], Counts(&rows[0, 0], width, rows.shape[1]))

    def curvatures(self, counts):
        """Return the second derivatives on which its Newton steps rest, if it takes any."""
        return []

    cdef void select(self, Py_ssize_t series) noexcept nogil:
        """Take the limits that suit this series of a cohort."""

    cdef double clip(self, double* theta) except? -1 nogil:
        return 0

    cdef void fill_tables(self, const double* theta) noexcept nogil:
        pass

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        return 0


def logs(probabilities) -> Floats:
    """Return the logs of an array, with no warning at 0."""
    result = probabilities.copy()
    cdef double[::1] flat = result.ravel()
    cdef Py_ssize_t i
    for i in range(flat.shape[0]):
        flat[i] = log(flat[i]) if flat[i] else -INFINITY
    return result


# p_i ∝ max(count_i + extra_i, 0), which maximises Σ (count_i + extra_i) log p_i

cdef class DirichletUpdate(Update):
    """Distributions in the rows, or `by_columns`, of an (m, n) table that begins at θ[first].

    Row i has the counts in row `first_count` + i `count_step`. A table of one column pools the
    counts of all states. `extra` is each concentration of the prior less 1, or None.
    """

    def __init__(self, free, double least, Py_ssize_t first, shape, bint by_columns, extra,
                 Py_ssize_t first_count=0, Py_ssize_t count_step=1, tuple tables=()):
        super().__init__(free, least, tables)
        cdef Py_ssize_t i
        self.first, (self.m, self.n), self.by_columns = first, shape, by_columns
        self.first_count, self.count_step = first_count, count_step
        self.extra = <double*>self.hold(extra, sizeof(double))
        self.totals = <double*>self.take(2 * (self.n if by_columns else self.m), sizeof(double))
        self.shares = self.totals + (self.n if by_columns else self.m)
        if tables:
            self.table, self.k = <double*>self.hold(tables[0], sizeof(double)), tables[0].shape[1]
            self.log_table = <double*>self.hold(tables[1], sizeof(double))
        for i in range(self.m * self.n if self.free else 0):
            if self.free[first + i]:
                self.learns = True
                break

    cdef double clip(self, double* theta) except? -1 nogil:
        cdef Py_ssize_t i
        cdef double log_prior = 0
        if self.extra:
            for i in range(self.m * self.n):
                if theta[self.first + i]:
                    log_prior += self.extra[i] * log(theta[self.first + i])
        return log_prior

    cdef void fill_tables(self, const double* theta) noexcept nogil:
        """The tables are the probabilities as (outcomes, states), and their logs or None."""
        cdef Py_ssize_t i, b, k = self.k, step = self.n > 1
        cdef double value
        for i in range(self.m if self.table else 0):
            for b in range(k):
                self.table[i * k + b] = value = theta[self.first + i * self.n + b * step]
                if self.log_table:
                    self.log_table[i * k + b] = log(value) if value else -INFINITY

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        cdef Py_ssize_t i, b, row, n = self.n
        cdef double* table = &new[self.first]
        if not self.learns:
            return 0
        for i in range(self.m):
            row = self.first_count + i * self.count_step
            for b in range(n):
                table[i * n + b] = count(counts, row, b)
            for b in range(n, counts.k):
                table[i] += count(counts, row, b)
        self.normalise(table, &old[self.first])

    cdef void normalise(self, double* table, const double* old) noexcept nogil:
        """Turn counts into probabilities. The free entries share what the fixed ones leave."""
        cdef const unsigned char* free = self.free + self.first
        cdef Py_ssize_t i, j, own, entry, n = self.n
        cdef bint by_columns = self.by_columns
        for own in range(n if by_columns else self.m):
            self.totals[own], self.shares[own] = 0, 1
        for i in range(self.m):
            for j in range(n):
                own, entry = j if by_columns else i, i * n + j
                if not free[entry]:
                    self.shares[own] -= old[entry]
                    continue
                if self.extra:
                    table[entry] = max(table[entry] + self.extra[entry], 0)
                self.totals[own] += table[entry]
        for i in range(self.m):
            for j in range(n):
                own, entry = j if by_columns else i, i * n + j
                if free[entry] and self.totals[own] > self.least:
                    table[entry] = table[entry] / self.totals[own] * self.shares[own]
                else:
                    table[entry] = old[entry]


# π = π A, by the elimination of Grassmann, Taksar and Heyman, which subtracts nothing

def stationary_start(const double[:, ::1] table) -> Floats:
    """Return a stationary distribution of the table; where there are several, any one."""
    cdef Py_ssize_t k = table.shape[0]
    result = np.empty(k)
    cdef double[::1] out = result, room = np.empty(k * k)
    write_stationary(&out[0], &table[0, 0], k, &room[0])
    return result


cdef void write_stationary(double* out, const double* table, Py_ssize_t k,
                           double* room) noexcept nogil:
    """Write π to `out`. `room` holds k² numbers."""
    cdef Py_ssize_t n, i, j
    cdef double leaving, entering
    for i in range(k * k):
        room[i] = table[i]
    for n in range(k - 1, 0, -1):
        leaving = 0
        for j in range(n):
            leaving += room[n * k + j]
        room[n * k + n] = leaving
        if leaving:
            for j in range(n):
                room[n * k + j] /= leaving
        for i in range(n):
            for j in range(n):
                room[i * k + j] += room[i * k + n] * room[n * k + j]
    out[0] = 1
    for n in range(1, k):
        leaving, entering = room[n * k + n], 0
        for i in range(n):
            entering += out[i] * room[i * k + n]
        out[n] = entering / (entering + leaving) if entering else 0
        if entering:
            for i in range(n):
                out[i] *= leaving / (entering + leaving)


# With a stationary start, the M-step maximises Σ n_ab log A_ab + Σ s_b log π_b, for moves n and
# starts s. The second sum has the derivative π_a v_b by A_ab, where (I − A + 1) v = s / π. So the
# starts act as A_ab π_a (v_b − min v) more moves, and counting those too is a step uphill.

@cython.final
cdef class StationaryUpdate(DirichletUpdate):
    """The start and the moves, which are the first 1 + k rows of θ and of the counts."""

    cdef double* room

    def __init__(self, free, double least, Py_ssize_t k, extra):
        super().__init__(free, least, k, (k, k), False, extra)
        self.room = <double*>self.take((1 + k) * k, sizeof(double))

    cdef double clip(self, double* theta) except? -1 nogil:
        write_stationary(theta, &theta[self.n], self.n, self.room)
        return DirichletUpdate.clip(self, theta)

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        cdef Py_ssize_t a, b, k = self.n
        cdef const double* table = &old[k]
        cdef double* v = self.room + k * k
        cdef double lowest = INFINITY, total = 0
        for a in range(k):
            v[a] = count(counts, 0, a) / old[a] if old[a] else 0
            for b in range(k):
                self.room[a * k + b] = (a == b) - table[a * k + b] + 1
        cdef bint is_solved = solve(self.room, v, k)
        for a in range(k):
            lowest, total = min(lowest, v[a]), total + abs(v[a])
        for a in range(k):
            for b in range(k):
                new[(1 + a) * k + b] = count(counts, 1 + a, b)
                if is_solved and total < 1e200:
                    new[(1 + a) * k + b] += table[a * k + b] * old[a] * (v[b] - lowest)
        self.normalise(&new[k], table)


cdef bint solve(double* matrix, double* x, Py_ssize_t n) noexcept nogil:
    """Replace x by matrix⁻¹ x, and ruin the matrix. Returns whether no pivot vanished."""
    cdef Py_ssize_t i, j, c, best
    cdef double factor
    for c in range(n):
        best = c
        for i in range(c + 1, n):
            if abs(matrix[i * n + c]) > abs(matrix[best * n + c]):
                best = i
        if not abs(matrix[best * n + c]) > 1e-300:
            return False
        x[c], x[best] = x[best], x[c]
        for j in range(c, n):
            matrix[c * n + j], matrix[best * n + j] = matrix[best * n + j], matrix[c * n + j]
        for i in range(c + 1, n):
            factor = matrix[i * n + c] / matrix[c * n + c]
            x[i] -= factor * x[c]
            for j in range(c, n):
                matrix[i * n + j] -= factor * matrix[c * n + j]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            x[i] -= matrix[i * n + j] * x[j]
        x[i] /= matrix[i * n + i]
    return True


# λ = events / exposure, which maximises events log λ − exposure λ

@cython.final
cdef class PoissonUpdate(Update):
    """Rates of d columns, as (k, d) or if they are shared (1, d), from the counts of poisson.pxi.

    `prior` is None, or holds more events and then more exposures, each in the shape of the rates.
    """

    cdef Place rates
    cdef Py_ssize_t d, n_rows
    cdef const double* prior
    cdef double low, high
    cdef double[:, ::1] table

    def __init__(self, free, double least, tuple place, Py_ssize_t k, Py_ssize_t d, prior,
                 double low, double high):
        super().__init__(free, least, (np.empty((d, k)),))
        self.rates, self.d, self.low, self.high = as_place(place), d, low, high
        self.n_rows, self.table = k if self.rates.state else 1, self.tables[0]
        self.prior = <double*>self.hold(prior, sizeof(double))

    cdef double clip(self, double* theta) except? -1 nogil:
        cdef Py_ssize_t i, size = self.n_rows * self.d
        cdef double rate, log_prior = 0
        if not self.prior:
            return 0
        for i in range(size):
            rate = theta[self.rates.first + i]
            log_prior += self.prior[i] * (log(rate) if rate else 0) - self.prior[size + i] * rate
        return log_prior

    cdef void fill_tables(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t b, i
        for i in range(self.d):
            for b in range(self.table.shape[1]):
                self.table[i, b] = theta[at(self.rates, b, 0, i)]

    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil:
        """A rate is not lowered below `low`, as a rate of 0 would rule out every later count."""
        cdef Py_ssize_t row, b, i, entry, d = self.d
        cdef double events, exposure
        for row in range(self.n_rows):
            for i in range(d):
                events = self.prior[row * d + i] if self.prior else 0
                exposure = self.prior[(self.n_rows + row) * d + i] if self.prior else 0
                for b in range(row, row + 1 if self.rates.state else counts.k):
                    exposure += count(counts, i, b)
                    events += count(counts, d + i, b)
                entry = at(self.rates, row, 0, i)
                if self.free[entry] and exposure > self.least:
                    new[entry] = min(max(events / exposure, min(old[entry], self.low)), self.high)
