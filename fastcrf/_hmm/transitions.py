"""The chain of an HMM: its start and its moves, with their M-steps.

Every kind of chain has "startprob" and "transmat" as the first 1 + k rows of θ, even where they are
derived from its other parameters.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastcrf._core.limits import MAX_WEIGHT, require_memory
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.families.base import MStepSettings
from fastcrf._hmm.parameters import (
    NEXT_STATE,
    PROBABILITIES,
    STATE,
    TERM,
    Domain,
    Param,
    Params,
    Slot,
    pseudo_counts,
)
from fastcrf._hmm.regression import RUNAWAY, Standard, newton_step
from fastcrf._kernels.hmm.extrapolation import Kind
from fastcrf._kernels.hmm.updates import DirichletUpdate, StationaryUpdate, Update, stationary_start

COEF = "transition_coef"

Slots = Mapping[str, Slot]
PseudoCounts = dict[str, Floats | None]  # of the start and of the moves


@functools.lru_cache
def _plain_slots(k: int) -> dict[str, Slot]:
    return {
        "startprob": Slot("startprob", Param((k,), (STATE,), PROBABILITIES), 0),
        "transmat": Slot("transmat", Param((k, k), (STATE, NEXT_STATE), PROBABILITIES), k),
    }


@dataclass(frozen=True)
class Transitions:
    """A free start, and one table of moves."""

    names: ClassVar[tuple[str, ...]] = "startprob", "transmat"  # what can be learned
    derived: ClassVar[tuple[str, ...]] = ()
    is_exact: ClassVar[bool] = True  # its updates are a whole M-step

    def slots(self, k: int) -> dict[str, Slot]:
        return _plain_slots(k)

    def check(self, name: str, value: Floats) -> None:
        """Refuse a value that has the right shape and range, but is still not valid."""

    def hold(self, slots: Slots, free: Bools) -> None:
        """Mark the entries of θ that are never learned."""
        for name in self.derived:
            free[slots[name].span] = False

    def complete(self, slots: Slots, theta: Floats) -> None:
        """Write the derived parameters, from those that are learned."""

    def start(self, slots: Slots, thetas: Floats, tables: Floats) -> None:
        """Write its parameters into each row of θ, from an even start and a table for each."""
        k = tables.shape[-1]
        thetas[..., :k], thetas[..., k : k * (1 + k)] = 1 / k, tables.reshape(-1, k * k)

    def pseudo_counts(
        self, slots: Slots, hmm: Any, fixed: Collection[str], smoothing: float
    ) -> PseudoCounts:
        """Read the priors of the start and of the moves from an estimator's options.

        One sequence shows one start, and would rule out all the others. So by default the states
        share one more sequence among them, and each move gains the count `smoothing`.
        """
        found = {}
        for name, extra in ("startprob", 1 / slots["startprob"].size), ("transmat", smoothing):
            option, is_derived = f"{name}_prior", name in self.derived
            if (value := getattr(hmm, option)) is None:
                value = 1 if is_derived or name in fixed else 1 + extra
            found[name] = pseudo_counts(value, option, slots[name])
            if is_derived and found[name] is not None:
                raise ValueError(f"{name} follows from {self.names[-1]}, so leave out {option}")
        return found

    def updates(self, slots: Slots, fitting: MStepSettings, extra: PseudoCounts) -> list[Update]:
        """Return the M-steps of the start and then of the moves."""
        k, common = slots["startprob"].size, (fitting.free, fitting.least)
        return [
            DirichletUpdate(*common, 0, (1, k), False, extra["startprob"]),
            DirichletUpdate(*common, k, (k, k), False, extra["transmat"], 1),
        ]

    def warning(self, params: Params, fixed: Collection[str]) -> str | None:
        """Say what is degenerate about fitted parameters."""
        return None


class Stationary(Transitions):
    """A chain that starts from the stationary distribution of its table."""

    names = ("transmat",)
    derived = ("startprob",)
    is_exact = False

    def complete(self, slots: Slots, theta: Floats) -> None:
        slots["startprob"].write(theta, stationary_start(slots["transmat"].view(theta)))

    def updates(self, slots: Slots, fitting: MStepSettings, extra: PseudoCounts) -> list[Update]:
        k = slots["startprob"].size
        return [StationaryUpdate(fitting.free, fitting.least, k, extra["transmat"])]


@dataclass(frozen=True)
class Logit(Transitions):
    """Moves that depend on covariates z of the row that they enter.

    P(b | a, z) ∝ exp(coef[a, b] · (1, z)), with coef[a, a] = 0.
    """

    terms: Standard  # the covariates' means and standard deviations in the training data
    units: Standard  # in which a fit steps; they differ from those where there are outliers

    names = "startprob", COEF
    derived = ("transmat",)
    is_exact = False

    def slots(self, k: int) -> dict[str, Slot]:
        shape, axes = (k, k, 1 + len(self.terms.centre)), (STATE, NEXT_STATE, TERM)
        param = Param(shape, axes, Domain(Kind.REAL, -MAX_WEIGHT, MAX_WEIGHT))
        return _plain_slots(k) | {COEF: Slot(COEF, param, k * (1 + k))}

    def check(self, name: str, value: Floats) -> None:
        if name == COEF and np.diagonal(value).any():
            raise ValueError(f"{COEF}[a, a] must be 0, since staying is the reference")

    def hold(self, slots: Slots, free: Bools) -> None:
        super().hold(slots, free)
        coef = slots[COEF].stored(free)
        coef[np.diag_indices(len(coef))] = False

    def complete(self, slots: Slots, theta: Floats) -> None:
        at_means = log_tables(slots[COEF].view(theta), self.terms.centre[None])[0]
        slots["transmat"].write(theta, np.exp(at_means))

    def start(self, slots: Slots, thetas: Floats, tables: Floats) -> None:
        super().start(slots, thetas, tables)
        coef, logs = slots[COEF].stored(thetas), np.log(tables)
        coef[..., 0], coef[..., 1:] = logs - logs.diagonal(0, 1, 2)[..., None], 0

    def updates(self, slots: Slots, fitting: MStepSettings, extra: PseudoCounts) -> list[Update]:
        return [super().updates(slots, fitting, extra)[0], _LogitUpdate(self, slots, fitting)]

    def statistics(self, covariates: Floats, logs: Floats, pairs: Floats) -> Floats:
        """Return for each state the information, and the gradient as one more row.

        The covariates, the log tables and the posteriors of the pairs have a row for each move.
        """
        design, (n, k, _) = self.units.design(covariates), pairs.shape
        p = len(design)
        tables, pairs = np.exp(logs.transpose(1, 2, 0)), pairs.transpose(1, 2, 0).copy()
        sums, others = np.empty((k, k * p + 1, k * p)), 1 - np.eye(k)
        for a in range(k):
            # 1 − P(b) is summed from the other moves, or it would round to 0 on a far covariate.
            mass, rest = pairs[a].sum(axis=0), others @ tables[a]
            sums[a, -1] = ((pairs[a] * rest - (others @ pairs[a]) * tables[a]) @ design.T).ravel()
            spread = (tables[a][:, None] * design).reshape(k * p, n)
            sums[a, :-1] = -(weighted := spread * mass) @ spread.T
            for b, block in enumerate(weighted.reshape(k, p, n) * rest[:, None] @ design.T):
                sums[a, b * p : b * p + p, b * p : b * p + p] = block
        return sums

    def warning(self, params: Params, fixed: Collection[str]) -> str | None:
        if COEF not in fixed and self.units.largest_slope(params[COEF]) > RUNAWAY:
            return f"{COEF} grows without limit, as it does where a covariate decides a move"
        return None


class _LogitUpdate(Update):
    """One Newton step of each state's multinomial regression on the expected moves."""

    def __init__(self, logit: Logit, slots: Slots, fitting: MStepSettings) -> None:
        super().__init__(None, 0)
        self._logit, self._slots, self._fitting = logit, slots, fitting

    def maximise(self, new: Floats, old: Floats, counts: Floats) -> None:
        slot, units, k = self._slots[COEF], self._logit.units, len(counts)
        coef, (curvatures,) = slot.stored(new), self.curvatures(counts)
        is_visited = curvatures.sum(axis=1, keepdims=True) > self._fitting.least
        moves = slot.stored(self._fitting.free).reshape(k, -1) & is_visited
        step = newton_step(
            counts[:, -1], counts[:, :-1], moves, 0, units.slopes(coef).reshape(k, -1)
        )
        coef += units.raw(step.reshape(coef.shape))

    def curvatures(self, counts: Floats) -> list[Floats]:
        return [np.diagonal(counts, axis1=1, axis2=2)]


def log_tables(coef: Floats, covariates: Floats) -> Floats:
    """Return log P(next | previous) for each row of covariates, as (rows, previous, next)."""
    n, k = len(covariates), len(coef)
    require_memory(48 * n * k * k, f"a table for each of {n:,} steps", "use fewer rows or states")
    logits = coef[..., :1] + coef[..., 1:] @ covariates.T  # rows last, for NumPy's inner loops
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return np.ascontiguousarray(logits.transpose(2, 0, 1))


def long_run(start: Floats, table: Floats) -> Floats:
    """Return the limit of start ((I + A) / 2)^t, by squaring, which neither cancels nor cycles."""
    power = (np.eye(len(table)) + table) / 2
    for _ in range(1100):  # 2^1100 steps outlast the smallest probability
        power, last = power @ power, power
        power /= power.sum(axis=1, keepdims=True)
        if (abs(power - last) <= 1e-13 * last).all():
            break
    return start @ power
