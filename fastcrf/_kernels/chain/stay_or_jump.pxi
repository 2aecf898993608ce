# A transition table in which each column is constant off the diagonal:
#     T(a, b) = stay(b) if a = b, and otherwise jump(b)
# Every step then costs k, not k².
#
# Needs simd/rows.pxi.

cdef void sum_others(real* row, Py_ssize_t width) noexcept nogil:
    """Replace each number with the sum of the others. All must have the same sign.

    Subtracting a number from the total would lose the others to rounding if it dwarfs them, so for
    such a number they are summed apart.
    """
    cdef vec* x = <vec*>row
    cdef vec total = splat(row_sum(row, width)), rest = splat(0)
    cdef vec sign = if_above(splat(0), total, splat(-1), splat(1))
    cdef vec most = mul(mul(sign, total), splat(0.75))
    cdef size_t v
    for v in range(vectors(width)):
        rest = add(rest, if_above(mul(sign, x[v]), most, splat(0), x[v]))
    rest = splat(sum_lanes(rest))
    for v in range(vectors(width)):
        x[v] = if_above(mul(sign, x[v]), most, rest, sub(total, x[v]))


cdef inline vec if_equal(vec x, vec y, vec yes, vec no) noexcept nogil:
    return if_above(x, y, no, if_above(y, x, no, yes))


@cython.final
cdef class StayOrJump(Scratch):
    """A table kept as its diagonal and the jump into each label."""

    cdef Py_ssize_t k, width
    cdef real* stay_logs
    cdef real* jump_logs
    cdef real* stay       # their factors
    cdef real* jump
    cdef real largest     # the greatest size of a finite log of a jump
    cdef real* labels     # 0, 1, 2 and so on
    cdef real* row
    cdef Py_ssize_t* leaders

    def __init__(self, Py_ssize_t k):
        cdef Py_ssize_t b, width = padded(k)
        cdef real* rows = <real*>self.take(6 * width, sizeof(real))
        self.k, self.width = k, width
        self.stay_logs, self.jump_logs = rows, rows + width
        self.stay, self.jump = rows + 2 * width, rows + 3 * width
        self.labels, self.row = rows + 4 * width, rows + 5 * width
        self.leaders = <Py_ssize_t*>self.take(k, sizeof(Py_ssize_t))
        for b in range(width):
            self.labels[b] = b

    cdef bint read(self, const real* logs) noexcept nogil:
        """Read a padded table of at least two labels, and return whether it has this form."""
        cdef Py_ssize_t a, k = self.k, width = self.width
        cdef real* jumps = self.jump_logs
        cdef const real* row
        memcpy(jumps, logs, width * sizeof(real))
        jumps[0] = logs[width]
        fill(self.stay_logs, -INFINITY, width)
        self.largest = 0
        for a in range(k):
            row = logs + a * width
            if (memcmp(row, jumps, a * sizeof(real))
                    or memcmp(row + a + 1, jumps + a + 1, (k - a - 1) * sizeof(real))):
                return False
            self.stay_logs[a] = row[a]
            if jumps[a] > -INFINITY:
                self.largest = max(self.largest, jumps[a], -jumps[a])
        return True

    cdef void exponentiate(self, real top) noexcept nogil:
        exponentiate(self.stay, self.stay_logs, top, self.width)
        exponentiate(self.jump, self.jump_logs, top, self.width)

    cdef void forward(self, real* out, const real* x) noexcept nogil:
        """Set out(b) = stay(b) x(b) + jump(b) Σ_{a≠b} x(a)."""
        pad(out, x, self.k, 0)
        sum_others(out, self.width)
        product(out, out, self.jump, 1, self.width)
        self.add_stays(out, x)

    cdef void backward(self, real* out, const real* x) noexcept nogil:
        """Set out(a) = stay(a) x(a) + Σ_{b≠a} jump(b) x(b)."""
        pad(out, x, self.k, 0)
        product(out, out, self.jump, 1, self.width)
        sum_others(out, self.width)
        self.add_stays(out, x)
        pad(out, out, self.k, 0)

    cdef inline void add_stays(self, real* out, const real* x) noexcept nogil:
        cdef size_t v
        pad(self.row, x, self.k, 0)
        for v in range(vectors(self.width)):
            (<vec*>out)[v] = mul_add((<vec*>self.row)[v], (<vec*>self.stay)[v], (<vec*>out)[v])

    cdef Py_ssize_t find_leaders(self, const real* delta) noexcept nogil:
        """List in order the labels from which a best jump may come, and return how many.

        They are the best two, and any earlier one so close that it ties once a jump is added.
        """
        cdef const vec* x = <vec*>delta
        cdef vec first = splat(-INFINITY), second = first
        cdef Py_ssize_t v, a, n = 0
        cdef real lanes[2 * LANES]
        cdef real best = -INFINITY, next_best = -INFINITY, limit
        for v in range(<Py_ssize_t>vectors(self.width)):
            second = larger(second, smaller(first, x[v]))
            first = larger(first, x[v])
        store(lanes, first)
        store(lanes + LANES, second)
        for a in range(2 * LANES):
            next_best = max(next_best, min(best, lanes[a]))
            best = max(best, lanes[a])
        limit = next_best - 4 * epsilon() * (max(next_best, -next_best) + self.largest + 1)
        best = next_best = -INFINITY
        for v in range(<Py_ssize_t>vectors(self.width)):
            if any_below(splat(limit), x[v]):
                for a in range(v * LANES, (v + 1) * LANES):
                    if delta[a] > max(limit, next_best):  # else two earlier ones are as good
                        self.leaders[n] = a
                        n += 1
                        next_best = min(best, delta[a])
                        best = max(best, delta[a])
        return n

    cdef void maximise(self, real* out, uint16_t* back, const real* delta,
                       const real* scores) noexcept nogil:
        """Take a step of Viterbi's search, as `Transitions.maximise` defines it."""
        cdef Py_ssize_t v, i, b, k = self.k, n = self.find_leaders(delta)
        cdef const Py_ssize_t* leaders = self.leaders
        cdef vec own, best, origin, label, candidate, nothing = splat(-INFINITY)
        for v in range(<Py_ssize_t>vectors(self.width)):
            b = v * LANES
            own, best, origin = load(self.labels + b), nothing, splat(0)
            for i in range(n):
                label = splat(self.labels[leaders[i]])
                candidate = add(splat(delta[leaders[i]]), load(self.jump_logs + b))
                candidate = if_equal(label, own, nothing, candidate)
                origin = if_above(candidate, best, label, origin)
                best = larger(candidate, best)
            candidate = add(load(delta + b), load(self.stay_logs + b))
            origin = if_above(candidate, best, own,
                              if_above(best, candidate, origin, smaller(origin, own)))
            best = larger(candidate, best)
            store(out + b, add(best, load_first(scores + b, min(k - b, LANES), splat(0))))
            store_labels(back + b, origin)
