"""Tell comment lines from the token #, by the shape of a file's other rows."""

import itertools
import re

from fastcrf._formats.cells import NUMBER, Row, Splitter
from fastcrf._formats.lines import Line

_MARK = re.compile("#+")
_REMARK = re.compile(r"#+ +\S")
_SETTING = re.compile(r"#+ [\w.:-]+ = ")
_HASHTAG = re.compile(r"#\w*")
_SPAN_TAG = re.compile("O|[BIESMLU][-_].+")
_USUAL_LABEL = re.compile(r"[A-Z]+\$?([-_].+)?|\W+|_")
_ENOUGH_HEADINGS = 5

AMBIGUOUS = (
    "it may be a comment or the token #; pass what comments begin with, as in --comments '# ' or "
    "comments='# ', or '' if there are none"
)


class Ambiguous(Exception):
    """The line fits both readings."""


def may_be_comment(line: str) -> bool:
    return line.startswith(("#", '"#'))


def is_span_tag(label: str) -> bool:
    return _SPAN_TAG.fullmatch(label) is not None


def are_span_tags(labels: set[str]) -> bool:
    return labels > {"O"} and all(map(_SPAN_TAG.fullmatch, labels))


def _openers(head: list[Line]) -> list[str]:
    """The first line of each sentence."""
    lines = [line if line.strip(" \t,;") else "" for _, line in head]
    return [
        line
        for before, line in itertools.pairwise(["", *lines])
        if line and not before and not line.startswith("-DOCSTART-")
    ]


class Comments:
    """Judges the lines that begin with #. `rows` are the other lines of `head`."""

    def __init__(self, splitter: Splitter, rows: list[Row], head: list[Line]) -> None:
        self._width = splitter.width
        self._labels = {row[-1] for row in rows}
        self._are_tags = are_span_tags(self._labels)
        self._are_numbered = len(rows) > 1 and all(NUMBER.fullmatch(row[0]) for row in rows)
        others = [line for _, line in head if not may_be_comment(line)]
        self._has_tabs = splitter.separator == "\t" or any("\t" in line for line in others)
        openers = _openers(head)
        marks = [line for line in openers if may_be_comment(line) and not _is_word(line)]
        self._open_many = len(set(marks)) > 1
        self._open_all = len(marks) == len(openers) > 1
        # Such as #id 7: no corpus begins every sentence with one token, under ever new labels.
        cells = [line.strip(" \t,;").split(splitter.separator) for line in openers]
        beginnings, endings = {own[0] for own in cells}, {own[-1] for own in cells}
        are_distinct = len(endings - self._labels) == len(openers) >= _ENOUGH_HEADINGS
        self._are_headings = len(beginnings) == 1 and are_distinct and may_be_comment(openers[0])
        self._any_seen = False

    def judge(self, line: str, row: Row, n_before: int | None, opens_file: bool) -> bool:
        """Whether it is a comment. If not, a row of the wrong width is the caller's to refuse.

        `n_before` counts the comments since the sentence began; None if it has a token already.
        """
        if len(row) == self._width:
            found = self._width > 1 and self._only_seems_a_row(line, row, n_before, opens_file)
        elif n_before is None:
            is_long = len(row) > self._width + 1 and row[0] == "#"
            found = is_long or bool(_REMARK.match(row[0]) or _SETTING.match(line))
        else:  # a hashtag alone is more likely a token that lacks its label
            found = self._any_seen or opens_file or not _HASHTAG.fullmatch(line.strip())
        self._any_seen |= found
        return found

    def _only_seems_a_row(
        self, line: str, row: Row, n_before: int | None, opens_file: bool
    ) -> bool:
        """The first rule that applies decides."""
        if _SETTING.match(line) and row[1] != "#":
            return True
        if n_before is None or row[-1] in self._labels or _SPAN_TAG.fullmatch(row[-1]):
            return False
        if _REMARK.match(row[0]) or ("\t" in line and not self._has_tabs):
            return True
        if (self._are_numbered and self._width > 2) or (self._are_headings and not n_before):
            return True
        if not _MARK.fullmatch(row[0]) or _USUAL_LABEL.fullmatch(row[-1]):
            return False
        if self._are_tags or self._are_numbered or (self._open_all and not n_before):
            return True
        if self._open_many or self._any_seen or opens_file:
            raise Ambiguous
        return False


def _is_word(line: str) -> bool:
    """Whether it begins with a hashtag or a word piece, and not with the bare mark."""
    return line.lstrip('"#')[:1].isalnum()
