"""The base classes of models that are fitted by EM and by variational Bayes."""

from __future__ import annotations

import string
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastcrf._core.types import Floats
from fastcrf.compat.hmmlearn._densities import quiet_log
from fastcrf.compat.hmmlearn._estimator import DECODER_ALGORITHMS, ConvergenceMonitor, _AbstractHMM
from fastcrf.compat.hmmlearn._hooks import Stats, built_in, require_either
from fastcrf.compat.hmmlearn._kl_divergence import expected_logs, kl_dirichlet
from fastcrf.compat.hmmlearn.utils import normalize

__all__ = ["DECODER_ALGORITHMS", "BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM"]


@built_in
class BaseHMM(_AbstractHMM):
    """A hidden Markov model that is fitted by EM.

    A subclass defines `_compute_log_likelihood` or `_compute_likelihood`; to sample,
    `_generate_sample_from_state`; and to fit, `_get_n_fit_scalars_per_param`, and its part of
    `_init`, `_check`, `_initialize_sufficient_statistics`, `_accumulate_sufficient_statistics`
    and `_do_mstep`.

    Parameters
    ----------
    n_components : int
        The number of states.
    startprob_prior, transmat_prior : float or array_like
        Dirichlet concentrations.
    algorithm : {"viterbi", "map"}
        How `predict` decodes.
    random_state : int or RandomState, optional
    n_iter, tol, verbose
        For the `ConvergenceMonitor`, which copies them at once.
    params, init_params : str
        The letters of the parameters that `fit` learns, and of those that it initialises even
        if they are set: "s" is `startprob_`, and "t" is `transmat_`.
    implementation : {"log", "scaling"}
        The form of the lattices that hooks get. "scaling" also makes underflow an error.
    """

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = string.ascii_letters,
        init_params: str = string.ascii_letters,
        implementation: str = "log",
    ) -> None:
        self._store_options(locals())

    def get_stationary_distribution(self) -> Floats:
        """Compute the distribution over states that a step of the chain leaves unchanged."""
        check_is_fitted(self, "transmat_")
        values, vectors = np.linalg.eig(np.transpose(self.transmat_))
        leading = vectors[:, values.real.argmax()].real
        return leading / leading.sum()

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Compute Akaike's criterion, counting every parameter, learned or not."""
        return self._penalised_deviance(X, lengths, 2)

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Compute the Bayesian information criterion, counting every parameter, learned or not."""
        return self._penalised_deviance(X, lengths, np.log(len(X)))

    def _penalised_deviance(self, X: Any, lengths: Any, penalty: float) -> float:
        deviance = -2 * self.score(X, lengths=lengths)
        return deviance + penalty * sum(self._get_n_fit_scalars_per_param().values())

    def _init(self, X: Any, lengths: Any = None) -> None:
        self._check_and_set_n_features(X)
        k = self.n_components
        shapes = {"startprob_": None, "transmat_": k}
        names = [name for name in shapes if self._needs_init(name[0], name)]
        rng: Any = check_random_state(self.random_state) if names else None  # seeding is slow
        for name in names:
            setattr(self, name, rng.dirichlet([1 / k] * k, shapes[name]))
        self._warn_of_little_data(X)

    def _check(self) -> None:
        k = self.n_components
        for name, shape in ("startprob_", (k,)), ("transmat_", (k, k)):
            self._require_shape(name, shape)
            self._check_sum_1(name)

    def _do_mstep(self, stats: Stats) -> None:
        if "s" in self.params:
            self.startprob_ = dirichlet_mode(stats["start"], self.startprob_prior, self.startprob_)
        if "t" in self.params:
            self.transmat_ = dirichlet_mode(stats["trans"], self.transmat_prior, self.transmat_)


_BaseHMM = BaseHMM


def dirichlet_mode(counts: Floats, prior: Any, old: Floats | None = None) -> Floats:
    """Compute each row's posterior mode, keeping the zeros of `old`. An empty row stays all 0."""
    rows = np.maximum(prior - 1 + counts, 0.0)
    if old is not None:
        rows[old == 0] = 0
    normalize(rows, axis=-1)
    return rows


@built_in
class VariationalBaseHMM(_AbstractHMM):
    """A hidden Markov model that is fitted by variational Bayes.

    A subclass defines what one of `BaseHMM` does, and also `_compute_subnorm_log_likelihood`,
    which is E[log p(x | state)], and its part of `_compute_lower_bound`.

    Parameters
    ----------
    startprob_prior, transmat_prior : float or array_like, optional
        Dirichlet concentrations; by default 1 / n_components.
    n_components, algorithm, random_state, n_iter, tol, verbose, params, init_params, \
implementation
        As for `BaseHMM`.
    """

    startprob_prior_: Any
    startprob_posterior_: Any
    transmat_prior_: Any
    transmat_posterior_: Any

    _fitting_likelihoods = ("_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood")

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = None,
        transmat_prior: Any = None,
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

    def _needs_any_init(self, code: str, *names: str) -> bool:
        return any(self._needs_init(code, name) for name in names)

    def _init(self, X: Any, lengths: Any = None) -> None:
        self._check_and_set_n_features(X)
        k, rng = self.n_components, check_random_state(self.random_state)
        flat = [1 / k] * k
        if self._needs_any_init("s", "startprob_posterior_", "startprob_prior_"):
            self.startprob_prior_ = np.full(k, or_default(self.startprob_prior, 1 / k))
            self.startprob_posterior_ = len(lengths) * rng.dirichlet(flat)
        if self._needs_any_init("t", "transmat_posterior_", "transmat_prior_"):
            self.transmat_prior_ = np.full((k, k), or_default(self.transmat_prior, 1 / k))
            self.transmat_posterior_ = np.sum(lengths) / k * rng.dirichlet(flat, k)
        self._warn_of_little_data(X)

    def _check(self) -> None:
        k = self.n_components
        for stage in "prior_", "posterior_":
            self._require_shape(f"startprob_{stage}", (k,))
            self._require_shape(f"transmat_{stage}", (k, k))

    def _compute_subnorm_log_likelihood(self, X: Any) -> Floats:
        require_either(self, VariationalBaseHMM, self._fitting_likelihoods)
        return quiet_log(self._compute_subnorm_likelihood(X))

    def _compute_subnorm_likelihood(self, X: Any) -> Floats:
        require_either(self, VariationalBaseHMM, self._fitting_likelihoods)
        with np.errstate(under="ignore"):
            return np.exp(self._compute_subnorm_log_likelihood(X))

    def _estep_begin(self) -> None:
        self.startprob_subnorm_ = np.exp(expected_logs(self.startprob_posterior_))
        self.transmat_subnorm_ = np.exp(expected_logs(self.transmat_posterior_))

    def _fitting_chain(self) -> tuple[Any, Any]:
        return self.startprob_subnorm_, self.transmat_subnorm_

    def _update_dirichlet(self, name: str, counts: Floats) -> None:
        """Set the posterior, and the parameter itself to the posterior's mean."""
        posterior = getattr(self, f"{name}_prior_") + counts
        setattr(self, f"{name}_posterior_", posterior)
        setattr(self, f"{name}_", posterior / posterior.sum(axis=-1, keepdims=True))

    def _do_mstep(self, stats: Stats) -> None:
        if "s" in self.params:
            self._update_dirichlet("startprob", stats["start"])
        if "t" in self.params:
            self._update_dirichlet("transmat", stats["trans"])

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        start = kl_dirichlet(self.startprob_posterior_, self.startprob_prior_)
        rows = kl_dirichlet(self.transmat_posterior_, self.transmat_prior_)
        return curr_logprob - start - rows.sum()


def or_default(option: Any, default: Any) -> Any:
    return default if option is None else option
