cimport cython

from fastcrf._kernels.scratch cimport Scratch


ctypedef struct Table:
    int kind  # a `Kind`
    Py_ssize_t first
    Py_ssize_t rows
    Py_ssize_t columns
    const double* all_units  # a row for each series
    const double* units      # that of the current run
    double low
    double high


@cython.final
cdef class Extrapolation(Scratch):
    cdef Table* tables
    cdef Py_ssize_t n_tables, size
    cdef double* totals
    cdef double length, longest  # s of the last guess, and the most that the next may have

    cdef void begin(self, Py_ssize_t series) noexcept nogil
    cdef bint guess(self, double* out, const double** thetas) noexcept nogil
    cdef void learn(self, bint succeeded) noexcept nogil
    cdef double best_length(self, const double* first, const double* second,
                            const double* third) noexcept nogil
    cdef void extend(self, Table* table, const double* first, const double* second,
                     const double* third, double s, double* out) noexcept nogil
    cdef void normalise(self, Table* table, double* values, const double* second,
                        const double* third) noexcept nogil
