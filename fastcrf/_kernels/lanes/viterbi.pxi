# Viterbi's search along one long sequence of few states, with a stretch of it in each lane. The
# recursion is that of chain/viterbi.pxi, but every few steps δ has its maximum subtracted.
#
# Once all the best paths pass through such a maximum, δ no longer depends on how the search began,
# not even in its last bit. So each lane begins from a guess, and a round is repeated from what the
# lanes passed on until that equals the guesses. Every round makes one more lane right, so it ends,
# and the path is that of one search from the first position to the last.
#
# A position's back-pointers are one word, which waits in the place of its label.
#
# Needs simd/lanes.pxi, hmm/emissions.pxi.

cdef enum:
    SEARCHED_STRETCH = 2048


cdef class LaneSearch(Scratch):
    """One thread's search. A δ that it takes or gives is a row of k numbers."""

    cdef Emissions emissions
    cdef Py_ssize_t k
    cdef Py_ssize_t warm_up  # it grows where guesses fail, which changes no result
    cdef real* table
    cdef int64_t* path
    cdef front* at
    cdef vec* delta
    cdef vec* guess
    cdef vec* scores
    cdef vec* words

    def __init__(self, Emissions emissions, const real[:, ::1] log_table, path):
        cdef Py_ssize_t a, k = emissions.k
        self.emissions, self.k, self.warm_up = emissions, k, CHUNK
        emissions.make_room(CHUNK)
        self.path = <int64_t*>self.hold(path, sizeof(int64_t))
        self.table = <real*>self.take(k * MOST_IN_LANES, sizeof(real))
        for a in range(k):
            memcpy(self.table + a * MOST_IN_LANES, &log_table[a, 0], k * sizeof(real))
        self.at = <front*>self.take(1, sizeof(front))
        self.guess = <vec*>self.take(k + CHUNK * (k + 1), sizeof(vec))
        self.delta, self.scores = self.at.message, self.guess + k
        self.words = self.scores + CHUNK * k

    def begin(self, real[::1] delta, const real[::1] log_start, Py_ssize_t position):
        """Write δ at a sequence's first position."""
        cdef Py_ssize_t b
        self.emissions.scores(<real*>self.scores, position, 1)
        for b in range(self.k):
            delta[b] = log_start[b] + (<real*>self.scores)[b]

    def guess_before(self, real[::1] delta, Py_ssize_t position):
        """Write a guess of δ at the position before this one, which is far from the first."""
        cdef Py_ssize_t b
        with nogil:
            clear(<real*>self.guess, self.k * LANES)
            self.round(position - 4 * CHUNK, 0, 0, 4 * CHUNK, False)
        for b in range(self.k):
            delta[b] = in_lane(self.delta, 0)[b * LANES]

    def extend(self, real[::1] delta, Py_ssize_t first, Py_ssize_t stop) -> float:
        """Carry δ over these positions, and return what was subtracted from it."""
        cdef Py_ssize_t size
        cdef double removed = 0
        with nogil:
            while (size := min((stop - first) // LANES, SEARCHED_STRETCH)) > 0:
                removed += sum_lanes(self.cross(&delta[0], first, size, size))
                first += size * LANES
            if first < stop:  # every lane takes what is left over
                removed += max_lanes(self.cross(&delta[0], first, 0, stop - first))
        return removed

    @cython.final
    cdef vec cross(self, real* delta, Py_ssize_t first, Py_ssize_t spacing,
                   Py_ssize_t size) noexcept nogil:
        """Carry δ over stretches that begin `spacing` apart, and return what each lane removed."""
        cdef Py_ssize_t b, rounds = 1
        for b in range(self.k):
            self.guess[b] = splat(delta[b])
        if spacing:
            self.round(first, spacing, max(size - self.warm_up, 0) // CHUNK * CHUNK, size, False)
            self.pass_on()
        cdef vec removed = self.round(first, spacing, 0, size, True)
        while spacing and self.pass_on() and rounds < LANES:
            removed, rounds = self.round(first, spacing, 0, size, True), rounds + 1
        self.warm_up = min(self.warm_up * (2 if rounds > 1 else 1), SEARCHED_STRETCH)
        for b in range(self.k):
            delta[b] = in_lane(self.delta, LANES - 1)[b * LANES]
        return removed

    @cython.final
    cdef bint pass_on(self) noexcept nogil:
        """Make each lane's last δ the next lane's guess, and return whether any guess changed."""
        cdef Py_ssize_t b, lane
        cdef real last
        cdef bint has_changed = False
        for b in range(self.k):
            for lane in range(1, LANES):
                last = in_lane(self.delta + b, lane - 1)[0]
                has_changed |= in_lane(self.guess + b, lane)[0] != last
                in_lane(self.guess + b, lane)[0] = last
        return has_changed

    @cython.final
    cdef vec round(self, Py_ssize_t first, Py_ssize_t spacing, Py_ssize_t t, Py_ssize_t stop,
                   bint keeps_words) noexcept nogil:
        """Search steps t to `stop` of each stretch, from the guesses."""
        cdef Py_ssize_t lane, n
        cdef int64_t firsts[LANES]
        cdef real* targets[LANES]
        cdef vec removed = splat(0)
        memcpy(self.delta, self.guess, self.k * sizeof(vec))
        while t < stop:
            n = min(stop - t, CHUNK)
            for lane in range(LANES):
                firsts[lane] = first + lane * spacing + t
                targets[lane] = <real*>(self.path + firsts[lane])
            self.emissions.lane_scores(self.scores, firsts, n)
            for lane in range(LANES):
                firsts[lane] += n
            expect_rows(self.at, self.emissions.source, self.emissions.row_bytes, firsts)
            removed = add(removed, search(self.at, self.words, self.scores, self.table, n, self.k))
            if keeps_words:
                from_lanes(targets, self.words, n)
            t += n
        return removed

    def trace(self, Py_ssize_t first, Py_ssize_t stop, uint64_t label) -> int:
        """Replace the words of a sequence by the best path to this label, and return its first."""
        cdef uint64_t* path = <uint64_t*>self.path
        cdef uint64_t word, shift = label * LABEL_BITS, mask = ((1 << LABEL_BITS) - 1) * LABEL_BITS
        cdef Py_ssize_t j
        with nogil:
            for j in range(stop - 1, first, -1):
                word, path[j] = path[j], shift // LABEL_BITS
                shift = (word * LABEL_BITS >> shift) & mask  # only these two wait for the last step
            path[first] = shift // LABEL_BITS
        return path[first]
