"""Which labels each attribute occurs with, as a row of bits per attribute."""

from libc.stdint cimport int32_t, int64_t, uint16_t


def mark(uint16_t[:, ::1] bits, int64_t[::1] counts, const int64_t[::1] starts,
         const int32_t[::1] attributes, const int32_t[::1] labels):
    """Note each attribute of position j as seen with labels[j], and count it."""
    cdef Py_ssize_t j, e
    with nogil:
        for j in range(labels.shape[0]):
            for e in range(starts[j], starts[j + 1]):
                if attributes[e] >= 0:
                    bits[attributes[e], labels[j] >> 4] |= 1 << (labels[j] & 15)
                    counts[attributes[e]] += 1


def mark_dense(uint16_t[:, ::1] bits, int64_t[::1] counts, double[::1] squares,
               const double[:, ::1] dense, const int32_t[::1] labels):
    """The same for the columns of an array, where 0 is absent; also sums their squares."""
    cdef Py_ssize_t j, column
    cdef uint16_t present
    with nogil:
        for j in range(labels.shape[0]):
            for column in range(dense.shape[1]):
                present = dense[j, column] != 0
                bits[column, labels[j] >> 4] |= present << (labels[j] & 15)
                counts[column] += present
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
