# The forward recursion on exponentiated scores: k exponentials a position, and no logarithm.
# With F = exp(T − max T), and start and end added to the first and last scores,
#     e_j = exp(scores_j − max scores_j) / c_{j-1}
#     α_j = (α_{j-1} F) ⊙ e_j        c_j = Σ α_j      log Z = Σ_j log c_j + the maxima
#
# A healthy c_j does not show that this is safe, since a label that underflowed may win later.
# It is safe if every label has (α_{j-1} F)(b) ≥ least_safe() c_{j-1}: then whatever underflowed is
# negligible to each way of going on. Failing that, `underflow_is_negligible` bounds what can have
# been lost. A sequence that fails that too goes to `LogLattice`.
#
# Needs chain/block.pxi, chain/logspace.pxi.

ctypedef struct LongProduct:  # factor · exp(logs)
    double factor
    double logs


cdef inline void multiply_by(LongProduct* product, double factor, double logs) noexcept nogil:
    """Multiply the product by factor · exp(logs), keeping its own factor in range."""
    product.factor *= factor
    product.logs += logs
    if not 1e-150 < product.factor < 1e150:
        product.logs += log(product.factor)
        product.factor = 1


cdef double exponentiate_rows(real* out, Sequence x, Transitions transitions, Py_ssize_t low,
                              Py_ssize_t high, bint ended, double removed) noexcept nogil:
    """Write exp(scores_j − max scores_j) for these positions; return `removed` plus the maxima.

    The end scores are added only if the sequence has `ended`.
    """
    cdef Py_ssize_t j, k = transitions.k, width = transitions.width
    cdef real* row = out
    for j in range(low, high):
        pad(row, x.scores + j * x.stride, k, -INFINITY)
        removed += subtract_max(row, width)
        if j == 0:
            add_scaled(row, 1, transitions.start, width)
            removed += subtract_max(row, width)
        if j == x.m - 1 and ended:
            add_scaled(row, 1, transitions.end, width)
            removed += subtract_max(row, width)
        row += width
        if j == high - 1 or row - out > PAIR_ROWS * width:  # many at once keep the pipeline full
            exponentiate(out, out, 0, row - out)
            out = row
    return removed


cdef class ForwardLattice(Block):
    """The rescaled forward recursion over a block of sequences."""

    cdef Transitions transitions
    cdef LogLattice exact
    cdef Py_ssize_t k, width
    cdef real* alpha
    cdef real* emit   # e after `forward`, r after `backward`
    cdef real* ahead  # per running sequence, α_{j-1} F or β_j
    cdef real* q

    # These have an entry for each sequence of the block.
    cdef real total[BLOCK_SEQUENCES]           # its latest c_j
    cdef LongProduct mass[BLOCK_SEQUENCES]     # Π c_j, with the maxima of T put back
    cdef double removed[BLOCK_SEQUENCES]       # the maxima of its scores
    cdef bint near_underflow[BLOCK_SEQUENCES]  # whether some (α_{j-1} F)(b) was not safe
    cdef bint safe[BLOCK_SEQUENCES]

    def __init__(self, Transitions transitions, Py_ssize_t longest):
        self.transitions, self.k, self.width = transitions, transitions.k, transitions.width
        self.exact = LogLattice(transitions, longest)
        self.alpha = <real*>self.take((longest + BLOCK_ROWS) * self.width, sizeof(real))
        self.emit = <real*>self.take((longest + BLOCK_ROWS) * self.width, sizeof(real))
        self.ahead = <real*>self.take(BLOCK_SEQUENCES * self.width, sizeof(real))
        self.q = <real*>self.take(self.k * self.width, sizeof(real))

    @cython.final
    cdef void exponentiate_scores(self, Py_ssize_t i, Py_ssize_t low, Py_ssize_t high,
                                  bint ended) noexcept nogil:
        """Fill these positions of sequence i in `emit`, and add their maxima to `removed`."""
        self.removed[i] = exponentiate_rows(self.emit + (self.first[i] + low) * self.width,
                                            self.sequences[i], self.transitions, low, high, ended,
                                            self.removed[i])

    @cython.final
    cdef inline void first_step(self, Py_ssize_t i) noexcept nogil:
        """Compute α_1 and c_1 of sequence i."""
        cdef Py_ssize_t at = self.first[i] * self.width
        pad(self.alpha + at, self.emit + at, self.k, 0)
        self.total[i] = row_sum(self.alpha + at, self.width)
        self.near_underflow[i], self.safe[i] = False, self.total[i] >= least_safe()
        if not self.safe[i]:
            self.total[i] = 1
        self.mass[i] = LongProduct(self.total[i], 0)

    @cython.final
    cdef inline void forward_step(self, Py_ssize_t i, Py_ssize_t j,
                                  Py_ssize_t width) noexcept nogil:
        """Compute e_j, α_j and c_j of sequence i from α_{j-1} F."""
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
        if any_below(least, splat(least_safe() * self.total[i])):
            self.near_underflow[i] = True
        self.total[i] = sum_lanes(total)
        if not self.total[i] >= least_safe():
            self.safe[i], self.total[i] = False, 1
        multiply_by(&self.mass[i], self.total[i], self.transitions.top)

    @cython.final
    cdef inline bint is_narrow(self) noexcept nogil:
        """Return whether the block is one long sequence whose rows are single vectors.

        Nothing then hides the latency of a step, so the middle positions get loops of their own
        that keep it in registers. They do the same arithmetic in the same order.
        """
        return (self.count == 1 and self.width == LANES and self.transitions.shared
                and self.sequences[0].m > 2)

    @cython.final
    cdef inline Py_ssize_t forward_narrow(self, bint exponentiated) noexcept nogil:
        """Step from position 1 to the last or the first unsafe one, and return that position.

        If the scores are already `exponentiated`, it reads them from `emit`.
        """
        cdef Sequence x = self.sequences[0]
        cdef Py_ssize_t j = 1, k = self.k
        cdef const real* factors = self.transitions.factors
        cdef vec* emit = <vec*>self.emit
        cdef vec* alpha = <vec*>self.alpha
        cdef vec scores, ahead, e, a = alpha[0]
        cdef LongProduct mass = self.mass[0]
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
            if not next_total >= least_safe():
                break
            if any_below(ahead, splat(least_safe() * total)):
                self.near_underflow[0] = True
            emit[j], alpha[j], total = e, a, next_total
            removed += top
            multiply_by(&mass, total, table_top)
            j += 1
        self.mass[0], self.removed[0], self.total[0] = mass, removed, total
        return j

    @cython.final
    cdef bint underflow_is_negligible(self, Py_ssize_t i) noexcept nogil:
        """Return whether all that underflow can have taken from sequence i is below rounding.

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
            self.transitions.forward(ahead, self.q)
            for v in range(vectors(width)):
                lost[v] = mul_add(add((<vec*>ahead)[v], splat(1)), (<vec*>(self.emit + at))[v],
                                  splat(1))
            if not row_sum(self.q, width) < limit * row_sum(self.alpha + at, width):
                return False
        return True

    @cython.final
    cdef void forward_from(self, Py_ssize_t resume) noexcept nogil:
        """Fill the rest of `alpha`, and settle which sequences are safe."""
        cdef Py_ssize_t i, j, running = self.count, width = self.width
        cdef const Py_ssize_t* first = self.first
        for j in range(resume, self.sequences[0].m if self.count else 0):
            while self.sequences[running - 1].m <= j:
                running -= 1
            if self.transitions.shared:
                self.transitions.forward_rows(
                    self.ahead, strided(self.alpha + (j - 1) * width, width, 1, first), running)
            for i in range(running):
                if not self.transitions.shared:
                    self.transitions.prepare(self.sequences[i].edge + j - 1)
                    self.transitions.forward(self.ahead + i * width,
                                             self.alpha + (self.first[i] + j - 1) * width)
                if width == LANES:  # as a constant, it leaves no loop
                    self.forward_step(i, j, LANES)
                else:
                    self.forward_step(i, j, width)
        for i in range(self.count):
            if self.safe[i] and self.near_underflow[i]:
                self.safe[i] = self.underflow_is_negligible(i)

    @cython.final
    cdef void write_log_z(self, double* log_z, bint ended) noexcept nogil:
        """Write each sequence's log Z, recomputing in logs those that were not safe."""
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
                    log_z[self.number[i]] = self.exact.shifts[self.sequences[i].m - 1]

    @cython.final
    cdef void forward(self, double* log_z, bint ended) noexcept nogil:
        """Fill `alpha` from the block's scores, and write log Z."""
        cdef Py_ssize_t i, resume = 1
        for i in range(self.count):
            self.removed[i] = 0
            self.exponentiate_scores(i, 0, 1, ended)
            self.first_step(i)
            if self.is_narrow():
                resume = self.forward_narrow(False)
            self.exponentiate_scores(i, resume, self.sequences[i].m, ended)
        self.forward_from(resume)
        self.write_log_z(log_z, ended)

    @cython.final
    cdef void filter(self, real* out, Py_ssize_t stride) noexcept nogil:
        """Write each α_j, normalised. It must follow a `forward` without end scores."""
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
