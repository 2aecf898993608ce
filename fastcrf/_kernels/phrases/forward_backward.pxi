# Forward-backward a phrase at a time. Each pass makes the tables of the phrases,
#     M(c) = diag(e_c) A        M(w c) = M(w) M(c)        for a symbol c and a phrase w,
# and takes one step for each phrase:
#     m_j = m_{j−1} M_j         r_{j−1} = M_j r_j         G(M_j) += m_{j−1}ᵀ r_j / (m_j · r_j)
# with m_0 = π, and the last r the e of the last position, which is in no phrase. G is the
# derivative of log Z by each table. It goes back through the products,
#     G(w) += G(w c) M(c)ᵀ      G(c) += M(w)ᵀ G(w c),
# and then G(c) ⊙ M(c) are the expected moves from the positions that hold c.
#
# No row of a table sums to more than 1. All this is safe from underflow while every m_j(b)
# and m_j · r_j is at least least_safe(), and no table has magnified a loss by more than MOST_LOSS.
#
# Needs phrases/parsing.pxi, hmm/emissions.pxi, chain/logspace.pxi.

from fastcrf._core.threads import check_interrupt

cdef enum:
    PHRASE_BLOCK = 1 << 17  # This many numbers of m are kept at once.
    BLOCKS_A_CHECK = 64     # Ctrl-C is seen after so many.

cdef double MOST_LOSS = 1e100


@cython.final
cdef class PhrasePass(Scratch):
    """One thread's pass over some of the sequences."""

    cdef Phrases book
    cdef Emissions emissions
    cdef Py_ssize_t k, width, size, block_size

    # These have an entry for each phrase.
    cdef real* tables
    cdef real* transposed
    cdef real* gradients
    cdef real* factors    # what the table was multiplied by
    cdef double* removed  # the log of all that was taken out of it
    cdef double* losses   # the most that underflow took from a row, in smallest normal numbers

    # These have a row for each code.
    cdef real* likelihoods
    cdef double* tops      # the log of what was taken out of those
    cdef real* posteriors  # Σ γ over the positions that hold it

    cdef real* start
    cdef real* forward   # m over a block
    cdef real* backward  # r over a block
    cdef real* at_cuts   # m at the beginning of each block of a sequence
    cdef real* least     # for each state, of any m_j but the first
    cdef real* counts    # as hmm/entry.pxi lays them out, or NULL
    cdef Scratch current

    def __init__(self, Phrases book):
        cdef Py_ssize_t s, longest = 1, n = book.n_phrases, width = padded(book.k)
        self.book, self.k, self.width, self.size = book, book.k, width, book.k * width
        for s in range(book.n_sequences):
            longest = max(longest, book.firsts[s + 1] - book.firsts[s])
        self.block_size = min(longest, PHRASE_BLOCK // width)
        self.tables = <real*>self.zeros(3 * n * self.size, sizeof(real))
        self.transposed = self.tables + n * self.size
        self.gradients = self.transposed + n * self.size
        self.factors = <real*>self.take(3 * n + book.n_codes, sizeof(real))
        self.removed, self.losses = self.factors + n, self.factors + 2 * n
        self.tops = self.factors + 3 * n
        self.likelihoods = <real*>self.zeros((2 * book.n_codes + 1) * width, sizeof(real))
        self.posteriors = self.likelihoods + book.n_codes * width
        self.start = self.posteriors + book.n_codes * width
        self.forward = <real*>self.take(2 * (self.block_size + 1) * width, sizeof(real))
        self.backward = self.forward + (self.block_size + 1) * width
        self.least = <real*>self.take((longest // self.block_size + 2) * width, sizeof(real))
        self.at_cuts = self.least + width

    def aim(self, Emissions emissions, counts):
        """Name the input, and the array that takes the counts, if any."""
        self.emissions, self.current = emissions, Scratch()
        self.counts = <real*>self.current.hold(counts, sizeof(real))

    def run(self, const real[::1] start, const real[:, ::1] table, Py_ssize_t low, Py_ssize_t high,
            double[::1] totals) -> bool:
        """Write log Z of these sequences, add to the counts, and return whether all were safe."""
        cdef bint is_safe
        with nogil:
            is_safe = self.sweep(&start[0], &table[0, 0], low, high, &totals[0])
        return is_safe

    cdef bint sweep(self, const real* start, const real* table, Py_ssize_t low, Py_ssize_t high,
                    double* totals) except -1 nogil:
        cdef bint is_safe
        mode = flush_subnormals()
        try:
            pad(self.start, start, self.k, 0)
            is_safe = self.make_tables(table)
            while is_safe and low < high:
                totals[low] = self.cross(low)
                is_safe, low = totals[low] > -INFINITY, low + 1
            if is_safe and self.counts:
                self.count()
        finally:
            restore_subnormals(mode)
        return is_safe

    cdef bint make_tables(self, const real* moves) noexcept nogil:
        """Make each phrase's M, clear its G, and return whether they are all safe."""
        cdef Py_ssize_t p, a, b, left, right, k = self.k, width = self.width, size = self.size
        cdef real* table
        for p in range(self.book.n_phrases):
            table = self.tables + p * size
            if p >= self.book.n_codes:
                left, right = self.book.prefix[p], self.book.symbol[p]
                multiply(table, strided(self.tables + left * size, width, 1, NULL),
                         matrix(self.tables + right * size, k, width, False), k, False)
                self.removed[p] = self.removed[left] + self.removed[right]
                self.losses[p] = self.losses[left] + self.losses[right] + k * k
            elif self.book.example[p] >= 0:
                self.removed[p] = self.tops[p] = self.emissions.likelihoods(
                    self.likelihoods + p * width, self.book.example[p], 1)
                self.losses[p] = 2 * k
                for a in range(k):
                    pad(table + a * width, moves + a * k, k, 0)
                    scale(table + a * width, self.likelihoods[p * width + a], width)
            else:
                continue
            self.factors[p] = 1
            if self.book.length[p] % 4 == 1 and not self.rescale(p):  # the others shrink little
                return False
            for a in range(k if self.counts else 0):
                for b in range(k):
                    self.transposed[p * size + b * width + a] = table[a * width + b]
        clear(self.gradients, self.book.n_phrases * size if self.counts else 0)
        clear(self.posteriors, self.book.n_codes * width)
        return True

    cdef bint rescale(self, Py_ssize_t p) noexcept nogil:
        """Divide a table by its largest row sum, and return whether that leaves it safe."""
        cdef real* table = self.tables + p * self.size
        cdef real top = least_safe()
        cdef Py_ssize_t a
        for a in range(self.k):
            top = max(top, row_sum(table + a * self.width, self.width))
        self.factors[p] = 1 / top
        scale(table, self.factors[p], self.size)
        self.removed[p] += log(top)
        self.losses[p] /= top
        return self.losses[p] < MOST_LOSS

    cdef double cross(self, Py_ssize_t s) except? 1 nogil:
        """Return a sequence's log Z, or -inf if it was not safe; and add to each G.

        The forward pass keeps m only between blocks, and the way back makes each block's again.
        """
        cdef const int16_t* steps = self.book.steps + self.book.firsts[s]
        cdef Py_ssize_t n = self.book.firsts[s + 1] - self.book.firsts[s] - 1
        if n < 0:
            return 0
        cdef Py_ssize_t i, k = self.k, width = self.width, size = self.block_size
        cdef Py_ssize_t n_cuts = n // size, last = steps[n]
        cdef const real* e = self.likelihoods + last * width
        cdef real weight = self.book.weights[s] if self.book.weights else 1
        cdef double log_z = self.tops[last]
        cdef block b = block(steps, size, self.tables, self.transposed, self.removed, self.forward,
                             NULL, self.least)
        fill(self.least, 1, width)
        pad(b.m, self.start, k, 0)
        for i in range(n_cuts):
            pad(self.at_cuts + i * width, b.m, k, 0)
            log_z += read_phrases(b, k)
            pad(b.m, b.m + size * width, k, 0)
            b.phrases += size
            self.between_blocks(i)
        b.n = n - n_cuts * size
        if self.counts:
            b.r = self.backward
            pad(b.r + b.n * width, e, k, 0)
        log_z += read_phrases(b, k)
        cdef double total = dot(b.m + b.n * width, e, width)
        pad(self.least, self.least, k, 1)
        if row_below(self.least, least_safe(), width) or not total >= least_safe():
            return -INFINITY
        if not self.counts:
            return log_z + log(total)
        self.add_posteriors(self.posteriors + last * width, b.m + b.n * width, e, weight)
        for i in range(n_cuts, -1, -1):
            if i < n_cuts:
                b.phrases, b.n = steps + i * size, size
                pad(b.m, self.at_cuts + i * width, k, 0)
                pad(b.r + size * width, b.r, k, 0)
                read_phrases(b, k)
                self.between_blocks(i)
            if not count_phrases(self.gradients, b, weight, k) >= least_safe():
                return -INFINITY
        self.add_posteriors(self.counts, self.start, b.r, weight)
        return log_z + log(total)

    cdef inline int between_blocks(self, Py_ssize_t i) except -1 nogil:
        if i % BLOCKS_A_CHECK == BLOCKS_A_CHECK - 1:
            with gil:
                check_interrupt()
        return 0

    cdef void add_posteriors(self, real* out, const real* m, const real* r,
                             real weight) noexcept nogil:
        cdef Py_ssize_t b
        cdef real factor = weight / dot(m, r, self.width)
        for b in range(self.k):
            out[b] += m[b] * r[b] * factor

    cdef void count(self) noexcept nogil:
        """Take each G back to the symbols, and add what those show to the counts."""
        cdef Py_ssize_t p, a, left, right, k = self.k, width = self.width, size = self.size
        cdef real* own
        for p in range(self.book.n_phrases - 1, -1, -1):
            own = self.gradients + p * size
            if p >= self.book.n_codes:
                left, right = self.book.prefix[p] * size, self.book.symbol[p] * size
                scale(own, self.factors[p], size)
                multiply(self.gradients + left, strided(own, width, 1, NULL),
                         matrix(self.transposed + right, k, width, False), k, True)
                multiply(self.gradients + right, strided(self.tables + left, 1, width, NULL),
                         matrix(own, k, width, False), k, True)
            elif self.book.example[p] >= 0:
                product(own, own, self.tables + p * size, 1, size)
                add_scaled(self.counts + width, 1, own, size)
                for a in range(k):
                    self.posteriors[p * width + a] += row_sum(own + a * width, width)
                self.emissions.count(self.counts + (1 + k) * width, self.posteriors + p * width,
                                     self.book.example[p], 1)
