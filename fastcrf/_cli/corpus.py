"""The command line's view of a file: which format it has, and which columns go where."""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from fastcrf._cli.columns import Reading, choose
from fastcrf._cli.ids import Layout, layout_of, may_hold_ids
from fastcrf._cli.pipe import Pipe, is_pipe
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import name_of
from fastcrf._core.limits import whole_number
from fastcrf._formats import conllu, detection, jsonl, tagged
from fastcrf._formats.columns import Dialect, Table, read_head, read_titles
from fastcrf._formats.crfsuite_data import Instance, read_instances
from fastcrf._formats.lines import BadLine, Line, Lines, Sentence, read_lines
from fastcrf._formats.texts import brat, inline_xml, json_spans
from fastcrf._formats.texts.document import Document

FORMATS = ("columns", "conllu", "crfsuite", "tagged", "jsonl", "brat", "xml", "text")

_TABLES = ("columns", "conllu")
_BY_LINE = ("tagged", "jsonl", "spans")  # a model of these is given a sentence on each line


def _detect(path: str, head: list[Line], labelled: bool, trained: Reading | None) -> str:
    was, width = (trained.format, trained.width) if trained else (None, 0)
    if markup := detection.markup_of(path, head):
        return markup
    return "text" if was == "spans" else detection.layout_of(path, head, labelled, was, width)


class CorpusFile:
    """`trained` is the `reading` of the model's training file; for texts, its format is "spans".

    A file has `sentences` of tokens, or else `documents`. If it is a pipe, `on_pause` is called
    whenever reading it may have to wait. `reads_words` is False for a template that counts the
    columns as the file has them, ids included.
    """

    def __init__(
        self,
        path: str,
        options: argparse.Namespace,
        labelled: bool,
        trained: Reading | None = None,
        characters: bool = False,
        on_pause: Callable[[], None] | None = None,
        reads_words: bool = True,
    ) -> None:
        if path == "-" and sys.stdin is None:
            raise ValueError("standard input is closed")
        self.source: Any = sys.stdin.buffer if path == "-" else path
        skip, kind = whole_number(options.skip, "--skip", 0), options.format
        self.sentences: Iterable[Sentence] = ()
        self.documents: Iterable[Document] | None = None
        self.table: Table | None = None
        self.is_as_trained = False  # whether the training file had just these columns
        self.reading = Reading("spans")
        if kind == "brat" or (kind is None and brat.is_brat(path)):
            self.documents = brat.read_documents(path, options.encoding, labelled, options.offsets)
            return
        at_hand = None if kind in (None, "jsonl", *_TABLES) else 0  # the others need no first lines
        if on_pause is not None and is_pipe(self.source):
            self.source = Pipe(self.source, on_pause)
            is_by_line = kind is None and trained is not None and trained.format in _BY_LINE
            is_by_line |= kind == "jsonl"
            at_hand = self.source.lines_at_hand(skip, is_by_line) if at_hand is None else 0
        rest = read_lines(self.source, options.encoding)
        titles = read_titles(rest, skip)
        head = read_head(rest, at_hand)
        kind = kind or _detect(path, head, labelled, trained)

        before = trained if trained and trained.format == kind else Reading(kind)
        self.reading = Reading(
            kind,
            unknown=before.unknown if options.unknown is None else options.unknown,
            comments=before.comments if options.comments is None else options.comments,
            quotes=before.quotes and not options.no_quotes,
        )
        if kind in _TABLES:
            self.sentences = self.table = self._table(titles, head, rest, options)
            if self.table.width:
                self._choose_columns(self.table, options, labelled, trained, reads_words)
            return
        has_tags = kind == "jsonl" and not detection.holds_texts(head)
        label_column = None if has_tags else options.label_column
        flags = options.columns, label_column, options.sentence_column, options.separator
        if any(flag is not None for flag in flags):
            raise ValueError(f"--format {kind} has no columns to choose, and no separator")
        lines, comments = itertools.chain(head, rest), self.reading.comments
        if has_tags:
            key = before.key if options.label_column is None else options.label_column
            self.sentences = map(_as_text, jsonl.read_sentences(self.source, lines, key, labelled))
            self.reading = replace(self.reading, width=2, label=1, key=key)
        elif kind == "jsonl":
            offsets = options.offsets
            self.documents = json_spans.read_documents(self.source, lines, labelled, offsets)
        elif kind == "xml":
            self.documents = inline_xml.read_documents(self.source, lines, labelled)
        elif kind == "crfsuite":
            self.sentences = read_instances(self.source, lines, comments)
            self.reading = replace(self.reading, label=0)
        elif kind == "tagged":
            self.sentences = tagged.read_sentences(self.source, lines, comments)
            self.reading = replace(self.reading, width=2, label=1)
        elif labelled:
            raise ValueError("--format text has no labels, and is only for tag")
        elif trained is not None and trained.format == "spans":
            self.documents = (Document(line, [], self.source, number) for number, line in lines)
        else:
            self.sentences = (_split(*line, characters, comments) for line in lines)

    def _table(
        self, titles: tuple[str, ...], head: list[Line], rest: Lines, options: argparse.Namespace
    ) -> Table:
        separator = "\t" if options.separator == r"\t" else options.separator
        shape = self.reading
        dialect = Dialect(separator, shape.comments, shape.quotes, not options.no_header, titles)
        if shape.format == "conllu":
            table: Table = conllu.ConlluTable(self.source, head, rest, dialect)
            self.reading = replace(shape, declared=conllu.declared_columns(head))
        else:
            table = Table(self.source, head, rest, dialect)
        table.may_look_ahead = not isinstance(self.source, Pipe)
        return table

    def _choose_columns(
        self,
        table: Table,
        options: argparse.Namespace,
        labelled: bool,
        trained: Reading | None,
        reads_words: bool,
    ) -> None:
        shape = replace(self.reading, width=table.width)
        layout = Layout() if shape.names else layout_of(table, labelled)
        is_anew = trained and reads_words and _is_laid_out_anew(table, layout, trained)
        if trained is not None and (trained.format != shape.format or is_anew):
            trained = None
        if trained is not None:
            layout = Layout(
                sentence=None if layout.sentence in trained.columns else layout.sentence
            )
        elif not reads_words:
            layout = layout._replace(token=0)
        self.reading = choose(name_of(self.source), shape, options, labelled, trained, layout)
        self.is_as_trained = trained is not None and trained.width == table.width
        table.sentence_column = self.reading.sentence
        table.label_column = self.reading.label
        table.token_column = self.reading.columns[0]
        table.labels_may_be_empty = self.reading.unknown == "" or not labelled

    def require_tokens(self) -> None:
        if self.documents is not None:
            raise ValueError(
                f"{name_of(self.source)} holds texts with spans, and this model is one of tokens; "
                "if it does hold tokens, give its --format"
            )

    def inputs(self, sentence: Sentence, n_columns: int) -> list[Any]:
        """The sequence for a model that reads so many columns."""
        if isinstance(sentence, Instance):
            return sentence.items
        if n_columns > len(self.reading.columns) and sentence.rows:
            given = len(self.reading.columns)
            cause = f"the template reads {n_columns} columns, and the file gives {given}"
            raise BadLine(self.source, sentence.numbers[0], cause)
        first, *others = columns = self.reading.columns[: max(n_columns, 1)]
        return [tuple(row[i] for i in columns) if others else row[first] for row in sentence.rows]

    def labels(self, sentence: Sentence) -> list[Any]:
        if isinstance(sentence, Instance):
            labels = sentence.labels
        else:
            labels = list(map(self.reading.label_of, sentence.rows))
        return [None if label == self.reading.unknown else label for label in labels]

    def located(self, error: BadPlace, numbers: list[int]) -> BadLine:
        """An error in a sentence whose rows are on these lines."""
        return BadLine(self.source, numbers[error.args[1]], error.args[2])


def _is_laid_out_anew(table: Table, layout: Layout, trained: Reading) -> bool:
    """Tell whether a file has gained or lost ids before its words, against the training file."""
    if trained.sentence == 0 and table.width == trained.width - 1:
        return not may_hold_ids(table, 0)
    if table.width > trained.width:
        return layout.token > 0 and trained.columns[0] in (0, layout.token)
    return trained.columns[0] == table.headers.roles.sentence == 0 and trained.sentence is None


def _as_text(sentence: Sentence) -> Sentence:
    """With its integer tags as strings, as every other file has them."""
    return replace(sentence, rows=[tuple(map(str, row)) for row in sentence.rows])


def _split(number: int, line: str, characters: bool, comments: str | None) -> Sentence:
    if comments and line.startswith(comments):
        return Sentence(asides=[(0, line)])
    tokens = list("".join(line.split())) if characters else line.split()
    return Sentence([(token,) for token in tokens], [number] * len(tokens))
