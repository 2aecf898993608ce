"""SQUAREM's guess from two steps of EM in a row."""

# With r = θ1 − θ0 and v = θ2 − 2 θ1 + θ0, the guess is θ0 + 2 s r + s² v. At s = 1 that is θ2, and
# at s = |r| / |v| it is the limit of iterates that approach it geometrically along a line.
#
# The step is taken in coordinates in which every point is valid, and which have no units.

cimport cython
from libc.math cimport exp, log, sqrt

# The limit on a guess's length begins at this, and moves by this factor as guesses at the limit
# succeed or any fails. A factor of 2 took as many passes on 65 fits of five series.
cdef double STRIDE = 4

cpdef enum Kind:
    ROWS          # of probabilities, which sum to 1: their square roots
    COLUMNS       # the same, with each distribution in a column
    NON_NEGATIVE  # the square root
    POSITIVE      # the log of the square root
    REAL          # the number itself, over its column's unit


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


@cython.final
cdef class Extrapolation(Scratch):
    """SQUAREM on a θ that holds a few tables, one after another."""

    def __init__(self, tables):
        """Each table is (kind, rows, columns, units, low, high)."""
        cdef Py_ssize_t rows, columns, most = 0
        self.tables = <Table*>self.take(len(tables), sizeof(Table))
        for kind, rows, columns, units, low, high in tables:
            self.tables[self.n_tables] = Table(
                kind, self.size, rows, columns, <double*>self.hold(units, sizeof(double)), NULL,
                low, high)
            self.n_tables += 1
            self.size += rows * columns
            most = max(most, columns if kind == COLUMNS else rows)
        self.totals = <double*>self.take(2 * most, sizeof(double))

    cdef void begin(self, Py_ssize_t series) noexcept nogil:
        cdef Py_ssize_t i
        self.longest = STRIDE
        for i in range(self.n_tables):
            if self.tables[i].all_units:
                self.tables[i].units = self.tables[i].all_units + series * self.tables[i].columns

    cdef bint guess(self, double* out, const double** thetas) noexcept nogil:
        """Write the guess from three θ in a row, and return whether it lies beyond the last."""
        cdef Py_ssize_t i
        self.length = min(self.best_length(thetas[0], thetas[1], thetas[2]), self.longest)
        for i in range(self.n_tables if self.length > 1 else 0):
            self.extend(&self.tables[i], thetas[0], thetas[1], thetas[2], self.length, out)
        return self.length > 1

    cdef void learn(self, bint succeeded) noexcept nogil:
        """Move the limit on the length, after the last guess."""
        if not succeeded:
            self.longest = max(self.length / STRIDE, 2)
        elif self.length == self.longest:
            self.longest *= STRIDE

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
            self.normalise(table, out + table.first, second + table.first, third + table.first)

    cdef void normalise(self, Table* table, double* values, const double* second,
                        const double* third) noexcept nogil:
        """Scale the entries that have moved to the sum that they had, so that fixed ones stay."""
        cdef Py_ssize_t i, j, at, own, n = table.columns
        cdef bint by_column = table.kind == COLUMNS
        for i in range(2 * (n if by_column else table.rows)):
            self.totals[i] = 0
        for i in range(table.rows):
            for j in range(n):
                at, own = i * n + j, 2 * (j if by_column else i)
                if not is_frozen(table, second[at], third[at]):
                    self.totals[own] += values[at]
                    self.totals[own + 1] += third[at]
        for i in range(table.rows):
            for j in range(n):
                at, own = i * n + j, 2 * (j if by_column else i)
                if is_frozen(table, second[at], third[at]) or not self.totals[own]:
                    values[at] = third[at]
                else:
                    values[at] = values[at] / self.totals[own] * self.totals[own + 1]
