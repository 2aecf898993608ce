"""Forward-backward over a data set: cut into pieces, shared among threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf import _kernels, _threads
from fastcrf._arrays import offsets_of
from fastcrf._hmm.family import Family, Observed, Params, logs
from fastcrf._threads import Team
from fastcrf._types import Floats, Ints

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Emissions

# Sizes in numbers, which is positions times the padded states.
LONGEST_WHOLE = 1 << 20  # a longer sequence is cut, which costs it two more recursions
BLOCK = 24_576  # three such arrays stay in the second cache
FIRST, SIZE, ENTRY, EXIT, SEQUENCE = range(5)  # the fields of `Piece`, in relay.pxi


def work_of(family: Family, k: int) -> int:
    """The multiply-adds at one position."""
    return _threads.position_work(k) + k * family.work()


def emissions_of(
    family: Family, tables: Any, observed: Observed, k: int
) -> Callable[[], Emissions]:
    make = family.kernels(_kernels.engine_for(64, k), tables, observed.data)

    def restricted() -> Emissions:
        emissions = make()
        if observed.allowed is not None:
            emissions.restrict(observed.allowed.set_of, observed.allowed.sets)
        return emissions

    return restricted


def cut(offsets: Ints, longest_whole: int, step: int) -> Ints:
    """The pieces of the sequences that are not empty. Neighbours share a position, their cut."""
    lengths = offsets[1:] - offsets[:-1]
    counts = np.where(lengths > longest_whole, (lengths + step - 2) // step, lengths > 0)
    sequence = np.repeat(np.arange(len(lengths)), counts)
    place = np.arange(len(sequence)) - offsets_of(counts)[sequence]
    goes_on = place < counts[sequence] - 1
    pieces = np.zeros((len(sequence), 5), np.int64)
    pieces[:, FIRST], pieces[:, SEQUENCE] = offsets[sequence] + place * step, sequence
    pieces[:, SIZE] = np.where(goes_on, step + 1, lengths[sequence] - place * step)
    pieces[:, EXIT] = np.cumsum(goes_on) * goes_on
    pieces[1:, ENTRY] = pieces[:-1, EXIT]
    return pieces


class Passes:
    """Each thread counts a fixed share, and shares are summed in order, so that a fit repeats."""

    def __init__(self, family: Family, observed: Observed, k: int, team: Team) -> None:
        self.family, self.observed, self._k, self._team = family, observed, k, team
        self._engine = _kernels.engine_for(64, k)
        self._width = self._engine.padded(k)
        self._block_rows = max(BLOCK // self._width, 256)
        # An odd size keeps pieces that step together out of each other's cache sets.
        step = max(self._block_rows // 32 - 1, 32) * 2
        self._pieces = cut(observed.offsets, max(LONGEST_WHOLE // self._width, 4 * step), step)
        sizes = self._pieces[:, SIZE]
        self._room = int(min(sizes.sum(), max(self._block_rows, sizes.max(initial=0))))
        self._rows_a_call = max(_threads.LONGEST_CALL // work_of(family, k), 1)
        self._ends = self._pieces[self._pieces[:, EXIT] == 0]
        self._cut_sequences = self._pieces[self._pieces[:, EXIT] > 0, SEQUENCE]
        self._shares = {True: self._share(self._pieces)}
        self._shares[False] = self._share(self._ends) if self._has_cuts else self._shares[True]

    @property
    def _has_cuts(self) -> bool:
        return len(self._cut_sequences) > 0

    def _calls(self, pieces: Ints, low: int, high: int) -> list[tuple[int, int]]:
        offsets = offsets_of(pieces[low:high, SIZE])
        parts = _threads.split(offsets, 1 + offsets[-1] // self._rows_a_call)
        return [(low + a, low + b) for a, b in parts]

    def _share(self, pieces: Ints) -> list[list[tuple[int, int]]]:
        shares = _threads.split(offsets_of(pieces[:, SIZE]), self._team.size)
        return [self._calls(pieces, low, high) for low, high in shares]

    def _going(self, calls: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        return (bounds for bounds in calls if not self._team.stopping)

    def run(
        self, params: Params, tables: Any, counting: bool = False, posteriors: Floats | None = None
    ) -> tuple[Floats, Floats | None]:
        """Each sequence's log-likelihood and, if `counting`, the rows that hidden.pxi lists."""
        k, both_ways = self._k, counting or posteriors is not None
        make, table = emissions_of(self.family, tables, self.observed, k), logs(params["transmat"])
        before = after = logs(params["startprob"])[None]
        totals = np.zeros(len(self.observed.offsets) - 1)
        if self._has_cuts:
            before, after, gained = self._relay(make, before, table, both_ways)
            totals += np.bincount(self._cut_sequences, gained[1:], len(totals))
        pieces = self._pieces if both_ways else self._ends
        log_z, weights = np.empty(len(pieces)), self.observed.weights

        def expect(calls: list[tuple[int, int]]) -> Floats | None:
            emissions, counts = make(), None
            if counting:
                counts = _kernels.aligned_zeros((1 + k + emissions.n_counts) * self._width)
            kernel = self._engine.Expectation(
                emissions, table, pieces, self._room, weights, before, after
            )
            for low, high in self._going(calls):
                kernel.run(low, high, self._block_rows, log_z, counts, posteriors)
            return counts

        counts, *others = self._team.map(expect, self._shares[both_ways])
        totals[self._ends[:, SEQUENCE]] += log_z[pieces[:, EXIT] == 0] if self._has_cuts else log_z
        if counts is None:
            return totals, None
        for other in others:
            counts += other
        return totals, counts.reshape(-1, self._width)[:, :k]

    def _relay(
        self, make: Callable[[], Emissions], start: Floats, table: Floats, both_ways: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The messages before and after each cut, and what the forward ones gained on the way."""
        pieces, n = self._pieces, 1 + len(self._cut_sequences)
        before, after, gained = np.empty((n, self._k)), np.zeros((n, self._k)), np.empty((2, n))
        before[0] = start
        firsts = np.append(np.flatnonzero(pieces[:, ENTRY] == 0), len(pieces))
        groups = _threads.split(firsts, self._team.size)  # of whole sequences
        longest = int(pieces[pieces[:, EXIT].argmax(), SIZE])

        def carry(job: tuple[bool, tuple[int, int]]) -> None:
            forward, (low, high) = job
            onward = table if forward else np.ascontiguousarray(table.T)
            relay = self._engine.Relay(make(), onward, pieces, longest, forward)
            calls = self._calls(pieces, firsts[low], firsts[high])
            for bounds in self._going(calls if forward else calls[::-1]):
                relay.run(*bounds, before if forward else after, gained[0 if forward else 1])

        directions = (True, False) if both_ways else (True,)
        self._team.map(carry, [(forward, group) for group in groups for forward in directions])
        return before, after, gained[0]
