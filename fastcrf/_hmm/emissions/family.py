"""What an emission family provides, and the pieces that families share."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._base.archive import to_json
from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_VALUE, whole_number
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Key, Roles
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.emissions.responses import Response
from fastcrf._hmm.starts import Hints
from fastcrf._kernels.hmm.checks import are_within, worst_total
from fastcrf._kernels.hmm.extrapolation import Kind
from fastcrf._kernels.hmm.m_step import dirichlet_mode

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

UNSEEN_RULES = "rare", "missing", "impossible", "error"  # for a symbol that no state emits
RARE = 1e-10  # the probability of such a symbol: below that of one seen once in any corpus
LEAST_SPREAD = 1e-3  # of a column's own: the default floor of a state's standard deviation
_SMOOTHING = 1e-3
_PLAIN = frozenset([float, int, np.float64, np.int64, np.int32])


class Listener(NamedTuple):
    """A kernel on data of its own, and what turns an observation into a position in that data."""

    emissions: Engine.Emissions
    position: Callable[[Any], int | None]  # None for anything unusual, which is then read in full


class Peak(NamedTuple):
    """Where the densities of one continuous column are highest. The arrays are (states, mixes)."""

    centres: Floats | None  # None for a regression, whose centre moves from row to row
    deviations: Floats  # of a normal density that is about as high
    weights: Floats | float = 1.0
    column: int = 0  # among the data's `values`
    relative_floor: float = LEAST_SPREAD  # the default least deviation, over the column's spread


@dataclass(frozen=True)
class Family(abc.ABC):
    """The shape of a model's emissions: all that using it needs, beside its parameters."""

    saved_keys: ClassVar[tuple[str, ...]]  # what a saved model calls the fields, in their order
    distributions: ClassVar[tuple[str, ...]] = ()  # the parameters whose rows sum to 1
    reads_columns: ClassVar[bool] = False  # it picks its own from a table
    counts_in_kernel: ClassVar[bool] = True  # else `MStep.update` gets what `statistics` gives

    @abc.abstractmethod
    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        """A private, valid copy of one parameter, in its proper shape."""

    @abc.abstractmethod
    def adapt(self, data: Any, X: Sequences) -> Any:
        """Check that the data suits this model, and put it in the model's terms."""

    @abc.abstractmethod
    def prepare(self, params: Params, predicting: bool) -> Any:
        """The parameters as `kernels` takes them. `predicting` is as in `HiddenChain`."""

    @abc.abstractmethod
    def kernels(self, engine: Engine, prepared: Any, data: Any) -> Callable[[], Engine.Emissions]:
        """What makes a kernel for each thread."""

    @abc.abstractmethod
    def sample(self, params: Params, states: Ints, rng: np.random.Generator) -> NDArray[Any]:
        """An observation for each state."""

    @abc.abstractmethod
    def keys(self, roles: Roles) -> list[Key]:
        """Of the columns that it emits."""

    @abc.abstractmethod
    def responses(self, params: Params, data: Any, roles: Roles) -> list[Response]:
        """One for each of those. `data` may be what `future` gave."""

    def saved(self) -> dict[str, Any]:
        named = zip(self.saved_keys, fields(self), strict=False)
        return {key: to_json(getattr(self, field.name)) for key, field in named}

    # A family that counts in Python.

    def needs_posteriors(self, data: Any) -> bool:
        """Whether `statistics` takes the posteriors, or else what the kernel counted."""
        return not self.counts_in_kernel

    def statistics(self, prepared: Any, data: Any, counts: Floats) -> Any:
        return counts

    def trial_work(self, data: Any) -> int | None:
        """What it adds to `work` for a position; None if it is too slow to try many starts."""
        return 0 if self.counts_in_kernel else None

    # A family with covariates or lags.

    @property
    def covariates(self) -> list[Key]:
        return []

    def future(self, past: Any, covariates: Mapping[Key, Floats], n: int) -> Any:
        """Data for n rows that follow the last of `past`."""
        return None

    def opening(self, params: Params, covariates: Mapping[Key, Floats], states: Ints) -> Any:
        """Data for a sequence that is to be drawn in these states, and has no past."""
        return None

    def continued(self, data: Any, before: Floats | None) -> tuple[Any, Floats | None]:
        """A stream's next row with its lags, and what the row after it will need as `before`."""
        return data, None

    def simulate(self, params: Params, future: Any, paths: Ints, rng: np.random.Generator) -> Any:
        """Observations of shape (paths, steps, columns)."""
        return self.sample(params, paths.ravel(), rng).reshape(*paths.shape, -1)

    def sample_columns(
        self, params: Params, future: Any, states: Ints, rng: np.random.Generator, roles: Roles
    ) -> dict[Key, NDArray[Any]]:
        keys = self.keys(roles)
        drawn = self.sample(params, states, rng).reshape(len(states), len(keys))
        return dict(zip(keys, drawn.T, strict=True))

    # Continuous columns, whose densities have no upper limit; see resolution.py.

    def peaks(self, params: Params) -> list[Peak]:
        return []

    # Symbols.

    @property
    def alphabet(self) -> Sequence[Any] | None:
        """Its symbols, if it emits one column of them and nothing else."""
        return None

    def with_unseen(self, data: Any, params: Params, X: Sequences, rule: str) -> Any:
        """The data, with the symbols that no state emits treated by one of `UNSEEN_RULES`.

        The rule "rare" does not read the parameters.
        """
        return data

    def listener(self, engine: Engine, prepared: Any) -> Listener | None:
        """A stream's short cut past `adapt`, if the family has one."""
        return None

    # The parameters.

    def has_states(self, name: str, value: Floats, k: int) -> bool:
        """Whether its first axis is the state."""
        return value.shape[:1] == (k,)

    def is_shared(self, name: str) -> bool:
        return False

    def is_symmetric(self, name: str) -> bool:
        return False

    def limits(self, name: str) -> tuple[float, float]:
        """Roughly: whether it is a probability, a size, or any number."""
        return -math.inf, math.inf

    def axis_names(self, name: str, roles: Roles) -> list[Any]:
        """For as many axes after the state's as have any, the names along them."""
        return []

    def n_constraints(self, params: Params) -> int:
        """How many fewer numbers are free than their shapes say."""
        return 0

    def finished(self, params: Params) -> Params:
        """In the form in which a fit reports them."""
        return params

    def work(self) -> int:
        """Multiply-adds for each position and state."""
        return 1

    def size(self) -> int:
        """About how many parameters a state has."""
        return self.work() // 4


@dataclass(frozen=True)
class NumericFamily(Family):
    d: int
    columns: list[str] | None
    saved_keys: ClassVar[tuple[str, ...]] = ("d", "columns")

    def __post_init__(self) -> None:
        whole_number(self.d, "the number of columns", int(self.counts_in_kernel))

    def adapt(self, data: Numbers, X: Sequences) -> Numbers:
        if not len(data.values):
            return Numbers(np.zeros((0, self.d)), False, None)
        if data.columns and self.columns and data.columns != self.columns:
            raise ValueError(
                f"{X.name} has columns {data.columns}, but the model has {self.columns}, "
                "in that order"
            )
        if data.values.shape[1] != self.d:
            raise ValueError(
                f"{X.name} has {data.values.shape[1]} column(s), but the model has {self.d}"
            )
        return data

    def keys(self, roles: Roles) -> list[Key]:
        return [*(self.columns or roles.others(self.d or 1))]

    def columns_of(self, data: Numbers | None, roles: Roles) -> list[tuple[Key, Floats]]:
        values = np.zeros((0, self.d or 1)) if data is None else data.values
        keys = self.keys(roles) if self.d else roles.others(values.shape[1])
        return list(zip(keys, values.T, strict=True))

    def work(self) -> int:
        return 8 * self.d


class Domain(NamedTuple):
    """Where a parameter may lie, so that a fit can extrapolate it. `Kind` lists the forms."""

    kind: Kind
    low: float = 0
    high: float = MAX_VALUE
    units: Floats | None = None  # for REAL, a typical size of each column


PROBABILITIES = Domain(Kind.ROWS)


class MStep(abc.ABC):
    """A family's part in one fit: its priors, its starts and its M-step."""

    is_exact = True  # else `update` only steps uphill, and may step too far

    @abc.abstractmethod
    def start(self, given: Params, hints: Hints) -> Params:
        """Starting values; those in `given` will replace their namesakes."""

    @abc.abstractmethod
    def update(self, counts: Floats, old: Params, free: Collection[str], least: float) -> Params:
        """The M-step for the `free` parameters. A state with less mass than `least` stays as is."""

    @abc.abstractmethod
    def profiles(self, params: Params) -> Floats:
        """A row for each state, free of units, such that states with equal rows emit alike."""

    def admit(self, params: Params, free: Collection[str]) -> Params:
        """The nearest start, or guess, that the M-step could have given."""
        return params

    def domains(self, start: Params) -> dict[str, Domain] | None:
        """Of each parameter, for a run from this start. Without them, EM takes plain steps."""
        return None

    def compiled(self, engine: Engine, free: Collection[str]) -> Engine.Update | None:
        """`admit` and `update` as a kernel, on the parameters in the order of `domains`.

        A family needs none; it only spares small fits the time of Python.
        """
        return None

    def log_prior(self, params: Params) -> float:
        return 0.0

    def curvatures(self, counts: Any) -> list[Floats]:
        """The second derivatives on which the Newton steps of its regressions rest."""
        return []

    def is_floored(self, params: Params, free: Collection[str]) -> bool:
        """Whether the spread of some state has fallen to its default floor."""
        return False

    def warning(self, params: Params, free: Collection[str]) -> str | None:
        """What else is degenerate about a finished fit."""
        return None


def label_smoothing(observed: Observed) -> float:
    """What a labelled fit adds to each count, so that what it never saw stays possible."""
    return 0 if observed.allowed is None else _SMOOTHING


def row_writer(
    row: Floats, low: float, high: float, written: Callable[[], bool] | None = None
) -> Callable[[Any], int | None]:
    """For a `Listener`: it copies plain numbers in this range to `row`, and may ask `written`."""
    d = len(row)

    def position(x: Any) -> int | None:
        if type(x) is np.ndarray:
            x = x.tolist()
        values = x if type(x) is list or type(x) is tuple else [x] * (d if x is None else 1)
        if len(values) != d:
            return None
        for i, value in enumerate(values):
            if value is not None and (type(value) not in _PLAIN or value < low or value > high):
                return None
            row[i] = value  # None becomes NaN
        return 0 if written is None or written() else None

    return position


def shaped(value: ArrayLike, name: str, shape: tuple[int, ...], low: float, high: float) -> Floats:
    """A private array of this shape, whose trailing axes of length 1 may have been left out."""
    array = as_floats(value, name).copy()
    if array.shape + (1,) * (len(shape) - array.ndim) != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not are_within(array.ravel(), low, high):
        place = np.argwhere(~((array >= low) & (array <= high)))[0].tolist()
        found = array[tuple(place)]
        raise ValueError(f"{name}{place or ''} is {found}, outside {low:g} to {high:g}")
    return array.reshape(shape)


def prior(
    value: ArrayLike, name: str, shape: tuple[int, ...], low: float = 0, high: float = MAX_VALUE
) -> Floats:
    """A prior that broadcasts to this shape. It stays as small as it came."""
    if isinstance(value, (float, int)) and low <= value <= high:
        return np.array(float(value))
    own = as_floats(value, name).shape
    if own + (1,) * (len(shape) - len(own)) == shape:
        own = shape
    if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(own[::-1], shape[::-1])):  # noqa: B905
        raise ValueError(f"{name} must be a number or broadcast to shape {shape}, not {own}")
    return shaped(value, name, own, low, high)


def distribution(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    """Rows of probabilities. Those that are a little off, as from printing, are normalised."""
    array = shaped(value, name, shape, 0, 1 + 1e-9)
    if array.size and worst_total(array.reshape(-1, shape[-1])) <= 1e-10:
        return array
    totals = array.sum(axis=-1, keepdims=True)
    errors = abs(totals - 1)
    if errors.max() > 1e-3:
        row = f"[{errors.argmax()}]" if array.ndim > 1 else ""
        raise ValueError(f"{name}{row} sums to {totals.flat[errors.argmax()]:g}, not 1")
    return array / totals


class Dirichlet:
    """A prior on rows of probabilities: the density is Π p^(concentration − 1)."""

    def __init__(self, value: ArrayLike, name: str, shape: tuple[int, ...]) -> None:
        self._shape, self._extra = shape, None
        if isinstance(value, (float, int)) and value == 1:
            return
        if np.count_nonzero(extra := prior(value, name, shape) - 1):
            self._extra = np.atleast_2d(np.broadcast_to(extra, shape))

    @property
    def is_flat(self) -> bool:
        return self._extra is None

    @staticmethod
    def stacked_extras(priors: list[Dirichlet]) -> Floats | None:
        """Every concentration less 1, in one vector; None if all are 0."""
        if all(prior.is_flat for prior in priors):
            return None
        extras = [np.zeros(p._shape) if p._extra is None else p._extra for p in priors]
        return np.concatenate(extras, axis=None)

    def mode(self, counts: Floats, old: Floats, least: float) -> Floats:
        """The most probable rows. Zeros stay, and so does a row with no mass."""
        return dirichlet_mode(counts, old, self._extra, least, keep_zeros=True, columns=False)

    def transposed_mode(self, counts: Floats, old: Floats, least: float) -> Floats:
        """The same from transposed counts, but the prior may fill in a zero."""
        extra = None if self._extra is None else self._extra.T
        return dirichlet_mode(counts, old.T, extra, least, keep_zeros=False, columns=True).T

    def log_density(self, value: Floats) -> float:
        if self._extra is None:
            return 0.0
        return float((self._extra * np.log(np.where(value > 0, value, 1))).sum())


def draw_from_rows(table: Floats, rows: Ints, rng: np.random.Generator) -> Ints:
    """For each entry of `rows`, a column drawn with the probabilities in that row of the table."""
    drawn, order = np.empty(len(rows), np.int64), np.argsort(rows, kind="stable")
    ends = np.cumsum(np.bincount(rows, minlength=len(table)))
    for shares, where in zip(table, np.split(order, ends[:-1]), strict=True):
        drawn[where] = rng.choice(len(shares), len(where), p=shares)
    return drawn
