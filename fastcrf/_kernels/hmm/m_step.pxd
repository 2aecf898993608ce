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
