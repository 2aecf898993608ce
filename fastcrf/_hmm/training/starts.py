"""Where Baum-Welch starts: from labels, from a left-to-right order, or from k-means."""

from __future__ import annotations

import functools

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.clusters import (
    Hints,
    Moves,
    Seeding,
    Style,
    k_means,
    sample_size,
    some_rows,
    trimmed,
)
from fastcrf._hmm.data.record import Block, Data, location
from fastcrf._hmm.families.base import Factor, Scale
from fastcrf._hmm.model import Model
from fastcrf._hmm.parameters import Params
from fastcrf._hmm.regression import newton_step
from fastcrf._hmm.training.baum_welch import BaumWelch

_ORDERED_SAMPLE = 1 << 18
_CYCLING = 9  # to 1, the odds of moving on to the next state in a start that cycles
_RUNS_A_STATE = 3  # in a start that cuts the rows at random
_REACH = 5  # rows on each side, which a state that persists mostly shares
_MOST_EXCEPTIONS = 64  # rows that are added to a sample for the sake of one block


class Starts:
    """It draws the entries of a model's θ that are NaN, from a sample of the data."""

    def __init__(self, em: BaumWelch, rng: np.random.Generator) -> None:
        self._em, self._rng, self._model = em, rng, em.problem.model
        self._is_given = ~np.isnan(self._model.theta)
        of_emissions = self._is_given[self._model.factors[0].first :]
        self.has_some_emissions, self._has_all_emissions = of_emissions.any(), of_emissions.all()
        self._points: dict[Seeding, _Points] = {}

    def draw(self, style: Style, is_first: bool) -> Floats:
        model, sample, theta = self._model, self._em.sample, np.empty_like(self._model.theta)
        hints = _hints(model, sample, style, is_first, self._rng)
        chain, factor, own = _chain_start(sample, hints), model.factors[0], None
        if factor.is_alone and not self.has_some_emissions:
            own = factor.family._start_alone(sample.blocks[0], self._em.problem.scales[0], hints)
        if own is not None:
            chain["transmat"] = own.pop("transmat", chain["transmat"])
            factor.write(theta, own)
        elif not self._has_all_emissions:
            self._start_from_groups(theta, hints)
        for name, value in model.transitions.start(chain).items():
            model.slots[name].write(theta, value)
        return np.where(self._is_given, model.theta, theta)

    def _start_from_groups(self, theta: Floats, hints: Hints) -> None:
        """Group some rows into states, and write each factor's estimate from those groups."""
        k, rng, seeding = hints.k, hints.rng, hints.style.seeding
        rows, known = _some_positions(self._em.sample, hints)
        points = self._points.get(seeding) or _Points(self._em, rows, seeding)
        if len(rows) == len(self._em.sample):
            self._points[seeding] = points
        if len(hints.rows) and known.min() >= 0:
            groups = known
        elif hints.at_random and rng.random() < 0.5:
            # Regimes may differ in their slopes or spreads, which no clusters show.
            cuts = np.sort(rng.integers(len(rows), size=_RUNS_A_STATE * k))
            groups = cuts.searchsorted(np.arange(len(rows))) % k
        else:
            groups = k_means(points.features, k, rng, seeding, known)
        points.estimate(theta, groups, hints)
        if self.has_some_emissions and not len(hints.rows):
            # The given values tell the states apart, so the rest must follow their order.
            so_far = np.where(self._is_given, self._model.theta, theta)
            points.estimate(theta, self._em.log_densities(so_far, rows).argmax(axis=1), hints)


class _Points:
    """Some rows of each block, with their outliers drawn in as far as a seeding asks."""

    def __init__(self, em: BaumWelch, rows: Ints, seeding: Seeding) -> None:
        self._n, self._seeding, self._views = len(rows), seeding, []
        problem = em.problem
        for factor, scale, block in zip(
            problem.model.factors, problem.scales, em.sample.blocks, strict=True
        ):
            own, X = block.take(rows).present_rows()
            is_trimmed = factor.family._is_built_in and block.symbols is None
            self._views.append((factor, scale, own, trimmed(X, seeding) if is_trimmed else X))

    @functools.cached_property
    def features(self) -> Floats:
        columns = []
        for factor, scale, own, X in self._views:
            found = _features(factor, X, scale, self._seeding)
            columns.append(np.zeros((self._n, found.shape[1])))  # what is missing is at the centre
            columns[-1][own] = found
        return np.concatenate(columns, axis=1)

    def estimate(self, theta: Floats, groups: Ints, hints: Hints) -> None:
        for factor, scale, own, X in self._views:
            factor.write(theta, factor.family._start(X, groups[own], scale, hints))


def _hints(
    model: Model, data: Data, style: Style, is_first: bool, rng: np.random.Generator
) -> Hints:
    rows: Ints = np.zeros(0, np.int64)
    states, k, offsets, table = (
        rows,
        model.k,
        data.offsets,
        model.slots["transmat"].view(model.theta),
    )
    if data.allowed is not None:
        certain = data.allowed.certain()
        rows = np.flatnonzero(certain >= 0)
        states = certain[rows].astype(np.int64)
    elif k > 1 and table[-1, 0] == 0 and np.triu(table, 1).any() and not np.tril(table, -1).any():
        # Left to right: each sequence is cut into one part for each state, at first about equal.
        rows = some_rows(len(data), _ORDERED_SAMPLE, rng)
        s = np.searchsorted(offsets, rows, side="right") - 1
        ends = np.cumsum(rng.dirichlet(np.full(k, 200 if is_first else 2)))
        states = np.searchsorted(ends[:-1], (rows - offsets[s] + 0.5) / np.diff(offsets)[s])
    return Hints(k, rows, states, rng, style)


def _chain_start(data: Data, hints: Hints) -> Params:
    """Draw transitions in the hints' style, and add any that the labels show."""
    k = hints.k
    table = hints.rng.standard_gamma(1 if hints.style.seeding is Seeding.RANDOM else 5, (k, k))
    table /= np.add.reduce(table, 1, keepdims=True)
    if hints.style.moves is Moves.STAYING:
        table.flat[:: k + 1] += 1
    elif hints.style.moves is Moves.CYCLING:
        order = hints.rng.permutation(k)
        table[order[np.arange(-1, k - 1)], order] += _CYCLING
    if data.allowed is not None:
        if len(hints.rows) == len(data):  # a row that no pair counts stays as it starts
            table = np.ones((k, k))
        follows = (np.diff(hints.rows) == 1) & ~np.isin(hints.rows[1:], data.offsets)
        pairs = hints.states[:-1][follows] * k + hints.states[1:][follows]
        table += np.bincount(pairs, minlength=k * k).reshape(k, k)
    return {"startprob": np.full(k, 1 / k), "transmat": table / table.sum(axis=1, keepdims=True)}


def _some_positions(data: Data, hints: Hints) -> tuple[Ints, Ints]:
    """Return a sample of positions, in order, and the state of each where a hint tells it."""
    size, rng = sample_size(hints.k), hints.rng
    hinted = some_rows(len(hints.rows), size, rng)
    rows, states = hints.rows[hinted], hints.states[hinted]
    if len(data) <= size:
        chosen: Ints = np.arange(len(data))
    else:
        is_enough = len(set(states.tolist())) == hints.k
        chosen = rows if is_enough else np.union1d(rows, some_rows(len(data), size, rng))
        for block in data.blocks:
            chosen = np.union1d(chosen, rare_rows(block, chosen))
    known = np.full(len(chosen), -1, np.int64)
    known[chosen.searchsorted(rows)] = states
    return chosen, known


def rare_rows(block: Block, rows: Ints) -> Ints:
    """Return a few positions with what these rows lack: any value of a column, or a second value.

    A column may be seldom recorded, and a signal may be seldom on.
    """
    seen = block.take(rows).present_rows()[1]
    high = np.fmax.reduce(seen, initial=-np.inf)
    is_lacking, is_constant = (
        high == -np.inf,
        not (np.fmin.reduce(seen, initial=np.inf) < high).any(),
    )
    if not (is_constant or is_lacking.any()):
        return rows[:0]
    values, is_present, found = block.numbers(), block.present(), []
    for column in range(len(high)) if is_constant else np.flatnonzero(is_lacking):
        others = np.flatnonzero((abs(values[:, column] - high[column]) > 0) & is_present)
        found.append(others[:: 1 + len(others) // _MOST_EXCEPTIONS])
    return np.concatenate(found)


def _features(factor: Factor, X: Floats, scale: Scale, seeding: Seeding) -> Floats:
    """Return the responses, or what one regression leaves of them, in units of their spread."""
    responses = X[:, : X.shape[1] - factor.n_terms]
    features = factor.family._features(responses)
    if factor.n_terms and seeding is not Seeding.USUAL:
        design = scale.terms.design(X[:, 1:])
        slopes = newton_step((design @ features).T, (design @ design.T)[None])
        features = features - (slopes @ design).T
        if not factor.family._is_linear:
            features = _local_means(features * design.T)
    centre, spread = (scale.centre, scale.spread) if features is responses else location(features)
    return (features - centre) / spread


def _local_means(scores: Floats) -> Floats:
    """Average each row with its neighbours. One mark says little of a slope, but a stretch does."""
    sums = np.cumsum(np.pad(scores, ((_REACH + 1, _REACH), (0, 0))), axis=0)
    return (sums[2 * _REACH + 1 :] - sums[: len(scores)]) / (2 * _REACH + 1)
