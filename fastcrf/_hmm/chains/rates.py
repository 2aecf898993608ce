"""A chain in continuous time, which is seen at the times of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.limits import require_memory
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm import logits
from fastcrf._hmm.chains.transitions import (
    COEF,
    PAIRS,
    RATES,
    Steps,
    Transitions,
    as_intercepts,
    long_run,
)
from fastcrf._hmm.data.record import entered_rows
from fastcrf._hmm.families.base import MStepSettings
from fastcrf._hmm.parameters import GENERATOR, LOGITS, NEXT_STATE, STATE, TERM, Param, Params, Slot
from fastcrf._kernels.hmm.updates import Update, logs, stationary_start
from fastcrf._kernels.stays.rates import Gaps

_BISECTIONS = 40
_LEAST_SHARE = 1e-15  # of an event in all the time seen; a rate of 0 would rule out later data


@dataclass(frozen=True, eq=False)
class Rates(Transitions):
    """A step's table is exp(Q gap). With covariates z of the row left, log Q_ab = coef · (1, z)."""

    usual_gap: float = 1.0  # in the training data, by which rates are drawn

    varies = True

    @property
    def source(self) -> str:
        return COEF if self.of_moves else RATES

    def params(self, k: int) -> dict[str, Param]:
        own = Param((k, k), PAIRS, GENERATOR)
        if self.of_moves:
            own = Param((k, k, 1 + len(self.of_moves.centre)), (STATE, NEXT_STATE, TERM), LOGITS)
        return {self.source: own} | super().params(k)

    def translated(self, given: Params) -> Params:
        """An exact state is never left, whether or not `init` says so."""
        given, slot, k = super().translated(given), self.slots[self.source], self.k
        plain = Slot(RATES, Param((k, k), PAIRS, GENERATOR), 0)
        if self.of_moves:
            given = as_intercepts(given, plain, slot, lambda rates: logs(rates + np.eye(k)))
        if not self.exact:
            return given
        values = slot.checked(given.get(slot.name, np.full(slot.shape, np.nan)), may_lack=True)
        never = np.zeros(slot.shape)
        if self.of_moves:
            never[~np.eye(k, dtype=bool), 0] = -np.inf
        rows = list(self.exact)
        never[rows] = np.where(np.isnan(values[rows]), never[rows], values[rows])
        values = values.copy()
        values[rows] = never[rows]
        return given | {slot.name: values}

    def check(self, name: str, value: Floats) -> None:
        if name == COEF and (abs(np.diagonal(value)) > 0).any():
            raise ValueError(f"{COEF}[a, a] must be 0, since staying has no rate")
        for state in self.exact if name == self.source else ():
            leaving = value[state, :, 0] > -np.inf if self.of_moves else value[state] > 0
            if np.delete(leaving, state).any():
                raise ValueError(f"exact_states must be absorbing, but {name}[{state}] leaves one")

    def hold(self, theta: Floats, free: Bools) -> None:
        super().hold(theta, free)
        own = self.slots[self.source].stored(free)
        own[np.diag_indices(len(own))] = False
        if self.of_moves:
            own[self.slots[COEF].stored(theta)[..., 0] == -np.inf] = False

    def rates(self, theta: Floats, covariates: Floats | None = None) -> Floats:
        """Return Q, with a diagonal of 0, for each row of covariates or else at their means."""
        values = self.slots[self.source].view(theta)
        if self.of_moves is None:
            return (values * (1 - np.eye(len(values))))[None]
        covariates = self.of_moves.centre[None] if covariates is None else covariates
        predictors = values[..., 0] + np.tensordot(covariates, values[..., 1:], (1, 2))
        return np.exp(np.minimum(predictors, np.log(GENERATOR.high))) * (1 - np.eye(len(values)))

    def complete(self, theta: Floats) -> None:
        unit_step = self.step(1, self.centre)
        self.slots["transmat"].write(theta, np.exp(self.log_tables(theta, unit_step)[0]))
        if self.of_moves is None:
            np.fill_diagonal(self.slots[RATES].stored(theta), 0 - self.rates(theta)[0].sum(axis=1))
        super().complete(theta)

    def long_run_shares(self, theta: Floats, start: Floats | None = None) -> Floats:
        (rates,) = self.rates(theta)
        rates /= rates.sum(axis=1).max() or 1
        table = rates + np.diag(np.maximum(1 - rates.sum(axis=1), 0))
        return stationary_start(table) if start is None else long_run(start, table)

    def mean_stays(self, theta: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / self.rates(theta)[0].sum(axis=1)

    def steps(self, columns: Floats, entered: Ints, is_recorded: Bools | None = None) -> Steps:
        """Without data, as in a forecast, an exact state is entered like any other."""
        p = len(self.centre)
        covariates, gaps = columns[entered - 1, :p], columns[entered, p] - columns[entered - 1, p]
        recorded = np.ones(len(gaps), bool) if is_recorded is None else is_recorded[entered]
        order = np.lexsort((gaps, *covariates.T))
        is_new = np.ones(len(gaps), bool)
        is_new[1:] = (covariates[order[1:]] != covariates[order[:-1]]).any(axis=1)
        groups = np.empty(len(gaps), np.int64)
        groups[order] = np.cumsum(is_new) - 1
        exact = [] if is_recorded is None else list(self.exact)
        return Steps(
            covariates[order[is_new]], (groups, gaps, order, recorded.view(np.uint8), exact)
        )

    def _kernel(self, theta: Floats, steps: Steps) -> Gaps:
        (groups, gaps, order, recorded, exact), k = steps.gaps, self.k
        n = len(gaps)
        require_memory(
            32 * n * k * k, f"a table for each of {n:,} steps", "use fewer rows or states"
        )
        is_exact = np.zeros(k, np.uint8)
        is_exact[exact] = True
        return Gaps(self.rates(theta, steps.covariates), groups, gaps, order, recorded, is_exact)

    def log_tables(self, theta: Floats, steps: Steps) -> Floats:
        return self._kernel(theta, steps).log_tables()

    def time_entries(
        self, theta: Floats, states: Ints, columns: Floats, offsets: Ints, rng: Any
    ) -> None:
        """Draw when each exact state of a sample was entered, and write that as its row's time."""
        rows, at = entered_rows(offsets), len(self.centre)
        rows = rows[np.isin(states[rows], self.exact) & (states[rows] != states[rows - 1])]
        ends = columns[np.column_stack([rows - 1, rows]).ravel()]
        entered = 1 + 2 * np.arange(len(rows))

        def log_entered_by(times: Floats) -> Floats:
            ends[entered, at] = times
            tables = self.log_tables(theta, self.steps(ends, entered))
            return tables[np.arange(len(rows)), states[rows - 1], states[rows]]

        low, high = columns[rows - 1, at], columns[rows, at]
        target = log_entered_by(high) + np.log1p(-rng.random(len(rows)))
        for _ in range(_BISECTIONS):
            is_late = log_entered_by(middle := (low + high) / 2) >= target
            low, high = np.where(is_late, low, middle), np.where(is_late, middle, high)
        columns[rows, at] = high

    def start(self, thetas: Floats, tables: Floats, given: Floats) -> None:
        super().start(thetas, tables, given)
        own, identity = self.slots[self.source].stored(thetas), np.eye(tables.shape[-1])
        rates = tables * (1 - identity) / self.usual_gap
        if self.of_moves:
            own[..., 0], own[..., 1:] = np.log(rates + identity), 0
        else:
            own[...] = rates

    def moves_update(self, fitting: MStepSettings, extra: Floats | None) -> Update:
        if self.of_moves:
            return logits.LogitUpdate(self.slots[COEF], self.of_moves.units, fitting)
        return _RatesUpdate(self, fitting)

    def move_statistics(self, theta: Floats, steps: Steps, tables: Floats, pairs: Floats) -> Floats:
        """With covariates, each rate is a Poisson regression of its jumps on the time at risk."""
        counts = self._kernel(theta, steps).counts(pairs)
        if self.of_moves is None:
            return counts.sum(axis=0)
        design, shape = self.of_moves.units.design(steps.covariates), (len(counts), -1)
        expected = self.rates(theta, steps.covariates) * counts.diagonal(0, 1, 2)[..., None]
        size = counts.shape[1] ** 2
        expected, counts = expected.reshape(shape[0], size).T, counts.reshape(shape[0], size).T
        information = np.array([design * own @ design.T for own in expected])
        return np.concatenate([information, ((counts - expected) @ design.T)[:, None]], axis=1)


class _RatesUpdate(Update):
    """Q_ab = the expected jumps from a to b, over the expected time in a.

    A stationary start π adds Σ s_b log π_b for the starts s. Its derivative by Q_ab is
    π_a (v_b − v_a), where (c − Q) v = s / π for any c > 0; so it acts as more jumps and more time.
    """

    def __init__(self, chain: Rates, fitting: MStepSettings) -> None:
        super().__init__(None, 0)
        self._chain, self._fitting = chain, fitting

    def clip_and_log_prior(self, theta: Floats) -> float:
        if self._chain.stationary:
            self._chain.slots["startprob"].write(theta, self._chain.long_run_shares(theta))
        return 0

    def maximise(self, new: Floats, old: Floats, counts: Floats) -> None:
        slot, k = self._chain.slots[RATES], counts.shape[1]
        jumps, times = counts[-k:], counts[-k:].diagonal()[:, None]
        if self._chain.stationary:
            (rates,), shares = self._chain.rates(old), old[:k]
            system = (rates.max() or 1) - rates + np.diag(rates.sum(axis=1))
            v = np.linalg.lstsq(system, counts[0] / np.where(shares, shares, 1))[0]
            v -= v.min()
            jumps, times = jumps + rates * np.outer(shares, v), times + (shares * v)[:, None]
        moves = slot.stored(self._fitting.free) & (
            times > self._fitting.least * self._chain.usual_gap
        )
        found = np.maximum(jumps, _LEAST_SHARE) / np.where(moves, times, 1)
        np.copyto(slot.stored(new), np.minimum(found, GENERATOR.high), where=moves)
