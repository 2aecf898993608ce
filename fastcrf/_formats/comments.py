"""Tell comment lines from tokens that begin with # or %, by the shape of a file's other rows."""

import re
from collections import Counter

from fastcrf._formats.cells import Splitter
from fastcrf._formats.lines import Row

MARKS = ("#", "%", "//", ";;")
NUMBER = re.compile(r"[0-9]+([-.][0-9]+)?")  # with CoNLL-U's ranges and empty nodes

_SETTING = re.compile(r"#+ [\w.:-]+ = (?!#)")
_REMARK = re.compile(r"[#%/;]+ +\S")
_SPAN_TAG = re.compile("O|[BIESMLU][-_].+")
_USUAL_LABEL = re.compile(r"O|[A-Z]+\$?([-_].+)?|\W+|_")
_ENOUGH_HEADINGS = 5


def is_span_tag(label: str) -> bool:
    return _SPAN_TAG.fullmatch(label) is not None


def are_span_tags(labels: set[str]) -> bool:
    return labels > {"O"} and all(map(is_span_tag, labels))


def may_be_comment(line: str) -> bool:
    return line.startswith(("#", '"#'))


class Comments:
    """Judges the lines that begin with a mark. `marked` are those of the head, `rows` the rest.

    `at` is the column of the labels.
    """

    def __init__(
        self, splitter: Splitter, rows: list[Row], marked: list[str], first_line: str, at: int
    ) -> None:
        self._splitter, self._at, self._labels = splitter, at, {row[at] for row in rows}
        are_numbered = len(rows) > 1 and all(NUMBER.fullmatch(row[0]) for row in rows)
        self._are_regular = (are_numbered and splitter.width > 2) or are_span_tags(self._labels)
        others = [x for x in set(map(splitter.cells_of, marked)) if x and x[-1] not in self._labels]
        # No corpus has one token, such as #id, under ever new labels.
        counts = Counter(row[0] for row in others)
        self._headings = {name for name, count in counts.items() if count >= _ENOUGH_HEADINGS}
        self._are_usual = bool(marked) and (marked[0] == first_line or len(others) > 1)

    def judge(self, line: str, row: Row, is_between: bool) -> bool:
        """Tell whether a line is a comment. `is_between` says that no sentence is open."""
        width = self._splitter.width
        label = row[self._at if len(row) == width else -1]
        if _SETTING.match(line):
            return True
        if len(row) != width and not is_between:
            return bool(_REMARK.match(line)) and len(row) != width + 1
        if len(row) != width:  # a hashtag alone is more likely a token that lacks its label
            return self._are_usual or not re.fullmatch(r"[#%]\w*", line.strip())
        if width == 1 or not is_between or label in self._labels or is_span_tag(label):
            return False
        has_stray_tab = "\t" in line and self._splitter.separator == " "
        if _REMARK.match(row[0]) or row[0] in self._headings or has_stray_tab:
            return True
        if row[0].strip("#%/;") or _USUAL_LABEL.fullmatch(label):  # a hashtag, or a rare label
            return False
        if not self._are_regular and row[0][0] == "#":
            raise ValueError(
                "it may be a comment or the token #; pass what comments begin with, as in "
                "--comments '# ' or comments='# ', or '' if there are none"
            )
        return self._are_regular
