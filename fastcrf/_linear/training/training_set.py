"""Build a training set from partitions, whether there is one here or many on a cluster.

Each step asks every partition a question, and merges the answers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.arrays import digest
from fastcrf._core.limits import MAX_LABELS
from fastcrf._core.partitions import Partitions
from fastcrf._core.threads import Team
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._features.schema import Schema
from fastcrf._labels.constraints import forbidden_by, require_legal
from fastcrf._labels.values import in_order
from fastcrf._linear.layout import Layout
from fastcrf._linear.model import LinearModel
from fastcrf._linear.training.collinearity import CollinearitySample
from fastcrf._linear.training.examples import Examples, Partition
from fastcrf._linear.training.statistics import Statistics, mark_transitions, refuse_negative
from fastcrf._linear.training.structure import (
    FeatureSet,
    Structure,
    empty_tables,
    head_pattern,
    select_attributes,
)


@dataclass(frozen=True)
class TrainingSet:
    """The encoded examples, with the attributes, labels and weights that the model will have."""

    schema: Schema
    classes: list[Any]
    features: FeatureSet
    parts: Partitions  # of `Examples`
    n_sequences: int
    n_positions: int

    @property
    def layout(self) -> Layout:
        return self.features.layout

    @property
    def statistics(self) -> Statistics:
        return self.features.statistics

    @property
    def local(self) -> Examples:
        """The examples, if they are one partition in this process; otherwise None."""
        return self.parts.local

    @functools.cached_property
    def is_partial(self) -> bool:
        """Whether some label is unknown, or one of a set."""
        return self.parts.reduce(operator.attrgetter("labels.is_partial"), operator.or_)

    @functools.cached_property
    def sample_weights(self) -> WeightSummary:
        return self.parts.reduce(WeightSummary.of, WeightSummary.merged)

    @functools.cached_property
    def sample(self) -> CollinearitySample:
        """The result of the test for collinear attributes."""
        dense = self.features.dense
        return CollinearitySample.of(self.parts, self.statistics, dense, self.n_positions)

    def with_pairs(self, seen: Ints, team: Team) -> TrainingSet:
        """Copy a local training set, with state weights for these (attribute, label) bits."""
        statistics = self.statistics._replace(seen=seen)
        features = replace(self.features, statistics=statistics)
        parts = self.parts.map(Examples.with_features, features, team)
        return replace(self, features=features, parts=parts)

    def model(self, weights: Floats) -> LinearModel:
        return LinearModel(self.schema, self.classes, self.layout, weights)

    def weights_of(self, model: LinearModel) -> Floats:
        """Lay out another model's weights for this set, matching them by name."""
        return model.transfer(self.schema, self.classes, self.layout)

    def digest(self) -> int:
        """Compute a checksum of the data, by which a checkpoint recognises its job."""
        labels = self.parts.reduce(_digest, operator.add)
        return digest(self.statistics.counts, self.statistics.sums, labels)


class WeightSummary(NamedTuple):
    """The number, sum and range of the examples' sample weights."""

    n: int
    total: float
    least: float
    most: float

    @staticmethod
    def of(part: Examples) -> WeightSummary:
        own = part.sample_weights
        return WeightSummary(len(own), float(own.sum()), float(own.min()), float(own.max()))

    def merged(self, other: WeightSummary) -> WeightSummary:
        extremes = min(self.least, other.least), max(self.most, other.most)
        return WeightSummary(self.n + other.n, self.total + other.total, *extremes)


class Summary(NamedTuple):
    """The attributes, labels and sizes of some partitions."""

    schema: Schema
    labels: dict[Any, None]  # by first appearance
    sizes: list[int]  # the positions in each
    n_sequences: int

    @staticmethod
    def of(part: Partition) -> Summary:
        corpus = part.corpus
        return Summary(
            part.schema, part.labels.labels(), [corpus.n_positions], len(corpus.offsets) - 1
        )

    def merged(self, other: Summary) -> Summary:
        schema = self.schema if any(self.sizes) else other.schema
        if any(self.sizes) and any(other.sizes):
            schema = self.schema.merged(other.schema)
        if len(labels := self.labels | other.labels) > MAX_LABELS:
            raise ValueError(f"y has more than {MAX_LABELS:,} distinct labels")
        return Summary(
            schema, labels, self.sizes + other.sizes, self.n_sequences + other.n_sequences
        )


def read_training_set(
    X: Any, y: Any, weights: Floats | None, structure: Structure, team: Team
) -> TrainingSet:
    """Build a training set in this process, as one partition."""
    return build_training_set(
        Partitions([Partition.read(X, y, weights, structure, team)]), structure, team
    )


def build_training_set(
    parts: Partitions, structure: Structure, team: Team, more_labels: Iterable[Any] = ()
) -> TrainingSet:
    """Number the attributes and labels of all partitions alike, and choose the weights.

    Each of `parts` is a `Partition`. The model also gets `more_labels`, which they may lack.
    """
    schema, labels, sizes, n_sequences = parts.reduce(Summary.of, Summary.merged)
    if not labels:
        raise ValueError("there is no data to fit: no position has a label and a positive weight")
    classes = in_order(dict.fromkeys(more_labels) | labels)
    k = len(classes)
    dense = schema.dense_attributes()
    parts = parts.without_empty(sizes).map(_align, schema, classes, structure)
    local_team = None if parts.local is None else team
    statistics = parts.reduce(_statistics, Statistics.joined, dense, schema.size, local_team)
    kept, edges = select_attributes(schema, statistics, structure, k)
    if schema.vocabulary is not None and not kept.all():
        schema, renumbered = schema.keeping(kept)
        statistics, dense, edges = statistics.take(kept), renumbered[dense], renumbered[edges]
        parts = parts.map(Examples.renumbered, renumbered)
    tables = empty_tables(k, edges, structure)
    if not structure.all_transitions:
        tables = parts.reduce(_seen_transitions, np.logical_or, tables, dense, edges)
    forbidden = forbidden_by(structure.constraints, classes)
    head = head_pattern(tables, structure, forbidden)
    features = FeatureSet(k, statistics, dense, edges, head, structure.form, forbidden)
    parts = parts.map(Examples.with_features, features, local_team)
    return TrainingSet(schema, classes, features, parts, n_sequences, sum(sizes))


def _align(part: Partition, schema: Schema, classes: list[Any], structure: Structure) -> Examples:
    """Renumber a partition by the shared schema and classes, and check it against the options."""
    corpus = part.corpus if part.schema is schema else schema.adopt(part.corpus, part.schema)
    labels = part.labels.allowed(classes)
    require_legal(labels, corpus.offsets, corpus.numbers, classes, structure.constraints)
    if not structure.takes_negative_values:
        refuse_negative(corpus, schema, schema.dense_attributes())
    return Examples(corpus, labels, part.weights)


def _statistics(part: Examples, dense: Ints, size: int, team: Team | None) -> Statistics:
    return Statistics.of(part.corpus, part.labels, dense, size, team)


def _seen_transitions(part: Examples, unseen: Bools, dense: Ints, edges: Ints) -> Bools:
    mark_transitions(tables := unseen.copy(), part.corpus, part.labels.codes, dense, edges)
    return tables


def _digest(part: Examples) -> int:
    return digest(part.sequence_offsets, part.gold, part.sample_weights)
