from libc.stdint cimport int32_t, int64_t

from fastcrf._kernels.linear.design cimport Design, Entries
from fastcrf._kernels.scratch cimport Scratch


cdef class Batches(Scratch):
    cdef readonly Design design
    cdef readonly Py_ssize_t count, longest, frequent_rows, frequent_pairs
    cdef readonly double gain
    cdef const int64_t* bounds  # batch i is the sequences from bounds[i] to bounds[i + 1]
    cdef Entries tables         # per batch, the transition tables that it touches
    cdef int64_t* groups        # per batch, its range of `repeats`
    cdef Entries repeats        # per repeated row, the positions in the batch that have it
    cdef float* loads           # per position
    cdef void list_tables(self, int32_t* seen_in) noexcept nogil
    cdef void group_rows(self, Py_ssize_t batch, int32_t* tally, int64_t* cursor) noexcept nogil
    cdef void weigh_pairs(self, Py_ssize_t batch, const int32_t* gold,
                          int32_t* tally) noexcept nogil
