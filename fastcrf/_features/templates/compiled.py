"""A template's lines as tables of integers, which expansion.pyx runs without the GIL."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.types import Floats, Ints
from fastcrf._features.names import Names, Vocabulary
from fastcrf._features.templates import language, spelling, wapiti
from fastcrf._features.templates.expansion import Expansion
from fastcrf._features.templates.language import Function, Line, Macro
from fastcrf._features.templates.lexicon import MARKS, Lexicon
from fastcrf._features.templates.resources import Resources
from fastcrf._features.templates.tokens import Tokens, names_of

DIALECTS = {"fastcrf": language.parse_line, "wapiti": wapiti.parse_line}

Key = TypeVar("Key", bound=Hashable)

_REMEMBERED = 1 << 17  # results of each regular expression


class Views(NamedTuple):
    """Some sequences' tokens, with the functions of the macros applied to each distinct one."""

    texts: list[Names]  # by view, and then by id
    ids: Ints  # (columns, positions); a column of marks for each lexicon follows the tokens'


def _number(table: dict[Key, int], key: Key, first: int = 0) -> int:
    return table.setdefault(key, first + len(table))


def _regex(function: Function) -> spelling.Call:
    search = re.compile(function.argument).search

    def test(text: str) -> str:
        return "true" if search(text) else "false"

    def match(text: str) -> str:
        return found[0] if (found := search(text)) else ""

    own = test if function.name == "test" else match
    return spelling.Call(functools.lru_cache(_REMEMBERED)(own))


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
    arrays
        The name and length of the dense attributes of each line with %vector.
    is_edge
        For each other line, whether it is a B line.
    edge_marks
        What the attributes of those begin with.
    width
        The columns that a token needs.
    has_regex
        Whether `views` may take long, and so belongs on the thread that sees Ctrl-C.
    cells
        Each (row, row of `Views.ids`, is absolute) that a macro reads, numbered from 1.
    keys
        The sets of cells that lines read, numbered from 1: each is an earlier key and one more
        cell. Key 0 has none.
    paddings
        For each view, its texts beyond the ends. A view is a list of texts, indexed by token id:
        a column, a function of another view, a lexicon's marks, or one literal.
    parts
        The (view, cell) pieces of all lines, end to end.
    """

    def __init__(
        self, text: str, dialect: str = "fastcrf", resources: Resources | None = None
    ) -> None:
        if not isinstance(dialect, str) or dialect not in DIALECTS:
            raise ValueError(f'dialect must be "fastcrf" or "wapiti", not {dialect!r:.40}')
        self.text, self.dialect, self.resources = text, dialect, resources or Resources.of()
        lines = language.parse_lines(text, DIALECTS[dialect])
        self.splits_strings = language.splits_strings(text)
        self.edge_marks = (b"b", wapiti.TWIN.encode()) if dialect == "wapiti" else (b"B",)
        plain = next((line for line in lines if line.is_edge and len(line.parts) == 1), None)
        self.plain_line = None if plain is None else str(plain.parts[0])
        lines = [line for line in lines if line is not plain]
        macros = [part for line in lines for part in line.parts if isinstance(part, Macro)]
        self.columns = tuple(sorted({macro.column for macro in macros}))
        self.width = 1 + max(self.columns, default=0)
        used = {function for macro in macros for function in macro.functions}
        self.has_regex = any(own.name in ("test", "match", "%t", "%m") for own in used)
        self._functions = {f: _FUNCTIONS[f.name](f) for f in used if f.name in _FUNCTIONS}
        self._begin_views(max((abs(macro.row) for macro in macros), default=0))
        self._compile(self._without_vectors(lines))

    def _begin_views(self, farthest: int) -> None:
        beyond = [f"_B{distance:+}" for distance in range(-farthest, farthest + 1) if distance]
        self._padding = names_of(wapiti.PADDING if self.dialect == "wapiti" else beyond)
        self.reach = self._padding.count // 2
        self._views: dict[Hashable, int] = {(own, ()): i for i, own in enumerate(self.columns)}
        self._constants = [Names() for _ in self.columns]  # what the tokens do not fill in
        self.paddings = [self._padding for _ in self.columns]
        self._steps: list[tuple[int, spelling.Function, int]] = []  # view = function(view)
        # Each with the view and the row of ids that it reads, and the row that it writes.
        self._lexicons: list[tuple[Lexicon, int, int, int]] = []

    def _view(self, key: Hashable, texts: Names, padding: Names) -> int:
        if key not in self._views:
            self._constants.append(texts)
            self.paddings.append(padding)
        return _number(self._views, key)

    def _derived(self, column: int, functions: tuple[Function, ...]) -> int:
        if (key := (column, functions)) not in self._views:
            source, function = self._derived(column, functions[:-1]), self._functions[functions[-1]]
            padding = self.paddings[source]
            if self.dialect == "wapiti":
                padding = function.map(padding)
            self._steps.append((self._view(key, Names(), padding), function, source))
        return self._views[key]

    def _add_lexicon(self, macro: Macro) -> None:
        before, name = macro.functions[:-1], macro.functions[-1].argument
        if name not in self.resources.lexicons:
            raise ValueError(f"the template reads a lexicon {name!r}, which is not among lexicons")
        functions = [self._functions[function] for function in before]
        lexicon = Lexicon(self.resources.lexicons[name], functions, self.splits_strings)
        source = self._derived(macro.column, before)
        row = len(self.columns) + len(self._lexicons)
        self._lexicons.append((lexicon, source, self.columns.index(macro.column), row))

    def _without_vectors(self, lines: list[Line]) -> list[Line]:
        macros = {
            line.text.strip().encode("utf-8", "surrogateescape"): part
            for line in lines
            for part in line.parts
            if isinstance(part, Macro) and part.ends_in("vector")
        }
        if macros and not self.resources.words:
            raise ValueError("the template has %vector, but no vectors were given")
        self.arrays: dict[bytes, int] = dict.fromkeys(macros, int(self.resources.vectors.shape[1]))
        self._vectors = [
            (self._derived(own.column, own.functions[:-1]), self.columns.index(own.column), own.row)
            for own in macros.values()
        ]
        return [line for line in lines if not set(macros.values()).intersection(line.parts)]

    def _compile(self, lines: list[Line]) -> None:
        cells: dict[tuple[int, int, bool], int] = {}
        keys: dict[tuple[int, int], int] = {}
        marked: dict[Hashable, int] = {}
        parts, line_keys = [], []
        for line in lines:
            key = 0
            for part in line.parts:
                if isinstance(part, str):
                    parts.append((self._view(part, names_of([part]), Names()), 0))
                    continue
                if part.ends_in("lexicon"):
                    if (part.column, part.functions) not in marked:
                        self._add_lexicon(part)
                    column = _number(marked, (part.column, part.functions), len(self.columns))
                    view = self._view(Lexicon, names_of(MARKS), self._padding)
                else:
                    column = self.columns.index(part.column)
                    view = self._derived(part.column, part.functions)
                cell = _number(cells, (part.row, column, part.is_absolute), 1)
                parts.append((view, cell))
                key = _number(keys, (key, cell), 1)
            line_keys.append(key)
        lengths = [len(line.parts) for line in lines]
        self.n_lines, self.most_parts = len(lines), max(lengths, default=0)
        self.is_edge = np.array([line.is_edge for line in lines], bool)
        self.cells, self.keys = np.array(list(cells), np.int32), np.array(list(keys), np.int32)
        self.parts, self.line_keys = np.array(parts, np.int32), np.array(line_keys, np.int32)
        self.line_starts = offsets_of(lengths).astype(np.int32)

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

    def views(self, tokens: Tokens, offsets: Ints) -> Views:
        texts, ids = tokens.distinct(len(self._lexicons))
        texts += self._constants[len(texts) :]
        for view, function, source in self._steps:
            texts[view] = function.map(texts[source])
        for lexicon, view, column, row in self._lexicons:
            ids[row] = lexicon.mark(texts[view], ids[column], offsets)
        return Views(texts, ids)

    def attributes(self, views: Views, offsets: Ints, vocabulary: Vocabulary, adds: bool) -> Ints:
        """Compute the attribute of each line at each position, as a flat array."""
        expansion = Expansion(self, offsets, views.ids, views.texts)
        return expansion.learn(vocabulary) if adds else expansion.look_up(vocabulary)

    def embeddings(self, views: Views, offsets: Ints) -> Floats | None:
        """Compute the dense columns that `arrays` names."""
        if not self._vectors:
            return None
        blocks = [
            self.resources.embed(views.texts[view], views.ids[column], offsets, row)
            for view, column, row in self._vectors
        ]
        return np.concatenate(blocks, axis=1, dtype=np.float64)
