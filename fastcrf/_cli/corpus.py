"""The command line's view of a file: which format it has, and which columns go where."""

import argparse
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from fastcrf._cli import plain_text
from fastcrf._cli.columns import Reading, choose
from fastcrf._cli.plain_text import Expected
from fastcrf._core.errors import BadPlace
from fastcrf._formats import conllu, corpora
from fastcrf._formats.columns import Table
from fastcrf._formats.crfsuite_data import Instance
from fastcrf._formats.header import Roles, is_id
from fastcrf._formats.lines import Input, Row, Sentence
from fastcrf._formats.options import Options

_SAMPLE_ROWS = 2000


class CorpusFile:
    """A file whose `items` are sentences or documents, as it `holds` "tokens" or "texts".

    A file without labels is given `on_wait`, which is called whenever reading it may block.
    """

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
        kind = flags.format or corpora.format_of(file)
        if not flags.format and kind in ("columns", "conllu", "tagged") and not labelled:
            kind = plain_text.settle_format(file, kind, flags, expected)
        has_records = kind != "text" and corpora.FORMATS[kind].holds == "records"
        if trained is None or trained.format != ("jsonl" if has_records else kind):
            trained, file.options = None, _options(flags, None, labelled)
        is_table = kind in ("columns", "conllu")
        if not is_table and (flags.sentence_column, flags.separator) != (None, None):
            raise ValueError(f"--format {kind} has no column of sentence ids, and no separator")
        options = file.options
        if not is_table:  # its columns, if it has any, are keys
            options.key = flags.label_column or (trained.key if trained else None)
            options.text_key = flags.columns
        if kind == "text":
            self.holds, items = plain_text.read_text(file, expected)
        else:
            self.holds, items = corpora.read(file, kind)
        self.items: Iterable[Any] = items
        self.table = items if isinstance(items, Table) else None
        self.reading = Reading(
            "jsonl" if has_records else kind,
            unknown=trained.unknown if trained and flags.unknown is None else flags.unknown,
            comments=None if options.comments is None else list(options.comments),
            quotes=options.quotes,
        )
        if self.table is not None and self.table.width:
            self._choose_columns(self.table, flags, trained, expected.reads_words)
        elif kind == "crfsuite":
            self.reading = replace(self.reading, label=0)
        elif kind == "tagged" or (has_records and self.holds == "tokens"):
            self.reading = replace(self.reading, width=2, label=1, key=options.key)
            # Integer tags become strings, as every other file has them.
            self.items = (replace(x, rows=[(*map(str, row),) for row in x.rows]) for x in items)

    def _choose_columns(
        self, table: Table, flags: argparse.Namespace, trained: Reading | None, reads_words: bool
    ) -> None:
        labelled, roles = self.input.options.labelled, table.roles
        declared = conllu.declared_columns(self.input.head) if table.names else ()
        shape = replace(self.reading, width=table.width, declared=declared)
        if trained is not None and reads_words and _has_other_ids(table, trained):
            trained = None
        if trained is not None:
            roles = Roles(sentence=None if roles.sentence in trained.columns else roles.sentence)
        elif not reads_words:
            roles = roles._replace(token=0)
        self.reading = reading = choose(self.name, shape, flags, labelled, trained, roles)
        table.chosen = Roles(reading.columns[0], reading.label, reading.sentence)
        table.labels_may_be_empty = reading.unknown == "" or not labelled
        if table.width == len(table.sample) == 1 and flags.separator is None:
            self.items = plain_text.below_a_lone_word(self.input, table)

    def require(self, holds: str) -> Iterable[Any]:
        """Return the items, if they are of this kind."""
        if self.holds != holds:
            kinds = {"tokens": "tokens", "texts": "texts with spans"}
            raise ValueError(f"{self.name} holds {kinds[self.holds]}, and not {kinds[holds]}")
        return self.items

    def first_columns(self) -> list[Row]:
        """Peek at the columns of a table's first rows. Other formats have none to mistake."""
        if self.reading.format != "columns":
            return []
        self.items, ahead = itertools.tee(self.items)
        rows = (row for sentence in ahead for row in sentence.rows)
        return list(zip(*itertools.islice(rows, _SAMPLE_ROWS), strict=True))

    def inputs(self, sentence: Sentence, n_columns: int) -> list[Any]:
        """Make the sequence for a model that reads so many columns."""
        if isinstance(sentence, Instance):
            return sentence.items
        if n_columns > (given := len(self.reading.columns)) and sentence.rows:
            cause = f"the template reads {n_columns} columns, and the file gives {given}"
            raise self.input.error(sentence.numbers[0], cause)
        first, *others = columns = self.reading.columns[: max(n_columns, 1)]
        return [tuple(row[i] for i in columns) if others else row[first] for row in sentence.rows]

    def labels(self, sentence: Sentence) -> list[Any]:
        labels = getattr(sentence, "labels", None) or map(self.reading.label_of, sentence.rows)
        return [None if label == self.reading.unknown else label for label in labels]

    def located(self, error: BadPlace, numbers: list[int]) -> ValueError:
        """Place an error in a sentence whose rows are on these lines."""
        return self.input.error(numbers[error.args[1]], error.args[2])


def _options(flags: argparse.Namespace, trained: Reading | None, labelled: bool) -> Options:
    return Options(
        flags.encoding,
        flags.skip,
        separator="\t" if flags.separator == r"\t" else flags.separator,
        comments=trained.comments if trained and flags.comments is None else flags.comments,
        quotes=not flags.no_quotes and (trained is None or trained.quotes),
        header=not flags.no_header,
        offsets=flags.offsets,
        record=flags.record,
        label_attribute=flags.label_attribute,
        labelled=labelled,
    )


def _has_other_ids(table: Table, trained: Reading) -> bool:
    """Tell whether a file has gained or lost ids before its words, against the training file."""
    token = table.roles.token or 0
    if trained.sentence == 0 and table.width == trained.width - 1:
        return not (token or all(is_id(row[0]) for row in table.sample if row[0]))
    if table.width > trained.width:
        return token > 0 and trained.columns[0] in (0, token)
    return table.header is not None and trained.columns[0] == 0 < token
