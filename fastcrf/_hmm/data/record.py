"""`Data`: stacked sequences in the one form that every part of an HMM reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.arrays import as_weights, digest, offsets_of
from fastcrf._core.limits import MAX_OBSERVATION, MAX_SAMPLE_WEIGHT, require_memory
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._kernels.hmm.clusters import QUANTILES, median_steps
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.coding import Coded

Rows = slice | Ints | Bools

_MOST_SORTED = 1 << 15  # values of a column, evenly spread, from which its location is taken
_ROUNDING = 1e-12  # of the largest value: a gap that arithmetic may have left between equal ones


@dataclass(frozen=True)
class Block:
    """What one factor of the emissions reads: its responses, then any lags and covariates.

    A missing number is NaN, and integers may be as narrow as they came. For a column of symbols
    `values` holds codes: `symbols[code]` is the symbol, or None if it is missing, and
    `places[code]` is its place in the model's alphabet, or -1. In the sample of a cohort, `values`
    has a first axis of series.
    """

    values: NDArray[Any]  # (positions, width)
    takes_gaps: bool = False  # whether a row counts if it has any value, and not only with all
    symbols: Sequence[Any] | None = None
    places: Ints | None = None
    covariates: Floats | None = None  # of a regression of symbols, until those are placed

    @functools.cached_property
    def has_gaps(self) -> bool:
        if self.symbols is not None:
            return self.symbols[0] is None or (self.places is not None and self.places.min() < 0)
        return self.values.dtype.kind == "f" and math.isnan(
            np.minimum.reduce(self.values, None, initial=0)
        )

    @functools.cached_property
    def coded(self) -> Coded:
        assert self.symbols is not None
        return Coded(self.values[:, 0], self.symbols)

    def take(self, rows: Rows) -> Block:
        covariates = None if self.covariates is None else self.covariates[rows]
        return Block(self.values[rows], self.takes_gaps, self.symbols, self.places, covariates)

    def with_places(self, places: Ints) -> Block:
        """Return the same symbols, placed in an alphabet. What was counted of them is kept."""
        block = Block(self.values, False, self.symbols, places, self.covariates)
        vars(block)["coded"] = self.coded
        return block

    def numbers(self, rows: Rows = slice(None)) -> Floats:
        """Return these rows as floats; a symbol is its place in the alphabet."""
        if self.places is None:
            return self.values[rows].astype(np.float64, copy=False)
        return np.where(self.places < 0, np.nan, self.places)[self.values[rows]]

    def present(self) -> Bools:
        """Return which positions add to the likelihood."""
        if not self.has_gaps:
            return np.ones(len(self.values), bool)
        if self.symbols is not None:
            is_known = self.coded.is_used if self.places is None else self.places >= 0
            return is_known[self.values[:, 0]]
        combine = np.logical_or if self.takes_gaps else np.logical_and
        return combine.reduce(self.values == self.values, axis=1)

    def present_rows(self) -> tuple[Rows, Floats]:
        """Return those positions, as a slice if they lie together, and their numbers."""
        return self._present_rows, self.numbers(self._present_rows)

    @functools.cached_property
    def _present_rows(self) -> Rows:
        if not self.has_gaps:
            return slice(None)
        (rows,) = self.present().nonzero()
        is_together = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return slice(rows[0], rows[-1] + 1) if is_together else rows


@dataclass(frozen=True)
class Data:
    """Observations, with a block for each factor of the model, and what is known beside them."""

    blocks: list[Block]
    offsets: Ints
    allowed: AllowedLabels | None = None  # the states that each position may be in
    weights: Floats | None = None  # of each sequence
    covariates: Floats | None = None  # the chain's columns at each position; see `Transitions`

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __sizeof__(self) -> int:  # by which Dask judges the cost of moving it
        return 8 * len(self)

    def take(self, rows: Rows, offsets: Ints, weights: Floats | None = None) -> Data:
        """Return these positions, cut into sequences anew."""
        allowed = None if self.allowed is None else self.allowed.take(rows)
        covariates = None if self.covariates is None else self.covariates[rows]
        blocks = [block.take(rows) for block in self.blocks]
        return Data(blocks, offsets, allowed, weights, covariates)

    def weighted(self, sample_weight: ArrayLike | None) -> Data:
        """Weigh the sequences. One of weight 0 keeps its number but loses its positions."""
        if sample_weight is None:
            return self
        weights = as_weights(sample_weight, "sample_weight", MAX_SAMPLE_WEIGHT)
        lengths = np.diff(self.offsets)
        if len(weights) != len(lengths):
            raise ValueError(
                f"sample_weight has {len(weights)} entries for {len(lengths)} sequences"
            )
        if weights.all():
            return replace(self, weights=weights)
        kept = np.repeat(weights > 0, lengths)
        return self.take(kept, offsets_of(lengths * (weights > 0)), weights)

    def present(self) -> Bools:
        """Return which positions add to the likelihood."""
        return functools.reduce(np.logical_or, (block.present() for block in self.blocks))

    def position_weights(self) -> Floats:
        if self.weights is None:
            return np.ones(len(self))
        return np.repeat(self.weights, np.diff(self.offsets))

    def sample_size(self) -> float:
        """Count the positions that are not missing, each by its sequence's weight."""
        is_present = self.present()
        if not is_present.any():
            raise ValueError("there is no data to score: X is empty or missing")
        if self.weights is None:
            return int(np.count_nonzero(is_present))
        return float(self.position_weights() @ is_present)

    def total(self, per_sequence: Floats) -> float:
        """Add up a number for each sequence, by their weights."""
        weights = self.weights
        return float(np.add.reduce(per_sequence if weights is None else per_sequence * weights))

    def digest(self) -> int:
        """Return a checksum that tells this data from other data."""
        blocks = [part for block in self.blocks for part in (block.values, block.symbols)]
        labels = () if self.allowed is None else (self.allowed.codes, self.allowed.sets)
        return digest(self.offsets, self.weights, self.covariates, *blocks, *labels)


def first_rows(offsets: Ints, count: int) -> Ints:
    """Return the first few rows of each sequence."""
    rows = offsets[:-1, None] + np.arange(count)
    return rows[rows < offsets[1:, None]]


def lagged(x: Floats, lags: int, offsets: Ints) -> Floats:
    """Return the columns one row earlier, then two, and so on; NaN before a sequence."""
    require_memory(24 * x.size * lags, "the lags", "use fewer")
    out = np.full((len(x), lags, x.shape[1]), np.nan)
    for lag in range(1, lags + 1):
        out[lag:, lag - 1] = x[: max(len(x) - lag, 0)]
        out[first_rows(offsets, lag), lag - 1] = np.nan
    return out.reshape(len(x), lags * x.shape[1])


def entered_rows(offsets: Ints) -> Ints:
    """Return the rows that a step leads into, which are all but each sequence's first."""
    return np.delete(np.arange(offsets[0], offsets[-1]), first_rows(offsets, 1) - offsets[0])


def location(values: Floats) -> tuple[Floats, Floats]:
    """Return each column's median, and its spread, which for normal data is the deviation.

    The spread is five times the median step between quantiles, so neither outliers nor the distance
    between regimes inflates it. With few distinct values it is five times their least gap, and a
    constant column has 1. Every column must have a value. There may be a first axis of series.
    """
    ordered = sorted_columns(values[..., :: 1 + values.shape[-2] // _MOST_SORTED, :])
    medians, spreads = ordered[:, (ordered.shape[1] - 1) // 2].copy(), 5 * median_steps(ordered)
    for i in np.flatnonzero(~(spreads > 0) | np.isnan(ordered[:, -1])).tolist():
        series, column = divmod(i, values.shape[-1])
        own = values.reshape(-1, *values.shape[-2:])[series, :, column]
        own = own[~np.isnan(own)]
        some = np.sort(own[:: 1 + len(own) // _MOST_SORTED])
        if some[0] == some[-1]:  # the sample may have missed what little differs
            some[0], some[-1] = own.min(), own.max()
        medians[i], spreads[i] = some[(len(some) - 1) // 2], _spread(some)
    shape = *values.shape[:-2], values.shape[-1]
    return medians.reshape(shape), np.maximum(spreads, 1 / MAX_OBSERVATION**2).reshape(shape)


def sorted_columns(values: Floats) -> Floats:
    """Return each column, of each series if there are several, as a sorted row."""
    return np.sort(values.mT).reshape(-1, values.shape[-2])


def _spread(ordered: Floats) -> float:
    if step := median_steps(ordered[None]).item():
        return 5 * step
    # Ties fill most of the column, so the few steps may all lie between regimes.
    distinct = np.unique(ordered)
    if len(distinct) > QUANTILES:
        return _spread(distinct)
    gaps = np.diff(distinct)
    gaps = gaps[gaps > _ROUNDING * abs(distinct).max()]
    return 5 * float(gaps.min()) if len(gaps) else 1.0
