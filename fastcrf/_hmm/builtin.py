"""The four presets of `HMM`. Each has one family, with priors and names of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import whole_number
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._core.types import Floats
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._hmm.emissions.categorical import Categorical, CategoricalMStep
from fastcrf._hmm.emissions.family import Family, MStep, label_smoothing
from fastcrf._hmm.emissions.gaussian import Gaussian
from fastcrf._hmm.emissions.gaussian_m_step import GaussianMStep
from fastcrf._hmm.emissions.poisson import Poisson, PoissonMStep, read_counts
from fastcrf._hmm.estimator import Preset
from fastcrf._hmm.fitted import Parameter
from fastcrf._hmm.model import HiddenChain
from fastcrf._labels.coding import Coded
from fastcrf._labels.values import label_array


def _columns(data: Numbers | None, given: Floats | None, axis: int) -> tuple[int, list[str] | None]:
    """The number and names of the data's columns, or else of those on a parameter's axis."""
    if data is not None:
        return data.values.shape[1], data.columns
    return (given.shape[axis] if given is not None and given.ndim > axis else 1), None


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalHMM(Preset, kind="CategoricalHMM"):
    """A hidden Markov model that emits symbols, such as words, letters or integers.

    A symbol that no state emits has no bearing on the states, and lowers every score alike.

    Parameters
    ----------
    symbols : sequence, optional
        The alphabet, in the order of the emissions' columns. By default, the symbols in the
        data, sorted; or, where emissions are given for integers, 0, 1, 2 and so on.
    emissionprob_prior : float or array_like, optional
        Dirichlet concentrations. By default 1, which is no smoothing; with `y`, 1.001, so that a
        symbol may later take a label that it never had.
    n_components, startprob_prior, transmat_prior, init, fixed, n_init, max_iter, tol, \
warm_start, random_state, verbose, n_jobs, transition_covariates, stationary, \
sequence_column, algorithm, unseen
        As for `HMM`.

    Examples
    --------
    >>> hmm = CategoricalHMM().fit([["the", "dog"], ["a", "cat"]], [["D", "N"], ["D", "N"]])
    >>> hmm.predict(["a", "zebra"])
    ['D', 'N']
    """

    symbols: Sequence[Any] | None = None
    emissionprob_prior: ArrayLike | None = None

    _emission_names = ("emissionprob",)
    _family_type = Categorical
    _nests = list  # a tuple is a symbol

    emissionprob_ = Parameter("The (states, symbols) probabilities.")

    @property
    def symbols_(self) -> list[Any]:
        """The alphabet: the columns of `emissionprob_`."""
        return ReadOnlyList(self._require_fit().model.family.symbols)

    def _read(self, X: Sequences) -> Coded:
        return read_symbols(X)

    def _family(self, data: Coded | None, given: Params, k: int) -> Family:
        if self.symbols is not None:
            return Categorical.of(self.symbols)
        seen = [] if data is None else list(data.used().values())
        table = None if self.warm_start and self._fitted else given.get("emissionprob")
        width = None if table is None or not table.ndim else table.shape[-1]
        return Categorical.covering(seen, width)

    def _alphabet(self) -> Sequence[Any]:
        if self.symbols is not None:
            return Categorical.of(self.symbols).symbols
        return super()._alphabet() or ()

    def _resume(self, last: HiddenChain, family: Any, data: Coded) -> tuple[Family, Params]:
        assert isinstance(last.family, Categorical)
        if "emissionprob" in self._fixed():
            return last.family, last.params
        seen = [symbol for symbol in data.used().values() if symbol in family.index]
        family, table = last.family.widened(last.params["emissionprob"], seen)
        return family, last.params | {"emissionprob": table}

    def _m_step(self, family: Categorical, observed: Observed, k: int) -> MStep:
        prior = self.emissionprob_prior
        if prior is None:
            prior = 1 + label_smoothing(observed)
        return CategoricalMStep(family, observed.data, k, prior)

    def _observe_one(self, x: Any) -> Observed:
        X = x.ravel() if isinstance(x, np.ndarray) and x.size == 1 else label_array([x])
        return self._observe(X, [1])[1]  # with a length, even a long string is one symbol


@dataclass(eq=False, repr=False, kw_only=True)
class PoissonHMM(Preset, kind="PoissonHMM"):
    """A hidden Markov model that emits counts, one independent Poisson variable per column.

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array_like
        A gamma prior: each state is taken to have seen `lambdas_prior` more events, in
        `lambdas_weight` more positions.
    n_components, startprob_prior, transmat_prior, init, fixed, n_init, max_iter, tol, \
warm_start, random_state, verbose, n_jobs, transition_covariates, stationary, \
sequence_column, algorithm, unseen
        As for `HMM`.

    Examples
    --------
    >>> counts = [1, 0, 2, 1, 9, 12, 10, 11, 0, 1]
    >>> PoissonHMM(2).fit(counts).predict(counts)
    [0, 0, 0, 0, 1, 1, 1, 1, 0, 0]
    """

    lambdas_prior: ArrayLike = 0.0
    lambdas_weight: ArrayLike = 0.0

    _emission_names = ("lambdas",)
    _family_type = Poisson

    lambdas_ = Parameter("The (states, columns) rates.")

    def _read(self, X: Sequences) -> Numbers:
        return read_counts(X)

    def _family(self, data: Numbers | None, given: Params, k: int) -> Family:
        return Poisson(*_columns(data, given.get("lambdas"), 1))

    def _m_step(self, family: Poisson, observed: Observed, k: int) -> MStep:
        return PoissonMStep(observed.data, k, self.lambdas_prior, self.lambdas_weight)


@dataclass(eq=False, repr=False, kw_only=True)
class _Normal(Preset):
    covariance_type: str = "diag"
    min_covar: ArrayLike | None = None
    means_prior: ArrayLike = 0.0
    means_weight: ArrayLike = 0.0
    covars_prior: ArrayLike | None = None
    covars_weight: ArrayLike | None = None

    _family_type = Gaussian

    means_ = Parameter("The (states, columns) means; for mixtures, (states, mixes, columns).")
    covars_ = Parameter("The covariances, in the compact shape of their type.")

    def _m_step(self, family: Gaussian, observed: Observed, k: int) -> MStep:
        return GaussianMStep(family, observed.data, k, vars(self))


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianHMM(_Normal, kind="GaussianHMM"):
    """A hidden Markov model that emits Gaussian vectors.

    Parameters
    ----------
    covariance_type : {"spherical", "diag", "full", "tied"}
        With k states and d columns, `covars_` has shape (k,), (k, d), (k, d, d) or (d, d).
    min_covar : float or array_like of shape (d,), optional
        The least variance, in any direction, after every update. By default it follows the
        data's units: the square of a thousandth of each column's spread.
    means_prior, means_weight : float or array_like
        Each state is taken to have seen `means_weight` more observations at `means_prior`.
    covars_prior, covars_weight : float or array_like, optional
        `covars_prior` is added to each state's sum of squares, and `covars_weight` − 1 (less d
        for full and tied), if positive, to its count. By default there is no prior.
    n_components, startprob_prior, transmat_prior, init, fixed, n_init, max_iter, tol, \
warm_start, random_state, verbose, n_jobs, transition_covariates, stationary, \
sequence_column, algorithm, unseen
        As for `HMM`.

    Examples
    --------
    >>> series = [1.1, 0.8, None, 1.1, 5.2, 4.9, 5.0, 4.9]
    >>> GaussianHMM(2).fit(series).means_.round(1).tolist()
    [[1.0], [5.0]]
    """

    _emission_names = ("means", "covars")

    def _family(self, data: Numbers | None, given: Params, k: int) -> Family:
        return Gaussian(*_columns(data, given.get("means"), 1), self.covariance_type, None)


@dataclass(eq=False, repr=False, kw_only=True)
class GMMHMM(_Normal, kind="GMMHMM"):
    """A hidden Markov model in which each state emits from a mixture of Gaussians.

    Parameters
    ----------
    n_mix : int
        The Gaussians in each state.
    covariance_type : {"spherical", "diag", "full", "tied"}
        With k states, m mixes and d columns, `covars_` has shape (k, m), (k, m, d), (k, m, d, d)
        or (k, d, d): the mixes of one state share a tied covariance.
    weights_prior : float or array_like
        Dirichlet concentrations of the mixtures' weights.
    covars_prior, covars_weight : float or array_like, optional
        As in hmmlearn: the shape and scale of an inverse gamma prior, or for full and tied the
        scale matrix and degrees of freedom of an inverse Wishart. By default there is no prior.
    min_covar, means_prior, means_weight
        As for `GaussianHMM`.
    n_components, startprob_prior, transmat_prior, init, fixed, n_init, max_iter, tol, \
warm_start, random_state, verbose, n_jobs, transition_covariates, stationary, \
sequence_column, algorithm, unseen
        As for `HMM`.
    """

    n_mix: int = 1
    weights_prior: ArrayLike = 1.0

    _emission_names = ("weights", "means", "covars")

    weights_ = Parameter("The (states, mixes) probabilities of each state's Gaussians.")

    @classmethod
    def from_params(cls, *, startprob: ArrayLike, transmat: ArrayLike, **more: Any) -> Self:
        """As `HMM.from_params`, with `n_mix` taken from `weights`."""
        more.setdefault("n_mix", (1, *as_floats(more.get("weights", 1), "weights").shape[1:])[-1])
        return super().from_params(startprob=startprob, transmat=transmat, **more)

    def _family(self, data: Numbers | None, given: Params, k: int) -> Family:
        n_mix = whole_number(self.n_mix, "n_mix", 1)
        return Gaussian(*_columns(data, given.get("means"), 2), self.covariance_type, n_mix)
