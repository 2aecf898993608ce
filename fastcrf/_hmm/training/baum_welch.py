"""Baum-Welch on some data: a step of EM, a run of the loop in em.pyx, and how runs compare."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from fastcrf._kernels.hmm.em import EM, Extrapolation, Step
from fastcrf._kernels.hmm.updates import Update

TOL_PER_POSITION = 1e-7
FIRST_ROWS = 8  # which are nearly always enough to tell all states apart
_FLAT = 4e-5  # a curvature, for each position, that is too slight to hold a Newton step back
_STEADY = 1.25  # the most that a curvature may change in a step, for Newton's model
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

    @property
    def is_exact(self) -> bool:
        """Whether its updates are a whole M-step, which never lowers the posterior."""
        factors = self.model.factors
        return self.model.transitions.is_exact and all(f.family._is_exact for f in factors)

    @property
    def learns_moves(self) -> bool:
        k = self.model.k
        return bool(np.count_nonzero(self.fitting.free[k : k * (1 + k)]))


class Field(NamedTuple):
    """Many runs at once, with a row of each array for each."""

    thetas: Floats
    scores: Floats  # the log posteriors
    occupancies: Floats
    is_done: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Run:
    """The result of one restart."""

    theta: Floats
    score: float  # the log posterior; or the held-out log-likelihood, scaled to the training data
    occupancy: Floats  # the expected number of positions in each state
    first_densities: Floats | None  # of the first rows, if a compiled kernel was at hand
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
        if found.chain is not None:
            self.occupancies[row], following[:], curvatures = found.chain.sum(axis=0), theta, []
            # The chain's second update, if it has covariates, reads the moves at each position.
            statistics = [found.chain, found.moves][: len(problem.chain_updates)]
            for update, counts in zip(updates, [*statistics, *found.factors], strict=True):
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

    def __init__(
        self, problem: Problem, partitions: Partitions, sample: Data, size: Size, tol: float
    ) -> None:
        self.problem, self.sample, self.size, self.tol = problem, sample, size, tol
        self._partitions, model = partitions, problem.model
        self.resolution = Resolution(model, sample, problem.scales)
        self._em: EM | None = None
        self._decoder: Any = None  # of the compiled step's emissions
        if (e_step := partitions.local) is None or not e_step.is_compiled:
            self._step: Step = GeneralStep(problem, partitions, size.weight)
            return
        point = Point(model.theta, [update.tables for update in problem.factor_updates])
        # Each update reads its own rows of the counts; those of the chain come first.
        rows = [0] * len(problem.chain_updates) + [r.start for r in e_step.count_rows(point)]
        self._decoder = e_step.engine.Decoder(kernel := e_step.emissions(point)())
        updates = problem.chain_updates + problem.factor_updates
        self._step = e_step.passes.compiled_step(
            len(model.theta), problem.is_exact, kernel, updates, rows, problem.learns_moves
        )

    def with_data(self, data: Data) -> BaumWelch:
        """Return the same fit of other data, which is on this machine."""
        e_step = EStep(self.problem.model, data, Team(1), self.problem.scales, True)
        size = Size.of(data)
        tol = TOL_PER_POSITION * size.weight
        return BaumWelch(self.problem, Partitions([e_step]), data, size, tol)

    def _loop(self, start: Floats) -> EM:
        """Return the loop, which extrapolates in the units of the first start that it meets."""
        if self._em is None:
            extrapolates = self.problem.accelerates and self.problem.model.is_built_in
            squarem = Extrapolation(self._described(start)) if extrapolates else None
            self._em = EM(self._step, squarem, self.tol)
        return self._em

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
        model, step, start = self.problem.model, self._step, start.copy()
        model.transitions.complete(model.slots, start)

        def watch(row: int, entry: dict[str, Any], has_converged: bool) -> bool:
            return progress.note(entry, has_converged, lambda: step.thetas[row])

        row, score, converged, history = self._loop(start).run(
            start, progress.max_iter, rival, watch if progress.is_watched else None
        )
        theta, occupancy, densities = step.thetas[row].copy(), step.occupancies[row].copy(), None
        if score == -math.inf:
            require_paths(self._partitions, theta)
        if progress.is_watched:
            converged, history = progress.converged, progress.history
        if progress.best is not None:
            theta, score = progress.best, -progress.best_loss * self.size.weight
        elif "validation_loss" in history[0]:
            raise ValueError("the validation data is impossible under every iterate of the model")
        elif self._decoder is not None:
            densities = np.empty((min(FIRST_ROWS, self.size.positions), model.k))
            self._decoder.scores(0, densities)
        return Run(theta, score, occupancy, densities, converged, history)

    def improve(self, field: Field, updates: int) -> None:
        """Take a few updates from each θ of a field that is not done, in place."""
        self._loop(field.thetas[0]).run_each(field.thetas, updates, *field[1:])
        if field.scores.min() == -math.inf:
            require_paths(self._partitions, field.thetas[field.scores.argmin()])

    def log_densities(self, theta: Floats, rows: Rows) -> Floats:
        """Return the log densities of some rows of the sample, whatever their labels."""
        problem, blocks = self.problem, [block.take(rows) for block in self.sample.blocks]
        for factor, update in zip(problem.model.factors, problem.factor_updates, strict=True):
            if factor.family._is_compiled:
                update.load(theta)
        e_step = EStep(problem.model, Data(blocks, np.array([0, len(blocks[0].values)])), Team(1))
        point = Point(theta, [update.tables for update in problem.factor_updates])
        return e_step.scores(e_step.emissions(point))

    def merits(self, thetas: Floats, scores: Floats, occupancies: Floats) -> Floats:
        """Return the scores by which runs compare, without what degenerate states have gained."""
        is_few = occupancies < _FEW * self.size.least_weight
        charges = self.resolution.excess(thetas).reshape(is_few.shape)
        if np.count_nonzero(is_few):
            charges += _FEW_CHARGE * is_few.sum(axis=1, keepdims=True)
        merits = scores - np.vecdot(occupancies, charges)
        if self.resolution.has_mixes:  # a spare mix can always gain a little, on one value
            n_points = [self.resolution.n_points(theta) for theta in thetas]
            merits -= np.multiply(n_points, math.log(self.size.positions))
        return merits

    def merit(self, run: Run) -> float:
        return self.merits(run.theta[None], np.array([run.score]), run.occupancy[None]).item()
