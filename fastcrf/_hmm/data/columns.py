"""A table's columns by name or number, and the roles of those that are not responses."""

from __future__ import annotations

import importlib
import importlib.util
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.arrays import is_ordered
from fastcrf._core.limits import MAX_OBSERVATION
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.data.containers import as_numpy, column_names, is_category, is_pandas
from fastcrf._hmm.data.numbers import as_array, common_names
from fastcrf._hmm.data.sequences import Sequences, is_missing
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._labels.coding import Coded

Key = str | int


def as_key(value: Any, name: str) -> Key:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(
            f"in {name}, a column must be a name or a number from 0, not {value!r:.60}"
        )
    return int(value)


def as_keys(values: Any, name: str) -> tuple[Key, ...]:
    if values is None:
        return ()
    return tuple(as_key(value, name) for value in (values if is_ordered(values) else [values]))


class Columns:
    """Those of all the sequences, stacked. An array may stand for a table of `known` names."""

    def __init__(self, X: Sequences, known: list[str] | None = None) -> None:
        self.X, self.n = X, int(X.offsets[-1])
        self._has_names = (names := common_names(X)) is not None
        parts = [part for part in X.parts if len(part)]
        self._parts: list[Any] = [
            p if column_names(p) is not None else _as_rows(p, X.name) for p in parts
        ]
        widths = {part.shape[1] for part in self._parts if column_names(part) is None}
        if len(widths := widths | ({len(names)} if names is not None else set())) > 1:
            raise ValueError(f"the sequences of {X.name} differ in their number of columns")
        self.width = widths.pop() if widths else len(known or ())
        self.names = known if names is None and known and len(known) == self.width else names

    def index(self, key: Key) -> int:
        """A number is a position, unless a column has it for a name."""
        if self.names and (count := self.names.count(str(key))):
            if count > 1:
                raise ValueError(f"{self.X.name} has {count} columns named {key!r}")
            return self.names.index(str(key))
        if isinstance(key, int) and key < self.width:
            return key
        if self.width == 1 and all(getattr(part, "name", None) == key for part in self.X.parts):
            return 0  # of a Series
        if not self.names and not self.n and not self._has_names:
            return -1  # no row tells what columns there are
        found = f"{self.names!r:.200}" if self.names else f"{self.width} without names"
        raise ValueError(f"{self.X.name} has no column {key!r}; it has {found}")

    def resolve(self, key: Key) -> Key:
        """Its name, if there are names."""
        at = self.index(key)
        return key if at < 0 else self.names[at] if self.names else at

    def others(self, keys: Iterable[Key]) -> list[Key]:
        taken = set(map(self.index, keys))
        return [self.names[i] if self.names else i for i in range(self.width) if i not in taken]

    def _pieces(self, key: Key) -> list[Any]:
        i = self.index(key)
        return [
            part.iloc[:, i]
            if is_pandas(part)
            else part[:, i]
            if (names := column_names(part)) is None
            else part[names[i]]
            for part in self._parts
        ]

    def numbers(self, key: Key) -> NDArray[Any]:
        """With NaN for what is missing. Integers stay as narrow as they came."""
        pieces = [_as_vector(piece) for piece in self._pieces(key)]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [np.zeros(0)])
        if values.dtype.kind not in "biuf":
            entries = [np.nan if is_missing(entry) else entry for entry in values.astype(object)]
            are_real = [isinstance(entry, numbers.Real | np.bool_) for entry in entries]
            are_real = are_real if values.dtype.kind == "O" else [False] * len(values)
            self.require(key, values, ~np.array(are_real), "a real number, or NaN if it is missing")
            values = np.array(entries, object)
        if values.dtype.kind in "fO":
            values = values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values
            with np.errstate(invalid="ignore"):
                is_huge = abs(values) > MAX_OBSERVATION
            self.require(key, values, is_huge, f"at most {MAX_OBSERVATION:g} in size")
            values = values.astype(np.float64, copy=False)
        return values.view(np.uint8) if values.dtype == bool else values

    def covariates(self, keys: Iterable[Key], unread: Ints | None = None) -> Floats:
        """None may be missing, but in the rows that are `unread`."""
        keys = list(keys)
        out = np.empty((self.n, len(keys)))
        for i, key in enumerate(keys):
            if any(map(is_category, self._pieces(key))) and not self._is_indicator(key):
                raise ValueError(
                    f"the covariate {self.resolve(key)!r} is a category, whose codes are no "
                    "quantity; pass a column of 0 and 1 for each level but the first, as "
                    "pandas.get_dummies(drop_first=True) makes, or else convert it to numbers"
                )
            out[:, i] = self.numbers(key)
            is_absent = np.isnan(out[:, i])
            if unread is not None:
                is_absent[unread] = False
            if is_absent.any():
                self.refuse(key, int(is_absent.argmax()), "a covariate must not be missing")
        return out

    def _is_indicator(self, key: Key) -> bool:
        return set(self.symbols(key).used().values()) <= {0, 1}

    def symbols(self, key: Key) -> Coded:
        name = f"column {self.resolve(key)!r} of {self.X.name}"
        return read_symbols(replace(self.X, name=name, parts=self._pieces(key)))

    def without(self, keys: Iterable[Key]) -> Sequences:
        """The same sequences, as a table of the other columns."""
        if not (others := self.others(keys)) and self.n:
            raise ValueError(f"{self.X.name} has no column but ids and covariates")
        names = [str(key) for key in others] if self.names else None
        pieces = zip(*map(self._pieces, others), strict=True)
        return replace(self.X, parts=[_Picked(own, names) for own in pieces] or [[]])

    def require(self, key: Key, values: NDArray[Any], wrong: Bools, rule: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            self.refuse(key, row, f"{values.item(row)!r:.40} must be {rule}")

    def refuse(self, key: Key, row: int, cause: str) -> NoReturn:
        raise ValueError(f"{place_of(self.X, row)}, column {self.resolve(key)!r}: {cause}")


def place_of(X: Sequences, row: int) -> str:
    return X.place(row) if X.nested else f"{X.name}, row {row}"


class _Picked:
    """Columns as a table, which every reader here takes."""

    def __init__(self, pieces: tuple[Any, ...], names: list[str] | None) -> None:
        self._pieces = pieces
        if names is not None:
            self.columns = names

    def __len__(self) -> int:
        return len(self._pieces[0])

    def __getitem__(self, name: str) -> Any:
        return self._pieces[self.columns.index(name)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        vectors = list(map(_as_vector, self._pieces))
        if any(vector.dtype.kind not in "biuf" for vector in vectors):
            vectors = [vector.astype(object) for vector in vectors]
        return np.column_stack(vectors)


def as_table(X: Any, name: str) -> Any:
    """A dict of columns as a table; anything else as it is."""
    if not isinstance(X, Mapping):
        return X
    pieces = tuple(c if hasattr(c, "__array__") else _as_entries(c) for c in X.values())
    if len(set(map(np.shape, pieces))) != 1 or np.ndim(pieces[0]) != 1:
        raise ValueError(f"the columns of {name} must be flat and equally long")
    return _Picked(pieces, list(map(str, X)))


def _as_entries(column: Any) -> NDArray[Any]:
    return np.fromiter(column, object) if is_ordered(column) else np.array(None)


def _as_vector(piece: Any) -> NDArray[Any]:
    is_plain = isinstance(getattr(piece, "dtype", None), np.dtype)
    return as_numpy(piece) if is_plain and not np.ma.isMaskedArray(piece) else as_array(piece)


def _as_rows(part: Any, name: str) -> NDArray[Any]:
    if isinstance(part, str | bytes):
        part = list(part)
    try:
        array = part if np.ma.isMaskedArray(part) else as_array(part)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the rows of {name} must be equally long: {error}") from None
    if array.ndim not in (1, 2):
        raise ValueError(
            f"a sequence in {name} must have shape (positions,) or (positions, columns), not "
            f"{array.shape}; pass several sequences as a list"
        )
    return array[:, None] if array.ndim == 1 else array


@dataclass(frozen=True)
class Roles:
    """The columns that belong to the chain, and the names of all in the training table."""

    sequence_column: Key | None = None
    covariates: tuple[Key, ...] = ()  # of the transitions
    names: list[str] | None = None

    @property
    def keys(self) -> tuple[Key, ...]:
        return self.covariates + (() if self.sequence_column is None else (self.sequence_column,))

    def read(self, X: Any, lengths: ArrayLike | None) -> tuple[Roles, Columns, Floats | None]:
        """These roles with the table's names, its columns, and the covariates."""
        if self.sequence_column is not None and lengths is not None:
            raise ValueError("sequence_column cuts X into sequences already, so leave out lengths")
        columns = Columns(Sequences.read(as_table(X, "X"), lengths, list | tuple), self.names)
        ids = None if self.sequence_column is None else columns.resolve(self.sequence_column)
        covariates = columns.covariates(self.covariates) if self.covariates else None
        if ids is not None:
            columns.X = _cut(columns, ids)
        named = Roles(ids, tuple(map(columns.resolve, self.covariates)), columns.names)
        return named, columns, covariates

    def one_row(self, x: Any, responses: list[Key]) -> Any:
        """A table of one observation, which needs no id. None stands for missing responses."""
        if is_missing(x):
            return self.table(dict.fromkeys([*responses, *self.covariates], np.full(1, np.nan)), 1)
        if is_pandas(x):
            x = {name: x[name] for name in x.keys()}  # noqa: SIM118, a Series yields its values
            x = {name: v.item() if is_pandas(v) and len(v) == 1 else v for name, v in x.items()}
        if not isinstance(x, Mapping):
            return x if column_names(x) and np.ndim(x) else np.array(x, object).reshape(1, -1)
        ids = {} if self.sequence_column is None else {self.sequence_column: 0}
        return {name: [value] for name, value in (dict(x) | ids).items()}

    def id_in(self, x: Any) -> Any:
        """The id of an observation that `one_row` has taken, or None if it has none."""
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
        """Keys for this many responses that were not named."""
        reserved = {*self.keys, *taken}
        if self.names:
            return [name for name in self.names if name not in reserved]
        return [*[i for i in range(count + len(reserved)) if i not in reserved][:count]]

    def table(self, columns: Mapping[Key, NDArray[Any]], n: int) -> Any:
        """A table that the model can read back: of one sequence, with NaN in unused columns."""
        if self.sequence_column is not None:
            columns = {self.sequence_column: np.zeros(n, np.int64), **columns}
        if all(isinstance(key, int) for key in columns):
            width = 1 + max(map(int, columns))
            vectors = [columns.get(i, np.full(n, np.nan)) for i in range(width)]
            return np.asarray(_Picked(tuple(vectors), None))
        order: list[Any] = [name for name in self.names or () if name in columns]
        order = order or list(columns)
        if importlib.util.find_spec("pandas") is None:
            fields = np.dtype([(str(key), columns[key].dtype) for key in order])
            return np.rec.fromarrays([columns[key] for key in order], fields)
        return importlib.import_module("pandas").DataFrame({key: columns[key] for key in order})


def _cut(columns: Columns, key: Key) -> Sequences:
    """A sequence for each id, whose rows must lie together."""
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
    """The covariates of rows to come. An array may have just those columns, in their order."""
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
