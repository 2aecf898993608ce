"""Memory that lives as long as the kernel object that asked for it."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memset

import numpy as np

cdef enum:
    CACHE_LINE = 64
    HUGE_PAGES_FROM = 1 << 22


cdef class Scratch:
    def __cinit__(self):
        self.owned = []

    cdef void* take(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        """Room for `count` items of `size` bytes, starting on a cache line."""
        cdef Py_ssize_t n_bytes = count * size + CACHE_LINE
        cdef char* first
        if n_bytes >= HUGE_PAGES_FROM:  # NumPy asks the system for them, which spares page faults
            first = <char*>self.hold(np.empty(n_bytes, np.uint8), 1)
        else:
            block = PyBytes_FromStringAndSize(NULL, n_bytes)
            self.owned.append(block)
            first = PyBytes_AS_STRING(block)
        return first + (-<size_t>first) % CACHE_LINE

    cdef void* zeros(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        return memset(self.take(count, size), 0, count * size)

    cdef void* hold(self, object array, Py_ssize_t size) except? NULL:
        """The data of a contiguous array of `size`-byte items, kept alive; NULL for None."""
        cdef Py_buffer view
        if array is None:
            return NULL
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
        cdef void* first = view.buf
        cdef Py_ssize_t found = view.itemsize
        PyBuffer_Release(&view)
        if found != size:
            raise TypeError(f"expected items of {size} bytes, not {found}")
        self.owned.append(array)
        return first
