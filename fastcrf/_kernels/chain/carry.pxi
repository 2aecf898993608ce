# The forward recursion with no lattice, for one table that all edges share. In the notation of
# forward.pxi, it carries a message m, which is α F, from each position to the next:
#     α_j = m ⊙ e_j        m ← α_j F
# Every few steps the message is divided by Σ α_j. The recursion is safe from underflow while each
# such sum, and each entry of the message, is at least least_safe().
#
# Needs chain/forward.pxi.

cdef inline bint carry_message(Transitions transitions, real* message, real* alpha,
                               const real* rows, Py_ssize_t stride, Py_ssize_t n, size_t period,
                               LongProduct* mass, real* out) noexcept nogil:
    """Carry the message over n rows of e, `stride` apart, and return whether that was safe.

    The message is rescaled every `period` steps, and `mass` is multiplied by each divisor. `alpha`
    is room for one padded row. If `out` is given, each α_j is written there without padding.
    """
    cdef Py_ssize_t j, k = transitions.k, width = transitions.width
    cdef real total, factor = 1, limit = 0  # the first message is the caller's, and may hold zeros
    cdef vec least
    cdef size_t v
    for j in range(n):
        least = splat(INFINITY)
        for v in range(vectors(width)):
            least = smaller(least, (<vec*>message)[v])
            (<vec*>alpha)[v] = mul(mul((<vec*>(rows + j * stride))[v], splat(factor)),
                                   (<vec*>message)[v])
        if any_below(least, splat(limit)):
            return False
        transitions.forward(message, alpha)
        factor, limit = 1, least_safe()
        if <size_t>j % period == period - 1:
            total = row_sum(alpha, width)
            if not total >= least_safe():
                return False
            multiply_by(mass, total, 0)
            # The next step does the division, so that the product with F need not wait for it.
            factor, limit = 1 / total, least_safe() * total
        if out:
            unpad(out + j * k, alpha, k)
    if row_below(message, limit, width):
        return False
    scale(message, factor, width)
    return True
