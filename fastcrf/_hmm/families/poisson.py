"""The Poisson distribution, for counts."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fastcrf._core.limits import MAX_COUNT
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions import poisson
from fastcrf._hmm.emissions.family import Domain
from fastcrf._hmm.families.base import Scale, special
from fastcrf._hmm.families.scalar import Derivatives, Link, MeanOnly
from fastcrf._kernels.hmm.extrapolation import Kind

_LOG_RATES = -500, math.log(1e6 * MAX_COUNT)  # so that a covariate far out overflows nothing
_LARGEST_PREDICTOR = 300  # any count is then as good as impossible, and the score is still valid


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Poisson(MeanOnly):
    """Counts, with the parameter `rate`.

    Parameters
    ----------
    covariates, lags, shared
        As for `Gaussian`. In a regression `coef` replaces `rate`, and gives its log.
    """

    _domains: ClassVar[dict[str, Domain]] = {"rate": Domain(Kind.NON_NEGATIVE, 0, MAX_COUNT)}
    _link = Link(np.log, lambda eta: np.exp(np.clip(eta, *_LOG_RATES)))

    def _outside(self, x: Floats) -> tuple[Bools, str]:
        return poisson.not_counts(x)

    def _features(self, X: Floats) -> Floats:
        return np.sqrt(X)

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        return special().xlogy(x, values[0]) - values[0] - special().gammaln(x + 1)

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        return poisson.cdf(x, values[0])

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        return rng.poisson(values[0])

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        return (mean + 0.01,)

    def _log_density_by_predictor(self, x: Floats, eta: Floats) -> Floats:
        eta = np.minimum(eta, _LARGEST_PREDICTOR)
        return x * eta - np.exp(eta) - special().gammaln(x + 1)

    def _derivatives_by_predictor(self, x: Floats, eta: Floats) -> Derivatives:
        rate = np.exp(np.minimum(eta, _LARGEST_PREDICTOR))
        return [x - rate], {(0, 0): rate}

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"rate": (poisson.LEAST_RATE, MAX_COUNT)}
