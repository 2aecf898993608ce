"""The E-step of a chain with explicit durations, which sums over whole stays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import require_memory
from fastcrf._core.threads import Team, split
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.model import Model
from fastcrf._hmm.passes.e_step import Expectation
from fastcrf._hmm.passes.lattice import LatticeEStep
from fastcrf._kernels.stays.durations import Stays


class StaysEStep(LatticeEStep):
    @property
    def _durations(self) -> Durations:
        assert isinstance(self.model.transitions, Durations)
        return self.model.transitions

    @functools.cached_property
    def _longest(self) -> int:
        return int(np.diff(self.data.offsets).max(initial=1))

    def _run(
        self, task: Callable[[Stays, Ints, Floats, slice, Floats], Any]
    ) -> tuple[Floats, Floats, list[Any]]:
        """Share the sequences among threads. Return their totals, the tables and the results."""
        require_memory(64 * len(self.data) * self.k, "the lattice of stays", "pass fewer positions")
        tables = self._durations.tables(self.theta, self._longest)
        scores, moves = self._started_scores(), self.log_chain()[1]
        offsets, totals = self.data.offsets, np.zeros(len(self.data.offsets) - 1)

        def run(bounds: tuple[int, int]) -> Any:
            own, kernel = slice(*bounds), Stays(tables, moves, scores, self._longest)
            return task(kernel, offsets[bounds[0] : bounds[1] + 1], totals[own], own, tables)

        return totals, tables, self.team.map(run, split(offsets, self.team.size))

    def _count(self, weights: Floats | None) -> tuple[Floats, Floats, Floats, Any]:
        """Return the log-likelihoods, the posteriors, the tables, and the stays and the moves."""
        rows = np.zeros((len(self.data), self.k))

        def task(kernel: Stays, offsets: Ints, totals: Floats, own: slice, tables: Floats) -> Any:
            counts = np.zeros_like(tables), np.zeros((self.k, self.k))
            kernel.sum(
                offsets, totals, None, rows, None if weights is None else weights[own], *counts
            )
            return counts

        totals, tables, shares = self._run(task)
        return totals, rows, tables, map(sum, zip(*shares, strict=True))

    def _ahead(self) -> tuple[Floats, Floats]:
        """Return the log-likelihoods, and log P(state, earlier rows) without the start."""
        out = self.new_rows(len(self.data))
        return self._run(lambda kernel, *own: kernel.sum(*own[:2], out))[0], out

    def potentials(self) -> Potentials:
        raise ValueError(
            "with durations the states form no Markov chain, so there is no chain and no "
            "predict_nbest; use predict or predict_proba"
        )

    def log_forward(self) -> Floats:
        return self._ahead()[1] + self._started_scores()

    def filtered(self) -> Floats:
        totals, ahead = self._ahead()
        self.require_paths(totals)
        return _normalised(ahead + self._started_scores())

    def predicted(self) -> Floats:
        totals, ahead = self._ahead()
        self.require_paths(totals)
        ahead[self._firsts] = self._log_starts()
        return _normalised(ahead)

    def log_likelihoods(self) -> Floats:
        return self._run(lambda kernel, *own: kernel.sum(*own[:2]))[0]

    def posteriors(self) -> Floats:
        totals, rows, _, _ = self._count(None)
        self.require_paths(totals)
        return rows

    def best_paths(self) -> Ints:
        path = np.empty(len(self.data), np.int64)
        self.require_paths(self._run(lambda kernel, *own: kernel.decode(*own[:2], path))[0])
        return path

    def forecast(self, steps: int, columns: Floats | None) -> Floats:
        """Predict the states of some more rows after each sequence, in which all is missing.

        `columns` are the chain's, for those rows. The result is (sequences, steps, states).
        """
        data, lengths = self.data, np.diff(self.data.offsets)
        ends = data.offsets[1:].repeat(steps)
        if data.covariates is not None and columns is not None:
            columns = np.insert(data.covariates, ends, columns, axis=0)
        longer = Data(data.blocks, offsets_of(lengths + steps), covariates=columns)
        scores = np.insert(self.hidden_scores(), ends, 0, axis=0)
        predicted = _ScoredStays(self.model, longer, self.team, scores).predicted()
        return predicted[ends + np.arange(len(ends))].reshape(len(lengths), steps, self.k)

    def _one_lattice(self, s: int) -> Potentials:
        """Return a lattice that runs out of paths at the same position as the sequence does."""
        rows, free = self.log_forward()[slice(*self.data.offsets[s : s + 2])], np.zeros(self.k)
        return Potentials(rows, np.zeros((self.k, self.k)), free, free, offsets_of([len(rows)]))

    def expect(self, with_pairs: bool) -> Expectation:
        totals, rows, tables, (stays, moves) = self._count(self.data.weights)
        if (log_likelihood := self.data.total(totals)) == -np.inf:
            return Expectation(log_likelihood)
        own = self._durations.stay_statistics(self.theta, tables, stays)
        counts = np.column_stack([rows[self._firsts].sum(axis=0), moves.T, own.reshape(self.k, -1)])
        return self._expectation(log_likelihood, rows, counts)


class _ScoredStays(StaysEStep):
    """The same on log densities that are given, so that the blocks of its data are not read."""

    def __init__(self, model: Model, data: Data, team: Team, scores: Floats) -> None:
        super().__init__(model, data, team)
        self._scores = scores

    def hidden_scores(self) -> Floats:
        return self._scores.copy()


def _normalised(logs: Floats) -> Floats:
    shares = np.exp(logs - logs.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)
