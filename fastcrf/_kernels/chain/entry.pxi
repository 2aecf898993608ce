# The entry point for `Potentials`: each method runs one kernel over a range of sequences.
# Output arrays span the whole batch, and a method writes only its own range of them. A sequence
# with no path gets -inf in the per-sequence output.
#
# A float64 build also takes float32 scores. It widens them a block at a time, and gives its rows
# and tables back in float32.
#
# Needs chain/nbest.pxi, chain/smoother.pxi, chain/spans.pxi.

@cython.final
cdef class Chains(Scratch):
    """One thread's kernels for a batch of chains."""

    cdef Transitions transitions
    cdef bint has_factors
    cdef const void* scores
    cdef Py_ssize_t itemsize  # of the scores and of the results
    cdef real* widened        # room for a block's scores, if they need it
    cdef const real* tables
    cdef const int64_t* offsets
    cdef const int64_t* edges
    cdef Py_ssize_t k, first, stop, longest
    cdef Scratch call         # memory that lasts for one range

    def __init__(self, scores: Floats, tables, start, end, offsets, edges):
        self.k, self.itemsize = scores.shape[1], min(scores.itemsize, sizeof(real))
        self.scores = self.hold(scores, self.itemsize)
        self.tables = <real*>self.hold(tables, sizeof(real))
        self.offsets = <int64_t*>self.hold(offsets, sizeof(int64_t))
        self.edges = <int64_t*>self.hold(edges, sizeof(int64_t))
        if tables.ndim == 2:
            self.transitions = Transitions(self.k, shared=True)
            with nogil:
                self.transitions.read(self.tables, self.k)
        else:
            self.transitions = StackedTransitions(self.k, shared=False)
            (<StackedTransitions>self.transitions).tables = self.tables
        pad(self.transitions.start, <real*>self.hold(start, sizeof(real)), self.k, 0)
        pad(self.transitions.end, <real*>self.hold(end, sizeof(real)), self.k, 0)

    def select(self, Py_ssize_t first, Py_ssize_t stop):
        """Set the range of sequences for the calls that follow."""
        cdef Py_ssize_t s
        self.first, self.stop, self.longest, self.call = first, stop, 0, Scratch()
        for s in range(first, stop):
            self.longest = max(self.longest, self.length(s))
        if self.itemsize != sizeof(real):
            self.widened = <real*>self.call.take((self.longest + BLOCK_ROWS) * self.k, sizeof(real))

    cdef inline const real* scores_of(self, Py_ssize_t s, Py_ssize_t stop) noexcept nogil:
        """Return the scores of sequences s to `stop`, which are valid until the next call."""
        cdef Py_ssize_t i, at = self.offsets[s] * self.k
        if not self.widened:
            return <real*>self.scores + at
        for i in range(self.offsets[stop] * self.k - at):
            self.widened[i] = (<float*>self.scores)[at + i]
        return self.widened

    cdef inline Py_ssize_t length(self, Py_ssize_t s) noexcept nogil:
        return self.offsets[s + 1] - self.offsets[s]

    cdef inline Sequence sequence(self, Py_ssize_t s) noexcept nogil:
        return Sequence(self.scores_of(s, s + 1), self.k, self.length(s), self.edges[s])

    cdef void exponentiate(self) noexcept nogil:
        """Exponentiate a shared table, the first time that its factors are needed."""
        if self.transitions.shared and not self.has_factors:
            self.transitions.exponentiate()
            self.has_factors = True

    cdef LogLattice log_lattice(self):
        with nogil:
            self.exponentiate()
        return LogLattice(self.transitions, self.longest)

    def viterbi(self, double[::1] totals, paths):
        cdef Viterbi viterbi = Viterbi(self.transitions, self.longest)
        cdef int64_t* out = <int64_t*>self.call.hold(paths, sizeof(int64_t))
        cdef Py_ssize_t s
        with nogil:
            for s in range(self.first, self.stop):
                totals[s] = viterbi.decode(self.sequence(s), out + self.offsets[s])

    def nbest(self, int64_t[::1] found, Py_ssize_t n, double[:, ::1] totals, paths):
        """Write up to n paths for each sequence s, end to end from paths[n offsets[s]]."""
        cdef NBest search = NBest(self.transitions, self.longest, n)
        cdef int64_t* out = <int64_t*>self.call.hold(paths, sizeof(int64_t))
        cdef Py_ssize_t s
        search.tables = self.tables
        search.table_stride = 0 if self.transitions.shared else self.k * self.k
        with nogil:
            for s in range(self.first, self.stop):
                found[s] = search.search(self.sequence(s), n, out + n * self.offsets[s],
                                         &totals[s, 0])

    def score(self, double[::1] totals, const int64_t[::1] path):
        """Write the score of each sequence's part of the path."""
        cdef Py_ssize_t s, j, k = self.k
        cdef Py_ssize_t table_stride = 0 if self.transitions.shared else k * k
        cdef const int64_t* labels
        cdef Sequence x
        cdef double total
        with nogil:
            for s in range(self.first, self.stop):
                x = self.sequence(s)
                if x.m == 0:
                    continue
                labels = &path[self.offsets[s]]
                total = <double>self.transitions.start[labels[0]] + x.scores[labels[0]]
                for j in range(1, x.m):
                    total += self.tables[(x.edge + j - 1) * table_stride
                                         + labels[j - 1] * k + labels[j]]
                    total += x.scores[j * k + labels[j]]
                totals[s] = total + self.transitions.end[labels[x.m - 1]]

    def messages(self, double[::1] log_z, rows: Floats, bint forward, bint shifted):
        """Write log α and log Z, or else log β. If `shifted`, each row is off by a constant."""
        cdef LogLattice lattice = self.log_lattice()
        cdef void* out = self.call.hold(rows, self.itemsize)
        cdef real* row
        cdef Py_ssize_t s, j, b, k = self.k
        with nogil:
            for s in range(self.first, self.stop):
                if forward:
                    log_z[s] = lattice.forward(self.sequence(s))
                else:
                    lattice.backward(self.sequence(s))
                for j in range(self.length(s)):
                    row = (lattice.alpha if forward else lattice.beta) + j * lattice.width
                    for b in range(0 if shifted else k):
                        row[b] += lattice.shifts[j]
                    write_numbers(out, self.itemsize, (self.offsets[s] + j) * k, row, k)

    def spans(self, path, table, span_type) -> list[list[Any]]:
        """Return the spans of a possible path, as one list for each sequence of the range."""
        with nogil:
            self.exponentiate()
        cdef SpanFinder finder = SpanFinder(self.transitions, self.longest, table, 0)
        cdef const int64_t* labels = <int64_t*>self.call.hold(path, sizeof(int64_t))
        cdef Py_ssize_t s
        with nogil:
            for s in range(self.first, self.stop):
                finder.along(self.sequence(s), s - self.first, labels + self.offsets[s])
        return finder.lists(self.stop - self.first, table.names, span_type)

    def entropy(self, double[::1] entropies):
        cdef LogLattice lattice = self.log_lattice()
        cdef Py_ssize_t s
        with nogil:
            for s in range(self.first, self.stop):
                entropies[s] = lattice.entropy(self.sequence(s))

    def sample(self, double[::1] log_z, uniforms, paths):
        """Draw one path for each row of `uniforms`, and write log Z."""
        cdef LogLattice lattice = self.log_lattice()
        cdef const double* draws = <double*>self.call.hold(uniforms, sizeof(double))
        cdef int64_t* out = <int64_t*>self.call.hold(paths, sizeof(int64_t))
        cdef Py_ssize_t s, at, n = paths.shape[0], rows = paths.shape[1]
        cdef Smoother smoother = Smoother(self.transitions)
        cdef Sequence x
        with nogil:
            for s in range(self.first, self.stop):
                x, at = self.sequence(s), self.offsets[s]
                if smoother.suits(x.m) and smoother.sample(x, lattice.alpha, draws + at, out + at,
                                                           n, rows):
                    log_z[s] = smoother.log_z
                else:
                    log_z[s] = lattice.sample(x, draws + at, out + at, n, rows)

    def log_partition(self, double[::1] log_z):
        self.sweep(log_z, None, None, None, False, Smoother(self.transitions))

    def filter(self, double[::1] log_z, out: Floats):
        self.sweep(log_z, None, out, None, True)

    def marginals(self, double[::1] log_z, out: Floats):
        self.sweep(log_z, None, out, None, False, Smoother(self.transitions))

    def pairwise_marginals(self, double[::1] log_z, out: Floats):
        cdef StackedSink sink = StackedSink(self.k, per_edge=True)
        sink.tables, sink.itemsize = self.call.hold(out, self.itemsize), self.itemsize
        self.sweep(log_z, None, None, sink, False)

    def expected_counts(self, double[::1] log_z, weights: Floats, rows: Floats | None,
                        pairs: Floats):
        """Write Σ_j q_j, and the marginals unless `rows` is None, both times the weights."""
        cdef PairSink sink = PairSink(self.k, per_edge=False)
        cdef void* out = self.call.hold(pairs, self.itemsize)
        cdef Py_ssize_t a
        sink.out = <real*>self.call.zeros(self.k * sink.width, sizeof(real))
        self.sweep(log_z, weights, rows, sink, False)
        for a in range(self.k):
            write_numbers(out, self.itemsize, a * self.k, sink.out + a * sink.width, self.k)

    cdef sweep(self, double[::1] log_z, weights, rows, PairSink sink, bint filtered,
               Smoother smoother=None):
        """Run forward over the range, and backward too if marginals or pairs are asked for.

        A smoother, if given, takes the long sequences that suit it.
        """
        cdef Lattice lattice = Lattice(self.transitions, self.longest)
        cdef const double* weight = <double*>self.call.hold(weights, sizeof(double))
        cdef void* results = self.call.hold(rows, self.itemsize)
        cdef real* out = NULL
        cdef Py_ssize_t stop, at, s = self.first, k = self.k
        if results and self.widened:
            out = <real*>self.call.take((self.longest + BLOCK_ROWS) * k, sizeof(real))
        with nogil:
            mode = flush_subnormals()
            self.exponentiate()
            while s < self.stop:
                stop, at = block_end(self.offsets, s, self.stop), self.offsets[s] * k
                if results and not self.widened:
                    out = <real*>results + at
                if smoother is not None and smoother.suits(self.length(stop - 1)) and s < stop - 1:
                    stop -= 1  # it ends this block, and will have the next to itself
                if (smoother is not None and smoother.suits(self.length(s))
                        and smoother.run(self.sequence(s), out)):
                    log_z[s] = smoother.log_z
                else:
                    lattice.load(self.scores_of(s, stop), k, self.offsets + s, self.edges + s,
                                 stop - s)
                    lattice.forward(&log_z[s], not filtered)
                    if filtered:
                        lattice.filter(out, k)
                    elif out or sink is not None:
                        lattice.backward(weight + s if weight else NULL, &log_z[s], out, k, sink)
                if results and self.widened:
                    write_numbers(results, self.itemsize, at, out, self.offsets[stop] * k - at)
                s = stop
            restore_subnormals(mode)
