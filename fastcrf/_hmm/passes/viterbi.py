"""Viterbi's search over a data set, shared among threads."""

import numpy as np

from fastcrf._chain.lanes import NewKernel, search_long_sequences
from fastcrf._chain.per_thread import per_thread
from fastcrf._core.threads import LONGEST_CALL, Team, split, within
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import engine_for


def n_calls(work: int, team: Team) -> int:
    """Return into how many calls to divide this much work, so that Ctrl-C is seen between them."""
    least = 1 if team.size == 1 else 8 * team.size  # threads seldom keep the same pace
    return max(least, work // LONGEST_CALL)


def viterbi(
    log_chain: tuple[Floats, Floats],
    make: NewKernel,
    offsets: Ints,
    work: int,
    team: Team,
    *,
    ends_high: bool = False,
) -> tuple[Ints, Floats]:
    """Return the best paths, stacked, and the score of each. `work` is that of one position."""
    engine = engine_for(64, len(log_chain[0]))
    decoder = per_thread(lambda: engine.Decoder(make()))
    path, totals = np.empty(offsets[-1], np.int64), np.empty(len(offsets) - 1)

    def run(bounds: tuple[int, int]) -> None:
        low, high = bounds
        decoder().decode(*log_chain, offsets[low : high + 1], totals[low:high], path, ends_high)

    outputs = path, totals, ends_high
    is_left = search_long_sequences(engine, (*log_chain, 0), make, offsets, team, *outputs)
    team.map(run, within(split(offsets, n_calls(len(path) * work, team)), is_left))
    return path, totals
