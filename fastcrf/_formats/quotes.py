"""Between tabs a quote is data, unless a spreadsheet would have quoted just these cells."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator

from fastcrf._formats.cells import NUMBER, Row, Splitter
from fastcrf._formats.lines import Line

LOOKAHEAD = 100_000  # lines in which a stray quote shows that quotes are data

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_CALLS_FOR_QUOTES = frozenset('",;')


def _is_quoted(cell: str) -> bool:
    return cell.startswith('"') and _QUOTED.fullmatch(cell) is not None


def unquoted(row: Row) -> Row:
    return tuple(cell[1:-1].replace('""', '"') if _is_quoted(cell) else cell for cell in row)


class TabQuotes:
    """Settles what the quotes of a file are, when its first quoted cell comes.

    With `needs_evidence`, quotes around a comma alone do not show a spreadsheet.
    """

    def __init__(self, splitter: Splitter, needs_evidence: bool) -> None:
        self._split, self._needs_evidence = splitter.split, needs_evidence
        self._has_bare_text = False
        self._bare: set[str] = set()  # characters that went without quotes, so call for none
        self._causes: set[frozenset[str]] = set()  # for each quoted cell, what might call for them
        self._observe(itertools.chain.from_iterable(splitter.rows))
        self.are_markup = False

    def _observe(self, cells: Iterable[str]) -> None:
        for cell in cells:
            if _is_quoted(cell):
                self._causes.add(_CALLS_FOR_QUOTES.intersection(cell[1:-1]))
            elif cell:
                self._bare |= _CALLS_FOR_QUOTES.intersection(cell)
                self._has_bare_text = self._has_bare_text or not NUMBER.fullmatch(cell)

    def _has_quoted_cell(self, line: str) -> bool:
        if not ('"' in line or "," in line or ";" in line) or line.startswith("# "):
            return False
        self._observe(row := self._split(line))
        return any(map(_is_quoted, row))

    @property
    def _may_be_markup(self) -> bool:
        """Whether all text is quoted, or else only the cells that call for it."""
        return not self._has_bare_text or (
            '"' not in self._bare and all(cause - self._bare for cause in self._causes)
        )

    def settling(self, lines: Iterator[Line], lookahead: int) -> Iterator[Line]:
        """The same lines. `are_markup` is final before one with a quoted cell is yielded."""
        ahead: collections.deque[Line] = collections.deque()
        for line in lines:
            if self._has_quoted_cell(line[1]) or '"' in self._bare:
                ahead.append(line)
                break
            yield line
        for line in itertools.islice(lines, lookahead if self._may_be_markup else 0):
            ahead.append(line)
            self._has_quoted_cell(line[1])
            if not self._may_be_markup:
                break
        is_evident = not self._has_bare_text or any('"' in cause for cause in self._causes)
        self.are_markup = self._may_be_markup and (is_evident or not self._needs_evidence)
        while ahead:
            yield ahead.popleft()
        yield from lines
