"""Baum-Welch on some data: a step of EM, a run of the loop in em.pyx, and how runs compare."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.partitions import Partitions
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.chains.transitions import PseudoCounts
from fastcrf._hmm.data.record import Data, Rows
from fastcrf._hmm.families.base import MStepSettings, NumPyUpdate, Scale
from fastcrf._hmm.inference import e_step_for
from fastcrf._hmm.model import Model
from fastcrf._hmm.passes.e_step import EStep
from fastcrf._hmm.passes.lattice import LatticeEStep
from fastcrf._hmm.resolution import Resolution
from fastcrf._hmm.training.partitions import Size, expect, require_paths
from fastcrf._kernels.hmm.em import EM, Step
from fastcrf._kernels.hmm.extrapolation import Extrapolation

TOL_PER_POSITION = 1e-7
_FIRST_ROWS = 8  # which are nearly always enough to tell all states apart
_FLAT = 4e-5  # a curvature, for each position, that is too slight to hold a Newton step back
_STEADY = 1.25  # the most that a curvature may change in a step, for Newton's model
_FEW = 2.5  # positions: a state that holds fewer is most likely one or two outliers
_FEW_CHARGE = 0.1  # for each position of the data, the gain that such a state must bring


@dataclass
class Problem:
    """What EM maximises, and how, on whatever data."""

    model: Model  # with NaN for the parameters that each restart draws
    scales: list[Scale]
    fitting: MStepSettings
    pseudo_counts: PseudoCounts
    accelerates: bool

    def __post_init__(self) -> None:
        pairs = zip(self.model.factors, self.scales, strict=True)
        self.chain_updates = self.model.transitions.updates(self.fitting, self.pseudo_counts)
        self.factor_updates = [f.family._update(f, scale, self.fitting) for f, scale in pairs]

    @property
    def is_exact(self) -> bool:
        """Whether its updates are a whole M-step, which never lowers the posterior."""
        factors = self.model.factors
        return self.model.transitions.is_exact and all(f.family._is_exact for f in factors)

    @property
    def learns_moves(self) -> bool:
        k = self.model.k
        return bool(np.count_nonzero(self.fitting.free[k : k * (1 + k)]))


class Runs(NamedTuple):
    """Many runs of EM at once. The first axes of each array are the series and their starts."""

    thetas: Floats
    scores: Floats  # the log posteriors
    occupancies: Floats  # the expected number of positions in each state
    is_done: Bools
    records: Ints  # where the loop keeps each one's history, from and to

    @staticmethod
    def starting_at(thetas: Floats, model: Model) -> Runs:
        thetas, shape = thetas.copy(), thetas.shape[:2]
        for theta in thetas.reshape(-1, len(model.theta)) if model.transitions.derived else ():
            model.transitions.complete(theta)
        occupancies, records = np.zeros((*shape, model.k)), np.zeros((*shape, 2), np.int64)
        return Runs(thetas, np.zeros(shape), occupancies, np.zeros(shape, bool), records)


@dataclass(frozen=True, eq=False)
class Run:
    """The result of one restart."""

    theta: Floats
    score: float  # the log posterior; or the held-out log-likelihood, scaled to the training data
    occupancy: Floats  # the expected number of positions in each state
    converged: bool
    history: list[dict[str, Any]]


class GeneralStep(Step):
    """A step of EM for any family and any data, on threads or on a cluster."""

    def __init__(self, problem: Problem, partitions: Partitions, weight: float) -> None:
        super().__init__(len(problem.model.theta), problem.model.k, problem.is_exact)
        self._problem, self._partitions, self._flat = problem, partitions, _FLAT * weight
        self._curvatures: dict[int, Floats] = {}  # on which each iterate's Newton steps rest

    def fill(self, row: int, needs_m_step: bool) -> tuple[float, float]:
        problem, theta, following = self._problem, self.thetas[row], self.followings[row]
        updates = problem.chain_updates + problem.factor_updates
        log_prior = sum([update.clip_and_log_prior(theta) for update in updates])
        found = expect(self._partitions, theta, needs_m_step, problem.learns_moves)
        self._curvatures.pop(row, None)
        if found.occupancy is not None:
            self.occupancies[row], following[:], curvatures = found.occupancy, theta, []
            for update, counts in zip(updates, found.statistics, strict=True):
                update.maximise(following, theta, counts)
                curvatures += update.curvatures(counts)
            if curvatures:
                self._curvatures[row] = np.concatenate(curvatures, None) + self._flat
        return found.log_likelihood, found.log_likelihood + log_prior

    def has_settled(self, *rows: int) -> bool:
        """Return whether the curvatures of the regressions have stopped changing.

        A row with a far covariate may hold nearly all of a slope's curvature. Each Newton step is
        then tiny, and gains next to nothing, until some dozens of them have made that row certain.
        """
        before, after = map(self._curvatures.get, rows)
        if before is None or after is None:
            return True
        return not (np.maximum(before, after) > _STEADY * np.minimum(before, after)).any()


class BaumWelch:
    """EM on partitions that each hold an `EStep`. `sample` stands for them on this machine."""

    n_series = 1  # that it fits, each with a model of its own

    def __init__(
        self, problem: Problem, partitions: Partitions, sample: Data, size: Size, tol: float
    ) -> None:
        self.problem, self.sample, self.size, self.tol = problem, sample, size, tol
        self._partitions, model = partitions, problem.model
        self.resolution = Resolution(model, sample, problem.scales)
        local, updates = partitions.local, (problem.chain_updates, problem.factor_updates)
        self.is_compiled = local is not None and local.is_compiled
        self.is_compiled &= NumPyUpdate not in map(type, problem.factor_updates)
        step: Any = None
        if self.is_compiled:
            step = _compiled_step(problem, local)
        elif isinstance(local, LatticeEStep):
            step = local.step_in_runs(*updates)
        self._step: Any = step or GeneralStep(problem, partitions, size.weight)
        extrapolates = problem.accelerates and model.is_built_in
        self.loop = EM(
            self._step, Extrapolation(_described(problem)) if extrapolates else None, tol
        )

    def with_data(self, data: Data) -> BaumWelch:
        """Return the same fit of other data, which is on this machine."""
        e_step = e_step_for(self.problem.model, data, Team(1), self.problem.scales, True)
        size = Size.of(data)
        tol = TOL_PER_POSITION * size.weight
        return BaumWelch(self.problem, Partitions([e_step]), data, size, tol)

    def run(self, start: Floats, progress: Progress, rival: float = -math.inf) -> Run:
        """Iterate until `progress` says to stop, or the log posterior `rival` is out of reach."""

        def watch(theta: Floats, entry: dict[str, Any], has_converged: bool) -> bool:
            return progress.note(entry, has_converged, lambda: theta)

        runs = Runs.starting_at(start[None, None], self.problem.model)
        is_watched = progress.is_watched
        self.loop.run(runs, progress.max_iter, np.array([rival]), watch if is_watched else None)
        if runs.scores.item() == -math.inf:
            require_paths(self._partitions, runs.thetas[0, 0])
        run = self.result(runs, 0)
        if not is_watched:
            return run
        run = replace(run, converged=progress.converged, history=progress.history)
        if progress.best is not None:
            return replace(run, theta=progress.best, score=-progress.best_loss * self.size.weight)
        if "validation_loss" in progress.history[0]:
            raise ValueError("the validation data is impossible under every iterate of the model")
        return run

    def result(self, runs: Runs, series: int) -> Run:
        """Return a series' only run, of those that the loop has just made."""
        at = series, 0
        history = self.loop.history(*runs.records[at].tolist())
        outcome = runs.scores.item(at), runs.occupancies[at], runs.is_done.item(at)
        return Run(runs.thetas[at], *outcome, history)

    def first_densities(self, theta: Floats, series: int = 0) -> Floats:
        """Return the log densities of the first few rows, as (states, rows)."""
        if not self.is_compiled:
            return self.log_densities(theta, slice(_FIRST_ROWS)).T
        return self._step.densities(theta, series, min(_FIRST_ROWS, self.size.positions))

    def log_densities(self, theta: Floats, rows: Rows) -> Floats:
        """Return the log densities of some rows of the sample, whatever their labels."""
        model, blocks = self.problem.model, [block.take(rows) for block in self.sample.blocks]
        data = Data(blocks, np.array([0, len(blocks[0].values)]))
        e_step = EStep(model, data, Team(1), self.problem.scales)
        e_step.load(theta)
        scores = e_step.hidden_scores()
        # Among the hidden states, those are evenly spaced in which the state has not changed.
        return scores[:, :: max((model.n_hidden - 1) // max(model.k - 1, 1), 1)]

    def merits(self, thetas: Floats, scores: Floats, occupancies: Floats) -> Floats:
        """Return the scores by which runs compare, without what degenerate states have gained."""
        is_few = occupancies < _FEW * self.size.least_weight
        charges = self.resolution.excess(thetas).reshape(is_few.shape)
        if np.count_nonzero(is_few):
            charges += _FEW_CHARGE * is_few.sum(axis=-1, keepdims=True)
        merits = scores - np.vecdot(occupancies, charges)
        if self.resolution.has_mixes:  # a spare mix can always gain a little, on one value
            n_points = np.apply_along_axis(self.resolution.n_points, -1, thetas)
            merits -= n_points * math.log(self.size.positions)
        return merits

    def merit(self, run: Run) -> float:
        return float(self.merits(run.theta, np.array(run.score), run.occupancy))


def _compiled_step(problem: Problem, e_step: EStep) -> Step:
    e_step.load(problem.model.theta, [update.tables for update in problem.factor_updates])
    # Each update reads its own rows of the counts; those of the chain come first.
    rows = [0] * len(problem.chain_updates) + [own.start for own in e_step.count_rows()]
    updates, kernel = problem.chain_updates + problem.factor_updates, e_step.emissions()()
    return e_step.passes.compiled_step(
        len(e_step.theta), problem.is_exact, kernel, updates, rows, problem.learns_moves
    )


def _described(problem: Problem) -> list[tuple[Any, ...]]:
    """Describe the tables of θ as `Extrapolation` takes them."""
    model, units, tables = problem.model, {}, []
    for name, terms in model.transitions.regressions.items():
        units[name, 0] = terms.units()
    for factor, scale in zip(model.factors, problem.scales, strict=True):
        for name, own in factor.family._units(factor.params(model.theta), scale).items():
            units[factor.slots[name].name, factor.copy] = own
    for name, slot in model.slots.items():
        assert slot.domain is not None
        kind, low, high, _ = slot.domain
        for copy in range(slot.copies):
            sizes = units.get((name, copy))
            columns = slot.row_length if sizes is None else sizes.shape[-1]
            tables.append((kind, slot.size // columns, columns, sizes, low, high))
    return tables
