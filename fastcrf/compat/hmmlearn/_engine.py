"""The stand-in's calls of the HMM engine: emission kernels, and passes over stacked sequences."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastcrf._core.limits import MAX_LABELS
from fastcrf._core.threads import Team, position_work
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.passes.forward_backward import ForwardBackward
from fastcrf._hmm.passes.viterbi import viterbi
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs


class Emissions(NamedTuple):
    """One of the engine's emission kernels, by its name and arguments."""

    kernel: str
    n_rows: int
    data: tuple[Any, ...]
    tables: tuple[Any, ...]  # the last axis of each is the states
    work: int  # multiply-adds for each position and state
    is_safe: bool  # no log density can be NaN or +inf, so the recursions may take them

    @property
    def k(self) -> int:
        return self.tables[0].shape[-1]

    def factory(self, engine: Any, order: int = 1) -> Callable[[], Any]:
        """Return a function that makes one thread's kernel. `order=-1` reverses the states."""
        tables = [
            t if t is None else np.ascontiguousarray(t[..., ::order], float) for t in self.tables
        ]
        return functools.partial(getattr(engine, self.kernel), *self.data, *tables)

    def new_lattice(self) -> Floats:
        return np.empty((self.n_rows, self.k))

    def log_densities(self) -> Floats:
        out, engine = self.new_lattice(), engine_for(64, self.k)
        engine.Decoder(self.factory(engine)()).scores(0, out)
        return out


class Batch(NamedTuple):
    """A model's start and transition probabilities, and its emissions on stacked sequences."""

    start: Floats
    table: Floats
    emissions: Emissions
    offsets: Ints

    def work_and_team(self) -> tuple[int, Team]:
        """Return the multiply-adds at each position, and as many threads as the batch is worth."""
        if (k := len(self.start)) > MAX_LABELS:
            raise ValueError(f"a model may have {MAX_LABELS:,} states, not {k:,}")
        work = position_work(k) + k * self.emissions.work
        return work, Team(None, self.emissions.n_rows * work)

    def viterbi(self) -> tuple[float, Ints]:
        """Return the total log probability of the best paths, and those paths, stacked.

        hmmlearn's ties go to the lowest state at the last position, and to the highest before it.
        The engine prefers low states, so it is given them in reverse.
        """
        k, (work, team) = len(self.start), self.work_and_team()
        factory = self.emissions.factory(engine_for(64, k), order=-1)
        chain = logs(self.start[::-1]), logs(self.table[::-1, ::-1])
        with team:
            path, totals = viterbi(chain, factory, self.offsets, work, team, ends_high=True)
        return float(np.add.reduce(totals)), np.subtract(k - 1, path, out=path)


class Passes:
    """Forward-backward passes that share their threads and buffers until the `with` block ends."""

    _offsets: Ints | None = None  # of the sequences for which the plan was made
    _k: int
    _team: Team

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._offsets is not None:
            self._team.__exit__()

    def run(self, batch: Batch, **outputs: Any) -> tuple[float, Any]:
        """Return the log-likelihood and any counts. `outputs` are as for `ForwardBackward.run`."""
        start, table, emissions, offsets = batch
        if offsets is not self._offsets or len(start) != self._k:
            self.__exit__()
            work, self._team = batch.work_and_team()
            self._offsets, self._k = offsets, len(start)
            self._plan = ForwardBackward(
                offsets, None, self._k, work, self._team, keeps_buffers=True
            )
        totals, counts = self._plan.run(
            start, table, emissions.factory(self._plan.engine), **outputs
        )
        return float(np.add.reduce(totals)), counts


def lattice_kernel(start: Floats, table: Floats, scores: Floats, offsets: Ints) -> Any:
    """Make the kernel that writes whole lattices, from (positions, states) log densities."""
    k = len(start)
    # One table serves every edge, so the edges' own offsets are not used.
    kernel = engine_for(64, k).Chains(
        scores, logs(table), logs(start), np.zeros(k), offsets, offsets
    )
    kernel.select(0, len(offsets) - 1)
    return kernel


def poisson_constants(counts: Floats) -> Floats:
    """Compute −Σ_i log x_i! for each row, or -inf where some x_i is not a count."""
    out = np.empty(len(counts))
    if not engine_for(64, 1).poisson_constants(counts, out) or counts.min(initial=0) < 0:
        out[((counts < 0) | (np.floor(counts) < counts)).any(axis=1)] = -np.inf
    return out
