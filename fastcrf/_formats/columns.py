"""Files of one token a line, as CoNLL and CRF++ have them, or a spreadsheet.

The head of the file settles the layout, by the rules in docs/files.md. Every later line must fit.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from fastcrf._formats import header, vertical
from fastcrf._formats.cells import Splitter, choose_separator, is_blank
from fastcrf._formats.comments import MARKS, Comments, are_span_tags, is_span_tag
from fastcrf._formats.header import Roles, names_of
from fastcrf._formats.lines import Input, Row, Sentence, most
from fastcrf._formats.vertical import ELEMENT

DOCSTART = "-DOCSTART-"

_DOCUMENT = re.compile(rf"""[ \t"']*({DOCSTART}|#\s*newdoc\b)""")
_LONGEST_DOCUMENT = 1000  # sentences, which bounds the memory for a file with a single mark

_SEPARATOR_NAMES = {"\t": "tabs", " ": "spaces", ",": "commas", ";": "semicolons"}
_MOST_TITLES = 5
ASIDE: Row = ()  # stands for a line that is no token
_BREAK: Row = ("\n",)  # and for one that also ends the sentence


class Table:
    """The lines of a file as sentences. `head` stands in for the file's own, while that grows."""

    names: Row = ()  # of the columns, if the format has any
    _id: int | None = None  # the column that has a whole number just in the rows of words

    def __init__(self, file: Input, head: list[str] | None = None) -> None:
        self.file, options = file, file.options
        head = file.head if head is None else head
        lines = [line for line in head if line.strip(" \t") and not line.startswith(DOCSTART)]
        self.is_vertical = vertical.is_vertical(file, lines)
        self._elements = vertical.Elements(lines)
        marks = ("#",) if options.comments is None else options.comments
        marked = [line for line in lines if line.removeprefix('"').startswith(marks)]
        others = {x for x in lines if not (self.is_vertical and ELEMENT.fullmatch(x))} - {*marked}
        sample = [line for line in lines if line in others] or marked
        # One row alone cannot show that commas split it, but rows of the token # can bear it out.
        shown = sample + marked if len(sample) == 1 and " " not in sample[0] else sample
        is_csv = file.suffix == ".csv"
        self.separator = options.separator or choose_separator(shown, is_csv, options.quotes)
        size = 0
        for line, mark in itertools.product(sample[:_MOST_TITLES], options.separator or "\t,;"):
            if options.header and header.ends_in_notes(names := tuple(line.split(mark))):
                self.separator, size = mark, len(names)  # rows may end after their label
        self.splitter = Splitter(self.separator, sample, options.quotes, size)
        self.width = self.splitter.width
        self._is_indented = most(line.startswith(self.separator) for line in sample)
        self._find_header([x for x in head if x in others or is_blank(x)])
        self.n_blocks = sum(not blank for blank, _ in itertools.groupby(map(is_blank, head)))
        self.roles = header.roles_of(self.header, self.sample, self.n_blocks, options.labelled)
        at = -1 if self.roles.label is None else self.roles.label
        self._comments = Comments(self.splitter, self.sample, marked, "".join(lines[:1]), at)
        # Only a row that begins with one of these can be a comment, an element or a document.
        self._marks = {own[0] for own in ("<", DOCSTART, *MARKS, *marks)}

    def _find_header(self, lines: list[str]) -> None:
        """Set `header` and `sample`, and note the rows that are passed over wherever they come."""
        rows, may_have_header = self.splitter.rows, self.file.options.header
        top = list(map(self.splitter.cells_of, lines[: 3 * _MOST_TITLES]))
        titles: list[Row] = []
        for i, row in enumerate(top[:-1] if may_have_header else ()):
            if row and (len(titles) == _MOST_TITLES or not self._is_title(row, top[i + 1 :], rows)):
                break
            titles += [row] * bool(row)
        skipped = map(self.splitter.cells_of, self.file.titles)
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

    def _is_title(self, row: Row, below: list[Row], rows: list[Row]) -> bool:
        """Tell whether a line at the top of the file is no row, and does not end in a label."""
        labels = {own[-1] for own in rows if own != row and not header.has_usual_names(own)}
        if not labels or row[-1] in labels - {""} or is_span_tag(row[-1]) or self.is_header(row):
            return False
        following = below[0]
        is_short = (len(row) < self.width or not row[-1]) and not any(map(is_span_tag, row))
        if any(map(self.is_header, below if is_short else [following])):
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

    def sentences(self, roles: Roles, may_be_blank: bool = False) -> Iterator[Sentence]:
        """Read the file with its columns in these roles. With `may_be_blank`, a label may be."""
        file, (_, label, at) = self.file, roles
        self.roles, self._may_be_blank = roles, may_be_blank
        may_have_header = file.options.header and self.width > 1 and not self.names
        lone = header.LoneRows(label) if may_have_header and label is not None else None
        sentence, group, n_rows, splitter = Sentence(), None, 0, self.splitter
        for number, line in file.lines():
            row = splitter.cells_of(line)
            if not row:
                if (sentence.rows or sentence.asides) and (at is None or not sentence.rows):
                    yield sentence
                    sentence = Sentence()
                continue
            is_whole = len(row) == self.width and "" not in row and not splitter.fault
            is_word = is_whole and (self._id is None or row[self._id].isdigit())
            if not is_word or row[0][0] in self._marks or row[-1] in self._endings:
                try:
                    first_line = 0 if n_rows else number
                    row = self._examined(line, row, first_line, at is not None or not sentence.rows)
                except ValueError as error:
                    raise file.error(number, str(error)) from None
                if row is _BREAK and sentence.rows:
                    yield sentence
                    sentence, group = Sentence(), None
                if row is _BREAK or row is ASIDE:
                    sentence.asides += [(len(sentence.rows), line)] * (line not in file.titles)
                    continue
            if self.is_vertical and "&" in line:
                row = vertical.unescaped(row)
            if lone is not None and row[lone.column] not in lone.shared:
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

    def _examined(self, line: str, row: Row, first_line: int, is_between: bool) -> Row:
        """Return the row of an unusual line, or what stands for a line that is none.

        `first_line` is 0 once there are rows, and `is_between` says that no sentence is open.
        """
        if (self.is_vertical or len(row) < self.width) and (tag := ELEMENT.fullmatch(line)):
            return _BREAK if self._elements.ends_sentence(tag) else ASIDE
        if names_of(row) in self._known:
            return _BREAK
        if row[-1] in self._endings and not row[0].startswith("#") and self.is_header(row):
            token, label, _ = header.named_roles(row)
            if (token, label) == (self.roles.token, (self.roles.label or 0) % self.width):
                return _BREAK
            raise ValueError(
                f"{row!r:.60} looks like column names, in another order than the rows above; "
                "split the file here, or if it is a token, use --no-header or header=False"
            )
        if (prefixes := self.file.options.comments) is not None:
            is_comment = line.startswith(prefixes) or row[0].startswith(prefixes)
        else:
            is_comment = row[0].startswith(MARKS) and self._comments.judge(line, row, is_between)
        if is_comment or row[0].startswith(DOCSTART):
            return ASIDE
        return self._checked(line, row, first_line)

    def _checked(self, line: str, row: Row, first_line: int) -> Row:
        """Refuse a row that has wrong quotes, another width, or an empty cell that is needed."""
        if fault := self.splitter.fault:
            remedy = "a cell cannot span lines; if quotes are data, use --no-quotes or quotes=False"
            raise ValueError(f"its quotes are wrong: {fault}; {remedy}")
        self.width = width = self.width or len(row)
        if len(row) == width - 1 and line[0] == self.separator and not self._is_indented:
            row = (" " if line.startswith("  ") else "", *row)  # the token is a space, or nothing
        skip = f"; if it is a title, pass over it with --skip {first_line} or skip={first_line}"
        skip = skip if first_line else ""
        if len(row) != width:
            between = _SEPARATOR_NAMES.get(self.separator, repr(self.separator))
            cause = f"{row!r:.60} has {len(row)} column(s), but others have {width}"
            cause += f", between {between}{skip}"
            if not row[0][:1].isalnum():
                cause += "; if it is a comment, give --comments or comments= what it begins with"
            if self.separator == " ":
                raise ValueError(f"{cause}; to tag running text, use --format text")
            raise ValueError(f"{cause}; --separator or separator= names what separates them")
        token, label, sentence = self.roles
        if label is not None and not (row[label] or self._may_be_blank):
            raise ValueError(
                f"column {label % width} is empty{skip}; if it holds notes, name the labels with "
                "--label-column; if empty means no span, write O; and only if it means that "
                "nobody has labelled the token, pass --unknown ''"
            )
        # A gap may be a shifted row, which matters only if the label is simply the last cell.
        is_named = self.header or self.file.options.key or label not in (-1, width - 1)
        may_have_gaps = is_named and not self.names
        spared = {sentence, (token or 0) + (token == sentence), label and label % width}
        for column in (
            i for i, cell in enumerate(row) if not (cell or may_have_gaps or i in spared)
        ):
            remedy = "name any sentence ids with --sentence-column, or else use --label-column"
            raise ValueError(f"column {column} is empty; {remedy}{skip}")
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
