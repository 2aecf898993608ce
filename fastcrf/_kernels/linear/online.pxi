# Solvers that step after each batch, a short run of segments. Each batch keeps duals: the residuals
# r = μ − observed under some marginals μ. With p the model's marginals and d = p − μ, a step is
#     r ← r + γ d        w_f ← w_f − γ rate_f Δ_f,    Δ_f = Σ_j x_jf d_j
#     γ = H / (H + damping Σ_f rate_f ‖Δ_f‖²),    H = Σ |d| max(|d| / ((p + μ) / 2), log μ / p)
# H stands for the curvature of the entropy along d, so that γ is a Newton step on the dual. Its
# logarithm lengthens the step where the model has become certain, and the duals lag far behind.
# Stochastic gradient descent is the same with duals that stay 0.
#
# A weight that L1 holds at 0 does not answer a step, so the sum in γ leaves out those that lie
# within their threshold, and would still do so after half of a whole step.
#
# Needs linear/segments.pxi.

cdef enum:
    # The sketch adds up the steps of all weights in this many rows and pairs.
    SKETCHED_ROWS = 64
    SKETCHED_PAIRS = 1024


@cython.final
cdef class OnlineSteps(SegmentResiduals):
    cdef const int64_t* bounds  # batch i is the segments from bounds[i] to bounds[i + 1]
    cdef Entries tables         # per batch, the transition tables that it touches
    cdef real* duals            # a padded row per position; NULL if they stay 0
    cdef real* table_duals      # per entry of `tables`
    cdef double* distances      # per batch, H at its last visit
    cdef real* last_direction   # per batch, a vector that sketches d at its last visit
    cdef double* damping        # per batch, the factor that shortens its steps
    cdef profile rates
    cdef profile roots          # ±√rate
    cdef real* marginals
    cdef real* direction        # d
    cdef real* sketched
    cdef real* squares          # per position of the batch, ‖d‖²
    cdef double own_terms, cross_terms  # of the sketch's squared norm

    def __init__(self, Design design, weights, gold, sample_weights, batches, rates):
        SegmentResiduals.__init__(self, design, weights, gold, sample_weights, batches)
        self.bounds = <int64_t*>self.hold(batches.bounds, sizeof(int64_t))
        self.tables.starts = <int64_t*>self.hold(batches.table_starts, sizeof(int64_t))
        self.tables.targets = <int32_t*>self.hold(batches.tables, sizeof(int32_t))
        self.duals = <real*>self.hold(batches.duals, sizeof(real))
        self.table_duals = <real*>self.hold(batches.table_duals, sizeof(real))
        self.distances = <double*>self.hold(batches.distances, sizeof(double))
        self.last_direction = <real*>self.hold(batches.last_direction, sizeof(real))
        self.damping = <double*>self.hold(batches.damping, sizeof(double))
        self.rates, self.roots = self.profile_of(rates.steps), self.profile_of(rates.roots)
        self.thresholds = self.profile_of(rates.thresholds)
        self.marginals = <real*>self.take(batches.longest * self.width, sizeof(real))
        self.direction = <real*>self.take(batches.longest * self.width, sizeof(real))
        self.sketched = <real*>self.take(SKETCHED_ROWS * self.width + SKETCHED_PAIRS, sizeof(real))
        self.own_dense = <real*>self.hold(batches.dense, sizeof(real))
        self.squares = <real*>self.take(batches.longest, sizeof(real))

    cdef profile profile_of(self, numbers):
        return profile(<real*>self.hold(numbers, sizeof(real)),
                       0 if numbers is None else len(numbers) - 1)

    def step(self, const int64_t[::1] order, double share):
        """Step on these batches, with this share of their sample weights."""
        cdef Py_ssize_t i, batch
        cdef double distance
        cdef real gamma
        with nogil:
            mode = flush_subnormals()
            for i in range(order.shape[0]):
                batch = order[i]
                self.distances[batch] = distance = self.find_direction(batch, share)
                gamma = 0
                if distance > 0:
                    gamma = distance / (distance + self.damp(batch) * self.response(batch))
                self.move_duals(batch, gamma)
                self.move_weights(batch, gamma)
            restore_subnormals(mode)

    def adopt(self, const int64_t[::1] order, double share):
        """Set these batches' duals to their residuals, and leave the weights."""
        cdef Py_ssize_t i
        with nogil:
            mode = flush_subnormals()
            for i in range(order.shape[0]):
                self.find_direction(order[i], share)
                self.move_duals(order[i], 1)
                self.move_weights(order[i], 0)
            restore_subnormals(mode)

    def replay(self, const int64_t[::1] order):
        """Move the weights as they would have moved while these batches' duals grew from 0."""
        cdef Py_ssize_t i, batch, low, high, width = self.width
        with nogil:
            mode = flush_subnormals()
            for i in range(order.shape[0]):
                batch = order[i]
                low, high = self.start_of(batch), self.start_of(batch + 1)
                memcpy(self.direction, self.duals + low * width,
                       (high - low) * width * sizeof(real))
                self.add_table_duals(batch, 1)
                self.add_dense(self.change, self.direction, low, high, False)
                self.move_weights(batch, 1)
            restore_subnormals(mode)

    cdef inline Py_ssize_t start_of(self, Py_ssize_t batch) noexcept nogil:
        return self.design.offsets[self.bounds[batch]]

    cdef void add_table_duals(self, Py_ssize_t batch, real sign) noexcept nogil:
        cdef Py_ssize_t i, size = self.k * self.width
        for i in range(self.tables.starts[batch], self.tables.starts[batch + 1]):
            add_scaled(self.change + self.tables.targets[i] * size, sign,
                       self.table_duals + i * size, size)

    cdef double find_direction(self, Py_ssize_t batch, double share) noexcept nogil:
        """Fill `direction`, and `change` with Δ of the tables and dense rows. Returns H."""
        cdef const int64_t* offsets = self.design.offsets
        cdef Py_ssize_t at, end, s = self.bounds[batch], stop = self.bounds[batch + 1]
        cdef Py_ssize_t width = self.width, low = offsets[s], m = offsets[stop] - low
        self.prepare()
        while s < stop:
            end, at = block_end(offsets, s, stop), (offsets[s] - low) * width
            self.compare(s, end, share, self.marginals + at, self.direction + at)
            s = end
        if self.duals:
            self.add_table_duals(batch, -1)
        cdef double distance = self.subtract_marginals(low, m)
        self.add_dense(self.change, self.direction, low, low + m, False)
        return distance

    cdef double subtract_marginals(self, Py_ssize_t low, Py_ssize_t m) noexcept nogil:
        """Turn minus the observed counts in `direction` into d, fill `squares`, and return H.

        A run of labels that change together is one choice, which H would count once per position.
        So it is multiplied by 1 − r², where r is the correlation of neighbouring rows of d.
        """
        cdef size_t v, n = vectors(self.width)
        cdef const vec* duals = <vec*>(self.duals + low * self.width) if self.duals else NULL
        cdef const vec* marginals = <vec*>self.marginals
        cdef vec* direction = <vec*>self.direction
        cdef vec d, p, mu, logs, squares, total = splat(0), products = splat(0)
        cdef real all_squares = 0
        cdef Py_ssize_t j
        for j in range(m):
            squares = splat(0)
            for v in range(j * n, (j + 1) * n):
                p, mu = marginals[v], sub(duals[v] if duals else splat(0), direction[v])
                direction[v] = d = sub(p, mu)
                p, mu = add(p, splat(1e-30)), add(magnitude(mu), splat(1e-30))
                # The exponents alone give a lower bound on log μ / p, which is exact enough.
                logs = mul(sub(sub(from_exponent(mu), from_exponent(p)), splat(1)), splat(0.69))
                total = mul_add(magnitude(d),
                                larger(divide(magnitude(add(d, d)), add(p, mu)), logs), total)
                squares = mul_add(d, d, squares)
                if j:
                    products = mul_add(d, direction[v - n], products)
            self.squares[j] = sum_lanes(squares)
            all_squares += self.squares[j]
        cdef double r = sum_lanes(products) / all_squares if duals and all_squares > 0 else 0
        return sum_lanes(total) * max(1 - r * r, 1.0 / m)

    cdef double damp(self, Py_ssize_t batch) noexcept nogil:
        """Revise and return the damping. It grows while each d undoes the one before."""
        if not self.duals:
            return 1
        cdef Py_ssize_t m = self.start_of(batch + 1) - self.start_of(batch)
        cdef vec* last = <vec*>self.last_direction + batch
        cdef vec sign, sketch = splat(0)
        cdef size_t v
        for v in range(vectors(m * self.width)):
            sign = splat(<int>(v * v * 40503 >> 14 & 2) - 1)  # as good as random
            sketch = mul_add(sign, (<vec*>self.direction)[v], sketch)
        cdef double agreement, size = sum_lanes(mul_add(sketch, sketch, mul(last[0], last[0])))
        if size > 0:
            agreement = 2 * sum_lanes(mul(sketch, last[0])) / size
            self.damping[batch] = min(max(self.damping[batch] * exp(-0.3 * agreement), 1), 8)
        last[0] = sketch
        return self.damping[batch]

    cdef double response(self, Py_ssize_t batch) noexcept nogil:
        """Σ_f rate_f ‖Δ_f‖²: exact for the tables and dense rows, and sketched for the rest.

        The sketch takes the positions whose ‖d‖² is over half the mean, and lets them stand
        for all.
        """
        cdef Py_ssize_t i, j, k = self.k, width = self.width
        cdef Py_ssize_t low = self.start_of(batch), m = self.start_of(batch + 1) - low
        cdef double total = self.response_of_rows(self.design.places.dense_row, self.n_dense)
        for i in range(self.tables.starts[batch], self.tables.starts[batch + 1]):
            total += self.response_of_rows(self.tables.targets[i] * k, k)
        cdef double all_squares = 0, taken = 0
        for j in range(m):
            all_squares += self.squares[j]
        clear(self.sketched, SKETCHED_ROWS * width + SKETCHED_PAIRS)
        self.own_terms = self.cross_terms = 0
        for j in range(m):
            if 2 * m * self.squares[j] > all_squares:
                taken += self.squares[j]
                self.sketch_rows(low + j, <vec*>(self.direction + j * width))
                self.sketch_pairs(low + j, self.direction + j * width)
        # Two weights that share a place in the sketch may cancel by chance, and that must not
        # let a step run away.
        cdef double sketched = max(self.own_terms + 2 * self.cross_terms, self.own_terms / 2)
        return total + sketched * all_squares / taken if taken else total

    cdef inline double response_of_rows(self, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t row, width = self.width
        cdef vec d, total = splat(0)
        cdef size_t v
        for row in range(first, first + n):
            for v in range(vectors(width)):
                d = keep((<vec*>(self.change + row * width))[v],
                         pattern_at(self.pattern, row, v * LANES))
                d = mul(d, splat(self.roots.of[row]))
                total = mul_add(d, d, total)
        return sum_lanes(total)

    cdef inline void sketch_rows(self, Py_ssize_t j, const vec* d) noexcept nogil:
        cdef selection rows = entries_at(self.design.rows, j, 0)
        cdef Py_ssize_t e, row, width = self.width
        cdef vec term, weight, reach, own = splat(0), cross = splat(0)
        cdef vec* out
        cdef real root
        cdef size_t v
        for e in range(rows.n):
            row = rows.rows[e]
            root = self.roots.of[row]
            out = <vec*>(self.sketched + (row & (SKETCHED_ROWS - 1)) * width)
            for v in range(vectors(width)):
                term = keep(mul(d[v], splat(root * value_of(rows, e))),
                            pattern_at(self.pattern, row, v * LANES))
                if self.thresholds.of:
                    weight = (<vec*>(self.weights + row * width))[v]
                    reach = larger(magnitude(weight),
                                   magnitude(mul_add(term, splat(-root / 2), weight)))
                    term = if_above(reach, splat(self.thresholds.of[row]), term, splat(0))
                own, cross = mul_add(term, term, own), mul_add(term, out[v], cross)
                out[v] = add(out[v], term)
        self.own_terms += sum_lanes(own)
        self.cross_terms += sum_lanes(cross)

    cdef inline void sketch_pairs(self, Py_ssize_t j, const real* d) noexcept nogil:
        cdef Entries pairs = self.design.pairs
        cdef const Cell* cells = self.design.cells
        cdef const real* weights = self.weights + self.pairs_at
        cdef real* out = self.sketched + SKETCHED_ROWS * self.width
        cdef profile roots = of_pairs(self.roots, self.design.places.n_rows)
        cdef profile thresholds = of_pairs(self.thresholds, self.design.places.n_rows)
        cdef Py_ssize_t e, pair
        cdef real root, term, reach, own = 0, cross = 0
        for e in range(pairs.starts[j], pairs.starts[j + 1]):
            pair = pairs.targets[e]
            root = profile_at(roots, pair)
            term = root * d[cells[e].label] * (<real>pairs.values[e] if pairs.values else 1)
            if thresholds.of:
                reach = max(fabs(weights[pair]), fabs(weights[pair] - root * term / 2))
                term *= <int>(reach > profile_at(thresholds, pair))
            own += term * term
            cross += term * out[pair & (SKETCHED_PAIRS - 1)]
            out[pair & (SKETCHED_PAIRS - 1)] += term
        self.own_terms += own
        self.cross_terms += cross

    cdef void move_duals(self, Py_ssize_t batch, real gamma) noexcept nogil:
        cdef Py_ssize_t i, low = self.start_of(batch), size = self.k * self.width
        if not self.duals:
            return
        add_scaled(self.duals + low * self.width, gamma, self.direction,
                   (self.start_of(batch + 1) - low) * self.width)
        for i in range(self.tables.starts[batch], self.tables.starts[batch + 1]):
            add_scaled(self.table_duals + i * size, gamma,
                       self.change + self.tables.targets[i] * size, size)

    cdef void move_weights(self, Py_ssize_t batch, real gamma) noexcept nogil:
        """This uses up `direction` and `change`."""
        cdef Py_ssize_t i, low = self.start_of(batch), high = self.start_of(batch + 1)
        for i in range(self.tables.starts[batch], self.tables.starts[batch + 1]):
            self.move_rows(self.tables.targets[i] * self.k, self.k, gamma)
        self.move_rows(self.design.places.dense_row, self.n_dense, gamma)
        if gamma:
            scale(self.direction, -gamma, (high - low) * self.width)
            self.add_sparse(self.weights, self.direction, low, high, self.pattern, self.rates,
                            False)

    cdef inline void move_rows(self, Py_ssize_t first, Py_ssize_t n, real gamma) noexcept nogil:
        cdef Py_ssize_t row, width = self.width
        cdef vec* weights
        cdef vec* change
        cdef vec step
        cdef size_t v
        for row in range(first, first + n):
            weights, change = <vec*>(self.weights + row * width), <vec*>(self.change + row * width)
            step = splat(-gamma * self.rates.of[row])
            for v in range(vectors(width)):
                change[v] = keep(change[v], pattern_at(self.pattern, row, v * LANES))
                weights[v] = mul_add(step, change[v], weights[v])
                change[v] = splat(0)
