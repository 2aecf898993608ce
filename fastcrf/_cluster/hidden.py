"""Baum-Welch with its E-step on the workers."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._cluster.excerpts import Excerpt, share_of
from fastcrf._cluster.shards import Shards, fetch
from fastcrf._features.labels import in_order
from fastcrf._hmm.baum_welch import draw_start
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.family import Family, Observed, Params
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.numbers import Numbers
from fastcrf._hmm.passes import Passes
from fastcrf._hmm.sequences import Sequences
from fastcrf._hmm.source import Source
from fastcrf._hmm.states import Allowed, Labelling
from fastcrf._hmm.symbols import Coded
from fastcrf._threads import Team
from fastcrf._types import Floats, Ints

_X = Sequences("X", [], np.zeros(1, np.int64), nested=True, single=False)  # for messages


class Summary(NamedTuple):
    """What some partitions hold. The lists have an entry for each, but for the first two."""

    labels: list[Any]
    symbols: list[Any]
    sizes: list[int]
    present: list[int]  # the positions that are not missing
    longest: list[int]
    columns: list[tuple[int, list[str] | None]]  # for numbers, their width and names
    locations: list[tuple[Floats, Floats]]  # and their medians and spreads, where they have any


@dataclass(frozen=True)
class Read:
    data: Any
    offsets: Ints
    labelling: Labelling | None

    def __sizeof__(self) -> int:  # by which Dask judges the cost of moving it
        return int((self.data.codes if isinstance(self.data, Coded) else self.data.values).nbytes)


@dataclass(frozen=True)
class Located(Numbers):
    """Stands for all the numbers where only their location matters."""

    known: tuple[Floats, Floats]

    def location(self, most: int = 0) -> tuple[Floats, Floats]:
        return self.known


def as_sequence(x: Any) -> Any:
    """In a bag, even a string is a whole sequence."""
    return list(x) if isinstance(x, str | bytes | tuple) else x


def _read(hmm: HMM, elements: Iterable[Any]) -> Read | None:
    pairs = [element if isinstance(element, tuple) else (element, None) for element in elements]
    for number, pair in enumerate(pairs):
        if len(pair) != 2 or not np.iterable(pair[0]):
            raise ValueError(f"element {number} must be a sequence, or if a tuple a pair (x, y)")
    X = Sequences.read([as_sequence(x) for x, _ in pairs], None, hmm._nests)
    y = [as_sequence(own) for _, own in pairs]
    if not X.offsets[-1]:
        return None
    labelling = Labelling(y, X, "y") if any(own is not None for own in y) else None
    return Read(hmm._read(X), X.offsets, labelling)


def _summary(read: Read | None) -> Summary:
    if read is None:
        return Summary([], [], [0], [0], [0], [], [])
    data, symbols, columns, locations = read.data, [], [], []
    if isinstance(data, Coded):
        symbols, present = list(data.used().values()), data.frequencies[data.is_used].sum()
    else:
        columns, present = [(data.values.shape[1], data.columns)], data.present().sum()
        with contextlib.suppress(ValueError):  # a column may have its values in other partitions
            locations = [data.location(len(data.values))]
    labels = [] if read.labelling is None else read.labelling.labels()
    sizes = [[int(n)] for n in (read.offsets[-1], present, np.diff(read.offsets).max())]
    return Summary(labels, symbols, sizes[0], sizes[1], sizes[2], columns, locations)


def _merge(a: Summary, b: Summary) -> Summary:
    joined = Summary._make(map(operator.add, a, b))
    return joined._replace(
        labels=[*dict.fromkeys(joined.labels)], symbols=[*dict.fromkeys(joined.symbols)]
    )


def _sketch(whole: Summary) -> Any:
    """Data that gives a family and its M-step what they ask of the real data."""
    if not any(whole.present):
        raise ValueError("there is no data to fit: the bag is empty or missing")
    if not whole.columns:
        return Coded(np.arange(len(whole.symbols), dtype=np.int32), whole.symbols)
    if len({width for width, _ in whole.columns}) > 1 or not whole.locations:
        raise ValueError("the partitions differ in their columns, or a column has no value")
    medians, spreads = np.quantile(whole.locations, 0.5, axis=0, method="lower")
    return Located(medians[None], False, whole.columns[0][1], (medians, spreads))


def _adapt(read: Read, job: tuple[Family, list[Any]]) -> Observed:
    family, classes = job
    allowed = None if read.labelling is None else read.labelling.allowed(classes)
    return Observed(family.adapt(read.data, _X), read.offsets, allowed)


def _expect(job: tuple[HiddenChain, bool], *shards: Observed) -> tuple[float, Any]:
    model, counting = job
    counts: Any = 0
    total, tables = 0.0, model.family.prepare(model.params, False)
    for observed in shards:
        totals, own = Passes(model.family, observed, model.k, Team(1)).run(
            model.params, tables, counting
        )
        model.require_paths(totals, observed)
        total, counts = total + float(totals.sum()), counts + (0 if own is None else own)
    return total, counts


def _add(a: tuple[float, Any], b: tuple[float, Any]) -> tuple[float, Any]:
    return a[0] + b[0], a[1] + b[1]


@dataclass(frozen=True)
class RemotePasses:
    family: Family
    observed: Observed
    longest: int
    hmm: HMM
    classes: list[Any]
    shards: Shards

    def run(
        self, params: Params, tables: Any, counting: bool, posteriors: None
    ) -> tuple[Floats, Any]:
        model = HiddenChain(self.family, self.classes, params, False)
        total, counts = self.shards.total(_expect, [], (model, counting), _add)
        return np.array([total]), counts.copy() if counting else None

    def digest(self) -> int:
        return int(fetch(self.shards.map(Observed.digest).reduce(operator.add)))

    @functools.cached_property
    def _excerpt(self) -> Observed:
        parts = self.shards.map(Excerpt.of, share_of(self.observed))
        joined: Excerpt = fetch(parts.reduce(Excerpt.joined))
        return joined.observed(self.observed, len(self.classes))

    def draw(self, *arguments: Any) -> Params:
        learner = self.hmm._learner(self.family, self._excerpt, k := len(self.classes))
        return draw_start(self._excerpt, learner, k, *arguments)


class Remote(Source):
    def __init__(self, client: Any, bag: Any, hmm: HMM) -> None:
        self._hmm = hmm._twin(None)
        self._shards = Shards.of(client, bag, _read, self._hmm)
        self._whole: Summary = fetch(self._shards.map(_summary).reduce(_merge))
        self.labels = in_order(self._whole.labels)

    def observed(self, classes: list[Any]) -> Observed:
        """Of no real position, but of the right size and kind."""
        allowed = Allowed(np.zeros(1, np.int32), np.zeros((1, len(classes))))
        offsets = np.array([0, sum(self._whole.sizes)])
        return Observed(_sketch(self._whole), offsets, allowed if self.labels else None)

    def adapt(self, family: Family, observed: Observed) -> Observed:
        return replace(observed, data=family.adapt(observed.data, _X))

    @contextlib.contextmanager
    def passes(self, model: HiddenChain, observed: Observed, n_jobs: int | None) -> Iterator[Any]:
        whole, job = self._whole, self._shards.share((model.family, model.classes))
        shards = self._shards.filled(whole.sizes).map(_adapt, job)
        longest = max(whole.longest)
        yield RemotePasses(model.family, observed, longest, self._hmm, model.classes, shards)
