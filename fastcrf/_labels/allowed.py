"""The labels that each position may take: the one form of `y`, `allowed` and known states."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.types import Bools, Floats, Ints

ANY = -1  # the code of None, whose set is the first and holds every label
IGNORED = -100  # the true label by which PyTorch and Hugging Face mark a position as not scored


@dataclass(frozen=True)
class AllowedLabels:
    """Position j has the label `codes[j]` or, if that is negative, one of `sets[~codes[j]]`."""

    codes: Ints  # int32
    sets: Bools  # (sets, labels)

    @property
    def is_partial(self) -> bool:
        return bool(self.codes.min(initial=0) < 0)

    def take(self, rows: Any) -> AllowedLabels:
        return AllowedLabels(self.codes[rows], self.sets)

    def flags(self) -> Bools:
        """Expand the codes into a (positions, labels) mask of what is allowed."""
        flags = self.sets[np.maximum(~self.codes, 0)] & (self.codes < 0)[:, None]
        (known,) = np.nonzero(self.codes >= 0)
        flags[known, self.codes[known]] = True
        return flags

    def certain(self) -> Ints:
        """Return each position's label where only one is allowed, and elsewhere -1."""
        sole = np.where(self.sets.sum(axis=1) == 1, self.sets.argmax(axis=1), -1)
        return np.append(np.arange(self.sets.shape[1]), sole[::-1]).take(self.codes)

    def accuracy(self, path: Ints, weights: Floats | None = None) -> float:
        """Compute the share of a path's labels that are allowed, where anything is known."""
        codes = self.codes
        known = codes != ANY
        if not known.any():
            raise ValueError("there is no data to score: no position has a label")
        right = np.where(codes >= 0, codes == path, self.sets[np.maximum(~codes, 0), path])
        return float(np.average(right[known], weights=None if weights is None else weights[known]))
