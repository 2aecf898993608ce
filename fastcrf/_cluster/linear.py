"""A CRF's or MEMM's training set, built by the local steps with a merge after each."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._arrays import digest
from fastcrf._cluster.shards import Shards, fetch
from fastcrf._features import constraints, training
from fastcrf._features.corpus import Corpus, Marks
from fastcrf._features.encoding import Piece
from fastcrf._features.labels import LabelReader, in_order
from fastcrf._features.layout import Layout
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema
from fastcrf._features.survey import Survey, mark_transitions
from fastcrf._features.training import Structure, TrainingSet
from fastcrf._limits import MAX_LABELS
from fastcrf._solvers.loss import gradient_kernel
from fastcrf._threads import Team
from fastcrf._types import Bools, Floats, Ints


class Summary(NamedTuple):
    """What some partitions hold."""

    schema: Schema
    labels: list[Any]  # by first appearance
    sizes: list[int]  # the positions in each
    n_sequences: int
    is_partial: bool


class Read(NamedTuple):
    """One partition, in its own numbering."""

    summary: Summary
    corpus: Corpus
    labels: LabelReader


@dataclass(frozen=True)
class Plan:
    """The model's shape. Each machine lays it out for its own instruction set."""

    schema: Schema
    survey: Survey
    layout_arguments: tuple[Any, ...]

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(*self.layout_arguments)

    @functools.cached_property
    def places(self) -> Ints:
        """Where the true weights are. Only these travel, and their order is the same everywhere."""
        return np.flatnonzero(self.layout.is_weight())

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.schema, self.survey, self.layout_arguments)


@dataclass(frozen=True)
class Shard:
    """One partition, in the numbering of all."""

    corpus: Corpus
    marks: Marks

    def data(self, plan: Plan) -> TrainingSet:
        if "_data" not in vars(self):
            vars(self)["_data"] = training.address(
                replace(self.corpus), self.marks, None, plan.layout, plan.survey, Team(1)
            )
        data: TrainingSet = vars(self)["_data"]
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.corpus, self.marks)

    def __sizeof__(self) -> int:  # by which Dask judges the cost of moving it
        return 3 * sys.getsizeof(self.corpus)


def _read(structure: Structure, pairs: Iterable[Any]) -> Read:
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

    schema, corpus, reader = training.read_corpus(sequences(), labels(), None, structure, Team(1))
    summary = Summary(
        schema, reader.labels, [corpus.n_positions], len(corpus.offsets) - 1, reader.is_partial
    )
    return Read(summary, corpus, reader)


def _summary(read: Read) -> Summary:
    return read.summary


def _merge(a: Summary, b: Summary) -> Summary:
    one, other = a.schema, b.schema
    schema = one if any(a.sizes) else other
    if any(a.sizes) and any(b.sizes):
        widths = other.arrays | one.arrays
        kinds = {(own.n_columns, own.columns_are_dense) for own in (one, other)}
        if len(kinds) > 1 or any(widths[key] != width for key, width in other.arrays.items()):
            raise ValueError("the partitions differ in their kind of input, or in its width")
        schema = replace(one, arrays=one.arrays | other.arrays)
        if one.vocabulary is not None and other.vocabulary is not None:
            schema.vocabulary = Vocabulary()
            for own in one.vocabulary, other.vocabulary:
                schema.vocabulary.number(own.names, True)
    labels = list(dict.fromkeys(a.labels + b.labels))
    if len(labels) > MAX_LABELS:
        raise ValueError(f"y has more than {MAX_LABELS:,} distinct labels")
    return Summary(
        schema,
        labels,
        a.sizes + b.sizes,
        a.n_sequences + b.n_sequences,
        a.is_partial or b.is_partial,
    )


def _complete(whole: Summary) -> Summary:
    """With the classes in order, and a name for each column of an embedding."""
    if not whole.labels:
        raise ValueError("there is no data to fit: no position has a label")
    schema = replace(whole.schema)
    if schema.vocabulary is not None and schema.arrays:
        schema.vocabulary = Vocabulary(schema.vocabulary.names.to_list())
        schema.dense_attributes()
    return whole._replace(schema=schema, labels=in_order(whole.labels))


def _align(read: Read, whole: Summary, structure: Structure) -> Shard:
    corpus, own, schema = replace(read.corpus), read.summary.schema, whole.schema
    if own.vocabulary is not None:
        corpus.attributes = np.append(schema.find(own), np.int32(-1))[corpus.attributes]
    if schema.arrays:
        columns = [(key, i) for key, width in schema.arrays.items() for i in range(width)]
        column_of = {column: j for j, column in enumerate(columns)}
        corpus.dense = np.zeros((corpus.n_positions, len(columns)))
        if read.corpus.dense is not None:
            places = [column_of[key, i] for key, width in own.arrays.items() for i in range(width)]
            corpus.dense[:, places] = read.corpus.dense
    marks = read.labels.marks(whole.labels)
    if (forbidden := constraints.forbidden_by(structure.constraints, whole.labels)) is not None:
        constraints.require_legal(corpus, marks, whole.labels, forbidden, structure.constraints)
    return Shard(corpus, marks)


def _survey(shard: Shard, whole: Summary) -> Survey:
    return Survey.of(shard.corpus, shard.marks, whole.schema.dense_attributes(), whole.schema.size)


def _select(
    whole: Summary, survey: Survey, structure: Structure
) -> tuple[Schema, Survey, Ints, Ints | None]:
    schema, survey = replace(whole.schema), survey._replace(seen=survey.seen.copy())
    return schema, *training.select(schema, survey, structure, len(whole.labels))


def _renumber(shard: Shard, selected: Any) -> Shard:
    if (renumbered := selected[3]) is None:
        return shard
    return Shard(replace(shard.corpus, attributes=renumbered[shard.corpus.attributes]), shard.marks)


def _transitions(shard: Shard, selected: Any, structure: Structure) -> Bools:
    schema, _, edges, _ = selected
    tables = training.empty_tables(shard.marks.sets.shape[1], edges, structure)
    if not structure.all_transitions:
        mark_transitions(tables, shard.corpus, shard.marks.codes, schema.dense_attributes(), edges)
    return tables


def _plan(whole: Summary, selected: Any, tables: Bools, structure: Structure) -> Plan:
    schema, survey, edges, _ = selected
    forbidden = constraints.forbidden_by(structure.constraints, whole.labels)
    head = training.head_pattern(tables.copy(), structure, forbidden)
    shape = len(whole.labels), survey.seen, survey.counts, schema.dense_attributes(), edges, head
    return Plan(schema, survey, (*shape, structure.form, forbidden))


def _facts(whole: Summary) -> tuple[Any, ...]:
    return whole[1:]


def _digest(shard: Shard) -> int:
    return digest(shard.corpus.offsets, shard.marks.codes)


def _loss(plan: Plan, job: tuple[Floats, bool], *shards: Shard) -> Floats:
    """The loss, then the gradient and, if asked, the curvature, as one vector."""
    weights, gradient = plan.layout.zeros(), plan.layout.zeros()
    weights[plan.places], curvature = job[0], plan.layout.zeros() if job[1] else None
    loss = 0.0
    for data in (shard.data(plan) for shard in shards):
        loss += gradient_kernel(data, weights, gradient).add(0, len(data.sample_weights), curvature)
    return np.concatenate(
        [[loss], *(v[plan.places] for v in (gradient, curvature) if v is not None)]
    )


def read(
    client: Any, bag: Any, structure: Structure, team: Team
) -> tuple[Schema, list[Any], TrainingSet]:
    """A training set with no sequences of its own, whose loss the workers compute."""
    shards = Shards.of(client, bag, _read, structure)
    whole, rules = (
        shards.submit(_complete, shards.map(_summary).reduce(_merge)),
        shards.share(structure),
    )
    classes, sizes, n_sequences, is_partial = fetch(shards.submit(_facts, whole))
    shards = shards.filled(sizes).map(_align, whole, rules)
    selected = shards.submit(
        _select, whole, shards.map(_survey, whole).reduce(Survey.joined), rules
    )
    shards = shards.map(_renumber, selected)
    tables = shards.map(_transitions, selected, rules).reduce(np.logical_or)
    planned = shards.submit(_plan, whole, selected, tables, rules)
    plan: Plan = fetch(planned)

    def elsewhere(weights: Floats, gradient: Floats, curvature: Floats | None) -> float:
        places, job = plan.places, (weights[plan.places], curvature is not None)
        sums = shards.total(_loss, [planned], job, np.add)
        gradient[places] = sums[1 : 1 + len(places)]
        if curvature is not None:
            curvature[places] = sums[1 + len(places) :]
        return float(sums[0])

    marks = Marks(np.zeros(0, np.int32), np.ones((1, len(classes)), bool))
    empty = Piece(Schema(), False).encode()
    data = training.address(empty, marks, None, plan.layout, plan.survey, team)
    return (
        plan.schema,
        classes,
        replace(
            data,
            n_positions=sum(sizes),
            n_sequences=n_sequences,
            sample_weights=np.ones(1),
            candidates=marks.sets if is_partial else None,
            elsewhere=elsewhere,
            digest_elsewhere=fetch(shards.map(_digest).reduce(operator.add)),
        ),
    )
