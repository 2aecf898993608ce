"""The record of a fit, and the decision to end it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from fastcrf._types import Floats

# Held-out loss must fail to improve for this many iterations, or a fifth of all so far.
PATIENCE = 5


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


class Progress:
    """Solvers report each iteration here, and stop when told.

    `validate` gives the held-out loss and accuracy of some weights. With it, `best` holds the
    weights of the lowest loss. Accuracy is only recorded: it can be flat while the model learns.
    """

    def __init__(
        self,
        max_iter: int,
        tol: float,
        verbose: bool,
        validate: Callable[[Floats], tuple[float, float]] | None,
    ) -> None:
        self.max_iter, self.tol, self._validate = max_iter, tol, validate
        self.history: list[dict[str, Any]] = []
        self.converged = False
        self.best: Floats | None = None
        self._best_loss, self._best_iteration = math.inf, 0
        self._started = time.perf_counter()
        self._bar = None
        if verbose:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="fit", unit=" iterations")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def finished(self) -> bool:
        return self.converged or len(self.history) >= self.max_iter

    def record(
        self,
        algorithm: str,
        objective: float | None,
        distance: float,
        weights: Callable[[], Floats],
    ) -> bool:
        """Note an iteration, whose relative `distance` from the minimum is an estimate.

        Returns whether to go on.
        """
        iteration = len(self.history) + 1
        scores = {"objective": objective, "distance": distance if distance < math.inf else None}
        self.converged = distance <= self.tol
        if self._validate is not None:
            current = weights()
            loss, accuracy = self._validate(current)
            scores |= {"validation_loss": loss, "validation_accuracy": accuracy}
            if loss < self._best_loss:
                self.best, self._best_loss, self._best_iteration = current.copy(), loss, iteration
            self.converged |= iteration - self._best_iteration >= max(PATIENCE, iteration // 5)
        seconds = time.perf_counter() - self._started
        self.history.append(
            {"iteration": iteration, "algorithm": algorithm, "seconds": seconds, **scores}
        )
        if self._bar is not None:
            known = {name: f"{value:.6g}" for name, value in scores.items() if value is not None}
            self._bar.set_postfix(known, refresh=False)
            self._bar.update()
        return not self.finished
