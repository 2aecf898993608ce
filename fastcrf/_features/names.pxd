from libc.stdint cimport int32_t, uint32_t, uint64_t


ctypedef struct Name:  # the head of a record; its bytes follow, padded with zeros to whole words
    uint32_t size
    int32_t number


cdef inline Py_ssize_t words_for(Py_ssize_t size) noexcept nogil:
    """The length of a record, head included."""
    return 2 + (size >> 3)


cdef class Names:
    cdef uint64_t* words
    cdef Py_ssize_t used, room
    cdef readonly Py_ssize_t count
    cdef int reserve(self, Py_ssize_t n_words) except -1 nogil
    cdef int add(self, const char* prefix, Py_ssize_t prefix_size, const char* text,
                 Py_ssize_t size) except -1
