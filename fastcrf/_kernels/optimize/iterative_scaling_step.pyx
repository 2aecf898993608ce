"""The update of iterative scaling. Each weight moves by the δ that solves

    Σ_T expected_T exp(δ T) + ridge (w + δ) = observed

over the levels T of total feature count. GIS has one level, and IIS many.
"""

from libc.math cimport exp, fabs, log
from libc.stdint cimport uint8_t

import numpy as np

cdef enum:
    MOST_STEPS = 1000  # far from the root, each divides the sum by e
    BLOCK = 256        # weights whose counts are collected together, one level at a time


cdef double root(const double* expected, const double* totals, Py_ssize_t n, double ridge,
                 double target, double excess) noexcept nogil:
    """The δ at which Σ expected exp(δ totals) + ridge δ = target; at 0 it is `excess` too high.

    The left side is convex and rising, so Newton's steps reach the root from above without passing
    it. Only the first can overshoot, and no single term may exceed the target.
    """
    cdef Py_ssize_t t
    cdef double term, step, delta, slope = ridge
    if n == 0:
        return target / ridge if ridge else 0
    for t in range(n):
        slope += expected[t] * totals[t]
    step = delta = -excess / slope
    if delta * totals[n - 1] > 1:
        delta = min(delta, (log(target) - log(expected[n - 1])) / totals[n - 1])
        delta = min(delta, 700 / totals[n - 1])
    for _ in range(MOST_STEPS):
        if fabs(step) * totals[n - 1] < 1e-5:  # the next would be its square
            break
        excess, slope = ridge * delta - target, ridge
        for t in range(n):
            term = expected[t] * exp(delta * totals[t])
            excess += term
            slope += term * totals[t]
        if not slope > 0 or (excess < 0 and delta > 0):  # short of the root is a safe place too
            break
        step = -excess / slope
        delta += step
    return delta


def step(Py_ssize_t low, Py_ssize_t high, double[:, :, ::1] counts, const double[::1] totals,
         const double[::1] observed, const uint8_t[::1] is_weight, const double[::1] w,
         double ridge, Py_ssize_t n_free, double[::1] moved) -> tuple[float, float]:
    """moved = w + δ, summing and clearing counts[thread, level]; `totals` ascend.

    The first `n_free` weights, an intercept, have no ridge. Returns the others' ‖w‖², and the
    squared norm of the gradient.
    """
    cdef Py_ssize_t i, t, n, first = low
    cdef double[:, ::1] terms = np.empty((2, totals.shape[0]))
    cdef double[:, ::1] block = np.empty((totals.shape[0], BLOCK + 8))  # rows share no cache set
    cdef double own_ridge, target, gradient, square = 0, squared_norm = 0
    with nogil:
        for i in range(low, high):
            if (i - low) % BLOCK == 0:
                first = i
                collect(counts, first, min(BLOCK, high - first), block)
            if not is_weight[i]:
                continue
            own_ridge = ridge if i >= n_free else 0
            n, target = 0, observed[i] - own_ridge * w[i]
            gradient = -target
            for t in range(totals.shape[0]):
                terms[0, n], terms[1, n] = block[t, i - first], totals[t]
                n += block[t, i - first] > 0
                gradient += block[t, i - first]
            moved[i] = w[i] + root(&terms[0, 0], &terms[1, 0], n, own_ridge, target, gradient)
            square += w[i] * w[i] * (i >= n_free)
            squared_norm += gradient * gradient
    return square, squared_norm


cdef void collect(double[:, :, ::1] counts, Py_ssize_t first, Py_ssize_t n,
                  double[:, ::1] out) noexcept nogil:
    """Move the counts of n weights to out[level], summed over the threads."""
    cdef Py_ssize_t t, part, i
    cdef double* sums
    cdef double* own
    for t in range(counts.shape[1]):
        sums = &out[t, 0]
        for i in range(n):
            sums[i] = 0
        for part in range(counts.shape[0]):
            own = &counts[part, t, first]
            for i in range(n):
                sums[i] += own[i]
                own[i] = 0
