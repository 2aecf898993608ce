# The log-linear model on a `Design`: from weights to scores, and from residuals back to weights.
#     scores_j(b) = Σ_f x_jf w(f, b)        T_j = Σ_t x_jt w(table t), where x_j0 = 1
# Given thresholds, each weight is read through shrink(·, threshold), which is how dual ascent
# applies L1.
#
# Needs chain/backward.pxi.

from fastcrf._kernels.linear.design cimport LOOK_AHEAD, Cell, Design, Entries


cdef enum:
    CELL_SPAN = 1 << 16  # positions that a `Cell` can tell apart
    MOST_REMEMBERED = 256  # exponentiated tables,
    REMEMBERED_BYTES = 1 << 19  # which should stay in the second cache


cdef inline selection entries_at(Entries entries, Py_ssize_t j, Py_ssize_t ahead) noexcept nogil:
    cdef Py_ssize_t e = entries.starts[j]
    cdef const double* values = entries.values + e if entries.values else NULL
    return selection(entries.targets + e, values, entries.starts[j + 1] - e, ahead)


cdef inline real value_of(selection chosen, Py_ssize_t e) noexcept nogil:
    return <real>chosen.values[e] if chosen.values else 1


cdef inline bint are_equal(selection one, selection other) noexcept nogil:
    cdef Py_ssize_t e
    if one.n != other.n:
        return False
    for e in range(one.n):
        if one.rows[e] != other.rows[e] or value_of(one, e) != value_of(other, e):
            return False
    return True


cdef inline profile of_pairs(profile whole, Py_ssize_t n_rows) noexcept nogil:
    """The part of a profile that follows the rows' numbers."""
    return profile(whole.of + n_rows, whole.last - n_rows) if whole.of else whole


@cython.final
cdef class WeightedTransitions(Transitions):
    """Edge j leads from position j to j + 1.

    Edges with the same attributes have the same table, so recent tables are kept, by hash.
    """

    cdef Entries edges
    cdef const real* weights
    cdef const real* thresholds  # by row, if any
    cdef real* constraint_logs  # 0 or -inf, if any pair is forbidden
    cdef real* biases  # if any, two rows that the plain table leaves out: into a label, and from it
    cdef Py_ssize_t n_slots
    cdef real* remembered  # each slot's factors
    cdef real tops[MOST_REMEMBERED]
    cdef Py_ssize_t owners[MOST_REMEMBERED]  # an edge whose table the slot holds, or -1

    def __init__(self, Py_ssize_t k, bint shared):
        Transitions.__init__(self, k, shared)
        if not shared:
            self.n_slots = MOST_REMEMBERED
            n_bytes = k * self.width * sizeof(real)
            while self.n_slots > 1 and self.n_slots * n_bytes > REMEMBERED_BYTES:
                self.n_slots //= 2
            self.remembered = <real*>self.take(self.n_slots * k * self.width, sizeof(real))

    cdef void forget(self) noexcept nogil:
        memset(self.owners, -1, self.n_slots * sizeof(Py_ssize_t))

    cdef void prepare_edge(self, Py_ssize_t edge) noexcept nogil:
        cdef selection tables = entries_at(self.edges, edge + 1, 0)
        cdef size_t slot = 0
        cdef Py_ssize_t e, owner
        for e in range(tables.n):
            slot = 37 * slot + tables.rows[e]
        slot &= self.n_slots - 1
        self.onward.first = self.factors = self.remembered + slot * self.k * self.width
        owner = self.owners[slot]
        if owner < 0 or not are_equal(tables, entries_at(self.edges, owner + 1, 0)):
            Transitions.prepare_edge(self, edge)
            self.owners[slot], self.tops[slot] = edge, self.top
        self.top = self.tops[slot]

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
        cdef Py_ssize_t a, b, size = self.k * self.width
        if self.biases:
            for a in range(self.k):
                for b in range(self.k):
                    self.logs[a * self.width + b] = self.plain(a, b)
            self.read(self.logs, self.width)
        elif self.thresholds:
            clear(self.logs, size)
            add_shrunk(self.logs, 1, self.weights, self.thresholds[0], size)
            self.read(self.logs, self.width)
        else:
            self.read(self.weights, self.width)
        if self.constraint_logs:
            add_scaled(self.logs, 1, self.constraint_logs, size)

    cdef inline real plain(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        cdef real weight = self.weights[a * self.width + b]
        return weight - self.biases[b] - self.biases[self.width + a] if self.biases else weight

    cdef inline double entry(self, Py_ssize_t edge, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """One number of an edge's table, without the threshold."""
        cdef const real* cell = self.weights + a * self.width + b
        cdef double total = self.plain(a, b)
        cdef selection tables
        cdef Py_ssize_t e
        if not self.shared:
            tables = entries_at(self.edges, edge + 1, 0)
            for e in range(tables.n):
                total += value_of(tables, e) * cell[tables.rows[e] * self.k * self.width]
        return total

    cdef void select(self, Py_ssize_t edge) noexcept nogil:
        if self.shared:  # reading it again would forget its structure
            return
        cdef selection tables = entries_at(self.edges, edge + 1, 0)
        cdef Py_ssize_t e, size = self.k * self.width
        self.read_plain()
        for e in range(tables.n):
            add_shrunk(self.logs, value_of(tables, e), self.weights + tables.rows[e] * size,
                       self.thresholds[tables.rows[e] * self.k] if self.thresholds else 0, size)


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
    cdef profile thresholds  # for the rows and then the pairs, if any
    cdef real* scores        # of the positions from `first_row`
    cdef Py_ssize_t first_row
    cdef const real* own_dense  # if any, all the dense columns in this build's precision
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
        cdef Py_ssize_t i, row, width = self.width
        self.transitions.thresholds = self.thresholds.of
        self.transitions.forget()
        if self.is_chain():
            self.transitions.read_plain()
        for i in range(self.n_dense):
            row = self.design.places.dense_row + i
            clear(self.dense_weights + i * width, width)
            add_shrunk(self.dense_weights + i * width, 1, self.weights + row * width,
                       self.thresholds.of[row] if self.thresholds.of else 0, width)

    @cython.final
    cdef const real* dense_from(self, Py_ssize_t row, Py_ssize_t n, bint square) noexcept nogil:
        """Up to PAIR_ROWS rows of the dense columns, in this build's precision."""
        cdef const double* values = self.design.dense + row * self.n_dense
        cdef real* out = self.dense_rows
        cdef Py_ssize_t i
        if self.own_dense and not square:
            return self.own_dense + row * self.n_dense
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
        cdef const real* thresholds = self.thresholds.of
        self.first_row = low
        for j in range(low, high):
            gather(scores + (j - low) * width, weights, entries_at(rows, j, LOOK_AHEAD), thresholds,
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
        cdef profile thresholds = of_pairs(self.thresholds, self.design.places.n_rows)
        cdef real weight, threshold
        cdef Py_ssize_t e, width = self.width
        for e in range(pairs.starts[low], pairs.starts[high]):
            prefetch(weights + pairs.targets[e + LOOK_AHEAD])
            weight = weights[pairs.targets[e]]
            if thresholds.of:
                threshold = profile_at(thresholds, pairs.targets[e])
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
        """Hand over these sequences of the block last scored."""
        lattice.load(self.sequence(first).scores, self.width, self.design.offsets + first,
                     self.design.offsets + first, stop - first)

    @cython.final
    cdef inline void add_sparse(self, real* out, const real* residuals, Py_ssize_t low,
                                Py_ssize_t high, pattern kept, profile sizes,
                                bint square) noexcept nogil:
        """out(f, b) += size_f Σ_j x_jf residuals_j(b), over these positions' rows and pairs."""
        cdef Py_ssize_t j, e, width = self.width
        cdef Entries rows = self.design.rows, pairs = self.design.pairs
        cdef const Cell* cells = self.design.cells
        cdef profile pair_sizes = of_pairs(sizes, self.design.places.n_rows)
        cdef real size
        for j in range(low, high):
            scatter(out, kept, entries_at(rows, j, LOOK_AHEAD), residuals + (j - low) * width,
                    sizes.of, square, width)
        out += self.pairs_at
        while low < high:
            for e in range(pairs.starts[low], pairs.starts[min(low + CELL_SPAN, high)]):
                prefetch(out + pairs.targets[e + LOOK_AHEAD])
                size = profile_at(pair_sizes, pairs.targets[e]) if sizes.of else 1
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
