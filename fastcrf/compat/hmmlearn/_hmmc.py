"""The lattices of one sequence, for code that works on them itself.

Start and transition tables are probabilities. Where a value is NaN, or a probability negative,
the results are NaN, and a warning is logged.
"""

from __future__ import annotations

import contextlib
import logging
import math
from typing import Any

import numpy as np

from fastcrf._core.limits import MAX_LABELS, MAX_SCORE
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import engine_for
from fastcrf._kernels.checks import are_within
from fastcrf._kernels.hmm.updates import logs
from fastcrf.compat.hmmlearn._data import floats
from fastcrf.compat.hmmlearn._densities import given, log_of
from fastcrf.compat.hmmlearn._engine import Passes

_log = logging.getLogger("hmmlearn.base")
LEAST_STEP = 1e-300  # with scaling, hmmlearn refuses an observation less likely than this
_TRUSTED = 1e-280  # a sum this large has lost nothing that matters to underflow


def _lattices(transmat: Any, *lattices: Any) -> list[Floats]:
    """Convert a transition table and lattices, and check the shapes that the kernels trust."""
    table, first, *others = arrays = [floats(array) for array in (transmat, *lattices)]
    if first.ndim != 2 or not first.size or first.shape[1] > MAX_LABELS:
        raise ValueError(f"a lattice must have shape (n_samples, n_components), not {first.shape}")
    if table.shape != (first.shape[1],) * 2 or any(other.shape != first.shape for other in others):
        raise ValueError(f"shape mismatch among {[array.shape for array in arrays]}")
    return arrays


def _model(startprob: Any, transmat: Any, frames: Any) -> list[Floats]:
    start, (table, scores) = floats(startprob), _lattices(transmat, frames)
    if start.shape != (len(table),):
        raise ValueError(f"shape mismatch between {start.shape} and {table.shape}")
    return [start, table, scores]


def _is_sound(start: Floats, table: Floats, scores: Floats) -> bool:
    top = MAX_SCORE[64]
    is_chain = are_within(start, 0, top) and are_within(table.ravel(), 0, top)
    if is_chain and are_within(scores.ravel(), -math.inf, top):
        return True
    _log.warning("The result is NaN: a parameter or likelihood is NaN, infinite or negative.")
    return False


def _chains(start: Floats, table: Floats, scores: Floats, offsets: Ints | None = None) -> Any:
    if offsets is None:
        offsets = np.array([0, len(scores)], np.int64)
    k = len(start)
    # One table serves every edge, so the edges' own offsets are not used.
    kernel = engine_for(64, k).Chains(
        scores, logs(table), logs(start), np.zeros(k), offsets, offsets
    )
    kernel.select(0, len(offsets) - 1)
    return kernel


def _messages(start: Floats, table: Floats, scores: Floats, forward: bool) -> tuple[float, Floats]:
    if not _is_sound(start, table, scores):
        return math.nan, np.full(scores.shape, math.nan)
    log_z, lattice = np.zeros(1), np.empty(scores.shape)
    _chains(start, table, scores).messages(log_z, lattice, forward, False)
    return float(log_z[0]), lattice


def filtered(start: Floats, table: Floats, scores: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """Compute p(state | observations so far), and p(observation | those before).

    If the latter is too small for scaling, raise hmmlearn's error.
    """
    log_z, lattice = np.zeros(len(offsets) - 1), np.zeros(scores.shape)
    _chains(start, table, scores, offsets).filter(log_z, lattice)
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
    start, table, scores = _model(startprob, transmat, log_frameprob)
    return _messages(start, table, scores, forward=True)


def backward_log(startprob: Any, transmat: Any, log_frameprob: Any) -> Floats:
    """Compute log β."""
    start, table, scores = _model(startprob, transmat, log_frameprob)
    return _messages(start, table, scores, forward=False)[1]


def forward_scaling(startprob: Any, transmat: Any, frameprob: Any) -> tuple[float, Floats, Floats]:
    """Compute the log-likelihood, α with each row scaled to sum to 1, and each step's factor."""
    start, table, scores = _model(startprob, transmat, log_of(floats(frameprob)))
    if not _is_sound(start, table, scores):
        return math.nan, np.full(scores.shape, math.nan), np.full(len(scores), math.nan)
    lattice, steps = filtered(start, table, scores, np.array([0, len(scores)], np.int64))
    return float(np.log(steps).sum()), lattice, 1 / steps


def backward_scaling(startprob: Any, transmat: Any, frameprob: Any, scaling: Any) -> Floats:
    """Compute β_j, times the factors of step j and of the steps after it."""
    (start, table, frames), factors = _model(startprob, transmat, frameprob), floats(scaling)
    if factors.shape != (len(frames),):
        raise ValueError(f"shape mismatch between {factors.shape} and {frames.shape}")
    with np.errstate(divide="ignore", under="ignore"):
        scores = np.log(frames * factors[:, None])
        return np.exp(_messages(start, table, scores, forward=False)[1]) * factors[:, None]


def compute_scaling_xi_sum(fwd: Any, transmat: Any, bwd: Any, frameprob: Any) -> Floats:
    """Compute the expected count of each transition, from scaled lattices."""
    table, alpha, beta, frames = _lattices(transmat, fwd, bwd, frameprob)
    with np.errstate(under="ignore"):
        return table * (alpha[:-1].T @ (frames[1:] * beta[1:]))


def compute_log_xi_sum(fwd: Any, transmat: Any, bwd: Any, log_frameprob: Any) -> Floats:
    """Compute the log of the expected count of each transition, from log α and log β.

    One matrix product gives the sums; any that is too small to trust is taken again in logs.
    """
    table, alpha, beta, scores = _lattices(transmat, fwd, bwd, log_frameprob)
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
    start, table, scores = _model(startprob, transmat, log_frameprob)
    if not _is_sound(start, table, scores):
        return math.nan, np.zeros(len(scores), np.int64)
    emissions, offsets = given(scores), np.array([0, len(scores)], np.int64)
    with contextlib.closing(Passes(offsets, emissions)) as passes:
        return passes.viterbi(start, table, emissions)
