"""CRF++'s text models, as `crf_learn -t` writes them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from fastcrf._features.labels import distinct_labels
from fastcrf._features.layout import Form
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema, to_bytes
from fastcrf._features.template import Template
from fastcrf._files.lines import GZIP, read_lines
from fastcrf._limits import MAX_LABELS, MAX_WEIGHT
from fastcrf._linear.crf import CRF
from fastcrf._linear.estimator import Fit
from fastcrf._linear.model import LinearModel

MAGIC = b"version:", "\ufeffversion:".encode(), GZIP


def read(file: BinaryIO, encoding: str) -> CRF:
    lines = (line for _, line in read_lines(file, encoding))

    def block() -> Iterator[str]:
        return itertools.takewhile(bool, lines)

    header = dict(line.partition(": ")[::2] for line in itertools.islice(block(), 8))
    if header.get("version") != "100":
        raise ValueError("it is not a CRF++ text model of version 100")
    classes = distinct_labels(list(block()), "its labels", MAX_LABELS)
    template, k = Template("\n".join(block())), len(classes)
    bases = {name: int(base) for base, _, name in (line.partition(" ") for line in block())}
    weights = float(header["cost-factor"]) * np.fromiter(map(float, block()), float)

    is_edge = np.array([name.startswith("B") for name in bases], bool)
    sizes, firsts = np.where(is_edge, k * k, k), np.array(list(bases.values()), np.int64)
    if not len(weights) == int(header["maxid"]) == sizes.sum():
        raise ValueError(f"it has {len(weights):,} weights, and should have {sizes.sum():,}")
    if ((firsts < 0) | (firsts > len(weights) - sizes)).any() or not (
        abs(weights) <= MAX_WEIGHT
    ).all():
        raise ValueError("a weight is out of place, or is not a finite number")
    if not is_edge.any() and k * k > max(len(weights), 1 << 24):
        raise ValueError("it has far more labels than weights")

    kept = np.array([name != template._plain for name in bases], bool)
    plain = np.zeros(k * k) if kept.all() else weights[firsts[~kept][0] :][: k * k]
    is_edge, firsts = is_edge[kept], firsts[kept]
    edges, others = np.flatnonzero(is_edge), np.flatnonzero(~is_edge).astype(np.int32)
    tables = weights[firsts[edges, None] + np.arange(k * k)]
    head = np.r_[plain, tables.ravel(), np.zeros((len(edges) + 2) * k)].reshape(-1, k)
    states = (
        np.repeat(others, k),
        np.tile(np.arange(k, dtype=np.int32), len(others)),
        weights[firsts[others, None] + np.arange(k)].ravel(),
    )
    schema = Schema(Vocabulary(map(to_bytes, itertools.compress(bases, kept))), template=template)
    crf = CRF(template=template, all_states=True, boundaries=False)
    model = LinearModel.from_weights(schema, classes, states, edges, head, Form.SEQUENCE)
    crf._fitted = Fit(model)
    return crf
