from fastcrf._features.names cimport Names


cdef class Function:
    cpdef Names map(self, Names names)
    cdef int apply(self, Names out, const char* text, Py_ssize_t size) except -1
