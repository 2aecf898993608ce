"""From labelled sequences to a training set: the corpus, and which weights the model has."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import Piece, read_pieces
from fastcrf._features.labels import Labelled
from fastcrf._features.layout import SMALLER_MODEL, Form, Layout, empty_bits, to_bits
from fastcrf._features.schema import Schema
from fastcrf._kernels import patterns
from fastcrf._kernels.design import Design
from fastcrf._limits import BadPlace, require_memory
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


@dataclass(frozen=True)
class TrainingSet:
    """All that a solver sees."""

    layout: Layout
    design: Design
    offsets: Ints
    gold: Ints
    sample_weights: Floats
    counts: Ints  # per attribute, how often it occurs
    squares: Floats  # per attribute, the mean square of its values
    sums: Floats  # per attribute, of its values
    n_sequences: int  # as they came

    @functools.cached_property
    def off_centre(self) -> tuple[Ints, Floats, Floats]:
        """The rows, means and variances of the attributes whose mean exceeds their spread."""
        own, n = self.layout.row_attributes, len(self.gold)
        means = self.sums[own] / n
        variances = np.maximum(self.counts[own] * self.squares[own] / n - means**2, 0)
        (chosen,) = np.nonzero(means**2 > variances + 1e-100)
        return self.layout.head_rows + chosen, means[chosen], variances[chosen]

    @functools.cached_property
    def mean_square_norm(self) -> float:
        """‖x_j‖² at a typical position, counting its transition."""
        return 1 + float((self.counts * self.squares).sum()) / len(self.gold)

    @property
    def is_moderate(self) -> bool:
        """Whether float32 has the range for these values and weights."""
        heaviest, lightest = self.sample_weights.max(), self.sample_weights.min()
        return bool(self.squares.max(initial=1) < 1e12 and heaviest < 1e6 and lightest > 1e-6)


def read_training_set(
    X: Iterable[Any], y: Iterable[Any], weights: Floats | None, structure: Structure, team: Team
) -> tuple[Schema, list[Any], TrainingSet]:
    schema, labelled = Schema(), Labelled(X, y, weights)
    pieces = list(team.pipeline(Piece.encode, read_pieces(labelled, schema, learns=True)))
    classes = labelled.classes()
    if not classes:
        raise ValueError("there is no data to fit: no sequence has an item and a positive weight")
    corpus, gold, k = Corpus.join(pieces), labelled.gold(classes), len(classes)
    del pieces

    dense = schema.dense_attributes()
    if structure.non_negative:
        _refuse_negative(corpus, schema, dense, weights)
    seen, counts, squares, sums = _survey(corpus, gold, dense, empty_bits(schema.size, k))
    kept = counts >= structure.min_count
    if structure.all_states:
        seen[:] = to_bits(np.ones(k, bool))
    seen[~kept] = 0
    edges = (
        schema.matching(structure.edge_features, "edge_features")
        if structure.edge_features
        else dense[:0]
    )
    edges = edges[kept[edges]]
    kept[dense] = True
    if schema.vocabulary is not None and not kept.all():
        renumbered = schema.restrict(kept)
        corpus.attributes = renumbered[corpus.attributes]
        dense, edges = renumbered[dense], renumbered[edges]
        seen, counts, squares, sums = seen[kept], counts[kept], squares[kept], sums[kept]

    _warn_of_faint(corpus, schema, dense, counts, squares, sums)
    head = _head(corpus, gold, k, dense, edges, structure)
    layout, offsets = Layout(k, seen, counts, dense, edges, head, structure.form), corpus.offsets
    weights = np.ones(len(offsets) - 1) if weights is None else weights[weights > 0]
    design = layout.design(corpus, team, gold=gold if layout.local else None)
    if layout.local:  # given the label before it, each position is a problem of its own
        weights, offsets = np.repeat(weights, np.diff(offsets)), np.arange(len(gold) + 1)
        design.set_apart(offsets)
    data = TrainingSet(
        layout, design, offsets, gold, weights, counts, squares, sums, len(corpus.offsets) - 1
    )
    return schema, classes, data


def _refuse_negative(corpus: Corpus, schema: Schema, dense: Ints, weights: Floats | None) -> None:
    if corpus.values is not None and corpus.values.min(initial=0) < 0:
        entry = (corpus.values < 0).argmax()
        row, attribute = (
            np.searchsorted(corpus.starts, entry, "right") - 1,
            corpus.attributes[entry],
        )
    elif corpus.dense is not None and corpus.dense.min(initial=0) < 0:
        row, column = np.argwhere(corpus.dense < 0)[0]
        attribute = dense[column]
    else:
        return
    s = np.searchsorted(corpus.offsets, row, "right") - 1
    raise BadPlace(
        int(s if weights is None else np.flatnonzero(weights)[s]),
        int(row - corpus.offsets[s]),
        f"attribute {schema.names()[attribute]!r} is negative, which iterative scaling cannot "
        'take; use algorithm="lbfgs"',
    )


def _survey(
    corpus: Corpus, gold: Ints, dense: Ints, seen: Ints
) -> tuple[Ints, Ints, Floats, Floats]:
    """Each attribute's labels, count, mean square and sum."""
    counts = np.zeros(len(seen), np.int64)
    patterns.mark(seen, counts, corpus.starts, corpus.attributes, gold)
    squares, sums = counts.astype(np.float64), counts.astype(np.float64)
    if corpus.values is not None:
        sums[:] = np.bincount(corpus.attributes + 1, corpus.values, len(seen) + 1)[1:]
        squares[:] = np.bincount(corpus.attributes + 1, corpus.values**2, len(seen) + 1)[1:]
    if corpus.dense is not None:
        columns = seen[dense], counts[dense], squares[dense]
        patterns.mark_dense(*columns, corpus.dense, gold)
        seen[dense], counts[dense], squares[dense] = columns
        sums[dense] = corpus.dense.sum(axis=0)
    return seen, counts, squares / np.maximum(counts, 1), sums


def _warn_of_faint(
    corpus: Corpus, schema: Schema, dense: Ints, counts: Ints, squares: Floats, sums: Floats
) -> None:
    """No solver can tell an attribute from a constant if it varies in its last digits only."""
    (everywhere,) = np.nonzero((counts == corpus.n_positions) & (squares != 1))
    means = sums[everywhere] / corpus.n_positions
    for attribute in everywhere[squares[everywhere] - means**2 < 1e-13 * means**2][:100].tolist():
        if corpus.dense is not None and attribute in dense:
            values = corpus.dense[:, np.flatnonzero(dense == attribute)]
        else:
            values = (
                np.ones(1)
                if corpus.values is None
                else corpus.values[corpus.attributes == attribute]
            )
        if np.ptp(values) > 1e-12 * abs(values).max():
            message = (
                f"attribute {schema.names()[attribute]!r} varies by less than a millionth of its "
                "mean, and will be taken for a constant; subtract the mean"
            )
            warnings.warn(message, stacklevel=5)
            return


def _head(
    corpus: Corpus, gold: Ints, k: int, dense: Ints, edges: Ints, structure: Structure
) -> Ints:
    """The pattern of the transition tables, their start rows and the end row."""
    n_tables = structure.form.n_tables(len(edges))
    size = n_tables * (k + 1) * k
    require_memory(64 * size, f"training {size:,} transition weights", SMALLER_MODEL)
    tables: Bools = np.full((n_tables, k + 1, k), structure.all_transitions)  # row k is the start
    if not structure.all_transitions:
        previous = np.roll(gold, 1)
        previous[corpus.offsets[:-1][np.diff(corpus.offsets) > 0]] = k
        tables[0, previous, gold] = tables[0, k] = True
        (entries,) = np.nonzero(np.isin(corpus.attributes, edges))
        rows, attributes = (
            np.searchsorted(corpus.starts, entries, "right") - 1,
            corpus.attributes[entries],
        )
        if corpus.dense is not None:
            is_edge = np.isin(dense, edges)
            dense_rows, columns = np.nonzero(corpus.dense[:, is_edge])
            rows, attributes = np.r_[rows, dense_rows], np.r_[attributes, dense[is_edge][columns]]
        tables[1 + np.searchsorted(edges, attributes), previous[rows], gold[rows]] = True
    has_end = structure.form is Form.SEQUENCE
    boundaries = np.vstack([tables[:, k], np.full(k, has_end)]) & structure.boundaries
    return np.concatenate([to_bits(tables[:, :k]), to_bits(boundaries)])
