"""Refuse a file whose columns are probably not what the command would take them for.

Each refusal names a flag, and giving that flag settles the matter.
"""

import argparse
import re
from collections.abc import Iterable
from typing import Any

from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.ids import is_id
from fastcrf._core.files import name_of
from fastcrf._formats.cells import Row
from fastcrf._formats.comments import are_span_tags

_ENOUGH_ROWS = 2000
_FEW_LABELS = 50
_WORDS_PER_ROW = 0.15  # so many rows of running text have at least this share of distinct words
_LARGE_TAG_SET = 100
_TAGS_PER_ROW = 0.25  # the richest tag sets gain fewer new tags than this, and lemmas gain more
_FEW_ROWS = 20

_SPAN_TAG = re.compile(r"[BIESMLU]([-_].+)?|.+-[BIESMLU]")
_OUTSIDE = {"O", "_", "-"}


def _most(answers: Iterable[bool]) -> bool:
    answers = list(answers)
    return 2 * sum(answers) > len(answers)


def _marks_spans(values: set[str]) -> bool:
    """Tell whether a column holds span tags, as a part of speech such as B or S alone does not."""
    tags = values - _OUTSIDE
    are_bare = values == {"B", "I", "O"}
    have_kinds = any(tag[:2] in ("B-", "I-") for tag in tags)
    return are_bare or are_span_tags(values) or (have_kinds and all(map(_SPAN_TAG.fullmatch, tags)))


class TrainingCheck:
    """Watches a training file, and refuses it before a model of the wrong column fills memory."""

    def __init__(self, file: CorpusFile, options: argparse.Namespace, reads: Iterable[int]) -> None:
        """`reads` are the places, among the input columns, that the template reads."""
        self._file, self._name, self._options = file, name_of(file.source), options
        self._reading = reading = file.reading
        self._read = [reading.columns[i] for i in reads if i < len(reading.columns)]
        self._is_table = reading.format == "columns"
        self._rows: list[Row] = []
        self._lacks_key = reading.has_pairs
        self.labels: set[Any] = set()

    def observe(self, rows: list[Row], labels: list[Any]) -> None:
        self.labels.update(labels)
        if self._lacks_key:
            at, mark = self._reading.label or 0, f"|{self._reading.key}="
            self._lacks_key = not any(mark in f"|{row[at]}" for row in rows)
        if self._is_table and len(self._rows) < _ENOUGH_ROWS:
            self._rows += rows[: _ENOUGH_ROWS - len(self._rows)]
            if len(self._rows) == _ENOUGH_ROWS:
                self._check_first_rows()

    def conclude(self) -> None:
        if self._lacks_key:
            raise ValueError(f"no token of {self._name} has {self._reading.key}= in that column")
        if 0 < len(self._rows) < _ENOUGH_ROWS:
            self._check_first_rows()
        self.labels.discard(None)
        if self._rows and self._options.label_column is None:
            self._require_no_better_labels()

    def _check_first_rows(self) -> None:
        columns = list(zip(*self._rows, strict=True))
        if self._options.label_column is None:
            self._require_few_labels([set(column) for column in columns])
        if self._options.columns is None:
            self._require_words(columns)

    def _require_few_labels(self, columns: list[set[str]]) -> None:
        label, n_rows = self._reading.label or 0, len(self._rows)
        labels, tokens = columns[label], columns[self._reading.columns[0]]
        if are_span_tags(labels):
            return
        most = max(_FEW_LABELS, _WORDS_PER_ROW * n_rows, 4 * len(tokens))
        most = min(most, _LARGE_TAG_SET + _TAGS_PER_ROW * n_rows)
        if len(labels) > (len(columns[0]) if are_span_tags(columns[0]) else most):
            raise ValueError(
                f"column {label} of {self._name} has {len(labels):,} distinct values in {n_rows:,} "
                "rows, too many to be labels; name the labels' column, as in --label-column 0, or "
                f"if it is this one, use --label-column {label}"
            )

    def _require_words(self, columns: list[Row]) -> None:
        reading, table = self._reading, self._file.table
        tokens, labels = columns[reading.columns[0]], columns[reading.label or 0]
        if reading.sentence in self._read:
            raise ValueError(
                f"the template reads column {reading.sentence} of {self._name}, which holds "
                f"sentence ids; to count its columns without them, use --sentence-column "
                f"{reading.sentence}, or list them with --columns"
            )
        if self._read != [reading.columns[0]]:
            return
        if not any(tokens):
            raise ValueError(f"column {reading.columns[0]} of {self._name} has no token in any row")
        has_words = any(not all(map(is_id, columns[i])) for i in reading.columns[1:])
        if len(tokens) > 3 and has_words and all(map(is_id, filter(None, tokens))):
            raise ValueError(
                f"column {reading.columns[0]} of {self._name} looks like ids, and not tokens; name "
                "the tokens' column with --columns, and any sentence ids with --sentence-column"
            )
        has_header = table is not None and table.headers.first is not None
        if _most(" " in x for x in tokens) and (has_header or _most(" " in x for x in labels)):
            raise ValueError(
                f"each row of {self._name} seems to hold a whole sentence; put a token on each "
                f"row, or if these are tokens, use --columns {reading.columns[0]}"
            )

    def _require_no_better_labels(self) -> None:
        """This waits for the last row, as a long file may begin with no span at all."""
        label = self._reading.label
        if any(map(_SPAN_TAG.fullmatch, self.labels)):
            return
        for i, column in enumerate(zip(*self._rows, strict=True)):
            if i != label and _marks_spans(set(column)):
                raise ValueError(
                    f"column {i} of {self._name} holds span tags, and column {label} has none; "
                    f"say which to learn, with --label-column {i} or --label-column {label}"
                )
        if self.labels == {"_"}:
            require_several_labels(self._name, self.labels, self._options)


def require_several_labels(name: str, labels: set[Any], options: argparse.Namespace) -> None:
    if len(labels) == 1 and options.label_column is None:
        raise ValueError(
            f"every label in {name} is {next(iter(labels))!r:.40}, so there is nothing to learn; "
            "if the labels are in another column, name it with --label-column"
        )


class LabelColumnCheck:
    """Watches a file that is scored. In `tag`'s output, the last column is not the true labels."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._is_flawless = True

    def observe(self, rows: list[Row], is_right: bool) -> None:
        self._rows += rows[: _ENOUGH_ROWS - len(self._rows)]
        self._is_flawless &= is_right

    def conclude(self, file: CorpusFile, classes: set[str], n_columns: int) -> None:
        """Refuse it if a column that the model does not read holds the model's labels too."""
        if file.is_as_trained and not self._is_flawless:
            return
        label = file.reading.label
        for i, column in enumerate(zip(*self._rows, strict=True)):
            is_free = i not in (label, file.reading.sentence, *file.reading.columns[:n_columns])
            # A column of nothing but O is often mere padding.
            is_telling = len(set(column)) > 1 or (self._is_flawless and not file.is_as_trained)
            if is_free and is_telling and _most(cell in classes for cell in column):
                raise ValueError(
                    f"columns {i} and {label} of {name_of(file.source)} both hold the model's "
                    "labels, as tag's output does; name the true ones with --label-column"
                )


def require_a_token_on_each_line(file: CorpusFile, classes: set[str], characters: bool) -> None:
    """Refuse plain text that looks like a table, as lines with equally many words do."""
    table, reading = file.table, file.reading
    if table is None or not table.sample or table.separator == "\t" or table.headers.first:
        return
    rows = table.sample
    if table.width == 1:
        may_be_text = characters and _most(len(token) > 2 for (token,) in rows)
    else:
        has_spaces = table.separator == " " or _most(" " in "".join(row) for row in rows)
        has_sentences = len(rows) >= _FEW_ROWS and 1 < table.n_blocks <= len(rows) / 2
        may_be_text = has_spaces and not (has_sentences or _has_annotation(rows, reading, classes))
    if may_be_text:
        raise ValueError(
            f"each line of {name_of(file.source)} may be a sentence, or one token; say which with "
            "--format text or --format columns"
        )


def _has_annotation(rows: list[Row], reading: Reading, classes: set[str]) -> bool:
    """Tell whether some rows have ids or tags beside their tokens, and not just more words."""
    columns, token = list(zip(*rows, strict=True)), reading.columns[0]
    if token > 0 and all(map(is_id, filter(None, columns[0]))):
        return True
    if reading.label is not None and len(rows) > 1 and len(set(columns[reading.label])) == 1:
        return True  # a placeholder, where the training file had its labels
    others = [column for i, column in enumerate(columns) if i != token]
    tags = others[-1] if reading.label is None else columns[reading.label]
    tags = tuple(tag for tag in tags if re.search(r"\w", tag))  # punctuation also ends sentences
    if _most(tag in classes or tag == "_" for tag in tags):
        return True
    return _most(map(str.isupper, tags)) and not all(map(str.isupper, columns[token]))
