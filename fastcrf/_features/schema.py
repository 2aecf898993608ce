"""A model's record of which attributes exist, and of how they are numbered."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from fastcrf._core.types import Bools, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.names import Names, Vocabulary
from fastcrf._features.templates.compiled import CompiledTemplate


def to_bytes(name: str | bytes) -> bytes:
    return name if isinstance(name, bytes) else name.encode("utf-8", "surrogateescape")


def to_text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


@dataclass
class Schema:
    """A model's attributes, which are either named by items or are the columns of matrices."""

    vocabulary: Vocabulary | None = None
    arrays: dict[bytes, int] = field(default_factory=dict)  # the width of each key's embeddings
    n_columns: int | None = None
    columns_are_dense: bool = False
    template: CompiledTemplate | None = None  # if any, it makes the named attributes from tokens
    as_crfsuite: bool = False  # whether items are read by python-crfsuite's rules

    def __post_init__(self) -> None:
        if self.template is not None:
            self.arrays = dict(self.template.arrays)

    @property
    def size(self) -> int:
        return len(self.vocabulary) if self.vocabulary is not None else self.n_columns or 0

    def names(self) -> list[str] | list[int]:
        if self.vocabulary is None:
            return list(range(self.size))
        return self.vocabulary.names.to_strings()

    def dense_attributes(self) -> Ints:
        """Find the attribute of each dense column. Entry i of embedding "key" is named "key:i"."""
        if self.vocabulary is None:
            return np.arange(self.size if self.columns_are_dense else 0, dtype=np.int32)
        return self.vocabulary.number(Names.of(self._array_names()), adds=True)

    def matching(self, keys: Iterable[object], option: str) -> Ints:
        """Find the attributes that come from these keys or columns."""
        chosen = np.zeros(self.size, bool)
        names = [] if self.vocabulary is None else self.vocabulary.names.to_list()
        for key in keys:
            found: list[int] = []
            if self.vocabulary is not None and isinstance(key, str | bytes):
                whole, prefix = to_bytes(key), to_bytes(key) + b":"
                found = [
                    i for i, name in enumerate(names) if name.startswith(prefix) or name == whole
                ]
            elif self.vocabulary is None and isinstance(key, int | np.integer):
                found = [int(key)] if 0 <= key < self.size and not isinstance(key, bool) else []
            if not found:
                kind = "a column of X"
                if self.vocabulary is not None:
                    kind = "a key of X, or is always 0 or False"
                raise ValueError(f"{option} names {key!r}, which is not {kind}")
            chosen[found] = True
        return np.flatnonzero(chosen)

    def template_edges(self) -> Ints:
        """Find the attributes of the template's B lines, which weigh only pairs of labels."""
        if self.template is None or self.vocabulary is None or not self.template.is_edge.any():
            return np.zeros(0, np.int64)
        marks = self.template.edge_marks
        return np.flatnonzero([name.startswith(marks) for name in self.vocabulary.names.to_list()])

    def keeping(self, kept: Bools) -> tuple[Schema, Ints]:
        """Drop the named attributes that are not `kept`.

        Also return each old attribute's new number, followed by a -1, so that -1 maps to itself.
        """
        assert self.vocabulary is not None
        vocabulary = Vocabulary(itertools.compress(self.vocabulary.names.to_list(), kept.tolist()))
        renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
        return replace(self, vocabulary=vocabulary), renumbered

    def merged(self, other: Schema) -> Schema:
        """Merge the schemas of two partitions."""
        widths = other.arrays | self.arrays
        kinds = {(own.n_columns, own.columns_are_dense) for own in (self, other)}
        if len(kinds) > 1 or any(widths[key] != width for key, width in other.arrays.items()):
            raise ValueError("the partitions differ in their kind of input, or in its width")
        merged = replace(self, arrays=self.arrays | other.arrays)
        if self.vocabulary is not None and other.vocabulary is not None:
            merged.vocabulary = Vocabulary()
            for own in self.vocabulary, other.vocabulary:
                merged.vocabulary.number(own.names, adds=True)
        return merged

    def adopt(self, corpus: Corpus, own: Schema) -> Corpus:
        """Renumber a corpus that was read under its `own` schema, to fit this merged schema."""
        adopted = replace(corpus)
        if own.vocabulary is not None:
            adopted.attributes = np.append(self.find(own), np.int32(-1))[corpus.attributes]
        if self.arrays:
            column_of = {name: j for j, name in enumerate(self._array_names())}
            adopted.dense = np.zeros((corpus.n_positions, len(column_of)))
            if corpus.dense is not None:
                adopted.dense[:, [column_of[name] for name in own._array_names()]] = corpus.dense
        return adopted

    def _array_names(self) -> list[bytes]:
        return [b"%b:%d" % (key, i) for key, width in self.arrays.items() for i in range(width)]

    def find(self, other: Schema) -> Ints:
        """Look up each attribute of another schema in this one. An unknown attribute gets -1."""
        if self.vocabulary is not None and other.vocabulary is not None:
            return self.vocabulary.number(other.vocabulary.names, adds=False)
        if self.n_columns != other.n_columns:
            raise ValueError("warm_start needs the same kind of X, and columns, as the last fit")
        return np.arange(self.size, dtype=np.int32)
