"""Forward-backward for any model on any data, shared among threads.

A long sequence is cut into segments. Messages are first passed from cut to cut, and then each
segment is a short sequence of its own, which stays in the cache and can go to any thread.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf._chain.lanes import NewKernel, summed
from fastcrf._chain.per_thread import per_thread
from fastcrf._core.arrays import offsets_of
from fastcrf._core.threads import LONGEST_CALL, Team, split
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

# Sizes in numbers, which is positions times the padded states.
MOST_WHOLE_NUMBERS = 1 << 20  # a longer sequence is cut, which costs it two more recursions
BLOCK = 24_576  # three such arrays stay in the second cache
CALLS_A_WHOLE = 8  # a sequence that is more work is cut too, so that Ctrl-C is seen within it
SHARES_A_THREAD = 8  # of a cut sequence, so that no thread waits long for a slower one
SIZE, ENTRY, EXIT, SEQUENCE = range(1, 5)  # fields of `Segment`, in messages.pxi


def _sizes(width: int) -> tuple[int, int]:
    """Return the rows of a block, and the positions from one cut to the next."""
    block_rows = max(BLOCK // width, 256)
    # An odd size keeps segments that step together out of each other's cache sets.
    return block_rows, max(block_rows // 32 - 1, 32) * 2


def longest_whole(width: int, work: int) -> int:
    """Return the length beyond which a sequence is cut, for padded rows of this width."""
    longest = min(MOST_WHOLE_NUMBERS // width, CALLS_A_WHOLE * max(LONGEST_CALL // work, 1))
    return max(longest, 4 * _sizes(width)[1])


class SegmentPasses:
    """The plan of passes over some sequences, at this `work` for each position.

    Fixed shares are counted apart and summed in order, so that a fit repeats. If it
    `keeps_buffers`, later passes are spared the page faults of new ones.
    """

    def __init__(
        self,
        offsets: Ints,
        weights: Floats | None,
        k: int,
        work: int,
        team: Team,
        keeps_buffers: bool,
    ) -> None:
        self._n_sequences, self._k, self._team = len(offsets) - 1, k, team
        self.engine = engine_for(64, k)
        self._block_rows, step = _sizes(width := self.engine.padded(k))
        self._rows_a_call = max(LONGEST_CALL // work, 1)
        plan = offsets, longest_whole(width, work), step
        count, self._n_cuts = self.engine.cut_segments(*plan, None)
        self._segments = self._ends = np.empty((count, 5), np.int64)
        self.engine.cut_segments(*plan, self._segments)
        longest = int(np.maximum.reduce(self._segments[:, SIZE], initial=0))
        self._n_rows = int(offsets[-1]) + self._n_cuts
        room = min(self._n_rows, max(self._block_rows, longest))
        self._new_kernel = functools.partial(self.engine.EStep, k, room, weights)
        self._kept_kernel = per_thread(self._new_kernel) if keeps_buffers else None
        self._shares = self._end_shares = self._share(self._segments, team.size)
        if self._n_cuts:
            self._ends = self._segments[self._segments[:, EXIT] == 0]
            self._end_shares = self._share(self._ends, team.size)

    def whole_kernel(
        self, emissions: Engine.Emissions, counts: Floats, with_pairs: bool
    ) -> tuple[Engine.EStep, int, int]:
        """Return a kernel for all the sequences, their number, and the rows of a block."""
        kernel = self._new_kernel()
        kernel.aim(emissions, self._segments, counts, with_pairs)
        return kernel, len(self._segments), self._block_rows

    def _calls(self, offsets: Ints, low: int, high: int) -> list[tuple[int, int]]:
        count = 1 + int(offsets[high] - offsets[low]) // self._rows_a_call
        return [(low + a, low + b) for a, b in split(offsets[low : high + 1], count)]

    def _share(self, segments: Ints, count: int) -> list[list[tuple[int, int]]]:
        """Divide segments among `count` threads, and each share into calls."""
        if count == 1 and 0 < self._n_rows < self._rows_a_call:  # a small fit would feel the rest
            return [[(0, len(segments))]]
        offsets = offsets_of(segments[:, SIZE])
        return [self._calls(offsets, *share) for share in split(offsets, count)]

    def run(
        self,
        start: Floats,
        moves: Floats,
        make: NewKernel,
        with_counts: bool,
        with_pairs: bool,
        posteriors: Floats | None,
        last: Floats | None,
    ) -> tuple[Floats, Floats | None]:
        """Do as `ForwardBackward.run` does, but leave the rows of the counts padded."""
        k, both_ways = self._k, with_counts or posteriors is not None
        table, totals = logs(moves), np.zeros(self._n_sequences)
        before = after = logs(start)[None]
        if self._n_cuts:
            before, after, gained = self._messages_at_cuts(make, before, table, both_ways)
            owners = self._segments[self._segments[:, EXIT] > 0, SEQUENCE]
            totals += np.bincount(owners, gained[1:], len(totals))
        segments = self._segments if both_ways else self._ends
        shares = self._shares if both_ways else self._end_shares
        # Each share has counts of its own, so those must be small.
        if both_ways and self._n_cuts and self._team.size > 1 and k * (k + make().n_counts) < BLOCK:
            shares = self._share(segments, SHARES_A_THREAD * self._team.size)
        own_kernel = self._kept_kernel or self._new_kernel

        def expect(calls: list[tuple[int, int]]) -> Any:
            kernel, emissions = own_kernel(), make()
            own = self.engine.new_counts(emissions) if with_counts else None
            kernel.aim(emissions, segments, own, with_pairs)
            kernel.load(table, before, after)
            for low, high in calls:
                if not self._team.stopping:
                    kernel.run(low, high, self._block_rows, totals, posteriors, last)
            return own

        return totals, summed(self._team.map(expect, shares))

    def _messages_at_cuts(
        self, make: NewKernel, start: Floats, table: Floats, both_ways: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Return the messages before and after each cut, and what the forward ones gained."""
        segments, offsets, n = self._segments, offsets_of(self._segments[:, SIZE]), 1 + self._n_cuts
        before, after, gained = np.empty((n, self._k)), np.zeros((n, self._k)), np.empty((2, n))
        before[0] = start
        firsts = np.append(np.flatnonzero(segments[:, ENTRY] == 0), len(segments))
        groups = split(firsts, self._team.size)  # of whole sequences
        longest = int(segments[segments[:, EXIT].argmax(), SIZE])

        def carry(job: tuple[bool, tuple[int, int]]) -> None:
            forward, (low, high) = job
            onward = table if forward else np.ascontiguousarray(table.T)
            kernel = self.engine.MessagePassing(make(), onward, segments, longest, forward)
            calls = self._calls(offsets, firsts[low], firsts[high])
            for bounds in calls if forward else calls[::-1]:
                if not self._team.stopping:
                    kernel.run(*bounds, before if forward else after, gained[0 if forward else 1])

        directions = (True, False) if both_ways else (True,)
        self._team.map(carry, [(forward, group) for group in groups for forward in directions])
        return before, after, gained[0]
