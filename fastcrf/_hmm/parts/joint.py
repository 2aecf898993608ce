"""The emissions of a model from parts, which are independent given the state."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._base.archive import from_json, to_json
from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_OBSERVATION, MAX_SCORE, require_memory, whole_number
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Key, Roles, as_keys, place_of
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.emissions import covariances
from fastcrf._hmm.emissions.family import PROBABILITIES, RARE, Family, Peak, distribution, shaped
from fastcrf._hmm.emissions.responses import Response, wrapped
from fastcrf._hmm.families import base
from fastcrf._hmm.families.categorical import IMPOSSIBLE, UNSEEN, Categorical
from fastcrf._hmm.parts.lone_regression import LoneRegression
from fastcrf._hmm.parts.long_run import long_run_mean
from fastcrf._hmm.parts.part import Part, Unit, units_of
from fastcrf._hmm.parts.table import Table
from fastcrf._labels.values import label_array

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_TRIAL_WORK = 2400  # what a row costs in NumPy, in multiply-adds of a kernel
_LARGEST_COUNT = 1e14  # that a simulation may feed back as a lag


class Sums(tuple[Any, ...]):
    """The statistics of each unit."""

    def __add__(self, other: Any) -> Sums:
        return Sums(map(operator.add, self, other))


class Prepared(NamedTuple):
    params: Params
    predicting: bool


@dataclass(frozen=True)
class Parts(Family):
    parts: list[Part]
    k: int
    scales: tuple[base.Scale, ...] = ()  # of each unit, during a fit

    reads_columns = True
    counts_in_kernel = False

    @functools.cached_property
    def units(self) -> list[Unit]:
        return units_of(self.parts)

    @functools.cached_property
    def forms(self) -> dict[str, base.Form]:
        return {p.prefix + name: f for p in self.parts for name, f in p.forms(self.k).items()}

    @functools.cached_property
    def shared(self) -> list[str]:
        names = (part.prefix + name for part in self.parts for name in part.family._shared())
        return [name for name in dict.fromkeys(names) if self.forms[name].has_states]

    @functools.cached_property
    def distributions(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name, form in self.forms.items() if form.domain == PROBABILITIES)

    @functools.cached_property
    def lone(self) -> LoneRegression | None:
        return LoneRegression.of(self.units, self.scales)

    @property
    def is_built_in(self) -> bool:
        return all(isinstance(part.family, base.BuiltIn) for part in self.parts)

    @property
    def alphabets(self) -> dict[int, Any]:
        families = enumerate(part.family for part in self.parts)
        return {i: family.symbols for i, family in families if isinstance(family, Categorical)}

    @property
    def covariates(self) -> list[Key]:
        return [*dict.fromkeys(key for part in self.parts for key in part.covariates)]

    def saved(self) -> dict[str, Any]:
        rows = [[p.prefix, p.family, p.columns, p.covariates, p.shapes] for p in self.parts]
        return {"parts": to_json(rows)}

    @staticmethod
    def restored(document: dict[str, Any], k: int) -> Parts:
        parts = []
        for prefix, family, columns, covariates, shapes in from_json(document["parts"]):
            keys = as_keys(columns, "columns"), as_keys(covariates, "covariates")
            if not keys[0] or len(keys[1]) != len(family._terms()[1]):
                raise ValueError("a part has the wrong columns")
            parts.append(Part(prefix, family, *keys, shapes))
        return Parts(parts, whole_number(k, "the number of states", 1))

    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        shape, domain, _, is_symmetric = self.forms[name]
        array = as_floats(value, name)
        if name in self.shared and array.shape == shape[1:]:
            array = np.broadcast_to(array, shape)
        if array.squeeze().shape == tuple(size for size in shape if size != 1):
            array = array.reshape(shape)
        if domain == PROBABILITIES:
            array = distribution(array, name, shape)
        else:
            limits = (-MAX_SCORE[64], MAX_SCORE[64]) if domain is None else domain[1:3]
            array = shaped(array, name, shape, *limits)
        if name in self.shared and (array != array[0]).any():
            raise ValueError(f"{name} is shared, and so must be the same for every state")
        return covariances.checked(array, name) if is_symmetric else array

    def has_states(self, name: str, value: Floats, k: int) -> bool:
        return self.forms[name].has_states

    def is_shared(self, name: str) -> bool:
        return name in self.shared

    def is_symmetric(self, name: str) -> bool:
        return self.forms[name].is_symmetric

    def limits(self, name: str) -> tuple[float, float]:
        domain = self.forms[name].domain
        return (-math.inf, math.inf) if domain is None else (domain.low, domain.high)

    def keys(self, roles: Roles) -> list[Key]:
        return [key for part in self.parts for key in part.columns]

    def n_constraints(self, params: Params) -> int:
        count = 0
        for unit in self.units:
            if (stated := getattr(unit.family, "n_parameters", None)) is not None:
                own = unit.own(params)
                stated = whole_number(
                    stated(own) if callable(stated) else stated, "n_parameters", 0
                )
                count += sum(value.size for value in own.values()) - stated
        return count

    def finished(self, params: Params) -> Params:
        params = params.copy()
        for unit in self.units:
            if unit.family._is_circular:
                unit.write(params, unit.family._finished(unit.own(params)))
        return params

    def adapt(self, data: Table, X: Sequences) -> Table:
        if not self.alphabets and self.is_built_in:
            return data
        return replace(data.recoded(self.alphabets), parts=self.parts)

    def prepare(self, params: Params, predicting: bool) -> Prepared:
        return Prepared(params, predicting)

    def logs(self, prepared: Prepared, data: Table) -> Floats:
        """(states, rows of `values`)."""
        n = len(data.values)
        require_memory(64 * n * self.k, "the log densities of all positions", "pass fewer")
        total = np.zeros((self.k, n))
        for unit, (rows, X) in zip(self.units, data.blocks, strict=True):
            own = unit.own(prepared.params)
            if prepared.predicting and isinstance(unit.family, Categorical):
                table = own["probabilities"]
                own = {"probabilities": table + RARE * ~table.any(axis=0)}
            if len(X):
                total[:, rows] += unit.family._logs(X, own, self.k)
        return total

    def kernels(
        self, engine: Engine, prepared: Prepared, data: Table
    ) -> Callable[[], Engine.Emissions]:
        if self.lone and not prepared.predicting:
            return self.lone.kernels(engine, prepared.params, data)
        logs = np.ascontiguousarray(self.logs(prepared, data).T)
        if data.codes is None:
            return functools.partial(engine.GivenEmissions, logs)
        return functools.partial(engine.PatternEmissions, data.codes, logs)

    def needs_posteriors(self, data: Table) -> bool:
        return data.codes is None and not self.lone

    def statistics(self, prepared: Prepared, data: Table, counts: Floats) -> Sums:
        """The counts are the posteriors of each row of `values`, or a lone regression's own."""
        if self.lone:
            return Sums([self.lone.statistics(counts)])
        weights = np.ascontiguousarray(counts.T)
        return Sums(
            unit.family._statistics(X, weights[:, rows], unit.own(prepared.params), scale)
            for unit, (rows, X), scale in zip(self.units, data.blocks, self.scales, strict=True)
        )

    def trial_work(self, data: Table) -> int | None:
        return (_TRIAL_WORK if data.codes is None else 0) if self.is_built_in else None

    def size(self) -> int:
        return sum(math.prod(form.shape[1:]) for form in self.forms.values())

    def peaks(self, params: Params) -> list[Peak]:
        found = []
        for unit in self.units:
            peaks = unit.family._peaks(unit.own(params), len(unit.columns))
            found += [peak._replace(column=unit.places[peak.column]) for peak in peaks]
        return found

    @property
    def alphabet(self) -> Sequence[Any] | None:
        return self.alphabets.get(0) if len(self.units) == 1 else None

    def with_unseen(self, data: Table, params: Params, X: Sequences, rule: str) -> Table:
        if rule == "rare" or not self.alphabets:
            return data
        values = data.values.copy()
        for unit in self.units:
            if not isinstance(unit.family, Categorical):
                continue
            table, column = unit.own(params)["probabilities"], values[:, unit.places[0]]
            size = table.shape[1]
            is_unseen = np.isin(column, [*np.flatnonzero(~table.any(axis=0)), size + UNSEEN])
            if rule == "error" and is_unseen.any():
                row = int((is_unseen if data.codes is None else is_unseen[data.codes]).argmax())
                raise ValueError(
                    f"{place_of(X, row)}, column {unit.columns[0]!r}: no state emits its symbol, "
                    'and unseen is "error"'
                )
            column[is_unseen] = np.nan if rule == "missing" else size + IMPOSSIBLE
        return replace(data, values=values)

    # Rows that follow each other.

    @functools.cached_property
    def _lag_places(self) -> tuple[list[int], list[int]]:
        """The columns of lags, and for each the column of the row before that it repeats."""
        chains = [unit.places[: 1 + unit.part.lags].tolist() for unit in self.units]
        return [i for own in chains for i in own[1:]], [i for own in chains for i in own[:-1]]

    def continued(self, data: Table, before: Floats | None) -> tuple[Table, Floats | None]:
        targets, sources = self._lag_places
        values = data.values.copy()
        if before is not None:
            values[0, targets] = before[sources]
            for unit in self.units:  # read alone, the row counted as a first one
                is_absent = np.isnan(values[0, unit.places[len(unit.columns) :]])
                if is_absent.any() and not is_absent[: unit.part.lags].any():
                    key = unit.part.covariates[is_absent.argmax() - unit.part.lags]
                    raise ValueError(f"column {key!r}: a covariate must not be missing")
        return replace(data, values=values), values[0] if targets else None

    def future(self, past: Table | None, covariates: Mapping[Key, Floats], n: int) -> Table:
        """Its responses are 0, and so are the lags that the past does not reach."""
        values = np.zeros((n, sum(part.width for part in self.parts)))
        for unit in self.units:
            for place, key in zip(unit.places[::-1], unit.part.covariates[::-1], strict=False):
                values[:, place] = covariates[key]
        targets, sources = self._lag_places
        if past is not None and targets:
            before = past.dense().values[-1] if len(past) else np.full(values.shape[1], np.nan)
            for unit in self.units:
                if np.isnan(before[unit.places[: unit.part.lags]]).any():
                    raise ValueError(
                        f"to forecast, the last {unit.part.lags} value(s) of column "
                        f"{unit.columns[0]!r} must be there"
                    )
            for row in values[: max(part.lags for part in self.parts)]:
                row[targets], before = before[sources], row
        return Table(self.parts, values, None, self.alphabets)

    def opening(self, params: Params, covariates: Mapping[Key, Floats], states: Ints) -> Table:
        rows = self.future(None, covariates, len(states))
        for unit in self.units:
            if unit.part.lags and len(states):
                first = rows.values[0, unit.places]
                level = long_run_mean(unit, params, first, int(states[0]))
                rows.values[0, unit.places[1 : 1 + unit.part.lags]] = level
        return rows

    def simulate(
        self, params: Params, future: Table, paths: Ints, rng: np.random.Generator
    ) -> Floats:
        (count, n), columns = paths.shape, []
        for unit in self.units:
            own, lags, X = unit.own(params), unit.part.lags, future.values[:, unit.places]
            if not lags:
                drawn = unit.family._draw(np.tile(X, (count, 1)), paths.ravel(), own, rng)
                columns.append(np.reshape(drawn, (count, n, len(unit.columns))))
                continue
            series = np.empty((count, lags + n))
            series[:, :lags] = X[:1, lags:0:-1] if n else 0
            now = np.empty((count, X.shape[1]))
            for j in range(n):
                now[:] = X[j]
                now[:, lags:0:-1] = series[:, j : j + lags]
                drawn = unit.family._draw(now, paths[:, j], own, rng)[:, 0]
                if not abs(drawn).max() <= (MAX_OBSERVATION if unit.is_linear else _LARGEST_COUNT):
                    raise ValueError(f"the lags of column {unit.columns[0]!r} make it explode")
                series[:, lags + j] = drawn
            columns.append(series[:, lags:, None])
        return np.concatenate(columns, axis=2, dtype=float)

    def sample(self, params: Params, states: Ints, rng: np.random.Generator) -> Floats:
        return self.simulate(params, self.future(None, {}, len(states)), states[None], rng)[0]

    def sample_columns(
        self, params: Params, future: Any, states: Ints, rng: np.random.Generator, roles: Roles
    ) -> dict[Key, NDArray[Any]]:
        drawn = self.simulate(params, future, states[None], rng)[0].T
        columns = dict(zip(self.keys(roles), drawn, strict=True))
        for number, symbols in self.alphabets.items():
            for key in self.parts[number].columns:
                columns[key] = label_array(list(symbols))[columns[key].astype(np.intp)]
        return columns

    def responses(self, params: Params, data: Table, roles: Roles) -> list[Response]:
        data, found = data.dense(), []
        for unit, (rows, _) in zip(self.units, data.blocks, strict=True):
            family, own, lags = unit.family, unit.own(params), unit.part.lags
            X = np.nan_to_num(data.values[:, unit.places])
            values = np.full((len(data), len(unit.columns)), np.nan)
            values[rows] = data.values[rows][:, unit.places[: len(unit.columns)]]
            for i, key in enumerate(unit.columns):
                cdf = functools.partial(_cdf, unit, X, own, self.k, i)
                response = Response(
                    name=key,
                    values=wrapped(values[:, i]) if family._is_circular else values[:, i],
                    cdf=cdf if family._is_ordered else None,
                    means=family._means(X, own, i),
                    symbols=family.symbols if isinstance(family, Categorical) else None,
                    is_circular=family._is_circular,
                    varies=unit.n_terms > 0,
                    lags=lags,
                    feedback=own["coef"][:, 1 : 1 + lags] if lags and unit.is_linear else None,
                )
                found.append(response)
        return found

    def axis_names(self, name: str, roles: Roles) -> list[Any]:
        part = next(p for p in self.parts if name in (p.prefix + own for own in p.forms(self.k)))
        own, d = name.removeprefix(part.prefix), len(part.columns)
        axes: list[Any] = [part.columns] if d > 1 and not part.joint else []
        if own == "coef":
            return [
                *axes,
                ["intercept", *(f"lag {i + 1}" for i in range(part.lags)), *part.covariates],
            ]
        if isinstance(part.family, Categorical):
            return [*axes, part.family.symbols]
        is_by_column = isinstance(part.family, base.BuiltIn) and not hasattr(part.family, "n_mix")
        return [part.columns] * 2 if is_by_column and d > 1 else []


def _cdf(unit: Unit, X: Floats, own: Params, k: int, column: int, x: Floats) -> Floats:
    X = X.copy() if unit.n_terms else np.zeros((len(x), X.shape[1]))
    X[:, column] = x
    return unit.family._cdf(X, own, k, column)
