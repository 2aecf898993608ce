"""Families of one number, whose first parameter may be a regression, and their M-step.

Where the M-step has no closed form, it is one step of Fisher scoring: the regression moves on the
scale of its link, and the other parameters in logs.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastcrf._core.limits import MAX_OBSERVATION, MAX_WEIGHT, whole_number
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.clusters import Hints, memberships
from fastcrf._hmm.data.columns import Key, as_keys
from fastcrf._hmm.families.base import LEAST_SPREAD, Scale
from fastcrf._hmm.families.built_in import BuiltIn
from fastcrf._hmm.parameters import STATE, TERM, Domain, Param, Params
from fastcrf._hmm.regression import RUNAWAY, newton_step
from fastcrf._kernels.hmm.extrapolation import Kind

REAL = Domain(Kind.REAL, -2 * MAX_OBSERVATION, 2 * MAX_OBSERVATION)
POSITIVE = Domain(Kind.POSITIVE, 1e-100, 1e100)
SHARE = Domain(Kind.NON_NEGATIVE, 0, 1)
LEAST_SHARE = 1e-12  # a probability learned as 0 would make later data impossible
COEFFICIENTS = Domain(Kind.REAL, -MAX_WEIGHT, MAX_WEIGHT)
MOST_LAGS = 1000
_CERTAIN = 1e-5  # a variance, at the covariates' means

# For each parameter, the derivatives of the log density; and the information, by pairs i <= j.
Derivatives = tuple[list[Any], dict[tuple[int, int], Any]]


class Link(NamedTuple):
    of_mean: Callable[[Floats], Floats]
    to_mean: Callable[[Floats], Floats]


IDENTITY = Link(lambda mean: mean, lambda eta: eta)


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

    @property
    def _n_terms(self) -> int:
        lags, covariates = self._terms()
        return lags + len(covariates)

    def _params(self, k: int, d: int) -> dict[str, Param]:
        params: dict[str, Param] = {}
        for name, domain in self._domains.items():
            if self._n_terms and not params:
                params |= self._param("coef", COEFFICIENTS, (STATE, k), (TERM, 1 + self._n_terms))
            else:
                params |= self._param(name, domain, (STATE, k))
        return params

    def _values(self, X: Floats, params: Params) -> list[Floats]:
        """Return the parameters in their declared order, as the formulas take them."""
        values = [value[:, None] for value in params.values()]
        if (coef := params.get("coef")) is not None:
            values[0] = self._link.to_mean(_predictors(X, coef))
        return values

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
            values[0] = self._link.to_mean(values[0][:, 0] + np.vecdot(values[0][:, 1:], X[:, 1:]))
        return self._random(rng, *values)[:, None]

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        return self._start_from(X, memberships(groups, hints.k), scale)

    def _start_from(self, X: Floats, weights: Floats, scale: Scale) -> Params:
        """Return the parameters that match each state's weighted moments."""
        x, weights = X[:, 0], weights / weights.sum(axis=1, keepdims=True)
        mean = weights @ x
        away = x - mean[:, None]
        steps: Floats = np.zeros((len(mean), 1 + self._n_terms))
        if self._n_terms and self._link is IDENTITY:  # least squares
            design = scale.terms.design(X[:, 1:])
            steps = newton_step((weights * away) @ design.T, weights[:, None] * design @ design.T)
            away -= steps @ design
        variance = np.vecdot(weights, away * away) + (1e-9 * scale.spread[0]) ** 2
        values = list(self._from_moments(mean, variance))
        if self._n_terms:
            steps[:, 0] += self._link.of_mean(values[0])
            values[0] = scale.terms.raw(steps)
        return dict(zip(self._params(1, 1), values, strict=True))

    def _derivatives_at(self, X: Floats, params: Params) -> Derivatives:
        return self._derivatives(X[:, 0], *self._values(X, params))

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        """Return for each state the mass at [0, 0], the gradient beside it and the information."""
        with np.errstate(over="ignore"):
            scores, information = self._derivatives_at(X, params)
        design = scale.terms.design(X[:, 1:])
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
        self, statistics: Any, params: Params, fixed: Collection[str], scale: Scale, least: float
    ) -> Params:
        gradient, information = statistics[:, 0, 1:], statistics[:, 1:, 1:].copy()
        p, size = 1 + self._n_terms, gradient.shape[1]
        names = list(params)[: 1 + size - p]
        owners = names[:1] * p + names[1:]
        is_shared = np.array([name in self.shared for name in owners])
        if self.shared:  # the two groups step apart, which still leads uphill
            gradient = np.where(is_shared, gradient.sum(axis=0), gradient)
            information = np.where(is_shared, information.sum(axis=0), information)
            information *= is_shared == is_shared[:, None]
        moves = ((statistics[:, :1, 0] > least) | is_shared) & [n not in fixed for n in owners]
        for name, (low, high) in self._limits(params, scale).items():
            if name in names:
                at, value = owners.index(name), params[name]
                moves[:, at] &= np.where(gradient[:, at] > 0, value < high, value > low)
        is_linear = self._link is IDENTITY
        slopes = scale.terms.slopes(params["coef"]) if self._n_terms and not is_linear else 0
        step = newton_step(gradient, information, moves, p * is_linear, slopes)
        new = {name: params[name] * np.exp(step[:, p + i]) for i, name in enumerate(names[1:])}
        first = params[names[0]]
        if self._n_terms:
            return new | {"coef": first + scale.terms.raw(step[:, :p])}
        return new | {names[0]: self._link.to_mean(self._link.of_mean(first) + step[:, 0])}

    def _units(self, given: Params, scale: Scale) -> Params:
        name, domain = next(iter(self._domains.items()))
        spread = scale.spread if self._is_linear and not self._is_circular else np.ones(1)
        if self._n_terms:
            return {"coef": spread * scale.terms.units()}
        return {name: spread} if domain is REAL else {}

    def _curvatures(self, statistics: Any) -> list[Floats]:
        slopes = np.arange(2, 2 + self._n_terms)
        return [statistics[:, slopes, slopes]] if self._n_terms else []


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Regression(Scalar, built_in=True):
    """A family whose first parameter may be linear in lags and covariates."""

    covariates: Sequence[Key] = ()
    lags: int = 0

    def __post_init__(self) -> None:
        checked_terms(self)
        super().__post_init__()

    def _terms(self) -> tuple[int, tuple[Key, ...]]:
        return self.lags, tuple(self.covariates)

    def _least_spread(self, scale: Scale) -> float:
        """Return the floor of a spread. A regression's is lower, as it may explain a trend."""
        return float(scale.spread[0]) * (LEAST_SPREAD**2 if self._n_terms else LEAST_SPREAD)


def checked_terms(family: Any) -> None:
    """Check a family's `lags` and `covariates`, and give them their plain forms."""
    family._set("covariates", as_keys(family.covariates, "covariates"))
    family._set("lags", whole_number(family.lags, "lags", 0))
    if family.lags > MOST_LAGS:
        raise ValueError(f"lags must be at most {MOST_LAGS:,}, not {family.lags:,}")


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
        return self._log_density_by_predictor(X[:, 0], _predictors(X, params["coef"]))

    def _start_from(self, X: Floats, weights: Floats, scale: Scale) -> Params:
        """Take one step from slopes of 0, by which the states may differ."""
        flat = super()._start_from(X, weights, scale)
        return self._maximise(self._statistics(X, weights, flat, scale), flat, (), scale, 0)

    def _derivatives_at(self, X: Floats, params: Params) -> Derivatives:
        return self._derivatives_by_predictor(X[:, 0], _predictors(X, params["coef"]))

    def _warning(self, params: Params, fixed: Collection[str], scale: Scale) -> str | None:
        if fixed:
            return None
        variances = self._derivatives_at(np.append(0, scale.terms.centre)[None], params)[1][0, 0]
        if scale.terms.largest_slope(params["coef"]) > RUNAWAY or variances.min() < _CERTAIN:
            return "a coefficient grows without limit, as it does where the outcome is certain"
        return None


def _predictors(X: Floats, coef: Floats) -> Floats:
    """Return the (states, rows) intercepts plus the slopes times the lags and covariates."""
    return coef[:, :1] + coef[:, 1:] @ X[:, 1:].T


def _weighted(weights: Floats, terms: Any) -> Floats:
    """Weigh terms. A row that a state cannot emit may have an infinite one, but has no weight."""
    with np.errstate(invalid="ignore"):
        product = weights * terms
    return product if np.isfinite(product.sum()) else np.where(weights > 0, product, 0)
