"""Read CRF++'s text models, as `crf_learn -t` writes them."""

import itertools
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import MAX_LABELS, MAX_WEIGHT
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema, to_bytes
from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.weights import Weights
from fastcrf._formats.lines import Input
from fastcrf._formats.options import Options
from fastcrf._labels.values import distinct_labels

MAGIC = b"version:", "\ufeffversion:".encode()

_WHOLE_WEIGHT = re.compile(r"\A\Z|\.[0-9]{16}\Z")  # CRF++ writes 16 decimals


def is_binary(head: bytes) -> bool:
    """A binary model begins with a checksum of its size, and then the version."""
    return head[4:8] == (100).to_bytes(4, "little") and not head.startswith((b"PK", b"lCRF"))


def read(file: IO[bytes], encoding: str) -> Weights:
    source = Input(file, Options(encoding))
    lines = (line for _, line in source.lines())

    def block() -> Iterator[str]:
        return itertools.takewhile(bool, lines)

    header = dict(line.partition(": ")[::2] for line in itertools.islice(block(), 8))
    if header.get("version") != "100":
        raise ValueError("it is not a CRF++ text model of version 100")
    classes = distinct_labels(list(block()), "its labels", MAX_LABELS)
    k = len(classes)
    template = CompiledTemplate("\n".join(block()))
    bases = {name: int(base) for base, _, name in (line.partition(" ") for line in block())}
    with np.errstate(over="ignore", invalid="ignore"):  # refused below
        weights = float(header["cost-factor"]) * np.fromiter(map(float, block()), float)
    if any(line.strip() for line in lines):  # reading on to the end also checks gzip's checksum
        raise ValueError("it goes on after its weights")
    if not _WHOLE_WEIGHT.search(source.last_line):
        raise ValueError("it is cut short, inside its last line")

    is_edge = np.array([name.startswith("B") for name in bases], bool)
    sizes, firsts = np.where(is_edge, k * k, k), np.array(list(bases.values()), np.int64)
    if not len(weights) == int(header["maxid"]) == sizes.sum():
        raise ValueError(f"it has {len(weights):,} weights, and should have {sizes.sum():,}")
    order = np.argsort(firsts)
    if (firsts[order] != offsets_of(sizes[order])[:-1]).any():
        raise ValueError("its ids overlap, or put a weight out of place")
    if not (abs(weights) <= MAX_WEIGHT).all():
        raise ValueError("a weight is not a finite number")
    if not is_edge.any() and k * k > max(len(weights), 1 << 24):
        raise ValueError("it has far more labels than weights")

    kept = np.array([name != template.plain_line for name in bases], bool)
    plain = np.zeros(k * k) if kept.all() else weights[firsts[~kept][0] :][: k * k]
    is_edge, firsts = is_edge[kept], firsts[kept]
    edges, others = np.flatnonzero(is_edge), np.flatnonzero(~is_edge)
    vocabulary = Vocabulary(map(to_bytes, itertools.compress(bases, kept)))
    tables = np.vstack([plain, weights[firsts[edges, None] + np.arange(k * k)]])
    return Weights(
        Schema(vocabulary, template=template),
        classes,
        attributes=np.repeat(others, k),
        labels=np.tile(np.arange(k), len(others)),
        values=weights[firsts[others, None] + np.arange(k)].ravel(),
        tables=tables.reshape(-1, k, k),
        edges=edges,
    )
