from cpython.object cimport PyObject


cdef extern from "Python.h" nogil:  # on these types, each of them only reads memory
    bint is_list "PyList_CheckExact"(PyObject* value)
    bint is_tuple "PyTuple_CheckExact"(PyObject* value)
    bint is_dict "PyDict_CheckExact"(PyObject* value)
    Py_ssize_t size_of "Py_SIZE"(PyObject* sequence)
    PyObject** elements_of "PySequence_Fast_ITEMS"(PyObject* sequence)
    bint next_entry "PyDict_Next"(PyObject* item, Py_ssize_t* i, PyObject** key, PyObject** value)


cdef enum:
    WAVE = 16  # items fetched together, since reading mostly waits for memory


cdef void prefetch_items(PyObject** items, Py_ssize_t count) noexcept nogil
