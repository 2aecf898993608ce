"""The integer-coded form of a list of sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcrf._arrays import offsets_of
from fastcrf._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Marks:
    """What is said of each position's label: it is `codes[j]`, or one of `sets[~codes[j]]`."""

    codes: Ints
    sets: Bools  # (sets, labels); for a `y` or `allowed`, the first is all and stands for None

    @property
    def is_partial(self) -> bool:
        return bool(self.codes.min(initial=0) < 0)

    def flags(self) -> Bools:
        """(positions, labels): which are allowed."""
        flags = self.sets[np.maximum(~self.codes, 0)] & (self.codes < 0)[:, None]
        (known,) = np.nonzero(self.codes >= 0)
        flags[known, self.codes[known]] = True
        return flags

    def accuracy(self, path: Ints, weights: Floats | None = None) -> float:
        """The share of labels that are allowed, where anything is said."""
        said, codes = self.codes != -1, self.codes
        if not said.any():
            raise ValueError("there is no data to score: no position has a label")
        right = np.where(codes >= 0, codes == path, self.sets[np.maximum(~codes, 0), path])
        return float(np.average(right[said], weights=None if weights is None else weights[said]))


@dataclass(slots=True)
class Corpus:
    """Stacked positions, each a sparse row of attributes and a dense row of columns."""

    offsets: Ints  # sequence i is the positions from offsets[i] to offsets[i + 1]
    starts: Ints  # position j has the entries from starts[j] to starts[j + 1]
    attributes: Ints  # of each entry; -1 is skipped
    values: Floats | None  # of each entry; None if all are 1
    dense: Floats | None  # (positions, columns)
    numbers: Sequence[int] = (0,)  # by which the caller knows the sequences
    allowed: Marks | None = None

    @property
    def n_positions(self) -> int:
        return len(self.starts) - 1

    def __sizeof__(self) -> int:
        arrays = self.offsets, self.starts, self.attributes, self.values, self.dense
        return sum(array.nbytes for array in arrays if array is not None)

    def place(self, row: int) -> tuple[int, int]:
        """The sequence and position of a row."""
        s = int(np.searchsorted(self.offsets, row, "right")) - 1
        return self.numbers[s], int(row - self.offsets[s])

    @staticmethod
    def join(pieces: Sequence[Corpus]) -> Corpus:
        """Stack pieces; an earlier one may lack the last dense columns."""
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
            np.concatenate([piece.attributes for piece in pieces]),
            values,
            dense,
            [number for piece in pieces for number in piece.numbers],
        )
