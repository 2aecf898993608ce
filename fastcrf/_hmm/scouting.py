"""The default start: the best of several kinds, each tried briefly on a bounded part of the data.

No one kind suits all data. States may persist, take turns or be rare, and a few steps of EM tell
which at a small part of a fit's cost. After each round the worse half of the starts is dropped.
"""

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.progress import Progress
from fastcrf._hmm.baum_welch import BaumWelch, Run
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.starts import is_constant
from fastcrf._labels.coding import Coded

_ROUNDS = 7, 13, 25  # updates: a first one, and whole cycles of SQUAREM
_MOST_ROWS = 1 << 15
_MOST_WORK = 10_000_000  # multiply-adds in a pass, which is then about a millisecond
_ROWS_A_PARAMETER = 10  # with fewer, an excerpt would choose by chance
_RUN = 256  # neighbouring positions that stay together in an excerpt
_BLEND = 0.01


def excerpt_of(observed: Observed, work: int, n_parameters: int) -> Observed | None:
    """The data to try starts on, at this work a position: all, evenly spread runs, or None."""
    n, most = int(observed.offsets[-1]), min(_MOST_ROWS, _MOST_WORK // work)
    if _ROWS_A_PARAMETER * n_parameters > most:
        return None
    if n <= most:
        return observed
    run = min(_RUN, most)
    firsts = np.linspace(0, n - run, most // run).astype(np.int64)
    rows = (firsts[:, None] + np.arange(run)).ravel()
    data = observed.data.take(rows)
    if not isinstance(data, Coded) and is_constant(data):  # all that happens is elsewhere
        return None
    sequences = np.searchsorted(observed.offsets, rows, side="right") - 1
    begins = np.flatnonzero(
        (np.diff(sequences, prepend=-1) > 0) | (np.arange(len(rows)) % run == 0)
    )
    weights = None if observed.weights is None else observed.weights[sequences[begins]]
    offsets = offsets_of(np.diff(begins, append=len(rows)))
    return Observed(data, offsets, None, weights, observed.covariates_at(rows))


def scout(em: BaumWelch, starts: list[Params]) -> tuple[Params, Params]:
    """The most promising start, and the parameters that it has reached."""
    runs: dict[int, Run] = {}
    merits: dict[int, tuple[float, int]] = {}
    living = list(range(len(starts)))
    for updates in _ROUNDS:
        for number in living:
            last = runs.get(number)
            if last is None or not last.converged:
                runs[number] = em.run(
                    last.params if last else starts[number], Progress(updates, em.problem.tol)
                )
                merits[number] = em.merit(runs[number]), -number
        living = sorted(living, key=merits.__getitem__, reverse=True)[: (len(living) + 1) // 2]
    return starts[living[0]], runs[living[0]].params


def blended(reached: Params, start: Params, distributions: list[str]) -> Params:
    """With a little of the start, so that what an excerpt lacked stays possible."""
    mixed = {name: reached[name] + _BLEND * (start[name] - reached[name]) for name in distributions}
    return reached | mixed | {"startprob": start["startprob"]}
