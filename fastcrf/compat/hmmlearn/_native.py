"""From hmmlearn's models, or their stand-ins, to fastcrf's own."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from fastcrf._core.types import Floats
from fastcrf.compat.hmmlearn._engine import GMMHMM, HMM, CategoricalHMM, GaussianHMM, PoissonHMM

_PACKAGES = ("hmmlearn.", f"{__package__}.")
_DENSITIES = (
    "_compute_likelihood",
    "_compute_log_likelihood",
    "_compute_log_weighted_gaussian_densities",
)


class MultinomialHMM(HMM):
    """A native model of rows that count each symbol."""

    def log_density(self, X: Floats, emissionprob: Floats) -> Floats:
        orders = gammaln(X.sum(axis=1) + 1) - gammaln(X + 1).sum(axis=1)
        return np.transpose([orders + xlogy(X, row).sum(axis=1) for row in emissionprob])

    def estimate(self, X: Floats, posteriors: Floats) -> dict[str, Floats]:
        counts = posteriors.T @ X
        return {"emissionprob": counts / counts.sum(axis=1, keepdims=True)}


def to_native(model: Any) -> HMM:
    """Convert a model of hmmlearn's, real or stand-in, to one of fastcrf's that scores alike.

    Parameters
    ----------
    model
        Any of the seven built-in models, fitted or with its parameters set. A variational one
        gives the posterior means with which it predicts.

    Returns
    -------
    HMM
        It has copies of the parameters, which are also its `init`, and fastcrf's default options.
    """
    for name in _DENSITIES:
        if hasattr(model, name) and not getattr(model, name).__module__.startswith(_PACKAGES):
            raise TypeError(f"{type(model).__name__} has its own {name}, which cannot be converted")
    kinds = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith(_PACKAGES)}

    def convert(native: type[HMM], *names: str, **more: Any) -> HMM:
        names = ("startprob", "transmat", *names)
        if missing := [name for name in names if not hasattr(model, f"{name}_")]:
            raise ValueError(f"the model has no {missing[0]}_; fit it first")
        return native.from_params(**{name: getattr(model, f"{name}_") for name in names}, **more)

    if "BaseCategoricalHMM" in kinds:
        return convert(CategoricalHMM, "emissionprob", unseen="impossible")
    if "BaseMultinomialHMM" in kinds:
        return convert(MultinomialHMM, "emissionprob")
    if "BasePoissonHMM" in kinds:
        return convert(PoissonHMM, "lambdas")
    if "BaseGMMHMM" in kinds:
        return convert(GMMHMM, "weights", "means", "covars", covariance_type=model.covariance_type)
    if "BaseGaussianHMM" not in kinds:
        raise TypeError(f"{type(model).__name__} is none of hmmlearn's built-in models")
    kind, covars = model.covariance_type, getattr(model, "_covars_", None)
    if covars is None:
        raise ValueError("the model has no covars_; fit it first")
    if kind == "spherical" and covars.ndim == 2:  # a fit leaves a copy for each column
        kind, covars = ("diag", covars) if np.ptp(covars, axis=1).any() else (kind, covars[:, 0])
    return convert(GaussianHMM, "means", covars=covars, covariance_type=kind)
