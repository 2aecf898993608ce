"""What `tag` is given without labels: rows of columns, or a sentence on each line."""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fastcrf._cli.columns import Reading
from fastcrf._formats import corpora
from fastcrf._formats.cells import is_blank
from fastcrf._formats.columns import DOCSTART, Table
from fastcrf._formats.comments import may_be_comment
from fastcrf._formats.header import has_usual_names
from fastcrf._formats.lines import HEAD_LINES, Document, Input, Sentence, most

_USUAL_WIDTH = 3  # of a file of columns: word, part of speech and tag
_MANY_ROWS = 20
_UNFINISHED = re.compile(r"\s*(<[?!\w]|#FORMAT|[\[{]\s*$|[\[{].*[\[{,]\s*$)")  # XML, indented JSON
_TAG = "[BI]-[A-Z_]+|NOUN|PROPN|VERB|ADP|DET|ADJ|PRON|PUNCT|NNP?S?|VB[DZ]?|DT|JJ"
_ROW = re.compile(rf"{DOCSTART}|\S+(\t\S+)+$|\S+( \S+){{0,3}}[ ,;]({_TAG})$")  # of a token
_HEADING = re.compile(r'[^\t]+\t+\S|"?[^\W\d]\w*"?([,;]"?[^\W\d]\w*"?)+$')
_TABLES = (".csv", ".tsv", ".conll", ".iob", ".bio", ".vert", ".vrt")
_RECORD = re.compile(r'\{\s*"|\[\s*["{]')


class Expected(NamedTuple):
    """What a model expects of a file."""

    trained: Reading | None = None  # for a model of texts, its format is "spans"
    classes: frozenset[str] = frozenset()
    n_columns: int = 1
    characters: bool = False  # whether each character is a token
    reads_words: bool = True  # and not the columns as the file counts them, ids included


def _shows_columns(table: Table, flags: argparse.Namespace, expected: Expected) -> bool:
    """Tell whether the rows of a table cannot be sentences: they have tabs, tags or one word."""
    rows, trained = table.sample, expected.trained
    is_told = any((flags.format, flags.separator, flags.columns, flags.label_column))
    if is_told or expected.n_columns > 1 or table.separator == "\t" or table.header or not rows:
        return True
    if table.width == 1:
        return not (expected.characters and most(len(token) > 2 for (token,) in rows))
    if table.roles.token or not (table.separator == " " or most(" " in "".join(x) for x in rows)):
        return True
    if len(rows) >= _MANY_ROWS and 1 < table.n_blocks <= len(rows) / 2:  # sentences of many rows
        return True
    columns = list(zip(*rows, strict=True))
    if trained and trained.width == table.width:
        tags = columns[trained.label or 0]
        if len(rows) > 1 == len(set(tags)):  # a placeholder, where training had the labels
            return True
    else:
        tags = columns[-1] + (columns[0] if trained and trained.columns[0] else ())
    words = [tag for tag in tags if re.search(r"\w", tag)]  # punctuation also ends sentences
    capitals = table.width <= _USUAL_WIDTH + 1 and not all("".join(x).isupper() for x in rows)
    n_tags = sum(x in expected.classes or x == "_" or (capitals and x.isupper()) for x in words)
    return 2 * n_tags > min(len(words), len(rows))


def is_enough(file: Input, flags: argparse.Namespace, expected: Expected, head: list[str]) -> bool:
    """Tell whether the first lines settle the layout, so that `tag` need not wait for more."""
    was = expected.trained and expected.trained.format
    first = next(filter(str.strip, head), "")
    if was == "spans" or _RECORD.match(first):
        return bool(first) and not _UNFINISHED.match(first)
    if may_be_comment(head[-1]) and was not in ("tagged", "jsonl"):
        return False
    rows = [x for x in head if not (is_blank(x) or may_be_comment(x) or x.startswith(DOCSTART))]
    if rows and was in ("tagged", "jsonl") and " " in rows[0] and "\t" not in rows[0]:
        return not _UNFINISHED.match(first)
    if not rows or head[-1].strip(" \t,;"):
        return False
    if len(rows) == 1 and "\t" not in rows[0].strip() and flags.separator is None:
        # One line may be a title, and cannot show that commas split it.
        cells = re.split("[ ,;]+", rows[0].strip())
        is_whole = (
            bool(flags.format) or cells[-1] in expected.classes or len(cells) == expected.n_columns
        )
        return is_whole and not re.search(r"[,;]\S", rows[0])
    return _shows_columns(Table(file, head), flags, expected)


def format_of(file: Input, flags: argparse.Namespace, expected: Expected) -> str:
    """Return a file's format, which for `tag` may be "text". Refuse one that may have two."""
    found, trained = corpora.format_of(file), expected.trained or Reading("", _USUAL_WIDTH)
    if file.options.labelled or found not in ("columns", "conllu", "tagged"):
        return found
    if trained.format == "spans":
        return "text"
    widths = [len(x.split()) for x in file.head if x.strip() and not may_be_comment(x)]
    if found == "tagged" and trained.format == "columns" and len(set(widths)) == 1:
        found = "columns"  # whose cells may all hold slashes
    if found != "columns":
        return found
    table = Table(file)
    are_long = most(n > (trained.width if trained.format == "columns" else 1) for n in widths)
    are_uneven = max(Counter(widths).values(), default=0) <= max(1, len(widths) // 2)
    is_by_line = trained.format in ("tagged", "jsonl") and max(widths, default=0) > 1
    if table.separator != "\t" and not table.header and (is_by_line or (are_long and are_uneven)):
        return "text"
    if not _shows_columns(table, flags, expected):
        raise ValueError(
            f"each line of {file.name} may be a sentence, or one token; say which with "
            "--format text or --format columns"
        )
    return found


def _texts(file: Input, is_told: bool) -> Iterator[Document]:
    """Yield each line as a text. Unless a flag says so, refuse a table or the rows of tokens."""
    for i, (number, line) in enumerate(file.lines()):
        is_table = i == 0 and (file.suffix in _TABLES or _HEADING.match(line))
        is_row = i < HEAD_LINES and (_ROW.match(line) or has_usual_names((*line.split(","),)))
        if not is_told and (is_table or is_row):
            raise file.error(
                number,
                "it seems to be a row of columns, and this model reads texts; give it a text on "
                "each line or JSON Lines, or if each line is a text, use --format text",
            )
        yield Document(line, [], file.place(number))


def read_text(file: Input, expected: Expected, is_told: bool) -> tuple[str, Iterable[Any]]:
    """Read each line as a text, or as a sentence of its words or its characters."""
    if file.options.labelled:
        raise ValueError("--format text has no labels, and is only for tag")
    if expected.trained is not None and expected.trained.format == "spans":
        return "texts", _texts(file, is_told)

    def sentence(number: int, line: str) -> Sentence:
        if line.startswith(file.options.comments or ()):
            return Sentence(asides=[(0, line)])
        tokens = list("".join(line.split())) if expected.characters else line.split()
        return Sentence([(token,) for token in tokens], [number] * len(tokens))

    return "tokens", (sentence(*line) for line in file.lines())


def below_a_lone_word(file: Input, sentences: Iterable[Sentence]) -> Iterator[Sentence]:
    """Pass on a column of words, unless its first word proves to be the title of a spreadsheet."""
    for own in sentences:
        if len(own.rows) > 1 and all(re.search(r"[,;]\D", token) for (token,) in own.rows):
            cause = "it seems to have columns; if the first line is a title, use --skip 1"
            raise file.error(own.numbers[0], f"{cause}, and if not, --separator ' '")
        yield own
