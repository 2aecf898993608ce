"""Forward-backward over a data set, by the quickest of three passes that is safe.

Data with few distinct rows is crossed a phrase at a time, and a model of few states runs in the
lanes of a vector. Both give up near underflow. The pass in segments takes any model and any data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastcrf._chain.lanes import LanePasses, NewKernel, summed
from fastcrf._chain.per_thread import per_thread
from fastcrf._core.threads import LONGEST_CALL, Team, split
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.passes.segments import SegmentPasses, longest_whole
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import Update

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_MOST_CODES = 2048
_MOST_TABLE_NUMBERS = 1 << 23  # in the tables of the single codes
_POSITIONS_A_CODE = 256  # with fewer, no phrase would recur enough to pay for its table
_POSITIONS_A_STEP = 1.5  # on average, from which phrases are quicker than lanes
_MOST_WORK_IN_LANES = 20_000  # of a position; a group would else be too long a wait for Ctrl-C
_SHORTEST_CUT = 32  # positions; a lone sequence that is shorter keeps to one lane
_FEW_STATES_ALONE = 16_000_000  # work, below which few states gain nothing from threads


class Codes(NamedTuple):
    """A number below `size` for each position. Positions with one code have the same densities."""

    values: Ints  # uint8 or int32
    size: int


class ForwardBackward:
    """The plans of passes over some sequences, at this `work` for each position.

    If it `keeps_buffers`, later passes are spared the page faults of new ones.
    """

    def __init__(
        self,
        offsets: Ints,
        weights: Floats | None,
        k: int,
        work: int,
        team: Team,
        codes: Codes | None = None,
        keeps_buffers: bool = False,
    ) -> None:
        self.engine, self._k, self._work, self._team = engine_for(64, k), k, work, team
        self._offsets, self._weights, self._n = offsets, weights, int(offsets[-1])
        self._codes, self._keeps_buffers = codes, keeps_buffers
        self._phrase_kernel: Callable[[], Engine.PhrasePass] | None = None

    @functools.cached_property
    def _phrases(self) -> Engine.Phrases | None:
        """The data in phrases, if that pays."""
        codes, k = self._codes, self._k
        if codes is None or k > self.engine.MOST_IN_PHRASES:
            return None
        if codes.size > min(_MOST_CODES, _MOST_TABLE_NUMBERS // k**2):
            return None
        if self._n < _POSITIONS_A_CODE * min(codes.size, 16):  # many may be unused
            return None
        phrases = self.engine.Phrases(*codes, self._offsets, self._weights, k)
        return phrases if _POSITIONS_A_STEP * phrases.cost < self._n else None

    def _plan_lanes(self) -> Engine.Stretches | None:
        """Plan the lanes, if the states are few and the sequences can be made to fill them."""
        engine, k, offsets = self.engine, self._k, self._offsets
        if k > engine.MOST_IN_LANES or self._work > _MOST_WORK_IN_LANES or not self._n:
            return None
        longest = self._n if len(offsets) == 2 else int(np.diff(offsets).max())
        whole = engine.LONGEST_WHOLE
        if 2 * self._n <= engine.N_LANES * longest:  # half the lanes would be empty
            if k <= engine.MOST_IN_PRODUCTS:
                whole = _SHORTEST_CUT
            elif longest <= whole:
                return None
        return engine.Stretches(offsets, self._weights, k, whole, True, True)

    @functools.cached_property
    def _lanes(self) -> LanePasses | None:
        if (plan := self._plan_lanes()) is None:
            return None
        return LanePasses(self.engine, plan, self._work, self._team, self._keeps_buffers)

    @functools.cached_property
    def _segments(self) -> SegmentPasses:
        sizes = self._k, self._work
        return SegmentPasses(self._offsets, self._weights, *sizes, self._team, self._keeps_buffers)

    def run(
        self,
        start: Floats,
        moves: Floats,
        make: NewKernel,
        *,
        with_counts: bool = False,
        with_pairs: bool = True,
        posteriors: Floats | None = None,
        last: Floats | None = None,
    ) -> tuple[Floats, Floats | None]:
        """Return each sequence's log-likelihood and, `with_counts`, those that entry.pxi lists.

        It fills `posteriors` for every position, or `last` for each sequence's last.
        """
        found = None
        start, moves = np.ascontiguousarray(start, float), np.ascontiguousarray(moves, float)
        if posteriors is None and last is None and self._phrases:
            found = self._run_in_phrases(self._phrases, start, moves, make, with_counts)
        if found is None and self._lanes:
            found = self._lanes.run((start, moves, None), make, with_counts, posteriors, last)
            found = found if self._lanes.plan.succeeded else None
        if found is None:
            outputs = with_counts, with_pairs, posteriors, last
            found = self._segments.run(start, moves, make, *outputs)
        totals, counts = found
        return totals, None if counts is None else counts[:, : self._k]

    def _run_in_phrases(
        self, phrases: Engine.Phrases, start: Floats, moves: Floats, make: NewKernel, counts: bool
    ) -> tuple[Floats, Floats | None] | None:
        own_kernel = self._phrase_kernel or per_thread(
            functools.partial(self.engine.PhrasePass, phrases)
        )
        self._phrase_kernel = own_kernel if self._keeps_buffers else None
        totals = np.zeros(len(self._offsets) - 1)

        def run_share(bounds: tuple[int, int]) -> tuple[bool, Floats | None]:
            kernel, emissions = own_kernel(), make()
            own = self.engine.new_counts(emissions) if counts else None
            kernel.aim(emissions, own)
            return kernel.run(start, moves, *bounds, totals), own

        n_calls = max(self._team.size, phrases.cost * self._work // LONGEST_CALL)
        are_safe, shares = zip(
            *self._team.map(run_share, split(phrases.offsets, n_calls)), strict=True
        )
        return (totals, summed(shares)) if all(are_safe) else None

    @property
    def is_one_call(self) -> bool:
        """Whether a pass is best made by one thread in one call, as `compiled_step` does."""
        k, work = self._k, self._n * self._work
        is_alone = self._team.size == 1 or (
            k <= self.engine.MOST_IN_PRODUCTS and work < _FEW_STATES_ALONE
        )
        most = longest_whole(self.engine.padded(k), self._work)
        return is_alone and 0 < self._n <= most and work < LONGEST_CALL // 16

    def compiled_step(
        self,
        size: int,
        is_exact: bool,
        emissions: Engine.Emissions,
        updates: Sequence[Update],
        first_rows: Sequence[int],
        with_pairs: bool,
    ) -> Engine.CompiledStep:
        """Make the step of EM on a θ of this size. Each update reads the counts from its row."""
        engine, phrases, plan = self.engine, self._phrases, self._plan_lanes()

        def in_segments(emissions: Engine.Emissions, counts: Floats) -> tuple[object, int, int]:
            return self._segments.whole_kernel(emissions, counts, with_pairs)

        return engine.CompiledStep(
            *(size, is_exact, emissions, updates, first_rows, self._weights, self._offsets),
            None if phrases is None else engine.PhrasePass(phrases),
            None if plan is None else engine.Lanes(plan),
            in_segments,
        )
