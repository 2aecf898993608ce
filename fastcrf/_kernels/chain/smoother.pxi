# The marginals of one long sequence, in no memory but their own. The forward pass leaves each α_j,
# on any scale, where γ_j = p(s_j) will go, and the way back needs nothing else:
#     γ_m = α_m / Σ α_m        γ_{j-1} = α_{j-1} ⊙ F (γ_j / (α_{j-1} F))
# This is safe where every (α_{j-1} F)(b) is at least least_safe(), as forward.pxi explains.
# The forward pass alone gives log Z with no lattice at all, and samples with no logarithm.
#
# Needs chain/backward.pxi, chain/carry.pxi.

cdef enum:
    SMOOTHED_FROM = 1 << 18  # A lattice of fewer numbers stays in cache, and is as quick.
    WINDOW = 64              # This many rows are exponentiated, or multiplied, at once.


@cython.final
cdef class Smoother(Scratch):
    """Log Z, marginals and samples of one long sequence, computed without a lattice."""

    cdef Transitions transitions
    cdef Py_ssize_t k, width
    cdef real* window  # e_j on the way forward, α_{j-1} F on the way back
    cdef real* row     # α_j, then γ_j
    cdef real* ahead
    cdef double log_z  # of the last forward pass, if that was safe

    def __init__(self, Transitions transitions):
        self.transitions, self.k, self.width = transitions, transitions.k, transitions.width
        self.window = <real*>self.take(WINDOW * self.width, sizeof(real))
        self.row = <real*>self.take(self.width, sizeof(real))
        self.ahead = <real*>self.take(self.width, sizeof(real))

    cdef inline bint suits(self, Py_ssize_t m) noexcept nogil:
        """Return whether a sequence of m positions is best run here.

        Rows of one vector are quicker in `Lattice`, which keeps them in registers.
        """
        return (self.transitions.shared and self.width > LANES
                and m >= max(SMOOTHED_FROM // self.k, BLOCK_ROWS))

    cdef bint run(self, Sequence x, real* out) noexcept nogil:
        """Find log Z, and the marginals if `out` is given, and return whether that was safe.

        If it was not, the sequence needs a lattice.
        """
        if not self.forward(x, out):
            return False
        if out:
            self.backward(x.m, out)
        return True

    cdef bint forward(self, Sequence x, real* out) noexcept nogil:
        """Find log Z, leave α_m in `row` and the others in `out`, and return whether that was safe.

        It rescales at every step, since float32 has no range to spare.
        """
        cdef Py_ssize_t n, j = 0, last = x.m - 1, width = self.width
        cdef LongProduct mass = LongProduct(1, last * <double>self.transitions.top)
        fill(self.ahead, 1, width)
        while j < last:
            n = min(last - j, WINDOW)
            mass.logs += exponentiate_rows(self.window, x, self.transitions, j, j + n, True, 0)
            if not carry_message(self.transitions, self.ahead, self.row, self.window, width, n, 1,
                                 &mass, out + j * self.k if out else NULL):
                return False
            j += n
        mass.logs += exponentiate_rows(self.window, x, self.transitions, last, x.m, True, 0)
        product(self.row, self.window, self.ahead, 1, width)
        cdef real total = row_sum(self.row, width)
        self.log_z = mass.logs + log(mass.factor * total)
        return total >= least_safe()

    cdef Py_ssize_t draw_before(self, const real* alpha, Py_ssize_t b,
                                double uniform) noexcept nogil:
        """Draw the label a that precedes b, with probability ∝ α(a) F(a, b)."""
        cdef Panel panel = self.transitions.panel(vectors(b))
        cdef Py_ssize_t i, a
        if self.transitions.structure == STAY_OR_JUMP:
            pad(self.row, alpha, self.k, 0)
            scale(self.row, self.transitions.stay_or_jump.jump[b], self.width)
            self.row[b] = alpha[b] * self.transitions.stay_or_jump.stay[b]
        else:
            for i in range(panel.n):
                a = panel.rows[i] if panel.rows else i
                self.row[i] = alpha[a] * self.transitions.factors[a * self.width + b]
        i = draw_share(self.row, panel.n, uniform)
        return panel.rows[i] if panel.rows else i

    cdef bint sample(self, Sequence x, real* alpha, const double* uniforms, int64_t* paths,
                     Py_ssize_t n, Py_ssize_t stride) noexcept nogil:
        """Draw paths as `LogLattice.sample` does, and return whether that was safe.

        `alpha` is room for m rows of k numbers.
        """
        cdef Py_ssize_t i, j, at
        mode = flush_subnormals()
        cdef bint is_safe = self.forward(x, alpha)
        restore_subnormals(mode)
        if not is_safe:
            return False
        for i in range(n):
            at = i * stride + x.m - 1
            paths[at] = draw_share(self.row, self.k, uniforms[at])
        for j in reversed(range(x.m - 1)):
            for i in range(n):
                at = i * stride + j
                paths[at] = self.draw_before(alpha + j * self.k, paths[at + 1], uniforms[at])
        return True

    cdef void backward(self, Py_ssize_t m, real* out) noexcept nogil:
        """Turn each α_j in `out` into γ_j."""
        cdef Py_ssize_t j, at, k = self.k, width = self.width
        cdef vec* row = <vec*>self.row
        cdef size_t v
        scale(self.row, 1 / row_sum(self.row, width), width)
        unpad(out + (m - 1) * k, self.row, k)
        for j in range(m - 2, -1, -1):
            at = j % WINDOW
            if j == m - 2 or at == WINDOW - 1:
                self.transitions.forward_rows(self.window, strided(out + (j - at) * k, k, 1, NULL),
                                              at + 1)
            for v in range(vectors(width)):
                row[v] = divide(row[v], (<vec*>(self.window + at * width))[v])
            self.transitions.backward(self.ahead, self.row)
            pad(self.row, out + j * k, k, 0)
            product(self.row, self.row, self.ahead, 1, width)
            if j % RENORMALISE_EVERY == 0:
                scale(self.row, 1 / row_sum(self.row, width), width)
            unpad(out + j * k, self.row, k)
