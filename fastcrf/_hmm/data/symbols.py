"""Symbols and state labels, read into small integer codes."""

import contextlib
import itertools
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.types import Ints
from fastcrf._features.tables import as_numpy, is_pandas, unnested
from fastcrf._hmm.data.sequences import Sequences, is_missing
from fastcrf._kernels.checks import copy_to_bytes
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.coding import CHUNK, Coded, Coder, NotALabel

_WIDEST_RANGE = 1 << 20
_ASCII = [chr(code) for code in range(128)]


def read_symbols(X: Sequences, sets: bool = False) -> Coded:
    """Give each distinct symbol a code. With `sets`, a position may hold a set of symbols."""
    parts, kinds = list(filter(len, X.parts)), set(map(type, X.parts))
    if kinds == {str} and parts and all(map(str.isascii, parts)):
        return Coded(np.frombuffer("".join(parts).encode(), np.uint8), _ASCII)
    if kinds == {np.ndarray} and len(set(map(operator.attrgetter("dtype", "ndim"), parts))) == 1:
        with contextlib.suppress(ValueError):  # a part of the wrong shape is named below
            parts = [parts[0] if len(parts) == 1 else np.concatenate(parts)]
    if kinds != {list}:
        parts = [_as_vector(part, X.name) for part in parts]
    are_integers = len(parts) == 1 and type(parts[0]) is np.ndarray and parts[0].dtype.kind in "iu"
    return (are_integers and _by_range(parts[0])) or _by_dictionary(parts, X, sets)


def _by_range(values: NDArray[Any]) -> Coded | None:
    """Code integers by their distance from the least, unless they lie too far apart."""
    if values.dtype == np.int64 and values.flags.c_contiguous and values.flags.aligned:
        narrowed = np.empty(len(values), np.uint8)  # one pass then serves for the three below
        values = narrowed if copy_to_bytes(values, narrowed) else values
    low, high = int(values.min()), int(values.max())
    if high - low >= min(max(256, len(values)), _WIDEST_RANGE):
        return None
    codes: NDArray[Any] = np.empty(len(values), np.uint8 if high - low < 256 else np.int32)
    wide = values.dtype if values.dtype.kind == "u" else np.int64
    np.subtract(values, low, codes, casting="unsafe", dtype=wide)
    return Coded(codes, range(low, high + 1))


def _as_vector(part: Any, name: str) -> Any:
    if isinstance(part, list | str):
        return part
    if isinstance(part, bytes):
        return np.frombuffer(part, np.uint8)
    array: NDArray[Any] = part if isinstance(part, np.ma.MaskedArray) else as_numpy(part)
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
            part[i : i + CHUNK].tolist() if isinstance(part, np.ndarray) else part[i : i + CHUNK]
            for part in parts
            for i in range(0, len(part), CHUNK)
        )
    values = itertools.chain.from_iterable(parts)
    while chunk := list(itertools.islice(values, CHUNK)):
        yield chunk


def _by_dictionary(parts: list[Any], X: Sequences, sets: bool) -> Coded:
    coder = Coder(sets=sets, is_missing=is_missing)
    blocks: list[Ints] = [np.zeros(0, np.uint8)]
    for number, chunk in enumerate(_chunks(parts)):
        try:
            codes = coder.encode(chunk)
        except NotALabel as error:
            (at,) = error.args
            raise ValueError(
                f"{X.place(number * CHUNK + at)}: {chunk[at]!r:.40} is not a str, bytes, int, "
                "bool, finite float or a tuple of these"
            ) from None
        blocks.append(codes.astype(np.uint8) if len(coder) <= 256 else codes)
    return Coded(np.concatenate(blocks), list(coder))


class Labelling:
    """What `y` or `allowed` says of the states: a label, a set or None for each position of X."""

    def __init__(self, y: Any, X: Sequences, name: str) -> None:
        y = unnested(y)
        if X.nested and isinstance(y, list) and len(y) == len(X.parts):
            y = [[None] * len(x) if own is None else own for x, own in zip(X.parts, y, strict=True)]
        has_strings = X.nested and isinstance(X.parts[0], str)  # then so may their labels be
        self._y = Sequences.read(y, None, list | str if has_strings else list, name)
        self._require_lengths(X)
        self.coded = read_symbols(self._y, sets=True)
        self._y = replace(self._y, parts=[])  # from here on it only names places

    def _require_lengths(self, X: Sequences) -> None:
        y, n = self._y, X.offsets[-1]
        theirs, ours = np.diff(X.offsets), np.diff(y.offsets)
        if y.nested and len(ours) != len(theirs):
            raise ValueError(f"X has {len(theirs)} sequences but {y.name} has {len(ours)}")
        if y.nested and (ours != theirs).any():
            s = (ours != theirs).argmax()
            raise ValueError(f"sequence {s} has {theirs[s]} positions but {ours[s]} in {y.name}")
        if y.offsets[-1] != n:
            raise ValueError(
                f"{y.name} has {y.offsets[-1]} entries for {n} positions. It holds a state for "
                "each position; pass the lengths of stacked sequences as lengths="
            )

    def allowed(self, classes: list[Any], is_held_out: bool = False) -> AllowedLabels:
        """Recode the labels. If some are states, a held-out label that is not counts as None."""
        unknown = self.coded.first_unknown(classes)
        if unknown and (not is_held_out or self.coded.labels().keys().isdisjoint(classes)):
            row, label = unknown
            place = self._y.place(row)
            raise ValueError(f"{place}: {label!r} is not among the states, {classes!r:.200}")
        allowed = self.coded.allowed(classes, all_as_sets=True)
        if unknown:
            allowed.sets[~allowed.sets.any(axis=1)] = True
        return allowed
