# Steps over the whole weight vector, between the online solvers' visits.
#
# Needs simd/products.h.

@cython.final
cdef class Sweep:
    """A walk over the weights from unit `low` to unit `high`, a vector at a time.

    A unit is a row, or after those a pair, and a profile has a number for each.
    """

    cdef Py_ssize_t n_rows, width, stop
    cdef Py_ssize_t unit, column, at, n  # the current vector: its n numbers start at `at`

    def __init__(self, Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t low, Py_ssize_t high):
        self.n_rows, self.width, self.unit, self.stop = n_rows, width, low, high
        self.at = low + min(low, n_rows) * (width - 1)

    cdef inline bint advance(self) noexcept nogil:
        self.at += self.n
        if self.unit >= self.n_rows:
            self.unit += self.n
        else:
            self.column += self.n
            if self.column == self.width:
                self.unit, self.column = self.unit + 1, 0
        self.n = LANES if self.unit < self.n_rows else min(self.stop - self.unit, LANES)
        return self.unit < self.stop

    cdef inline vec numbers(self, const real[::1] per_unit) noexcept nogil:
        cdef Py_ssize_t last = per_unit.shape[0] - 1
        if self.unit < self.n_rows or self.unit >= last:
            return splat(per_unit[min(self.unit, last)])
        return load_first(&per_unit[self.unit], min(last - self.unit, LANES), splat(per_unit[last]))

    cdef inline vec read(self, const real* vector) noexcept nogil:
        if self.n == LANES:
            return load(vector + self.at)
        return load_first(vector + self.at, self.n, splat(0))

    cdef inline void write(self, real* vector, vec x) noexcept nogil:
        if self.n == LANES:
            store(vector + self.at, x)
        else:
            store_first(vector + self.at, self.n, x)


def merge(Sweep sweep, real[:, ::1] replicas, real[::1] base, real[::1] average,
          const real[::1] gains, real blend, real threshold, real decay):
    """Merge the threads' steps and hand the result back to each.

    base ← decay shrink(base + Σ (replica − base) / gain, threshold)
    average ← average + blend (base − average)
    """
    cdef Py_ssize_t r
    cdef vec old, new, mean
    with nogil:
        while sweep.advance():
            old, new = sweep.read(&base[0]), splat(0)
            for r in range(replicas.shape[0]):
                new = add(new, sub(sweep.read(&replicas[r, 0]), old))
            new = add(old, divide(new, sweep.numbers(gains)))
            new = mul(shrink(new, splat(threshold)), splat(decay))
            sweep.write(&base[0], new)
            for r in range(replicas.shape[0]):
                sweep.write(&replicas[r, 0], new)
            mean = sweep.read(&average[0])
            sweep.write(&average[0], mul_add(splat(blend), sub(new, mean), mean))


def recentre(Sweep sweep, real[:, ::1] replicas, real[::1] base, const real[::1] average,
             real[::1] result, real[::1] centre, const real[::1] shape, const real[::1] ridges,
             real c1, real strength, real next_strength, real momentum) -> tuple[float, float]:
    """Take a pass's result, and move the centre to it and, with momentum, beyond.

    With σ = strength · shape, (σ + ridge) base − σ centre stays what the duals made it. Returns
    Σ σ (result − centre)², and Σ σ (result − centre) (result − the last result).
    """
    cdef Py_ssize_t r
    cdef vec sigma, ridge, stiffness, old, new, pull, weights, change, slope
    cdef vec squares = splat(0), fall = splat(0)
    with nogil:
        mode = flush_subnormals()
        while sweep.advance():
            sigma, ridge = mul(sweep.numbers(shape), splat(strength)), sweep.numbers(ridges)
            stiffness = add(sigma, ridge)
            new = shrink(sweep.read(&average[0]), divide(splat(c1), stiffness))
            old, change = sweep.read(&centre[0]), sub(new, sweep.read(&result[0]))
            pull = sub(mul(stiffness, sweep.read(&base[0])), mul(sigma, old))
            slope = mul(sigma, sub(new, old))
            squares, fall = mul_add(slope, sub(new, old), squares), mul_add(slope, change, fall)
            sweep.write(&result[0], new)
            new = mul_add(splat(momentum), change, new)
            sweep.write(&centre[0], new)
            sigma = mul(sweep.numbers(shape), splat(next_strength))
            weights = divide(mul_add(sigma, new, pull), add(sigma, ridge))
            sweep.write(&base[0], weights)
            for r in range(replicas.shape[0]):
                sweep.write(&replicas[r, 0], weights)
        restore_subnormals(mode)
    return sum_lanes(squares), sum_lanes(fall)
