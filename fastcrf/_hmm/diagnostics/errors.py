"""Standard errors from the observed information, by differences of the log-likelihood.

It is differentiated along the directions in which the parameters are free, each by a step that
lowers it a little. A direction in which no such step stays valid lies on a boundary.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fastcrf._core.errors import warn
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.covariates import Standard
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.emissions.family import Dirichlet
from fastcrf._hmm.fitted import Fit
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.parts.table import Table
from fastcrf._hmm.transitions.logit import COEF

MOST_PARAMETERS = 1000  # the cost is their square, in passes over the data
_BEND = 1e-4  # the second difference sought: a step of a hundredth of a standard error
_SEARCHES = 40
_WEAK = 1e-3  # an eigenvalue of the correlations, below which the differences are taken again
_SINGULAR = 1e-9
_STEEPEST = 2e3  # slope over bend: a maximum that is ten standard errors away

Likelihood = Callable[[Floats], float]


def standard_errors(fit: Fit, observed: Observed, start: Dirichlet, n_jobs: int | None) -> Params:
    """The prior of the `start` counts as data: a few sequences alone leave the start open."""
    model = fit.model
    if fit.n_parameters > MOST_PARAMETERS:
        raise ValueError(f"standard errors are for at most {MOST_PARAMETERS:,} free parameters")
    if model.family.n_constraints(model.params):
        raise ValueError("standard errors need a family all of whose parameters are free")
    names = list(model.params)
    point = np.concatenate([model.params[name].ravel() for name in names])
    ends = np.cumsum([model.params[name].size for name in names])

    def unpacked(vector: Floats) -> Params:
        parts = zip(names, np.split(vector, ends[:-1]), strict=True)
        return {name: part.reshape(model.params[name].shape) for name, part in parts}

    def completed(step: Floats) -> Params:
        moved = unpacked(point + step)
        for name, change in unpacked(step).items():
            if change.any():
                model.check(name, moved[name])
        return model.transitions.complete(moved)

    def likelihood(step: Floats) -> float:
        """NaN outside the model."""
        try:
            with np.errstate(all="ignore"):
                moved = replace(model, params=completed(step))
                value = observed.total(moved.log_likelihoods(observed, n_jobs))
                value += start.log_density(moved.params["startprob"])
        except ValueError:
            return math.nan
        return value if value > -math.inf else math.nan

    model.require_paths(model.log_likelihoods(observed, n_jobs), observed)
    top, centres = likelihood(np.zeros(len(point))), _centres(model, observed)
    steps, is_free, is_stuck = [], np.zeros(len(point), bool), np.zeros(len(point), bool)
    for name, first in zip(names, [0, *ends], strict=False):
        for own in _directions(fit, name, centres[name]):
            direction = np.zeros(len(point))
            direction[first : first + own.size] = own.ravel()
            size = _step_size(likelihood, top, direction, abs(point[direction > 0][-1]))
            if size is None:
                is_stuck |= direction != 0
            else:
                is_free |= direction != 0
                steps.append(size * direction)
    basis = np.reshape(steps, (-1, len(point)))
    weights, flat = _whitened(likelihood, top, basis)
    errors = unpacked(np.linalg.norm(weights @ basis, axis=0))
    for name in model.transitions.derived:  # by the delta method
        slopes = [completed(step)[name] - completed(-step)[name] for step in steps]
        spread = weights @ np.reshape(slopes, (len(steps), errors[name].size)) / 2
        errors[name] = np.linalg.norm(spread, axis=0).reshape(errors[name].shape)
    for name, blank in unpacked(np.where((is_stuck & ~is_free) | flat, np.nan, 0)).items():
        errors[name] += blank
    errors = {name: errors[name] for name in model.public_names}
    if unknown := [name for name, error in errors.items() if np.isnan(error).any()]:
        warn(
            f"some standard errors of {', '.join(unknown)} are NaN: the estimate lies on a "
            "boundary, or is not a strict maximum for this data"
        )
    return errors


def _centres(model: HiddenChain, observed: Observed) -> Params:
    """For each regression's coefficients, and in their shape, the centre of each term."""
    centres: Params = {name: np.zeros(value.shape) for name, value in model.params.items()}
    if observed.covariates is not None:
        centres[COEF][..., 1:] = Standard.of(observed.covariates).centre
    if isinstance(data := observed.data, Table):
        for unit, (_, X) in zip(data.units, data.blocks, strict=True):
            if unit.n_terms and len(X):
                unit.own(centres)["coef"][:, 1:] = Standard.of(X[:, 1:]).centre
    return centres


def _directions(fit: Fit, name: str, centres: Floats) -> Iterator[Floats]:
    """A basis of the changes that keep a parameter's constraints.

    A slope turns about its term's centre. About 0, a timestamp's would act just as the intercept.
    """
    model, value = fit.model, fit.model.params[name]
    if name in fit.fixed or name in model.transitions.derived:
        return
    is_own = name not in model.chain_names
    is_shared = is_own and model.family.is_shared(name)
    is_symmetric = is_own and model.family.is_symmetric(name)
    zeros = set(fit.zeros.get(name, np.zeros(0)).tolist())
    for flat, index in enumerate(np.ndindex(value.shape)):
        if flat in zeros or (is_shared and index[0]) or (is_symmetric and index[-1] > index[-2]):
            continue
        if name == COEF and not is_own and index[0] == index[1]:
            continue
        direction = np.zeros(value.shape)
        direction[index] = 1
        if index and centres[index]:
            direction[(*index[:-1], 0)] = -centres[index]
        if name in model.distributions:  # the likeliest entry of the row makes up for it
            if (likeliest := int(value[index[:-1]].argmax())) == index[-1]:
                continue
            direction[(*index[:-1], likeliest)] = -1
        if is_symmetric:
            direction[(*index[:-2], index[-1], index[-2])] = 1
        if is_shared:
            direction[:] = direction[0]
        yield direction


def _step_size(likelihood: Likelihood, top: float, direction: Floats, value: float) -> float | None:
    """How far to step to bend the likelihood by about `_BEND`; None at a boundary."""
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
    """Weights of the steps that give a root of the covariance, and the entries that stay open."""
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
    """Minus the second derivatives along the steps. A pair takes half of each, to stay valid."""
    bends = np.array([2 * top - likelihood(step / 2) - likelihood(-step / 2) for step in steps])
    information = np.diag(bends)
    for i, j in itertools.combinations(range(len(steps)), 2):
        both = (steps[i] + steps[j]) / 2
        bend = 2 * top - likelihood(both) - likelihood(-both)
        information[i, j] = information[j, i] = (bend - bends[i] - bends[j]) / 2
    return 4 * np.nan_to_num(information, nan=outside)
