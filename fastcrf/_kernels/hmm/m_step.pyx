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


# p_i = max(count_i + extra_i, 0) / their sum, which maximises Σ (count_i + extra_i) log p_i

def dirichlet_mode(const double[:, :] counts, const double[:, :] old, const double[:, :] extra,
                   double least, bint keep_zeros, bint columns):
    """For each row, or each column. One whose sum is at most `least` stays as in `old`."""
    cdef Py_ssize_t i, j, m = counts.shape[0], n = counts.shape[1]
    result = np.empty((m, n))
    cdef double[:, ::1] out = result
    cdef double[::1] totals = np.zeros(n if columns else m)
    cdef bint flat = extra is None
    cdef double total
    for i in range(m):
        for j in range(n):
            if flat:
                out[i, j] = counts[i, j]
            elif keep_zeros and old[i, j] == 0:
                out[i, j] = 0
            else:
                out[i, j] = max(counts[i, j] + extra[i, j], 0)
            totals[j if columns else i] += out[i, j]
    for i in range(m):
        for j in range(n):
            total = totals[j if columns else i]
            out[i, j] = out[i, j] / total if total > least else old[i, j]
    return result


# λ = events / exposure, which maximises events log λ − exposure λ

def poisson_rates(const double[:, :] counts, const double[:, :] old, double least, double low,
                  double high):
    """From rows of exposures and then of events, rates from `low` (or the old rate) to `high`."""
    cdef Py_ssize_t b, i, k = old.shape[0], d = old.shape[1]
    result = np.empty((k, d))
    cdef double[:, ::1] out = result
    cdef double rate
    for b in range(k):
        for i in range(d):
            rate = counts[d + i, b] / counts[i, b] if counts[i, b] > least else old[b, i]
            out[b, i] = min(max(rate, min(old[b, i], low)), high)
    return result
