"""The command line's view of a file: which format it has, and which columns go where."""

import argparse
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from fastcrf._cli.columns import Reading, choose
from fastcrf._cli.pipe import Pipe, is_pipe
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import name_of
from fastcrf._core.limits import whole_number
from fastcrf._features.templates.template import BUILT_IN
from fastcrf._formats import conllu, detection, jsonl, tagged
from fastcrf._formats.columns import Dialect, Table, read_head
from fastcrf._formats.crfsuite_data import Instance, read_instances
from fastcrf._formats.lines import BadLine, Line, Lines, Sentence, read_lines
from fastcrf._formats.texts import brat, inline_xml, json_spans
from fastcrf._formats.texts.document import Document

FORMATS = ("columns", "conllu", "crfsuite", "tagged", "jsonl", "brat", "xml", "text")

_TABLES = ("columns", "conllu")
_BY_LINE = ("tagged", "jsonl", "spans")  # a model of these is given a sentence on each line
_COUNT = re.compile("[0-9]{1,9}")


def _detect(path: str, head: list[Line], labelled: bool, trained: Reading | None) -> str:
    was, width = (trained.format, trained.width) if trained else (None, 0)
    if markup := detection.markup_of(path, head):
        return markup
    return "text" if was == "spans" else detection.layout_of(path, head, labelled, was, width)


class CorpusFile:
    """`trained` is the `reading` of the model's training file; for texts, its format is "spans".

    A file has `sentences` of tokens, or else `documents`. If it is a pipe, `on_pause` is called
    whenever reading it may have to wait.
    """

    def __init__(
        self,
        path: str,
        options: argparse.Namespace,
        labelled: bool,
        trained: Reading | None = None,
        characters: bool = False,
        on_pause: Callable[[], None] | None = None,
    ) -> None:
        if path == "-" and sys.stdin is None:
            raise ValueError("standard input is closed")
        self.source: Any = sys.stdin.buffer if path == "-" else path
        skip, kind = whole_number(options.skip, "--skip", 0), options.format
        self.sentences: Iterable[Sentence] = ()
        self.documents: Iterable[Document] | None = None
        self.reading = Reading("spans")
        if kind == "brat" or (kind is None and brat.is_brat(path)):
            self.documents = brat.read_documents(path, options.encoding, labelled)
            return
        at_hand = None if kind in (None, "jsonl", *_TABLES) else 0  # the others need no first lines
        if on_pause is not None and is_pipe(self.source):
            self.source = Pipe(self.source, on_pause)
            is_by_line = kind is None and trained is not None and trained.format in _BY_LINE
            is_by_line |= kind == "jsonl"
            at_hand = self.source.lines_at_hand(skip, is_by_line) if at_hand is None else 0
        rest = itertools.islice(read_lines(self.source, options.encoding), skip, None)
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
            self.sentences = self._table(head, rest, options, labelled, trained)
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
            self.documents = json_spans.read_documents(self.source, lines, labelled)
        elif kind == "xml":
            self.documents = inline_xml.read_documents(self.source, lines)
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
        self,
        head: list[Line],
        rest: Lines,
        options: argparse.Namespace,
        labelled: bool,
        trained: Reading | None,
    ) -> Table:
        separator = "\t" if options.separator == r"\t" else options.separator
        shape = self.reading
        dialect = Dialect(separator, shape.comments, shape.quotes)
        if shape.format == "conllu":
            table: Table = conllu.ConlluTable(self.source, head, rest, dialect)
            shape = replace(shape, declared=conllu.declared_columns(head))
        else:
            table = Table(self.source, head, rest, dialect)
        if table.width:
            shape = replace(shape, width=table.width)
            # A template of one's own counts its columns with the numbers among them.
            wants_words = getattr(options, "template", None) in (None, *BUILT_IN)
            is_fresh = trained is None or trained.format != shape.format
            counters = (0,) if wants_words and is_fresh and _numbers_tokens(table) else ()
            self.reading = choose(name_of(self.source), shape, options, labelled, trained, counters)
            table.sentence_column = self.reading.sentence
            table.label_column = self.reading.label
            table.token_column = self.reading.columns[0]
            table.labels_may_be_empty = self.reading.unknown == "" or not labelled
        table.may_look_ahead = not isinstance(self.source, Pipe)
        return table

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


def _numbers_tokens(table: Table) -> bool:
    """Whether the first column counts the tokens of each sentence, and words follow it."""
    firsts = [row[0] for row in table.sample]
    if table.width < 3 or len(firsts) < 2 or not all(map(_COUNT.fullmatch, firsts)):
        return False
    numbers = list(map(int, firsts))
    steps = [b == a + 1 for a, b in itertools.pairwise(numbers) if b != numbers[0]]
    return numbers[0] <= 1 and bool(steps) and all(steps)


def _as_text(sentence: Sentence) -> Sentence:
    """With its integer tags as strings, as every other file has them."""
    return replace(sentence, rows=[tuple(map(str, row)) for row in sentence.rows])


def _split(number: int, line: str, characters: bool, comments: str | None) -> Sentence:
    if comments and line.startswith(comments):
        return Sentence(asides=[(0, line)])
    tokens = list("".join(line.split())) if characters else line.split()
    return Sentence([(token,) for token in tokens], [number] * len(tokens))


def require_other_file(output: str, inputs: Iterable[str | None]) -> None:
    """Refuse to overwrite something that the command reads."""
    existing = (path for path in inputs if path and os.path.exists(path))
    if os.path.isfile(output) and any(os.path.samefile(output, path) for path in existing):
        raise ValueError(f"the output {output} is also an input")
