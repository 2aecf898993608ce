"""Which labels each attribute occurs with, as a row of bits per attribute."""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint16_t


cdef inline void note(uint16_t* row, int32_t label, const uint16_t* sets,
                      Py_ssize_t words) noexcept nogil:
    """Set a label's bit, or for a negative one those of sets[~label]."""
    cdef Py_ssize_t word
    if label >= 0:
        row[label >> 4] |= 1 << (label & 15)
    else:
        for word in range(words):
            row[word] |= sets[~label * words + word]


def mark(uint16_t[:, ::1] bits, int64_t[::1] counts, const int64_t[::1] starts,
         const int32_t[::1] attributes, const int32_t[::1] labels, const uint16_t[:, ::1] sets):
    """Note each attribute of position j as seen with labels[j], and count it."""
    cdef Py_ssize_t j, e, attribute
    cdef int32_t label
    with nogil:
        for j in range(labels.shape[0]):
            label = labels[j]
            for e in range(starts[j], starts[j + 1]):
                attribute = attributes[e]
                if attribute >= 0:
                    note(&bits[attribute, 0], label, &sets[0, 0], bits.shape[1])
                    counts[attribute] += 1


def add_values(double[::1] sums, double[::1] sizes, double[::1] squares,
               const int32_t[::1] attributes, const double[::1] values):
    """Add each entry's value, its absolute value and its square to those of its attribute."""
    cdef Py_ssize_t e
    with nogil:
        for e in range(attributes.shape[0]):
            if attributes[e] >= 0:
                sums[attributes[e]] += values[e]
                sizes[attributes[e]] += fabs(values[e])
                squares[attributes[e]] += values[e] * values[e]


def mark_dense(uint16_t[:, ::1] bits, int64_t[::1] counts, double[::1] sums, double[::1] sizes,
               double[::1] squares, const double[:, ::1] dense, const int32_t[::1] labels,
               const uint16_t[:, ::1] sets):
    """Do both for the columns of an array, where 0 is absent."""
    cdef Py_ssize_t j, column, n = dense.shape[1]
    cdef unsigned char[::1] is_full = bytearray(16 * bits.shape[1])  # a label, in every column
    cdef const double* row
    with nogil:
        for j in range(labels.shape[0]):
            row = &dense[j, 0]
            for column in range(n):
                sums[column] += row[column]
                sizes[column] += fabs(row[column])
                squares[column] += row[column] * row[column]
            for column in range(n):
                counts[column] += row[column] != 0
            if labels[j] >= 0:
                if is_full[labels[j]]:
                    continue
                is_full[labels[j]] = True
            for column in range(n):
                if row[column] != 0:
                    note(&bits[column, 0], labels[j], &sets[0, 0], bits.shape[1])
                elif labels[j] >= 0:
                    is_full[labels[j]] = False


cdef inline int32_t ones_in(unsigned word) noexcept nogil:
    """How many of 16 bits are set."""
    word -= word >> 1 & 0x5555
    word = (word & 0x3333) + (word >> 2 & 0x3333)
    word = (word + (word >> 4)) & 0x0F0F
    return (word + (word >> 8)) & 0x1F


def count_labels(const uint16_t[:, ::1] bits, int32_t[::1] out):
    """Add to `out` how many labels are set in each row."""
    cdef Py_ssize_t i, word
    with nogil:
        for word in range(bits.shape[1]):
            for i in range(bits.shape[0]):
                out[i] += ones_in(bits[i, word])


def place_pairs(const uint16_t[:, ::1] bits, const int64_t[::1] rows, uint16_t[::1] labels,
                int32_t[:, ::1] places):
    """Write the labels set in these rows end to end, and each row's (first, count) among them."""
    cdef Py_ssize_t i, word, first, at = 0
    cdef unsigned rest
    with nogil:
        for i in range(rows.shape[0]):
            first = at
            for word in range(bits.shape[1]):
                rest = bits[rows[i], word]
                while rest:
                    labels[at] = <uint16_t>(16 * word + ones_in(~rest & rest - 1))  # the lowest
                    at += 1
                    rest &= rest - 1
            places[rows[i], 0] = <int32_t>first
            places[rows[i], 1] = <int32_t>(at - first)
