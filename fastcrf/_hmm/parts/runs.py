"""A fit's E-step over data that is mostly runs of equal rows, as marks along a genome are."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fastcrf._chain.per_thread import per_thread
from fastcrf._core.threads import LONGEST_CALL, Team, position_work, split
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.forward_backward import ForwardBackward
from fastcrf._hmm.parts.joint import Parts
from fastcrf._kernels.hmm.m_step import logs

_ROWS_A_STEP = 3  # on average, from which it pays
_HIGHEST_POWER = 7  # longer pieces save next to nothing, and make underflow harder to rule out
_MOST_NUMBERS = 1 << 24  # in a sequence's lattice, or in the tables


class RunPasses(ForwardBackward):
    """It takes the usual pass where runs do not pay, or where their tables might underflow."""

    family: Parts

    def __init__(
        self, family: Parts, observed: Observed, k: int, team: Team, *, keeps_buffers: bool = False
    ) -> None:
        super().__init__(family, observed, k, team, keeps_buffers=keeps_buffers)
        self._keeps_buffers, self._kept = keeps_buffers, None
        self._plan = _plan(observed.data.codes, len(observed.data.values), observed.offsets, k)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunPasses, super().__reduce__()[1]

    def _kernels(self, firsts: Ints, steps: Ints, offsets: Ints) -> Any:
        powers, longest = self.engine.RunPowers(firsts, self._k), int(np.diff(offsets).max())
        arguments = powers, steps, offsets, self.observed.weights, longest
        return powers, per_thread(functools.partial(self.engine.RunCounts, *arguments))

    def run(self, params: Params, prepared: Any, **outputs: Any) -> tuple[Floats, Floats | None]:
        if self._plan is None:
            return super().run(params, prepared, **outputs)
        powers, own_kernel = kernels = self._kept or self._kernels(*self._plan)
        self._kept = kernels if self._keeps_buffers else None
        offsets, totals = self._plan[2], np.zeros(len(self._plan[2]) - 1)

        def expect(share: tuple[int, int]) -> Floats | None:
            kernel, (low, high) = own_kernel(), share
            kernel.begin()
            work = int(offsets[high] - offsets[low]) * position_work(self._k)
            for first, stop in split(offsets[low : high + 1], 1 + work // LONGEST_CALL):
                if self._team.stopping or not kernel.run(low + first, low + stop, totals):
                    return None
            return kernel.counts()

        densities = np.ascontiguousarray(self.family.logs(prepared, self.observed.data).T)
        if powers.load(logs(params["startprob"]), params["transmat"], densities):
            counts = self._team.map(expect, split(offsets, self._team.size))
            if all(own is not None for own in counts):
                with_counts = outputs.get("with_counts")
                return totals, functools.reduce(operator.add, counts) if with_counts else None
        return super().run(params, prepared, **outputs)


def _plan(codes: Ints, n_rows: int, offsets: Ints, k: int) -> tuple[Ints, Ints, Ints] | None:
    """Where each row's tables begin, the steps, and their offsets; see repeats.pxi."""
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
