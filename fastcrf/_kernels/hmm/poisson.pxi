# Independent Poisson counts:
#     log p(x | b) = Σ_i [x_i log λ_ib − λ_ib − log x_i!], over the columns i that are not NaN
#     counts = Σ_j γ_j for each column, and then Σ_j γ_j x_ji
#
# Needs hmm/emissions.pxi.

from libc.math cimport floor


@cython.final
cdef class PoissonEmissions(Emissions):
    cdef const real* values
    cdef const real* constants  # −Σ_i log x_i!
    cdef const real* given      # the rates, as [column, state]
    cdef real* rates
    cdef real* log_rates
    cdef Py_ssize_t d, skipped

    def __init__(self, values, constants, rates):
        self.d = values.shape[1]
        super().__init__(rates.shape[1], 2 * self.d)
        self.values = <real*>self.hold(values, sizeof(real))
        self.constants = <real*>self.hold(constants, sizeof(real))
        self.rates = <real*>self.zeros(self.d * self.width, sizeof(real))
        self.log_rates = <real*>self.zeros(self.d * self.width, sizeof(real))
        self.given = <real*>self.hold(rates, sizeof(real))
        self.reload()

    cdef void reload(self) noexcept nogil:
        cdef Py_ssize_t i, b
        for i in range(self.d):
            for b in range(self.k):
                self.rates[i * self.width + b] = self.given[i * self.k + b]
                self.log_rates[i * self.width + b] = log(self.rates[i * self.width + b])

    cdef void skip(self, Py_ssize_t rows) noexcept nogil:
        self.values += (rows - self.skipped) * self.d
        self.constants, self.skipped = self.constants + (rows - self.skipped), rows

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j, d = self.d, width = self.width
        cdef real x
        for j in range(first, first + n):
            fill(out, self.constants[j], width)
            for i in range(d):
                x = self.values[j * d + i]
                if x > 0:  # or a rate of 0 would give NaN
                    add_scaled(out, x, self.log_rates + i * width, width)
                if x == x:
                    add_scaled(out, -1, self.rates + i * width, width)
            pad(out, out, self.k, -INFINITY)
            out += width

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j, d = self.d, width = self.width
        cdef real x
        for j in range(n):
            for i in range(d):
                x = self.values[(first + j) * d + i]
                if x == x:
                    add_scaled(counts + i * width, 1, posteriors + j * width, width)
                    add_scaled(counts + (d + i) * width, x, posteriors + j * width, width)


def poisson_constants(const real[:, ::1] values, real[::1] out) -> bool:
    """Write −Σ_i log x_i! for each row. Returns whether no count has a fraction."""
    cdef Py_ssize_t i, j
    cdef bint are_whole = True
    with nogil:
        for j in range(values.shape[0]):
            out[j] = 0
            for i in range(values.shape[1]):
                if values[j, i] > 1:
                    out[j] -= lgamma(values[j, i] + 1)
                if floor(values[j, i]) < values[j, i]:
                    are_whole = False
    return are_whole
