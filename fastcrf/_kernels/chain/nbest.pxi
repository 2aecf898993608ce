# The n best labellings.
#
# Every path but the best is a detour from a better one: it shares its parent's labels after
# position j, takes another label a at j, and follows Viterbi's back-pointers from there. With b
# the parent's label at j + 1 and s its label at j, the detour loses
#     [δ_j(s) + T(s, b)] − [δ_j(a) + T(a, b)]  ≥ 0.
# A path's own detours lie before its j, so each path is reached once. A heap holds the cheapest
# untaken detour of each path found, so n paths take O(mk² + n(mk + log n)).
#
# Needs chain/viterbi.pxi.

ctypedef struct Detour:
    double score      # of the path that it leads to
    double loss
    Py_ssize_t parent
    Py_ssize_t place  # j k + a


cdef inline bint precedes(Detour x, Detour y) noexcept nogil:
    """Return whether detour x leaves the heap before y. A tie goes to the earlier parent."""
    return x.score > y.score or (x.score == y.score and x.parent < y.parent)


@cython.final
cdef class NBest(Scratch):
    """The search for the n best paths of one sequence."""

    cdef Viterbi viterbi
    cdef const real* tables  # the caller's unpadded transitions, `table_stride` apart
    cdef Py_ssize_t table_stride
    cdef Detour* heap
    cdef Py_ssize_t heap_size
    cdef Py_ssize_t* free_before  # per path: its detours lie before this position
    cdef Sequence x
    cdef int64_t* paths
    cdef double* scores

    def __init__(self, Transitions transitions, Py_ssize_t longest, Py_ssize_t n):
        self.viterbi = Viterbi(transitions, longest, keeps_rows=True)
        self.heap = <Detour*>self.take(n + 1, sizeof(Detour))
        self.free_before = <Py_ssize_t*>self.take(n, sizeof(Py_ssize_t))

    cdef Py_ssize_t search(self, Sequence x, Py_ssize_t n, int64_t* paths,
                           double* scores) noexcept nogil:
        """Write up to n paths of m labels, best first, and return how many there are."""
        cdef Py_ssize_t j, found = 1, k = self.viterbi.transitions.k
        cdef Detour taken
        self.x, self.paths, self.scores, self.heap_size = x, paths, scores, 0
        scores[0] = self.viterbi.decode(x, paths)
        if not scores[0] > -INFINITY:
            return 0
        self.free_before[0] = x.m
        self.offer(0, -INFINITY, 0)
        while found < n and self.heap_size:
            taken = self.pop()
            j = taken.place // k
            memcpy(paths + found * x.m, paths + taken.parent * x.m, x.m * sizeof(int64_t))
            self.viterbi.trace(paths + found * x.m, j, taken.place % k)
            scores[found], self.free_before[found] = taken.score, j
            self.offer(taken.parent, taken.loss, taken.place)
            self.offer(found, -INFINITY, 0)
            found += 1
        return found

    cdef void offer(self, Py_ssize_t parent, double last_loss,
                    Py_ssize_t last_place) noexcept nogil:
        """Queue the parent's next detour after the given one, in order of (loss, place)."""
        cdef Py_ssize_t j, a, step, k = self.viterbi.transitions.k
        cdef const int64_t* path = self.paths + parent * self.x.m
        cdef const real* delta
        cdef const real* onward
        cdef Detour best = Detour(0, INFINITY, parent, 0)
        cdef double loss, own
        for j in range(self.free_before[parent]):
            delta = self.viterbi.delta + j * self.viterbi.transitions.width
            if j == self.x.m - 1:
                onward, step = self.viterbi.transitions.end, 1
            else:
                onward, step = self.tables + (self.x.edge + j) * self.table_stride + path[j + 1], k
            own = delta[path[j]] + onward[path[j] * step]
            for a in range(k):
                loss = own - (delta[a] + onward[a * step])
                if loss < best.loss and a != path[j]:
                    if loss > last_loss or (loss == last_loss and j * k + a > last_place):
                        best.loss, best.place = loss, j * k + a
        best.score = self.scores[parent] - max(best.loss, 0)
        if best.score > -INFINITY:
            self.push(best)

    cdef void push(self, Detour detour) noexcept nogil:
        """Add a detour to the heap."""
        cdef Py_ssize_t hole = self.heap_size
        self.heap_size += 1
        while hole and precedes(detour, self.heap[(hole - 1) // 2]):
            self.heap[hole] = self.heap[(hole - 1) // 2]
            hole = (hole - 1) // 2
        self.heap[hole] = detour

    cdef Detour pop(self) noexcept nogil:
        """Remove the best detour from the heap, and return it."""
        self.heap_size -= 1
        cdef Detour first = self.heap[0], last = self.heap[self.heap_size]
        cdef Py_ssize_t hole = 0, child = 1
        while child < self.heap_size:
            if child + 1 < self.heap_size and precedes(self.heap[child + 1], self.heap[child]):
                child += 1
            if not precedes(self.heap[child], last):
                break
            self.heap[hole] = self.heap[child]
            hole, child = child, 2 * child + 1
        self.heap[hole] = last
        return first
