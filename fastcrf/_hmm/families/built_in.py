"""What the built-in families share: declared parameters, and helpers for their kernels."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.archive import to_json
from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_OBSERVATION, MAX_VALUE, whole_number
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm import logits
from fastcrf._hmm.clusters import STYLES, Hints
from fastcrf._hmm.data.columns import Key, as_key, as_keys
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import NO_FIT, Factor, Family, MStepSettings, Scale
from fastcrf._hmm.parameters import Domain, Param, Params, laid_out, pseudo_counts, shaped
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import DirichletUpdate

MOST_LAGS = 1000
_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.int64, np.int32])


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BuiltIn(Family, built_in=True):
    """A family that declares its parameters, and estimates them from sums."""

    shared: Collection[str] = ()

    _is_built_in = True

    def __post_init__(self) -> None:
        shared = (self.shared,) if isinstance(self.shared, str) else self.shared
        if not isinstance(shared, Collection):
            raise ValueError(f"shared must be a list of parameter names, not {shared!r:.60}")
        self._set("shared", shared)
        names = self._parameter_names() if len(shared) else []
        if unknown := [name for name in shared if name not in names]:
            raise ValueError(f"shared names {unknown[0]!r}; the parameters are {names}")
        self._set("shared", tuple(name for name in names if name in shared))
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray | list):  # the user may change theirs after the fit
                self._set(name, copy.deepcopy(value))

    def _parameter_names(self) -> list[str]:
        names, (lags, covariates) = list(self._params(1, 1)), self._terms()
        if not (lags or covariates):
            return names
        groups = ["lags"] * bool(lags) + ["covariates"] * bool(vars(self)["covariates"])
        return ["coef", *names[1:], *groups]

    @property
    def _ridge(self) -> float:
        return vars(self).get("penalty", 0.0)

    def _term_names(self) -> list[Any]:
        """Name the places in `coef`. A pair stands for a lag of one of several columns."""
        lags = [f"lag {i + 1}" for i in range(self._terms()[0])]
        return ["intercept", *lags, *vars(self).get("covariates", ())]

    @functools.cached_property
    def _shared_terms(self) -> tuple[int, ...]:
        """The places in `coef` of the slopes that all states have in common."""
        if "coef" in self.shared or not {"lags", "covariates"} & set(self.shared):
            return ()
        size = len(self._term_names())
        middle = size - len(vars(self)["covariates"])
        groups = {"lags": range(1, middle), "covariates": range(middle, size)}
        return tuple(i for name, own in groups.items() if name in self.shared for i in own)

    def _penalty(self, params: Params) -> float:
        if not self._ridge:
            return 0.0
        squares = np.square(params["coef"][: 1 if "coef" in self.shared else None, ..., 1:])
        squares[1:, ..., [i - 1 for i in self._shared_terms]] = 0
        return self._ridge * float(squares.sum())

    def _set(self, name: str, value: Any) -> None:
        """Replace an option by its checked form."""
        object.__setattr__(self, name, value)

    def _options(self) -> dict[str, Any]:
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {f.name: v for f, v in values.items() if isinstance(v, np.ndarray) or v != f.default}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BuiltIn) or type(other) is not type(self):
            return False
        ours, theirs = self._options(), other._options()
        return ours.keys() == theirs.keys() and all(
            to_json(ours[name]) == to_json(theirs[name]) for name in ours
        )

    def __hash__(self) -> int:
        return hash((type(self), self.shared))

    @functools.cached_property
    def _layouts(self) -> dict[Any, Any]:
        """What models have worked out from it. It cannot change, and may serve many small fits."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _param(self, name: str, domain: Domain, *axes: tuple[str, int]) -> dict[str, Param]:
        """Declare a parameter, from the meaning and length of each axis."""
        meanings, shape = zip(*axes, strict=True)
        terms = self._shared_terms if name == "coef" else ()
        return {name: Param(shape, meanings, domain, name in self.shared, False, terms)}

    def _ratio(self, name: str, top: Floats, bottom: Floats, old: Floats, least: float) -> Floats:
        """Return a weighted mean from its two sums, for each state or, if it is shared, for all."""
        if name in self.shared:
            top, bottom = top.sum(axis=0), bottom.sum(axis=0)
        return np.divide(top, bottom, out=old.copy(), where=bottom > least)

    # The public methods, as a model of this family alone would compute them.

    def log_density(self, X: Floats, params: Params) -> Floats:
        """As for `Family`. X holds what is modelled together, then any lags and covariates."""
        X, factor, theta = self._alone(X, params)
        if not factor.family._is_compiled:
            return factor.family._logs(X, factor.params(theta), factor.k).T
        out = np.empty((len(X), factor.k))
        engine_for(64, factor.k).Decoder(_kernel_on(X, factor, theta, None)).scores(0, out)
        return out

    def estimate(
        self, X: Floats, posteriors: Floats, params: Params | None, fixed: Collection[str]
    ) -> Params:
        """As for `Family`, with X as in `log_density`. Without a closed form it takes one step."""
        posteriors = as_floats(posteriors, "posteriors")
        k = max(posteriors.shape[-1], 1) if posteriors.ndim else 1
        X, factor, old = self._alone(X, params, k)
        posteriors = shaped(posteriors, "posteriors", (len(X), k), 0, MAX_VALUE)
        family, scale, free = factor.family, Scale.of(X, factor.n_terms), np.ones(len(old), bool)
        if factor.n_terms:
            scale = family._scale(Block(X), factor.n_terms)
            logits.hold(factor.slots.values(), old, free)
        if params is None:
            groups, rng = posteriors.argmax(axis=1), np.random.default_rng(0)
            hints = Hints(k, np.arange(len(X)), groups, rng, STYLES[:1])
            factor.write(old, family._start(X, groups[None], scale, hints))
        for name in fixed:
            free[factor.slots[name].span] = False
        update, new = family._update(factor, scale, MStepSettings(free, 0, 0)), old.copy()
        if family._is_compiled:
            kernel = _kernel_on(X, factor, old, scale)
            counts = engine_for(64, k).emission_counts(kernel, posteriors)
        else:
            counts = family._statistics(X, posteriors.T, factor.params(old), scale)
        update.maximise(new, old, counts)
        return {name: slot.read(new) for name, slot in factor.slots.items()}

    def _alone(
        self, X: Floats, params: Params | None, k: int | None = None
    ) -> tuple[Floats, Factor, Floats]:
        """Check a public method's arguments. Return X, this family as its only factor, and θ."""
        X, (lags, covariates) = as_floats(X, "X"), self._terms()
        if X.ndim != 2 or not len(X) or (d := X.shape[1] - lags - len(covariates)) < 1:
            raise ValueError(f"X must have rows of responses, lags and covariates, not {X.shape}")
        family = self._for_columns(d)
        if family._memory:
            raise ValueError("with mean_adjusted, a density depends on the earlier states too")
        if d > 1 and not family._is_joint:
            raise ValueError(f"X must have one column of responses, not {d}")
        shaped(X, "X", X.shape, -MAX_OBSERVATION, MAX_OBSERVATION)
        if (outside := family._outside(X[:, :d])) is not None and outside[0].any():
            row, column = np.argwhere(outside[0])[0]
            raise ValueError(f"X[{row}, {column}] is {X[row, column]}, and must be {outside[1]}")

        names = list(family._params(1, d))
        if params is not None and set(params) != set(names):
            raise ValueError(f"params must hold {names}, not {list(params)}")
        if k is None:
            k = max(len(np.atleast_1d(params[names[0]])), 1) if params else 1
        slots = laid_out(family._params(k, d))
        theta = np.zeros(sum(slot.size for slot in slots.values()))
        for name, value in (params or {}).items():
            slots[name].write(theta, slots[name].checked(value))
        return X, Factor(family, tuple(range(d)), covariates, k, slots), theta

    def _block(self, X: Floats) -> Block:
        """Return the X of a public method as a block."""
        return Block(X)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Regressed(BuiltIn, built_in=True):
    """A family whose first parameter may be linear in lags and covariates."""

    covariates: Sequence[Key] = ()
    lags: int = 0
    penalty: float = 0.0

    def __post_init__(self) -> None:
        self._set("covariates", as_keys(self.covariates, "covariates"))
        self._set("lags", whole_number(self.lags, "lags", 0))
        if self.lags > MOST_LAGS:
            raise ValueError(f"lags must be at most {MOST_LAGS:,}, not {self.lags:,}")
        self._set("penalty", shaped(self.penalty, "penalty", (), 0, MAX_VALUE).item())
        if self.penalty and not (self.lags or self.covariates):
            raise ValueError("penalty acts on slopes, so it needs lags or covariates")
        if (offset := vars(self).get("offset")) is not None:
            self._set("offset", as_key(offset, "offset"))
        if any(self._terms()) and getattr(self, "_has_prior", False):
            raise ValueError("a regression has no priors; leave them out")
        super().__post_init__()

    @functools.cached_property
    def _offset(self) -> tuple[Key, ...]:
        return () if (key := vars(self).get("offset")) is None else (key,)

    def _terms(self) -> tuple[int, tuple[Key, ...]]:
        """An offset is read as one more covariate, but has no coefficient."""
        return self.lags, (*self.covariates, *self._offset)

    def _regressors(self, X: Floats) -> Floats:
        return X[:, 1 : 1 + self.lags + len(self.covariates)]

    def _unpenalised(self, covariates: tuple[Key, ...]) -> tuple[Key, ...]:
        return () if self.penalty else covariates[: len(self.covariates)]

    def _as(self, worker: type[Regressed], **more: Any) -> Regressed:
        """Return the family of another class that does its work, with the options of both."""
        names = {f.name for f in dataclasses.fields(worker)} & vars(self).keys()
        return worker(**{name: getattr(self, name) for name in names} | more)


def _kernel_on(X: Floats, factor: Factor, theta: Floats, scale: Scale | None) -> Any:
    family = factor.family
    assert isinstance(family, BuiltIn)
    kernel = family._kernel(engine_for(64, factor.k), family._block(X))
    return kernel(*factor.tables(theta, scale))


def outcomes_update(
    factor: Factor,
    name: str,
    fitting: MStepSettings,
    prior: tuple[str, ArrayLike],
    **more: Any,
) -> DirichletUpdate:
    """Return the M-step of probabilities in each state. `prior` is an option's name and value."""
    slot = factor.slots[name]
    extra = None if fitting is NO_FIT else pseudo_counts(prior[1], prior[0], slot)
    shape = slot.param.shape[1], 1 if slot.shared else factor.k
    return DirichletUpdate(*fitting[:2], slot.place(factor.copy)[0], shape, True, extra, **more)


def draw_from_rows(table: Floats, rows: Ints, rng: np.random.Generator) -> Ints:
    """Draw a column for each entry of `rows`, with the probabilities in that row of the table."""
    drawn, order = np.empty(len(rows), np.int64), np.argsort(rows, kind="stable")
    ends = np.cumsum(np.bincount(rows, minlength=len(table)))
    for shares, where in zip(table, np.split(order, ends[:-1]), strict=True):
        drawn[where] = rng.choice(len(shares), len(where), p=shares)
    return drawn


def row_writer(
    row: Floats, low: float, high: float, is_valid: Callable[[], bool] | None = None
) -> Callable[[Any], int | None]:
    """Return the `position` of a `StreamInput`, which copies plain numbers in a range to `row`."""
    d = len(row)

    def position(x: Any) -> int | None:
        if type(x) is np.ndarray:
            x = x.tolist()
        values = x if type(x) is list or type(x) is tuple else [x] * (d if x is None else 1)
        if len(values) != d:
            return None
        for i, value in enumerate(values):
            if value is not None and (
                type(value) not in _PLAIN_NUMBERS or value < low or value > high
            ):
                return None
            row[i] = value  # None becomes NaN
        return 0 if is_valid is None or is_valid() else None

    return position


@functools.cache
def special() -> Any:
    """Return SciPy's special functions, which `import fastcrf` must not load."""
    import scipy.special

    return scipy.special
