"""The engine's passes over stacked sequences. No other file here imports from `fastcrf._hmm`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.limits import MAX_LABELS
from fastcrf._core.threads import Team, position_work
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.passes.forward_backward import ForwardBackward, viterbi
from fastcrf._hmm.presets import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs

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


class Passes:
    """For these sequences and emissions of this size. Its threads and buffers last until closed."""

    def __init__(self, offsets: Ints, like: Emissions) -> None:
        if (k := like.k) > MAX_LABELS:
            raise ValueError(f"a model may have {MAX_LABELS:,} states, not {k:,}")
        self.offsets, self.k, self._work = offsets, k, position_work(k) + k * like.work
        self._team = Team(None, like.rows * self._work)
        self._plan: ForwardBackward | None = None

    def close(self) -> None:
        self._team.__exit__()

    def forward_backward(
        self, start: Floats, table: Floats, emissions: Emissions, **outputs: Any
    ) -> tuple[float, Any]:
        """The log-likelihood, and the counts if `outputs` asks, as for `ForwardBackward.run`."""
        if self._plan is None:
            plan = self.offsets, None, self.k, self._work, self._team
            self._plan = ForwardBackward(*plan, keeps_buffers=True)
        totals, counts = self._plan.run(start, table, emissions.maker(self._plan.engine), **outputs)
        return float(np.add.reduce(totals)), counts

    def viterbi(self, start: Floats, table: Floats, emissions: Emissions) -> tuple[float, Ints]:
        """Ties go to the lowest state at the last position, and to the highest before it.

        The engine prefers low states, so it is given them in reverse.
        """
        make = emissions.maker(engine_for(64, self.k), order=-1)
        chain = logs(start[::-1]), logs(table[::-1, ::-1])
        path, totals = viterbi(chain, make, self.offsets, self._work, self._team, ends_high=True)
        return float(np.add.reduce(totals)), np.subtract(self.k - 1, path, out=path)
