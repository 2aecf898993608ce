"""The one loop of EM. It needs the GIL only where its step, or a watcher, is in Python."""

cimport cython
from cpython.time cimport perf_counter
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from fastcrf._kernels.hmm.extrapolation cimport Extrapolation
from fastcrf._kernels.scratch cimport Scratch

import numpy as np

from fastcrf._core.threads import check_interrupt

cdef int HALVINGS = 60  # of a step that went downhill; a covariate of 1e12 may need 45
cdef double ROUNDING = 1e-12  # of a log posterior

cdef enum:
    CYCLE = 3     # updates: two plain ones and a guess
    HORIZON = 30  # cycles at its latest pace, in which a run must be able to catch its rival
    UPDATES_A_CHECK = 512  # after which the loop takes the GIL to see Ctrl-C

ctypedef struct Record:
    double seconds
    double log_likelihood
    double log_posterior
    double gain


cdef class Step(Scratch):
    """An E-step and an M-step on a θ of `size` numbers, with room for three iterates.

    One that `is_exact` never lowers the posterior. A subclass in Python defines `fill(row,
    needs_m_step)`, which does as `evaluate` on that row of the arrays and returns the
    log-likelihood and the log posterior; and `has_settled(row, row)`, which does as `is_steady`.
    """

    def __init__(self, Py_ssize_t size, Py_ssize_t k, bint is_exact):
        cdef Py_ssize_t row, length = 2 * size + k
        arrays = np.zeros((3, length))
        cdef double* first = <double*>self.hold(arrays, sizeof(double))
        self.size, self.k, self.is_exact = size, k, is_exact
        self.thetas, self.followings = arrays[:, :size], arrays[:, size : 2 * size]
        self.occupancies = arrays[:, 2 * size :]
        for row in range(3):
            self.iterates[row] = Iterate(first, first + size, first + 2 * size, 0, 0, row)
            first += length

    cdef void select(self, Py_ssize_t series) noexcept nogil:
        """Begin a run on this series, if the step has several."""

    cdef int evaluate(self, Iterate* at, bint needs_m_step) except -1 nogil:
        """Clip θ to its limits, and fill in the rest of the iterate."""
        with gil:
            at.log_likelihood, at.log_posterior = self.fill(at.row, needs_m_step)
        return 0

    cdef int is_steady(self, const Iterate* before, const Iterate* after) except -1 nogil:
        """Return whether a small gain between two iterates shows that the maximum is near."""
        with gil:
            return self.has_settled(before.row, after.row)


@cython.final
cdef class EM:
    """Runs of EM by one step, each from its own start.

    With `squarem`, every third update is a guess from the two before it, if that is no worse.
    """

    cdef Step step
    cdef Extrapolation squarem
    cdef double tol
    cdef Record* records  # of every update in a call
    cdef Py_ssize_t n_records, room

    # The state of a run.
    cdef Iterate* now
    cdef Iterate* before  # while a guess is due; or else NULL
    cdef bint is_first_of_cycle, has_converged, has_ended
    cdef Py_ssize_t n_updates
    cdef double started

    def __init__(self, Step step, squarem: Extrapolation | None, double tol):
        self.step, self.squarem, self.tol = step, squarem, tol

    def __dealloc__(self):
        free(self.records)

    def run(self, runs, Py_ssize_t max_iter, const double[::1] rivals=None, watch=None):
        """Climb from each θ of some `Runs` that is not done, and write where it ends.

        A run ends as well when its series' log posterior in `rivals` is out of reach. If
        `watch(theta, entry, has_converged)` is given, it is told of each update, and returns
        whether to go on.
        """
        cdef Scratch held = Scratch()
        cdef Py_ssize_t i, size = self.step.size, k = self.step.k, n = runs.scores.size
        cdef Py_ssize_t n_starts = runs.scores.shape[1]
        cdef double* thetas = <double*>held.hold(runs.thetas, sizeof(double))
        cdef double* scores = <double*>held.hold(runs.scores, sizeof(double))
        cdef double* occupancies = <double*>held.hold(runs.occupancies, sizeof(double))
        cdef int64_t* bounds = <int64_t*>held.hold(runs.records, sizeof(int64_t))
        cdef uint8_t* is_done = <uint8_t*>held.hold(runs.is_done, 1)
        self.n_records = 0
        with nogil:
            for i in range(n):
                if is_done[i]:
                    continue
                bounds[2 * i] = self.n_records
                self.begin(thetas + i * size, i // n_starts)
                while not self.has_ended:
                    self.climb(max_iter, -INFINITY if rivals is None else rivals[i // n_starts])
                    if watch is not None or self.n_records % UPDATES_A_CHECK == 0:
                        with gil:
                            self.report(watch)
                memcpy(thetas + i * size, self.now.theta, size * sizeof(double))
                memcpy(occupancies + i * k, self.now.occupancy, k * sizeof(double))
                scores[i], is_done[i] = self.now.log_posterior, self.has_converged
                bounds[2 * i + 1] = self.n_records

    def history(self, Py_ssize_t first, Py_ssize_t stop) -> list[dict[str, Any]]:
        """Return the entries of one run of the last call, from the bounds of its records."""
        return [self.entry(i, i - first + 1) for i in range(first, stop)]

    cdef dict entry(self, Py_ssize_t i, Py_ssize_t iteration):
        cdef Record* record = &self.records[i]
        return {"iteration": iteration, "seconds": record.seconds,
                "log_likelihood": record.log_likelihood, "log_posterior": record.log_posterior,
                "gain": record.gain}

    cdef report(self, watch):
        check_interrupt()
        if watch is not None and self.now.log_likelihood > -INFINITY:
            entry = self.entry(self.n_records - 1, self.n_updates)
            self.has_ended |= not watch(self.step.thetas[self.now.row], entry, self.has_converged)

    cdef int begin(self, const double* start, Py_ssize_t series) except -1 nogil:
        self.now, self.before, self.started = self.step.iterates, NULL, perf_counter()
        self.is_first_of_cycle, self.has_converged, self.n_updates = True, False, 0
        self.step.select(series)
        if self.squarem is not None:
            self.squarem.begin(series)
        memcpy(self.now.theta, start, self.step.size * sizeof(double))
        self.step.evaluate(self.now, True)
        self.has_ended = self.now.log_likelihood == -INFINITY
        return 0

    cdef int climb(self, Py_ssize_t max_iter, double rival) except -1 nogil:
        """Make one update, and decide whether the run has ended."""
        cdef Iterate* reached = self.spare()
        cdef bint is_conclusive = False, needs_m_step = self.n_updates + 1 < max_iter
        if not self.extrapolate(reached, needs_m_step):
            is_conclusive = self.take_step(reached, needs_m_step)
            if self.squarem is not None and self.is_first_of_cycle:
                self.before = self.now
            self.is_first_of_cycle = not self.is_first_of_cycle
        cdef double gain = reached.log_posterior - self.now.log_posterior
        self.now, self.n_updates = reached, self.n_updates + 1
        self.record(gain)
        self.has_converged = is_conclusive and abs(gain) < self.tol
        self.has_ended = (self.has_converged or not needs_m_step or self.is_hopeless(rival)
                          or reached.log_likelihood == -INFINITY)
        return 0

    cdef inline Iterate* spare(self) noexcept nogil:
        """Return an iterate that is not in use. A step that counts nothing keeps the occupancy."""
        cdef Iterate* found = self.step.iterates
        while found == self.now or found == self.before:
            found += 1
        memcpy(found.occupancy, self.now.occupancy, self.step.k * sizeof(double))
        return found

    cdef int extrapolate(self, Iterate* reached, bint needs_m_step) except -1 nogil:
        """Try a guess if one is due, and return whether it is to be kept."""
        if not self.before:
            return False
        cdef const double* thetas[3]
        thetas[0], thetas[1], thetas[2] = self.before.theta, self.now.theta, self.now.following
        self.before = NULL
        if not self.squarem.guess(reached.theta, thetas):
            return False
        self.step.evaluate(reached, needs_m_step)
        cdef bint succeeded = reached.log_posterior >= self.now.log_posterior
        self.squarem.learn(succeeded)
        return succeeded

    cdef int take_step(self, Iterate* reached, bint needs_m_step) except -1 nogil:
        """Take a plain step, and return whether a small gain by it would show convergence.

        An M-step that only heads uphill is halved until it loses nothing.
        """
        cdef const Iterate* now = self.now
        cdef double least = now.log_posterior - ROUNDING * abs(now.log_posterior)
        cdef Py_ssize_t i, halving
        cdef bint is_whole = True
        memcpy(reached.theta, now.following, self.step.size * sizeof(double))
        for halving in range(HALVINGS + 1):
            self.step.evaluate(reached, needs_m_step)
            if self.step.is_exact or halving == HALVINGS:
                break
            if reached.log_posterior >= least:
                return is_whole and self.step.is_steady(now, reached)
            is_whole &= least - reached.log_posterior < self.tol  # a smaller loss is only noise
            for i in range(self.step.size):  # the last halving stays where it is
                if reached.theta[i] != now.theta[i]:  # a forbidden move has -inf in both
                    reached.theta[i] = now.theta[i] + (halving < HALVINGS - 1) * (
                        reached.theta[i] - now.theta[i]) / 2
        return True

    cdef int record(self, double gain) except -1 nogil:
        cdef void* larger
        if self.n_records == self.room:
            if not (larger := realloc(self.records, (2 * self.room + 64) * sizeof(Record))):
                with gil:
                    raise MemoryError
            self.records, self.room = <Record*>larger, 2 * self.room + 64
        self.records[self.n_records] = Record(perf_counter() - self.started,
                                              self.now.log_likelihood, self.now.log_posterior, gain)
        self.n_records += 1
        return 0

    cdef bint is_hopeless(self, double rival) noexcept nogil:
        """Return whether the run will not pass its rival's log posterior.

        It must be slowing down. It must also have come most of the way, since a run may idle for
        long near the saddle at which its states are alike, and then take off.
        """
        if self.n_updates <= 2 * CYCLE:
            return False
        cdef const Record* last = self.records + self.n_records - 1
        cdef double now = last.log_posterior, before = (last - CYCLE).log_posterior
        cdef double pace = now - before, first = (last + 1 - self.n_updates).log_posterior
        return (now < rival and pace < before - (last - 2 * CYCLE).log_posterior
                and HORIZON * pace < rival - now < now - first)
