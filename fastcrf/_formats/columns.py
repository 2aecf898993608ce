"""Files of one token a line, as CoNLL and CRF++ have them, or a spreadsheet."""

import collections
import csv
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from fastcrf._core.errors import warn
from fastcrf._core.files import name_of
from fastcrf._core.limits import flag
from fastcrf._formats import cells
from fastcrf._formats.cells import Row
from fastcrf._formats.comments import AMBIGUOUS, Ambiguous, Comments, may_be_comment
from fastcrf._formats.lines import BadLine, Line, Lines, Sentence, check_comments
from fastcrf._formats.streams import Source

DOCSTART = "-DOCSTART-"
HEAD_LINES = 100  # from which the layout is told

_LONGEST_HEAD = 10_000  # lines, if the first are nearly all comments
_LOOKAHEAD = 100_000  # lines in which a stray quote shows that quotes are data
_LONG_FILE = 50  # rows
_MANY_LABELS = 1000
_HEADINGS = re.compile(
    "id|words?|tokens?|form|text|lemma|labels?|tags?|[ux]?pos|chunks?|ner|entity|sentence|sent",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Dialect:
    """What the user said of a file. The file tells the rest."""

    separator: str | None = None
    comments: str | None = None
    quotes: bool = True

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (not isinstance(separator, str) or len(separator) != 1):
            raise ValueError(f"separator must be one character, not {separator!r}")
        if separator in ("\n", "\r"):
            raise ValueError("separator cannot be the end of a line")
        check_comments(self.comments)
        flag(self.quotes, "quotes")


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

    def __init__(self, source: Source, head: list[Line], rest: Lines, dialect: Dialect) -> None:
        self._source, self._dialect = source, dialect
        self._lines = itertools.chain(head, rest)
        lines = [line for _, line in head if line.strip(" \t") and not line.startswith(DOCSTART)]
        sample = self._without_comments(lines)
        # One row alone cannot show that commas part it, but rows of the token # can bear it out.
        shown = lines if len(sample) == 1 and " " not in sample[0] else sample
        separator = dialect.separator or cells.choose_separator(
            shown, name_of(source), dialect.quotes
        )
        self._splitter = cells.Splitter(separator, sample, dialect.quotes)
        self.width = self._splitter.width
        self.sample = [cells.unquoted(row) for row in self._splitter.rows]
        self._comments = Comments(self._splitter, self.sample, head)
        self._is_indented = sum(line.startswith(separator) for line in sample) > len(sample) / 2
        self._quoting = cells.TabQuoting() if separator == "\t" and dialect.quotes else None
        self._unquotes = False
        if self._quoting is not None:
            self._quoting.observe(itertools.chain.from_iterable(self._splitter.rows))

    def _without_comments(self, lines: list[str]) -> list[str]:
        if (prefix := self._dialect.comments) is None:
            return [line for line in lines if not may_be_comment(line)] or lines
        return [line for line in lines if not (prefix and line.startswith((prefix, f'"{prefix}')))]

    def __iter__(self) -> Iterator[Sentence]:
        sentence, group, at = Sentence(), None, self.sentence_column
        for number, line, row in self._rows():
            if row is None:
                sentence.asides.append((len(sentence.rows), line))
            elif row:
                if at is not None and row[at] not in ("", group):
                    group = row[at]
                    if sentence.rows:
                        sentence, finished = _with_last_asides(sentence), sentence
                        yield finished
                sentence.rows.append(row)
                sentence.numbers.append(number)
            elif (at is None or not sentence.rows) and (sentence.rows or sentence.asides):
                yield sentence
                sentence = Sentence()
        if sentence.rows or sentence.asides:
            yield sentence

    def _rows(self) -> Iterator[tuple[int, str, Row | None]]:
        """Each line with its row, which is () if it is blank, and None if it is no token."""
        split, is_first, opens = self._splitter.split, True, True
        header = _PossibleHeader(self.label_column if self.width > 1 else None)
        for number, line in self._settling_quotes():
            try:
                row, fault = split(line), None
            except csv.Error as error:
                row, fault = (line,), error
            if self._unquotes and '"' in line:
                row = cells.unquoted(row)
            if not row or not any(row):
                opens = True
                yield number, line, ()
            elif self._is_aside(
                number, line, row, opens or self.sentence_column is not None, is_first
            ):
                yield number, line, None
            elif fault is not None:
                remedy = "if they are data, use --no-quotes or quotes=False"
                raise BadLine(self._source, number, f"its quotes are wrong: {fault}; {remedy}")
            else:
                if is_first or len(row) != self.width or "" in row:
                    row = self._checked(number, line, row, is_first)
                is_first = opens = False
                header.observe(number, row)
                yield number, line, row
        header.warn_of(self._source)

    def _settling_quotes(self) -> Iterator[Line]:
        """The lines. At the first quoted cell, those around it settle what quotes mean."""
        quoting, lines = self._quoting, self._lines
        if quoting is None:
            yield from lines
            return

        def has_quoted_cell(line: str) -> bool:
            if not ('"' in line or "," in line or ";" in line) or line.startswith("# "):
                return False
            quoting.observe(row := self._splitter.split(line))
            return any(map(cells.is_quoted, row))

        for number, line in lines:
            if has_quoted_cell(line):
                ahead = collections.deque([(number, line)])
                for later in itertools.islice(lines, _LOOKAHEAD if self.may_look_ahead else 0):
                    ahead.append(later)
                    has_quoted_cell(later[1])
                    if not quoting.is_possible:
                        break
                self._unquotes = self._trusts(quoting)
                while ahead:
                    yield ahead.popleft()
                yield from lines
                return
            yield number, line

    def _trusts(self, quoting: cells.TabQuoting) -> bool:
        return quoting.is_possible

    def _is_aside(self, number: int, line: str, row: Row, opens: bool, is_first: bool) -> bool:
        if row[0].startswith(DOCSTART):
            return True
        if (prefix := self._dialect.comments) is not None:
            return bool(prefix) and (line.startswith(prefix) or row[0].startswith(prefix))
        try:
            return row[0].startswith("#") and self._comments.judge(line, row, opens, is_first)
        except Ambiguous:
            raise BadLine(self._source, number, AMBIGUOUS) from None

    def _checked(self, number: int, line: str, row: Row, is_first: bool) -> Row:
        """A row that is the first, has another width, or has an empty cell."""
        separator, self.width = self._splitter.separator, self.width or len(row)
        if len(row) == self.width - 1 and line.startswith(separator) and not self._is_indented:
            row = (" " if line.startswith("  ") else "", *row)  # the token is a space, or nothing
        skip = f"pass over it with --skip {number} or skip={number}"
        if len(row) != self.width:
            parted = cells.SEPARATOR_NAMES.get(separator, repr(separator))
            cause = f"{row!r:.60} has {len(row)} column(s), but others have {self.width}"
            cause += f", between {parted}"
            if row[0].startswith("#"):
                cause += "; if it is a comment, give --comments or comments= what it begins with"
            elif is_first:
                cause += f"; if it is a title, {skip}"
            if separator == " ":
                cause += "; to tag running text, use --format text"
            raise BadLine(self._source, number, cause)
        first_words = (re.split("[ _-]", cell)[0] for cell in row if cell)
        if (
            is_first
            and self.width > 1
            and all(row[:2])
            and all(map(_HEADINGS.fullmatch, first_words))
        ):
            raise BadLine(self._source, number, f"{row!r:.60} looks like column names; {skip}")
        for column, cell in enumerate(row):
            if not cell and not self._may_be_empty(column):
                remedy = "if it holds labels, pass --unknown ''; if sentence ids, --sentence-column"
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


class _PossibleHeader:
    """The first row holds column names, it seems, if no other row of a long file has its label."""

    def __init__(self, column: int | None) -> None:
        self._column = column  # None once there is nothing to suspect
        self._first: tuple[int, Row] | None = None
        self._labels: set[str] = set()
        self._n_rows = 0

    def observe(self, number: int, row: Row) -> None:
        if (column := self._column) is None:
            return
        if self._first is None:
            self._first = number, row
        elif row[column] == self._first[1][column] or len(self._labels) > _MANY_LABELS:
            self._column = None
        else:
            self._labels.add(row[column])
            self._n_rows += 1

    def warn_of(self, source: Source) -> None:
        is_long = self._n_rows >= max(_LONG_FILE, 10 * len(self._labels))
        if self._column is not None and self._first is not None and is_long:
            number, row = self._first
            cause = (
                f"the label {row[self._column]!r:.40} occurs nowhere else; if the row holds column "
                f"names, pass over it with --skip {number} or skip={number}"
            )
            warn(str(BadLine(source, number, cause)))
