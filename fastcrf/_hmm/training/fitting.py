"""An HMM's part in a fit: settle the model from the data, and restart Baum-Welch."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._base.checkpoint import Checkpoint
from fastcrf._base.fitting import Training, run_fit
from fastcrf._core.limits import one_of, whole_number
from fastcrf._core.progress import Progress, Validate
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._hmm.alphabets import UNSEEN_RULES, without_underflow
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.families.base import MStepSettings
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.inference import observe, passes_over
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.training.baum_welch import TOL_PER_POSITION, BaumWelch, Problem, Run
from fastcrf._hmm.training.far_rows import with_one_state_from, without_far_rows
from fastcrf._hmm.training.partitions import TrainingData
from fastcrf._hmm.training.settling import initial_model
from fastcrf._hmm.training.trial import restarts
from fastcrf._hmm.training.warnings import warnings_of

_ALGORITHMS = "auto", "baum-welch"
_NO_MASS = 1e-10  # of an observation: too little to estimate from
_SMOOTHING = 1e-3  # what a labelled fit adds to each count, so that the unseen stays possible


def fit_hmm(hmm: Any, data: TrainingData, validation: Any, checkpoint: Any) -> None:
    """Fit an estimator through `run_fit`, which handles checkpoints and progress for all models."""
    if validation is not None and not (isinstance(validation, tuple) and len(validation) == 2):
        raise ValueError("validation must be a tuple (X, y), whose y may be None")
    run_fit(hmm, functools.partial(HMMTraining, hmm, data), validation, checkpoint)


class HMMTraining(Training):
    """One fit of an HMM, in stages.

    The constructor builds the model from the options and the data, and sets up Baum-Welch. `solve`
    then draws starts, races them, runs EM from the best, and looks for reasons to warn. A run's
    rival is the best earlier run; one that cannot catch it is abandoned.
    """

    def __init__(self, hmm: Any, data: TrainingData, last: Fit | None) -> None:
        self._hmm, self._data, self._validates = hmm, data, False
        self.max_iter = whole_number(hmm.max_iter, "max_iter", 1)
        self.n_init = whole_number(hmm.n_init, "n_init", 1)
        one_of(hmm.unseen, "unseen", UNSEEN_RULES)  # so that a mistake shows before the fit
        self.initial, scales = initial_model(hmm, data, last)
        model, size = self.initial.model, data.size
        self.tol = _tolerance(hmm.tol, size.weight)
        self._team = Team(hmm.n_jobs, size.positions * model.work)
        data.set_model(model, scales, self._team)

        smoothing = 0 if data.sample.allowed is None else _SMOOTHING
        fitting = MStepSettings(
            self.initial.free, _NO_MASS * size.weight / size.positions, smoothing
        )
        extra = model.transitions.pseudo_counts(hmm, self.initial.fixed, smoothing)
        is_auto = one_of(hmm.algorithm, "algorithm", _ALGORITHMS) == "auto"
        problem = Problem(model, scales, fitting, extra, accelerates=is_auto and self.tol > 0)
        self.em = BaumWelch(problem, data.partitions, data.sample, size, self.tol)

    def job(self) -> tuple[Any, ...]:
        return self.initial.model.classes, self._data.digest()

    def unfinished(self, parameters: Floats) -> Fit:
        return replace(self.initial, model=self.initial.model.finished(parameters))

    def validator(self, X: Any, y: Any) -> Validate:
        self._validates, model = True, self.initial.model
        # Unseen symbols count as rare, since which of them no state emits is not known yet.
        partitions = self._data.held_out(functools.partial(observe, model), X, y)
        if not (n := partitions.reduce(_n_present, int.__add__)):
            raise ValueError("there is no data")
        n_jobs = 1 if partitions.local is None else self._hmm.n_jobs

        def loss(theta: Floats) -> tuple[float, None]:
            total = partitions.total(_log_likelihood, float.__add__, model.finished(theta), n_jobs)
            return -total / n, None

        return loss

    def solve(
        self, checkpoint: Checkpoint, progress: Callable[[], Progress]
    ) -> tuple[Fit, list[str]]:
        em, model, best = self.em, self.initial.model, None
        merits: dict[Run, float] = {}  # found on demand, as a fit of one run compares nothing
        has_rivals = em.problem.accelerates and not self._validates

        def better(best: Run | None, start: Floats, is_saved: bool = False) -> Run:
            if best is not None and best not in merits:
                merits[best] = em.merit(best)
            rival = -math.inf if best is None else merits[best]
            with progress() as record:
                if is_saved:
                    record.must_beat(start)
                run = em.run(start, record, rival if has_rivals else -math.inf)
            if best is not None and run.score > rival:
                merits[run] = em.merit(run)
            if best is None or merits.get(run, rival) > rival:
                best = run
            checkpoint.arrays = {"best.theta.f64": best.theta}
            return best

        with self._team:
            for start, is_saved in self._starts(checkpoint):
                best = better(best, start, is_saved)
            assert best is not None
            if has_rivals and best.converged and (near := self._without_far_rows(best)) is not None:
                best = better(best, near)
                for state in range(model.k):
                    best = better(best, with_one_state_from(model, best.theta, near, state))
        fit, messages = self.outcome(best)
        return fit, [*warnings_of(em, best, fit.model, fit.fixed), *messages]

    def outcome(self, run: Run) -> tuple[Fit, list[str]]:
        """Return the fit that ends with this run, and a warning if its iterations ran out."""
        initial, theta, messages = self.initial, run.theta, []
        if not initial.labelled:
            theta = without_underflow(initial.model, theta, self.em.problem.fitting.free)
        if not run.converged:
            cause = f"the fit had not converged after max_iter={self.max_iter} iterations"
            messages.append(f"{cause}; raise max_iter or tol")
        record = (
            initial.zeros,
            initial.held,
            initial.fixed,
            initial.labelled,
            run.converged,
            run.history,
        )
        return Fit(initial.model.finished(theta), *record), messages

    def _starts(self, checkpoint: Checkpoint) -> Iterator[tuple[Floats, bool]]:
        """Yield each restart's first θ, and whether it comes from the checkpoint."""
        first = whole_number(checkpoint.notes.get("restart"), "restart", 0) if checkpoint.fit else 0
        rng, count = self._hmm.random_state, max(self.n_init, first + 1)
        # Held-out data must see the early iterates too.
        for number, start in enumerate(restarts(self.em, rng, count, not self._validates)):
            checkpoint.notes = {"restart": number}
            if checkpoint.fit and number == first:
                saved = _saved_starts(checkpoint, self.initial.model)
                yield from ((theta, True) for theta in saved)
            elif number >= first:
                yield start()[0], False

    def _without_far_rows(self, run: Run) -> Floats | None:
        """Return where a run goes on to, if any rows have far covariates and those are left out."""
        model, scales = self.initial.model, self.em.problem.scales
        if not (model.roles.of_chain or any(factor.n_terms for factor in model.factors)):
            return None
        if (near := without_far_rows(model, self._data.sample, scales)) is None:
            return None
        em = self.em.with_data(near)
        return em.run(run.theta, Progress(self.max_iter, em.tol)).theta


def _n_present(data: Data) -> int:
    return int(np.count_nonzero(data.present()))


def _log_likelihood(partitions: list[Data], model: Model, n_jobs: int | None) -> float:
    total = 0.0
    for data in partitions:
        with passes_over(model, data, n_jobs) as passes:
            total += passes.log_likelihood()
    return total


def _saved_starts(checkpoint: Checkpoint, model: Model) -> list[Floats]:
    """Return the best earlier restart, whose score a step will show, and the interrupted one.

    The same options and data may still give another model, since a warm start keeps its alphabet.
    """
    saved = checkpoint.fit.model
    if _structure(saved) != _structure(model):
        raise ValueError(
            "the checkpoint holds a model with other symbols or parameters than this fit's; "
            "delete it, or name another file"
        )
    thetas = [saved.theta]
    if (best := checkpoint.arrays.get("best.theta.f64")) is not None:
        thetas.insert(0, best.reshape(saved.theta.shape))
    return [
        saved.theta_with({name: saved.slots[name].read(theta) for name in saved.names})
        for theta in thetas
    ]


def _structure(model: Model) -> tuple[Any, ...]:
    """Return what decides the meaning of each entry of θ."""
    layout = [(name, slot.span, slot.param.shape) for name, slot in model.slots.items()]
    return layout, [f.family._alphabet for f in model.factors if isinstance(f.family, Categorical)]


def _tolerance(tol: Any, weight: float) -> float:
    if tol is None:
        return TOL_PER_POSITION * weight
    if not isinstance(tol, numbers.Real) or math.isnan(tol):
        raise ValueError(f"tol must be a number or None, not {tol!r}")
    return float(tol)
