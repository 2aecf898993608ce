# The entry point for `Potentials`: each method runs one kernel over a range of sequences.
# Output arrays span the whole batch, and a method writes only its own range of them. A sequence
# with no path gets -inf in the per-sequence output.
#
# Needs chain/nbest.pxi, chain/smoother.pxi, chain/spans.pxi.

@cython.final
cdef class Chains(Scratch):
    cdef Transitions transitions
    cdef const real* scores
    cdef const real* tables
    cdef const int64_t* offsets
    cdef const int64_t* edges
    cdef Py_ssize_t k, first, stop, longest

    def __init__(self, scores, tables, start, end, offsets, edges, Py_ssize_t first,
                 Py_ssize_t stop):
        cdef Py_ssize_t s
        self.k, self.first, self.stop = scores.shape[1], first, stop
        self.scores = <real*>self.hold(scores, sizeof(real))
        self.tables = <real*>self.hold(tables, sizeof(real))
        self.offsets = <int64_t*>self.hold(offsets, sizeof(int64_t))
        self.edges = <int64_t*>self.hold(edges, sizeof(int64_t))
        for s in range(first, stop):
            self.longest = max(self.longest, self.offsets[s + 1] - self.offsets[s])
        if tables.ndim == 2:
            self.transitions = Transitions(self.k, shared=True)
            self.transitions.read(self.tables, self.k)
        else:
            self.transitions = StackedTransitions(self.k, shared=False)
            (<StackedTransitions>self.transitions).tables = self.tables
        pad(self.transitions.start, <real*>self.hold(start, sizeof(real)), self.k, 0)
        pad(self.transitions.end, <real*>self.hold(end, sizeof(real)), self.k, 0)

    cdef inline Sequence sequence(self, Py_ssize_t s) noexcept nogil:
        return Sequence(self.scores + self.offsets[s] * self.k, self.k,
                        self.offsets[s + 1] - self.offsets[s], self.edges[s])

    cdef LogLattice log_lattice(self):
        if self.transitions.shared:
            self.transitions.exponentiate()
        return LogLattice(self.transitions, self.longest)

    def viterbi(self, double[::1] totals, paths):
        cdef Viterbi viterbi = Viterbi(self.transitions, self.longest)
        cdef int64_t* out = <int64_t*>self.hold(paths, sizeof(int64_t))
        cdef Py_ssize_t s
        with nogil:
            for s in range(self.first, self.stop):
                totals[s] = viterbi.decode(self.sequence(s), out + self.offsets[s])

    def nbest(self, int64_t[::1] found, Py_ssize_t n, double[:, ::1] totals, paths):
        """Sequence s gets up to n paths, end to end from paths[n offsets[s]]."""
        cdef NBest search = NBest(self.transitions, self.longest, n)
        cdef int64_t* out = <int64_t*>self.hold(paths, sizeof(int64_t))
        cdef Py_ssize_t s
        search.tables = self.tables
        search.table_stride = 0 if self.transitions.shared else self.k * self.k
        with nogil:
            for s in range(self.first, self.stop):
                found[s] = search.search(self.sequence(s), n, out + n * self.offsets[s],
                                         &totals[s, 0])

    def score(self, double[::1] totals, const int64_t[::1] path):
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

    def messages(self, double[::1] log_z, real[:, ::1] out, bint forward, bint shifted):
        """log α (with log Z) or log β; if `shifted`, each row up to a constant."""
        cdef LogLattice lattice = self.log_lattice()
        cdef const real* rows = lattice.alpha if forward else lattice.beta
        cdef Py_ssize_t s, j, b
        with nogil:
            for s in range(self.first, self.stop):
                if forward:
                    log_z[s] = lattice.forward(self.sequence(s))
                else:
                    lattice.backward(self.sequence(s))
                for j in range(self.offsets[s + 1] - self.offsets[s]):
                    for b in range(self.k):
                        out[self.offsets[s] + j, b] = (rows[j * lattice.width + b]
                                                       + (0 if shifted else lattice.shifts[j]))

    def spans(self, const int64_t[::1] path, table, span_type):
        """A list for each sequence of the range: the spans of a path that is possible."""
        if self.transitions.shared:
            self.transitions.exponentiate()
        cdef SpanFinder finder = SpanFinder(self.transitions, self.longest, table, 0)
        cdef Py_ssize_t s
        with nogil:
            for s in range(self.first, self.stop):
                finder.along(self.sequence(s), s - self.first, &path[self.offsets[s]])
        return finder.lists(self.stop - self.first, table.names, span_type)

    def entropy(self, double[::1] entropies):
        cdef LogLattice lattice = self.log_lattice()
        cdef Py_ssize_t s
        with nogil:
            for s in range(self.first, self.stop):
                entropies[s] = lattice.entropy(self.sequence(s))

    def sample(self, double[::1] log_z, uniforms, paths):
        cdef LogLattice lattice = self.log_lattice()
        cdef const double* draws = <double*>self.hold(uniforms, sizeof(double))
        cdef int64_t* out = <int64_t*>self.hold(paths, sizeof(int64_t))
        cdef Py_ssize_t s, n = paths.shape[0], rows = paths.shape[1]
        with nogil:
            for s in range(self.first, self.stop):
                log_z[s] = lattice.sample(self.sequence(s), draws + self.offsets[s],
                                          out + self.offsets[s], n, rows)

    def log_partition(self, double[::1] log_z):
        self.sweep(log_z, None, None, None, False)

    def filter(self, double[::1] log_z, out):
        self.sweep(log_z, None, out, None, True)

    def marginals(self, double[::1] log_z, out):
        """log Z is written only for some sequences, among them all that have no path."""
        self.sweep(log_z, None, out, None, False, Smoother(self.transitions))

    def pairwise_marginals(self, double[::1] log_z, out):
        cdef StackedSink sink = StackedSink(self.k, per_edge=True)
        sink.out = <real*>self.hold(out, sizeof(real))
        self.sweep(log_z, None, None, sink, False)

    def expected_counts(self, double[::1] log_z, weights, rows, real[:, ::1] out):
        """Write this range's weighted marginals, unless `rows` is None, and Σ_j q_j."""
        cdef PairSink sink = PairSink(self.k, per_edge=False)
        cdef Py_ssize_t a
        sink.out = <real*>self.zeros(self.k * sink.width, sizeof(real))
        self.sweep(log_z, weights, rows, sink, False)
        for a in range(self.k):
            unpad(&out[a, 0], sink.out + a * sink.width, self.k)

    cdef sweep(self, double[::1] log_z, weights, rows, PairSink sink, bint filtered,
               Smoother smoother=None):
        cdef Lattice lattice = Lattice(self.transitions, self.longest)
        cdef const double* weight = <double*>self.hold(weights, sizeof(double))
        cdef real* out = <real*>self.hold(rows, sizeof(real))
        cdef Py_ssize_t stop, at, s = self.first, k = self.k
        with nogil:
            mode = flush_subnormals()
            if self.transitions.shared:
                self.transitions.exponentiate()
            while s < self.stop:
                stop, at = block_end(self.offsets, s, self.stop), self.offsets[s] * k
                if smoother is not None and smoother.suits(self.sequence(stop - 1)):
                    if s < stop - 1:  # it ends this block, and will have the next to itself
                        stop -= 1
                    elif smoother.run(self.sequence(s), out + at):
                        s = stop
                        continue
                lattice.load(self.scores + at, k, self.offsets + s, self.edges + s, stop - s)
                lattice.forward(&log_z[s], not filtered)
                if filtered:
                    lattice.filter(out + at, k)
                elif out or sink is not None:
                    lattice.backward(weight + s if weight else NULL, &log_z[s],
                                     out + at if out else NULL, k, sink)
                s = stop
            restore_subnormals(mode)
