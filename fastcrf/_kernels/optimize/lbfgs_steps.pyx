"""The vector steps of L-BFGS and OWL-QN, fused so that each reads its arrays once.

All work on the range from `low` to `high`. The history is float32: it only shapes the direction.
The first `n_free` weights are an intercept, which has no penalty.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport uint8_t

cdef enum:
    STRANDS = 8  # independent sums, which the compiler keeps in vector registers


def penalise(Py_ssize_t low, Py_ssize_t high, double[:, ::1] parts, const uint8_t[::1] is_weight,
             const double[::1] w, double c1, double c2, Py_ssize_t n_free, double[::1] gradient,
             double[::1] slope) -> tuple[float, float]:
    """Sum and clear the threads' `parts`, add the L2 term, and find the smallest subgradient.

    Returns c1‖w‖₁ + c2‖w‖² and ‖slope‖². `slope` may be `gradient` if c1 = 0.
    """
    cdef Py_ssize_t i, part
    cdef double g, l1, l2, penalty = 0, squared_norm = 0
    with nogil:
        for i in range(low, high):
            l1, l2 = c1 if i >= n_free else 0, c2 if i >= n_free else 0
            g = 2 * l2 * w[i]
            for part in range(parts.shape[0]):
                g += parts[part, i]
                parts[part, i] = 0
            g *= is_weight[i]
            gradient[i] = g
            if c1:
                g += l1 if w[i] > 0 else -l1 if w[i] < 0 else -max(min(g, l1), -l1)
                slope[i] = g
            penalty += l1 * fabs(w[i]) + l2 * w[i] * w[i]
            squared_norm += g * g
    return penalty, squared_norm


def precondition(Py_ssize_t low, Py_ssize_t high, double[:, ::1] parts, const float[::1] squares,
                 double ridge, Py_ssize_t n_free, float[::1] scales):
    """Set scales = 1 / √((ridge + curvature)(ridge + squares)), and clear curvature's `parts`."""
    cdef Py_ssize_t i, part
    cdef double curvature, own_ridge
    with nogil:
        for i in range(low, high):
            own_ridge = ridge if i >= n_free else 0
            curvature = own_ridge + 1e-3 * squares[i]
            for part in range(parts.shape[0]):
                curvature += parts[part, i]
                parts[part, i] = 0
            scales[i] = <float>min(1 / sqrt(curvature * (own_ridge + squares[i])), 1e30)


def add_then_dot(Py_ssize_t low, Py_ssize_t high, double[::1] q, double a, const float[::1] x,
                 const float[::1] z) -> float:
    """Add a x to q, and return q · z."""
    cdef Py_ssize_t i, strand
    cdef double sums[STRANDS]
    with nogil:
        for strand in range(STRANDS):
            sums[strand] = 0
        while low + STRANDS <= high:
            for strand in range(STRANDS):
                q[low + strand] += a * x[low + strand]
                sums[strand] += q[low + strand] * z[low + strand]
            low += STRANDS
        for i in range(low, high):
            q[i] += a * x[i]
            sums[0] += q[i] * z[i]
    return sum(sums)


def add_then_scale(Py_ssize_t low, Py_ssize_t high, double[::1] q, double a, const float[::1] x,
                   const float[::1] scales, double size) -> float:
    """Set q = size scales ⊙ (q + a x), and return q · x."""
    cdef Py_ssize_t i
    cdef double total = 0
    with nogil:
        for i in range(low, high):
            q[i] = size * scales[i] * (q[i] + a * x[i])
            total += q[i] * x[i]
    return total


def move(Py_ssize_t low, Py_ssize_t high, double[::1] w, const double[::1] origin,
         const double[::1] q, double length, const double[::1] slope, bint orthant,
         Py_ssize_t n_free) -> float:
    """Set w = origin − length q, and return slope · (w − origin).

    With `orthant`, a weight stops at 0 rather than cross it, and leaves 0 only downhill.
    """
    cdef Py_ssize_t i
    cdef double new, change = 0
    with nogil:
        for i in range(low, high):
            new = origin[i] - length * q[i]
            if orthant and i >= n_free and new * (origin[i] if origin[i] else -slope[i]) <= 0:
                new = 0
            w[i] = new
            change += slope[i] * (new - origin[i])
    return change


def remember(Py_ssize_t low, Py_ssize_t high, float[::1] s, float[::1] y, const double[::1] w,
             const double[::1] origin, const double[::1] gradient, const double[::1] before,
             const float[::1] scales) -> tuple[float, float]:
    """Set s = w − origin and y = gradient − before, and return s · y and y · scales y.

    y is 0 where s is: a weight that L1 holds at 0 is no part of the curvature.
    """
    cdef Py_ssize_t i
    cdef double curvature = 0, squared_norm = 0
    with nogil:
        for i in range(low, high):
            s[i] = <float>(w[i] - origin[i])
            y[i] = <float>((gradient[i] - before[i]) * (s[i] != 0))
            curvature += <double>s[i] * y[i]
            squared_norm += <double>y[i] * y[i] * scales[i]
    return curvature, squared_norm
