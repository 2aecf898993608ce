# The entry points for hidden Markov models. Scores are made a block at a time, and never held
# for all positions. The counts of an E-step are padded rows: Σ γ at first positions, then the k
# rows of Σ_j q_j, then the emissions' own. Where pairs are not asked for, the first of those k
# rows takes their sum over the previous state instead.
#
# Needs hmm/messages.pxi, chain/backward.pxi, chain/viterbi.pxi.

from cpython.exc cimport PyErr_CheckSignals

import numpy as np

cdef enum:
    SCORED_AT_ONCE = 256
    WORK_PER_CHECK = 400_000_000  # Viterbi checks for Ctrl-C after this many multiply-adds.


def new_counts(Emissions emissions) -> Floats:
    """Return counts of zero, whose rows start on a vector boundary."""
    cdef Py_ssize_t width = emissions.width, size = (1 + emissions.k + emissions.n_counts) * width
    memory = np.zeros(size + LANES)
    cdef size_t address = <size_t>Scratch().hold(memory, sizeof(real))
    cdef Py_ssize_t skipped = -address % sizeof(vec) // sizeof(real)
    return memory[skipped : skipped + size].reshape(-1, width)


@cython.final
cdef class EStep(Scratch):
    """Forward-backward over segments, given the messages `before` and `after` each cut.

    Row 0 of `before` is log π, and row 0 of `after` is not read.
    """

    cdef Emissions emissions
    cdef Lattice lattice
    cdef PairSink sink
    cdef const Segment* segments
    cdef const double* weights  # per sequence, or NULL
    cdef const real* before
    cdef const real* after
    cdef Py_ssize_t k, width, room
    cdef real* scores           # filled only for a segment that must go to logs
    cdef real* posteriors
    cdef real* row
    cdef real* counts           # NULL unless counting
    cdef bint counts_pairs
    cdef Scratch current        # memory that lasts for one pass

    # These describe the current block.
    cdef const Segment* block
    cdef Py_ssize_t count
    cdef double log_z[BLOCK_SEQUENCES]
    cdef int64_t offsets[BLOCK_SEQUENCES + 1]

    def __init__(self, Py_ssize_t k, Py_ssize_t room, weights):
        self.k, self.width = k, padded(k)
        self.lattice, self.room = Lattice(Transitions(k, shared=True), room), room
        self.sink = PairSink(self.k, per_edge=False)
        self.weights = <double*>self.hold(weights, sizeof(double))
        self.scores = <real*>self.take(room * self.width, sizeof(real))
        self.posteriors = <real*>self.take(room * self.width, sizeof(real))
        self.row = <real*>self.take(self.width, sizeof(real))

    def aim(self, Emissions emissions, segments, counts, bint counts_pairs):
        """Name the input, and the array that takes the counts, if any."""
        self.emissions, self.current = emissions, Scratch()
        self.segments = <Segment*>self.current.hold(segments, sizeof(int64_t))
        self.counts = <real*>self.current.hold(counts, sizeof(real))
        self.counts_pairs = counts_pairs and counts is not None
        self.sink.out = self.counts + self.width if self.counts else NULL

    def load(self, const real[:, ::1] log_table, before, after):
        """Read the log transition table, and the messages on each side of each cut."""
        self.before = <real*>self.current.hold(before, sizeof(real))
        self.after = <real*>self.current.hold(after, sizeof(real))
        with nogil:
            self.lattice.transitions.read(&log_table[0, 0], self.k)
            self.lattice.transitions.exponentiate()

    def run(self, Py_ssize_t low, Py_ssize_t high, Py_ssize_t block_rows, double[::1] totals,
            posteriors, last):
        """Add each final segment's log Z to its sequence's total, and fill the arrays given."""
        cdef real* out = <real*>self.current.hold(posteriors, sizeof(real))
        cdef real* finals = <real*>self.current.hold(last, sizeof(real))
        if low < high:
            with nogil:
                self.sweep(low, high, block_rows, &totals[0], out, finals)

    cdef void sweep(self, Py_ssize_t low, Py_ssize_t high, Py_ssize_t block_rows, double* totals,
                    real* out, real* finals) noexcept nogil:
        """Run segments `low` to `high`, a block at a time. `out` and `finals` may be NULL.

        `out` takes the posteriors at every position, and `finals` those at each sequence's last.
        """
        cdef bint both_ways = self.counts != NULL or out != NULL or finals != NULL
        cdef Py_ssize_t i
        mode = flush_subnormals()
        while low < high:
            self.take_block(low, high, block_rows)
            self.forward(self.log_z)
            if both_ways:
                self.backward(self.log_z)
            for i in range(self.count):
                if both_ways and self.log_z[i] > -INFINITY:
                    self.use_posteriors(self.block[i],
                                        self.posteriors + self.offsets[i] * self.width, out, finals)
                if not self.block[i].exit:
                    totals[self.block[i].sequence] += self.log_z[i]
            low += self.count
        restore_subnormals(mode)

    cdef void take_block(self, Py_ssize_t low, Py_ssize_t high, Py_ssize_t rows) noexcept nogil:
        """Make a block of segment `low` and as many more as fit in `rows`."""
        cdef Py_ssize_t n = 1
        self.block = self.segments + low
        self.offsets[0], self.offsets[1] = 0, self.block[0].size
        while n < min(high - low, BLOCK_SEQUENCES) and self.offsets[n] + self.block[n].size <= rows:
            self.offsets[n + 1] = self.offsets[n] + self.block[n].size
            n += 1
        self.count = n
        self.lattice.load(self.scores, self.width, self.offsets, self.offsets, n)

    cdef void join(self, real* row, const real* message, bint in_logs) noexcept nogil:
        """Combine a row with a message in logs: by a sum if the row is in logs, else a product."""
        pad(self.row, message, self.k, -INFINITY)
        if in_logs:
            add_scaled(row, 1, self.row, self.width)
        else:
            exponentiate(self.row, self.row, 0, self.width)
            product(row, row, self.row, 1, self.width)

    cdef void join_messages(self, real* rows, Segment segment, bint in_logs) noexcept nogil:
        """Combine a segment's first and last rows with the messages from outside it."""
        self.join(rows, self.before + segment.entry * self.k, in_logs)
        if segment.exit:
            self.join(rows + (segment.size - 1) * self.width, self.after + segment.exit * self.k,
                      in_logs)

    cdef void forward(self, double* log_z) noexcept nogil:
        """Run the forward recursion over the block, and write each segment's log Z."""
        cdef Py_ssize_t i
        cdef Segment segment
        cdef real* rows
        for i in range(self.count):
            segment = self.block[self.lattice.number[i]]
            rows = self.lattice.emit + self.lattice.first[i] * self.width
            self.lattice.removed[i] = self.emissions.likelihoods(rows, segment.first, segment.size)
            self.join_messages(rows, segment, False)
            self.lattice.first_step(i)
        self.lattice.forward_from(self.lattice.forward_narrow(True) if self.lattice.is_narrow()
                                  else 1)
        for i in range(self.count):
            if not self.lattice.safe[i]:
                segment = self.block[self.lattice.number[i]]
                rows = self.scores + self.lattice.first[i] * self.width
                self.emissions.scores(rows, segment.first, segment.size)
                self.join_messages(rows, segment, True)
        self.lattice.write_log_z(log_z, True)

    cdef void backward(self, double* log_z) noexcept nogil:
        """Write the block's weighted posteriors, and count its pairs if they are asked for."""
        cdef double weights[BLOCK_SEQUENCES]
        cdef Py_ssize_t i
        for i in range(self.count):
            weights[i] = self.weights[self.block[i].sequence] if self.weights else 1
        if self.counts_pairs:
            self.lattice.backward(weights, log_z, self.posteriors, self.width, self.sink)
        else:
            self.lattice.backward(weights, log_z, self.posteriors, self.width, None)

    cdef void use_posteriors(self, Segment segment, const real* rows, real* out,
                             real* finals) noexcept nogil:
        """Add a segment's posteriors to the counts, and copy them to the arrays given."""
        cdef Py_ssize_t j, k = self.k, width = self.width
        cdef Py_ssize_t shared = segment.entry > 0  # a cut's position is the earlier segment's
        if self.counts:
            if not shared:
                add_scaled(self.counts, 1, rows, width)
            for j in range(1, 0 if self.counts_pairs else segment.size):
                add_scaled(self.counts + width, 1, rows + j * width, width)
            self.emissions.count(self.counts + (1 + k) * width, rows + shared * width,
                                 segment.first + shared, segment.size - shared)
        for j in range(shared, segment.size if out else 0):
            unpad(out + (segment.first + j) * k, rows + j * width, k)
        if finals and not segment.exit:
            unpad(finals + segment.sequence * k, rows + (segment.size - 1) * width, k)


@cython.final
cdef class Decoder(Scratch):
    """Viterbi's search over whole sequences, and their emission scores for a `Chain`."""

    cdef Emissions emissions
    cdef Transitions transitions  # from the first call of `decode` on
    cdef real* rows

    def __init__(self, Emissions emissions):
        self.emissions = emissions
        self.rows = <real*>self.take(SCORED_AT_ONCE * emissions.width, sizeof(real))

    def decode(self, const real[::1] log_start, const real[:, ::1] log_table,
               const int64_t[::1] offsets, double[::1] totals, int64_t[::1] path,
               bint ends_high=False):
        """Write each sequence's best path and its score. Only the first call's logs are read.

        With `ends_high`, a tie at the last position goes to the highest state.
        """
        cdef Py_ssize_t s, m, done, longest = 0, k = self.emissions.k, n = offsets.shape[0] - 1
        cdef Py_ssize_t check_every = 1 + WORK_PER_CHECK // (SCORED_AT_ONCE * (k * k + 100))
        cdef Sequence x = Sequence(self.rows, self.emissions.width, 0, 0)
        if self.transitions is None:
            self.transitions = Transitions(k, shared=True)
            self.transitions.read(&log_table[0, 0], k)
            pad(self.transitions.start, &log_start[0], k, 0)
        for s in range(n):
            longest = max(longest, offsets[s + 1] - offsets[s])
        cdef Viterbi viterbi = Viterbi(self.transitions, longest)
        viterbi.ends_high = ends_high
        with nogil:
            for s in range(n):
                m, done = offsets[s + 1] - offsets[s], 0
                viterbi.begin(m)
                while done < m:
                    x.m = min(m - done, SCORED_AT_ONCE)
                    self.emissions.scores(self.rows, offsets[s] + done, x.m)
                    viterbi.extend(x, done)
                    done += x.m
                    if done < m and done // SCORED_AT_ONCE % check_every == 0:
                        with gil:
                            PyErr_CheckSignals()
                totals[s] = viterbi.finish(m, &path[offsets[s]]) if m else 0

    def scores(self, Py_ssize_t first, real[:, ::1] out):
        """Fill `out` with the scores of the positions from `first` on."""
        cdef Py_ssize_t j, n, done = 0, width = self.emissions.width
        with nogil:
            while done < out.shape[0]:
                n = min(out.shape[0] - done, SCORED_AT_ONCE)
                self.emissions.scores(self.rows, first + done, n)
                for j in range(n):
                    unpad(&out[done + j, 0], self.rows + j * width, self.emissions.k)
                done += n
