# Forward-backward for a segment of a model so small that a row is one vector.
#
# Each step of a recursion then waits for the one before, and the processor would mostly idle. So
# the two recursions run together, on scales of their own that are set only now and then,
#     α_j = (α_{j-1} F) ⊙ e_j        r_j = (F r_{j+1}) ⊙ e_j
# and a third pass, in which nothing waits, puts them together:
#     Z_j = (α_{j-1} F) · r_j        γ_j = (α_{j-1} F) ⊙ r_j / Z_j        q_j = F ⊙ α_{j-1}ᵀ r_j / Z_j
# This is safe where every (α_{j-1} F)(b) and Z_j is at least least_safe(); see chain/forward.pxi.
#
# Needs chain/forward.pxi.

cdef enum:
    NARROW_FROM = 24  # positions; shorter segments are quicker in blocks
    SCALE_EVERY = 4   # steps


cdef inline void load_table(vec* table, const real* rows, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t a
    for a in range(LANES):
        table[a] = load(rows + a * LANES) if a < k else splat(0)


cdef inline vec narrow_step(vec x, const vec* table, vec e) noexcept nogil:
    """(x table) ⊙ e. The table takes e, since it need not wait for x."""
    cdef vec weighted[LANES]
    cdef Py_ssize_t a
    for a in range(LANES):
        weighted[a] = mul(table[a], e)
    return multiply_lanes(x, weighted)


cdef double narrow_recursions(vec* alpha, vec* r, const vec* emit, Py_ssize_t m,
                              Transitions transitions) noexcept nogil:
    """Fill α and r. Returns log Z, or -inf if a scale was not safe."""
    cdef vec onward[LANES]
    cdef vec transposed[LANES]
    cdef vec a = emit[0], b = emit[m - 1]
    cdef LongProduct mass = LongProduct(1, (m - 1) * transitions.top)
    cdef Py_ssize_t _, j = 1
    cdef real a_total, b_total
    load_table(onward, transitions.factors, transitions.k)
    load_table(transposed, transitions.transposed.first, transitions.k)
    alpha[0], r[m - 1] = a, b
    while j + SCALE_EVERY <= m:
        a_total, b_total = sum_lanes(a), sum_lanes(b)  # in time for the last of these steps
        if not (a_total >= least_safe() and b_total >= least_safe()):
            return -INFINITY
        for _ in range(SCALE_EVERY - 1):
            alpha[j] = a = narrow_step(a, onward, emit[j])
            r[m - 1 - j] = b = narrow_step(b, transposed, emit[m - 1 - j])
            j += 1
        alpha[j] = a = narrow_step(a, onward, mul(emit[j], splat(1 / a_total)))
        r[m - 1 - j] = b = narrow_step(b, transposed, mul(emit[m - 1 - j], splat(1 / b_total)))
        multiply_by(&mass, a_total, 0)
        j += 1
    while j < m:
        alpha[j] = a = narrow_step(a, onward, emit[j])
        r[m - 1 - j] = b = narrow_step(b, transposed, emit[m - 1 - j])
        j += 1
    return mass.logs + log(mass.factor * sum_lanes(a))


cdef bint narrow_posteriors(vec* r, vec* pairs, const vec* alpha, Py_ssize_t m, real weight,
                            Transitions transitions) noexcept nogil:
    """Turn r into γ, and add Σ_j q_j to `pairs` if there are any, both times the weight.

    Returns whether that was safe. If not, nothing is added.
    """
    cdef vec table[LANES]
    cdef vec sums[LANES]
    cdef vec ahead, joint, share, least = splat(1)
    cdef const real* previous
    cdef Py_ssize_t a, j
    cdef real total, least_total = 1
    load_table(table, transitions.transposed.first, transitions.k)
    joint = mul(alpha[0], multiply_lanes(r[1], table))
    r[0] = mul(joint, splat(weight / sum_lanes(joint)))
    load_table(table, transitions.factors, transitions.k)
    for a in range(LANES):
        sums[a] = splat(0)
    for j in range(1, m):
        previous = <real*>(alpha + j - 1)
        ahead = mul(splat(previous[0]), table[0])
        for a in range(1, LANES):
            ahead = mul_add(splat(previous[a]), table[a], ahead)
        total = sum_lanes(mul(ahead, r[j]))
        least, least_total = smaller(least, ahead), min(least_total, total)
        share = mul(r[j], splat(weight / total))
        r[j] = mul(ahead, share)
        for a in range(LANES):
            sums[a] = mul_add(splat(previous[a]), share, sums[a])
    if any_below(least, splat(least_safe())) or least_total < least_safe():
        return False
    for a in range(LANES):
        if pairs and a < transitions.k:
            pairs[a] = mul_add(sums[a], table[a], pairs[a])
    return True
