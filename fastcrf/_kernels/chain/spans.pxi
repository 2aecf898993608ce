# Spans with their exact probabilities. Given the input, the labels are a Markov chain that steps by
# c_j(a, b) = q_j(a, b) / Σ_b q_j(a, b). For a span of one kind that starts at i, and its labels b,
#     v_i(b) = Σ_a q_i(a, b) [not continues(a, b)]
#     v_j(b) = Σ_a v_{j-1}(a) c_j(a, b) [continues(a, b)]
#     p(it stops at j) = Σ_ab v_{j-1}(a) c_j(a, b) [not continues(a, b)]
# The spans that are open at a position exclude each other, so at most 1 / threshold can matter.
# Of two that overlap only the likelier is wanted, so a span whose v lies below that of one that
# began inside it is dropped too: it would lose to that one, or to whatever that one loses to.
#
# Needs chain/logspace.pxi.

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc

from fastcrf._core.limits import MAX_OPEN_SPANS


cdef enum:
    SPAN_STEPS_BETWEEN_SIGNALS = 1 << 22


ctypedef struct FoundSpan:
    Py_ssize_t sequence, start, stop, kind
    double probability


@cython.final
cdef class SpanFinder(Scratch):
    """A collector of spans and their probabilities, over a range of sequences."""

    cdef LogLattice lattice
    cdef Py_ssize_t k, width, n_kinds, n_members, n_open, most_open, n_found, room, steps
    cdef const int32_t* kinds      # of each label; -1 outside
    cdef const int32_t* members    # (kinds, n_members): the labels of each, and then -1
    cdef const uint8_t* continues  # (k, k)
    cdef double threshold, least_mass
    cdef FoundSpan* open
    cdef double* masses  # v of each open span, over its members; the last row is spare
    cdef double* spare
    cdef Py_ssize_t* leaders  # of each kind, the likeliest of the open spans looked at so far
    cdef FoundSpan* found

    def __init__(self, Transitions transitions, Py_ssize_t longest, table, double threshold):
        """`table` is a `SpanTable`. A threshold of 0 is for following one path."""
        self.lattice = LogLattice(transitions, longest)
        self.k, self.width = transitions.k, transitions.width
        self.n_kinds, self.n_members = table.members.shape
        self.kinds = <int32_t*>self.hold(table.kinds, sizeof(int32_t))
        self.members = <int32_t*>self.hold(table.members, sizeof(int32_t))
        self.continues = <uint8_t*>self.hold(table.continues, sizeof(uint8_t))
        self.threshold, self.least_mass = threshold, threshold * (1 - 1e-9)  # less, for rounding
        self.most_open = MAX_OPEN_SPANS + self.n_kinds
        cdef Py_ssize_t most = 1
        if threshold:
            most = <Py_ssize_t>min(<double>self.most_open, 2 / threshold) + self.n_kinds
        self.open = <FoundSpan*>self.take(most, sizeof(FoundSpan))
        self.masses = <double*>self.take((most + 1) * self.n_members, sizeof(double))
        self.spare = self.masses + most * self.n_members
        self.leaders = <Py_ssize_t*>self.take(self.n_kinds, sizeof(Py_ssize_t))

    def __dealloc__(self):
        PyMem_RawFree(self.found)

    cdef int along(self, Sequence x, Py_ssize_t s, const int64_t* path) except -1 nogil:
        """Find the spans of one path."""
        cdef Py_ssize_t j
        cdef bint is_ready = False, goes_on
        for j in range(x.m):
            if not self.n_open and self.kinds[path[j]] < 0:
                continue
            if not is_ready:
                self.lattice.forward(x)
                self.lattice.backward(x)
                is_ready = True
            self.reach(x, j)
            goes_on = self.n_open and self.continues[path[j - 1] * self.k + path[j]]
            if goes_on:
                self.advance(0, 0)
                continue
            if self.n_open:
                self.keep(0, j, self.advance(0, 0))
                self.n_open = 0
            if self.kinds[path[j]] >= 0:
                self.begin(s, j, self.kinds[path[j]])
                self.n_open = 1
        return self.close_all(x.m)

    cdef int likely(self, Sequence x, Py_ssize_t s, double* log_z) except -1 nogil:
        """Find every span that reaches the threshold, except some that a likelier one overlaps."""
        cdef Py_ssize_t i, j, kind, n_before
        cdef double stops
        log_z[0] = self.lattice.forward(x)
        if log_z[0] == -INFINITY:
            return 0
        self.lattice.backward(x)
        for j in range(x.m):
            self.reach(x, j)
            n_before, self.n_open = self.n_open, 0
            for i in range(n_before):
                stops = self.advance(i, self.n_open)
                self.keep(i, j, stops)
                self.open[self.n_open] = self.open[i]
                self.n_open += self.mass(self.n_open) >= self.least_mass
            self.drop_dominated()
            for kind in range(self.n_kinds):
                self.begin(s, j, kind)
                self.n_open += self.mass(self.n_open) >= self.least_mass
            if self.n_open > self.most_open:
                with gil:
                    raise ValueError(f"more than {MAX_OPEN_SPANS:,} spans that reach the threshold "
                                     f"overlap at position {j} of a sequence; raise the threshold")
            self.steps += n_before
            if self.steps > SPAN_STEPS_BETWEEN_SIGNALS:
                self.steps = 0
                with gil:
                    PyErr_CheckSignals()
        return self.close_all(x.m)

    cdef void drop_dominated(self) noexcept nogil:
        """Clear the v of each open span that a later one of its kind exceeds for every label."""
        cdef Py_ssize_t span, i, leader, n = self.n_members
        cdef bint is_below
        memset(self.leaders, -1, self.n_kinds * sizeof(Py_ssize_t))
        for span in range(self.n_open - 1, -1, -1):
            leader = self.leaders[self.open[span].kind]
            if leader < 0 or self.mass(span) >= self.mass(leader):
                self.leaders[self.open[span].kind] = span
                continue
            is_below = True
            for i in range(n):
                is_below &= self.masses[span * n + i] <= self.masses[leader * n + i]
            if is_below:
                memset(self.masses + span * n, 0, n * sizeof(double))

    cdef inline void reach(self, Sequence x, Py_ssize_t j) noexcept nogil:
        """Make the lattice hold q_j or, at the first position, the marginals."""
        if j:
            self.lattice.pair(x, j, 1)
        else:
            self.lattice.marginal(0, 1)

    cdef void begin(self, Py_ssize_t s, Py_ssize_t j, Py_ssize_t kind) noexcept nogil:
        """Write a span that starts at j, after those that are open."""
        cdef const int32_t* members = self.members + kind * self.n_members
        cdef double* v = self.masses + self.n_open * self.n_members
        cdef Py_ssize_t i, a, b
        self.open[self.n_open] = FoundSpan(s, j, 0, kind, 0)
        for i in range(self.n_members):
            b = members[i]
            v[i] = self.lattice.row[b] if b >= 0 and j == 0 else 0
            for a in range(self.k if b >= 0 and j else 0):
                v[i] += self.lattice.q[a * self.width + b] * (not self.continues[a * self.k + b])

    cdef double advance(self, Py_ssize_t span, Py_ssize_t to) noexcept nogil:
        """Move an open span's v on to row `to`, and return the probability that it stops."""
        cdef const int32_t* members = self.members + self.open[span].kind * self.n_members
        cdef const double* v = self.masses + span * self.n_members
        cdef const real* q
        cdef const uint8_t* continues
        cdef Py_ssize_t i, other, b
        cdef double share, stops = 0
        memset(self.spare, 0, self.n_members * sizeof(double))
        for i in range(self.n_members):
            if not v[i]:
                continue
            q = self.lattice.q + members[i] * self.width
            continues = self.continues + members[i] * self.k
            share = v[i] / max(row_sum(q, self.width), v[i])
            for b in range(self.k):
                stops += share * q[b] * (not continues[b])
            for other in range(self.n_members):
                if members[other] >= 0 and continues[members[other]]:
                    self.spare[other] += share * q[members[other]]
        memcpy(self.masses + to * self.n_members, self.spare, self.n_members * sizeof(double))
        return stops

    cdef inline double mass(self, Py_ssize_t span) noexcept nogil:
        """Return the probability that an open span has lasted this far."""
        cdef Py_ssize_t i
        cdef double total = 0
        for i in range(self.n_members):
            total += self.masses[span * self.n_members + i]
        return total

    cdef int close_all(self, Py_ssize_t m) except -1 nogil:
        """End every open span at the end of a sequence of m positions."""
        cdef Py_ssize_t i
        for i in range(self.n_open):
            self.keep(i, m, self.mass(i))
        self.n_open = 0
        return 0

    cdef int keep(self, Py_ssize_t span, Py_ssize_t stop, double probability) except -1 nogil:
        """Record an open span as ending at `stop`, if it reaches the threshold."""
        cdef void* moved
        if probability < self.threshold:
            return 0
        if self.n_found == self.room:
            moved = PyMem_RawRealloc(self.found, (2 * self.room + 8) * sizeof(FoundSpan))
            if moved == NULL:
                with gil:
                    raise MemoryError("no room for the spans; raise the threshold")
            self.found, self.room = <FoundSpan*>moved, 2 * self.room + 8
        self.found[self.n_found] = self.open[span]
        self.found[self.n_found].stop = stop
        self.found[self.n_found].probability = min(probability, 1)
        self.n_found += 1
        return 0

    cdef list lists(self, Py_ssize_t n_sequences, list names, span_type):
        """Return the spans found, as one list for each sequence."""
        cdef list lists = [[] for _ in range(n_sequences)]
        cdef FoundSpan own
        cdef Py_ssize_t i
        new = tuple.__new__  # a named tuple's own is written in Python
        for i in range(self.n_found):
            own = self.found[i]
            fields = own.start, own.stop, names[own.kind], own.probability
            (<list>lists[own.sequence]).append(new(span_type, fields))
        return lists
