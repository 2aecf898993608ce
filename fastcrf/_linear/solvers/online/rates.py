"""The rate of each weight, which sets how far an online step moves it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._linear.training.structure import FeatureSet

RARE = 3  # attributes that occur no more often are all treated alike
# The dual of a frequent attribute's weight is a sum of many terms, and so the noisier.
COUNT_POWER = 0.3
# n threads that each remove an error e, merged with 1 / gain, leave e (1 − n / gain). So the gain
# must exceed n / 2, and any more shortens the steps.
GAIN_PER_THREAD = 0.65
COLLISIONS = 3  # occurrences for each thread in a round, from which they correct the same error


class Stiffness(NamedTuple):
    """The numbers that set the online rates.

    Weight f has the rate 1 / (strength · shape_f + ridge_f), and the threshold c1 · rate.
    Its ridge_f is `ridge`, or in an update that over the square of its scale.
    """

    strength: float
    ridge: float
    c1: float = 0.0


class Sizes(NamedTuple):
    """The sizes of the whole training set, and of the executor that steps through it."""

    n_positions: int
    n_sequences: int
    n_threads: int
    n_rounds: int  # merges a pass


class Rates:
    """The step size of each weight, and its L1 threshold.

    Each array is a profile: a number for each row of the weights and then for each pair, the last
    of which stands for all further pairs. online.pxi explains those that it reads.
    """

    def __init__(
        self,
        features: FeatureSet,
        sizes: Sizes,
        bits: int,
        has_l1: bool,
        scales: Floats | None = None,
    ) -> None:
        counts, squares = (p.astype(f"float{bits}") for p in _counts_and_squares(features, sizes))
        self._scales = np.ones(1, counts.dtype)
        if scales is not None:  # which differ even among the rare pairs
            parts = features.layout.rows(scales)[:, 0], features.layout.pairs(scales), [1]
            self._scales = np.concatenate(parts, dtype=counts.dtype)
            rare = 0, len(self._scales) - len(counts)
            counts, squares = np.pad(counts, rare, "edge"), np.pad(squares, rare, "edge")
        self.shape = squares * counts**COUNT_POWER  # σ, for a strength of 1
        # From 0 to 1: how surely several threads meet the feature within one round.
        shared = -np.expm1((RARE - counts) / (COLLISIONS * sizes.n_threads * sizes.n_rounds))
        self.gains = 1 + max(GAIN_PER_THREAD * sizes.n_threads - 1, 0) * shared
        self.steps, self.roots = np.zeros_like(counts), np.zeros_like(counts)
        self.thresholds = np.zeros_like(counts) if has_l1 else None
        self.stiffness = Stiffness(0, np.inf)
        # Random signs make the terms that share a row of the sketch cancel on average.
        self._signs = np.random.default_rng(0).integers(2, size=len(counts), dtype=np.int8) * 2 - 1

    def set(self, stiffness: Stiffness) -> None:
        if stiffness == self.stiffness:
            return
        strength, ridge, c1 = self.stiffness = stiffness
        self.ridges = ridge / self._scales**2
        rates = 1 / (strength * self.shape + self.ridges)
        np.multiply(rates, self.gains, out=self.steps)
        np.multiply(np.sqrt(self.steps), self._signs, out=self.roots)
        if self.thresholds is not None:
            np.multiply(rates, c1, out=self.thresholds)


def _counts_and_squares(features: FeatureSet, sizes: Sizes) -> tuple[Floats, Floats]:
    """Find how often each weight's feature occurs, and the mean square of its values."""
    layout, (_, counts, squares, *_) = features.layout, features.statistics
    pairs, k = layout.pair_attributes, layout.k
    (unusual,) = np.nonzero((counts[pairs] > RARE) | (squares[pairs] != 1))
    n = unusual.max(initial=-1) + 2  # one usual attribute stands for the rest
    states = np.concatenate([layout.row_attributes, np.repeat(pairs[:n], layout.pair_counts[:n])])
    tables = np.append(sizes.n_positions, counts[layout.edges]) / k
    boundaries = np.full(layout.n_tables + 1, sizes.n_sequences)
    own_counts = np.concatenate([np.repeat(tables, k), boundaries, counts[states], [0]])
    tables = np.append(1, squares[layout.edges])
    own_squares = np.concatenate([np.repeat(tables, k), tables, [1], squares[states], [1]])
    return np.maximum(own_counts, RARE), np.clip(own_squares, 1e-20, 1e36)
