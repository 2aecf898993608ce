# Filtering, one observation at a time. It is in logs, since a faint state may win later.
#     now(b) ∝ following(b) p(x | b)        following(b) ← Σ_a now(a) A(a, b)
#
# Needs hmm/messages.pxi.

import numpy as np


@cython.final
cdef class Filter(Scratch):
    """A filter that keeps the next state's log probabilities in the caller's array."""

    cdef Emissions emissions
    cdef LogLattice sums
    cdef Py_ssize_t k, width
    cdef real* following  # the caller's, in logs
    cdef real* row
    cdef real* ahead
    cdef readonly double gained  # log p(the last observation | those before)

    def __init__(self, Emissions emissions, log_table: Floats, following):
        self.emissions, self.k, self.width = emissions, emissions.k, emissions.width
        self.sums = LogLattice(shared_table(log_table), 0)
        self.following = <real*>self.hold(following, sizeof(real))
        self.row = <real*>self.take(self.width, sizeof(real))
        self.ahead = <real*>self.take(self.width, sizeof(real))

    def update(self, Py_ssize_t position) -> Floats | None:
        """Take in the emissions' observation at this position, and return `now`.

        If the observation is impossible, it returns None and changes nothing.
        """
        self.emissions.scores(self.ahead, position, 1)
        return self.advance(self.ahead)

    def update_by(self, const real[::1] scores) -> Floats | None:
        """Do as `update` does, given the observation's log densities."""
        return self.advance(&scores[0])

    cdef advance(self, const real* scores):
        cdef Py_ssize_t b, k = self.k, width = self.width
        pad(self.row, self.following, k, -INFINITY)
        cdef double removed = self.sums.add_scores(self.row, Sequence(scores, k, 1, 0), 0)
        if removed == -INFINITY:
            return None
        now = np.empty(k)
        cdef real[::1] out = now
        exponentiate(self.ahead, self.row, 0, width)
        cdef double total = row_sum(self.ahead, width), log_total = log(total)
        for b in range(k):
            out[b] = self.ahead[b] / total
        self.sums.step(self.ahead, self.row, 0, True)
        for b in range(k):
            self.following[b] = self.ahead[b] - log_total
        self.gained = removed + log_total
        return now
