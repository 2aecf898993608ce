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
    cdef vec* by_byte      # each code's row, where codes are bytes and rows single vectors
    cdef Py_ssize_t n_codes

    def __init__(self, codes, row_of, table, logs):
        super().__init__(table.shape[1], table.shape[0])
        if codes.itemsize == 1:
            self.codes.bytes = <unsigned char*>self.hold(codes, 1)
        else:
            self.codes.words = <int32_t*>self.hold(codes, sizeof(int32_t))
        self.codes.row_of = <int32_t*>self.hold(row_of, sizeof(int32_t))
        self.logs = <real*>self.hold(logs, sizeof(real))
        if self.codes.bytes and self.width == LANES:
            self.n_codes = len(row_of)
            self.by_byte = <vec*>self.take(self.n_codes, sizeof(vec))
        self.table = <real*>self.hold(table, sizeof(real))
        self.reload()

    cdef void reload(self) noexcept nogil:
        cdef Py_ssize_t code, x, k = self.k
        cdef real ones[LANES]
        store(ones, splat(1))
        for code in range(self.n_codes):
            x = self.codes.row_of[code]
            self.by_byte[code] = (load_first(ones, k, splat(0)) if x < 0
                                  else load_first(self.table + x * k, k, splat(0)))

    cdef inline void look_up(self, real* out, const real* table, real certain, real filler,
                             Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j, x, k = self.k, width = self.width
        cdef Codes codes = self.codes
        for j in range(first, first + n):
            x = symbol(codes, j)
            if x < 0:
                fill(out, certain, width)
                pad(out, out, k, filler)
            elif width == LANES:
                store(out, load_first(table + x * k, k, splat(filler)))
            else:
                prefetch_row(table + symbol(codes, min(j + AHEAD, first + n - 1)) * k, k)
                pad(out, table + x * k, k, filler)
            out += width

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        if self.logs:
            self.look_up(out, self.logs, 0, -INFINITY, first, n)
        else:
            self.look_up(out, self.table, 1, 0, first, n)
            for i in range(n * self.width):
                out[i] = log(out[i]) if out[i] else -INFINITY

    cdef double likelihoods(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef const unsigned char* codes = self.codes.bytes
        cdef const vec* by_byte = self.by_byte
        cdef Py_ssize_t j
        if by_byte:
            for j in range(n):
                store(out + j * LANES, by_byte[codes[first + j]])
        else:
            self.look_up(out, self.table, 1, 0, first, n)
        self.forbid(out, first, n, 0)
        return 0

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
