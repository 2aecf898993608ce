"""The forms that observations come in, and results in the same form."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Set, ValuesView
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.arrays import as_indices, locate, offsets_of
from fastcrf._core.types import Ints
from fastcrf._features.tables import is_array, is_pandas, snapshot, unnested


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def listed(X: Any) -> Any:
    """Return a generator, a dict's view or a deque as a list of copies, and else X itself."""
    return list(map(snapshot, X)) if isinstance(X, Iterator | ValuesView | ItemsView | deque) else X


class Several(list[Any]):
    """A list whose entries are known to be whole sequences, even if they are strings or short."""


@dataclass(frozen=True)
class Sequences:
    """What the caller passed: one container or, if it is `nested`, one for each sequence."""

    name: str
    parts: list[Any]
    offsets: Ints
    nested: bool
    single: bool  # neither nested nor cut by `lengths`

    @staticmethod
    def read(X: Any, lengths: ArrayLike | None, nests: Any = list, name: str = "X") -> Sequences:
        """Read X. Inside a list, arrays and the types in `nests` are sequences of their own."""
        X, nests = unnested(X), nests | str if isinstance(X, Several) else nests
        if not isinstance(X, str | bytes | list) and not is_array(type(X)):
            if not isinstance(X, Iterable) or isinstance(X, Mapping | Set) or hasattr(X, "nnz"):
                raise ValueError(f"{name} must be a list, array or data frame, not {X!r:.60}")
            X = list(X if isinstance(X, tuple) else map(snapshot, X))

        def is_sequence(kind: type) -> bool:
            return issubclass(kind, nests) or is_array(kind)

        nested = isinstance(X, list) and bool(X) and is_sequence(type(X[0]))
        parts = X if nested else [X]
        if nested and not all(map(is_sequence, set(map(type, parts)))):
            s = next(s for s, part in enumerate(parts) if not is_sequence(type(part)))
            raise ValueError(f"{name}[0] is a sequence, but {name}[{s}] is {parts[s]!r:.40}")
        if nested and lengths is not None:
            raise ValueError(
                f"{name} is a list of sequences already, so leave out lengths; "
                "if its entries are rows, pass it as an array"
            )
        try:
            offsets: Ints = np.fromiter(itertools.accumulate(map(len, parts), initial=0), np.int64)
        except TypeError:
            raise ValueError(f"{name} must hold sequences, not an array of no dimensions") from None
        if lengths is not None:
            n, offsets = offsets[-1], offsets_of(as_indices(lengths, "lengths", offsets[-1] + 1))
            if offsets[-1] != n:
                raise ValueError(f"lengths sum to {offsets[-1]}, but {name} has {n} positions")
        return Sequences(name, parts, offsets, nested, not nested and lengths is None)

    def place(self, row: int) -> str:
        """Name a row of the stacked sequences, for a message."""
        return "{}, sequence {}, position {}".format(self.name, *locate(self.offsets, row))

    def slices(self) -> Iterator[slice]:
        return itertools.starmap(slice, itertools.pairwise(self.offsets.tolist()))

    def each(self) -> list[Any]:
        """Return a container for each sequence, which has that sequence's form and index."""
        if self.nested:
            return self.parts
        (whole,) = self.parts
        return [whole.iloc[where] if is_pandas(whole) else whole for where in self.slices()]

    def per_position(self, rows: NDArray[Any], columns: list[Any] | None = None) -> Any:
        """Cut and wrap stacked results as the input was. In a list, a table stays an array."""
        if not self.nested:
            return shaped_like(self.parts[0], rows, columns)
        kinds = set(map(type, self.parts))
        if kinds in ({list}, {np.ndarray}):
            stacked = shaped_like(self.parts[0], rows, columns)
            return list(map(stacked.__getitem__, self.slices()))
        return [
            shaped_like(part, rows[where], columns)
            for part, where in zip(self.parts, self.slices(), strict=True)
        ]


def shaped_like(part: Any, rows: NDArray[Any], columns: list[Any] | None = None) -> Any:
    if is_pandas(part):
        pandas = sys.modules["pandas"]
        if rows.ndim == 1:
            return pandas.Series(rows, part.index)
        return pandas.DataFrame(rows, part.index, columns)
    return rows.tolist() if isinstance(part, list | tuple) and rows.ndim == 1 else rows
