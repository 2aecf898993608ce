"""Baum-Welch on some data: a step of EM, a run of the loop in em.pyx, and how runs compare."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.partitions import Partitions
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._hmm.data.record import Data, Rows
from fastcrf._hmm.families.base import MStepSettings, Scale
from fastcrf._hmm.model import Model
from fastcrf._hmm.passes.e_step import EStep, Point
from fastcrf._hmm.resolution import Resolution
from fastcrf._hmm.training.partitions import Size, expect, require_paths
from fastcrf._hmm.transitions import COEF, Logit
from fastcrf._kernels.hmm.em import Extrapolation, Iterate, em
from fastcrf._kernels.hmm.updates import Update

TOL_PER_POSITION = 1e-7
FIRST_ROWS = 8  # which are nearly always enough to tell all states apart
_FLAT = 4e-5  # a curvature, for each position, that is too slight to hold a Newton step back
_CYCLE = 3  # updates: two plain ones and a guess
_HORIZON = 30  # cycles at its latest pace, in which a run must be able to catch its rival
_FEW = 2.5  # positions: a state that holds fewer is most likely one or two outliers
_FEW_CHARGE = 0.1  # for each position of the data, the gain that such a state must bring


class Problem(NamedTuple):
    """What EM maximises, and how, on whatever data."""

    model: Model  # with NaN for the parameters that each restart draws
    scales: list[Scale]
    fitting: MStepSettings
    chain_updates: list[Update]
    factor_updates: list[Update]
    accelerates: bool


@dataclass(frozen=True, eq=False)
class Run:
    """The result of one restart."""

    theta: Floats
    score: float  # the log posterior; or the held-out log-likelihood, scaled to the training data
    occupancy: Floats  # the expected number of positions in each state
    first_densities: Floats | None  # of the first rows, if a compiled kernel was at hand
    converged: bool
    history: list[dict[str, Any]]


class BaumWelch:
    """EM on partitions that each hold an `EStep`. `sample` stands for them on this machine."""

    def __init__(
        self, problem: Problem, partitions: Partitions, sample: Data, size: Size, tol: float
    ) -> None:
        self.problem, self.sample, self.size, self.tol = problem, sample, size, tol
        self._partitions, self._updates = partitions, problem.chain_updates + problem.factor_updates
        model, k = problem.model, problem.model.k
        self._is_exact = model.transitions.is_exact and all(
            f.family._is_exact for f in model.factors
        )
        self._learns_moves = bool(np.count_nonzero(problem.fitting.free[k : k * (1 + k)]))
        self._extrapolates = problem.accelerates and model.is_built_in
        self._tables: list[tuple[Any, ...]] = []
        self.resolution = Resolution(model, sample, problem.scales)
        self._counts = np.zeros((1 + k, k))  # of the starts and then the moves, in the last step
        self._compiled_step: Callable[[Floats, bool], Iterate] | None = None
        self._decoder: Any = None  # of the compiled step's emissions
        if (e_step := partitions.local) is not None and e_step.is_compiled:
            point = Point(model.theta, [update.tables for update in problem.factor_updates])
            # Each update reads its own rows of the counts; those of the chain come first.
            rows = [slice(1 + k)] * len(problem.chain_updates) + e_step.count_rows(point)
            self._decoder = e_step.engine.Decoder(kernel := e_step.emissions(point)())
            self._compiled_step, self._counts = e_step.passes.compiled_step(
                kernel, self._updates, rows, self._learns_moves
            )

    def with_data(self, data: Data) -> BaumWelch:
        """Return the same fit of other data, which is on this machine."""
        e_step, size = (
            EStep(self.problem.model, data, Team(1), self.problem.scales, True),
            Size.of(data),
        )
        return BaumWelch(
            self.problem, Partitions([e_step]), data, size, TOL_PER_POSITION * size.weight
        )

    def _general_step(self, theta: Floats, needs_m_step: bool) -> Iterate:
        """Take a step of EM, for any family and any data, on threads or on a cluster."""
        log_prior = sum([update.clip_and_log_prior(theta) for update in self._updates])
        found = expect(self._partitions, theta, needs_m_step, self._learns_moves)
        likelihood = found.log_likelihood
        if found.chain is None:
            return Iterate(theta, likelihood, likelihood + log_prior)
        self._counts, following, curvatures = found.chain, theta.copy(), []
        # The chain's second update, if it has covariates, reads the moves at each position.
        statistics = [found.chain, found.moves][: len(self.problem.chain_updates)]
        for update, counts in zip(self._updates, [*statistics, *found.factors], strict=True):
            update.maximise(following, theta, counts)
            curvatures += update.curvatures(counts)
        bends = np.concatenate(curvatures, None) + _FLAT * self.size.weight if curvatures else None
        return Iterate(theta, likelihood, likelihood + log_prior, following, bends)

    def _described(self, start: Floats) -> list[tuple[Any, ...]]:
        """Describe the tables of θ as `Extrapolation` takes them, in the units of a start."""
        model, units, tables = self.problem.model, {}, []
        if isinstance(model.transitions, Logit):
            units[COEF, 0] = model.transitions.units.units()
        for factor, scale in zip(model.factors, self.problem.scales, strict=True):
            for name, own in factor.family._units(factor.params(start), scale).items():
                units[factor.slots[name].name, factor.copy] = own
        for name, slot in model.slots.items():
            assert slot.domain is not None
            kind, low, high = slot.domain
            for copy in range(slot.copies):
                sizes = units.get((name, copy))
                columns = slot.row_length if sizes is None else len(sizes)
                tables.append((kind, slot.size // columns, columns, sizes, low, high))
        return tables

    def run(self, start: Floats, progress: Progress, rival: float = -math.inf) -> Run:
        """Iterate until `progress` says to stop, or the log posterior `rival` is out of reach."""
        model, start = self.problem.model, start.copy()
        model.transitions.complete(model.slots, start)
        step = self._compiled_step or self._general_step
        first = self._checked(step(start, True))
        values, tol = [first.log_posterior], progress.tol

        def report(iterate: Iterate, gain: float) -> bool:
            value = self._checked(iterate).log_posterior
            values.append(value)
            scores = {
                "log_likelihood": iterate.log_likelihood,
                "log_posterior": value,
                "gain": gain,
            }
            has_converged = iterate.is_conclusive and abs(gain) < tol
            goes_on = progress.note(scores, has_converged, lambda: iterate.theta)
            return goes_on and not (value < rival and is_hopeless(values, rival))

        if self._extrapolates and not self._tables:
            self._tables = self._described(first.theta)
        squarem = Extrapolation(self._tables) if self._extrapolates else None
        last = em(step, first, squarem, self._is_exact, tol, progress.max_iter, report)
        theta, score = last.theta, last.log_posterior
        if progress.best is not None:
            theta, score = progress.best, -progress.best_loss * self.size.weight
        elif "validation_loss" in progress.history[0]:
            raise ValueError("the validation data is impossible under every iterate of the model")
        occupancy = np.add.reduce(self._counts[: 1 + model.k])
        densities = None
        if self._decoder is not None and theta is last.theta:
            densities = np.empty((min(FIRST_ROWS, self.size.positions), model.k))
            self._decoder.scores(0, densities)
        return Run(theta, score, occupancy, densities, progress.converged, progress.history)

    def _checked(self, iterate: Iterate) -> Iterate:
        if iterate.log_likelihood == -math.inf:
            require_paths(self._partitions, iterate.theta)
        return iterate

    def log_densities(self, theta: Floats, rows: Rows) -> Floats:
        """Return the log densities of some rows of the sample, whatever their labels."""
        problem, blocks = self.problem, [block.take(rows) for block in self.sample.blocks]
        for factor, update in zip(problem.model.factors, problem.factor_updates, strict=True):
            if factor.family._is_compiled:
                update.load(theta)
        e_step = EStep(problem.model, Data(blocks, np.array([0, len(blocks[0].values)])), Team(1))
        point = Point(theta, [update.tables for update in problem.factor_updates])
        return e_step.scores(e_step.emissions(point))

    def merit(self, run: Run) -> float:
        """Return the score by which runs compare, without what degenerate states have gained."""
        n_few = np.count_nonzero(run.occupancy < _FEW * self.size.least_weight)
        charges = self.resolution.excess(run.theta) + _FEW_CHARGE * n_few
        # A spare mix can always gain a little by chance, on a value of another state's.
        of_points = self.resolution.n_points(run.theta) * math.log(self.size.positions)
        return run.score - float(run.occupancy @ charges) - of_points


def is_hopeless(values: list[float], rival: float) -> bool:
    """Return whether a run whose log posterior took these values will not pass its rival's.

    It must be slowing down. It must also have come most of the way, since a run may idle for long
    near the saddle at which its states are alike, and then take off.
    """
    if len(values) <= 2 * _CYCLE + 1:
        return False
    now, before, earlier = values[-1], values[-1 - _CYCLE], values[-1 - 2 * _CYCLE]
    pace = now - before
    return pace < before - earlier and _HORIZON * pace < rival - now < now - values[1]
