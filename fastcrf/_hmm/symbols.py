"""Symbols and state labels, read into small integer codes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._features.labels import plain_label
from fastcrf._hmm.sequences import Sequences, is_missing, is_pandas
from fastcrf._types import Bools, Ints

_CHUNK = 1 << 16  # bounds the temporary arrays, which are wider than the codes
_WIDEST_RANGE = 1 << 20
_ASCII = [chr(code) for code in range(128)]


@dataclass(frozen=True)
class Coded:
    """Position j holds `meanings[codes[j]]`. Some may be unused, and the first may be None."""

    codes: Ints  # uint8 or int32
    meanings: Sequence[Any]
    row_of: Ints | None = None  # each code's place in a model's alphabet, or -1

    def take(self, rows: Bools) -> Coded:
        return replace(self, codes=self.codes[rows])

    @functools.cached_property
    def frequencies(self) -> Ints:
        total, step = np.zeros(len(self.meanings), np.int64), max(_CHUNK, 4 * len(self.meanings))
        for i in range(0, len(self.codes), step):
            total += np.bincount(self.codes[i : i + step], minlength=len(total))
        return total

    @property
    def is_used(self) -> Bools:
        """Which codes occur and are not missing."""
        used = self.frequencies > 0
        used[0] &= self.meanings[0] is not None
        return used

    def used(self) -> dict[int, Any]:
        return {code: self.meanings[code] for code in np.flatnonzero(self.is_used).tolist()}

    def has_values(self) -> bool:
        return bool(self.is_used.any())

    def placed(self, row_of: Ints) -> Coded:
        coded = replace(self, row_of=row_of)
        vars(coded).update(vars(self), row_of=row_of)  # with the frequencies, if they are known
        return coded

    def first_row(self, code: int) -> int:
        return int((self.codes == code).argmax())

    def present(self) -> Bools:
        assert self.row_of is not None
        return (self.row_of >= 0)[self.codes]


class _Codes(dict[Any, int]):
    """Numbers values by first appearance; every way to say "missing" is 0."""

    def __init__(self, sets: bool) -> None:
        super().__init__({None: 0})
        self._sets = sets

    def __missing__(self, value: Any) -> int:
        if is_missing(value):
            return 0
        is_set = self._sets and isinstance(value, frozenset)
        return self.setdefault(
            frozenset(map(plain_label, value)) if is_set else plain_label(value), len(self)
        )


def read_symbols(X: Sequences, sets: bool = False) -> Coded:
    """With `sets`, a position may also hold a set of symbols."""
    parts, kinds = list(filter(len, X.parts)), set(map(type, X.parts))
    if kinds == {str} and parts and parts[0].isascii():
        return Coded(np.frombuffer(parts[0].encode(), np.uint8), _ASCII)
    if kinds == {np.ndarray} and len(set(map(operator.attrgetter("dtype", "ndim"), parts))) == 1:
        with contextlib.suppress(ValueError):  # a part of the wrong shape is named below
            parts = [parts[0] if len(parts) == 1 else np.concatenate(parts)]
    if kinds != {list}:
        parts = [_as_vector(part, X.name) for part in parts]
    if len(parts) == 1 and type(parts[0]) is np.ndarray and parts[0].dtype.kind in "iu":
        low, high = int(parts[0].min()), int(parts[0].max())
        if high - low < min(max(256, len(parts[0])), _WIDEST_RANGE):
            codes: NDArray[Any] = np.empty(
                len(parts[0]), np.uint8 if high - low < 256 else np.int32
            )
            wide = np.uint64 if parts[0].dtype.kind == "u" else np.int64
            np.subtract(parts[0], low, codes, casting="unsafe", dtype=wide)
            return Coded(codes, range(low, high + 1))
    return _by_dictionary(parts, X, sets)


def _as_vector(part: Any, name: str) -> Any:
    if isinstance(part, list | str):
        return part
    if isinstance(part, bytes):
        return np.frombuffer(part, np.uint8)
    array: NDArray[Any] = part if isinstance(part, np.ma.MaskedArray) else np.asarray(part)
    if is_pandas(part) and array.dtype.kind == "f":  # nullable integers must not turn into floats
        array = part.astype(object).to_numpy()
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"a sequence in {name} must have shape (positions,) or (positions, 1), not "
            f"{array.shape}; pass several sequences as a list"
        )
    return array.reshape(-1)


def _chunks(parts: list[Any]) -> Iterator[list[Any]]:
    if set(map(type, parts)) != {list}:
        parts = (  # type: ignore[assignment]
            part[i : i + _CHUNK].tolist() if isinstance(part, np.ndarray) else part[i : i + _CHUNK]
            for part in parts
            for i in range(0, len(part), _CHUNK)
        )
    values = itertools.chain.from_iterable(parts)
    while chunk := list(itertools.islice(values, _CHUNK)):
        yield chunk


def _by_dictionary(parts: list[Any], X: Sequences, sets: bool) -> Coded:
    table = _Codes(sets)
    blocks: list[Ints] = [np.zeros(0, np.uint8)]
    for number, chunk in enumerate(_chunks(parts)):
        if sets and any(issubclass(kind, Set) for kind in set(map(type, chunk))):
            chunk = [frozenset(value) if isinstance(value, Set) else value for value in chunk]
        rest = iter(chunk)
        try:
            codes = np.fromiter(map(table.__getitem__, rest), np.int32, len(chunk))
        except TypeError:
            at = len(chunk) - operator.length_hint(rest) - 1
            raise ValueError(
                f"{X.place(number * _CHUNK + at)}: {chunk[at]!r:.40} is not a str, bytes, int, "
                "bool, finite float or a tuple of these"
            ) from None
        blocks.append(codes.astype(np.uint8) if len(table) <= 256 else codes)
    return Coded(np.concatenate(blocks), list(table))
