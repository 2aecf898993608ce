"""The Bernoulli distribution, for marks that are present or absent."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Domain
from fastcrf._hmm.families.base import Scale
from fastcrf._hmm.families.scalar import LEAST_SHARE, SHARE, Derivatives, Link, MeanOnly

_LARGEST_LOGIT = 35  # so that neither probability rounds to 0


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Bernoulli(MeanOnly):
    """Values of 0 or 1, with the parameter `probability`, that of a 1.

    Parameters
    ----------
    covariates, lags, shared
        As for `Gaussian`. In a regression `coef` replaces `probability`, and gives its logit.
    """

    _domains: ClassVar[dict[str, Domain]] = {"probability": SHARE}
    _link = Link(
        lambda mean: np.log(mean / (1 - mean)),
        lambda eta: 1 / (1 + np.exp(-np.clip(eta, -_LARGEST_LOGIT, _LARGEST_LOGIT))),
    )

    def _outside(self, x: Floats) -> tuple[Bools, str]:
        return (x != 0) & (x != 1) & (x == x), "0 or 1"

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        return np.where(x > 0, np.log(values[0]), np.log1p(-values[0]))

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        return np.where(x >= 1, 1, (1 - values[0]) * (x >= 0))

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        return rng.random(len(values[0])) < values[0]

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        return (0.02 + 0.96 * mean,)

    def _log_density_by_predictor(self, x: Floats, eta: Floats) -> Floats:
        return np.minimum(np.where(x > 0, eta, -eta), 0) - np.log1p(np.exp(-abs(eta)))

    def _derivatives_by_predictor(self, x: Floats, eta: Floats) -> Derivatives:
        odds = np.exp(-abs(eta))
        rarer = odds / (1 + odds)  # the smaller of the two probabilities, with all its digits
        return [np.where(eta > 0, x - 1 + rarer, x - rarer)], {(0, 0): rarer * (1 - rarer)}

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"probability": (LEAST_SHARE, 1 - LEAST_SHARE)}
