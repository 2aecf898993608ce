"""Forward-backward where every step has a table of its own."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastcrf._chain.potentials import Potentials
from fastcrf._core.limits import require_memory
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.emissions.family import Family
from fastcrf._hmm.forward_backward import emissions_of
from fastcrf._hmm.transitions.logit import Logit, log_tables
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.m_step import logs


class VaryingPasses:
    """What `ForwardBackward` offers, but with the whole lattice in memory."""

    is_one_call = False

    def __init__(self, family: Family, observed: Observed, k: int, team: Team) -> None:
        self.family, self.observed, self._k, self._n_jobs = family, observed, k, team.size
        self._lengths = np.diff(observed.offsets)
        self.longest = int(self._lengths.max(initial=0))
        self._firsts = observed.offsets[:-1][self._lengths > 0]

    def __sizeof__(self) -> int:  # by which Dask judges the cost of moving it
        return 8 * int(self.observed.offsets[-1])

    @functools.cached_property
    def _entered(self) -> Floats:
        """The covariates of each edge."""
        assert self.observed.covariates is not None
        return np.delete(self.observed.covariates, self._firsts, axis=0)

    @functools.cached_property
    def _row_weights(self) -> Floats | None:
        weights = self.observed.weights
        return None if weights is None else np.repeat(weights, self._lengths)[:, None]

    def potentials(self, params: Params, prepared: Any) -> tuple[Potentials, Any]:
        """The scores and tables of the whole lattice, and the kernel that gave the scores."""
        n, k, offsets = int(self.observed.offsets[-1]), self._k, self.observed.offsets
        require_memory(24 * n * k, f"a table of {n:,} positions", "pass fewer at a time")
        emissions = emissions_of(self.family, prepared, self.observed, k)()
        scores = np.empty((n, k))
        engine_for(64, k).Decoder(emissions).scores(0, scores)
        chain = log_tables(params, self._entered), logs(params["startprob"]), np.zeros(k)
        return Potentials(scores, *chain, offsets, self._n_jobs), emissions

    def run(
        self,
        params: Params,
        prepared: Any,
        *,
        posteriors: Floats | None = None,
        last: Floats | None = None,
    ) -> tuple[Floats, None]:
        potentials, _ = self.potentials(params, prepared)
        if posteriors is None and last is None:
            return potentials.log_partition(), None
        rows = np.zeros_like(potentials.scores) if posteriors is None else posteriors
        totals = potentials.totals(lambda kernel, log_z: kernel.marginals(log_z, rows))
        if last is not None:
            last[self._lengths > 0] = rows[self.observed.offsets[1:][self._lengths > 0] - 1]
        return totals, None

    def expect(
        self, transitions: Logit, params: Params, prepared: Any, posteriors: Floats | None
    ) -> tuple[Floats, Any, Any]:
        """As `ForwardBackward.run` with counts, and then the statistics of the transitions."""
        potentials, emissions = self.potentials(params, prepared)
        rows = np.zeros_like(potentials.scores) if posteriors is None else posteriors
        pairs = np.zeros_like(potentials.tables)

        def both(kernel: Any, log_z: Floats) -> None:
            kernel.marginals(log_z, rows)
            kernel.pairwise_marginals(log_z, pairs)

        totals = potentials.totals(both, 2)
        if totals.min(initial=0) == -np.inf:
            return totals, None, None
        if (weights := self._row_weights) is not None:
            rows *= weights
            pairs *= np.delete(weights, self._firsts, axis=0)[..., None]
        own = engine_for(64, self._k).emission_counts(emissions, rows)
        counts = np.vstack([rows[self._firsts].sum(axis=0), np.einsum("nab->ab", pairs), own])
        return totals, counts, transitions.statistics(self._entered, potentials.tables, pairs)
