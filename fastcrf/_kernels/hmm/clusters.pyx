"""The loops behind an HMM's starts, which would else cost a short series more than its EM."""

cimport cython
from libc.math cimport INFINITY, log2
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fastcrf._kernels.scratch cimport Scratch

import numpy as np


cdef inline double distance(const double* x, const double* y, Py_ssize_t d) noexcept nogil:
    """Return the squared distance between two points."""
    cdef double total = (x[0] - y[0]) * (x[0] - y[0])
    cdef Py_ssize_t i
    for i in range(1, d):
        total += (x[i] - y[i]) * (x[i] - y[i])
    return total


cdef enum:
    N_STEPS = 16

QUANTILES = N_STEPS


def median_steps(const double[:, :] ordered) -> Floats:
    """Return the median step between each sorted row's quantiles; 0 if ties take half of them."""
    cdef Py_ssize_t row, i, j, ties, last = ordered.shape[1] - 1
    cdef double steps[N_STEPS]
    cdef double step
    result = np.zeros(ordered.shape[0])
    cdef double[::1] out = result
    for row in range(ordered.shape[0]):
        ties = 0
        for i in range(N_STEPS):  # a sort by insertion
            step = ordered[row, (i + 1) * last // N_STEPS] - ordered[row, i * last // N_STEPS]
            ties, j = ties + (step == 0), i
            while j and steps[j - 1] > step:
                steps[j], j = steps[j - 1], j - 1
            steps[j] = step
        if 2 * ties < N_STEPS:
            out[row] = steps[ties + (N_STEPS - ties - 1) // 2]
    return result


def group_moments(values, groups, Py_ssize_t k) -> Floats:
    """Return the mean, the sum of squares about it and the count of each group in each column.

    Each row of `groups` puts the (n, columns) values in k groups, so each result is (rows, k,
    columns). Both may have a first axis of series. NaN is left out, and a group with no value has
    the mean of all.
    """
    cdef const double[:, :, :] x = values if values.ndim == 3 else values[None]
    cdef const int64_t[:, :, :] own = groups if groups.ndim == 3 else groups[None]
    result = np.zeros((3, *groups.shape[: groups.ndim - 1], k, x.shape[2]))
    cdef double[:, :, :, ::1] out = result.reshape(3, -1, k, x.shape[2])
    cdef Py_ssize_t row, series, s, j, i, b
    cdef double value, total, count
    for row in range(out.shape[1]):
        series, s = row // own.shape[1], row % own.shape[1]
        for i in range(x.shape[2]):
            total = count = 0
            for j in range(x.shape[1]):
                if (value := x[series, j, i]) == value:
                    out[0, row, own[series, s, j], i] += value
                    out[2, row, own[series, s, j], i] += 1
            for b in range(k):
                total, count = total + out[0, row, b, i], count + out[2, row, b, i]
            for b in range(k):
                out[0, row, b, i] = (out[0, row, b, i] / out[2, row, b, i] if out[2, row, b, i]
                                     else total / max(count, 1))
            for j in range(x.shape[1]):
                b = own[series, s, j]
                if (value := x[series, j, i] - out[0, row, b, i]) == value:
                    out[1, row, b, i] += value * value
    return result


def usual_range(const double[:, :] ordered, Py_ssize_t rows_a_suspect) -> Floats | None:
    """Return the limits of each sorted row without its outliers; None if there are none.

    An outlier lies further beyond the rest of its row than the rest is wide. At each end, two
    values are suspected, or one in `rows_a_suspect` if that is more.
    """
    cdef Py_ssize_t i, n, suspects
    cdef double low, high
    limits = None
    for i in range(ordered.shape[0]):
        n = ordered.shape[1]
        while n and ordered[i, n - 1] != ordered[i, n - 1]:
            n -= 1
        if n == 0:
            continue
        suspects = min(max(n // rows_a_suspect, 2), n // 4)
        low, high = ordered[i, suspects], ordered[i, n - 1 - suspects]
        if 0 < high - low < max(low - ordered[i, 0], ordered[i, n - 1] - high):
            if limits is None:
                limits = np.array([[-INFINITY], [INFINITY]]).repeat(ordered.shape[0], axis=1)
            limits[:, i] = low, high
    return limits


cpdef enum Seeding:
    USUAL     # as k-means++ does
    RANDOM    # since k-means finds the same clusters each time
    DISTINCT  # as far apart as the data allows, which finds the rare ones

cdef enum:
    LLOYD_STEPS = 20
    SETTLED = 16  # A step that moves under one point in this many of a group is the last.
    TRIES = 3  # of the usual seeding, from four groups on


cdef inline Py_ssize_t n_candidates(Py_ssize_t k) noexcept nogil:
    """Return how many points the usual seeding draws for each centre."""
    return 3 + <Py_ssize_t>log2(k)


cpdef Py_ssize_t n_uniforms(Py_ssize_t k) noexcept nogil:
    return TRIES * k * n_candidates(k)


@cython.final
cdef class KMeans(Scratch):
    """k-means on points without NaN. A point's group is `known` unless that is -1."""

    cdef const double* points
    cdef const int64_t* known
    cdef Py_ssize_t n, d, k
    cdef double* centres
    cdef double* best      # centres, of the tries so far
    cdef double* sums      # of each group's points
    cdef double* counts
    cdef double* is_given  # whether a point is known to be in the group
    cdef double* nearest   # each point's distance from the nearest seed
    cdef int64_t* ranks
    cdef const double* all_uniforms
    cdef const double* uniforms  # those that are still to be used

    def __init__(self, Py_ssize_t k, known, uniforms):
        """`uniforms` has a row for each seeding, of `n_uniforms(k)` random numbers."""
        self.k, self.n = k, len(known)
        self.all_uniforms = <double*>self.hold(uniforms, sizeof(double))
        self.known = <int64_t*>self.hold(known, sizeof(int64_t))
        self.counts = <double*>self.take(3 * k + self.n, sizeof(double))
        self.is_given, self.nearest = self.counts + k, self.counts + 2 * k
        self.ranks = <int64_t*>(self.nearest + self.n)

    def groups(self, points, seedings) -> Ints:
        """Return a row of the points' groups for each seeding; and so for each series, if several.

        The groups that nothing is known of are numbered in the order of their first coordinates.
        """
        cdef Py_ssize_t row, k = self.k, n_seedings = len(seedings)
        result = np.empty((*points.shape[: points.ndim - 2], n_seedings, self.n), np.int64)
        cdef Py_ssize_t n_rows = result.size // self.n
        cdef int64_t* out = <int64_t*>self.hold(result, sizeof(int64_t))
        cdef const double* first = <double*>self.hold(points, sizeof(double))
        cdef bytes kinds = bytes(seedings)
        cdef const char* seeding = kinds
        self.d = points.shape[points.ndim - 1]
        self.centres = <double*>self.take(3 * k * self.d, sizeof(double))
        self.best, self.sums = self.centres + k * self.d, self.centres + 2 * k * self.d
        with nogil:
            for row in range(n_rows):
                self.points = first + row // n_seedings * self.n * self.d
                self.uniforms = self.all_uniforms + row % n_seedings * n_uniforms(k)
                self.cluster(out + row * self.n, <Seeding>seeding[row % n_seedings])
        return result

    cdef void cluster(self, int64_t* groups, Seeding seeding) noexcept nogil:
        cdef Py_ssize_t _, n_moved, size = self.k * self.d * sizeof(double)
        cdef double cost, least = INFINITY
        for _ in range(TRIES if seeding == USUAL and self.k >= 4 else 1):
            if not (cost := self.seed(seeding)) > least:
                least = cost
                memcpy(self.best, self.centres, size)
        memcpy(self.centres, self.best, size)
        memcpy(groups, self.known, self.n * sizeof(int64_t))
        for _ in range(1 if seeding == RANDOM else LLOYD_STEPS):
            n_moved = assign(groups, self.points, self.centres, self.known, self.n, self.d, self.k)
            if n_moved <= self.n // (SETTLED * self.k):
                break
            self.move_centres(groups)
        self.renumber(groups)

    cdef void move_centres(self, const int64_t* groups) noexcept nogil:
        """Put each centre at the mean of its group. One with no point stays where it is."""
        cdef Py_ssize_t j, i, b, d = self.d
        memset(self.counts, 0, self.k * sizeof(double))
        memset(self.sums, 0, self.k * d * sizeof(double))
        for j in range(self.n):
            if (b := groups[j]) >= 0:
                self.counts[b] += 1
                for i in range(d):
                    self.sums[b * d + i] += self.points[j * d + i]
        for b in range(self.k):
            for i in range(d if self.counts[b] else 0):
                self.centres[b * d + i] = self.sums[b * d + i] / self.counts[b]

    cdef double seed(self, Seeding seeding) noexcept nogil:
        """Choose the first centres, and return the sum of the distances from them."""
        cdef Py_ssize_t j, b, point
        cdef double cost = INFINITY
        self.move_centres(self.known)
        memcpy(self.is_given, self.counts, self.k * sizeof(double))
        for j in range(self.n):
            self.nearest[j] = INFINITY
        for b in range(self.k):
            if self.is_given[b]:
                cost = self.cost_with(self.centres + b * self.d, True)
        for b in range(self.k):
            if self.is_given[b]:
                continue
            if seeding == RANDOM or not 0 < cost < INFINITY:
                point = <Py_ssize_t>(self.uniforms[0] * self.n)
            else:
                point = self.farthest() if seeding == DISTINCT else self.best_candidate(cost)
            self.uniforms += n_candidates(self.k)
            memcpy(self.centres + b * self.d, self.points + point * self.d, self.d * sizeof(double))
            cost = self.cost_with(self.centres + b * self.d, True)
        return cost

    cdef double cost_with(self, const double* centre, bint keeps) noexcept nogil:
        """Return the sum of the distances from the seeds, with one more."""
        cdef Py_ssize_t j
        cdef double own, cost = 0
        for j in range(self.n):
            own = min(self.nearest[j], distance(self.points + j * self.d, centre, self.d))
            cost += own
            if keeps:
                self.nearest[j] = own
        return cost

    cdef Py_ssize_t farthest(self) noexcept nogil:
        cdef Py_ssize_t j, found = 0
        for j in range(self.n):
            if self.nearest[j] > self.nearest[found]:
                found = j
        return found

    cdef Py_ssize_t best_candidate(self, double cost) noexcept nogil:
        """Draw a few points in proportion to their distances, and return the best as a seed."""
        cdef Py_ssize_t i, point, best = 0
        cdef double running, own, least = INFINITY
        for i in range(n_candidates(self.k)):
            point, running = 0, self.nearest[0]
            while point < self.n - 1 and running < cost * self.uniforms[i]:
                point += 1
                running += self.nearest[point]
            if (own := self.cost_with(self.points + point * self.d, False)) < least:
                best, least = point, own
        return best

    cdef void renumber(self, int64_t* groups) noexcept nogil:
        cdef Py_ssize_t j, a, b, n_before, d = self.d
        for b in range(self.k):
            n_before = 0
            for a in range(self.k):
                n_before += not self.is_given[a] and (
                    self.centres[a * d] < self.centres[b * d]
                    or (self.centres[a * d] == self.centres[b * d] and a < b))
            a = b if self.is_given[b] else 0
            while not self.is_given[b] and (n_before or self.is_given[a]):
                n_before -= not self.is_given[a]
                a += 1
            self.ranks[b] = a
        for j in range(self.n):
            groups[j] = self.ranks[groups[j]]


cdef Py_ssize_t assign(int64_t* groups, const double* points, const double* centres,
                       const int64_t* known, Py_ssize_t n, Py_ssize_t d,
                       Py_ssize_t k) noexcept nogil:
    """Give each point its nearest centre, unless its group is known; return how many moved."""
    cdef Py_ssize_t j, b, nearest, n_moved = 0
    cdef double least, own
    for j in range(n):
        nearest, least = max(known[j], 0), INFINITY
        for b in range(k if known[j] < 0 else 0):
            own = distance(points + j * d, centres + b * d, d)
            nearest += (b - nearest) * (own < least)  # a branch here could not be predicted
            least = min(least, own)
        n_moved += groups[j] != nearest
        groups[j] = nearest
    return n_moved


def nearest_centres(const double[:, ::1] points, const double[:, ::1] centres) -> Ints:
    """Return the number of the centre that is nearest to each point."""
    result = np.full(points.shape[0], -1, np.int64)
    cdef int64_t[::1] groups = result
    assign(&groups[0], &points[0, 0], &centres[0, 0], &groups[0], points.shape[0], points.shape[1],
           centres.shape[0])
    return result
