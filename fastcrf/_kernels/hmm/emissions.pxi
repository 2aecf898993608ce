# Emissions turn observations into rows of scores, and posteriors γ into sufficient statistics.
# Each thread has its own. Statistics are added to `n_counts` padded rows.
#
# Needs simd/rows.pxi, chain/allowed.pxi.

cdef class Emissions(Scratch):
    cdef Py_ssize_t k, width
    cdef readonly Py_ssize_t n_counts
    cdef const int32_t* allowed  # with `sets`, as allowed.pxi says; NULL if all is allowed
    cdef const uint8_t* sets

    def __init__(self, Py_ssize_t k, Py_ssize_t n_counts):
        self.k, self.width, self.n_counts = k, padded(k), n_counts

    def restrict(self, allowed, sets):
        self.allowed = <int32_t*>self.hold(allowed, sizeof(int32_t))
        self.sets = <uint8_t*>self.hold(sets, sizeof(uint8_t))

    cdef real* padded_copy(self, table, real filler) except NULL:
        """An array whose last axis is the states, as padded rows."""
        cdef Py_ssize_t row, rows = table.size // self.k
        cdef const real* source = <real*>self.hold(table, sizeof(real))
        cdef real* copy = <real*>self.take(rows * self.width, sizeof(real))
        for row in range(rows):
            pad(copy + row * self.width, source + row * self.k, self.k, filler)
        return copy

    cdef void reload(self) noexcept nogil:
        """Read the parameters again from the arrays that they were given in."""

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """log p(x_j | state) for n positions from `first`, padded with -inf."""

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        """Add the statistics of those positions."""

    @cython.final
    cdef void scores(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """The densities of the states that are allowed."""
        self.densities(out, first, n)
        self.forbid(out, first, n, -INFINITY)

    cdef double likelihoods(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """exp(scores), each row scaled to at most 1. Returns the log of what was taken out."""
        cdef Py_ssize_t j
        cdef double removed = 0
        self.scores(out, first, n)
        for j in range(n):
            removed += subtract_max(out + j * self.width, self.width)
        exponentiate(out, out, 0, n * self.width)
        return removed

    @cython.final
    cdef void forbid(self, real* rows, Py_ssize_t first, Py_ssize_t n, real nothing) noexcept nogil:
        if self.allowed:
            keep_allowed(rows, self.allowed + first, self.sets, n, self.k, nothing)


@cython.final
cdef class GivenEmissions(Emissions):
    """Densities that were computed elsewhere, as an (n, k) array."""

    cdef const real* logs

    def __init__(self, logs):
        super().__init__(logs.shape[1], 0)
        self.logs = <real*>self.hold(logs, sizeof(real))

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(n):
            pad(out + j * self.width, self.logs + (first + j) * self.k, self.k, -INFINITY)


cdef enum:
    MULTIPLIED_AT_ONCE = 64  # positions


@cython.final
cdef class Product(Emissions):
    """Two emissions that are independent given the state. The counts of the left come first."""

    cdef Emissions left, right
    cdef real* rows

    def __init__(self, Emissions left, Emissions right):
        super().__init__(left.k, left.n_counts + right.n_counts)
        self.left, self.right = left, right
        self.rows = <real*>self.take(MULTIPLIED_AT_ONCE * self.width, sizeof(real))

    cdef void reload(self) noexcept nogil:
        self.left.reload()
        self.right.reload()

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t size, done = 0
        self.left.densities(out, first, n)
        while done < n:
            size = min(n - done, MULTIPLIED_AT_ONCE)
            self.right.densities(self.rows, first + done, size)
            add_scaled(out + done * self.width, 1, self.rows, size * self.width)
            done += size

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        self.left.count(counts, posteriors, first, n)
        self.right.count(counts + self.left.n_counts * self.width, posteriors, first, n)
