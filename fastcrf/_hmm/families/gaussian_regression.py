"""A Gaussian of one column whose mean is a regression: the economists' switching regression."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.limits import MAX_VARIANCE
from fastcrf._core.types import Floats
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import (
    NO_FIT,
    Factor,
    Masks,
    MStepSettings,
    NumPyUpdate,
    Peak,
    Scale,
)
from fastcrf._hmm.families.built_in import special
from fastcrf._hmm.families.scalar import REAL, Regression
from fastcrf._hmm.families.vector_autoregression import least_squares
from fastcrf._hmm.parameters import Domain, Params, prior
from fastcrf._hmm.regression import RIDGE, Standard
from fastcrf._kernels.hmm.extrapolation import Kind
from fastcrf._kernels.hmm.gaussian_updates import RegressionUpdate

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

VARIANCES = Domain(Kind.POSITIVE, 1 / MAX_VARIANCE, MAX_VARIANCE)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GaussianRegression(Regression, built_in=True):
    """It does the work of a `Gaussian` that has lags or covariates."""

    min_covar: ArrayLike | None = None

    _domains: ClassVar[dict[str, Domain]] = {"mean": REAL, "variance": VARIANCES}
    _is_compiled = True

    def _kernel(self, engine: Engine, block: Block) -> Callable[..., Engine.Emissions]:
        return functools.partial(engine.RegressionEmissions, block.values)

    def _work(self, d: int) -> int:
        return (2 + self._n_terms) ** 2

    def _update(self, factor: Factor, scale: Scale | None, fitting: MStepSettings) -> Any:
        if fitting is not NO_FIT and scale is not None:
            is_free = factor.slots["coef"].stored(fitting.free, factor.copy)
            if self.penalty or self._shared_terms or (is_free != is_free[:, :1]).any():
                return NumPyUpdate(factor, scale, fitting)
        setting = self._setting(factor, scale)
        return RegressionUpdate(fitting.free, fitting.least, factor.k, *setting)

    def _setting(
        self, factor: Factor, scale: Scale | None
    ) -> tuple[Any, Any, Floats, Floats, float, float]:
        """Return for a compiled update the places in θ, the terms' units, the floor and a ridge."""
        terms = Standard.plain(self._n_terms) if scale is None else scale.terms
        floor = 0 if scale is None else self._limits({}, scale)["variance"][0]
        coef, variance = (slot.place(factor.copy) for slot in factor.slots.values())
        return coef, variance, *terms, floor, RIDGE

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        """Take the M-step under constraints, from the packed triangles that the kernel counts."""
        rows, columns = np.tril_indices(size := 2 + self._n_terms)
        sums = np.empty((statistics.shape[1], size, size))
        sums[:, rows, columns] = sums[:, columns, rows] = statistics.T
        return least_squares(self, sums, params, free, scale, least)

    def _curvatures(self, statistics: Any) -> list[Floats]:
        return []

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        floor = self._least_spread(scale) ** 2
        if self.min_covar is not None:
            floor = prior(self.min_covar, "min_covar", (1,), 0, MAX_VARIANCE).item()
        return {"variance": (max(floor, VARIANCES.low), VARIANCES.high)}

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        return mean, variance

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        return special().ndtr((x - values[0]) / np.sqrt(values[1]))

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        return rng.normal(values[0], np.sqrt(values[1]))

    def _peaks(self, params: Params, scale: Scale) -> list[Peak]:
        return [Peak(None, np.sqrt(params["variance"])[:, None], self._least_spread(scale))]
