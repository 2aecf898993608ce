# Viterbi's search four symbols a step, for an alphabet as small as a genome's. With
#     M(c)(a, b) = T(a, b) + log p(c | b)        M(w c)(a, b) = max_d [M(w)(a, d) + M(c)(d, b)]
# tabulated for every run w of symbols, a step is δ(b) ← max_a [δ(a) + M(w)(a, b)].
#
# Each entry of a table has a route: the labels on its best way, three bits each, from a in the
# lowest bits to the label before b. So among ways that tie, the least route is the one that a
# search by single steps would take.
#
# Needs lanes/viterbi.pxi, hmm/categorical.pxi.

cdef enum:
    MOST_RUN_WORK = 1 << 20  # in making the tables


def suits_runs(Emissions emissions) -> bool:
    """Return whether these are symbols, and so few that the tables of their runs are soon made."""
    if not isinstance(emissions, CategoricalEmissions) or emissions.k > MOST_RUN_STATES:
        return False
    cdef double work = (emissions.n_counts + 1.0) ** RUN_LENGTH * max(emissions.k, 4) ** 3
    cdef bint has_logs = (<CategoricalEmissions>emissions).logs != NULL
    return work <= MOST_RUN_WORK and has_logs and not emissions.allowed


@cython.final
cdef class RunSearch(LaneSearch):
    """A search in runs. The positions that are left over at the end go to the lanes.

    A run's number has a digit for each symbol, which is 0 if that is missing.
    """

    cdef Codes codes
    cdef Py_ssize_t base, width
    cdef real* tables
    cdef uint16_t* routes

    def __init__(self, CategoricalEmissions emissions, const real[:, ::1] log_table, path):
        super().__init__(emissions, log_table, path)
        cdef Py_ssize_t c, a, b, length, k = self.k, width = emissions.width
        self.codes, self.base, self.width = emissions.codes, emissions.n_counts + 1, width
        self.make_room(self.base)
        for c in range(self.base):
            for a in range(k):
                for b in range(k):
                    self.routes[(c * k + a) * width + b] = a
                    self.tables[(c * k + a) * width + b] = log_table[a, b] + (
                        emissions.logs[(c - 1) * k + b] if c else 0)
        cdef const real* singles = self.tables
        for length in range(1, RUN_LENGTH):
            self.lengthen(singles, length)

    cdef make_room(self, Py_ssize_t n_runs):
        self.routes = <uint16_t*>self.zeros(n_runs * self.k * self.width, sizeof(uint16_t))
        self.tables = <real*>self.take(n_runs * self.k * self.width, sizeof(real))
        fill(self.tables, -INFINITY, n_runs * self.k * self.width)

    cdef lengthen(self, const real* singles, int length):
        """Follow each run of this length by each symbol."""
        cdef Py_ssize_t run, a, b, d, at, left, k = self.k, width = self.width
        cdef Py_ssize_t n_runs = self.base ** (length + 1)
        cdef const real* shorter = self.tables
        cdef const uint16_t* routes = self.routes
        cdef real way
        self.make_room(n_runs)
        for run in range(n_runs):
            for a in range(k):
                at, left = (run * k + a) * width, (run // self.base * k + a) * width
                for d in range(k):
                    for b in range(k):
                        way = shorter[left + d] + singles[(run % self.base * k + d) * width + b]
                        if way > self.tables[at + b]:
                            self.tables[at + b] = way
                            self.routes[at + b] = routes[left + d] | d << 3 * length

    def extend(self, real[::1] delta, Py_ssize_t first, Py_ssize_t stop) -> float:
        cdef Py_ssize_t i, j, size, run, base = self.base
        cdef Py_ssize_t last = stop - (stop - first) % RUN_LENGTH
        cdef uint64_t* words = <uint64_t*>self.path
        cdef Codes codes = self.codes
        cdef real* row = <real*>self.scores
        with nogil:
            pad(row, &delta[0], self.k, -INFINITY)
            while first < last:
                size = min((last - first) // RUN_LENGTH, CHUNK)
                for j in range(size):
                    run = 0
                    for i in range(RUN_LENGTH):
                        run = run * base + symbol(codes, first + j * RUN_LENGTH + i) + 1
                    words[first + j * RUN_LENGTH + 1] = run
                search_runs(row, words + first, self.tables, size, self.k)
                first += size * RUN_LENGTH
            unpad(&delta[0], row, self.k)
        return super().extend(delta, first, stop)

    def trace(self, Py_ssize_t first, Py_ssize_t stop, uint64_t label) -> int:
        cdef uint64_t* path = <uint64_t*>self.path
        cdef Py_ssize_t i, j = stop - (stop - first - 1) % RUN_LENGTH, k = self.k
        cdef uint64_t route, best_ways
        cdef uint64_t every_way = 0x0101010101010101ULL >> 8 * (MOST_RUN_STATES - k)
        cdef const uint16_t* routes
        label = super().trace(j - 1, stop, label)
        with nogil:
            while (j := j - RUN_LENGTH) > first:
                best_ways = ~path[j] >> label & every_way
                routes = self.routes + path[j + 1] * k * self.width + label
                path[j + RUN_LENGTH - 1] = label
                if best_ways & (best_ways - 1):
                    label = least_route(routes, self.width, best_ways)
                else:  # the product's top byte is the number of the byte that is set
                    label = best_ways * 0x0001020304050607ULL >> 56
                route = routes[label * self.width]
                for i in range(1, RUN_LENGTH):
                    path[j + i - 1] = route >> 3 * i & 7
            path[first] = label
        return label


cdef uint64_t least_route(const uint16_t* routes, Py_ssize_t step, uint64_t ways) noexcept nogil:
    """Return the label a whose route is the least, among those whose byte is set in `ways`."""
    cdef uint64_t a, found = 0, least = 1 << 16
    for a in range(<uint64_t>MOST_RUN_STATES):
        if ways >> 8 * a & 1 and routes[a * step] < least:
            found, least = a, routes[a * step]
    return found
