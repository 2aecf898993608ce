"""Turn tokens into a corpus by a template, doing the work for each distinct token just once."""

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.names import Vocabulary
from fastcrf._features.templates.compiled import CompiledTemplate, Parts, Read
from fastcrf._features.templates.lines import Lines
from fastcrf._features.templates.tokens import Tokens
from fastcrf._features.templates.word_types import WordTypes
from fastcrf._kernels import aligned_zeros

CACHE_BYTES = 32 << 20  # An expander that holds more than this about word types forgets them all.


class Expander:
    """A template and a vocabulary, with a cache of word types. One thread may use it at a time.

    Besides its spellings, each type has a row of numbers, which `describe` fills in when the type
    is first seen, and which `complete` hands to the corpus. Here a row is the type's word vectors.
    A row depends on nothing but its token, so the cache never changes a result.
    """

    def __init__(
        self,
        template: CompiledTemplate,
        vocabulary: Vocabulary,
        learns: bool,
        lines: list[Parts] | None = None,
    ) -> None:
        """Give corpora the attributes of these `lines`, which by default are all the template's."""
        self.template, self._vocabulary, self._learns = template, vocabulary, learns
        self._parts = template.lines if lines is None else lines
        self.forget()

    def forget(self) -> None:
        """Empty the cache. Corpora that were encoded earlier keep the rows that they use."""
        reads = [part for line in self._parts for part in line if isinstance(part, Read)]
        self.types = [
            WordTypes(column, sorted({read.view for read in reads if read.column == c}))
            for c, column in enumerate(self.template.read_columns)
        ]
        self.rows = [np.zeros((0, self.row_size(c))) for c in range(len(self.types))]
        self._n_rows = [0] * len(self.types)
        self._lines = self.lines_of(self._parts)

    def lines_of(self, lines: list[Parts]) -> Lines:
        return Lines(lines, self.types, self._vocabulary, self._learns)

    def encode(self, tokens: Tokens, offsets: Ints) -> Corpus:
        """Encode the sequences that `offsets` delimits. After an error, it must not be used."""
        cells, has_grown = [], False
        for c, column in enumerate(self.template.read_columns):
            types = self.types[c]
            self._add_rows(c, are_paddings=True)
            cells.append(types.read(column.texts(tokens, offsets), offsets))
            has_grown |= self._add_rows(c, are_paddings=False)
        n, step = tokens.count, len(self._parts)
        starts = np.arange(0, (n + 1) * step, step) if step else np.zeros(n + 1, np.int64)
        corpus = Corpus(offsets, starts, self._lines.attributes(cells, n), None, None)
        self.complete(corpus, cells)
        if has_grown and self.nbytes > CACHE_BYTES:
            self.forget()
        return corpus

    @property
    def nbytes(self) -> int:
        tables = zip(self.types, self.rows, strict=True)
        return sum(types.nbytes + 8 * types.count * rows.shape[1] for types, rows in tables)

    def _add_rows(self, c: int, are_paddings: bool) -> bool:
        """Give a row to each new type of column c, and return whether there were any."""
        known, count, rows = self._n_rows[c], self.types[c].count, self.rows[c]
        if count == known:
            return False
        if count > len(rows):  # room costs nothing until it is written to
            size = rows.shape[1]
            room = max(count, min(16 * count, CACHE_BYTES // (8 * size + 1) + count - known))
            self.rows[c] = aligned_zeros(room * size).reshape(room, size)
            self.rows[c][:known] = rows[:known]
        if rows.shape[1]:
            self.describe(c, self.rows[c][known:count], are_paddings)
        self._n_rows[c] = count
        return True

    def new_vectors(self, c: int, view: int) -> Floats:
        """Get the word vectors of the types that column c gained last."""
        return self.template.resources.vectors_of(self.types[c].new[view])

    def row_size(self, c: int) -> int:
        """Count the numbers in the row of a type of column c."""
        return len(self.template.read_columns[c].vector_views) * self.template.resources.dimensions

    def describe(self, c: int, rows: Floats, are_paddings: bool) -> None:
        """Fill in the rows, which are zeros, of the types that column c gained last."""
        if not are_paddings:
            views = self.template.read_columns[c].vector_views
            rows[:] = np.hstack([self.new_vectors(c, view) for view in views])

    def complete(self, corpus: Corpus, cells: list[Ints]) -> None:
        """Give the corpus its dense columns. `cells` has each column's types, by cell."""
        blocks, size = [], self.template.resources.dimensions
        for c, cell, view in self.template.vectors:
            first = size * self.template.read_columns[c].vector_views.index(view)
            blocks.append(self.rows[c][cells[c][cell], first : first + size])
        corpus.dense = np.hstack(blocks) if blocks else None
