"""An HMM's training data on a cluster, of which this machine sees only a sketch and a sample."""

import contextlib
import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastcrf._base.estimator import with_fit
from fastcrf._core.partitions import Partitions
from fastcrf._core.types import Floats
from fastcrf._distributed.excerpts import Excerpt, share_of
from fastcrf._distributed.partitions import DaskPartitions
from fastcrf._hmm.data.containers import snapshot
from fastcrf._hmm.data.numbers import Located
from fastcrf._hmm.data.observed import Observed
from fastcrf._hmm.data.sequences import Sequences, Several
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.fitting import read_partition
from fastcrf._hmm.forward_backward import ForwardBackward
from fastcrf._hmm.inference import observe
from fastcrf._hmm.parts.table import Table
from fastcrf._hmm.training_data import Partition, TrainingData
from fastcrf._labels.allowed import ANY, AllowedLabels
from fastcrf._labels.coding import Coded

_X = Sequences("X", [], np.zeros(1, np.int64), nested=True, single=False)  # for messages
_SKETCHED_ROWS = 256  # of each partition and unit, from which a table's scales are taken


class Summary(NamedTuple):
    """What some partitions hold. The lists have an entry for each, but for the first."""

    symbols: list[Any]
    sizes: list[int]
    present: list[int]  # the positions that are not missing
    columns: list[tuple[int, list[str] | None]]  # for numbers, their width and names
    locations: list[tuple[Floats, Floats]]  # and their medians and spreads, where they have any
    tables: list[Table]  # for a model from parts, a few rows
    weights: list[float]  # of all positions, if the sequences have any


def as_sequence(x: Any) -> Any:
    """In a bag, even a string is a whole sequence."""
    return list(x) if isinstance(x, str | bytes | tuple) else x


def _unzipped(elements: Iterable[Any]) -> tuple[list[Any], list[Any] | None]:
    elements = elements if isinstance(elements, list) else map(snapshot, elements)
    pairs = [element if isinstance(element, tuple) else (element, None) for element in elements]
    for number, pair in enumerate(pairs):
        if len(pair) != 2 or not np.iterable(pair[0]):
            raise ValueError(f"element {number} must be a sequence, or if a tuple a pair (x, y)")
    X, y = ([as_sequence(pair[i]) for pair in pairs] for i in (0, 1))
    return Several(X), y if any(own is not None for own in y) else None


def _read(hmm: HMM, elements: Iterable[Any], weights: Any = None) -> Partition | None:
    part, _ = read_partition(
        hmm, *_unzipped(elements), None, None if weights is None else list(weights)
    )
    return part if part.offsets[-1] else None


def _held_out(hmm: HMM, fit: Any, elements: Iterable[Any]) -> Observed:
    return observe(with_fit(hmm, fit), *_unzipped(elements))


def _sizes(part: Observed) -> list[int]:
    return [int(part.offsets[-1])]


def _summary(read: Partition | None) -> Summary:
    if read is None:
        return Summary([], [0], [0], [], [], [], [])
    part, weights = Observed(read.data, read.offsets), []
    if read.weights is not None:
        part = part.weighted(read.weights)
        weights = [part.total(np.diff(part.offsets).astype(float))]
    data, symbols, columns, locations, tables = part.data, [], [], [], []
    if isinstance(data, Coded):
        symbols, present = list(data.used().values()), data.frequencies[data.is_used].sum()
    elif isinstance(data, Table):
        tables, present = [data.sketch(_SKETCHED_ROWS)], data.present().sum()
    else:
        columns, present = [(data.values.shape[1], data.columns)], data.present().sum()
        with contextlib.suppress(ValueError):  # a column may have its values in other partitions
            locations = [data.location(len(data.values))]
    return Summary(
        symbols, [int(part.offsets[-1])], [int(present)], columns, locations, tables, weights
    )


def _merge(a: Summary, b: Summary) -> Summary:
    joined = Summary._make(map(operator.add, a, b))
    return joined._replace(symbols=[*dict.fromkeys(joined.symbols)])


def _stand_in(whole: Summary) -> Any:
    """Data that gives a family and its M-step what they ask of the real data."""
    if whole.tables:
        return functools.reduce(Table.joined, whole.tables)
    if not whole.columns:
        return Coded(np.arange(len(whole.symbols), dtype=np.int32), whole.symbols)
    if len({width for width, _ in whole.columns}) > 1 or not whole.locations:
        raise ValueError("the partitions differ in their columns, or a column has no value")
    medians, spreads = np.quantile(whole.locations, 0.5, axis=0, method="lower")
    return Located(medians[None], False, whole.columns[0][1], (medians, spreads))


def _excerpt(part: ForwardBackward, share: float) -> Excerpt:
    return Excerpt.of(part.observed, share)


class RemoteData(TrainingData):
    def __init__(self, client: Any, bags: list[Any], hmm: HMM) -> None:
        """From a bag of sequences and, if there is a second, one of sample weights."""
        self._client = client
        parts = DaskPartitions.of(client, functools.partial(_read, with_fit(hmm, None)), *bags)
        self._whole: Summary = parts.reduce(_summary, _merge)
        if not any(self._whole.present):
            raise ValueError("there is no data to fit: the bag is empty or missing")
        super().__init__(parts.without_empty(self._whole.sizes), _X)
        self._sample: Observed | None = None

    def _sketch(self, k: int) -> Observed:
        """Of no real position, but of the right size and kind."""
        allowed = AllowedLabels(np.full(1, ANY, np.int32), np.ones((1, k), bool))
        offsets = np.array([0, sum(self._whole.sizes)])
        weights = np.array([sum(self._whole.weights) / offsets[1]]) if self._whole.weights else None
        return Observed(_stand_in(self._whole), offsets, allowed if self.labels else None, weights)

    def held_out(self, hmm: Any, fit: Any, X: Any, y: Any) -> Partitions:
        """X is a bag."""
        parts = DaskPartitions.of(self._client, functools.partial(_held_out, hmm, fit), X)
        sizes = parts.reduce(_sizes, operator.add)
        return parts.without_empty(sizes) if any(sizes) else parts

    def sample(self) -> Observed:
        if self._sample is None:
            excerpt = self.parts.reduce(_excerpt, Excerpt.joined, share_of(self.overview))
            self._sample = excerpt.observed(self.overview)
        return self._sample
