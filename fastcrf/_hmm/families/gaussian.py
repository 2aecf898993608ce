"""The normal distribution: of one column, with its regression, or of several together."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np

from fastcrf._core.limits import MAX_VARIANCE
from fastcrf._core.types import Floats
from fastcrf._hmm.data.covariates import newton_step
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Domain, Peak
from fastcrf._hmm.emissions.gaussian import require_covariance_type
from fastcrf._hmm.families.base import Family, Scale, special
from fastcrf._hmm.families.gaussian_mixture import JointGaussian
from fastcrf._hmm.families.scalar import REAL, Regression
from fastcrf._kernels.hmm.extrapolation import Kind


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Gaussian(Regression):
    """Normal values, with parameters `mean` and `variance`.

    Parameters
    ----------
    covariance_type : {"diag", "spherical", "full", "tied"}
        With k states and d > 1 columns, `variance` has shape (k, d), (k,), (k, d, d) or (d, d).
        A regression of several columns, or their shared mean, needs "diag".
    covariates : list of column names or numbers
    lags : int
        With either, the mean is linear in the column's own earlier values and in the covariates,
        and `coef` replaces it: the intercept, then the lags, then the covariates.
    shared : list of str
        The parameters that all states have in common.
    """

    covariance_type: str = "diag"

    _domains: ClassVar[dict[str, Domain]] = {
        "mean": REAL,
        "variance": Domain(Kind.POSITIVE, 1 / MAX_VARIANCE, MAX_VARIANCE),
    }

    def __post_init__(self) -> None:
        require_covariance_type(self.covariance_type)
        super().__post_init__()

    def _joint(self, d: int) -> Family | None:
        needs_columns = self._n_terms or "mean" in self.shared
        if d == 1 or (needs_columns and self.covariance_type == "diag"):
            return None
        if needs_columns:
            raise ValueError(
                'several columns need covariance_type="diag" for a regression or a shared mean'
            )
        return JointGaussian(covariance_type=self.covariance_type, shared=self.shared)

    def _shared(self) -> Collection[str]:
        return {*self.shared, "variance"} if self.covariance_type == "tied" else self.shared

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        mean, variance = values
        logs = np.square(x - mean)
        logs *= -0.5 / variance
        logs -= np.log(2 * math.pi * variance) / 2
        return logs

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        return special().ndtr((x - values[0]) / np.sqrt(values[1]))

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        return rng.normal(values[0], np.sqrt(values[1]))

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        return mean, variance

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"variance": (max(self._least_spread(scale) ** 2, 1 / MAX_VARIANCE), MAX_VARIANCE)}

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        """For each state, Σ γ u uᵀ, where u is the design and then the residual."""
        design, p = scale.terms.design(X[:, 1:]), X.shape[1]
        residuals = X[:, 0] - self._values(X, params)[0]
        weighted, sums = weights * residuals, np.empty((len(weights), p + 1, p + 1))
        sums[:, :p, :p] = weights[:, None] * design @ design.T
        sums[:, :p, p] = sums[:, p, :p] = weighted @ design.T
        sums[:, p, p] = np.vecdot(weighted, residuals)
        return sums

    def _update(
        self, statistics: Any, params: Params, fixed: Collection[str], scale: Scale, least: float
    ) -> Params:
        """Least squares, and then the variance about the new means."""
        (name, old), (_, variance) = params.items()
        mass, products, gram = statistics[:, 0, 0], statistics[:, -1, :-1], statistics[:, :-1, :-1]
        moves = (mass > least)[:, None] & (name not in fixed)
        if name in self.shared and name not in fixed:
            precision = variance.min() / variance
            step = newton_step((precision @ products)[None], np.tensordot(precision[None], gram, 1))
        else:
            step = newton_step(products, gram, moves)
        scatter = statistics[:, -1, -1] - np.vecdot(
            step, 2 * products - np.vecdot(gram, step[:, None])
        )
        return {
            name: old + (scale.terms.raw(step) if self._n_terms else step[:, 0]),
            "variance": self._ratio("variance", scatter, mass, variance, least),
        }

    def _peaks(self, params: Params, d: int) -> list[Peak]:
        return [self._peak(params, np.sqrt(params["variance"]))]

    def _is_floored(self, params: Params, fixed: Collection[str], scale: Scale) -> bool:
        return self._is_at_floor("variance", params, fixed, scale)

    def _curvatures(self, statistics: Any) -> list[Floats]:
        return []  # least squares is exact
