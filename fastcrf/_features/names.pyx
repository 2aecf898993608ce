"""Attribute names as UTF-8 records end to end, and a hash table that numbers them.

Nothing here is a Python string, so names can be looked up without the GIL.
"""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.string cimport memcpy, memset

import numpy as np

cdef extern from "simd/prefetch.h" nogil:
    void prefetch(const void* address)

cdef enum:
    WAVE = 64         # names looked up together, so that their cache misses overlap
    OFFSET_BITS = 40  # a slot is part of the name's hash above the offset of its record, plus 1

cdef uint64_t OFFSET_MASK = (<uint64_t>1 << OFFSET_BITS) - 1
# Numbers go by first appearance, so the seed changes no result; it defeats chosen collisions.
cdef uint64_t SEED = hash("fastcrf") & 0xFFFFFFFFFFFFFFFF


cdef class Names:
    """A list of byte strings."""

    def __dealloc__(self):
        PyMem_RawFree(self.words)

    cdef int reserve(self, Py_ssize_t n_words) except -1 nogil:
        cdef Py_ssize_t room = 2 * (self.used + n_words) + 64
        cdef void* moved = PyMem_RawRealloc(self.words, room * sizeof(uint64_t))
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
    def unpacked(const unsigned char[::1] text, const int32_t[::1] sizes) -> Names:
        """Cut `text` into names of these sizes, which must not be negative or exceed it."""
        cdef Names names = Names()
        cdef const char* start = ""
        cdef Py_ssize_t i, at = 0
        if text.shape[0]:
            start = <const char*>&text[0]
        for i in range(sizes.shape[0]):
            append(names, NULL, 0, start + at, sizes[i])
            at += sizes[i]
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


cdef inline uint64_t hash_of(const uint64_t* record) noexcept nogil:
    cdef Py_ssize_t i, size = (<Name*>record).size
    cdef uint64_t state = SEED + size
    for i in range(1, words_for(size)):
        state = (state ^ record[i]) * 0x9E3779B97F4A7C15ULL
        state ^= state >> 32
    state *= 0xD6E8FEB86659FD93ULL
    return state ^ state >> 32


cdef inline bint same(const uint64_t* one, const uint64_t* other) noexcept nogil:
    cdef Py_ssize_t i, size = (<Name*>one).size
    cdef uint64_t difference = 0
    if size != (<Name*>other).size:
        return False
    for i in range(1, words_for(size)):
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

    def number(self, Names names, bint adds) -> Ints:
        """Look up the number of each name. An unknown name is added, or else gets -1."""
        numbers = np.empty(names.count, np.int32)
        cdef int32_t[::1] out = numbers
        cdef Py_ssize_t done = 0
        cdef const uint64_t* record = names.words
        while done < names.count:
            if adds and 2 * (self.names.count + WAVE) > self.slots.shape[0]:
                self.grow()
            with nogil:
                while done < names.count and not (
                        adds and 2 * (self.names.count + WAVE) > self.slots.shape[0]):
                    record = self.number_wave(record, min(WAVE, names.count - done), &out[done],
                                              adds)
                    done += WAVE
        return numbers

    cdef int look_up(self, Names names, int32_t* out) except -1 nogil:
        """Write the number of each name to `out`, or -1 if it is unknown."""
        cdef Py_ssize_t done = 0
        cdef const uint64_t* record = names.words
        while done < names.count:
            record = self.number_wave(record, min(WAVE, names.count - done), out + done, False)
            done += WAVE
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

    cdef inline size_t probe(self, uint64_t code, size_t i) noexcept nogil:
        """Find the first slot from i on that is empty or has this hash, reading no record."""
        cdef size_t mask = self.slots.shape[0] - 1
        while self.slots[i & mask] and (self.slots[i & mask] ^ code) >> OFFSET_BITS:
            i += 1
        return i & mask

    cdef inline uint64_t* find(self, const uint64_t* record, uint64_t code,
                               size_t i) noexcept nogil:
        """Find the slot from i on that holds this name, or the empty one where it belongs."""
        i = self.probe(code, i)
        while self.slots[i] and not same(record, self.record_in(self.slots[i])):
            i = self.probe(code, i + 1)
        return &self.slots[i]

    cdef const uint64_t* number_wave(self, const uint64_t* record, Py_ssize_t n, int32_t* out,
                                     bint adds) except NULL nogil:
        cdef const uint64_t* records[WAVE]
        cdef uint64_t codes[WAVE]
        cdef size_t starts[WAVE]
        cdef const uint64_t* likely
        cdef uint64_t* slot
        cdef size_t mask = self.slots.shape[0] - 1
        cdef Py_ssize_t i
        for i in range(n):
            records[i], codes[i] = record, hash_of(record)
            prefetch(&self.slots[codes[i] & mask])
            record += words_for((<Name*>record).size)
        for i in range(n):
            starts[i] = self.probe(codes[i], codes[i])
            if self.slots[starts[i]]:
                likely = self.record_in(self.slots[starts[i]])
                prefetch(likely)
                prefetch(likely + words_for((<Name*>records[i]).size) - 1)  # maybe on the next line
        for i in range(n):
            slot = &self.slots[starts[i]]
            if slot[0] and not same(records[i], self.record_in(slot[0])):
                slot = self.find(records[i], codes[i], starts[i])
            if not slot[0] and adds:
                slot[0] = codes[i] & ~OFFSET_MASK | keep(self.names, records[i]) + 1
            out[i] = (<Name*>self.record_in(slot[0])).number if slot[0] else -1
        return record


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


cdef int find_distinct(Names names, Names distinct, int32_t* ids, uint64_t* slots,
                       size_t n_slots) except -1 nogil:
    """Number names among themselves, in a table lent for it: a power of 2, and more than they."""
    cdef const uint64_t* record = names.words
    cdef Py_ssize_t j
    cdef size_t i
    memset(slots, 0, n_slots * sizeof(uint64_t))
    for j in range(names.count):
        i = hash_of(record) & n_slots - 1
        while slots[i] and not same(record, distinct.words + slots[i] - 1):
            i = i + 1 & n_slots - 1
        if not slots[i]:
            slots[i] = keep(distinct, record) + 1
        ids[j] = (<Name*>(distinct.words + slots[i] - 1)).number
        record += words_for((<Name*>record).size)
    return 0


def renumber(const int32_t[::1] numbers, const int32_t[::1] new, int32_t[::1] out):
    """Write new[numbers], without the wider copy of the numbers that NumPy would make."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            out[i] = new[numbers[i]]
