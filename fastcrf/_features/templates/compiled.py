"""A template's lines as tables of integers, which tokens.pyx expands without the GIL."""

from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.types import Ints
from fastcrf._features.names import Names, Vocabulary
from fastcrf._features.templates import spelling
from fastcrf._features.templates.language import Macro, is_edge, parse
from fastcrf._features.templates.tokens import Expansion, Tokens, names_of

Key = TypeVar("Key", bound=Hashable)


def _number(table: dict[Key, int], key: Key, first: int = 0) -> int:
    return table.setdefault(key, first + len(table))


class CompiledTemplate:
    """A template as the rest of fastcrf sees it.

    Attributes
    ----------
    plain_line
        The text of the B line without macros, if any. It stands for the plain transitions.
    is_edge
        For each other line, whether it is a B line.
    width
        The columns that a token needs.
    cells
        Each (row, index into `columns`) that a macro reads, numbered from 1.
    keys
        The sets of cells that lines read, numbered from 1: each is an earlier key and one more
        cell. Key 0 has none.
    views
        Lists of texts, indexed by token id: a function of a column, or else one literal.
    parts
        The (view, cell) pieces of all lines, end to end.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        lines, self.splits_strings = parse(text)
        self.plain_line = next((str(x[0]) for x in lines if is_edge(x) and len(x) == 1), None)
        if self.plain_line is not None:
            lines.remove([self.plain_line])
        self.n_lines = len(lines)
        self.is_edge = np.array(list(map(is_edge, lines)), bool)
        macros = [part for line in lines for part in line if isinstance(part, Macro)]
        self.columns = tuple(sorted({macro.column for macro in macros}))
        self.width = 1 + max(self.columns, default=0)
        self.reach = max((abs(macro.row) for macro in macros), default=0)
        beyond = [*range(-self.reach, 0), *range(1, self.reach + 1)]
        self.padding = names_of(f"_B{distance:+}" for distance in beyond)
        self.most_parts = max(map(len, lines), default=0)

        cells: dict[tuple[int, int], int] = {}
        keys: dict[tuple[int, int], int] = {}
        views: dict[str | Macro, int] = {}
        self.parts: list[tuple[int, int]] = []
        line_keys = []
        for line in lines:
            key = 0
            for part in line:
                if isinstance(part, str):
                    self.parts.append((_number(views, part), 0))
                    continue
                column = self.columns.index(part.column)
                cell = _number(cells, (part.row, column), 1)
                self.parts.append((_number(views, part._replace(row=0, column=column)), cell))
                key = _number(keys, (key, cell), 1)
            line_keys.append(key)
        self.cells, self.keys = list(cells), np.array(list(keys), np.int32)
        self.views = [names_of([view]) if isinstance(view, str) else view for view in views]
        self.line_keys = np.array(line_keys, np.int32)
        self.line_starts = offsets_of(list(map(len, lines))).astype(np.int32)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledTemplate, (self.text,)

    def run(self, tokens: Tokens, offsets: Ints, vocabulary: Vocabulary, adds: bool) -> Ints:
        """The attribute of each line at each position, flat."""
        distinct = [Vocabulary() for _ in tokens.names]
        ids = [own.number(names, True) for own, names in zip(distinct, tokens.names, strict=True)]
        derived: dict[tuple[int, tuple[str, ...], int], list[str]] = {}

        def texts(column: int, functions: tuple[str, ...], n: int) -> list[str]:
            key = column, functions, n if {"prefix", "suffix"}.intersection(functions) else 0
            if key not in derived and functions:
                function = getattr(spelling, functions[-1])
                derived[key] = [function(text, n) for text in texts(column, functions[:-1], n)]
            elif key not in derived:
                derived[key] = distinct[column].names.to_strings()
            return derived[key]

        def view_of(macro: Macro) -> Names:
            return names_of(texts(*macro[1:])) if macro.functions else distinct[macro.column].names

        views = [view_of(view) if isinstance(view, Macro) else view for view in self.views]
        expansion = Expansion(self, offsets, ids, list(map(len, distinct)), views)
        return expansion.attributes(vocabulary.number(expansion.spell(), adds))
