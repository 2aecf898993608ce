"""Sum a model's weights once for each word type, so that tagging looks up few attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.schema import Schema
from fastcrf._features.templates.compiled import Parts, cell_of
from fastcrf._features.templates.expansion import Expander
from fastcrf._linear.layout import Layout

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_TYPE_NUMBERS = 512  # in a type's sums; with many labels, a sum of few lines does not pay


class SummingExpander(Expander):
    """An expander for a model without edge tables, whose corpora serve only to score.

    Most lines read one token, as `%suffix[-1,0,2]` does. A type's row has, for each cell, the sum
    of the weights that those lines and the word vectors give if the cell reads that type. Only the
    other lines become attributes of the corpus.
    """

    def __init__(
        self, schema: Schema, layout: Layout, weights: Floats, tagger: Engine.Tagger
    ) -> None:
        assert schema.template is not None
        assert schema.vocabulary is not None
        template, self._layout, self._tagger = schema.template, layout, tagger
        most = max(_TYPE_NUMBERS // layout.k, 1)  # not by the width, which differs between builds
        self._n_cells = [  # the summed ones come first
            max(min(column.n_lone_cells, most), column.n_vector_cells)
            for column in template.read_columns
        ]
        self._summed: list[list[list[Parts]]] = [[[] for _ in range(n)] for n in self._n_cells]
        others: list[Parts] = []
        for line in template.lines:
            c, cell = cell_of(line) or (0, -1)
            if cell >= 0 and cell < self._n_cells[c]:
                self._summed[c][cell].append(line)
            elif len(line) == 1 and isinstance(line[0], bytes) and any(self._n_cells[:1]):
                self._summed[0][0].append(line)  # it is the same everywhere, so any cell will do
            else:
                others.append(line)
        self._sizes = [np.array([len(own) for own in cells], np.int64) for cells in self._summed]
        # For each column and view, the weights of its vectors, as (dimensions, row size).
        self._projections: list[dict[int, Floats]] = [{} for _ in template.read_columns]
        size, width = template.resources.dimensions, layout.width
        for i, (c, cell, view) in enumerate(template.vectors):
            own = self._projections[c].setdefault(view, np.zeros((size, self.row_size(c))))
            block = layout.rows(weights)[layout.head_rows + i * size :][:size]
            own[:, cell * width : cell * width + layout.k] += block
        super().__init__(template, schema.vocabulary, learns=False, lines=others)

    def row_size(self, c: int) -> int:
        return self._n_cells[c] * self._layout.width

    def forget(self) -> None:
        super().forget()
        self._lines_of_column = [
            self.lines_of([line for own in cells for line in own]) for cells in self._summed
        ]

    def describe(self, c: int, rows: Floats, are_paddings: bool) -> None:
        # Each pair of a type and a cell is scored as a position, whose attributes are its lines'.
        n, n_cells = len(rows), self._n_cells[c]
        attributes = self._lines_of_column[c].attributes_of_new(n)
        starts = np.zeros(n * n_cells + 1, np.int64)
        starts[1:].reshape(n, n_cells)[:] = self._sizes[c]
        np.add.accumulate(starts, out=starts)
        offsets = np.array((0, n * n_cells))
        self._tagger.add_up(Corpus(offsets, starts, attributes, None, None), rows)
        for view, projection in () if are_paddings else self._projections[c].items():
            vectors = np.ascontiguousarray(self.new_vectors(c, view), np.float64)
            self._layout.engine.add_product(rows, vectors, projection)

    def complete(self, corpus: Corpus, cells: list[Ints]) -> None:
        corpus.summed = [(self.rows[c], cells[c][:n]) for c, n in enumerate(self._n_cells) if n]
