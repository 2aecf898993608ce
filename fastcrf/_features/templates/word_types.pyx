"""Number the distinct tokens of a column, and apply the macros' functions to each just once."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.stdint cimport int32_t, int64_t

from fastcrf._features.names cimport Names, Vocabulary, list_places
from fastcrf._features.templates.spelling cimport Function
from fastcrf._kernels.scratch cimport Scratch

import numpy as np

from fastcrf._core.limits import MAX_INDEX


@cython.final
cdef class WordTypes(Scratch):
    """The distinct tokens that a `Column` has had, each with its text in the `kept` views.

    The first types are the paddings: `reach` before the start, and then as many after the end.
    """

    def __init__(self, column, list kept):
        self.tokens, self.texts, self.spellings = Vocabulary(), Vocabulary(), bytearray()
        self.steps, self.kept, self.n_cells = column.steps, kept, len(column.cells)
        self.cells = <Cell*>self.hold(np.array(column.cells, np.int32), sizeof(int32_t))
        self.add(column.paddings)
        self.reach = self.count // 2

    @property
    def nbytes(self) -> int:
        return self.tokens.nbytes + self.texts.nbytes + len(self.spellings)

    def read(self, Names tokens not None, offsets) -> Ints:
        """Find the type that each cell reads at each position, as (cells, positions)."""
        cdef Scratch call = Scratch()
        cdef Py_ssize_t i, n = tokens.count, known = self.tokens.names.used
        cdef Py_ssize_t n_sequences = len(offsets) - 1
        cdef const int64_t* bounds = <int64_t*>call.hold(offsets, sizeof(int64_t))
        cdef int32_t* own = <int32_t*>call.take(n, sizeof(int32_t))
        types = np.empty((self.n_cells, n), np.int32)
        cdef int32_t* out = <int32_t*>call.hold(types, sizeof(int32_t))
        with nogil:
            self.tokens.write_numbers(tokens, own, True, False)
            for i in range(self.n_cells):
                fill_cell(out + i * n, own, bounds, n_sequences, self.cells[i], self.reach)
        if self.tokens.names.used > known:
            views = [self.tokens.names.since(known)]
            for function, source in self.steps:
                views.append((<Function>function).map(views[source]))
            self.add(views)
        return types

    cdef add(self, list views):
        """Add the types that have these texts."""
        cdef Py_ssize_t slot, i, n = (<Names>views[0]).count, n_kept = len(self.kept)
        cdef Scratch call = Scratch()
        cdef int32_t* places = <int32_t*>call.take(n, sizeof(int32_t))
        cdef Names names
        for names in views:
            if self.texts.names.used + (n_kept + 1) * names.used > MAX_INDEX:
                raise MemoryError("a sequence has too much text; cut it into shorter ones")
            self.longest = max(self.longest, list_places(places, names))
        PyByteArray_Resize(self.spellings, (self.count + n) * n_kept * sizeof(int32_t))
        cdef int32_t* out = <int32_t*>PyByteArray_AS_STRING(self.spellings) + self.count * n_kept
        for slot in range(n_kept):
            self.texts.write_numbers(<Names>views[self.kept[slot]], places, True, True)
            for i in range(n):
                out[i * n_kept + slot] = places[i]
        self.count, self.new = self.count + n, views


cdef inline int32_t type_at(const int32_t* tokens, Py_ssize_t at, Py_ssize_t low, Py_ssize_t high,
                            Py_ssize_t reach) noexcept nogil:
    """Return the type of the token or padding at position `at` of the sequence low to high."""
    if at < low:
        return <int32_t>max(reach + at - low, 0)
    if at >= high:
        return <int32_t>(reach + min(at - high, reach - 1))
    return <int32_t>(2 * reach + tokens[at])


cdef void fill_cell(int32_t* out, const int32_t* tokens, const int64_t* bounds,
                    Py_ssize_t n_sequences, Cell cell, Py_ssize_t reach) noexcept nogil:
    """Write the type that a cell reads at each position."""
    cdef Py_ssize_t s, j, low, high, row = cell.row, n = bounds[n_sequences]
    for j in range(max(-row, 0), min(n - row, n)):  # as if all were one sequence
        out[j] = <int32_t>(2 * reach) + tokens[j + row]
    for s in range(n_sequences):
        low, high = bounds[s], bounds[s + 1]
        if cell.is_absolute:
            for j in range(low, high):
                out[j] = type_at(tokens, high + row if row < 0 else low + row - 1, low, high, reach)
        elif row < 0:
            for j in range(low, min(low - row, high)):
                out[j] = type_at(tokens, j + row, low, high, reach)
        else:
            for j in range(max(high - row, low), high):
                out[j] = type_at(tokens, j + row, low, high, reach)
