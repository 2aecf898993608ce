"""A bounded part of every partition, from which an HMM's starts are drawn."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.arrays import offsets_of
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Observed
from fastcrf._hmm.parts.table import Table
from fastcrf._labels.coding import Coded

_VALUES = 1 << 18
_FEWEST_ROWS = 1 << 13
_FEWEST_SEQUENCES = 8  # of each partition
_RUN = 8  # neighbouring positions stay together, since starts also look at steps


def share_of(whole: Observed) -> float:
    """How much of the data to take."""
    width = 1 if isinstance(whole.data, Coded) else whole.data.values.shape[1]
    return max(_VALUES // width, _FEWEST_ROWS) / int(whole.offsets[-1])


def _thinned(rows: Ints, offsets: Ints, most: int) -> Ints:
    """About `most` of the rows, evenly spread: whole sequences, or runs along a few long ones."""
    _, rank = np.unique(np.searchsorted(offsets, rows, "right"), return_inverse=True)
    step = max(1, min(len(rows) // most, int(rank.max(initial=0)) // _FEWEST_SEQUENCES))
    rows = rows[rank % step == 0]
    return rows[np.arange(len(rows)) // _RUN % max(1, len(rows) // most) == 0]


class Excerpt(NamedTuple):
    values: NDArray[Any]  # rows of numbers, or places in the model's alphabet
    states: Ints  # -1 where not certain
    lengths: Ints
    covariates: Floats  # of the transitions; it may have no column

    @staticmethod
    def of(part: Observed, share: float) -> Excerpt:
        """That share of the positions, and as many again that have a label, as those may be few."""
        data, offsets, present = part.data, part.offsets, np.flatnonzero(part.data.present())
        states = np.full(offsets[-1], -1) if part.allowed is None else part.allowed.certain()
        most = max(int(share * offsets[-1]), _FEWEST_SEQUENCES * _RUN)
        labelled = present[states[present] >= 0]
        rows = np.union1d(_thinned(present, offsets, most), _thinned(labelled, offsets, most))
        if isinstance(data, Table):
            values = data.take(rows).dense().values
        elif isinstance(data, Numbers):
            values = data.values[rows]
        else:
            values = data.row_of[data.codes[rows]]
        lengths = np.diff(np.searchsorted(rows, offsets))
        covariates = np.zeros((len(rows), 0)) if part.covariates is None else part.covariates[rows]
        return Excerpt(values, states[rows], lengths[lengths > 0], covariates)

    def joined(self, other: Excerpt) -> Excerpt:
        return Excerpt._make(map(np.concatenate, zip(self, other, strict=True)))

    def observed(self, whole: Observed) -> Observed:
        """In the form of `whole`, which stands for all the data but has no positions."""
        if isinstance(whole.data, Coded):
            places, codes = np.unique(self.values, return_inverse=True)
            data: Any = Coded(codes.astype(np.int32), range(len(places)), places.astype(np.int32))
        elif isinstance(whole.data, Table):
            data = replace(whole.data, values=self.values)
        else:
            data = replace(whole.data, values=self.values, gaps=True)
        allowed = whole.allowed and replace(whole.allowed, codes=self.states)
        covariates = self.covariates if self.covariates.size else None
        return Observed(data, offsets_of(self.lengths), allowed, None, covariates)
