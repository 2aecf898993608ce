"""The course of every fit: warm start, checkpoint, held-out data, iterations and warnings."""

import abc
import os
from collections.abc import Callable, Sequence
from typing import Any

from fastcrf._base.checkpoint import Checkpoint, CheckpointFile
from fastcrf._core.errors import ConvergenceWarning, warn
from fastcrf._core.limits import flag
from fastcrf._core.progress import LINES, Progress, Validate


class Training(abc.ABC):
    """The steps of a fit that depend on the model. A constructor reads data and checks options."""

    max_iter: int
    tol: float

    @abc.abstractmethod
    def job(self) -> tuple[Any, ...]:
        """Return the values by which a checkpoint identifies the training data."""

    @abc.abstractmethod
    def unfinished(self, parameters: Any) -> Any:
        """Build the fit that a checkpoint saves, from one iteration's parameters."""

    @abc.abstractmethod
    def validator(self, X: Any, y: Any) -> Validate:
        """Make the function that scores parameters on held-out data."""

    @abc.abstractmethod
    def solve(
        self, checkpoint: Checkpoint, progress: Callable[[], Progress]
    ) -> tuple[Any, list[str]]:
        """Return the fit and the warnings about it. Each solver run takes a new `progress()`."""


def run_fit(
    estimator: Any,
    prepare: Callable[[Any], Training],
    validation: Sequence[Any] | None,
    path: str | os.PathLike[str] | None,
) -> None:
    """Fit an estimator. `prepare` takes the last fit if the start is warm, and otherwise None."""
    is_warm = flag(estimator.warm_start, "warm_start")
    file = None if path is None else CheckpointFile(path, estimator)
    training = prepare(estimator._fitted if is_warm else None)
    if file and file.resume(training.job(), validation):
        estimator._fitted = file.checkpoint.fit
        return
    try:
        validate = None if validation is None else training.validator(*validation)
    except ValueError as error:
        raise ValueError(f"in validation, {error}") from None

    def offer_checkpoint(parameters: Callable[[], Any]) -> None:
        if file:
            file.offer(lambda: training.unfinished(parameters()))

    def progress() -> Progress:
        verbose = LINES if estimator.verbose == LINES else bool(estimator.verbose)
        keep = offer_checkpoint if file else None
        return Progress(training.max_iter, training.tol, verbose, validate, keep)

    fit, messages = training.solve(file.checkpoint if file else Checkpoint(), progress)
    estimator._fitted = fit  # in one step, so that an interrupted fit changes nothing
    if file:
        file.save(fit, {})
    for message in messages:
        warn(message, ConvergenceWarning)
