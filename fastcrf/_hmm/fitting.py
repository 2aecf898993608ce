"""An HMM's part in a fit: settle the states and the family, and restart Baum-Welch."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._base.checkpoint import Checkpoint
from fastcrf._base.estimator import with_fit
from fastcrf._base.fitting import Training, run_fit
from fastcrf._core.arrays import generator
from fastcrf._core.errors import InfeasibleError
from fastcrf._core.limits import one_of, whole_number
from fastcrf._core.progress import Progress, Validate
from fastcrf._hmm.baum_welch import BaumWelch, Run
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.states import Labelling
from fastcrf._hmm.emissions.family import UNSEEN_RULES, MStep, label_smoothing
from fastcrf._hmm.far_rows import released, without_far_rows
from fastcrf._hmm.fitted import Fit, zeros_of
from fastcrf._hmm.forward_backward import work_of
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.scouting import blended, excerpt_of, scout
from fastcrf._hmm.starts import PERSISTENT_STYLES, STYLES, Style, chain_start, hints_for
from fastcrf._hmm.steps import Problem
from fastcrf._hmm.training_data import Partition, TrainingData
from fastcrf._hmm.transitions.plain import chain_priors

_ALGORITHMS = "auto", "baum-welch"
_TOL_PER_POSITION = 1e-7
_VARYING_WORK = 600  # multiply-adds that a state's own regression is worth, for each position


def read_partition(
    hmm: Any, X: Any, y: Any, lengths: Any = None, weights: Any = None
) -> tuple[Partition, Sequences]:
    roles, sequences, data, covariates = hmm._read_table(X, lengths, hmm._roles(), hmm._parts())
    labelling = None if y is None else Labelling(y, sequences, "y")
    return Partition(data, sequences.offsets, labelling, weights, covariates, roles), sequences


def fit_hmm(hmm: Any, data: TrainingData, validation: Any, checkpoint: Any) -> None:
    if validation is not None and not (isinstance(validation, tuple) and len(validation) == 2):
        raise ValueError("validation must be a tuple (X, y), whose y may be None")
    run_fit(hmm, functools.partial(HMMTraining, hmm, data), validation, checkpoint)


class HMMTraining(Training):
    def __init__(self, hmm: Any, data: TrainingData, last: Fit | None) -> None:
        self._hmm, self._data = hmm, data
        self._validates = False
        self.max_iter = whole_number(hmm.max_iter, "max_iter", 1)
        self._n_init = whole_number(hmm.n_init, "n_init", 1)
        given = hmm._given()
        classes = hmm._classes(data.labels, given, last and last.model)
        data.set_states(classes)
        k, self._fixed = len(classes), hmm._fixed()
        transitions = hmm._transitions(data.check_covariates())
        family = hmm._family(data.overview.data, given, k)
        if last is not None:
            family, params = hmm._resume(last.model, family, data.overview.data)
            given = last.revived(params, self._fixed)
        names = (*transitions.names, *hmm._names_of(family))
        given = hmm._chosen(given, names, transitions, is_warm=last is not None)
        if lacking := self._fixed - given.keys():
            raise ValueError(f"fixed names {min(lacking)!r}, so init must give its value")
        model = HiddenChain(family, classes, {}, transitions, data.roles)
        given = {name: model.check(name, value) for name, value in given.items()}
        self._given = replace(model, params=given)  # it lacks what each restart draws
        self._names = (*model.chain_names, *hmm._names_of(family))
        self._zeros = zeros_of(self._given, given) if last is None else last.zeros
        self._labelled = data.overview.allowed is not None or (last is not None and last.labelled)
        self._team = self._given.team(data.overview, hmm.n_jobs)
        data.set_model(model, self._team)
        m_step = hmm._m_step(family, data.overview, k)
        priors = chain_priors(hmm, transitions, self._fixed, k, label_smoothing(data.overview))
        self._drawn = set(names) - given.keys()
        free = [name for name in names if name not in self._fixed]
        self.tol = _tolerance(hmm.tol, data.overview)
        accelerates = one_of(hmm.algorithm, "algorithm", _ALGORITHMS) == "auto" and self.tol > 0
        one_of(hmm.unseen, "unseen", UNSEEN_RULES)  # so that a mistake shows before the fit
        problem = Problem(data, k, transitions, m_step, priors, free, self.tol)
        self._em = BaumWelch(problem, model, accelerates)

    def job(self) -> tuple[Any, ...]:
        return self._given.classes, self._data.digest()

    def unfinished(self, parameters: Params) -> Fit:
        return self._fit(parameters, converged=False, history=[])

    def _fit(self, params: Params, converged: bool, history: list[dict[str, Any]]) -> Fit:
        if params:
            params = self._given.transitions.complete(self._given.family.finished(params))
            params = {name: params[name] for name in self._names}
        model = replace(self._given, params=params)
        return Fit(model, self._zeros, sorted(self._fixed), self._labelled, converged, history)

    def validator(self, X: Any, y: Any) -> Validate:
        self._validates = True
        reader = with_fit(self._hmm, None)
        reader.unseen = "rare"  # which symbols no state emits is not known yet
        parts = self._data.held_out(reader, self.unfinished({}), X, y)
        if not (n := parts.reduce(_n_present, operator.add)):
            raise ValueError("there is no data")
        n_jobs = 1 if parts.local is None else self._hmm.n_jobs

        def loss(params: Params) -> tuple[float, None]:
            model = self.unfinished(params).model
            return -parts.total(_log_likelihood, operator.add, model, n_jobs) / n, None

        return loss

    def solve(
        self, checkpoint: Checkpoint, progress: Callable[[], Progress]
    ) -> tuple[Fit, list[str]]:
        best: Run | None = None
        merit = functools.cache(self._em.merit)  # on demand, as a fit of one run compares nothing
        has_rival = self._em.accelerates and not self._validates

        def better(best: Run | None, start: Params, is_saved: bool = False) -> Run:
            rival = -math.inf if best is None else merit(best)
            with progress() as record:
                if is_saved:
                    record.must_beat(start)
                run = self._em.run(start, record, rival if has_rival else -math.inf)
            if best is None or (run.score > rival and merit(run) > rival):
                best = run
            checkpoint.arrays = {f"best.{name}.f64": v for name, v in best.params.items()}
            return best

        with self._team:
            for start, is_saved in self._starts(checkpoint):
                best = better(best, start, is_saved)
            assert best is not None
            if has_rival and best.converged and (near := self._without_far_rows(best)):
                best = better(best, near)
                for state in range(self._given.k):
                    free = self._em.problem.free
                    best = better(best, released(self._given, best.params, near, state, free))
        messages = self._em.warnings(best)
        if not best.converged:
            cause = f"the fit had not converged after max_iter={self.max_iter} iterations"
            messages.append(f"{cause}; raise max_iter or tol")
        return self._fit(best.params, best.converged, best.history), messages

    def _starts(self, checkpoint: Checkpoint) -> Iterator[tuple[Params, bool]]:
        """Each restart's first parameters, and whether they come from the checkpoint."""
        first = whole_number(checkpoint.notes.get("restart"), "restart", 0) if checkpoint.fit else 0
        rng = generator(self._hmm.random_state) if self._drawn else None
        styles = STYLES if self._explores else PERSISTENT_STYLES
        for number in range(max(self._n_init if self._drawn else 1, first + 1)):
            # Drawn even if a checkpoint is past it, so that the later starts are the same.
            if rng is None:
                starts = [self._given.params]
            elif number == 0 and self._explores and (excerpt := self._excerpt()):
                starts = [self._draw(i, style, rng) for i, style in enumerate(styles)]
            else:
                starts = [self._draw(number, styles[number % len(styles)], rng)]
            checkpoint.notes = {"restart": number}
            if checkpoint.fit and number == first:
                yield from ((params, True) for params in _saved_starts(checkpoint))
            elif number >= first:
                yield starts[0] if len(starts) == 1 else self._scout(starts, excerpt), False

    @functools.cached_property
    def _explores(self) -> bool:
        """Whether starts of every style are wanted: nothing says yet what the states are."""
        has_emissions = self._given.params.keys() - set(self._given.chain_names)
        return self._em.accelerates and self._data.overview.allowed is None and not has_emissions

    @functools.cached_property
    def _starter(self) -> MStep:
        """What draws the emissions' starts."""
        sample, model = self._data.sample(), self._given
        if sample is self._data.overview:
            return self._em.problem.m_step
        m_step: MStep = self._hmm._m_step(model.family, sample, model.k)
        return m_step

    def _draw(self, restart: int, style: Style, rng: np.random.Generator) -> Params:
        sample, model = self._data.sample(), self._given
        hints = hints_for(sample, model.k, model.params, restart, style, rng)
        start = model.transitions.start(chain_start(sample, hints))
        if self._drawn.difference(model.chain_names):
            start |= self._starter.start(model.params, hints)
        return start | model.params

    def _excerpt(self) -> Observed | None:
        family, k = self._given.family, self._given.k
        if k == 1 or (more := family.trial_work(self._data.overview.data)) is None:
            return None
        work = work_of(family, k) + more + _VARYING_WORK * k * bool(self._given.roles.covariates)
        return excerpt_of(self._data.sample(), work, k * (k + family.size()))

    def _on(self, observed: Observed) -> BaumWelch:
        """The same fit, of other data on this machine."""
        data, tol = self._data.excerpt(observed), _tolerance(None, observed)
        problem = replace(self._em.problem, data=data, tol=tol)
        return BaumWelch(problem, self._em.model, accelerates=True)

    def _without_far_rows(self, run: Run) -> Params | None:
        """Where a run goes on to, if any rows have far covariates and those are left out."""
        if (near := without_far_rows(self._data.sample(), self._given)) is None:
            return None
        em = self._on(near)
        return em.run(run.params, Progress(self.max_iter, em.problem.tol)).params

    def _scout(self, starts: list[Params], excerpt: Any) -> Params:
        is_whole = excerpt is self._data.overview
        em = self._em if is_whole else self._on(excerpt)
        try:
            start, reached = scout(em, starts)
        except InfeasibleError:  # an excerpt need not begin as a sequence must
            return starts[0]
        if self._validates:  # the held-out data must see the early iterates too
            return start
        distributions = replace(self._given, params=start).distributions
        return reached if is_whole else blended(reached, start, distributions)


def _n_present(observed: Observed) -> int:
    return int(np.count_nonzero(observed.data.present()))


def _log_likelihood(parts: list[Observed], model: HiddenChain, n_jobs: int | None) -> float:
    return sum(float(model.log_likelihoods(part, n_jobs).sum()) for part in parts)


def _saved_starts(checkpoint: Checkpoint) -> list[Params]:
    """The best earlier restart, which needs a step to show its score, and the interrupted one."""
    model = checkpoint.fit.model
    best = {
        name: model.check(name, array.reshape(value.shape))
        for name, value in model.params.items()
        if (array := checkpoint.arrays.get(f"best.{name}.f64")) is not None
    }
    return [model.params | best, model.params] if best else [model.params]


def _tolerance(tol: Any, observed: Observed) -> float:
    if tol is None:
        if observed.weights is None:
            return _TOL_PER_POSITION * int(observed.offsets[-1])
        return _TOL_PER_POSITION * float((np.diff(observed.offsets) * observed.weights).sum())
    if not isinstance(tol, numbers.Real) or math.isnan(tol):
        raise ValueError(f"tol must be a number or None, not {tol!r}")
    return float(tol)
