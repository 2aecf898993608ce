"""The errors and warnings that several packages raise."""

import inspect
import warnings


class BadPlace(ValueError):
    """Bad input at one position of one sequence."""

    def __init__(self, sequence: int, position: int, cause: str) -> None:
        super().__init__(sequence, position, cause)

    def __str__(self) -> str:
        return "sequence {}, position {}: {}".format(*self.args)


class InfeasibleError(ValueError):
    """Every labelling of a sequence is forbidden. The message names the place."""


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class ConvergenceWarning(UserWarning):
    """A fit reached `max_iter` before it reached `tol`, or ended on a degenerate model."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line that called into fastcrf, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fastcrf."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
