"""The hash tables of CRFsuite's files, which use Bob Jenkins's lookup3."""

from libc.stdint cimport int64_t, uint8_t, uint32_t

import numpy as np

cdef int[6] MIXING = [4, 6, 8, 16, 19, 4]
cdef int[7] FINISHING = [14, 11, 25, 16, 4, 14, 24]


cdef inline uint32_t rotated(uint32_t x, int r) noexcept nogil:
    return x << r | x >> 32 - r


cdef uint32_t hash_of(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    """Of the text and a NUL, in blocks of 12 bytes; the last is filled with zeros."""
    cdef uint32_t state[3]
    cdef Py_ssize_t i, turn, first = 0
    state[0] = state[1] = state[2] = <uint32_t>(0xDEADBEEFu + size + 1)
    while True:
        for i in range(min(12, size - first)):
            state[i // 4] += <uint32_t>text[first + i] << 8 * (i % 4)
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


def hashes(list texts) -> Ints:
    cdef bytes text
    return np.array([hash_of(text, len(text)) for text in texts], np.uint32)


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
