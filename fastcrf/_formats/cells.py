"""Part a line into cells. A sample of the file's rows settles how."""

import contextlib
import csv
import re
from collections import Counter

Row = tuple[str, ...]

SEPARATOR_NAMES = {"\t": "tabs", " ": "spaces", ",": "commas", ";": "semicolons"}
NUMBER = re.compile(r"[0-9]+([-.][0-9]+)?")  # with CoNLL-U's ranges and empty nodes

# What a spreadsheet would compute. An apostrophe before it makes it text, and so does one more
# before any that it has already, so that reading takes away exactly what writing added.
_FORMULA = re.compile(r"'*+(?![-+][0-9.,]+\Z)(=.|[-+@].*\w)", re.DOTALL)


def as_text(cell: str) -> str:
    """Keep a spreadsheet from taking a cell for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


class Splitter:
    """Only ASCII spaces are ever trimmed, and never a whole token.

    Where the rows make a grid, as a spreadsheet's do, an empty cell keeps its place unless its
    whole column is empty. Elsewhere a run of separators is one.
    """

    def __init__(self, separator: str, sample: list[str], quotes: bool) -> None:
        self.separator = separator
        self._is_csv = quotes and separator != "\t"
        self.is_spreadsheet = separator in ",;"
        self._filled: set[int] = set()  # the columns of a grid that hold anything
        grid = []
        if separator != " ":
            with contextlib.suppress(csv.Error):  # reported when the line's turn comes
                grid = [cells for cells in map(self._cells, sample) if any(cells)]
        if len(set(map(len, grid))) == 1:
            self._filled = {i for cells in grid for i, cell in enumerate(cells) if cell}
        rows: list[Row] = []
        for line in sample:
            with contextlib.suppress(csv.Error):
                rows.append(self.split(line))
        widths = Counter(len(row) for row in rows if row)
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        self.rows = [row for row in rows if row and len(row) == self.width]

    def _cells(self, line: str) -> list[str]:
        if self._is_csv and '"' in line:
            (cells,) = csv.reader(
                [line], delimiter=self.separator, skipinitialspace=True, strict=True
            )
        else:
            cells = line.split(self.separator)
        if self._is_csv and "'" in line and self.is_spreadsheet:
            cells = [x[1:] if x[:1] == "'" and _FORMULA.match(x) else x for x in cells]
        if " " not in line:
            return cells
        last = max((i for i, cell in enumerate(cells) if cell.strip(" ")), default=-1)
        return [cell.strip(" ") or (cell if i < last else "") for i, cell in enumerate(cells)]

    def split(self, line: str) -> Row:
        if self.separator == " ":
            if "\t" not in line and "" not in (cells := line.split(" ")):
                return tuple(cells)
            return tuple(filter(None, line.replace("\t", " ").split(" ")))
        if "" not in (cells := self._cells(line)):
            return tuple(cells)
        if not any(cells):
            return ()
        return tuple(cell for i, cell in enumerate(cells) if cell or i in self._filled)


def choose_separator(sample: list[str], name: str, quotes: bool) -> str:
    """Tabs if there are any; otherwise what parts the most lines alike."""
    if any("\t" in line.strip(" \t") for line in sample):
        return "\t"
    if all(re.fullmatch("[0-9.,]+", line) for line in sample):
        return " "
    is_csv = name.lower().removesuffix(".gz").endswith(".csv")

    def support(separator: str) -> int:
        splitter = Splitter(separator, sample, quotes)
        count = len(splitter.rows)
        # A comma is a common token, so it must part nearly all the lines.
        convinces = separator == " " or is_csv or count >= max(2, 0.8 * len(sample))
        return count if splitter.width > 1 and convinces else 0

    return max(",; " if is_csv else " ,;", key=support)
