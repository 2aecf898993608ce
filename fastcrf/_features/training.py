"""From labelled sequences to a training set: the corpus, and which weights the model has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._arrays import digest
from fastcrf._features import constraints
from fastcrf._features.corpus import Corpus, Marks
from fastcrf._features.encoding import Piece, read_pieces
from fastcrf._features.labels import Labelled
from fastcrf._features.layout import SMALLER_MODEL, Form, Layout, to_bits
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema
from fastcrf._features.survey import Survey, mark_transitions, refuse_negative
from fastcrf._features.template import Template
from fastcrf._kernels.design import Design
from fastcrf._limits import require_memory
from fastcrf._threads import Team
from fastcrf._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Structure:
    """The options that decide which weights exist; `CRF` documents them."""

    all_states: bool
    all_transitions: bool
    boundaries: bool
    min_count: int
    edge_features: list[Any]
    form: Form = Form.SEQUENCE
    non_negative: bool = False  # whether the solver needs that of the values
    template: Template | None = None
    constraints: Any = None


@dataclass(frozen=True)
class TrainingSet:
    """All that a solver sees."""

    layout: Layout
    design: Design
    offsets: Ints
    gold: Ints  # negative where a label is only partly known
    candidates: Bools | None  # then, the sets of `Marks`
    sample_weights: Floats
    counts: Ints  # per attribute, how often it occurs
    squares: Floats  # per attribute, the mean square of its values
    sums: Floats  # per attribute, of its values
    n_sequences: int  # as they came
    n_positions: int
    # If the sequences are on other machines: takes weights, fills the gradient and, if given, the
    # curvature, and returns the loss.
    elsewhere: Callable[[Floats, Floats, Floats | None], float] | None = None
    digest_elsewhere: int = 0

    def digest(self) -> int:
        return digest(self.counts, self.sums, self.gold, self.sample_weights, self.digest_elsewhere)

    @functools.cached_property
    def off_centre(self) -> tuple[Ints, Floats, Floats]:
        """The rows, means and variances of the attributes whose mean exceeds their spread."""
        own, n = self.layout.row_attributes, self.n_positions
        means = self.sums[own] / n
        variances = np.maximum(self.counts[own] * self.squares[own] / n - means**2, 0)
        (chosen,) = np.nonzero(means**2 > variances + 1e-100)
        return self.layout.head_rows + chosen, means[chosen], variances[chosen]

    @functools.cached_property
    def mean_square_norm(self) -> float:
        """‖x_j‖² at a typical position, counting its transition."""
        return 1 + float((self.counts * self.squares).sum()) / self.n_positions

    @property
    def is_moderate(self) -> bool:
        """Whether float32 has the range for these values and weights."""
        heaviest, lightest = self.sample_weights.max(), self.sample_weights.min()
        return bool(self.squares.max(initial=1) < 1e12 and heaviest < 1e6 and lightest > 1e-6)


def read_training_set(
    X: Iterable[Any], y: Iterable[Any], weights: Floats | None, structure: Structure, team: Team
) -> tuple[Schema, list[Any], TrainingSet]:
    schema, corpus, labelled = read_corpus(X, y, weights, structure, team)
    if not (classes := labelled.classes()):
        raise ValueError("there is no data to fit: no position has a label and a positive weight")
    marks, k = labelled.marks(classes), len(classes)
    forbidden = constraints.forbidden_by(structure.constraints, classes)
    if forbidden is not None:
        constraints.require_legal(corpus, marks, classes, forbidden, structure.constraints)
    dense = schema.dense_attributes()
    if structure.non_negative:
        refuse_negative(corpus, schema, dense)
    survey, edges, renumbered = select(
        schema, Survey.of(corpus, marks, dense, schema.size), structure, k
    )
    if renumbered is not None:
        corpus.attributes, dense = renumbered[corpus.attributes], renumbered[dense]
    survey.warn_of_faint(corpus, schema, dense)
    tables = empty_tables(k, edges, structure)
    if not structure.all_transitions:
        mark_transitions(tables, corpus, marks.codes, dense, edges)
    head = head_pattern(tables, structure, forbidden)
    layout = Layout(k, survey.seen, survey.counts, dense, edges, head, structure.form, forbidden)
    return schema, classes, address(corpus, marks, weights, layout, survey, team)


def read_corpus(
    X: Iterable[Any], y: Iterable[Any], weights: Floats | None, structure: Structure, team: Team
) -> tuple[Schema, Corpus, Labelled]:
    template = structure.template
    schema = Schema(None if template is None else Vocabulary(), template=template)
    labelled = Labelled(X, y, weights)
    pieces = list(team.pipeline(Piece.encode, read_pieces(labelled, schema, learns=True)))
    corpus = Corpus.join(pieces or [Piece(schema, True).encode()])
    if template and not structure.boundaries:  # no step leads into a first token
        firsts = corpus.offsets[:-1][np.diff(corpus.offsets) > 0]
        corpus.attributes[corpus.starts[firsts, None] + np.flatnonzero(template._is_edge)] = -1
    return schema, corpus, labelled


def select(
    schema: Schema, survey: Survey, structure: Structure, k: int
) -> tuple[Survey, Ints, Ints | None]:
    """Settle the state weights and the edge attributes. Named attributes may be renumbered."""
    kept = survey.counts >= max(structure.min_count, structure.template is not None)
    if structure.all_states:
        survey.seen[:] = to_bits(np.ones(k, bool))
    edges = schema.template_edges()
    survey.seen[~kept] = survey.seen[edges] = 0
    if structure.edge_features:
        edges = np.union1d(edges, schema.matching(structure.edge_features, "edge_features"))
    edges = edges[kept[edges]]
    kept[schema.dense_attributes()] = True
    if schema.vocabulary is None or kept.all():
        return survey, edges, None
    renumbered = schema.restrict(kept)
    return survey.take(kept), renumbered[edges], renumbered


def empty_tables(k: int, edges: Ints, structure: Structure) -> Bools:
    """Which (table, previous, next) have a weight before any is seen; row k is the start."""
    n_tables = structure.form.n_tables(len(edges))
    size = n_tables * (k + 1) * k
    require_memory(64 * size, f"training {size:,} transition weights", SMALLER_MODEL)
    return np.full((n_tables, k + 1, k), structure.all_transitions)


def head_pattern(tables: Bools, structure: Structure, forbidden: Bools | None) -> Ints:
    """The pattern of the transition tables, their start rows and the end row."""
    k = tables.shape[2]
    tables[:1, k] = True
    if structure.template and structure.template._plain is None:
        tables[0, :k] = False
    ends = np.full(k, structure.form is Form.SEQUENCE)
    if forbidden is not None:
        tables, ends = tables & ~forbidden[:, :k], ends & ~forbidden[:k, k]
    boundaries = np.vstack([tables[:, k], ends]) & structure.boundaries
    return np.concatenate([to_bits(tables[:, :k]), to_bits(boundaries)])


def address(
    corpus: Corpus, marks: Marks, weights: Floats | None, layout: Layout, survey: Survey, team: Team
) -> TrainingSet:
    offsets, gold, partial = corpus.offsets, marks.codes, marks.is_partial
    weights = np.ones(len(offsets) - 1) if weights is None else weights[weights > 0]
    # Given the label before it, each position of a local model is a problem of its own.
    apart = layout.form is Form.SAMPLE or (layout.local and not partial)
    if apart and layout.forbidden is not None:
        corpus.allowed = constraints.steps(corpus, gold, layout.forbidden)
    design = layout.design(corpus, team, gold=gold if apart else None)
    if apart:
        weights, offsets = np.repeat(weights, np.diff(offsets)), np.arange(len(gold) + 1)
        design.set_apart(offsets)
    candidates, n_sequences = marks.sets if partial else None, len(corpus.offsets) - 1
    return TrainingSet(
        layout, design, offsets, gold, candidates, weights, *survey[1:], n_sequences, len(gold)
    )
