"""Sort attribute names by their bytes, several times as fast as a sort by comparison."""

from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset

from fastcrf._features.names cimport Name, Names, words_for

import numpy as np

cdef enum:
    FEW = 48      # fewer names than this are sorted by insertion
    DEEPEST = 64  # names that share this many bytes go to qsort, which bounds the recursion


ctypedef struct Entry:
    uint64_t key  # eight bytes of the name, the first on top, so that few steps read the record
    const Name* name


def sorted_order(Names names not None) -> Ints:
    """Return the places of the names, in the order that `sorted` would give their bytes."""
    order = np.empty(names.count, np.int32)
    cdef int32_t[::1] places = order
    cdef uint64_t[:, ::1] room = np.empty((2 * names.count + 1, 2), np.uint64)
    cdef Entry* entries = <Entry*>&room[0, 0]
    cdef Py_ssize_t i, at = 0
    with nogil:
        for i in range(names.count):
            entries[i].name = <const Name*>(names.words + at)
            at += words_for(entries[i].name.size)
        radix_sort(entries, entries + names.count, names.count, 0)
        for i in range(names.count):
            places[i] = entries[i].name.number
    return order


cdef void radix_sort(Entry* entries, Entry* spare, Py_ssize_t n, int depth) noexcept nogil:
    """Sort n names that share their first `depth` bytes. `spare` has room for n."""
    cdef int32_t ends[256]
    cdef int32_t count, start = 0
    cdef int byte, shift = 56 - 8 * (depth % 8)
    cdef Py_ssize_t i
    if depth == DEEPEST:
        qsort(entries, n, sizeof(Entry), compare)
        return
    if depth % 8 == 0:
        for i in range(n):
            entries[i].key = key_at(entries[i].name, depth)
    if n < FEW:
        insertion_sort(entries, n)
        return
    memset(ends, 0, sizeof(ends))
    for i in range(n):
        ends[entries[i].key >> shift & 255] += 1
    if ends[entries[0].key >> shift & 255] == n:  # as within the prefix of one template line
        radix_sort(entries, spare, n, depth + 1)
        return
    for byte in range(256):  # each end begins at its bucket's start, and moves as that fills
        count, ends[byte] = ends[byte], start
        start += count
    for i in range(n):
        byte = entries[i].key >> shift & 255
        spare[ends[byte]] = entries[i]
        ends[byte] += 1
    memcpy(entries, spare, n * sizeof(Entry))
    start = 0
    for byte in range(256):
        if ends[byte] - start > 1:
            radix_sort(entries + start, spare, ends[byte] - start, depth + 1)
        start = ends[byte]


cdef inline uint64_t key_at(const Name* name, int depth) noexcept nogil:
    """Read the eight bytes of a name from `depth`, a multiple of 8, with zeros beyond its end."""
    cdef const unsigned char* text = <const unsigned char*>(name + 1)
    cdef uint64_t key = 0
    cdef int i
    if <Py_ssize_t>name.size > depth:
        for i in range(8):
            key = key << 8 | text[depth + i]
    return key


cdef void insertion_sort(Entry* entries, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Entry entry
    for i in range(1, n):
        entry, j = entries[i], i
        while j and precedes(&entry, &entries[j - 1]):
            entries[j] = entries[j - 1]
            j -= 1
        entries[j] = entry


cdef inline bint precedes(const Entry* one, const Entry* other) noexcept nogil:
    return one.key < other.key if one.key != other.key else compare(one, other) < 0


cdef int compare(const void* first, const void* second) noexcept nogil:
    """Compare the whole names of two entries, as qsort asks."""
    cdef const Name* one = (<const Entry*>first).name
    cdef const Name* other = (<const Entry*>second).name
    cdef int sign = memcmp(one + 1, other + 1, min(one.size, other.size))
    return sign if sign else <int>(one.size > other.size) - <int>(one.size < other.size)
