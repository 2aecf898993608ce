"""Mixtures of Gaussians, and Gaussians of several columns, on the kernel of `GMMHMM`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastcrf._core.limits import MAX_VARIANCE, whole_number
from fastcrf._core.types import Floats
from fastcrf._hmm.data.numbers import Located, Numbers
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions import gaussian
from fastcrf._hmm.emissions.family import PROBABILITIES, Domain, Peak
from fastcrf._hmm.emissions.gaussian_m_step import NO_PRIORS, GaussianMStep
from fastcrf._hmm.families.base import BuiltIn, Form, Scale
from fastcrf._hmm.families.scalar import REAL
from fastcrf._hmm.starts import STYLES, Hints
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.extrapolation import Kind

_PRESET_NAMES = {"weights": "weights", "mean": "means", "variance": "covars"}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class JointGaussian(BuiltIn):
    covariance_type: str = "diag"

    _takes_gaps = True

    def __post_init__(self) -> None:
        gaussian.require_covariance_type(self.covariance_type)
        super().__post_init__()
        if "mean" in self.shared:
            raise ValueError(f"the states of a {type(self).__name__} cannot share their mean")

    def _kernel_family(self, d: int) -> gaussian.Gaussian:
        return gaussian.Gaussian(d, None, self.covariance_type, getattr(self, "n_mix", None))

    def _shapes(self, k: int, d: int) -> dict[str, tuple[int, ...]]:
        """As the kernel's family has them."""
        family = self._kernel_family(d)
        each = family.components(k)
        weights = {"weights": each} if family.n_mix else {}
        return weights | {"mean": (*each, d), "variance": family.covars_shape(k)}

    def _forms(self, k: int, d: int) -> dict[str, Form]:
        family, shapes = self._kernel_family(d), self._shapes(k, d)
        is_tied, is_matrix = self.covariance_type == "tied", family.full and d > 1
        if d == 1:  # one column has no axis
            shapes |= {"mean": shapes["mean"][:-1], "variance": family.components(k)[: 2 - is_tied]}
        low = -MAX_VARIANCE if is_matrix else 1 / MAX_VARIANCE
        variances = Domain(Kind.REAL if is_matrix else Kind.POSITIVE, low, MAX_VARIANCE)
        forms = {
            "weights": Form(family.components(k), PROBABILITIES),
            "mean": Form(shapes["mean"], REAL),
            "variance": Form(
                shapes["variance"], variances, bool(family.n_mix) or not is_tied, is_matrix
            ),
        }
        return {name: forms[name] for name in shapes}

    def _inward(self, params: Params, d: int) -> Params:
        shapes = self._shapes(len(params["mean"]), d)
        return {_PRESET_NAMES[name]: params[name].reshape(shapes[name]) for name in shapes}

    def _outward(self, params: Params, k: int, d: int) -> Params:
        names = [(name, _PRESET_NAMES[name], form) for name, form in self._forms(k, d).items()]
        return {name: params[own].reshape(f.shape) for name, own, f in names if own in params}

    def _m_step(self, X: Floats, k: int, scale: Scale) -> GaussianMStep:
        data = Located(X, True, None, (scale.centre, scale.spread))
        return GaussianMStep(self._kernel_family(len(scale.centre)), data, k, NO_PRIORS)

    def _kernel(self, X: Floats, params: Params, k: int) -> Any:
        family = self._kernel_family(X.shape[1])
        prepared = family.prepare(self._inward(params, family.d), predicting=False)
        data = Numbers(np.ascontiguousarray(X), math.isnan(X.sum()), None)
        return family.kernels(engine_for(64, k), prepared, data)()

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        out = np.empty((len(X), k))
        engine_for(64, k).Decoder(self._kernel(X, params, k)).scores(0, out)
        return out.T

    def log_density(self, X: Floats, params: Params) -> Floats:
        """As for `Family`."""
        return self._logs(X, params, len(params["mean"])).T

    def _start(self, X: Floats, weights: Floats, scale: Scale, rng: np.random.Generator) -> Params:
        k = len(weights)
        (rows,) = np.nonzero(weights.max(axis=0) > weights.max() / 1e3)
        hints = Hints(k, rows, weights.argmax(axis=0)[rows], rng, STYLES[0])
        return self._outward(self._m_step(X, k, scale).start({}, hints), k, X.shape[1])

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        k = len(weights)
        kernel = self._kernel(X, params, k)
        return engine_for(64, k).emission_counts(kernel, np.ascontiguousarray(weights.T))

    def _update(
        self, statistics: Any, params: Params, fixed: Collection[str], scale: Scale, least: float
    ) -> Params:
        k, d = len(params["mean"]), len(scale.centre)
        free = [_PRESET_NAMES[name] for name in params if name not in fixed]
        m_step = self._m_step(scale.centre[None], k, scale)
        new = m_step.update(statistics, self._inward(params, d), free, least)
        for name in {_PRESET_NAMES[name] for name in self.shared}.intersection(free):
            new[name] = m_step.common(name, new[name], statistics)
        return self._outward(new, k, d)

    def _admit(self, params: Params, fixed: Collection[str], scale: Scale) -> Params:
        k, d = len(params["mean"]), len(scale.centre)
        free = [] if "variance" in fixed else ["covars"]
        m_step = self._m_step(scale.centre[None], k, scale)
        return self._outward(m_step.admit(self._inward(params, d), free), k, d)

    def _peaks(self, params: Params, d: int) -> list[Peak]:
        return self._kernel_family(d).peaks(self._inward(params, d))

    def _is_floored(self, params: Params, fixed: Collection[str], scale: Scale) -> bool:
        m_step = self._m_step(scale.centre[None], len(params["mean"]), scale)
        free = [] if "variance" in fixed else ["covars"]
        return m_step.is_floored(self._inward(params, len(scale.centre)), free)

    def _profiles(self, params: Params, scale: Scale) -> Floats:
        m_step = self._m_step(scale.centre[None], len(params["mean"]), scale)
        return m_step.profiles(self._inward(params, len(scale.centre)))

    def _draw(self, X: Floats, states: Any, params: Params, rng: np.random.Generator) -> Any:
        d = X.shape[1]
        return self._kernel_family(d).sample(self._inward(params, d), states, rng)

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        d = X.shape[1]
        return self._kernel_family(d).cdf(self._inward(params, d), column, X[:, column])

    def _means(self, X: Floats, params: Params, column: int) -> Any:
        d = X.shape[1]
        return self._kernel_family(d).means(self._inward(params, d), column)


@dataclasses.dataclass(frozen=True, repr=False)
class GaussianMixture(JointGaussian):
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
    """

    n_mix: int = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_mix", whole_number(self.n_mix, "n_mix", 1))
        super().__post_init__()
