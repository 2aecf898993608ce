"""The negative binomial distribution, for counts that vary more than Poisson's."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fastcrf._core.limits import MAX_COUNT
from fastcrf._core.types import Floats
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.families.base import Masks, Scale
from fastcrf._hmm.families.built_in import special
from fastcrf._hmm.families.poisson import LEAST_RATE, Counts
from fastcrf._hmm.families.scalar import LOG, Derivatives, Regression
from fastcrf._hmm.parameters import Domain, Params
from fastcrf._kernels.hmm.extrapolation import Kind

_FITTED_SIZES = 1e-6, 1e6  # beyond the second, its derivatives are lost in rounding


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NegativeBinomial(Counts, Regression, built_in=True):
    """Counts with parameters `mean` and `size`, whose variance is mean + mean² / size.

    Parameters
    ----------
    covariates, lags, penalty, shared
        As for `Gaussian`. In a regression `coef` replaces `mean`, and gives its log.
    offset : column, optional
        It is added to that log, as the log of an exposure is.
    """

    offset: Key | None = None

    _domains: ClassVar[dict[str, Domain]] = {
        "mean": Domain(Kind.POSITIVE, 1e-100, MAX_COUNT),
        "size": Domain(Kind.POSITIVE, 1e-12, 1e9),
    }
    _link, _is_linear = LOG, False

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        mean, size = values
        ways = -special().betaln(size, x + 1) - np.log(size + x)
        return ways - size * np.log1p(mean / size) - x * np.log1p(size / mean)

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        mean, size = values
        count = np.clip(np.floor(x), 0, 1e3 * MAX_COUNT)
        return special().betainc(size, count + 1, size / (size + mean)) * (x >= 0)

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        mean, size = values
        return rng.poisson(rng.gamma(size, mean / size))

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        mean = mean + 0.01
        return mean, mean**2 / np.maximum(variance - mean, mean / 4)

    def _derivatives(self, x: Floats, *values: Any) -> Derivatives:
        """The size's expected information has no closed form, so it is the observed one."""
        mean, size = values
        digamma, zeta = special().digamma, special().zeta
        excess = (x - mean) / (size + mean)
        by_size = size * (digamma(x + size) - digamma(size) - np.log1p(mean / size) - excess)
        second = zeta(2, x + size) - zeta(2, size) + (mean / size + excess) / (size + mean)
        information = {(0, 0): mean * size / (size + mean), (1, 1): -(size**2) * second - by_size}
        return [size * excess, by_size], information

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        statistics[:, -1, -1] = abs(statistics[:, -1, -1])  # far from the optimum it is not concave
        return super()._maximise(statistics, params, free, scale, least)

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"mean": (LEAST_RATE, MAX_COUNT), "size": _FITTED_SIZES}
