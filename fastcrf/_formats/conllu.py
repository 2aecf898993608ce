"""CoNLL-U, with any further columns, and CoNLL-U Plus, whose first line names its columns."""

import re
from dataclasses import replace

from fastcrf._formats.cells import NUMBER, Row
from fastcrf._formats.columns import DOCSTART, Dialect, Table
from fastcrf._formats.comments import may_be_comment
from fastcrf._formats.lines import BadLine, Line, Lines
from fastcrf._formats.streams import Source

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_HEAD = COLUMNS.index("head")
_DECLARATION = re.compile(r'"?#\s*global\.columns\s*=(.*)')


def declared_columns(head: list[Line]) -> tuple[str, ...]:
    """The names in the ``# global.columns`` line, in lower case; () if there is none."""
    for _, line in head:
        if declaration := _DECLARATION.match(line):
            return tuple(declaration[1].rstrip('\t ,;"').lower().split())
        if line.strip() and not may_be_comment(line):
            break
    return ()


def _is_word(row: Row) -> bool:
    """Whether it has ten columns or more, with a number where ID and HEAD belong."""
    return (
        len(row) >= len(COLUMNS)
        and NUMBER.fullmatch(row[0]) is not None
        and (row[_HEAD] in ("_", "-") or row[_HEAD].isdigit())
    )


def is_conllu(head: list[Line]) -> bool:
    """Whether it declares its columns, or nearly all its rows are CoNLL-U's."""
    lines = [line for _, line in head if line.strip() and not may_be_comment(line)]
    n_words = sum(_is_word(tuple(line.split("\t"))) for line in lines)
    return bool(declared_columns(head)) or n_words > 0.7 * len(lines)


class ConlluTable(Table):
    """Comments, ranges such as 3-4 and empty nodes such as 8.1 are no words.

    Columns after the tenth may differ in number from row to row, as PropBank's do.
    """

    _has_quoting = False

    def __init__(self, source: Source, head: list[Line], rest: Lines, dialect: Dialect) -> None:
        self.declared = declared_columns(head)
        self.names = self.declared or COLUMNS
        super().__init__(source, head, rest, replace(dialect, header=False))
        self.width = len(self.declared) or max(self.width, len(COLUMNS))
        self.label_column = None
        self.token_column = self.names.index("form") if "form" in self.names else None
        self._id = self.names.index("id") if "id" in self.names else None

    def _without_comments(self, lines: list[str]) -> list[str]:
        return [line for line in super()._without_comments(lines) if not may_be_comment(line)]

    def _asides_begin(self) -> set[str] | None:
        return None  # any row may be a range

    def _is_aside(
        self, number: int, line: str, row: Row, n_before: int | None, is_first: bool
    ) -> bool:
        prefix = self._dialect.comments
        if self._id == 0 and len(row) == self.width and row[0].isascii() and row[0].isdigit():
            return False
        if row[0].startswith(DOCSTART) or (prefix and line.startswith(prefix)):
            return True
        if may_be_comment(row[0]):
            if self._id == 0 or _DECLARATION.match(line):
                return True
            return super()._is_aside(number, line, row, n_before, is_first)
        if self._id is None:
            return False
        if len(row) < len(self.names) or not NUMBER.fullmatch(row[self._id]):
            cause = (
                f"a CoNLL-U row is a number and {len(self.names) - 1} more columns, not {row!r:.60}"
            )
            raise BadLine(self._source, number, f"{cause}; for other files, use --format columns")
        return not row[self._id].isdigit()

    def _checked(self, number: int, line: str, row: Row, is_first: bool) -> Row:
        reads_extras = (self.label_column or 0) >= len(COLUMNS)
        if not (self.declared or reads_extras) and _is_word(row) and all(row[2 : len(COLUMNS)]):
            return row
        return super()._checked(number, line, row, is_first)
