"""Rows that have not been seen: the states and observations that follow a sequence, and samples.

The rows to come are an array for each factor, in the form of its block. Their responses are 0, and
so are the lags that the past does not reach.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._chain.chain import Chain
from fastcrf._core.limits import MAX_OBSERVATION, require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.data.roles import read_future
from fastcrf._hmm.families.base import Factor
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.model import Model
from fastcrf._hmm.transitions import COEF, log_tables, long_run
from fastcrf._labels.values import label_array

Future = dict[Key, Floats]  # the covariates of the rows to come

_LARGEST_COUNT = 1e14  # that a simulation may feed back as a lag
_ITERATIONS = 200  # towards the long-run level of a rate or a probability
_TRANSIENT = 1e-9  # a state's long-run share, below which the chain leaves it for good
_UNIT_ROOT = 1e-12  # a singular value, below which a column wanders and has no level


def futures_of(
    model: Model, future: Any, steps: int, count: int, *, of_chain: bool = False
) -> list[Future]:
    """Read `future` for `count` sequences. If only the chain's are needed, more may be given."""
    keys = [*dict.fromkeys([*model.roles.covariates, *model.emission_covariates])]
    if of_chain and keys and not model.roles.covariates:
        return [{}] * count
    columns = read_future(future, keys, model.roles, {steps, count * steps})
    is_common = all(len(column) == steps for column in columns.values())
    firsts = [0] * count if is_common else range(0, count * steps, steps)
    return [{key: x[first : first + steps] for key, x in columns.items()} for first in firsts]


def _log_moves(model: Model, future: Future) -> Floats:
    """Return the log table into each row to come; or the one table, without covariates."""
    if not model.roles.covariates:
        return model.log_chain[1]
    return log_tables(
        model.params[COEF], np.column_stack([future[k] for k in model.roles.covariates])
    )


def next_states(model: Model, last: Floats, future: Future, steps: int) -> tuple[Floats, Floats]:
    """Return the next states' probabilities as (sequences, steps, k), and the tables into them.

    `last` holds the probabilities at the end of each sequence, or zeros if it is empty.
    """
    require_memory(
        8 * (last.size + 10 * model.k) * steps, f"forecast({steps})", "ask for fewer steps"
    )
    tables = np.broadcast_to(np.exp(_log_moves(model, future)), (steps, model.k, model.k))
    out, now = np.empty((steps, *last.shape)), last
    for step, table in enumerate(tables):
        now = now @ table
        if step == 0:
            now[~last.any(axis=1)] = model.params["startprob"]
        out[step] = now = now / now.sum(axis=1, keepdims=True)
    return out.swapaxes(0, 1), tables


def forecast_states(model: Model, last: Floats, steps: int, future: Any) -> Floats:
    """Return the probability of each state after each sequence, as (sequences, steps, k)."""
    futures = futures_of(model, future, steps, len(last), of_chain=True)
    if not model.roles.covariates:
        return next_states(model, last, {}, steps)[0]
    rows = [
        next_states(model, now[None], own, steps)[0] for now, own in zip(last, futures, strict=True)
    ]
    return np.reshape(rows, (len(last), steps, model.k))


def _rows_with(factor: Factor, future: Future, n: int) -> Floats:
    rows = np.zeros((n, max(len(factor.columns), 1) + factor.n_terms))
    for place, key in enumerate(factor.covariates, 1 + factor.lags):
        rows[:, place] = future[key]
    return rows


def rows_after(model: Model, data: Data, sequence: int, future: Future, n: int) -> list[Floats]:
    """Return the n rows that follow a sequence."""
    found, (first, stop) = [], data.offsets[sequence : sequence + 2]
    for factor, block in zip(model.factors, data.blocks, strict=True):
        found.append(rows := _rows_with(factor, future, n))
        if lags := factor.lags:
            before = block.values[stop - 1, :lags] if stop > first else np.full(lags, np.nan)
            if np.isnan(before).any():
                raise ValueError(
                    f"to forecast, the last {lags} value(s) of column {factor.columns[0]!r} must "
                    "be there"
                )
            for j, row in enumerate(rows[:lags]):
                row[1 + j : 1 + lags] = before[: lags - j]
    return found


def simulate(
    factor: Factor, theta: Floats, X: Floats, paths: Ints, rng: np.random.Generator
) -> Any:
    """Draw a factor's responses in the rows X along each path, as (paths × steps, ...)."""
    (count, n), params, lags = paths.shape, factor.params(theta), factor.lags
    if not lags:
        return factor.family._draw(np.tile(X, (count, 1)), paths.ravel(), params, rng)
    series, now = np.empty((count, lags + n)), np.empty((count, X.shape[1]))
    series[:, :lags] = X[:1, lags:0:-1] if n else 0
    for j in range(n):
        now[:] = X[j]
        now[:, lags:0:-1] = series[:, j : j + lags]
        drawn = series[:, lags + j] = factor.family._draw(now, paths[:, j], params, rng)[:, 0]
        if not abs(drawn).max() <= (
            MAX_OBSERVATION if factor.family._is_linear else _LARGEST_COUNT
        ):
            raise ValueError(f"the lags of column {factor.columns[0]!r} make it explode")
    return series[:, lags:].reshape(-1, 1)


def sample(model: Model, n: int, rng: np.random.Generator, future: Any) -> tuple[Any, NDArray[Any]]:
    """Draw a sequence: its observations, and the labels of its states."""
    require_memory(40 * n * (model.k + 8), f"sample({n})", "draw fewer at a time")
    (covariates,) = futures_of(model, future, n, 1)
    tables = _log_moves(model, covariates)[1 if model.roles.covariates else 0 :]
    states = Chain(np.zeros((n, model.k)), tables, model.log_chain[0]).sample(1, rng)[0]
    is_table = model.parts[0].names is None or model.roles.keys  # a preset gives a plain array
    columns: dict[Key, NDArray[Any]] = {}
    for factor in model.factors:
        X = _rows_with(factor, covariates, n)
        if factor.lags and n:
            X[0, 1 : 1 + factor.lags] = _long_run_mean(model, factor, X[0], int(states[0]))
        drawn = simulate(factor, model.theta, X, states[None], rng)
        if isinstance(factor.family, Categorical):
            drawn = label_array(list(factor.family._alphabet))[drawn]
        elif is_table:
            drawn = drawn.astype(np.float64)
        if not is_table:
            return drawn, model.labelled(states)
        vectors = np.atleast_2d(drawn.T)
        columns |= zip(factor.columns or model.roles.others(len(vectors)), vectors, strict=True)
    return model.roles.table(columns | covariates, n), model.labelled(states)


def _long_run_mean(model: Model, factor: Factor, row: Floats, state: int) -> float:
    """Return the mean in one state of a column with lags, under the covariates of a row.

    It is 0 if there is none, as for a random walk.
    """
    family, own, lags, X = factor.family, factor.params(model.theta), factor.lags, row[None].copy()
    if not family._is_linear:
        for _ in range(_ITERATIONS):
            X[0, 1 : 1 + lags] = family._means(X, own, 0)[state, 0]
        return float(X[0, 1])
    # With m_b = E[x, and the state is b], shares π, intercepts c and the weights φ_l of lag l:
    #     m_b = π_b c_b + Σ_l φ_lb (m Aˡ)_b
    intercepts, table = family._means(X, own, 0)[:, 0], model.params["transmat"]
    shares, identity = long_run(model.params["startprob"], table), np.eye(model.k)
    if shares[state] < _TRANSIENT:  # then its level is the one that it would hold for ever
        shares, table = identity[state], identity
    system, power = identity.copy(), identity
    for weights in own["coef"][:, 1 : 1 + lags].T:
        power = power @ table
        system -= power * weights
    joint = np.linalg.lstsq(system.T, shares * intercepts, rcond=_UNIT_ROOT)[0]
    return float(joint[state] / shares[state])
