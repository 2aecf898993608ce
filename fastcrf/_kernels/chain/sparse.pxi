# A transition table in which most pairs are forbidden, as in a banded or left-to-right model.
#
# Its columns are cut into panels, one vector wide, and each panel keeps only the rows in which
# something is allowed. Terms combine in the order of the rows, as they do in a dense table, so
# the results have the same bits and the same ties.
#
# Needs simd/rows.pxi.

cdef enum:
    SPARSE_SHARE = 4  # a kept vector costs up to three dense ones, so at most 1 in 4 may be kept

ctypedef struct Panel:
    const real* logs     # n vectors, `stride` apart
    Py_ssize_t stride
    const int32_t* rows  # the row of each; NULL if none is left out
    Py_ssize_t n

ctypedef struct Panels:
    Py_ssize_t* offsets  # panel v is the entries from offsets[v] to offsets[v + 1]
    int32_t* rows
    vec* logs
    vec* factors


cdef inline void multiply_panels(real* out, const real* x, Panels table,
                                 Py_ssize_t width) noexcept nogil:
    """Write the product of the row x and the table's factors."""
    cdef Py_ssize_t v, i
    cdef vec total
    for v in range(<Py_ssize_t>vectors(width)):
        total = splat(0)
        for i in range(table.offsets[v], table.offsets[v + 1]):
            total = mul_add(splat(x[table.rows[i]]), table.factors[i], total)
        store(out + v * LANES, total)


@cython.final
cdef class SparseTable(Scratch):
    """A sparse table and its transpose, both in panels."""

    cdef Py_ssize_t k, width, n_panels
    cdef Py_ssize_t room    # for entries, in each direction
    cdef Panels onward, transposed
    cdef Py_ssize_t* ends   # of each panel, while it is filled
    cdef vec* pairs         # a number for each of `onward`

    def __init__(self, Py_ssize_t k):
        self.k, self.width, self.n_panels = k, padded(k), vectors(padded(k))
        self.room = k * self.n_panels // SPARSE_SHARE
        self.onward, self.transposed = self.new_panels(), self.new_panels()
        self.ends = <Py_ssize_t*>self.take(self.n_panels, sizeof(Py_ssize_t))
        self.pairs = <vec*>self.take(self.room, sizeof(vec))

    cdef Panels new_panels(self) except *:
        return Panels(<Py_ssize_t*>self.take(self.n_panels + 1, sizeof(Py_ssize_t)),
                      <int32_t*>self.take(self.room, sizeof(int32_t)),
                      <vec*>self.take(self.room, sizeof(vec)),
                      <vec*>self.take(self.room, sizeof(vec)))

    cdef bint read(self, const real* logs) noexcept nogil:
        """Read the padded table, and return whether it is sparse."""
        cdef const vec* table = <vec*>logs
        cdef Py_ssize_t a, v, kept = 0, n = self.n_panels
        cdef Py_ssize_t* ends = self.ends
        cdef bint is_kept
        memset(ends, 0, n * sizeof(Py_ssize_t))
        for a in range(self.k):
            for v in range(n):
                is_kept = any_below(splat(-INFINITY), table[a * n + v]) != 0
                ends[v] += is_kept
                kept += is_kept
            if kept > self.room:
                return False
        self.lay_out(self.onward)
        for a in range(self.k):
            for v in range(n):
                if any_below(splat(-INFINITY), table[a * n + v]):
                    self.onward.rows[ends[v]] = a
                    self.onward.logs[ends[v]] = table[a * n + v]
                    ends[v] += 1
        return self.transpose()

    cdef void lay_out(self, Panels table) noexcept nogil:
        """Turn the panels' sizes in `ends` into offsets, both there and in the table."""
        cdef Py_ssize_t v
        table.offsets[0] = 0
        for v in range(self.n_panels):
            table.offsets[v + 1] = table.offsets[v] + self.ends[v]
            self.ends[v] = table.offsets[v]

    cdef bint transpose(self) noexcept nogil:
        """Fill `transposed` from `onward`, and return whether it is sparse too."""
        memset(self.ends, 0, self.n_panels * sizeof(Py_ssize_t))
        self.walk_columns(False)
        self.lay_out(self.transposed)
        if self.transposed.offsets[self.n_panels] > self.room:
            return False
        self.walk_columns(True)
        return True

    cdef void walk_columns(self, bint fills) noexcept nogil:
        """Count the entries of `transposed` in `ends`, and also write them if `fills` is set."""
        cdef Py_ssize_t a, b, i, v, last
        cdef Panel panel
        cdef real value
        for b in range(self.k):
            panel, last = self.panel(vectors(b), True), -1
            for i in range(panel.n):
                a, value = panel.rows[i], panel.logs[i * LANES + b % LANES]
                if value == -INFINITY:
                    continue
                v = vectors(a)
                if v != last and fills:
                    self.transposed.rows[self.ends[v]] = b
                    self.transposed.logs[self.ends[v]] = splat(-INFINITY)
                self.ends[v] += v != last
                last = v
                if fills:
                    (<real*>&self.transposed.logs[self.ends[v] - 1])[a % LANES] = value

    cdef inline Panel panel(self, Py_ssize_t v, bint forward) noexcept nogil:
        cdef Panels* table = &self.onward if forward else &self.transposed
        cdef Py_ssize_t first = table.offsets[v]
        return Panel(<real*>(table.logs + first), LANES, table.rows + first,
                     table.offsets[v + 1] - first)

    cdef void exponentiate(self, real top) noexcept nogil:
        exponentiate(<real*>self.onward.factors, <real*>self.onward.logs, top,
                     self.onward.offsets[self.n_panels] * LANES)
        exponentiate(<real*>self.transposed.factors, <real*>self.transposed.logs, top,
                     self.transposed.offsets[self.n_panels] * LANES)

    cdef void maximise(self, real* out, uint16_t* back, const real* delta,
                       const real* scores) noexcept nogil:
        """Take a step of Viterbi's search, as `Transitions.maximise` defines it."""
        cdef Panels table = self.onward
        cdef Py_ssize_t v, i, b
        cdef vec best, origin, candidate
        for v in range(self.n_panels):
            best, origin, b = splat(-INFINITY), splat(0), v * LANES
            for i in range(table.offsets[v], table.offsets[v + 1]):
                candidate = add(splat(delta[table.rows[i]]), table.logs[i])
                origin = if_above(candidate, best, splat(table.rows[i]), origin)
                best = larger(candidate, best)
            store(out + b, add(best, load_first(scores + b, min(self.k - b, LANES), splat(0))))
            store_labels(back + b, origin)

    cdef void count(self, real* out, const real* alpha, const real* r,
                    Py_ssize_t n) noexcept nogil:
        """Add F(a, b) Σ_j α_j(a) r_j(b) to out(a, b), over n padded rows of α and r."""
        cdef Panels table = self.onward
        cdef Py_ssize_t v, i, j, width = self.width, size = table.offsets[self.n_panels] * LANES
        cdef vec* pairs = self.pairs
        cdef vec right
        clear(<real*>pairs, size)
        for j in range(n):
            for v in range(self.n_panels):
                right = load(r + j * width + v * LANES)
                for i in range(table.offsets[v], table.offsets[v + 1]):
                    pairs[i] = mul_add(splat(alpha[j * width + table.rows[i]]), right, pairs[i])
        product(<real*>pairs, <real*>pairs, <real*>table.factors, 1, size)
        self.add_pairs(out)

    cdef bint count_in_logs(self, real* out, const real* left, const real* right,
                            real total) noexcept nogil:
        """Add `total` to `out`, in shares ∝ exp[left(a) + T(a, b) + right(b)].

        It returns whether any pair is possible.
        """
        cdef Panels table = self.onward
        cdef Py_ssize_t v, i, size = table.offsets[self.n_panels] * LANES
        for v in range(self.n_panels):
            for i in range(table.offsets[v], table.offsets[v + 1]):
                self.pairs[i] = add(add(splat(left[table.rows[i]]), load(right + v * LANES)),
                                    table.logs[i])
        if size == 0 or softmax(<real*>self.pairs, total, size) == -INFINITY:
            return False
        self.add_pairs(out)
        return True

    cdef void add_pairs(self, real* out) noexcept nogil:
        """Add `pairs` to the dense, padded table `out`."""
        cdef Py_ssize_t v, i
        cdef real* cell
        for v in range(self.n_panels):
            for i in range(self.onward.offsets[v], self.onward.offsets[v + 1]):
                cell = out + self.onward.rows[i] * self.width + v * LANES
                store(cell, add(load(cell), self.pairs[i]))
