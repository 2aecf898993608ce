"""Which labels each attribute occurs with, as a row of bits per attribute."""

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
    cdef Py_ssize_t j, e
    with nogil:
        for j in range(labels.shape[0]):
            for e in range(starts[j], starts[j + 1]):
                if attributes[e] >= 0:
                    note(&bits[attributes[e], 0], labels[j], &sets[0, 0], bits.shape[1])
                    counts[attributes[e]] += 1


def mark_dense(uint16_t[:, ::1] bits, int64_t[::1] counts, double[::1] squares,
               const double[:, ::1] dense, const int32_t[::1] labels, const uint16_t[:, ::1] sets):
    """The same for the columns of an array, where 0 is absent; also sums their squares."""
    cdef Py_ssize_t j, column
    with nogil:
        for j in range(labels.shape[0]):
            for column in range(dense.shape[1]):
                if dense[j, column] != 0:
                    note(&bits[column, 0], labels[j], &sets[0, 0], bits.shape[1])
                    counts[column] += 1
                    squares[column] += dense[j, column] * dense[j, column]


def list_labels(const uint16_t[:, ::1] bits, const int64_t[::1] rows, uint16_t[::1] out):
    """Write the labels set in each of these rows, end to end."""
    cdef Py_ssize_t i, word, label, at = 0
    cdef unsigned rest
    with nogil:
        for i in range(rows.shape[0]):
            for word in range(bits.shape[1]):
                rest, label = bits[rows[i], word], 16 * word
                while rest:  # it ends on a set bit, so every write stays within `out`
                    out[at] = <uint16_t>label
                    at += rest & 1
                    rest, label = rest >> 1, label + 1
