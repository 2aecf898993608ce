"""Warnings about results that are right, but probably not what the user meant."""

import numpy as np

from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import locate, offsets_of
from fastcrf._core.errors import warn
from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Observed
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.fitted import Fit

_WIDEST_ROW = 64  # a longer list is far more likely a sequence
_LONGEST_WORD = 64  # a longer string is far more likely a sequence of letters
_SEQUENCES, _POSITIONS = 8, 64  # the first few of each, in which a forced start is looked for
_AGAINST = np.log(50)  # the odds against the forced state at which it is worth a warning


def warn_of_rows(X: Sequences) -> None:
    """Numbers in many short lists of one length are likely rows, as hmmlearn takes them."""
    if not X.nested or not 1 < (size := int(X.offsets[1])) < min(len(X.parts), _WIDEST_ROW + 1):
        return
    if np.ndim(X.parts[0]) == 1 and (np.diff(X.offsets) == size).all():
        count = len(X.parts)
        warn(
            f"X is read as {count:,} sequences of {size} positions. For one sequence of {count:,} "
            f"rows with {size} columns, pass np.array(X); to keep this reading without the "
            f"warning, pass np.concatenate(X) with lengths=[{size}] * {count}"
        )


def warn_of_strings(X: Sequences) -> None:
    """Long strings in a flat list, alone or after their names as FASTA is read, are sequences."""

    def is_long(entry: object) -> bool:
        text = entry[-1] if isinstance(entry, tuple) and entry else entry
        return isinstance(text, str) and len(text) > _LONGEST_WORD

    if (
        X.single
        and isinstance(entries := X.parts[0], list)
        and entries
        and all(map(is_long, entries))
    ):
        warn(
            f"X is read as one sequence of {len(entries):,} symbols, since a string inside a list "
            'is one symbol. For sequences of letters, pass "".join(strings) with '
            "lengths=[len(s) for s in strings]"
        )


def warn_of_forced_start(fit: Fit, observed: Observed) -> None:
    """If the fit left one possible first state, and a sequence seems to begin in another."""
    if (forced := fit.forced_start) is None:
        return
    model, offsets = fit.model, observed.offsets[: _SEQUENCES + 1]
    sizes = np.minimum(np.diff(offsets), _POSITIONS)
    if not len(numbers := np.flatnonzero(sizes)):
        return
    heads = [model.scores(observed, offsets[s], offsets[s] + sizes[s]) for s in numbers]
    scores, bounds, flat = np.concatenate(heads), offsets_of(sizes[numbers]), np.zeros(model.k)
    beta = Potentials(scores, model.log_chain[1], flat, flat, bounds).messages(forward=False)[0]
    by_start = (scores + beta)[bounds[:-1]]
    if (against := by_start.max(axis=1) > by_start[:, forced] + _AGAINST).any():
        at = against.argmax()
        warn(
            f"sequence {numbers[at]} seems to begin in state "
            f"{model.classes[by_start[at].argmax()]!r}, but startprob_ forces state "
            f"{model.classes[forced]!r}, where all the training data began; fit with "
            "startprob_prior=2, or set startprob_ to stationary_distribution()"
        )


def warn_of_unseen_moves(fit: Fit, observed: Observed, totals: Floats) -> None:
    """If labels are impossible because they begin or move as those in training never did."""
    if observed.allowed is None or not fit.history or totals.min(initial=0) > -np.inf:
        return
    model, s = fit.model, int(totals.argmin())
    first, stop = observed.offsets[s : s + 2]
    states, names = observed.allowed.certain()[first:stop], model.classes
    if states[0] >= 0 and fit.learned_zeros("startprob")[states[0]]:
        at, cause = 0, f"no training sequence began in state {names[states[0]]!r}"
        prior = "startprob_prior"
    else:
        before, after = states[:-1], states[1:]
        unseen = (before >= 0) & (after >= 0) & fit.learned_zeros("transmat")[before, after]
        if not unseen.any():
            return
        at = int(unseen.argmax()) + 1
        cause = f"training never saw {names[states[at]]!r} follow {names[states[at - 1]]!r}"
        prior = "transmat_prior"
    place = "sequence {}, position {}".format(*locate(observed.offsets, first + at))
    warn(f"the labels are impossible at {place}: {cause}; fit with a {prior} above 1, such as 1.1")
