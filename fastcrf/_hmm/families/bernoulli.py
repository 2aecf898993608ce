"""The Bernoulli distribution, for marks that are present or absent."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.families.base import Masks, Scale
from fastcrf._hmm.families.scalar import LEAST_SHARE, Derivatives, Link, LinkedRegression
from fastcrf._hmm.parameters import SHARE, Domain, Params

_LARGEST_LOGIT = 35  # so that neither probability rounds to 0


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Bernoulli(LinkedRegression, built_in=True):
    """Values of 0 or 1, with the parameter `probability`, that of a 1.

    Parameters
    ----------
    covariates, lags, penalty, shared
        As for `Gaussian`. In a regression `coef` replaces `probability`, and gives its logit.
    """

    _domains: ClassVar[dict[str, Domain]] = {"probability": SHARE}
    _link = Link(
        lambda mean: np.log(mean / (1 - mean)),
        lambda eta: 1 / (1 + np.exp(-np.clip(eta, -_LARGEST_LOGIT, _LARGEST_LOGIT))),
    )

    def _outside(self, x: NDArray[Any]) -> tuple[Bools, str]:
        return (x != 0) & (x != 1) & (x == x), "0 or 1"

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        if "coef" in params:
            return super()._logs(X, params, k)
        with np.errstate(divide="ignore"):  # a given probability may be 0 or 1
            share = params["probability"][:, None]
            return np.where(X[:, 0] > 0, np.log(share), np.log1p(-share))

    def _log_density_by_predictor(self, x: Floats, eta: Floats) -> Floats:
        return np.minimum(np.where(x > 0, eta, -eta), 0) - np.log1p(np.exp(-abs(eta)))

    def _derivatives_by_predictor(self, x: Floats, eta: Floats) -> Derivatives:
        odds = np.exp(-abs(eta))
        rarer = odds / (1 + odds)  # the smaller of the two probabilities, with all its digits
        return [np.where(eta > 0, x - 1 + rarer, x - rarer)], {(0, 0): rarer * (1 - rarer)}

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        return np.where(x >= 1, 1, (1 - values[0]) * (x >= 0))

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        return rng.random(len(values[0])) < values[0]

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        return (0.02 + 0.96 * mean,)

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"probability": (LEAST_SHARE, 1 - LEAST_SHARE)}

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        if "coef" in params:
            return super()._statistics(X, weights, params, scale)
        return np.array([weights @ X[:, 0], weights.sum(axis=1)])

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        if "coef" in params:
            return super()._maximise(statistics, params, free, scale, least)
        ones, mass = statistics
        return {"probability": self._ratio("probability", ones, mass, params["probability"], least)}
