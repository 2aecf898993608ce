"""The result of a fit, and its saved form, which is the same on every build (docs/limits.md)."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf._base.archive import Arrays, from_json, to_json
from fastcrf._core.arrays import as_indices, offsets_of
from fastcrf._core.limits import MAX_INDEX, MAX_LABELS, MAX_WEIGHT, whole_number
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._core.types import Floats, Ints
from fastcrf._features.names import Names, Vocabulary
from fastcrf._features.schema import Schema
from fastcrf._features.sorting import sorted_order
from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.weights import Weights
from fastcrf._labels.values import distinct_labels
from fastcrf._linear.layout import Form
from fastcrf._linear.model import LinearModel

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Fit:
    """A fitted model, with the record of how its training went."""

    model: LinearModel
    objective: float | None = None  # these defaults are for a model that another tool trained
    gap: float | None = None
    converged: bool = True
    history: list[dict[str, Any]] = field(default_factory=list)
    # A loaded model numbers its attributes for speed. This is the place of each in its file.
    file_rows: Ints | None = None
    # How much training saw of each attribute, as `to_octaves` rounds it, for `partial_fit`.
    exposure: Ints | None = None

    def rows_of(self, attributes: Ints) -> Ints:
        """Find where attributes, as the model numbers them, stand in what users see."""
        return attributes if self.file_rows is None else self.file_rows[attributes]

    @functools.cached_property
    def attributes(self) -> list[Any]:
        schema = self.model.schema
        if self.file_rows is None or schema.vocabulary is None:
            return ReadOnlyList(schema.names())
        order = np.argsort(self.file_rows).astype(np.int32)
        return ReadOnlyList(schema.vocabulary.names.take(order).to_strings())

    @functools.cached_property
    def edge_attributes(self) -> list[Any]:
        return [self.attributes[row] for row in self.rows_of(self.model.layout.edges)]

    @functools.cached_property
    def state_weights(self) -> csr_array[np.float64]:
        from fastcrf._linear.sparse_weights import ReadOnlyWeights  # SciPy is slow to import

        attributes, labels, values = self.model.layout.state_weights(self.model.weights)
        shape = self.model.schema.size, len(self.model.classes)
        return ReadOnlyWeights.of(values, self.rows_of(attributes), labels, shape)


def to_octaves(amounts: Floats) -> Ints:
    """Round each log2(1 + amount) to a quarter, and return four times that as a byte."""
    return np.minimum(4 * np.log2(1 + amounts), 255).round().astype(np.uint8)


def from_octaves(octaves: Ints) -> Floats:
    return np.exp2(octaves / 4) - 1


def _first_by_name(schema: Schema, attributes: Ints) -> int:
    """Find the index of the attribute, among these, that a file would list first."""
    if schema.vocabulary is None:
        return 0
    return int(sorted_order(schema.vocabulary.names.take(attributes.astype(np.int32)))[0])


def _in_use(weights: Weights) -> Weights:
    """Drop the edge tables, and then the named attributes, whose weights are all 0."""
    starts = np.asarray(weights.starts)
    is_used = np.asarray(weights.tables.any(axis=(1, 2)) | starts.any(axis=1))
    is_used[:1] = True
    if len(weights.edges):  # with no edge table left, other kernels would run and round differently
        is_used[1 + _first_by_name(weights.schema, weights.edges)] = True
    edges = weights.edges[is_used[1:]]
    weights = weights._replace(tables=weights.tables[is_used], starts=starts[is_used], edges=edges)
    if weights.schema.vocabulary is None:
        return weights
    kept = np.zeros(weights.schema.size, bool)
    kept[weights.attributes] = kept[edges] = kept[weights.schema.dense_attributes()] = True
    schema, renumbered = weights.schema.keeping(kept)
    return weights._replace(
        schema=schema, attributes=renumbered[weights.attributes], edges=renumbered[edges]
    )


def dump(fit: Fit, prunes: bool) -> tuple[dict[str, Any], Arrays]:
    """Turn a fit into a JSON document and named arrays.

    If it `prunes`, the saved model predicts the same but lacks its unused attributes.
    """
    model = fit.model
    weights = (_in_use(model.to_weights()) if prunes else model.to_weights()).sorted()
    schema, k = weights.schema, len(model.classes)
    text, sizes = (Names() if schema.vocabulary is None else schema.vocabulary.names).packed()
    resources: Arrays = {}
    if fit.exposure is not None:
        resources["exposure.u8"] = fit.exposure[model.schema.find(schema)]
    document = {
        "classes": to_json(model.classes),
        "columns": schema.n_columns,
        "dense": schema.columns_are_dense,
        "embeddings": [[key.hex(), width] for key, width in schema.arrays.items()],
        "template": schema.template and schema.template.to_saved(resources),
        "fit": {
            "objective": fit.objective,
            "gap": fit.gap,
            "converged": fit.converged,
            "history": fit.history,
        },
    }
    forbidden = weights.forbidden
    return document, {
        "names.u8": text,
        "name_sizes.i32": sizes,
        "state_attributes.i32": weights.attributes,
        "state_labels.i32": weights.labels,
        "state_weights.f64": weights.values,
        "edge_attributes.i32": weights.edges,
        "chain_weights.f64": np.vstack(
            [weights.tables.reshape(-1, k), weights.starts, weights.end]
        ),
        **({} if forbidden is None else {"forbidden.u8": forbidden}),
        **resources,
    }


def restore(document: dict[str, Any], arrays: Arrays, form: Form) -> Fit:
    """Rebuild a fit from what `dump` gave, checking everything that the kernels will trust."""
    classes = distinct_labels(from_json(document["classes"]), "classes", MAX_LABELS)
    k = len(classes)
    schema = _restore_schema(document, arrays)
    attributes = as_indices(arrays["state_attributes.i32"], "state_attributes", schema.size)
    labels = as_indices(arrays["state_labels.i32"], "state_labels", k)
    edges = as_indices(arrays["edge_attributes.i32"], "edge_attributes", schema.size)
    values = arrays["state_weights.f64"]
    n_tables = form.n_tables(len(edges))
    head = arrays["chain_weights.f64"].reshape(n_tables * (k + 1) + 1, k)
    stray = (np.diff(edges) <= 0).any() or (len(edges) and form is Form.SAMPLE)
    if stray or not len(attributes) == len(labels) == len(values):
        raise ValueError("its arrays disagree")
    if not all((abs(weights) <= MAX_WEIGHT).all() for weights in (values, head)):
        raise ValueError("a weight is not a finite number of sensible size")
    flags = arrays.get("forbidden.u8")
    forbidden = None if flags is None else flags.reshape(k + 1, k + 1) != 0
    chain = head[: n_tables * k].reshape(-1, k, k), edges, head[n_tables * k : -1], head[-1]
    weights = Weights(schema, classes, attributes, labels, values, *chain, forbidden)
    rows = None if schema.vocabulary is None else weights.busiest_first()
    model = LinearModel.from_weights(weights if rows is None else weights.reordered(rows), form)
    fit = document["fit"]
    if (exposure := arrays.get("exposure.u8")) is not None:
        exposure = exposure.reshape(schema.size)[slice(None) if rows is None else rows]
    record = fit["objective"], fit["gap"], fit["converged"], fit["history"]
    return Fit(model, *record, rows, exposure)


def _restore_schema(document: dict[str, Any], arrays: Arrays) -> Schema:
    if document["columns"] is not None:
        if whole_number(document["columns"], "columns", 0) > MAX_INDEX:
            raise ValueError("it has too many columns")
        return Schema(n_columns=document["columns"], columns_are_dense=bool(document["dense"]))
    text = arrays["names.u8"]
    sizes = as_indices(arrays["name_sizes.i32"], "name_sizes", len(text) + 1)
    widths = {
        bytes.fromhex(key): whole_number(n, "a width", 0) for key, n in document["embeddings"]
    }
    if sizes.sum() != len(text) or sum(widths.values()) > len(sizes):
        raise ValueError("its attribute names are incomplete")
    names = Names.cut(text, offsets_of(sizes), sizes.astype(np.int64))
    schema = Schema(Vocabulary.of(names), widths)
    if document.get("template") is not None:
        template = CompiledTemplate.from_saved(document["template"], arrays)
        if template.arrays != widths:
            raise ValueError("its template and its embeddings disagree")
        schema = Schema(schema.vocabulary, template=template)
    schema.dense_attributes()  # which would add any name that is missing
    if schema.size != len(sizes):
        raise ValueError("its attribute names are repeated or incomplete")
    return schema
