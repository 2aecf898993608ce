"""What is known of the states: `y` when fitting, and `allowed` when predicting."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._hmm.data.containers import unnested
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._labels.allowed import AllowedLabels


class Labelling:
    """A label, a set of labels or None for each position of X."""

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

    def allowed(self, classes: list[Any]) -> AllowedLabels:
        if unknown := self.coded.first_unknown(classes):
            row, label = unknown
            place = self._y.place(row)
            raise ValueError(f"{place}: {label!r} is not among the states, {classes!r:.200}")
        return self.coded.allowed(classes, all_as_sets=True)
