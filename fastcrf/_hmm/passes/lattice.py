"""The E-step on a lattice that is held whole, for the chains that the plain passes cannot take.

Those have a start for each sequence, a table for each step, or emissions that depend on earlier
states. In the last case a hidden state is the present state and some before it, as the digits of
one number with the present first, and results are summed over the earlier ones.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastcrf._chain.potentials import Potentials
from fastcrf._core.threads import position_work, split
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.chains.transitions import Steps
from fastcrf._hmm.data.record import entered_rows, first_rows
from fastcrf._hmm.passes.e_step import EStep, Expectation
from fastcrf._hmm.passes.forward_backward import ForwardBackward
from fastcrf._kernels.hmm.em import Step
from fastcrf._kernels.hmm.mean_adjusted import StepInRuns
from fastcrf._kernels.hmm.updates import Update

_BATCH = 1 << 22  # numbers in the tables of the sequences that are taken together


class _Batch(NamedTuple):
    sequences: slice
    rows: slice
    offsets: Ints
    entered: Ints  # the row of each step's end
    first_steps: Ints  # of the sequences that have any
    leaving: Ints  # the rows that those leave
    steps: Steps


class LatticeEStep(EStep):
    is_compiled = False

    def _batch(self, low: int, high: int) -> _Batch:
        offsets = self.data.offsets[low : high + 1]
        entered, first = entered_rows(offsets), offsets[0]
        steps = self.model.transitions.steps(self._columns, entered, self._is_recorded)
        rows, offsets, entered = slice(first, offsets[-1]), offsets - first, entered - first
        leaving = offsets[:-1][np.diff(offsets) > 1]
        first_steps = entered.searchsorted(leaving + 1)
        return _Batch(slice(low, high), rows, offsets, entered, first_steps, leaving, steps)

    @functools.cached_property
    def _batches(self) -> list[_Batch]:
        size = len(self.data) * self.model.n_hidden**2 * self.model.transitions.varies
        return [self._batch(*bounds) for bounds in split(self.data.offsets, 1 + size // _BATCH)]

    @functools.cached_property
    def _columns(self) -> Floats:
        columns = self.data.covariates
        return np.zeros((len(self.data), 0)) if columns is None else columns

    @functools.cached_property
    def _is_recorded(self) -> Any:
        """Which rows have a response or a label, and so may record the entry to an exact state."""
        if not self.model.transitions.exact:
            return None
        allowed = self.data.allowed
        return self.data.present() | (allowed is not None and allowed.certain() >= 0)

    @functools.cached_property
    def _firsts(self) -> Ints:
        return first_rows(self.data.offsets, 1)

    @functools.cached_property
    def _first_columns(self) -> Floats:
        return self._columns[self._firsts]

    @functools.cached_property
    def passes(self) -> ForwardBackward:
        data, k = self.data, self.model.n_hidden
        sizes = k, position_work(k), self.team
        return ForwardBackward(data.offsets, data.weights, *sizes, None, self._keeps_buffers)

    def step_in_runs(self, chain_updates: list[Update], updates: list[Update]) -> Step | None:
        """Return a compiled step of EM, for a small fit whose one factor needs hidden states."""
        model, k = self.model, self.model.n_hidden
        is_simple = len(updates) == 1 and self.data.covariates is None and self.data.allowed is None
        if not (self._remembering and is_simple and self.passes.is_one_call):
            return None
        kernel = self._remembering[0][1](*updates[0].tables)

        def in_runs(update: Update) -> Step:
            return self.passes.compiled_step((1 + k) * k, False, kernel, [update], [0], True)

        return StepInRuns(len(model.theta), model.k, chain_updates, updates[0], in_runs)

    def _log_starts(self) -> Floats:
        return self.model.transitions.log_starts(self.theta, self._first_columns)

    def _started_scores(self) -> Floats:
        """Return the scores of the hidden states, with each sequence's start in its first row."""
        scores = self.hidden_scores()
        scores[self._firsts] += self.model.hidden_starts(self._log_starts())
        return scores

    def _lattices(self, batches: list[_Batch]) -> Iterator[tuple[_Batch, Potentials, Floats]]:
        """Yield each batch, its potentials, and its tables among the model's own states."""
        model, scores = self.model, self._started_scores()
        ends = np.zeros(model.n_hidden)
        for batch in batches:
            tables = model.transitions.log_tables(self.theta, batch.steps)
            chain = model.hidden_tables(tables), ends, ends
            lattice = Potentials(scores[batch.rows], *chain, batch.offsets, self.team.size)
            yield batch, lattice, tables

    def potentials(self) -> Potentials:
        return next(self._lattices([self._batch(0, len(self.data.offsets) - 1)]))[1]

    def predicted(self) -> Floats:
        out = super().predicted()
        out[self._firsts] = np.exp(self.model.hidden_starts(self._log_starts()))
        return out

    def _hidden_posteriors(self) -> Floats:
        totals = np.zeros(len(self.data.offsets) - 1)
        rows = np.zeros((len(self.data), self.model.n_hidden))
        for batch, lattice, _ in self._lattices(self._batches):
            totals[batch.sequences] = _filled(lattice, "marginals", rows[batch.rows])
        self.require_paths(totals)
        return rows

    def _count_by_many_tables(self) -> tuple[Floats, Floats, Any]:
        """Return the log-likelihoods, the weighted posteriors, and the statistics of the moves."""
        model, weights, found = self.model, self.data.weights, []
        totals = np.zeros(len(self.data.offsets) - 1)
        rows = np.empty((len(self.data), model.n_hidden))
        for batch, lattice, tables in self._lattices(self._batches):
            pairs, own = np.zeros_like(lattice.tables), rows[batch.rows]
            totals[batch.sequences] = log_z = _filled(lattice, "pairwise_marginals", pairs)
            if log_z.min(initial=0) == -np.inf:
                return totals, rows, None
            # The pairs tell the posteriors of every row but those that are alone.
            own[batch.entered] = np.einsum("nab->nb", pairs)
            own[batch.leaving] = np.einsum("nab->na", pairs.take(batch.first_steps, axis=0))
            lengths = np.diff(batch.offsets)
            if len(alone := np.flatnonzero(lengths == 1)):
                firsts = batch.offsets[alone]
                own[firsts] = np.exp(lattice.scores[firsts] - log_z[alone, None])
            if weights is not None:
                by_row = np.repeat(weights[batch.sequences], lengths)[:, None]
                own *= by_row
                pairs *= by_row[batch.entered, None]
            arguments = self.theta, batch.steps, tables, model.own_pairs(pairs)
            found.append(model.transitions.move_statistics(*arguments))
        return totals, rows, sum(found)

    def _count_by_one_table(self) -> tuple[Floats, Floats, Floats]:
        """Do the same by the plain passes, whose even start the scores undo."""
        model, scores = self.model, self._started_scores()
        scores[self._firsts] += np.log(k := model.n_hidden)
        table = np.exp(model.hidden_tables(self.log_chain()[1]))
        make = functools.partial(self.passes.engine.GivenEmissions, scores)
        start, rows = np.full(k, 1 / k), np.empty_like(scores)
        totals, counts = self.passes.run(start, table, make, with_counts=True, posteriors=rows)
        assert counts is not None
        return totals, rows, model.own_pairs(counts[1 : 1 + k])

    def log_likelihoods(self) -> Floats:
        return np.concatenate([own.log_partition() for _, own, _ in self._lattices(self._batches)])

    def posteriors(self) -> Floats:
        return self.model.own_states(self._hidden_posteriors())

    def last_posteriors(self) -> Floats:
        has_rows = np.diff(self.data.offsets) > 0
        last = np.zeros((len(has_rows), self.model.n_hidden))
        last[has_rows] = self._hidden_posteriors()[self.data.offsets[1:][has_rows] - 1]
        return last

    def best_paths(self) -> Ints:
        if len(self._batches) > 1:  # so that an error has the sequence's own number
            self.require_paths(self.log_likelihoods())
        paths = [lattice.viterbi().path for _, lattice, _ in self._lattices(self._batches)]
        return self.model.own_path(np.concatenate(paths))

    def _one_lattice(self, s: int) -> Potentials:
        return next(self._lattices([self._batch(s, s + 1)]))[1]

    def expect(self, with_pairs: bool) -> Expectation:
        varies = self.model.transitions.varies
        count = self._count_by_many_tables if varies else self._count_by_one_table
        totals, rows, moves = count()
        if (log_likelihood := self.data.total(totals)) == -np.inf:
            return Expectation(log_likelihood)
        if moves.ndim == 2:  # the update of one table, or of rates, reads the starts first
            starts = np.einsum("nb->b", rows.take(self._firsts, axis=0))
            moves = np.vstack([self.model.own_states(starts), moves])
        return self._expectation(log_likelihood, rows, moves)

    def _expectation(self, total: float, rows: Floats, moves: Floats) -> Expectation:
        """Gather every update's statistics, from weighted posteriors and those of the moves."""
        model, own, chain = self.model, self.model.own_states(rows), [moves]
        if not model.transitions.stationary:
            firsts = self._first_columns, own.take(self._firsts, axis=0)
            chain.insert(0, model.transitions.start_statistics(self.theta, *firsts))
        counts = None
        if self._kernels or (self._tabulated is not None and self._tabulated.codes is not None):
            counts = self.engine.emission_counts(self.emissions()(), own)
        factors = self._factor_statistics(counts, own, rows)
        return Expectation(total, np.einsum("nb->b", own), chain + factors)


def _filled(lattice: Potentials, method: str, out: Floats) -> Floats:
    """Fill an array by a method of the chain's kernel, and return the log-likelihoods."""
    return lattice.totals(lambda kernel, log_z: getattr(kernel, method)(log_z, out), 2)
