# Mixtures of Gaussians; a plain Gaussian is a mixture of one. The lanes of a vector are states.
# With δ = x − μ, and W lower triangular (or diagonal) such that WᵀW is the precision,
#     log p(x, mix | state) = constant − |W δ|² / 2
# Per mix, the counts are Σ γ, Σ γ δ, Σ γ δ δᵀ in the shape of W, and, if W is diagonal, the Σ γ
# that each column missed. Sums of δ rather than of x lose nothing to a large mean.
#
# NaN is marginalised out. With the missing entries M of δ set to 0, and Λ = WᵀW, they have
#     covariance C = (Λ_MM)⁻¹  and mean  −C (Λ δ)_M,
# and the density of the rest is the density at that mean, times √det(2π C).
#
# Needs hmm/emissions.pxi.

from fastcrf._kernels.hmm.updates cimport lower

cdef enum:
    TILE = 8  # positions that share each load of a parameter

cdef double LOG_TWO_PI = 1.8378770664093453


cdef inline vec lane_logs(vec x) noexcept nogil:
    cdef real lanes[LANES]
    cdef Py_ssize_t i
    store(lanes, x)
    for i in range(LANES):
        lanes[i] = log(lanes[i])
    return load(lanes)


cdef vec invert(vec* matrix, Py_ssize_t n) noexcept nogil:
    """Invert a positive definite matrix in place, by Gauss-Jordan. Returns its log determinant."""
    cdef Py_ssize_t p, i, j
    cdef vec factor, log_determinant = splat(0)
    for p in range(n):
        log_determinant = add(log_determinant, lane_logs(matrix[p * n + p]))
        factor = divide(splat(1), matrix[p * n + p])
        matrix[p * n + p] = splat(1)
        for j in range(n):
            matrix[p * n + j] = mul(matrix[p * n + j], factor)
        for i in range(n):
            if i != p:
                factor = sub(splat(0), matrix[i * n + p])
                matrix[i * n + p] = splat(0)
                for j in range(n):
                    matrix[i * n + j] = mul_add(factor, matrix[p * n + j], matrix[i * n + j])
    return log_determinant


@cython.final
cdef class GaussianEmissions(Emissions):
    cdef const real* all_values
    cdef const real* values
    cdef Py_ssize_t d, n_mix, n_factors, per_mix, step
    cdef bint full, gaps
    cdef const real* given[3]  # the next three, without padding
    cdef const vec* means      # [mix, i], `step` vectors apart, as are the next two
    cdef const vec* factors    # [mix, entry of W]
    cdef const vec* constants  # [mix]

    # One vector of states, over a tile of positions.
    cdef const real* tile
    cdef real* last_tile       # a short one, filled out
    cdef vec* delta            # [i, position]
    cdef vec* shares           # [mix, position]

    cdef vec* lane_values      # [position, i]

    # One position with gaps.
    cdef Py_ssize_t* missing
    cdef vec* covariance
    cdef vec* whitened

    def __init__(self, values, bint gaps, bint full, means, factors, constants):
        cdef Py_ssize_t d = values.shape[1]
        self.d, self.gaps, self.full = d, gaps, full
        self.n_mix, self.n_factors = factors.shape[0], factors.shape[1]
        self.per_mix = 1 + d + self.n_factors + (0 if full else d)
        super().__init__(factors.shape[2], self.n_mix * self.per_mix)
        self.step = vectors(self.width)
        self.values = self.all_values = <real*>self.hold(values, sizeof(real))
        self.source, self.row_bytes = self.values, d * sizeof(real)
        self.given[0] = <real*>self.hold(means, sizeof(real))
        self.given[1] = <real*>self.hold(factors, sizeof(real))
        self.given[2] = <real*>self.hold(constants, sizeof(real))
        self.means = <vec*>self.take(self.n_mix * d * self.step, sizeof(vec))
        self.factors = <vec*>self.take(self.n_mix * self.n_factors * self.step, sizeof(vec))
        self.constants = <vec*>self.take(self.n_mix * self.step, sizeof(vec))
        self.reload()
        self.last_tile = <real*>self.take(TILE * d, sizeof(real))
        self.delta = <vec*>self.take(d * TILE, sizeof(vec))
        self.shares = <vec*>self.take(self.n_mix * TILE, sizeof(vec))
        if gaps:
            self.missing = <Py_ssize_t*>self.take(d, sizeof(Py_ssize_t))
            self.covariance = <vec*>self.take(d * d if full else 0, sizeof(vec))
            self.whitened = <vec*>self.take(2 * d, sizeof(vec))

    cdef void reload(self) noexcept nogil:
        cdef Py_ssize_t i, k = self.k, step = self.step
        for i in range(self.n_mix * self.d):
            pad(<real*>(self.means + i * step), self.given[0] + i * k, k, 0)
        for i in range(self.n_mix * self.n_factors):  # the padding must be invertible too
            pad(<real*>(self.factors + i * step), self.given[1] + i * k, k, self.given[1][i * k])
        for i in range(self.n_mix):
            pad(<real*>(self.constants + i * step), self.given[2] + i * k, k, -INFINITY)

    cdef void skip(self, Py_ssize_t rows) noexcept nogil:
        self.source = self.values = self.all_values + rows * self.d

    cdef inline void take_tile(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        self.tile = self.values + first * self.d
        if n < TILE:
            clear(self.last_tile, TILE * self.d)
            self.tile = <real*>memcpy(self.last_tile, self.tile, n * self.d * sizeof(real))

    cdef inline void deviate(self, Py_ssize_t mix, Py_ssize_t v) noexcept nogil:
        cdef Py_ssize_t i, r, d = self.d
        cdef const real* tile = self.tile
        cdef vec* delta = self.delta
        cdef vec mean
        for i in range(d):
            mean = self.means[(mix * d + i) * self.step + v]
            for r in range(TILE):
                delta[i * TILE + r] = sub(splat(tile[r * d + i]), mean)

    cdef Py_ssize_t find_gaps(self, Py_ssize_t r) noexcept nogil:
        """List the columns that position r misses, set their δ to 0, and return how many."""
        cdef Py_ssize_t i, n = 0
        for i in range(self.d):
            if self.tile[r * self.d + i] != self.tile[r * self.d + i]:
                self.missing[n], self.delta[i * TILE + r] = i, splat(0)
                n += 1
        return n

    cdef vec impute(self, const vec* w, Py_ssize_t r, Py_ssize_t n) noexcept nogil:
        """Set C, and the n missing δ of position r to their mean. Returns log det Λ_MM."""
        cdef Py_ssize_t i, j, a, b, d = self.d, step = self.step
        cdef const Py_ssize_t* missing = self.missing
        cdef vec* z = self.whitened
        cdef vec* pull = z + d
        cdef vec total, log_determinant = splat(0)
        if not self.full or n == d:  # the mean is 0, and the determinant is in W's diagonal
            for a in range(n):
                i = lower(missing[a], missing[a]) if self.full else missing[a]
                log_determinant = mul_add(splat(2), lane_logs(w[i * step]), log_determinant)
            return log_determinant
        for i in range(missing[0], d):
            z[i] = splat(0)
            for j in range(i + 1):
                z[i] = mul_add(w[lower(i, j) * step], self.delta[j * TILE + r], z[i])
        for a in range(n):
            pull[a] = splat(0)
            for i in range(missing[a], d):
                pull[a] = sub(pull[a], mul(w[lower(i, missing[a]) * step], z[i]))
            for b in range(a + 1):
                total = splat(0)
                for i in range(missing[a], d):
                    total = mul_add(w[lower(i, missing[a]) * step], w[lower(i, missing[b]) * step],
                                    total)
                self.covariance[a * n + b] = self.covariance[b * n + a] = total
        log_determinant = invert(self.covariance, n)
        for a in range(n):
            total = splat(0)
            for b in range(n):
                total = mul_add(self.covariance[a * n + b], pull[b], total)
            self.delta[missing[a] * TILE + r] = total
        return log_determinant

    cdef void component(self, vec* out, Py_ssize_t mix, Py_ssize_t v) noexcept nogil:
        """log p(x, mix | state) over the tile."""
        cdef Py_ssize_t i, j, r, n, step = self.step
        cdef const vec* w = self.factors + mix * self.n_factors * step + v
        cdef const vec* delta = self.delta
        cdef vec z[TILE]
        cdef vec square[TILE]
        self.deviate(mix, v)
        for r in range(TILE):
            square[r] = splat(0)
        for r in range(TILE if self.gaps else 0):
            n = self.find_gaps(r)
            if n:
                square[r] = sub(self.impute(w, r, n), splat(n * LOG_TWO_PI))
        for i in range(self.d):
            for r in range(TILE):
                z[r] = splat(0)
            for j in range(0 if self.full else i, i + 1):
                for r in range(TILE):
                    z[r] = mul_add(w[0], delta[j * TILE + r], z[r])
                w += step
            for r in range(TILE):
                square[r] = mul_add(z[r], z[r], square[r])
        for r in range(TILE):
            out[r] = mul_add(splat(-0.5), square[r], self.constants[mix * step + v])

    cdef void mixture(self, vec* top, vec* total, Py_ssize_t v) noexcept nogil:
        """p(x, mix | state) = shares exp(top), and total = Σ shares, over the tile."""
        cdef Py_ssize_t mix, r
        cdef vec* shares = self.shares
        for mix in range(self.n_mix):
            self.component(shares + mix * TILE, mix, v)
        for r in range(TILE):
            top[r], total[r] = shares[r], splat(0)
            for mix in range(1, self.n_mix):
                top[r] = larger(top[r], shares[mix * TILE + r])
            for mix in range(self.n_mix):
                shares[mix * TILE + r] = exponential(sub(shares[mix * TILE + r], top[r]))
                total[r] = add(total[r], shares[mix * TILE + r])
            total[r] = larger(total[r], splat(1))  # which it is, but for the padding

    cdef void densities(self, real* out, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t v, r, rows, j = 0, step = self.step
        cdef vec logs[TILE]
        cdef vec total[TILE]
        while j < n:
            rows = min(n - j, TILE)
            self.take_tile(first + j, rows)
            for v in range(step):
                if self.n_mix == 1:
                    self.component(logs, 0, v)
                else:
                    self.mixture(logs, total, v)
                    for r in range(rows):
                        logs[r] = add(logs[r], lane_logs(total[r]))
                for r in range(rows):
                    (<vec*>out)[(j + r) * step + v] = logs[r]
            j += TILE

    cdef inline bint is_plain(self) noexcept nogil:
        """Return whether a state's density is a product over the columns, and none has a gap."""
        return self.n_mix == 1 and not (self.full or self.gaps or self.allowed)

    cdef make_room(self, Py_ssize_t chunk):
        if chunk > self.chunk:
            self.lane_values = <vec*>self.take(chunk * self.d, sizeof(vec))
        Emissions.make_room(self, chunk)

    cdef inline const vec* take_lanes(self, const int64_t* firsts, Py_ssize_t n) noexcept nogil:
        cdef const real* rows[LANES]
        cdef Py_ssize_t lane
        for lane in range(LANES):
            rows[lane] = self.values + firsts[lane] * self.d
        to_lanes(self.lane_values, rows, n * self.d)
        return self.lane_values

    cdef void lane_scores(self, vec* out, const int64_t* firsts, Py_ssize_t n) noexcept nogil:
        if not self.is_plain():
            Emissions.lane_scores(self, out, firsts, n)
            return
        cdef Py_ssize_t b, i, t, stride, k = self.k, d = self.d
        cdef vec* sums
        cdef const vec* x = self.take_lanes(firsts, n)
        cdef vec mean, factor, z, constant
        for b in range(k):
            constant = splat(self.given[2][b])
            for i in range(d):
                mean = splat(self.given[0][i * k + b])
                factor = splat(self.given[1][i * k + b] * sqrt(0.5))
                sums, stride = out + b if i else &constant, k if i else 0
                for t in range(n):
                    z = mul(sub(x[t * d + i], mean), factor)
                    out[t * k + b] = sub(sums[t * stride], mul(z, z))

    cdef void lane_count(self, real* counts, const vec* gamma, const int64_t* firsts,
                         Py_ssize_t n) noexcept nogil:
        if not self.is_plain():
            Emissions.lane_count(self, counts, gamma, firsts, n)
            return
        cdef Py_ssize_t b, i, t, k = self.k, d = self.d, width = self.width
        cdef const vec* x = self.take_lanes(firsts, n)
        cdef vec mean, delta, weighted, mass, first, second
        for b in range(k):
            for i in range(d):
                mean = splat(self.given[0][i * k + b])
                mass = first = second = splat(0)
                for t in range(n):
                    delta = sub(x[t * d + i], mean)
                    weighted = mul(gamma[t * k + b], delta)
                    mass, first = add(mass, gamma[t * k + b]), add(first, weighted)
                    second = add(second, mul(weighted, delta))
                counts[b] += 0 if i else sum_lanes(mass)
                counts[(1 + i) * width + b] += sum_lanes(first)
                counts[(1 + d + i) * width + b] += sum_lanes(second)

    cdef void count_gaps(self, vec* counts, vec* gamma, Py_ssize_t mix,
                         Py_ssize_t v) noexcept nogil:
        """Fill the tile's gaps, and add what they alone add to the counts."""
        cdef Py_ssize_t r, a, b, n, at, d = self.d, step = self.step
        for r in range(TILE):
            n = self.find_gaps(r)
            if n == d:
                gamma[r] = splat(0)
            elif n and self.full:
                self.impute(self.factors + mix * self.n_factors * step + v, r, n)
                for a in range(n):
                    for b in range(a + 1):
                        at = (1 + d + lower(self.missing[a], self.missing[b])) * step
                        counts[at] = mul_add(gamma[r], self.covariance[a * n + b], counts[at])
            else:
                for a in range(n):
                    at = (1 + 2 * d + self.missing[a]) * step
                    counts[at] = add(counts[at], gamma[r])

    cdef void count_component(self, vec* counts, vec* gamma, Py_ssize_t mix,
                              Py_ssize_t v) noexcept nogil:
        cdef Py_ssize_t i, j, r, step = self.step
        cdef const vec* delta = self.delta
        cdef vec* second = counts + (1 + self.d) * step
        cdef vec weighted[TILE]
        cdef vec total
        self.deviate(mix, v)
        if self.gaps:
            self.count_gaps(counts, gamma, mix, v)
        for r in range(TILE):
            counts[0] = add(counts[0], gamma[r])
        for i in range(self.d):
            total = splat(0)
            for r in range(TILE):
                weighted[r] = mul(gamma[r], delta[i * TILE + r])
                total = add(total, weighted[r])
            counts[(1 + i) * step] = add(counts[(1 + i) * step], total)
            for j in range(0 if self.full else i, i + 1):
                total = second[0]
                for r in range(TILE):
                    total = mul_add(weighted[r], delta[j * TILE + r], total)
                second[0] = total
                second += step

    cdef void count(self, real* counts, const real* posteriors, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t v, r, mix, rows, j = 0, step = self.step
        cdef vec gamma[TILE]
        cdef vec top[TILE]
        cdef vec total[TILE]
        while j < n:
            rows = min(n - j, TILE)
            self.take_tile(first + j, rows)
            for v in range(step):
                if self.n_mix > 1:
                    self.mixture(top, total, v)
                for mix in range(self.n_mix):
                    for r in range(TILE):
                        gamma[r] = (<vec*>posteriors)[(j + r) * step + v] if r < rows else splat(0)
                        if self.n_mix > 1:
                            gamma[r] = mul(gamma[r], divide(self.shares[mix * TILE + r], total[r]))
                    self.count_component(<vec*>counts + mix * self.per_mix * step + v, gamma,
                                         mix, v)
            j += TILE
