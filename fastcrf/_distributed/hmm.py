"""An HMM's training data on a cluster, of which this machine sees only a sample."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.partitions import Partitions
from fastcrf._core.types import Ints
from fastcrf._distributed.partitions import DaskPartitions
from fastcrf._features.tables import snapshot
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.data.roles import Roles
from fastcrf._hmm.data.sequences import Several
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.parts import Part
from fastcrf._hmm.training.partitions import Observe, Partition, TrainingData
from fastcrf._hmm.training.settling import expected_columns
from fastcrf._hmm.training.starts import rare_rows
from fastcrf._labels.allowed import AllowedLabels

_VALUES = 1 << 18  # in the sample
_FEWEST_ROWS = 1 << 13
_FEWEST_SEQUENCES = 8  # of each partition
_RUN = 8  # neighbouring positions stay together, since starts also look at steps


class RemoteData(TrainingData):
    def __init__(self, client: Any, bags: list[Any], hmm: HMM) -> None:
        """Read a bag of sequences and, if there is a second, one of sample weights."""
        self._client = client
        partitions = DaskPartitions.of(
            client, functools.partial(_read, *expected_columns(hmm)), *bags
        )
        sizes = partitions.reduce(_size_as_read, operator.add)
        if not any(sizes):
            raise ValueError("there is no data to fit: the bag is empty or missing")
        super().__init__(partitions.without_empty(sizes))

    def held_out(self, observe: Observe, X: Any, y: Any) -> Partitions:
        """X is a bag."""
        partitions = DaskPartitions.of(self._client, functools.partial(_held_out, observe), X)
        sizes = partitions.reduce(_size, operator.add)
        return partitions.without_empty(sizes) if any(sizes) else partitions

    def _sample(self) -> Data:
        excerpts = self.partitions.reduce(_excerpt, operator.add, self.size.positions)
        blocks = [
            _joined(own) for own in zip(*(excerpt.blocks for excerpt in excerpts), strict=True)
        ]
        offsets = offsets_of(np.concatenate([np.diff(excerpt.offsets) for excerpt in excerpts]))
        allowed, covariates = None, None
        if labelled := [excerpt.allowed for excerpt in excerpts if excerpt.allowed is not None]:
            states = [e.allowed.certain() if e.allowed else np.full(len(e), -1) for e in excerpts]
            allowed = AllowedLabels(np.concatenate(states, dtype=np.int32), labelled[0].sets[:1])
        if self.roles.of_chain:
            covariates = np.vstack([excerpt.covariates for excerpt in excerpts])
        return Data(blocks, offsets, allowed, None, covariates)


def as_sequence(x: Any) -> Any:
    """Return an element of a bag, where even a string is a whole sequence, as one."""
    return list(x) if isinstance(x, str | bytes | tuple) else x


def _unzipped(elements: Iterable[Any]) -> tuple[list[Any], list[Any] | None]:
    elements = elements if isinstance(elements, list) else map(snapshot, elements)
    pairs = [element if isinstance(element, tuple) else (element, None) for element in elements]
    for number, pair in enumerate(pairs):
        if len(pair) != 2 or not np.iterable(pair[0]):
            raise ValueError(f"element {number} must be a sequence, or if a tuple a pair (x, y)")
    X, y = ([as_sequence(pair[i]) for pair in pairs] for i in (0, 1))
    return Several(X), y if any(own is not None for own in y) else None


def _read(
    parts: list[Part], roles: Roles, elements: Iterable[Any], weights: Any = None
) -> Partition:
    X, y = _unzipped(elements)
    return Partition.read(X, y, None, None if weights is None else list(weights), parts, roles)


def _held_out(observe: Observe, elements: Iterable[Any]) -> Data:
    return observe(*_unzipped(elements))[1]


def _size(data: Data) -> list[int]:
    return [len(data)]


def _size_as_read(partition: Partition) -> list[int]:
    return _size(partition.data.weighted(partition.weights))


def _excerpt(data: Data, n_positions: int) -> list[Data]:
    """Return this partition's share of the sample, and as many rows again that have a label."""
    wanted = max(_VALUES // sum(block.values.shape[1] for block in data.blocks), _FEWEST_ROWS)
    most = max(wanted * len(data) // n_positions, _FEWEST_SEQUENCES * _RUN)
    present = np.flatnonzero(data.present())
    labelled = (
        present[:0] if data.allowed is None else present[data.allowed.certain()[present] >= 0]
    )
    rows = np.union1d(_thinned(present, data.offsets, most), _thinned(labelled, data.offsets, most))
    for block in data.blocks:
        rows = np.union1d(rows, rare_rows(block, rows))
    lengths = np.diff(np.searchsorted(rows, data.offsets))
    return [data.take(rows, offsets_of(lengths[lengths > 0]))]


def _thinned(rows: Ints, offsets: Ints, most: int) -> Ints:
    """Return about `most` of the rows, evenly spread: whole sequences, or runs along long ones."""
    _, rank = np.unique(np.searchsorted(offsets, rows, "right"), return_inverse=True)
    step = max(1, min(len(rows) // most, int(rank.max(initial=0)) // _FEWEST_SEQUENCES))
    rows = rows[rank % step == 0]
    return rows[np.arange(len(rows)) // _RUN % max(1, len(rows) // most) == 0]


def _joined(blocks: tuple[Block, ...]) -> Block:
    """Stack blocks. Each partition has its own codes for symbols, but their places agree."""
    values = np.vstack([block.numbers() for block in blocks])
    if blocks[0].places is None:
        return Block(values, blocks[0].takes_gaps)
    places, codes = np.unique(np.nan_to_num(values, nan=-1), return_inverse=True)
    return Block(
        codes.reshape(-1, 1).astype(np.int32), False, places.tolist(), places.astype(np.int32)
    )
