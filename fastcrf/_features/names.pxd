cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef extern from "Python.h" nogil:
    bint is_exactly_str "PyUnicode_CheckExact"(PyObject* text)
    bint is_plain_ascii "PyUnicode_IS_COMPACT_ASCII"(PyObject* text)
    const char* ascii_of "(const char*)PyUnicode_DATA"(PyObject* text)
    Py_ssize_t length_of "PyUnicode_GET_LENGTH"(PyObject* text)


cdef extern from *:
    const bint FREE_THREADED "CYTHON_COMPILING_IN_CPYTHON_FREETHREADING"


cdef inline list steady(list values):
    """Return a user's list in a form whose elements may be borrowed, and so not counted.

    Without a GIL, another thread could free them meanwhile, so that takes a copy.
    """
    return values.copy() if FREE_THREADED else values


ctypedef struct Name:  # the head of a record; its bytes follow, padded with zeros to whole words
    uint32_t size
    int32_t number


cdef inline Py_ssize_t words_for(Py_ssize_t size) noexcept nogil:
    """Count the words of a record, including its head."""
    return 2 + (size >> 3)


cdef class Names:
    cdef uint64_t* words
    cdef Py_ssize_t used, room
    cdef readonly Py_ssize_t count
    cdef char apart[64]  # so that threads which fill two of these share no cache line
    cdef int reserve(self, Py_ssize_t n_words) except -1 nogil
    cdef Names since(self, Py_ssize_t at)


cdef inline int append(Names names, const char* prefix, Py_ssize_t prefix_size, const char* text,
                       Py_ssize_t size) except -1:
    """Add the name prefix + text."""
    cdef Py_ssize_t n_words = words_for(prefix_size + size)
    if names.used + n_words > names.room:
        names.reserve(n_words)
    cdef uint64_t* record = names.words + names.used
    record[n_words - 1] = 0
    (<Name*>record)[0] = Name(<uint32_t>(prefix_size + size), <int32_t>names.count)
    if prefix_size:
        memcpy(record + 1, prefix, prefix_size)
    memcpy(<char*>(record + 1) + prefix_size, text, size)
    names.used += n_words
    names.count += 1
    return 0


cdef inline Py_ssize_t list_places(int32_t* out, Names names) noexcept:
    """Write the word at which each name's bytes begin, and return the most words in a record."""
    cdef Py_ssize_t i, n_words, at = 0, longest = 0
    for i in range(names.count):
        out[i], n_words = <int32_t>(at + 1), words_for((<Name*>(names.words + at)).size)
        at, longest = at + n_words, max(longest, n_words)
    return longest


@cython.final
cdef class Vocabulary:
    cdef readonly Names names
    cdef uint64_t[::1] slots  # open addressing, at most half full
    cdef int write_numbers(self, Names names, int32_t* out, bint adds,
                           bint by_place) except -1 nogil
    cdef grow(self)
    cdef const uint64_t* record_in(self, uint64_t slot) noexcept nogil
    cdef const uint64_t* record_or(self, uint64_t slot, const uint64_t* own) noexcept nogil
    cdef int32_t answer(self, uint64_t* slot, const uint64_t* record, uint64_t code, bint adds,
                        bint by_place) except -2 nogil
    cdef size_t probe(self, uint64_t code, size_t i) noexcept nogil
    cdef uint64_t* find(self, const uint64_t* record, uint64_t code, size_t i) noexcept nogil
    cdef const uint64_t* number_some(self, const uint64_t* record, Py_ssize_t n, int32_t* out,
                                     bint adds, bint by_place) except NULL nogil
