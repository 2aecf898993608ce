"""The two models that are fitted by variational Bayes. They predict with the posterior means."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from scipy.special import digamma
from sklearn.utils import check_random_state

from fastcrf._core.types import Floats
from fastcrf.compat.hmmlearn import _densities, _starts, _utils
from fastcrf.compat.hmmlearn import _kl_divergence as _kl
from fastcrf.compat.hmmlearn._data import Data
from fastcrf.compat.hmmlearn._densities import outer
from fastcrf.compat.hmmlearn._emissions import BaseCategoricalHMM, BaseGaussianHMM
from fastcrf.compat.hmmlearn._engine import Emissions
from fastcrf.compat.hmmlearn._hooks import Stats, built_in
from fastcrf.compat.hmmlearn.base import VariationalBaseHMM, or_default
from fastcrf.compat.hmmlearn.utils import fill_covars

__all__ = ["VariationalCategoricalHMM", "VariationalGaussianHMM"]

_SMALL = 1e-3  # the default prior scale, and what is added to the variances at the start


@built_in
class VariationalCategoricalHMM(BaseCategoricalHMM, VariationalBaseHMM):
    """An HMM of symbols. "e" is `emissionprob_prior_` and `emissionprob_posterior_`.

    Parameters
    ----------
    emissionprob_prior : float, optional
        The Dirichlet concentration; by default 1 / n_features.
    n_features : int, optional
        The size of the alphabet; by default, 1 more than the largest symbol.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose, \
params, init_params, implementation
        As for `base.VariationalBaseHMM`.
    """

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        emissionprob_prior: Any = None,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())

    def _init(self, X: Any, lengths: Any = None) -> None:
        super()._init(X, lengths)
        if self._needs_init("e", "emissionprob_posterior_"):
            k, size = self.n_components, self.n_features
            prior = or_default(self.emissionprob_prior, 1 / size)
            rows = check_random_state(self.random_state).dirichlet([prior] * size, k)
            self.emissionprob_prior_ = np.full((k, size), prior)
            self.emissionprob_posterior_ = rows * np.sum(lengths) / k

    def _check(self) -> None:
        super()._check()
        for name in "emissionprob_posterior_", "emissionprob_prior_":
            self._require_table(name)

    def _estep_begin(self) -> None:
        super()._estep_begin()
        self.emissionprob_log_subnorm_ = _kl.expected_logs(self.emissionprob_posterior_)

    def _compute_subnorm_log_likelihood(self, X: Any) -> Floats:
        return self.emissionprob_log_subnorm_.T[np.squeeze(X, axis=1)]

    def _fitting_kernel(self, data: Data) -> Emissions | None:
        logs = self.emissionprob_log_subnorm_
        return _densities.categorical(data, logs, are_logs=True, with_logs=True)

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "e" in self.params:
            self._update_dirichlet("emissionprob", stats["obs"])

    def _compute_lower_bound(self, log_prob: float) -> float:
        rows = _kl.kl_dirichlet(self.emissionprob_posterior_, self.emissionprob_prior_)
        return super()._compute_lower_bound(log_prob) - rows.sum()


@built_in
class VariationalGaussianHMM(BaseGaussianHMM, VariationalBaseHMM):
    """An HMM of Gaussian vectors, whose means and precisions have a normal-Wishart distribution.

    "m" is the `means_` and `beta_` attributes, and "c" the `dof_` and `scale_` ones; each ends
    in `prior_` or `posterior_`.

    Parameters
    ----------
    covariance_type : {"spherical", "diag", "full", "tied"}
    means_prior : array_like of shape (n_components, n_features), optional
        By default, the data's mean.
    beta_prior : array_like of shape (n_components,), optional
        How many observations that is worth; by default 1.
    dof_prior : array_like of shape (n_components,), or a number if tied, optional
        The Wishart's degrees of freedom; by default n_features.
    scale_prior : array_like, optional
        Its inverse scale, in the compact shape of the covariances; by default 0.001 I.
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose, \
params, init_params, implementation
        As for `base.VariationalBaseHMM`.
    """

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        means_prior: Any = None,
        beta_prior: Any = None,
        dof_prior: Any = None,
        scale_prior: Any = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())

    @property
    def means_(self) -> Any:
        """The posterior means."""
        return self.means_posterior_

    def _init(self, X: Any, lengths: Any = None) -> None:
        super()._init(X, lengths)
        k, d, kind = self.n_components, self.n_features, self.covariance_type
        needs_means = self._needs_any_init(
            "m", "means_prior_", "means_posterior_", "beta_prior_", "beta_posterior_"
        )
        needs_scales = self._needs_any_init(
            "c", "dof_prior_", "dof_posterior_", "scale_prior_", "scale_posterior_"
        )
        if not (needs_means or needs_scales or _starts.shares_generator(self.random_state)):
            return
        clusters = _starts.k_means(X, k, self.random_state)
        sizes = np.bincount(clusters.predict(X))
        if needs_means:
            self.means_prior_ = or_default(self.means_prior, np.tile(X.mean(axis=0), (k, 1)))
            self.beta_prior_ = or_default(self.beta_prior, np.ones(k))
            self.means_posterior_ = clusters.cluster_centers_
            self.beta_posterior_ = sizes.copy()
        if needs_scales:
            self.dof_prior_ = or_default(self.dof_prior, d if kind == "tied" else np.full(k, d))
            self.dof_posterior_ = sizes.sum() if kind == "tied" else sizes
            unit = np.eye(d) if self._has_matrices() else 1
            self.scale_prior_ = or_default(
                self.scale_prior, np.full(self._covars_shape(k), _SMALL * unit)
            )
            self.covars_ = _utils.distribute_covar_matrix_to_match_covariance_type(
                _starts.covariance(X, _SMALL), kind, k
            )
            compact = self._covars_.mean(axis=1) if kind == "spherical" else self._covars_
            self.scale_posterior_ = (compact.T * self.dof_posterior_).T

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        _utils.require_covariance_type(self.covariance_type)
        sizes, k = super()._get_n_fit_scalars_per_param(), self.n_components
        sizes["m"] += k
        sizes["c"] += 1 if self.covariance_type == "tied" else k
        return sizes

    def _check(self) -> None:
        _utils.require_covariance_type(self.covariance_type)
        k = self.n_components
        for stage in "prior_", "posterior_":
            self._require_shape(f"means_{stage}", (k, self.n_features), float)
            self._require_shape(f"beta_{stage}", (k,), float)
            if self.covariance_type != "tied":
                self._require_shape(f"dof_{stage}", (k,), float)
            elif not isinstance(getattr(self, f"dof_{stage}"), numbers.Number):
                raise ValueError(f"with a tied covariance, dof_{stage} must be one number")
            self._require_shape(f"scale_{stage}", self._covars_shape(k), float)

    def _expected_covars(self) -> Floats:
        """Compute the inverse of the expected precision, in the compact shape."""
        return (self.scale_posterior_.T / self.dof_posterior_).T

    def _matrices(self, compact: Floats) -> Floats:
        """Expand compact covariances to a matrix for each state, or to one if they are tied."""
        return fill_covars(compact, self.covariance_type, 1, self.n_features)

    def _log_density_correction(self) -> Floats:
        """Compute E[log p(x | state)] less the log density at the expected precision."""
        d, dof = self.n_features, self.dof_posterior_
        excess = digamma(_kl.half_dofs(dof, d)).sum(axis=-1) - d * np.log(dof / 2)
        return (excess - d / self.beta_posterior_) / 2

    def _compute_subnorm_log_likelihood(self, X: Any) -> Floats:
        """Compute E[log p(x | state)].

        As in hmmlearn, this and so the bound leave out a Gaussian's −d log(2π) / 2.
        """
        covars, gaps = self._matrices(self._expected_covars()), X - self.means_posterior_[:, None]
        squares = np.einsum("sji,sji->js", gaps @ np.linalg.inv(covars), gaps)
        return self._log_density_correction() - (squares + _utils.logdet(covars)) / 2

    def _fitting_kernel(self, data: Data) -> Emissions | None:
        covars = self._expected_covars()
        # With "c" but not "m", hmmlearn's update can leave them indefinite, and it goes on.
        if not np.isfinite(covars).all() or np.linalg.eigvalsh(self._matrices(covars)).min() <= 0:
            return None
        added = self._log_density_correction() + self.n_features * math.log(2 * math.pi) / 2
        return _densities.gaussian(data, self.means_posterior_, covars, self.covariance_type, added)

    def _needs_sufficient_statistics_for_mean(self) -> bool:
        return "m" in self.params or "c" in self.params

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        mass, kind = stats["post"], self.covariance_type
        prior_sums = self.beta_prior_[:, None] * self.means_prior_
        if "m" in self.params:
            self.beta_posterior_ = mass + self.beta_prior_
            self.means_posterior_ = (stats["obs"] + prior_sums) / self.beta_posterior_[:, None]
        if "c" in self.params:
            sums = self.beta_posterior_[:, None] * self.means_posterior_
            name, times = ("obs*obs.T", outer) if self._has_matrices() else ("obs**2", np.multiply)
            scatter = stats[name] + times(prior_sums, self.means_prior_)
            scatter -= times(sums, self.means_posterior_)
            if kind == "tied":
                scatter, mass = scatter.sum(axis=0), mass.sum()
            elif kind == "spherical":
                scatter = scatter.mean(axis=1)
            self.dof_posterior_ = mass + self.dof_prior_
            self.scale_posterior_ = scatter + self.scale_prior_
            self._covars_ = self._expected_covars()

    def _compute_lower_bound(self, log_prob: float) -> float:
        covars = self._matrices(self._expected_covars())
        means = _kl.kl_multivariate_normal_distribution(
            self.means_posterior_,
            covars / self.beta_posterior_[:, None, None],
            self.means_prior_,
            covars / self.beta_prior_[:, None, None],
        )
        precisions = _kl.kl_wishart_distribution(
            self.dof_posterior_,
            self._matrices(self.scale_posterior_),
            self.dof_prior_,
            self._matrices(self.scale_prior_),
        )
        return super()._compute_lower_bound(log_prob) - means.sum() - precisions.sum()
