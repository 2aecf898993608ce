# A block is a few neighbouring sequences that step through a recursion together, so that one pass
# over the transition table serves them all.
#
# Needs chain/transitions.pxi.

cpdef enum:
    BLOCK_SEQUENCES = 16

cdef enum:
    BLOCK_ROWS = 192
    PAIR_ROWS = 128  # A matrix product takes this many rows, so that its factors stay in cache.


cdef Py_ssize_t block_end(const int64_t* offsets, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Return the end of the block that starts at sequence `first`.

    A block has fewer than BLOCK_ROWS rows before its last sequence.
    """
    cdef Py_ssize_t s = first
    stop = min(stop, first + BLOCK_SEQUENCES)
    while s < stop and offsets[s] - offsets[first] < BLOCK_ROWS:
        s += 1
    return s


cdef class Block(Scratch):
    """A block's sequences, longest first, so that those still running are the first few."""

    cdef Py_ssize_t count, rows
    cdef Sequence sequences[BLOCK_SEQUENCES]
    cdef Py_ssize_t number[BLOCK_SEQUENCES]  # its place in the caller's order
    cdef Py_ssize_t first[BLOCK_SEQUENCES]   # its first row

    @cython.final
    cdef void load(self, const real* scores, Py_ssize_t stride, const int64_t* offsets,
                   const int64_t* edges, Py_ssize_t count) noexcept nogil:
        """Take a block whose first row is at `scores`. Empty sequences are left out."""
        cdef Py_ssize_t s, i, m, row
        self.count, self.rows = 0, offsets[count] - offsets[0]
        for s in range(count):
            row, m = offsets[s] - offsets[0], offsets[s + 1] - offsets[s]
            if m == 0:
                continue
            i = self.count
            while i and self.sequences[i - 1].m < m:
                self.sequences[i] = self.sequences[i - 1]
                self.number[i], self.first[i] = self.number[i - 1], self.first[i - 1]
                i -= 1
            self.sequences[i] = Sequence(scores + row * stride, stride, m, edges[s])
            self.number[i], self.first[i] = s, row
            self.count += 1
