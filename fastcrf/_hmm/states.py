"""What is known of the states: `y` when fitting, and `allowed` when predicting."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcrf._features.labels import in_order
from fastcrf._hmm.sequences import Sequences
from fastcrf._hmm.symbols import read_symbols
from fastcrf._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Allowed:
    """Position j may be in the states where `sets[set_of[j]]` is 0 rather than -inf."""

    set_of: Ints
    sets: Floats

    def take(self, rows: Bools) -> Allowed:
        return Allowed(self.set_of[rows], self.sets)

    def certain(self) -> Ints:
        """Each position's state where only one is allowed, and elsewhere -1."""
        is_open = self.sets == 0
        return np.where(is_open.sum(axis=1) == 1, is_open.argmax(axis=1), -1).take(self.set_of)


class Labelling:
    """A label, a set of labels or None for each position of X."""

    def __init__(self, y: Any, X: Sequences, name: str) -> None:
        if X.nested and isinstance(y, list) and len(y) == len(X.parts):
            y = [[None] * len(x) if own is None else own for x, own in zip(X.parts, y, strict=True)]
        self._y = Sequences.read(y, None, name=name)
        self._require_lengths(X)
        self._coded = read_symbols(self._y, sets=True)
        self._y = replace(self._y, parts=[])  # from here on it only names places
        self._sets = {
            code: meaning if isinstance(meaning, frozenset) else frozenset([meaning])
            for code, meaning in self._coded.used().items()
        }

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

    def labels(self) -> list[Any]:
        members = (sorted(own, key=repr) for own in self._sets.values())  # a set has no order
        return in_order(dict.fromkeys(itertools.chain.from_iterable(members)))

    def allowed(self, classes: Iterable[Any]) -> Allowed:
        index = {label: i for i, label in enumerate(classes)}
        sets = np.full((1 + len(self._sets), len(index)), -np.inf)
        sets[0], row_of = 0, np.zeros(len(self._coded.meanings), np.int32)
        for row, (code, labels) in enumerate(self._sets.items(), 1):
            if unknown := labels - index.keys():
                raise ValueError(
                    f"{self._y.place(self._coded.first_row(code))}: {min(unknown, key=repr)!r} "
                    f"is not among the states, {list(index)!r:.200}"
                )
            row_of[code] = row
            sets[row, [index[label] for label in labels]] = 0
        return Allowed(row_of[self._coded.codes], sets)
