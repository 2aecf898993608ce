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
from fastcrf._core.types import Floats
from fastcrf._hmm.data.columns import Key, as_keys
from fastcrf._hmm.data.covariates import RUNAWAY, newton_step
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import LEAST_SPREAD, Domain, Peak
from fastcrf._hmm.families.base import BuiltIn, Family, Form, Scale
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


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Scalar(BuiltIn):
    """A subclass gives formulas in x, of shape (rows,), and each parameter as (states, 1).

    In a regression the first parameter is (states, rows).
    """

    _domains: ClassVar[dict[str, Domain]]
    _link: ClassVar[Link] = IDENTITY
    _is_exact = False

    @abc.abstractmethod
    def _log_density(self, x: Floats, *values: Any) -> Floats: ...

    @abc.abstractmethod
    def _distribution(self, x: Floats, *values: Any) -> Floats:
        """P(X <= x)."""

    @abc.abstractmethod
    def _random(self, rng: np.random.Generator, *values: Any) -> Any: ...

    def _mean(self, *values: Any) -> Any:
        return values[0]

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        """A start for each parameter."""
        return (mean,)

    def _derivatives(self, x: Floats, *values: Any) -> Derivatives:
        raise NotImplementedError

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        """Where a fit keeps parameters, if not anywhere in their domains."""
        return {}

    @property
    def _n_terms(self) -> int:
        lags, covariates = self._terms()
        return lags + len(covariates)

    def _forms(self, k: int, d: int) -> dict[str, Form]:
        forms = [(name, Form((k,), domain)) for name, domain in self._domains.items()]
        if self._n_terms:
            forms[0] = "coef", Form((k, 1 + self._n_terms), COEFFICIENTS)
        return dict(forms)

    def _joint(self, d: int) -> Family | None:
        return None

    def _values(self, X: Floats, params: Params) -> list[Floats]:
        """`params` are in the order of their forms."""
        values = [value[:, None] for value in params.values()]
        if (coef := params.get("coef")) is not None:
            values[0] = self._link.to_mean(_predictors(X, coef))
        return values

    def _ordered(self, params: Params) -> Params:
        return {name: np.asarray(params[name], float) for name in self._forms(1, 1)}

    def log_density(self, X: Floats, params: Params) -> Floats:
        """As for `Family`. X holds one response, then its lags, then the covariates."""
        return super().log_density(X, self._ordered(params))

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

    def _start(self, X: Floats, weights: Floats, scale: Scale, rng: np.random.Generator) -> Params:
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
        return dict(zip(self._forms(1, 1), values, strict=True))

    def _derivatives_at(self, X: Floats, params: Params) -> Derivatives:
        return self._derivatives(X[:, 0], *self._values(X, params))

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        """For each state: the mass at [0, 0], the gradient beside it and the information below."""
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

    def _update(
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

    def _admit(self, params: Params, fixed: Collection[str], scale: Scale) -> Params:
        return {
            name: np.minimum(np.maximum(params[name], low), high)
            for name, (low, high) in self._limits(params, scale).items()
            if name in params and name not in fixed
        }

    def _is_at_floor(self, name: str, params: Params, fixed: Collection[str], scale: Scale) -> bool:
        floor = self._limits(params, scale)[name][0]
        return name not in fixed and bool((params[name] <= 1.001 * floor).any())

    def _curvatures(self, statistics: Any) -> list[Floats]:
        slopes = np.arange(2, 2 + self._n_terms)
        return [statistics[:, slopes, slopes]] if self._n_terms else []


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Regression(Scalar):
    covariates: Sequence[Key] = ()
    lags: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariates", as_keys(self.covariates, "covariates"))
        object.__setattr__(self, "lags", whole_number(self.lags, "lags", 0))
        if self.lags > MOST_LAGS:
            raise ValueError(f"lags must be at most {MOST_LAGS:,}, not {self.lags:,}")
        super().__post_init__()

    def _terms(self) -> tuple[int, tuple[Key, ...]]:
        return self.lags, tuple(self.covariates)

    @property
    def _relative_floor(self) -> float:
        """A regression may explain nearly all of a trend, so its floor is lower."""
        return LEAST_SPREAD**2 if self._n_terms else LEAST_SPREAD

    def _least_spread(self, scale: Scale) -> float:
        return float(scale.spread[0]) * self._relative_floor

    def _peak(self, params: Params, deviations: Floats) -> Peak:
        centres = None if self._n_terms else next(iter(params.values()))[:, None]
        return Peak(centres, deviations[:, None], relative_floor=self._relative_floor)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class MeanOnly(Regression):
    """Its one parameter is its mean, which without a regression is a weighted average.

    A regression's formulas are in the linear predictor η, since a covariate that lies far out
    rounds the mean to 0 or 1.
    """

    @abc.abstractmethod
    def _log_density_by_predictor(self, x: Floats, eta: Floats) -> Floats: ...

    @abc.abstractmethod
    def _derivatives_by_predictor(self, x: Floats, eta: Floats) -> Derivatives: ...

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        if not self._n_terms:
            return super()._logs(X, params, k)
        return self._log_density_by_predictor(X[:, 0], _predictors(X, params["coef"]))

    def _start(self, X: Floats, weights: Floats, scale: Scale, rng: np.random.Generator) -> Params:
        """A regression takes one step from slopes of 0, by which the states may differ."""
        flat = super()._start(X, weights, scale, rng)
        if not self._n_terms:
            return flat
        return self._update(self._statistics(X, weights, flat, scale), flat, (), scale, 0)

    def _derivatives_at(self, X: Floats, params: Params) -> Derivatives:
        return self._derivatives_by_predictor(X[:, 0], _predictors(X, params["coef"]))

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        if self._n_terms:
            return super()._statistics(X, weights, params, scale)
        return np.array([weights @ X[:, 0], weights.sum(axis=1)])

    def _update(
        self, statistics: Any, params: Params, fixed: Collection[str], scale: Scale, least: float
    ) -> Params:
        if self._n_terms:
            return super()._update(statistics, params, fixed, scale, least)
        ((name, old),) = params.items()
        return {name: self._ratio(name, statistics[0], statistics[1], old, least)}

    def _degeneracy(self, params: Params, fixed: Collection[str], scale: Scale) -> str | None:
        if not self._n_terms or fixed:
            return None
        variances = self._derivatives_at(np.append(0, scale.terms.centre)[None], params)[1][0, 0]
        if scale.terms.largest_slope(params["coef"]) > RUNAWAY or variances.min() < _CERTAIN:
            return "a coefficient grows without limit, as it does where the outcome is certain"
        return None


def _predictors(X: Floats, coef: Floats) -> Floats:
    """(states, rows): the intercept, plus the slopes times the lags and covariates."""
    return coef[:, :1] + coef[:, 1:] @ X[:, 1:].T


def _weighted(weights: Floats, terms: Any) -> Floats:
    """A row that a state cannot have emitted may have an infinite term, but has no weight."""
    with np.errstate(invalid="ignore"):
        product = weights * terms
    return product if np.isfinite(product.sum()) else np.where(weights > 0, product, 0)
