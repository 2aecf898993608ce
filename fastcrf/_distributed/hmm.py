"""An HMM's training data on a cluster, of which this machine sees only a sketch and a sample."""

import contextlib
import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcrf._base.estimator import with_fit
from fastcrf._core.types import Floats
from fastcrf._distributed.excerpts import Excerpt, share_of
from fastcrf._distributed.partitions import DaskPartitions
from fastcrf._hmm.data.containers import snapshot
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Observed
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.fitting import read_partition
from fastcrf._hmm.forward_backward import ForwardBackward
from fastcrf._hmm.training_data import Partition, TrainingData
from fastcrf._labels.allowed import ANY, AllowedLabels
from fastcrf._labels.coding import Coded

_X = Sequences("X", [], np.zeros(1, np.int64), nested=True, single=False)  # for messages


class Summary(NamedTuple):
    """What some partitions hold. The lists have an entry for each, but for the first."""

    symbols: list[Any]
    sizes: list[int]
    present: list[int]  # the positions that are not missing
    columns: list[tuple[int, list[str] | None]]  # for numbers, their width and names
    locations: list[tuple[Floats, Floats]]  # and their medians and spreads, where they have any


@dataclass(frozen=True)
class Located(Numbers):
    """Stands for all the numbers where only their location matters."""

    known: tuple[Floats, Floats]

    def location(self, most: int = 0) -> tuple[Floats, Floats]:
        return self.known


def as_sequence(x: Any) -> Any:
    """In a bag, even a string is a whole sequence."""
    return list(x) if isinstance(x, str | bytes | tuple) else x


def _read(hmm: HMM, elements: Iterable[Any]) -> Partition | None:
    elements = elements if isinstance(elements, list) else map(snapshot, elements)
    pairs = [element if isinstance(element, tuple) else (element, None) for element in elements]
    for number, pair in enumerate(pairs):
        if len(pair) != 2 or not np.iterable(pair[0]):
            raise ValueError(f"element {number} must be a sequence, or if a tuple a pair (x, y)")
    X, y = ([as_sequence(pair[i]) for pair in pairs] for i in (0, 1))
    part, _ = read_partition(hmm, X, y if any(own is not None for own in y) else None)
    return part if part.offsets[-1] else None


def _summary(read: Partition | None) -> Summary:
    if read is None:
        return Summary([], [0], [0], [], [])
    data, symbols, columns, locations = read.data, [], [], []
    if isinstance(data, Coded):
        symbols, present = list(data.used().values()), data.frequencies[data.is_used].sum()
    else:
        columns, present = [(data.values.shape[1], data.columns)], data.present().sum()
        with contextlib.suppress(ValueError):  # a column may have its values in other partitions
            locations = [data.location(len(data.values))]
    return Summary(symbols, [int(read.offsets[-1])], [int(present)], columns, locations)


def _merge(a: Summary, b: Summary) -> Summary:
    joined = Summary._make(map(operator.add, a, b))
    return joined._replace(symbols=[*dict.fromkeys(joined.symbols)])


def _stand_in(whole: Summary) -> Any:
    """Data that gives a family and its M-step what they ask of the real data."""
    if not whole.columns:
        return Coded(np.arange(len(whole.symbols), dtype=np.int32), whole.symbols)
    if len({width for width, _ in whole.columns}) > 1 or not whole.locations:
        raise ValueError("the partitions differ in their columns, or a column has no value")
    medians, spreads = np.quantile(whole.locations, 0.5, axis=0, method="lower")
    return Located(medians[None], False, whole.columns[0][1], (medians, spreads))


def _excerpt(part: ForwardBackward, share: float) -> Excerpt:
    return Excerpt.of(part.observed, share)


class RemoteData(TrainingData):
    def __init__(self, client: Any, bag: Any, hmm: HMM) -> None:
        parts = DaskPartitions.of(client, functools.partial(_read, with_fit(hmm, None)), bag)
        self._whole: Summary = parts.reduce(_summary, _merge)
        if not any(self._whole.present):
            raise ValueError("there is no data to fit: the bag is empty or missing")
        super().__init__(parts.without_empty(self._whole.sizes), _X)
        self._sample: Observed | None = None

    def _sketch(self, k: int) -> Observed:
        """Of no real position, but of the right size and kind."""
        allowed = AllowedLabels(np.full(1, ANY, np.int32), np.ones((1, k), bool))
        offsets = np.array([0, sum(self._whole.sizes)])
        return Observed(_stand_in(self._whole), offsets, allowed if self.labels else None)

    def sample(self) -> Observed:
        if self._sample is None:
            excerpt = self.parts.reduce(_excerpt, Excerpt.joined, share_of(self.overview))
            self._sample = excerpt.observed(self.overview)
        return self._sample
