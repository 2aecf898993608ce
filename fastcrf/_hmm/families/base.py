"""`Family`: the distribution of some columns in each state, and what built-in ones share."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.archive import spell_out
from fastcrf._core.arrays import as_floats, read_only
from fastcrf._core.limits import MAX_SCORE
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.covariates import Standard
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Domain, Peak, shaped

_LARGEST = MAX_SCORE[64]
_KINDS: dict[str, type[Family]] = {}  # by the name in a saved file


class Form(NamedTuple):
    """Of one parameter. Without a domain it may be anything, and is never extrapolated."""

    shape: tuple[int, ...]
    domain: Domain | None = None
    has_states: bool = True  # on its first axis
    is_symmetric: bool = False  # in its last two


class Scale(NamedTuple):
    """Where the training data lies, so that no step or floor depends on its units."""

    centre: Floats  # of each response
    spread: Floats
    terms: Standard  # the lags and covariates

    @staticmethod
    def of(X: Floats, n_terms: int) -> Scale:
        d = X.shape[1] - n_terms
        return Scale(*Numbers(X[:, :d], True, None).location(), Standard.of(X[:, d:]))


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("fastcrf.")


def _kind_of(cls: type) -> str:
    return cls.__name__ if _is_ours(cls) else f"Family:{cls.__name__}"


class Family(abc.ABC):
    """The distribution of one or more columns in each state. Subclass it to add your own.

    In every method X is a float array of shape (rows, columns), without the rows that have a
    missing value. Equal rows may have been merged, and their posteriors added. `params` maps names
    to arrays whose first axis is the state.

    Beside `log_density` and `estimate`, a subclass may define these:

    ``draw(self, states, rng, params)``
        An observation for each entry of `states`; for sampling and the mean of a forecast.
    ``cdf(self, X, params)``
        The (rows, states) probabilities of a value of at most X, for any real X; with several
        columns, (rows, states, columns). For residuals, plots and exact quantiles.
    ``n_parameters(self, params)``
        How many are free, if not all the numbers in `params`.

    Its attributes are saved with the model. Define the class before `fastcrf.load`.
    """

    _is_exact: ClassVar[bool] = True  # its update is a whole M-step, so never lowers the likelihood
    _takes_gaps: ClassVar[bool] = False  # it is given the rows that have any value
    _is_ordered: ClassVar[bool] = True
    _is_circular: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        _KINDS[_kind_of(cls)] = cls

    @abc.abstractmethod
    def log_density(self, X: Floats, params: Params) -> ArrayLike:
        """Compute the log density of each row in each state.

        Parameters
        ----------
        X : ndarray of shape (rows, columns)
        params : dict

        Returns
        -------
        ndarray of shape (rows, states)
        """

    @abc.abstractmethod
    def estimate(
        self, X: Floats, posteriors: Floats, params: Params | None, fixed: Collection[str]
    ) -> Mapping[str, ArrayLike]:
        """Find parameters that maximise, or at least raise, Σ posteriors · log_density.

        Parameters
        ----------
        X : ndarray of shape (rows, columns)
        posteriors : ndarray of shape (rows, states)
        params : dict or None
            The current values; None at the start.
        fixed : set of str
            The names that must keep their current values. They may be left out of the result.

        Returns
        -------
        dict
        """

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options().items())
        return f"{type(self).__name__}({options})"

    def _options(self) -> dict[str, Any]:
        return vars(self)

    # The rest is what a model asks of a family. Here it rests on the public methods. X holds the
    # responses, then the lags, then the covariates, and `weights` are posteriors as (states, rows).

    def _terms(self) -> tuple[int, tuple[Key, ...]]:
        """The number of lags, and the covariates."""
        return 0, ()

    def _shared(self) -> Collection[str]:
        return ()

    def _joint(self, d: int) -> Family | None:
        """What models d columns together; None if each column is modelled alone."""
        return self

    def _outside(self, x: Floats) -> tuple[Bools, str] | None:
        """Which values it cannot emit, and what they must be."""
        return None

    def _settled(self, X: Floats) -> Family:
        """With whatever option is left to the training data."""
        return self

    def _features(self, X: Floats) -> Floats:
        """The responses in a form in which states are round clusters."""
        return X

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        """(states, rows)."""
        found = self.log_density(read_only(X), _frozen(params))
        name = f"{type(self).__name__}.log_density(X)"
        return shaped(found, name, (len(X), k), -np.inf, _LARGEST).T

    def _start(self, X: Floats, weights: Floats, scale: Scale, rng: np.random.Generator) -> Params:
        return self._checked(self.estimate(read_only(X), weights.T.copy(), None, frozenset()))

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Any:
        """What `_update` needs. Those of two partitions are added with +."""
        return [(X, weights)]

    def _update(
        self, statistics: Any, params: Params, fixed: Collection[str], scale: Scale, least: float
    ) -> Params:
        """A state with less mass than `least` stays as it is."""
        X = np.concatenate([X for X, _ in statistics])
        posteriors = np.concatenate([weights.T for _, weights in statistics])
        is_idle = posteriors.sum(axis=0) <= least
        posteriors[:, is_idle] = least / len(X)  # never 0 / 0
        new = self._checked(self.estimate(X, posteriors, _frozen(params), frozenset(fixed)))
        needed = params.keys() - set(fixed)
        if not needed <= new.keys() <= params.keys() or any(
            new[name].shape != params[name].shape for name in needed
        ):
            shapes = {name: value.shape for name, value in params.items()}
            raise ValueError(f"{type(self).__name__}.estimate must keep to the shapes {shapes}")
        return new

    def _checked(self, found: Any) -> Params:
        name = f"{type(self).__name__}.estimate(...)"
        if not isinstance(found, Mapping) or not all(isinstance(key, str) for key in found):
            raise ValueError(f"{name} must return a dict of arrays by name, not {found!r:.60}")
        return {
            key: shaped(v, f"{name}[{key!r}]", as_floats(v, key).shape, -_LARGEST, _LARGEST)
            for key, v in found.items()
        }

    def _admit(self, params: Params, fixed: Collection[str], scale: Scale) -> Params:
        """Those that must change to be within the limits of a fit."""
        return {}

    def _peaks(self, params: Params, d: int) -> list[Peak]:
        """One for each of its d columns, if they are continuous."""
        return []

    def _is_floored(self, params: Params, fixed: Collection[str], scale: Scale) -> bool:
        return False

    def _curvatures(self, statistics: Any) -> list[Floats]:
        return []

    def _degeneracy(self, params: Params, fixed: Collection[str], scale: Scale) -> str | None:
        return None

    def _finished(self, params: Params) -> Params:
        """Those that are reported in another form than the fit keeps them in."""
        return {}

    def _draw(self, X: Floats, states: Any, params: Params, rng: np.random.Generator) -> Any:
        """Of X only the lags and covariates are read."""
        if not hasattr(self, "draw"):
            name = type(self).__name__
            raise NotImplementedError(f"to sample, give {name} draw(self, states, rng, params)")
        found = self.draw(states, rng, _frozen(params))
        return shaped(found, f"{type(self).__name__}.draw(...)", X.shape, -_LARGEST, _LARGEST)

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        """(states, rows): the probability that this response is at most its value in X."""
        name = type(self).__name__
        if not hasattr(self, "cdf"):
            raise NotImplementedError(f"for this, give {name} cdf(self, X, params)")
        with np.errstate(all="ignore"):  # X need not lie in its support
            found = self.cdf(read_only(X), _frozen(params))
        shape = len(X), k, X.shape[1]
        return shaped(found, f"{name}.cdf(X)", shape, -1e-9, 1 + 1e-9)[..., column].T

    def _means(self, X: Floats, params: Params, column: int) -> Any:
        """(states, rows or 1), for an angle as E exp(ix); None if it takes a simulation."""
        return None


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class BuiltIn(Family):
    """It knows the forms of its parameters, and estimates them from sums."""

    shared: Collection[str] = ()

    def __init_subclass__(cls) -> None:
        hooks = vars(cls).keys() & {"log_density", "estimate", "draw", "cdf"}
        if hooks and not _is_ours(cls):
            raise TypeError(f"only a direct subclass of Family may define {min(hooks)}")
        super().__init_subclass__()

    def __post_init__(self) -> None:
        shared = (self.shared,) if isinstance(self.shared, str) else self.shared
        if not isinstance(shared, Collection):
            raise ValueError(f"shared must be a list of parameter names, not {shared!r:.60}")
        names = list(self._forms(1, 1))
        if unknown := [name for name in shared if name not in names]:
            raise ValueError(f"shared names {unknown[0]!r}; the parameters are {names}")
        object.__setattr__(self, "shared", tuple(name for name in names if name in shared))

    @abc.abstractmethod
    def _forms(self, k: int, d: int) -> dict[str, Form]:
        """For k states, and d columns that are modelled together."""

    def _options(self) -> dict[str, Any]:
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}

    def _shared(self) -> Collection[str]:
        return self.shared

    def _with(self, **options: Any) -> Self:
        return dataclasses.replace(self, **options)

    def log_density(self, X: Floats, params: Params) -> Floats:
        """As for `Family`. X holds what is modelled together, then any lags and covariates."""
        k = len(next(iter(params.values())))
        return self._logs(X, params, k).T

    def estimate(
        self, X: Floats, posteriors: Floats, params: Params | None, fixed: Collection[str]
    ) -> Params:
        """As for `Family`, with X as in `log_density`. Without a closed form it takes one step."""
        lags, covariates = self._terms()
        scale, weights = Scale.of(X, lags + len(covariates)), np.ascontiguousarray(posteriors.T)
        if params is None:
            new = self._start(X, weights, scale, np.random.default_rng(0))
        else:
            statistics = self._statistics(X, weights, params, scale)
            new = params | self._update(statistics, params, fixed, scale, 0)
            new |= {name: params[name] for name in fixed}
        return new | self._admit(new, fixed, scale)

    def _ratio(self, name: str, top: Floats, bottom: Floats, old: Floats, least: float) -> Floats:
        """A weighted mean from its two sums, for each state or, if it is shared, for all."""
        if name in self._shared():
            top, bottom = top.sum(axis=0), bottom.sum(axis=0)
        return np.divide(top, bottom, out=old.copy(), where=bottom > least)


@functools.cache
def special() -> Any:
    """SciPy's special functions, which `import fastcrf` must not load."""
    import scipy.special

    return scipy.special


def _frozen(params: Params) -> Params:
    return {name: read_only(value) for name, value in params.items()}


def _spelled(family: Family) -> list[Any]:
    options = family._options()
    arrays = [name for name, value in options.items() if isinstance(value, np.ndarray)]
    return [_kind_of(type(family)), options, arrays]


def _from_spelling(spelled: list[Any]) -> Family:
    kind, options, arrays = spelled
    if kind not in _KINDS:
        raise ValueError(f"it has the emissions {kind!r}; define that class first, or upgrade")
    if issubclass(cls := _KINDS[kind], BuiltIn):
        return cls(**options)
    family = object.__new__(cls)
    vars(family).update(options, **{name: np.array(options[name]) for name in arrays})
    return family


spell_out("family", Family, _spelled, _from_spelling)
