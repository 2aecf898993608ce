from fastcrf._kernels.scratch cimport Scratch


# What one step of EM finds at θ.
ctypedef struct Iterate:
    double* theta
    double* following  # θ after the M-step
    double* occupancy  # the expected number of positions in each state
    double log_likelihood  # -inf if the data is impossible
    double log_posterior
    int row  # of its arrays, in those of the step


cdef class Step(Scratch):
    cdef readonly object thetas, followings, occupancies
    cdef Py_ssize_t size, k
    cdef bint is_exact
    cdef Iterate iterates[3]

    cdef void select(self, Py_ssize_t series) noexcept nogil
    cdef int evaluate(self, Iterate* at, bint needs_m_step) except -1 nogil
    cdef int is_steady(self, const Iterate* before, const Iterate* after) except -1 nogil
