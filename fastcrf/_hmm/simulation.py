"""Rows that have not been seen: the states and observations that follow a sequence, and samples.

The rows to come are an array for each factor, in the form of its block. Their responses are 0, and
so are the lags that the past does not reach.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._chain.chain import chain_of
from fastcrf._chain.potentials import Potentials
from fastcrf._core.limits import MAX_OBSERVATION, require_memory, whole_number
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.chains.rates import Rates
from fastcrf._hmm.chains.transitions import long_run
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.record import Data, entered_rows, first_rows
from fastcrf._hmm.data.roles import read_future
from fastcrf._hmm.families.base import Factor
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.model import Model
from fastcrf._hmm.parameters import Params, shaped
from fastcrf._hmm.passes.e_step import EStep
from fastcrf._hmm.passes.stays import StaysEStep
from fastcrf._labels.values import label_array

Future = dict[Key, Floats]  # the covariates of the rows to come

_LARGEST_COUNT = 1e14  # that a simulation may feed back as a lag
_ITERATIONS = 200  # towards the long-run level of a rate or a probability
_TRANSIENT = 1e-9  # a state's long-run share, below which the chain leaves it for good
_UNIT_ROOT = 1e-12  # a singular value, below which a column wanders and has no level
_EXPLOSIVE = 1 + 1e-5  # a factor of growth for each step; rounding leaves a unit root below it


def futures_of(
    model: Model,
    future: Any,
    steps: int,
    count: int,
    *,
    of_chain: bool = False,
    begins: bool = False,
) -> list[Future]:
    """Read `future` for `count` sequences. If only the chain's are needed, more may be given.

    The covariates of the start are needed only if a sequence `begins` there.
    """
    of_steps = model.roles.of_chain if begins else model.roles.of_steps
    keys = [*dict.fromkeys([*of_steps, *model.emission_covariates])]
    if not of_steps and (model.roles.of_chain or keys) and (of_chain or not keys):
        return [{}] * count
    columns = read_future(future, keys, model.roles, {steps, count * steps})
    is_common = all(len(column) == steps for column in columns.values())
    firsts = [0] * count if is_common else range(0, count * steps, steps)
    return [{key: x[first : first + steps] for key, x in columns.items()} for first in firsts]


def _chain_columns(model: Model, future: Future, n: int) -> Floats:
    """Return the rows to come in the form of `Data.covariates`."""
    columns = [future.get(key, np.full(n, np.nan)) for key in model.roles.of_chain]
    return np.reshape(columns, (len(columns), n)).T


def log_tables(model: Model, columns: Floats, entered: Ints, is_recorded: Any = None) -> Floats:
    """Return the tables of the steps into some rows that no reader has seen together."""
    if (time := model.roles.time_column) is not None:
        at = len(model.roles.covariates)
        if len(back := entered[columns[entered, at] < columns[entered - 1, at]]):
            before, now = columns[back[0] - 1 : back[0] + 1, at]
            raise ValueError(f"column {time!r}: the time goes back from {before:g} to {now:g}")
        if np.isnan(columns[entered - 1, :at]).any():
            raise ValueError(
                "the rates depend on the covariates of the last row, which are missing"
            )
    steps = model.transitions.steps(columns, entered, is_recorded)
    return model.transitions.log_tables(model.theta, steps)


def table_for(model: Model, gap: float, covariates: Floats) -> Floats:
    """Return the table of one step, under the covariates of the moves."""
    if not model.transitions.varies:
        return model.params["transmat"].copy()
    chain = model.transitions
    return np.exp(chain.log_tables(model.theta, chain.step(gap, covariates))[0])


def transition_matrix(model: Model, gap: Any, covariates: Any) -> Floats:
    """Check the arguments of `HMM.transition_matrix`, and answer it."""
    roles, of_moves = model.roles, model.transitions.of_moves
    if covariates is not None and of_moves is None:
        raise ValueError("this model has no transition_covariates, so leave out covariates")
    terms = model.transitions.centre
    if covariates is not None:
        is_row = hasattr(covariates, "keys") and not hasattr(covariates, "columns")
        row = {key: [covariates[key]] for key in covariates.keys()} if is_row else covariates  # noqa: SIM118
        row = row if is_row or hasattr(row, "columns") else np.array(row, object).reshape(1, -1)
        terms = np.concatenate(
            list(read_future(row, list(roles.covariates), roles, {1}, "covariates").values())
        )
    if roles.time_column is not None:
        return table_for(
            model, shaped(1 if gap is None else gap, "gap", (), 0, MAX_OBSERVATION).item(), terms
        )
    if gap is not None and isinstance(model.transitions, Durations):
        raise ValueError("with durations a step's table depends on the stay so far; leave out gap")
    steps = whole_number(1 if gap is None else gap, "gap", 0)
    return np.linalg.matrix_power(table_for(model, 1, terms), steps)


def next_states(
    model: Model, last: Floats, before: Floats | None, future: Future, steps: int
) -> tuple[Floats, Floats]:
    """Return the next hidden states' probabilities as (sequences, steps, k), and their tables.

    `last` holds the probabilities at the end of each sequence, or zeros if it is empty. `before`
    holds the chain's columns there, if it has any; there is then one sequence.
    """
    k, columns = model.n_hidden, _chain_columns(model, future, steps)
    require_memory(8 * (last.size + 10 * k) * steps, f"forecast({steps})", "ask for fewer steps")
    both = np.vstack([columns[:1] if before is None else before, columns])
    tables = np.exp(model.hidden_tables(log_tables(model, both, 1 + np.arange(steps))))
    tables, out, now = np.broadcast_to(tables, (steps, k, k)), np.empty((steps, *last.shape)), last
    for step, table in enumerate(tables):
        now = now @ table
        if step == 0 and (is_empty := ~last.any(axis=1)).any():
            starts = model.transitions.log_starts(model.theta, columns[:1])
            now[is_empty] = np.exp(model.hidden_starts(starts))
        out[step] = now = now / now.sum(axis=1, keepdims=True)
    return out.swapaxes(0, 1), tables


def forecasts(
    passes: EStep, steps: int, future: Any, *, of_chain: bool
) -> list[tuple[Floats, Floats | None, Future]]:
    """Return what follows each sequence: the hidden states, any tables, and its `future`."""
    model, data = passes.model, passes.data
    count, has_rows = len(data.offsets) - 1, np.diff(data.offsets) > 0
    futures = futures_of(model, future, steps, count, of_chain=of_chain, begins=not has_rows.all())
    if isinstance(passes, StaysEStep):
        added = [_chain_columns(model, own, steps) for own in futures if model.roles.of_chain]
        states = passes.forecast(steps, np.vstack(added) if added else None)
        return list(zip(states, [None] * count, futures, strict=True))
    last = passes.last_posteriors()
    if data.covariates is None:
        states, tables = next_states(model, last, None, {}, steps)
        return list(zip(states, [tables[1:]] * count, futures, strict=True))
    found: list[tuple[Floats, Floats | None, Future]] = []
    for s, own in enumerate(futures):
        before = data.covariates[data.offsets[s + 1] - 1] if has_rows[s] else None
        states, tables = next_states(model, last[s : s + 1], before, own, steps)
        found.append((states[0], tables[1:], own))
    return found


def _rows_with(factor: Factor, future: Future, n: int) -> Floats:
    rows = np.zeros((n, max(len(factor.columns), 1) + factor.n_terms))
    for place, key in enumerate(factor.covariates, rows.shape[1] - len(factor.covariates)):
        rows[:, place] = future[key]
    return rows


def rows_after(model: Model, data: Data, sequence: int, future: Future, n: int) -> list[Floats]:
    """Return the n rows that follow a sequence."""
    found, (first, stop) = [], data.offsets[sequence : sequence + 2]
    for factor, block in zip(model.factors, data.blocks, strict=True):
        found.append(rows := _rows_with(factor, future, n))
        if size := factor.n_lagged:
            before = block.values[stop - 1, :size] if stop > first else np.full(size, np.nan)
            if np.isnan(before).any():
                raise ValueError(
                    f"to forecast, the last {factor.lags} value(s) of column "
                    f"{factor.columns[0]!r} must be there"
                )
            d = len(factor.columns)
            for j, row in enumerate(rows[: factor.lags]):
                row[d * (1 + j) : d + size] = before[: size - d * j]
    return found


def simulate(
    factor: Factor, params: Params, X: Floats, paths: Ints, rng: np.random.Generator
) -> Any:
    """Draw a factor's responses in the rows X along each path, as (paths × steps, ...)."""
    (count, n), d, size = paths.shape, len(factor.columns), factor.n_lagged
    if not size:
        return factor.family._draw(np.tile(X, (count, 1)), paths.ravel(), params, rng)
    series, now = np.empty((count, n, d)), np.tile(X[:1], (count, 1))
    largest = MAX_OBSERVATION if factor.family._is_linear else _LARGEST_COUNT
    for j in range(n):
        now[:, d + size :] = X[j, d + size :]
        series[:, j] = now[:, :d] = factor.family._draw(now, paths[:, j], params, rng)
        if not abs(now[:, :d]).max() <= largest:
            raise ValueError(f"the lags of column {factor.columns[0]!r} make it explode")
        now[:, d : d + size] = now[:, :size].copy()
    return series.reshape(-1, d)


def _sample_states(model: Model, columns: Floats, offsets: Ints, rng: np.random.Generator) -> Ints:
    """Draw the hidden states. A row that enters an exact state gets the time of the entry."""
    chain, theta, k = model.transitions, model.theta, model.n_hidden
    firsts, entered = first_rows(offsets, 1), entered_rows(offsets)
    scores, tables = np.zeros((len(columns), k)), log_tables(model, columns, entered)
    scores[firsts] = model.hidden_starts(chain.log_starts(theta, columns[firsts]))
    lattice = Potentials(scores, model.hidden_tables(tables), np.zeros(k), np.zeros(k), offsets)
    states = chain_of(lattice, single=False).sample(1, rng)[0]
    if isinstance(chain, Durations):
        return chain.drawn_out(theta, states, offsets, rng)
    if isinstance(chain, Rates) and chain.exact:
        chain.time_entries(theta, model.own_path(states), columns, offsets, rng)
    return states


def sample(model: Model, offsets: Ints, rng: np.random.Generator, future: Any) -> tuple[Any, Any]:
    """Draw stacked sequences: their observations, and the labels of their states."""
    n, roles = int(offsets[-1]), model.roles
    require_memory(40 * n * (model.n_hidden + 8), f"sample({n})", "draw fewer at a time")
    (covariates,) = futures_of(model, future, n, 1, begins=True)
    of_chain = _chain_columns(model, covariates, n)
    hidden = _sample_states(model, of_chain, offsets, rng)
    covariates |= zip(roles.of_chain, of_chain.T, strict=True)
    states = model.labelled(model.own_path(hidden))
    is_table = model.parts[0].names is None or roles.keys  # a preset gives a plain array
    columns: dict[Key, NDArray[Any]] = {}
    for factor in model.factors:
        X, pieces = _rows_with(factor, covariates, n), []
        params, has_lags = factor.hidden_params(model.theta, model.n_hidden), factor.lags and n
        for first, stop in itertools.pairwise(np.unique(offsets) if has_lags else [0, n]):
            if has_lags:
                level = _long_run_mean(model, factor, X[first], int(model.own_path(hidden[first])))
                X[first, len(factor.columns) :][: factor.n_lagged] = np.tile(level, factor.lags)
            pieces.append(simulate(factor, params, X[first:stop], hidden[None, first:stop], rng))
        drawn = np.concatenate(pieces)
        if isinstance(factor.family, Categorical):
            drawn = label_array(list(factor.family._alphabet))[drawn.ravel().astype(np.int64)]
        elif is_table:
            drawn = drawn.astype(np.float64)
        if not is_table:
            return drawn, states
        vectors = np.atleast_2d(drawn.T)
        columns |= zip(factor.columns or roles.others(len(vectors)), vectors, strict=True)
    ids = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return roles.table(columns | roles.with_factors(covariates), ids), states


def _long_run_mean(model: Model, factor: Factor, row: Floats, state: int) -> Any:
    """Return the mean in one state of a column with lags, under the covariates of a row.

    A random walk has none, and gets 0, since its steps are the same at any level. Growth depends
    on the level, which a model does not know, so that is refused.
    """
    family, own, lags, X = factor.family, factor.params(model.theta), factor.lags, row[None].copy()
    if isinstance(family, Categorical):  # symbols have no mean, and begin after the first
        return 0
    if not family._is_linear:
        for _ in range(_ITERATIONS):
            X[0, 1 : 1 + lags] = family._means(X, own, 0)[state, 0]
        return float(X[0, 1])
    # With m_b = E[x, and the state is b], shares π, intercepts c and the weights φ_l of lag l:
    #     m_b = π_b c_b + Σ_l φ_lb (m Aˡ)_b
    d, table = len(factor.columns), model.params["transmat"]
    intercepts = np.hstack([family._means(X, own, column) for column in range(d)])
    if isinstance(model.transitions, Durations):  # the geometric stays of the same means serve
        leaving = 1 / model.transitions.mean_stays(model.theta)
        table = table * leaving[:, None] + np.diag(1 - leaving)
    shares, identity = long_run(model.params["startprob"], table), np.eye(model.k)
    if shares[state] < _TRANSIENT:  # then its level is the one that it would hold for ever
        shares, table = identity[state], identity
    terms, power = [], identity
    slopes, size = own["coef"].reshape(model.k, d, -1)[..., 1 : 1 + lags * d], model.k * d
    for weights in np.split(slopes, lags, axis=2):
        power = power @ table
        term = np.einsum("ab,bji->aibj", power * (shares >= _TRANSIENT), weights)
        terms.append(term.reshape(size, size))
    companion = np.eye(size * lags, k=size)
    companion[:, :size] = np.vstack(terms)
    if abs(np.linalg.eigvals(companion)).max() > _EXPLOSIVE:
        raise ValueError(
            f"the lags of column {factor.columns[0]!r} make it explode, so it has no long-run mean "
            "for a sample to begin at. To go on from given values, use forecast_observations(X, "
            "steps); or else model the column's differences"
        )
    if family._memory:  # state 0 stands for those before the first row, which deviate by nothing
        return own["coef"][0, 0]
    system, totals = np.eye(size) - sum(terms), (shares[:, None] * intercepts).ravel()
    joint = np.linalg.lstsq(system.T, totals, rcond=_UNIT_ROOT)[0]
    return joint.reshape(model.k, d)[state] / shares[state]
