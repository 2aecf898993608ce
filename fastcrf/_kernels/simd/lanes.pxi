# These are the declarations of the C headers for few states, which explain each name.
#
# Needs simd/vector.pxi, simd/lanes.h, simd/phrases.h.

from libc.stdint cimport int16_t, uint64_t


cdef extern from "simd/lanes.h" nogil:
    cpdef enum:  # The Python that chooses among the kernels reads these too.
        MOST_IN_LANES
        MOST_IN_PRODUCTS
        MOST_IN_SEARCH
    enum:
        RESCALE_PERIOD
        LABEL_BITS
    ctypedef struct upcoming:
        const char** rows
        Py_ssize_t size
    ctypedef struct front:
        vec* message
        vec exponent
        vec removed
        vec least
        upcoming next
    ctypedef struct steps:
        const real* table
        vec* e
        vec* alpha
        vec* factors
        Py_ssize_t e_step
        Py_ssize_t alpha_step
        Py_ssize_t first
        Py_ssize_t stop
        bint in_logs

    void to_lanes(vec* out, const real** chains, Py_ssize_t n)
    void from_lanes(real** chains, const vec* x, Py_ssize_t n)
    void rows_to_lanes(vec* out, const real** rows, Py_ssize_t n, int k)
    void rows_from_lanes(real** rows, const vec* x, Py_ssize_t n, int k)
    void advance(front* at, steps s, int k)
    void advance_rows(front* at, steps s, int k)
    void retreat(front* at, steps s, vec* pairs, int k)
    vec search(front* at, vec* words, const vec* scores, const real* table, Py_ssize_t n, int k)

cdef extern from "simd/phrases.h" nogil:
    cpdef enum:
        MOST_IN_PHRASES
    enum:
        RUN_LENGTH
        MOST_RUN_STATES
    ctypedef struct block:
        const int16_t* phrases
        Py_ssize_t n
        const real* tables
        const real* transposed
        const double* removed
        real* m
        real* r
        real* least

    void search_runs(real* row, uint64_t* words, const real* tables, Py_ssize_t n, int k)
    double read_phrases(block b, int k)
    real count_phrases(real* gradients, block b, real weight, int k)

N_LANES = LANES  # for Python

cdef enum:
    CHUNK = 64  # positions of each lane, whose rows are made and used while they are in the cache


cdef inline real* in_lane(const vec* row, Py_ssize_t lane) noexcept nogil:
    """Return a row as one chain sees it: its entry b is at b LANES."""
    return <real*>row + lane


cdef inline void expect_rows(front* at, const void* array, Py_ssize_t size,
                             const int64_t* firsts) noexcept nogil:
    """Have the next steps fetch each lane's rows of an array, if there is one, from `firsts` on."""
    cdef Py_ssize_t lane
    at.next.size = size if array else 0
    for lane in range(LANES if array else 0):
        at.next.rows[lane] = <const char*>array + firsts[lane] * size
