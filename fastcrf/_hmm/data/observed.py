"""Observations, and what is known of their states, as the kernels take them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import as_weights, digest, offsets_of
from fastcrf._core.limits import MAX_SAMPLE_WEIGHT
from fastcrf._core.types import Floats, Ints
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.coding import Coded

Params = dict[str, Floats]  # a model's parameters, by name


@dataclass(frozen=True)
class Observed:
    """`data` is a family's `Numbers`, `Coded` or `Table`."""

    data: Any
    offsets: Ints
    allowed: AllowedLabels | None = None
    weights: Floats | None = None  # per sequence
    covariates: Floats | None = None  # of the transitions, for each position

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
        offsets = offsets_of(lengths * (weights > 0))
        return Observed(self.data.take(kept), offsets, allowed, weights, self.covariates_at(kept))

    def covariates_at(self, rows: Any) -> Floats | None:
        return None if self.covariates is None else self.covariates[rows]

    def digest(self) -> int:
        data, allowed = self.data, self.allowed
        values = (data.codes, data.meanings) if isinstance(data, Coded) else data.arrays()
        values += () if self.covariates is None else (self.covariates,)
        labels = () if allowed is None else (allowed.codes, allowed.sets)
        return digest(self.offsets, self.weights, *values, *labels)

    def total(self, per_sequence: Floats) -> float:
        weights = self.weights
        return float(np.add.reduce(per_sequence if weights is None else per_sequence * weights))

    def sample_size(self) -> float:
        """How many positions are not missing, each counted by its sequence's weight."""
        is_present = self.data.present()
        if not is_present.any():
            raise ValueError("there is no data to score: X is empty or missing")
        if self.weights is None:
            return int(np.count_nonzero(is_present))
        return float(self.position_weights() @ is_present)

    def position_weights(self) -> Floats:
        if self.weights is None:
            return np.ones(self.offsets[-1])
        return np.repeat(self.weights, np.diff(self.offsets))
