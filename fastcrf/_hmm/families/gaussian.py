"""Gaussians of one or more columns, and mixtures of them.

A plain Gaussian is a mixture of one. Arrays start with an axis of states and, for mixtures, one of
mixes: together, the components. A tied covariance is shared along the last of those axes.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.limits import (
    MAX_OBSERVATION,
    MAX_VALUE,
    MAX_VARIANCE,
    flag,
    one_of,
    require_memory,
    whole_number,
)
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.clusters import (
    Hints,
    Moves,
    k_means,
    nearest_group,
    sample_size,
    some_rows,
    trimmed,
)
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families import covariances
from fastcrf._hmm.families.base import (
    LEAST_SPREAD,
    NO_FIT,
    Factor,
    Family,
    MStepSettings,
    Peak,
    Scale,
    StreamInput,
    Tables,
)
from fastcrf._hmm.families.built_in import (
    BuiltIn,
    Regressed,
    draw_from_rows,
    outcomes_update,
    row_writer,
    special,
)
from fastcrf._hmm.families.gaussian_regression import VARIANCES, GaussianRegression
from fastcrf._hmm.families.mean_adjusted import MeanAdjusted
from fastcrf._hmm.families.scalar import REAL
from fastcrf._hmm.families.vector_autoregression import MATRICES, VectorAutoregression
from fastcrf._hmm.parameters import COLUMN, MIX, OUTCOMES, STATE, Param, Params, prior
from fastcrf._kernels.hmm.clusters import Seeding, group_moments
from fastcrf._kernels.hmm.gaussian_updates import GaussianUpdate

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_COVARIANCE_TYPES = "spherical", "diag", "full", "tied"
_MOST_CLUSTERS = 256  # that the start of a mixture groups into states
_JITTER = 0.3  # of a mix's deviation


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Normal(BuiltIn, built_in=True):
    """What `Gaussian` and `GaussianMixture` have in common, which is nearly everything."""

    covariance_type: str = "diag"
    min_covar: ArrayLike | None = None
    means_prior: ArrayLike = 0.0
    means_weight: ArrayLike = 0.0
    covars_prior: ArrayLike | None = None
    covars_weight: ArrayLike | None = None

    _is_compiled = _takes_gaps = True

    def __post_init__(self) -> None:
        one_of(self.covariance_type, "covariance_type", _COVARIANCE_TYPES)
        super().__post_init__()

    @property
    def _mixes(self) -> tuple[int, ...]:
        """The length of its axis of mixes, if it has one."""
        return ()

    @property
    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    @property
    def _has_prior(self) -> bool:
        if self.covars_prior is not None or self.covars_weight is not None:
            return True
        return not (isinstance(self.means_weight, float | int) and self.means_weight == 0)

    def _params(self, k: int, d: int) -> dict[str, Param]:
        n = k * math.prod(self._mixes)
        require_memory(
            120 * max(n, 8) * d * (d if self._has_matrices else 1),
            f"a model of {n:,} Gaussians in {d:,} dimensions",
            'use fewer, or covariance_type="diag"; X has a row for each position',
        )
        each, column = [(STATE, k), *((MIX, n) for n in self._mixes)], (COLUMN, d)
        kind = self.covariance_type
        domain = MATRICES if self._has_matrices and d > 1 else VARIANCES
        columns = [column] * (2 if self._has_matrices else kind == "diag")
        params = self._param("weights", OUTCOMES, *each) if self._mixes else {}
        params |= self._param("mean", REAL, *each, column)
        params |= self._param("variance", domain, *(each[:1] if kind == "tied" else each), *columns)
        if kind == "tied" and not self._mixes:
            params["variance"] = params["variance"]._replace(tied=True)
        return params

    def _check_mask(self, name: str, mask: Bools) -> str | None:
        if self._has_matrices and name == "mean" and mask.ndim > 1 and np.diff(mask).any():
            return "under a full covariance, a mean is fixed whole or not at all"
        return None

    def _work(self, d: int) -> int:
        return math.prod(self._mixes) * (8 + d * self._has_matrices) * d

    def _kernel(self, engine: Engine, block: Block) -> Callable[..., Engine.Emissions]:
        is_full = self._has_matrices and block.values.shape[1] > 1
        return functools.partial(engine.GaussianEmissions, block.values, block.has_gaps, is_full)

    def _stream_input(self, engine: Engine, tables: Tables, d: int) -> StreamInput:
        row = np.full((1, d), np.nan)  # so that the kernel looks for gaps
        emissions = self._kernel(engine, Block(row))(*tables)
        return StreamInput(emissions, row_writer(row[0], -MAX_OBSERVATION, MAX_OBSERVATION))

    # The M-step, whose formulas stand in gaussian_updates.pyx.

    def _update(self, factor: Factor, scale: Scale | None, fitting: MStepSettings) -> Any:
        k, d, n_mix = factor.k, len(factor.columns), math.prod(self._mixes)
        mean, variance = factor.slots["mean"], factor.slots["variance"]
        is_full = self._has_matrices and d > 1
        floor, priors, weights = None, None, None
        if fitting is not NO_FIT and scale is not None:
            floor = self._floor(scale, self.min_covar)
            priors = self._priors(factor) if self._has_prior else None
        if self._mixes:
            option = "weights_prior", vars(self)["weights_prior"]
            counts_a_mix = 1 + d + (d * (d + 1) // 2 if is_full else 2 * d)
            weights = outcomes_update(factor, "weights", fitting, option, count_step=counts_a_mix)
        sizes, places = (k, n_mix, d, mean.size, variance.size), (mean.place(), variance.place())
        return GaussianUpdate(
            *fitting[:2], sizes, is_full, weights, *places, floor, covariances.floored, priors
        )

    def _floor(self, scale: Scale, min_covar: ArrayLike | None) -> Floats:
        """Return the least variance in each column."""
        if min_covar is None:
            floor = np.square(LEAST_SPREAD * scale.spread)
        else:
            given = prior(min_covar, "min_covar", scale.spread.shape[-1:], 0, MAX_VARIANCE)
            floor = given + 0 * scale.spread
        if self.covariance_type == "spherical":
            floor[:] = floor.max(axis=-1, keepdims=True)
        return np.maximum(floor, 1 / MAX_VARIANCE)

    def _priors(self, factor: Factor) -> list[Floats]:
        """Return the centres and pulls of the means, and the covariances' scatters and ν."""
        mean, variance = factor.slots["mean"], factor.slots["variance"]
        shape, size = mean.param.shape, MAX_OBSERVATION
        centre = prior(self.means_prior, "means_prior", shape, -size, size)
        pull = prior(self.means_weight, "means_weight", shape[:-1])[..., None]
        scatter, nu = self._covariance_prior(variance.param.shape[variance.param.tied :], shape[-1])
        return [
            mean.stored_prior(centre, "means_prior").ravel(),
            mean.stored_prior(pull, "means_weight").ravel(),
            variance.stored_prior(scatter, "covars_prior and covars_weight").ravel(),
            variance.stored_prior(nu, "covars_prior and covars_weight").ravel(),
        ]

    def _covariance_prior(self, shape: tuple[int, ...], d: int) -> tuple[Floats, Floats]:
        """Return the scatter and ν that hmmlearn's `covars_prior` and `covars_weight` stand for."""
        kind, n_mix, is_mixture = self.covariance_type, math.prod(self._mixes), bool(self._mixes)

        def option(name: str, shape: tuple[int, ...], default: float, low: float) -> Floats:
            value = default if getattr(self, name) is None else getattr(self, name)
            return prior(value, name, shape, low, MAX_VALUE if low else MAX_VARIANCE)

        if self._has_matrices:
            scatter = option("covars_prior", shape, 0, -MAX_VALUE)
            if (scatter != scatter.swapaxes(-1, -2)).any():
                raise ValueError("covars_prior must be symmetric")
            if np.linalg.eigvalsh(scatter).min() < -1e-12 * abs(scatter).max():
                raise ValueError("covars_prior must be positive semidefinite")
            offset = d + 1 + (n_mix if kind == "tied" else 1) if is_mixture else -d
            lowest = -offset if is_mixture else -MAX_VALUE
            weight = option("covars_weight", shape[:-2], -offset, lowest)
            return scatter, np.asarray(np.maximum(weight + offset, 0))[..., None, None]
        columns = d if kind == "spherical" else 1
        if not is_mixture:
            nu = np.maximum(option("covars_weight", shape, 1, -MAX_VALUE) - 1, 0)
            return columns * option("covars_prior", shape, 0, 0), columns * nu
        flat = -1 - columns / 2  # here the two are an inverse gamma's shape and scale
        nu = 2 * (option("covars_prior", shape, flat, flat) - flat)
        return 2 * option("covars_weight", shape, 0, 0), nu

    def _units(self, given: Params, scale: Scale) -> Params:
        units, covars = scale.spread, given["variance"]
        # The spread ignores weights, so a given start is the better guide.
        if not math.isnan(np.add.reduce(covars, None)):
            variances = covariances.diagonals(covars) if self._has_matrices else covars
            width = 1 if self.covariance_type == "spherical" else units.shape[-1]
            units = 0 * units + np.sqrt(np.maximum.reduce(variances.reshape(-1, width)))
        if self._has_matrices and units.shape[-1] > 1:
            products = units[..., None] * units[..., None, :]
            return {"mean": units, "variance": products.reshape(*units.shape[:-1], -1)}
        return {"mean": units}

    # The starts.

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        k, n_mix, d, rng = hints.k, math.prod(self._mixes), X.shape[-1], hints.rng
        points = scale.standardised(X)
        components = groups if n_mix == 1 else _into_mixes(points, groups, n_mix, hints)
        means, squares, counts = group_moments(points, components, k * n_mix)
        pooled = squares.sum(axis=-2, keepdims=True) / (counts.sum(axis=-2, keepdims=True) + 1e-9)
        variances = (squares + (2 * pooled + 0.01)) / (counts + 2)  # a lone point has none
        if n_mix > 1:  # a mix with no point starts near its state's mean; on it, none would part
            near = group_moments(points, groups, k)[0].repeat(n_mix, axis=1)
            near += _JITTER * np.sqrt(variances) * rng.normal(size=near.shape)
            means = np.where(counts == 0, near, means)
        for i in hints.at_random:  # regimes may differ in variance more than in mean
            means[..., i, :, :] *= rng.random()
            variances[..., i, :, :] += 1
            variances[..., i, :, :] *= rng.lognormal(size=(k * n_mix, 1))

        shape = -1, *self._mixes, d
        centre, spread = scale.centre[..., None, None, :], scale.spread[..., None, None, :]
        variances *= spread**2
        if self.covariance_type == "tied":  # among the states of a start, or the mixes of a state
            variances = variances.reshape(-1, n_mix if self._mixes else k, d).mean(axis=1)
        elif self.covariance_type == "spherical":
            variances = variances.reshape(shape).mean(axis=-1)
        else:
            variances = variances.reshape(shape)
        start = {
            "mean": (centre + means * spread).reshape(shape),
            "variance": variances[..., None] * np.eye(d) if self._has_matrices else variances,
        }
        if self._mixes:
            start["weights"] = np.full((len(groups) * k, n_mix), 1 / n_mix)
        return start

    # A finished fit.

    def _components(self, params: Params) -> tuple[Floats, Floats, Floats]:
        """Return the weights, means and covariances, each with axes of states and of mixes."""
        k, d = len(params["mean"]), params["mean"].shape[-1]
        means = params["mean"].reshape(k, -1, d)
        inner = (d, d) if self._has_matrices else (1 if self.covariance_type == "spherical" else d,)
        covars = params["variance"].reshape(k, -1, *inner)
        if covars.shape[:3] != means.shape:
            covars = np.broadcast_to(covars, means.shape + inner[1:])
        return params["weights"] if self._mixes else np.ones((k, 1)), means, covars

    def _peaks(self, params: Params, scale: Scale) -> list[Peak]:
        weights, means, covars = self._components(params)
        d, floors = means.shape[-1], np.sqrt(self._floor(scale, None))
        if self._has_matrices:  # the states of a cohort's series are stacked
            floors = floors.reshape(-1, 1, d).repeat(len(means) * d // floors.size, axis=0)
            deviations, floors = covariances.conditional_deviations(covars, floors)
        else:
            deviations = np.sqrt(covars)
        return [Peak(means[..., i], deviations[..., i], floors[..., i], weights) for i in range(d)]

    def _draw(self, X: Floats, states: Ints, params: Params, rng: np.random.Generator) -> Floats:
        weights, means, covars = self._components(params)
        (_, n_mix, d), chosen = means.shape, states
        if self._mixes:
            chosen = states * n_mix + draw_from_rows(weights, states, rng)
        noise = rng.standard_normal((len(states), d))
        if self._has_matrices:
            for i, root in enumerate(np.linalg.cholesky(covars).reshape(-1, d, d)):
                noise[chosen == i] = noise[chosen == i] @ root.T
        else:
            noise *= np.sqrt(covars).reshape(-1, d)[chosen]
        return means.reshape(-1, d)[chosen] + noise

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        weights, means, covars = self._components(params)
        variances = covariances.diagonals(covars) if self._has_matrices else covars
        z = (X[:, column] - means[..., column, None]) / np.sqrt(variances[..., column, None])
        return (weights[..., None] * special().ndtr(z)).sum(axis=1)

    def _means(self, X: Floats, params: Params, column: int) -> Floats:
        weights, means, _ = self._components(params)
        return (weights * means[..., column]).sum(axis=1, keepdims=True)


def _into_mixes(points: Floats, groups: Ints, n_mix: int, hints: Hints) -> Ints:
    """Divide each start's groups into mixes, and return the component of each point."""
    components = groups * n_mix
    for row, states, style in zip(components, groups, hints.styles, strict=True):
        for state in np.unique(states):
            own = states == state
            row[own] += k_means(points[own], n_mix, hints.rng, style.seeding)
    return components


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Gaussian(Normal, Regressed, built_in=True):
    """Normal values, with parameters `mean` and `variance`.

    Parameters
    ----------
    covariance_type : {"diag", "spherical", "full", "tied"}
        With k states and d > 1 columns, `variance` has shape (k, d), (k,), (k, d, d) or (d, d).
        With "full" or "tied", a regression of several columns is a vector autoregression: each
        depends on the earlier values of all. Their shared mean needs "diag".
    covariates : list of column names or numbers
    lags : int
        With either, the mean is linear in the column's own earlier values and in the covariates,
        and `coef` replaces it: the intercept, then the lags, then the covariates. A covariate of
        strings or categories becomes an indicator for each level but the first.
    penalty : float
        A fit subtracts this times the sum of the squared slopes from the log-likelihood. Scores
        and AIC ignore it.
    mean_adjusted : bool
        Hamilton's form: the lags act on deviations from the earlier states' means, and `coef`
        begins with the state's mean. With k states it costs k ** (1 + lags) hidden ones.
    shared : list of str
        The parameters that all states have in common. "lags" and "covariates" name those slopes.
    min_covar, means_prior, means_weight, covars_prior, covars_weight
        As for `GaussianHMM`. Of these, a regression takes only a number for `min_covar`.
    """

    mean_adjusted: bool = False

    _fits_cohorts = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.lags or self.covariates) and np.size(self.min_covar) != 1:  # type: ignore[arg-type]
            raise ValueError("a regression takes only one number for min_covar")
        self._set("mean_adjusted", flag(self.mean_adjusted, "mean_adjusted"))
        if self.mean_adjusted and (self.covariates or not self.lags):
            raise ValueError("mean_adjusted needs lags, and cannot be combined with covariates")

    def _for_columns(self, d: int) -> Family:
        is_regression, kind = self.lags or self.covariates, self.covariance_type
        shared = [*self.shared, *["variance"] * (kind == "tied")]
        if d > 1 and is_regression and self._has_matrices and not self.mean_adjusted:
            return self._as(VectorAutoregression, shared=shared, d=d, is_tied=kind == "tied")
        if d > 1 and kind != "diag" and (is_regression or "mean" in self.shared):
            raise ValueError(
                'several columns need covariance_type="diag" for mean_adjusted or a shared mean, '
                'and any but "spherical" for a regression'
            )
        if not is_regression:
            return self
        return self._as(MeanAdjusted if self.mean_adjusted else GaussianRegression, shared=shared)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class GaussianMixture(Normal, built_in=True):
    """A mixture of Gaussians in each state, with parameters `weights`, `mean` and `variance`.

    Parameters
    ----------
    n_mix : int
        The Gaussians in each state.
    covariance_type : {"diag", "spherical", "full", "tied"}
        With k states, m mixes and d > 1 columns, `variance` has shape (k, m, d), (k, m),
        (k, m, d, d) or (k, d, d): the mixes of one state share a tied covariance.
    shared : list of str
        "weights" and "variance" may be common to all states.
    weights_prior, min_covar, means_prior, means_weight, covars_prior, covars_weight
        As for `GMMHMM`.
    """

    n_mix: int = 2
    weights_prior: ArrayLike = dataclasses.field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        self._set("n_mix", whole_number(self.n_mix, "n_mix", 1))
        super().__post_init__()
        if "mean" in self.shared:
            raise ValueError("the states of a GaussianMixture cannot share their mean")

    @property
    def _mixes(self) -> tuple[int, ...]:
        return (self.n_mix,)

    def _start_alone(self, block: Block, scale: Scale, hints: Hints) -> Params | None:
        """The clusters of one state need not lie together, but the same things follow them all.

        One style groups by value instead, since nothing tells a lone pulse by what follows it.
        """
        by_value = hints.styles[0][:2] == (Moves.NOTHING, Seeding.DISTINCT)
        if self.n_mix == 1 or len(hints.rows) or by_value:
            return None
        k, rng, seeding = hints.k, hints.rng, hints.styles[0].seeding
        n = max(min(4 * k * self.n_mix, _MOST_CLUSTERS), 2 * k)  # so that few straddle states
        rows = np.flatnonzero(block.present())
        rows = rows[some_rows(len(rows), sample_size(n), rng)]
        X = trimmed(block.values[rows], [seeding])[seeding]
        following = block.values.take(rows + 1, 0, None, "clip")
        points = scale.standardised(X)
        fine = k_means(points, n, rng, seeding)
        after = nearest_group(scale.standardised(following), points, fine, n)
        counts = np.bincount(fine * n + after, minlength=n * n).reshape(n, n) + 1 / n
        states = k_means(np.sqrt(counts / counts.sum(axis=1, keepdims=True)), k, rng, Seeding.USUAL)
        return self._start(X, states[fine][None], scale, hints)
