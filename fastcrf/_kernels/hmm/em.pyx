"""The one loop of EM, with SQUAREM's extrapolation between its steps."""

from libc.math cimport exp, log, sqrt

from fastcrf._kernels.scratch cimport Scratch

import numpy as np

# The limit on a guess's length begins at this, and moves by this factor as guesses at the limit
# succeed or any fails. A factor of 2 took as many passes on 65 fits of five series.
cdef double STRIDE = 4
cdef int HALVINGS = 60  # of a step that went downhill; a covariate of 1e12 may need 45
cdef double ROUNDING = 1e-12  # of a log posterior
cdef double STEADY = 1.25  # the most that a curvature may change in a step, for Newton's model


cdef class Iterate:
    """What one step of EM finds at θ. Its log-likelihood is -inf if the data is impossible."""

    def __init__(self, theta, log_likelihood, log_posterior, following=None, curvatures=None):
        self.theta, self.following, self.curvatures = theta, following, curvatures
        self.log_likelihood, self.log_posterior = log_likelihood, log_posterior


def em(step, Iterate now, Extrapolation squarem, bint is_exact, double tol, Py_ssize_t max_iter,
       report) -> Iterate:
    """Climb from an iterate, and return the last one.

    `step(theta, needs_m_step)` gives an `Iterate`, and clips θ to its limits in place.
    `report(iterate, gain)` is told of each update, and returns whether to go on. With `squarem`,
    every third update is a guess from the steps before it, if that is no worse than they are.
    """
    cdef Iterate reached, before = None
    cdef Py_ssize_t update
    cdef bint needs_m_step, is_first_of_cycle = True
    for update in range(max_iter):
        needs_m_step, reached = update + 1 < max_iter, None
        if before is not None:
            reached, before = squarem.attempt(step, before, now, needs_m_step), None
        if reached is None:
            reached = step(now.following, needs_m_step)
            reached.is_conclusive = True
            if not is_exact:
                reached = safeguarded(step, now, reached, tol, needs_m_step)
            if squarem is not None and is_first_of_cycle:
                before = now
            is_first_of_cycle = not is_first_of_cycle
        gain, now = reached.log_posterior - now.log_posterior, reached
        if not report(now, gain):
            break
    return now


cdef Iterate safeguarded(step, Iterate origin, Iterate reached, double tol, bint needs_m_step):
    """Halve an M-step that only heads uphill, until it loses nothing."""
    cdef double least = origin.log_posterior - ROUNDING * abs(origin.log_posterior)
    cdef bint is_whole = True
    for _ in range(HALVINGS):
        if reached.log_posterior >= least:
            reached.is_conclusive = is_whole and is_steady(origin.curvatures, reached.curvatures)
            return reached
        is_whole &= least - reached.log_posterior < tol  # a smaller loss is only noise
        reached = step(origin.theta + (reached.theta - origin.theta) / 2, needs_m_step)
    origin.is_conclusive = True
    return origin


cdef bint is_steady(before, after):
    """Return whether the curvatures of the regressions have stopped changing.

    A row with a far covariate may hold nearly all of a slope's curvature. Each Newton step is then
    tiny, and gains next to nothing, until some dozens of them have made that row certain.
    """
    if before is None or after is None:
        return True
    return not (np.maximum(before, after) > STEADY * np.minimum(before, after)).any()


# With r = θ1 − θ0 and v = θ2 − 2 θ1 + θ0, the guess is θ0 + 2 s r + s² v. At s = 1 that is θ2, and
# at s = |r| / |v| it is the limit of iterates that approach it geometrically along a line.
#
# The step is taken in coordinates in which every point is valid, and which have no units.
cpdef enum Kind:
    ROWS          # of probabilities, which sum to 1: their square roots
    COLUMNS       # the same, with each distribution in a column
    NON_NEGATIVE  # the square root
    POSITIVE      # the log of the square root
    REAL          # the number itself, over its column's unit

ctypedef struct Table:
    Kind kind
    Py_ssize_t first
    Py_ssize_t rows
    Py_ssize_t columns
    const double* units
    double low
    double high


cdef inline double coordinate(Table* table, double value, Py_ssize_t column) noexcept nogil:
    if table.kind == REAL:
        return value / table.units[column]
    return log(value) / 2 if table.kind == POSITIVE else sqrt(value)


cdef inline double value_at(Table* table, double z, Py_ssize_t column) noexcept nogil:
    if table.kind == REAL:
        return z * table.units[column]
    return exp(2 * z) if table.kind == POSITIVE else z * z


cdef inline bint is_frozen(Table* table, double last, double latest) noexcept nogil:
    """Return whether a value must stay as it is: fixed, on a floor, or a probability of 0."""
    return latest == last or (latest == 0 and table.kind != REAL)


cdef class Extrapolation(Scratch):
    """SQUAREM for one run, on a θ that holds a few tables, one after another."""

    cdef Table* tables
    cdef Py_ssize_t n_tables, size
    cdef double* totals
    cdef double longest

    def __init__(self, tables):
        """Each table is (kind, rows, columns, units, low, high)."""
        cdef Py_ssize_t rows, columns, most = 0
        self.tables = <Table*>self.take(len(tables), sizeof(Table))
        for kind, rows, columns, units, low, high in tables:
            self.tables[self.n_tables] = Table(kind, self.size, rows, columns,
                                               <double*>self.hold(units, sizeof(double)), low, high)
            self.n_tables += 1
            self.size += rows * columns
            most = max(most, columns if kind == COLUMNS else rows)
        self.totals, self.longest = <double*>self.take(most, sizeof(double)), STRIDE

    cdef Iterate attempt(self, step, Iterate before, Iterate now, bint needs_m_step):
        """Return the iterate at a guess from two steps in a row; None if there is no better one."""
        cdef const double[::1] first = before.theta, second = now.theta, third = now.following
        cdef double length = min(self.best_length(&first[0], &second[0], &third[0]), self.longest)
        cdef Py_ssize_t i
        if not length > 1:
            return None
        guess = np.empty(self.size)
        cdef double[::1] out = guess
        for i in range(self.n_tables):
            self.extend(&self.tables[i], &first[0], &second[0], &third[0], length, &out[0])
        cdef Iterate tried = step(guess, needs_m_step)
        if not tried.log_posterior >= now.log_posterior:
            self.longest = max(length / STRIDE, 2)
            return None
        self.longest *= STRIDE if length == self.longest else 1
        return tried

    cdef double best_length(self, const double* first, const double* second,
                            const double* third) noexcept nogil:
        cdef double z, r, v, moved = 0, bent = 0
        cdef Py_ssize_t n, i, j, at = 0
        cdef Table* table
        for n in range(self.n_tables):
            table = &self.tables[n]
            for i in range(table.rows):
                for j in range(table.columns):
                    at = table.first + i * table.columns + j
                    if not is_frozen(table, second[at], third[at]):
                        z = coordinate(table, second[at], j)
                        r = z - coordinate(table, first[at], j)
                        v = coordinate(table, third[at], j) - z - r
                        moved += r * r
                        bent += v * v
        return sqrt(moved / bent) if bent > 0 else 0

    cdef void extend(self, Table* table, const double* first, const double* second,
                     const double* third, double s, double* out) noexcept nogil:
        cdef Py_ssize_t i, j, at
        cdef double z
        cdef bint has_moved = False
        for i in range(table.rows):
            for j in range(table.columns):
                at = table.first + i * table.columns + j
                if is_frozen(table, second[at], third[at]):
                    out[at] = third[at]
                    continue
                z = ((1 - s) * (1 - s) * coordinate(table, first[at], j)
                     + 2 * s * (1 - s) * coordinate(table, second[at], j)
                     + s * s * coordinate(table, third[at], j))
                out[at] = min(max(value_at(table, z, j), table.low), table.high)
                has_moved = True
        if has_moved and table.kind in (ROWS, COLUMNS):
            self.normalise(table, out + table.first)

    cdef void normalise(self, Table* table, double* values) noexcept nogil:
        cdef Py_ssize_t i, j, n = table.columns
        cdef bint by_column = table.kind == COLUMNS
        for i in range(n if by_column else table.rows):
            self.totals[i] = 0
        for i in range(table.rows):
            for j in range(n):
                self.totals[j if by_column else i] += values[i * n + j]
        for i in range(table.rows):
            for j in range(n):
                values[i * n + j] /= self.totals[j if by_column else i]
