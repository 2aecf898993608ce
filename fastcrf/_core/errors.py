"""The errors and warnings that several packages raise."""

import functools
import inspect
import sys
import warnings
from typing import Any, Self


class BadPlace(ValueError):
    """Bad input at one position of one sequence."""

    def __init__(self, sequence: int, position: int, cause: str) -> None:
        super().__init__(sequence, position, cause)

    def __str__(self) -> str:
        return "sequence {}, position {}: {}".format(*self.args)


class InfeasibleError(ValueError):
    """Every labelling of a sequence is forbidden. The message names the place."""


class _SharedWithSklearn(Exception):
    """The base of exceptions whose instances also belong to scikit-learn's class of the same name.

    Importing scikit-learn to inherit from it would cost every user a second. Nobody can catch or
    filter its classes before it is loaded, and from then on instances are of a joint subclass.
    """

    def __new__(cls, *arguments: object, **options: object) -> Self:
        theirs = getattr(sys.modules.get("sklearn.exceptions"), cls.__name__, None)
        kind: Any = cls
        if theirs is not None and _SharedWithSklearn in cls.__bases__:
            kind = _joint_class(kind, theirs)
        return Exception.__new__(kind, *arguments)


@functools.cache
def _joint_class(ours: type, theirs: type) -> Any:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return ours, error.args, vars(error)  # a pickle can name only our class

    return type(ours.__name__, (ours, theirs), {"__module__": "fastcrf", "__reduce__": reduce})


class NotFittedError(_SharedWithSklearn, ValueError, AttributeError):
    """An estimator was used before `fit`. Code that catches scikit-learn's catches this too."""


class ConvergenceWarning(_SharedWithSklearn, UserWarning):
    """A fit reached `max_iter` before it reached `tol`, or ended on a degenerate model.

    A filter of scikit-learn's `ConvergenceWarning` applies to this too.
    """


class DataConversionWarning(_SharedWithSklearn, UserWarning):
    """Input had an unexpected shape, and was reshaped."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line that called into fastcrf, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fastcrf."):
        frame, level = frame.f_back, level + 1
    warnings.warn(category(message), stacklevel=level)  # filters see the instance's own class
