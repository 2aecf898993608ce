"""The columns that are not responses: the ids, and the chain's covariates and times."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.types import Floats, Ints
from fastcrf._features.tables import column_names, is_pandas
from fastcrf._hmm.data.columns import Columns, Key, Levels, PlainTable, as_table, indicators_of
from fastcrf._hmm.data.named_tuples import as_tables
from fastcrf._hmm.data.record import entered_rows
from fastcrf._hmm.data.sequences import Sequences, is_missing, listed
from fastcrf._labels.values import label_array


@dataclass(frozen=True)
class Roles:
    """The columns that belong to the chain, and the names of all in the training table."""

    sequence_column: Key | None = None
    covariates: tuple[Key, ...] = ()  # of the transitions
    names: list[str] | None = None
    time_column: Key | None = None
    start_covariates: tuple[Key, ...] = ()
    levels: Levels | None = None  # of the factors among all covariates; None until a fit finds them

    def sources(self, keys: Iterable[Key]) -> list[Key]:
        """Return the distinct columns of some keys, of which any may name a factor's indicator."""
        indicators = indicators_of(self.levels)
        return [*dict.fromkeys(indicators[key][0] if key in indicators else key for key in keys)]

    def with_factors(self, terms: Mapping[Key, Floats]) -> dict[Key, NDArray[Any]]:
        """Return some covariates with each factor's levels in the place of its indicators."""
        indicators = indicators_of(self.levels)
        found: dict[Key, Any] = {key: x for key, x in terms.items() if key not in indicators}
        for column, levels in (self.levels or {}).items():
            places = sum(i * terms[key] for key, (own, _, i) in indicators.items() if own == column)
            found[column] = label_array(list(levels))[np.nan_to_num(places).astype(np.int64)]
        return found

    @property
    def of_steps(self) -> tuple[Key, ...]:
        """The columns that decide the table of a step."""
        return self.covariates + (() if self.time_column is None else (self.time_column,))

    @functools.cached_property
    def of_chain(self) -> tuple[Key, ...]:
        """The columns of `Data.covariates`, in order."""
        return self.of_steps + self.start_covariates

    @functools.cached_property
    def keys(self) -> tuple[Key, ...]:
        return self.of_chain + (() if self.sequence_column is None else (self.sequence_column,))

    def found_in(self, columns: Columns) -> Roles:
        """Return these roles as a table names them."""
        if not self.keys and self.names == columns.names:
            return self
        ids, time = self.sequence_column, self.time_column
        return Roles(
            None if ids is None else columns.resolve(ids),
            tuple(map(columns.resolve, self.covariates)),
            columns.names,
            None if time is None else columns.resolve(time),
            tuple(map(columns.resolve, self.start_covariates)),
            self.levels,
        )

    def chain_columns(self, columns: Columns) -> Floats:
        """Read `Data.covariates`. What no step or start uses may be missing."""
        offsets, time = columns.X.offsets, self.time_column
        entered, lengths = entered_rows(offsets), np.diff(offsets)
        lasts = None if time is None else offsets[1:][lengths > 0] - 1
        found = [columns.covariates(self.covariates, lasts)]
        if time is not None:
            found.append(times := columns.covariates([time], what="a time"))
            if len(back := entered[times[entered, 0] < times[entered - 1, 0]]):
                before, now = times[back[0] - 1 : back[0] + 1, 0]
                cause = (
                    f"the time goes back from {before:g} to {now:g}; sort the rows by id and time"
                )
                columns.refuse(time, int(back[0]), cause)
        of_start = columns.covariates(self.start_covariates, entered)
        return np.hstack([*found, of_start[np.repeat(offsets[:-1], lengths)]])

    def one_row(self, x: Any, responses: list[Key]) -> Any:
        """Return a table of one observation, which needs no id. None has every response missing."""
        if is_missing(x):
            x = dict.fromkeys(self.sources([*responses, *self.of_chain]), np.nan)
            if all(isinstance(key, int) for key in x):
                return self.table(dict.fromkeys(x, np.full(1, np.nan)), np.zeros(1, np.int64))
        if is_pandas(x):
            x = {name: x[name] for name in x.keys()}  # noqa: SIM118, a Series yields its values
            x = {name: v.item() if is_pandas(v) and len(v) == 1 else v for name, v in x.items()}
        if not isinstance(x, Mapping):
            return x if column_names(x) and np.ndim(x) else np.array(x, object).reshape(1, -1)
        ids = {} if self.sequence_column is None else {self.sequence_column: 0}
        return {name: [value] for name, value in (dict(x) | ids).items()}

    def id_in(self, x: Any) -> Any:
        """Return the id of an observation that `one_row` has taken, or None if it has none."""
        if (key := self.sequence_column) is None or is_missing(x):
            return None
        if is_pandas(x) or isinstance(x, Mapping):
            found = x.get(key)
            found = found.item() if is_pandas(found) else found
            return None if is_missing(found) else found
        columns = Columns(Sequences.read(self.one_row(x, []), None, list | tuple), self.names)
        coded = columns.symbols(key)
        return coded.meanings[coded.codes[0]]

    def others(self, count: int, taken: Iterable[Key] = ()) -> list[Key]:
        """Return keys for this many responses that were not named."""
        reserved = set(self.sources([*self.keys, *taken]))
        if self.names:
            return [name for name in self.names if name not in reserved]
        return [*[i for i in range(count + len(reserved)) if i not in reserved][:count]]

    def table(self, columns: Mapping[Key, NDArray[Any]], ids: Ints) -> Any:
        """Return sequences as a table that the model can read. Unused columns hold NaN."""
        if self.sequence_column is not None:
            columns = {self.sequence_column: ids, **columns}
        if all(isinstance(key, int) for key in columns):
            width = 1 + max(map(int, columns))
            vectors = [columns.get(i, np.full(len(ids), np.nan)) for i in range(width)]
            return np.asarray(PlainTable(tuple(vectors), None))
        order: list[Any] = [name for name in self.names or () if name in columns]
        order = order or list(columns)
        try:
            pandas = importlib.import_module("pandas")
        except ImportError:
            raise ImportError("a sample of named columns is a data frame; install pandas") from None
        return pandas.DataFrame({key: columns[key] for key in order})


NO_ROLES = Roles()  # shared by small fits, which would feel the making of their own


def cut_by_ids(columns: Columns, key: Key) -> Sequences:
    """Return a sequence for each id, whose rows must lie together."""
    X, coded = columns.X, columns.symbols(key)
    codes = coded.codes
    if len(codes) and coded.meanings[0] is None and not codes.all():
        columns.refuse(key, int(codes.argmin()), "an id must not be missing")
    firsts = np.append(0, 1 + np.flatnonzero(codes[1:] != codes[:-1]))[: len(codes)]
    if X.nested:
        if len(inner := np.setdiff1d(firsts, X.offsets)):
            columns.refuse(key, int(inner[0]), "each table in a list must have one id")
        return X
    if len(new := np.unique(codes[firsts], return_index=True)[1]) < len(firsts):
        row = int(firsts[np.setdiff1d(np.arange(len(firsts)), new)[0]])
        cause = (
            f"the id {coded.meanings[codes[row]]!r:.40} comes back; sort the rows by id and time"
        )
        columns.refuse(key, row, cause)
    return replace(X, offsets=np.append(firsts, len(codes)), single=False)


def read_future(
    future: Any, keys: list[Key], roles: Roles, sizes: set[int], name: str = "future"
) -> dict[Key, Floats]:
    """Read the covariates of rows to come. An array may hold just those columns, in order."""
    if not (named := roles.sources(keys)):
        if future is not None:
            raise ValueError("future holds covariates, and this model has none")
        return {}
    if future is None:
        what = "covariates" if roles.time_column is None else "times or covariates"
        raise ValueError(f"this model has the {what} {named}; pass a table of them as future=")
    future = as_tables(as_table(listed(future), name), name, named)
    sequences = Sequences.read(future, None, list | tuple, name)
    columns = Columns(sequences, roles.names)
    columns.indicators = indicators_of(roles.levels)
    if not columns.names and columns.width == len(named):
        order = [name for name in roles.names or () if name in named] or named
        columns.names = list(map(str, sorted(order) if isinstance(named[0], int) else order))
    if columns.n not in sizes:
        raise ValueError(f"{name} has {columns.n} rows, not {' or '.join(map(str, sorted(sizes)))}")
    return dict(zip(keys, columns.covariates(keys).T, strict=True))
