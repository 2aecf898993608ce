"""Files of one token a line, as CoNLL and CRF++ have them, or a spreadsheet.

The first lines settle the layout. Each guess has a module of its own: `cells` for the separator
and the width, `comments`, `quotes` and `header`.
"""

import collections
import contextlib
import csv
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from fastcrf._core.files import name_of
from fastcrf._core.limits import flag
from fastcrf._formats import cells
from fastcrf._formats.cells import Row
from fastcrf._formats.comments import AMBIGUOUS, Ambiguous, Comments, may_be_comment
from fastcrf._formats.header import Headers, PossibleHeader, skip_it
from fastcrf._formats.lines import BadLine, Line, Lines, Sentence, check_comments
from fastcrf._formats.quotes import LOOKAHEAD, TabQuotes, unquoted
from fastcrf._formats.streams import Source

DOCSTART = "-DOCSTART-"
HEAD_LINES = 100  # from which the layout is told

_LONGEST_HEAD = 10_000  # lines, if the first are nearly all comments


@dataclass(frozen=True)
class Dialect:
    """What the user said of a file. The file tells the rest."""

    separator: str | None = None
    comments: str | None = None
    quotes: bool = True
    header: bool = True  # whether a row may hold the names of the columns
    titles: tuple[str, ...] = ()  # the lines that were passed over

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (not isinstance(separator, str) or len(separator) != 1):
            raise ValueError(f"separator must be one character, not {separator!r}")
        if separator in ("\n", "\r"):
            raise ValueError("separator cannot be the end of a line")
        check_comments(self.comments)
        flag(self.quotes, "quotes")
        flag(self.header, "header")


def read_titles(lines: Iterator[Line], n_lines: int) -> tuple[str, ...]:
    """Pass over some lines, and return the last few, which joined files may repeat."""
    last = collections.deque(itertools.islice(lines, n_lines), HEAD_LINES)
    return tuple(line for _, line in last)


def read_head(lines: Iterator[Line], at_hand: int | None = None) -> list[Line]:
    """The first lines. From a pipe that has paused, only those `at_hand`."""
    if at_hand is not None:
        return list(itertools.islice(lines, at_hand))
    head, n_rows = [], 0
    for number, line in lines:
        head.append((number, line))
        n_rows += bool(line.strip()) and not may_be_comment(line)
        if len(head) >= (HEAD_LINES if n_rows >= HEAD_LINES // 5 else _LONGEST_HEAD):
            break
    return head


class Table:
    """A file's lines as sentences. Every row must have as many columns as most of the first do."""

    # The caller may set these, once it has seen `width` and `sample`.
    sentence_column: int | None = None  # a sentence begins where it has a new value
    label_column: int | None = -1  # None if there are no labels
    token_column: int | None = None  # by default the first that holds no ids
    labels_may_be_empty = False
    may_look_ahead = True

    _has_quoting = True  # whether the format itself knows of quotes

    def __init__(self, source: Source, head: list[Line], rest: Lines, dialect: Dialect) -> None:
        self._source, self._dialect = source, dialect
        self._lines: Iterator[Line] = itertools.chain(head, rest)
        lines = [line for _, line in head if line.strip(" \t") and not line.startswith(DOCSTART)]
        sample = self._without_comments(lines)
        # One row alone cannot show that commas part it, but rows of the token # can bear it out.
        shown = lines if len(sample) == 1 and " " not in sample[0] else sample
        separator = dialect.separator or cells.choose_separator(
            shown, name_of(source), dialect.quotes
        )
        self._splitter = cells.Splitter(separator, sample, dialect.quotes)
        self.width = self._splitter.width
        self.separator, self.is_spreadsheet = separator, self._splitter.is_spreadsheet
        rows = [unquoted(row) for row in self._splitter.rows]
        titles = list(map(self.cells_of, dialect.titles))
        self.headers = Headers(rows, titles, dialect.header)
        self.sample = [row for row in rows if not self.headers.is_known(row)]
        self.sentence_column = self.headers.roles.sentence
        has_names = self.headers.first or any(len(row) == self.width for row in titles)
        self._begins_with_data = not dialect.header or bool(has_names)
        # How many runs of lines the blank rows make of the first lines.
        are_filled = (bool(line.strip(' \t,;"')) for _, line in head)
        self.n_blocks = sum(is_filled for is_filled, _ in itertools.groupby(are_filled))
        self._comments = Comments(self._splitter, self.sample, head)
        self._is_indented = sum(line.startswith(separator) for line in sample) > len(sample) / 2

    def cells_of(self, line: str) -> Row:
        """Split a line that is no token, and so may have any quotes."""
        with contextlib.suppress(csv.Error):
            return unquoted(self._splitter.split(line))
        return (line,)

    def _without_comments(self, lines: list[str]) -> list[str]:
        if (prefix := self._dialect.comments) is None:
            return [line for line in lines if not may_be_comment(line)] or lines
        return [line for line in lines if not (prefix and line.startswith((prefix, f'"{prefix}')))]

    def __iter__(self) -> Iterator[Sentence]:
        is_in_doubt = self.width > 1 and not self._begins_with_data
        header = PossibleHeader(self.label_column if is_in_doubt else None)
        endings = self.headers.endings
        sentence, group, at = Sentence(), None, self.sentence_column
        marks, is_first = self._asides_begin(), True
        split, lines, quotes = self._splitter.split, self._lines, None
        if self._splitter.separator == "\t" and self._dialect.quotes:
            quotes = TabQuotes(self._splitter, needs_evidence=not self._has_quoting)
            lines = quotes.settling(lines, LOOKAHEAD if self.may_look_ahead else 0)
        for number, line in lines:
            try:
                row, fault = split(line), None
            except csv.Error as error:  # only a comment may have bad quotes
                row, fault = (line,), error
            if quotes is not None and quotes.are_markup and '"' in line:
                row = unquoted(row) if any(unquoted(row)) else ()
            if not row:
                if (sentence.rows or sentence.asides) and (at is None or not sentence.rows):
                    yield sentence
                    sentence = Sentence()
                continue
            if row[-1] in endings and self._is_header(number, row):
                if sentence.rows:  # another file begins here, and its ids begin again
                    yield sentence
                    sentence, group = Sentence(), None
                if self.headers.first is not None and len(row) == self.width:
                    sentence.asides.append((0, line))
                continue
            if marks is None or row[0][:1] in marks or line[0] in marks:
                n_before = None if sentence.rows and at is None else len(sentence.asides)
                if self._is_aside(number, line, row, n_before, is_first):
                    sentence.asides.append((len(sentence.rows), line))
                    continue
            if fault is not None:
                remedy = (
                    "a cell cannot span lines, and if quotes are data, use --no-quotes or "
                    "quotes=False"
                )
                raise BadLine(self._source, number, f"its quotes are wrong: {fault}; {remedy}")
            if is_first or len(row) != self.width or "" in row:
                row, is_first = self._checked(number, line, row, is_first), False
            if header.is_suspected:
                header.observe(number, row)
            if at is not None and row[at] not in ("", group):
                group = row[at]
                if sentence.rows:
                    sentence, finished = _with_last_asides(sentence), sentence
                    yield finished
            sentence.rows.append(row)
            sentence.numbers.append(number)
        if sentence.rows or sentence.asides:
            yield sentence
        if cause := header.refusal():
            raise BadLine(self._source, header.number, cause)

    def _is_header(self, number: int, row: Row) -> bool:
        """Tell whether a row repeats the header or a title. Other names may be in another order."""
        if self.headers.is_known(row):
            return True
        is_row = len(row) == self.width and not row[0].startswith("#")
        if is_row and self._dialect.header and self.headers.is_usual(row):
            cause = f"{row!r:.60} looks like column names, and the file does not begin with them"
            remedy = "remove the line, or if it is a token, use --no-header or header=False"
            raise BadLine(self._source, number, f"{cause}; {remedy}")
        return False

    def _asides_begin(self) -> set[str] | None:
        """A line that begins with another character is a token, and need not be judged."""
        return {DOCSTART[0], (self._dialect.comments or "#")[0]}

    def _is_aside(
        self, number: int, line: str, row: Row, n_before: int | None, is_first: bool
    ) -> bool:
        if row[0].startswith(DOCSTART):
            return True
        if (prefix := self._dialect.comments) is not None:
            return bool(prefix) and (line.startswith(prefix) or row[0].startswith(prefix))
        try:
            return row[0].startswith("#") and self._comments.judge(line, row, n_before, is_first)
        except Ambiguous:
            raise BadLine(self._source, number, AMBIGUOUS) from None

    def _checked(self, number: int, line: str, row: Row, is_first: bool) -> Row:
        """A row that is the first, has another width, or has an empty cell."""
        separator = self._splitter.separator
        self.width = self.width or len(row)
        if len(row) == self.width - 1 and line.startswith(separator) and not self._is_indented:
            row = (" " if line.startswith("  ") else "", *row)  # the token is a space, or nothing
        skip = skip_it(number)
        if len(row) != self.width:
            parted = cells.SEPARATOR_NAMES.get(separator, repr(separator))
            cause = f"{row!r:.60} has {len(row)} column(s), but others have {self.width}"
            cause += f", between {parted}"
            if row[0].startswith("#"):
                cause += "; if it is a comment, give --comments or comments= what it begins with"
            elif is_first:
                cause += f"; if it is a title, {skip}"
            if self.width == 1 and separator != " ":
                cause += "; if something else parts the columns, give --separator or separator="
            if separator == " ":
                cause += "; to tag running text, use --format text"
            raise BadLine(self._source, number, cause)
        for column, cell in enumerate(row):
            if not cell and not self._may_be_empty(column):
                remedy = "if it holds labels, pass --unknown ''; if sentence ids, --sentence-column"
                if is_first:
                    remedy += f"; if the row is a title, {skip}"
                raise BadLine(self._source, number, f"column {column} is empty; {remedy}")
        return row

    def _may_be_empty(self, column: int) -> bool:
        if column == self.sentence_column:
            return True
        if self.label_column is not None and column == self.label_column % self.width:
            return self.labels_may_be_empty
        if column == 0:
            return not self._begins_with_ids
        has_ids_first = self.sentence_column == 0 or self._begins_with_ids
        return column == self.token_column or (column == 1 and has_ids_first)

    @functools.cached_property
    def _begins_with_ids(self) -> bool:
        """Ids have digits, and may be written on only the first row of each sentence."""
        values = [row[0] for row in self.sample if row[0]]
        have_digits = all(any(map(str.isdigit, value)) for value in values)
        return self.width > 2 and (have_digits or 2 * len(values) < len(self.sample))


def _with_last_asides(sentence: Sentence) -> Sentence:
    """A new sentence, which takes the comments that follow this one's last row."""
    last = [(0, line) for before, line in sentence.asides if before == len(sentence.rows)]
    del sentence.asides[len(sentence.asides) - len(last) :]
    return Sentence(asides=last)
