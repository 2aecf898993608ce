"""Find the columns before a table's words that only number its sentences or its tokens."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from fastcrf._formats.columns import Table

_COUNT = re.compile("[0-9]{1,9}")
_DIGIT = re.compile("[0-9]")
_NEW_WORDS = 0.75  # at least this share of words differ from the one before


class Layout(NamedTuple):
    """What a table's header or first rows show of its columns. Flags overrule it."""

    token: int = 0
    label: int | None = None
    sentence: int | None = None


def is_id(cell: str) -> bool:
    return _DIGIT.search(cell) is not None


def _runs(column: Sequence[str]) -> list[str]:
    """List the value of each run of equal cells. An id may be on only the first row of its run."""
    return [value for value, _ in itertools.groupby(filter(None, column))]


def _counts_tokens(column: Sequence[str]) -> bool:
    if len(column) < 2 or not all(map(_COUNT.fullmatch, column)):
        return False
    numbers = list(map(int, column))
    steps = [b == a + 1 for a, b in itertools.pairwise(numbers) if b != numbers[0]]
    return numbers[0] <= 1 and bool(steps) and all(steps)


def _holds_ids(column: Sequence[str]) -> bool:
    """Ids have digits, and come in runs, each with a new value."""
    runs = _runs(column)
    return 0 < len(set(runs)) == len(runs) < len(column) and all(map(is_id, runs))


def may_hold_ids(table: Table, at: int) -> bool:
    column = [row[at] for row in table.sample]
    runs = _runs(column)
    return len(runs) <= _NEW_WORDS * len(column) or all(map(is_id, runs))


def layout_of(table: Table, labelled: bool) -> Layout:
    token, label, sentence = table.headers.roles
    columns = list(zip(*table.sample, strict=True))
    n_leading, ids, counter = 0, None, None
    for i, column in enumerate(columns[: table.width - 1 - labelled if token is None else token]):
        if _holds_ids(column):
            ids = i
        elif _counts_tokens(column):
            counter = i
        else:
            break
        n_leading += 1
    if token is None:
        token = n_leading
        if ids is not None and len(_runs(columns[token])) <= _NEW_WORDS * len(table.sample):
            token, ids = int(counter == 0), None  # no words follow, so those may be measurements
    # Where blank rows cut finer than the ids do, the ids are those of documents.
    if sentence is None and ids is not None and len(_runs(columns[ids])) >= table.n_blocks:
        sentence = ids
    return Layout(token, label, sentence)
