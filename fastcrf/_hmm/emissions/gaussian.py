"""Gaussian emissions, plain or mixed.

Arrays start with an axis of states and, for mixtures, one of mixes: together, the components.
A tied covariance is shared along the last of these axes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.limits import MAX_OBSERVATION, MAX_VARIANCE, whole_number
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Roles
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions import covariances
from fastcrf._hmm.emissions.family import (
    Listener,
    NumericFamily,
    Peak,
    distribution,
    draw_from_rows,
    row_writer,
    shaped,
)
from fastcrf._hmm.emissions.responses import Response
from fastcrf._kernels.hmm.m_step import logs

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

COVARIANCE_TYPES = ("spherical", "diag", "full", "tied")


def require_covariance_type(value: object) -> None:
    if not isinstance(value, str) or value not in COVARIANCE_TYPES:
        raise ValueError(f"covariance_type must be one of {COVARIANCE_TYPES}, not {value!r}")


@dataclass(frozen=True)
class Gaussian(NumericFamily):
    covariance_type: str
    n_mix: int | None  # None for a plain Gaussian
    saved_keys = ("d", "columns", "covariance_type", "n_mix")
    distributions = ("weights",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_covariance_type(self.covariance_type)
        if self.n_mix is not None:
            whole_number(self.n_mix, "n_mix", 1)

    @property
    def full(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def components(self, k: int) -> tuple[int, ...]:
        return (k,) if self.n_mix is None else (k, self.n_mix)

    def covars_shape(self, k: int) -> tuple[int, ...]:
        each, d = self.components(k), self.d
        shapes = [each, (*each, d), (*each, d, d), (*each[:-1], d, d)]
        return shapes[COVARIANCE_TYPES.index(self.covariance_type)]

    def spread_out(self, compact: Floats) -> Floats:
        """Something in the shape of the covariances, with an axis of 1 where it is shared."""
        if self.covariance_type == "tied":
            return compact[..., None, :, :]
        return compact[..., None] if self.covariance_type == "spherical" else compact

    def pooled(self, each: Floats) -> Floats:
        """The sum of something over the components or columns that share a covariance."""
        axis = {"tied": -3, "spherical": -1}.get(self.covariance_type)
        return each if axis is None else each.sum(axis=axis)

    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        if name == "weights":
            return distribution(value, name, self.components(k))
        if name == "means":
            largest = 2 * MAX_OBSERVATION
            return shaped(value, name, (*self.components(k), self.d), -largest, largest)
        name, shape = f"covars ({self.covariance_type})", self.covars_shape(k)
        if self.full:
            matrices = shaped(value, name, shape, -MAX_VARIANCE, MAX_VARIANCE)
            return covariances.checked(matrices, name)
        return shaped(value, name, shape, 1 / MAX_VARIANCE, MAX_VARIANCE)

    def whitening(self, covars: Floats) -> Floats:
        """W, or its diagonal, in the shape of the covariances."""
        return covariances.whitening(covars) if self.full else 1 / np.sqrt(covars)

    def prepare(self, params: Params, predicting: bool) -> list[Floats]:
        means, d = params["means"], self.d
        factors = self.spread_out(self.whitening(params["covars"]))
        if factors.shape != (shape := means.shape + (d,) * self.full):
            factors = np.broadcast_to(factors, shape)
        scales = covariances.diagonals(factors) if self.full else factors
        constants = np.log(scales).sum(axis=-1) - d * math.log(2 * math.pi) / 2
        if self.n_mix is not None:
            constants += logs(params["weights"])
        if self.full:
            factors = factors[..., np.tri(d, dtype=bool)]
        return [
            np.ascontiguousarray(table.reshape(len(means), self.n_mix or 1, -1).transpose(1, 2, 0))
            for table in (means, factors, constants)
        ]

    def kernels(
        self, engine: Engine, prepared: list[Floats], data: Numbers
    ) -> Callable[[], Engine.Emissions]:
        return functools.partial(
            engine.GaussianEmissions, data.values, data.gaps, self.full, *prepared
        )

    def listener(self, engine: Engine, prepared: list[Floats]) -> Listener:
        row = np.zeros((1, self.d))
        emissions = self.kernels(engine, prepared, Numbers(row, True, None))()
        return Listener(emissions, row_writer(row[0], -MAX_OBSERVATION, MAX_OBSERVATION))

    def sample(self, params: Params, states: Ints, rng: np.random.Generator) -> Floats:
        means, covars, d = params["means"], params["covars"], self.d
        chosen = states
        if self.n_mix is not None:
            chosen = states * self.n_mix + draw_from_rows(params["weights"], states, rng)
        roots = self.spread_out(np.linalg.cholesky(covars) if self.full else np.sqrt(covars))
        roots = np.broadcast_to(roots, means.shape + (d,) * self.full)
        noise = rng.standard_normal((len(states), d))
        if self.full:
            for i, root in enumerate(roots.reshape(-1, d, d)):
                noise[chosen == i] = noise[chosen == i] @ root.T
        else:
            noise *= roots.reshape(-1, d)[chosen]
        return means.reshape(-1, d)[chosen] + noise

    def _of_column(self, params: Params, column: int) -> tuple[Floats, Floats, Floats]:
        """The (states, mixes) weights, means and variances of its marginal distribution."""
        means, covars = params["means"], self.spread_out(params["covars"])
        variances = np.broadcast_to(
            covariances.diagonals(covars) if self.full else covars, means.shape
        )
        shape = len(means), -1
        weights = params["weights"] if self.n_mix else np.ones((len(means), 1))
        return weights, means[..., column].reshape(shape), variances[..., column].reshape(shape)

    def cdf(self, params: Params, column: int, x: Floats) -> Floats:
        from scipy.special import ndtr

        weights, means, variances = (part[..., None] for part in self._of_column(params, column))
        return (weights * ndtr((x - means) / np.sqrt(variances))).sum(axis=1)

    def means(self, params: Params, column: int) -> Floats:
        weights, means, _ = self._of_column(params, column)
        return (weights * means).sum(axis=1, keepdims=True)

    def responses(self, params: Params, data: Numbers | None, roles: Roles) -> list[Response]:
        return [
            Response(key, x, functools.partial(self.cdf, params, i), self.means(params, i))
            for i, (key, x) in enumerate(self.columns_of(data, roles))
        ]

    def peaks(self, params: Params) -> list[Peak]:
        """Under a full covariance, a column's deviation is that given the earlier columns."""
        means, factors = params["means"], self.spread_out(self.whitening(params["covars"]))
        deviations = 1 / (covariances.diagonals(factors) if self.full else factors)
        shape = len(means), -1, self.d
        deviations = np.broadcast_to(deviations, means.shape).reshape(shape)
        means, weights = means.reshape(shape), params["weights"] if self.n_mix else 1.0
        return [Peak(means[..., i], deviations[..., i], weights, i) for i in range(self.d)]

    def has_states(self, name: str, value: Floats, k: int) -> bool:
        return name != "covars" or self.covariance_type != "tied" or self.n_mix is not None

    def is_symmetric(self, name: str) -> bool:
        return name == "covars" and self.full

    def limits(self, name: str) -> tuple[float, float]:
        return 0 if name == "covars" and not self.full else -math.inf, math.inf

    def axis_names(self, name: str, roles: Roles) -> list[Any]:
        mixes = [range(self.n_mix)] if self.n_mix else []
        if name == "covars" and self.covariance_type == "tied":
            mixes = []
        return [*mixes, self.keys(roles), self.keys(roles)]

    def work(self) -> int:
        return (self.n_mix or 1) * (8 + self.d * self.full) * self.d
