"""Decide which weights a model has, from its options and from what the data shows."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.limits import require_memory
from fastcrf._core.types import Bools, Ints
from fastcrf._features.schema import Schema
from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._linear.layout import SMALLER_MODEL, Form, Layout, to_bits
from fastcrf._linear.training.statistics import Statistics


@dataclass(frozen=True)
class Structure:
    """The options that decide which weights exist; `CRF` documents them."""

    form: Form
    all_states: bool = False
    min_count: int = 0
    all_transitions: bool = True
    boundaries: bool = False  # MaxEnt's samples each end a sequence, so for it, an intercept
    edge_features: Collection[Any] = ()
    takes_negative_values: bool = True
    template: CompiledTemplate | None = None
    constraints: Any = None


@dataclass(frozen=True)
class FeatureSet:
    """The weights that a model has, in a form that can be sent to another machine.

    Each machine computes its own `layout`, since the padding depends on its build.
    """

    k: int  # the number of labels; `Layout` describes the other fields
    statistics: Statistics
    dense: Ints
    edges: Ints
    head: Ints
    form: Form
    forbidden: Bools | None

    @functools.cached_property
    def layout(self) -> Layout:
        seen, counts = self.statistics.seen, self.statistics.counts
        return Layout(
            self.k, seen, counts, self.dense, self.edges, self.head, self.form, self.forbidden
        )

    @functools.cached_property
    def places(self) -> Ints:
        """The indices of the weights among the padding. Their order is the same on every build."""
        return np.flatnonzero(self.layout.is_weight())

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name not in ("layout", "places")}


def select_attributes(
    schema: Schema, statistics: Statistics, structure: Structure, k: int
) -> tuple[Bools, Ints]:
    """Choose the attributes to keep, and the edge attributes among them.

    This also changes `statistics.seen` in place, to the (attribute, label) pairs that get a weight.
    """
    kept = statistics.counts >= max(structure.min_count, structure.template is not None)
    if structure.all_states:
        statistics.seen[:] = to_bits(np.ones(k, bool))
    edges = schema.template_edges()
    statistics.seen[~kept] = statistics.seen[edges] = 0
    if structure.edge_features:
        edges = np.union1d(edges, schema.matching(structure.edge_features, "edge_features"))
    edges = edges[kept[edges]]
    kept[schema.dense_attributes()] = True
    return kept, edges


def empty_tables(k: int, edges: Ints, structure: Structure) -> Bools:
    """Flag each (table, previous, next) that has a weight even if unseen. Row k is the start."""
    n_tables = structure.form.n_tables(len(edges))
    size = n_tables * (k + 1) * k
    require_memory(64 * size, f"training {size:,} transition weights", SMALLER_MODEL)
    return np.full((n_tables, k + 1, k), structure.all_transitions)


def head_pattern(tables: Bools, structure: Structure, forbidden: Bools | None) -> Ints:
    """Pack the flags of the head: the transition tables, their start rows and the end row."""
    k = tables.shape[2]
    tables[:1, k] = True
    if structure.template and structure.template.plain_line is None:
        tables[0, :k] = False
    ends = np.full(k, structure.form is not Form.STEP)
    if forbidden is not None:
        tables, ends = tables & ~forbidden[:, :k], ends & ~forbidden[:k, k]
    boundaries = np.vstack([tables[:, k], ends]) & structure.boundaries
    return np.concatenate([to_bits(tables[:, :k]), to_bits(boundaries)])
