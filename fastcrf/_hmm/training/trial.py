"""The default start: the best of several styles, each tried briefly on a bounded part of the data.

No one style suits all data. States may persist, take turns or be rare, and a few steps of EM tell
which at a small part of a fit's cost. After each round the worse half of the starts is dropped.
"""

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.errors import InfeasibleError
from fastcrf._core.types import Floats
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.model import Model
from fastcrf._hmm.training.baum_welch import BaumWelch, Field
from fastcrf._hmm.training.starts import rare_rows

_ROUNDS = 7, 13, 25  # updates: a first one, and whole cycles of SQUAREM
_MOST_ROWS = 1 << 15
_MOST_WORK = 10_000_000  # multiply-adds in a pass
_FEWEST_A_PARAMETER = 10  # rows; with fewer, an excerpt would choose by chance
_ENOUGH_A_PARAMETER = 2000  # rows, which show even a state that holds a hundredth of them
_RUN = 256  # neighbouring positions that stay together in an excerpt
_BLEND = 0.01


def excerpt_of(model: Model, data: Data) -> Data | None:
    """Return the data on which to try starts: all of it, or evenly spread runs; or else None."""
    n, size = len(data), len(model.theta)
    most = min(_MOST_ROWS, _MOST_WORK // model.work, _ENOUGH_A_PARAMETER * size)
    if _FEWEST_A_PARAMETER * size > most:
        return None
    if n <= most:
        return data
    run = min(_RUN, most)
    firsts = np.linspace(0, n - run, most // run).astype(np.int64)
    rows = (firsts[:, None] + np.arange(run)).ravel()
    if any(len(rare_rows(block, rows)) for block in data.blocks):  # all that happens is elsewhere
        return None
    sequences = np.searchsorted(data.offsets, rows, side="right") - 1
    is_first = (np.diff(sequences, prepend=-1) > 0) | (np.arange(len(rows)) % run == 0)
    begins = np.flatnonzero(is_first)
    weights = None if data.weights is None else data.weights[sequences[begins]]
    return data.take(rows, offsets_of(np.diff(begins, append=len(rows))), weights)


def best_start(em: BaumWelch, starts: Floats, excerpt: Data, keeps_progress: bool) -> Floats:
    """Return the most promising start or, if the fit `keeps_progress`, what it has reached."""
    is_whole = len(excerpt) == em.size.positions
    try:
        start, reached = _race(em if is_whole else em.with_data(excerpt), starts)
    except InfeasibleError:  # an excerpt need not begin as a sequence must
        return starts[0]
    if not keeps_progress:
        return start
    for name, slot in () if is_whole else em.problem.model.slots.items():
        if slot.is_distribution:  # what the excerpt lacked must stay possible
            share = 1 if name == "startprob" else _BLEND
            reached[slot.span] += share * (start[slot.span] - reached[slot.span])
    return reached


def _race(em: BaumWelch, starts: Floats) -> tuple[Floats, Floats]:
    """Return the winning start, and what it has reached."""
    model, n = em.problem.model, len(starts)
    field = Field(starts.copy(), np.zeros(n), np.zeros((n, model.k)), np.zeros(n, np.uint8))
    for theta in field.thetas if model.transitions.derived else ():
        model.transitions.complete(model.slots, theta)
    living = list(range(n))
    for updates in _ROUNDS:
        if np.count_nonzero(field.is_done) < n:
            em.improve(field, updates)
            merits = em.merits(*field[:3]).tolist()
        living.sort(key=lambda i: (-merits[i], i))
        for i in living[(len(living) + 1) // 2 :]:
            field.is_done[i] = True
            living.remove(i)
    return starts[living[0]], field.thetas[living[0]]
