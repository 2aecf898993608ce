"""The lattices of one sequence, for the subclasses and programs that work on them.

Start and transition tables are probabilities. Where a value is NaN, or a probability negative,
the results are NaN, and a warning is logged.
"""

from __future__ import annotations

import logging
import math
from typing import Any

import numpy as np

from fastcrf._core.limits import MAX_LABELS, MAX_SCORE
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels.checks import are_within
from fastcrf.compat.hmmlearn._data import float_array, offsets_for
from fastcrf.compat.hmmlearn._densities import precomputed, quiet_log
from fastcrf.compat.hmmlearn._engine import Batch, lattice_kernel

_log = logging.getLogger("hmmlearn.base")
LEAST_STEP = 1e-300  # with scaling, hmmlearn refuses an observation less likely than this
_TRUSTED = 1e-280  # a sum this large has lost nothing that matters to underflow


def _checked_lattices(transmat: Any, *lattices: Any) -> list[Floats]:
    """Convert a transition table and lattices, and check the shapes that the kernels trust."""
    table, first, *others = arrays = [float_array(array) for array in (transmat, *lattices)]
    if first.ndim != 2 or not first.size or first.shape[1] > MAX_LABELS:
        raise ValueError(f"a lattice must have shape (n_samples, n_components), not {first.shape}")
    if table.shape != (first.shape[1],) * 2 or any(other.shape != first.shape for other in others):
        raise ValueError(f"shape mismatch among {[array.shape for array in arrays]}")
    return arrays


def _checked_model(startprob: Any, transmat: Any, frames: Any) -> list[Floats]:
    start, (table, scores) = float_array(startprob), _checked_lattices(transmat, frames)
    if start.shape != (len(table),):
        raise ValueError(f"shape mismatch between {start.shape} and {table.shape}")
    return [start, table, scores]


def _is_safe(start: Floats, table: Floats, scores: Floats) -> bool:
    """Tell whether the kernels may take these values, and log a warning if not."""
    top = MAX_SCORE[64]
    is_chain = are_within(start, 0, top) and are_within(table.ravel(), 0, top)
    if is_chain and are_within(scores.ravel(), -math.inf, top):
        return True
    _log.warning("The result is NaN: a parameter or likelihood is NaN, infinite or negative.")
    return False


def _messages(start: Floats, table: Floats, scores: Floats, forward: bool) -> tuple[float, Floats]:
    if not _is_safe(start, table, scores):
        return math.nan, np.full(scores.shape, math.nan)
    log_z, lattice = np.zeros(1), np.empty(scores.shape)
    kernel = lattice_kernel(start, table, scores, offsets_for(None, len(scores)))
    kernel.messages(log_z, lattice, forward, False)
    return float(log_z[0]), lattice


def forward_filter(
    start: Floats, table: Floats, scores: Floats, offsets: Ints
) -> tuple[Floats, Floats]:
    """Compute p(state | observations so far), and p(observation | those before).

    If the latter is too small for scaling, raise hmmlearn's error.
    """
    log_z, lattice = np.zeros(len(offsets) - 1), np.zeros(scores.shape)
    lattice_kernel(start, table, scores, offsets).filter(log_z, lattice)
    with np.errstate(all="ignore"):
        ahead = np.empty(scores.shape)
        np.matmul(lattice[:-1], table, out=ahead[1:])
        ahead[offsets[:-1]] = start
        steps = np.einsum("jb,jb->j", ahead, np.exp(scores))
    if log_z.min() == -math.inf or (steps < LEAST_STEP).any():
        raise ValueError("scaling met an underflow in the forward pass; use implementation='log'")
    return lattice, steps


def forward_log(startprob: Any, transmat: Any, log_frameprob: Any) -> tuple[float, Floats]:
    """Compute the log-likelihood and log α."""
    start, table, scores = _checked_model(startprob, transmat, log_frameprob)
    return _messages(start, table, scores, forward=True)


def backward_log(startprob: Any, transmat: Any, log_frameprob: Any) -> Floats:
    """Compute log β."""
    start, table, scores = _checked_model(startprob, transmat, log_frameprob)
    return _messages(start, table, scores, forward=False)[1]


def forward_scaling(startprob: Any, transmat: Any, frameprob: Any) -> tuple[float, Floats, Floats]:
    """Compute the log-likelihood, α with each row scaled to sum to 1, and each step's factor."""
    start, table, scores = _checked_model(startprob, transmat, quiet_log(float_array(frameprob)))
    if not _is_safe(start, table, scores):
        return math.nan, np.full(scores.shape, math.nan), np.full(len(scores), math.nan)
    lattice, steps = forward_filter(start, table, scores, offsets_for(None, len(scores)))
    return float(np.log(steps).sum()), lattice, 1 / steps


def backward_scaling(startprob: Any, transmat: Any, frameprob: Any, scaling: Any) -> Floats:
    """Compute β_j, times the factors of step j and of the steps after it."""
    start, table, frames = _checked_model(startprob, transmat, frameprob)
    factors = float_array(scaling)
    if factors.shape != (len(frames),):
        raise ValueError(f"shape mismatch between {factors.shape} and {frames.shape}")
    with np.errstate(divide="ignore", under="ignore"):
        scores = np.log(frames * factors[:, None])
        return np.exp(_messages(start, table, scores, forward=False)[1]) * factors[:, None]


def compute_scaling_xi_sum(fwd: Any, transmat: Any, bwd: Any, frameprob: Any) -> Floats:
    """Compute the expected count of each transition, from scaled lattices."""
    table, alpha, beta, frames = _checked_lattices(transmat, fwd, bwd, frameprob)
    with np.errstate(under="ignore"):
        return table * (alpha[:-1].T @ (frames[1:] * beta[1:]))


def compute_log_xi_sum(fwd: Any, transmat: Any, bwd: Any, log_frameprob: Any) -> Floats:
    """Compute the log of the expected count of each transition, from log α and log β.

    One matrix product gives the sums; any that is too small to trust is taken again in logs.
    """
    table, alpha, beta, scores = _checked_lattices(transmat, fwd, bwd, log_frameprob)
    if len(scores) == 1:
        return np.full(table.shape, -math.inf)
    with np.errstate(all="ignore"):
        before, after = alpha[:-1], scores[1:] + beta[1:]
        shifts = after.max(axis=1, keepdims=True)
        before, after = before + shifts, after - shifts
        top = before.max()
        sums = np.exp(before - top).T @ np.exp(after)
        result = np.log(sums) + top
        doubtful = (sums < _TRUSTED) & (table > 0)
        for a in np.flatnonzero(doubtful.any(axis=1)):
            result[a, doubtful[a]] = np.logaddexp.reduce(before[:, a, None] + after[:, doubtful[a]])
        return result + np.log(table) - np.logaddexp.reduce(alpha[-1])


def viterbi(startprob: Any, transmat: Any, log_frameprob: Any) -> tuple[float, Ints]:
    """Return the log probability of the best path, and that path."""
    start, table, scores = _checked_model(startprob, transmat, log_frameprob)
    if not _is_safe(start, table, scores):
        return math.nan, np.zeros(len(scores), np.int64)
    return Batch(start, table, precomputed(scores), offsets_for(None, len(scores))).viterbi()
