"""Where Baum-Welch starts: from labels, from a left-to-right order, or from k-means."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.clusters import (
    Hints,
    Moves,
    Style,
    filled,
    sample_size,
    some_rows,
    trimmed,
)
from fastcrf._hmm.data.record import Block, Data, Rows
from fastcrf._hmm.families.base import Factor, Scale
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.model import Model
from fastcrf._hmm.parameters import LOGITS, STATE
from fastcrf._hmm.regression import newton_step
from fastcrf._hmm.training.baum_welch import BaumWelch, Problem
from fastcrf._kernels.hmm.clusters import KMeans, Seeding, n_uniforms

_ORDERED_SAMPLE = 1 << 18
_CYCLING = 9  # to 1, the odds of moving on to the next state in a start that cycles
_RUNS_A_STATE = 3  # in a start that cuts the rows at random
_REACH = 5  # rows on each side, which a state that persists mostly shares
_MOST_EXCEPTIONS = 64  # rows that are added to a sample for the sake of one block


class Starts:
    """It draws the entries of a model's θ that are NaN, from a sample of the data."""

    def __init__(self, em: BaumWelch, rng: np.random.Generator) -> None:
        self._em, self._rng, self._model = em, rng, em.problem.model
        self._is_given = self._model.theta == self._model.theta
        of_emissions = self._is_given[self._model.factors[0].first :]
        n_given = np.count_nonzero(of_emissions)
        self.has_some_emissions, self._has_all_emissions = n_given > 0, n_given == len(of_emissions)

    @property
    def order_matters(self) -> bool:
        """Whether forbidden starts or moves set the states apart, and no hint says which is which.

        A disease's marker may rise or fall with its stages, and EM cannot swap two states.
        """
        model, allowed = self._model, self._em.sample.allowed
        chain = model.theta[: model.factors[0].first]
        if not ((chain == 0) | (chain == -np.inf)).any():
            return False
        if self._has_all_emissions or _are_told_apart(model):
            return False
        if allowed is None:
            return not _is_left_to_right(model)
        return len(_unlabelled(allowed.certain(), model.k)) > 1

    def draw(self, styles: Sequence[Style], is_first: bool) -> Floats:
        """Return a θ in each style for each series, as (series, styles, parameters)."""
        model, sample, factor = self._model, self._em.sample, self._model.factors[0]
        thetas = np.empty((self._em.n_series, len(styles), len(model.theta)))
        hints = _hints(model, sample, styles, is_first, self._rng)
        tables, left = _tables(sample, hints), list(range(len(styles)))
        if factor.is_alone and not self.has_some_emissions:
            block, scale = sample.blocks[0], self._em.problem.scales[0]
            for i in left.copy():
                if (own := factor.family._start_alone(block, scale, hints.only([i]))) is not None:
                    tables[i] = own.pop("transmat", tables[i])
                    factor.write(thetas[0, i], own)
                    left.remove(i)
        if left and not self._has_all_emissions:
            thetas[:, left] = self._from_groups(hints.only(left))
        for factor, scale in zip(model.factors, self._em.problem.scales, strict=True):
            if "coef" in factor.slots:
                factor.tie(thetas, scale)
        model.transitions.start(thetas, tables, model.theta)
        return self._with_given(thetas)

    def _with_given(self, thetas: Floats) -> Floats:
        """Put the given values in. In a distribution, those drawn share what the given leave."""
        out, model = np.where(self._is_given, self._model.theta, thetas), self._model
        for slot in model.slots.values() if np.count_nonzero(self._is_given) else ():
            if slot.domain == LOGITS:  # a given -inf may have made another outcome the reference
                is_learned = self._is_given | self._em.problem.fitting.free
                out[..., slot.span][..., ~is_learned[slot.span]] = 0
            for copy in range(slot.copies * slot.is_distribution):
                own, is_given = slot.stored(out, copy), slot.stored(self._is_given, copy)
                if is_given.any() and not is_given.all():
                    drawn = np.where(is_given, 0, own)
                    rest = 1 - np.where(is_given, own, 0).sum(axis=-1, keepdims=True)
                    totals = drawn.sum(axis=-1, keepdims=True)
                    np.copyto(
                        own, drawn / np.where(totals, totals, 1) * rest.clip(0), where=~is_given
                    )
        return out

    def _from_groups(self, hints: Hints) -> Floats:
        """Group some rows into states for each start, and estimate each factor from the groups."""
        rows, known = _some_positions(self._em.sample, hints)
        thetas = np.empty((self._em.n_series, len(hints.styles), len(self._model.theta)))
        # These come first, so that no start's numbers depend on which starts share a view.
        uniforms = hints.rng.random((len(hints.styles), n_uniforms(hints.k)))
        for points, starts in _Points.for_each(self._em, rows, hints):
            own = hints.only(starts)
            found = points.estimate(_groups(points, known, uniforms[starts], own), own)
            if self.has_some_emissions and not len(hints.rows):
                # The given values tell the states apart, so the rest must follow their order.
                so_far = self._with_given(found)
                groups = [self._em.log_densities(theta, rows).argmax(axis=1) for theta in so_far]
                found = points.estimate(np.array(groups), own)
            thetas[:, starts] = found
        return thetas


class _Points(NamedTuple):
    """Some rows of each block, as some seedings see them."""

    problem: Problem
    n: int
    rows: list[Rows]  # those among them that each block has
    values: tuple[Floats, ...]
    are_residuals: bool  # whether a regression's features are what one line leaves

    @staticmethod
    def for_each(em: BaumWelch, rows: Ints, hints: Hints) -> Iterator[tuple[_Points, list[int]]]:
        """Yield each distinct view of these rows, and the starts that take it."""
        factors, seedings = em.problem.model.factors, [style.seeding for style in hints.styles]
        present, versions, is_all = [], [], len(rows) == len(em.sample)
        for factor, block in zip(factors, em.sample.blocks, strict=True):
            own, X = (block if is_all else block.take(rows)).present_rows()
            is_trimmed = factor.family._is_built_in and not isinstance(factor.family, Categorical)
            present.append(own)
            versions.append(trimmed(X, seedings) if is_trimmed else dict.fromkeys(seedings, X))
        regresses = any(factor.n_terms for factor in factors)
        views: dict[tuple[int, ...], tuple[_Points, list[int]]] = {}
        for seeding in dict.fromkeys(seedings):
            values = tuple([version[seeding] for version in versions])
            are_residuals = regresses and seeding is not Seeding.USUAL
            points = _Points(em.problem, len(rows), present, values, are_residuals)
            starts = views.setdefault((are_residuals, *map(id, values)), (points, []))[1]
            starts += [i for i, own in enumerate(seedings) if own is seeding]
        yield from views.values()

    def _blocks(self) -> Iterator[tuple[Factor, Scale, Rows, Floats]]:
        problem = self.problem
        return zip(problem.model.factors, problem.scales, self.rows, self.values, strict=True)

    def features(self) -> Floats:
        columns = []
        for factor, scale, own, X in self._blocks():
            found = _features(factor, X, scale, self.are_residuals)
            # What is missing is at the centre.
            columns.append(np.zeros((*found.shape[:-2], self.n, found.shape[-1])))
            columns[-1][..., own, :] = found
        return filled(columns[0] if len(columns) == 1 else np.hstack(columns))

    def estimate(self, groups: Ints, hints: Hints) -> Floats:
        """Return a θ for each row of groups, with only the emissions filled in."""
        thetas = np.zeros((*groups.shape[:-1], len(self.problem.model.theta)))
        for factor, scale, own, X in self._blocks():
            factor.write(thetas, factor.family._start(X, groups[..., own], scale, hints))
        return thetas


def _groups(points: _Points, known: Ints, uniforms: Floats, hints: Hints) -> Ints:
    """Return the state of each point in each start."""
    k, rng, n = hints.k, hints.rng, points.n
    if len(hints.rows) and known.min() >= 0:
        series = points.values[0].shape[:-2]  # a cohort has this axis
        return np.tile(known, (*series, len(hints.styles), 1))
    groups = KMeans(k, known, uniforms).groups(points.features(), [s.seeding for s in hints.styles])
    for i in hints.at_random:
        if rng.random() < 0.5:  # regimes may differ in slope or spread, which no clusters show
            cuts = np.sort(n * rng.random(_RUNS_A_STATE * k))
            groups[..., i, :] = cuts.searchsorted(np.arange(n)) % k
    for i in (i for i, style in enumerate(hints.styles) if style.is_reversed):
        states, unlabelled = np.arange(k), _unlabelled(known, k)
        states[unlabelled] = unlabelled[::-1]
        groups[..., i, :] = states[groups[..., i, :]]
    return groups


def _unlabelled(known: Ints, k: int) -> Ints:
    """Return the states that no row is known to be in."""
    return np.setdiff1d(np.arange(k), known)


def _are_told_apart(model: Model) -> bool:
    """Tell whether what is given of the emissions differs between every two states."""
    given = [np.zeros((model.k, 1))]
    for factor in model.factors:
        for slot in factor.slots.values():
            if slot.param.axes[:1] == (STATE,):
                given.append(slot.view(model.theta, factor.copy).reshape(model.k, -1))
    return len(np.unique(np.nan_to_num(np.hstack(given), nan=np.inf), axis=0)) == model.k


def _is_left_to_right(model: Model) -> bool:
    table = model.slots["transmat"].view(model.theta)
    return bool(table[-1, 0] == 0 and np.triu(table, 1).any() and not np.tril(table, -1).any())


def _hints(
    model: Model, data: Data, styles: Sequence[Style], is_first: bool, rng: np.random.Generator
) -> Hints:
    rows: Ints = np.zeros(0, np.int64)
    states, k, offsets = rows, model.k, data.offsets
    if data.allowed is not None:
        certain = data.allowed.certain()
        rows = np.flatnonzero(certain >= 0)
        states = certain[rows].astype(np.int64)
    elif _is_left_to_right(model):
        # Left to right: each sequence is cut into one part for each state, at first about equal.
        rows = some_rows(len(data), _ORDERED_SAMPLE, rng)
        s = np.searchsorted(offsets, rows, side="right") - 1
        ends = np.cumsum(rng.dirichlet(np.full(k, 200 if is_first else 2)))
        states = np.searchsorted(ends[:-1], (rows - offsets[s] + 0.5) / np.diff(offsets)[s])
    return Hints(k, rows, states, rng, styles)


def _tables(data: Data, hints: Hints) -> Floats:
    """Draw transitions in each style, and add any that the labels show."""
    k, rng = hints.k, hints.rng
    tables = rng.standard_gamma(5, (len(hints.styles), k, k))
    for i, style in enumerate(hints.styles):
        if style.seeding is Seeding.RANDOM:
            tables[i] = rng.standard_exponential((k, k))
    tables /= np.add.reduce(tables, 2, keepdims=True)
    for table, style in zip(tables, hints.styles, strict=True):
        if style.moves is Moves.STAYING:
            table.ravel()[:: k + 1] += 1
        elif style.moves is Moves.CYCLING:
            order = rng.random(k).argsort().tolist()
            for i in range(k):
                table[order[i - 1], order[i]] += _CYCLING
    if data.allowed is not None:
        if len(hints.rows) == len(data):  # a row that no pair counts stays as it starts
            tables[:] = 1
        follows = (np.diff(hints.rows) == 1) & ~np.isin(hints.rows[1:], data.offsets)
        pairs = hints.states[:-1][follows] * k + hints.states[1:][follows]
        tables += np.bincount(pairs, minlength=k * k).reshape(k, k)
    return tables / np.add.reduce(tables, 2, keepdims=True)


def _some_positions(data: Data, hints: Hints) -> tuple[Ints, Ints]:
    """Return a sample of positions, in order, and the state of each where a hint tells it."""
    size, rng = sample_size(hints.k), hints.rng
    if len(data) <= size and not len(hints.rows):
        return np.arange(len(data)), np.full(len(data), -1, np.int64)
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
    is_lacking = high == -np.inf
    is_constant = not (np.fmin.reduce(seen, initial=np.inf) < high).any()
    if not (is_constant or is_lacking.any()):
        return rows[:0]
    values, is_present, found = block.numbers(), block.present(), []
    for column in range(len(high)) if is_constant else np.flatnonzero(is_lacking):
        others = np.flatnonzero((abs(values[:, column] - high[column]) > 0) & is_present)
        found.append(others[:: 1 + len(others) // _MOST_EXCEPTIONS])
    return np.concatenate(found)


def _features(factor: Factor, X: Floats, scale: Scale, are_residuals: bool) -> Floats:
    """Return the responses, or what one regression leaves of them, in units of their spread."""
    responses = X[..., : X.shape[-1] - factor.n_terms]
    features = factor.family._features(responses)
    if factor.n_terms and are_residuals:
        design = scale.terms.design(factor.family._regressors(X))
        slopes = newton_step((design @ features).T, (design @ design.T)[None])
        features = features - (slopes @ design).T
        if not factor.family._is_linear:
            products = features[:, :, None] * design.T[:, None]
            features = _local_means(products.reshape(len(X), -1))
    return (scale if features is responses else Scale.of(features, 0)).standardised(features)


def _local_means(scores: Floats) -> Floats:
    """Average each row with its neighbours. One mark says little of a slope, but a stretch does."""
    sums = np.cumsum(np.pad(scores, ((_REACH + 1, _REACH), (0, 0))), axis=0)
    return (sums[2 * _REACH + 1 :] - sums[: len(scores)]) / (2 * _REACH + 1)
