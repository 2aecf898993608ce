"""Observations, and what is known of their states, as the kernels take them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import as_weights, digest, offsets_of
from fastcrf._core.limits import MAX_SAMPLE_WEIGHT
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._labels.allowed import AllowedLabels

Params = dict[str, Floats]  # a model's parameters, by name


@dataclass(frozen=True)
class Observed:
    """`data` is a family's `Numbers` or `Coded`."""

    data: Any
    offsets: Ints
    allowed: AllowedLabels | None = None
    weights: Floats | None = None  # per sequence

    def weighted(self, sample_weight: ArrayLike) -> Observed:
        """A sequence of weight 0 keeps its number but loses its positions, leaving no trace."""
        weights = as_weights(sample_weight, "sample_weight", MAX_SAMPLE_WEIGHT)
        lengths = np.diff(self.offsets)
        if len(weights) != len(lengths):
            raise ValueError(
                f"sample_weight has {len(weights)} entries for {len(lengths)} sequences"
            )
        if weights.all():
            return replace(self, weights=weights)
        kept = np.repeat(weights > 0, lengths)
        allowed = None if self.allowed is None else self.allowed.take(kept)
        return Observed(self.data.take(kept), offsets_of(lengths * (weights > 0)), allowed, weights)

    def digest(self) -> int:
        data, allowed = self.data, self.allowed
        values = (data.values,) if isinstance(data, Numbers) else (data.codes, data.meanings)
        labels = () if allowed is None else (~allowed.codes, np.where(allowed.sets, 0, -np.inf))
        return digest(self.offsets, self.weights, *values, *labels)

    def total(self, per_sequence: Floats) -> float:
        weights = self.weights
        return float(np.add.reduce(per_sequence if weights is None else per_sequence * weights))
