"""Starts, priors and the M-step of Gaussian emissions.

The log prior, with C each covariance and μ each mean, is
    −[ν log det C + trace(scatter C⁻¹) + means_weight (μ − means_prior)ᵀ C⁻¹ (μ − means_prior)] / 2
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf._core.limits import MAX_OBSERVATION, MAX_VALUE, MAX_VARIANCE, require_memory
from fastcrf._core.types import Floats
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions import covariances
from fastcrf._hmm.emissions.covariances import outer
from fastcrf._hmm.emissions.family import (
    LEAST_SPREAD,
    PROBABILITIES,
    Dirichlet,
    Domain,
    MStep,
    prior,
)
from fastcrf._hmm.emissions.gaussian import Gaussian
from fastcrf._hmm.starts import Clusters, Hints, k_means
from fastcrf._kernels.hmm.clusters import group_means
from fastcrf._kernels.hmm.extrapolation import Kind

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

NO_PRIORS: dict[str, Any] = {
    "means_prior": 0.0,
    "means_weight": 0.0,
    "covars_prior": None,
    "covars_weight": None,
    "min_covar": None,
}


class GaussianMStep(MStep):
    def __init__(self, family: Gaussian, data: Numbers, k: int, options: dict[str, Any]) -> None:
        self._family, self._data, self._k = family, data, k
        each, d, size = family.components(k), family.d, MAX_OBSERVATION
        require_memory(
            120 * max(math.prod(each), 8) * d * (d if family.full else 1),
            f"a fit of {math.prod(each):,} Gaussians in {d:,} dimensions",
            'use fewer, or covariance_type="diag"; X has a row for each position',
        )
        self._centre = prior(options["means_prior"], "means_prior", (*each, d), -size, size)
        self._pull = prior(options["means_weight"], "means_weight", each)[..., None]
        self._scatter, self._nu = _covariance_prior(family, k, options)
        self._flat = not any(map(np.count_nonzero, (self._pull, self._scatter, self._nu)))
        self._shares = Dirichlet(options.get("weights_prior", 1), "weights_prior", each)
        self._min_covar = options["min_covar"]
        if self._min_covar is not None:
            self._min_covar = prior(self._min_covar, "min_covar", (d,), 0, MAX_VARIANCE)
        self._location = data.location()
        rough = 1000 * LEAST_SPREAD**2 * self._location[1] ** 2
        self._far_above_floor = np.maximum(rough, 1 / MAX_VARIANCE)

    @functools.cached_property
    def _floor(self) -> Floats:
        floor = self._min_covar
        if floor is None:  # from all the data, so that its order cannot matter
            floor = LEAST_SPREAD**2 * self._data.location(len(self._data.values))[1] ** 2
        floor = np.maximum(floor, np.full(self._family.d, 1 / MAX_VARIANCE))
        return np.array(floor.max()) if self._family.covariance_type == "spherical" else floor

    def _exceed(self, covars: Floats, floor: Floats) -> bool:
        if self._family.full:
            return covariances.exceed(covars, floor)
        above = self._family.spread_out(covars) > floor
        return bool(np.count_nonzero(above) == above.size)

    def _need_no_floor(self, covars: Floats) -> bool:
        """Whether they are so far above the default floor that sorting the data can be spared."""
        return self._min_covar is None and self._exceed(covars, self._far_above_floor)

    def start(self, given: Params, hints: Hints) -> Params:
        family, (median, spread) = self._family, self._location
        k, n_mix, d, rng = hints.k, family.n_mix or 1, family.d, hints.rng
        centres = given["means"].reshape(k, n_mix, d).mean(axis=1) if "means" in given else None
        if n_mix > 1 and centres is None and not len(hints.rows):
            clusters = Clusters.find_mixtures(self._data, hints, n_mix)
        else:
            clusters = Clusters.find(self._data, hints, centres)
        points, groups = clusters.points, clusters.groups * n_mix
        for state in range(k if n_mix > 1 else 0):
            if (own := clusters.groups == state).any():
                unknown = np.full(own.sum(), -1, np.int64)
                groups[own] += k_means(points[own], n_mix, unknown, rng, hints.style.seeding)
        means, counts = group_means(points, groups, k * n_mix)
        squares = (points - means[groups]) ** 2
        within = group_means(squares, groups, k * n_mix)[0]
        pooled = group_means(squares, 0 * groups, 1)[0]
        variances = (counts * within + 2 * pooled + 0.01) / (counts + 2)  # a lone point has none
        # Regimes may differ in variance more than in mean.
        if hints.at_random and not len(hints.rows):
            means *= rng.random()
            variances = (1 + variances) * rng.lognormal(size=(k * n_mix, 1))

        shape = *family.components(k), d
        variances = (variances * spread**2).reshape(shape)
        each = variances[..., None] * np.eye(d) if family.full else variances
        params: Params = {
            "means": (median + means * spread).reshape(shape),
            "covars": family.pooled(each) / (each.size // math.prod(family.covars_shape(k))),
        }
        if family.n_mix is not None:
            params["weights"] = np.full((k, n_mix), 1 / n_mix)
        return params

    def admit(self, params: Params, free: Collection[str]) -> Params:
        return params | {"covars": self._floored(params["covars"])} if "covars" in free else params

    def _floored(self, covars: Floats) -> Floats:
        if self._need_no_floor(covars):
            return covars
        if self._family.full:
            return covariances.floored(covars, self._floor)
        return np.maximum(covars, self._floor)

    def update(self, counts: Floats, old: Params, free: Collection[str], least: float) -> Params:
        family, d = self._family, self._family.d
        sums = counts.T.reshape(*family.components(self._k), -1)
        total, first, second = sums[..., :1], sums[..., 1 : 1 + d], sums[..., 1 + d :]
        mass = total
        if not family.full:
            second, mass = second[..., :d], total - second[..., d:]
            mass[mass < 1e-12 * total] = 0  # all that the subtraction left was rounding
        new: Params = {}
        shift = np.zeros_like(first)
        if "means" in free:
            pulled, weight = first + self._pull * (self._centre - old["means"]), mass + self._pull
            np.divide(pulled, weight, out=shift, where=weight > least)
            new["means"] = old["means"] + shift
        if "covars" in free:
            away = old["means"] + shift - self._centre
            if family.full:
                rows, columns = np.indices((d, d))
                high, low = np.maximum(rows, columns), np.minimum(rows, columns)
                cross = outer(first - mass * shift / 2, shift)
                squares = second[..., high * (high + 1) // 2 + low]
                scatter = squares - (cross + cross.swapaxes(-1, -2))
                scatter += self._pull[..., None] * outer(away, away)
                mass = mass[..., None]
            else:
                scatter = second - (2 * first - mass * shift) * shift + self._pull * away**2
            weight, covars = family.pooled(mass) + self._nu, old["covars"].copy()
            np.divide(family.pooled(scatter) + self._scatter, weight, covars, where=weight > least)
            new["covars"] = self._floored(covars)
        if "weights" in free:
            new["weights"] = self._shares.mode(total[..., 0], old["weights"], least)
        return new

    def common(self, name: str, value: Floats, counts: Floats) -> Floats:
        """The M-step of weights or covariances that all states share, from each state's own."""
        family, d = self._family, self._family.d
        if not family.has_states(name, value, self._k):
            return value
        sums = counts.T.reshape(*family.components(self._k), -1)
        if name == "weights":
            mass = sums[..., 0].sum(axis=1, keepdims=True)
        else:
            mass = family.pooled(
                sums[..., :1, None] if family.full else sums[..., :1] - sums[..., -d:]
            )
        mass = np.maximum(mass, 1e-100)
        return np.repeat([(mass * value).sum(axis=0) / mass.sum(axis=0)], self._k, axis=0)

    def domains(self, start: Params) -> dict[str, Domain]:
        family, covars, size = self._family, start["covars"], 2 * MAX_OBSERVATION
        variances = covariances.diagonals(covars) if family.full else family.spread_out(covars)
        units = np.sqrt(np.maximum.reduce(variances.reshape(-1, variances.shape[-1])))
        domains = {"weights": PROBABILITIES} if family.n_mix else {}
        domains["means"] = Domain(Kind.REAL, -size, size, units)
        if family.full:
            pairs = outer(units, units).ravel()
            domains["covars"] = Domain(Kind.REAL, -MAX_VARIANCE, MAX_VARIANCE, pairs)
        else:
            domains["covars"] = Domain(Kind.POSITIVE, 1 / MAX_VARIANCE, MAX_VARIANCE)
        return domains

    def compiled(self, engine: Engine, free: Collection[str]) -> Engine.Update | None:
        if self._family.covariance_type != "diag" or self._family.n_mix or not self._flat:
            return None
        return engine.DiagonalUpdate(self._k, self._floor, "means" in free, "covars" in free)

    def log_prior(self, params: Params) -> float:
        family = self._family
        shares = self._shares.log_density(params["weights"]) if family.n_mix else 0.0
        if self._flat:
            return shares
        factors, away = family.whitening(params["covars"]), params["means"] - self._centre
        if family.full:
            sizes = -2 * np.log(covariances.diagonals(factors)).sum(axis=-1)[..., None, None]
            precisions: Floats = factors.swapaxes(-1, -2) @ factors
            whitened = (family.spread_out(factors) @ away[..., None])[..., 0]
        else:
            sizes, precisions = -2 * np.log(factors), factors * factors
            whitened = family.spread_out(factors) * away
        terms = self._nu * sizes, self._scatter * precisions, self._pull * whitened**2
        return shares - float(sum(term.sum() for term in terms)) / 2

    def profiles(self, params: Params) -> Floats:
        family, (median, spread) = self._family, self._location
        covars = family.spread_out(params["covars"])
        scales = np.sqrt(covariances.diagonals(covars) if family.full else covars)
        parts = [(params["means"] - median) / spread, np.log(scales)]
        if scales.shape != parts[0].shape:
            parts[1] = np.broadcast_to(parts[1], parts[0].shape)
        if family.covariance_type == "full":
            parts.append(covars / outer(scales, scales))
        if family.n_mix is not None:  # moments, since neither order nor copies of mixes matter
            each = np.concatenate([part.reshape(self._k, family.n_mix, -1) for part in parts], 2)
            weights = params["weights"][..., None]
            mean = (weights * each).sum(axis=1, keepdims=True)
            parts = [mean, *((weights * (each - mean) ** p).sum(axis=1) for p in (2, 3, 4))]
        return np.concatenate([part.reshape(self._k, -1) for part in parts], axis=1)

    def is_floored(self, params: Params, free: Collection[str]) -> bool:
        covars = params["covars"]
        if self._min_covar is not None or "covars" not in free or self._need_no_floor(covars):
            return False
        return not self._exceed(covars, 1.001 * self._floor)


def _covariance_prior(family: Gaussian, k: int, options: dict[str, Any]) -> tuple[Floats, Floats]:
    """The scatter and ν that hmmlearn's `covars_prior` and `covars_weight` stand for."""
    kind, d, shape = family.covariance_type, family.d, family.covars_shape(k)

    def option(name: str, shape: tuple[int, ...], default: float, low: float) -> Floats:
        value = default if options[name] is None else options[name]
        return prior(value, name, shape, low, MAX_VALUE if low else MAX_VARIANCE)

    if family.full:
        scatter = option("covars_prior", shape, 0, -MAX_VALUE)
        if scatter.any():
            _require_semidefinite(np.broadcast_to(scatter, shape))
        offset = -d if family.n_mix is None else d + 1 + (family.n_mix if kind == "tied" else 1)
        low = -offset if family.n_mix else -MAX_VALUE
        nu = np.maximum(option("covars_weight", shape[:-2], -offset, low) + offset, 0)
        return scatter, np.asarray(nu)[..., None, None]
    columns = d if kind == "spherical" else 1
    if family.n_mix is None:
        nu = np.maximum(option("covars_weight", shape, 1, -MAX_VALUE) - 1, 0)
        return columns * option("covars_prior", shape, 0, 0), columns * nu
    flat = -1 - columns / 2  # here the two are an inverse gamma's shape and scale
    nu = 2 * (option("covars_prior", shape, flat, flat) - flat)
    return 2 * option("covars_weight", shape, 0, 0), nu


def _require_semidefinite(matrices: Floats) -> None:
    if (matrices != matrices.swapaxes(-1, -2)).any():
        raise ValueError("covars_prior must be symmetric")
    if np.linalg.eigvalsh(matrices).min() < -1e-12 * abs(matrices).max():
        raise ValueError("covars_prior must be positive semidefinite")
