# Emissions turn observations into rows of scores, and posteriors γ into sufficient statistics.
# Each thread has its own. Statistics are added to `n_counts` padded rows.
#
# For few states they also work on LANES stretches at once, with one in each lane. By default that
# goes through padded rows; a family may spare itself the detour.
#
# Needs simd/rows.pxi, simd/lanes.pxi, chain/allowed.pxi.

cdef class Emissions(Scratch):
    cdef Py_ssize_t k, width
    cdef readonly Py_ssize_t n_counts
    cdef const int32_t* allowed  # with `sets`, as allowed.pxi says; NULL if all is allowed
    cdef const uint8_t* sets
    cdef real* lane_rows         # a chunk of each lane's scores, and then of its posteriors
    cdef Py_ssize_t chunk
    cdef const void* source      # its data, if the rows are large enough to be worth fetching early
    cdef Py_ssize_t row_bytes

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

    cdef void skip(self, Py_ssize_t rows) noexcept nogil:
        """Number the positions from this row of the data on. Only a family for cohorts needs it."""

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

    # In lanes. Lane l has the n positions from firsts[l], and a row is k vectors.

    cdef make_room(self, Py_ssize_t chunk):
        """Prepare for chunks of at most this many positions."""
        if chunk > self.chunk:
            self.lane_rows = <real*>self.take(2 * chunk * self.width, sizeof(vec))
            self.chunk = chunk

    cdef void lane_scores(self, vec* out, const int64_t* firsts, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t lane
        for lane in range(LANES):
            self.scores(self.lane_rows + lane * n * self.width, firsts[lane], n)
        self.interleave(out, n)

    @cython.final
    cdef void interleave(self, vec* out, Py_ssize_t n) noexcept nogil:
        """Move the n padded rows of each lane from `lane_rows` to the lanes."""
        cdef const real* rows[CHUNK * LANES]
        cdef Py_ssize_t t, lane
        for t in range(n):
            for lane in range(LANES):
                rows[t * LANES + lane] = self.lane_rows + (lane * n + t) * self.width
        rows_to_lanes(out, rows, n, self.k)

    cdef bint lane_likelihoods(self, vec* out, const int64_t* firsts, Py_ssize_t n) noexcept nogil:
        """Write likelihoods of at most 1, or else their logs; return whether they are logs."""
        self.lane_scores(out, firsts, n)
        return True

    cdef void lane_count(self, real* counts, const vec* posteriors, const int64_t* firsts,
                         Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t lane, t, width = self.width
        cdef real* room = self.lane_rows + self.chunk * width * LANES
        cdef real* rows[CHUNK * LANES]
        clear(room, n * width * LANES if self.k < width else 0)
        for t in range(n):
            for lane in range(LANES):
                rows[t * LANES + lane] = room + (lane * n + t) * width
        rows_from_lanes(rows, posteriors, n, self.k)
        for lane in range(LANES):
            self.count(counts, room + lane * n * width, firsts[lane], n)


@cython.final
cdef class GivenEmissions(Emissions):
    """Densities that were computed elsewhere, as an (n, k) array, which may be of float32."""

    cdef const real* logs
    cdef const float* narrow_logs

    def __init__(self, logs):
        super().__init__(logs.shape[1], 0)
        self.source, self.row_bytes = self.hold(logs, logs.itemsize), self.k * logs.itemsize
        if logs.itemsize == sizeof(real):
            self.logs = <real*>self.source
        else:
            self.narrow_logs = <float*>self.source

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, b, k = self.k
        for j in range(first, first + n):
            for b in range(k if self.narrow_logs else 0):
                out[b] = self.narrow_logs[j * k + b]
            pad(out, self.logs + j * k if self.logs else <const real*>out, k, -INFINITY)
            out += self.width

    cdef void lane_scores(self, vec* out, const int64_t* firsts, Py_ssize_t n) noexcept nogil:
        cdef const real* rows[LANES]
        cdef Py_ssize_t lane
        if self.allowed or self.narrow_logs:
            Emissions.lane_scores(self, out, firsts, n)
            return
        for lane in range(LANES):
            rows[lane] = self.logs + firsts[lane] * self.k
        to_lanes(out, rows, n * self.k)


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
