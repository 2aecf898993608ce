# Position j may take label codes[j] or, if that is negative, the labels flagged in sets[~codes[j]].
# This is the form of `AllowedLabels`.
#
# Needs simd/vector.pxi.

cdef void keep_allowed(real* rows, const int32_t* codes, const uint8_t* sets, Py_ssize_t n,
                       Py_ssize_t k, real nothing) noexcept nogil:
    """Set each label that is not allowed to `nothing`, in n padded rows.

    `nothing` is -inf for rows of logs, and 0 for rows of likelihoods.
    """
    cdef Py_ssize_t j, b, width = padded(k)
    cdef const uint8_t* flags
    cdef real choices[2]
    choices[0] = nothing
    for j in range(n):
        if codes[j] >= 0:
            choices[1] = rows[codes[j]]
            for b in range(k):
                rows[b] = nothing
            rows[codes[j]] = choices[1]
        else:
            flags = sets + ~codes[j] * k
            for b in range(k):
                choices[1] = rows[b]
                rows[b] = choices[flags[b]]  # a branch here could not be predicted
        rows += width
