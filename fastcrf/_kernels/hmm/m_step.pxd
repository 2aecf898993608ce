# The closed forms of the M-step, for m_step.pyx and for updates.pxi.

ctypedef struct Table:  # entry (i, j) is first[i row + j step]; there is none if `first` is NULL
    const double* first
    Py_ssize_t row
    Py_ssize_t step


cdef inline double entry(Table table, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return table.first[i * table.row + j * table.step]


# p_i = max(count_i + extra_i, 0) / their sum, which maximises Σ (count_i + extra_i) log p_i

cdef inline void write_dirichlet_mode(double* out, Py_ssize_t m, Py_ssize_t n, Table counts,
                                      Table old, Table extra, double least, bint keep_zeros,
                                      bint columns, double* totals) noexcept nogil:
    """For each row, or each column. One whose sum is at most `least` stays as in `old`."""
    cdef Py_ssize_t i, j
    cdef double total
    for i in range(n if columns else m):
        totals[i] = 0
    for i in range(m):
        for j in range(n):
            if not extra.first:
                out[i * n + j] = entry(counts, i, j)
            elif keep_zeros and entry(old, i, j) == 0:
                out[i * n + j] = 0
            else:
                out[i * n + j] = max(entry(counts, i, j) + entry(extra, i, j), 0)
            totals[j if columns else i] += out[i * n + j]
    for i in range(m):
        for j in range(n):
            total = totals[j if columns else i]
            out[i * n + j] = out[i * n + j] / total if total > least else entry(old, i, j)


# λ = events / exposure, which maximises events log λ − exposure λ

cdef inline void write_poisson_rates(double* out, Py_ssize_t k, Py_ssize_t d, Table counts,
                                     Table old, double least, double low,
                                     double high) noexcept nogil:
    """From rows of exposures and then of events, rates from `low` (or the old rate) to `high`."""
    cdef Py_ssize_t b, i
    cdef double rate, exposure
    for b in range(k):
        for i in range(d):
            exposure = entry(counts, i, b)
            rate = entry(counts, d + i, b) / exposure if exposure > least else entry(old, b, i)
            out[b * d + i] = min(max(rate, min(entry(old, b, i), low)), high)


# π = π A, by the elimination of Grassmann, Taksar and Heyman, which subtracts nothing

cdef inline void write_stationary(double* out, const double* table, Py_ssize_t k,
                                  double* room) noexcept nogil:
    """`room` holds k² numbers. Where several distributions are stationary, it gives one."""
    cdef Py_ssize_t n, i, j
    cdef double leaving, entering
    for i in range(k * k):
        room[i] = table[i]
    for n in range(k - 1, 0, -1):
        leaving = 0
        for j in range(n):
            leaving += room[n * k + j]
        room[n * k + n] = leaving
        for j in range(n if leaving else 0):
            room[n * k + j] /= leaving
        for i in range(n):
            for j in range(n):
                room[i * k + j] += room[i * k + n] * room[n * k + j]
    out[0] = 1
    for n in range(1, k):
        leaving, entering = room[n * k + n], 0
        for i in range(n):
            entering += out[i] * room[i * k + n]
        out[n] = entering / (entering + leaving) if entering else 0
        for i in range(n if entering else 0):
            out[i] *= leaving / (entering + leaving)


cdef inline bint solve(double* matrix, double* x, Py_ssize_t n) noexcept nogil:
    """Replace x by matrix⁻¹ x, and ruin the matrix. Returns whether no pivot vanished."""
    cdef Py_ssize_t i, j, c, best
    cdef double factor
    for c in range(n):
        best = c
        for i in range(c + 1, n):
            if abs(matrix[i * n + c]) > abs(matrix[best * n + c]):
                best = i
        if not abs(matrix[best * n + c]) > 1e-300:
            return False
        x[c], x[best] = x[best], x[c]
        for j in range(c, n):
            matrix[c * n + j], matrix[best * n + j] = matrix[best * n + j], matrix[c * n + j]
        for i in range(c + 1, n):
            factor = matrix[i * n + c] / matrix[c * n + c]
            x[i] -= factor * x[c]
            for j in range(c, n):
                matrix[i * n + j] -= factor * matrix[c * n + j]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            x[i] -= matrix[i * n + j] * x[j]
        x[i] /= matrix[i * n + i]
    return True


# With a stationary start, the M-step maximises Σ n_ab log A_ab + Σ s_b log π_b, for moves n and
# starts s. The second sum has the derivative π_a v_b by A_ab, where (I − A + 1) v = s / π. So the
# starts act as A_ab π_a (v_b − min v) more moves, and counting those too is a step uphill.

cdef inline void add_start_moves(double* counts, Py_ssize_t row, const double* start,
                                 const double* table, Py_ssize_t k, double* room) noexcept nogil:
    """`counts` has the starts and then the moves, `row` apart. `room` holds k² + k numbers."""
    cdef Py_ssize_t a, b
    cdef double* v = room + k * k
    cdef double lowest, total = 0
    for a in range(k):
        v[a] = counts[a] / start[a] if start[a] else 0
        for b in range(k):
            room[a * k + b] = (a == b) - table[a * k + b] + 1
    if not solve(room, v, k):
        return
    lowest = v[0]
    for a in range(k):
        lowest, total = min(lowest, v[a]), total + abs(v[a])
    for a in range(k if total < 1e200 else 0):
        for b in range(k):
            counts[(1 + a) * row + b] += table[a * k + b] * start[a] * (v[b] - lowest)
