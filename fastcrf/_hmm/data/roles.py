"""The columns that are not responses: the ids of sequences, and the covariates of moves."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.types import Floats
from fastcrf._features.tables import column_names, is_pandas
from fastcrf._hmm.data.columns import Columns, Key, PlainTable, as_table
from fastcrf._hmm.data.sequences import Sequences, is_missing


@dataclass(frozen=True)
class Roles:
    """The columns that belong to the chain, and the names of all in the training table."""

    sequence_column: Key | None = None
    covariates: tuple[Key, ...] = ()  # of the transitions
    names: list[str] | None = None

    @property
    def keys(self) -> tuple[Key, ...]:
        return self.covariates + (() if self.sequence_column is None else (self.sequence_column,))

    def found_in(self, columns: Columns) -> Roles:
        """Return these roles as a table names them."""
        ids = None if self.sequence_column is None else columns.resolve(self.sequence_column)
        return Roles(ids, tuple(map(columns.resolve, self.covariates)), columns.names)

    def one_row(self, x: Any, responses: list[Key]) -> Any:
        """Return a table of one observation, which needs no id. None has every response missing."""
        if is_missing(x):
            x = dict.fromkeys([*responses, *self.covariates], np.nan)
            if all(isinstance(key, int) for key in x):
                return self.table(dict.fromkeys(x, np.full(1, np.nan)), 1)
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
        reserved = {*self.keys, *taken}
        if self.names:
            return [name for name in self.names if name not in reserved]
        return [*[i for i in range(count + len(reserved)) if i not in reserved][:count]]

    def table(self, columns: Mapping[Key, NDArray[Any]], n: int) -> Any:
        """Return one sequence as a table that the model can read. Unused columns hold NaN."""
        if self.sequence_column is not None:
            columns = {self.sequence_column: np.zeros(n, np.int64), **columns}
        if all(isinstance(key, int) for key in columns):
            width = 1 + max(map(int, columns))
            vectors = [columns.get(i, np.full(n, np.nan)) for i in range(width)]
            return np.asarray(PlainTable(tuple(vectors), None))
        order: list[Any] = [name for name in self.names or () if name in columns]
        order = order or list(columns)
        try:
            pandas = importlib.import_module("pandas")
        except ImportError:
            raise ImportError("a sample of named columns is a data frame; install pandas") from None
        return pandas.DataFrame({key: columns[key] for key in order})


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


def read_future(future: Any, keys: list[Key], roles: Roles, sizes: set[int]) -> dict[Key, Floats]:
    """Read the covariates of rows to come. An array may hold just those columns, in order."""
    if not keys:
        if future is not None:
            raise ValueError("future holds covariates, and this model has none")
        return {}
    if future is None:
        raise ValueError(f"this model has the covariates {keys}; pass a table of them as future=")
    sequences = Sequences.read(as_table(future, "future"), None, list | tuple, "future")
    columns = Columns(sequences, roles.names)
    if not columns.names and columns.width == len(keys):
        order = [name for name in roles.names or () if name in keys] or keys
        columns.names = list(map(str, sorted(order) if isinstance(keys[0], int) else order))
    if columns.n not in sizes:
        raise ValueError(f"future has {columns.n} rows, not {' or '.join(map(str, sorted(sizes)))}")
    return dict(zip(keys, columns.covariates(keys).T, strict=True))
