# Which attributes can have a weight under L1, judged from the residuals r_j of each position:
#     gradient(f, b) = Σ_j x_jf r_j(b),    and so    |gradient(f, b)| ≤ Σ_j |x_jf| max_b |r_j(b)|
# The bound takes one number an attribute, and leaves few whose gradient must be held.
#
# Needs linear/scores.pxi.

def bound_gradients(Design design, Py_ssize_t low, Py_ssize_t high, const real[::1] residuals,
                    real[::1] bounds):
    """Add these positions' terms of the bound. Attribute f has bounds[f + 1]."""
    cdef Entries attributes = design.attributes
    cdef Py_ssize_t j, e, width = padded(design.places.k)
    cdef vec top
    cdef real largest
    cdef size_t v
    with nogil:
        for j in range(low, high):
            top = splat(0)
            for v in range(vectors(width)):
                top = larger(top, magnitude(load(&residuals[j * width + v * LANES])))
            largest = max_lanes(top)
            for e in range(attributes.starts[j], attributes.starts[j + 1]):
                bounds[attributes.targets[e] + 1] += largest * <real>(
                    fabs(attributes.values[e]) if attributes.values else 1)


def add_gradients(Design design, Py_ssize_t low, Py_ssize_t high, const real[::1] residuals,
                  const int32_t[::1] row_of, real[::1] gradients):
    """Add these positions' terms of the gradient. Attribute f has padded row row_of[f + 1]."""
    cdef Entries attributes = design.attributes
    cdef Py_ssize_t j, e, width = padded(design.places.k)
    with nogil:
        mode = flush_subnormals()
        for j in range(low, high):
            for e in range(attributes.starts[j], attributes.starts[j + 1]):
                add_scaled(&gradients[row_of[attributes.targets[e] + 1] * width],
                           <real>attributes.values[e] if attributes.values else 1,
                           &residuals[j * width], width)
        restore_subnormals(mode)
