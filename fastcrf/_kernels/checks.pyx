"""Checks on arrays, where NumPy's several calls or passes would be felt."""

from libc.math cimport fabs
from libc.stdint cimport int64_t, uint8_t


def copy_to_bytes(const int64_t[::1] values, uint8_t[::1] out) -> bool:
    """Copy integers, and return whether they all lie from 0 to 255."""
    cdef Py_ssize_t i
    cdef const int64_t* source = &values[0]
    cdef uint8_t* target = &out[0]
    cdef int64_t bits = 0
    with nogil:
        for i in range(values.shape[0]):
            bits |= source[i]
            target[i] = <uint8_t>source[i]
    return 0 <= bits < 256


def are_within(const double[::1] values, double low, double high) -> bool:
    """Whether all lie in this range, which NaN does not."""
    cdef Py_ssize_t i
    for i in range(values.shape[0]):
        if not low <= values[i] <= high:
            return False
    return True


def worst_total(const double[:, ::1] rows) -> float:
    """How far the sum of any row is from 1."""
    cdef Py_ssize_t a, i
    cdef double total, worst = 0
    for a in range(rows.shape[0]):
        total = 0
        for i in range(rows.shape[1]):
            total += rows[a, i]
        worst = max(worst, fabs(total - 1))
    return worst


def alike_rows(const double[:, :] rows, double tolerance) -> tuple[int, int] | None:
    """The first two rows that differ nowhere by as much as this, or None."""
    cdef Py_ssize_t a, b, i, n = rows.shape[1]
    for a in range(rows.shape[0] if n else 0):
        for b in range(a + 1, rows.shape[0]):
            i = 0
            while i < n and (rows[a, i] == rows[b, i] or fabs(rows[a, i] - rows[b, i]) < tolerance):
                i += 1
            if i == n:
                return a, b
    return None
