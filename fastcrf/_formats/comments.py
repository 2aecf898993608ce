"""Tell comment lines from the token #, by the shape of a file's other rows."""

import re

from fastcrf._formats.cells import NUMBER, Row, Splitter
from fastcrf._formats.lines import Line

_MARK = re.compile("#+")
_REMARK = re.compile(r"#+ +\S")
_SETTING = re.compile(r"#+ [\w.:-]+ = ")
_HASHTAG = re.compile(r"#\w*")
_SPAN_TAG = re.compile("O|[BIESMLU][-_].+")
_USUAL_LABEL = re.compile(r"[A-Z]+\$?([-_].+)?|\W+|_")

AMBIGUOUS = (
    "it may be a comment or the token #; pass what comments begin with, as in --comments '# ' or "
    "comments='# ', or '' if there are none"
)


class Ambiguous(Exception):
    """The line fits both readings."""


def may_be_comment(line: str) -> bool:
    return line.startswith(("#", '"#'))


class Comments:
    """Judges the lines that begin with #. `rows` are the other lines of `head`."""

    def __init__(self, splitter: Splitter, rows: list[Row], head: list[Line]) -> None:
        self._width = splitter.width
        self._labels = {row[-1] for row in rows}
        self._are_tags = all(map(_SPAN_TAG.fullmatch, self._labels)) and self._labels > {"O"}
        self._are_numbered = len(rows) > 1 and all(NUMBER.fullmatch(row[0]) for row in rows)
        others = [line for _, line in head if not may_be_comment(line)]
        self._has_tabs = splitter.separator == "\t" or any("\t" in line for line in others)
        # What the lines that open the sentences have in common.
        is_blank = [not line.strip(" \t,;") for _, line in head]
        openers = [
            line
            for (_, line), blank, after_blank in zip(
                head, is_blank, [True, *is_blank], strict=False
            )
            if after_blank and not blank and not line.startswith("-DOCSTART-")
        ]
        marked = list(filter(may_be_comment, openers))
        self._open_all = len(marked) == len(openers) > 1
        self._open_many = len({line for line in marked if not line.strip("#")[:1].isalnum()}) > 1
        self._any_seen = False

    def judge(self, line: str, row: Row, opens_sentence: bool, opens_file: bool) -> bool:
        """Whether it is a comment. If not, a row of the wrong width is the caller's to refuse."""
        if len(row) != self._width:
            # A hashtag alone is more likely a token that lacks its label.
            is_hashtag = _HASHTAG.fullmatch(line.strip()) and not (self._any_seen or opens_file)
            is_remark = _REMARK.match(row[0]) or (len(row) > self._width + 1 and row[0] == "#")
            found = not is_hashtag if opens_sentence else bool(is_remark or _SETTING.match(line))
        else:
            found = self._width > 1 and self._only_seems_a_row(
                line, row, opens_sentence, opens_file
            )
        self._any_seen |= found
        return found

    def _only_seems_a_row(
        self, line: str, row: Row, opens_sentence: bool, opens_file: bool
    ) -> bool:
        if _SETTING.match(line) and row[1] != "#":
            return True
        if row[-1] in self._labels or _SPAN_TAG.fullmatch(row[-1]):
            return False
        if not opens_sentence:
            return False
        if self._are_numbered and self._width > 2:
            return True
        if _REMARK.match(row[0]) or ("\t" in line and not self._has_tabs):
            return True
        if not _MARK.fullmatch(row[0]) or _USUAL_LABEL.fullmatch(row[-1]):
            return False
        if self._open_all or self._are_tags or self._any_seen or self._are_numbered:
            return True
        if self._open_many or opens_file:
            raise Ambiguous
        return False
