# The entry points for hidden Markov models. Scores are made a block at a time, and never held
# for all positions. The counts of an E-step are padded rows: Σ γ at first positions, then the k
# rows of Σ_j q_j, then the emissions' own.
#
# Needs hmm/messages.pxi, chain/backward.pxi, chain/viterbi.pxi.

import numpy as np

cdef enum:
    SCORED_AT_ONCE = 256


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
    cdef readonly object count_rows

    # The block.
    cdef const Segment* block
    cdef Py_ssize_t count
    cdef double log_z[BLOCK_SEQUENCES]
    cdef int64_t offsets[BLOCK_SEQUENCES + 1]

    def __init__(self, Emissions emissions, log_table, segments, Py_ssize_t room, weights, before,
                 after, bint counting):
        self.emissions, self.k, self.width = emissions, emissions.k, emissions.width
        self.lattice, self.room = Lattice(shared_table(log_table), room), room
        self.sink = PairSink(self.k, per_edge=False)
        self.segments = <Segment*>self.hold(segments, sizeof(int64_t))
        self.weights = <double*>self.hold(weights, sizeof(double))
        self.before = <real*>self.hold(before, sizeof(real))
        self.after = <real*>self.hold(after, sizeof(real))
        self.scores = <real*>self.take(room * self.width, sizeof(real))
        self.posteriors = <real*>self.take(room * self.width, sizeof(real))
        self.row = <real*>self.take(self.width, sizeof(real))
        if counting:
            self.make_counts(1 + self.k + emissions.n_counts)

    cdef make_counts(self, Py_ssize_t rows):
        memory = np.zeros(rows * self.width + LANES)
        cdef real* first = <real*>self.hold(memory, sizeof(real))
        cdef Py_ssize_t skipped = (-<size_t>first) % sizeof(vec) // sizeof(real)
        self.counts = first + skipped
        self.count_rows = memory[skipped : skipped + rows * self.width].reshape(rows, self.width)

    def run(self, Py_ssize_t low, Py_ssize_t high, Py_ssize_t block_rows, double[::1] totals,
            posteriors, last):
        """Add each final segment's log Z to its sequence's total, and fill the arrays given."""
        cdef real* out = <real*>self.hold(posteriors, sizeof(real))
        cdef real* finals = <real*>self.hold(last, sizeof(real))
        cdef Py_ssize_t i
        with nogil:
            mode = flush_subnormals()
            while low < high:
                self.take_block(low, high, block_rows)
                self.forward(self.log_z)
                if self.counts or out or finals:
                    self.backward(self.log_z, self.counts, out)
                for i in range(self.count):
                    if not self.block[i].exit:
                        totals[self.block[i].sequence] += self.log_z[i]
                        if finals:
                            unpad(finals + self.block[i].sequence * self.k,
                                  self.posteriors + (self.offsets[i + 1] - 1) * self.width, self.k)
                low += self.count
            restore_subnormals(mode)

    cdef void take_block(self, Py_ssize_t low, Py_ssize_t high, Py_ssize_t rows) noexcept nogil:
        """One segment, and as many more as fit in `rows`."""
        cdef Py_ssize_t n = 1
        self.block = self.segments + low
        self.offsets[0], self.offsets[1] = 0, self.block[0].size
        while n < min(high - low, BLOCK_SEQUENCES) and self.offsets[n] + self.block[n].size <= rows:
            self.offsets[n + 1] = self.offsets[n] + self.block[n].size
            n += 1
        self.count = n
        self.lattice.load(self.scores, self.width, self.offsets, self.offsets, n)

    cdef void join(self, real* row, const real* message, bint in_logs) noexcept nogil:
        pad(self.row, message, self.k, -INFINITY)
        if in_logs:
            add_scaled(row, 1, self.row, self.width)
        else:
            exponentiate(self.row, self.row, 0, self.width)
            product(row, row, self.row, 1, self.width)

    cdef void join_messages(self, real* rows, Segment segment, bint in_logs) noexcept nogil:
        self.join(rows, self.before + segment.entry * self.k, in_logs)
        if segment.exit:
            self.join(rows + (segment.size - 1) * self.width, self.after + segment.exit * self.k,
                      in_logs)

    cdef void forward(self, double* log_z) noexcept nogil:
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

    cdef void backward(self, double* log_z, real* counts, real* out) noexcept nogil:
        cdef Py_ssize_t i, j, shared, k = self.k, width = self.width
        cdef double weights[BLOCK_SEQUENCES]
        cdef Segment segment
        cdef const real* rows
        for i in range(self.count):
            weights[i] = self.weights[self.block[i].sequence] if self.weights else 1
        if counts:
            self.sink.out = counts + width
            self.lattice.backward(weights, log_z, self.posteriors, width, self.sink)
        else:
            self.lattice.backward(weights, log_z, self.posteriors, width, None)
        for i in range(self.count):
            segment, rows = self.block[i], self.posteriors + self.offsets[i] * width
            if log_z[i] == -INFINITY:
                continue
            shared = segment.entry > 0  # a cut's position belongs to the segment before it
            if counts:
                if not shared:
                    add_scaled(counts, 1, rows, width)
                self.emissions.count(counts + (1 + k) * width, rows + shared * width,
                                     segment.first + shared, segment.size - shared)
            for j in range(shared, segment.size if out else 0):
                unpad(out + (segment.first + j) * k, rows + j * width, k)


@cython.final
cdef class Decoder(Scratch):
    """Viterbi over whole sequences, and their scores for a `Chain`."""

    cdef Emissions emissions
    cdef real* rows

    def __init__(self, Emissions emissions):
        self.emissions = emissions
        self.rows = <real*>self.take(SCORED_AT_ONCE * emissions.width, sizeof(real))

    def decode(self, const real[::1] log_start, const real[:, ::1] log_table,
               const int64_t[::1] offsets, double[::1] totals, int64_t[::1] path):
        cdef Py_ssize_t s, m, done, longest = 0, k = self.emissions.k, n = offsets.shape[0] - 1
        cdef Transitions transitions = Transitions(k, shared=True)
        cdef Sequence x = Sequence(self.rows, transitions.width, 0, 0)
        transitions.read(&log_table[0, 0], k)
        pad(transitions.start, &log_start[0], k, 0)
        for s in range(n):
            longest = max(longest, offsets[s + 1] - offsets[s])
        cdef Viterbi viterbi = Viterbi(transitions, longest)
        with nogil:
            for s in range(n):
                m, done = offsets[s + 1] - offsets[s], 0
                while done < m:
                    x.m = min(m - done, SCORED_AT_ONCE)
                    self.emissions.scores(self.rows, offsets[s] + done, x.m)
                    viterbi.extend(x, done)
                    done += x.m
                totals[s] = viterbi.finish(m, &path[offsets[s]]) if m else 0

    def scores(self, Py_ssize_t first, real[:, ::1] out):
        cdef Py_ssize_t j, n, done = 0, width = self.emissions.width
        with nogil:
            while done < out.shape[0]:
                n = min(out.shape[0] - done, SCORED_AT_ONCE)
                self.emissions.scores(self.rows, first + done, n)
                for j in range(n):
                    unpad(&out[done + j, 0], self.rows + j * width, self.emissions.k)
                done += n
