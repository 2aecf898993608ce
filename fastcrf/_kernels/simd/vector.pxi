# These are the declarations of the C headers, which explain each name.
#
# Needs simd/vector.h, simd/products.h, simd/prefetch.h.

cimport cython
from libc.math cimport INFINITY, exp, fabs, lgamma, log, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcmp, memcpy, memset

from fastcrf._kernels.scratch cimport Scratch


cdef extern from "simd/vector.h" nogil:
    ctypedef double real  # or float: Cython leaves the choice to the header
    ctypedef struct vec:
        pass
    enum:
        LANES
        REAL_BITS
        EXPONENTIALS_AT_ONCE

    vec splat(real x)
    vec load(const real* p)
    vec load_first(const real* p, Py_ssize_t n, vec rest)
    void store(real* p, vec x)
    void store_first(real* p, Py_ssize_t n, vec x)
    void store_labels(uint16_t* p, vec x)
    vec add(vec x, vec y)
    vec sub(vec x, vec y)
    vec mul(vec x, vec y)
    vec mul_add(vec x, vec y, vec z)
    vec divide(vec x, vec y)
    vec larger(vec x, vec y)
    vec smaller(vec x, vec y)
    vec if_above(vec x, vec y, vec yes, vec no)
    vec keep(vec x, unsigned bits)
    vec magnitude(vec x)
    vec shrink(vec x, vec threshold)
    vec exponential(vec x)
    void exponentials(vec* out, const vec* x, int count)
    vec from_exponent(vec x)
    vec logarithm(vec x)
    bint any_below(vec x, vec y)
    real sum_lanes(vec x)
    real max_lanes(vec x)
    unsigned flush_subnormals()
    void restore_subnormals(unsigned mode)

cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)

cdef extern from "simd/products.h" nogil:
    ctypedef struct strided:
        const real* first
        Py_ssize_t row
        Py_ssize_t step
        const Py_ssize_t* picks
    ctypedef struct matrix:
        const real* first
        Py_ssize_t depth
        Py_ssize_t width
        bint packed
    ctypedef struct selection:
        const int32_t* rows
        const double* values
        Py_ssize_t n
        Py_ssize_t ahead
    ctypedef struct pattern:
        const uint16_t* bits
        Py_ssize_t words
    ctypedef struct profile:
        const real* of
        Py_ssize_t last

    void pack(real* out, const real* source, Py_ssize_t row, Py_ssize_t step, Py_ssize_t k,
              Py_ssize_t width, real filler)
    void multiply(real* out, strided x, matrix m, Py_ssize_t n, bint accumulate)
    vec multiply_narrow(vec x, const real* table, Py_ssize_t depth)
    void max_plus(real* out, uint16_t* back, const real* x, matrix m, const real* scores)
    vec max_plus_narrow(uint16_t* back, vec x, const real* table, Py_ssize_t depth)
    void max_plus_values(real* out, real* best, const real* x, matrix m, const real* scores)
    void gather(real* out, const real* table, selection s, const real* thresholds, Py_ssize_t width)
    void scatter(real* table, pattern p, selection s, const real* x, const real* sizes, bint square,
                 Py_ssize_t width)
    unsigned pattern_at(pattern p, Py_ssize_t row, size_t column)
    real profile_at(profile p, Py_ssize_t index)


cpdef Py_ssize_t padded(Py_ssize_t k) noexcept nogil:
    """Return the width of a row of k labels, which is a whole number of vectors."""
    return (k + LANES - 1) // LANES * LANES
