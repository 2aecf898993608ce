"""A log-linear model's part in a fit: check the options, read the data, and run the solver."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastcrf._base.checkpoint import Checkpoint
from fastcrf._base.fitting import Training, run_fit
from fastcrf._core.arrays import generator
from fastcrf._core.limits import non_negative, whole_number
from fastcrf._core.progress import Progress, Validate
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._linear.fitted import Fit, to_octaves
from fastcrf._linear.layout import Form
from fastcrf._linear.solvers.table import SOLVERS
from fastcrf._linear.training.cluster import ClusterObjective
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import TrainingSet
from fastcrf._linear.training.validation import Validation
from fastcrf._optimize.objective import Evaluation, Solution, evaluate

_ROUGH_PASSES = 10
_MAX_ITER = 2000

Read = Callable[[Structure, Team], TrainingSet]
HoldOut = Callable[[Any, Any, TrainingSet, Team], Validate]


def fit_linear(
    estimator: Any, read: Read, validation: Any, checkpoint: Any, hold_out: HoldOut = Validation.of
) -> None:
    """Fit a CRF, an MEMM or a MaxEnt model in place.

    `read` builds the training set, and is called only after the options are checked. `hold_out`
    reads the validation pair.
    """
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) == 2
    ):
        raise ValueError("validation must be a pair (X, y)")
    with Team(estimator.n_jobs) as team:
        run_fit(
            estimator,
            lambda last: LinearTraining(estimator, read, team, last, hold_out),
            validation,
            checkpoint,
        )


class LinearTraining(Training):
    """One fit: the checked options, the training set, its objective and the solver.

    `run_fit` calls `solve`. A cross-validated search calls `minimise` and `finish` itself.
    """

    def __init__(
        self,
        estimator: Any,
        read: Read,
        team: Team,
        last: Fit | None,
        hold_out: HoldOut = Validation.of,
    ) -> None:
        self._estimator, self._team, self._last, self._hold_out = estimator, team, last, hold_out
        c1, c2 = non_negative(estimator.c1, "c1"), non_negative(estimator.c2, "c2")
        self.tol = non_negative(estimator.tol, "tol")
        self._name = name = estimator.algorithm
        is_crf = estimator._form is Form.SEQUENCE
        names = tuple(n for n in SOLVERS if is_crf or not SOLVERS[n].is_for_crf_only)
        if name not in names:
            raise ValueError(f"algorithm must be one of {names}, not {name!r}")
        self._solver = solver = SOLVERS[name]
        self.max_iter = _ROUGH_PASSES if solver.is_rough else _MAX_ITER
        if estimator.max_iter is not None:
            self.max_iter = whole_number(estimator.max_iter, "max_iter", 1)
        structure = replace(
            estimator._structure(), takes_negative_values=solver.takes_negative_values
        )
        self._rng = generator(estimator.random_state)
        if name == "sdca" and not c1 + c2:
            raise ValueError('algorithm="sdca" needs c1 > 0 or c2 > 0; use "auto" or "lbfgs"')
        if c1 and not solver.takes_l1:
            raise ValueError(f'algorithm={name!r} cannot take c1 > 0; use "lbfgs"')

        self._data = read(structure, team)
        if self._data.is_partial and not solver.is_general:
            raise ValueError(
                f"algorithm={name!r} needs every label, and y holds None or a set, which makes "
                'the objective non-convex; use "auto" or "lbfgs"'
            )
        kind = ClusterObjective if self._data.parts.local is None else LinearObjective
        self._objective = kind(self._data, c1, c2, team)

    def job(self) -> tuple[Any, ...]:
        """Identify the data, so that a checkpoint of another job is not resumed."""
        return self._data.schema.names(), self._data.classes, self._data.digest()

    def unfinished(self, parameters: Floats) -> Fit:
        """Wrap the current weights as a fit, for a checkpoint."""
        return Fit(self._data.model(parameters), converged=False)

    def validator(self, X: Any, y: Any) -> Validate:
        return self._hold_out(X, y, self._data, self._team)

    def solve(
        self, checkpoint: Checkpoint, progress: Callable[[], Progress]
    ) -> tuple[Fit, list[str]]:
        """Minimise from the checkpoint or the last fit. Return the new fit and any warnings."""
        last = checkpoint.fit or self._last
        start = self._objective.variables_at(self._data.weights_of(last.model)) if last else None
        with progress() as record:
            if checkpoint.fit:
                record.must_beat(start)
            weights, point = self.minimise(start, record)
        if record.best is not None:
            weights[:], point = record.best, None
        fit = self.finish(weights, point, record)
        if not self.is_cut_short(record):
            return fit, []
        if not record.finished:
            return fit, [
                "the fit stalled before it reached tol; raise tol, or scale extreme values down"
            ]
        message = f"the fit had not converged after max_iter={self.max_iter} iterations"
        return fit, [f"{message}; raise max_iter, tol or c2"]

    def minimise(self, start: Floats | None, record: Progress) -> Solution:
        return self._solver.run(self._objective, start, record, self._rng)

    def finish(self, weights: Floats, point: Evaluation | None, record: Progress) -> Fit:
        """Turn the solver's weights into a fit, evaluating them if the solver did not."""
        point = point or evaluate(self._objective, weights)
        if not math.isfinite(point.value):
            raise ValueError(f'algorithm={self._name!r} diverged; raise c2, or use "lbfgs"')
        if record.best is None and record.history and record.history[-1]["algorithm"] == "sdca":
            record.history[-1]["objective"] = point.value  # which dual ascent seldom measures
        if len(intercept := weights[: self._objective.n_free]):
            intercept -= intercept.mean()  # which changes no probability
        model = self._data.model(weights).compacted()
        fit = Fit(model, point.value, point.gap, record.converged, record.history)
        if model.layout.form is Form.SAMPLE:  # which has no `partial_fit`
            return fit
        return replace(fit, exposure=to_octaves(self._objective.exposure()))

    def is_cut_short(self, record: Progress) -> bool:
        """Tell whether the solver stopped before it converged, in a way that needs a warning."""
        return not (
            record.converged or (self._solver.is_rough and self._estimator.max_iter is None)
        )

    @property
    def forgets_its_start(self) -> bool:
        """Whether the objective has one minimum, and the solver is left to reach it."""
        objective = self._objective
        has_one_minimum = objective.is_convex and objective.c1 + objective.c2 > 0
        return has_one_minimum and not self._solver.is_rough and self.max_iter >= _MAX_ITER
