"""Read tokens into columns of names, and run a template's lines on their integer ids."""

cimport cython
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastcrf._features.names cimport (Name, Names, append, ascii_of, is_exactly_str, is_plain_ascii,
                                      length_of, words_for)
from fastcrf._kernels.scratch cimport Scratch

import numpy as np

from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import MAX_NAME_BYTES

cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)

cdef enum:
    WAVE = 32  # tokens fetched together, since reading mostly waits for memory

cdef Py_ssize_t LONGEST = MAX_NAME_BYTES


cdef inline int add_text(Names names, PyObject* text) except -1:
    if is_exactly_str(text) and is_plain_ascii(text) and length_of(text) <= LONGEST:
        return append(names, NULL, 0, ascii_of(text), length_of(text))
    return add_other(names, <object>text)


cdef int add_other(Names names, text) except -1:
    if not isinstance(text, (str, bytes)):
        raise ValueError(f"a token's columns are strings, not {text!r:.40}")
    cdef bytes utf8 = str.encode(text, "utf-8", "surrogateescape") if isinstance(text, str) else (
        bytes(text))
    if len(utf8) > LONGEST:
        raise ValueError(f"a token is longer than {LONGEST:,} bytes")
    return append(names, NULL, 0, utf8, len(utf8))


def names_of(texts):
    cdef Names names = Names()
    for text in texts:
        add_text(names, <PyObject*>text)
    return names


@cython.final
cdef class Tokens:
    """The tokens of some sequences: a list of names for each of the ascending `columns`."""

    cdef readonly list names
    cdef tuple columns
    cdef Py_ssize_t width

    def __init__(self, tuple columns):
        self.columns, self.width = columns, 1 + max(columns, default=-1)
        self.names = [Names() for _ in columns]

    def read(self, list sequence, Py_ssize_t number):
        """Add the tokens of a sequence, which errors call by `number`, and return how many."""
        cdef Py_ssize_t i, j = 0, size = -1
        try:
            while j < len(sequence):
                if j % WAVE == 0:
                    prefetch_tokens(sequence, j, min(j + WAVE, len(sequence)), self.width)
                token = sequence[j]
                if self.width == 1 and isinstance(token, str):
                    add_text(<Names>self.names[0], <PyObject*>token)
                else:
                    if type(token) is not tuple and type(token) is not list:
                        token = columns_of(token)
                    if type(token) is list:  # it might be a sentence, nested once too often
                        if size >= 0 and size != len(token):
                            raise ValueError(f"the token has {len(token)} columns, and the one "
                                             f"before {size}; X is a list of lists of tokens")
                        size = len(token)
                    for i in range(len(self.columns)):
                        if PySequence_Fast_GET_SIZE(token) < self.width:
                            raise ValueError(f"the template reads column {self.width - 1}, counted "
                                             f"from 0, but the token is {token!r:.60}")
                        add_text(<Names>self.names[i],
                                 PySequence_Fast_GET_ITEM(token, self.columns[i]))
                j += 1
        except ValueError as error:
            raise BadPlace(number, j, str(error)) from None
        return j


cdef void prefetch_tokens(list sequence, Py_ssize_t low, Py_ssize_t high,
                          Py_ssize_t width) noexcept:
    cdef Py_ssize_t i, j
    for j in range(low, high):
        prefetch(PySequence_Fast_GET_ITEM(sequence, j))
    for j in range(low, high):
        token = sequence[j]
        if type(token) is tuple or type(token) is list:
            for i in range(min(PySequence_Fast_GET_SIZE(token), width)):
                prefetch(PySequence_Fast_GET_ITEM(token, i))
                prefetch(<char*>PySequence_Fast_GET_ITEM(token, i) + 56)  # where the characters are


cdef tuple columns_of(token):
    if isinstance(token, (str, bytes)):
        return (token,)
    if isinstance(token, (tuple, list, np.ndarray)) and getattr(token, "ndim", 1) == 1:
        return tuple(token)
    raise ValueError("with a template, a token is a string or a tuple of strings, "
                     f"not {type(token).__name__}")


ctypedef struct Part:  # of a line: at position j its text is the record texts[ids[j]]
    const uint64_t** texts
    const int32_t* ids


@cython.final
cdef class Expansion(Scratch):
    """Spells each line once for each distinct run of tokens that it reads, not once a position.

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

    def __init__(self, template, offsets, list token_ids, list counts, list views):
        cdef const int64_t* bounds = <int64_t*>self.hold(offsets, sizeof(int64_t))
        cdef Py_ssize_t i, row, count, left, right, n_sequences = len(offsets) - 1
        cdef Py_ssize_t reach = template.reach, n_cells = 1 + len(template.cells)
        cdef const int32_t* tokens
        self.n, self.n_lines, self.bits = bounds[n_sequences], len(template.line_keys), 4
        while 1 << self.bits < 2 * min(self.n, 1 << 16):
            self.bits += 1
        self.recent = <int32_t*>self.take(1 << self.bits, sizeof(int32_t))
        self.ids = <int32_t*>self.zeros(n_cells * self.n, sizeof(int32_t))
        self.earlier = <int32_t*>self.zeros((1 + len(template.keys)) * self.n, sizeof(int32_t))
        self.line_keys = <int32_t*>self.hold(template.line_keys, sizeof(int32_t))
        self.line_starts = <int32_t*>self.hold(template.line_starts, sizeof(int32_t))
        for i, (row, column) in enumerate(template.cells, 1):
            tokens, count = <int32_t*>self.hold(token_ids[column], sizeof(int32_t)), counts[column]
            shift(self.ids + i * self.n, tokens, bounds, n_sequences, row, count + reach)
        cdef const int32_t* keys = <int32_t*>self.hold(template.keys, sizeof(int32_t))
        count = len(template.keys)
        with nogil:
            for i in range(count):
                left, right = keys[2 * i], keys[2 * i + 1]
                self.match(self.earlier + (1 + i) * self.n, self.earlier + left * self.n,
                           self.ids + right * self.n)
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
        """Point each part at its view's records, which those of the padding follow."""
        cdef const uint64_t*** tables = <const uint64_t***>self.take(len(views), sizeof(void*))
        cdef Names names, padding = template.padding
        cdef Py_ssize_t i, view, cell, longest = 0
        self.owned += views + [padding]
        for i, names in enumerate(views):
            tables[i] = <const uint64_t**>self.take(names.count + padding.count, sizeof(void*))
            longest = max(longest, list_records(tables[i], names),
                          list_records(tables[i] + names.count, padding))
        self.worst = 2 + longest * template.most_parts
        self.parts = <Part*>self.take(len(template.parts), sizeof(Part))
        for i, (view, cell) in enumerate(template.parts):
            self.parts[i] = Part(tables[view], self.ids + cell * self.n)

    def spell(self):
        """The names of the new lines, position by position."""
        cdef Names names = Names()
        cdef int32_t* new = <int32_t*>self.take(self.n_lines + 1, sizeof(int32_t))
        cdef Py_ssize_t j, line, i, count
        with nogil:
            for j in range(self.n):
                count = 0
                for line in range(self.n_lines):
                    new[count] = <int32_t>line
                    count += self.earlier[self.line_keys[line] * self.n + j] == j
                for i in range(count):
                    if names.used + self.worst > names.room:
                        names.reserve(self.worst)
                    self.spell_line(names, new[i], j)
        return names

    cdef inline void spell_line(self, Names names, Py_ssize_t line, Py_ssize_t j) noexcept nogil:
        cdef uint64_t* record = names.words + names.used
        cdef char* out = <char*>(record + 1)
        cdef const uint64_t* text
        cdef Py_ssize_t part, word, last, size = 0
        for part in range(self.line_starts[line], self.line_starts[line + 1]):
            text = self.parts[part].texts[self.parts[part].ids[j]]
            # Whole words copy quickest, and most texts are two at most, which needs no branch.
            last = words_for((<Name*>text).size) - 2
            memcpy(out + size, text + 1, 8)
            memcpy(out + size + 8 * last, text + 1 + last, 8)
            for word in range(1, last):
                memcpy(out + size + 8 * word, text + 1 + word, 8)
            size += (<Name*>text).size
        memset(out + size, 0, 8)
        (<Name*>record)[0] = Name(<uint32_t>size, <int32_t>names.count)
        names.used += words_for(size)
        names.count += 1

    def attributes(self, const int32_t[::1] numbers):
        """Each position's attribute for each line, given the numbers of what `spell` gave."""
        attributes = np.empty(self.n * self.n_lines, np.int32)
        cdef int32_t* out = <int32_t*>self.hold(attributes, sizeof(int32_t))
        cdef Py_ssize_t j, line, source, used = 0, last = numbers.shape[0] - 1, width = self.n_lines
        with nogil:
            for j in range(self.n):
                for line in range(width):  # without a branch, which could not be predicted
                    source = self.earlier[self.line_keys[line] * self.n + j]
                    out[j * width + line] = numbers[min(used, last)]
                    out[j * width + line] = out[source * width + line]
                    used += source == j
        return attributes


cdef void shift(int32_t* out, const int32_t* tokens, const int64_t* bounds, Py_ssize_t n_sequences,
                Py_ssize_t row, Py_ssize_t middle) noexcept nogil:
    """The id of the token `row` places away. The padding's ids lie either side of `middle`."""
    cdef Py_ssize_t s, j, low, high
    for s in range(n_sequences):
        low, high = bounds[s], bounds[s + 1]
        for j in range(low, min(low - row, high)):
            out[j] = <int32_t>(middle + j + row - low)
        for j in range(max(low, low - row), min(high, high - row)):
            out[j] = tokens[j + row]
        for j in range(max(high - row, low), high):
            out[j] = <int32_t>(middle + j + row - high)


cdef Py_ssize_t list_records(const uint64_t** out, Names names) noexcept:
    """Write where each record starts, and return the words in the longest."""
    cdef Py_ssize_t i, n_words, at = 0, longest = 0
    for i in range(names.count):
        out[i] = names.words + at
        n_words = words_for((<Name*>out[i]).size)
        at, longest = at + n_words, max(longest, n_words)
    return longest
