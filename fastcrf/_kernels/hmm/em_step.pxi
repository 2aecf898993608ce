# A whole step of EM without Python, for fits so small that Python would be most of their time.
# θ begins with the start and the moves. Its other parameters reach the emissions through the
# `tables` of their updates.
#
# Needs hmm/entry.pxi, phrases/forward_backward.pxi, lanes/forward_backward.pxi.

from cpython.object cimport PyObject

from fastcrf._kernels.hmm.em cimport Iterate, Step
from fastcrf._kernels.hmm.updates cimport Counts, Update

ctypedef struct Counted:  # an update, and the rows of the E-step's counts that it reads
    PyObject* update
    Counts counts


@cython.final
cdef class CompiledStep(Step):
    """It tries the passes in the order of `ForwardBackward.run`; the first two may be None.

    `in_segments(emissions, counts)` makes the last on first need, and returns it with its numbers
    of segments, which must be whole sequences, and of rows in a block. The emissions may hold more
    series after the one that `offsets` divides, each just like it.
    """

    cdef Emissions emissions
    cdef PhrasePass phrases
    cdef Lanes lanes
    cdef EStep e_step
    cdef object in_segments, count_rows, updates
    cdef Counted* counted
    cdef Py_ssize_t n_updates, n_positions, n_sequences, n_segments, block_rows
    cdef const double* weights
    cdef real* counts
    cdef real* log_chain
    cdef double* totals

    def __init__(self, Py_ssize_t size, bint is_exact, Emissions emissions, updates, first_rows,
                 weights, const int64_t[::1] offsets, phrases: PhrasePass | None,
                 lanes: Lanes | None, in_segments):
        cdef Py_ssize_t i, row, k = emissions.k, width = emissions.width
        cdef Py_ssize_t n_sequences = offsets.shape[0] - 1
        self.n_positions = offsets[n_sequences]
        Step.__init__(self, size, k, is_exact)
        self.emissions, self.phrases, self.lanes = emissions, phrases, lanes
        self.in_segments, self.count_rows = in_segments, new_counts(emissions)
        self.counts = <real*>self.hold(self.count_rows, sizeof(real))
        self.weights, self.n_sequences = <double*>self.hold(weights, sizeof(double)), n_sequences
        self.totals = <double*>self.take(n_sequences + (1 + k) * k, sizeof(double))
        self.log_chain = self.totals + n_sequences
        self.updates, self.n_updates = list(updates), len(updates)
        self.counted = <Counted*>self.take(self.n_updates, sizeof(Counted))
        for i, row in enumerate(first_rows):
            self.counted[i] = Counted(<PyObject*><Update?>self.updates[i],
                                      Counts(self.counts + row * width, width, k))
        if phrases is not None:
            self.phrases.aim(emissions, self.count_rows)
        if lanes is not None:
            self.lanes.aim(emissions, self.count_rows, None, None)

    cdef void select(self, Py_ssize_t series) noexcept nogil:
        cdef Py_ssize_t i
        self.emissions.skip(series * self.n_positions)
        for i in range(self.n_updates):
            (<Update>self.counted[i].update).select(series)
        if self.lanes is not None:
            self.lanes.plan.n_passes = 0

    def densities(self, double[::1] theta, Py_ssize_t series, Py_ssize_t n) -> Floats:
        """Return the log densities of a series' first few positions, as (states, positions)."""
        rows = np.empty((n, self.emissions.width))
        cdef Scratch scratch = Scratch()
        cdef real* room = <real*>scratch.take(rows.size, sizeof(real))
        self.select(series)
        self.load(&theta[0])
        self.emissions.densities(room, 0, n)
        memcpy(scratch.hold(rows, sizeof(real)), room, rows.nbytes)
        return rows.T[: self.k]

    cdef void load(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_updates):
            (<Update>self.counted[i].update).fill_tables(theta)
        self.emissions.reload()

    cdef int evaluate(self, Iterate* at, bint needs_m_step) except -1 nogil:
        """The M-step is too quick to be worth leaving out."""
        cdef Py_ssize_t i, b, width = self.emissions.width
        cdef double log_prior = 0
        for i in range(self.n_updates):
            log_prior += (<Update>self.counted[i].update).clip(at.theta)
        self.load(at.theta)
        cdef const double* totals = self.expect(at.theta, at.theta + self.k)
        at.log_likelihood = 0
        for i in range(self.n_sequences):
            at.log_likelihood += totals[i] * (self.weights[i] if self.weights else 1)
        at.log_posterior = at.log_likelihood + log_prior
        memcpy(at.following, at.theta, self.size * sizeof(double))
        for i in range(self.n_updates):
            (<Update>self.counted[i].update).step(at.following, at.theta, self.counted[i].counts)
        for b in range(self.k):
            at.occupancy[b] = 0
            for i in range(1 + self.k):
                at.occupancy[b] += self.counts[i * width + b]
        return 0

    cdef int is_steady(self, const Iterate* before, const Iterate* after) except -1 nogil:
        return True

    cdef inline void clear_counts(self) noexcept nogil:
        clear(self.counts, (1 + self.k + self.emissions.n_counts) * self.emissions.width)

    cdef const double* expect(self, const real* start, const real* table) except NULL nogil:
        """Fill the counts, and return each sequence's log-likelihood."""
        cdef Py_ssize_t i, k = self.k
        if self.phrases is not None:
            self.clear_counts()
            if self.phrases.sweep(start, table, 0, self.n_sequences, self.totals):
                return self.totals
        if self.lanes is not None:
            self.lanes.plan.load(start, table, NULL, True)
            if self.lanes.run():
                return self.lanes.plan.log_zs
        if self.e_step is None:
            with gil:
                self.e_step, self.n_segments, self.block_rows = self.in_segments(self.emissions,
                                                                                 self.count_rows)
        for i in range((1 + k) * k):
            self.log_chain[i] = log(start[i]) if start[i] else -INFINITY
        self.e_step.before = self.log_chain
        self.e_step.lattice.transitions.read(self.log_chain + k, k)
        self.e_step.lattice.transitions.exponentiate()
        self.clear_counts()
        memset(self.totals, 0, self.n_sequences * sizeof(double))
        self.e_step.sweep(0, self.n_segments, self.block_rows, self.totals, NULL, NULL)
        return self.totals
