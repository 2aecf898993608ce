"""Inference over whole stays, for a chain with explicit durations. All of it is in logs."""

# A stay in b that begins at row s and ends at row j lasts d = j − s + 1 rows:
#     begins_s(b) = Σ_a ends_{s−1}(a) A(a, b)
#     ends_j(b) = Σ_s begins_s(b) p_b(d) Π_{s ≤ i ≤ j} e_i(b)
# The first and the last stay of a sequence have tables of their own in place of p. With max in
# place of Σ this finds the best segmentation.
#
# No longest stay is set beforehand, since the data may hold one that the model finds unlikely. Two
# stays in one state that are both under way emit alike from then on, and the table BOUND limits
# what the older can still gain on the younger. So the oldest is dropped once it can never hold more
# than e^−MARGIN of the likelihood, and log L changes by less than that for each row and state.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t

from fastcrf._kernels.scratch cimport Scratch

cdef double MARGIN = 36
cdef double NO_SHARE = 1e-20  # a posterior that is not worth passing on

cdef enum:
    DROPPED_EVERY = 4  # rows
    TERMS_A_CHECK = 20_000_000  # after which the GIL is taken to see Ctrl-C

# The tables, by state and d − 1. Those of the first stay include the start.
cpdef enum Stay:
    INNER  # it lasts d rows
    LAST   # it lasts at least d rows
    FIRST  # the same two, for the first stay
    ONLY
    BOUND  # INNER[d + u] − INNER[c + u] ≤ BOUND[d] − BOUND[c], for any c < d and u ≥ 0


@cython.final
cdef class Stays(Scratch):
    """The recursions on one sequence at a time, of at most `longest` rows."""

    cdef const double[:, :, ::1] tables
    cdef const double[:, ::1] moves, scores
    cdef Py_ssize_t k, n_terms, work
    cdef bint maximises
    cdef double* begins
    cdef double* ends
    cdef double* head     # the sum of a state's scores in all earlier rows
    cdef int64_t* oldest  # the first row at which a stay under way may have begun, but for row 0
    cdef double* terms
    cdef double* shares   # the posterior that a stay begins at each row

    def __init__(self, tables, moves, scores, Py_ssize_t longest):
        self.tables, self.moves, self.scores, self.k = tables, moves, scores, len(moves)
        self.begins = <double*>self.take(longest * self.k, sizeof(double))
        self.ends = <double*>self.take(longest * self.k, sizeof(double))
        self.head = <double*>self.take(longest * self.k, sizeof(double))
        self.shares = <double*>self.take((longest + 1) * self.k, sizeof(double))
        self.oldest = <int64_t*>self.take(longest * self.k, sizeof(int64_t))
        self.terms = <double*>self.take(longest + self.k, sizeof(double))

    def sum(self, const int64_t[::1] offsets, double[::1] totals, double[:, ::1] ahead=None,
            double[:, ::1] posteriors=None, const double[::1] weights=None,
            double[:, :, ::1] stays=None, double[:, ::1] pairs=None):
        """Write each sequence's log-likelihood, and log P(state, earlier rows) to `ahead`.

        It adds to the `posteriors`, to the counts of the `stays` in the layout of the tables, and
        to those of the `pairs` of states that follow each other. Those three come together.
        """
        cdef Py_ssize_t s, first, n
        self.maximises = False
        with nogil:
            for s in range(offsets.shape[0] - 1):
                first, n = offsets[s], offsets[s + 1] - offsets[s]
                if n:
                    totals[s] = self.forward(first, n, NULL if ahead is None else &ahead[first, 0])
                if n and posteriors is not None and totals[s] > -INFINITY:
                    self.backward(first, n, 1 if weights is None else weights[s],
                                  &posteriors[first, 0], &stays[0, 0, 0], &pairs[0, 0])

    def decode(self, const int64_t[::1] offsets, double[::1] totals, int64_t[::1] path):
        """Write each sequence's best segmentation, and its score."""
        cdef Py_ssize_t s, first, n
        self.maximises = True
        with nogil:
            for s in range(offsets.shape[0] - 1):
                first, n = offsets[s], offsets[s + 1] - offsets[s]
                if n:
                    totals[s] = self.forward(first, n, NULL)
                if n and totals[s] > -INFINITY:
                    self.trace(first, n, &path[first])

    cdef int list_stays(self, Py_ssize_t first, Py_ssize_t j, Py_ssize_t b, Stay kind,
                        Stay first_kind) except -1 nogil:
        """Make a term of each stay in b that reaches row j, without that row's score.

        The youngest comes first, and the sequence's first stay last.
        """
        cdef Py_ssize_t d, k = self.k, count = j + 1 - self.oldest[j * k + b]
        cdef const double* table = &self.tables[<int>kind, b, 0]
        cdef const double* scores = &self.scores[first, b]
        cdef double emitted = 0
        for d in range(count):
            self.terms[d] = self.begins[(j - d) * k + b] + emitted + table[d]
            emitted += scores[(j - d - 1) * k]
        self.terms[count] = self.head[j * k + b] + self.tables[<int>first_kind, b, j]
        self.n_terms, self.work = count + 1, self.work + count + 20
        if self.work > TERMS_A_CHECK:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
        return 0

    cdef void list_states(self, Py_ssize_t j, Py_ssize_t following) noexcept nogil:
        """Make a term of each state whose stay ends at row j, before the `following` if any."""
        cdef Py_ssize_t a
        self.n_terms = self.k
        for a in range(self.k):
            self.terms[a] = self.ends[j * self.k + a]
            self.terms[a] += self.moves[a, following] if following >= 0 else 0

    cdef inline Py_ssize_t best(self) noexcept nogil:
        cdef Py_ssize_t i, found = 0
        cdef double top = self.terms[0]
        for i in range(1, self.n_terms):
            if self.terms[i] > top:
                found, top = i, self.terms[i]
        return found

    cdef double combined(self) noexcept nogil:
        """Return the largest term, or the log of the sum of their exponentials."""
        cdef Py_ssize_t i
        cdef double total = 0, top = self.terms[self.best()]
        if self.maximises or top == -INFINITY:
            return top
        for i in range(self.n_terms):
            if self.terms[i] > top - MARGIN:
                total += exp(self.terms[i] - top)
        return top + log(total)

    cdef void share_out(self, double mass) noexcept nogil:
        """Replace each term by its share of a posterior."""
        cdef Py_ssize_t i
        cdef double total = 0, top = self.terms[self.best()]
        for i in range(self.n_terms):
            self.terms[i] = exp(self.terms[i] - top) if self.terms[i] > top - MARGIN else 0
            total += self.terms[i]
        for i in range(self.n_terms):
            self.terms[i] *= mass / total

    cdef int drop_old_stays(self, Py_ssize_t first, Py_ssize_t j, Py_ssize_t b) except -1 nogil:
        self.list_stays(first, j, b, BOUND, FIRST)
        self.n_terms -= 1
        cdef double least = self.terms[self.best()] - MARGIN
        while self.n_terms and not self.terms[self.n_terms - 1] > least:
            self.n_terms -= 1
        self.oldest[j * self.k + b] = j + 1 - self.n_terms
        return 0

    cdef double forward(self, Py_ssize_t first, Py_ssize_t n, double* ahead) except? -1 nogil:
        cdef Py_ssize_t j, b, at, k = self.k
        for j in range(n):
            for b in range(k):
                at = j * k + b
                self.head[at], self.oldest[at] = 0, 1
                if j:
                    self.head[at] = self.head[at - k] + self.scores[first + j - 1, b]
                    self.oldest[at] = self.oldest[at - k]
                    self.list_states(j - 1, b)
                    self.begins[at] = self.combined()
                    if j % DROPPED_EVERY == 0:
                        self.drop_old_stays(first, j, b)
                if ahead:
                    self.list_stays(first, j, b, LAST, ONLY)
                    ahead[at] = self.combined()
                self.list_ends(first, j, b, n)
                self.ends[at] = self.combined() + self.scores[first + j, b]
        self.list_states(n - 1, -1)
        return self.combined()

    cdef inline int list_ends(self, Py_ssize_t first, Py_ssize_t j, Py_ssize_t b,
                              Py_ssize_t n) except -1 nogil:
        """List the stays that end at row j, or that the end of the sequence cuts short there."""
        if j == n - 1:
            return self.list_stays(first, j, b, LAST, ONLY)
        return self.list_stays(first, j, b, INNER, FIRST)

    cdef int backward(self, Py_ssize_t first, Py_ssize_t n, double weight, double* posteriors,
                      double* stays, double* pairs) except -1 nogil:
        """Pass the posterior of each end to the stays that lead to it, and on to earlier ends."""
        cdef Py_ssize_t j, a, b, d, k = self.k, length = self.tables.shape[2]
        cdef double* ending = self.shares + n * k
        cdef double covering
        cdef bint is_last
        for j in range(n * k):
            self.shares[j] = 0
        self.list_states(n - 1, -1)
        self.share_out(1)
        for b in range(k):
            ending[b] = self.terms[b]
        for j in range(n - 1, -1, -1):
            is_last = j == n - 1
            for b in range(k):
                if ending[b] > NO_SHARE:
                    self.list_ends(first, j, b, n)
                    self.share_out(ending[b])
                    covering = self.terms[self.n_terms - 1]
                    stays[((FIRST + is_last) * k + b) * length + j] += weight * covering
                    for d in range(self.n_terms - 1, j + 1 if covering else 0):
                        posteriors[(j - d) * k + b] += weight * covering
                    for d in range(self.n_terms - 2, -1, -1):
                        covering += self.terms[d]
                        posteriors[(j - d) * k + b] += weight * covering
                        self.shares[(j - d) * k + b] += self.terms[d]
                        stays[((INNER + is_last) * k + b) * length + d] += weight * self.terms[d]
                ending[b] = 0
            for b in range(k if j else 0):
                if self.shares[j * k + b] > NO_SHARE:
                    self.list_states(j - 1, b)
                    self.share_out(self.shares[j * k + b])
                    for a in range(k):
                        ending[a] += self.terms[a]
                        pairs[a * k + b] += weight * self.terms[a]
        return 0

    cdef int trace(self, Py_ssize_t first, Py_ssize_t n, int64_t* path) except -1 nogil:
        cdef Py_ssize_t d, begin, j = n - 1, b = -1
        while j >= 0:
            self.list_states(j, b)
            b = self.best()
            self.list_ends(first, j, b, n)
            d = self.best()
            begin = 0 if d == self.n_terms - 1 else j - d
            while j >= begin:
                path[j], j = b, j - 1
        return 0
