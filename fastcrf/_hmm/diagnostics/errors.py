"""Standard errors from the observed information, by differences of the log-likelihood.

It is differentiated along the directions in which the parameters are free, each by a step that
lowers it a little. A direction in which no such step stays valid lies on a boundary.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastcrf._core.errors import warn
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.chains.transitions import RATES
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import Params
from fastcrf._hmm.passes.e_step import EStep
from fastcrf._hmm.regression import Standard

MOST_PARAMETERS = 1000  # the cost is their square, in passes over the data
_BEND = 1e-4  # the second difference sought: a step of a hundredth of a standard error
_SEARCHES = 40
_WEAK = 1e-3  # an eigenvalue of the correlations, below which the differences are taken again
_SINGULAR = 1e-9
_STEEPEST = 2e3  # slope over bend: a maximum that is ten standard errors away

Likelihood = Callable[[Floats], float]


class Covariance(NamedTuple):
    """What `HMM.parameter_covariance` gives.

    Attributes
    ----------
    names : list of str
        The free parameters, named as in `summary`.
    matrix : ndarray of shape (names, names)
    """

    names: list[str]
    matrix: Floats


class Uncertainty:
    """How well some data determines a fit.

    The pseudo-counts of the `start_prior` are data too, since a few sequences leave the start open.
    So is a penalty, without which the estimates would be no maximum.
    """

    def __init__(self, fit: Fit, passes: EStep, start_prior: Floats | None) -> None:
        model = self._model = fit.model
        if fit.n_parameters > MOST_PARAMETERS:
            raise ValueError(f"standard errors are for at most {MOST_PARAMETERS:,} free parameters")
        if fit.n_constraints:
            raise ValueError("standard errors need a family all of whose parameters are free")

        def likelihood(step: Floats) -> float:
            """Return the log-likelihood after a step, or NaN outside the model."""
            try:
                with np.errstate(all="ignore"):
                    at = self._moved(step)
                    passes.load(at.theta, at.tables)
                    value = passes.log_likelihood()
            except ValueError:
                return math.nan
            if start_prior is not None:
                start = at.theta[: model.k]
                value += (start_prior @ np.log(np.where(start, start, 1))).item()
            value -= sum(f.family._penalty(f.params(at.theta)) for f in model.factors if f.n_terms)
            return value if value > -math.inf else math.nan

        is_free, is_stuck, is_open = np.zeros((3, len(model.theta)), bool)
        self.entries, steps = [], []  # the free entries of θ
        passes.require_paths(passes.log_likelihoods())
        top = likelihood(np.zeros(len(model.theta)))
        for entry, direction in _directions(fit, passes.data):
            self.entries.append(entry)
            size = _step_size(likelihood, top, direction, abs(model.theta[entry]))
            if size is None:
                is_stuck |= direction != 0
                is_open[entry] = True  # even if it is an intercept, which the slopes move
            else:
                is_free |= direction != 0
                steps.append(size * direction)
        self._steps = np.reshape(steps, (-1, len(model.theta)))
        self._weights, is_flat = _whitened(likelihood, top, self._steps)
        self._is_unknown = (is_stuck & ~is_free) | is_open | is_flat
        if unknown := [n for n in model.names if self._is_unknown[model.slots[n].span].any()]:
            warn(
                f"some standard errors of {', '.join(unknown)} are NaN: the estimate lies on a "
                "boundary, or is not a strict maximum for this data"
            )

    def _moved(self, step: Floats) -> Model:
        theta = self._model.theta + step
        for slot in self._model.slots.values():
            if step[slot.span].any():
                slot.checked(slot.read(theta))
        return self._model.finished(theta)

    @functools.cached_property
    def _neighbours(self) -> list[list[Floats]]:
        return [[self._moved(own).theta for own in (step, -step)] for step in self._steps]

    def error_of(self, function: Callable[[Floats], Floats]) -> Floats:
        """Return the standard errors of a function of θ, by the delta method."""
        with np.errstate(invalid="ignore"):  # what is infinite on both sides has no slope
            slopes = [(function(up) - function(down)) / 2 for up, down in self._neighbours]
        table = np.reshape(slopes, (len(slopes), len(function(self._model.theta))))
        return np.linalg.norm(self._weights @ np.where(np.isnan(table), 0, table), axis=0)

    def errors(self) -> Params:
        model, errors = self._model, np.linalg.norm(self._weights @ self._steps, axis=0)
        for name in {*model.transitions.derived, RATES}.intersection(model.public_names):
            span = model.slots[name].span
            errors[span] = self.error_of(operator.itemgetter(span))
        errors[self._is_unknown] = np.nan
        return {name: model.slots[name].read(errors).copy() for name in model.public_names}

    def covariance(self) -> Floats:
        """Return the covariance of the free `entries`."""
        root = (self._weights @ self._steps)[:, self.entries]
        is_unknown = self._is_unknown[self.entries]
        return np.where(is_unknown | is_unknown[:, None], np.nan, root.T @ root)

    def stay_errors(self) -> Floats:
        """Return the errors of the mean stays; NaN where a state's own moves are left open."""
        model = self._model
        errors = self.error_of(model.transitions.mean_stays)
        is_open = model.slots[model.transitions.source].read(self._is_unknown).reshape(model.k, -1)
        return np.where(is_open.any(axis=1) & (errors == 0), np.nan, errors)


def _centres(model: Model, data: Data) -> Floats:
    """Return a vector like θ that has, for each slope, the centre of its term."""
    centres = np.zeros(len(model.theta))
    of_chain = {} if data.covariates is None else model.transitions.terms_in(data.covariates)
    for name, terms in of_chain.items():
        known = terms[~np.isnan(terms).any(axis=1)]
        model.slots[name].stored(centres)[..., 1:] = Standard.of(known).centre
    for factor, block in zip(model.factors, data.blocks, strict=True):
        if factor.n_terms and not factor.family._memory and len(X := block.present_rows()[1]):
            centre = Standard.of(factor.family._regressors(X)).centre
            factor.slots["coef"].stored(centres, factor.copy)[..., 1:] = centre
    return centres


def _directions(fit: Fit, data: Data) -> Iterator[tuple[int, Floats]]:
    """Yield a basis of the changes to θ that keep its constraints, each after its main entry.

    A slope turns about its term's centre. About 0, a timestamp's would act just as the intercept.
    """
    theta, free, centres = fit.model.theta, fit.free, _centres(fit.model, data)
    for slot in fit.model.slots.values():
        for entries in (slot.stored(np.arange(len(theta)), copy) for copy in range(slot.copies)):
            for index in np.ndindex(entries.shape):
                is_shared = bool(index) and index[-1] in slot.param.shared_terms
                is_repeat = (is_shared and index[0]) or (
                    slot.is_symmetric and index[-1] > index[-2]
                )
                if not free[entry := entries[index]] or is_repeat:
                    continue
                direction = np.zeros(len(theta))
                row = entries[(slice(None), *index[1:-1]) if is_shared else index[:-1]]
                direction[row[..., index[-1]] if is_shared else entry] = 1
                if centres[entry]:
                    direction[row[..., 0]] = -centres[entry] * free[row[..., 0]]
                if slot.is_distribution:  # the likeliest free entry of the row makes up for it
                    direction[row[np.where(free[row], theta[row], -1).argmax()]] -= 1
                if slot.is_symmetric:
                    direction[entries[(*index[:-2], index[-1], index[-2])]] = 1
                if direction.any():
                    yield int(entry), direction


def _step_size(likelihood: Likelihood, top: float, direction: Floats, value: float) -> float | None:
    """Return how far to step to bend the likelihood by about `_BEND`; None at a boundary."""
    size, too_long = 1e-4 * (value or 1), math.inf
    wanted = max(_BEND, 1e-10 * abs(top))  # far above the rounding
    for _ in range(_SEARCHES):
        up, down = likelihood(size * direction), likelihood(-size * direction)
        bend = 2 * top - up - down
        if math.isnan(bend):
            size, too_long = size / 16, size
        elif wanted / 4 < bend < 4 * wanted:
            # Where the slope is so steep, the maximum lies beyond a boundary or limit.
            return size if abs(up - down) < _STEEPEST * bend else None
        elif bend < -wanted / 4:
            return None
        else:
            factor = min(math.sqrt(wanted / bend), 30) if bend > 0 else 30
            if factor > 1 and size > too_long / 2:
                return None
            size = min(size * factor, 0.6 * too_long)
    return None


def _whitened(likelihood: Likelihood, top: float, steps: Floats) -> tuple[Floats, Bools]:
    """Return the steps' weights that give a root of the covariance, and the entries left open."""
    flat = np.zeros(steps.shape[1], bool)
    if not len(steps):
        return np.zeros((0, 0)), flat
    values, vectors = np.linalg.eigh(_information(likelihood, top, steps))
    if abs(values).min() < _WEAK * values.max():  # as with correlated covariates
        lengths = np.sqrt(values.max() / np.maximum(abs(values), _SINGULAR * values.max()))
        turned = (vectors * lengths).T @ steps
        if np.isfinite(again := _information(likelihood, top, turned, math.nan)).all():
            mixing = vectors * lengths
            values, inner = np.linalg.eigh(again)
            vectors = mixing @ inner
    is_sound = values > _WEAK * values.max()
    for vector in vectors.T[~is_sound]:
        flat |= steps[abs(vector) > 0.01 * abs(vector).max()].any(axis=0)
    return (vectors[:, is_sound] / np.sqrt(values[is_sound])).T, flat


def _information(likelihood: Likelihood, top: float, steps: Floats, outside: float = 0) -> Floats:
    """Return minus the second derivatives along the steps. A pair takes half of each step."""
    bends = np.array([2 * top - likelihood(step / 2) - likelihood(-step / 2) for step in steps])
    information = np.diag(bends)
    for i, j in itertools.combinations(range(len(steps)), 2):
        both = (steps[i] + steps[j]) / 2
        bend = 2 * top - likelihood(both) - likelihood(-both)
        information[i, j] = information[j, i] = (bend - bends[i] - bends[j]) / 2
    return 4 * np.nan_to_num(information, nan=outside)
