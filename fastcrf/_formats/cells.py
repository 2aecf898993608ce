"""Split a line into cells. The first lines of the file settle the separator and the quoting."""

import contextlib
import csv
import itertools
import re
import statistics

from fastcrf._formats.lines import Row

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_NEEDLESS = re.compile(
    r'(^|\t)"[^",;\t]+"(\t|$)|^"[^"]+" (.* )?"[^"]+"$'
)  # quotes, around a plain cell
_CALL_FOR_QUOTES = frozenset('",;')
_SPECIAL = re.compile('[",;]')
_CARE = {" ": '[\t"]', "\t": '[ ",;]'}  # by separator, what keeps a line from being simply split
_SEPARATING_COMMA = re.compile(r"(?<![0-9]),|,(?![0-9])|;")  # and not the one in 3,000

# What a spreadsheet would compute. An apostrophe before it makes it text, and so does one more
# before any that it has already, so that reading takes away exactly what writing added.
_FORMULA = re.compile(r"'*+(?![-+][0-9.,]+\Z)(=.|[-+@].*\w)", re.DOTALL)


def as_text(cell: str) -> str:
    """Keep a spreadsheet from taking a cell for a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def is_blank(line: str) -> bool:
    return not line.strip(' \t,;"')


class Splitter:
    """Splits lines like those of `sample`. `fault` says what is wrong with the last one's quotes.

    Where the rows make a grid, as a spreadsheet's do, an empty cell keeps its place unless its
    whole column is empty. Elsewhere a run of separators is one. Rows are padded to any `size`.
    """

    def __init__(self, separator: str, sample: list[str], quotes: bool, size: int = 0) -> None:
        self.separator, self.is_spreadsheet = separator, separator in ",;"
        n_needless = sum(map(bool, map(_NEEDLESS.search, sample)))
        quotes_all = n_needless > len(sample) / 4 + 0.5  # and not just one word, as in "so"
        self._is_csv = quotes and (separator not in "\t " or quotes_all)
        # Otherwise, between tabs, just the cells that call for quotes may have them.
        self._unquotes = quotes and separator == "\t" and not quotes_all
        self._needs_care = re.compile(_CARE.get(separator, "[ \"']"))
        self._bare: set[str] = set()  # the characters that went without quotes there
        self._unquoted: set[frozenset[str]] = set()  # what called for the quotes that were removed
        self._note_bare("\t".join(x for x in sample if not x.startswith("# ")).split("\t"))
        grid = []
        for line in sample:
            with contextlib.suppress(csv.Error):  # it is reported when the line's turn comes
                grid.append(self._cells(line))
        grid = [cells for cells in grid if any(cells)]
        grid = [cells + [""] * (size - len(cells)) for cells in grid]
        self._size, size = size, _commonest([len(cells) for cells in grid])
        alike = [cells for cells in grid if len(cells) == size]
        is_grid = separator != " " and len(alike) >= 0.8 * sum(len(cells) > 1 for cells in grid)
        self._filled = {i for cells in alike for i, cell in enumerate(cells) if cell and is_grid}
        self.width = _commonest([len(self._placed(cells)) for cells in grid])
        self.rows = [row for row in map(self._row, grid) if len(row) == self.width]

    def _note_bare(self, cells: list[str]) -> None:
        for cell in filter(_SPECIAL.search, cells):
            if not (_QUOTED.fullmatch(cell) and _SPECIAL.search(cell[1:-1])):
                self._bare |= _CALL_FOR_QUOTES if '"' in cell else _CALL_FOR_QUOTES & set(cell)
        if any(cause <= self._bare for cause in self._unquoted):
            raise csv.Error("an earlier cell was quoted as a spreadsheet does, and this one is not")

    def _without_quotes(self, cell: str) -> str:
        if not _QUOTED.fullmatch(cell) or (cause := _CALL_FOR_QUOTES & {*cell[1:-1]}) <= self._bare:
            return cell
        self._unquoted.add(cause)
        return cell[1:-1].replace('""', '"')

    def _cells(self, line: str) -> list[str]:
        if self.separator == " " and not self._is_csv:
            return line.replace("\t", " ").split(" ")
        cells = line.split(self.separator)
        if self._is_csv and '"' in line:
            (cells,) = csv.reader(
                [line], delimiter=self.separator, skipinitialspace=True, strict=True
            )
        elif self._unquotes and _SPECIAL.search(line) and not line.startswith("# "):
            self._note_bare(cells)
            cells = list(map(self._without_quotes, cells)) if '"' in line else cells
        if self._is_csv and self.is_spreadsheet and "'" in line:
            cells = [x[1:] if x[:1] == "'" and _FORMULA.match(x) else x for x in cells]
        if " " not in line:
            return cells
        # Only ASCII spaces are trimmed, and never a whole token.
        last = max((i for i, cell in enumerate(cells) if cell.strip(" ")), default=-1)
        return [cell.strip(" ") or (cell if i < last else "") for i, cell in enumerate(cells)]

    def _placed(self, cells: list[str]) -> Row:
        return tuple(cell for i, cell in enumerate(cells) if cell or i in self._filled)

    def _row(self, cells: list[str]) -> Row:
        row = self._placed(cells)
        return row if len(row) == self.width and any(row) else tuple(filter(None, cells))

    def cells_of(self, line: str) -> Row:
        """Split a line. One with wrong quotes stays whole, as it may be no token."""
        self.fault, cells = "", line.split(self.separator)
        try:
            cells = self._cells(line) if self._needs_care.search(line) else cells
        except csv.Error as error:
            self.fault = str(error)
            return (line,)
        if len(cells) < self._size:
            cells += [""] * (self._size - len(cells))
        return self._row(cells) if "" in cells else tuple(cells)


def _commonest(counts: list[int]) -> int:
    return max(statistics.multimode(counts), default=0)


def choose_separator(sample: list[str], is_csv: bool, quotes: bool) -> str:
    """Choose tabs if there are any, and otherwise whatever splits the most lines alike."""
    if sum("\t" in line.strip(" \t") for line in sample) > (len(sample) / 2 if is_csv else 0):
        return "\t"
    sample = [line for line in sample if not is_blank(line)]
    if not any(map(_SEPARATING_COMMA.search, sample)):
        return " "

    def support(separator: str) -> int:
        splitter = Splitter(separator, sample, quotes)
        below_titles = list(itertools.dropwhile(lambda line: separator not in line, sample))
        # A comma is a common token, so it must split nearly all the lines.
        least = 0 if separator == " " or is_csv else max(2, 0.8 * len(below_titles))
        return len(splitter.rows) if splitter.width > 1 and len(splitter.rows) >= least else 0

    best = max(",; ", key=support)
    return best if is_csv or support(best) else " "
