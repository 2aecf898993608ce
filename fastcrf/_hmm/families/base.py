"""`Family`: the distribution of some columns in each state, and its place in a model."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._base.registration import Registration
from fastcrf._core.arrays import as_floats, read_only
from fastcrf._core.limits import MAX_SCORE
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.clusters import Hints, memberships
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.record import Block, location
from fastcrf._hmm.parameters import Param, Params, Slot, shaped
from fastcrf._hmm.regression import NO_TERMS, Standard
from fastcrf._kernels.hmm.updates import Update

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

LEAST_SPREAD = 1e-3  # of a column's own: the default floor of a state's standard deviation
_LARGEST = MAX_SCORE[64]

Tables = tuple[Any, ...]  # a compiled family's parameters, in the form that its kernel takes
Masks = Mapping[str, Any]  # for each parameter, which entries are learned


class Scale(NamedTuple):
    """Where a block's training data lies, so that no step or floor depends on its units."""

    centre: Floats  # of each response; for a cohort, in a row for each series
    spread: Floats
    terms: Standard  # of the lags and covariates

    @staticmethod
    def of(X: Floats, n_terms: int) -> Scale:
        d = X.shape[-1] - n_terms
        return Scale(*location(X[..., :d]), Standard.of(X[..., d:]))

    def standardised(self, responses: Floats) -> Floats:
        return (responses - self.centre[..., None, :]) / self.spread[..., None, :]


UNITLESS = Scale(np.zeros(1), np.ones(1), NO_TERMS)  # of symbols and counts


class MStepSettings(NamedTuple):
    """What an M-step needs to know of its fit."""

    free: Any  # a mask of the entries of θ that are learned
    least: float  # the mass below which a state keeps its parameters
    smoothing: float  # what a count of a move or a symbol gains by default


NO_FIT = MStepSettings(None, 0, 0)  # for an update that serves only to make its kernel's tables


class Peak(NamedTuple):
    """Where the densities of one continuous column are highest. The arrays are (states, mixes)."""

    centres: Floats | None  # None for a regression, whose centre moves from row to row
    deviations: Floats  # of a normal density that is about as high
    floor: Floats | float  # the least deviation that a fit allows by default
    weights: Floats | float = 1.0


class Factor(NamedTuple):
    """A family on columns that it models together. Given the state, factors are independent."""

    family: Family
    columns: tuple[Key, ...]
    covariates: tuple[Key, ...]
    k: int
    slots: dict[str, Slot]  # by the family's own names
    copy: int = 0  # which copy of each slot is its own
    is_alone: bool = True  # whether it is the model's only factor

    @property
    def lags(self) -> int:
        return self.family._terms()[0]

    @property
    def n_terms(self) -> int:
        return self.family._terms()[0] * len(self.columns) + len(self.covariates)

    @property
    def n_lagged(self) -> int:
        """How many columns of its block hold earlier values: all those of lag 1, and so on."""
        return self.lags * len(self.columns)

    @property
    def first(self) -> int:
        """Where the parameters of its part begin in θ."""
        return min(slot.first for slot in self.slots.values())

    def params(self, theta: NDArray[Any]) -> Params:
        """Return its parameters, by the family's own names."""
        return {name: slot.view(theta, self.copy) for name, slot in self.slots.items()}

    def tie(self, thetas: Floats, scale: Scale) -> None:
        """Give the states of some starts their mean shared slopes, turned about the centres."""
        if (slot := self.slots.get("coef")) is not None and (
            terms := list(slot.param.shared_terms)
        ):
            coef = slot.stored(thetas, self.copy)
            common = coef[..., terms].mean(axis=thetas.ndim - 1, keepdims=True)
            coef[..., 0] += (coef[..., terms] - common) @ np.append(0, scale.terms.centre)[terms]
            coef[..., terms] = common

    def hidden_params(self, theta: Floats, k: int | None = None) -> Params:
        """Return its parameters for the hidden states that it tells apart, or for k of them."""
        params = self.params(theta)
        if self.family._memory:
            params = self.family._in_hidden_states(params)
        if k is None or (count := k // self.k ** (1 + self.family._memory)) == 1:
            return params
        return {name: value.repeat(count, axis=0) for name, value in params.items()}

    def write(self, theta: Floats, params: Mapping[str, Floats]) -> None:
        """Put some of its parameters into θ. If one is shared, the first state's counts.

        Where θ has a row for each of several models, their states are stacked in `params`.
        """
        for name, value in params.items():
            slot = self.slots[name]
            stored = slot.stored(theta, self.copy)
            if slot.shared:
                value = value[:: len(value) // (theta.size // theta.shape[-1])]
            stored[...] = value.reshape(stored.shape)

    def fixed(self, free: Bools) -> frozenset[str]:
        """Return the names of its parameters that are not learned."""
        return frozenset(name for name, slot in self.slots.items() if not free[slot.span].any())

    def tables(self, theta: Floats, scale: Scale | None) -> Tables:
        """Return its parameters as its kernel takes them; nothing, if it has no kernel."""
        return self.family._tables(self, theta, scale) if self.family._is_compiled else ()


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

    Its attributes are saved with the model. Define the class before `fastcrf.load`. On Dask, its
    rows and posteriors travel to the client at each step.
    """

    _is_built_in: ClassVar[bool] = False
    _is_compiled: ClassVar[bool] = False  # a `_kernel` replaces its `_logs` and `_statistics`
    _is_exact: ClassVar[bool] = True  # its update is a whole M-step, so never lowers the likelihood
    _is_joint: ClassVar[bool] = True  # it models several columns together, and not each alone
    _takes_gaps: ClassVar[bool] = False  # it is given the rows that have any value
    _merges_rows: ClassVar[bool] = True  # it may be given equal rows as one
    _shows_width: ClassVar[bool] = True  # its parameters tell how many columns it has
    _is_linear: ClassVar[bool] = True  # a regression gives its mean, and not a log or a logit
    _fits_cohorts: ClassVar[bool] = False  # its scale, starts and kernel take many series at once
    _memory = 0  # on how many earlier states its density depends
    _is_ordered: ClassVar[bool] = True
    _is_circular: ClassVar[bool] = False
    _kinds: ClassVar[dict[str, type[Family]]] = {}  # every family, by its name in a saved file
    _kind: ClassVar[str]
    _registration: ClassVar[Registration]

    def __init_subclass__(cls, *, built_in: bool = False) -> None:
        hooks = vars(cls).keys() & {"log_density", "estimate", "draw", "cdf"}
        if hooks and cls._is_built_in and not built_in:
            raise TypeError(f"only a direct subclass of Family may define {min(hooks)}")
        cls._kind = cls.__name__ if built_in else f"Family:{cls.__name__}"
        if built_in or cls.log_density is not Family.log_density:  # or else it cannot be made
            cls._registration = Registration(cls, cls._kind)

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

    # The rest is what a model asks of a family; by default it rests on the public methods. X holds
    # the responses, then the lags, then the covariates. `weights` are posteriors as (states, rows).

    # Its columns and parameters.

    @property
    def _layouts(self) -> dict[Any, Any]:
        """What models have worked out from it; nothing is kept of a family that may change."""
        return {}

    def _terms(self) -> tuple[int, tuple[Key, ...]]:
        """Return the number of lags, and the covariates."""
        return 0, ()

    def _in_hidden_states(self, params: Params) -> Params:
        """Return the parameters of a family with `_memory` for each run of states."""
        return params

    def _regressors(self, X: Floats) -> Floats:
        """Return the terms that have slopes."""
        return X[:, 1:]

    def _unpenalised(self, covariates: tuple[Key, ...]) -> tuple[Key, ...]:
        """Return those of its covariates that must not be collinear."""
        return covariates

    def _term_names(self) -> list[Any]:
        return []

    def _check_mask(self, name: str, mask: Bools) -> str | None:
        """Say why just these entries of a parameter cannot be fixed, if they cannot."""
        return None if self._is_built_in else "a family of your own is told only of whole ones"

    def _penalty(self, params: Params) -> float:
        """Return what a fit subtracts from the log-likelihood."""
        return 0.0

    def _for_columns(self, d: int) -> Family:
        """Return the family that does its work on d columns."""
        return self

    def _params(self, k: int, d: int) -> dict[str, Param]:
        """Declare its parameters, for k states and d columns. A user's family shows them later."""
        return {}

    def _outside(self, x: NDArray[Any]) -> tuple[Bools, str] | None:
        """Return which values it cannot emit, and what they must be."""
        return None

    def _scale(self, block: Block, n_terms: int) -> Scale:
        """Measure its training data."""
        return Scale.of(block.present_rows()[1], n_terms)

    def _settled(self, block: Block) -> Family:
        """Return it with any option that is left to the training data."""
        return self

    # Its densities.

    def _kernel(self, engine: Engine, block: Block) -> Callable[..., Engine.Emissions]:
        """Return what makes a compiled family's kernel on this block, from its tables."""
        raise NotImplementedError

    def _tables(self, factor: Factor, theta: Floats, scale: Scale | None) -> Tables:
        """Return a compiled family's parameters as its kernel takes them."""
        update = self._update(factor, scale, NO_FIT)
        update.load(theta)
        return update.tables

    def _prediction_tables(self, tables: Tables) -> Tables:
        """Return its tables as they serve for new data."""
        return tables

    def _stream_input(self, engine: Engine, tables: Tables, d: int) -> StreamInput | None:
        """Return a stream's short cut past the reader, if it has one."""
        return None

    def _work(self, d: int) -> int:
        """Return about how many multiply-adds its kernel takes for a position and a state."""
        return 1

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        """Return the log densities as (states, rows)."""
        found = self.log_density(read_only(X), _frozen(params))
        return shaped(found, f"{self._title}.log_density(X)", (len(X), k), -np.inf, _LARGEST).T

    # Its starts.

    def _features(self, X: Floats) -> Floats:
        """Return the responses in a form in which states are round clusters."""
        return X

    def _start_alone(self, block: Block, scale: Scale, hints: Hints) -> Params | None:
        """Draw one start in a way of its own, as the model's only factor; or else return None."""
        return None

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        """Return parameters under which each group of rows is likely in its state.

        `groups` has a row for each start, and the result stacks the states of all the starts. A
        user's family is asked for one start at a time.
        """
        posteriors = memberships(groups, hints.k).T.copy()
        return self._checked(self.estimate(read_only(X), posteriors, None, frozenset()))

    # Its M-step.

    def _update(self, factor: Factor, scale: Scale | None, fitting: MStepSettings) -> Update:
        """Return its M-step. A compiled family's also makes its tables, with or without a fit."""
        assert scale is not None
        return NumPyUpdate(factor, scale, fitting)

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Any:
        """Return what the M-step needs. The statistics of two partitions are added with +."""
        return [(X, weights)]

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        """Return better parameters. A state with less mass than `least` stays as it is."""
        fixed = [name for name, mask in free.items() if not mask.any()]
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
            raise ValueError(f"{self._title}.estimate must keep to the shapes {shapes}")
        return new

    def _checked(self, found: Any) -> Params:
        name = f"{self._title}.estimate(...)"
        if not isinstance(found, Mapping) or not all(isinstance(key, str) for key in found):
            raise ValueError(f"{name} must return a dict of arrays by name, not {found!r:.60}")
        return {
            key: shaped(v, f"{name}[{key!r}]", as_floats(v, key).shape, -_LARGEST, _LARGEST)
            for key, v in found.items()
        }

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        """Return where a fit keeps parameters, if not anywhere in their domains."""
        return {}

    def _clipped(self, params: Params, scale: Scale) -> Params:
        """Return the parameters that have limits, within those."""
        limits = self._limits(params, scale).items()
        return {n: np.minimum(np.maximum(params[n], a), b) for n, (a, b) in limits if n in params}

    def _curvatures(self, statistics: Any) -> list[Floats]:
        """Return the second derivatives on which the Newton steps of a regression rest."""
        return []

    def _units(self, given: Params, scale: Scale) -> Params:
        """Return a typical size of the last entries of each parameter that may be any number.

        `given` has NaN for what the starts draw.
        """
        return {}

    # A finished fit.

    def _peaks(self, params: Params, scale: Scale) -> list[Peak]:
        """Return a peak for each of its columns, if they are continuous."""
        return []

    def _warning(self, params: Params, fixed: Collection[str], scale: Scale) -> str | None:
        """Say what is degenerate about fitted parameters, other than a spread at its floor."""
        return None

    def _finished(self, params: Params) -> Params:
        """Return the parameters that are reported in another form than the fit keeps them in."""
        return {}

    def _draw(self, X: Floats, states: Ints, params: Params, rng: np.random.Generator) -> Any:
        """Draw responses in these states. Of X, only the lags and covariates are read."""
        if not hasattr(self, "draw"):
            raise NotImplementedError(
                f"to sample, give {self._title} draw(self, states, rng, params)"
            )
        found = self.draw(states, rng, _frozen(params))
        return shaped(found, f"{self._title}.draw(...)", X.shape, -_LARGEST, _LARGEST)

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        """Return the (states, rows) probabilities that a response is at most its value in X."""
        if not hasattr(self, "cdf"):
            raise NotImplementedError(f"for this, give {self._title} cdf(self, X, params)")
        with np.errstate(all="ignore"):  # X need not lie in its support
            found = self.cdf(read_only(X), _frozen(params))
        shape = len(X), k, X.shape[1]
        return shaped(found, f"{self._title}.cdf(X)", shape, -1e-9, 1 + 1e-9)[..., column].T

    def _means(self, X: Floats, params: Params, column: int) -> Any:
        """Return a response's (states, rows or 1) means; None if they take a simulation.

        The mean of an angle is E exp(ix).
        """
        return None

    @property
    def _title(self) -> str:
        return type(self).__name__


def all_free(params: Params) -> Masks:
    return {name: np.ones(value.shape, bool) for name, value in params.items()}


def _frozen(params: Params) -> Params:
    return {name: read_only(value) for name, value in params.items()}


class NumPyUpdate(Update):
    """The M-step of a family that takes it in NumPy."""

    def __init__(self, factor: Factor, scale: Scale, fitting: MStepSettings) -> None:
        super().__init__(None, 0)
        self._factor, self._family, self._scale = factor, factor.family, scale
        self.met_floor = True  # NumPy families do not say when they meet one, so the fit looks
        self._free, self._least = factor.params(fitting.free), fitting.least
        self._learned = [name for name, mask in self._free.items() if mask.any()]

    def _write(self, theta: Floats, found: Params, old: Params) -> None:
        names = [name for name in self._learned if name in found]
        self._factor.write(theta, {n: np.where(self._free[n], found[n], old[n]) for n in names})

    def clip_and_log_prior(self, theta: Floats) -> float:
        params = self._factor.params(theta)
        self._write(theta, self._family._clipped(params, self._scale), params)
        return -self._family._penalty(params)

    def maximise(self, new: Floats, old: Floats, counts: Any) -> None:
        if self._learned:
            params = self._factor.params(old)
            found = self._family._maximise(counts, params, self._free, self._scale, self._least)
            self._write(new, found, params)
            self.clip_and_log_prior(new)

    def curvatures(self, counts: Any) -> list[Floats]:
        return self._family._curvatures(counts)


class StreamInput(NamedTuple):
    """A kernel on a buffer of its own, and what turns an observation into a position there."""

    emissions: Engine.Emissions
    position: Callable[[Any], int | None]  # None for anything unusual, which is then read in full
