cdef class Iterate:
    cdef readonly object theta
    cdef readonly double log_likelihood, log_posterior
    cdef object following   # θ after the M-step
    cdef object curvatures  # on which the M-step's Newton steps rest, or None if it takes none
    cdef readonly bint is_conclusive  # whether a small gain here shows that the maximum is near
