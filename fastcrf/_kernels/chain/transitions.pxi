# Where the recursions get their transition tables, and where they leave pairwise marginals.
#
# Needs simd/rows.pxi.

cdef enum:
    CACHED_TABLE_BYTES = 1 << 18  # a larger table is read faster packed,
    STEPS_TO_REPAY_PACKING = 6    # in a sequence at least this long


cdef class Transitions(Scratch):
    """One table for every edge. Subclasses build a table per edge, when it is selected."""

    cdef Py_ssize_t k, width
    cdef bint shared
    cdef real* start
    cdef real* end
    cdef real* logs        # [previous, next], padded with -inf
    cdef real* factors     # exp(logs - top), padded with 1, so padding never looks underflowed
    cdef matrix onward     # the factors, packed if shared
    cdef matrix transposed  # if shared
    cdef real top
    cdef real* packed_logs  # room, if the table is shared and large
    cdef bint is_packed     # whether that holds the table last read

    def __init__(self, Py_ssize_t k, bint shared):
        self.k, self.width, self.shared = k, padded(k), shared
        self.start = <real*>self.zeros(self.width, sizeof(real))
        self.end = <real*>self.zeros(self.width, sizeof(real))
        self.logs = <real*>self.take(k * self.width, sizeof(real))
        self.factors = <real*>self.take(k * self.width, sizeof(real))
        self.onward = matrix(self.factors, k, self.width, False)
        if shared:
            self.onward.packed = True
            self.transposed = self.onward
            self.onward.first = <real*>self.take(k * self.width, sizeof(real))
            self.transposed.first = <real*>self.take(k * self.width, sizeof(real))
            if k * self.width * sizeof(real) > CACHED_TABLE_BYTES:
                self.packed_logs = <real*>self.take(k * self.width, sizeof(real))

    cdef void select(self, Py_ssize_t edge) noexcept nogil:
        """Make `logs` describe this edge."""

    @cython.final
    cdef void read(self, const real* table, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t a
        for a in range(self.k):
            pad(self.logs + a * self.width, table + a * stride, self.k, -INFINITY)
        self.is_packed = False

    @cython.final
    cdef inline matrix logs_for(self, Py_ssize_t steps) noexcept nogil:
        """`logs`, laid out as is quickest for this many steps."""
        if self.packed_logs and not self.is_packed and steps >= STEPS_TO_REPAY_PACKING:
            pack(self.packed_logs, self.logs, self.width, 1, self.k, self.width, -INFINITY)
            self.is_packed = True
        cdef const real* table = self.packed_logs if self.is_packed else self.logs
        return matrix(table, self.k, self.width, self.is_packed)

    @cython.final
    cdef void exponentiate(self) noexcept nogil:
        cdef Py_ssize_t a, k = self.k, width = self.width
        cdef real* factors = self.factors
        self.top = row_max(self.logs, k * width)
        if self.top == -INFINITY:
            self.top = 0
        exponentiate(factors, self.logs, self.top, k * width)
        for a in range(k):
            pad(factors + a * width, factors + a * width, k, 1)
        if self.shared:
            pack(<real*>self.onward.first, factors, width, 1, k, width, 1)
            pack(<real*>self.transposed.first, factors, 1, width, k, width, 0)

    cdef void prepare_edge(self, Py_ssize_t edge) noexcept nogil:
        self.select(edge)
        self.exponentiate()

    @cython.final
    cdef inline void prepare(self, Py_ssize_t edge) noexcept nogil:
        """Make `factors` and `top` describe this edge."""
        if not self.shared:
            self.prepare_edge(edge)

    @cython.final
    cdef inline void forward(self, real* out, const real* row) noexcept nogil:
        """out(b) = Σ_a row(a) factors(a, b)"""
        multiply(out, strided(row, 0, 1, NULL), self.onward, 1, False)

    @cython.final
    cdef inline void backward(self, real* out, const real* row) noexcept nogil:
        """out(a) = Σ_b factors(a, b) row(b)"""
        cdef Py_ssize_t a
        if self.shared:
            multiply(out, strided(row, 0, 1, NULL), self.transposed, 1, False)
        else:
            store(out + self.width - LANES, splat(0))
            for a in range(self.k):
                out[a] = dot(self.factors + a * self.width, row, self.width)


@cython.final
cdef class StackedTransitions(Transitions):
    """The caller's (edges, k, k) array."""

    cdef const real* tables

    cdef void select(self, Py_ssize_t edge) noexcept nogil:
        self.read(self.tables + edge * self.k * self.k, self.k)


cdef class PairSink:
    """Takes padded tables q(a, b): one per edge, or sums of them unless `per_edge`."""

    cdef bint per_edge
    cdef bint per_sequence  # whether a sum must not span sequences; it comes with their first edge
    cdef real* out
    cdef Py_ssize_t k, width

    def __init__(self, Py_ssize_t k, bint per_edge):
        self.k, self.width, self.per_edge = k, padded(k), per_edge

    cdef void take(self, Py_ssize_t edge, const real* q) noexcept nogil:
        add_scaled(self.out, 1, q, self.k * self.width)


@cython.final
cdef class StackedSink(PairSink):
    """Fills the caller's (edges, k, k) array."""

    cdef void take(self, Py_ssize_t edge, const real* q) noexcept nogil:
        cdef Py_ssize_t a, k = self.k
        for a in range(k):
            unpad(self.out + (edge * k + a) * k, q + a * self.width, k)


ctypedef struct Sequence:
    const real* scores  # m rows of k, `stride` apart
    Py_ssize_t stride
    Py_ssize_t m
    Py_ssize_t edge     # the edge between its first two positions
