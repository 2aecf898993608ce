# Forward-backward for few states, with a stretch in each lane. With m_1 the message from before,
#     α_j = f_j m_j ⊙ e_j         m_{j+1} = α_j F
#     r_j = f_j e_j ⊙ β_j         β_{j-1} = F r_j
#     γ_j = α_j ⊙ β_j             Σ_j q_j = F ⊙ Σ_j α_{j-1}ᵀ r_j
# The factor f_j is 1, but for every few steps, where it is the power of two that brings Σ m_j near
# 1. The last β is scaled so that the last γ sums to the sequence's weight, and then they all do.
# This is safe while every m_j(b) is at least least_safe(), as chain/forward.pxi explains.
#
# A lane's arithmetic never depends on the other lanes, so a result does not depend on its company.
# A lane whose stretch has ended repeats the input of the first lane, and has β = 0.
#
# Needs lanes/stretches.pxi, hmm/emissions.pxi.

from cpython.object cimport PyObject

cdef double LOG_TWO = 0.6931471805599453


@cython.final
cdef class Lanes(Scratch):
    """One thread's kernel for the groups of a plan."""

    cdef Stretches plan
    cdef Emissions emissions
    cdef Py_ssize_t k, width
    cdef front* at
    cdef vec* e
    cdef vec* alpha
    cdef vec* factors
    cdef vec* pairs  # Σ α_{j-1}ᵀ r_j, until `sweep_groups` adds it to the counts
    cdef real* rows  # a chunk of each lane, on its way out

    # Where results go; each may be NULL.
    cdef real* counts  # as hmm/entry.pxi lays them out
    cdef void* posteriors
    cdef Py_ssize_t itemsize
    cdef real* finals
    cdef Scratch current

    # The current group.
    cdef Py_ssize_t number  # of its first stretch
    cdef const Stretch* group
    cdef int64_t firsts[LANES]  # the positions of the current chunk
    cdef double removed[LANES]  # from e, as the products were found
    cdef double scales[LANES]   # of the last β; 0 if the lane is empty or not safe

    def __init__(self, Stretches plan):
        cdef Py_ssize_t k = plan.k, rows = max(plan.longest, k)
        self.plan, self.k, self.width = plan, k, padded(k)
        self.at = <front*>self.take(1, sizeof(front))
        self.e = <vec*>self.take((2 * rows + k) * k + rows // RESCALE_PERIOD + 1, sizeof(vec))
        self.alpha, self.pairs = self.e + rows * k, self.e + 2 * rows * k
        self.factors = self.pairs + k * k
        self.rows = <real*>self.zeros(min(rows, CHUNK) * self.width, sizeof(vec))

    def aim(self, Emissions emissions, counts, posteriors, last):
        """Name the input, and the arrays that take the results; each of those may be None.

        `last` takes the posteriors at each sequence's last position.
        """
        self.emissions, self.current = emissions, Scratch()
        emissions.make_room(min(self.plan.longest, CHUNK))
        self.itemsize = sizeof(real) if posteriors is None else posteriors.itemsize
        self.counts = <real*>self.current.hold(counts, sizeof(real))
        self.posteriors = self.current.hold(posteriors, self.itemsize)
        self.finals = <real*>self.current.hold(last, sizeof(real))

    def run_pass(self, const real[::1] start, const real[:, ::1] table, end, bint both_ways,
                 share_out):
        """Make a pass of this chain, as `run` does. `end` and `share_out` may be None."""
        cdef PyObject* callback = NULL if share_out is None else <PyObject*>share_out
        self.plan.load(&start[0], &table[0, 0], <real*>Scratch().hold(end, sizeof(real)), both_ways)
        with nogil:
            self.run(callback)

    cdef bint run(self, PyObject* share_out=NULL) except -1 nogil:
        """Make the attempts of a pass, and return whether one succeeded.

        This kernel runs all the groups, unless `share_out(multiplies)` is given. That must have
        each group run by `run_groups` of some kernel of the plan.
        """
        cdef bint is_first = True
        while self.plan.attempt < self.plan.n_attempts:
            if self.plan.begin_attempt(is_first).multiplies:
                self.run_all_groups(True, share_out)
                self.plan.connect()
            self.run_all_groups(False, share_out)
            self.plan.judge()
            if not self.plan.has_failed:
                return True
            self.plan.attempt, is_first = self.plan.attempt + 1, False
        return False

    cdef int run_all_groups(self, bint multiplies, PyObject* share_out) except -1 nogil:
        if share_out:
            with gil:
                (<object>share_out)(multiplies)
        elif multiplies:
            self.multiply_groups(0, self.plan.count // LANES)
        else:
            if self.counts:
                clear(self.counts, (1 + self.k + self.emissions.n_counts) * self.width)
            self.sweep_groups(0, self.plan.count // LANES)
        return 0

    def run_groups(self, bint multiplies, Py_ssize_t low, Py_ssize_t high):
        """Find the products of these groups, or else sweep them and add to the results."""
        with nogil:
            if multiplies:
                self.multiply_groups(low, high)
            else:
                self.sweep_groups(low, high)

    cdef inline bint take_group(self, Py_ssize_t group) noexcept nogil:
        self.number, self.group = group * LANES, self.plan.stretches + group * LANES
        return self.plan.is_due(self.number)

    cdef inline steps steps_of(self, const real* table, Py_ssize_t first,
                               Py_ssize_t stop) noexcept nogil:
        return steps(table, self.e, self.alpha, self.factors, self.k, self.k, first, stop, False)

    cdef inline void restart(self, real value, Py_ssize_t rows) noexcept nogil:
        fill(<real*>self.at.message, value, rows * self.k * LANES)
        self.at.exponent, self.at.removed, self.at.least = splat(0), splat(0), splat(1)
        self.at.next.size = 0

    cdef inline void point_at(self, Py_ssize_t t) noexcept nogil:
        """Begin a chunk at step t."""
        cdef Py_ssize_t lane
        for lane in range(LANES):
            self.firsts[lane] = self.group[lane if t < self.group[lane].size else 0].first + t

    cdef inline void expect_input(self, Py_ssize_t t) noexcept nogil:
        """Fetch the chunk from step t meanwhile, or else the first of the next group."""
        cdef Py_ssize_t lane
        cdef bint is_next = t == self.group.size and self.number + LANES < self.plan.count
        for lane in range(LANES):
            self.firsts[lane] = (self.group[LANES + lane].first if is_next
                                 else self.group[lane].first + t)
        expect_rows(self.at, self.emissions.source, self.emissions.row_bytes, self.firsts)

    cdef inline Py_ssize_t chunk_end(self, Py_ssize_t t) noexcept nogil:
        """Return where the chunk from step t ends, so that no stretch ends within it."""
        cdef Py_ssize_t lane = LANES - 1
        while self.group[lane].size <= t:
            lane -= 1
        return min(t + CHUNK, self.group[lane].size)

    # The guesses.

    cdef void multiply_groups(self, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        """Find the product of each cut stretch in these groups."""
        cdef Py_ssize_t group, lane, b, t, k = self.k
        cdef steps s
        mode = flush_subnormals()
        for group in range(low, min(high, self.plan.n_cut // LANES)):
            if not self.take_group(group):
                continue
            self.restart(0, k)
            for b in range(k):
                self.at.message[b * k + b] = splat(1)
            t = 0
            while t < self.group.size:
                s = self.steps_of(self.plan.onward, t, self.chunk_end(t))
                self.point_at(t)
                s.in_logs = self.emissions.lane_likelihoods(self.e + t * k, self.firsts, s.stop - t)
                s.alpha_step, t = 0, s.stop
                self.expect_input(t)
                advance_rows(self.at, s, k)
                for lane in range(LANES):
                    if self.group[lane].size == t:
                        copy_rescaled(self.plan.products + (self.number + lane) * k * k,
                                      in_lane(self.alpha, lane), LANES, k * k)
                        self.removed[lane] = in_lane(&self.at.removed, lane)[0]
            if self.plan.count == LANES:  # no other group will overwrite e
                self.plan.e_holder = <void*>self
        restore_subnormals(mode)

    cdef void guess_message(self, bint forward, Py_ssize_t warm_up) noexcept nogil:
        """Guess the message from one side, by a recursion over the positions next to the cuts."""
        cdef Py_ssize_t lane, chunk, t, k = self.k
        cdef Py_ssize_t n = min(warm_up, self.group[LANES - 1].size - 1)
        cdef steps s = self.steps_of(self.plan.onward if forward else self.plan.transposed, 0, n)
        cdef const Stretch* x
        for chunk in range((n + CHUNK - 1) // CHUNK):
            t = chunk * CHUNK
            for lane in range(LANES):  # a stretch with no cut on this side reads itself
                x = self.group + lane
                self.firsts[lane] = x.first + t + (-n * x.continues if forward
                                                   else x.size * x.is_continued)
            s.in_logs = self.emissions.lane_likelihoods(self.e + t * k, self.firsts,
                                                        min(n - t, CHUNK))
        s.alpha_step = 0
        if not forward:
            s.e, s.e_step = self.e + (n - 1) * k, -k
        self.restart(1, 1)
        advance(self.at, s, k)
        for lane in range(LANES):
            copy_rescaled((self.plan.before if forward else self.plan.after)
                          + (self.number + lane) * k,
                          in_lane(self.at.message if forward else self.alpha, lane), LANES, k)

    # The recursions.

    cdef void sweep_groups(self, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
        cdef Py_ssize_t group, lane, a, b, k = self.k
        cdef Attempt attempt = self.plan.attempts[self.plan.attempt]
        cdef bint is_cut
        mode = flush_subnormals()
        clear(<real*>self.pairs, k * k * LANES)
        for group in range(low, high):
            if not self.take_group(group):
                continue
            is_cut = self.number < self.plan.n_cut
            if is_cut and not attempt.multiplies:
                self.guess_message(True, attempt.warm_up)
                if self.plan.both_ways:
                    self.guess_message(False, attempt.warm_up)
            self.forward()
            if self.plan.both_ways:
                self.backward()
            for lane in range(LANES - 1 if is_cut else 0):  # a bad guess ends the attempt early
                self.plan.check_seam(self.number + lane)
        for a in range(k if self.counts else 0):
            for b in range(k):
                self.counts[(1 + a) * self.width + b] += (
                    sum_lanes(self.pairs[a * k + b]) * self.plan.onward[a * MOST_IN_LANES + b])
        restore_subnormals(mode)

    cdef void forward(self) noexcept nogil:
        """Fill e and α, and settle each lane as its stretch ends."""
        cdef Py_ssize_t lane, b, t = 0, k = self.k
        cdef const real* before
        cdef bint has_e = self.plan.e_holder == <void*>self
        cdef steps s
        self.restart(0, 1)
        if has_e:
            self.at.removed = load(self.removed)
        for lane in range(LANES):
            before = self.plan.start
            if self.group[lane].continues:
                before = self.plan.before + (self.number + lane) * k
            for b in range(k):
                in_lane(self.at.message, lane)[b * LANES] = before[b]
        while t < self.group.size:
            s = self.steps_of(self.plan.onward, t, self.chunk_end(t))
            if not has_e:
                self.point_at(t)
                s.in_logs = self.emissions.lane_likelihoods(self.e + t * k, self.firsts, s.stop - t)
                self.expect_input(s.stop)
            advance(self.at, s, k)
            t = s.stop
            for lane in range(LANES):
                if self.group[lane].size == t:
                    self.settle(lane)

    cdef void settle(self, Py_ssize_t lane) noexcept nogil:
        """Record the log Z of a stretch that has just ended, and the message that it passes on."""
        cdef const Stretch* x = self.group + lane
        cdef Py_ssize_t b, i = self.number + lane, k = self.k
        cdef const real* alpha = in_lane(self.alpha + (x.size - 1) * k, lane)
        cdef const real* message = in_lane(self.at.message, lane)
        cdef double total = 0, mass, least = in_lane(&self.at.least, lane)[0]
        if x.is_continued:
            mass = copy_rescaled(self.plan.passed_on + i * k, message, LANES, k)
            for b in range(k):
                least = min(least, message[b * LANES])
                total += message[b * LANES] * (self.plan.after[i * k + b] if self.plan.both_ways
                                               else 1)
        else:
            for b in range(k):
                total += alpha[b * LANES] * self.plan.end[b]
            mass = total
        self.scales[lane] = 0
        if not (least >= least_safe() and total >= least_safe()):
            self.plan.fail(i)
            return
        self.scales[lane] = (self.plan.weights[x.sequence] if self.plan.weights else 1) / total
        cdef double* log_z = (self.plan.log_z + i if i < self.plan.n_cut
                              else self.plan.log_zs + x.sequence)
        log_z[0] = (in_lane(&self.at.removed, lane)[0]
                    + LOG_TWO * in_lane(&self.at.exponent, lane)[0] + log(mass))
        for b in range(k if self.finals and not x.is_continued else 0):
            self.finals[x.sequence * k + b] = alpha[b * LANES] * self.plan.end[b] / total

    cdef void backward(self) noexcept nogil:
        """Turn α into γ a chunk at a time, from the end, and hand each chunk over."""
        cdef Py_ssize_t lane, b, first, stop = self.group.size, k = self.k
        self.restart(0, 1)
        while stop:
            first = max(stop - CHUNK, 0)
            for lane in range(LANES):
                if self.group[lane].size == stop:
                    self.set_out(lane)
                elif self.group[lane].size < stop:
                    first = max(first, self.group[lane].size)
            self.point_at(first)
            expect_rows(self.at, self.posteriors, k * self.itemsize, self.firsts)
            retreat(self.at, self.steps_of(self.plan.transposed, first, stop),
                    self.pairs if self.counts else NULL, k)
            if self.counts:
                self.emissions.lane_count(self.counts + (1 + k) * self.width,
                                          self.alpha + first * k, self.firsts, stop - first)
            if self.posteriors:
                self.write(first, stop - first)
            stop = first
        for lane in range(LANES):
            if self.group[lane].continues:
                copy_rescaled(self.plan.passed_back + (self.number + lane) * k,
                              in_lane(self.e, lane), LANES, k)
            elif self.counts:
                for b in range(k):
                    self.counts[b] += in_lane(self.alpha, lane)[b * LANES]

    cdef void set_out(self, Py_ssize_t lane) noexcept nogil:
        """Give a lane its last β, and count the pair that spans the cut after it."""
        cdef const Stretch* x = self.group + lane
        cdef Py_ssize_t a, b, k = self.k
        cdef const real* alpha = in_lane(self.alpha + (x.size - 1) * k, lane)
        cdef real* beta = in_lane(self.at.message, lane)
        cdef real r
        for b in range(k):
            if not x.is_continued:
                beta[b * LANES] = self.plan.end[b] * self.scales[lane]
                continue
            r = self.plan.after[(self.number + lane) * k + b] * self.scales[lane]
            for a in range(k):
                beta[a * LANES] += self.plan.onward[a * MOST_IN_LANES + b] * r
                in_lane(self.pairs, lane)[(a * k + b) * LANES] += alpha[a * LANES] * r

    cdef void write(self, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
        """Copy n rows of γ, from step t on, to the caller's array."""
        cdef Py_ssize_t lane, k = self.k
        cdef bint is_direct = self.itemsize == sizeof(real)
        cdef real* targets[LANES]
        for lane in range(LANES):
            targets[lane] = self.rows + lane * n * k
            if is_direct and t < self.group[lane].size:
                targets[lane] = <real*>self.posteriors + self.firsts[lane] * k
        from_lanes(targets, self.alpha + t * k, n * k)
        for lane in range(0 if is_direct else LANES):
            if t < self.group[lane].size:
                write_numbers(self.posteriors, self.itemsize, self.firsts[lane] * k, targets[lane],
                              n * k)
