"""Forward-backward over a data set: cut into pieces, shared among threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf import _kernels, _threads
from fastcrf._arrays import offsets_of
from fastcrf._hmm.family import Family, Observed, Params
from fastcrf._kernels.estimates import logs
from fastcrf._threads import Team
from fastcrf._types import Floats, Ints

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Emissions

# Sizes in numbers, which is positions times the padded states.
LONGEST_WHOLE = 1 << 20  # a longer sequence is cut, which costs it two more recursions
BLOCK = 24_576  # three such arrays stay in the second cache
SHARES_A_THREAD = 8  # of a cut sequence, so that no thread waits long for a slower one
FIRST, SIZE, ENTRY, EXIT, SEQUENCE = range(5)  # the fields of `Piece`, in relay.pxi


def work_of(family: Family, k: int) -> int:
    """The multiply-adds at one position."""
    return _threads.position_work(k) + k * family.work()


def emissions_of(
    family: Family, tables: Any, observed: Observed, k: int
) -> Callable[[], Emissions]:
    make = family.kernels(_kernels.engine_for(64, k), tables, observed.data)
    if (allowed := observed.allowed) is None:
        return make

    def restricted() -> Emissions:
        emissions = make()
        emissions.restrict(allowed.set_of, allowed.sets)
        return emissions

    return restricted


class Passes:
    """Fixed shares are counted apart and summed in order, so that a fit repeats."""

    def __init__(self, family: Family, observed: Observed, k: int, team: Team) -> None:
        self.family, self.observed, self._k, self._team = family, observed, k, team
        self._engine = _kernels.engine_for(64, k)
        self._width = self._engine.padded(k)
        self._block_rows = max(BLOCK // self._width, 256)
        # An odd size keeps pieces that step together out of each other's cache sets.
        step = max(self._block_rows // 32 - 1, 32) * 2
        plan = observed.offsets, max(LONGEST_WHOLE // self._width, 4 * step), step
        count, self._n_cuts = self._engine.cut(*plan, None)
        self._pieces = self._ends = np.empty((count, 5), np.int64)
        self._engine.cut(*plan, self._pieces)
        self.longest, rows = (
            self._pieces[:, SIZE].max(initial=0),
            observed.offsets[-1] + self._n_cuts,
        )
        self._room = int(min(rows, max(self._block_rows, self.longest)))
        self._rows_a_call = max(_threads.LONGEST_CALL // work_of(family, k), 1)
        self._shares = self._end_shares = self._share(self._pieces, team.size)
        if self._n_cuts:
            self._ends = self._pieces[self._pieces[:, EXIT] == 0]
            self._end_shares = self._share(self._ends, team.size)

    def _calls(self, offsets: Ints, low: int, high: int) -> list[tuple[int, int]]:
        count = 1 + int(offsets[high] - offsets[low]) // self._rows_a_call
        return [(low + a, low + b) for a, b in _threads.split(offsets[low : high + 1], count)]

    def _share(self, pieces: Ints, count: int) -> list[list[tuple[int, int]]]:
        offsets = offsets_of(pieces[:, SIZE])
        return [self._calls(offsets, *share) for share in _threads.split(offsets, count)]

    def digest(self) -> int:
        return self.observed.digest()

    def run(
        self,
        params: Params,
        tables: Any,
        counting: bool = False,
        posteriors: Floats | None = None,
        last: Floats | None = None,
    ) -> tuple[Floats, Floats | None]:
        """Each sequence's log-likelihood and, if `counting`, the rows that hidden.pxi lists.

        It fills `posteriors` for every position, or `last` for each sequence's last.
        """
        k, both_ways = self._k, counting or posteriors is not None
        make, table = emissions_of(self.family, tables, self.observed, k), logs(params["transmat"])
        before = after = logs(params["startprob"])[None]
        totals = np.zeros(len(self.observed.offsets) - 1)
        if self._n_cuts:
            before, after, gained = self._relay(make, before, table, both_ways)
            owners = self._pieces[self._pieces[:, EXIT] > 0, SEQUENCE]
            totals += np.bincount(owners, gained[1:], len(totals))
        pieces, shares = (
            (self._pieces, self._shares) if both_ways else (self._ends, self._end_shares)
        )
        # Each share has counts of its own, so those must be small.
        if both_ways and self._n_cuts and self._team.size > 1 and k * (k + make().n_counts) < BLOCK:
            shares = self._share(pieces, SHARES_A_THREAD * self._team.size)

        def expect(calls: list[tuple[int, int]]) -> Any:
            kernel = self._engine.Expectation(
                make(), table, pieces, self._room, self.observed.weights, before, after, counting
            )
            for low, high in calls:
                if not self._team.stopping:
                    kernel.run(low, high, self._block_rows, totals, posteriors, last)
            return kernel.count_rows

        counts, *others = self._team.map(expect, shares)
        if counts is None:
            return totals, None
        for other in others:
            counts += other
        return totals, counts[:, :k]

    def _relay(
        self, make: Callable[[], Emissions], start: Floats, table: Floats, both_ways: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The messages before and after each cut, and what the forward ones gained on the way."""
        pieces, offsets, n = self._pieces, offsets_of(self._pieces[:, SIZE]), 1 + self._n_cuts
        before, after, gained = np.empty((n, self._k)), np.zeros((n, self._k)), np.empty((2, n))
        before[0] = start
        firsts = np.append(np.flatnonzero(pieces[:, ENTRY] == 0), len(pieces))
        groups = _threads.split(firsts, self._team.size)  # of whole sequences
        longest = int(pieces[pieces[:, EXIT].argmax(), SIZE])

        def carry(job: tuple[bool, tuple[int, int]]) -> None:
            forward, (low, high) = job
            onward = table if forward else np.ascontiguousarray(table.T)
            relay = self._engine.Relay(make(), onward, pieces, longest, forward)
            calls = self._calls(offsets, firsts[low], firsts[high])
            for bounds in calls if forward else calls[::-1]:
                if not self._team.stopping:
                    relay.run(*bounds, before if forward else after, gained[0 if forward else 1])

        directions = (True, False) if both_ways else (True,)
        self._team.map(carry, [(forward, group) for group in groups for forward in directions])
        return before, after, gained[0]
