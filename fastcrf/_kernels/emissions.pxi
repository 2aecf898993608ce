# Emissions turn observations into rows of scores, and posteriors γ into sufficient statistics.
# Each thread has its own. Statistics are added to `n_counts` padded rows.

cdef class Emissions(Scratch):
    cdef Py_ssize_t k, width
    cdef readonly Py_ssize_t n_counts
    cdef const int32_t* set_of  # each position's row of `sets`, or NULL if all is allowed
    cdef const real* sets       # 0 for a state that is allowed, else -inf

    def __init__(self, Py_ssize_t k, Py_ssize_t n_counts):
        self.k, self.width, self.n_counts = k, padded(k), n_counts

    def restrict(self, set_of, sets):
        self.set_of = <int32_t*>self.hold(set_of, sizeof(int32_t))
        self.sets = <real*>self.hold(sets, sizeof(real))

    cdef real* padded_copy(self, table, real filler) except NULL:
        """An array whose last axis is the states, as padded rows."""
        cdef Py_ssize_t row, rows = table.size // self.k
        cdef const real* source = <real*>self.hold(table, sizeof(real))
        cdef real* copy = <real*>self.take(rows * self.width, sizeof(real))
        for row in range(rows):
            pad(copy + row * self.width, source + row * self.k, self.k, filler)
        return copy

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """log p(x_j | state) for n positions from `first`, padded with -inf."""

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        """Add the statistics of those positions."""

    @cython.final
    cdef void scores(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """The densities of the states that are allowed."""
        self.densities(out, first, n)
        self.forbid(out, first, n, -INFINITY)

    cdef double likelihoods(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        """exp(scores), each row scaled to at most 1. Returns the log of what was taken out."""
        cdef Py_ssize_t j
        cdef double removed = 0
        self.scores(out, first, n)
        for j in range(n):
            removed += level(out + j * self.width, self.width)
        exponentiate(out, out, 0, n * self.width)
        return removed

    @cython.final
    cdef void forbid(self, real* rows, Py_ssize_t first, Py_ssize_t n, real nothing) noexcept nogil:
        cdef Py_ssize_t j, b, k = self.k, width = self.width
        cdef const real* allowed
        cdef vec mask
        for j in range(n if self.set_of else 0):
            allowed, b = self.sets + self.set_of[first + j] * k, 0
            while b < k:
                mask = load_first(allowed + b, min(k - b, LANES), splat(0))
                store(rows + j * width + b,
                      if_above(mask, splat(-1), load(rows + j * width + b), splat(nothing)))
                b += LANES


@cython.final
cdef class Given(Emissions):
    """Densities that were computed elsewhere, as an (n, k) array."""

    cdef const real* logs

    def __init__(self, logs):
        super().__init__(logs.shape[1], 0)
        self.logs = <real*>self.hold(logs, sizeof(real))

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(n):
            pad(out + j * self.width, self.logs + (first + j) * self.k, self.k, -INFINITY)


# p(x | b) = table[x, b]        counts[x] = Σ_{j: x_j = x} γ_j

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
cdef class Symbols(Emissions):
    cdef Codes codes
    cdef const real* table
    cdef const real* logs  # of the table; if NULL, they are taken as needed
    cdef vec* by_byte      # each code's row, where codes are bytes and rows single vectors

    def __init__(self, codes, row_of, table, logs):
        super().__init__(table.shape[1], table.shape[0])
        if codes.itemsize == 1:
            self.codes.bytes = <unsigned char*>self.hold(codes, 1)
        else:
            self.codes.words = <int32_t*>self.hold(codes, sizeof(int32_t))
        self.codes.row_of = <int32_t*>self.hold(row_of, sizeof(int32_t))
        self.table = <real*>self.hold(table, sizeof(real))
        self.logs = <real*>self.hold(logs, sizeof(real))
        if self.codes.bytes and self.width == LANES:
            self.list_by_byte(len(row_of))

    cdef list_by_byte(self, Py_ssize_t n):
        cdef Py_ssize_t code, x, k = self.k
        cdef real ones[LANES]
        store(ones, splat(1))
        self.by_byte = <vec*>self.take(n, sizeof(vec))
        for code in range(n):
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


# log p(x | b) = Σ_i [x_i log λ_ib − λ_ib − log x_i!], over the columns i that are not NaN
# counts = Σ_j γ_j for each column, and then Σ_j γ_j x_ji

@cython.final
cdef class Poissons(Emissions):
    cdef const real* values
    cdef const real* constants  # −Σ_i log x_i!
    cdef const real* rates
    cdef real* log_rates
    cdef Py_ssize_t d

    def __init__(self, values, constants, rates):
        cdef Py_ssize_t i
        self.d = values.shape[1]
        super().__init__(rates.shape[1], 2 * self.d)
        self.values = <real*>self.hold(values, sizeof(real))
        self.constants = <real*>self.hold(constants, sizeof(real))
        self.rates, self.log_rates = self.padded_copy(rates, 1), self.padded_copy(rates, 1)
        for i in range(self.d * self.width):
            self.log_rates[i] = log(self.rates[i])

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j, d = self.d, width = self.width
        cdef real x
        for j in range(first, first + n):
            fill(out, self.constants[j], width)
            for i in range(d):
                x = self.values[j * d + i]
                if x > 0:  # or a rate of 0 would give NaN
                    add_scaled(out, x, self.log_rates + i * width, width)
                if x == x:
                    add_scaled(out, -1, self.rates + i * width, width)
            pad(out, out, self.k, -INFINITY)
            out += width

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, j, d = self.d, width = self.width
        cdef real x
        for j in range(n):
            for i in range(d):
                x = self.values[(first + j) * d + i]
                if x == x:
                    add_scaled(counts + i * width, 1, posteriors + j * width, width)
                    add_scaled(counts + (d + i) * width, x, posteriors + j * width, width)


def poisson_constants(const real[:, ::1] values, real[::1] out):
    """Write −Σ_i log x_i! for each row."""
    cdef Py_ssize_t i, j
    with nogil:
        for j in range(values.shape[0]):
            out[j] = 0
            for i in range(values.shape[1]):
                if values[j, i] > 1:
                    out[j] -= lgamma(values[j, i] + 1)
