"""The five models that are fitted by EM: their options, starts, checks and M-steps."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastcrf.compat.hmmlearn import _emissions, _starts, _utils
from fastcrf.compat.hmmlearn._densities import outer
from fastcrf.compat.hmmlearn._hooks import Stats, built_in
from fastcrf.compat.hmmlearn._utils import COVARIANCE_TYPES as COVARIANCE_TYPES
from fastcrf.compat.hmmlearn.base import BaseHMM, dirichlet_mode, or_default
from fastcrf.compat.hmmlearn.utils import normalize

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]

_log = logging.getLogger("hmmlearn.hmm")


def _random_rows(model: Any) -> Any:
    rows = model.random_state.rand(model.n_components, model.n_features)
    normalize(rows, axis=1)
    return rows


@built_in
class CategoricalHMM(_emissions.BaseCategoricalHMM, BaseHMM):
    """An HMM of symbols, in one column of integers from 0. The letter of `emissionprob_` is "e".

    Parameters
    ----------
    emissionprob_prior : float or array_like
        Dirichlet concentrations.
    n_features : int, optional
        The size of the alphabet; by default, 1 more than the largest symbol.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose, \
params, init_params, implementation
        As for `base.BaseHMM`.
    """

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())

    def _init(self, X: Any, lengths: Any = None) -> None:
        super()._init(X, lengths)
        self.random_state = check_random_state(self.random_state)
        if self._needs_init("e", "emissionprob_"):
            self.emissionprob_ = _random_rows(self)

    def _check(self) -> None:
        super()._check()
        self._require_table("emissionprob_")
        self._check_sum_1("emissionprob_")

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "e" in self.params:
            self.emissionprob_ = dirichlet_mode(stats["obs"], self.emissionprob_prior)


@built_in
class MultinomialHMM(_emissions.BaseMultinomialHMM, BaseHMM):
    """An HMM of rows that count each symbol. The letter of `emissionprob_` is "e".

    Parameters
    ----------
    n_trials : int or array_like, optional
        What each row adds up to. By default `fit` takes it from X.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose, \
params, init_params, implementation
        As for `base.BaseHMM`.
    """

    def __init__(
        self,
        n_components: int = 1,
        n_trials: Any = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())
        _log.warning("MultinomialHMM takes rows of counts; for single symbols, use CategoricalHMM.")

    def _init(self, X: Any, lengths: Any = None) -> None:
        super()._init(X, lengths)
        self.random_state = check_random_state(self.random_state)
        if "e" in self.init_params:
            self.emissionprob_ = _random_rows(self)

    def _check(self) -> None:
        super()._check()
        self._require_table("emissionprob_")
        if self.n_trials is None:
            raise ValueError("a model that was not fitted needs n_trials")

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "e" in self.params:
            self.emissionprob_ = stats["obs"] / stats["obs"].sum(axis=1)[:, None]


@built_in
class PoissonHMM(_emissions.BasePoissonHMM, BaseHMM):
    """An HMM with an independent count in each column. The letter of `lambdas_` is "l".

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array_like
        The shape and rate of a gamma prior.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose, \
params, init_params, implementation
        As for `base.BaseHMM`.
    """

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())

    def _init(self, X: Any, lengths: Any = None) -> None:
        super()._init(X, lengths)
        self.random_state = check_random_state(self.random_state)
        if self._needs_init("l", "lambdas_"):  # from a gamma with the data's mean and variance
            mean, variance, shape = X.mean(), X.var(), (self.n_components, self.n_features)
            self.lambdas_ = self.random_state.gamma(mean**2 / variance, variance / mean, shape)

    def _check(self) -> None:
        super()._check()
        self._require_table("lambdas_")

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "l" in self.params:  # hmmlearn weighs the prior against all positions, in every state
            averages, total = stats["obs"] / stats["post"][:, None], stats["post"].sum()
            self.lambdas_ = (total * averages + self.lambdas_prior) / (total + self.lambdas_weight)


@built_in
class GaussianHMM(_emissions.BaseGaussianHMM, BaseHMM):
    """An HMM of Gaussian vectors. The letters of `means_` and `covars_` are "m" and "c".

    Parameters
    ----------
    covariance_type : {"spherical", "diag", "full", "tied"}
    min_covar : float
        Added to the variances at the start. It is no floor afterwards.
    means_prior, means_weight, covars_prior, covars_weight : float or array_like
        As for `fastcrf.GaussianHMM`.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose, \
params, init_params, implementation
        As for `base.BaseHMM`.
    """

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = 1e-3,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = 1e-2,
        covars_weight: Any = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())

    def _init(self, X: Any, lengths: Any = None) -> None:
        super()._init(X, lengths)
        k = self.n_components
        if self._needs_init("m", "means_"):
            self.means_ = _starts.k_means(X, k, self.random_state).cluster_centers_
        if self._needs_init("c", "covars_"):
            self.covars_ = _utils.distribute_covar_matrix_to_match_covariance_type(
                _starts.covariance(X, self.min_covar), self.covariance_type, k
            )

    def _check(self) -> None:
        super()._check()
        self.means_ = np.asarray(self.means_)
        if self.means_.ndim < 2:
            raise IndexError("means_ must have shape (n_components, n_features), not one axis")
        self.n_features = self.means_.shape[1]
        _utils.require_covariance_type(self.covariance_type)

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        mass, sums, weight = stats["post"][:, None], stats["obs"], self.means_weight
        if "m" in self.params:
            self.means_ = (sums + weight * self.means_prior) / (mass + weight)
        if "c" not in self.params:
            return
        means, gaps = self.means_, self.means_ - self.means_prior
        if self._has_matrices():
            cross = outer(means, sums - mass * means / 2)
            scatter = stats["obs*obs.T"] - (cross + cross.swapaxes(1, 2))
            scatter, mass = scatter + weight * outer(gaps, gaps), mass[..., None]
            if self.covariance_type == "tied":
                scatter, mass = scatter.sum(axis=0), mass.sum()
            extra = max(self.covars_weight - self.n_features, 0)
            self._covars_ = (scatter + self.covars_prior) / (mass + extra)
            return
        scatter = stats["obs**2"] + means * (mass * means - sums - sums) + weight * gaps * gaps
        mass = np.maximum(mass + max(self.covars_weight - 1, 0), 1e-5)
        self._covars_ = (scatter + self.covars_prior) / mass
        if self.covariance_type == "spherical":  # hmmlearn keeps a copy for each column
            self._covars_[:] = self._covars_.mean(axis=1, keepdims=True)


@built_in
class GMMHMM(_emissions.BaseGMMHMM, BaseHMM):
    """An HMM of Gaussian mixtures. "w", "m" and "c" are `weights_`, `means_` and `covars_`.

    Parameters
    ----------
    n_mix, covariance_type, weights_prior, means_prior, means_weight, covars_prior, covars_weight
        As for `fastcrf.GMMHMM`. Using the model expands the priors to their full shapes.
    min_covar : float
        Added to the variances at the start. It is no floor afterwards.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose, \
params, init_params, implementation
        As for `base.BaseHMM`.
    """

    covars_prior: Any
    covars_weight: Any

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = 1e-3,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        weights_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = None,
        covars_weight: Any = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())

    def _init(self, X: Any, lengths: Any = None) -> None:
        super()._init(X, lengths)
        self._init_covar_priors()
        self._fix_priors_shape()
        each = self.n_components, self.n_mix
        if self._needs_init("w", "weights_"):
            self.weights_ = np.full(each, 1 / self.n_mix)
        needs_means = self._needs_init("m", "means_")
        if needs_means or _starts.shares_generator(self.random_state):
            means = _starts.mixture_means(X, *each, self.random_state, self.min_covar)
            self.means_ = means if needs_means else self.means_
        if self._needs_init("c", "covars_"):
            matrix = _starts.covariance(X, self.min_covar)
            compact = {"spherical": matrix.mean(), "diag": matrix.diagonal()}
            self.covars_ = np.full(
                self._covars_shape(*each), compact.get(self.covariance_type, matrix)
            )

    def _init_covar_priors(self) -> None:
        """Fill in default priors, which cancel in the M-step; spherical ones only if d = n_mix."""
        _utils.require_covariance_type(self.covariance_type)
        d, n_mix = self.n_features, self.n_mix
        prior, weight = {
            "spherical": (-n_mix / 2 - 1, 0.0),
            "diag": (-1.5, 0.0),
            "full": (0.0, -2.0 - d),
            "tied": (0.0, -1.0 - d - n_mix),
        }[self.covariance_type]
        self.covars_prior = or_default(self.covars_prior, prior)
        self.covars_weight = or_default(self.covars_weight, weight)

    def _fix_priors_shape(self) -> None:
        each = self.n_components, self.n_mix
        covars = self._covars_shape(*each)
        shapes = {
            "weights_prior": each,
            "means_prior": (*each, self.n_features),
            "means_weight": each,
            "covars_prior": covars,
            "covars_weight": covars[:-2] if self._has_matrices() else covars,
        }
        for name, shape in shapes.items():
            if getattr(prior := getattr(self, name), "shape", None) != shape:
                try:
                    setattr(self, name, np.array(np.broadcast_to(prior, shape)))
                except ValueError:
                    raise ValueError(f"{name} must broadcast to shape {shape}") from None

    def _check(self) -> None:
        super()._check()
        if not hasattr(self, "n_features"):
            self.n_features = np.shape(self.means_)[2]
        self._init_covar_priors()
        self._fix_priors_shape()
        each = self.n_components, self.n_mix
        self._require_shape("weights_", each)
        self._check_sum_1("weights_")
        self._require_shape("means_", (*each, self.n_features))
        self._require_shape("covars_", self._covars_shape(*each))
        least = self.covars_
        if self._has_matrices():
            if not (is_symmetric := _utils.is_symmetric(self.covars_)).all():
                raise ValueError(
                    f"covars_{np.argwhere(~is_symmetric)[0].tolist()} is not symmetric"
                )
            least = np.linalg.eigvalsh(self.covars_)[..., 0]
        if (least <= 0).any():
            place = list(map(int, np.unravel_index(np.nanargmin(least), least.shape)))
            if (least < 0).any():
                raise ValueError(f"covars_{place} is not positive definite")
            _log.warning("Degenerate mixture covariance: covars_%s is singular.", place)

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        mass, d, kind = stats["post_mix_sum"], self.n_features, self.covariance_type
        if "w" in self.params:
            extra = self.weights_prior - 1
            self.weights_ = (mass + extra) / (stats["post_sum"] + extra.sum(axis=1))[:, None]
        if "m" in self.params:
            is_unused = (self.weights_ == 0) & ~stats["m_n"].any(axis=2)
            self.means_ = stats["m_n"] / np.where(is_unused, 1, mass + self.means_weight)[..., None]
        if "c" not in self.params:
            return
        # The counts are summed in hmmlearn's order, which decides when a small mass rounds to 0.
        gaps, weight = self.means_ - self.means_prior, self.means_weight[..., None]
        if self._has_matrices():  # an inverse Wishart
            pull, scale = weight[..., None] * outer(gaps, gaps), self.covars_prior.swapaxes(-1, -2)
            count = stats["post_sum"] + self.n_mix if kind == "tied" else mass + 1
            count = (count + self.covars_weight + d + 1)[..., None, None]
        else:  # an inverse gamma
            pull, scale = weight * gaps * gaps, 2 * self.covars_weight
            count = d * (mass + 1) if kind == "spherical" else mass[..., None] + 1
            count = count + 2 * (self.covars_prior + 1)
        self.covars_ = (stats["c_n"] + self._pooled(pull) + scale) / count
