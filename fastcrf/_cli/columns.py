"""Which columns of a file are the model's input, and which is the label."""

from __future__ import annotations

import argparse
import itertools
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from fastcrf._cli.ids import Layout
from fastcrf._formats import conllu
from fastcrf._formats.cells import Row

_PAIRS = ("feats", "deps", "misc")  # where CoNLL-U's _ is a value, not a gap
_ALWAYS_SAVED = ("format", "width", "label", "columns", "unknown")


@dataclass(frozen=True)
class Reading:
    """How a file is read. A model keeps that of its training file, with these names as keys."""

    format: str
    width: int = 1
    label: int | None = None
    columns: tuple[int, ...] = (0,)
    unknown: str | None = None
    sentence: int | None = None  # the column of sentence ids
    key: str | None = None  # of the label, in JSON or in a cell such as NER=B-PER|Lang=sv
    declared: tuple[str, ...] = ()  # the names of the columns, in CoNLL-U Plus
    comments: str | None = None
    quotes: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        return self.declared or (conllu.COLUMNS if self.format == "conllu" else ())

    def name_of(self, column: int | None) -> str | None:
        return dict(enumerate(self.names)).get(-1 if column is None else column)

    def is_like(self, other: Reading, n_columns: int) -> bool:
        """Whether one model can be trained on both. CoNLL-U may have any more columns."""
        if self.format == "conllu" and not self.declared:
            same = self.columns[:n_columns] == other.columns[:n_columns]
            return same and replace(other, width=self.width, columns=self.columns) == self
        return self == other

    @property
    def has_pairs(self) -> bool:
        return self.key is not None and self.format != "jsonl"

    @property
    def _absent(self) -> str:
        """The label of a token that lacks `key`."""
        return "_" if self.name_of(self.label) == "feats" else "O"

    def label_of(self, row: Row) -> str:
        cell = row[self.label or 0]
        if not self.has_pairs:
            return cell
        pairs = (pair.partition("=") for pair in cell.split("|"))
        return next((value for key, _, value in pairs if key == self.key), self._absent)

    def relabelled(self, row: Row, label: str) -> Row:
        at = self.label or 0
        if self.key is not None and self.has_pairs:
            if label == self.label_of(row):
                return row
            pairs = dict(pair.partition("=")[::2] for pair in row[at].split("|") if pair != "_")
            pairs[self.key] = label
            label = "|".join(f"{key}={value}" if value else key for key, value in pairs.items())
        return (*row[:at], label, *row[at + 1 :])

    def to_saved(self) -> dict[str, Any]:
        usual = asdict(Reading(self.format))
        return {k: v for k, v in asdict(self).items() if k in _ALWAYS_SAVED or v != usual[k]}

    @staticmethod
    def saved(fields: Any) -> Reading | None:
        if fields is None:
            return None
        try:
            own = Reading(**fields)
            own = replace(own, columns=tuple(own.columns), declared=tuple(own.declared))
            numbers = own.label, own.sentence or 0, *own.columns
            texts = own.format, own.unknown or "", own.key or "", own.comments or "", *own.declared
            is_whole = own.columns and all(type(text) is str for text in texts)
            if is_whole and all(
                type(n) is int and 0 <= n <= own.width for n in (own.width, *numbers)
            ):
                return own
        except TypeError:
            pass
        raise ValueError("the model's note of its columns is damaged")


def column_number(text: str, name: str, shape: Reading) -> int:
    if text.lower() in shape.names:
        return shape.names.index(text.lower())
    if re.fullmatch("-?[0-9]{1,9}", text) and -shape.width <= int(text) < shape.width:
        return int(text) % shape.width
    named = f" ({' '.join(shape.names):.200})" if shape.names else ""
    raise ValueError(f"{name} has columns 0 to {shape.width - 1}{named}, not {text!r}")


def _label_column(text: str, name: str, shape: Reading) -> tuple[int, str | None]:
    """The column, and the key in it. A declared name may itself have a colon."""
    column, _, key = text.partition(":")
    if key and text.lower() not in shape.names:
        return column_number(column, name, shape), key
    return column_number(text, name, shape), None


def choose(
    name: str,
    shape: Reading,
    options: argparse.Namespace,
    labelled: bool,
    trained: Reading | None,
    layout: Layout,
) -> Reading:
    """Choose by the flags, or else as in training, or else by the file's own layout."""
    names, width = shape.names, shape.width
    label, key, columns, sentence = None, None, None, None
    if options.label_column is not None:
        label, key = _label_column(options.label_column, name, shape)
    if is_chosen := options.columns is not None:
        columns = [column_number(text, name, shape) for text in options.columns.split(",")]
    if options.sentence_column is not None:
        sentence = column_number(options.sentence_column, name, shape)
    if trained is not None and trained.format == shape.format:
        key = trained.key if label is None else key
        if trained.names != names:
            label, columns = _by_name(name, names, label, columns, labelled, trained)
        else:
            compared = trained.width if names else width
            sentence = (
                _ids_as_trained(compared, labelled, trained) if sentence is None else sentence
            )
            label, columns = _as_trained(name, compared, label, columns, labelled, trained)
            if names and not labelled:  # which may lack the further columns
                label = label if label is not None and label < width else None
                columns = columns and [i for i in columns if i < width]
    elif label is None and "upos" in names:
        label = names.index("upos")
    if label is None and trained is None:
        label = layout.label
    if label is None and labelled and width > 1:
        label = width - 1
    if columns is None:
        columns = [i for i in range(width) if i not in (label, sentence)]
        columns = [i for i in columns if i >= layout.token] or columns
        if names:  # the word first, and no ids
            columns = [i for i in columns if shape.name_of(i) != "id"]
            columns.sort(key=lambda i: shape.name_of(i) != "form")
    if sentence is None and layout.sentence not in (label, *(columns if is_chosen else ())):
        sentence = layout.sentence
    if not columns or max(*columns, label or 0) >= width or (labelled and label is None):
        raise ValueError(f"{name} has too few columns for tokens and labels")
    if labelled and label in columns:
        raise ValueError(f"column {label} is both the label and an input; set --columns")
    unknown = shape.unknown
    if unknown is None and names and shape.name_of(label) not in _PAIRS:
        unknown = "_"
    chosen = {"label": label, "key": key, "sentence": sentence, "unknown": unknown}
    return replace(shape, columns=tuple(columns), **chosen)  # type: ignore[arg-type]


def _by_name(
    name: str,
    names: tuple[str, ...],
    label: int | None,
    columns: list[int] | None,
    labelled: bool,
    trained: Reading,
) -> tuple[int | None, list[int] | None]:
    """As `_as_trained`, for CoNLL-U with other columns than the training file had."""
    place = {own: i for i, own in enumerate(names)}
    found = [place.get(trained.name_of(i) or "") for i in (trained.label, *trained.columns)]
    label = found[0] if label is None else label
    if label is None and labelled:
        raise ValueError(
            f"{name} has other columns than the model was trained on; set --label-column"
        )
    # A template that reads past the first missing column is refused later.
    known = [i for i in itertools.takewhile(lambda i: i is not None, found[1:]) if i is not None]
    return label, columns or known


def _ids_as_trained(width: int, labelled: bool, trained: Reading) -> int | None:
    if trained.sentence is not None and width == trained.width - 1 and not labelled:
        return trained.sentence - (trained.sentence > (trained.label or 0))
    return trained.sentence if width >= trained.width else None


def _as_trained(
    name: str,
    width: int,
    label: int | None,
    columns: list[int] | None,
    labelled: bool,
    trained: Reading,
) -> tuple[int | None, list[int] | None]:
    """Fill in what the flags left open, where the training file settles it."""
    known, was = list(trained.columns), trained.label or 0
    differs = f"{name} has {width} column(s), and the model was trained on {trained.width}"
    if width == trained.width:
        label = was if label is None else label
        return label, columns or (None if label in known else known)
    if width == trained.width - 1 and not labelled and label is None:  # all but the labels
        return None, columns or [i - (i > was) for i in known]
    if labelled and label is None and width > trained.width:
        raise ValueError(f"{differs}; say which holds the true labels with --label-column")
    if columns is None and width == 1 and not labelled:  # bare tokens
        return label, [0]
    if columns is None and known != list(range(len(known))):
        raise ValueError(f"{differs}; say which it should see with --columns")
    return label, columns
