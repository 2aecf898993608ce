"""The errors and warnings that several packages raise."""

import inspect
import sys
import warnings


class BadPlace(ValueError):
    """Bad input at one position of one sequence."""

    def __init__(self, sequence: int, position: int, cause: str) -> None:
        super().__init__(sequence, position, cause)

    def __str__(self) -> str:
        return "sequence {}, position {}: {}".format(*self.args)


class InfeasibleError(ValueError):
    """Every labelling of a sequence is forbidden. The message names the place."""


class _SharedWithSklearn(Exception):
    """Once scikit-learn is in use, a class below this one also derives from its namesake there.

    Importing scikit-learn to inherit from it would cost every user a second.
    """

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        own = type(self)
        theirs = getattr(sys.modules.get("sklearn.exceptions"), own.__name__, None)
        is_ours = own.__bases__[0] is _SharedWithSklearn
        if theirs is not None and is_ours and not issubclass(own, theirs):
            own.__bases__ = (_SharedWithSklearn, theirs)


class _NotFitted(ValueError, AttributeError):
    """Laid out in memory as scikit-learn's class is, so that the one can replace the other."""


class NotFittedError(_SharedWithSklearn, _NotFitted):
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
    warnings.warn(message, category, stacklevel=level)
