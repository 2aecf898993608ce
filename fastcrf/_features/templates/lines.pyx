"""Find the attributes that a template's lines give, from the word types that their macros read."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastcrf._features.names cimport Name, Names, Vocabulary, list_places, words_for
from fastcrf._features.templates.word_types cimport WordTypes
from fastcrf._kernels.scratch cimport Scratch

import numpy as np

cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)

cdef enum:
    RUN = 256             # positions that are done together, a line at a time
    KEY_MACROS = 3        # A line with more macros than this is spelled every time.
    FIRST_BITS = 4        # A line begins with 2^4 memos,
    MOST_BITS = 16        # and may grow to 2^16,
    MOST_MEMOS = 1 << 19  # while all lines together have no more than these, which are 8 MB.

cdef int32_t ONE = 1  # the type and the spelling that a literal has everywhere


ctypedef struct Part:  # a literal or a macro
    const uint64_t* words     # records of texts
    const int32_t* spellings  # for each type, the word at which its text's bytes begin
    const int32_t* types      # at each position
    Py_ssize_t stride         # of the spellings
    Py_ssize_t mask           # of the positions; 0 for a literal

ctypedef struct Macro:
    Part* part
    Py_ssize_t column, cell, view
    Py_ssize_t slot  # of the view, among those that the column keeps

ctypedef struct Memo:  # the attribute that a line gave when its macros had these spellings
    int32_t one, two, three
    int32_t attribute  # or, while that is looked up, -2 less the index of its `Miss`

ctypedef struct Line:
    Part* parts
    Macro* macros
    Py_ssize_t n_parts, n_macros
    Memo* memos  # 2^bits of them, or NULL
    Py_ssize_t bits, n_misses

ctypedef struct Miss:  # a line at a position of a run, which no memo knew
    int32_t line, position
    Memo* memo  # which waits for its attribute; NULL if the line has none

ctypedef struct Repeat:  # an entry of a run that has the same attribute as an earlier miss
    int32_t entry, miss


cdef inline int32_t spelling_at(const Part* part, Py_ssize_t j) noexcept nogil:
    return part.spellings[part.types[j & part.mask] * part.stride]


cdef inline int32_t place_of(Memo key, Py_ssize_t bits) noexcept nogil:
    """Hash a memo's spellings to its place in a table."""
    return <int32_t>((key.one * 0x9E3779B97F4A7C15ULL + key.two * 0xD6E8FEB86659FD93ULL
                      + key.three * 0xC2B2AE3D27D4EB4FULL) >> 64 - bits)


@cython.final
cdef class Lines(Scratch):
    """Some lines of a template, for one vocabulary. One thread may use it at a time.

    Spelling a name and looking it up is slow. So each line has a table of memos, in which the
    spellings of its macros have one place, and the latest to come stays there. A memo's key is
    exact, so the table changes only the time. It grows as the line misses, and so a line with few
    attributes keeps to a few cache lines.
    """

    cdef Vocabulary vocabulary
    cdef bint adds
    cdef list columns  # the `WordTypes` of each
    cdef Names literals, names
    cdef Line* lines
    cdef Macro* macros  # of all lines, end to end
    cdef Py_ssize_t n_lines, n_macros, n_memos, most_parts, longest_literal
    cdef Py_ssize_t worst  # the most words that a name can have
    cdef Miss* misses      # these four have room for each entry of a run
    cdef Repeat* repeats
    cdef int32_t* order    # of the misses, as they are looked up
    cdef int32_t* numbers  # their attributes, in that order
    cdef Py_ssize_t n_misses, n_repeats

    def __init__(self, list lines, list columns, Vocabulary vocabulary not None, bint adds):
        """A line is a list of bytes and of `Read`. New attributes get -1, unless it `adds`."""
        cdef Py_ssize_t i, at = 0, n_parts = sum([len(own) for own in lines])
        cdef Part* part = <Part*>self.take(n_parts, sizeof(Part))
        self.vocabulary, self.adds, self.columns = vocabulary, adds, columns
        self.literals = Names.of([own for line in lines for own in line if type(own) is bytes])
        self.lines = <Line*>self.zeros(len(lines), sizeof(Line))
        self.macros = <Macro*>self.take(n_parts, sizeof(Macro))
        self.n_lines, self.names = len(lines), Names()
        self.misses = <Miss*>self.take(RUN * self.n_lines, sizeof(Miss))
        self.repeats = <Repeat*>self.take(RUN * self.n_lines, sizeof(Repeat))
        self.order = <int32_t*>self.take(2 * RUN * self.n_lines, sizeof(int32_t))
        self.numbers = self.order + RUN * self.n_lines
        for i in range(self.n_lines):
            self.lines[i] = Line(part, self.macros + self.n_macros, len(lines[i]), 0, NULL, 0, 0)
            self.most_parts = max(self.most_parts, len(lines[i]))
            for own in lines[i]:
                if type(own) is bytes:
                    part[0] = Part(self.literals.words + at, &ONE, &ONE, 0, 0)
                    at += words_for(len(own))
                    self.longest_literal = max(self.longest_literal, words_for(len(own)))
                else:
                    kept = (<WordTypes>columns[own.column]).kept
                    slot = kept.index(own.view) if own.view in kept else -1
                    self.macros[self.n_macros] = Macro(part, own.column, own.cell, own.view, slot)
                    self.n_macros += 1
                    self.lines[i].n_macros += 1
                part += 1

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.n_lines):
            PyMem_RawFree(self.lines[i].memos)

    def attributes(self, list types, Py_ssize_t n) -> Ints:
        """Number each line's attribute at each of n positions, as a flat array.

        `types` has what `WordTypes.read` gave for each column, which must keep the lines' views.
        """
        cdef Scratch call = Scratch()
        cdef const int32_t** cells = <const int32_t**>call.take(len(types), sizeof(void*))
        cdef Py_ssize_t i, first = 0
        cdef WordTypes own
        cdef Macro macro
        for i in range(len(types)):
            cells[i] = <int32_t*>call.hold(types[i], sizeof(int32_t))
        for macro in self.macros[:self.n_macros]:  # the texts may have moved as they grew
            own = self.columns[macro.column]
            macro.part[0] = Part(own.texts.names.words,
                                 <int32_t*>PyByteArray_AS_STRING(own.spellings) + macro.slot,
                                 cells[macro.column] + macro.cell * n, len(own.kept), -1)
        self.measure()
        attributes = np.empty(n * self.n_lines, np.int32)
        cdef int32_t* out = <int32_t*>call.hold(attributes, sizeof(int32_t))
        with nogil:
            while first < n:
                self.run(out + first * self.n_lines, first, min(n - first, RUN))
                first += RUN
        return attributes

    def attributes_of_new(self, Py_ssize_t n) -> Ints:
        """Look up the attributes as if each macro read the n types that its column gained last.

        That needs no kept views, and uses no memos.
        """
        cdef Scratch call = Scratch()
        cdef int32_t* types = <int32_t*>call.take((1 + self.n_macros) * n, sizeof(int32_t))
        cdef int32_t* places = types
        cdef Py_ssize_t j, i, first = 0
        cdef Names texts
        cdef Macro macro
        for j in range(n):
            types[j] = <int32_t>j
        for macro in self.macros[:self.n_macros]:
            texts, places = (<WordTypes>self.columns[macro.column]).new[macro.view], places + n
            list_places(places, texts)
            macro.part[0] = Part(texts.words, places, types, 1, -1)
        self.measure()
        attributes = np.empty(n * self.n_lines, np.int32)
        cdef int32_t* out = <int32_t*>call.hold(attributes, sizeof(int32_t))
        with nogil:
            while first < n:
                self.names.used = self.names.count = 0
                for j in range(first, min(first + RUN, n)):
                    for i in range(self.n_lines):
                        self.spell(self.lines + i, j)
                self.vocabulary.write_numbers(self.names, out + first * self.n_lines, False, False)
                first += RUN
        return attributes

    cdef measure(self):
        """Bound the length of a name by the texts that there are."""
        cdef Py_ssize_t longest = self.longest_literal
        for own in self.columns:
            longest = max(longest, (<WordTypes>own).longest)
        self.worst = 2 + longest * self.most_parts

    cdef int run(self, int32_t* out, Py_ssize_t first, Py_ssize_t n) except -1 nogil:
        """Write the attributes of n positions from `first`."""
        cdef Py_ssize_t i, width = self.n_lines
        cdef Miss miss
        self.n_misses = self.n_repeats = self.names.used = self.names.count = 0
        for i in range(width):
            self.grow(self.lines + i)
            self.recall(out, i, first, n)
        self.order_misses(n)
        for i in range(self.n_misses):
            miss = self.misses[self.order[i]]
            self.spell(self.lines + miss.line, first + miss.position)
        self.vocabulary.write_numbers(self.names, self.numbers, self.adds, False)
        for i in range(self.n_misses):
            miss = self.misses[self.order[i]]
            out[miss.position * width + miss.line] = self.numbers[i]
            if miss.memo:  # if a later miss took its place, that is written later
                miss.memo.attribute = self.numbers[i]
        for i in range(self.n_repeats):
            miss = self.misses[self.repeats[i].miss]
            out[self.repeats[i].entry] = out[miss.position * width + miss.line]
        return 0

    cdef inline void grow(self, Line* line) noexcept nogil:
        """Give a line its first memos, or four times as many if it has missed often enough."""
        cdef Py_ssize_t i, size = 1 << line.bits if line.memos else 0
        cdef Py_ssize_t bits = line.bits + 2 if line.memos else FIRST_BITS
        if (line.n_macros > KEY_MACROS or 2 * line.n_misses < size or bits > MOST_BITS
                or self.n_memos + (1 << bits) - size > MOST_MEMOS):
            return
        cdef Memo* memos = <Memo*>PyMem_RawCalloc(1 << bits, sizeof(Memo))
        if not memos:  # it can do without
            return
        for i in range(size):
            if line.memos[i].one:
                memos[place_of(line.memos[i], bits)] = line.memos[i]
        PyMem_RawFree(line.memos)
        line.memos, line.bits = memos, bits
        self.n_memos += (1 << bits) - size

    cdef void recall(self, int32_t* out, Py_ssize_t i, Py_ssize_t first,
                     Py_ssize_t n) noexcept nogil:
        """Write the attributes that line i's memos know, and list its other entries."""
        cdef Line line = self.lines[i]
        cdef Py_ssize_t j, width = self.n_lines, n_before = self.n_misses
        if not line.memos:
            for j in range(n):
                self.misses[n_before + j] = Miss(i, j, NULL)
            self.n_misses += n
            return
        cdef Memo keys[RUN]  # each with its place in the table, where an attribute would be
        cdef Memo key = Memo(1, 0, 0, 0)  # which no unused memo has, as every spelling is above 0
        cdef Memo* memo
        cdef Part macros[KEY_MACROS]
        for j in range(KEY_MACROS):
            macros[j] = line.macros[j].part[0] if j < line.n_macros else line.parts[0]
        for j in range(n):  # first all the places, so that their cache misses overlap
            if line.n_macros > 0:
                key.one = spelling_at(&macros[0], first + j)
            if line.n_macros > 1:
                key.two = spelling_at(&macros[1], first + j)
            if line.n_macros > 2:
                key.three = spelling_at(&macros[2], first + j)
            key.attribute = place_of(key, line.bits)
            prefetch(line.memos + key.attribute)
            keys[j] = key
        for j in range(n):
            key, memo = keys[j], line.memos + keys[j].attribute
            if memo.one ^ key.one | memo.two ^ key.two | memo.three ^ key.three:
                memo[0] = Memo(key.one, key.two, key.three, -2 - self.n_misses)
                self.misses[self.n_misses] = Miss(i, j, memo)
                self.n_misses += 1
                prefetch(macros[0].words + key.one)
                prefetch(macros[1].words + key.two)
            elif memo.attribute < -1:
                self.repeats[self.n_repeats] = Repeat(j * width + i, -2 - memo.attribute)
                self.n_repeats += 1
            else:
                out[j * width + i] = memo.attribute
        self.lines[i].n_misses += self.n_misses - n_before

    cdef void order_misses(self, Py_ssize_t n) noexcept nogil:
        """Order the misses by line, which is quicker, or by position if they get new numbers."""
        cdef Py_ssize_t i, j
        cdef int32_t starts[RUN + 1]
        if not self.adds:
            for i in range(self.n_misses):
                self.order[i] = <int32_t>i
            return
        memset(starts, 0, sizeof(starts))
        for i in range(self.n_misses):
            starts[self.misses[i].position + 1] += 1
        for j in range(n):
            starts[j + 1] += starts[j]
        for i in range(self.n_misses):
            self.order[starts[self.misses[i].position]] = <int32_t>i
            starts[self.misses[i].position] += 1

    cdef inline int spell(self, const Line* line, Py_ssize_t j) except -1 nogil:
        """Add the name that a line has at position j to `names`."""
        if self.names.used + self.worst > self.names.room:
            self.names.reserve(self.worst)
        cdef uint64_t* record = self.names.words + self.names.used
        cdef char* out = <char*>(record + 1)
        cdef const uint64_t* text
        cdef const Part* part = line.parts
        cdef const Part* stop = part + line.n_parts
        cdef Py_ssize_t word, last, length, size = 0
        while part < stop:
            text = part.words + spelling_at(part, j)
            length = (<Name*>(text - 1)).size
            # Whole words copy quickest, and most texts are two at most, which needs no branch.
            last = words_for(length) - 2
            memcpy(out + size, text, 8)
            memcpy(out + size + 8 * last, text + last, 8)
            for word in range(1, last):
                memcpy(out + size + 8 * word, text + word, 8)
            size += length
            part += 1
        memset(out + size, 0, 8)
        (<Name*>record)[0] = Name(<uint32_t>size, <int32_t>self.names.count)
        self.names.used += words_for(size)
        self.names.count += 1
        return 0
