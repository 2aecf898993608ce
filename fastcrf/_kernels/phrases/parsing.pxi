# Data with few distinct rows, such as a genome or marks along one, is parsed once into phrases that
# recur, so that a pass can take a whole phrase in one step.
#
# Needs simd/lanes.pxi.

import numpy as np

ctypedef fused Code:
    uint8_t
    int32_t

cdef enum:
    LONGEST_PHRASE = 128
    PHRASE_NUMBERS = 1 << 14  # The phrases' tables have about this many, to stay in cache.


@cython.final
cdef class Phrases(Scratch):
    """Sequences of codes, parsed into phrases. Phrase c, for each code c, is that symbol alone."""

    cdef Py_ssize_t k, n_codes, n_phrases, room, n_sequences
    cdef int16_t* prefix      # each longer phrase is its prefix and one more symbol
    cdef int16_t* symbol
    cdef int16_t* length
    cdef int16_t* longer      # [symbol, phrase]: the phrase that adds it, or −(times it was missed)
    cdef int64_t* example     # a position that holds each code, or -1
    cdef int16_t* steps       # each sequence's phrases, and then its last symbol
    cdef const double* weights
    cdef int64_t* firsts
    cdef readonly object offsets  # of the sequences' steps

    def __init__(self, codes, Py_ssize_t n_codes, const int64_t[::1] offsets,
                 weights, Py_ssize_t k):
        cdef Py_ssize_t c, s
        self.k, self.n_codes, self.n_phrases = k, n_codes, n_codes
        self.n_sequences, self.weights = len(offsets) - 1, <double*>self.hold(weights, 8)
        self.room = n_codes + max(PHRASE_NUMBERS // (k * padded(k)), 3 * LONGEST_PHRASE)
        self.prefix = <int16_t*>self.take(3 * self.room, sizeof(int16_t))
        self.symbol, self.length = self.prefix + self.room, self.prefix + 2 * self.room
        self.longer = <int16_t*>self.hold(np.zeros(n_codes * self.room, np.int16), 2)
        self.example = <int64_t*>self.take(n_codes, sizeof(int64_t))
        self.steps = <int16_t*>self.take(len(codes), sizeof(int16_t))
        self.offsets = np.zeros(len(offsets), np.int64)
        self.firsts = <int64_t*>self.hold(self.offsets, sizeof(int64_t))
        cdef bint are_bytes = codes.itemsize == 1
        cdef const void* first = self.hold(codes, 1 if are_bytes else sizeof(int32_t))
        with nogil:
            for c in range(n_codes):
                self.example[c], self.length[c] = -1, 1
            for s in range(self.n_sequences):
                self.firsts[s + 1] = (parse(self, <uint8_t*>first, s, &offsets[s]) if are_bytes
                                      else parse(self, <int32_t*>first, s, &offsets[s]))

    cdef Py_ssize_t learn(self, Py_ssize_t prefix, Py_ssize_t symbol) noexcept nogil:
        """Add a phrase, and return its number."""
        cdef Py_ssize_t new = self.n_phrases
        self.prefix[new], self.symbol[new] = prefix, symbol
        self.length[new] = self.length[prefix] + 1
        self.n_phrases += 1
        return new

    @property
    def cost(self) -> int:
        """About how many steps a pass takes as long as."""
        return (self.firsts[self.n_sequences] + 8 * self.n_sequences
                + self.n_phrases * table_cost(self.k))


cdef inline Py_ssize_t table_cost(Py_ssize_t k) noexcept nogil:
    """Return how many steps it costs to make a table and to take its G back."""
    return 4 + k


cdef Py_ssize_t parse(Phrases book, const Code* codes, Py_ssize_t s,
                      const int64_t* bounds) noexcept nogil:
    """Add the steps of sequence s, which lies between two bounds, and return where they end.

    It takes the longest phrase that it knows. A phrase is learned, as in LZ78, once its lack has
    cost twice as many steps as its table will.
    """
    cdef Py_ssize_t c, phrase, room = book.room, patience = 2 * table_cost(book.k)
    cdef Py_ssize_t j = bounds[0], stop = bounds[1], n = book.firsts[s]
    cdef int16_t* longer = book.longer
    cdef int16_t* entry
    if j == stop:
        return n
    book.example[codes[stop - 1]] = stop - 1
    while j < stop - 1:
        phrase = codes[j]
        book.example[phrase], j = j, j + 1
        while j < stop - 1:
            c = codes[j]
            entry = longer + c * room + phrase
            if entry[0] <= 0:
                if book.n_phrases < room and book.length[phrase] < LONGEST_PHRASE:
                    entry[0] -= 1
                    if entry[0] == -patience:
                        entry[0] = book.learn(phrase, c)
                break
            phrase, j = entry[0], j + 1
        book.steps[n], n = phrase, n + 1
    book.steps[n] = codes[stop - 1]
    return n + 1
