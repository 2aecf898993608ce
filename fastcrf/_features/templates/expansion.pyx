"""Run a template's lines on the integer ids of tokens."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastcrf._features.names cimport Name, Names, Vocabulary, words_for
from fastcrf._kernels.scratch cimport Scratch

import numpy as np

cdef enum:
    FEW_POSITIONS = 48  # so few repeat little, and gain more from looking all lines up together


ctypedef struct Cell:
    int32_t row
    int32_t column
    int32_t is_absolute  # whether the row counts from 1 at the start, or from -1 at the end


ctypedef struct Part:  # of a line: at position j its text is the record texts[ids[j]]
    const uint64_t** texts
    const int32_t* ids


@cython.final
cdef class Expansion(Scratch):
    """A template applied to tokens. A line is spelled once for each distinct run of them.

    `CompiledTemplate` explains cells, keys, views and parts. For each key and position, `earlier`
    gives a position, no later, at which the key's cells hold the same tokens. Where that is the
    position itself, the line is new and is spelled; elsewhere its attribute is copied.
    """

    cdef Py_ssize_t n, n_lines, bits, worst
    cdef int32_t* ids      # (cells, n); cell 0 is constant
    cdef int32_t* earlier  # (keys, n)
    cdef int32_t* recent   # by hash, the last position seen
    cdef const int32_t* line_keys
    cdef const int32_t* line_starts
    cdef Part* parts

    def __init__(self, template, offsets, token_ids, list views):
        cdef const int64_t* bounds = <int64_t*>self.hold(offsets, sizeof(int64_t))
        cdef const int32_t* tokens = <int32_t*>self.hold(token_ids, sizeof(int32_t))
        cdef const Cell* cells = <Cell*>self.hold(template.cells, sizeof(int32_t))
        cdef const int32_t* keys = <int32_t*>self.hold(template.keys, sizeof(int32_t))
        cdef Py_ssize_t n_cells = len(template.cells), n_keys = len(template.keys)
        cdef Py_ssize_t i, n_sequences = len(offsets) - 1, reach = template.reach
        cdef Py_ssize_t n = bounds[n_sequences]
        cdef int32_t* out
        cdef const int32_t* ids
        self.n, self.n_lines, self.bits = n, template.n_lines, 4
        while 1 << self.bits < 2 * min(n, 1 << 16):
            self.bits += 1
        cdef Py_ssize_t n_ids = 2 * reach + max(n, 3)  # a lexicon has three marks
        self.recent = <int32_t*>self.take(max(1 << self.bits, n_ids), sizeof(int32_t))
        self.ids = <int32_t*>self.take((1 + n_cells) * n, sizeof(int32_t))
        self.earlier = <int32_t*>self.take((1 + n_keys) * n, sizeof(int32_t))
        self.line_keys = <int32_t*>self.hold(template.line_keys, sizeof(int32_t))
        self.line_starts = <int32_t*>self.hold(template.line_starts, sizeof(int32_t))
        with nogil:
            memset(self.ids, 0, n * sizeof(int32_t))
            memset(self.earlier, 0, n * sizeof(int32_t))
            for i in range(n_cells):
                fill_cell(self.ids + (1 + i) * n, tokens + cells[i].column * n, bounds,
                          n_sequences, cells[i], reach)
            for i in range(n_keys):
                out, ids = self.earlier + (1 + i) * n, self.ids + keys[2 * i + 1] * n
                if keys[2 * i]:
                    self.match(out, self.earlier + keys[2 * i] * n, ids)
                else:
                    find_first(out, ids, n, self.recent)
        self.index(template, views)

    cdef void match(self, int32_t* out, const int32_t* a, const int32_t* b) noexcept nogil:
        """Find where each pair (a, b) occurred before. A miss only costs a spelling."""
        cdef Py_ssize_t j, drop = 64 - self.bits
        cdef int32_t* slot
        cdef int32_t other, differs
        memset(self.recent, 0, sizeof(int32_t) << self.bits)
        for j in range(self.n):
            slot = self.recent + ((<uint64_t>a[j] << 24 ^ b[j]) * 0x9E3779B97F4A7C15ULL >> drop)
            other = slot[0]
            differs = -<int32_t>((a[other] ^ a[j] | b[other] ^ b[j]) != 0)
            out[j] = slot[0] = other + (differs & <int32_t>j - other)

    cdef index(self, template, list views):
        """Point each part at its view's records, which follow those of its padding."""
        cdef const uint64_t*** tables = <const uint64_t***>self.take(len(views), sizeof(void*))
        cdef const int32_t* parts = <int32_t*>self.hold(template.parts, sizeof(int32_t))
        cdef list paddings = template.paddings
        cdef Names names, padding
        cdef Py_ssize_t i, total = 0, longest = 0, n_parts = self.line_starts[self.n_lines]
        self.owned += [views, paddings]
        for i in range(len(views)):
            total += (<Names>views[i]).count + (<Names>paddings[i]).count
        cdef const uint64_t** records = <const uint64_t**>self.take(total, sizeof(void*))
        for i in range(len(views)):
            names, padding, tables[i] = <Names>views[i], <Names>paddings[i], records
            longest = max(longest, list_records(records, padding),
                          list_records(records + padding.count, names))
            records += padding.count + names.count
        self.worst = 2 + longest * <Py_ssize_t>template.most_parts
        self.parts = <Part*>self.take(n_parts, sizeof(Part))
        for i in range(n_parts):
            self.parts[i] = Part(tables[parts[2 * i]], self.ids + parts[2 * i + 1] * self.n)

    def learn(self, Vocabulary vocabulary) -> Ints:
        """Number each line's attribute at each position.

        New ones are added position by position.
        """
        cdef Names names = Names()
        cdef int32_t* new = <int32_t*>self.take(self.n_lines + 1, sizeof(int32_t))
        cdef Py_ssize_t j, line, i, count, source, used = 0, width = self.n_lines
        with nogil:
            for j in range(self.n):
                count = 0
                for line in range(width):
                    new[count] = <int32_t>line
                    count += self.earlier[self.line_keys[line] * self.n + j] == j
                for i in range(count):
                    self.spell(names, new[i], j)
        cdef int32_t* numbers = <int32_t*>self.hold(vocabulary.number(names, True), sizeof(int32_t))
        attributes = np.empty(self.n * width, np.int32)
        cdef int32_t* out = <int32_t*>self.hold(attributes, sizeof(int32_t))
        with nogil:
            for j in range(self.n):
                for line in range(width):  # without a branch, which could not be predicted
                    source = self.earlier[self.line_keys[line] * self.n + j]
                    out[j * width + line] = numbers[min(used, names.count - 1)]
                    out[j * width + line] = out[source * width + line]
                    used += source == j
        return attributes

    def look_up(self, Vocabulary vocabulary) -> Ints:
        """Number the attributes as `learn` does, but give new ones -1.

        This goes line by line, so that the branches repeat and are cheap.
        """
        cdef Names names = Names()
        cdef Py_ssize_t j, line, n = self.n, width = self.n_lines
        cdef int32_t* by_line = <int32_t*>self.take(n * width + 3 * (n + 1), sizeof(int32_t))
        attributes = np.empty(n * width, np.int32)
        cdef int32_t* out = <int32_t*>self.hold(attributes, sizeof(int32_t))
        with nogil:
            if n <= FEW_POSITIONS:
                names.reserve(2 * n * width)
                for line in range(width):
                    for j in range(n):
                        self.spell(names, line, j)
                vocabulary.look_up(names, by_line)
            else:
                self.look_up_new(vocabulary, names, by_line, by_line + n * width)
            for j in range(n):
                for line in range(width):
                    out[j * width + line] = by_line[line * n + j]
        return attributes

    cdef int look_up_new(self, Vocabulary vocabulary, Names names, int32_t* by_line,
                         int32_t* new) except -1 nogil:
        """Look up each line only where it is new. `new` is room for three lists of n + 1."""
        cdef Py_ssize_t j, line, count = 0, n = self.n
        cdef int32_t* rank = new + n + 1  # of a new position, among those
        cdef int32_t* numbers = rank + n + 1
        cdef const int32_t* earlier = NULL
        for line in range(self.n_lines):
            if earlier != self.earlier + self.line_keys[line] * n:
                earlier, count = self.earlier + self.line_keys[line] * n, 0
                for j in range(n):
                    new[count], rank[j] = <int32_t>j, <int32_t>count
                    count += earlier[j] == j
            names.used = names.count = 0
            for j in range(count):
                self.spell(names, line, new[j])
            vocabulary.look_up(names, numbers)
            for j in range(n):
                by_line[line * n + j] = numbers[rank[earlier[j]]]
        return 0

    cdef inline int spell(self, Names names, Py_ssize_t line, Py_ssize_t j) except -1 nogil:
        if names.used + self.worst > names.room:
            names.reserve(self.worst)
        cdef uint64_t* record = names.words + names.used
        cdef char* out = <char*>(record + 1)
        cdef const uint64_t* text
        cdef const Part* part = self.parts + self.line_starts[line]
        cdef const Part* stop = self.parts + self.line_starts[line + 1]
        cdef Py_ssize_t word, last, length, size = 0
        while part < stop:
            text = part.texts[part.ids[j]]
            length = (<Name*>text).size
            # Whole words copy quickest, and most texts are two at most, which needs no branch.
            last = words_for(length) - 2
            memcpy(out + size, text + 1, 8)
            memcpy(out + size + 8 * last, text + 1 + last, 8)
            for word in range(1, last):
                memcpy(out + size + 8 * word, text + 1 + word, 8)
            size += length
            part += 1
        memset(out + size, 0, 8)
        (<Name*>record)[0] = Name(<uint32_t>size, <int32_t>names.count)
        names.used += words_for(size)
        names.count += 1
        return 0


cdef void find_first(int32_t* out, const int32_t* ids, Py_ssize_t n, int32_t* first) noexcept nogil:
    """Find where each id first occurs. One cell needs no hash, as `first` has room for all ids."""
    cdef Py_ssize_t j
    for j in range(n - 1, -1, -1):
        first[ids[j]] = <int32_t>j
    for j in range(n):
        out[j] = first[ids[j]]


cdef inline int32_t id_at(const int32_t* tokens, Py_ssize_t at, Py_ssize_t low, Py_ssize_t high,
                          Py_ssize_t reach) noexcept nogil:
    """Return the id of the token or padding at position `at` of the sequence low to high.

    Ids count the padding before, the padding after, then the tokens. Each padding has `reach` ids.
    """
    if at < low:
        return <int32_t>max(reach + at - low, 0)
    if at >= high:
        return <int32_t>(reach + min(at - high, reach - 1))
    return <int32_t>(2 * reach + tokens[at])


cdef void fill_cell(int32_t* out, const int32_t* tokens, const int64_t* bounds,
                    Py_ssize_t n_sequences, Cell cell, Py_ssize_t reach) noexcept nogil:
    cdef Py_ssize_t s, j, low, high, row = cell.row, n = bounds[n_sequences]
    for j in range(max(-row, 0), min(n - row, n)):  # as if all were one sequence
        out[j] = <int32_t>(2 * reach) + tokens[j + row]
    for s in range(n_sequences):
        low, high = bounds[s], bounds[s + 1]
        if cell.is_absolute:
            for j in range(low, high):
                out[j] = id_at(tokens, high + row if row < 0 else low + row - 1, low, high, reach)
        elif row < 0:
            for j in range(low, min(low - row, high)):
                out[j] = id_at(tokens, j + row, low, high, reach)
        else:
            for j in range(max(high - row, low), high):
                out[j] = id_at(tokens, j + row, low, high, reach)


cdef Py_ssize_t list_records(const uint64_t** out, Names names) noexcept:
    """Write where each record starts, and return the words in the longest."""
    cdef Py_ssize_t i, n_words, at = 0, longest = 0
    for i in range(names.count):
        out[i] = names.words + at
        n_words = words_for((<Name*>out[i]).size)
        at, longest = at + n_words, max(longest, n_words)
    return longest
