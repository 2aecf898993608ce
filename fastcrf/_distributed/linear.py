"""Read bags of labelled sequences into a CRF's or an MEMM's training set and held-out data."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from fastcrf._core.threads import Team
from fastcrf._distributed.partitions import DaskPartitions
from fastcrf._linear.estimator import sample_weights
from fastcrf._linear.training.examples import Partition
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import TrainingSet, build_training_set
from fastcrf._linear.training.validation import Validation


def _checked(pairs: Iterable[Any]) -> Iterator[Any]:
    for number, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"element {number} is not a pair (x, y)")
        yield pair


def _read(structure: Structure, pairs: Iterable[Any], weights: Any = None) -> Partition:
    ys: list[Any] = []

    def sequences() -> Iterable[Any]:
        for x, y in _checked(pairs):
            ys.append(y)
            yield x

    def labels() -> Iterable[Any]:
        while ys:
            yield ys.pop()

    weights = sample_weights(None if weights is None else list(weights))
    return Partition.read(sequences(), labels(), weights, structure, Team(1))


def read(client: Any, bags: list[Any], structure: Structure, team: Team) -> TrainingSet:
    """From a bag of pairs and, if there is a second, one of sample weights."""
    parts = DaskPartitions.of(client, functools.partial(_read, structure), *bags)
    return build_training_set(parts, structure, team)


def _unzipped(pairs: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    listed = list(_checked(pairs))
    return [x for x, _ in listed], [y for _, y in listed]


def hold_out(client: Any, bag: Any, _: None, data: TrainingSet, team: Team) -> Validation:
    return Validation(DaskPartitions.of(client, _unzipped, bag), data, team)
