"""Which columns of a file are the model's input, and which is the label."""

from __future__ import annotations

import argparse
import re
import warnings
from dataclasses import astuple, dataclass, replace
from typing import Any

from fastcrf._formats.columns import CONLLU_COLUMNS

# Where CoNLL-U's _ is a value, not a gap.
_MAY_BE_NONE = [CONLLU_COLUMNS.index(name) for name in ("feats", "deps", "misc")]
_SAVED_KEYS = ("format", "width", "label", "columns", "unknown")


@dataclass(frozen=True)
class Reading:
    """How a file is read. A model keeps that of its training file."""

    format: str
    width: int = 1
    label: int | None = None
    columns: tuple[int, ...] = (0,)
    unknown: str | None = None

    def to_saved(self) -> dict[str, Any]:
        return dict(zip(_SAVED_KEYS, astuple(self), strict=True))

    @staticmethod
    def saved(fields: Any) -> Reading | None:
        if fields is None:
            return None
        try:
            reading = Reading(*(fields[key] for key in _SAVED_KEYS))
            reading = replace(reading, columns=tuple(reading.columns))
            numbers = reading.width, reading.label, *reading.columns
            if all(type(n) is int and 0 <= n <= reading.width for n in numbers):
                return reading
        except (KeyError, TypeError):
            pass
        raise ValueError("the model's note of its columns is damaged")


def column_number(text: str, name: str, shape: Reading) -> int:
    if shape.format == "conllu" and text.lower() in CONLLU_COLUMNS:
        return CONLLU_COLUMNS.index(text.lower())
    if re.fullmatch("-?[0-9]{1,9}", text) and -shape.width <= int(text) < shape.width:
        return int(text) % shape.width
    raise ValueError(f"{name} has columns 0 to {shape.width - 1}, not {text!r}")


def choose(
    name: str,
    shape: Reading,
    options: argparse.Namespace,
    labelled: bool,
    trained: Reading | None,
    grouping: int | None,
) -> Reading:
    """By the flags, or else as in training, or else by the format's custom."""
    conllu, width = shape.format == "conllu", shape.width
    label, columns = None, None
    if options.label_column is not None:
        label = column_number(options.label_column, name, shape)
    if options.columns is not None:
        columns = [column_number(text, name, shape) for text in options.columns.split(",")]
    if trained is not None and trained.format == shape.format:
        compared = trained.width if conllu else width
        label, columns = _as_trained(name, compared, label, columns, labelled, trained)
    if label is None and (conllu or (labelled and width > 1)):
        label = CONLLU_COLUMNS.index("upos") if conllu else width - 1
    if columns is None:
        columns = [i for i in range(conllu, width) if i not in (label, grouping)]
    if not columns or max(*columns, label or 0) >= width or (labelled and label is None):
        raise ValueError(f"{name} has too few columns for tokens and labels")
    if labelled and label in columns:
        raise ValueError(f"column {label} is both the label and an input; set --columns")
    unknown = shape.unknown
    if unknown is None and conllu and label not in _MAY_BE_NONE:
        unknown = "_"
    return Reading(shape.format, width, label, tuple(columns), unknown)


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
    if columns is None and known != list(range(len(known))):
        raise ValueError(f"{differs}; say which it should see with --columns")
    if columns is None and not labelled and width > trained.width:
        warnings.warn(f"{differs}; if each line is a sentence, use --format text", stacklevel=1)
    return label, columns
