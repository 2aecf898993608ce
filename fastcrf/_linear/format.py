"""A log-linear model as a document and arrays that depend on no build. See docs/format.md."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from fastcrf._archive import Arrays, from_json, to_json
from fastcrf._arrays import as_indices, offsets_of
from fastcrf._features.labels import distinct_labels
from fastcrf._features.layout import Form
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema
from fastcrf._features.template import Template
from fastcrf._limits import MAX_INDEX, MAX_LABELS, MAX_WEIGHT, whole_number
from fastcrf._linear.model import LinearModel


def dump(model: LinearModel) -> tuple[dict[str, Any], Arrays]:
    schema = model.schema
    names = [] if schema.vocabulary is None else schema.vocabulary.names.to_list()
    attributes, labels, values = model.layout.state_weights(model.weights)
    document = {
        "classes": to_json(model.classes),
        "columns": schema.n_columns,
        "dense": schema.columns_are_dense,
        "embeddings": [[key.hex(), width] for key, width in schema.arrays.items()],
        "template": schema.template and schema.template.text,
    }
    forbidden = model.layout.forbidden
    return document, {
        "names.u8": np.frombuffer(b"".join(names), np.uint8),
        "name_sizes.i32": np.fromiter(map(len, names), np.int32, len(names)),
        "state_attributes.i32": attributes,
        "state_labels.i32": labels,
        "state_weights.f64": values,
        "edge_attributes.i32": model.layout.edges,
        "chain_weights.f64": model.head(),
        **({} if forbidden is None else {"forbidden.u8": forbidden}),
    }


def restore(document: dict[str, Any], arrays: Arrays, form: Form) -> LinearModel:
    """The model, after checking all that the kernels will trust."""
    classes = distinct_labels(from_json(document["classes"]), "classes", MAX_LABELS)
    k = len(classes)
    schema = _restore_schema(document, arrays)
    attributes = as_indices(arrays["state_attributes.i32"], "state_attributes", schema.size)
    labels = as_indices(arrays["state_labels.i32"], "state_labels", k)
    edges = as_indices(arrays["edge_attributes.i32"], "edge_attributes", schema.size)
    values = arrays["state_weights.f64"].astype(np.float64)
    head = arrays["chain_weights.f64"].reshape(form.n_tables(len(edges)) * (k + 1) + 1, k)
    stray = (np.diff(edges) <= 0).any() or (len(edges) and form is Form.SAMPLE)
    if stray or not len(attributes) == len(labels) == len(values):
        raise ValueError("its arrays disagree")
    if not all((abs(weights) <= MAX_WEIGHT).all() for weights in (values, head)):
        raise ValueError("a weight is not a finite number of sensible size")
    states = attributes.astype(np.int32), labels.astype(np.int32), values
    flags = arrays.get("forbidden.u8")
    forbidden = None if flags is None else flags.reshape(k + 1, k + 1) != 0
    return LinearModel.from_weights(schema, classes, states, edges, head, form, forbidden)


def _restore_schema(document: dict[str, Any], arrays: Arrays) -> Schema:
    if document["columns"] is not None:
        if whole_number(document["columns"], "columns", 0) > MAX_INDEX:
            raise ValueError("it has too many columns")
        return Schema(n_columns=document["columns"], columns_are_dense=bool(document["dense"]))
    text = arrays["names.u8"].tobytes()
    ends = offsets_of(as_indices(arrays["name_sizes.i32"], "name_sizes", len(text) + 1)).tolist()
    widths = {
        bytes.fromhex(key): whole_number(n, "a width", 0) for key, n in document["embeddings"]
    }
    if ends[-1] != len(text) or sum(widths.values()) >= len(ends):
        raise ValueError("its attribute names are incomplete")
    schema = Schema(Vocabulary(text[a:b] for a, b in itertools.pairwise(ends)), widths)
    if document.get("template") is not None:
        schema.template, schema.arrays = Template(document["template"]), {}
    schema.dense_attributes()  # which would add any name that is missing
    if schema.size != len(ends) - 1:
        raise ValueError("its attribute names are repeated or incomplete")
    return schema
