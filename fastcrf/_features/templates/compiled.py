"""A template's lines, parsed into the columns, cells and views that they read."""

from __future__ import annotations

import collections
import re
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.types import Ints
from fastcrf._features.names import Names
from fastcrf._features.templates import language, spelling, wapiti
from fastcrf._features.templates.language import Function, Line, Macro
from fastcrf._features.templates.lexicon import Lexicon
from fastcrf._features.templates.resources import Resources
from fastcrf._features.templates.tokens import Tokens, names_of

DIALECTS = {"fastcrf": language.parse_line, "wapiti": wapiti.parse_line}
COMMON = "common"  # the lexicon that a fit on documents fills, and that is empty until then


class Read(NamedTuple):
    """A compiled macro: one view of the token that one cell of a column reads."""

    column: int
    cell: int
    view: int


Parts = list[bytes | Read]  # a compiled line: its literals and its macros


class Column:
    """A text for each position, which macros read: a field of the tokens, or a lexicon's marks.

    Attributes
    ----------
    cells
        Each (row, is absolute) that is read. The first `n_vector_cells` are read by %vector, and
        the first `n_lone_cells` by some line that reads no other, the most read first.
    steps
        For each view after the first, which is the text itself, a function and the view it maps.
    paddings
        For each view, its texts beyond the ends.
    vector_views
        The views whose texts have their word vectors looked up.
    """

    def __init__(self, field: int, lexicon: Lexicon | None, padding: Names) -> None:
        self._field, self._lexicon = field, lexicon
        self.cells: list[tuple[int, bool]] = []
        self.n_vector_cells = self.n_lone_cells = 0
        self.steps: list[tuple[spelling.Function, int]] = []
        self.paddings = [padding]
        self.vector_views: list[int] = []

    def texts(self, tokens: Tokens, offsets: Ints) -> Names:
        """Give the text at each position of some sequences."""
        texts: Names = tokens.fields[self._field]
        return texts if self._lexicon is None else self._lexicon.mark(texts, offsets)


def cell_of(line: Parts) -> tuple[int, int] | None:
    """Find the column and the cell that a line reads, if it reads exactly one."""
    cells = {(part.column, part.cell) for part in line if isinstance(part, Read)}
    return cells.pop() if len(cells) == 1 else None


def _place_of(macro: Macro) -> tuple[tuple[Any, ...], tuple[int, bool]]:
    """Identify the column and the cell that a macro reads, before they are numbered."""
    marks = macro.functions if macro.ends_in("lexicon") else ()
    return (macro.column, marks), (macro.row, macro.is_absolute)


def _regex(function: Function) -> spelling.Call:
    search = re.compile(function.argument).search

    def test(text: str) -> str:
        return "true" if search(text) else "false"

    def match(text: str) -> str:
        return found[0] if (found := search(text)) else ""

    return spelling.Call(test if function.name == "test" else match)


_FUNCTIONS = {
    "lower": lambda _: spelling.Lower(),
    "lower_bytes": lambda _: spelling.LowerBytes(),
    "shape": lambda _: spelling.Shape(),
    "prefix": lambda function: spelling.Prefix(int(function.argument)),
    "suffix": lambda function: spelling.Suffix(int(function.argument)),
    "test": _regex,
    "match": _regex,
    "%t": wapiti.byte_regex,
    "%m": wapiti.byte_regex,
}


class CompiledTemplate:
    """A parsed template, in the form that the rest of fastcrf uses.

    Attributes
    ----------
    plain_line
        The text of the B line without macros, if any. It stands for the plain transitions.
    arrays, vectors
        For each line with %vector, the name and length of its dense attributes, and its macro.
    lines, is_edge
        The other lines, and whether each is a B line.
    edge_marks
        What the attributes of the B lines begin with.
    columns, width
        The fields of a token that are read, and how many fields it needs.
    reads_documents
        Whether the fields after the first are those of `_features/documents.pyx`, and optional.
    read_columns
        What the macros read: those fields, and the marks of lexicons. See `Column`.
    has_regex
        Whether a token may take long, so that it belongs on the thread that sees Ctrl-C.
    """

    def __init__(
        self, text: str, dialect: str = "fastcrf", resources: Resources | None = None
    ) -> None:
        if not isinstance(dialect, str) or dialect not in DIALECTS:
            raise ValueError(f'dialect must be "fastcrf" or "wapiti", not {dialect!r:.40}')
        self.text, self.dialect, self.resources = text, dialect, resources or Resources.of()
        lines = language.parse_lines(text, DIALECTS[dialect])
        self.splits_strings = language.has_directive(text, "@characters")
        self.reads_documents = language.has_directive(text, "@documents")
        self.edge_marks = (b"b", wapiti.TWIN.encode()) if dialect == "wapiti" else (b"B",)
        plain = next((line for line in lines if line.is_edge and len(line.parts) == 1), None)
        self.plain_line = None if plain is None else str(plain.parts[0])
        lines = [line for line in lines if line is not plain]
        macros = [part for line in lines for part in line.parts if isinstance(part, Macro)]
        self.columns = tuple(sorted({macro.column for macro in macros}))
        self.width = 1 if self.reads_documents else 1 + max(self.columns, default=0)
        used = {function for macro in macros for function in macro.functions}
        self.has_regex = any(own.name in ("test", "match", "%t", "%m") for own in used)
        self._functions = {f: _FUNCTIONS[f.name](f) for f in used if f.name in _FUNCTIONS}
        self._functions |= {f: self._listed(f.argument) for f in used if f.name == "listed"}
        self.common = frozenset(self.resources.lexicons.get(COMMON, ()))
        self._views: dict[tuple[int, tuple[Function, ...]], int] = {}
        self._make_columns(lines, max((abs(macro.row) for macro in macros), default=0))
        self._compile(lines)

    def _make_columns(self, lines: list[Line], reach: int) -> None:
        """Number the columns, and their cells in the order that `Column` promises."""
        beyond = [f"_B{distance:+}" for distance in range(-reach, reach + 1) if distance]
        padding = names_of(wapiti.PADDING if self.dialect == "wapiti" else beyond)
        lone_lines: collections.Counter[Any] = collections.Counter()
        with_vectors = set()
        for line in lines:
            macros = [part for part in line.parts if isinstance(part, Macro)]
            places = dict.fromkeys(map(_place_of, macros))
            lone_lines.update(dict.fromkeys(places, int(len(places) == 1)))
            with_vectors |= {_place_of(macro) for macro in macros if macro.ends_in("vector")}
        self.read_columns: list[Column] = []
        self._cells: dict[Any, tuple[int, int]] = {}
        numbers: dict[Any, int] = {}
        for place in sorted(
            lone_lines, key=lambda own: (own not in with_vectors, -lone_lines[own])
        ):
            (field, marks), cell = place
            if (c := numbers.setdefault((field, marks), len(numbers))) == len(self.read_columns):
                lexicon = self._lexicon(marks) if marks else None
                self.read_columns.append(Column(self.columns.index(field), lexicon, padding))
            column = self.read_columns[c]
            self._cells[place] = c, len(column.cells)
            column.cells.append(cell)
            column.n_vector_cells += place in with_vectors
            column.n_lone_cells += lone_lines[place] > 0

    def _entries(self, name: str) -> list[str]:
        if name not in self.resources.lexicons and not (self.reads_documents and name == COMMON):
            raise ValueError(f"the template reads a lexicon {name!r}, which is not among lexicons")
        return self.resources.lexicons.get(name, [])

    def _lexicon(self, functions: tuple[Function, ...]) -> Lexicon:
        before = [self._functions[function] for function in functions[:-1]]
        return Lexicon(self._entries(functions[-1].argument), before, self.splits_strings)

    def _listed(self, name: str) -> spelling.Call:
        entries = frozenset(self._entries(name))
        return spelling.Call(lambda text: "true" if text in entries else "false")

    def _view(self, c: int, functions: tuple[Function, ...]) -> int:
        """Number the view that these functions make of column c, adding it if it is new."""
        if functions and (c, functions) not in self._views:
            column, function = self.read_columns[c], self._functions[functions[-1]]
            source = self._view(c, functions[:-1])
            padding = column.paddings[source]
            column.paddings.append(function.map(padding) if self.dialect == "wapiti" else padding)
            column.steps.append((function, source))
            self._views[c, functions] = len(column.steps)
        return self._views.get((c, functions), 0)

    def _part(self, part: str | Macro) -> bytes | Read:
        if isinstance(part, str):
            return part.encode("utf-8", "surrogateescape")
        c, cell = self._cells[_place_of(part)]
        functions = () if part.ends_in("lexicon") else part.functions
        return Read(c, cell, self._view(c, functions[:-1] if part.ends_in("vector") else functions))

    def _compile(self, lines: list[Line]) -> None:
        self.lines: list[Parts] = []
        vectors: dict[bytes, Read] = {}
        is_edge = []
        for line in lines:
            parts = list(map(self._part, line.parts))
            if any(isinstance(part, Macro) and part.ends_in("vector") for part in line.parts):
                name = line.text.strip().encode("utf-8", "surrogateescape")
                (vectors[name],) = (part for part in parts if isinstance(part, Read))
            else:
                self.lines.append(parts)
                is_edge.append(line.is_edge)
        if vectors and not self.resources.dimensions:
            raise ValueError("the template has %vector, but no vectors were given")
        self.n_lines, self.is_edge = len(self.lines), np.array(is_edge, bool)
        self.arrays = dict.fromkeys(vectors, self.resources.dimensions)
        self.vectors = list(vectors.values())
        for c, column in enumerate(self.read_columns):
            column.vector_views = sorted({own.view for own in self.vectors if own.column == c})

    def new_tokens(self) -> Tokens:
        """Make a reader of the fields that this template needs."""
        return Tokens(self.columns, self.width)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledTemplate, (self.text, self.dialect, self.resources)

    def to_saved(self, arrays: dict[str, Any] | None) -> Any:
        """Convert the template to JSON.

        Its lexicons and vectors join `arrays`, if that is given.
        """
        if not self.resources:
            return self.text if self.dialect == "fastcrf" else [self.text, self.dialect]
        if arrays is not None:
            arrays |= self.resources.to_arrays()
        return [self.text, self.dialect, self.resources.checksum]

    @staticmethod
    def from_saved(saved: Any, arrays: dict[str, Any]) -> CompiledTemplate:
        if isinstance(saved, str):
            return CompiledTemplate(saved)
        text, dialect, *checksum = saved
        resources = Resources.from_arrays(checksum[0], arrays) if checksum else None
        return CompiledTemplate(text, dialect, resources)
