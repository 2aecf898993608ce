# Observations that are rows of a short list of distinct ones, whose log densities are given:
#     log p(x_j | b) = logs[code_j, b]        counts[c] = Σ_{j: code_j = c} γ_j
#
# Needs hmm/emissions.pxi.

import numpy as np


@cython.final
cdef class PatternEmissions(Emissions):
    cdef const int32_t* codes
    cdef real* logs
    cdef real* scaled  # exp(logs), each row over its largest
    cdef real* tops    # the logs of those

    def __init__(self, codes, logs):
        cdef Py_ssize_t c, n = logs.shape[0]
        super().__init__(logs.shape[1], n)
        self.codes = <int32_t*>self.hold(codes, sizeof(int32_t))
        self.logs = self.padded_copy(logs, -INFINITY)
        self.scaled = self.padded_copy(logs, -INFINITY)
        self.tops = <real*>self.take(n, sizeof(real))
        for c in range(n):
            self.tops[c] = subtract_max(self.scaled + c * self.width, self.width)
        exponentiate(self.scaled, self.scaled, 0, n * self.width)

    cdef void look_up(self, real* out, const real* table, Py_ssize_t first,
                      Py_ssize_t n) noexcept nogil:
        cdef const int32_t* codes = self.codes + first
        cdef Py_ssize_t j, v, step = vectors(self.width)
        for j in range(n):
            for v in range(step):
                (<vec*>out)[j * step + v] = (<vec*>table)[codes[j] * step + v]

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        self.look_up(out, self.logs, first, n)

    cdef double likelihoods(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j
        cdef double removed = 0
        if self.allowed:  # the likeliest state may be forbidden
            return Emissions.likelihoods(self, out, first, n)
        self.look_up(out, self.scaled, first, n)
        for j in range(first, first + n):
            removed += self.tops[self.codes[j]]
        return removed

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, width = self.width
        for j in range(n):
            add_scaled(counts + self.codes[first + j] * width, 1, posteriors + j * width, width)


def emission_counts(Emissions emissions, posteriors) -> Floats:
    """The statistics of all positions, from (n, k) posteriors that were computed elsewhere."""
    cdef Scratch scratch = Scratch()
    cdef Py_ssize_t i, k = emissions.k, width = emissions.width, n = len(posteriors)
    cdef const real* source = <real*>scratch.hold(posteriors, sizeof(real))
    cdef real* rows = <real*>scratch.take(n * width, sizeof(real))
    cdef real* counts = <real*>scratch.zeros(emissions.n_counts * width, sizeof(real))
    result = np.empty((emissions.n_counts, k))
    cdef real* out = <real*>scratch.hold(result, sizeof(real))
    with nogil:
        for i in range(n):
            pad(rows + i * width, source + i * k, k, 0)
        emissions.count(counts, rows, 0, n)
        for i in range(emissions.n_counts):
            unpad(out + i * k, counts + i * width, k)
    return result
