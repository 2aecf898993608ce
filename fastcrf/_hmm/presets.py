"""The four presets of `HMM`. Each is a family, and a table of names for its parameters."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from fastcrf._base.archive import from_json, to_json
from fastcrf._core.arrays import as_floats
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._hmm.attributes import Parameter
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.families.base import Family
from fastcrf._hmm.families.built_in import BuiltIn
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.families.gaussian import Gaussian, GaussianMixture
from fastcrf._hmm.families.poisson import Poisson
from fastcrf._hmm.parts import Part
from fastcrf._hmm.saving import Document


@functools.cache
def _family_options(family: type[BuiltIn]) -> list[str]:
    """Return the options of a family that its preset has too."""
    of_parts = "shared", "covariates", "lags", "penalty", "offset", "mean_adjusted"
    return [f.name for f in fields(family) if f.name not in of_parts]


@functools.lru_cache(typed=True)
def _common_family(family: type[BuiltIn], **options: Any) -> BuiltIn:
    """Return one family for all presets with these options, as it keeps what it has worked out."""
    return family(**options)


@dataclass(eq=False, repr=False)
class Preset(HMM):
    """An HMM whose class settles its family. Its further options are that family's."""

    emissions: ClassVar[None] = None  # type: ignore[misc]

    _is_preset = True
    _family_type: ClassVar[type[BuiltIn]]
    _shape_options: ClassVar[tuple[str, ...]] = ()  # those that a saved model's parameters need

    def _family(self, saved: Document | None = None) -> Family:
        if saved is not None:
            return self._family_type(
                **{name: from_json(saved[name]) for name in self._shape_options}
            )
        options = {name: getattr(self, name) for name in _family_options(self._family_type)}
        if {*map(type, options.values())} <= {float, int, str, type(None)}:
            return _common_family(self._family_type, **options)
        return self._family_type(**options)

    def _saved(self, part: Part) -> Document:
        options = {name: getattr(part.family, name) for name in self._shape_options}
        plain = {name: list(v) if isinstance(v, tuple) else v for name, v in options.items()}
        return super()._saved(part) | {name: to_json(value) for name, value in plain.items()}


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalHMM(Preset, kind="CategoricalHMM"):
    """A hidden Markov model that emits symbols, such as words, letters or integers.

    A symbol that no state emits has no bearing on the states, and lowers every score alike.

    Parameters
    ----------
    symbols : sequence, optional
        The alphabet, in the order of the emissions' columns. By default, the symbols in the
        data, sorted; or, where emissions are given for integers, 0, 1, 2 and so on. An alphabet of
        the bases ACGT, with or without N, reads them in lower case too.
    emissionprob_prior : float or array_like, optional
        Dirichlet concentrations. By default 1, which is no smoothing; with `y`, 1.001, so that a
        symbol may later take a label that it never had.
    n_components, startprob_prior, transmat_prior, init, fixed, n_init, max_iter, tol, \
warm_start, random_state, verbose, n_jobs, transition_covariates, stationary, \
sequence_column, algorithm, unseen, start_covariates, time_column, exact_states, durations
        As for `HMM`.

    Examples
    --------
    >>> hmm = CategoricalHMM().fit([["the", "dog"], ["a", "cat"]], [["D", "N"], ["D", "N"]])
    >>> hmm.predict(["a", "zebra"])
    ['D', 'N']
    """

    symbols: Sequence[Any] | None = None
    emissionprob_prior: ArrayLike | None = None

    _family_type, _shape_options = Categorical, ("symbols",)
    _names: ClassVar = {"probabilities": "emissionprob"}

    emissionprob_ = Parameter("The (states, symbols) probabilities.")

    @property
    def symbols_(self) -> list[Any]:
        """The alphabet: the columns of `emissionprob_`."""
        return ReadOnlyList(self._require_fit().model.parts[0].family.symbols)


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
sequence_column, algorithm, unseen, start_covariates, time_column, exact_states, durations
        As for `HMM`.

    Examples
    --------
    >>> counts = [1, 0, 2, 1, 9, 12, 10, 11, 0, 1]
    >>> PoissonHMM(2).fit(counts).predict(counts)
    [0, 0, 0, 0, 1, 1, 1, 1, 0, 0]
    """

    lambdas_prior: ArrayLike = 0.0
    lambdas_weight: ArrayLike = 0.0

    _family_type = Poisson
    _names: ClassVar = {"rate": "lambdas"}

    lambdas_ = Parameter("The (states, columns) rates.")


@dataclass(eq=False, repr=False, kw_only=True)
class _Normal(Preset):
    covariance_type: str = "diag"
    min_covar: ArrayLike | None = None
    means_prior: ArrayLike = 0.0
    means_weight: ArrayLike = 0.0
    covars_prior: ArrayLike | None = None
    covars_weight: ArrayLike | None = None

    means_ = Parameter("The (states, columns) means; for mixtures, (states, mixes, columns).")
    covars_ = Parameter("The covariances, in the compact shape of their type.")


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
        With p for `covars_prior` and v for `covars_weight`, the covariance of a state that holds N
        positions is (p + w (mean − m)² + Σ (x − mean)²) / (ν + N), where m and w are the prior of
        the means. ν is max(v − 1, 0), or for full and tied max(v − d, 0). A number for p fills a
        whole matrix, so pass ``c * np.eye(d)``. By default there is no prior.
    n_components, startprob_prior, transmat_prior, init, fixed, n_init, max_iter, tol, \
warm_start, random_state, verbose, n_jobs, transition_covariates, stationary, \
sequence_column, algorithm, unseen, start_covariates, time_column, exact_states, durations
        As for `HMM`.

    Examples
    --------
    >>> series = [1.1, 0.8, None, 1.1, 5.2, 4.9, 5.0, 4.9]
    >>> GaussianHMM(2).fit(series).means_.round(1).tolist()
    [[1.0], [5.0]]
    """

    _family_type, _shape_options = Gaussian, ("covariance_type",)
    _names: ClassVar = {"mean": "means", "variance": "covars"}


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
        With p and v for the two, the formula of `GaussianHMM` has these in the place of p and ν:

        - "diag": 2v and 2p + 3.
        - "spherical": 2v / d and (2p + 2) / d + 1.
        - "full": p and v + d + 2.
        - "tied": p and v + d + 1 + `n_mix`.
    min_covar, means_prior, means_weight
        As for `GaussianHMM`.
    n_components, startprob_prior, transmat_prior, init, fixed, n_init, max_iter, tol, \
warm_start, random_state, verbose, n_jobs, transition_covariates, stationary, \
sequence_column, algorithm, unseen, start_covariates, time_column, exact_states, durations
        As for `HMM`.
    """

    n_mix: int = 1
    weights_prior: ArrayLike = 1.0

    _family_type, _shape_options = GaussianMixture, ("covariance_type", "n_mix")
    _names: ClassVar = {"weights": "weights", "mean": "means", "variance": "covars"}

    weights_ = Parameter("The (states, mixes) probabilities of each state's Gaussians.")

    @classmethod
    def from_params(
        cls, *, startprob: ArrayLike | None = None, transmat: ArrayLike | None = None, **more: Any
    ) -> Self:
        """As `HMM.from_params`, with `n_mix` taken from `weights`."""
        more.setdefault("n_mix", (1, *as_floats(more.get("weights", 1), "weights").shape[1:])[-1])
        return super().from_params(startprob=startprob, transmat=transmat, **more)
