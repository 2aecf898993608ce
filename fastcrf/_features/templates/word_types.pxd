cimport cython
from libc.stdint cimport int32_t

from fastcrf._features.names cimport Vocabulary
from fastcrf._kernels.scratch cimport Scratch


ctypedef struct Cell:
    int32_t row
    int32_t is_absolute  # whether the row counts from 1 at the start, or from -1 at the end


@cython.final
cdef class WordTypes(Scratch):
    cdef readonly Py_ssize_t count  # of types, the paddings included
    cdef readonly list new          # for each view, the texts of the types that were added last
    cdef Vocabulary tokens          # numbered like the types that follow the paddings
    cdef Vocabulary texts           # the distinct texts of the kept views
    cdef bytearray spellings        # int32 (types, kept views): where each text is in `texts`
    cdef Py_ssize_t n_cells, reach
    cdef Py_ssize_t longest         # the words in the longest record of any view
    cdef list steps, kept
    cdef const Cell* cells
    cdef add(self, list views)
