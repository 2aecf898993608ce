# A whole step of EM in one call, for fits so small that Python would be most of their time.
# The parameters are one vector: startprob, transmat, and then the emissions' own.
#
# Needs hmm/entry.pxi, hmm/categorical.pxi, hmm/poisson.pxi, hmm/gaussians.pxi.

from fastcrf._kernels.hmm.m_step cimport Table, write_dirichlet_mode, write_poisson_rates


cdef class Update(Scratch):
    """The M-step, without a prior, of a family's part of the vector."""

    cdef void load(self, Emissions emissions, real* params) noexcept nogil:
        """Make the emissions those of these parameters, which it may first bring into range."""

    cdef void maximise(self, real* out, const real* old, Table counts, double least) noexcept nogil:
        """Overwrite `out`, a copy of `old`. A state with less mass than `least` stays as is."""


@cython.final
cdef class CategoricalUpdate(Update):
    """The vector holds the table as [symbol, state]."""

    cdef Py_ssize_t k, n_symbols
    cdef double* totals

    def __init__(self, Py_ssize_t k, Py_ssize_t n_symbols):
        self.k, self.n_symbols = k, n_symbols
        self.totals = <double*>self.take(k, sizeof(double))

    cdef void load(self, Emissions emissions, real* params) noexcept nogil:
        (<CategoricalEmissions>emissions).use(params)

    cdef void maximise(self, real* out, const real* old, Table counts, double least) noexcept nogil:
        write_dirichlet_mode(out, self.n_symbols, self.k, counts, Table(old, self.k, 1),
                             Table(NULL, 0, 0), least, False, True, self.totals)


@cython.final
cdef class PoissonUpdate(Update):
    cdef Py_ssize_t k, d
    cdef double low, high

    def __init__(self, Py_ssize_t k, Py_ssize_t d, double low, double high):
        self.k, self.d, self.low, self.high = k, d, low, high

    cdef void load(self, Emissions emissions, real* params) noexcept nogil:
        (<PoissonEmissions>emissions).use(params, self.d, 1)

    cdef void maximise(self, real* out, const real* old, Table counts, double least) noexcept nogil:
        write_poisson_rates(out, self.k, self.d, counts, Table(old, self.d, 1), least, self.low,
                            self.high)


@cython.final
cdef class DiagonalUpdate(Update):
    """Plain Gaussians with diagonal covariances. The vector holds the means, then the variances.

    With the sums of gaussians.pxi, the mean moves by s = Σ γ δ / Σ γ, and the variance is
    Σ γ (δ − s)² / Σ γ, or the column's floor.
    """

    cdef Py_ssize_t k, d
    cdef const real* floors
    cdef bint learns_means, learns_variances

    def __init__(self, Py_ssize_t k, floors, bint learns_means, bint learns_variances):
        self.k, self.d = k, len(floors)
        self.floors = <real*>self.hold(floors, sizeof(real))
        self.learns_means, self.learns_variances = learns_means, learns_variances

    cdef void load(self, Emissions emissions, real* params) noexcept nogil:
        cdef Py_ssize_t at, size = self.k * self.d
        for at in range(size if self.learns_variances else 0):
            params[size + at] = max(params[size + at], self.floors[at % self.d])
        (<GaussianEmissions>emissions).use_diagonal(params, params + size)

    cdef void maximise(self, real* out, const real* old, Table counts, double least) noexcept nogil:
        cdef Py_ssize_t b, i, d = self.d, row = counts.row
        cdef const double* sums
        cdef double mass, first, shift, scatter
        for b in range(self.k):
            sums = counts.first + b
            for i in range(d):
                mass = sums[0] - sums[(1 + 2 * d + i) * row]
                if not mass > least or mass < 1e-12 * sums[0]:  # all that is left is rounding
                    continue
                first = sums[(1 + i) * row]
                shift = first / mass if self.learns_means else 0
                out[b * d + i] += shift
                if self.learns_variances:
                    scatter = sums[(1 + d + i) * row] - (2 * first - mass * shift) * shift
                    out[(self.k + b) * d + i] = max(scatter / mass, self.floors[i])


@cython.final
cdef class EMStep(Scratch):
    """Takes over an `EStep` whose segments are whole sequences."""

    cdef EStep e_step
    cdef Update update
    cdef Py_ssize_t k, size, n_segments, n_sequences, block_rows
    cdef bint learns_start, learns_transitions, learns_emissions
    cdef const double* extra  # each concentration of the chain's priors less 1, or NULL
    cdef double least
    cdef real* log_chain
    cdef double* totals       # for each sequence, and then for each row of the chain

    def __init__(self, EStep e_step, Update update, Py_ssize_t size, Py_ssize_t n_segments,
                 Py_ssize_t n_sequences, Py_ssize_t block_rows, learns, extra, double least):
        self.e_step, self.update, self.k, self.size = e_step, update, e_step.k, size
        self.n_segments, self.n_sequences, self.block_rows = n_segments, n_sequences, block_rows
        self.learns_start, self.learns_transitions, self.learns_emissions = learns
        self.extra, self.least = <double*>self.hold(extra, sizeof(double)), least
        self.log_chain = <real*>self.take((1 + self.k) * self.k, sizeof(real))
        self.totals = <double*>self.take(max(n_sequences, self.k), sizeof(double))
        e_step.before = self.log_chain

    def take_step(self, real[::1] params, real[::1] updated):
        """Write the update. Returns the log-likelihood and the log posterior of `params`."""
        cdef double log_likelihood, log_prior
        if params.shape[0] != self.size or updated.shape[0] != self.size:
            raise ValueError("the parameters are of another model")
        with nogil:
            log_prior = self.load(&params[0])
            log_likelihood = self.expect()
            self.maximise(&updated[0], &params[0])
        return log_likelihood, log_likelihood + log_prior

    cdef double load(self, real* params) noexcept nogil:
        """Returns the log prior."""
        cdef Py_ssize_t i, k = self.k
        cdef double log_prior = 0
        for i in range((1 + k) * k):
            self.log_chain[i] = log(params[i]) if params[i] else -INFINITY
            if self.extra and params[i]:
                log_prior += self.extra[i] * self.log_chain[i]
        self.e_step.lattice.transitions.read(self.log_chain + k, k)
        self.e_step.lattice.transitions.exponentiate()
        self.update.load(self.e_step.emissions, params + (1 + k) * k)
        return log_prior

    cdef double expect(self) noexcept nogil:
        cdef Py_ssize_t s, rows = 1 + self.k + self.e_step.emissions.n_counts
        cdef const double* weights = self.e_step.weights
        cdef double total = 0
        clear(self.e_step.counts, rows * self.e_step.width)
        memset(self.totals, 0, self.n_sequences * sizeof(double))
        self.e_step.sweep(0, self.n_segments, self.block_rows, self.totals, NULL, NULL)
        for s in range(self.n_sequences):
            total += self.totals[s] * (weights[s] if weights else 1)
        return total

    cdef void maximise(self, real* out, const real* old) noexcept nogil:
        cdef Py_ssize_t k = self.k, width = self.e_step.width, own = (1 + k) * k
        memcpy(out, old, self.size * sizeof(real))
        if self.learns_start:
            self.maximise_rows(out, old, 0, 1)
        if self.learns_transitions:
            self.maximise_rows(out, old, 1, k)
        if self.learns_emissions:
            self.update.maximise(out + own, old + own,
                                 Table(self.e_step.counts + (1 + k) * width, width, 1), self.least)

    cdef void maximise_rows(self, real* out, const real* old, Py_ssize_t first,
                            Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t k = self.k, width = self.e_step.width
        cdef const double* extra = self.extra + first * k if self.extra else NULL
        write_dirichlet_mode(out + first * k, n, k,
                             Table(self.e_step.counts + first * width, width, 1),
                             Table(old + first * k, k, 1), Table(extra, k, 1), self.least, True,
                             False, self.totals)
