# The log-linear model on a `Design`: from weights to scores, and from residuals back to weights.
#     scores_j(b) = Σ_f x_jf w(f, b)        T_j = Σ_t x_jt w(table t), where x_j0 = 1
# Every weight is read through shrink(·, threshold), which is how the online solvers apply L1.
#
# Needs chain/backward.pxi.

from fastcrf._kernels.linear.design cimport LOOK_AHEAD, Cell, Design, Entries


cdef enum:
    CELL_SPAN = 1 << 16  # positions that a `Cell` can tell apart


cdef inline selection entries_at(Entries entries, Py_ssize_t j, Py_ssize_t ahead) noexcept nogil:
    cdef Py_ssize_t e = entries.starts[j]
    cdef const double* values = entries.values + e if entries.values else NULL
    return selection(entries.targets + e, values, entries.starts[j + 1] - e, ahead)


cdef inline real value_of(selection chosen, Py_ssize_t e) noexcept nogil:
    return <real>chosen.values[e] if chosen.values else 1


@cython.final
cdef class WeightedTransitions(Transitions):
    """Edge j leads from position j to j + 1."""

    cdef Entries edges
    cdef const real* weights
    cdef real threshold
    cdef real* constraint_logs  # 0 or -inf, if any pair is forbidden

    cdef forbid(self, const uint8_t* forbidden):
        """Take (k + 1, k + 1) flags, in which index k is the start or the end."""
        cdef Py_ssize_t a, b, k = self.k
        self.constraint_logs = <real*>self.zeros(k * self.width, sizeof(real))
        for a in range(k):
            self.start[a] = -INFINITY if forbidden[k * (k + 1) + a] else 0
            self.end[a] = -INFINITY if forbidden[a * (k + 1) + k] else 0
            for b in range(k):
                if forbidden[a * (k + 1) + b]:
                    self.constraint_logs[a * self.width + b] = -INFINITY

    cdef void read_plain(self) noexcept nogil:
        cdef Py_ssize_t size = self.k * self.width
        if self.threshold:
            clear(self.logs, size)
            add_shrunk(self.logs, 1, self.weights, self.threshold, size)
            self.read(self.logs, self.width)
        else:
            self.read(self.weights, self.width)
        if self.constraint_logs:
            add_scaled(self.logs, 1, self.constraint_logs, size)

    cdef inline double entry(self, Py_ssize_t edge, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """One number of an edge's table, without the threshold."""
        cdef const real* cell = self.weights + a * self.width + b
        cdef double total = cell[0]
        cdef selection tables
        cdef Py_ssize_t e
        if not self.shared:
            tables = entries_at(self.edges, edge + 1, 0)
            for e in range(tables.n):
                total += value_of(tables, e) * cell[tables.rows[e] * self.k * self.width]
        return total

    cdef void select(self, Py_ssize_t edge) noexcept nogil:
        cdef selection tables = entries_at(self.edges, edge + 1, 0)
        cdef Py_ssize_t e, size = self.k * self.width
        self.read_plain()
        for e in range(tables.n):
            add_shrunk(self.logs, value_of(tables, e), self.weights + tables.rows[e] * size,
                       self.threshold, size)


@cython.final
cdef class WeightedSink(PairSink):
    """Adds q to the plain table of `out`, and x_jt q to the table of each edge attribute."""

    cdef Entries edges
    cdef const int32_t* levels  # if any, each position adds to the copy `stride` times its level on
    cdef Py_ssize_t stride

    cdef void take(self, Py_ssize_t edge, const real* q) noexcept nogil:
        cdef selection tables = entries_at(self.edges, edge + 1, 0)
        cdef Py_ssize_t e, size = self.k * self.width
        cdef real* out = self.out + (self.levels[edge] * self.stride if self.levels else 0)
        add_scaled(out, 1, q, size)
        for e in range(tables.n):
            add_scaled(out + tables.rows[e] * size, value_of(tables, e), q, size)


cdef class LinearScores(Scratch):
    cdef Design design
    cdef WeightedTransitions transitions
    cdef Py_ssize_t k, width, n_dense
    cdef Py_ssize_t dense_at, pairs_at  # where those weights start in the vector
    cdef pattern pattern
    cdef real* weights
    cdef real threshold
    cdef real* scores        # of the positions from `first_row`
    cdef Py_ssize_t first_row
    cdef real* dense_rows
    cdef real* dense_weights

    def __init__(self, Design design, weights):
        self.design = design
        self.k, self.n_dense = design.places.k, design.places.n_dense
        self.width = padded(self.k)
        self.dense_at = design.places.dense_row * self.width
        self.pairs_at = design.places.n_rows * self.width
        if len(weights) < self.pairs_at + design.places.n_pairs:
            raise ValueError("the weights are laid out for another build")
        self.pattern = pattern(design.places.bits, design.places.words)
        self.weights = <real*>self.hold(weights, sizeof(real))
        # A model without tables never reads these, and must not pay k × k for them.
        self.transitions = WeightedTransitions(self.k if design.places.n_tables else 1,
                                               design.places.n_tables <= 1)
        self.transitions.edges, self.transitions.weights = design.edges, self.weights
        if design.places.forbidden:
            self.transitions.forbid(design.places.forbidden)
        self.scores = <real*>self.take((design.longest + BLOCK_ROWS) * self.width, sizeof(real))
        if self.n_dense:
            self.dense_rows = <real*>self.take(PAIR_ROWS * self.n_dense, sizeof(real))
            self.dense_weights = <real*>self.take(self.n_dense * self.width, sizeof(real))

    @cython.final
    cdef inline bint is_chain(self) noexcept nogil:
        return self.design.places.n_tables and not self.design.separate

    @cython.final
    cdef void prepare(self) noexcept nogil:
        """`refresh`, for the rescaled recursions."""
        self.refresh()
        if self.is_chain():
            self.transitions.exponentiate()

    @cython.final
    cdef void refresh(self) noexcept nogil:
        """Take note of changed weights."""
        self.transitions.threshold = self.threshold
        if self.is_chain():
            self.transitions.read_plain()
        if self.n_dense:
            clear(self.dense_weights, self.n_dense * self.width)
            add_shrunk(self.dense_weights, 1, self.weights + self.dense_at, self.threshold,
                       self.n_dense * self.width)

    @cython.final
    cdef const real* dense_from(self, Py_ssize_t row, Py_ssize_t n, bint square) noexcept nogil:
        """Up to PAIR_ROWS rows of the dense columns, in this build's precision."""
        cdef const double* values = self.design.dense + row * self.n_dense
        cdef real* out = self.dense_rows
        cdef Py_ssize_t i
        if REAL_BITS == 64 and not square:
            return <const real*>values
        for i in range(n * self.n_dense):
            out[i] = <real>(values[i] * values[i] if square else values[i])
        return out

    @cython.final
    cdef void score(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Fill `scores` for the block of sequences from `first` to `stop`."""
        cdef Py_ssize_t j, n, width = self.width
        cdef Py_ssize_t low = self.design.offsets[first], high = self.design.offsets[stop]
        cdef Entries rows = self.design.rows
        cdef const real* weights = self.weights
        cdef real* scores = self.scores
        cdef real threshold = self.threshold
        self.first_row = low
        for j in range(low, high):
            gather(scores + (j - low) * width, weights, entries_at(rows, j, LOOK_AHEAD), threshold,
                   width)
        j = low
        while j < high:
            self.score_pairs(scores + (j - low) * width, j, min(j + CELL_SPAN, high))
            j += CELL_SPAN
        while self.n_dense and low < high:
            n = min(high - low, PAIR_ROWS)
            multiply(self.scores + (low - self.first_row) * width,
                     strided(self.dense_from(low, n, False), self.n_dense, 1, NULL),
                     matrix(self.dense_weights, self.n_dense, width, False), n, True)
            low += n

    @cython.final
    cdef void score_pairs(self, real* out, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        # One loop over all entries: a loop per position would end unpredictably.
        cdef Entries pairs = self.design.pairs
        cdef const Cell* cells = self.design.cells
        cdef const real* weights = self.weights + self.pairs_at
        cdef real weight, threshold = self.threshold
        cdef Py_ssize_t e, width = self.width
        for e in range(pairs.starts[low], pairs.starts[high]):
            prefetch(weights + pairs.targets[e + LOOK_AHEAD])
            weight = weights[pairs.targets[e]]
            if threshold:
                weight -= max(min(weight, threshold), -threshold)
            if pairs.values:
                weight *= <real>pairs.values[e]
            out[<uint16_t>(cells[e].position - low) * width + cells[e].label] += weight

    @cython.final
    cdef inline Sequence sequence(self, Py_ssize_t s) noexcept nogil:
        """A sequence of the block last scored."""
        cdef Py_ssize_t row = self.design.offsets[s]
        return Sequence(self.scores + (row - self.first_row) * self.width, self.width,
                        self.design.offsets[s + 1] - row, row)

    @cython.final
    cdef inline void load(self, Lattice lattice, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Hand over the block last scored."""
        lattice.load(self.scores, self.width, self.design.offsets + first,
                     self.design.offsets + first, stop - first)

    @cython.final
    cdef inline void add_sparse(self, real* out, const real* residuals, Py_ssize_t low,
                                Py_ssize_t high, pattern kept, stepping row_step,
                                stepping pair_step, bint square) noexcept nogil:
        """out(f, b) += step Σ_j x_jf residuals_j(b), over the rows and pairs of these positions."""
        cdef Py_ssize_t j, e, width = self.width
        cdef Entries rows = self.design.rows, pairs = self.design.pairs
        cdef const Cell* cells = self.design.cells
        cdef real size
        for j in range(low, high):
            scatter(out, kept, entries_at(rows, j, LOOK_AHEAD), residuals + (j - low) * width,
                    &row_step, square, width)
        out += self.pairs_at
        while low < high:
            for e in range(pairs.starts[low], pairs.starts[min(low + CELL_SPAN, high)]):
                prefetch(out + pairs.targets[e + LOOK_AHEAD])
                size = step_at(&pair_step, pairs.targets[e])
                if pairs.values:
                    size *= <real>(pairs.values[e] * pairs.values[e] if square else pairs.values[e])
                j = <uint16_t>(cells[e].position - low)
                out[pairs.targets[e]] += size * residuals[j * width + cells[e].label]
            low, residuals = low + CELL_SPAN, residuals + CELL_SPAN * width

    @cython.final
    cdef void add_dense(self, real* out, const real* residuals, Py_ssize_t low, Py_ssize_t high,
                        bint square) noexcept nogil:
        """The same for the dense columns, without regard to the pattern."""
        cdef Py_ssize_t n
        while self.n_dense and low < high:
            n = min(high - low, PAIR_ROWS)
            multiply(out + self.dense_at,
                     strided(self.dense_from(low, n, square), 1, self.n_dense, NULL),
                     matrix(residuals, n, self.width, False), self.n_dense, True)
            low, residuals = low + n, residuals + n * self.width

    @cython.final
    cdef inline void add_edge(self, real* out, Py_ssize_t j, Py_ssize_t a, Py_ssize_t b,
                              real amount) noexcept nogil:
        """Count labels (a, b) at positions (j − 1, j) in each table of that edge."""
        cdef selection tables
        cdef Py_ssize_t e
        out += a * self.width + b
        out[0] += amount
        if not self.transitions.shared:
            tables = entries_at(self.design.edges, j, 0)
            for e in range(tables.n):
                out[tables.rows[e] * self.k * self.width] += amount * value_of(tables, e)

    @cython.final
    cdef void mask(self, real* out, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Zero what is no weight in these rows."""
        cdef Py_ssize_t row
        cdef size_t v
        cdef vec* numbers
        for row in range(first, stop):
            numbers = <vec*>(out + row * self.width)
            for v in range(vectors(self.width)):
                numbers[v] = keep(numbers[v], pattern_at(self.pattern, row, v * LANES))

    @cython.final
    cdef PairSink sink_into(self, real* out, const int32_t* levels=NULL, Py_ssize_t stride=0):
        cdef PairSink sink
        cdef WeightedSink weighted
        if self.transitions.shared and not levels:
            sink = PairSink(self.k, per_edge=False)
        else:
            sink = weighted = WeightedSink(self.k, per_edge=not self.transitions.shared)
            weighted.per_sequence = True
            weighted.edges, weighted.levels, weighted.stride = self.design.edges, levels, stride
        sink.out = out
        return sink
