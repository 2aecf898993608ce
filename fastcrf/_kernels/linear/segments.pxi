# The residuals, expected minus observed counts, of a few segments of the training sequences.
#
# A long sequence is cut so that a solver can step on a part of it. At a cut, each side reads the
# message that the other left at its last visit: the left its α, and the right its ρ = e ⊙ β.
#     the right's first scores += log (α F)        the left's last scores += log (F ρ)
# Once the weights settle, these are the messages of forward-backward, and the marginals are exact.
#
# Where labels are partly known, the observed counts are those expected over the labellings that
# they allow, as in partial.pxi. Both labels at a cut are known, so those need no messages.
#
# Needs linear/likelihood.pxi.

cdef class SegmentResiduals(Likelihood):
    cdef const uint8_t* is_cut  # for each boundary between segments
    cdef const real* old_messages  # for each boundary, α and then ρ
    cdef real* new_messages
    cdef real* incoming  # for each segment of the block, α F and then F ρ
    cdef real* outer     # the start and end scores, which only a true start or end may get
    cdef real* change    # the tables' residuals, laid out like the weights
    cdef PairSink sink

    def __init__(self, Design design, weights, gold, sample_weights, batches):
        Likelihood.__init__(self, design, weights, gold, sample_weights, batches.candidates)
        cdef Py_ssize_t width = self.width
        self.is_cut = <uint8_t*>self.hold(batches.is_cut, sizeof(uint8_t))
        self.old_messages = <real*>self.hold(batches.incoming_messages, sizeof(real))
        self.new_messages = <real*>self.hold(batches.outgoing_messages, sizeof(real))
        self.incoming = <real*>self.take(2 * BLOCK_SEQUENCES * width, sizeof(real))
        self.outer = <real*>self.take(2 * width, sizeof(real))
        memcpy(self.outer, self.transitions.start, width * sizeof(real))
        memcpy(self.outer + width, self.transitions.end, width * sizeof(real))
        clear(self.transitions.start, width)
        clear(self.transitions.end, width)
        self.change = <real*>self.zeros(self.dense_at + self.n_dense * width, sizeof(real))
        self.sink = self.sink_into(self.change)

    @cython.final
    cdef void compare(self, Py_ssize_t first, Py_ssize_t stop, double share, real* marginals,
                      real* observed) noexcept nogil:
        """Add a block's residuals to `change`, at `share` of its sample weights.

        It also writes the marginals, and minus the observed counts, of each position.
        """
        cdef Py_ssize_t s, at, width = self.width
        cdef double weights[BLOCK_SEQUENCES]
        self.score(first, stop)
        for s in range(first, stop):
            weights[s - first] = share * self.sample_weights[s]
            self.receive(s, self.incoming + 2 * (s - first) * width)
        self.forward_backward(first, stop, weights, marginals, self.sink)
        for s in range(first, stop):
            at = (self.design.offsets[s] - self.first_row) * width
            self.send(s, self.incoming + 2 * (s - first) * width, marginals + at)
            self.observe(s, -weights[s - first], observed + at)

    @cython.final
    cdef inline void receive(self, Py_ssize_t s, real* incoming) noexcept nogil:
        cdef Sequence x = self.sequence(s)
        cdef Py_ssize_t width = self.width
        cdef real* first = <real*>x.scores
        cdef real* last = first + (x.m - 1) * width
        if self.is_cut[s]:
            self.transitions.prepare(x.edge - 1)
            self.transitions.forward(incoming, self.old_messages + 2 * s * width)
            add_logs(first, incoming, self.k, width)
        else:
            add_scaled(first, 1, self.outer, width)
        if self.is_cut[s + 1]:
            self.transitions.prepare(x.edge + x.m - 1)
            self.transitions.backward(incoming + width, self.old_messages + (2 * s + 3) * width)
            add_logs(last, incoming + width, self.k, width)
        else:
            add_scaled(last, 1, self.outer + width, width)

    @cython.final
    cdef inline void send(self, Py_ssize_t s, const real* incoming,
                          const real* marginals) noexcept nogil:
        """Leave this segment's messages, and count the pairs across the cut on its left."""
        cdef Sequence x = self.sequence(s)
        cdef Py_ssize_t a, width = self.width
        cdef real* rho = self.new_messages + (2 * s + 1) * width
        cdef real* q = self.lattice.q
        cdef real mass
        if self.is_cut[s]:
            mass = take_out(rho, marginals, incoming, width)
            self.transitions.prepare(x.edge - 1)
            for a in range(self.k):
                product(q + a * width, rho, self.transitions.factors + a * width,
                        mass * self.old_messages[2 * s * width + a], width)
            self.sink.take(x.edge - 1, q)
        if self.is_cut[s + 1]:
            take_out(rho + width, marginals + (x.m - 1) * width, incoming + width, width)

    @cython.final
    cdef inline void observe(self, Py_ssize_t s, double weight, real* out) noexcept nogil:
        """Write a segment's observed counts, and add its pairs to `change`, times `weight`."""
        cdef Sequence x = self.sequence(s)
        cdef const int32_t* gold = self.gold + x.edge
        cdef Py_ssize_t j
        cdef int32_t least = 0
        if self.is_cut[s]:
            self.add_edge(self.change, x.edge, self.gold[x.edge - 1], gold[0], weight)
        for j in range(x.m if self.sets else 0):
            least = min(least, gold[j])
        if least < 0:
            keep_allowed(<real*>x.scores, gold, self.sets, x.m, self.k, -INFINITY)
            self.forward_backward(s, s + 1, &weight, out, self.sink)
            return
        clear(out, x.m * self.width)
        for j in range(x.m):
            out[j * self.width + gold[j]] = weight
            if j:
                self.add_edge(self.change, x.edge + j, gold[j - 1], gold[j], weight)


cdef void add_logs(real* scores, real* message, Py_ssize_t k, Py_ssize_t width) noexcept nogil:
    """Add a message's logs to the scores. It is kept above 0, so that `take_out` can divide."""
    cdef Py_ssize_t b
    for b in range(width):
        message[b] = max(message[b], 1e-25)
    for b in range(k):
        scores[b] += log(message[b])


cdef real take_out(real* out, const real* marginals, const real* message,
                   Py_ssize_t width) noexcept nogil:
    """Write marginals / message, scaled to add up to 1, and return what it added up to."""
    cdef size_t v
    for v in range(vectors(width)):
        (<vec*>out)[v] = divide((<vec*>marginals)[v], (<vec*>message)[v])
    cdef real mass = row_sum(out, width)
    scale(out, 1 / mass if mass > 0 else 0, width)
    return mass
