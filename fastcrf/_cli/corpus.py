"""The command line's view of a file: which format it has, and which columns go where."""

import argparse
import itertools
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fastcrf._cli.columns import Reading, choose, column_number
from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import whole_number
from fastcrf._formats.columns import CONLLU_COLUMNS, HEAD_LINES, Lines, Sentence, Table
from fastcrf._formats.crfsuite_data import Instance, read_instances
from fastcrf._formats.lines import BadLine, name_of, read_lines

FORMATS = ("columns", "conllu", "crfsuite", "text")

_FIRST_WORD = re.compile(r"1(-[0-9]+)?(\t[^\t]*){9,}")


class CorpusFile:
    """`trained` is the `reading` of the model's training file."""

    def __init__(
        self,
        path: str,
        options: argparse.Namespace,
        labelled: bool,
        trained: Reading | None = None,
        characters: bool = False,
    ) -> None:
        self.source = sys.stdin.buffer if path == "-" else path
        skip = whole_number(options.skip, "--skip", 0)
        lines = read_lines(self.source, options.encoding)
        lines = itertools.islice(lines, skip, None)
        if (kind := options.format) is None:
            head = list(itertools.islice(lines, HEAD_LINES))
            first = next((line for _, line in head if line.strip() and line[0] != "#"), "")
            conllu = ".conllu" in os.path.basename(path).lower() or _FIRST_WORD.fullmatch(first)
            kind, lines = "conllu" if conllu else "columns", itertools.chain(head, lines)
        self.sentences: Iterable[Sentence]
        unknown = trained.unknown if trained and trained.format == kind else None
        unknown = unknown if options.unknown is None else options.unknown
        self.reading = Reading(kind, unknown=unknown)
        flags = options.columns, options.label_column, options.sentence_column, options.separator
        if kind in ("crfsuite", "text") and any(flag is not None for flag in flags):
            raise ValueError(f"--format {kind} has no columns to choose, and no separator")
        if kind == "crfsuite":
            self.sentences = read_instances(self.source, lines)
            self.reading = replace(self.reading, label=0)
        elif kind == "text":
            if labelled:
                raise ValueError("--format text has no labels, and is only for tag")
            self.sentences = (_split(number, line, characters) for number, line in lines)
        else:
            self.sentences = self._table(lines, options, labelled, trained)

    def _table(
        self, lines: Lines, options: argparse.Namespace, labelled: bool, trained: Reading | None
    ) -> Table:
        name, conllu = name_of(self.source), self.reading.format == "conllu"
        separator = "\t" if options.separator == r"\t" else options.separator
        table = Table(self.source, lines, separator, conllu)
        if table.width:
            shape = replace(self.reading, width=max(table.width, conllu * len(CONLLU_COLUMNS)))
            if options.sentence_column is not None:
                table.sentence_column = column_number(options.sentence_column, name, shape)
            self.reading = choose(name, shape, options, labelled, trained, table.sentence_column)
            if self.reading.unknown == "" or not labelled:
                table.label_column = self.reading.label
        return table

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
            labels = [row[self.reading.label or 0] for row in sentence.rows]
        return [None if label == self.reading.unknown else label for label in labels]

    def located(self, error: BadPlace, numbers: list[int]) -> BadLine:
        """An error in a sentence whose rows are on these lines."""
        return BadLine(self.source, numbers[error.args[1]], error.args[2])


def _split(number: int, line: str, characters: bool) -> Sentence:
    tokens = list("".join(line.split())) if characters else line.split()
    return Sentence([(token,) for token in tokens], [number] * len(tokens))


def require_other_file(output: str, inputs: Iterable[str | None]) -> None:
    """Refuse to overwrite something that the command reads."""
    existing = (path for path in inputs if path and os.path.exists(path))
    if os.path.isfile(output) and any(os.path.samefile(output, path) for path in existing):
        raise ValueError(f"the output {output} is also an input")
