"""Student's t distribution, for values with heavy tails."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.families.base import Peak, Scale
from fastcrf._hmm.families.built_in import special
from fastcrf._hmm.families.scalar import POSITIVE, REAL, Derivatives, Regression
from fastcrf._hmm.parameters import Domain, Params
from fastcrf._kernels.hmm.extrapolation import Kind

_FITTED_DF = 0.1, 1e5  # beyond the second it is normal, and its information is lost in rounding
_FIRST_DF = 8.0


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StudentT(Regression, built_in=True):
    """Values with heavy tails, with parameters `location`, `scale` and `df`.

    Parameters
    ----------
    covariates, lags, penalty, shared
        As for `Gaussian`. In a regression, `coef` replaces `location`.
    """

    _domains: ClassVar[dict[str, Domain]] = {
        "location": REAL,
        "scale": POSITIVE,
        "df": Domain(Kind.POSITIVE, 1e-3, 1e9),
    }

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        location, scale, df = values
        constant = -special().betaln(df / 2, 0.5) - np.log(np.sqrt(df) * scale)
        return constant - (df + 1) / 2 * np.log1p(np.square((x - location) / scale) / df)

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        location, scale, df = values
        return special().stdtr(df, (x - location) / scale)

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        location, scale, df = values
        return location + scale * rng.standard_t(df)

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        scale = np.sqrt(variance) * math.sqrt(1 - 2 / _FIRST_DF)
        return mean, scale, np.full_like(mean, _FIRST_DF)

    def _derivatives(self, x: Floats, *values: Any) -> Derivatives:
        """The location's information is that of reweighted least squares, which is always safe."""
        location, scale, df = values
        digamma, zeta = special().digamma, special().zeta
        z = (x - location) / scale
        u = (df + 1) / (df + z * z)
        by_scale = u * z * z - 1
        by_df = df * (digamma((df + 1) / 2) - digamma(df / 2) - np.log1p(z * z / df)) + by_scale
        bend = df**2 * (zeta(2, df / 2) - zeta(2, (df + 1) / 2)) / 4
        bend -= df * (df + 5) / (2 * (df + 1) * (df + 3))
        return [u * z / scale, by_scale, by_df / 2], {
            (0, 0): u / scale**2,
            (1, 1): 2 * df / (df + 3),
            (1, 2): -2 * df / ((df + 1) * (df + 3)),
            (2, 2): np.maximum(bend, 3 / (df + 3) ** 2),
        }

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"scale": (self._least_spread(scale), POSITIVE.high), "df": _FITTED_DF}

    def _peaks(self, params: Params, scale: Scale) -> list[Peak]:
        centres = None if self._n_terms else params["location"][:, None]
        return [Peak(centres, params["scale"][:, None], self._least_spread(scale))]
