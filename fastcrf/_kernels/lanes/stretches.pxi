# The plan by which sequences fill the lanes of a vector. A short sequence takes one lane, beside
# others of about its length. A long one is cut into stretches, which need the message from each
# side. Those are first guessed, and each stretch then shows what it really passes on. If guess and
# truth agree at every seam, then by induction from the two ends all the guesses were true.
#
# A chain forgets, so a guess can be the message after a warm-up on the positions next to the cut.
# Where it forgets too slowly, each stretch's product P = diag(e_1) F ⋯ F diag(e_m) gives the
# messages, at k times the cost. A pass makes these attempts in order, until one succeeds:
#
#     guesses from             left out
#     a warm-up of 1 chunk     in an all-or-nothing plan whose products cost less
#     one of 2, 4, 8 chunks    likewise, and there also if it is over half of the longest stretch
#     the products             with more than MOST_IN_PRODUCTS states
#
# What fails them all, or nears underflow, is left to the caller.
#
# Needs simd/lanes.pxi, chain/logspace.pxi.

import numpy as np

ctypedef struct Stretch:
    int64_t first  # its first position, among all
    int64_t sequence
    int32_t size   # 0 in an empty lane
    uint8_t continues, is_continued  # whether a stretch of its sequence comes before it, and after

ctypedef struct Attempt:
    bint multiplies     # whether the guesses come from the products
    Py_ssize_t warm_up  # if not, from this many positions

LONGEST_WHOLE = 1024  # positions; a longer sequence should be cut

cdef enum:
    STRETCH_NUMBERS = 8192  # A stretch with more numbers of α would leave the second cache.
    N_WARM_UPS = 4          # Each is twice as long as the one before.
    PASSES_PER_RETRY = 16   # A fit tries the cheaper attempts again this often.

cdef enum Status:
    DONE
    PENDING
    FAILED

cdef double SEAM_TOLERANCE = 1e-12  # Rounding alone may reach a fifth of this along a stretch.
cdef double NEGLIGIBLE = 1e-200     # This is lost beside anything that is safe from underflow.


cdef inline Py_ssize_t longest_stretch(Py_ssize_t k) noexcept:
    """Return the most positions in a stretch. Fewer would spend too much on their warm-ups."""
    return max(STRETCH_NUMBERS // k, 1024)


cdef double copy_rescaled(real* out, const real* row, Py_ssize_t step,
                          Py_ssize_t k) noexcept nogil:
    """Copy k numbers that lie `step` apart over their largest, and return that."""
    cdef Py_ssize_t b
    cdef double top = NEGLIGIBLE
    for b in range(k):
        top = max(top, row[b * step])
    for b in range(k):
        out[b] = row[b * step] / top
    return top


cdef bint agree(const real* guessed, const real* found, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(k):
        if not fabs(guessed[b] - found[b]) <= SEAM_TOLERANCE * found[b] + NEGLIGIBLE:
            return False
    return True


@cython.final
cdef class Stretches(Scratch):
    """The plan for some sequences, and the state of a pass over them, which all threads share.

    A group is LANES stretches, the longest first. Those of cut sequences come first, in order.
    """

    cdef Stretch* stretches
    cdef Py_ssize_t k, count, n_cut, longest, n_sequences
    cdef const int64_t* offsets
    cdef const double* weights  # per sequence, or NULL
    cdef bint is_all_or_nothing

    # The chain, as factors of at most 1.
    cdef real* start
    cdef real* end
    cdef real* onward      # F, with rows MOST_IN_LANES apart
    cdef real* transposed

    # Each cut stretch has a row of each of these. A message's largest entry is 1.
    cdef real* before   # the guess of α F at its first position
    cdef real* after    # the guess of e ⊙ β at the position that follows it
    cdef real* passed_on
    cdef real* passed_back
    cdef real* products  # P, as k rows
    cdef double* log_z   # of its own positions, given `before`

    cdef Attempt attempts[N_WARM_UPS + 1]
    cdef Py_ssize_t n_attempts, n_passes
    cdef Py_ssize_t attempt  # the current one; a pass begins with the one that last succeeded
    cdef bint both_ways, has_failed
    cdef void* e_holder      # the kernel, if any, that still has e from this attempt's products
    cdef uint8_t* status
    cdef double* log_zs
    cdef readonly object totals, is_left  # of each sequence, after a pass

    def __init__(self, offsets, weights, Py_ssize_t k, Py_ssize_t longest_whole, bint takes_whole,
                 bint is_all_or_nothing):
        """Cut the sequences that are longer than `longest_whole`, which is at least 2 LANES.

        The others are left to the caller, unless it `takes_whole` ones. If it
        `is_all_or_nothing`, as counts must be, one failure repeats or leaves every sequence.
        """
        cdef Py_ssize_t s, m, n = len(offsets) - 1
        self.k, self.n_sequences, self.is_all_or_nothing = k, n, is_all_or_nothing
        self.offsets = <int64_t*>self.hold(offsets, sizeof(int64_t))
        self.weights = <double*>self.hold(weights, sizeof(double))
        cdef Py_ssize_t most = (n + 1) * LANES + self.offsets[n] // longest_stretch(k)
        self.stretches = <Stretch*>self.take(most, sizeof(Stretch))
        for s in range(n):
            if (m := self.offsets[s + 1] - self.offsets[s]) > longest_whole:
                self.cut(s, m)
        self.n_cut = self.count
        if takes_whole:
            self.group_by_length(longest_whole)
        for s in range(self.count):
            self.longest = max(self.longest, self.stretches[s].size)
        self.list_attempts()
        self.make_room()

    cdef make_room(self):
        cdef Py_ssize_t k = self.k, rows = self.n_cut * k
        self.start = <real*>self.zeros(2 * k + 2 * k * MOST_IN_LANES, sizeof(real))
        self.end, self.onward = self.start + k, self.start + 2 * k
        self.transposed = self.onward + k * MOST_IN_LANES
        self.log_z = <double*>self.take(self.n_cut + rows * (4 + k * (k <= MOST_IN_PRODUCTS)),
                                        sizeof(real))
        self.before = self.log_z + self.n_cut
        self.after, self.passed_on = self.before + rows, self.before + 2 * rows
        self.passed_back, self.products = self.before + 3 * rows, self.before + 4 * rows
        self.totals, self.is_left = np.zeros(self.n_sequences), np.empty(self.n_sequences, np.uint8)
        self.log_zs = <double*>self.hold(self.totals, sizeof(double))
        self.status = <uint8_t*>self.hold(self.is_left, 1)

    cdef void cut(self, Py_ssize_t s, Py_ssize_t m) noexcept:
        """Add a sequence as whole groups of stretches, whose sizes differ by at most 1."""
        cdef Py_ssize_t i, size, first = self.offsets[s]
        cdef Py_ssize_t n = ((m - 1) // (LANES * longest_stretch(self.k)) + 1) * LANES
        for i in range(n):
            size = m // n + (i < m % n)
            self.stretches[self.count + i] = Stretch(first, s, size, i > 0, i < n - 1)
            first += size
        self.count += n

    cdef void list_attempts(self) noexcept:
        """List the attempts of the table above. With no cut, there is nothing to try again."""
        cdef Py_ssize_t i, longest_cut = 0
        for i in range(self.n_cut):
            longest_cut = max(longest_cut, self.stretches[i].size)
        cdef bint has_products = self.n_cut and self.k <= MOST_IN_PRODUCTS
        cdef bint are_cheap = longest_cut < 4 * CHUNK or (self.n_cut == LANES and self.k <= 3)
        if not (self.is_all_or_nothing and has_products and are_cheap):
            self.add_attempt(Attempt(False, CHUNK))
            for i in range(1, N_WARM_UPS if self.n_cut else 1):
                if not self.is_all_or_nothing or 2 * CHUNK << i <= self.longest:
                    self.add_attempt(Attempt(False, CHUNK << i))
        if has_products:
            self.add_attempt(Attempt(True, 0))

    cdef inline void add_attempt(self, Attempt attempt) noexcept:
        self.attempts[self.n_attempts] = attempt
        self.n_attempts += 1

    cdef group_by_length(self, Py_ssize_t longest_whole):
        """Add the other sequences. A length makes a group as soon as it can fill one.

        Groups then follow the order of the data, which memory likes. The rest are sorted.
        """
        cdef Py_ssize_t s, m, most = min(longest_whole, self.offsets[self.n_sequences])
        cdef Scratch scratch = Scratch()
        cdef uint8_t* n_waiting = <uint8_t*>scratch.zeros(most + 1, 1)
        cdef int64_t* waiting = <int64_t*>scratch.take((most + 1) * LANES, sizeof(int64_t))
        for s in range(self.n_sequences):
            m = self.offsets[s + 1] - self.offsets[s]
            if 0 < m <= most:
                waiting[m * LANES + n_waiting[m]] = s
                n_waiting[m] += 1
                if n_waiting[m] == LANES:
                    self.add_whole(waiting + m * LANES, LANES, m)
                    n_waiting[m] = 0
        for m in range(most, 0, -1):
            self.add_whole(waiting + m * LANES, n_waiting[m], m)
        memset(self.stretches + self.count, 0, LANES * sizeof(Stretch))
        self.count = padded(self.count)

    cdef inline void add_whole(self, const int64_t* sequences, Py_ssize_t n,
                               Py_ssize_t m) noexcept:
        cdef Py_ssize_t i
        for i in range(n):
            self.stretches[self.count + i] = Stretch(self.offsets[sequences[i]], sequences[i], m,
                                                     False, False)
        self.count += n

    @property
    def n_groups(self) -> int:
        return self.count // LANES

    @property
    def n_positions(self) -> int:
        return self.offsets[self.n_sequences]

    def group_offsets(self) -> Ints:
        """Return the positions in the groups so far, by which they can be shared out."""
        result = np.zeros(self.count // LANES + 1, np.int64)
        cdef int64_t[::1] out = result
        cdef Py_ssize_t i
        for i in range(self.count // LANES):
            out[i + 1] = out[i] + LANES * self.stretches[i * LANES].size
        return result

    cdef void load(self, const real* start, const real* table, const real* end,
                   bint both_ways) noexcept nogil:
        """Begin a pass of this chain, with no sequence done. `end` may be NULL."""
        cdef Py_ssize_t a, b, s, k = self.k
        for a in range(k):
            self.start[a], self.end[a] = start[a], end[a] if end else 1
            for b in range(k):
                self.onward[a * MOST_IN_LANES + b] = table[a * k + b]
                self.transposed[b * MOST_IN_LANES + a] = table[a * k + b]
        for s in range(self.n_sequences):
            self.status[s] = FAILED if self.offsets[s] < self.offsets[s + 1] else DONE
        if self.n_passes % PASSES_PER_RETRY == 0:
            self.attempt = 0
        self.n_passes, self.both_ways, self.has_failed = self.n_passes + 1, both_ways, True

    cdef Attempt begin_attempt(self, bint is_first) noexcept nogil:
        """Mark the sequences that the current attempt must run, and return it.

        Another guess can help only a cut sequence, so the others are run again only for counts.
        """
        cdef Py_ssize_t i, s
        for i in range(self.count if is_first or self.is_all_or_nothing else self.n_cut):
            s = self.stretches[i].sequence
            if self.stretches[i].size and (self.is_all_or_nothing or self.status[s] == FAILED):
                self.status[s] = PENDING
        self.has_failed, self.e_holder = False, NULL
        return self.attempts[self.attempt]

    @property
    def succeeded(self) -> bool:
        """Whether the pass has done every sequence that it took."""
        return not self.has_failed

    cdef inline bint is_due(self, Py_ssize_t i) noexcept nogil:
        """Return whether the group that begins with stretch i is still worth running."""
        return (self.status[self.stretches[i].sequence] == PENDING
                and not (self.has_failed and self.is_all_or_nothing))

    cdef inline void fail(self, Py_ssize_t i) noexcept nogil:
        self.status[self.stretches[i].sequence], self.has_failed = FAILED, True

    cdef void check_seam(self, Py_ssize_t i) noexcept nogil:
        """Compare the guesses on both sides of the cut after stretch i with what was passed."""
        cdef Py_ssize_t k = self.k, left = i * k, right = left + k
        if self.stretches[i].is_continued and not (
                agree(self.before + right, self.passed_on + left, k)
                and (not self.both_ways or agree(self.after + left, self.passed_back + right, k))):
            self.fail(i)

    cdef void judge(self) noexcept nogil:
        """Check every seam, and add up log Z of the cut sequences."""
        cdef Py_ssize_t i, s
        for i in range(self.n_cut):
            if self.is_due(i):
                self.check_seam(i)
                s = self.stretches[i].sequence
                self.log_zs[s] = self.log_z[i] + (self.log_zs[s] if self.stretches[i].continues
                                                  else 0)
        for s in range(self.n_sequences):
            if self.status[s] == PENDING:
                self.status[s] = DONE

    cdef void connect(self) noexcept nogil:
        """Find the guesses from the products: before′ = before P F, and after = P′ F after′."""
        cdef Py_ssize_t i, k = self.k
        cdef real row[MOST_IN_PRODUCTS]
        cdef real message[MOST_IN_PRODUCTS]
        for i in range(self.n_cut):
            if self.is_due(i) and self.stretches[i].is_continued:
                combine(row, self.before + i * k if self.stretches[i].continues else self.start,
                        self.products + i * k * k, k, 1, k)
                combine(message, row, self.onward, MOST_IN_LANES, 1, k)
                copy_rescaled(self.before + (i + 1) * k, message, 1, k)
        for i in range(self.n_cut - 1, 0, -1):
            if self.is_due(i) and self.stretches[i].continues:
                memcpy(row, self.end, k * sizeof(real))
                if self.stretches[i].is_continued:
                    combine(row, self.after + i * k, self.transposed, MOST_IN_LANES, 1, k)
                combine(message, row, self.products + i * k * k, 1, k, k)
                copy_rescaled(self.after + (i - 1) * k, message, 1, k)


cdef inline void combine(real* out, const real* x, const real* table, Py_ssize_t row,
                         Py_ssize_t column, Py_ssize_t k) noexcept nogil:
    """Set out(b) = Σ_a x(a) table[a row + b column], for one chain."""
    cdef Py_ssize_t a, b
    for b in range(k):
        out[b] = 0
        for a in range(k):
            out[b] += x[a] * table[a * row + b * column]


def factors_of(log_start, log_table, log_end,
               const int64_t[::1] offsets) -> tuple[Floats, Floats, Floats, Floats]:
    """Return a chain's start, table and end as factors of at most 1, as a pass takes them.

    The last result is the log of what that takes out of each sequence's Z.
    """
    cdef Py_ssize_t i, s, m
    cdef double tops[3]
    cdef real[::1] numbers
    factors = log_start.copy(), log_table.copy(), log_end.copy()
    for i in range(3):
        numbers, tops[i] = factors[i].ravel(), -1e300
        for s in range(numbers.shape[0]):
            tops[i] = max(tops[i], numbers[s])
        for s in range(numbers.shape[0]):
            numbers[s] = exp(numbers[s] - tops[i])
    removed = np.zeros(offsets.shape[0] - 1)
    numbers = removed
    for s in range(numbers.shape[0]):
        if m := offsets[s + 1] - offsets[s]:
            numbers[s] = tops[0] + (m - 1) * tops[1] + tops[2]
    return *factors, removed
