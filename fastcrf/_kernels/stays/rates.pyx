"""The tables of a chain in continuous time, and its expected jumps and times between rows."""

# With λ the largest rate of leaving, R = I + Q / λ is a table of probabilities, and
#     P(t) = exp(Q t) = Σ_m Poisson(m; λ t) Rᵐ        P(2 t) = P(t)²
# Nothing is subtracted, so small entries keep their digits and impossible moves are exactly 0.
# Steps that have the same Q share the powers of R.
#
# The same sums, run backwards from W = ∂ log L / ∂P, give G = ∂ log L / ∂Q. The expected number of
# jumps from a to b is then Q_ab G_ab, and the expected time in a is G_aa.
#
# A state e that is entered exactly at a row has the density Σ_m P_am Q_me in place of P_ae.

cimport cython
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from fastcrf._kernels.scratch cimport Scratch

import numpy as np

cdef double LONGEST = 4  # λ t, beyond which a gap is halved
cdef double NEGLIGIBLE = 1e-16

cdef enum:
    MOST_TERMS = 34  # by which LONGESTᵐ / m! is negligible


cdef inline void add_scaled(double* out, double factor, const double* x,
                            Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += factor * x[i]


cdef inline void add_product(double* out, const double* x, bint turn_x, const double* y,
                             bint turn_y, Py_ssize_t k) noexcept nogil:
    """Add x y to `out`, with either matrix transposed if asked."""
    cdef Py_ssize_t a, b, m
    cdef double factor
    for a in range(k):
        for m in range(k):
            factor = x[m * k + a] if turn_x else x[a * k + m]
            for b in range(k if factor else 0):
                out[a * k + b] += factor * (y[b * k + m] if turn_y else y[m * k + b])


cdef inline void weighted_sum(double* out, const double* weights, const double* rows,
                              Py_ssize_t n_rows, Py_ssize_t size) noexcept nogil:
    """Write Σ_m weights[m] rows[m]. Four sums at a time stay in registers."""
    cdef Py_ssize_t m, i, first = 0
    cdef double sums[4]
    while first + 4 <= size:
        sums[0] = sums[1] = sums[2] = sums[3] = 0
        for m in range(n_rows):
            for i in range(4):
                sums[i] += weights[m] * rows[m * size + first + i]
        memcpy(out + first, sums, sizeof(sums))
        first += 4
    for i in range(first, size):
        out[i] = 0
        for m in range(n_rows):
            out[i] += weights[m] * rows[m * size + i]


@cython.final
cdef class Gaps(Scratch):
    """Steps of the lengths `gaps`, of which step i has the rates `rates[groups[i]]`.

    `order` sorts them by group and then by gap. The diagonals of the rates are not read. The states
    that are `exact` can be entered only by a step that is `recorded`.
    """

    cdef const double[:, :, ::1] rates
    cdef const double[::1] gaps
    cdef const int64_t[::1] groups, order
    cdef const uint8_t[::1] recorded, exact
    cdef Py_ssize_t k, size, n_powers, n_terms, n_halvings
    cdef const double* q  # the rates of the group at hand
    cdef double fastest   # their λ
    cdef double* powers   # of R
    cdef double* by_powers  # ∂ log L / ∂Rᵐ
    cdef double* weights  # of the powers, in the step at hand
    cdef double* inverses  # 1 / (m + 1)
    cdef double* doubled  # P of its shortest gap, of twice that, and so on
    cdef double* table
    cdef double* by_table
    cdef double* spare

    def __init__(self, rates, groups, gaps, order, recorded, exact):
        self.rates, self.groups, self.gaps, self.order = rates, groups, gaps, order
        self.recorded, self.exact, self.k = recorded, exact, len(exact)
        self.size = self.k * self.k
        most = self.k * float(rates.max(initial=0)) * float(gaps.max(initial=0))  # of any λ t
        n_halvings = 1 + int(min(most, 1e300)).bit_length()
        self.powers = <double*>self.take((MOST_TERMS + self.k) * self.size, sizeof(double))
        self.by_powers = <double*>self.zeros((MOST_TERMS + self.k) * self.size, sizeof(double))
        self.weights = <double*>self.take(MOST_TERMS + self.k + 1, sizeof(double))
        self.inverses = <double*>self.hold(1 / np.arange(1, MOST_TERMS + self.k), sizeof(double))
        self.doubled = <double*>self.take((1 + n_halvings) * self.size, sizeof(double))
        self.table = <double*>self.take(3 * self.size, sizeof(double))
        self.by_table, self.spare = self.table + self.size, self.table + 2 * self.size

    def log_tables(self) -> Floats:
        """Return the logs of each step's table."""
        result = np.empty((self.order.shape[0], self.k, self.k))
        cdef double* out = <double*>self.hold(result, sizeof(double))
        cdef Py_ssize_t i, c
        with nogil:
            for i in range(self.order.shape[0]):
                if not self.repeats(i):
                    self.fill_table(i)
                    for c in range(self.size):
                        self.spare[c] = log(self.table[c]) if self.table[c] else -INFINITY
                memcpy(out + self.order[i] * self.size, self.spare, self.size * sizeof(double))
        return result

    def counts(self, const double[:, :, ::1] pairs) -> Floats:
        """Return each group's expected jumps, with the expected times on the diagonal.

        `pairs` holds the posteriors of the states at both ends of each step.
        """
        result = np.zeros((self.rates.shape[0], self.k, self.k))
        cdef double* out = <double*>self.hold(result, sizeof(double))
        cdef Py_ssize_t i, group, n = self.order.shape[0]
        with nogil:
            for i in range(n):
                group = self.groups[self.order[i]]
                if not self.repeats(i):
                    self.fill_table(i)
                    self.clear(self.by_table)
                add_scaled(self.by_table, 1, &pairs[self.order[i], 0, 0], self.size)
                if i + 1 == n or not self.repeats(i + 1):
                    self.count_step(out + group * self.size)
                if i + 1 == n or self.groups[self.order[i + 1]] != group:
                    self.count_group(out + group * self.size)
        return result

    cdef inline void clear(self, double* matrix) noexcept nogil:
        memset(matrix, 0, self.size * sizeof(double))

    cdef inline bint repeats(self, Py_ssize_t i) noexcept nogil:
        """Return whether the i-th step in order has the table of the one before."""
        cdef Py_ssize_t step = self.order[i], last = self.order[max(i - 1, 0)]
        return (i > 0 and self.gaps[step] == self.gaps[last]
                and self.groups[step] == self.groups[last]
                and self.recorded[step] == self.recorded[last])

    cdef void begin_group(self, Py_ssize_t group) noexcept nogil:
        """Write λ, and the powers R⁰ and R¹."""
        cdef Py_ssize_t a, b, k = self.k
        cdef double* leaving = self.spare
        self.q, self.fastest, self.n_powers = &self.rates[group, 0, 0], 1e-100, 2
        for a in range(k):
            leaving[a] = 0
            for b in range(k):
                leaving[a] += self.q[a * k + b] if a != b else 0
            self.fastest = max(self.fastest, leaving[a])
        for a in range(k):
            for b in range(k):
                self.powers[a * k + b] = a == b
                self.powers[self.size + a * k + b] = self.q[a * k + b] / self.fastest
            self.powers[self.size + a * k + a] = 1 - leaving[a] / self.fastest

    cdef void sum_powers(self, double x) noexcept nogil:
        """Write P for λ t = x. An entry may take k − 1 jumps, so that many more terms are added."""
        cdef Py_ssize_t m, size = self.size
        cdef double* power
        cdef double* weights = self.weights
        weights[0], m = exp(-x), 0
        while weights[m] > NEGLIGIBLE * weights[0]:
            weights[m + 1] = weights[m] * (x * self.inverses[m])
            m += 1
        self.n_terms = m + max(self.k - 1, 1)
        for m in range(m, self.n_terms):
            weights[m + 1] = weights[m] * (x * self.inverses[m])
        while self.n_powers < self.n_terms:
            power = self.powers + self.n_powers * size
            self.clear(power)
            add_product(power, power - size, False, self.powers + size, False, self.k)
            self.n_powers += 1
        weighted_sum(self.doubled, weights, self.powers, self.n_terms, size)

    cdef void square(self, double* out, const double* table) noexcept nogil:
        """The rows are normalised, or their rounding errors would double each time."""
        cdef Py_ssize_t a, b, k = self.k
        cdef double total
        self.clear(out)
        add_product(out, table, False, table, False, k)
        for a in range(k):
            total = 0
            for b in range(k):
                total += out[a * k + b]
            for b in range(k):
                out[a * k + b] /= total

    cdef void fill_table(self, Py_ssize_t i) noexcept nogil:
        """Write the table of the i-th step in order."""
        cdef Py_ssize_t a, e, m, k = self.k, step = self.order[i]
        if i == 0 or self.groups[step] != self.groups[self.order[i - 1]]:
            self.begin_group(self.groups[step])
        cdef double x = min(self.fastest * self.gaps[step], 1e300)
        cdef double* p = self.doubled
        self.n_halvings = 0
        while x > LONGEST:
            x, self.n_halvings = x / 2, self.n_halvings + 1
        self.sum_powers(x)
        for _ in range(self.n_halvings):
            self.square(p + self.size, p)
            p += self.size
        memcpy(self.table, p, self.size * sizeof(double))
        for e in range(k):
            for a in range(k if self.exact[e] else 0):
                self.table[a * k + e] = a == e
                for m in range(k if self.recorded[step] else 0):
                    self.table[a * k + e] += p[a * k + m] * self.q[m * k + e] if m != e else 0

    cdef void count_step(self, double* by_rates) noexcept nogil:
        """Carry the posteriors in `by_table` back to the powers, and to the exact states' rates."""
        cdef Py_ssize_t a, e, m, k = self.k, size = self.size
        cdef double* w = self.by_table
        cdef double* p = self.doubled + self.n_halvings * size
        cdef double entered, slowest = 1 / self.fastest
        for a in range(size):
            w[a] = w[a] / self.table[a] if w[a] and self.table[a] > 1e-300 else 0
        for e in range(k):
            for a in range(k if self.exact[e] else 0):
                entered, w[a * k + e] = w[a * k + e], 0
                for m in range(k):
                    if not self.exact[m]:
                        w[a * k + m] += entered * self.q[m * k + e]
                        by_rates[m * k + e] += entered * p[a * k + m]
        for _ in range(self.n_halvings):
            p -= size
            memcpy(self.spare, w, size * sizeof(double))
            self.clear(w)
            add_product(w, self.spare, False, p, True, k)
            add_product(w, p, True, self.spare, False, k)
        for a in range(size):  # where states are observed, few entries have any posterior
            entered = w[a] * slowest
            for m in range(1, self.n_terms if entered else 0):
                self.by_powers[m * size + a] += entered * self.weights[m]

    cdef void count_group(self, double* by_rates) noexcept nogil:
        """Carry the powers' derivatives back to the rates, and turn those into counts."""
        cdef Py_ssize_t a, b, m, k = self.k, size = self.size
        cdef double* own
        for m in range(self.n_powers - 1, 0, -1):
            own = self.by_powers + m * size
            add_product(by_rates, self.powers + (m - 1) * size, True, own, False, k)
            if m > 1:
                add_product(own - size, own, False, self.powers + size, True, k)
            self.clear(own)
        for a in range(k):
            for b in range(k):
                by_rates[a * k + b] *= self.q[a * k + b] if a != b else 1
