"""CRFsuite's binary model: a header, features, two string tables and two indexes of features.

Reading trusts nothing. Every offset and count is checked against the file before it is used.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import MAX_LABELS, MAX_WEIGHT, require_memory
from fastcrf._core.types import Ints
from fastcrf._features.names import Names, Vocabulary
from fastcrf._features.schema import Schema, to_bytes, to_text
from fastcrf._features.weights import Weights
from fastcrf._formats import crfsuite_tables
from fastcrf._labels.values import distinct_labels

MAGIC = b"lCRF"
HEADER = struct.Struct("<4sI4s9I")
STATE, TRANSITION = 0, 1

_FEATURE = np.dtype([("kind", "<u4"), ("source", "<u4"), ("label", "<u4"), ("weight", "<f8")])
_CHUNK = struct.Struct("<4sII")  # a tag, the size with these 12 bytes, and a count
_STRINGS = struct.Struct("<4s5I")
_BYTE_ORDER, _RECORDS_AT = 0x62445371, _STRINGS.size + 256 * 8


@dataclass(frozen=True)
class Contents:
    labels: list[bytes]
    attributes: Names = field(default_factory=Names)
    features: NDArray[Any] = field(default_factory=lambda: np.zeros(0, _FEATURE))

    @staticmethod
    def of(model: Weights) -> Contents:
        """The weights that are not 0, and the attributes that have any."""
        vocabulary = model.schema.vocabulary
        assert vocabulary is not None
        attributes, labels, values = model.attributes, model.labels, model.values
        order = np.argsort(attributes.astype(np.int64) * len(model.classes) + labels)
        is_used = np.bincount(attributes, minlength=len(vocabulary)) > 0
        table = model.tables[0]
        previous, following = np.nonzero(table)
        features = np.empty(len(order) + len(previous), _FEATURE)
        features["kind"] = np.arange(len(features)) >= len(order)
        features["source"] = np.r_[np.cumsum(is_used)[attributes[order]] - 1, previous]
        features["label"] = np.r_[labels[order], following]
        features["weight"] = np.r_[values[order], table[previous, following]]
        kept = vocabulary.names.take(np.flatnonzero(is_used).astype(np.int32))
        return Contents(list(map(to_bytes, model.classes)), kept, features)

    def weights(self) -> Weights:
        classes = distinct_labels(list(map(to_text, self.labels)), "its labels", MAX_LABELS)
        schema, k = Schema(Vocabulary.of(self.attributes)), len(classes)
        if schema.size != self.attributes.count:
            raise ValueError("an attribute is repeated")
        require_memory(32 * k * k, f"a model of {k:,} labels", "open it on a larger machine")
        is_state = self.features["kind"] == STATE
        pairs, tables = self.features[np.flatnonzero(~is_state)], np.zeros((1, k, k))
        tables[0, pairs["source"], pairs["label"]] = pairs["weight"]
        attributes, labels, values = (
            self.features[name][is_state] for name in ("source", "label", "weight")
        )
        return Weights(schema, classes, attributes, labels, values, tables)

    def _index(self, kind: int, count: int) -> tuple[Ints, Ints]:
        """How many features each source has, and their numbers, source by source."""
        (numbers,) = np.nonzero(self.features["kind"] == kind)
        sources = self.features["source"][numbers]
        return np.bincount(sources, minlength=count), numbers[np.argsort(sources, kind="stable")]

    def to_bytes(self) -> bytes:
        n = len(self.features)
        parts = [
            _CHUNK.pack(b"FEAT", _CHUNK.size + self.features.nbytes, n) + self.features.tobytes(),
            _write_strings(self.labels),
            _write_strings(self.attributes.to_list()),
        ]
        parts[-1] += bytes(-sum(map(len, parts)) % 4)
        for tag, kind, count, spare in self._indexes():
            at = HEADER.size + sum(map(len, parts))
            sizes, numbers = self._index(kind, count)
            lists = np.insert(numbers, offsets_of(sizes)[:-1], sizes)
            places = at + _CHUNK.size + 4 * (count + spare + offsets_of(1 + sizes)[:-1])
            body = _words(np.r_[places, np.zeros(spare, int), lists])
            parts.append(_CHUNK.pack(tag, _CHUNK.size + len(body), count + spare) + body)
        *starts, size = (HEADER.size + offsets_of(list(map(len, parts)))).tolist()
        if size >> 32:
            raise ValueError("the model is larger than the 4 GB that a CRFsuite file can hold")
        counts = len(self.labels), self.attributes.count
        return b"".join([HEADER.pack(MAGIC, size, b"FOMC", 100, 0, *counts, *starts), *parts])

    def _indexes(self) -> list[tuple[bytes, int, int, int]]:
        return [
            (b"LFRF", TRANSITION, len(self.labels), 2),
            (b"AFRF", STATE, self.attributes.count, 0),
        ]

    @staticmethod
    def from_bytes(file: bytes | memoryview) -> Contents:
        data = memoryview(file)  # whose parts are not copies
        if len(data) < HEADER.size or data[: len(MAGIC)] != MAGIC:
            raise ValueError("it is not a CRFsuite model")
        _, size, kind, version, _, k, n_attributes, *starts = HEADER.unpack_from(data)
        if (kind, version) != (b"FOMC", 100) or size > len(data):
            raise ValueError("it is cut short, or is not a first-order CRFsuite model")
        n = _chunk(data, starts[0], b"FEAT")
        features = np.frombuffer(_part(data, starts[0] + _CHUNK.size, 20 * n), _FEATURE)
        words = np.require(features.view("<u4").reshape(n, 5), np.uint32, "A")  # aligned
        kinds, sources, targets = words[:, :3].T
        fits = (kinds == STATE) & (sources < n_attributes) | (kinds == TRANSITION) & (sources < k)
        if not (fits & (targets < k) & (abs(features["weight"]) <= MAX_WEIGHT)).all():
            raise ValueError("a feature is out of range, or its weight is not a finite number")
        labels = _read_strings(data, starts[1], k).to_list()
        attributes = _read_strings(data, starts[2], n_attributes)
        contents = Contents(labels, attributes, features)
        for (tag, kind, count, _), at in zip(contents._indexes(), starts[3:], strict=True):
            listed = _chunk(data, at, tag) >= count
            places = _numbers(data, at + _CHUNK.size, count)
            if not (listed and crfsuite_tables.index_agrees(np.asarray(data), places, words, kind)):
                raise ValueError(f"its {tag.decode()} index disagrees with its features")
        return contents


def _words(numbers: Any) -> bytes:
    return np.asarray(numbers).astype("<u4").tobytes()


def _part(data: memoryview, at: int, size: int) -> memoryview:
    if at + size > len(data):
        raise ValueError(f"{size:,} bytes at offset {at:,} lie beyond the end")
    return data[at : at + size]


def _numbers(data: memoryview, at: int, count: int) -> Ints:
    """Read a run of 32-bit numbers."""
    return np.frombuffer(_part(data, at, 4 * count), "<u4").astype(np.int64)


def _gather(data: memoryview, places: Ints) -> Ints:
    """Read the 32-bit numbers at these offsets, which need not be aligned."""
    _part(data, int(places.max(initial=0)), 4)
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))[places].astype(np.int64)


def _chunk(data: memoryview, at: int, tag: bytes) -> int:
    found, size, count = _CHUNK.unpack(_part(data, at, _CHUNK.size))
    if found != tag or at + size > len(data):
        raise ValueError(f"its {tag.decode()} chunk is damaged")
    return int(count)


def _write_strings(texts: list[bytes]) -> bytes:
    """256 hash tables, each half full, of records; then the record of each number."""
    pack = struct.Struct("<II").pack
    records = [pack(i, len(text) + 1) + text + b"\0" for i, text in enumerate(texts)]
    places = _RECORDS_AT + offsets_of(np.fromiter(map(len, records), np.int64, len(records)))
    codes = crfsuite_tables.hashes(Names.of(texts))
    sizes = 2 * np.bincount(codes & 255, minlength=256)
    firsts, slots = offsets_of(sizes), np.zeros((2 * len(texts), 2), np.int64)
    slots[crfsuite_tables.slots(codes, firsts)] = np.c_[codes, places[:-1]]
    tables = np.c_[np.where(sizes, places[-1] + 8 * firsts[:-1], 0), sizes]
    numbers_at, n = int(places[-1]) + 8 * len(slots), len(texts)
    head = _STRINGS.pack(b"CQDB", numbers_at + 4 * n, 0, _BYTE_ORDER, n, numbers_at if n else 0)
    return b"".join([head, _words(tables), *records, _words(slots), _words(places[:-1])])


def _read_strings(data: memoryview, at: int, count: int) -> Names:
    tag, size, _, order, n, numbers_at = _STRINGS.unpack(_part(data, at, _STRINGS.size))
    data, damaged = _part(data, at, size), ValueError("a table of its names is damaged")
    if (tag, order, n) != (b"CQDB", _BYTE_ORDER, count) or _RECORDS_AT + 29 * n > size:
        raise damaged
    places = _numbers(data, numbers_at, n)
    sizes, tables = _gather(data, places + 4), np.frombuffer(data, "<u4", 512, _STRINGS.size)
    if sizes.sum() > size or (_gather(data, places) != np.arange(n)).any():
        raise damaged
    if sizes.min(initial=1) < 1 or tables[1::2].sum(dtype=np.int64) != 2 * n:
        raise damaged
    if (places + 8 + sizes).max(initial=0) > size:
        raise damaged
    texts = Names.cut(np.asarray(data), places + 8, sizes - 1)
    # The stored hashes serve as checksums of the names.
    stored = b"".join(_part(data, a, 8 * b) for a, b in tables.reshape(-1, 2).tolist())
    expected = places.astype(np.uint64) << np.uint64(32) | crfsuite_tables.hashes(texts)
    if (np.sort(np.frombuffer(stored, "<u8"))[n:] != np.sort(expected)).any():
        raise damaged
    return texts


def read(file: IO[bytes], encoding: str) -> Weights:
    return Contents.from_bytes(file.read()).weights()


def misfit(model: Weights) -> str | None:
    """Why CRFsuite could not tag as this model does, if it could not."""
    schema = model.schema
    if schema.vocabulary is None or schema.arrays:
        return "it takes matrices or arrays, and CRFsuite only named attributes"
    if schema.template is not None:
        return "it has a template; fit on what Template.expand gives instead"
    if model.forbidden is not None:
        return "it has constraints"
    if model.tables[1:].any():
        return "it has edge_features, and CRFsuite's transitions do not depend on the input"
    if np.any(model.starts) or np.any(model.end):
        return "it has start and end weights; fit with boundaries=False"
    if odd := [label for label in model.classes if not isinstance(label, str) or "\0" in label]:
        return f"its label {odd[0]!r:.40} is not a string without NUL"
    if odd := [name for name in schema.vocabulary.names.to_list() if b"\0" in name]:
        return f"its attribute {odd[0]!r:.40} holds a NUL"
    return None
