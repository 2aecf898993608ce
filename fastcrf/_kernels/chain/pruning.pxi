# A step of Viterbi's search that skips the previous labels which cannot win. With t the best of
# them, label a can reach some maximum only if
#     δ(a) + gain_t(a) ≥ δ(t),   where gain_t(a) = max_b [T(a, b) − T(t, b)]
# On a trained model's scores one to three labels pass, however many there are. The test allows for
# rounding, so wherever δ is finite the step has the same bits and the same ties as a dense one.
#
# A move that is forbidden to t would make the gains infinite. So the columns are grouped by the
# rows that they allow, and each group is a table of its own, with its own t. A column whose group
# is too small for a test to pay, such as I-PER's, is a plain list of its moves.
#
# On other scores few labels fail the test, and trying it is a waste. So the work that pruning has
# saved is counted, in operations on vectors, and a step is tried only while that is positive.
#
# Needs simd/rows.pxi, simd/picked_rows.h.

from libc.stdint cimport uint64_t


cdef extern from "simd/picked_rows.h" nogil:
    ctypedef struct term:
        const real* row
        real value

    uint64_t lanes_above(vec x, vec y)
    int lowest_bit(uint64_t bits)
    void sum_terms(real* out, const term* terms, Py_ssize_t n, Py_ssize_t ahead, Py_ssize_t width)
    void max_plus_terms(real* out, uint16_t* back, const term* terms, const real* labels,
                        Py_ssize_t n, const real* scores, Py_ssize_t k, Py_ssize_t width)


cdef enum:
    TEST_WORK = 64     # what a test costs beyond its loops, mostly in waiting for its own results
    PRUNED_FROM = 128  # A table whose dense step is less work than this is never pruned.
    TRIAL_SHARE = 32   # Each dense step allows 1 / 32 of its work for trials.
    HORIZON = 128      # dense steps: grouping pays only after so many, and no more are ever saved

ctypedef struct Group:
    Py_ssize_t n_rows, n_columns
    int32_t* rows       # ascending
    int32_t* columns    # ascending
    real* logs          # (rows, columns), padded with -inf
    real* gains         # (rows, rows), padded with 0
    uint8_t* has_gains  # for each t, since a row of gains costs as much as a dense step
    real largest        # of the logs, in size

ctypedef struct Move:
    real log
    int32_t row

ctypedef struct Listed:  # a column that is in no group; its moves follow those of the one before
    int32_t column, stop


cdef inline Py_ssize_t place_of_max(const real* row, Py_ssize_t n) noexcept nogil:
    """Find the first largest number of a padded row."""
    cdef vec top = splat(row_max(row, n))
    cdef Py_ssize_t v, first = 0
    cdef uint64_t below
    while True:  # 64 numbers at a time, with no branch between them
        below = 0
        for v in range(<Py_ssize_t>vectors(min(n - first, 64))):
            below |= lanes_above(top, load(row + first + v * LANES)) << v * LANES
        if ~below:
            return first + lowest_bit(~below)
        first += 64


@cython.final
cdef class Pruning(Scratch):
    """A shared table's groups and gains, which are found when they are first needed."""

    cdef const real* table
    cdef Py_ssize_t k, width
    cdef int64_t dense_work, saved
    cdef bint is_examined, is_usable
    cdef Group* groups
    cdef Listed* listed
    cdef Move* moves
    cdef Py_ssize_t n_groups, n_listed, n_moves
    cdef real* numbers    # room for the groups' logs and gains,
    cdef int32_t* labels  # for their rows and columns,
    cdef uint8_t* flags   # and for their `has_gains`
    cdef Py_ssize_t numbers_room, moves_room
    cdef size_t* codes    # of each column, a hash of the rows that it allows
    cdef real* own_delta  # these three are in one group's numbering
    cdef real* own_out
    cdef uint16_t* own_back
    cdef term* survivors  # each with its row of logs and its δ
    cdef real* survivor_labels

    def __init__(self, Py_ssize_t k):
        cdef Py_ssize_t width = padded(k)
        self.k, self.width, self.dense_work = k, width, k * vectors(width)
        # That is ample for the schemes of spans, and pages that are not needed are never touched.
        # More moves than these would be slower than a dense step.
        self.numbers_room, self.moves_room = 3 * k * width, self.dense_work // 2
        self.numbers = <real*>self.take(self.numbers_room, sizeof(real))
        self.moves = <Move*>self.take(self.moves_room, sizeof(Move))
        self.groups = <Group*>self.take(k, sizeof(Group))
        self.listed = <Listed*>self.take(k, sizeof(Listed))
        self.labels = <int32_t*>self.take(k * k // 2 + 3 * k, sizeof(int32_t))
        self.flags = <uint8_t*>self.take(k * k // 2 + 3 * k, sizeof(uint8_t))
        self.codes = <size_t*>self.take(k, sizeof(size_t))
        self.own_delta = <real*>self.take(3 * width, sizeof(real))
        self.own_out, self.survivor_labels = self.own_delta + width, self.own_delta + 2 * width
        self.own_back = <uint16_t*>self.take(width, sizeof(uint16_t))
        self.survivors = <term*>self.take(width, sizeof(term))

    cdef inline void read(self, const real* table) noexcept nogil:
        """Take note of a new padded table, which must stay where it is."""
        self.table, self.is_examined = table, False
        self.saved = -HORIZON * (self.dense_work // TRIAL_SHARE)

    cdef inline bint is_due(self, Py_ssize_t steps) noexcept nogil:
        """Tell whether one of the next steps may be tried, and if not, count them as dense."""
        cdef int64_t allowed = steps * (self.dense_work // TRIAL_SHARE)
        if self.saved + allowed > 0:
            return True
        self.saved += allowed
        return False

    cdef inline bint maximise(self, real* out, uint16_t* back, const real* delta,
                              const real* scores) noexcept nogil:
        """Take the step that `Transitions.maximise` defines, or else return False."""
        if not self.is_due(1):
            return False
        if not self.is_examined:
            self.is_examined, self.is_usable = True, self.find_groups()
        if self.is_usable and self.step(out, back, delta, scores):
            self.saved = min(self.saved + self.dense_work, HORIZON * self.dense_work)
            return True
        self.saved -= self.dense_work
        return False

    cdef bint step(self, real* out, uint16_t* back, const real* delta,
                   const real* scores) noexcept nogil:
        cdef Group* group
        cdef const real* own_delta
        cdef Py_ssize_t g, i, b
        for g in range(self.n_groups):
            group, own_delta = self.groups + g, delta
            if group.n_rows < self.k:
                own_delta = self.own_delta
                store(self.own_delta + padded(group.n_rows) - LANES, splat(-INFINITY))
                for i in range(group.n_rows):
                    self.own_delta[i] = delta[group.rows[i]]
            if group.n_columns == self.k:
                return self.step_group(group, out, back, own_delta, scores)
            if not self.step_group(group, self.own_out, self.own_back, own_delta, NULL):
                return False
            for i in range(group.n_columns):
                b = group.columns[i]
                out[b], back[b] = self.own_out[i] + scores[b], self.own_back[i]
            self.saved -= group.n_rows + group.n_columns
        self.step_listed(out, back, delta, scores)
        for b in range(self.k, self.width):
            out[b] = -INFINITY
        return True

    cdef inline void step_listed(self, real* out, uint16_t* back, const real* delta,
                                 const real* scores) noexcept nogil:
        cdef const Move* moves = self.moves
        cdef Listed own
        cdef Py_ssize_t c, origin, i = 0
        cdef real best, candidate
        for c in range(self.n_listed):
            best, origin, own = -INFINITY, 0, self.listed[c]
            while i < own.stop:
                candidate = delta[moves[i].row] + moves[i].log
                origin += (moves[i].row - origin) & -<Py_ssize_t>(candidate > best)  # no branch
                best = max(candidate, best)
                i += 1
            out[own.column], back[own.column] = best + scores[own.column], <uint16_t>origin
        self.saved -= 2 * (self.n_moves + self.n_listed)

    cdef inline bint step_group(self, Group* group, real* out, uint16_t* back, const real* delta,
                                const real* scores) noexcept nogil:
        """Step in the group's numbering, except for `back`, unless too many rows survive."""
        cdef Py_ssize_t width = padded(group.n_columns), n = self.find_survivors(group, delta)
        cdef int64_t work = 2 * n * vectors(width)  # they are read out of order, and keep origins
        if work > self.dense_work:
            return False
        max_plus_terms(out, back, self.survivors, self.survivor_labels, n, scores, group.n_columns,
                       width)
        self.saved -= TEST_WORK + work + 2 * vectors(group.n_rows)
        return True

    cdef inline Py_ssize_t find_survivors(self, Group* group, const real* delta) noexcept nogil:
        """List the rows that pass the test, in ascending order, and return how many."""
        cdef Py_ssize_t v, a, n = 0, first = 0, size = padded(group.n_rows)
        cdef Py_ssize_t width = padded(group.n_columns)
        cdef Py_ssize_t t = min(place_of_max(delta, size), group.n_rows - 1)  # even with a NaN
        cdef const real* gains = group.gains + t * size
        cdef uint64_t passed
        if not group.has_gains[t]:
            self.find_gains(group, t)
        # The margin is several times the rounding of the gain, of this test and of the step.
        cdef vec floor = splat(delta[t] - 32 * epsilon() * (fabs(delta[t]) + group.largest + 1))
        while first < size:
            passed = 0
            for v in range(<Py_ssize_t>vectors(min(size - first, 64))):
                a = first + v * LANES
                passed |= lanes_above(add(load(delta + a), load(gains + a)), floor) << v * LANES
            while passed:
                a = first + lowest_bit(passed)
                self.survivors[n] = term(group.logs + a * width, delta[a])
                self.survivor_labels[n] = group.rows[a]
                n, passed = n + 1, passed & passed - 1
            first += 64
        if n == 0:  # no path leads to any of these rows
            self.survivors[0], self.survivor_labels[0] = term(group.logs, delta[t]), 0
        return max(n, 1)

    cdef void find_gains(self, Group* group, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t a, v, width = padded(group.n_columns)
        cdef real* gains = group.gains + t * padded(group.n_rows)
        cdef real* own = self.own_out
        cdef vec best[2]  # of two rows at a time, so that neither waits for its last maximum
        cdef const real* rows[2]
        pad(own, group.logs + t * width, group.n_columns, 0)
        clear(gains, padded(group.n_rows))
        for a in range((group.n_rows + 1) // 2):
            rows[0], rows[1] = group.logs + a * width, group.logs + (group.n_rows - 1 - a) * width
            best[0] = best[1] = splat(-INFINITY)
            for v in range(<Py_ssize_t>vectors(width)):
                best[0] = larger(sub(load(rows[0] + v * LANES), load(own + v * LANES)), best[0])
                best[1] = larger(sub(load(rows[1] + v * LANES), load(own + v * LANES)), best[1])
            gains[a], gains[group.n_rows - 1 - a] = max_lanes(best[0]), max_lanes(best[1])
        group.has_gains[t] = True
        self.saved -= 5 * group.n_rows * vectors(width) // 4  # they go to memory that is new

    cdef bint find_groups(self) noexcept nogil:
        """Put each column in a group or in the list, and return whether there was room."""
        cdef Py_ssize_t a, b, n_numbers = 0, n_labels = 0, k = self.k
        cdef size_t* codes = self.codes
        cdef Group* group
        self.n_groups = self.n_listed = self.n_moves = 0
        for b in range(k):
            codes[b] = 1  # it stays odd until the column has its place, and is then 0
        cdef real largest = self.largest_log()
        for a in range(k if largest == INFINITY else 0):
            for b in range(k):
                codes[b] = codes[b] * 0x9E3779B1u + 2 * (self.table[a * self.width + b] > -INFINITY)
        for b in range(k):
            if not codes[b]:
                continue
            group = self.groups + self.n_groups
            self.find_members(group, b, self.labels + n_labels)
            if group.n_rows * (group.n_columns - 1) < TEST_WORK:
                if not self.list_moves(group):
                    return False
                continue
            group.logs, group.has_gains = self.numbers + n_numbers, self.flags + n_labels
            group.gains = group.logs + group.n_rows * padded(group.n_columns)
            n_numbers += group.n_rows * (padded(group.n_columns) + padded(group.n_rows))
            n_labels += group.n_rows + group.n_columns  # at most k / 2 groups have two columns
            if n_numbers > self.numbers_room:
                return False
            if largest < INFINITY:  # nothing is forbidden, so this group is the whole table
                group.logs, group.largest = <real*>self.table, largest
            elif not self.copy_logs(group):
                return False
            memset(group.has_gains, 0, group.n_rows)
            self.n_groups += 1
        return True

    cdef real largest_log(self) noexcept nogil:
        """Find the largest size of any log, which is infinite if a move is forbidden."""
        cdef Py_ssize_t a, v
        cdef vec largest = splat(0)
        for a in range(self.k):
            pad(self.own_out, self.table + a * self.width, self.k, 0)
            for v in range(<Py_ssize_t>vectors(self.width)):
                largest = larger(magnitude(load(self.own_out + v * LANES)), largest)
        return max_lanes(largest)

    cdef void find_members(self, Group* group, Py_ssize_t first, int32_t* out) noexcept nogil:
        """List the rows that column `first` allows, and then the columns that have its code."""
        cdef size_t code = self.codes[first]
        cdef Py_ssize_t i
        group.rows, group.n_rows, group.n_columns = out, 0, 0
        for i in range(self.k):
            out[group.n_rows] = <int32_t>i
            group.n_rows += self.table[i * self.width + first] > -INFINITY
        group.columns = out + group.n_rows
        for i in range(first, self.k):
            if self.codes[i] == code:
                group.columns[group.n_columns], self.codes[i] = <int32_t>i, 0
                group.n_columns += 1

    cdef bint list_moves(self, const Group* group) noexcept nogil:
        """Add a small group's columns to the list, and return whether there was room."""
        cdef Py_ssize_t a, c
        cdef real value
        for c in range(group.n_columns):
            for a in range(self.k):
                value = self.table[a * self.width + group.columns[c]]
                if value > -INFINITY:
                    if self.n_moves == self.moves_room:
                        return False
                    self.moves[self.n_moves] = Move(value, <int32_t>a)
                    self.n_moves += 1
            self.listed[self.n_listed] = Listed(group.columns[c], <int32_t>self.n_moves)
            self.n_listed += 1
        return True

    cdef bint copy_logs(self, Group* group) noexcept nogil:
        """Fill the group's table, and return whether its columns do allow just its rows."""
        cdef Py_ssize_t a, c, i = 0, width = padded(group.n_columns)
        cdef bint is_member
        cdef real value, largest = 0
        fill(group.logs, -INFINITY, group.n_rows * width)
        for a in range(self.k):
            is_member = i < group.n_rows and group.rows[i] == a
            for c in range(group.n_columns):
                value = self.table[a * self.width + group.columns[c]]
                if (value > -INFINITY) != is_member:  # two codes collided
                    return False
                if is_member:
                    group.logs[i * width + c], largest = value, max(<real>fabs(value), largest)
            i += is_member
        group.largest = largest
        return True
