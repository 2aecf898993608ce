"""The chain of an HMM: its start and its moves, with their M-steps.

Every kind of chain has "startprob" and "transmat" as the first 1 + k rows of θ, even where they are
derived from its other parameters. A kind whose moves vary gives a table for each step.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm import logits
from fastcrf._hmm.families.base import MStepSettings
from fastcrf._hmm.parameters import (
    LOGITS,
    NEXT_STATE,
    PROBABILITIES,
    STATE,
    TERM,
    Param,
    Params,
    Slot,
    laid_out,
    pseudo_counts,
)
from fastcrf._hmm.regression import RUNAWAY, Standard
from fastcrf._kernels.hmm.updates import (
    DirichletUpdate,
    StationaryUpdate,
    Update,
    logs,
    stationary_start,
)

COEF, START_COEF, RATES = "transition_coef", "start_coef", "transition_rates"


PAIRS = STATE, NEXT_STATE
PseudoCounts = dict[str, Floats | None]  # of the start and of the moves


class Covariates(NamedTuple):
    """Where the covariates of the start, or of the moves, lay in the training data."""

    centre: Floats  # their means, at which "startprob" or "transmat" is reported
    units: Standard  # in which a fit steps; it differs from the means where there are outliers


class Steps(NamedTuple):
    """What decides the table of each step between two rows."""

    covariates: Floats
    gaps: Any = None  # in continuous time, the rest of what `Gaps` takes


@dataclass(frozen=True, eq=False)
class Transitions:
    """One table of moves, after a start that is free, stationary, or a logit in covariates.

    The methods that take `columns` are given `Data.covariates`, which holds the covariates of the
    moves, then any time, and then those of the start.
    """

    k: int
    stationary: bool = False
    of_start: Covariates | None = None
    of_moves: Covariates | None = None
    exact: tuple[int, ...] = ()  # absorbing states that are entered at the very time of a row

    varies: ClassVar[bool] = False  # it has a table for each step

    @property
    def source(self) -> str:
        """The name of the parameter that sets the moves."""
        return "transmat"

    @functools.cached_property
    def derived(self) -> dict[str, str]:
        """The parameters that are not learned, each with the one that it follows from."""
        start = self.source if self.stationary else START_COEF if self.of_start else "startprob"
        sources = {"startprob": start, "transmat": self.source}
        return {name: source for name, source in sources.items() if name != source}

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether its updates are a whole M-step."""
        return not (self.stationary or self.of_start or self.of_moves)

    @property
    def centre(self) -> Floats:
        """The means of the moves' covariates, which are the first of the `columns`."""
        return np.zeros(0) if self.of_moves is None else self.of_moves.centre

    def params(self, k: int) -> dict[str, Param]:
        """Declare its parameters, beyond the first two."""
        if self.of_start is None:
            return {}
        shape = k, 1 + len(self.of_start.centre)
        return {START_COEF: Param(shape, (STATE, TERM), LOGITS, reference="the first state")}

    @functools.cached_property
    def slots(self) -> dict[str, Slot]:
        """Its parameters, with which θ begins."""
        k = self.k
        start, moves = Param((k,), (STATE,), PROBABILITIES), Param((k, k), PAIRS, PROBABILITIES)
        return laid_out({"startprob": start, "transmat": moves} | self.params(k))

    @functools.cached_property
    def regressions(self) -> dict[str, Standard]:
        """The units of the covariates of each table of coefficients."""
        found = {START_COEF: self.of_start, COEF: self.of_moves}
        return {name: own.units for name, own in found.items() if own is not None}

    # Values that a user gives.

    def translated(self, given: Params) -> Params:
        """Return `init` with any probabilities that covariates replace turned into intercepts."""
        if self.of_start is None:
            return given
        return as_intercepts(
            given, self.slots["startprob"], self.slots[START_COEF], logits.of_shares
        )

    def check(self, name: str, value: Floats) -> None:
        """Refuse a value that has the right shape and range, but is still not valid."""

    def hold(self, theta: Floats, free: Bools) -> None:
        """Mark the entries of θ that are never learned."""
        for name in self.derived:
            free[self.slots[name].span] = False

    def complete(self, theta: Floats) -> None:
        """Write the derived parameters, from those that are learned."""
        if self.stationary:
            self.slots["startprob"].write(theta, self.long_run_shares(theta))
        elif self.of_start:
            at_means = self.log_starts(theta, self.of_start.centre[None])[0]
            self.slots["startprob"].write(theta, np.exp(at_means))

    # What it says of the states.

    def long_run_shares(self, theta: Floats, start: Floats | None = None) -> Floats:
        """Return the share of time in each state: that which a start leads to, or else any."""
        table = self.slots["transmat"].view(theta)
        return stationary_start(table) if start is None else long_run(start, table)

    def mean_stays(self, theta: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / np.maximum(1 - self.slots["transmat"].view(theta).diagonal(), 0)

    def log_starts(self, theta: Floats, columns: Floats) -> Floats:
        """Return the log probabilities of the first state, for each of some first rows."""
        if self.of_start is None:
            return logs(self.slots["startprob"].view(theta))[None].repeat(len(columns), axis=0)
        coef, terms = self.slots[START_COEF].view(theta), self.terms_in(columns)[START_COEF]
        return logits.log_shares(coef[None], terms)[:, 0]

    def steps(self, columns: Floats, entered: Ints, is_recorded: Bools | None = None) -> Steps:
        """Describe the steps into these rows. Data also says which rows record anything."""
        return Steps(columns[entered, : len(self.centre)])

    def step(self, gap: float, covariates: Floats) -> Steps:
        """Describe one step, under these covariates of the moves."""
        return self.steps(np.array([[*covariates, 0], [*covariates, gap]], float), np.array([1]))

    def log_tables(self, theta: Floats, steps: Steps) -> Floats:
        """Return log P(next | previous): one table or, if it `varies`, one for each step."""
        return logs(self.slots["transmat"].view(theta))

    # Its fit.

    def start(self, thetas: Floats, tables: Floats, given: Floats) -> None:
        """Write its parameters into each row of θ, from an even start and a table for each."""
        k = tables.shape[-1]
        thetas[..., :k], thetas[..., k : k * (1 + k)] = 1 / k, tables.reshape(-1, k * k)
        if self.of_start:
            thetas[..., self.slots[START_COEF].span] = 0

    def pseudo_counts(self, hmm: Any, fixed: Collection[str], smoothing: float) -> PseudoCounts:
        """Read the priors of the start and of the moves from an estimator's options.

        One sequence shows one start, and would rule out all the others. So by default the states
        share one more sequence among them, and each move gains the count `smoothing`.
        """
        found = {}
        for name, extra in ("startprob", 1 / self.k), ("transmat", smoothing):
            option, source = f"{name}_prior", self.derived.get(name)
            if (value := getattr(hmm, option)) is None:
                value = 1 if source or name in fixed else 1 + extra
            found[name] = pseudo_counts(value, option, self.slots[name])
            if source and found[name] is not None:
                raise ValueError(f"{name} follows from {source}, so leave out {option}")
        return found

    def updates(self, fitting: MStepSettings, extra: PseudoCounts) -> list[Update]:
        """Return the M-steps of the start and of the moves; a stationary chain has only one."""
        moves = self.moves_update(fitting, extra["transmat"])
        if self.stationary:
            return [moves]
        if self.of_start:
            return [logits.LogitUpdate(self.slots[START_COEF], self.of_start.units, fitting), moves]
        return [DirichletUpdate(*fitting[:2], 0, (1, self.k), False, extra["startprob"]), moves]

    def moves_update(self, fitting: MStepSettings, extra: Floats | None) -> Update:
        k = self.k
        if self.stationary:
            return StationaryUpdate(fitting.free, fitting.least, k, extra)
        return DirichletUpdate(fitting.free, fitting.least, k, (k, k), False, extra, 1)

    def start_statistics(self, theta: Floats, columns: Floats, rows: Floats) -> Floats:
        """Return what the start's update needs, from the first rows and their posteriors."""
        if self.of_start is None:
            return np.einsum("nb->b", rows)[None]
        design = self.of_start.units.design(self.terms_in(columns)[START_COEF])
        shares = self.log_starts(theta, columns)
        return logits.statistics(design, shares[:, None], rows[:, None])

    def move_statistics(self, theta: Floats, steps: Steps, tables: Floats, pairs: Floats) -> Floats:
        """Return what the update of varying moves needs, from the posteriors of each step."""
        raise NotImplementedError

    def terms_in(self, columns: Floats) -> dict[str, Floats]:
        """Return a view of the covariates of each table of coefficients."""
        return {
            name: columns[:, : len(centre)] if name == COEF else columns[:, -len(centre) :]
            for name, (centre, _) in self.regressions.items()
        }

    def warning(self, params: Params, fixed: Collection[str]) -> str | None:
        """Say what is degenerate about fitted parameters."""
        for name, units in self.regressions.items():
            if name not in fixed and units.largest_slope(params[name]) > RUNAWAY:
                return f"{name} grows without limit, as it does where a covariate decides a move"
        return None

    def reordered(self, order: Ints) -> Transitions:
        """Return the same chain for states that are put in this order."""
        return replace(self, exact=tuple(np.flatnonzero(np.isin(order, self.exact)).tolist()))


def as_intercepts(given: Params, plain: Slot, coef: Slot, link: Any) -> Params:
    """Replace a given table by coefficients without slopes. Beside given ones, it only forbids."""
    if plain.name not in given:
        return given
    given = dict(given)
    intercepts = link(plain.checked(given.pop(plain.name), may_lack=True))
    if coef.name in given:
        values = coef.checked(given[coef.name], may_lack=True).copy()
    else:
        values = np.zeros(coef.shape)
        values[..., 0] = intercepts
    values[intercepts == -np.inf] = [-np.inf] + [0] * (coef.shape[-1] - 1)
    return given | {coef.name: values}


def long_run(start: Floats, table: Floats) -> Floats:
    """Return the limit of start ((I + A) / 2)^t, by squaring, which neither cancels nor cycles."""
    power = (np.eye(len(table)) + table) / 2
    for _ in range(1100):  # 2^1100 steps outlast the smallest probability
        power, last = power @ power, power
        power /= power.sum(axis=1, keepdims=True)
        if (abs(power - last) <= 1e-13 * last).all():
            break
    return start @ power
