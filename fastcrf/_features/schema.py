"""What a model knows of its input: which attributes exist, and how they are numbered."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fastcrf._features.names import Names, Vocabulary
from fastcrf._types import Bools, Ints


def to_bytes(name: str | bytes) -> bytes:
    return name if isinstance(name, bytes) else name.encode("utf-8", "surrogateescape")


@dataclass
class Schema:
    """Either named attributes, from items, or numbered ones, from the columns of matrices."""

    vocabulary: Vocabulary | None = None
    arrays: dict[bytes, int] = field(default_factory=dict)  # the width of each key's embeddings
    n_columns: int | None = None
    columns_are_dense: bool = False

    @property
    def size(self) -> int:
        return len(self.vocabulary) if self.vocabulary is not None else self.n_columns or 0

    def names(self) -> list[str] | list[int]:
        if self.vocabulary is None:
            return list(range(self.size))
        return [name.decode("utf-8", "surrogateescape") for name in self.vocabulary.names.to_list()]

    def dense_attributes(self) -> Ints:
        """The attribute behind each dense column. Entry i of embedding "key" is named "key:i"."""
        if self.vocabulary is None:
            return np.arange(self.size if self.columns_are_dense else 0, dtype=np.int32)
        names = [b"%b:%d" % (key, i) for key, width in self.arrays.items() for i in range(width)]
        return self.vocabulary.number(Names.of(names), True)

    def matching(self, keys: Iterable[object], option: str) -> Ints:
        """The attributes that come from these keys or columns."""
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

    def restrict(self, kept: Bools) -> Ints:
        """Forget the other named attributes; returns each old one's new number, or -1."""
        assert self.vocabulary is not None
        names = self.vocabulary.names.to_list()
        self.vocabulary = Vocabulary([names[i] for i in np.flatnonzero(kept).tolist()])
        return np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)

    def find(self, other: Schema) -> Ints:
        """Our number for each attribute of another schema, or -1."""
        if self.vocabulary is not None and other.vocabulary is not None:
            return self.vocabulary.number(other.vocabulary.names, False)
        if self.n_columns != other.n_columns:
            raise ValueError("warm_start needs the same kind of X, and columns, as the last fit")
        return np.arange(self.size, dtype=np.int32)
