# A message carried over several symbols at once, for a small alphabet and rows of one vector:
#     m ← m M(x_j … x_{j+g-1})        M(x … z) = diag(e_x) F ⋯ diag(e_z) F
# The M of every run of g symbols is made beforehand, so a genome costs a quarter of the steps.
#
# Needs hmm/categorical.pxi, chain/forward.pxi.

cdef enum:
    MOST_RUNS = 1296      # This allows runs of four over four bases, missing and impossible.
    RUNS_PER_RESCALE = 4  # The message is rescaled after this many runs.


cdef Py_ssize_t run_length(Emissions emissions):
    """Return how many symbols can be taken in one step."""
    cdef Py_ssize_t length = 1, base = emissions.n_counts + 1
    cdef Py_ssize_t count = base
    if (isinstance(emissions, CategoricalEmissions) and not emissions.allowed
            and (<CategoricalEmissions>emissions).by_byte):
        while count * base <= MOST_RUNS:
            length, count = length + 1, count * base
    return min(length, 4)


@cython.final
cdef class SymbolRuns(Scratch):
    """The table M of every run of symbols.

    A run's number has a digit for each symbol. The digit is 1 more than the symbol's row, so that a
    missing symbol is 0.
    """

    cdef Codes codes
    cdef Py_ssize_t base, length
    cdef vec* singles  # each M, by diagonals
    cdef vec* runs

    def __init__(self, CategoricalEmissions emissions, Transitions transitions):
        cdef Py_ssize_t _, x, a, k = emissions.k, count = emissions.n_counts + 1
        cdef vec table[LANES]
        self.codes, self.base, self.length = emissions.codes, count, run_length(emissions)
        self.singles = self.runs = <vec*>self.take(count * LANES, sizeof(vec))
        for x in range(count):
            for a in range(k):
                table[a] = mul(splat(emissions.table[(x - 1) * k + a] if x else 1),
                               load(transitions.factors + a * LANES))
            diagonals_of(self.singles + x * LANES, <real*>table, k)
        for _ in range(1, self.length):
            self.lengthen(count)
            count *= self.base

    cdef lengthen(self, Py_ssize_t count):
        """Follow each of the `count` runs by each symbol."""
        cdef vec* longer = <vec*>self.zeros(count * self.base * LANES, sizeof(vec))
        cdef const vec* left
        cdef const vec* right
        cdef Py_ssize_t run, s, t
        for run in range(count * self.base):
            left = self.runs + run // self.base * LANES
            right = self.singles + run % self.base * LANES
            for s in range(LANES):
                for t in range(LANES):
                    longer[run * LANES + s] = mul_add(swapped(left[s ^ t], t), right[t],
                                                      longer[run * LANES + s])
        self.runs = longer

    cdef bint carry(self, real* message, Py_ssize_t j, Py_ssize_t step, Py_ssize_t n,
                    LongProduct* mass) noexcept nogil:
        """Carry the message over n symbols, `step` apart from j; return whether that was safe."""
        cdef const unsigned char* codes = self.codes.bytes
        cdef const int32_t* row_of = self.codes.row_of
        cdef Py_ssize_t _, _i, run, base = self.base, length = self.length
        cdef vec m = load(message), least = splat(1)
        cdef real total
        while n >= RUNS_PER_RESCALE * length:
            total = sum_lanes(m)  # in time for the last of these runs
            for _ in range(RUNS_PER_RESCALE):
                run = 0
                for _i in range(length):
                    run, j = run * base + row_of[codes[j]] + 1, j + step
                m = multiply_lanes(m, self.runs + run * LANES)
                least = smaller(least, m)
            if any_below(least, splat(least_safe())):
                return False
            m = mul(m, splat(1 / total))
            multiply_by(mass, total, 0)
            n -= RUNS_PER_RESCALE * length
        for _ in range(n):
            m = multiply_lanes(m, self.singles + (row_of[codes[j]] + 1) * LANES)
            least, j = smaller(least, m), j + step
        store(message, m)
        return not any_below(least, splat(least_safe()))
