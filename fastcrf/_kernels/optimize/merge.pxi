# Steps over a range of the whole weight vector, between the online solvers' visits.
#
# Needs simd/vector.pxi.

def merge(Py_ssize_t low, Py_ssize_t high, real[:, ::1] replicas, real[::1] base,
          real[::1] average, real share, real threshold, real decay, real blend):
    """Merge the threads' steps and hand the result back to each.

    base ← decay shrink(base + share Σ (replica − base), threshold)
    average ← average + blend (base − average)
    """
    cdef Py_ssize_t r, n
    cdef vec old, new, mean, zero = splat(0)
    with nogil:
        while low < high:
            n = min(high - low, LANES)
            old, new = load_first(&base[low], n, zero), zero
            for r in range(replicas.shape[0]):
                new = add(new, sub(load_first(&replicas[r, low], n, zero), old))
            new = mul(shrink(mul_add(splat(share), new, old), splat(threshold)), splat(decay))
            store_first(&base[low], n, new)
            for r in range(replicas.shape[0]):
                store_first(&replicas[r, low], n, new)
            mean = load_first(&average[low], n, zero)
            store_first(&average[low], n, mul_add(splat(blend), sub(new, mean), mean))
            low += LANES


def recentre(Py_ssize_t low, Py_ssize_t high, real[:, ::1] replicas, real[::1] base,
             const real[::1] average, real[::1] centre, real threshold, real strength,
             real next_strength):
    """Move the centre to shrink(average), and return how far it went, squared.

    With m the proximal strength, m base − (m − 1) centre depends on the duals alone, and is kept.
    """
    cdef Py_ssize_t r, n
    cdef vec old, new, step, weights, zero = splat(0)
    cdef double moved = 0
    with nogil:
        while low < high:
            n = min(high - low, LANES)
            old = load_first(&centre[low], n, zero)
            new = shrink(load_first(&average[low], n, zero), splat(threshold))
            step = sub(new, old)
            weights = sub(mul(sub(load_first(&base[low], n, zero), old), splat(strength)), step)
            weights = mul_add(weights, splat(1 / next_strength), new)
            store_first(&centre[low], n, new)
            store_first(&base[low], n, weights)
            for r in range(replicas.shape[0]):
                store_first(&replicas[r, low], n, weights)
            moved += sum_lanes(mul(step, step))
            low += LANES
    return moved
