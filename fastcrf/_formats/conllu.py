"""CoNLL-U, with any further columns, and CoNLL-U Plus, whose first line names its columns."""

import itertools
import os
import re

from fastcrf._formats.columns import ASIDE, Table
from fastcrf._formats.comments import NUMBER, may_be_comment
from fastcrf._formats.header import Roles
from fastcrf._formats.lines import Input, Row

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_HEAD = COLUMNS.index("head")
_DECLARATION = re.compile(r'"?#\s*global\.columns\s*=(.*)')


def declared_columns(head: list[str]) -> Row:
    """Return the names in the ``# global.columns`` line in lower case, or () if there is none."""
    top = itertools.takewhile(may_be_comment, filter(str.strip, head))
    found = next(filter(None, map(_DECLARATION.match, top)), None)
    return tuple(found[1].rstrip('\t ,;"').lower().split()) if found else ()


def _is_word(row: Row) -> bool:
    """Tell whether a row has ten columns or more, with a number where ID and HEAD belong."""
    has_id = len(row) >= len(COLUMNS) and NUMBER.fullmatch(row[0]) is not None
    return has_id and (row[_HEAD] in ("_", "-") or row[_HEAD].isdigit())


def is_conllu(file: Input) -> bool:
    lines = [line for line in file.head if line.strip() and not may_be_comment(line)]
    n_words = sum(_is_word(tuple(line.split("\t"))) for line in lines)
    is_named = ".conllu" in os.path.basename(file.name).lower()
    return is_named or bool(declared_columns(file.head)) or n_words > 0.7 * len(lines)


class ConlluTable(Table):
    """A table in which comments, ranges such as 3-4 and empty nodes such as 8.1 are no words.

    Columns after the tenth may differ in number from row to row, as PropBank's do.
    """

    def __init__(self, file: Input) -> None:
        super().__init__(file)
        declared = declared_columns(file.head)
        self.names = declared or COLUMNS
        self.width = len(declared) or max(self.width, len(COLUMNS))
        self.roles = Roles(self.names.index("form") if "form" in self.names else 0)
        self._id = self.names.index("id") if "id" in self.names else None

    def _examined(self, line: str, row: Row, first_line: int, is_between: bool) -> Row:
        if may_be_comment(row[0]) and (self._id == 0 or _DECLARATION.match(line)):
            return ASIDE
        return super()._examined(line, row, first_line, is_between)

    def _checked(self, line: str, row: Row, first_line: int) -> Row:
        if self._id is not None:
            if len(row) < len(self.names) or not NUMBER.fullmatch(row[self._id]):
                cause = f"a CoNLL-U row is a number and {len(self.names) - 1} more columns"
                raise ValueError(f"{cause}, not {row!r:.60}; for other files, use --format columns")
            if not row[self._id].isdigit():
                return ASIDE
        may_differ = self.names == COLUMNS and (self.roles.label or 0) < len(COLUMNS)
        if may_differ and _is_word(row) and all(row[2 : len(COLUMNS)]):
            return row
        return super()._checked(line, row, first_line)
