"""Files of one token a line: CoNLL and CRF++ columns, and CoNLL-U."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from fastcrf._formats.lines import BadLine, Source, name_of

Lines = Iterable[tuple[int, str]]

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
HEAD_LINES = 100  # from which the separator is told

_HEADINGS = re.compile(
    "id|words?|tokens?|form|text|lemma|labels?|tags?|[ux]?pos|chunks?|ner|entity|sentence|sent",
    re.IGNORECASE,
)
_CONLLU_ID = re.compile(r"[0-9]+([-.][0-9]+)?")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NAMES = {"\t": "tabs", " ": "spaces", ",": "commas", ";": "semicolons"}


@dataclass
class Sentence:
    """The tokens between blank lines, with what a tagged copy must keep of the rest."""

    rows: list[tuple[str, ...]] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # the line of each row
    asides: list[tuple[int, str]] = field(default_factory=list)  # (rows before it, other line)


class Table:
    """A file's lines as sentences. Every row must have as many columns as most of the first do."""

    sentence_column: int | None = None  # a sentence begins where it has a new value
    label_column: int | None = None  # with that one, the only cells that may be empty

    def __init__(self, source: Source, lines: Lines, separator: str | None, conllu: bool) -> None:
        if separator is not None and (not isinstance(separator, str) or len(separator) != 1):
            raise ValueError(f"separator must be one character, not {separator!r}")
        lines = iter(lines)
        head = list(itertools.islice(lines, HEAD_LINES))
        self._source, self._lines, self._conllu = source, itertools.chain(head, lines), conllu
        sample = [
            line
            for _, line in head
            if line.strip(" \t")
            and not line.startswith("-DOCSTART-")
            and not (conllu and line.startswith(("#", '"#')))
        ]
        self.separator = separator or _choose_separator(sample, name_of(source))
        self._split = _splitter(self.separator, sample)
        self.width = _usual_width(self._split, sample)[0]

    def __iter__(self) -> Iterator[Sentence]:
        sentence, split, is_first, width = Sentence(), self._split, True, self.width
        group = None
        for number, line in self._lines:
            try:
                row = split(line)
            except csv.Error as error:
                raise BadLine(self._source, number, f"its quotes are wrong: {error}") from None
            if not row:
                if sentence.rows or sentence.asides:
                    yield sentence
                    sentence = Sentence()
            elif row[0].startswith("-DOCSTART-") or (self._conllu and self._is_aside(number, row)):
                sentence.asides.append((len(sentence.rows), line))
            else:
                if is_first or len(row) != width or "" in row:
                    width = self._check(number, row, is_first, width or len(row))
                is_first, at = False, self.sentence_column
                if at is not None and row[at] not in ("", group):
                    yield from [sentence] if sentence.rows else []
                    sentence, group = Sentence() if sentence.rows else sentence, row[at]
                sentence.rows.append(row)
                sentence.numbers.append(number)
        if sentence.rows or sentence.asides:
            yield sentence

    def _is_aside(self, number: int, row: tuple[str, ...]) -> bool:
        """Comments, ranges such as 3-4 and empty nodes such as 8.1 are no words."""
        if row[0].startswith("#"):
            return True
        if len(row) < len(CONLLU_COLUMNS) or not _CONLLU_ID.fullmatch(row[0]):
            cause = f"a CoNLL-U row is a number and 9 more columns, not {row!r:.60}"
            raise BadLine(self._source, number, cause)
        return not row[0].isdigit()

    def _check(self, number: int, row: tuple[str, ...], is_first: bool, width: int) -> int:
        skip = f"pass over it with --skip {number} or skip={number}"
        if len(row) != width:
            parted = _NAMES.get(self.separator, repr(self.separator))
            cause = (
                f"{row!r:.60} has {len(row)} column(s), but others have {width}, between {parted}"
            )
            if row[0].startswith("#") and is_first:
                cause += "; for CoNLL-U, use --format conllu or read_conllu"
            elif is_first:
                cause += f"; if it is a title, {skip}"
            if self.separator == " ":
                cause += "; to tag running text, use --format text"
            raise BadLine(self._source, number, cause)
        first_words = (re.split("[ _-]", cell)[0] for cell in row if cell)
        if is_first and width > 1 and all(map(_HEADINGS.fullmatch, first_words)):
            raise BadLine(self._source, number, f"{row!r:.60} looks like column names; {skip}")
        for column, cell in enumerate(row):
            if not cell and column not in (self.sentence_column, self.label_column):
                remedy = "if it holds labels, pass --unknown ''; if sentence ids, --sentence-column"
                raise BadLine(self._source, number, f"column {column} is empty; {remedy}")
        return width


def _choose_separator(sample: list[str], name: str) -> str:
    if any("\t" in line.strip(" \t") for line in sample):
        return "\t"
    if all(re.fullmatch("[0-9.,]+", line) for line in sample):
        return " "
    # A comma is a common token, so it must part more lines alike than a space does.
    is_csv = name.lower().removesuffix(".gz").endswith(".csv")

    def support(separator: str) -> int:
        width, count = _usual_width(_splitter(separator, sample), sample)
        convinces = separator == " " or is_csv or count >= max(2, 0.8 * len(sample))
        return count if width > 1 and convinces else 0

    return max(",; " if is_csv else " ,;", key=support)


def _usual_width(split: Callable[[str], tuple[str, ...]], sample: list[str]) -> tuple[int, int]:
    """The commonest number of columns, and how many lines have it. A tie goes to the wider."""
    widths: Counter[int] = Counter()
    for line in sample:
        with contextlib.suppress(csv.Error):  # reported when the line's turn comes
            widths[len(split(line))] += 1
    del widths[0]
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _splitter(separator: str, sample: list[str]) -> Callable[[str], tuple[str, ...]]:
    """Only ASCII spaces are ever trimmed, and never a whole token.

    Where the rows make a grid, as a spreadsheet's do, an empty cell keeps its place unless its
    whole column is empty. Elsewhere a run of separators is one.
    """
    if separator == " ":
        return lambda line: tuple(filter(None, line.replace("\t", " ").split(" ")))
    cells = [cell for line in sample for cell in line.split(separator) if cell]
    all_quoted = all(_QUOTED.fullmatch(cell) for cell in cells if not _CONLLU_ID.fullmatch(cell))
    may_quote = all('"' not in cell or _QUOTED.fullmatch(cell) for cell in cells)

    def unquoted(cell: str) -> str:
        """Between tabs a quote is data, unless only a spreadsheet would have put it there."""
        match = _QUOTED.fullmatch(cell)
        if match and (all_quoted or not set('",;').isdisjoint(match[1])):
            return match[1].replace('""', '"')
        return cell

    def cells_of(line: str) -> list[str]:
        cells = line.split(separator)
        if '"' in line and separator != "\t":
            (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
        elif '"' in line and may_quote:
            cells = list(map(unquoted, cells))
        if " " not in line:
            return cells
        last = max((i for i, cell in enumerate(cells) if cell.strip(" ")), default=-1)
        return [cell.strip(" ") or (cell if i < last else "") for i, cell in enumerate(cells)]

    grid = []
    with contextlib.suppress(csv.Error):
        grid = [cells for cells in map(cells_of, sample) if any(cells)]
    is_grid = len(set(map(len, grid))) == 1
    used = {i for cells in grid if is_grid for i, cell in enumerate(cells) if cell}

    def split(line: str) -> tuple[str, ...]:
        if "" not in (cells := cells_of(line)):
            return tuple(cells)
        return tuple(c for i, c in enumerate(cells) if c or i in used) if any(cells) else ()

    return split
