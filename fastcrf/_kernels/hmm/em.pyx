"""The one loop of EM. It needs the GIL only where its step, or a watcher, is in Python."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter
from libc.math cimport INFINITY
from libc.string cimport memcpy

from fastcrf._kernels.scratch cimport Scratch

import numpy as np

include "extrapolation.pxi"

cdef int HALVINGS = 60  # of a step that went downhill; a covariate of 1e12 may need 45
cdef double ROUNDING = 1e-12  # of a log posterior

cdef enum:
    CYCLE = 3     # updates: two plain ones and a guess
    HORIZON = 30  # cycles at its latest pace, in which a run must be able to catch its rival
    BATCH = 64    # updates, after which the loop takes the GIL to record them and to see Ctrl-C

ctypedef struct Record:
    double seconds
    double log_likelihood
    double log_posterior
    double gain


cdef class Step(Scratch):
    """An E-step and an M-step on a θ of `size` numbers, with room for three iterates.

    One that `is_exact` never lowers the posterior. A subclass in Python defines `fill(row,
    needs_m_step)`, which does as `evaluate` on that row of the arrays and returns the log-likelihood
    and the log posterior; and `has_settled(row, row)`, which does as `is_steady`.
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

    # The state of a run.
    cdef Iterate* now
    cdef Iterate* before  # while a guess is due; or else NULL
    cdef bint is_first_of_cycle, has_converged, has_ended
    cdef Py_ssize_t n_updates
    cdef double after_one       # the log posterior after the first update
    cdef Record records[BATCH]  # of the latest updates, by their numbers modulo this size
    cdef double started

    def __init__(self, Step step, Extrapolation squarem, double tol):
        self.step, self.squarem, self.tol = step, squarem, tol

    def run(self, const double[::1] start, Py_ssize_t max_iter, double rival,
            watch=None) -> tuple[int, float, bool, list[dict[str, Any]]]:
        """Climb from a start, until it converges or the log posterior `rival` is out of reach.

        It returns the row of the last iterate in the step's arrays, its log posterior, whether it
        converged, and the history. If `watch(row, entry, has_converged)` is given, it is told of
        each update, and returns whether to go on.
        """
        cdef Py_ssize_t i, done = 0, batch = BATCH if watch is None else 1
        cdef Record* record
        history = []
        self.started = perf_counter()
        while not (done and self.has_ended):
            with nogil:
                if not done:
                    self.begin(&start[0])
                self.climb(done + batch, max_iter, rival)
            if self.now.log_likelihood == -INFINITY:
                break
            for i in range(done, self.n_updates):
                record = &self.records[i % BATCH]
                history.append({"iteration": i + 1, "seconds": record.seconds,
                                "log_likelihood": record.log_likelihood,
                                "log_posterior": record.log_posterior, "gain": record.gain})
            done = self.n_updates
            if watch is not None and not watch(self.now.row, history[done - 1], self.has_converged):
                break
            PyErr_CheckSignals()
        return self.now.row, self.now.log_posterior, self.has_converged, history

    def run_each(self, double[:, ::1] thetas, Py_ssize_t max_iter, double[::1] scores,
                 double[:, ::1] occupancies, unsigned char[::1] is_done):
        """Take a few updates from each row of θ that is not done, and replace it.

        Its log posterior and occupancy are written too, and it is done if it has converged.
        """
        cdef Py_ssize_t i
        with nogil:
            for i in range(thetas.shape[0]):
                if not is_done[i]:
                    self.begin(&thetas[i, 0])
                    self.climb(max_iter, max_iter, -INFINITY)
                    memcpy(&thetas[i, 0], self.now.theta, self.step.size * sizeof(double))
                    memcpy(&occupancies[i, 0], self.now.occupancy, self.step.k * sizeof(double))
                    scores[i], is_done[i] = self.now.log_posterior, self.has_converged

    cdef int begin(self, const double* start) except -1 nogil:
        self.now, self.before = self.step.iterates, NULL
        self.is_first_of_cycle, self.has_converged, self.n_updates = True, False, 0
        if self.squarem is not None:
            self.squarem.longest = STRIDE
        memcpy(self.now.theta, start, self.step.size * sizeof(double))
        self.step.evaluate(self.now, True)
        self.has_ended = self.now.log_likelihood == -INFINITY
        return 0

    cdef int climb(self, Py_ssize_t pause, Py_ssize_t max_iter, double rival) except -1 nogil:
        """Update the iterate until the run ends, or has had `pause` updates."""
        cdef Iterate* reached
        cdef bint is_conclusive, needs_m_step
        cdef double gain
        while not self.has_ended and self.n_updates < pause:
            reached, needs_m_step = self.spare(), self.n_updates + 1 < max_iter
            is_conclusive = False
            if not self.extrapolate(reached, needs_m_step):
                is_conclusive = self.take_step(reached, needs_m_step)
                if self.squarem is not None and self.is_first_of_cycle:
                    self.before = self.now
                self.is_first_of_cycle = not self.is_first_of_cycle
            gain, self.now = reached.log_posterior - self.now.log_posterior, reached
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
        cdef Iterate* before = self.before
        self.before = NULL
        if not (before and self.squarem.guess(reached.theta, before, self.now)):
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
                reached.theta[i] = now.theta[i] + (halving < HALVINGS - 1) * (
                    reached.theta[i] - now.theta[i]) / 2
        return True

    cdef inline void record(self, double gain) noexcept nogil:
        cdef double value = self.now.log_posterior
        self.records[self.n_updates % BATCH] = Record(perf_counter() - self.started,
                                                      self.now.log_likelihood, value, gain)
        if self.n_updates == 0:
            self.after_one = value
        self.n_updates += 1

    cdef bint is_hopeless(self, double rival) noexcept nogil:
        """Return whether the run will not pass its rival's log posterior.

        It must be slowing down. It must also have come most of the way, since a run may idle for
        long near the saddle at which its states are alike, and then take off.
        """
        cdef Py_ssize_t last = self.n_updates - 1
        if last < 2 * CYCLE:
            return False
        cdef double now = self.now.log_posterior
        cdef double before = self.records[(last - CYCLE) % BATCH].log_posterior
        cdef double earlier = self.records[(last - 2 * CYCLE) % BATCH].log_posterior
        cdef double pace = now - before
        return (now < rival and pace < before - earlier
                and HORIZON * pace < rival - now < now - self.after_one)
