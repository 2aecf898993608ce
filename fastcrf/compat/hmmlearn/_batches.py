"""Scoring, decoding and the E-step, on all sequences at once wherever the hooks allow it.

A built-in model's emissions are a kernel. An overridden likelihood is called on each sequence,
and the engine takes the results. Only the hooks that see lattices, and parameters or data with
which hmmlearn gives NaN, need the slow way, one sequence at a time.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._kernels.checks import are_within
from fastcrf.compat.hmmlearn import _hmmc
from fastcrf.compat.hmmlearn._data import Data, float_array
from fastcrf.compat.hmmlearn._densities import precomputed, quiet_log
from fastcrf.compat.hmmlearn._engine import Batch, Emissions, Passes
from fastcrf.compat.hmmlearn._hooks import LATTICE_HOOKS, POSTERIOR_HOOKS, Hooks, Stats, overrides

_SAFE_LOG = math.log(_hmmc.LEAST_STEP) + 1


def _refuse_underflow(batch: Batch) -> None:
    """Raise hmmlearn's error for underflow.

    The engine would cope, but programs that ask for scaling may rely on the error.
    """
    start, table, emissions, offsets = batch
    # If each row sums to over a half, a step is at least half as likely as its least density.
    is_bounded = min(start.sum(), table.sum(axis=1).min()) > 0.5
    is_table = emissions.kernel == "CategoricalEmissions"
    if is_bounded and is_table and emissions.tables[0].min() > math.exp(_SAFE_LOG):
        return
    scores = emissions.log_densities()
    if not (is_bounded and scores.min() > _SAFE_LOG):
        _hmmc.forward_filter(start, table, scores, offsets)


class Batches(Hooks):
    """The methods that choose between one pass over all sequences and the hooks on each."""

    # Overridable methods that both the likelihoods and the statistics of a built-in model call.
    _density_hooks: tuple[str, ...] = ()

    def _scoring_kernel(self, data: Data, exact_logs: bool = False) -> Emissions | None:
        """Make a built-in model's emissions. With `exact_logs`, they round as hmmlearn's do."""
        return None

    def _fitting_kernel(self, data: Data) -> Emissions | None:
        return self._scoring_kernel(data)

    def _count_from_kernel(self, stats: Stats, counts: Floats) -> bool:
        """Add the kernel's counts of emissions to `stats`, or return False and add nothing."""
        return False

    def _count_from_posteriors(self, stats: Stats, X: Any, posteriors: Floats) -> None:
        """Add the emissions' statistics, for any number of sequences."""

    def _batch_of(
        self, data: Data, chain: tuple[Any, Any], kernel: Emissions | None, hook: str, scaling: bool
    ) -> Batch | None:
        """Prepare a pass over all sequences, or return None if the values are unsafe.

        Without a safe kernel, the densities come from the method that `hook` names.
        """
        start, table, offsets = float_array(chain[0]), float_array(chain[1]), data.offsets
        if kernel is None or not kernel.is_safe:
            frames = [getattr(self, hook)(X) for X in data.sequences()]
            stacked = float_array(frames[0] if len(frames) == 1 else np.concatenate(frames))
            kernel = precomputed(quiet_log(stacked) if scaling else stacked)
            ends = list(itertools.accumulate(map(len, frames), initial=0))
            if ends != offsets.tolist():
                offsets = np.unique(np.array(ends, np.int64))  # a hook may drop or add rows
        k = kernel.k
        if start.shape != (k,) or table.shape != (k, k):
            raise ValueError(
                f"shape mismatch: the emissions have {k} states, but the start has shape "
                f"{start.shape} and the transitions {table.shape}"
            )
        if not (kernel.is_safe and are_within(start, 0, 2) and are_within(table.ravel(), 0, 2)):
            return None
        batch = Batch(start, table, kernel, offsets)
        if scaling:
            _refuse_underflow(batch)
        return batch

    def _scoring_batch(self, data: Data, scaling: bool, exact_logs: bool = False) -> Batch | None:
        hooks, chain = self._scoring_likelihoods, (self.startprob_, self.transmat_)
        is_overridden = overrides(self, hooks + self._density_hooks)
        kernel = None if is_overridden else self._scoring_kernel(data, exact_logs)
        return self._batch_of(data, chain, kernel, hooks[scaling], scaling)

    def _score_sequences(
        self, data: Data, with_posteriors: bool, scaling: bool
    ) -> tuple[float, Floats]:
        needs_lattices = with_posteriors and overrides(self, POSTERIOR_HOOKS)
        if not needs_lattices and (batch := self._scoring_batch(data, scaling)):
            with Passes() as passes:
                if not with_posteriors:
                    return passes.run(batch)[0], np.empty((0, self.n_components))
                posteriors = batch.emissions.new_lattice()
                if (total := passes.run(batch, posteriors=posteriors)[0]) > -math.inf:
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
        return self._score_sequences(Data(X, lengths), compute_posteriors, scaling=False)

    def _score_scaling(
        self, X: Any, lengths: Any = None, *, compute_posteriors: bool
    ) -> tuple[float, Floats]:
        return self._score_sequences(Data(X, lengths), compute_posteriors, scaling=True)

    def _do_estep(self, X: Any, lengths: Any) -> tuple[Stats, float]:
        with Passes() as passes:
            return self._e_step(Data(X, lengths), passes)

    def _e_step(self, data: Data, passes: Passes) -> tuple[Stats, float]:
        """Return the sufficient statistics and the log-likelihood."""
        scaling = self._is_scaling()
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        if not overrides(self, LATTICE_HOOKS + self._density_hooks):
            hooks = self._fitting_likelihoods
            kernel = None if overrides(self, hooks) else self._fitting_kernel(data)
            batch = self._batch_of(data, self._fitting_chain(), kernel, hooks[scaling], scaling)
            if batch and (total := self._count_batch(stats, data, batch, passes)) > -math.inf:
                return stats, total
        total = 0.0
        for X in data.sequences():
            frames, log_z, *others = (self._fit_scaling if scaling else self._fit_log)(X)
            self._accumulate_sufficient_statistics(stats, X, frames, *others)
            total += log_z
        return stats, total

    def _count_batch(self, stats: Stats, data: Data, batch: Batch, passes: Passes) -> float:
        """Return the log-likelihood and, unless the data is impossible, add to `stats`."""
        k, with_pairs, emissions = len(batch.start), "t" in self.params, batch.emissions
        posteriors = emissions.new_lattice() if emissions.kernel == "GivenEmissions" else None
        total, counts = passes.run(
            batch, with_counts=True, with_pairs=with_pairs, posteriors=posteriors
        )
        if not total > -math.inf:
            return total
        self._count_starts(stats, len(data.offsets) - 1, counts[0])
        if with_pairs:
            stats["trans"] += counts[1 : 1 + k]
        if posteriors is None and not self._count_from_kernel(stats, counts[1 + k :]):
            posteriors = emissions.new_lattice()
            passes.run(batch, posteriors=posteriors)
        if posteriors is not None:
            self._count_from_posteriors(stats, data.X, posteriors)
        return total
