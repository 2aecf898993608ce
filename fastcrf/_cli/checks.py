"""Refuse a file whose columns are probably not what the command would take them for.

Each refusal names a flag, and giving that flag settles the matter. `file.sample` has the columns
of a table's first rows.
"""

import re
from typing import Any

from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.plain_text import Expected
from fastcrf._formats.comments import are_span_tags
from fastcrf._formats.header import LABEL_NAMES, is_id
from fastcrf._formats.lines import most

_FEW_LABELS = 50
_WORDS_PER_ROW = 0.15  # so many rows of running text have at least this share of distinct words
_LARGE_TAG_SET = 100
_TAGS_PER_ROW = 0.25  # the richest tag sets gain fewer new tags than this, and lemmas gain more
_SPAN_TAG = re.compile(r"[BIESMLU]([-_].+)?|.+-[BIESMLU]")
_CHUNKS = {"NP", "VP", "PP"}


def require_few_labels(file: CorpusFile) -> None:
    label, n_rows = file.reading.label or 0, len(file.sample[0])
    labels, tokens = set(file.sample[label]), set(file.sample[file.reading.columns[0]])
    limit = max(_FEW_LABELS, _WORDS_PER_ROW * n_rows, 4 * len(tokens))
    limit = min(limit, _LARGE_TAG_SET + _TAGS_PER_ROW * n_rows)
    if not are_span_tags(labels) and len(labels) > limit:
        raise ValueError(
            f"column {label} of {file.name} has {len(labels):,} distinct values in {n_rows:,} "
            "rows, too many to be labels; name the labels' column, as in --label-column 0, or "
            f"if it is this one, use --label-column {label}"
        )


def require_words(file: CorpusFile, reads: tuple[int, ...]) -> None:
    """`reads` are the places, among the input columns, that the template reads."""
    first, *others = inputs = file.reading.columns
    tokens, labels = file.sample[first], file.sample[file.reading.label or 0]
    if (ids := file.reading.sentence) in [inputs[i] for i in reads if i < len(inputs)]:
        cause = f"the template reads column {ids} of {file.name}, which holds sentence ids"
        raise ValueError(f"{cause}; to count the others, use --sentence-column {ids} or --columns")
    has_words = any(not all(map(is_id, file.sample[i])) for i in others)
    are_ids = len(tokens) > 3 and has_words and all(map(is_id, filter(None, tokens)))
    if reads == (0,) and (are_ids or not most(map(bool, tokens))):
        raise ValueError(
            f"column {first} of {file.name} holds ids or nothing, and not tokens; name the "
            "tokens' column with --columns, and any sentence ids with --sentence-column"
        )
    are_long = [most(" " in x or x[:1] + x[-1:] == "[]" for x in own) for own in (tokens, labels)]
    if reads == (0,) and are_long[0] and (file.header or are_long[1]):
        raise ValueError(
            f"each row of {file.name} seems to hold a whole sentence; put a token on each row, or "
            f"save it as JSON Lines, or if these are tokens, use --columns {first}"
        )


def require_no_other_labels(file: CorpusFile, labels: set[Any]) -> None:
    """Refuse span tags in another column, unless they are chunks or a header names the labels.

    `labels` are those of the whole file, as a long one may begin with no span at all.
    """
    label, has_tags = file.reading.label, any(map(_SPAN_TAG.fullmatch, labels))
    if has_tags and sum(name.lower() in LABEL_NAMES for name in file.header) == 1:
        return
    for i, values in enumerate(map(set, file.sample)):
        tags = values - {"O", "_", "-"}  # a part of speech such as B or S alone is no span tag
        kinds = {tag[2:] for tag in tags if tag[:2] in ("B-", "I-")}
        is_rival = bool(kinds) and all(map(_SPAN_TAG.fullmatch, tags))
        if has_tags:
            is_rival &= kinds.isdisjoint(_CHUNKS)
        else:
            is_rival |= are_span_tags(values) or values == {"B", "I", "O"}
        if i != label and is_rival:
            raise ValueError(
                f"column {i} of {file.name} holds span tags, and column {label} "
                f"{'does too' if has_tags else 'has none'}; say which to learn, with "
                f"--label-column {i} or --label-column {label}"
            )


def require_several_labels(file: CorpusFile, labels: set[Any]) -> None:
    is_named = file.input.options.key is not None and not file.reading.has_pairs
    if len(labels) == 1 and not is_named and file.reading.format not in ("crfsuite", "tagged"):
        raise ValueError(
            f"every label in {file.name} is {next(iter(labels))!r:.40}, so there is nothing to "
            "learn; if the labels are in another column or key, name it with --label-column"
        )


def require_true_labels(file: CorpusFile, expected: Expected, is_flawless: bool) -> None:
    """Refuse to score what `tag` wrote: its records, or a second column of the model's labels."""
    if is_flawless and file.input.is_predicted:
        raise ValueError(
            f"the labels of {file.name} are this model's own, as tag wrote them; score it on true "
            'ones, or if somebody has checked these, remove "probability" or the rows in "tokens"'
        )
    reading = file.reading
    is_as_trained = expected.trained is not None and expected.trained.width == reading.width
    if file.input.options.key is not None or (is_as_trained and not is_flawless):
        return
    used = reading.label, reading.sentence, *reading.columns[: expected.n_columns]
    for i, column in enumerate(file.sample):
        # A column of nothing but O is often mere padding.
        is_telling = len(set(column)) > 1 or (is_flawless and not is_as_trained)
        if i not in used and is_telling and most(cell in expected.classes for cell in column):
            raise ValueError(
                f"columns {i} and {reading.label} of {file.name} both hold the model's labels, "
                "as tag's output does; name the true ones with --label-column"
            )
