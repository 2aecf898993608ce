# Symbols from an alphabet:
#     p(x | b) = table[x, b]        counts[x] = Σ_{j: x_j = x} γ_j
#
# Needs hmm/emissions.pxi.

cdef enum:
    AHEAD = 3  # positions, by which the rows of a large alphabet are fetched early

ctypedef struct Codes:
    const unsigned char* bytes  # each position's code, in one of these two
    const int32_t* words
    const int32_t* row_of       # each code's row of the table, or -1 if it is missing


cdef inline Py_ssize_t symbol(Codes codes, Py_ssize_t j) noexcept nogil:
    return codes.row_of[codes.bytes[j] if codes.bytes else codes.words[j]]


cdef inline void prefetch_row(const real* row, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t line
    for line in range((n + 7) // 8):
        prefetch(row + 8 * line)


@cython.final
cdef class CategoricalEmissions(Emissions):
    cdef Codes codes
    cdef const real* table
    cdef const real* logs  # of the table; if NULL, they are taken as needed
    cdef real* certain     # the row of a missing symbol, and then its logs

    def __init__(self, codes, row_of, table, logs):
        super().__init__(table.shape[1], table.shape[0])
        if codes.itemsize == 1:
            self.codes.bytes = <unsigned char*>self.hold(codes, 1)
        else:
            self.codes.words = <int32_t*>self.hold(codes, sizeof(int32_t))
        self.codes.row_of = <int32_t*>self.hold(row_of, sizeof(int32_t))
        self.logs = <real*>self.hold(logs, sizeof(real))
        self.table = <real*>self.hold(table, sizeof(real))
        self.certain = <real*>self.zeros(2 * self.width, sizeof(real))
        fill(self.certain, 1, self.width)

    cdef inline const real* row_at(self, Py_ssize_t j, bint in_logs) noexcept nogil:
        cdef Py_ssize_t x = symbol(self.codes, j)
        if x < 0:
            return self.certain + in_logs * self.width
        return (self.logs if in_logs else self.table) + x * self.k

    cdef inline void look_up(self, real* out, bint in_logs, Py_ssize_t first,
                             Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, k = self.k
        for j in range(first, first + n):
            prefetch_row(self.row_at(min(j + AHEAD, first + n - 1), in_logs), k)
            pad(out, self.row_at(j, in_logs), k, -INFINITY if in_logs else 0)
            out += self.width

    cdef inline void look_up_lanes(self, vec* out, bint in_logs, const int64_t* firsts,
                                   Py_ssize_t n) noexcept nogil:
        cdef const real* rows[CHUNK * LANES]
        cdef const real* table = self.logs if in_logs else self.table
        cdef const real* certain = self.certain + in_logs * self.width
        cdef Codes codes = self.codes
        cdef Py_ssize_t t, lane, x, first, k = self.k
        for lane in range(LANES):
            first = firsts[lane]
            for t in range(n):
                x = symbol(codes, first + t)
                rows[t * LANES + lane] = certain if x < 0 else table + x * k
        rows_to_lanes(out, rows, n, self.k)

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        self.look_up(out, self.logs != NULL, first, n)
        for i in range(0 if self.logs else n * self.width):
            out[i] = log(out[i]) if out[i] else -INFINITY

    cdef double likelihoods(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        self.look_up(out, False, first, n)
        self.forbid(out, first, n, 0)
        return 0

    cdef void lane_scores(self, vec* out, const int64_t* firsts, Py_ssize_t n) noexcept nogil:
        if self.allowed or not self.logs:
            Emissions.lane_scores(self, out, firsts, n)
        else:
            self.look_up_lanes(out, True, firsts, n)

    cdef bint lane_likelihoods(self, vec* out, const int64_t* firsts, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t lane
        if self.allowed:
            for lane in range(LANES):
                self.likelihoods(self.lane_rows + lane * n * self.width, firsts[lane], n)
            self.interleave(out, n)
        else:
            self.look_up_lanes(out, False, firsts, n)
        return False

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, x, width = self.width
        cdef Codes codes = self.codes
        for j in range(first, first + n):
            x = symbol(codes, j)
            if x >= 0 and width == LANES:
                store(counts + x * LANES, add(load(counts + x * LANES), load(posteriors)))
            elif x >= 0:
                prefetch_row(counts + symbol(codes, min(j + AHEAD, first + n - 1)) * width, width)
                add_scaled(counts + x * width, 1, posteriors, width)
            posteriors += width
