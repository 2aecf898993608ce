"""Passes over sequences of few labels by the kernels in `_kernels/lanes`, shared among threads.

How a sequence is divided depends only on its length, so log Z, marginals and paths do not depend on
the threads. Expected counts are summed for each thread, so they repeat for one number of threads.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf._chain.per_thread import per_thread
from fastcrf._core.threads import LONGEST_CALL, Team, split
from fastcrf._core.types import Bools, Floats, Ints

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

NewKernel = Callable[[], "Engine.Emissions"]  # makes the emissions' kernel for one thread

SEARCHED_FROM = 1 << 13  # positions; a shorter sequence would feel the calls that follow
_PART = 1 << 16  # positions, which one thread searches at a time
_SHARES_A_THREAD = 8  # so that no thread waits long for a slower one


def summed(counts: Sequence[Any]) -> Floats | None:
    """Add up the counts of some shares in order, in the first of them. All may be None."""
    return None if counts[0] is None else functools.reduce(operator.iadd, counts)


class LanePasses:
    """Forward-backward passes by a plan, at this `work` for each position.

    Fixed shares are counted apart and summed in order, so that a fit repeats. If it
    `keeps_buffers`, later passes are spared the page faults of new ones.
    """

    def __init__(
        self, engine: Engine, plan: Engine.Stretches, work: int, team: Team, keeps_buffers: bool
    ) -> None:
        self._engine, self.plan, self._work, self._team = engine, plan, work, team
        self._kernel = per_thread(functools.partial(engine.Lanes, plan)) if keeps_buffers else None

    def _shares(self, count: int) -> list[list[tuple[int, int]]]:
        """Divide the groups into shares, and each share into calls that are short enough."""
        offsets, shares = self.plan.group_offsets(), []
        for low, high in split(offsets, count):
            n_calls = 1 + int(offsets[high] - offsets[low]) * self._work // LONGEST_CALL
            shares.append([(low + a, low + b) for a, b in split(offsets[low : high + 1], n_calls)])
        return shares

    def run(
        self,
        chain: tuple[Floats, Floats, Floats | None],
        make: NewKernel,
        with_counts: bool = False,
        posteriors: Floats | None = None,
        last: Floats | None = None,
    ) -> tuple[Floats, Floats | None]:
        """Return log Z of each sequence and, `with_counts`, those that hmm/entry.pxi lists.

        The chain is the start, the table and the end, as factors of at most 1. It fills
        `posteriors` for every position, or `last` for each sequence's last. The plan then tells
        which sequences were left undone.
        """
        engine, plan, team = self._engine, self.plan, self._team
        own_kernel = self._kernel or per_thread(functools.partial(engine.Lanes, plan))
        both_ways, counts = with_counts or posteriors is not None, None
        if team.size == 1 and plan.n_positions * self._work < LONGEST_CALL:
            kernel, emissions = own_kernel(), make()
            counts = engine.new_counts(emissions) if with_counts else None
            kernel.aim(emissions, counts, posteriors, last)
            kernel.run_pass(*chain, both_ways, None)
            return plan.totals.copy(), counts
        own_emissions = per_thread(make)
        # Counts may be large, so then each thread has one share.
        shares = self._shares(
            team.size * (1 if with_counts or team.size == 1 else _SHARES_A_THREAD)
        )

        def run_share(multiplies: bool, calls: list[tuple[int, int]]) -> Floats | None:
            kernel, emissions = own_kernel(), own_emissions()
            own = engine.new_counts(emissions) if with_counts and not multiplies else None
            kernel.aim(emissions, own, posteriors, last)
            for low, high in calls:
                if not team.stopping:
                    kernel.run_groups(multiplies, low, high)
            return own

        def share_out(multiplies: bool) -> None:
            nonlocal counts
            counts = summed(team.map(functools.partial(run_share, multiplies), shares))

        own_kernel().run_pass(*chain, both_ways, share_out)
        return plan.totals.copy(), counts


def search_long_sequences(
    engine: Engine,
    log_chain: tuple[Floats, Floats, Floats | float],
    make: NewKernel,
    offsets: Ints,
    team: Team,
    path: Ints,
    totals: Floats,
    ends_high: bool = False,
) -> Bools | None:
    """Write the best path and its score for each long sequence, and return which are left.

    If that is all of them, it returns None. The chain is the start, the table and the end. With
    `ends_high`, a tie at the last position goes to the highest label.
    """
    start, table, end = log_chain
    if offsets[-1] < SEARCHED_FROM or len(start) > engine.MOST_IN_SEARCH:
        return None
    if (is_left := np.diff(offsets) < SEARCHED_FROM).all():
        return None
    in_runs = engine.suits_runs(make())
    new_kernel = engine.RunSearch if in_runs else engine.LaneSearch
    own_kernel = per_thread(lambda: new_kernel(make(), table, path))  # type: ignore[arg-type]
    sequences = np.flatnonzero(~is_left).tolist()
    cuts = {s: [*range(offsets[s] + 1, offsets[s + 1], _PART), offsets[s + 1]] for s in sequences}

    def search(part: tuple[int, int], before: Floats | None = None) -> tuple[Floats, Floats, float]:
        """Return δ before a part, which is guessed unless given; δ after it; and its score."""
        if before is None:
            own_kernel().guess_before(before := np.empty(len(start)), part[0])
        after = before.copy()
        return before, after, own_kernel().extend(after, *part)

    # Spare threads search the later parts from guesses, which are checked below. Runs take none.
    later = [part for s in sequences for part in itertools.pairwise(cuts[s][1:])]
    later = later if len(sequences) < 2 * team.size > 2 and not in_runs else []
    guessed = dict(zip(later, team.map(search, later), strict=True))

    def finish(s: int) -> None:
        delta: Floats = np.empty(len(start))
        own_kernel().begin(delta, start, offsets[s])
        total = 0.0
        for part in itertools.pairwise(cuts[s]):
            found = guessed.get(part)
            if not (team.stopping or (found and np.array_equal(found[0], delta))):
                found = search(part, delta)
            if found:
                delta, total = found[1], total + found[2]
        delta = delta + end
        last = len(delta) - 1 - int(delta[::-1].argmax()) if ends_high else int(delta.argmax())
        totals[s] = total + delta[last]
        own_kernel().trace(offsets[s], offsets[s + 1], last)

    team.map(finish, sequences)
    return is_left
