"""`Vectors`: a reduced table of word pieces, from which any word gets a vector."""

from __future__ import annotations

import functools
import itertools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.limits import whole_number
from fastcrf._core.types import Floats
from fastcrf._features.templates import pretrained

DIMENSIONS = 100
# The length of a whole word's vector, which sets its penalty against that of the other attributes.
# A word of n pieces gets this over √n, as they say less about it.
_LENGTH = 3.25
_ZERO = 128  # a table's entries are bytes, and this one stands for 0
_N_FLAGS = 3
_LONGEST_WORD = 64  # characters, beyond which pieces say nothing more


class Vectors:
    """Word vectors from the input table of a pretrained model, whose network is never run.

    Make them with `from_pretrained`, for `SpanTagger` or `Template`. A word's vector is the mean of
    its pieces', with a length that depends only on their number, so hardly a word is unknown. A
    word in capitals is looked up in the case that needs the fewest pieces. Three further entries
    then tell which case that is, and whether its lower and its title case each take several pieces.

    Parameters
    ----------
    pieces : str or list of str
        The JSON of a Hugging Face tokenizer, or else the whole word of each row.
    table : ndarray of uint8
        A row for each piece, in which 128 stands for 0.

    Attributes
    ----------
    dimensions : int
        The entries of a word's vector.
    """

    def __init__(self, pieces: str | list[str], table: NDArray[np.uint8]) -> None:
        self.pieces = pieces
        self._tokenizer = pretrained.PieceTokenizer(pieces) if isinstance(pieces, str) else None
        n_rows = len(pieces) if self._tokenizer is None else self._tokenizer.n_ids
        self.table = table.reshape(n_rows, -1)
        self.dimensions = self.table.shape[1] + _N_FLAGS

    @staticmethod
    def from_pretrained(name: str | os.PathLike[str], dimensions: int = DIMENSIONS) -> Vectors:
        """Read a model's embedding table, and reduce it to its principal components.

        This needs the `vectors` extra. Only ``tokenizer.json`` and safetensors files are read.

        Parameters
        ----------
        name : str or path-like
            A folder, or else the name of a model on the Hugging Face Hub, which is downloaded.
        dimensions : int
            The most components to keep.

        Returns
        -------
        Vectors
        """
        dimensions = whole_number(dimensions, "dimensions", 1)
        return reduced(*pretrained.read(name), dimensions)

    def lookup(self, words: list[str]) -> Floats:
        """Compute the vectors of words.

        Parameters
        ----------
        words : list of str

        Returns
        -------
        ndarray of shape (words, dimensions)
        """
        forms = [word[:_LONGEST_WORD] for word in words]
        in_capitals = [i for i, word in enumerate(forms) if word.isupper()]
        for spell in str.lower, str.title:
            forms += [spell(forms[i]) for i in in_capitals]
        pieces = (self._tokenizer or self._whole)(forms)
        ids = np.fromiter(itertools.chain.from_iterable(pieces), np.int64)
        counts = np.fromiter(map(len, pieces), np.int64)
        n, m = len(words), len(in_capitals)
        chosen, costs = np.arange(n), np.where(counts > 0, counts, np.inf)
        flags = np.zeros((n, _N_FLAGS))
        if m:  # of equals, the first: lower case, title case, and then the word as it is
            rivals = np.array([n + np.arange(m), n + m + np.arange(m), in_capitals])
            chosen[in_capitals] = rivals[costs[rivals].argmin(axis=0), np.arange(m)]
            lower, title = costs[rivals[:2]].clip(max=_LONGEST_WORD)
            flags[in_capitals] = np.column_stack([np.sign(lower - title), lower > 1, title > 1])
        firsts, counts = (np.cumsum(counts) - counts)[chosen], counts[chosen]
        sums = np.zeros((n, self.table.shape[1]), np.float32)  # which holds such integers exactly
        for place in range(counts.max(initial=0)):
            (longer,) = np.nonzero(counts > place)
            sums[longer] += self.table[ids[firsts[longer] + place]]
        found = (sums - np.float32(_ZERO) * counts[:, None].astype(np.float32)).astype(np.float64)
        found *= _LENGTH / np.sqrt(counts * np.einsum("ij,ij->i", found, found)).clip(1)[:, None]
        return np.hstack([found, flags])

    def _whole(self, words: list[str]) -> list[list[int]]:
        """Find each word as one piece, or else in lower case, which is all that many files have."""
        rows = (self._rows.get(word, self._rows.get(word.lower())) for word in words)
        return [[] if row is None else [row] for row in rows]

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.pieces)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Vectors, (self.pieces, self.table)

    def __deepcopy__(self, memo: Any) -> Vectors:
        return self  # it never changes, and scikit-learn's clone would copy the table

    def __repr__(self) -> str:
        return "<Vectors, {} by {}>".format(*self.table.shape)


def reduced(pieces: str | list[str], table: Floats, dimensions: int = DIMENSIONS) -> Vectors:
    """Normalise and centre the rows, keep their principal components, and round those to bytes."""
    rows = np.array(table, np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if not np.isfinite(lengths).all():
        raise ValueError("the word vectors must be finite, and of moderate size")
    rows /= lengths.clip(1e-30)[:, None]
    rows -= rows.mean(axis=0)
    _, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64))
    rows = rows @ axes[:, ::-1][:, :dimensions].astype(np.float32)
    rows *= (_ZERO - 1) / max(abs(rows).max(), 1e-30)
    return Vectors(pieces, (rows.round() + _ZERO).astype(np.uint8))
