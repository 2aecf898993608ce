"""Which columns of a file are the model's input, and which is the label."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from fastcrf._formats import conllu, crfsuite_data
from fastcrf._formats.columns import Table
from fastcrf._formats.header import Roles, is_id, names_of
from fastcrf._formats.lines import Row

_PAIRS = ("feats", "deps", "misc")  # where CoNLL-U's _ is a value, not a gap


@dataclass(frozen=True)
class Reading:
    """How a file is read. A model keeps that of its training file, with these names as keys."""

    format: str
    width: int = 1
    label: int | None = None
    columns: tuple[int, ...] = (0,)
    unknown: str | None = None
    sentence: int | None = None  # the column of sentence ids
    key: str | None = None  # of the label, in a record or in a cell such as NER=B-PER|Lang=sv
    declared: tuple[str, ...] = ()  # the names of the columns, in CoNLL-U Plus
    comments: str | list[str] | None = None
    quotes: bool = True
    scheme: str | None = None  # of the tags, if the model was tuned on their spans
    threshold: float | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.declared or (conllu.COLUMNS if self.format == "conllu" else ())

    def name_of(self, column: int | None) -> str:
        return dict(enumerate(self.names)).get(-1 if column is None else column, str(column))

    def is_like(self, other: Reading, n_columns: int) -> bool:
        """Tell whether one model can be trained on both. CoNLL-U may have any more columns."""
        if self.names == conllu.COLUMNS and self.columns[:n_columns] == other.columns[:n_columns]:
            other = replace(other, width=self.width, columns=self.columns)
        return self == other

    @property
    def has_pairs(self) -> bool:
        return self.key is not None and self.format != "jsonl"

    def label_of(self, row: Row) -> str:
        if self.format == "crfsuite":
            return crfsuite_data.label_of(row)
        if not self.has_pairs:
            return row[self.label or 0]
        pairs = dict(pair.partition("=")[::2] for pair in row[self.label or 0].split("|"))
        return pairs.get(self.key or "", "_" if self.name_of(self.label) == "feats" else "O")

    def relabelled(self, row: Row, label: str) -> Row:
        at = self.label or 0
        if self.has_pairs and label == self.label_of(row):
            return row
        if self.has_pairs:
            pairs = dict(pair.partition("=")[::2] for pair in row[at].split("|") if pair != "_")
            pairs[self.key or ""] = label
            label = "|".join(f"{key}={value}" if value else key for key, value in pairs.items())
        return (*row[:at], label, *row[at + 1 :])

    to_saved = asdict

    @staticmethod
    def saved(fields: Any) -> Reading | None:
        if fields is None:
            return None
        with contextlib.suppress(TypeError):
            own = Reading(**fields)
            numbers = own.width, own.label, own.sentence or 0, *own.columns
            texts = own.format, own.unknown or "", own.key or "", *own.declared
            are_numbers = all(type(n) is int and 0 <= n <= own.width for n in numbers)
            if own.columns and are_numbers and all(type(text) is str for text in texts):
                return replace(own, columns=tuple(own.columns), declared=tuple(own.declared))
        raise ValueError("the model's note of its columns is damaged")


def choose(
    table: Table,
    shape: Reading,
    options: argparse.Namespace,
    trained: Reading | None,
    reads_words: bool,
) -> Reading:
    """Choose each column by the flags, or else as in training, or else by the file's own roles."""
    name, labelled, width = table.file.name, table.file.options.labelled, table.width
    declared = conllu.declared_columns(table.file.head) if table.names else ()
    shape, names, roles = replace(shape, width=width, declared=declared), table.names, table.roles
    headings = names or names_of(table.header or ())
    if trained is not None and reads_words and not names and _has_other_ids(table, trained):
        trained = None
    if trained is not None:
        roles = Roles(sentence=None if roles.sentence in trained.columns else roles.sentence)
    elif names or not reads_words:
        roles = roles._replace(token=0)

    def number(text: str) -> int:
        if re.fullmatch("-?[0-9]{1,9}", text) and -width <= int(text) < width:
            return int(text) % width
        if text.lower() in headings:
            return headings.index(text.lower())
        named = f" ({' '.join(headings):.200})" if headings else ""
        raise ValueError(f"{name} has columns 0 to {width - 1}{named}, not {text!r}")

    label, key = None, None
    if (text := options.label_column) is not None:
        # A column's name may itself have a colon.
        text, _, key = (text, "", "") if text.lower() in headings else text.partition(":")
        label = number(text)
    columns = [] if options.columns is None else list(map(number, options.columns.split(",")))
    sentence = None if options.sentence_column is None else number(options.sentence_column)
    if trained is None and label is None:
        label = names.index("upos") if "upos" in names else roles.label
    elif trained is not None:
        place = _places(trained, shape, lacks_label=not labelled and label is None).get
        known: list[Any] = list(
            itertools.takewhile(lambda i: i is not None, map(place, trained.columns))
        )
        differs = f"{name} has other columns than the {trained.width} of the training file"
        if label is None:
            label, key = place(trained.label), trained.key
        if label is None and labelled and (names or width > trained.width):
            raise ValueError(f"{differs}; say which holds the true labels with --label-column")
        are_first = trained.columns == tuple(range(len(trained.columns)))
        if not (columns or known or are_first or width == 1):
            raise ValueError(f"{differs}; say which the model should see with --columns")
        columns = columns or ([] if label in known else known)
        sentence = place(trained.sentence) if sentence is None else sentence
    if label is None and labelled and width > 1:
        label = width - 1
    if not columns:
        others = [
            i for i in range(width) if i not in (label, sentence) and shape.name_of(i) != "id"
        ]
        columns = [i for i in others if i >= (roles.token or 0)] or others
        columns.sort(key=lambda i: shape.name_of(i) != "form")
    if sentence is None and roles.sentence not in (label, *(columns if options.columns else ())):
        sentence = roles.sentence
    if not columns or (labelled and label is None):
        raise ValueError(f"{name} has too few columns for tokens and labels; each row needs both")
    if labelled and label in columns:
        raise ValueError(f"column {label} is both the label and an input; set --columns")
    if shape.unknown is None and names and shape.name_of(label) not in _PAIRS:
        shape = replace(shape, unknown="_")
    return replace(shape, label=label, key=key or None, columns=tuple(columns), sentence=sentence)


def _places(trained: Reading, shape: Reading, lacks_label: bool) -> dict[Any, Any]:
    """Map each column of the training file to its place in another file, if that is clear."""
    known = [i for i in (trained.label, trained.sentence, *trained.columns) if i is not None]
    if shape.names:
        by_name = {shape.name_of(i): i for i in range(shape.width)}
        return {i: by_name.get(trained.name_of(i)) for i in known}
    if shape.width == trained.width - 1 and lacks_label:
        return {i: i - (i > known[0]) for i in known[1:]}
    if shape.width == trained.width:
        return {i: i for i in known if i < shape.width}
    return {trained.sentence: trained.sentence} if shape.width > trained.width else {}


def _has_other_ids(table: Table, trained: Reading) -> bool:
    """Tell whether a file has gained or lost ids before its words, against the training file."""
    token = table.roles.token or 0
    if trained.sentence == 0 and table.width == trained.width - 1:
        return not (token or all(is_id(row[0]) for row in table.sample if row[0]))
    if table.width > trained.width:
        return token > 0 and trained.columns[0] in (0, token)
    return table.header is not None and trained.columns[0] == 0 < token
