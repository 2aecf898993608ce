"""Refuse a file whose columns are probably not what the command would take them for.

Each refusal names a flag, and giving that flag settles the matter. `columns` are those of the
file's first rows.
"""

import argparse
import re
from typing import Any

from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.plain_text import Expected, most
from fastcrf._formats.comments import are_span_tags
from fastcrf._formats.header import is_id
from fastcrf._formats.lines import Row

_FEW_LABELS = 50
_WORDS_PER_ROW = 0.15  # so many rows of running text have at least this share of distinct words
_LARGE_TAG_SET = 100
_TAGS_PER_ROW = 0.25  # the richest tag sets gain fewer new tags than this, and lemmas gain more
_SPAN_TAG = re.compile(r"[BIESMLU]([-_].+)?|.+-[BIESMLU]")


def require_few_labels(file: CorpusFile, columns: list[Row]) -> None:
    label, n_rows = file.reading.label or 0, len(columns[0])
    first, labels, tokens = (set(columns[i]) for i in (0, label, file.reading.columns[0]))
    limit = max(_FEW_LABELS, _WORDS_PER_ROW * n_rows, 4 * len(tokens))
    limit = min(limit, _LARGE_TAG_SET + _TAGS_PER_ROW * n_rows)
    if not are_span_tags(labels) and len(labels) > (len(first) if are_span_tags(first) else limit):
        raise ValueError(
            f"column {label} of {file.name} has {len(labels):,} distinct values in {n_rows:,} "
            "rows, too many to be labels; name the labels' column, as in --label-column 0, or "
            f"if it is this one, use --label-column {label}"
        )


def require_words(file: CorpusFile, columns: list[Row], reads: tuple[int, ...]) -> None:
    """`reads` are the places, among the input columns, that the template reads."""
    first, *others = inputs = file.reading.columns
    tokens, labels = columns[first], columns[file.reading.label or 0]
    if (ids := file.reading.sentence) in [inputs[i] for i in reads if i < len(inputs)]:
        cause = f"the template reads column {ids} of {file.name}, which holds sentence ids"
        raise ValueError(f"{cause}; to count the others, use --sentence-column {ids} or --columns")
    has_words = any(not all(map(is_id, columns[i])) for i in others)
    are_ids = len(tokens) > 3 and has_words and all(map(is_id, filter(None, tokens)))
    if reads == (0,) and (are_ids or not most(map(bool, tokens))):
        raise ValueError(
            f"column {first} of {file.name} holds ids or nothing, and not tokens; name the "
            "tokens' column with --columns, and any sentence ids with --sentence-column"
        )
    has_header = file.table is not None and file.table.header is not None
    are_long = [
        most(re.search(r" |^\[.*\]$", x) is not None for x in own) for own in (tokens, labels)
    ]
    if reads == (0,) and are_long[0] and (has_header or are_long[1]):
        raise ValueError(
            f"each row of {file.name} seems to hold a whole sentence; put a token on each row, or "
            f"save it as JSON Lines, or if these are tokens, use --columns {first}"
        )


def require_no_better_labels(file: CorpusFile, columns: list[Row], labels: set[Any]) -> None:
    """`labels` are those of the whole file, as a long one may begin with no span at all."""
    label = file.reading.label
    for i, values in enumerate(() if any(map(_SPAN_TAG.fullmatch, labels)) else map(set, columns)):
        tags = values - {"O", "_", "-"}  # a part of speech such as B or S alone is no span tag
        have_kinds = any(x[:2] in ("B-", "I-") for x in tags) and all(
            map(_SPAN_TAG.fullmatch, tags)
        )
        if i != label and (have_kinds or are_span_tags(values) or values == {"B", "I", "O"}):
            raise ValueError(
                f"column {i} of {file.name} holds span tags, and column {label} has none; "
                f"say which to learn, with --label-column {i} or --label-column {label}"
            )


def require_several_labels(file: CorpusFile, labels: set[Any], flags: argparse.Namespace) -> None:
    may_be_alone = file.reading.format in ("crfsuite", "tagged")
    if (
        len(labels) == 1
        and not may_be_alone
        and (flags.label_column is None or file.reading.has_pairs)
    ):
        raise ValueError(
            f"every label in {file.name} is {next(iter(labels))!r:.40}, so there is nothing to "
            "learn; if the labels are in another column or key, name it with --label-column"
        )


def require_true_labels(
    file: CorpusFile, columns: list[Row], expected: Expected, is_flawless: bool
) -> None:
    """Refuse to score a file if a column that the model does not read holds its labels too."""
    reading = file.reading
    is_as_trained = expected.trained is not None and expected.trained.width == reading.width
    used = reading.label, reading.sentence, *reading.columns[: expected.n_columns]
    for i, column in enumerate(columns if is_flawless or not is_as_trained else ()):
        # A column of nothing but O is often mere padding.
        is_telling = len(set(column)) > 1 or (is_flawless and not is_as_trained)
        if i not in used and is_telling and most(cell in expected.classes for cell in column):
            raise ValueError(
                f"columns {i} and {reading.label} of {file.name} both hold the model's labels, "
                "as tag's output does; name the true ones with --label-column"
            )
