"""Convert hmmlearn's models, or their stand-ins, to fastcrf's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.presets import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf.emissions import Multinomial

# A real model and a stand-in share no class, but their bases have the same names.
_FAMILIES = (
    "BaseCategoricalHMM",
    "BaseMultinomialHMM",
    "BasePoissonHMM",
    "BaseGMMHMM",
    "BaseGaussianHMM",
)
_DENSITIES = (
    "_compute_likelihood",
    "_compute_log_likelihood",
    "_compute_log_weighted_gaussian_densities",
)


def _family_of(model: Any) -> str:
    """Name the base class that gives a model its densities, which must not be overridden."""
    bases = [base for base in type(model).__mro__ if base.__name__ in _FAMILIES]
    if not bases:
        raise TypeError(f"{type(model).__name__} is none of hmmlearn's built-in models")
    base = bases[-1]
    for name in _DENSITIES:
        method = getattr(model, name, None)
        if getattr(method, "__func__", method) is not getattr(base, name, None):
            raise TypeError(f"{type(model).__name__} has its own {name}, which cannot be converted")
    return base.__name__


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
    family = _family_of(model)

    def fitted(name: str) -> Any:
        if not hasattr(model, f"{name}_"):
            raise ValueError(f"the model has no {name}_; fit it first")
        return getattr(model, f"{name}_")

    def convert(native: type[HMM], *names: str, **more: Any) -> HMM:
        params = {name: fitted(name) for name in ("startprob", "transmat", *names)}
        return native.from_params(**params, **more)

    if family == "BaseCategoricalHMM":
        return convert(CategoricalHMM, "emissionprob", unseen="impossible")
    if family == "BaseMultinomialHMM":
        totals = model.n_trials  # a fit leaves one for each row
        emissions = Multinomial(n_trials=None if totals is None else max(int(np.median(totals)), 1))
        return convert(HMM, emissions=emissions, probabilities=fitted("emissionprob"))
    if family == "BasePoissonHMM":
        return convert(PoissonHMM, "lambdas")
    if family == "BaseGMMHMM":
        return convert(GMMHMM, "weights", "means", "covars", covariance_type=model.covariance_type)
    kind, covars = model.covariance_type, getattr(model, "_covars_", None)
    if covars is None:
        raise ValueError("the model has no covars_; fit it first")
    if kind == "spherical" and covars.ndim == 2:  # a fit leaves a copy for each column
        kind, covars = ("diag", covars) if np.ptp(covars, axis=1).any() else (kind, covars[:, 0])
    return convert(GaussianHMM, "means", covars=covars, covariance_type=kind)
