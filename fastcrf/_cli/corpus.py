"""The command line's view of a file: which format it has, and which columns go where."""

import argparse
import dataclasses
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from fastcrf._cli import plain_text
from fastcrf._cli.columns import Reading, choose
from fastcrf._cli.plain_text import Expected
from fastcrf._formats import corpora
from fastcrf._formats.columns import Table
from fastcrf._formats.header import Roles
from fastcrf._formats.lines import Input, Row, Sentence
from fastcrf._formats.options import Options

_SAMPLE_ROWS = 2000


class CorpusFile:
    """A file whose `items` are sentences or documents, as it `holds` "tokens" or "texts".

    A file without labels is given `on_wait`, which is called whenever reading it may block.
    """

    table: Table | None = None
    header: Row = ()
    sample: tuple[Row, ...] = ()  # the columns of a labelled table's first rows

    def __init__(
        self,
        path: str,
        flags: argparse.Namespace,
        expected: Expected,
        on_wait: Callable[[], None] | None = None,
    ) -> None:
        if path == "-" and sys.stdin is None:
            raise ValueError("standard input is closed")
        labelled, trained = on_wait is None, expected.trained
        source = sys.stdin.buffer if path == "-" else path
        self.input = file = Input(source, _options(flags, trained, labelled), on_wait)
        self.name = file.name
        if not labelled:
            file.is_enough = functools.partial(plain_text.is_enough, file, flags, expected)
        kind = flags.format or plain_text.format_of(file, flags, expected)
        family = "jsonl" if kind != "text" and corpora.FORMATS[kind].holds == "records" else kind
        if trained is None or trained.format != family:
            trained, file.options = None, _options(flags, None, labelled)
        if kind == "text":
            self.holds, self.items = plain_text.read_text(file, expected, bool(flags.format))
        else:
            self.holds, self.items = corpora.read(file, kind)
        options = file.options
        unknown = trained.unknown if trained and flags.unknown is None else flags.unknown
        comments = None if options.comments is None else list(options.comments)
        self.reading = Reading(family, unknown=unknown, comments=comments, quotes=options.quotes)
        if isinstance(self.items, Table):
            self._read_table(self.items, flags, trained, expected.reads_words)
        elif kind == "crfsuite":
            self.reading = replace(self.reading, label=0)
        elif kind != "text" and self.holds == "tokens":
            self.reading = replace(self.reading, width=2, label=1, key=options.key)
            # Integer tags become strings, as every other file has them.
            self.items = (replace(x, rows=[(*map(str, y),) for y in x.rows]) for x in self.items)

    def _read_table(
        self, table: Table, flags: argparse.Namespace, trained: Reading | None, reads_words: bool
    ) -> None:
        self.table, self.header, labelled = table, table.header or (), self.input.options.labelled
        if table.width:
            self.reading = choose(table, self.reading, flags, trained, reads_words)
        own = self.reading
        roles = Roles(own.columns[0], own.label, own.sentence)
        self.items = table.sentences(roles, may_be_blank=own.unknown == "" or not labelled)
        if table.width == len(table.sample) == 1 and flags.separator is None:
            self.items = plain_text.below_a_lone_word(self.input, self.items)
        if labelled and own.format == "columns":
            self.items, ahead = itertools.tee(self.items)
            rows = (row for sentence in ahead for row in sentence.rows)
            self.sample = tuple(zip(*itertools.islice(rows, _SAMPLE_ROWS), strict=True))

    def require(self, holds: str) -> Iterable[Any]:
        """Return the items, if they are of this kind."""
        if self.holds != holds:
            kinds = {"tokens": "tokens", "texts": "texts with spans"}
            raise ValueError(f"{self.name} holds {kinds[self.holds]}, and not {kinds[holds]}")
        return self.items

    def inputs(self, sentence: Sentence, n_columns: int) -> list[Any]:
        """Make the sequence for a model that reads so many columns."""
        if sentence.items:
            return sentence.items
        if n_columns > (given := len(self.reading.columns)) and sentence.rows:
            cause = f"the template reads {n_columns} columns, and the file gives {given}"
            raise self.input.error(sentence.numbers[0], cause)
        pick = operator.itemgetter(*self.reading.columns[: n_columns or 1])
        return list(map(pick, sentence.rows))

    def labels(self, sentence: Sentence) -> list[Any]:
        labels = map(self.reading.label_of, sentence.rows)
        return [None if label == self.reading.unknown else label for label in labels]


def _options(flags: argparse.Namespace, trained: Reading | None, labelled: bool) -> Options:
    """Take the flags that have an option's name. The model fills in what it remembers."""
    names = [own.name for own in dataclasses.fields(Options) if hasattr(flags, own.name)]
    given = {name: getattr(flags, name) for name in names}
    options = Options(**given, key=flags.label_column, text_key=flags.columns, labelled=labelled)
    if trained is None:
        return options
    comments = trained.comments if options.comments is None else options.comments
    key = options.key or (trained.key if trained.format == "jsonl" else None)
    return replace(options, comments=comments, quotes=options.quotes and trained.quotes, key=key)
