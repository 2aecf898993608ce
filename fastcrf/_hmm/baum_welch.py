"""Baum-Welch: the one EM loop of every family, with plain steps or with SQUAREM's.

SQUAREM takes two plain steps, extrapolates along them, and keeps the guess if it is no worse.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fastcrf._core.progress import Progress
from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.steps import Iterate, Problem, Steps, steps_for
from fastcrf._kernels.hmm.checks import alike_rows

_ALIKE = 1e-3  # between two states' profiles
# The limit on a guess's length begins at this, and moves by this factor as guesses at the limit
# succeed or any fails. A factor of 2 took as many passes on 65 fits of five series.
_STRIDE = 4.0
_CYCLE = 3  # updates: two plain ones and a guess
_HORIZON = 30  # cycles at its latest pace, in which a run must be able to catch its rival

Updates = Iterator[tuple[Iterate, bool]]  # each accepted iterate, and whether its step was plain


@dataclass(frozen=True)
class Run:
    """One restart's result."""

    params: Params
    score: float  # the log posterior, or with held-out data its mean log-likelihood
    occupancy: Floats
    converged: bool
    history: list[dict[str, Any]]


def plain_updates(steps: Steps, iterate: Iterate, goes_on: Callable[[], bool]) -> Updates:
    """A pass that nothing `goes_on` from only measures, and is spared the counts."""
    while True:
        iterate = steps.expect(steps.maximise(iterate), goes_on())
        yield iterate, True


def squarem_updates(steps: Steps, first: Iterate, goes_on: Callable[[], bool]) -> Updates:
    longest = _STRIDE
    while True:
        second = steps.expect(steps.maximise(first), goes_on())
        yield second, True
        following = steps.maximise(second)
        guess, length = steps.extrapolate((first.point, second.point, following), longest)
        if guess is not None:
            tried = steps.attempt(guess, goes_on())
            if tried.log_posterior >= second.log_posterior:
                yield tried, False
                following = steps.maximise(tried)
                longest *= _STRIDE if length == longest else 1
            else:
                longest = max(length / _STRIDE, 2)
        first = steps.expect(following, goes_on())
        yield first, True


def is_hopeless(values: list[float], rival: float) -> bool:
    """Whether a run whose log posterior has gone through these values will not pass its rival's.

    It must be slowing down. It must also have come most of the way, since a run may idle for long
    near the saddle at which its states are alike, and then take off.
    """
    if len(values) <= 2 * _CYCLE + 1:
        return False
    now, before, earlier = values[-1], values[-1 - _CYCLE], values[-1 - 2 * _CYCLE]
    pace = now - before
    return pace < before - earlier and _HORIZON * pace < rival - now < now - values[1]


class BaumWelch:
    def __init__(self, problem: Problem, classes: list[Any], accelerates: bool) -> None:
        self.problem, self.classes, self.accelerates = problem, classes, accelerates
        self._steps = steps_for(problem)

    def run(self, start: Params, progress: Progress, rival: float = -math.inf) -> Run:
        """Iterate until `progress` says to stop, or the log posterior `rival` is out of reach."""
        steps, history = self._steps, progress.history
        iterate = steps.begin(self.problem.m_step.admit(start, self.problem.free))
        values = [iterate.log_posterior]
        updates = squarem_updates if self.accelerates and steps.layout else plain_updates

        def params() -> Params:
            return steps.params(iterate.point)

        accepted = updates(steps, iterate, lambda: len(history) + 1 < progress.max_iter)
        for iterate, is_plain in accepted:
            _, likelihood, value, _ = iterate
            gain = value - values[-1]
            values.append(value)
            scores = {"log_likelihood": likelihood, "log_posterior": value, "gain": gain}
            # A guess that gains little shows only that it was a poor guess.
            if not progress.note(scores, is_plain and abs(gain) < progress.tol, params):
                break
            if value < rival and is_hopeless(values, rival):
                break
        if progress.best is not None:
            found, score = progress.best, -progress.best_loss
        elif "validation_loss" in history[0]:
            raise ValueError("the validation data is impossible under every iterate of the model")
        else:
            found, score = params(), values[-1]
        return Run(found, score, steps.occupancy(), progress.converged, history)

    def warnings(self, run: Run) -> list[str]:
        """Signs that the data does not support the model."""
        problem = self.problem
        found = [problem.m_step.warning(run.params, problem.free)]
        least, occupancy = problem.least_weight / 2, run.occupancy.tolist()
        if names := [name for name, n in zip(self.classes, occupancy, strict=True) if n < least]:
            found.append(f"the data all but never visits the states {names!r:.200}")
        if "transmat" in problem.free and problem.k > 1 and problem.data.longest() == 1:
            found.append(
                "every sequence has one position, so no transition was seen; a list of lists is "
                "several sequences, so pass rows as an array"
            )
        if problem.data.overview.allowed is None and problem.learns_emissions:
            found.append(self._alike_states(run.params))
        return [warning for warning in found if warning]

    def _alike_states(self, params: Params) -> str | None:
        if (pair := alike_rows(self.problem.m_step.profiles(params), _ALIKE)) is None:
            return None
        a, b = (self.classes[state] for state in pair)
        return (
            f"states {a!r} and {b!r} emit alike and cannot separate; use fewer states, or a start "
            "in which they differ"
        )
