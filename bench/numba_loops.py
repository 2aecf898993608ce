"""Forward-backward and Viterbi as a user of numba would write them: plain loops, compiled."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from bench.chains import Workload


@numba.njit(fastmath=True)
def marginals(scores, start, table, offsets):
    k = len(start)
    emit, gamma, beta, r = np.empty_like(scores), np.empty_like(scores), np.empty(k), np.empty(k)
    for first, stop in zip(offsets[:-1], offsets[1:]):  # noqa: B905, RUF007, numba takes neither
        for j in range(first, stop):
            top, total = scores[j].max(), 0.0
            for b in range(k):
                ahead = start[b] if j == first else 0.0
                for a in range(k if j > first else 0):
                    ahead += gamma[j - 1, a] * table[a, b]
                emit[j, b] = np.exp(scores[j, b] - top)
                gamma[j, b] = ahead * emit[j, b]
                total += gamma[j, b]
            for b in range(k):
                gamma[j, b] /= total
                emit[j, b] /= total
        beta[:] = 1
        for j in range(stop - 1, first - 1, -1):
            for b in range(k):
                gamma[j, b] *= beta[b]
                r[b] = emit[j, b] * beta[b]
            for a in range(k):
                beta[a] = 0
                for b in range(k):
                    beta[a] += table[a, b] * r[b]
    return gamma


@numba.njit
def viterbi(scores, log_start, log_table):
    n, k = scores.shape
    back, path = np.empty((n, k), np.uint8), np.empty(n, np.int64)
    delta, following = log_start + scores[0], np.empty(k)
    for j in range(1, n):
        for b in range(k):
            best, source = delta[0] + log_table[0, b], 0
            for a in range(1, k):
                if delta[a] + log_table[a, b] > best:
                    best, source = delta[a] + log_table[a, b], a
            following[b], back[j, b] = best + scores[j, b], source
        delta, following = following, delta
    path[-1] = delta.argmax()
    for j in range(n - 1, 0, -1):
        path[j - 1] = back[j, path[j]]
    return path


def calls(w: Workload) -> dict[str, Callable[[], Any]]:
    """Each gives a list of stacked results. The first call compiles, and is not timed."""
    rows, offsets = w.scores.reshape(-1, len(w.start)), np.append(0, np.cumsum(w.lengths))
    return {
        "marginals": lambda: [marginals(rows, w.start, w.transitions, offsets)],
        "viterbi": lambda: [viterbi(scores, w.log_start, w.table) for scores in w.scores],
    }
