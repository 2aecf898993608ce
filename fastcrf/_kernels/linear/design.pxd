from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from fastcrf._kernels.scratch cimport Scratch


cdef enum:
    LOOK_AHEAD = 32  # entries; lists of targets have this many more, for prefetching


ctypedef struct Cell:  # the score that a pair adds to
    uint16_t label
    uint16_t position  # modulo 2¹⁶


ctypedef struct Place:  # where an attribute's weights are
    int32_t first       # its row, or its first pair
    int32_t pairs       # how many pairs; -1 if it has a row


ctypedef struct Entries:  # sparse rows, one per position
    int64_t* starts
    int32_t* targets
    double* values      # NULL if all are 1


cdef class Places(Scratch):
    cdef readonly Py_ssize_t k, n_rows, n_pairs, n_tables, n_dense
    cdef readonly bint local  # each step is normalised, not the whole sequence
    cdef bint has_intercept   # every position has the end row
    cdef Py_ssize_t start_row, end_row, dense_row, words
    cdef const Place* of
    cdef const uint16_t* pair_labels
    cdef const uint16_t* bits
    cdef const int32_t* tables
    cdef const int32_t* dense_tables
    cdef const uint8_t* forbidden


cdef class Design(Scratch):
    cdef readonly Places places
    cdef readonly Py_ssize_t n_sequences, n_positions, longest
    cdef const int64_t* offsets
    cdef const double* dense
    cdef Entries attributes, rows, pairs, edges
    cdef Cell* cells  # of each pair entry
    cdef bint boundaries
    cdef const int32_t* codes     # with `sets`, the `AllowedLabels` of each position
    cdef const uint8_t* sets
    cdef const int32_t* previous  # the gold labels, if they are given to a local model
    cdef readonly bint separate   # whether each position then stands alone
    cdef void walk(self, Py_ssize_t first, Py_ssize_t stop, bint writes) noexcept nogil
