"""What the online solvers need to know of each batch, to size a step without taking it.

For residuals d_j, a batch changes the counts of attribute f by Σ_j x_jf d_j, and

    ‖Δ‖² ≈ Σ_j load_j ‖d_j‖² + Σ_{repeated f} ‖Σ_j x_jf d_j‖².

Rows that the batch has REPEATED times or more are listed and summed exactly. The others add x² to
their position's load, as if uncorrelated, which errs by a factor of two at most. A pair counts
where its label is gold, since that label holds half or more of ‖d_j‖².
"""

cdef enum:
    REPEATED = 3


cdef class Batches(Scratch):
    def __init__(self, Design design, bounds, gold, double gain, Py_ssize_t frequent_rows,
                 Py_ssize_t frequent_pairs):
        cdef Py_ssize_t batch, n = design.n_positions, n_entries = design.rows.starts[n]
        self.design, self.count, self.gain = design, len(bounds) - 1, gain
        self.frequent_rows, self.frequent_pairs = frequent_rows, frequent_pairs
        self.bounds = <int64_t*>self.hold(bounds, sizeof(int64_t))
        self.tables.starts = <int64_t*>self.zeros(self.count + 1, sizeof(int64_t))
        self.tables.targets = <int32_t*>self.take(self.count + design.edges.starts[n],
                                                  sizeof(int32_t))
        self.groups = <int64_t*>self.zeros(self.count + 1, sizeof(int64_t))
        self.repeats.starts = <int64_t*>self.take(n_entries // REPEATED + 1, sizeof(int64_t))
        self.repeats.starts[0] = 0
        self.repeats.targets = <int32_t*>self.take(n_entries, sizeof(int32_t))
        if design.rows.values:
            self.repeats.values = <double*>self.take(n_entries, sizeof(double))
        self.loads = <float*>self.zeros(n, sizeof(float))

        cdef Scratch passing = Scratch()
        cdef const int32_t* labels = <int32_t*>passing.hold(gold, sizeof(int32_t))
        cdef Py_ssize_t n_rows = design.places.n_rows
        cdef int32_t* tally = <int32_t*>passing.zeros(max(n_rows, design.places.n_pairs),
                                                      sizeof(int32_t))
        cdef int64_t* cursor = <int64_t*>passing.take(n_rows, sizeof(int64_t))
        with nogil:
            for batch in range(self.count):
                self.longest = max(self.longest, design.offsets[self.bounds[batch + 1]]
                                   - design.offsets[self.bounds[batch]])
                self.group_rows(batch, tally, cursor)
                self.weigh_pairs(batch, labels, tally)
            self.list_tables(tally)

    @property
    def n_tables(self):
        """How many tables the batches touch, summed over batches."""
        return self.tables.starts[self.count]

    cdef void list_tables(self, int32_t* seen_in) noexcept nogil:
        cdef Entries edges = self.design.edges
        cdef const int64_t* offsets = self.design.offsets
        cdef Py_ssize_t batch, e, at = 0
        for batch in range(self.count):
            self.tables.targets[at] = 0
            at += 1
            for e in range(edges.starts[offsets[self.bounds[batch]]],
                           edges.starts[offsets[self.bounds[batch + 1]]]):
                if seen_in[edges.targets[e]] != batch + 1:
                    seen_in[edges.targets[e]] = <int32_t>batch + 1
                    self.tables.targets[at] = edges.targets[e]
                    at += 1
            self.tables.starts[batch + 1] = at

    cdef void group_rows(self, Py_ssize_t batch, int32_t* tally, int64_t* cursor) noexcept nogil:
        cdef Entries rows = self.design.rows, repeats = self.repeats
        cdef Py_ssize_t low = self.design.offsets[self.bounds[batch]]
        cdef Py_ssize_t high = self.design.offsets[self.bounds[batch + 1]]
        cdef Py_ssize_t j, e, row, group = self.groups[batch]
        cdef double value, load
        for e in range(rows.starts[low], rows.starts[high]):
            tally[rows.targets[e]] += 1
        for j in range(low, high):
            load = 0
            for e in range(rows.starts[j], rows.starts[j + 1]):
                row, value = rows.targets[e], rows.values[e] if rows.values else 1
                if tally[row] >= REPEATED:  # its first occurrence opens its group
                    cursor[row] = repeats.starts[group]
                    group += 1
                    repeats.starts[group] = cursor[row] + tally[row]
                    tally[row] = -1
                if tally[row] < 0:
                    repeats.targets[cursor[row]] = <int32_t>(j - low)
                    if rows.values:
                        repeats.values[cursor[row]] = value
                    cursor[row] += 1
                else:
                    load += value * value * (self.gain if row < self.frequent_rows else 1)
            self.loads[j] = <float>load
        for e in range(rows.starts[low], rows.starts[high]):
            tally[rows.targets[e]] = 0
        self.groups[batch + 1] = group

    cdef void weigh_pairs(self, Py_ssize_t batch, const int32_t* gold,
                          int32_t* tally) noexcept nogil:
        cdef Entries pairs = self.design.pairs
        cdef Py_ssize_t low = self.design.offsets[self.bounds[batch]]
        cdef Py_ssize_t high = self.design.offsets[self.bounds[batch + 1]]
        cdef Py_ssize_t j, e, pair
        cdef double square, load
        for e in range(pairs.starts[low], pairs.starts[high]):
            tally[pairs.targets[e]] += 1
        for j in range(low, high):
            load = 0
            for e in range(pairs.starts[j], pairs.starts[j + 1]):
                pair = pairs.targets[e]
                square = pairs.values[e] * pairs.values[e] if pairs.values else 1
                square *= (self.design.cells[e].label == gold[j]) * tally[pair]
                load += square * (self.gain if pair < self.frequent_pairs else 1)
            self.loads[j] += <float>(0.75 * load)
        for e in range(pairs.starts[low], pairs.starts[high]):
            tally[pairs.targets[e]] = 0
