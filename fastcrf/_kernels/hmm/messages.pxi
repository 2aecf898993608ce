# A long sequence is cut into segments that share their end positions. Given the message from each
# side, a segment is a short sequence of its own: segments run in lockstep and on any thread, and
# the whole lattice never exists. Each of the two messages is carried from cut to cut,
#     m ← (m ⊙ e_j) F        with F = A going forward, and Aᵀ going back,
# and is kept, in logs, only there. Each entry of m must stay exact however small it is, so a
# segment in which one falls below least_safe() is done again in logs.
#
# Needs hmm/emissions.pxi, chain/carry.pxi.

ctypedef struct Segment:
    int64_t first     # its first position, among all
    int64_t size
    int64_t entry     # the cut at its first position, or 0 if it starts a sequence
    int64_t exit      # the cut at its last position, or 0 if it ends one
    int64_t sequence

cdef enum:
    RESCALE_EVERY = 16  # Rescaling takes a sum and a division, so most steps go without it.


def cut_segments(const int64_t[::1] offsets, Py_ssize_t longest_whole, Py_ssize_t step,
                 segments) -> tuple[int, int]:
    """Cut the sequences that are not empty, and return the numbers of segments and of cuts.

    It fills `segments`, unless that is None.
    """
    cdef Scratch scratch = Scratch()
    cdef Segment* out = <Segment*>scratch.hold(segments, sizeof(int64_t))
    cdef Py_ssize_t s, first, stop, entry, count = 0, cuts = 0
    for s in range(offsets.shape[0] - 1):
        first, stop, entry = offsets[s], offsets[s + 1], 0
        while stop - first > (step + 1 if entry else longest_whole):
            cuts += 1
            if out:
                out[count] = Segment(first, step + 1, entry, cuts, s)
            first, entry, count = first + step, cuts, count + 1
        if out and first < stop:
            out[count] = Segment(first, stop - first, entry, 0, s)
        count += first < stop
    return count, cuts


cdef Transitions shared_table(const real[:, ::1] logs):
    """Return the transitions of a table of logs, ready for the recursions."""
    cdef Transitions transitions = Transitions(logs.shape[0], shared=True)
    transitions.read(&logs[0, 0], logs.shape[0])
    transitions.exponentiate()
    return transitions


@cython.final
cdef class MessagePassing(Scratch):
    """One thread's carrier of the messages that go in one direction."""

    cdef Emissions emissions
    cdef Transitions transitions
    cdef LogLattice exact
    cdef const Segment* segments
    cdef bint forward
    cdef Py_ssize_t k, width
    cdef real* rows
    cdef real* message
    cdef real* joint

    def __init__(self, Emissions emissions, log_table: Floats, segments, Py_ssize_t longest,
                 bint forward):
        self.emissions, self.transitions = emissions, shared_table(log_table)
        self.exact, self.forward = LogLattice(self.transitions, 0), forward
        self.segments = <Segment*>self.hold(segments, sizeof(int64_t))
        self.k, self.width = emissions.k, emissions.width
        self.rows = <real*>self.take(longest * self.width, sizeof(real))
        self.message = <real*>self.take(self.width, sizeof(real))
        self.joint = <real*>self.take(self.width, sizeof(real))

    def run(self, Py_ssize_t low, Py_ssize_t high, real[:, ::1] messages, double[::1] gained):
        """Carry the message over these segments, and write it at each cut with its maximum at 0.

        `gained` takes what was subtracted at each cut.
        """
        cdef Py_ssize_t i, source, target
        cdef Segment segment
        with nogil:
            mode = flush_subnormals()
            for i in range(high - low):
                segment = self.segments[low + i if self.forward else high - 1 - i]
                source, target = segment.entry, segment.exit
                if not self.forward:
                    source, target = target, source
                if target:
                    gained[target] = self.carry(&messages[source, 0], segment)
                    unpad(&messages[target, 0], self.message, self.k)
            restore_subnormals(mode)

    cdef double carry(self, const real* source, Segment segment) noexcept nogil:
        """Carry a message over a segment, and return what was subtracted from its logs.

        It takes in every position but the cut that the message is going to.
        """
        cdef Py_ssize_t j, b, k = self.k, width = self.width, n = segment.size - 1
        cdef Py_ssize_t first = segment.first + (0 if self.forward else 1)
        cdef Py_ssize_t step = width if self.forward else -width
        cdef const real* rows = self.rows + (0 if self.forward else (n - 1) * width)
        cdef LongProduct mass = LongProduct(1, self.emissions.likelihoods(self.rows, first, n))
        pad(self.message, source, k, -INFINITY)
        exponentiate(self.message, self.message, 0, width)
        if carry_message(self.transitions, self.message, self.joint, rows, step, n, RESCALE_EVERY,
                         &mass, NULL):
            for b in range(k):
                self.message[b] = log(self.message[b])
            mass.logs += log(mass.factor) + n * self.transitions.top
        else:
            self.emissions.scores(self.rows, first, n)
            pad(self.message, source, k, -INFINITY)
            mass.logs = 0
            for j in range(n):
                pad(self.joint, self.message, k, -INFINITY)
                mass.logs += self.exact.add_scores(self.joint, Sequence(rows, step, n, 0), j)
                self.exact.step(self.message, self.joint, 0, True)
        pad(self.message, self.message, k, -INFINITY)
        return mass.logs + subtract_max(self.message, width)
