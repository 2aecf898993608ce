"""The word lists and word vectors that a template's macros read, and their saved form."""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.arrays import unwrapped
from fastcrf._core.limits import MAX_ENTRY_CHARACTERS, MAX_VALUE
from fastcrf._core.types import Floats
from fastcrf._features.names import Names
from fastcrf._features.templates.vectors import Vectors


class Resources:
    """A template's lexicons and word vectors. `vectors` has a row for each of `words`.

    If there are `prepared` vectors, they look words up themselves, and `vectors` is their table.

    Entries and words are kept sorted, since the order in which they came may be that of a text.
    """

    def __init__(
        self, lexicons: Any, words: list[str], vectors: Floats, prepared: Vectors | None = None
    ) -> None:
        if not isinstance(lexicons, Mapping) or not all(isinstance(n, str) for n in lexicons):
            raise ValueError(f"lexicons must map names to lists of entries, not {lexicons!r:.60}")
        self.lexicons = {name: _entries(name, lexicons[name]) for name in sorted(lexicons)}
        if len(words) != len(vectors) or not all(isinstance(word, str) for word in words):
            raise ValueError("each of the vectors must have a str for its word")
        if not (is_valid := (abs(vectors) <= MAX_VALUE).all(axis=1)).all():
            word = words[is_valid.argmin()]
            raise ValueError(f"the vector of {word!r:.40} must be finite and within ±{MAX_VALUE:g}")
        order = sorted(range(len(words)), key=words.__getitem__)
        self.words = [words[row] for row in order]
        self.vectors: NDArray[Any] = vectors if self.words == words else vectors[order]
        self.prepared = prepared
        if prepared is not None:
            self.vectors = prepared.table

    @staticmethod
    def of(lexicons: Any = None, vectors: Any = None) -> Resources:
        """Copy the resources from the options of `Template`."""
        lexicons = {} if lexicons is None else lexicons
        if vectors is None or isinstance(vectors, Vectors):
            return Resources(lexicons, [], np.zeros((0, 0)), vectors)
        return Resources(lexicons, *table_of(vectors))

    def with_lexicons(self, lexicons: Any) -> Resources:
        if self.prepared is not None:
            return Resources.of(lexicons, self.prepared)
        return Resources(lexicons, self.words, self.vectors)

    def __bool__(self) -> bool:
        return bool(self.lexicons or self.dimensions)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.prepared is not None:
            return Resources.of, (self.lexicons, self.prepared)
        return Resources, (self.lexicons, self.words, self.vectors)

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @property
    def dimensions(self) -> int:
        return int(self.vectors.shape[1] if self.prepared is None else self.prepared.dimensions)

    def vectors_of(self, words: Names) -> Floats:
        """Look up each word's vector, or else zeros. An expander asks once for each word type."""
        if self.prepared is not None:
            return self.prepared.lookup(words.to_strings())
        rows = np.array([self._rows.get(word, -1) for word in words.to_strings()], np.int64)
        found = self.vectors[rows]
        found[rows < 0] = 0
        return found

    def _texts(self) -> bytes:
        key = {"words": self.words} if self.prepared is None else {"pieces": self.prepared.pieces}
        return json.dumps({"lexicons": self.lexicons, **key}).encode()

    @functools.cached_property
    def checksum(self) -> str:
        """A checksum, which names the members of a saved model and identifies the resources."""
        return f"{zlib.crc32(self._texts()):08x}{zlib.crc32(self.vectors.reshape(-1).data):08x}"

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        name = f"template.{self.checksum}"
        kind = f"f{8 * self.vectors.itemsize}" if self.prepared is None else "u8"
        return {
            f"{name}.texts.u8": np.frombuffer(self._texts(), np.uint8),
            f"{name}.vectors.{kind}": self.vectors.reshape(-1),
        }

    @staticmethod
    def from_arrays(checksum: str, arrays: Mapping[str, NDArray[Any]]) -> Resources:
        name = f"template.{checksum}"
        texts = json.loads(arrays[f"{name}.texts.u8"].tobytes())
        if "pieces" in texts:
            prepared = Vectors(texts["pieces"], arrays[f"{name}.vectors.u8"])
            return Resources.of(texts["lexicons"], prepared)
        words = list(texts["words"])
        flat = arrays[f"{name}.vectors.f{32 if f'{name}.vectors.f32' in arrays else 64}"]
        return Resources(texts["lexicons"], words, flat.reshape(len(words), -1 if words else 0))


def _entries(name: str, given: Any) -> list[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ValueError(f"lexicon {name!r} must be a list of entries, not {given!r:.60}")
    entries = set()
    for entry in unwrapped(given):
        words = entry if isinstance(entry, tuple | list) else [entry]
        if not all(isinstance(word, str) for word in words):
            raise ValueError(f"lexicon {name!r} must hold strings, not {entry!r:.60}")
        if len(text := " ".join(" ".join(words).split())) > MAX_ENTRY_CHARACTERS:
            raise ValueError(
                f"lexicon {name!r} has an entry of over {MAX_ENTRY_CHARACTERS} characters, "
                f"{text!r:.40}"
            )
        entries.add(text)
    return sorted(entries - {""})


def table_of(vectors: Any) -> tuple[list[str], Floats]:
    """Check a dict of word vectors, and return its words with a row for each."""
    if not isinstance(vectors, Mapping) or not vectors:
        raise ValueError(f"vectors must map words to arrays, not {vectors!r:.60}")
    words, rows = list(vectors), [np.asarray(row) for row in vectors.values()]
    for word, row in zip(words, rows, strict=True):
        if row.dtype.kind not in "biuf" or row.ndim != 1 or not row.size:
            raise ValueError(f"the vector of {word!r:.40} must be a 1-D array of real numbers")
        if len(row) != len(rows[0]):
            raise ValueError(
                f"the vector of {word!r:.40} has {len(row)} entries, not {len(rows[0])}"
            )
    is_single = all(row.dtype in (np.float16, np.float32) for row in rows)
    return words, np.array(rows, np.float32 if is_single else np.float64)
