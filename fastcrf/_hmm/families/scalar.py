"""Families of one number, whose first parameter may be a regression, and their M-step.

Where the M-step has no closed form, it is one step of Fisher scoring: the regression moves on the
scale of its link, and the other parameters in logs.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastcrf._core.limits import MAX_OBSERVATION, MAX_WEIGHT
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.clusters import Hints, memberships
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import LEAST_SPREAD, Masks, Scale, all_free
from fastcrf._hmm.families.built_in import BuiltIn, Regressed
from fastcrf._hmm.parameters import STATE, TERM, Domain, Param, Params
from fastcrf._hmm.regression import RUNAWAY, newton_step
from fastcrf._kernels.hmm.extrapolation import Kind

REAL = Domain(Kind.REAL, -2 * MAX_OBSERVATION, 2 * MAX_OBSERVATION)
POSITIVE = Domain(Kind.POSITIVE, 1e-100, 1e100)

LEAST_SHARE = 1e-12  # a probability learned as 0 would make later data impossible
COEFFICIENTS = Domain(Kind.REAL, -MAX_WEIGHT, MAX_WEIGHT)
_CERTAIN = 1e-5  # a variance, at the covariates' means

# For each parameter, the derivatives of the log density; and the information, by pairs i <= j.
Derivatives = tuple[list[Any], dict[tuple[int, int], Any]]


class Link(NamedTuple):
    of_mean: Callable[[Floats], Floats]
    to_mean: Callable[[Floats], Floats]


IDENTITY = Link(lambda mean: mean, lambda eta: eta)
LOG = Link(np.log, lambda eta: np.exp(np.clip(eta, -130, 130)))  # a far covariate overflows nothing


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scalar(BuiltIn, built_in=True):
    """A subclass gives formulas in x, of shape (rows,), and each parameter as (states, 1).

    In a regression the first parameter is (states, rows).
    """

    _domains: ClassVar[dict[str, Domain]]
    _link: ClassVar[Link] = IDENTITY
    _is_exact = _is_joint = False

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        raise NotImplementedError

    @abc.abstractmethod
    def _distribution(self, x: Floats, *values: Any) -> Floats:
        """Return P(X <= x)."""

    @abc.abstractmethod
    def _random(self, rng: np.random.Generator, *values: Any) -> Any: ...

    def _mean(self, *values: Any) -> Any:
        return values[0]

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        """Return a start for each parameter."""
        return (mean,)

    def _derivatives(self, x: Floats, *values: Any) -> Derivatives:
        raise NotImplementedError

    @functools.cached_property
    def _n_terms(self) -> int:
        """How many slopes it has."""
        return len(self._term_names()) - 1

    def _params(self, k: int, d: int) -> dict[str, Param]:
        params: dict[str, Param] = {}
        for name, domain in self._domains.items():
            if any(self._terms()) and not params:
                params |= self._param("coef", COEFFICIENTS, (STATE, k), (TERM, 1 + self._n_terms))
            else:
                params |= self._param(name, domain, (STATE, k))
        return params

    def _values(self, X: Floats, params: Params) -> list[Floats]:
        """Return the parameters in their declared order, as the formulas take them."""
        values = [value[:, None] for value in params.values()]
        if "coef" in params:
            values[0] = self._link.to_mean(self._predictors(X, params))
        return values

    def _predictors(self, X: Floats, params: Params) -> Floats:
        """Return the first parameter on the scale of the link, as (states, rows or 1)."""
        if (coef := params.get("coef")) is None:
            means = np.maximum(next(iter(params.values())), POSITIVE.low)
            return self._link.of_mean(means)[:, None]
        return coef[:, :1] + coef[:, 1:] @ self._regressors(X).T + self._offsets(X)

    def _offsets(self, X: Floats) -> Any:
        return 0

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        with np.errstate(over="ignore", divide="ignore"):
            return self._log_density(X[:, 0], *self._values(X, params))

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        with np.errstate(over="ignore"):
            return self._distribution(X[:, 0], *self._values(X, params))

    def _means(self, X: Floats, params: Params, column: int) -> Any:
        return self._mean(*self._values(X, params))

    def _draw(self, X: Floats, states: Any, params: Params, rng: np.random.Generator) -> Any:
        values = [value[states] for value in params.values()]
        if "coef" in params:
            slopes = np.vecdot(values[0][:, 1:], self._regressors(X))
            values[0] = self._link.to_mean(values[0][:, 0] + slopes + self._offsets(X))
        return self._random(rng, *values)[:, None]

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        weights = memberships(groups, hints.k)
        flat = self._start_from(X, weights, scale)
        if "coef" not in flat or self._link is IDENTITY:
            return flat
        # One step from slopes of 0, by which the states may differ.
        return self._maximise(
            self._statistics(X, weights, flat, scale), flat, all_free(flat), scale, 0
        )

    def _start_from(self, X: Floats, weights: Floats, scale: Scale) -> Params:
        """Return the parameters that match each state's weighted moments."""
        x, weights = X[:, 0], weights / weights.sum(axis=1, keepdims=True)
        mean = weights @ x
        away = x - mean[:, None]
        steps: Floats = np.zeros((len(mean), 1 + self._n_terms))
        if self._n_terms and self._link is IDENTITY:  # least squares
            design = scale.terms.design(self._regressors(X))
            steps = newton_step((weights * away) @ design.T, weights[:, None] * design @ design.T)
            away -= steps @ design
        variance = np.vecdot(weights, away * away) + (1e-9 * scale.spread[0]) ** 2
        values = list(self._from_moments(mean, variance))
        if any(self._terms()):
            values[0] = self._flat_coef(values[0], X, weights) + scale.terms.raw(steps)
        return dict(zip(self._params(1, 1), values, strict=True))

    def _flat_coef(self, means: Floats, X: Floats, weights: Floats) -> Floats:
        """Return coefficients without slopes, under which each state has its mean."""
        coef, offsets = np.zeros((len(means), 1 + self._n_terms)), self._offsets(X)
        coef[:, 0] = self._link.of_mean(means)
        if np.ndim(offsets):
            coef[:, 0] -= np.log(weights @ np.exp(offsets - offsets.max()) + 1e-300) + offsets.max()
        return coef

    def _derivatives_at(self, X: Floats, params: Params) -> Derivatives:
        return self._derivatives(X[:, 0], *self._values(X, params))

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        """Return for each state the mass at [0, 0], the gradient beside it and the information."""
        with np.errstate(over="ignore"):
            scores, information = self._derivatives_at(X, params)
        design = scale.terms.design(self._regressors(X))
        factors = [design] + [design[:1]] * (len(scores) - 1)
        size = len(design) + len(scores)
        places = [slice(1, 1 + len(design))]
        places += [slice(i, i + 1) for i in range(1 + len(design), size)]
        sums = np.zeros((len(weights), size, size))
        sums[:, 0, 0] = weights.sum(axis=1)
        for score, factor, place in zip(scores, factors, places, strict=True):
            sums[:, 0, place] = _weighted(weights, score) @ factor.T
        for (i, j), entry in information.items():
            block = _weighted(weights, entry)[:, None] * factors[i] @ factors[j].T
            sums[:, places[i], places[j]] = block
            sums[:, places[j], places[i]] = block.swapaxes(1, 2)
        return sums

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        gradient, information = statistics[:, 0, 1:], statistics[:, 1:, 1:].copy()
        p, size = 1 + self._n_terms, gradient.shape[1]
        names = list(params)[: 1 + size - p]
        owners = names[:1] * p + names[1:]
        is_shared = np.array([name in self.shared for name in owners])
        is_shared[list(self._shared_terms)] = True
        is_free = np.column_stack([free[name] for name in names])
        moves = ((statistics[:, :1, 0] > least) | is_shared) & is_free
        for name, (low, high) in self._limits(params, scale).items():
            if name in names:
                at, value = owners.index(name), params[name]
                slope = gradient[:, at].sum() if is_shared[at] else gradient[:, at]
                moves[:, at] &= np.where(slope > 0, value < high, value > low)
        first, options = params[names[0]], (is_shared, self._ridge, self._link is IDENTITY)
        step = scale.terms.step(first.reshape(-1, p), gradient, information, moves, *options)
        new = {name: params[name] * np.exp(step[:, p + i]) for i, name in enumerate(names[1:])}
        if "coef" in params:
            return new | {"coef": first + step[:, :p]}
        return new | {names[0]: self._link.to_mean(self._link.of_mean(first) + step[:, 0])}

    def _units(self, given: Params, scale: Scale) -> Params:
        name, domain = next(iter(self._domains.items()))
        spread = scale.spread if self._is_linear and not self._is_circular else np.ones(1)
        if "coef" in given:
            return {"coef": spread * scale.terms.units()}
        return {name: spread} if domain is REAL else {}

    def _curvatures(self, statistics: Any) -> list[Floats]:
        slopes = np.arange(2, 2 + self._n_terms)
        return [statistics[:, slopes, slopes]] if self._n_terms else []


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Regression(Scalar, Regressed, built_in=True):
    """A family of one number whose first parameter may be a regression."""

    def _scale(self, block: Block, n_terms: int) -> Scale:
        X = block.present_rows()[1]
        return Scale.of(X[:, : 1 + self._n_terms], self._n_terms)

    def _offsets(self, X: Floats) -> Any:
        return X[:, -1] if X.shape[1] > 1 + self._n_terms else 0

    def _least_spread(self, scale: Scale) -> float:
        """Return the floor of a spread. A regression's is lower, as it may explain a trend."""
        return float(scale.spread[0]) * (LEAST_SPREAD**2 if self._n_terms else LEAST_SPREAD)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinkedRegression(Regression, built_in=True):
    """A regression for a family whose one parameter is its mean, through a log or a logit.

    Its formulas are in the linear predictor η, since a covariate that lies far out rounds the mean
    to 0 or 1.
    """

    _is_linear = False

    @abc.abstractmethod
    def _log_density_by_predictor(self, x: Floats, eta: Floats) -> Floats: ...

    @abc.abstractmethod
    def _derivatives_by_predictor(self, x: Floats, eta: Floats) -> Derivatives: ...

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        return self._log_density_by_predictor(X[:, 0], self._predictors(X, params))

    def _derivatives_at(self, X: Floats, params: Params) -> Derivatives:
        return self._derivatives_by_predictor(X[:, 0], self._predictors(X, params))

    def _warning(self, params: Params, fixed: Collection[str], scale: Scale) -> str | None:
        if fixed:
            return None
        variances = self._derivatives_at(np.append(0, scale.terms.centre)[None], params)[1][0, 0]
        if self._offset:  # the offset may make any rate large
            variances = np.ones(1)
        if scale.terms.largest_slope(params["coef"]) > RUNAWAY or variances.min() < _CERTAIN:
            return "a coefficient grows without limit, as it does where the outcome is certain"
        return None


def _weighted(weights: Floats, terms: Any) -> Floats:
    """Weigh terms. A row that a state cannot emit may have an infinite one, but has no weight."""
    with np.errstate(invalid="ignore"):
        product = weights * terms
    return product if np.isfinite(product.sum()) else np.where(weights > 0, product, 0)
