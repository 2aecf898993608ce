"""Checks on parameters. NumPy's reductions would take a tenth of the time of a small fit."""

from libc.math cimport fabs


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
