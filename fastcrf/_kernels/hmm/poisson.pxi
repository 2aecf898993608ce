# Independent Poisson counts:
#     log p(x | b) = Σ_i [x_i log λ_ib − λ_ib − log x_i!], over the columns i that are not NaN
#     counts = Σ_j γ_j for each column, and then Σ_j γ_j x_ji
#
# Needs hmm/emissions.pxi.

@cython.final
cdef class PoissonEmissions(Emissions):
    cdef const real* values
    cdef const real* constants  # −Σ_i log x_i!
    cdef const real* rates
    cdef real* log_rates
    cdef Py_ssize_t d

    def __init__(self, values, constants, rates):
        cdef Py_ssize_t i
        self.d = values.shape[1]
        super().__init__(rates.shape[1], 2 * self.d)
        self.values = <real*>self.hold(values, sizeof(real))
        self.constants = <real*>self.hold(constants, sizeof(real))
        self.rates, self.log_rates = self.padded_copy(rates, 1), self.padded_copy(rates, 1)
        for i in range(self.d * self.width):
            self.log_rates[i] = log(self.rates[i])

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


def poisson_constants(const real[:, ::1] values, real[::1] out):
    """Write −Σ_i log x_i! for each row."""
    cdef Py_ssize_t i, j
    with nogil:
        for j in range(values.shape[0]):
            out[j] = 0
            for i in range(values.shape[1]):
                if values[j, i] > 1:
                    out[j] -= lgamma(values[j, i] + 1)
