# Forward-backward on exponentiated scores: k exponentials a position, and no logarithm.
# With F = exp(T − max T), and start and end added to the first and last scores,
#     e_j = exp(scores_j − max scores_j) / c_{j-1}
#     α_j = (α_{j-1} F) ⊙ e_j        c_j = Σ α_j      log Z = Σ_j log c_j + the maxima
#     r_j = e_j ⊙ β_j                β_{j-1} = F r_j      β_m = 1 / c_m
#     p(s_j) = α_j ⊙ β_j             q_j(a, b) = α_{j-1}(a) F(a, b) r_j(b)
#
# A healthy c_j does not show that this is safe, since a label that underflowed may win later.
# It is safe if every label has (α_{j-1} F)(b) ≥ trusted() c_{j-1}: then whatever underflowed is
# negligible to each way of going on, and r is bounded. Failing that, `audit` follows the most that
# can have been lost. A sequence that fails that too goes to `LogLattice`.
#
# The sequences of a block step together, so that one pass over F serves them all.

cpdef enum:
    BLOCK_SEQUENCES = 16

cdef enum:
    BLOCK_ROWS = 192
    PAIR_ROWS = 128      # rows in one product αᵀr: its factors stay in cache
    REBALANCE_EVERY = 32  # steps; rounding lets Σ α_j β_j drift


cdef Py_ssize_t block_end(const int64_t* offsets, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Where the block that starts at sequence `first` ends: under BLOCK_ROWS plus one sequence."""
    cdef Py_ssize_t s = first
    stop = min(stop, first + BLOCK_SEQUENCES)
    while s < stop and offsets[s] - offsets[first] < BLOCK_ROWS:
        s += 1
    return s


ctypedef struct Product:  # factor · exp(logs)
    double factor
    double logs


cdef inline void times(Product* product, double factor, double logs) noexcept nogil:
    product.factor *= factor
    product.logs += logs
    if not 1e-150 < product.factor < 1e150:
        product.logs += log(product.factor)
        product.factor = 1


cdef double exponentiate_rows(real* out, Sequence x, Transitions transitions, Py_ssize_t low,
                              Py_ssize_t high, bint ended, double removed) noexcept nogil:
    """exp(scores_j − max scores_j) for these positions. Returns `removed` plus the maxima."""
    cdef Py_ssize_t j, k = transitions.k, width = transitions.width
    cdef real* row = out
    for j in range(low, high):
        pad(row, x.scores + j * x.stride, k, -INFINITY)
        removed += level(row, width)
        if j == 0:
            add_scaled(row, 1, transitions.start, width)
            removed += level(row, width)
        if j == x.m - 1 and ended:
            add_scaled(row, 1, transitions.end, width)
            removed += level(row, width)
        row += width
        if j == high - 1 or row - out > PAIR_ROWS * width:  # many at once keep the pipeline full
            exponentiate(out, out, 0, row - out)
            out = row
    return removed


@cython.final
cdef class Lattice(Scratch):
    cdef Transitions transitions
    cdef LogLattice exact
    cdef Py_ssize_t k, width
    cdef real* alpha
    cdef real* emit   # e after `forward`, r after `backward`
    cdef real* ahead  # per running sequence, α_{j-1} F or β_j
    cdef real* q

    # The block, longest sequence first, so that those still running are always the first few.
    cdef Py_ssize_t count, rows
    cdef Sequence sequences[BLOCK_SEQUENCES]
    cdef Py_ssize_t number[BLOCK_SEQUENCES]  # its place in the caller's order
    cdef Py_ssize_t first[BLOCK_SEQUENCES]   # its first row
    cdef real total[BLOCK_SEQUENCES]         # its latest c_j
    cdef Product mass[BLOCK_SEQUENCES]       # Π c_j, with the maxima of T put back
    cdef double removed[BLOCK_SEQUENCES]     # the maxima of its scores
    cdef bint starved[BLOCK_SEQUENCES]       # whether some (α_{j-1} F)(b) was too small to trust
    cdef bint safe[BLOCK_SEQUENCES]

    def __init__(self, Transitions transitions, Py_ssize_t longest):
        self.transitions, self.k, self.width = transitions, transitions.k, transitions.width
        self.exact = LogLattice(transitions, longest)
        self.alpha = <real*>self.take((longest + BLOCK_ROWS) * self.width, sizeof(real))
        self.emit = <real*>self.take((longest + BLOCK_ROWS) * self.width, sizeof(real))
        self.ahead = <real*>self.take(BLOCK_SEQUENCES * self.width, sizeof(real))
        self.q = <real*>self.take(self.k * self.width, sizeof(real))

    cdef void load(self, const real* scores, Py_ssize_t stride, const int64_t* offsets,
                   const int64_t* edges, Py_ssize_t count) noexcept nogil:
        """Take a block whose first row is at `scores`. Empty sequences are left out."""
        cdef Py_ssize_t s, i, m, row
        self.count, self.rows = 0, offsets[count] - offsets[0]
        for s in range(count):
            row, m = offsets[s] - offsets[0], offsets[s + 1] - offsets[s]
            if m == 0:
                continue
            i = self.count
            while i and self.sequences[i - 1].m < m:
                self.sequences[i] = self.sequences[i - 1]
                self.number[i], self.first[i] = self.number[i - 1], self.first[i - 1]
                i -= 1
            self.sequences[i] = Sequence(scores + row * stride, stride, m, edges[s])
            self.number[i], self.first[i] = s, row
            self.count += 1

    cdef void exponentiate_scores(self, Py_ssize_t i, Py_ssize_t low, Py_ssize_t high,
                                  bint ended) noexcept nogil:
        """Fill these positions of sequence i in `emit`, and add their maxima to `removed`."""
        self.removed[i] = exponentiate_rows(self.emit + (self.first[i] + low) * self.width,
                                            self.sequences[i], self.transitions, low, high, ended,
                                            self.removed[i])

    cdef inline void begin(self, Py_ssize_t i) noexcept nogil:
        """α_1 and c_1 of sequence i."""
        cdef Py_ssize_t at = self.first[i] * self.width
        pad(self.alpha + at, self.emit + at, self.k, 0)
        self.total[i] = row_sum(self.alpha + at, self.width)
        self.starved[i], self.safe[i] = False, self.total[i] >= trusted()
        if not self.safe[i]:
            self.total[i] = 1
        self.mass[i] = Product(self.total[i], 0)

    cdef inline void advance(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t width) noexcept nogil:
        """e_j, α_j and c_j of sequence i, from α_{j-1} F."""
        cdef Py_ssize_t at = (self.first[i] + j) * width
        cdef const vec* ahead = <vec*>(self.ahead + i * width)
        cdef vec* emit = <vec*>(self.emit + at)
        cdef vec* alpha = <vec*>(self.alpha + at)
        cdef vec inverse = splat(1 / self.total[i]), least = ahead[0], total = splat(0), e, a
        cdef size_t v
        for v in range(vectors(width)):
            least = smaller(least, ahead[v])
            e = mul(emit[v], inverse)
            a = mul(ahead[v], e)
            emit[v], alpha[v], total = e, a, add(total, a)
        if any_below(least, splat(trusted() * self.total[i])):
            self.starved[i] = True
        self.total[i] = sum_lanes(total)
        if not self.total[i] >= trusted():
            self.safe[i], self.total[i] = False, 1
        times(&self.mass[i], self.total[i], self.transitions.top)

    cdef inline bint is_narrow(self) noexcept nogil:
        """Whether the block is one long sequence whose rows are single vectors.

        Nothing then hides the latency of a step, so the middle positions get loops of their own
        that keep it in registers. They do the same arithmetic in the same order.
        """
        return (self.count == 1 and self.width == LANES and self.transitions.shared
                and self.sequences[0].m > 2)

    cdef inline Py_ssize_t advance_narrow(self, bint exponentiated) noexcept nogil:
        """Go from position 1 up to the last, or to one that is unsafe, and return which."""
        cdef Sequence x = self.sequences[0]
        cdef Py_ssize_t j = 1, k = self.k
        cdef const real* factors = self.transitions.factors
        cdef vec* emit = <vec*>self.emit
        cdef vec* alpha = <vec*>self.alpha
        cdef vec scores, ahead, e, a = alpha[0]
        cdef Product mass = self.mass[0]
        cdef double removed = self.removed[0], table_top = self.transitions.top
        cdef real next_total, top = 0, total = self.total[0]
        while j < x.m - 1:
            if exponentiated:
                e = emit[j]
            else:
                scores = load_first(x.scores + j * x.stride, k, splat(-INFINITY))
                top = max_lanes(scores)
                e = exponential(sub(scores, splat(top)))
            e = mul(e, splat(1 / total))
            ahead = multiply_narrow(a, factors, k)
            a = mul(ahead, e)
            next_total = sum_lanes(a)
            if not next_total >= trusted():
                break
            if any_below(ahead, splat(trusted() * total)):
                self.starved[0] = True
            emit[j], alpha[j], total = e, a, next_total
            removed += top
            times(&mass, total, table_top)
            j += 1
        self.mass[0], self.removed[0], self.total[0] = mass, removed, total
        return j

    cdef bint audit(self, Py_ssize_t i) noexcept nogil:
        """Whether all that underflow can have taken from sequence i stays below rounding error.

        In units of the smallest normal number, each product loses at most 1, and a loss goes on
        as α does:  lost_j = (lost_{j-1} F + 1) ⊙ e_j + 1.  This bounds β and r as well.
        """
        cdef Py_ssize_t j, at, width = self.width
        cdef real* ahead = self.ahead + i * width
        cdef real limit = 1e270 if REAL_BITS == 64 else 1e24
        cdef vec* lost = <vec*>self.q
        cdef size_t v
        fill(self.q, 1, width)
        for j in range(1, self.sequences[i].m):
            at = (self.first[i] + j) * width
            self.transitions.prepare(self.sequences[i].edge + j - 1)
            self.transitions.push(ahead, self.q)
            for v in range(vectors(width)):
                lost[v] = mul_add(add((<vec*>ahead)[v], splat(1)), (<vec*>(self.emit + at))[v],
                                  splat(1))
            if not row_sum(self.q, width) < limit * row_sum(self.alpha + at, width):
                return False
        return True

    cdef void advance_from(self, Py_ssize_t resume) noexcept nogil:
        """Fill the rest of `alpha`, and settle which sequences are safe."""
        cdef Py_ssize_t i, j, running = self.count, width = self.width
        cdef const Py_ssize_t* first = self.first
        for j in range(resume, self.sequences[0].m if self.count else 0):
            while self.sequences[running - 1].m <= j:
                running -= 1
            if self.transitions.shared:
                multiply(self.ahead, strided(self.alpha + (j - 1) * width, width, 1, first),
                         self.transitions.onward, running, False)
            for i in range(running):
                if not self.transitions.shared:
                    self.transitions.prepare(self.sequences[i].edge + j - 1)
                    self.transitions.push(self.ahead + i * width,
                                          self.alpha + (self.first[i] + j - 1) * width)
                if width == LANES:  # as a constant, it leaves no loop
                    self.advance(i, j, LANES)
                else:
                    self.advance(i, j, width)
        for i in range(self.count):
            if self.safe[i] and self.starved[i]:
                self.safe[i] = self.audit(i)

    cdef void conclude(self, double* log_z, bint ended) noexcept nogil:
        """Write log Z of each sequence that is not empty. Only unsafe ones read their scores."""
        cdef Py_ssize_t i, width = self.width
        for i in range(self.count):
            if self.safe[i]:
                log_z[self.number[i]] = (self.removed[i] + self.mass[i].logs
                                         + log(self.mass[i].factor))
            else:  # zeros take no part in the block's products
                clear(self.alpha + self.first[i] * width, self.sequences[i].m * width)
                clear(self.emit + self.first[i] * width, self.sequences[i].m * width)
                self.total[i] = 1
                log_z[self.number[i]] = self.exact.forward(self.sequences[i])
                if not ended:
                    log_z[self.number[i]] = self.exact.levels[self.sequences[i].m - 1]

    cdef void forward(self, double* log_z, bint ended) noexcept nogil:
        """Fill `alpha` from the block's scores, and write log Z."""
        cdef Py_ssize_t i, resume = 1
        for i in range(self.count):
            self.removed[i] = 0
            self.exponentiate_scores(i, 0, 1, ended)
            self.begin(i)
            if self.is_narrow():
                resume = self.advance_narrow(False)
            self.exponentiate_scores(i, resume, self.sequences[i].m, ended)
        self.advance_from(resume)
        self.conclude(log_z, ended)

    cdef void filter(self, real* out, Py_ssize_t stride) noexcept nogil:
        """After `forward` without end scores: write each α_j, normalised."""
        cdef Py_ssize_t i, j, width = self.width
        cdef real* row
        for i in range(self.count):
            if not self.safe[i]:
                self.exact.forward(self.sequences[i])
            for j in range(self.sequences[i].m):
                if self.safe[i]:
                    row = self.alpha + (self.first[i] + j) * width
                    scale(row, 1 / row_sum(row, width), width)
                else:
                    row = self.exact.alpha + j * width
                    softmax(row, 1, width)
                unpad(out + (self.first[i] + j) * stride, row, self.k)

    cdef inline void retreat(self, Py_ssize_t i, Py_ssize_t j, real weight, real* out,
                             Py_ssize_t stride, Py_ssize_t width) noexcept nogil:
        """r_j and the marginals of sequence i, from β_j."""
        cdef Py_ssize_t row = self.first[i] + j
        cdef real* beta = self.ahead + i * width
        cdef const vec* alpha = <vec*>(self.alpha + row * width)
        cdef vec* emit = <vec*>(self.emit + row * width)
        cdef size_t v, last = vectors(width) - 1
        cdef real total
        if j == self.sequences[i].m - 1:
            fill(beta, weight / self.total[i], width)
        elif j % REBALANCE_EVERY == REBALANCE_EVERY - 1:
            total = dot(<real*>alpha, beta, width)
            scale(beta, weight / total if total else 0, width)
        for v in range(last + 1):
            emit[v] = mul(emit[v], (<vec*>beta)[v])
        if out:
            out += row * stride
            for v in range(last):
                store(out + v * LANES, mul(alpha[v], (<vec*>beta)[v]))
            store_first(out + last * LANES, min(stride - <Py_ssize_t>last * LANES, LANES),
                        mul(alpha[last], (<vec*>beta)[last]))

    cdef Py_ssize_t retreat_narrow(self, Py_ssize_t j, real* out, Py_ssize_t stride) noexcept nogil:
        """Go back from j until the next position is the first or due for rebalancing."""
        cdef const real* transposed = self.transitions.transposed.first
        cdef const vec* alpha = <vec*>self.alpha
        cdef vec* emit = <vec*>self.emit
        cdef vec r, beta = load(self.ahead)
        cdef Py_ssize_t k = self.k
        while j > 1 and j % REBALANCE_EVERY:
            j -= 1
            emit[j] = r = mul(emit[j], beta)
            if out:
                store_first(out + j * stride, stride, mul(alpha[j], beta))
            beta = multiply_narrow(r, transposed, k)
        store(self.ahead, beta)
        return j

    cdef void backward(self, const double* weights, double* log_z, real* out, Py_ssize_t stride,
                       PairSink sink) noexcept nogil:
        """After `forward`: marginals to `out` and pairs to `sink`, times each sequence's weight.

        Any of the three may be absent. `stride` is k or the padded width.
        """
        cdef Py_ssize_t i, j, running = 0, width = self.width
        cdef bint per_edge = sink is not None and (sink.per_edge or not self.transitions.shared)
        cdef const Py_ssize_t* first = self.first
        cdef real weight[BLOCK_SEQUENCES]
        for i in range(self.count):
            weight[i] = weights[self.number[i]] if weights else 1
        j = self.sequences[0].m if self.count else 0
        while j:
            j -= 1
            while running < self.count and self.sequences[running].m > j:
                running += 1
            for i in range(running):
                if width == LANES:
                    self.retreat(i, j, weight[i], out, stride, LANES)
                else:
                    self.retreat(i, j, weight[i], out, stride, width)
            if j == 0:
                break
            if self.transitions.shared:
                multiply(self.ahead, strided(self.emit + j * width, width, 1, first),
                         self.transitions.transposed, running, False)
            if per_edge or not self.transitions.shared:
                for i in range(running):
                    self.cross_edge(i, j, sink)
            elif self.is_narrow():
                j = self.retreat_narrow(j, out, stride)
        if sink is not None and not per_edge:
            self.sum_pairs(sink)
        for i in range(self.count):
            if not self.safe[i] and not self.backward_in_logs(i, weight[i], out, stride, sink):
                log_z[self.number[i]] = -INFINITY

    cdef void cross_edge(self, Py_ssize_t i, Py_ssize_t j, PairSink sink) noexcept nogil:
        """What needs the edge's own table: β_{j-1} unless tables are shared, and q_j."""
        cdef Py_ssize_t a, width = self.width, edge = self.sequences[i].edge + j - 1
        cdef const real* alpha = self.alpha + (self.first[i] + j - 1) * width
        cdef const real* r = self.emit + (self.first[i] + j) * width
        if not self.transitions.shared:
            self.transitions.prepare(edge)
            self.transitions.pull(self.ahead + i * width, r)
        if sink is not None and self.safe[i]:
            for a in range(self.k):
                product(self.q + a * width, r, self.transitions.factors + a * width, alpha[a],
                        width)
            sink.take(edge, self.q)

    cdef void sum_pairs(self, PairSink sink) noexcept nogil:
        """Σ_j q_j = F ⊙ Σ_j α_{j-1}ᵀ r_j, over the whole block or each sequence."""
        cdef Py_ssize_t i
        for i in range(self.count):  # no edge leads into a first position
            clear(self.emit + self.first[i] * self.width, self.width)
            if sink.per_sequence:
                self.sum_rows(sink, self.first[i], self.first[i] + self.sequences[i].m,
                              self.sequences[i].edge)
        if not sink.per_sequence:
            self.sum_rows(sink, 0, self.rows, -1)

    cdef inline void sum_rows(self, PairSink sink, Py_ssize_t row, Py_ssize_t stop,
                              Py_ssize_t edge) noexcept nogil:
        cdef Py_ssize_t width = self.width
        row += 1
        while row < stop:
            multiply(self.q, strided(self.alpha + (row - 1) * width, 1, width, NULL),
                     matrix(self.emit + row * width, min(stop - row, PAIR_ROWS), width, False),
                     self.k, False)
            product(self.q, self.q, self.transitions.factors, 1, self.k * width)
            sink.take(edge, self.q)
            row += PAIR_ROWS

    cdef bint backward_in_logs(self, Py_ssize_t i, real weight, real* out, Py_ssize_t stride,
                               PairSink sink) noexcept nogil:
        """`backward` for one unsafe sequence; returns whether it has a path."""
        cdef Sequence x = self.sequences[i]
        cdef Py_ssize_t j
        if self.exact.forward(x) == -INFINITY:
            return False
        self.exact.backward(x)
        for j in range(x.m):
            if self.exact.marginal(j, weight) == -INFINITY:
                return False
            if out:
                unpad(out + (self.first[i] + j) * stride, self.exact.row, stride)
            if j and sink is not None:
                if self.exact.pair(x, j, weight) == -INFINITY:
                    return False
                sink.take(x.edge + j - 1, self.exact.q)
        return True
