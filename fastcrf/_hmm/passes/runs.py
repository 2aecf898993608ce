"""A fit's E-step over data that is mostly runs of equal rows, as marks along a genome are."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fastcrf._chain.per_thread import per_thread
from fastcrf._core.threads import LONGEST_CALL, Team, position_work, split
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs

_ROWS_A_STEP = 3  # on average, from which it pays
_HIGHEST_POWER = 7  # longer pieces save next to nothing, and make underflow harder to rule out
_MOST_NUMBERS = 1 << 24  # in a sequence's lattice, or in the tables


class Runs:
    """Passes that cross a run by powers of its table, after a plan of `plan_runs`."""

    def __init__(self, plan: tuple[Ints, Ints, Ints], weights: Floats | None, k: int) -> None:
        firsts, steps, self._offsets = plan
        engine, longest = engine_for(64, k), int(np.diff(self._offsets).max())
        self._k, self._powers = k, engine.RunPowers(firsts, k)
        arguments = self._powers, steps, self._offsets, weights, longest
        self._kernel = per_thread(functools.partial(engine.RunCounts, *arguments))

    def run(
        self, start: Floats, moves: Floats, densities: Floats, team: Team
    ) -> tuple[Floats, Any] | None:
        """Return what `ForwardBackward.run` would; None where the tables might underflow."""
        offsets, totals = self._offsets, np.zeros(len(self._offsets) - 1)

        def expect(share: tuple[int, int]) -> Floats | None:
            kernel, (low, high) = self._kernel(), share
            kernel.begin()
            work = int(offsets[high] - offsets[low]) * position_work(self._k)
            for first, stop in split(offsets[low : high + 1], 1 + work // LONGEST_CALL):
                if team.stopping or not kernel.run(low + first, low + stop, totals):
                    return None
            return kernel.counts()

        if not self._powers.load(logs(start), moves, densities):
            return None
        counts = team.map(expect, split(offsets, team.size))
        if any(own is None for own in counts):
            return None
        return totals, functools.reduce(operator.add, counts)


def plan_runs(codes: Ints, n_rows: int, offsets: Ints, k: int) -> tuple[Ints, Ints, Ints] | None:
    """Return where each row's tables begin, the steps and their offsets; None if it does not pay.

    See repeats.pxi.
    """
    n, openings = len(codes), offsets[:-1][np.diff(offsets) > 0]
    begins = np.ones(n + 1, bool)
    np.not_equal(codes[1:], codes[:-1], begins[1:-1])
    begins[openings] = begins[openings + 1] = True  # a first row is a run of its own
    if not n or _ROWS_A_STEP * np.count_nonzero(begins) > n:
        return None
    bounds = np.flatnonzero(begins)
    lengths, rows = np.diff(bounds), codes[bounds[:-1]]
    # A square costs as much as k steps, each way, so a rare row gets few or none.
    highest = np.zeros(n_rows, np.int64)
    for power in range(1, _HIGHEST_POWER + 1):
        highest[np.bincount(rows, lengths >> power, n_rows) > 2 * k] = power
    firsts, top = np.append(0, np.cumsum(highest + 1)), highest[rows]
    pieces = np.empty((len(rows), _HIGHEST_POWER + 1), np.int32)  # of each run and power
    for power in range(_HIGHEST_POWER + 1):
        pieces[:, power] = np.where(
            power < top, lengths >> power & 1, (lengths >> power) * (power == top)
        )
    runs, powers = np.nonzero(pieces)
    steps = np.repeat((firsts[rows[runs]] + powers).astype(np.int32), pieces[runs, powers])
    step_offsets = np.append(0, np.cumsum(pieces.sum(axis=1)))[np.searchsorted(bounds, offsets)]
    steps[step_offsets[:-1][np.diff(offsets) > 0]] = codes[openings]
    largest = k * max(int(np.diff(step_offsets).max()), k * int(firsts[-1]))
    if _ROWS_A_STEP * (len(steps) + k * firsts[-1]) > n or largest > _MOST_NUMBERS:
        return None
    return firsts, steps, step_offsets
