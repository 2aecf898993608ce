"""Forbidden transitions: (k + 1, k + 1) flags, in which index k is the start or the end."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fastcrf._chain import Chain
from fastcrf._features.corpus import Corpus, Marks
from fastcrf._features.schemes import SCHEMES, Scheme
from fastcrf._limits import BadPlace, require_memory
from fastcrf._types import Bools, Ints

_ONLY_NAMED = "The model has only the labels that y names"


def check_option(option: Any) -> Any:
    """None, a scheme's name, or a list of pairs."""
    if option is None or (isinstance(option, str) and option in SCHEMES):
        return option
    if isinstance(option, Collection) and not isinstance(option, str | bytes | Mapping):
        pairs = list(option)
        if all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            return pairs
    raise ValueError(
        f"constraints must be one of {tuple(SCHEMES)} or a set of the allowed (previous, next) "
        f"pairs, not {option!r:.60}"
    )


def forbidden_by(option: Any, classes: list[Any]) -> Bools | None:
    """Pairs with a label that training did not meet are passed over, as a fold may lack one."""
    if option is None:
        return None
    require_memory(16 * len(classes) ** 2, f"constraints on {len(classes):,} labels", "use fewer")
    if isinstance(option, str):
        remedy = "name the scheme that the labels follow, or list the allowed pairs"
        return Scheme.of(classes, option, remedy).forbidden()
    k = len(classes)
    index = {label: i for i, label in enumerate([*classes, None])}
    forbidden = np.ones((k + 1, k + 1), bool)
    forbidden[k] = any(previous is None for previous, _ in option)
    forbidden[:, k] = any(following is None for _, following in option)
    try:
        for previous, following in option:
            if previous in index and following in index:
                forbidden[index[previous], index[following]] = False
    except TypeError:
        raise ValueError("constraints must hold pairs of labels, or of a label and None") from None
    return forbidden


def neighbours(corpus: Corpus, gold: Ints, k: int) -> tuple[Ints, Bools]:
    """The label before each position, k at a first one; and whether the position is a last one."""
    previous, is_last = np.roll(gold, 1), np.zeros(len(gold), bool)
    filled = np.diff(corpus.offsets) > 0
    previous[corpus.offsets[:-1][filled]], is_last[corpus.offsets[1:][filled] - 1] = k, True
    return previous, is_last


def steps(corpus: Corpus, gold: Ints, forbidden: Bools) -> Marks:
    """What each step of an MEMM may choose, given the gold label before it."""
    k = len(forbidden) - 1
    previous, is_last = neighbours(corpus, gold, k)
    onward = ~forbidden[:, :k]
    codes = ~(previous + (k + 1) * is_last).astype(np.int32)
    return Marks(codes, np.concatenate([onward, onward & ~forbidden[:k, k]]))


def require_legal(
    corpus: Corpus, marks: Marks, classes: list[Any], forbidden: Bools, option: Any
) -> None:
    k, gold = len(classes), marks.codes
    previous, is_last = neighbours(corpus, gold, k)
    known = np.maximum(gold, 0)
    bad_step = (gold >= 0) & (previous >= 0) & forbidden[np.maximum(previous, 0), known]
    bad_end = (gold >= 0) & is_last & forbidden[known, k]
    remedy = "correct the labels, or allow that in constraints"
    if isinstance(option, str):
        remedy = (
            f"convert the labels to {option}, where each span opens with B, or drop constraints"
        )
    if (bad := bad_step | bad_end).any():
        row = int(bad.argmax())
        what = "end a sequence"
        if bad_step[row]:
            what = "come first" if previous[row] == k else f"follow {classes[previous[row]]!r}"
        cause = f"the constraints do not let {classes[gold[row]]!r} {what}"
        raise BadPlace(*corpus.place(row), f"{cause}; {remedy}")
    if marks.is_partial:
        logs = np.where(forbidden, -np.inf, 0)
        scores = np.where(marks.flags(), np.float32(0), np.float32(-np.inf))
        chain = Chain(scores, logs[:k, :k], logs[k, :k], logs[:k, k], np.diff(corpus.offsets))
        if (dead := chain.log_partition() == -np.inf).any():
            s = int(dead.argmax())
            error = chain._infeasible(s, corpus.numbers[s])
            raise ValueError(f"under the constraints, {error}; {remedy}. {_ONLY_NAMED}")
