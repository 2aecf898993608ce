"""Attribute names as UTF-8 records end to end, and a hash table that numbers them.

Nothing here is a Python string, so names can be looked up without the GIL.
"""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastcrf._kernels.scratch cimport Scratch

import numpy as np

cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)

cdef enum:
    WAVE = 64         # names that are in flight at once, so that their cache misses overlap
    OFFSET_BITS = 40  # a slot is part of the name's hash above the offset of its record, plus 1
    CACHED_SLOTS = 4096
    SHORT_WORDS = 3   # Of any name, so many words may be read. Those beyond its end are masked.

cdef uint64_t OFFSET_MASK = (<uint64_t>1 << OFFSET_BITS) - 1
# Numbers go by first appearance, so the seed changes no result; it defeats chosen collisions.
cdef uint64_t SEED = hash("fastcrf") & 0xFFFFFFFFFFFFFFFF


ctypedef struct Query:  # a name that is being looked up
    const uint64_t* record
    uint64_t code
    size_t start  # the first slot that may hold it


cdef class Names:
    """A list of byte strings."""

    def __dealloc__(self):
        PyMem_RawFree(self.words)

    cdef int reserve(self, Py_ssize_t n_words) except -1 nogil:
        cdef Py_ssize_t room = 2 * (self.used + n_words) + 64
        cdef void* moved = PyMem_RawRealloc(self.words, (room + SHORT_WORDS) * sizeof(uint64_t))
        if moved == NULL:
            with gil:
                raise MemoryError("no room for the attribute names")
        self.words, self.room = <uint64_t*>moved, room
        return 0

    @staticmethod
    def of(texts) -> Names:
        cdef Names names = Names()
        cdef bytes text
        for text in texts:
            append(names, NULL, 0, text, len(text))
        return names

    @staticmethod
    def cut(const unsigned char[::1] text, const int64_t[::1] starts,
            const int64_t[::1] sizes) -> Names:
        """Cut names out of `text` at these places, which must all lie within it."""
        cdef Names names = Names()
        cdef const char* first = ""
        cdef Py_ssize_t i
        names.reserve(sizes.shape[0] + np.sum(sizes) // 16)  # which makes room for twice that
        if text.shape[0]:
            first = <const char*>&text[0]
        for i in range(sizes.shape[0]):
            append(names, NULL, 0, first + starts[i], sizes[i])
        return names

    def packed(self) -> tuple[Ints, Ints]:
        """Return the bytes of the names end to end, and the size of each name."""
        text, sizes = np.empty(8 * self.used, np.uint8), np.empty(self.count, np.int32)
        cdef unsigned char[::1] text_out = text
        cdef int32_t[::1] sizes_out = sizes
        cdef Py_ssize_t i, at = 0, filled = 0
        for i in range(self.count):
            sizes_out[i] = (<Name*>(self.words + at)).size
            memcpy(&text_out[filled], self.words + at + 1, sizes_out[i])
            filled += sizes_out[i]
            at += words_for(sizes_out[i])
        return text[:filled], sizes

    def take(self, const int32_t[::1] order) -> Names:
        """Return the names at these places, which must all be in range."""
        cdef Py_ssize_t[::1] offsets = np.empty(self.count, np.intp)
        cdef Names taken = Names()
        cdef Py_ssize_t i, at = 0, n = order.shape[0]
        with nogil:
            taken.reserve(self.used)
            for i in range(self.count):
                offsets[i] = at
                at += words_for((<Name*>(self.words + at)).size)
            for i in range(n):
                prefetch(&offsets[order[min(i + WAVE, n - 1)]])
                prefetch(self.words + offsets[order[min(i + WAVE // 2, n - 1)]])
                keep(taken, self.words + offsets[order[i]])
        return taken

    cdef Names since(self, Py_ssize_t at):
        """Copy the names that were added since `used` was `at`."""
        cdef Names later = Names()
        later.reserve((self.used - at) // 2)  # which makes room for twice that
        while at < self.used:
            keep(later, self.words + at)
            at += words_for((<Name*>(self.words + at)).size)
        return later

    def to_list(self) -> list[bytes]:
        cdef Py_ssize_t size, at = 0
        texts = []
        while at < self.used:
            size = (<Name*>(self.words + at)).size
            texts.append((<char*>(self.words + at + 1))[:size])
            at += words_for(size)
        return texts

    def to_strings(self) -> list[str]:
        return [(<bytes>text).decode("utf-8", "surrogateescape") for text in self.to_list()]


cdef inline uint64_t mask_at(Py_ssize_t size, Py_ssize_t i) noexcept nogil:
    """Return all ones if a record of this size has a word i, and else 0.

    Most names are short, and a loop that ended with each name's words could not be predicted.
    """
    return -<uint64_t>(i < words_for(size))


cdef inline uint64_t ones_if_empty(uint64_t slot) noexcept nogil:
    """Return a mask by arithmetic, since compilers turn a comparison back into a branch."""
    return -(((slot & OFFSET_MASK) - 1) >> 63)


cdef inline uint64_t mixed(uint64_t state) noexcept nogil:
    state *= 0x9E3779B97F4A7C15ULL
    return state ^ state >> 32


cdef inline uint64_t hash_of(const uint64_t* record) noexcept nogil:
    cdef Py_ssize_t i, size = (<Name*>record).size
    cdef uint64_t state = SEED + size
    for i in range(1, 1 + SHORT_WORDS):
        state = mixed(state ^ record[i] & mask_at(size, i))
    for i in range(1 + SHORT_WORDS, words_for(size)):
        state = mixed(state ^ record[i])
    return mixed(state)


cdef inline bint same(const uint64_t* one, const uint64_t* other) noexcept nogil:
    cdef Py_ssize_t i, size = (<Name*>one).size
    cdef uint64_t difference = 0
    if size != (<Name*>other).size:
        return False
    for i in range(1, 1 + SHORT_WORDS):
        difference |= (one[i] ^ other[i]) & mask_at(size, i)
    for i in range(1 + SHORT_WORDS, words_for(size)):
        difference |= one[i] ^ other[i]
    return difference == 0


@cython.final
cdef class Vocabulary:
    """Distinct names, numbered by first appearance. Many threads may look up; one may add."""

    def __init__(self, texts=()):
        self.names, self.slots = Names(), np.zeros(1024, np.uint64)
        self.number(Names.of(texts), True)

    @staticmethod
    def of(Names names) -> Vocabulary:
        """Number these names in their order, in a table that is large enough at once."""
        cdef Vocabulary vocabulary = Vocabulary()
        cdef Py_ssize_t n_slots = vocabulary.slots.shape[0]
        while n_slots < 2 * (names.count + WAVE):
            n_slots *= 4  # as `grow` would
        vocabulary.slots = np.zeros(n_slots, np.uint64)
        vocabulary.names.reserve(names.used)
        vocabulary.number(names, True)
        return vocabulary

    def __reduce__(self):
        return Vocabulary, (self.names.to_list(),)

    def __len__(self) -> int:
        return self.names.count

    @property
    def nbytes(self) -> int:
        return 8 * (self.names.used + self.slots.shape[0])

    def number(self, Names names not None, bint adds) -> Ints:
        """Look up the number of each name. An unknown name is added, or else gets -1."""
        numbers = np.empty(names.count, np.int32)
        cdef int32_t* out = <int32_t*>Scratch().hold(numbers, sizeof(int32_t))
        with nogil:
            self.write_numbers(names, out, adds, False)
        return numbers

    cdef int write_numbers(self, Names names, int32_t* out, bint adds,
                           bint by_place) except -1 nogil:
        """Do as `number` does or, `by_place`, give the word of `names` where each text begins."""
        cdef Py_ssize_t n, done = 0
        cdef const uint64_t* record = names.words
        while done < names.count:
            if adds and 2 * (self.names.count + WAVE) > self.slots.shape[0]:
                with gil:
                    self.grow()
            n = names.count - done
            if adds:
                n = min(n, self.slots.shape[0] // 2 - self.names.count)
            record = self.number_some(record, n, out + done, adds, by_place)
            done += n
        return 0

    cdef grow(self):
        cdef Py_ssize_t i, n, at = 0, size = 4 * self.slots.shape[0]
        cdef uint64_t codes[WAVE]
        cdef uint64_t entries[WAVE]
        if size > <Py_ssize_t>1 << 32:
            raise MemoryError("more than 2**29 distinct attributes")
        self.slots = np.zeros(size, np.uint64)
        with nogil:
            while at < self.names.used:
                n = 0
                while n < WAVE and at < self.names.used:
                    codes[n] = hash_of(self.names.words + at)
                    entries[n] = codes[n] & ~OFFSET_MASK | at + 1
                    prefetch(&self.slots[codes[n] & size - 1])
                    at += words_for((<Name*>(self.names.words + at)).size)
                    n += 1
                for i in range(n):
                    self.find(self.record_in(entries[i]), codes[i], codes[i])[0] = entries[i]

    cdef inline const uint64_t* record_in(self, uint64_t slot) noexcept nogil:
        return self.names.words + (slot & OFFSET_MASK) - 1

    cdef inline const uint64_t* record_or(self, uint64_t slot, const uint64_t* own) noexcept nogil:
        """Return a slot's record or, if it is empty, `own`. A branch could not be predicted."""
        cdef size_t found = <size_t>self.names.words + 8 * ((slot & OFFSET_MASK) - 1)
        return <const uint64_t*>(found ^ (found ^ <size_t>own) & ones_if_empty(slot))

    cdef inline size_t probe(self, uint64_t code, size_t i) noexcept nogil:
        """Find the first slot from i on that is empty or has this hash, reading no record."""
        cdef size_t mask = self.slots.shape[0] - 1
        while (self.slots[i & mask] ^ code) >> OFFSET_BITS & ~ones_if_empty(self.slots[i & mask]):
            i += 1
        return i & mask

    cdef inline uint64_t* find(self, const uint64_t* record, uint64_t code,
                               size_t i) noexcept nogil:
        """Find the slot from i on that holds this name, or the empty one where it belongs."""
        i = self.probe(code, i)
        while self.slots[i] and not same(record, self.record_in(self.slots[i])):
            i = self.probe(code, i + 1)
        return &self.slots[i]

    cdef const uint64_t* number_some(self, const uint64_t* record, Py_ssize_t n, int32_t* out,
                                     bint adds, bint by_place) except NULL nogil:
        """Number n names, for which there must be room, and return the record after them.

        A name takes three steps, each of which fetches what the next will read. In between, other
        names take theirs.
        """
        cdef Query queries[WAVE]
        cdef Query* query
        cdef const uint64_t* found
        cdef uint64_t* slot
        cdef size_t i, count = n, mask = self.slots.shape[0] - 1
        cdef size_t lag = min(n, WAVE // 2 - 1)
        cdef uint64_t code
        if mask < CACHED_SLOTS:  # so few are near at hand, and need no fetching
            for i in range(count):
                code = hash_of(record)
                out[i] = self.answer(self.find(record, code, code), record, code, adds, by_place)
                record += words_for((<Name*>record).size)
            return record
        for i in range(count + 2 * lag):
            if i < count:
                query = queries + i % WAVE
                query.record, query.code = record, hash_of(record)
                prefetch(&self.slots[query.code & mask])
                prefetch(&self.slots[query.code + 2 & mask])  # a probe may go on to the next line
                record += words_for((<Name*>record).size)
            if i - lag < count:  # being unsigned, it is not below 0 either
                query = queries + (i - lag) % WAVE
                query.start = self.probe(query.code, query.code)
                found = self.record_or(self.slots[query.start], query.record)
                prefetch(found)
                prefetch(found + SHORT_WORDS)  # maybe on the next line
            if i < 2 * lag:
                continue
            query = queries + (i - 2 * lag) % WAVE
            slot = &self.slots[query.start]
            if not same(query.record, self.record_or(slot[0], query.record)):
                slot = self.find(query.record, query.code, query.start)
            out[i - 2 * lag] = self.answer(slot, query.record, query.code, adds, by_place)
        return record

    cdef inline int32_t answer(self, uint64_t* slot, const uint64_t* record, uint64_t code,
                               bint adds, bint by_place) except -2 nogil:
        """Give the number or the place of a name whose slot was found, and add it if need be."""
        if adds and not slot[0]:
            slot[0] = code & ~OFFSET_MASK | keep(self.names, record) + 1
        if by_place:
            return <int32_t>(slot[0] & OFFSET_MASK)
        return (<Name*>self.record_or(slot[0], record)).number | <int32_t>ones_if_empty(slot[0])


cdef Py_ssize_t keep(Names names, const uint64_t* record) except -1 nogil:
    """Copy a record in under the next number, and return its offset."""
    cdef Py_ssize_t at = names.used, n_words = words_for((<Name*>record).size)
    if at + n_words > names.room:
        names.reserve(n_words)
    memcpy(names.words + at, record, n_words * sizeof(uint64_t))
    (<Name*>(names.words + at)).number = <int32_t>names.count
    names.used += n_words
    names.count += 1
    return at


def renumber(const int32_t[::1] numbers, const int32_t[::1] new, int32_t[::1] out):
    """Write new[numbers], without the wider copy of the numbers that NumPy would make."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            out[i] = new[numbers[i]]
