"""The record of a fit's iterations, and the decision when to end it."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from fastcrf._core.types import Floats

# Held-out loss must fail to improve for this many iterations, or a fifth of all so far.
PATIENCE = 5

# With this for `verbose`, progress is a line now and then, which suits a log file.
LINES = "lines"
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0  # seconds between those lines; the pause doubles

Validate = Callable[[Any], tuple[float, float | None]]


class _StandardError:
    """A wrapper of standard error, so that a closed or full stream does not end a fit."""

    def write(self, text: str) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def say(line: str) -> None:
    _StandardError().write(f"{line}\n")


def extrapolate(values: Sequence[float], least_window: int) -> float:
    """Estimate how much further a falling series will fall.

    Two windows give a geometric rate. The answer is tripled because real rates slow down, and is
    always more than the last window gained.
    """
    window = max(least_window, len(values) // 6)
    if len(values) <= 2 * window:
        return math.inf
    earlier, later = values[-1 - 2 * window] - values[-1 - window], values[-1 - window] - values[-1]
    if not 0 <= later < earlier:
        return math.inf
    return later * max(3 * later / (earlier - later), 1.5)


def _finite(value: float) -> float | None:
    return value if value < math.inf else None


class Progress:
    """The history of a fit. A solver reports each iteration to it, and learns whether to go on.

    `validate` gives the held-out loss and accuracy of some weights. With it, `best` holds the
    weights of the lowest loss. Accuracy is only recorded: it can be flat while the model learns.
    `keep` is offered the weights that the fit would end with now, for a checkpoint.
    """

    def __init__(
        self,
        max_iter: int,
        tol: float,
        verbose: bool | str = False,
        validate: Validate | None = None,
        keep: Callable[[Callable[[], Any]], None] | None = None,
    ) -> None:
        self.max_iter, self.tol = max_iter, tol
        self._validate, self._keep = validate, keep
        self.history: list[dict[str, Any]] = []
        self.converged = False
        self.best: Any = None
        self.best_loss, self._best_iteration = math.inf, 0
        self._started = time.perf_counter()
        self._bar = None
        self._line_due = 0.0 if verbose == LINES else math.inf
        if verbose and verbose != LINES:
            from tqdm.auto import tqdm

            stream: Any = _StandardError()
            self._bar = tqdm(desc="fit", unit=" iterations", file=stream, dynamic_ncols=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def is_watched(self) -> bool:
        """Whether anything needs each iteration as it comes: validation, a checkpoint or a user."""
        return (
            bool(self._validate or self._keep) or self._bar is not None or self._line_due < math.inf
        )

    @property
    def finished(self) -> bool:
        return self.converged or len(self.history) >= self.max_iter

    def must_beat(self, weights: Any) -> None:
        """Count a checkpoint's weights among the candidates for `best`."""
        if self._validate is not None:
            self.best, self.best_loss = weights.copy(), self._validate(weights)[0]

    def record(
        self,
        algorithm: str,
        objective: float | None,
        distance: float,
        weights: Callable[[], Floats],
        **details: float,
    ) -> bool:
        """Record an iteration of a minimiser, and return whether to go on.

        `distance` estimates the relative distance from the minimum. `details` are for a subclass
        that logs them.
        """
        scores = {"algorithm": algorithm, "objective": objective, "distance": _finite(distance)}
        return self.note(scores, distance <= self.tol, weights)

    def note(self, scores: dict[str, Any], converged: bool, weights: Callable[[], Any]) -> bool:
        """Add an entry to the history, and return whether to go on."""
        iteration = len(self.history) + 1
        self.converged = converged
        if self._validate is not None:
            current = weights()
            loss, accuracy = self._validate(current)
            scores["validation_loss"] = _finite(loss)
            if accuracy is not None:
                scores["validation_accuracy"] = accuracy
            if loss < self.best_loss:
                self.best, self.best_loss, self._best_iteration = current.copy(), loss, iteration
            self.converged |= iteration - self._best_iteration >= max(PATIENCE, iteration // 5)
        seconds = time.perf_counter() - self._started
        self.history.append({"iteration": iteration, "seconds": seconds, **scores})
        if self._keep is not None:
            self._keep(weights if self.best is None else self.best.copy)
        if self._bar is not None or seconds >= self._line_due:
            self._show(iteration, seconds, scores)
        return not self.finished

    def _show(self, iteration: int, seconds: float, scores: dict[str, Any]) -> None:
        shown = {name: f"{v:.6g}" for name, v in scores.items() if isinstance(v, float)}
        if self._bar is not None:
            self._bar.set_postfix(shown, refresh=False)
            self._bar.update()
            return
        values = "".join(f", {name} {value}" for name, value in shown.items())
        say(f"Iteration {iteration}, {seconds:.1f} s{values}")
        self._line_due = seconds + min(max(seconds, _FIRST_PAUSE), _LONGEST_PAUSE)
