"""The integer-coded form of a list of sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcrf._core.arrays import locate, offsets_of
from fastcrf._core.types import Floats, Ints
from fastcrf._labels.allowed import AllowedLabels


@dataclass(slots=True)
class Corpus:
    """Stacked positions, each a sparse row of attributes and a dense row of columns."""

    offsets: Ints  # sequence i is the positions from offsets[i] to offsets[i + 1]
    starts: Ints  # position j has the entries from starts[j] to starts[j + 1]
    attributes: Ints  # of each entry; -1 is skipped
    values: Floats | None  # of each entry; None if all are 1
    dense: Floats | None  # (positions, columns)
    numbers: Sequence[int] = (0,)  # by which the caller knows the sequences
    allowed: AllowedLabels | None = None
    # Scores that a model summed beforehand, which count besides the entries. Each pair is a table
    # of (word types, cells × padded labels), and the (cells, positions) types that index it.
    summed: list[tuple[Floats, Ints]] | None = None

    @property
    def n_positions(self) -> int:
        return len(self.starts) - 1

    def __sizeof__(self) -> int:
        arrays = self.offsets, self.starts, self.attributes, self.values, self.dense
        return sum(array.nbytes for array in arrays if array is not None)

    def place(self, row: int) -> tuple[int, int]:
        """Find the number of a row's sequence, and the row's position in it."""
        s, position = locate(self.offsets, row)
        return self.numbers[s], position

    @staticmethod
    def join(pieces: Sequence[Corpus], attributes: Ints | None = None) -> Corpus:
        """Stack pieces, with these `attributes` if they are stacked already.

        An earlier piece may lack the last dense columns.
        """
        if len(pieces) == 1:
            return pieces[0]
        values = dense = None
        if any(piece.values is not None for piece in pieces):
            values = np.concatenate(
                [np.ones(len(p.attributes)) if p.values is None else p.values for p in pieces]
            )
        rows = offsets_of([piece.n_positions for piece in pieces])
        if widths := [piece.dense.shape[1] for piece in pieces if piece.dense is not None]:
            dense = np.zeros((rows[-1], max(widths)))
            for piece, row in zip(pieces, rows, strict=False):
                if piece.dense is not None:
                    dense[row : row + piece.n_positions, : piece.dense.shape[1]] = piece.dense
        return Corpus(
            offsets_of(np.concatenate([p.offsets[1:] - p.offsets[:-1] for p in pieces])),
            offsets_of(np.concatenate([p.starts[1:] - p.starts[:-1] for p in pieces])),
            np.concatenate([p.attributes for p in pieces]) if attributes is None else attributes,
            values,
            dense,
            [number for piece in pieces for number in piece.numbers],
        )
