"""The gamma distribution, for lengths and waits, with a point mass at zero if asked."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.limits import flag
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.families.base import Masks, Peak, Scale
from fastcrf._hmm.families.built_in import special
from fastcrf._hmm.families.scalar import LEAST_SHARE, LOG, Derivatives, Regression
from fastcrf._hmm.parameters import SHARE, STATE, Domain, Param, Params
from fastcrf._kernels.hmm.extrapolation import Kind

_LEAST_VARIATION = 1e-4  # sd over mean; below it the log density is lost in rounding
_SIZES = Domain(Kind.POSITIVE, 1e-60, 1e60)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Gamma(Regression, built_in=True):
    """Positive values, with parameters `mean` and `sd`.

    Parameters
    ----------
    zero_mass : bool
        Add the parameter `zero_mass`, the probability of exactly 0. `mean` and `sd` are then those
        of the other values.
    covariates, lags, penalty, shared
        As for `Gaussian`. In a regression `coef` replaces `mean`, and gives its log.
    """

    zero_mass: bool = False

    _domains: ClassVar[dict[str, Domain]] = {"mean": _SIZES, "sd": _SIZES}
    _link, _is_linear = LOG, False

    def __post_init__(self) -> None:
        self._set("zero_mass", flag(self.zero_mass, "zero_mass"))
        super().__post_init__()

    def _params(self, k: int, d: int) -> dict[str, Param]:
        at_zero = self._param("zero_mass", SHARE, (STATE, k)) if self.zero_mass else {}
        return super()._params(k, d) | at_zero

    def _outside(self, x: NDArray[Any]) -> tuple[Bools, str]:
        if self.zero_mass:
            return x < 0, "at least 0"
        return x <= 0, "above 0; for zeros, use Gamma(zero_mass=True)"

    def _features(self, X: Floats) -> Floats:
        return np.cbrt(X)  # nearly normal

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        mean, sd, *zero_mass = values
        shape, is_zero = np.square(mean / sd), x == 0
        x = np.where(is_zero, 1, x)
        logs = (shape - 1) * np.log(x) - shape / mean * x
        logs += shape * np.log(shape / mean) - special().gammaln(shape)
        if not zero_mass:
            return logs
        return np.where(is_zero, np.log(zero_mass[0]), logs + np.log1p(-zero_mass[0]))

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        mean, sd, zero_mass = (*values, 0)[:3]
        rest = special().gammainc(np.square(mean / sd), np.maximum(x, 0) * mean / sd**2)
        return (zero_mass + (1 - zero_mass) * rest) * (x >= 0)

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        mean, sd, zero_mass = (*values, 0)[:3]
        drawn = np.maximum(rng.gamma(np.square(mean / sd), sd**2 / mean), np.finfo(float).tiny)
        return drawn * (rng.random(len(drawn)) >= zero_mass)

    def _mean(self, *values: Any) -> Any:
        return values[0] * (1 - (*values, 0)[2])

    def _start_from(self, X: Floats, weights: Floats, scale: Scale) -> Params:
        x, mass = X[:, 0], weights.sum(axis=1)
        shares = weights * (x > 0)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        mean = shares @ x if x.any() else np.ones(len(mass))
        sd = np.sqrt(np.vecdot(shares, np.square(x - mean[:, None])))
        start = {"coef": self._flat_coef(mean, X, shares)} if self._n_terms else {"mean": mean}
        start["sd"] = np.maximum(sd, mean / 100)
        return start | ({"zero_mass": weights @ (x == 0) / mass} if self.zero_mass else {})

    def _derivatives(self, x: Floats, *values: Any) -> Derivatives:
        """They follow from those by the log mean and the log shape, which are orthogonal."""
        shape, ratio = np.square(values[0] / values[1]), x / values[0]
        by_mean = shape * (ratio - 1)
        by_shape = shape * (np.log(shape * ratio) - special().digamma(shape)) - by_mean
        bend = 4 * shape * (shape * special().zeta(2, shape) - 1)
        information = {(0, 0): shape + bend, (0, 1): -bend, (1, 1): bend}
        return [by_mean + 2 * by_shape, -2 * by_shape], information

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        """The mass at zero takes a spare place, below the mass of the other values."""
        is_zero = X[:, 0] == 0
        positive = np.column_stack([X[:, 0] + is_zero, X[:, 1:]])
        sums = super()._statistics(positive, weights * ~is_zero, params, scale)
        sums[:, 1, 0] = weights @ is_zero
        return sums

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        new = super()._maximise(statistics, params, free, scale, least)
        if self.zero_mass:
            zeros, mass = statistics[:, 1, 0], statistics[:, :2, 0].sum(axis=1)
            new["zero_mass"] = self._ratio("zero_mass", zeros, mass, params["zero_mass"], least)
        return new

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        mean = self._values(np.append(0, scale.terms.centre)[None], params)[0][:, 0]
        mean = mean.max() if "sd" in self.shared else mean
        return {
            "mean": (_SIZES.low / _LEAST_VARIATION, _SIZES.high),
            "sd": (np.maximum(_LEAST_VARIATION * mean, _SIZES.low), _SIZES.high),
            "zero_mass": (LEAST_SHARE, 1 - LEAST_SHARE),
        }

    def _peaks(self, params: Params, scale: Scale) -> list[Peak]:
        sd, centres = params["sd"][:, None], None if self._n_terms else params["mean"][:, None]
        floor = np.reshape(self._limits(params, scale)["sd"][0], (-1, 1))
        return [Peak(centres, sd, floor, 1 - np.reshape(params.get("zero_mass", 0), (-1, 1)))]
