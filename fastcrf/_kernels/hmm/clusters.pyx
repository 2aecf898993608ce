"""The loops of k-means, which would otherwise cost a short series more than its EM does."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

import numpy as np


cdef inline double distance(const double* x, const double* y, Py_ssize_t d) noexcept nogil:
    """Squared."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(d):
        total += (x[i] - y[i]) * (x[i] - y[i])
    return total


cdef enum:
    N_STEPS = 16

QUANTILES = N_STEPS


def median_step(const double[::1] ordered) -> float | None:
    """Return the median step between the quantiles of sorted values; None if ties take half."""
    cdef Py_ssize_t i, last = ordered.shape[0] - 1
    steps = [ordered[(i + 1) * last // N_STEPS] - ordered[i * last // N_STEPS]
             for i in range(N_STEPS)]
    steps.sort()
    cdef Py_ssize_t ties = steps.count(0)
    return steps[ties + (N_STEPS - ties - 1) // 2] if 2 * ties < N_STEPS else None


def group_means(const double[:, :] values, const int64_t[:] groups,
                Py_ssize_t k) -> tuple[Floats, Floats]:
    """Each group's mean and count in each column; where it has no value, the mean of all.

    NaN is left out, and so is a row whose group is -1.
    """
    cdef Py_ssize_t j, i, b, d = values.shape[1]
    result = np.zeros((2, k, d))
    cdef double[:, :, ::1] out = result
    cdef double total, count
    with nogil:
        for j in range(values.shape[0]):
            if groups[j] < 0:
                continue
            for i in range(d):
                if values[j, i] == values[j, i]:
                    out[0, groups[j], i] += values[j, i]
                    out[1, groups[j], i] += 1
        for i in range(d):
            total = count = 0
            for b in range(k):
                total += out[0, b, i]
                count += out[1, b, i]
            for b in range(k):
                if out[1, b, i]:
                    out[0, b, i] /= out[1, b, i]
                else:
                    out[0, b, i] = total / max(count, 1)
    return result[0], result[1]


def assign(const double[:, ::1] points, const double[:, ::1] centres, const int64_t[:] known,
           int64_t[::1] groups) -> bool:
    """Give each point its nearest centre, unless its group is known. Returns whether any moved."""
    cdef Py_ssize_t j, b, nearest, d = points.shape[1]
    cdef double least, own
    cdef bint has_moved = False
    with nogil:
        for j in range(points.shape[0]):
            nearest, least = max(known[j], 0), INFINITY
            for b in range(centres.shape[0] if known[j] < 0 else 0):
                own = distance(&points[j, 0], &centres[b, 0], d)
                if own < least:
                    nearest, least = b, own
            has_moved |= groups[j] != nearest
            groups[j] = nearest
    return has_moved


@cython.final
cdef class Seeds:
    """Centres that are chosen one by one, and each point's distance from the nearest so far."""

    cdef const double[:, ::1] points
    cdef double[:, ::1] centres
    cdef double[::1] nearest
    cdef readonly double cost  # the sum of those distances

    def __init__(self, points, centres):
        self.points, self.centres, self.cost = points, centres, INFINITY
        self.nearest = np.empty(len(points))
        self.nearest[:] = INFINITY

    def keep(self, Py_ssize_t group):
        """Count the centre that this group has already."""
        cdef Py_ssize_t j
        self.cost = 0
        for j in range(self.points.shape[0]):
            self.nearest[j] = self.distance_with(j, &self.centres[group, 0])
            self.cost += self.nearest[j]

    def place(self, Py_ssize_t group, Py_ssize_t point):
        self.centres[group, :] = self.points[point, :]
        self.keep(group)

    def place_farthest(self, Py_ssize_t group):
        cdef Py_ssize_t j, farthest = 0
        for j in range(self.points.shape[0]):
            if self.nearest[j] > self.nearest[farthest]:
                farthest = j
        self.place(group, farthest)

    def place_greedily(self, Py_ssize_t group, const double[::1] uniforms):
        """As k-means++: draw points in proportion to their distance, and take the best of them."""
        cdef Py_ssize_t i, j, pick, best = 0, n = self.points.shape[0]
        cdef double running, cost, least = INFINITY
        for i in range(uniforms.shape[0]):
            pick, running, cost = 0, self.nearest[0], 0
            while pick < n - 1 and running < self.cost * uniforms[i]:
                pick += 1
                running += self.nearest[pick]
            for j in range(n):
                cost += self.distance_with(j, &self.points[pick, 0])
            if cost < least:
                best, least = pick, cost
        self.place(group, best)

    cdef inline double distance_with(self, Py_ssize_t j, const double* centre) noexcept:
        return min(self.nearest[j], distance(&self.points[j, 0], centre, self.points.shape[1]))
