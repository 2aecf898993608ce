# The recursions get their tables from `Transitions`, and give pairwise marginals to a `PairSink`.
# A table that all edges share is examined for a structure that makes its steps cheaper.
#
# Needs chain/sparse.pxi, chain/stay_or_jump.pxi, chain/pruning.pxi.

cdef enum:
    CACHED_TABLE_BYTES = 1 << 18  # A larger table is read faster if it is packed.
    STEPS_TO_REPAY_PACKING = 6    # Packing pays only in a sequence at least this long.
    STRUCTURED_FROM = 48          # With fewer labels, a dense step is about as quick.

cdef enum Structure:
    DENSE  # This is also the structure before any table is read.
    UNEXAMINED
    SPARSE
    STAY_OR_JUMP


cdef class Transitions(Scratch):
    """One table that all edges share. A subclass builds each edge's table when it is selected."""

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
    cdef Structure structure
    cdef SparseTable sparse
    cdef StayOrJump stay_or_jump
    cdef Pruning pruning    # None until Viterbi's search asks for it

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
            if k >= STRUCTURED_FROM:
                self.sparse, self.stay_or_jump = SparseTable(k), StayOrJump(k)

    cdef void select(self, Py_ssize_t edge) noexcept nogil:
        """Make `logs` describe this edge. A shared table must be left as it is."""

    @cython.final
    cdef void read(self, const real* table, Py_ssize_t stride) noexcept nogil:
        """Copy a table of logs whose rows are `stride` apart."""
        cdef Py_ssize_t a
        for a in range(self.k):
            pad(self.logs + a * self.width, table + a * stride, self.k, -INFINITY)
        self.is_packed = False
        self.structure = DENSE if self.sparse is None else UNEXAMINED
        if self.pruning is not None:
            self.pruning.read(self.logs)

    @cython.final
    cdef allow_pruning(self):
        """Make room to prune Viterbi's steps, if the table is shared and large enough."""
        if self.pruning is None and self.shared and self.k * self.width >= PRUNED_FROM * LANES:
            self.pruning = Pruning(self.k)
            self.pruning.read(self.logs)

    @cython.final
    cdef inline void examine(self) noexcept nogil:
        """Find the structure of the table last read, unless that is known."""
        if self.structure != UNEXAMINED:
            return
        if self.sparse.read(self.logs):
            self.structure = SPARSE
        else:
            self.structure = STAY_OR_JUMP if self.stay_or_jump.read(self.logs) else DENSE

    @cython.final
    cdef inline matrix logs_for(self, Py_ssize_t steps) noexcept nogil:
        """Return `logs` in the layout that is quickest for this many steps."""
        self.examine()
        if (self.packed_logs and not self.is_packed and steps >= STEPS_TO_REPAY_PACKING
                and self.structure == DENSE):
            pack(self.packed_logs, self.logs, self.width, 1, self.k, self.width, -INFINITY)
            self.is_packed = True
        cdef const real* table = self.packed_logs if self.is_packed else self.logs
        return matrix(table, self.k, self.width, self.is_packed)

    @cython.final
    cdef void exponentiate(self) noexcept nogil:
        """Compute `top` and the factors from `logs`, in each layout that the steps use."""
        cdef Py_ssize_t a, k = self.k, width = self.width
        cdef real* factors = self.factors
        self.top = row_max(self.logs, k * width)
        if self.top == -INFINITY:
            self.top = 0
        exponentiate(factors, self.logs, self.top, k * width)
        for a in range(k):
            pad(factors + a * width, factors + a * width, k, 1)
        self.examine()
        if self.structure == SPARSE:
            self.sparse.exponentiate(self.top)
        elif self.structure == STAY_OR_JUMP:
            self.stay_or_jump.exponentiate(self.top)
        elif self.shared:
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
        """Set out(b) = Σ_a row(a) factors(a, b)."""
        self.forward_rows(out, strided(row, 0, 1, NULL), 1)

    @cython.final
    cdef inline void forward_rows(self, real* out, strided rows, Py_ssize_t n) noexcept nogil:
        """Do `forward` for n rows."""
        if self.structure == DENSE:
            multiply(out, rows, self.onward, n, False)
        else:
            self.structured_rows(out, rows, n, True)

    @cython.final
    cdef inline void backward_rows(self, real* out, strided rows, Py_ssize_t n) noexcept nogil:
        """Do `backward` for n rows. The table must be shared."""
        if self.structure == DENSE:
            multiply(out, rows, self.transposed, n, False)
        else:
            self.structured_rows(out, rows, n, False)

    @cython.final
    cdef void structured_rows(self, real* out, strided rows, Py_ssize_t n,
                              bint forward) noexcept nogil:
        """Multiply n rows by a sparse or stay-or-jump table, or by its transpose."""
        cdef Py_ssize_t i, b, k = self.k, width = self.width
        cdef const real* row
        for i in range(n):
            row = rows.first + (rows.picks[i] if rows.picks else i) * rows.row
            if self.structure == SPARSE:
                multiply_panels(out, row, self.sparse.onward if forward else self.sparse.transposed,
                                width)
            elif forward:
                self.stay_or_jump.forward(out, row)
            else:
                self.stay_or_jump.backward(out, row)
            for b in range(k, width if forward else k):  # the padding must not look underflowed
                out[b] = out[0]
            out += width

    @cython.final
    cdef inline void maximise(self, real* out, uint16_t* back, const real* delta, matrix logs,
                              const real* scores) noexcept nogil:
        """Set out(b) = max_a [delta(a) + T(a, b)] + scores(b), and back(b) = the lowest such a.

        `logs` must come from `logs_for`.
        """
        if self.structure == SPARSE:
            self.sparse.maximise(out, back, delta, scores)
        elif self.structure == STAY_OR_JUMP:
            self.stay_or_jump.maximise(out, back, delta, scores)
        else:
            max_plus(out, back, delta, logs, scores)

    @cython.final
    cdef inline Panel panel(self, Py_ssize_t v) noexcept nogil:
        """Return the columns of `logs` that make up vector v of each row."""
        if self.structure == SPARSE:
            return self.sparse.panel(v, True)
        return Panel(self.logs + v * LANES, self.width, NULL, self.k)

    @cython.final
    cdef Py_ssize_t ways_into(self, real* out, const real* row, Py_ssize_t b) noexcept nogil:
        """Set out(i) = row(a) + T(a, b) for each row a of b's panel, and return their number."""
        cdef Panel panel = self.panel(vectors(b))
        cdef Py_ssize_t i
        if self.structure == STAY_OR_JUMP:
            fill(out, self.stay_or_jump.jump_logs[b], self.width)
            out[b] = self.stay_or_jump.stay_logs[b]
            add_scaled(out, 1, row, self.width)
        else:
            for i in range(panel.n):
                out[i] = (row[panel.rows[i] if panel.rows else i]
                          + panel.logs[i * panel.stride + b % LANES])
        return panel.n

    @cython.final
    cdef inline void backward(self, real* out, const real* row) noexcept nogil:
        """Set out(a) = Σ_b factors(a, b) row(b)."""
        cdef Py_ssize_t a
        if self.shared:
            self.backward_rows(out, strided(row, 0, 1, NULL), 1)
        else:
            store(out + self.width - LANES, splat(0))
            for a in range(self.k):
                out[a] = dot(self.factors + a * self.width, row, self.width)


@cython.final
cdef class StackedTransitions(Transitions):
    """A table for each edge, read from the caller's (edges, k, k) array."""

    cdef const real* tables

    cdef void select(self, Py_ssize_t edge) noexcept nogil:
        self.read(self.tables + edge * self.k * self.k, self.k)


cdef class PairSink:
    """A receiver of padded tables q(a, b): one for each edge if `per_edge`, or else their sums."""

    cdef bint per_edge
    cdef bint per_sequence  # whether a sum must not span sequences; it comes with their first edge
    cdef real* out
    cdef Py_ssize_t k, width

    def __init__(self, Py_ssize_t k, bint per_edge):
        self.k, self.width, self.per_edge = k, padded(k), per_edge

    cdef void take(self, Py_ssize_t edge, const real* q) noexcept nogil:
        add_scaled(self.out, 1, q, self.k * self.width)

    @cython.final
    cdef inline bint is_one_sum(self) noexcept nogil:
        """Return whether `out` is the padded sum of all tables, so that a kernel may add to it."""
        return not (self.per_edge or self.per_sequence)


@cython.final
cdef class StackedSink(PairSink):
    """A sink that fills the caller's (edges, k, k) array."""

    cdef void* tables
    cdef Py_ssize_t itemsize

    cdef void take(self, Py_ssize_t edge, const real* q) noexcept nogil:
        cdef Py_ssize_t a, k = self.k
        for a in range(k):
            write_numbers(self.tables, self.itemsize, (edge * k + a) * k, q + a * self.width, k)


ctypedef struct Sequence:
    const real* scores  # m rows of k, `stride` apart
    Py_ssize_t stride
    Py_ssize_t m
    Py_ssize_t edge     # the edge between its first two positions
