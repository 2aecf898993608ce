"""The command line's view of a file: which format it has, and which columns go where."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from fastcrf._files.columns import CONLLU_COLUMNS, HEAD_LINES, Sentence, Table
from fastcrf._files.crfsuite_text import Instance, read_instances
from fastcrf._files.lines import BadLine, name_of, read_lines
from fastcrf._limits import BadPlace, whole_number

FORMATS = ("columns", "conllu", "crfsuite", "text")

_FIRST_WORD = re.compile(r"1(-[0-9]+)?(\t[^\t]*){9,}")


class CorpusFile:
    """`trained` is the `reading` of a model's training file; it holds for files of that shape."""

    def __init__(
        self,
        path: str,
        options: argparse.Namespace,
        labelled: bool,
        trained: dict[str, Any] | None = None,
        characters: bool = False,
    ) -> None:
        self.source = sys.stdin.buffer if path == "-" else path
        skip = whole_number(options.skip, "--skip", 0)
        lines: Iterator[tuple[int, str]] = itertools.islice(
            read_lines(self.source, options.encoding), skip, None
        )
        self.format = options.format
        if self.format is None:
            head = list(itertools.islice(lines, HEAD_LINES))
            first = next((line for _, line in head if line.strip() and line[0] != "#"), "")
            conllu = ".conllu" in os.path.basename(path).lower() or _FIRST_WORD.fullmatch(first)
            self.format, lines = "conllu" if conllu else "columns", itertools.chain(head, lines)
        self.sentences: Iterable[Sentence]
        self.width, self.label, self.columns = 1, None, [0]
        if self.format == "crfsuite":
            self.sentences, self.label = read_instances(self.source, lines), 0
        elif self.format == "text":
            self.sentences = (_split(number, line, characters) for number, line in lines)
        else:
            separator = "\t" if options.separator == r"\t" else options.separator
            self.sentences = table = Table(self.source, lines, separator, self.format == "conllu")
            self.width = max(table.width, len(CONLLU_COLUMNS) if self.format == "conllu" else 1)
            if table.width:
                self._choose_columns(options, labelled, trained)
            else:
                self.label = 0
        if labelled and self.label is None:
            raise ValueError(f"{name_of(self.source)} has no column of labels beside its tokens")

    def _choose_columns(
        self, options: argparse.Namespace, labelled: bool, trained: dict[str, Any] | None
    ) -> None:
        conllu = self.format == "conllu"
        known: Any = trained if trained and trained["format"] == self.format else {"width": None}
        alike = known["width"] == self.width or (conllu and known["width"] is not None)
        if options.label_column is not None:
            self.label = self._column(options.label_column)
        elif alike:
            self.label = known["label"]
        elif conllu or (labelled and self.width > 1):
            self.label = 3 if conllu else self.width - 1
        if options.columns is not None:
            self.columns = [self._column(name) for name in options.columns.split(",")]
        elif alike:
            self.columns = known["columns"]
        else:
            self.columns = [i for i in range(conllu, self.width) if i != self.label]
        if not self.columns or max([*self.columns, self.label or 0]) >= self.width:
            raise ValueError(f"{name_of(self.source)} has too few columns for tokens and labels")
        if labelled and self.label in self.columns:
            raise ValueError(f"column {self.label} is both the label and an input; set --columns")

    def _column(self, name: str) -> int:
        if self.format == "conllu" and name.lower() in CONLLU_COLUMNS:
            return CONLLU_COLUMNS.index(name.lower())
        if re.fullmatch("-?[0-9]{1,9}", name) and -self.width <= int(name) < self.width:
            return int(name) % self.width
        raise ValueError(f"{name_of(self.source)} has columns 0 to {self.width - 1}, not {name!r}")

    @property
    def reading(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("format", "width", "label", "columns")}

    def inputs(self, sentence: Sentence, n_columns: int) -> list[Any]:
        """The sequence for a model that reads so many columns."""
        if isinstance(sentence, Instance):
            return sentence.items
        if n_columns > len(self.columns) and sentence.rows:
            cause = (
                f"the template reads {n_columns} columns, and the file gives {len(self.columns)}"
            )
            raise BadLine(self.source, sentence.numbers[0], cause)
        first, *others = columns = self.columns[: max(n_columns, 1)]
        return [tuple(row[i] for i in columns) if others else row[first] for row in sentence.rows]

    def labels(self, sentence: Sentence, unknown: str | None = None) -> list[Any]:
        if isinstance(sentence, Instance):
            labels = sentence.labels
        else:
            labels = [row[self.label or 0] for row in sentence.rows]
        unknown = "_" if unknown is None and self.format == "conllu" else unknown
        return [None if label == unknown else label for label in labels]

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
