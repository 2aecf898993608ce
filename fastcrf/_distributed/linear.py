"""Read a bag of labelled sequences into a CRF's or an MEMM's training set."""

import functools
from collections.abc import Iterable
from typing import Any

from fastcrf._core.threads import Team
from fastcrf._distributed.partitions import DaskPartitions
from fastcrf._linear.training.examples import Partition
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import TrainingSet, build_training_set


def _read(structure: Structure, pairs: Iterable[Any]) -> Partition:
    ys: list[Any] = []

    def sequences() -> Iterable[Any]:
        for number, pair in enumerate(pairs):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ValueError(f"element {number} is not a pair (x, y)")
            ys.append(pair[1])
            yield pair[0]

    def labels() -> Iterable[Any]:
        while ys:
            yield ys.pop()

    return Partition.read(sequences(), labels(), None, structure, Team(1))


def read(client: Any, bag: Any, structure: Structure, team: Team) -> TrainingSet:
    parts = DaskPartitions.of(client, bag, functools.partial(_read, structure))
    return build_training_set(parts, structure, team)
