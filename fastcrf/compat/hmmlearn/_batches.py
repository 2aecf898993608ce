"""Scoring, decoding and the E-step, on all sequences at once wherever the hooks allow it.

A built-in model's emissions are a kernel. An overridden likelihood is called on each sequence,
and the engine takes the results. Only the hooks that see lattices, and parameters or data with
which hmmlearn gives NaN, need the slow way, one sequence at a time.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._kernels.checks import are_within
from fastcrf.compat.hmmlearn import _hmmc
from fastcrf.compat.hmmlearn._data import Data, floats
from fastcrf.compat.hmmlearn._densities import given, log_of
from fastcrf.compat.hmmlearn._engine import Emissions, Passes
from fastcrf.compat.hmmlearn._hooks import FITTING, POSTERIORS, Hooks, Stats, overrides

_SAFE_LOG = math.log(_hmmc.LEAST_STEP) + 1


class _Batch(NamedTuple):
    passes: Passes
    start: Floats
    table: Floats
    emissions: Emissions

    def forward_backward(self, **outputs: Any) -> tuple[float, Any]:
        return self.passes.forward_backward(self.start, self.table, self.emissions, **outputs)

    def new_posteriors(self) -> Floats:
        return np.empty((self.emissions.rows, self.emissions.k))

    def refuse_underflow(self) -> None:
        """Raise hmmlearn's error for underflow.

        The engine would cope, but programs that ask for scaling may rely on the error.
        """
        if min(self.start.sum(), self.table.sum(axis=1).min()) > 0.5:
            # A step is then at least half as likely as the least of its densities.
            is_table = self.emissions.kernel == "CategoricalEmissions"
            if is_table and self.emissions.tables[0].min() > math.exp(_SAFE_LOG):
                return
            scores = self.emissions.log_densities()
            if scores.min() > _SAFE_LOG:
                return
        else:
            scores = self.emissions.log_densities()
        _hmmc.filtered(self.start, self.table, scores, self.passes.offsets)


class Batches(Hooks):
    # Overridable methods that both the likelihoods and the statistics of a built-in model call.
    _density_hooks: tuple[str, ...] = ()

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions | None:
        """Make a built-in model's emission kernel.

        With `exact_logs`, it rounds as hmmlearn does.
        """
        return None

    def _fitting_kernel(self, data: Data) -> Emissions | None:
        return self._scoring_kernel(data)

    def _count_from_kernel(self, stats: Stats, counts: Floats) -> bool:
        """Add the kernel's counts of emissions to `stats`, or return False and add nothing."""
        return False

    def _count_from_posteriors(self, stats: Stats, X: Any, posteriors: Floats) -> None:
        """Add the emissions' statistics, for any number of sequences."""

    def _has_own_likelihood(self, names: tuple[str, str]) -> bool:
        return overrides(self, names + self._density_hooks)

    def _batch_of(
        self, data: Data, chain: tuple[Any, Any], kernel: Emissions | None, hook: str, scaling: bool
    ) -> _Batch | None:
        """Prepare a pass over all sequences, or return None if the values are unsafe."""
        start, table, offsets = floats(chain[0]), floats(chain[1]), data.offsets
        if kernel is None or not kernel.is_sound:
            frames = [getattr(self, hook)(X) for X in data.sequences()]
            stacked = floats(frames[0] if len(frames) == 1 else np.concatenate(frames))
            kernel = given(log_of(stacked) if scaling else stacked)
            ends = list(itertools.accumulate(map(len, frames), initial=0))
            if ends != offsets.tolist():
                offsets = np.unique(np.array(ends, np.int64))  # a hook may drop or add rows
        k = kernel.k
        if start.shape != (k,) or table.shape != (k, k):
            raise ValueError(
                f"shape mismatch: the emissions have {k} states, but the start has shape "
                f"{start.shape} and the transitions {table.shape}"
            )
        if not (kernel.is_sound and are_within(start, 0, 2) and are_within(table.ravel(), 0, 2)):
            return None
        batch = _Batch(data.passes(offsets, kernel), start, table, kernel)
        if scaling:
            batch.refuse_underflow()
        return batch

    def _scoring_batch(self, data: Data, scaling: bool, exact_logs: bool = False) -> _Batch | None:
        names, chain = self._scoring_likelihoods, (self.startprob_, self.transmat_)
        kernel = None if self._has_own_likelihood(names) else self._scoring_kernel(data, exact_logs)
        return self._batch_of(data, chain, kernel, names[scaling], scaling)

    def _score_sequences(
        self, X: Any, lengths: Any, with_posteriors: bool, scaling: bool
    ) -> tuple[float, Floats]:
        with Data(X, lengths) as data:
            is_hooked = with_posteriors and overrides(self, POSTERIORS)
            if not is_hooked and (batch := self._scoring_batch(data, scaling)):
                if not with_posteriors:
                    return batch.forward_backward()[0], np.empty((0, self.n_components))
                posteriors = batch.new_posteriors()
                if (total := batch.forward_backward(posteriors=posteriors)[0]) > -math.inf:
                    return total, posteriors
        chain, likelihood = (self.startprob_, self.transmat_), self._scoring_likelihoods[scaling]
        frames = map(getattr(self, likelihood), data.sequences())
        totals, rows = zip(
            *(self._lattices_of(chain, f, scaling)[1:3] for f in frames), strict=True
        )
        return sum(totals), np.concatenate(rows)[: None if with_posteriors else 0]

    def _score_log(
        self, X: Any, lengths: Any = None, *, compute_posteriors: bool
    ) -> tuple[float, Floats]:
        return self._score_sequences(X, lengths, compute_posteriors, scaling=False)

    def _score_scaling(
        self, X: Any, lengths: Any = None, *, compute_posteriors: bool
    ) -> tuple[float, Floats]:
        return self._score_sequences(X, lengths, compute_posteriors, scaling=True)

    def _batched_viterbi(self, data: Data) -> tuple[float, Ints] | None:
        if overrides(self, ["_decode_viterbi"]):
            return None
        batch = self._scoring_batch(data, scaling=False, exact_logs=True)
        return batch and batch.passes.viterbi(batch.start, batch.table, batch.emissions)

    def _do_estep(self, X: Any, lengths: Any) -> tuple[Stats, float]:
        with Data(X, lengths) as data:
            return self._e_step(data, *self._fitting_overrides())

    def _fitting_overrides(self) -> tuple[bool, bool]:
        """Tell whether overridden hooks need the lattices, and whether one is a likelihood."""
        needs_lattices = overrides(self, FITTING + self._density_hooks)
        return needs_lattices, self._has_own_likelihood(self._fitting_likelihoods)

    def _e_step(self, data: Data, needs_lattices: bool, is_own: bool) -> tuple[Stats, float]:
        scaling = self._is_scaling()
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        total = None if needs_lattices else self._batched_e_step(stats, data, is_own, scaling)
        if total is None:
            total = 0.0
            for X in data.sequences():
                frames, log_z, *others = (self._fit_scaling if scaling else self._fit_log)(X)
                self._accumulate_sufficient_statistics(stats, X, frames, *others)
                total += log_z
        return stats, total

    def _batched_e_step(
        self, stats: Stats, data: Data, is_own: bool, scaling: bool
    ) -> float | None:
        kernel = None if is_own else self._fitting_kernel(data)
        hook = self._fitting_likelihoods[scaling]
        batch = self._batch_of(data, self._fitting_chain(), kernel, hook, scaling)
        if batch is None:
            return None
        k, with_pairs = batch.emissions.k, "t" in self.params
        posteriors = batch.new_posteriors() if batch.emissions.kernel == "GivenEmissions" else None
        total, counts = batch.forward_backward(
            with_counts=True, with_pairs=with_pairs, posteriors=posteriors
        )
        if not total > -math.inf:
            return None
        self._count_starts(stats, len(data.offsets) - 1, counts[0])
        if with_pairs:
            stats["trans"] += counts[1 : 1 + k]
        if posteriors is None and not self._count_from_kernel(stats, counts[1 + k :]):
            posteriors = batch.new_posteriors()
            batch.forward_backward(posteriors=posteriors)
        if posteriors is not None:
            self._count_from_posteriors(stats, data.X, posteriors)
        return total
