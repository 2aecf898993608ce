# Forward-backward for a segment of a model so small that a row is one vector.
#
# Each step of a recursion then waits for the one before, and the processor would mostly idle. So
# the two recursions run together, on scales of their own that are set only now and then,
#     α_j = (α_{j-1} F) ⊙ e_j        r_j = (F r_{j+1}) ⊙ e_j
# and a third pass, in which nothing waits, puts them together:
#     Z_j = (α_{j-1} F) · r_j      γ_j = (α_{j-1} F) ⊙ r_j / Z_j      q_j = F ⊙ α_{j-1}ᵀ r_j / Z_j
# Both are rescaled at the same positions, and between those Z_j stays the same.
# This is safe where every (α_{j-1} F)(b) and Z_j is at least least_safe(); see chain/forward.pxi.
#
# `forward_narrow` in that file is slower both ways, but it also serves one recursion alone, tables
# with zeros, and float32, and it gives a sequence the same bits alone and in a batch.
#
# Needs chain/forward.pxi.

cdef enum:
    NARROW_FROM = 24  # Segments of fewer positions are quicker in blocks.
    SCALE_EVERY = 4   # Both recursions are rescaled after this many steps.


cdef inline void load_table(vec* table, const real* rows, Py_ssize_t k) noexcept nogil:
    """Load k rows of one vector each, and fill out the table with rows of 0."""
    cdef Py_ssize_t a
    for a in range(LANES):
        table[a] = load(rows + a * LANES) if a < k else splat(0)


cdef inline vec row_times(const real* row, const vec* table) noexcept nogil:
    """Return the product of a row in memory and a table of LANES rows."""
    cdef vec total = mul(splat(row[0]), table[0])
    cdef Py_ssize_t a
    for a in range(1, LANES):
        total = mul_add(splat(row[a]), table[a], total)
    return total


cdef inline vec narrow_step(vec x, const vec* table, vec e) noexcept nogil:
    """Return (x F) ⊙ e, given the diagonals of F.

    The diagonals are multiplied by e first, since that need not wait for x.
    """
    cdef vec weighted[LANES]
    cdef Py_ssize_t a
    for a in range(LANES):
        weighted[a] = mul(table[a], e)
    return multiply_lanes(x, weighted)


cdef double narrow_recursions(vec* alpha, vec* r, const vec* emit, Py_ssize_t m,
                              Transitions transitions) noexcept nogil:
    """Fill α and r, and return log Z, or -inf if a scale was not safe."""
    cdef vec onward[LANES]
    cdef vec transposed[LANES]
    cdef vec a = emit[0], b = emit[m - 1]
    cdef LongProduct mass = LongProduct(1, (m - 1) * transitions.top)
    cdef Py_ssize_t _, j = 0, i = m - 1  # the last rows of α and r so far
    cdef real a_total, b_total
    diagonals_of(onward, transitions.factors, transitions.k)
    diagonals_of(transposed, transitions.transposed.first, transitions.k)
    alpha[j], r[i] = a, b
    while i % SCALE_EVERY:
        i -= 1
        r[i] = b = narrow_step(b, transposed, emit[i])
    while i:
        a_total, b_total = sum_lanes(a), sum_lanes(b)  # in time for the last of these steps
        if not (a_total >= least_safe() and b_total >= least_safe()):
            return -INFINITY
        for _ in range(SCALE_EVERY - 1):
            j, i = j + 1, i - 1
            alpha[j] = a = narrow_step(a, onward, emit[j])
            r[i] = b = narrow_step(b, transposed, emit[i])
        j, i = j + 1, i - 1
        alpha[j] = a = narrow_step(a, onward, mul(emit[j], splat(1 / a_total)))
        r[i] = b = narrow_step(b, transposed, mul(emit[i], splat(1 / b_total)))
        multiply_by(&mass, a_total, 0)
    for j in range(j + 1, m):
        alpha[j] = a = narrow_step(a, onward, emit[j])
    return mass.logs + log(mass.factor * sum_lanes(a))


cdef bint narrow_posteriors(vec* r, vec* pairs, const vec* alpha, Py_ssize_t m, real weight,
                            Transitions transitions) noexcept nogil:
    """Turn r into γ, and add Σ_j q_j to `pairs` unless that is NULL, both times the weight.

    It returns whether that was safe. If it was not, nothing is added.
    """
    cdef vec table[LANES]
    cdef vec sums[LANES]
    cdef vec ahead, joint, scale, share, least = splat(1)
    cdef const real* previous
    cdef Py_ssize_t a, i, j = 1
    cdef real total, least_total = 1
    diagonals_of(table, transitions.transposed.first, transitions.k)
    joint = mul(alpha[0], multiply_lanes(r[1], table))
    r[0] = mul(joint, splat(weight / sum_lanes(joint)))
    load_table(table, transitions.factors, transitions.k)
    for a in range(LANES):
        sums[a] = splat(0)
    while j < m:
        total = sum_lanes(mul(row_times(<real*>(alpha + j - 1), table), r[j]))
        least_total, scale = min(least_total, total), splat(weight / total)
        for i in range(j, min(j + SCALE_EVERY, m)):
            previous = <real*>(alpha + i - 1)
            ahead, share = row_times(previous, table), mul(r[i], scale)
            least, r[i] = smaller(least, ahead), mul(ahead, share)
            for a in range(LANES):
                sums[a] = mul_add(splat(previous[a]), share, sums[a])
        j += SCALE_EVERY
    if any_below(least, splat(least_safe())) or least_total < least_safe():
        return False
    for a in range(LANES):
        if pairs and a < transitions.k:
            pairs[a] = mul_add(sums[a], table[a], pairs[a])
    return True
