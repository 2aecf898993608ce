"""Files of one token a line, as CoNLL and CRF++ have them, or a spreadsheet.

The head of the file settles the layout, by the rules in docs/files.md. Every later line must fit.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from fastcrf._formats import header
from fastcrf._formats.cells import Splitter, choose_separator, is_blank
from fastcrf._formats.comments import MARKS, Comments, are_span_tags, is_span_tag
from fastcrf._formats.header import Roles, names_of
from fastcrf._formats.lines import Input, Row, Sentence

DOCSTART = "-DOCSTART-"

_DOCUMENT = re.compile(rf"""[ \t"']*({DOCSTART}|#\s*newdoc\b)""")
_LONGEST_DOCUMENT = 1000  # sentences, which bounds the memory for a file with a single mark

_ELEMENT = re.compile(r"<[/?]?([^\W\d][\w.:-]*+)( [^<>\t]*+)?/?>\s*")  # alone on its line
_SEPARATOR_NAMES = {"\t": "tabs", " ": "spaces", ",": "commas", ";": "semicolons"}
_MOST_TITLES = 5


class Table:
    """The lines of a file as sentences. `head` stands in for the file's own, while that grows."""

    names: Row = ()  # of the columns, if the format has any

    def __init__(self, file: Input, head: list[str] | None = None) -> None:
        self._file, options = file, file.options
        head = file.head if head is None else head
        lines = [line for line in head if line.strip(" \t") and not line.startswith(DOCSTART)]
        has_elements = any(x.startswith("</") for x in lines) and _ELEMENT.fullmatch(lines[0])
        self._elements = {x[1] for x in map(_ELEMENT.fullmatch, lines) if x and has_elements}
        marks = ("#",) if options.comments is None else options.comments
        marked = [line for line in lines if line.removeprefix('"').startswith(marks)]
        others = {x for x in lines if not self._is_element(x, ())}.difference(marked)
        sample = [line for line in lines if line in others] or marked
        # One row alone cannot show that commas split it, but rows of the token # can bear it out.
        shown = sample + marked if len(sample) == 1 and " " not in sample[0] else sample
        is_csv = file.suffix == ".csv"
        self.separator = options.separator or choose_separator(shown, is_csv, options.quotes)
        self.splitter = Splitter(self.separator, sample, options.quotes)
        self.width = self.splitter.width
        self._is_indented = sum(x.startswith(self.separator) for x in sample) > len(sample) / 2
        self._find_header([x for x in head if x in others or is_blank(x)])
        self.n_blocks = sum(not blank for blank, _ in itertools.groupby(map(is_blank, head)))
        named = header.named_roles(self.header or ())
        self.roles = header.roles_with_ids(named, self.sample, self.n_blocks, options.labelled)
        self._comments = Comments(self.splitter, self.sample, marked, "".join(lines[:1]))
        # The caller may change these before it reads.
        self.chosen = Roles(
            self.roles.token, -1 if named.label is None else named.label, named.sentence
        )
        self.labels_may_be_empty = False

    def _find_header(self, lines: list[str]) -> None:
        """Set `header` and `sample`, and note the rows that are passed over wherever they come."""
        rows, may_have_header = self.splitter.rows, self._file.options.header
        top = list(map(self.splitter.cells_of, lines[: 3 * _MOST_TITLES]))
        titles: list[Row] = []
        for row, following in itertools.pairwise(top if may_have_header else ()):
            if row and (len(titles) == _MOST_TITLES or not self._is_title(row, following, rows)):
                break
            titles += [row] * bool(row)
        skipped = map(self.splitter.cells_of, self._file.titles)
        titles += [row for row in skipped if row and header.is_unlike_data(row, rows)]
        self.sample = rows = [row for row in rows if row not in titles]
        has_header = may_have_header and rows and self.is_header(rows[0])
        self.header = rows[0] if has_header else None
        known = titles + rows[: bool(has_header)]
        self._known = set(map(names_of, known))
        self.sample = [row for row in rows if names_of(row) not in self._known]
        endings = {row[-1] for row in known}.union(header.LABEL_NAMES if may_have_header else ())
        # Only a row that ends in one of these needs a closer look.
        self._endings = {spell(x) for x in endings for spell in (str, str.title, str.upper)}

    def is_header(self, row: Row) -> bool:
        is_usual = len(row) == self.width and header.has_usual_names(row)
        return is_usual and header.is_unlike_data(row, self.splitter.rows)

    def _is_title(self, row: Row, following: Row, rows: list[Row]) -> bool:
        """Tell whether a line at the top of the file is no row, and does not end in a label."""
        labels = {own[-1] for own in rows if own != row and not header.has_usual_names(own)}
        if not labels or row[-1] in labels or is_span_tag(row[-1]) or self.is_header(row):
            return False
        if self.is_header(following):
            return True
        if len(row) == self.width and (self.width == 1 or any(row[1:])):
            return not following and are_span_tags(labels)
        if not following or self.width == 1:
            return not following
        if not any(row[1:]):  # one word may be a token that lacks its label
            return " " in row[0]
        if len(row) > self.width:
            return self.separator == " "
        return all(own[len(row) - 1] != row[-1] for own in rows)  # or it only lacks its label

    def __iter__(self) -> Iterator[Sentence]:
        file, (_, label, at) = self._file, self.chosen
        may_have_header = file.options.header and self.width > 1 and label is not None
        lone = header.LoneRows(label or 0) if may_have_header and not self.names else None
        # Only a line that begins with one of these can be a comment, an element or a document.
        marks = {own[0] for own in ("<", DOCSTART, *MARKS, *(file.options.comments or ()))}
        sentence, group, n_rows = Sentence(), None, 0
        for number, line in file.lines():
            try:
                row, fault = self.splitter.split(line), None
            except csv.Error as error:
                row, fault = (line,), error
            is_plain = len(row) == self.width > 0 and "" not in row and not fault
            if not row:
                if (sentence.rows or sentence.asides) and (at is None or not sentence.rows):
                    yield sentence
                    sentence = Sentence()
                continue
            if not is_plain or row[0][0] in marks or row[-1] in self._endings or self.names:
                try:
                    if self._begins_anew(line, row):
                        if sentence.rows:
                            yield sentence
                            sentence, group = Sentence(), None
                        if line not in file.titles:
                            sentence.asides.append((0, line))
                        continue
                    if self._is_aside(line, row, is_between=at is not None or not sentence.rows):
                        sentence.asides.append((len(sentence.rows), line))
                        continue
                    row = (
                        row
                        if is_plain
                        else self._checked(line, row, fault, 0 if n_rows else number)
                    )
                except ValueError as error:
                    raise file.error(number, str(error)) from None
            if lone is not None and row[label or 0] not in lone.shared:
                lone.observe(number, row)
            if at is not None and row[at] not in ("", group):
                group = row[at]
                if sentence.rows:
                    sentence, finished = _with_last_asides(sentence), sentence
                    yield finished
            sentence.rows.append(row)
            sentence.numbers.append(number)
            n_rows += 1
        if sentence.rows or sentence.asides:
            yield sentence
        if lone is not None and (found := lone.refusal(n_rows)):
            raise file.error(*found)

    def _is_element(self, line: str, row: Row) -> bool:
        is_expected = bool(self._elements) or 0 < len(row) < self.width
        return is_expected and _ELEMENT.fullmatch(line) is not None

    def _begins_anew(self, line: str, row: Row) -> bool:
        """Tell whether a line is a title, a header, or a tag of the elements around sentences."""
        if self._is_element(line, row):
            is_sentence = "s" not in self._elements or re.match("</?s[ >]", line) is not None
            return is_sentence and not line.rstrip().endswith("/>")
        if names_of(row) in self._known:
            return True
        if row[-1] not in self._endings or row[0].startswith("#") or not self.is_header(row):
            return False
        token, label, _ = header.named_roles(row)
        if (token, label) != (self.chosen.token, (self.chosen.label or 0) % self.width):
            raise ValueError(
                f"{row!r:.60} looks like column names, in another order than the rows above; "
                "split the file here, or if it is a token, use --no-header or header=False"
            )
        return True

    def _is_aside(self, line: str, row: Row, is_between: bool) -> bool:
        if row[0].startswith(DOCSTART) or self._is_element(line, row):
            return True
        if (prefixes := self._file.options.comments) is not None:
            return line.startswith(prefixes) or row[0].startswith(prefixes)
        return row[0].startswith(MARKS) and self._comments.judge(line, row, is_between)

    def _checked(self, line: str, row: Row, fault: csv.Error | None, first_line: int) -> Row:
        """Check a row that has wrong quotes, another width or an empty cell."""
        if fault is not None:
            remedy = "a cell cannot span lines; if quotes are data, use --no-quotes or quotes=False"
            raise ValueError(f"its quotes are wrong: {fault}; {remedy}")
        self.width = self.width or len(row)
        if len(row) == self.width - 1 and line[0] == self.separator and not self._is_indented:
            row = (" " if line.startswith("  ") else "", *row)  # the token is a space, or nothing
        skip = f"; if it is a title, pass over it with --skip {first_line} or skip={first_line}"
        if len(row) != self.width:
            between = _SEPARATOR_NAMES.get(self.separator, repr(self.separator))
            cause = f"{row!r:.60} has {len(row)} column(s), but others have {self.width}"
            cause += f", between {between}{skip if first_line else ''}"
            if not row[0][:1].isalnum():
                cause += "; if it is a comment, give --comments or comments= what it begins with"
            if self.separator == " ":
                raise ValueError(f"{cause}; to tag running text, use --format text")
            raise ValueError(f"{cause}; --separator or separator= names what separates them")
        token, label, sentence = self.chosen
        may_be_empty = {sentence, (token or 0) + (token == sentence)}
        if label is not None and self.labels_may_be_empty:
            may_be_empty.add(label % self.width)
        for column, cell in enumerate(row):
            if not cell and column not in may_be_empty:
                remedy = "if it holds labels, pass --unknown ''; if sentence ids, --sentence-column"
                raise ValueError(f"column {column} is empty; {remedy}{skip if first_line else ''}")
        return row


def _with_last_asides(sentence: Sentence) -> Sentence:
    """Begin a new sentence, which takes the comments that follow this one's last row."""
    last = [(0, line) for before, line in sentence.asides if before == len(sentence.rows)]
    del sentence.asides[len(sentence.asides) - len(last) :]
    return Sentence(asides=last)


def by_document(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    """Group sentences by the marks that begin documents. Until the first, each stands alone."""
    document: list[Sentence] = []
    is_marked = False
    for sentence in sentences:
        begins = any(_DOCUMENT.match(line) for _, line in sentence.asides)
        if document and (begins or len(document) == _LONGEST_DOCUMENT):
            yield document
            document = []
        if is_marked := is_marked or begins:
            document.append(sentence)
        else:
            yield [sentence]
    if document:
        yield document
