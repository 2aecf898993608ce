"""The columns that a model's parts need, as one array in which every row stands alone.

Lags are columns of their own. Where few rows are distinct, as with marks or small counts, only
those are kept, and a family's work no longer grows with the length of the data.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.limits import require_memory
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.data.columns import Columns
from fastcrf._hmm.families.categorical import UNSEEN, Categorical
from fastcrf._hmm.parts.part import Part, Unit, units_of

_FEWEST_MERGED = 512  # rows; with fewer, finding the distinct ones costs more than it saves
_REPEATS = 4  # of the average row, from which they are merged
_MOST_KEYS = 1 << 62
_HEAD = 64  # rows, which are enough to tell that most columns are not whole numbers


@dataclass(frozen=True)
class Table:
    parts: list[Part]
    values: Floats  # a row for each position or, with `codes`, for each distinct row
    codes: Ints | None
    symbols: dict[int, Sequence[Any]]  # for parts of symbols, what their values stand for

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    @functools.cached_property
    def units(self) -> list[Unit]:
        return units_of(self.parts)

    @functools.cached_property
    def blocks(self) -> list[tuple[Any, Floats]]:
        """For each unit, the rows of `values` that it explains, and its X in those."""
        blocks = []
        for unit in self.units:
            X = self.values.T[unit.places].T  # each column stays contiguous
            gaps = np.isnan(X)
            rows: Any = slice(None)
            if gaps.any():
                rows = np.flatnonzero(
                    ~(gaps.all(axis=1) if unit.family._takes_gaps else gaps.any(axis=1))
                )
                if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
                    rows = slice(rows[0], rows[-1] + 1)
            blocks.append((rows, X[rows]))
        return blocks

    def take(self, rows: Any) -> Table:
        if self.codes is None:
            return replace(self, values=self.values[rows])
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(self, values=self.values[used], codes=codes.astype(np.int32))

    def dense(self) -> Table:
        return (
            self
            if self.codes is None
            else replace(self, values=self.values[self.codes], codes=None)
        )

    def _explained(self) -> Bools:
        explained = np.zeros(len(self.values), bool)
        for rows, _ in self.blocks:
            explained[rows] = True
        return explained

    def present(self) -> Bools:
        """Which positions add to the likelihood."""
        return self._explained() if self.codes is None else self._explained()[self.codes]

    def has_values(self) -> bool:
        return any(len(X) for _, X in self.blocks)

    def arrays(self) -> tuple[Any, ...]:
        """What tells it from other data."""
        return self.values, self.codes, self.symbols

    def places(self, number: int) -> slice:
        """Of a part's responses."""
        first = sum(part.width for part in self.parts[:number])
        return slice(first, first + len(self.parts[number].columns))

    def recoded(self, alphabets: dict[int, Sequence[Any]]) -> Table:
        """With each symbol as its place in these, or as unseen."""
        if alphabets == self.symbols:
            return self
        values = self.values.copy()
        for number, alphabet in alphabets.items():
            index, unseen = {symbol: i for i, symbol in enumerate(alphabet)}, len(alphabet) + UNSEEN
            places = np.array(
                [*(index.get(symbol, unseen) for symbol in self.symbols[number]), np.nan]
            )
            own = values[:, self.places(number)]
            own[:] = places[np.nan_to_num(own, nan=-1).astype(np.intp)]
        return replace(self, values=values, symbols=alphabets)

    def sketch(self, most: int) -> Table:
        """A few rows, among which every unit has some if it has any."""
        numbers = np.arange(len(self.values))
        kept = [numbers[rows][:: 1 + len(X) // most] for rows, X in self.blocks]
        return replace(self, values=self.values[np.unique(np.concatenate(kept))], codes=None)

    def joined(self, other: Table) -> Table:
        """The rows of two tables that have no `codes`."""
        if [part.columns for part in self.parts] != [part.columns for part in other.parts]:
            raise ValueError("the partitions differ in their columns")
        both = {i: [*dict.fromkeys([*own, *other.symbols[i]])] for i, own in self.symbols.items()}
        alphabets: Any = both
        values = [table.recoded(alphabets).values for table in (self, other)]
        return replace(self, values=np.concatenate(values), symbols=alphabets)


def read_table(parts: list[Part], columns: Columns) -> Table:
    vectors: list[NDArray[Any]] = []
    symbols: dict[int, Sequence[Any]] = {}
    for number, part in enumerate(parts):
        if isinstance(part.family, Categorical):
            responses, symbols[number] = _symbols(part, columns)
        else:
            responses = [columns.numbers(key) for key in part.columns]
            for key, x in zip(part.columns, responses, strict=True):
                if (outside := part.family._outside(x)) is not None:
                    columns.require(key, x, *outside)
        require_memory(24 * columns.n * len(responses) * part.lags, "the lags", "use fewer")
        vectors += responses
        vectors += [
            _lagged(x, lag + 1, columns.X.offsets) for x in responses for lag in range(part.lags)
        ]
        vectors += list(
            columns.covariates(part.covariates, _firsts(columns.X.offsets, part.lags)).T
        )
    codes, rows = _distinct(vectors) or (None, slice(None))
    n_bytes = 16 * len(vectors[0][rows]) * len(vectors)
    require_memory(n_bytes, f"a copy of {columns.X.name}", "pass less at a time")
    return Table(parts, np.array([vector[rows] for vector in vectors], float).T, codes, symbols)


def _symbols(part: Part, columns: Columns) -> tuple[list[Floats], list[Any]]:
    """The columns of a part have one alphabet."""
    index: dict[Any, int] = {}
    vectors = []
    for key in part.columns:
        coded = columns.symbols(key)
        places = np.full(len(coded.meanings), np.nan)
        for code, symbol in coded.used().items():
            places[code] = index.setdefault(symbol, len(index))
        vectors.append(places[coded.codes])
    return vectors, list(index)


def _lagged(x: NDArray[Any], lag: int, offsets: Ints) -> Floats:
    out = np.full(len(x), np.nan)
    out[lag:] = x[: max(len(x) - lag, 0)]
    out[_firsts(offsets, lag)] = np.nan
    return out


def _firsts(offsets: Ints, count: int) -> Ints:
    """The first few rows of each sequence."""
    rows = offsets[:-1, None] + np.arange(count)
    return rows[rows < offsets[1:, None]]


def _distinct(vectors: list[NDArray[Any]]) -> tuple[Ints, Ints] | None:
    """Each row's code and a row of each code, if all are whole numbers and rows repeat often."""
    n = len(vectors[0])
    if n < _FEWEST_MERGED or any((np.floor(v[:_HEAD]) < v[:_HEAD]).any() for v in vectors):
        return None
    keys, n_keys = np.zeros(n, np.int64), 1
    for vector in vectors:
        low, high = float(np.fmin.reduce(vector)), float(np.fmax.reduce(vector))
        if not max(-low, high) < 2**31:  # or all are missing
            return None
        radix = int(high - low) + 1
        if vector.dtype.kind == "f":
            if (np.floor(vector) < vector).any():
                return None
            vector, radix = np.nan_to_num(vector, nan=high + 1).astype(np.int64), radix + 1
        if (n_keys := n_keys * radix) > _MOST_KEYS:
            return None
        keys *= radix
        np.add(keys, vector, keys, dtype=np.int64, casting="unsafe")
        keys -= int(low)
    if n_keys > 4 * n:
        keys = np.unique(keys, return_inverse=True)[1]
    row_of = np.full(min(n_keys, 4 * n), -1)
    row_of[keys] = np.arange(n)
    is_used = row_of >= 0
    if _REPEATS * np.count_nonzero(is_used) > n:
        return None
    return (np.cumsum(is_used, dtype=np.int32) - np.int32(1))[keys], row_of[is_used]
