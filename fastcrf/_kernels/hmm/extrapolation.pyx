"""SQUAREM's step: from three iterates of EM, a guess at where many more would lead.

With r = θ1 − θ0 and v = θ2 − 2 θ1 + θ0, the guess is θ0 + 2 s r + s² v. At s = 1 that is θ2, and
at s = |r| / |v| it is the limit of iterates that approach it geometrically along a line.
"""

from libc.math cimport exp, log, sqrt

from fastcrf._kernels.scratch cimport Scratch


# The step is taken in coordinates in which every point is valid, and which have no units.
cpdef enum Kind:
    ROWS          # of probabilities, which sum to 1: their square roots
    COLUMNS       # the same, with each distribution in a column
    NON_NEGATIVE  # the square root
    POSITIVE      # the log of the square root
    REAL          # the number itself, over its column's unit

ctypedef struct Block:
    Kind kind
    Py_ssize_t first
    Py_ssize_t rows
    Py_ssize_t columns
    const double* units
    double low
    double high


cdef inline double coordinate(Block* block, double value, Py_ssize_t column) noexcept nogil:
    if block.kind == REAL:
        return value / block.units[column]
    return log(value) / 2 if block.kind == POSITIVE else sqrt(value)


cdef inline double value_at(Block* block, double z, Py_ssize_t column) noexcept nogil:
    if block.kind == REAL:
        return z * block.units[column]
    return exp(2 * z) if block.kind == POSITIVE else z * z


cdef inline bint is_settled(Block* block, double last, double latest) noexcept nogil:
    """What is fixed, on a floor or a probability of 0 must stay exactly as it is."""
    return latest == last or (latest == 0 and block.kind != REAL)


cdef class Extrapolation(Scratch):
    """For vectors that hold a few tables, one after another."""

    cdef Block* blocks
    cdef Py_ssize_t n_blocks, size
    cdef double* totals

    def __init__(self, tables):
        """Each is (kind, rows, columns, units, low, high)."""
        cdef Py_ssize_t rows, columns, most = 0
        self.blocks = <Block*>self.take(len(tables), sizeof(Block))
        for kind, rows, columns, units, low, high in tables:
            self.blocks[self.n_blocks] = Block(kind, self.size, rows, columns,
                                               <double*>self.hold(units, sizeof(double)), low, high)
            self.n_blocks += 1
            self.size += rows * columns
            most = max(most, columns if kind == COLUMNS else rows)
        self.totals = <double*>self.take(most, sizeof(double))

    def guess(self, const double[::1] first, const double[::1] second, const double[::1] third,
              double longest, double[::1] out):
        """Returns s, which is at most `longest`. If it exceeds 1, `out` holds the guess."""
        cdef double length
        cdef Py_ssize_t i
        with nogil:
            length = min(self.best_length(&first[0], &second[0], &third[0]), longest)
            for i in range(self.n_blocks if length > 1 else 0):
                self.step(&self.blocks[i], &first[0], &second[0], &third[0], length, &out[0])
        return length

    cdef double best_length(self, const double* first, const double* second,
                            const double* third) noexcept nogil:
        cdef double z, r, v, moved = 0, bent = 0
        cdef Py_ssize_t n, i, j, at = 0
        cdef Block* block
        for n in range(self.n_blocks):
            block = &self.blocks[n]
            for i in range(block.rows):
                for j in range(block.columns):
                    at = block.first + i * block.columns + j
                    if not is_settled(block, second[at], third[at]):
                        z = coordinate(block, second[at], j)
                        r = z - coordinate(block, first[at], j)
                        v = coordinate(block, third[at], j) - z - r
                        moved += r * r
                        bent += v * v
        return sqrt(moved / bent) if bent > 0 else 0

    cdef void step(self, Block* block, const double* first, const double* second,
                   const double* third, double s, double* out) noexcept nogil:
        cdef Py_ssize_t i, j, at
        cdef double z
        cdef bint has_moved = False
        for i in range(block.rows):
            for j in range(block.columns):
                at = block.first + i * block.columns + j
                if is_settled(block, second[at], third[at]):
                    out[at] = third[at]
                    continue
                z = ((1 - s) * (1 - s) * coordinate(block, first[at], j)
                     + 2 * s * (1 - s) * coordinate(block, second[at], j)
                     + s * s * coordinate(block, third[at], j))
                out[at] = min(max(value_at(block, z, j), block.low), block.high)
                has_moved = True
        if has_moved and block.kind in (ROWS, COLUMNS):
            self.normalise(block, out + block.first)

    cdef void normalise(self, Block* block, double* table) noexcept nogil:
        cdef Py_ssize_t i, j, n = block.columns
        cdef bint by_column = block.kind == COLUMNS
        for i in range(n if by_column else block.rows):
            self.totals[i] = 0
        for i in range(block.rows):
            for j in range(n):
                self.totals[j if by_column else i] += table[i * n + j]
        for i in range(block.rows):
            for j in range(n):
                table[i * n + j] /= self.totals[j if by_column else i]
