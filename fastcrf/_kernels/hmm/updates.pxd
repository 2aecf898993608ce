from fastcrf._kernels.scratch cimport Scratch


# Rows of statistics, `width` apart, with a column for each of k states.
ctypedef struct Counts:
    const double* first
    Py_ssize_t width
    Py_ssize_t k


cdef inline double count(Counts counts, Py_ssize_t row, Py_ssize_t b) noexcept nogil:
    return counts.first[row * counts.width + b]


cdef class Update(Scratch):
    cdef readonly tuple tables
    cdef public bint met_floor
    cdef const unsigned char* free
    cdef double least  # the mass below which a state keeps its parameters

    cdef void select(self, Py_ssize_t series) noexcept nogil
    cdef double clip(self, double* theta) except? -1 nogil
    cdef void fill_tables(self, const double* theta) noexcept nogil
    cdef int step(self, double* new, const double* old, Counts counts) except -1 nogil


cdef class DirichletUpdate(Update):
    cdef Py_ssize_t first, m, n, first_count, count_step
    cdef bint by_columns, learns
    cdef const double* extra
    cdef double* totals
    cdef double* shares
    cdef double* table  # the two `tables` of an update that has any, and their number of states
    cdef double* log_table
    cdef Py_ssize_t k

    cdef void normalise(self, double* table, const double* old) noexcept nogil


# Entry (state, mix, column) of a parameter is θ[first + each of those times its stride]. Along an
# axis that shares one value, the stride is 0.
ctypedef struct Place:
    Py_ssize_t first
    Py_ssize_t state
    Py_ssize_t mix
    Py_ssize_t column


cdef inline Py_ssize_t at(Place place, Py_ssize_t b, Py_ssize_t mix, Py_ssize_t i) noexcept nogil:
    return place.first + b * place.state + mix * place.mix + i * place.column


cdef inline Place as_place(tuple strides):
    return Place(strides[0], strides[1], strides[2], strides[3])


cdef inline Py_ssize_t lower(Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Return the place of entry (i, j ≤ i) in a packed triangle."""
    return i * (i + 1) // 2 + j


cdef bint solve(double* matrix, double* x, Py_ssize_t n) noexcept nogil
