"""The tables in CRFsuite's files: of names, by Bob Jenkins's hash lookup3, and of features."""

from libc.stdint cimport int64_t, uint8_t, uint32_t

from fastcrf._features.names cimport Name, Names, words_for

import numpy as np

cdef int[6] MIXING = [4, 6, 8, 16, 19, 4]
cdef int[7] FINISHING = [14, 11, 25, 16, 4, 14, 24]


cdef inline uint32_t rotated(uint32_t x, int r) noexcept nogil:
    return x << r | x >> 32 - r


cdef inline uint32_t little_endian(const uint8_t* p) noexcept nogil:
    return p[0] | <uint32_t>p[1] << 8 | <uint32_t>p[2] << 16 | <uint32_t>p[3] << 24


cdef uint32_t hash_of(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    """Hash a name and a NUL, in blocks of 12 bytes. Its record is padded with zeros to words."""
    cdef uint32_t state[3]
    cdef Py_ssize_t i, turn, first = 0
    state[0] = state[1] = state[2] = <uint32_t>(0xDEADBEEFu + size + 1)
    while True:
        for i in range(3):
            if first + 4 * i < size:
                state[i] += little_endian(text + first + 4 * i)
        first += 12
        if first > size:
            break
        for turn in range(6):
            state[turn % 3] -= state[(turn + 2) % 3]
            state[turn % 3] ^= rotated(state[(turn + 2) % 3], MIXING[turn])
            state[(turn + 2) % 3] += state[(turn + 1) % 3]
    for turn in range(7):
        state[(turn + 2) % 3] ^= state[(turn + 1) % 3]
        state[(turn + 2) % 3] -= rotated(state[(turn + 1) % 3], FINISHING[turn])
    return state[2]


def hashes(Names names not None) -> Ints:
    """Hash each name as CRFsuite does."""
    codes = np.empty(names.count, np.uint32)
    cdef uint32_t[::1] out = codes
    cdef Py_ssize_t i, size, at = 0
    for i in range(names.count):
        size = (<Name*>(names.words + at)).size
        out[i] = hash_of(<const uint8_t*>(names.words + at + 1), size)
        at += words_for(size)
    return codes


def slots(const uint32_t[::1] codes, const int64_t[::1] firsts) -> Ints:
    """Where each string goes, if table t is the slots from firsts[t] to firsts[t + 1]."""
    places = np.empty(codes.shape[0], np.int64)
    cdef int64_t[::1] out = places
    cdef uint8_t[::1] taken = np.zeros(firsts[256], np.uint8)
    cdef int64_t i, first, size, at
    for i in range(codes.shape[0]):
        first = firsts[codes[i] & 255]
        size = firsts[(codes[i] & 255) + 1] - first
        at = (codes[i] >> 8) % size
        while taken[first + at]:
            at = (at + 1) % size
        taken[first + at], out[i] = True, first + at
    return places


def index_agrees(const uint8_t[::1] data, const int64_t[::1] places,
                 const uint32_t[:, ::1] features, uint32_t kind) -> bool:
    """Tell whether the list at each source's place has just its features of this kind, in order.

    A list is its length and then the features' numbers. A row of `features` begins with a kind
    and a source, which must have a place.
    """
    cdef int64_t[::1] found = np.zeros(places.shape[0], np.int64)
    cdef Py_ssize_t i, source, last = data.shape[0] - 4
    cdef int64_t at
    for i in range(features.shape[0]):
        if features[i, 0] == kind:
            source = features[i, 1]
            found[source] += 1
            at = places[source] + 4 * found[source]
            if at > last or little_endian(&data[at]) != i:
                return False
    for i in range(places.shape[0]):
        if places[i] > last or little_endian(&data[places[i]]) != found[i]:
            return False
    return True
