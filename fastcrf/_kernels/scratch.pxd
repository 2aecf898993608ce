cdef class Scratch:
    cdef list owned
    cdef void* take(self, Py_ssize_t count, Py_ssize_t size) except NULL
    cdef void* zeros(self, Py_ssize_t count, Py_ssize_t size) except NULL
    cdef void* hold(self, object array, Py_ssize_t size) except? NULL
