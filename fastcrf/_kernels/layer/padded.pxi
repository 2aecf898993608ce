# The entry point for the PyTorch layer: the chain's kernels on a range of padded, masked sequences.
#     value = score(tags) − log Z        ∂ value = the counts of the tags − the expected counts
# A block's kept rows are gathered, run and spread back while they are in the cache. A sequence
# fails, and the others go on, if it has a score at or above the limit, no path, or bad tags.
#
# Needs chain/backward.pxi, chain/viterbi.pxi.

from libc.math cimport NAN

cdef enum:
    # Many sequences in a block hide the latency of a step, until its rows outgrow the cache.
    GATHERED_BYTES = 1 << 17


@cython.final
cdef class PaddedChains(Scratch):
    """One thread's kernels for a range of a padded batch."""

    cdef Transitions transitions
    cdef const real[:, :, :] emissions  # each row is contiguous
    cdef const real* table              # (k + 2, k): the transitions, then start, then end
    cdef const uint8_t* kept
    cdef real limit
    cdef Py_ssize_t k, width, length, first, stop

    # The block: `count` sequences, with room for `capacity` kept rows.
    cdef Py_ssize_t count, capacity
    cdef real* scores
    cdef int64_t* places  # of each row, among all the padded positions
    cdef int64_t offsets[BLOCK_SEQUENCES + 1]
    cdef int64_t edges[BLOCK_SEQUENCES]  # all 0, as there is one table

    def __init__(self, emissions: Floats, table, kept, real limit, Py_ssize_t first,
                 Py_ssize_t stop):
        cdef Py_ssize_t k = emissions.shape[2]
        self.emissions, self.limit = emissions, limit
        self.table = <real*>self.hold(table, sizeof(real))
        self.kept = <uint8_t*>self.hold(kept, sizeof(uint8_t))
        self.k, self.width, self.length = k, padded(k), emissions.shape[1]
        self.first, self.stop = first, stop
        self.transitions = Transitions(k, shared=True)
        self.transitions.read(self.table, k)
        pad(self.transitions.start, self.table + k * k, k, 0)
        pad(self.transitions.end, self.table + (k + 1) * k, k, 0)
        self.capacity = min(GATHERED_BYTES // (self.width * <Py_ssize_t>sizeof(real)),
                            min(stop - first, BLOCK_SEQUENCES) * self.length)
        self.capacity = max(self.capacity, min(stop - first, 2) * self.length if
                            self.length < BLOCK_ROWS else self.length)
        self.scores = <real*>self.take(self.capacity * self.width, sizeof(real))
        self.places = <int64_t*>self.take(self.capacity, sizeof(int64_t))

    cdef void gather_block(self, Py_ssize_t s) noexcept nogil:
        """Gather as many sequences from s on as surely fit. Invalid scores become -inf."""
        cdef Py_ssize_t i = 0, j, row = 0, k = self.k, width = self.width, length = self.length
        cdef const uint8_t* kept
        cdef vec* out = <vec*>self.scores
        cdef vec faults, limit = splat(self.limit)
        cdef size_t v
        while i < min(self.stop - s, BLOCK_SEQUENCES) and row + length <= self.capacity:
            kept = self.kept + (s + i) * length
            faults = splat(0)
            for j in range(length):
                if kept[j]:
                    pad(<real*>out, &self.emissions[s + i, j, 0], k, -INFINITY)
                    for v in range(vectors(width)):
                        faults = larger(faults, if_above(limit, out[v], splat(0), splat(1)))
                    self.places[row] = (s + i) * length + j
                    out += vectors(width)
                    row += 1
            if sum_lanes(faults):
                fill(self.scores + self.offsets[i] * width, -INFINITY,
                     (row - self.offsets[i]) * width)
            i += 1
            self.offsets[i] = row
        self.count = i

    def viterbi(self, paths, int64_t failed):
        """Write the best path at the kept positions."""
        cdef Viterbi viterbi = Viterbi(self.transitions, self.length)
        cdef int64_t* out = <int64_t*>self.hold(paths, sizeof(int64_t))
        cdef int64_t* path = <int64_t*>self.take(self.length, sizeof(int64_t))
        cdef Py_ssize_t i, j, row, m, s = self.first
        cdef double score
        with nogil:
            while s < self.stop:
                self.gather_block(s)
                for i in range(self.count):
                    row = self.offsets[i]
                    m = self.offsets[i + 1] - row
                    score = viterbi.decode(
                        Sequence(self.scores + row * self.width, self.width, m, 0), path)
                    for j in range(m):
                        out[self.places[row + j]] = path[j] if score > -INFINITY else failed
                s += self.count

    def log_likelihoods(self, double[::1] values, tags, weights=None, rows=None, counts=None):
        """Write each value: -log Z without tags, and NaN where the sequence failed.

        With `weights`, write the gradient of the weighted sum to the kept positions of `rows`,
        and add that by the table to `counts`, if given.
        """
        cdef Lattice lattice = Lattice(self.transitions, self.capacity)
        cdef const int64_t* gold = <int64_t*>self.hold(tags, sizeof(int64_t))
        cdef const double* weight = <double*>self.hold(weights, sizeof(double))
        cdef real* out = <real*>self.hold(rows, sizeof(real))
        cdef double* table_out = <double*>self.hold(counts, sizeof(double))
        cdef real* expected = <real*>self.take(self.capacity * self.width if weight else 0,
                                               sizeof(real))
        cdef PairSink sink = None
        cdef double log_z[BLOCK_SEQUENCES]
        cdef double factors[BLOCK_SEQUENCES]
        cdef double score, unit = 0  # the lattice's range assumes weights of at most 1
        cdef Py_ssize_t i, a, b, s = self.first, k = self.k
        if table_out:
            sink = PairSink(k, per_edge=False)
            sink.out = <real*>self.zeros(k * self.width, sizeof(real))
        with nogil:
            if weight:
                for i in range(self.first, self.stop):
                    unit = max(unit, fabs(weight[i]))
            mode = flush_subnormals()
            self.transitions.exponentiate()
            while s < self.stop:
                self.gather_block(s)
                for i in range(self.count):
                    log_z[i] = 0
                    factors[i] = -weight[s + i] / (unit if unit else 1) if weight else 0
                lattice.load(self.scores, self.width, self.offsets, self.edges, self.count)
                lattice.forward(log_z, True)
                if weight:
                    lattice.backward(factors, log_z, expected, self.width, sink)
                for i in range(self.count):
                    score = self.score(i, gold) if gold else 0
                    values[s + i] = score - log_z[i] if min(score, log_z[i]) > -INFINITY else NAN
                    if not weight:
                        continue
                    if values[s + i] == values[s + i]:
                        self.spread(i, gold, weight[s + i], expected, unit, out, table_out)
                    else:
                        self.spread(i, NULL, NAN, expected, NAN, out, table_out)
                        if table_out:
                            fill(sink.out, NAN, k * self.width)
                s += self.count
            restore_subnormals(mode)
            if table_out:
                for a in range(k):
                    for b in range(k):
                        table_out[a * k + b] += unit * sink.out[a * self.width + b]

    cdef double score(self, Py_ssize_t i, const int64_t* gold) noexcept nogil:
        """Return the score of the tags of the block's sequence i, or -inf if one is invalid."""
        cdef Py_ssize_t row, k = self.k
        cdef int64_t tag, previous = k  # the row of start
        cdef double total = 0
        for row in range(self.offsets[i], self.offsets[i + 1]):
            tag = gold[self.places[row]]
            if not 0 <= tag < k:
                return -INFINITY
            total += <double>self.table[previous * k + tag] + self.scores[row * self.width + tag]
            previous = tag
        if previous < k:  # Cython would round a conditional expression to `real`
            total += self.table[(k + 1) * k + previous]
        return total

    cdef void spread(self, Py_ssize_t i, const int64_t* gold, double weight, real* expected,
                     double unit, real* out, double* counts) noexcept nogil:
        """Write the gradient of sequence i to its padded rows, and add to the table's counts."""
        cdef Py_ssize_t row, b, k = self.k, width = self.width
        cdef Py_ssize_t first = self.offsets[i], stop = self.offsets[i + 1]
        cdef int64_t tag, previous = 0
        if first == stop:
            return
        if unit != 1:
            scale(expected + first * width, unit, (stop - first) * width)
        for row in range(first, stop):
            unpad(out + self.places[row] * k, expected + row * width, k)
        if gold:  # in a pass of its own: a load just after a masked store would stall
            for row in range(first, stop):
                tag = gold[self.places[row]]
                out[self.places[row] * k + tag] += weight
                if counts and row > first:
                    counts[previous * k + tag] += weight
                previous = tag
        if counts:
            for b in range(k):
                counts[k * k + b] += out[self.places[first] * k + b]
                counts[(k + 1) * k + b] += out[self.places[stop - 1] * k + b]
