# Operations on rows. A padded row starts on a vector boundary and fills whole vectors; n counts
# its numbers. The caller's own rows hold just k numbers, and go through `pad` and `unpad`.
#
# Needs simd/vector.pxi.

cdef inline size_t vectors(size_t n) noexcept nogil:
    """Return how many whole vectors n numbers fill."""
    return n // <size_t>LANES


cdef inline real epsilon() noexcept nogil:
    """Return the gap between 1 and the next number."""
    return 2.0 ** -52 if REAL_BITS == 64 else 2.0 ** -23


cdef inline void pad(real* out, const real* row, Py_ssize_t k, real filler) noexcept nogil:
    """Copy k numbers into a padded row, and set its padding to `filler`."""
    cdef Py_ssize_t i, last = vectors(k - 1) * LANES
    for i in range(<Py_ssize_t>vectors(last)):
        store(out + i * LANES, load(row + i * LANES))
    store(out + last, load_first(row + last, k - last, splat(filler)))


cdef inline void unpad(real* out, const real* row, Py_ssize_t k) noexcept nogil:
    """Copy the first k numbers of a padded row."""
    cdef Py_ssize_t i, last = vectors(k - 1) * LANES
    for i in range(<Py_ssize_t>vectors(last)):
        store(out + i * LANES, load(row + i * LANES))
    store_first(out + last, k - last, load(row + last))


cdef inline void write_numbers(void* out, Py_ssize_t itemsize, Py_ssize_t at, const real* numbers,
                               Py_ssize_t n) noexcept nogil:
    """Copy n numbers into an array of reals or of float32, from index `at` on."""
    cdef Py_ssize_t i
    if itemsize != sizeof(real):
        for i in range(n):
            (<float*>out)[at + i] = numbers[i]
    elif n:
        unpad(<real*>out + at, numbers, n)


cdef inline void clear(real* row, Py_ssize_t n) noexcept nogil:
    memset(row, 0, n * sizeof(real))


cdef inline void fill(real* row, real value, Py_ssize_t n) noexcept nogil:
    cdef size_t i
    for i in range(vectors(n)):
        (<vec*>row)[i] = splat(value)


cdef inline void add_scaled(real* out, real factor, const real* row, Py_ssize_t n) noexcept nogil:
    cdef size_t i
    for i in range(vectors(n)):
        (<vec*>out)[i] = mul_add(splat(factor), (<vec*>row)[i], (<vec*>out)[i])


cdef inline void add_shrunk(real* out, real factor, const real* row, real threshold,
                            Py_ssize_t n) noexcept nogil:
    """Add `factor` times the row, with each number moved towards 0 by `threshold`."""
    cdef size_t i
    cdef vec term
    for i in range(vectors(n)):
        term = shrink((<vec*>row)[i], splat(threshold))
        (<vec*>out)[i] = mul_add(splat(factor), term, (<vec*>out)[i])


cdef inline void scale(real* row, real factor, Py_ssize_t n) noexcept nogil:
    cdef size_t i
    for i in range(vectors(n)):
        (<vec*>row)[i] = mul((<vec*>row)[i], splat(factor))


cdef inline void product(real* out, const real* x, const real* y, real factor,
                         Py_ssize_t n) noexcept nogil:
    """Set out = factor · x ⊙ y."""
    cdef size_t i
    for i in range(vectors(n)):
        (<vec*>out)[i] = mul(mul((<vec*>x)[i], splat(factor)), (<vec*>y)[i])


cdef inline real dot(const real* x, const real* y, Py_ssize_t n) noexcept nogil:
    cdef size_t i
    cdef vec total = splat(0)
    for i in range(vectors(n)):
        total = mul_add((<vec*>x)[i], (<vec*>y)[i], total)
    return sum_lanes(total)


cdef inline real row_sum(const real* row, Py_ssize_t n) noexcept nogil:
    cdef size_t i
    cdef vec total = splat(0)
    for i in range(vectors(n)):
        total = add(total, (<vec*>row)[i])
    return sum_lanes(total)


cdef inline real row_max(const real* row, Py_ssize_t n) noexcept nogil:
    cdef size_t i
    cdef vec top = (<vec*>row)[0]
    for i in range(1, vectors(n)):
        top = larger(top, (<vec*>row)[i])
    return max_lanes(top)


cdef inline bint row_below(const real* row, real limit, Py_ssize_t n) noexcept nogil:
    """Return whether any number is below the limit."""
    cdef size_t i
    cdef vec least = (<vec*>row)[0]
    for i in range(1, vectors(n)):
        least = smaller(least, (<vec*>row)[i])
    return any_below(least, splat(limit))


cdef inline real subtract_max(real* row, Py_ssize_t n) noexcept nogil:
    """Subtract a row's maximum from it and return that; a row of -inf stays as it is."""
    cdef size_t i
    cdef real top = row_max(row, n)
    if top > -INFINITY:
        for i in range(vectors(n)):
            (<vec*>row)[i] = sub((<vec*>row)[i], splat(top))
    return top


cdef inline void exponentiate(real* out, const real* row, real top, Py_ssize_t n) noexcept nogil:
    """Set out = exp(row − top). No number may be above `top`."""
    cdef vec some[EXPONENTIALS_AT_ONCE]
    cdef size_t i, done = 0
    while done + EXPONENTIALS_AT_ONCE <= vectors(n):
        for i in range(<size_t>EXPONENTIALS_AT_ONCE):
            some[i] = sub((<vec*>row)[done + i], splat(top))
        exponentials(<vec*>out + done, some, EXPONENTIALS_AT_ONCE)
        done += EXPONENTIALS_AT_ONCE
    for i in range(done, vectors(n)):
        (<vec*>out)[i] = exponential(sub((<vec*>row)[i], splat(top)))


cdef double softmax(real* row, real total, Py_ssize_t n) noexcept nogil:
    """Turn logs into shares of `total`, and return their entropy, or -inf if there is no mass."""
    cdef size_t i
    cdef vec logs, shares, moment = splat(0)
    if subtract_max(row, n) == -INFINITY:
        return -INFINITY
    for i in range(vectors(n)):
        logs = larger((<vec*>row)[i], splat(-1000))  # so that 0 log 0 = 0
        shares = exponential(logs)
        moment = mul_add(shares, logs, moment)
        (<vec*>row)[i] = shares
    cdef double mass = row_sum(row, n)
    scale(row, total / mass, n)
    return log(mass) - sum_lanes(moment) / mass


def all_below(const real[::1] numbers, real limit) -> bool:
    """Return whether every number is below the limit, which NaN is not."""
    cdef Py_ssize_t i, n = numbers.shape[0], whole = vectors(n)
    cdef vec faults = splat(0)
    with nogil:
        for i in range(whole):
            faults = if_above(splat(limit), load(&numbers[i * LANES]), faults, splat(1))
    for i in range(whole * LANES, n):
        if not numbers[i] < limit:
            return False
    return sum_lanes(faults) == 0
