"""The engine's passes over stacked sequences. No other file here imports from `fastcrf._hmm`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcrf._chain.per_thread import per_thread
from fastcrf._core.limits import MAX_LABELS
from fastcrf._core.threads import LONGEST_CALL, Team, position_work, split
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.builtin import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf._hmm.data.observed import Observed
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.forward_backward import ForwardBackward
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.m_step import logs

__all__ = ["GMMHMM", "HMM", "CategoricalHMM", "Emissions", "GaussianHMM", "Passes", "PoissonHMM"]


class Emissions(NamedTuple):
    """One of the engine's emission kernels, by its name and arguments."""

    kernel: str
    rows: int
    data: tuple[Any, ...]
    tables: tuple[Any, ...]  # the last axis of each is the states
    work: int = 1  # multiply-adds for each position and state
    is_sound: bool = True  # no log density can be NaN or +inf, so the recursions may take them

    @property
    def k(self) -> int:
        return self.tables[0].shape[-1]

    def maker(self, engine: Any, order: int = 1) -> Callable[[], Any]:
        """What makes a kernel for each thread; with `order` -1, of the states in reverse."""
        tables = [
            t if t is None else np.ascontiguousarray(t[..., ::order], float) for t in self.tables
        ]
        return functools.partial(getattr(engine, self.kernel), *self.data, *tables)

    def log_densities(self) -> Floats:
        out, engine = np.empty((self.rows, self.k)), engine_for(64, self.k)
        engine.Decoder(self.maker(engine)()).scores(0, out)
        return out


class _Family(NamedTuple):
    """As much of a family as `ForwardBackward` uses, with `Emissions` as what is prepared."""

    cost: int

    def work(self) -> int:
        return self.cost

    def kernels(self, engine: Any, prepared: Emissions, data: None) -> Callable[[], Any]:
        return prepared.maker(engine)


class Passes:
    """For these sequences and emissions of this size. Its threads and buffers last until closed."""

    def __init__(self, offsets: Ints, like: Emissions) -> None:
        if (k := like.k) > MAX_LABELS:
            raise ValueError(f"a model may have {MAX_LABELS:,} states, not {k:,}")
        self.offsets, self.k, self._cost = offsets, k, like.work
        self._work = like.rows * (position_work(k) + k * like.work)
        self._team = Team(None, self._work)
        self._plan: ForwardBackward | None = None

    def close(self) -> None:
        self._team.__exit__()

    def forward_backward(
        self, start: Floats, table: Floats, emissions: Emissions, **outputs: Any
    ) -> tuple[float, Any]:
        """The log-likelihood, and the counts if `outputs` asks, as for `ForwardBackward.run`."""
        if self._plan is None:
            family: Any = _Family(self._cost)
            observed = Observed(None, self.offsets)
            self._plan = ForwardBackward(family, observed, self.k, self._team, keeps_buffers=True)
        params = {"startprob": start, "transmat": table}
        totals, counts = self._plan.run(params, emissions, **outputs)
        return float(np.add.reduce(totals)), counts

    def viterbi(self, start: Floats, table: Floats, emissions: Emissions) -> tuple[float, Ints]:
        """Ties go to the lowest state at the last position, and to the highest before it.

        The engine prefers low states, so it is given them in reverse.
        """
        offsets, team, engine = self.offsets, self._team, engine_for(64, self.k)
        make = emissions.maker(engine, order=-1)
        decoder = per_thread(lambda: engine.Decoder(make()))
        chain = logs(start[::-1]), logs(table[::-1, ::-1])
        path, totals = np.empty(emissions.rows, np.int64), np.empty(len(offsets) - 1)

        def run(bounds: tuple[int, int]) -> None:
            low, high = bounds
            decoder().decode(*chain, offsets[low : high + 1], totals[low:high], path, True)

        least = 1 if team.size == 1 else 8 * team.size  # threads seldom keep the same pace
        team.map(run, split(offsets, max(least, self._work // LONGEST_CALL)))
        return float(np.add.reduce(totals)), np.subtract(self.k - 1, path, out=path)
