"""Each family's densities, statistics and draws, apart from how its parameters are learned."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastcrf._core.types import Floats
from fastcrf.compat.hmmlearn import _densities
from fastcrf.compat.hmmlearn._data import Data, float_array
from fastcrf.compat.hmmlearn._densities import gaussian_sums, outer, quiet_log
from fastcrf.compat.hmmlearn._engine import Emissions
from fastcrf.compat.hmmlearn._estimator import _AbstractHMM, draw_index
from fastcrf.compat.hmmlearn._hooks import Stats
from fastcrf.compat.hmmlearn._utils import _validate_covars, require_covariance_type
from fastcrf.compat.hmmlearn.stats import log_multivariate_normal_density
from fastcrf.compat.hmmlearn.utils import fill_covars, log_normalize

_MOST_CANCELLED = 1e-5  # Σ γ x² may be this small a share of the Σ γ δ² from which it is found


class _BuiltIn(_AbstractHMM):
    """The base of the five families, whose emissions have a kernel."""

    def _accumulate_sufficient_statistics(
        self, stats: Stats, X: Any, lattice: Any, posteriors: Any, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        lattices = lattice, posteriors, fwdlattice, bwdlattice
        super()._accumulate_sufficient_statistics(stats, X, *lattices)
        self._count_from_posteriors(stats, X, posteriors)

    def _require_table(self, name: str) -> None:
        """Check that a table has a row for each state, and take `n_features` from it if unset."""
        setattr(self, name, table := np.atleast_2d(getattr(self, name)))
        if getattr(self, "n_features", None) is None:
            self.n_features = table.shape[1]
        self._require_shape(name, (self.n_components, self.n_features))

    def _with_chain_sizes(self, **sizes: int) -> dict[str, int]:
        """Add the chain's numbers of free parameters to those of the emissions."""
        k = self.n_components
        return {"s": k - 1, "t": k * (k - 1)} | sizes

    def _initialize_sufficient_statistics(self) -> Stats:
        zeros = {name: np.zeros(shape) for name, shape in self._statistic_shapes().items()}
        return super()._initialize_sufficient_statistics() | zeros

    def _statistic_shapes(self) -> dict[str, Any]:
        return {"obs": (self.n_components, self.n_features)}


def _symbols(X: Any) -> Any:
    if X.shape[1] != 1:
        message = "X should be one column of symbols; its rows are read end to end"
        warnings.warn(message, DeprecationWarning, stacklevel=3)
    return np.ravel(X)


class BaseCategoricalHMM(_BuiltIn):
    emissionprob_: Any

    def _check_and_set_n_features(self, X: Any) -> None:
        if X.dtype.kind not in "iu":
            raise ValueError(f"symbols must be integers, not {X.dtype}")
        least, largest = X.min(), np.int64(X.max())
        if least < 0:
            raise ValueError(f"symbols must be nonnegative, but X has {least}")
        if self.n_features is None:
            self.n_features = largest + 1
        if largest >= self.n_features:
            raise ValueError(f"X has the symbol {largest}, but n_features is {self.n_features}")

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_sizes(e=self.n_components * (self.n_features - 1))

    def _compute_likelihood(self, X: Any) -> Floats:
        return self.emissionprob_.T[_symbols(X)]

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions | None:
        return _densities.categorical(
            data, self.emissionprob_, are_logs=False, with_logs=exact_logs
        )

    def _count_from_kernel(self, stats: Stats, counts: Floats) -> bool:
        if "e" in self.params:
            stats["obs"] += counts.T
        return True

    def _count_from_posteriors(self, stats: Stats, X: Any, posteriors: Floats) -> None:
        if "e" in self.params:
            np.add.at(stats["obs"].T, _symbols(X), posteriors)

    def _generate_sample_from_state(self, state: int, random_state: Any = None) -> Any:
        return [draw_index(self.emissionprob_[state].cumsum(), check_random_state(random_state))]


class _Counts(_BuiltIn):
    """The base of the models that emit rows of counts, which use the Poisson kernel."""

    _emission_letter: str  # in `params`

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions:
        raise NotImplementedError

    def _compute_log_likelihood(self, X: Any) -> Floats:
        return self._scoring_kernel(Data(X)).log_densities()

    def _compute_likelihood(self, X: Any) -> Floats:
        with np.errstate(under="ignore"):
            return np.exp(self._scoring_kernel(Data(X)).log_densities())

    def _add_counts(self, stats: Stats, mass: Floats, sums: Floats) -> None:
        if self._emission_letter in self.params:
            stats["obs"] += sums
            if "post" in self._statistic_shapes():
                stats["post"] += mass

    def _count_from_kernel(self, stats: Stats, counts: Floats) -> bool:
        self._add_counts(stats, counts[0], counts[len(counts) // 2 :].T)
        return True

    def _count_from_posteriors(self, stats: Stats, X: Any, posteriors: Floats) -> None:
        self._add_counts(stats, posteriors.sum(axis=0), posteriors.T @ X)


class BasePoissonHMM(_Counts):
    lambdas_: Any
    _emission_letter = "l"

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_sizes(l=self.n_components * self.n_features)

    def _statistic_shapes(self) -> dict[str, Any]:
        return super()._statistic_shapes() | {"post": self.n_components}

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions:
        return _densities.poisson(data, self.lambdas_, data.poisson_constants)

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        return random_state.poisson(self.lambdas_[state])


class BaseMultinomialHMM(_Counts):
    emissionprob_: Any
    n_trials: Any
    _emission_letter = "e"

    def _check_and_set_n_features(self, X: Any) -> None:
        super()._check_and_set_n_features(X)
        if X.dtype.kind not in "iu" or X.min() < 0:
            raise ValueError("X must hold counts, which are nonnegative integers")
        totals = X.sum(axis=1)
        if self.n_trials is None:
            self.n_trials = totals
        if len(wrong := np.flatnonzero(totals != self.n_trials)):
            raise ValueError(f"row {wrong[0]} of X adds up to {totals[wrong[0]]}, not to n_trials")

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_sizes(e=self.n_components * (self.n_features - 1))

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions:
        table = np.array(self.emissionprob_, float)
        shortfall = 1 - table.sum(axis=1)  # as in SciPy, the last symbol makes up for it
        last = np.maximum(table[:, -1] + shortfall, 0)
        np.copyto(table[:, -1], last, where=abs(shortfall) > 1e-14)
        return _densities.poisson(data, table, data.multinomial_constants)

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        if len(trials := np.unique(self.n_trials)) != 1:
            raise ValueError(f"sampling needs a single n_trials, but it has {len(trials)} values")
        return check_random_state(random_state).multinomial(trials[0], self.emissionprob_[state])


def _draw_normal(mean: Floats, matrix: Floats, rng: Any) -> Floats:
    """Draw what `RandomState.multivariate_normal` would, without its slow checks."""
    _, variances, axes = np.linalg.svd(float_array(matrix))
    return mean + (rng.standard_normal(len(mean)) * np.sqrt(variances)) @ axes


class _Normal(_BuiltIn):
    """The base of the Gaussian family and of its mixtures."""

    covariance_type: str
    means_: Any

    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def _covars_shape(self, *each: int) -> tuple[int, ...]:
        """Return the compact shape of the covariances of an array of Gaussians.

        `each` is the shape of that array. A tied matrix is shared along its last axis.
        """
        require_covariance_type(self.covariance_type, KeyError)
        d = self.n_features
        shapes = {"spherical": each, "diag": (*each, d), "full": (*each, d, d)}
        return shapes.get(self.covariance_type, (*each[:-1], d, d))

    def _gaussian_sizes(self, *each: int) -> dict[str, int]:
        d, entries = self.n_features, math.prod(self._covars_shape(*each))
        free = entries // d * (d + 1) // 2 if self._has_matrices() else entries
        return self._with_chain_sizes(m=math.prod(each) * d, c=free)


class BaseGaussianHMM(_Normal):
    _covars_: Any

    @property
    def covars_(self) -> Any:
        """The covariances, which are read as full matrices, but set in their compact shape."""
        return fill_covars(self._covars_, self.covariance_type, self.n_components, self.n_features)

    @covars_.setter
    def covars_(self, covars: Any) -> None:
        compact = np.array(covars)
        _validate_covars(compact, self.covariance_type, self.n_components)
        self._covars_ = compact

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._gaussian_sizes(self.n_components)

    def _compute_log_likelihood(self, X: Any) -> Floats:
        return log_multivariate_normal_density(X, self.means_, self._covars_, self.covariance_type)

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions:
        return _densities.gaussian(data, self.means_, self._covars_, self.covariance_type)

    def _needs_sufficient_statistics_for_mean(self) -> bool:
        return "m" in self.params

    def _needs_sufficient_statistics_for_covars(self) -> bool:
        return "c" in self.params

    def _statistic_shapes(self) -> dict[str, Any]:
        k, d = self.n_components, self.n_features
        shapes = {"post": k, "obs": (k, d), "obs**2": (k, d)}
        return shapes | {"obs*obs.T": (k, d, d)} if self._has_matrices() else shapes

    def _add_moments(self, stats: Stats, mass: Floats, first: Floats, second: Floats) -> None:
        if self._needs_sufficient_statistics_for_mean():
            stats["post"] += mass
            stats["obs"] += first
        if self._needs_sufficient_statistics_for_covars():
            stats["obs*obs.T" if self._has_matrices() else "obs**2"] += second

    def _count_from_kernel(self, stats: Stats, counts: Floats) -> bool:
        """Convert the kernel's sums of deviations from the means to hmmlearn's raw moments."""
        means, full = float_array(self.means_), self._has_matrices()
        mass, deviations, scatter = gaussian_sums(counts, means, full)
        first = deviations + mass[:, None] * means
        if full:
            second = scatter + outer(first, means) + outer(means, deviations)
            lost = (second < _MOST_CANCELLED * scatter).diagonal(axis1=1, axis2=2)
            second = (second + second.swapaxes(1, 2)) / 2
        else:
            second = scatter + means * (first + deviations)
            lost = second < _MOST_CANCELLED * scatter
        if np.count_nonzero(lost):  # a mean is far from the data, which lies near 0
            return False
        self._add_moments(stats, mass, first, second)
        return True

    def _count_from_posteriors(self, stats: Stats, X: Any, posteriors: Floats) -> None:
        X = float_array(X)
        if self._has_matrices():
            second = np.array([(X.T * weights) @ X for weights in posteriors.T])
        else:
            second = posteriors.T @ (X * X)
        self._add_moments(stats, posteriors.sum(axis=0), posteriors.T @ X, second)

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        if self.covariance_type == "spherical":  # `covars_` may have several matrices for a state
            matrix = self._covars_[state] * np.eye(self.n_features)
        else:
            matrix = self.covars_[state]
        return _draw_normal(self.means_[state], matrix, random_state)


class BaseGMMHMM(_Normal):
    n_mix: int
    weights_: Any
    covars_: Any
    means_prior: Any
    means_weight: Any

    _density_hooks = ("_compute_log_weighted_gaussian_densities",)

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        # hmmlearn counts the weights of only one state.
        return self._gaussian_sizes(self.n_components, self.n_mix) | {"w": self.n_mix - 1}

    def _compute_log_weighted_gaussian_densities(self, X: Any, i_comp: int) -> Floats:
        """Compute log p(x, mix | state i_comp), of shape (samples, mixes)."""
        gaussians = self.means_[i_comp], self.covars_[i_comp], self.covariance_type
        return log_multivariate_normal_density(X, *gaussians) + quiet_log(self.weights_[i_comp])

    def _log_joint_densities(self, X: Any) -> Floats:
        states = range(self.n_components)
        return np.stack([self._compute_log_weighted_gaussian_densities(X, i) for i in states], 1)

    def _compute_log_likelihood(self, X: Any) -> Floats:
        with np.errstate(under="ignore", invalid="ignore"):
            return np.logaddexp.reduce(self._log_joint_densities(X), axis=2)

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions:
        gaussians = self.means_, self.covars_, self.covariance_type
        return _densities.gaussian(data, *gaussians, quiet_log(self.weights_))

    def _statistic_shapes(self) -> dict[str, Any]:
        shapes = {"post_sum": self.n_components, "post_mix_sum": (self.n_components, self.n_mix)}
        return shapes | {"c_n": np.shape(self.covars_)} if "c" in self.params else shapes

    def _initialize_sufficient_statistics(self) -> Stats:
        stats = super()._initialize_sufficient_statistics()
        if "m" in self.params:
            stats["m_n"] = float_array(self.means_weight[..., None] * self.means_prior)
        return stats

    def _pooled(self, squares: Floats) -> Floats:
        """Sum the squares over the mixes or columns that share a covariance."""
        axis = {"tied": 1, "spherical": 2}.get(self.covariance_type)
        return squares if axis is None else squares.sum(axis=axis)

    def _add_moments(self, stats: Stats, mass: Floats, first: Floats, scatter: Floats) -> None:
        """Add sums of deviations from the means before this update, as hmmlearn centres them.

        The kernel and NumPy must round alike here: a mean that moved in its last digit while its
        variance was 0 would make the data impossible.
        """
        stats["post_mix_sum"] += mass
        stats["post_sum"] += mass.sum(axis=1)
        if "m" in self.params:
            stats["m_n"] += first + mass[..., None] * self.means_
        if "c" in self.params:
            stats["c_n"] += self._pooled(scatter)

    def _count_from_kernel(self, stats: Stats, counts: Floats) -> bool:
        self._add_moments(stats, *gaussian_sums(counts, self.means_, self._has_matrices()))
        return True

    def _count_from_posteriors(self, stats: Stats, X: Any, posteriors: Floats) -> None:
        X, shares = float_array(X), self._log_joint_densities(X)
        shares[posteriors == 0] = 0  # there, every mix of a collapsed state may be impossible
        log_normalize(shares, axis=2)
        with np.errstate(under="ignore"):
            weights = (np.exp(shares) * posteriors[..., None]).transpose(1, 2, 0)
            deviations = X - self.means_[:, :, None]
            weighted = (weights[..., None] * deviations).swapaxes(2, 3)
            if self._has_matrices():
                scatter = weighted @ deviations
            else:
                scatter = np.einsum("smij,smji->smi", weighted, deviations)
            self._add_moments(stats, weights.sum(axis=2), weighted.sum(axis=3), scatter)

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        mix = random_state.choice(self.n_mix, p=self.weights_[state])
        matrices = self.covars_[state]
        if self.covariance_type != "tied":
            matrices = fill_covars(matrices, self.covariance_type, self.n_mix, self.n_features)[mix]
        return _draw_normal(self.means_[state, mix], matrices, random_state)
