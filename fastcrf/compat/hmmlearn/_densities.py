"""Convert hmmlearn's emission parameters to kernels, and the kernels' counts to its statistics."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from fastcrf._core.limits import MAX_OBSERVATION, MAX_SCORE, MAX_VARIANCE
from fastcrf._core.types import Bools, Floats
from fastcrf._kernels.checks import are_within
from fastcrf.compat.hmmlearn._data import Data, float_array
from fastcrf.compat.hmmlearn._engine import Emissions

_FEW_SYMBOLS = 100
_MANY_COLUMNS = 64
_TINY = np.finfo(float).tiny
_JITTER = 1e-7  # hmmlearn adds it to the diagonal of a matrix that it cannot factorise
_LOG_TWO_PI = math.log(2 * math.pi)
_LARGEST_FACTOR = math.sqrt(MAX_VARIANCE)


def quiet_log(probabilities: Any) -> Floats:
    """Take logs, with no warning where a probability is 0."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def precomputed(log_densities: Any) -> Emissions:
    """Make emissions from the log density of each position in each state."""
    logs = float_array(log_densities)
    if logs.ndim != 2 or not logs.size:
        raise ValueError(f"likelihoods must have shape (n_samples, n_components), not {logs.shape}")
    is_safe = are_within(logs.ravel(), -math.inf, MAX_SCORE[64])
    return Emissions("GivenEmissions", len(logs), (), (logs,), 1, is_safe)


def categorical(data: Data, table: Any, are_logs: bool, with_logs: bool) -> Emissions | None:
    """Make emissions from a (states, symbols) table, or None unless X is a column of those."""
    table = np.asarray(table)
    if data.symbols is None or table.ndim != 2 or data.symbols[1] >= table.shape[1]:
        return None
    codes, largest = data.symbols
    if len(codes) < table.shape[1] + _FEW_SYMBOLS:  # less work than preparing the whole table
        return precomputed(table.T[codes] if are_logs else quiet_log(table.T[codes]))
    by_symbol, logs = float_array(table.T), None
    if are_logs:
        with np.errstate(under="ignore"):
            by_symbol, logs = np.exp(by_symbol), by_symbol
    elif with_logs:
        logs = quiet_log(by_symbol)
    arguments = codes, np.arange(largest + 1, dtype=np.int32)
    is_safe = are_within(by_symbol.ravel(), 0, 2)
    return Emissions("CategoricalEmissions", len(codes), arguments, (by_symbol, logs), 1, is_safe)


def poisson(data: Data, rates: Any, constants: Floats) -> Emissions:
    """Make emissions from (states, columns) rates, and the log normaliser of each row of X."""
    rates = float_array(np.transpose(rates))
    if rates.ndim != 2:
        raise ValueError(
            f"the emissions' table must have a row for each state, not {rates.ndim} axes"
        )
    values, is_safe = data.columns(len(rates))
    is_safe = is_safe and are_within(rates.ravel(), 0, MAX_OBSERVATION)
    arguments = values, constants
    return Emissions(
        "PoissonEmissions", len(constants), arguments, (rates,), 8 * len(rates), is_safe
    )


@functools.cache
def _lower_triangle(d: int) -> Bools:
    return np.tri(d, dtype=bool)


def _cholesky(matrix: Floats) -> Floats:
    root, failure = lapack.dpotrf(matrix, lower=1)
    if failure:
        root, failure = lapack.dpotrf(matrix + _JITTER * np.eye(len(matrix)), lower=1)
    if failure:
        raise ValueError("a covariance matrix is not symmetric and positive definite")
    return root


def _gaussian_by_solving(values: Floats, means: Floats, roots: list[Floats]) -> Floats:
    """Compute log densities by triangular solves. With many columns, inverting costs too much."""
    out = np.empty((len(means), len(values)))
    for row, mean, root in zip(out, means, itertools.cycle(roots)):
        whitened = blas.dtrsm(1, root, (values - mean).T, lower=1, overwrite_b=1)
        squares = np.einsum("ij,ij->j", whitened, whitened)
        row[:] = -(squares + len(mean) * _LOG_TWO_PI) / 2 - np.log(root.diagonal()).sum()
    return out.T


def gaussian(data: Data, means: Any, covars: Any, kind: str, added: Any = None) -> Emissions:
    """Make Gaussian emissions, with `added` added to the log densities.

    Means are (states, d) or, for mixtures, (states, mixes, d). A tied covariance is shared along
    the last axis before d.
    """
    means, covars = float_array(means), float_array(covars)
    k, d = len(means), means.shape[-1]
    values, is_safe = data.columns(d)
    full = {"spherical": False, "diag": False, "full": True, "tied": True}[kind]
    is_safe = is_safe and are_within(means.ravel(), -MAX_OBSERVATION, MAX_OBSERVATION)
    if full:
        if covars.shape[-2:] != (d, d):
            raise ValueError(f"covariance matrices must be {d} by {d}, not of shape {covars.shape}")
        if not (np.isfinite(covars).all() and np.isfinite(means).all()):
            raise ValueError("means and covariances must not contain infs or NaNs")
        shared = covars[..., None, :, :] if kind == "tied" else covars
        roots = [_cholesky(matrix) for matrix in shared.reshape(-1, d, d)]
        if d >= _MANY_COLUMNS and means.ndim == 2 and len(roots) in (1, k):
            return precomputed(
                _gaussian_by_solving(values, means, roots) + (0 if added is None else added)
            )
        inverses = np.reshape([lapack.dtrtri(root, lower=1)[0] for root in roots], shared.shape)
        matrices = np.broadcast_to(inverses, (*means.shape, d))
        scales, factors = matrices.diagonal(axis1=-2, axis2=-1), matrices[..., _lower_triangle(d)]
    else:
        if kind == "spherical" and covars.ndim < means.ndim:
            covars = covars[..., None]
        if covars.shape != means.shape:
            covars = np.broadcast_to(covars, means.shape)
        scales = factors = np.maximum(covars, _TINY) ** -0.5
    is_safe = is_safe and are_within(factors.ravel(), -_LARGEST_FACTOR, _LARGEST_FACTOR)
    constants = np.add.reduce(np.log(scales), axis=-1) - d * _LOG_TWO_PI / 2
    if added is not None:
        constants += added
        # The kernel needs a possible mix in each state.
        is_safe = is_safe and bool(np.isfinite(constants.reshape(k, -1).max(axis=1)).all())
    n_mix = constants.size // k
    tables = tuple(
        [t.reshape(k, n_mix, -1).transpose(1, 2, 0) for t in (means, factors, constants)]
    )
    work = n_mix * (8 + d * full) * d
    return Emissions("GaussianEmissions", len(values), (values, False, full), tables, work, is_safe)


def gaussian_sums(counts: Floats, means: Floats, full: bool) -> tuple[Floats, Floats, Floats]:
    """Unpack Σ γ, Σ γ δ and Σ γ δ², or Σ γ δ δᵀ if `full`, for each mean, where δ = x − mean."""
    d = means.shape[-1]
    rows = counts.T.reshape(*means.shape[:-1], -1)
    mass, first = rows[..., 0], rows[..., 1 : 1 + d]
    if not full:
        return mass, first, rows[..., 1 + d : 1 + 2 * d]
    second, lower = np.empty((*means.shape, d)), _lower_triangle(d)
    second[..., lower] = second.swapaxes(-1, -2)[..., lower] = rows[..., 1 + d :]
    return mass, first, second


def outer(a: Floats, b: Floats) -> Floats:
    return a[..., :, None] * b[..., None, :]
