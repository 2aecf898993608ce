"""The columns of X by name or number, whatever kind of table it is."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.arrays import is_ordered
from fastcrf._core.limits import MAX_OBSERVATION
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._features.tables import as_numpy, column_names, is_category, is_pandas
from fastcrf._hmm.data.sequences import Sequences, is_missing
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._labels.coding import Coded
from fastcrf._labels.values import in_order

Key = str | int

_SIZE_RULE = f"at most {MAX_OBSERVATION:g} in size"


def as_key(value: Any, name: str) -> Key:
    if isinstance(value, str):
        return str(value)
    if type(value) is int and value >= 0:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(
            f"in {name}, a column must be a name or a number from 0, not {value!r:.60}"
        )
    return int(value)


def as_keys(values: Any, name: str) -> tuple[Key, ...]:
    if values is None or (type(values) is tuple and not values):
        return ()
    return tuple(as_key(value, name) for value in (values if is_ordered(values) else [values]))


Levels = Mapping[Key, tuple[Any, ...]]  # of each factor; the first is the reference
_MOST_LEVELS = 1000


def indicators_of(levels: Levels | None) -> dict[Key, tuple[Key, tuple[Any, ...], int]]:
    """Name the indicators of factors. Each has its column, all the levels, and its own's place."""
    factors = (levels or {}).items()
    return {f"{key}={own[i]}": (key, own, i) for key, own in factors for i in range(1, len(own))}


class Columns:
    """The columns of all the sequences, stacked. An array may stand for a table of `known` names.

    Messages name a place by its row if `by_rows`, and otherwise by its sequence and position.
    The name of one of the `indicators` serves as a covariate, and stands for its factor's column.
    """

    indicators: Mapping[Key, tuple[Key, tuple[Any, ...], int]] = MappingProxyType({})

    def __init__(self, X: Sequences, known: list[str] | None = None, by_rows: bool = True) -> None:
        self.X, self.n, self._by_rows = X, int(X.offsets[-1]), by_rows
        names, parts = common_names(X), list(filter(len, X.parts))
        self._has_names = names is not None
        self._tables: list[Any]
        if names is None:
            self._tables = [_stacked(parts, X.name)] if parts else []
            self.width = self._tables[0].shape[1] if parts else len(known or ())
        else:
            self._tables = [p if column_names(p) else _stacked([p], X.name) for p in parts]
            self.width = len(names)
            if any(not column_names(p) and p.shape[1] != self.width for p in self._tables):
                raise ValueError(f"the sequences of {X.name} differ in their number of columns")
        self.names = known if names is None and known and len(known) == self.width else names

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        """The columns that have each name."""
        positions: dict[str, list[int]] = {}
        for i, name in enumerate(self.names or ()):
            positions.setdefault(name, []).append(i)
        return positions

    def index(self, key: Key) -> int:
        """Find a column. A number is a position, unless a column has it for a name."""
        if key in self.indicators:
            key = self.indicators[key][0]
        if self.names and (positions := self._positions.get(str(key))):
            if len(positions) > 1:
                raise ValueError(f"{self.X.name} has {len(positions)} columns named {key!r}")
            return positions[0]
        if isinstance(key, int) and key < self.width:
            return key
        if self.width == 1 and all(getattr(part, "name", None) == key for part in self.X.parts):
            return 0  # of a Series
        if not self.names and not self.n and not self._has_names:
            return -1  # no row tells what columns there are
        found = f"{self.names!r:.200}" if self.names else f"{self.width} without names"
        raise ValueError(f"{self.X.name} has no column {key!r}; it has {found}")

    def resolve(self, key: Key) -> Key:
        """Return a column's name, if there are names, and otherwise its number."""
        at = self.index(key)
        return key if at < 0 or key in self.indicators else self.names[at] if self.names else at

    def others(self, keys: Iterable[Key]) -> list[Key]:
        taken = set(map(self.index, keys))
        return [self.names[i] if self.names else i for i in range(self.width) if i not in taken]

    def _pieces(self, key: Key) -> list[Any]:
        i = self.index(key)

        def column_of(table: Any) -> Any:
            if is_pandas(table):
                return table.iloc[:, i]
            is_plain = isinstance(table, np.ndarray) and not table.dtype.names
            return table[:, i] if is_plain or not self.names else table[self.names[i]]

        return list(map(column_of, self._tables))

    def numbers(self, keys: Sequence[Key]) -> NDArray[Any]:
        """Return columns as (rows, keys), with NaN for what is missing. Integers stay narrow."""
        values = None
        is_all = len(keys) == self.width and list(map(self.index, keys)) == list(range(self.width))
        if self._tables and is_all:
            values = _joined(list(map(as_array, self._tables)))  # mostly without a copy
        if values is None or values.dtype.kind not in "biuf":
            vectors = list(map(self._vector, keys))
            values = vectors[0][:, None] if len(keys) == 1 else np.column_stack(vectors)
        if values.dtype.kind == "f" and not (
            float(values.min(initial=0)) >= -MAX_OBSERVATION  # NaN fails too
            and float(values.max(initial=0)) <= MAX_OBSERVATION
        ):
            self.require(keys, values, abs(values) > np.float64(MAX_OBSERVATION), _SIZE_RULE)
        return values.view(np.uint8) if values.dtype == bool else values

    def _vector(self, key: Key) -> NDArray[Any]:
        values = _joined([_as_vector(piece) for piece in self._pieces(key)] or [np.zeros(0)])
        if values.dtype.kind in "biuf":
            return values
        first = next((entry for entry in values if not is_missing(entry)), None)
        if isinstance(first, np.datetime64 | np.timedelta64 | date | timedelta):
            raise ValueError(
                f"column {self.resolve(key)!r} of {self.X.name} holds dates or durations, which "
                "have no one unit; pass numbers, such as the days since a fixed date"
            )
        entries = [np.nan if is_missing(entry) else entry for entry in values.astype(object)]
        is_real = np.array([isinstance(entry, numbers.Real | np.bool_) for entry in entries])
        is_wrong = ~(is_real & (values.dtype.kind == "O"))
        self.require([key], values, is_wrong, "a real number, or NaN or None if it is missing")
        values = np.array(entries, object)
        with np.errstate(invalid="ignore"):  # Python's integers may be too large to convert
            self.require([key], values, abs(values) > MAX_OBSERVATION, _SIZE_RULE)
        return values.astype(np.float64)

    def covariates(
        self, keys: Sequence[Key], unread: Ints | None = None, what: str = "a covariate"
    ) -> Floats:
        """Return columns of which no value may be missing, except in the rows that are `unread`."""
        out = np.empty((self.n, len(keys)))
        places: dict[Key, Ints] = {}
        for i, key in enumerate(keys):
            if key in self.indicators:
                column, levels, place = self.indicators[key]
                if column not in places:
                    places[column] = self._places(column, levels)
                out[:, i] = np.where(places[column] < 0, np.nan, places[column] == place)
                key = column
            elif self._is_category(key):
                raise ValueError(
                    f"column {self.resolve(key)!r} is a category, whose codes are no quantity, "
                    "but this model takes numbers there; convert it"
                )
            else:
                out[:, i : i + 1] = self.numbers([key])
            is_absent = np.isnan(out[:, i])
            if unread is not None:
                is_absent[unread] = False
            if is_absent.any():
                self.refuse(key, int(is_absent.argmax()), f"{what} must not be missing")
        return out

    def _is_category(self, key: Key) -> bool:
        """Return whether a column's type is a category. One of 0 and 1 counts as numbers."""
        if not (self._has_names and any(map(is_category, self._pieces(key)))):
            return False
        return not set(self.symbols(key).used().values()) <= {0, 1}

    def levels_of(self, key: Key) -> tuple[Any, ...]:
        """Return the levels that occur in a column of categories or strings, and else none.

        They are sorted, unless the column's type has an order of its own.
        """
        pieces = self._pieces(key)
        if not self._is_category(key):
            first = next((v for piece in pieces for v in _as_vector(piece) if not is_missing(v)), 0)
            if not isinstance(first, str):
                return ()
        seen = in_order(self.symbols(key).used().values())
        declared = list(getattr(getattr(pieces[0], "dtype", None), "categories", ()))
        if not self._is_category(key) and not all(isinstance(level, str) for level in seen):
            return ()  # strings among numbers are a mistake, which `numbers` names
        if not 2 <= len(seen) <= _MOST_LEVELS:
            raise ValueError(
                f"the covariate {key!r} is a factor of {len(seen):,} level(s), such as "
                f"{seen[:3]!r:.80}; a factor needs 2 to {_MOST_LEVELS:,}, so drop or convert it"
            )
        return tuple(sorted(seen, key=declared.index) if set(seen) <= set(declared) else seen)

    def _places(self, key: Key, levels: tuple[Any, ...]) -> Ints:
        """Return the place of each row's level, or -1 if it is missing."""
        coded, index = self.symbols(key), {level: i for i, level in enumerate(levels)} | {None: -1}
        places = np.array([index.get(meaning, -2) for meaning in coded.meanings])[coded.codes]
        if places.min(initial=0) < -1:
            found = coded.meanings[coded.codes[row := int(places.argmin())]]
            self.refuse(key, row, f"{found!r:.40} is not among the levels {list(levels)!r:.200}")
        return places

    def symbols(self, key: Key) -> Coded:
        name = f"column {self.resolve(key)!r} of {self.X.name}"
        return read_symbols(replace(self.X, name=name, parts=self._pieces(key)))

    def require(self, keys: Sequence[Key], values: NDArray[Any], wrong: Bools, rule: str) -> None:
        """Refuse the first of the values in these columns that is `wrong`."""
        if np.count_nonzero(wrong):
            row, column = divmod(at := int(wrong.argmax()), len(keys))
            self.refuse(keys[column], row, f"{values.item(at)!r:.40} must be {rule}")

    def refuse(self, key: Key, row: int, cause: str) -> NoReturn:
        X = self.X
        place = f"{X.name}, row {row}" if self._by_rows and not X.nested else X.place(row)
        raise ValueError(f"{place}, column {self.resolve(key)!r}: {cause}")


def common_names(X: Sequences) -> list[str] | None:
    """Return the names of the columns, which must be the same in every table that has any."""
    if set(map(type, X.parts)) <= {list, np.ndarray} and not column_names(X.parts[0]):
        return None
    named = [(s, names) for s, names in enumerate(map(column_names, X.parts)) if names is not None]
    for s, names in named:
        if names != named[0][1]:
            raise ValueError(f"{X.name}[{s}] has columns {names}, not {named[0][1]}")
    return named[0][1] if named else None


class PlainTable:
    """Separate columns, with as much of a data frame's interface as the readers use."""

    def __init__(self, pieces: tuple[Any, ...], names: list[str] | None) -> None:
        self._pieces = pieces
        if names is not None:
            self.columns, self._by_name = names, dict(zip(names, pieces, strict=True))

    def __len__(self) -> int:
        return len(self._pieces[0])

    def __getitem__(self, name: str) -> Any:
        return self._by_name[name]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        vectors = list(map(_as_vector, self._pieces))
        if any(vector.dtype.kind not in "biuf" for vector in vectors):
            vectors = [vector.astype(object) for vector in vectors]
        return np.column_stack(vectors)


def as_table(X: Any, name: str) -> Any:
    """Return a dict of columns as a table, and anything else as it is."""
    if not isinstance(X, Mapping):
        return X
    pieces = tuple(c if hasattr(c, "__array__") else _as_entries(c) for c in X.values())
    if len(set(map(np.shape, pieces))) != 1 or np.ndim(pieces[0]) != 1:
        raise ValueError(
            f"the columns of {name} must be flat and equally long; if its values are sequences, "
            "pass them as a list"
        )
    return PlainTable(pieces, list(map(str, X)))


def _as_entries(column: Any) -> NDArray[Any]:
    return np.fromiter(column, object) if is_ordered(column) else np.array(None)


def _as_vector(piece: Any) -> NDArray[Any]:
    is_plain = isinstance(getattr(piece, "dtype", None), np.dtype)
    return as_numpy(piece) if is_plain and not np.ma.isMaskedArray(piece) else as_array(piece)


def as_array(part: Any) -> NDArray[Any]:
    """Return a container as an array, in which numbers stay numbers and a mask becomes NaN."""
    if type(part) is np.ndarray:
        return part
    if isinstance(part, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(part), np.nan, np.asarray(part))
    if is_pandas(part) and {t.kind for t in np.atleast_1d(part.dtypes)} <= set("biuf"):
        return np.asarray(part.to_numpy(np.float64, na_value=np.nan))
    array = as_numpy(part)
    return np.array(list(part), object) if array.dtype.kind in "SU" else array


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _stacked(parts: list[Any], name: str) -> NDArray[Any]:
    """Return sequences without names as one array of rows."""
    if {*map(type, parts)} <= {list, str, bytes}:
        parts = [list(itertools.chain.from_iterable(parts))]
    try:
        is_masked = len(parts) == 1 and np.ma.isMaskedArray(parts[0])  # perhaps of symbols
        array = parts[0] if is_masked else _joined(list(map(as_array, parts)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"the rows of {name} must be equally long: {error}") from None
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise ValueError(
            f"a sequence in {name} must have shape (positions,) or (positions, columns), not "
            f"{array.shape}; pass several sequences as a list"
        )
    return array[:, None] if array.ndim == 1 else array
