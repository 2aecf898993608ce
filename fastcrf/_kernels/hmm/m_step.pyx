"""The steps of EM on small arrays, where NumPy's overhead would be most of an iteration."""

from libc.math cimport INFINITY, log

import numpy as np


def logs(probabilities):
    """With no warning at 0."""
    result = probabilities.copy()
    cdef double[::1] flat = result.ravel()
    cdef Py_ssize_t i
    for i in range(flat.shape[0]):
        flat[i] = log(flat[i]) if flat[i] else -INFINITY
    return result


cdef Table table_of(const double[:, :] array) noexcept:
    if array is None:
        return Table(NULL, 0, 0)
    cdef Py_ssize_t size = sizeof(double)
    return Table(&array[0, 0], array.strides[0] // size, array.strides[1] // size)


def dirichlet_mode(const double[:, :] counts, const double[:, :] old, const double[:, :] extra,
                   double least, bint keep_zeros, bint columns):
    cdef Py_ssize_t m = counts.shape[0], n = counts.shape[1]
    result = np.empty((m, n))
    cdef double[:, ::1] out = result
    cdef double[::1] totals = np.empty(n if columns else m)
    write_dirichlet_mode(&out[0, 0], m, n, table_of(counts), table_of(old), table_of(extra), least,
                         keep_zeros, columns, &totals[0])
    return result


def poisson_rates(const double[:, :] counts, const double[:, :] old, double least, double low,
                  double high):
    cdef Py_ssize_t k = old.shape[0], d = old.shape[1]
    result = np.empty((k, d))
    cdef double[:, ::1] out = result
    write_poisson_rates(&out[0, 0], k, d, table_of(counts), table_of(old), least, low, high)
    return result
