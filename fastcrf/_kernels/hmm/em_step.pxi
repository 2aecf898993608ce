# A whole step of EM in one call, for fits so small that Python would be most of their time.
# θ begins with the start and the moves. Its other parameters reach the emissions through the
# `tables` of their updates.
#
# Needs hmm/entry.pxi.

from fastcrf._kernels.hmm.em cimport Iterate
from fastcrf._kernels.hmm.updates cimport Update


@cython.final
cdef class Counted:
    """An update, and the rows of the E-step's counts that it reads."""

    cdef Update update
    cdef const double[:, :] counts
    cdef bint has_tables

    def __init__(self, Update update, counts):
        self.update, self.counts, self.has_tables = update, counts, len(update.tables) > 0


@cython.final
cdef class CompiledStep(Scratch):
    """It takes over an `EStep` whose segments are whole sequences."""

    cdef EStep e_step
    cdef list updates
    cdef Py_ssize_t k, n_segments, n_sequences, block_rows
    cdef real* log_chain
    cdef double* totals

    def __init__(self, EStep e_step, updates, counts, Py_ssize_t n_segments,
                 Py_ssize_t n_sequences, Py_ssize_t block_rows):
        self.e_step, self.k, self.updates = e_step, e_step.k, list(map(Counted, updates, counts))
        self.n_segments, self.n_sequences, self.block_rows = n_segments, n_sequences, block_rows
        self.log_chain = <real*>self.take((1 + self.k) * self.k, sizeof(real))
        self.totals = <double*>self.take(n_sequences, sizeof(double))
        e_step.before = self.log_chain

    def __call__(self, theta, bint needs_m_step):
        """Return the iterate at θ. The M-step is too quick to be worth leaving out."""
        cdef Iterate found = Iterate.__new__(Iterate)
        cdef Counted each
        found.theta, found.following = theta, np.empty(len(theta))
        cdef double[::1] old = theta, new = found.following
        cdef double log_prior = 0
        for each in self.updates:
            log_prior += each.update.clip_and_log_prior(old)
            if each.has_tables:
                each.update.load(old)
        with nogil:
            found.log_likelihood = self.expect(&old[0])
        found.log_posterior = found.log_likelihood + log_prior
        memcpy(&new[0], &old[0], old.shape[0] * sizeof(double))
        for each in self.updates:
            each.update.maximise(new, old, each.counts)
        return found

    cdef double expect(self, const double* theta) noexcept nogil:
        """Fill the counts, and return the log-likelihood."""
        cdef Py_ssize_t i, k = self.k, rows = 1 + k + self.e_step.emissions.n_counts
        cdef const double* weights = self.e_step.weights
        cdef double total = 0
        for i in range((1 + k) * k):
            self.log_chain[i] = log(theta[i]) if theta[i] else -INFINITY
        self.e_step.lattice.transitions.read(self.log_chain + k, k)
        self.e_step.lattice.transitions.exponentiate()
        self.e_step.emissions.reload()
        clear(self.e_step.counts, rows * self.e_step.width)
        memset(self.totals, 0, self.n_sequences * sizeof(double))
        self.e_step.sweep(0, self.n_segments, self.block_rows, self.totals, NULL, NULL)
        for i in range(self.n_sequences):
            total += self.totals[i] * (weights[i] if weights else 1)
        return total
