"""The Poisson distribution, for counts: with a rate for each state, or with a regression."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.limits import MAX_COUNT
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.clusters import Hints
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import (
    NO_FIT,
    UNITLESS,
    Factor,
    Family,
    MStepSettings,
    Scale,
    StreamInput,
    Tables,
)
from fastcrf._hmm.families.built_in import Regressed, row_writer, special
from fastcrf._hmm.families.scalar import Derivatives, Link, LinkedRegression
from fastcrf._hmm.parameters import COLUMN, STATE, Domain, Param, Params, prior
from fastcrf._kernels.hmm.clusters import group_moments
from fastcrf._kernels.hmm.extrapolation import Kind
from fastcrf._kernels.hmm.updates import PoissonUpdate

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

LEAST_RATE = 1e-12  # a rate learned as 0 would make every later count impossible
_RATES = Domain(Kind.NON_NEGATIVE, 0, MAX_COUNT)
_CONSTANTS_AT_ONCE = 1 << 20  # values; Ctrl-C is seen between calls
_LOG_RATES = -500, math.log(1e6 * MAX_COUNT)  # so that a covariate far out overflows nothing
_LARGEST_PREDICTOR = 300  # any count is then as good as impossible, and the score is still valid


class Counts:
    """What the families of counts have in common."""

    def _outside(self, x: NDArray[Any]) -> tuple[Bools, str]:
        is_wrong = (x < 0) | (x > MAX_COUNT)
        if x.dtype.kind == "f":
            is_wrong |= np.floor(x) < x
        return is_wrong, f"a whole number from 0 to {MAX_COUNT:g}"

    def _features(self, X: Floats) -> Floats:
        return np.sqrt(X)  # which has about the same variance at any rate


def _cdf(x: Floats, rates: Floats) -> Floats:
    return special().pdtr(np.clip(np.floor(x), 0, 1e9 * MAX_COUNT), rates) * (x >= 0)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Poisson(Counts, Regressed, built_in=True):
    """Counts, with the parameter `rate`.

    Parameters
    ----------
    covariates, lags, penalty, shared
        As for `Gaussian`. In a regression `coef` replaces `rate`, and gives its log.
    offset : column, optional
        It is added to that log, as the log of an exposure is.
    lambdas_prior, lambdas_weight
        As for `PoissonHMM`. A regression has no prior.
    """

    offset: Key | None = None
    lambdas_prior: ArrayLike = 0.0
    lambdas_weight: ArrayLike = 0.0

    _is_compiled = _takes_gaps = _fits_cohorts = True

    @property
    def _has_prior(self) -> bool:
        options = self.lambdas_prior, self.lambdas_weight
        return not all(isinstance(value, float | int) and value == 0 for value in options)

    def _for_columns(self, d: int) -> Family:
        return self._as(PoissonRegression) if any(self._terms()) else self

    def _params(self, k: int, d: int) -> dict[str, Param]:
        return self._param("rate", _RATES, (STATE, k), (COLUMN, d))

    def _work(self, d: int) -> int:
        return 8 * d

    def _scale(self, block: Block, n_terms: int) -> Scale:
        return UNITLESS

    def _kernel(self, engine: Engine, block: Block) -> Callable[..., Engine.Emissions]:
        values, constants = block.values, np.empty(len(block.values))
        step = max(_CONSTANTS_AT_ONCE // values.shape[1], 1)
        for i in range(0, len(values), step):
            engine.poisson_constants(values[i : i + step], constants[i : i + step])
        return functools.partial(engine.PoissonEmissions, values, constants)

    def _stream_input(self, engine: Engine, tables: Tables, d: int) -> StreamInput:
        row, constant = np.zeros((1, d)), np.zeros(1)
        are_whole = functools.partial(engine.poisson_constants, row, constant)
        emissions = engine.PoissonEmissions(row, constant, *tables)
        return StreamInput(emissions, row_writer(row[0], 0, MAX_COUNT, are_whole))

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        means, _, counts = group_moments(X, groups, hints.k).reshape(3, -1, X.shape[-1])
        return {"rate": np.minimum(means + 0.5 / (1 + counts), MAX_COUNT)}

    def _update(self, factor: Factor, scale: Scale | None, fitting: MStepSettings) -> Any:
        slot, priors = factor.slots["rate"], None
        if fitting is not NO_FIT and self._has_prior:
            names = "lambdas_prior", "lambdas_weight"
            given = [prior(getattr(self, name), name, slot.param.shape) for name in names]
            priors = np.concatenate([*map(slot.stored_prior, given, names)], None)
        k, d = slot.param.shape
        return PoissonUpdate(*fitting[:2], slot.place(), k, d, priors, LEAST_RATE, MAX_COUNT)

    def _draw(self, X: Floats, states: Ints, params: Params, rng: np.random.Generator) -> Ints:
        return rng.poisson(params["rate"][states])

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        return _cdf(X[:, column], self._means(X, params, column))

    def _means(self, X: Floats, params: Params, column: int) -> Floats:
        return params["rate"][:, column, None]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PoissonRegression(Counts, LinkedRegression, built_in=True):
    """It does the work of a `Poisson` that has a regression, or that gives durations."""

    offset: Key | None = None

    _domains: ClassVar[dict[str, Domain]] = {"rate": _RATES}
    _link = Link(np.log, lambda eta: np.exp(np.clip(eta, *_LOG_RATES)))

    def _from_moments(self, mean: Floats, variance: Floats) -> Sequence[Floats]:
        return (mean + 0.01,)

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"rate": (LEAST_RATE, MAX_COUNT)}

    def _log_density_by_predictor(self, x: Floats, eta: Floats) -> Floats:
        eta = np.minimum(eta, _LARGEST_PREDICTOR)
        return x * eta - np.exp(eta) - special().gammaln(x + 1)

    def _derivatives_by_predictor(self, x: Floats, eta: Floats) -> Derivatives:
        rate = np.exp(np.minimum(eta, _LARGEST_PREDICTOR))
        return [x - rate], {(0, 0): rate}

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        return _cdf(x, values[0])

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        return rng.poisson(values[0])
