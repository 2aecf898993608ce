"""Constraints forbid transitions. They are (k + 1, k + 1) flags; index k is the start or end."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import locate
from fastcrf._core.errors import BadPlace, InfeasibleError
from fastcrf._core.limits import require_memory
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.schemes import SCHEMES, Scheme, spelling_of


def check_option(option: Any) -> Any:
    """Check the option `constraints`, and return None, a scheme's name or a list of pairs."""
    if option is None or (isinstance(option, str) and option in SCHEMES):
        return option
    if isinstance(option, Collection) and not isinstance(option, str | bytes | Mapping):
        pairs = list(option)
        if all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            return pairs
    raise ValueError(
        f"constraints must be one of {SCHEMES} or a set of the allowed (previous, next) "
        f"pairs, not {option!r:.60}"
    )


def forbidden_by(option: Any, classes: list[Any]) -> Bools | None:
    """Flag the transitions that the constraints forbid.

    A pair with a label that training did not meet is ignored, since a fold may lack that label.
    """
    if option is None:
        return None
    require_memory(16 * len(classes) ** 2, f"constraints on {len(classes):,} labels", "use fewer")
    if isinstance(option, str):
        remedy = "name the scheme that the labels follow, or list the allowed pairs"
        return Scheme.of(classes, option, remedy, **spelling_of(classes)).forbidden()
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


def as_logs(forbidden: Bools) -> tuple[Floats, Floats, Floats]:
    """Make transition, start and end scores that are -inf where forbidden, and 0 elsewhere."""
    logs = np.where(forbidden, -np.inf, 0)
    return logs[:-1, :-1].copy(), logs[-1, :-1].copy(), logs[:-1, -1].copy()


def neighbours(offsets: Ints, gold: Ints, k: int) -> tuple[Ints, Bools]:
    """Find the label before each position, or k at a first one, and flag the last positions."""
    filled = np.diff(offsets) > 0
    previous = np.roll(gold, 1)
    previous[offsets[:-1][filled]] = k
    is_last = np.zeros(len(gold), bool)
    is_last[offsets[1:][filled] - 1] = True
    return previous, is_last


def choices_after(offsets: Ints, gold: Ints, forbidden: Bools) -> AllowedLabels:
    """Find the labels that each step of an MEMM may choose, given the gold label before it."""
    k = len(forbidden) - 1
    previous, is_last = neighbours(offsets, gold, k)
    onward = ~forbidden[:, :k]
    codes = ~(previous + (k + 1) * is_last).astype(np.int32)
    return AllowedLabels(codes, np.concatenate([onward, onward & ~forbidden[:k, k]]))


def require_legal(
    labels: AllowedLabels, offsets: Ints, numbers: Sequence[int], classes: list[Any], option: Any
) -> None:
    """Refuse training labels that break the constraints. `numbers` name their sequences."""
    if (forbidden := forbidden_by(option, classes)) is None:
        return
    k, gold = len(classes), labels.codes
    previous, is_last = neighbours(offsets, gold, k)
    known = np.maximum(gold, 0)
    bad_step = (gold >= 0) & (previous >= 0) & forbidden[np.maximum(previous, 0), known]
    bad_end = (gold >= 0) & is_last & forbidden[known, k]
    remedy = "correct the labels, or allow that in constraints"
    if isinstance(option, str):
        remedy = (
            f"convert the labels to {option}, name the scheme that they follow, or drop constraints"
        )
    if (bad := bad_step | bad_end).any():
        row = int(bad.argmax())
        what = "end a sequence"
        if bad_step[row]:
            what = "come first" if previous[row] == k else f"follow {classes[previous[row]]!r}"
        cause = f"the constraints do not let {classes[gold[row]]!r} {what}"
        s, position = locate(offsets, row)
        raise BadPlace(numbers[s], position, f"{cause}; {remedy}")
    if labels.is_partial:
        scores = np.where(labels.flags(), np.float32(0), np.float32(-np.inf))
        table, start, end = (logs.astype(np.float32) for logs in as_logs(forbidden))
        potentials = Potentials(scores, table, start, end, offsets, n_jobs=None)
        try:
            potentials.require_paths(potentials.log_partition() == -np.inf, numbers)
        except InfeasibleError as error:
            note = "The model has only the labels that y names"
            raise ValueError(f"under the constraints, {error}; {remedy}. {note}") from None
