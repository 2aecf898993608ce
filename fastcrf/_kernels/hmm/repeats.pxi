# An E-step that crosses a run of equal rows in a few steps. With M = A diag(e) for that row, a run
# is cut into pieces of 2^m rows, and each piece is one step by the square M_m = M_{m−1} M_{m−1}:
#     α_j = α_{j−1} M / c_j      β_{j−1} = M β_j / c_j      G(M) += α_{j−1}ᵀ β_j / c_j
# G is the derivative of log Z by each table. It goes back through the squares,
#     G(M_{m−1}) += G(M_m) M_{m−1}ᵀ + M_{m−1}ᵀ G(M_m),
# and then G(M_0) ⊙ M_0 are the expected moves into that row. Each table is kept over its largest
# entry. All this is safe from underflow while every entry of α is at least LEAST_ALPHA.
#
# Needs simd/rows.pxi, chain/forward.pxi.

import numpy as np

cdef double LEAST_ALPHA = 1e-200
cdef double MOST_GROWTH = 1e30  # The later squares may multiply an underflow's loss by this much.


cdef inline void times_table(real* out, const real* x, const real* table, Py_ssize_t k,
                             Py_ssize_t width) noexcept nogil:
    """Write the product of a row and a padded table. On one short row it beats `multiply`."""
    cdef Py_ssize_t a, v
    cdef vec total
    for v in range(<Py_ssize_t>vectors(width)):
        total = splat(0)
        for a in range(k):
            total = mul_add(splat(x[a]), load(table + a * width + v * LANES), total)
        store(out + v * LANES, total)


@cython.final
cdef class RunPowers(Scratch):
    """The squares M_m of each distinct row. Row c has tables `firsts[c]` to `firsts[c + 1]`."""

    cdef const int64_t* firsts
    cdef Py_ssize_t k, width, size, n_rows, n_tables
    cdef real* tables
    cdef real* transposed
    cdef real* tops       # what each table was divided by
    cdef double* removed  # the log of all that was taken out of it
    cdef real* starts     # for each row, π ⊙ e over its largest entry
    cdef double* removed_from_starts
    cdef real* row

    def __init__(self, firsts, Py_ssize_t k):
        self.k, self.width, self.size = k, padded(k), k * padded(k)
        self.firsts = <int64_t*>self.hold(firsts, sizeof(int64_t))
        self.n_rows, self.n_tables = len(firsts) - 1, self.firsts[len(firsts) - 1]
        self.tables = <real*>self.zeros(self.n_tables * self.size, sizeof(real))
        self.transposed = <real*>self.zeros(self.n_tables * self.size, sizeof(real))
        self.tops = <real*>self.take(self.n_tables, sizeof(real))
        self.removed = <double*>self.take(self.n_tables, sizeof(double))
        self.starts = <real*>self.take(self.n_rows * self.width, sizeof(real))
        self.removed_from_starts = <double*>self.take(self.n_rows, sizeof(double))
        self.row = <real*>self.take(self.width, sizeof(real))

    def load(self, const real[::1] log_start, const real[:, ::1] table,
             const real[:, ::1] logs) -> bool:
        """Make the tables from each row's log densities, and return whether they are safe."""
        cdef Py_ssize_t c, t, a, b, k = self.k, width = self.width
        cdef real* own
        cdef double growth
        for c in range(self.n_rows):
            own, t = self.starts + c * width, self.firsts[c]
            pad(self.row, &logs[c, 0], k, -INFINITY)
            pad(own, &log_start[0], k, 0)
            add_scaled(own, 1, self.row, width)
            self.removed_from_starts[c] = subtract_max(own, width)
            exponentiate(own, own, 0, width)
            self.removed[t] = subtract_max(self.row, width)
            exponentiate(self.row, self.row, 0, width)
            growth = 1
            for t in range(self.firsts[c], self.firsts[c + 1]):
                own = self.tables + t * self.size
                for a in range(k):
                    if t == self.firsts[c]:
                        pad(own + a * width, &table[a, 0], k, 0)
                        product(own + a * width, own + a * width, self.row, 1, width)
                    else:
                        times_table(own + a * width, own - self.size + a * width, own - self.size,
                                    k, width)
                        self.removed[t] = 2 * self.removed[t - 1]
                self.tops[t] = row_max(own, self.size)
                if not 2 * k * growth < MOST_GROWTH * self.tops[t]:
                    return False
                growth *= 2 * k / self.tops[t]
                scale(own, 1 / self.tops[t], self.size)
                self.removed[t] += log(self.tops[t])
                for a in range(k):
                    for b in range(k):
                        self.transposed[t * self.size + b * width + a] = own[a * width + b]
        return True


@cython.final
cdef class RunCounts(Scratch):
    """One thread's part of the E-step.

    A sequence's `steps` are the number of its first row, and then of a table for each piece.
    """

    cdef RunPowers powers
    cdef const int32_t* steps
    cdef const int64_t* offsets
    cdef const double* weights  # per sequence, or NULL
    cdef real* alpha
    cdef real* factors          # each 1 / c_j
    cdef real* beta
    cdef real* spare
    cdef real* gradients        # G of each table
    cdef real* starts           # Σ γ at first positions, by their row

    def __init__(self, RunPowers powers, steps, offsets, weights, Py_ssize_t longest):
        self.powers = powers
        self.steps = <int32_t*>self.hold(steps, sizeof(int32_t))
        self.offsets = <int64_t*>self.hold(offsets, sizeof(int64_t))
        self.weights = <double*>self.hold(weights, sizeof(double))
        self.alpha = <real*>self.take(longest * powers.width, sizeof(real))
        self.factors = <real*>self.take(longest, sizeof(real))
        self.beta = <real*>self.take(powers.width, sizeof(real))
        self.spare = <real*>self.take(powers.width, sizeof(real))
        self.gradients = <real*>self.take(powers.n_tables * powers.size, sizeof(real))
        self.starts = <real*>self.take(powers.n_rows * powers.width, sizeof(real))

    def begin(self):
        """Begin a pass, with counts of zero."""
        clear(self.gradients, self.powers.n_tables * self.powers.size)
        clear(self.starts, self.powers.n_rows * self.powers.width)

    def run(self, Py_ssize_t low, Py_ssize_t high, double[::1] totals) -> bool:
        """Write log Z of these sequences, add to the counts, and return whether all were safe."""
        cdef Py_ssize_t s, m
        cdef bint is_safe = True
        with nogil:
            mode = flush_subnormals()
            for s in range(low, high):
                m = self.offsets[s + 1] - self.offsets[s]
                if m and is_safe:
                    totals[s] = self.forward(self.steps + self.offsets[s], m)
                    is_safe = totals[s] > -INFINITY
                if m and is_safe:
                    self.backward(self.steps + self.offsets[s], m,
                                  self.weights[s] if self.weights else 1)
            restore_subnormals(mode)
        return is_safe

    cdef double forward(self, const int32_t* steps, Py_ssize_t m) noexcept nogil:
        """Fill `alpha` and return log Z, or -inf if the recursion was not safe."""
        cdef Py_ssize_t j, b, k = self.powers.k, width = self.powers.width
        cdef LongProduct mass = LongProduct(1, self.powers.removed_from_starts[steps[0]])
        cdef real* alpha = self.alpha
        cdef real total, least = 1
        memcpy(alpha, self.powers.starts + steps[0] * width, width * sizeof(real))
        for j in range(m):
            if j:
                times_table(alpha, alpha - width, self.powers.tables + steps[j] * self.powers.size,
                            k, width)
                mass.logs += self.powers.removed[steps[j]]
                for b in range(k):
                    least = min(least, alpha[b])
            total = row_sum(alpha, width)
            if not (least >= LEAST_ALPHA and total > 0):
                return -INFINITY
            self.factors[j] = 1 / total
            scale(alpha, self.factors[j], width)
            mass.factor *= total  # It may be as small as LEAST_ALPHA, too small for `multiply_by`.
            if not 1e-100 < mass.factor < 1e100:
                mass = LongProduct(1, mass.logs + log(mass.factor))
            alpha += width
        return mass.logs + log(mass.factor)

    cdef void backward(self, const int32_t* steps, Py_ssize_t m, real weight) noexcept nogil:
        """Add a sequence's weighted part to each G, and to the counts of first positions."""
        cdef Py_ssize_t j, a, at, k = self.powers.k, width = self.powers.width
        fill(self.beta, weight, width)
        pad(self.beta, self.beta, k, 0)
        for j in range(m - 1, 0, -1):
            at = steps[j] * self.powers.size
            memcpy(self.spare, self.beta, width * sizeof(real))
            scale(self.spare, self.factors[j], width)
            times_table(self.beta, self.spare, self.powers.transposed + at, k, width)
            for a in range(k):
                add_scaled(self.gradients + at + a * width, self.alpha[(j - 1) * width + a],
                           self.spare, width)
        product(self.spare, self.alpha, self.beta, 1, width)
        add_scaled(self.starts + steps[0] * width, 1, self.spare, width)

    def counts(self) -> Floats:
        """Return the counts, as hmm/entry.pxi lays them out. Call it only once after `begin`."""
        cdef RunPowers powers = self.powers
        cdef Py_ssize_t c, t, a, b, k = powers.k, width = powers.width, size = powers.size
        result = np.zeros((1 + k + powers.n_rows, width))
        cdef real[:, ::1] out = result
        cdef real* upper
        cdef real* under
        with nogil:
            for c in range(powers.n_rows):
                for t in range(powers.firsts[c + 1] - 1, powers.firsts[c], -1):
                    upper, under = self.gradients + t * size, self.gradients + (t - 1) * size
                    scale(upper, 1 / powers.tops[t], size)
                    for a in range(k):
                        times_table(self.spare, upper + a * width,
                                    powers.transposed + (t - 1) * size, k, width)
                        times_table(self.beta, powers.transposed + (t - 1) * size + a * width,
                                    upper, k, width)
                        add_scaled(under + a * width, 1, self.spare, width)
                        add_scaled(under + a * width, 1, self.beta, width)
                under = self.gradients + powers.firsts[c] * size
                product(under, under, powers.tables + powers.firsts[c] * size, 1, size)
                for b in range(k):
                    out[0, b] += self.starts[c * width + b]
                    out[1 + k + c, b] = self.starts[c * width + b]
                    for a in range(k):
                        out[1 + a, b] += under[a * width + b]
                        out[1 + k + c, b] += under[a * width + b]
        return result[:, :k]
