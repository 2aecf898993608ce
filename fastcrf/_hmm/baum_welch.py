"""Baum-Welch: the one EM loop of every family, with plain steps or with SQUAREM's.

SQUAREM takes two plain steps, extrapolates along them, and keeps the guess if it is no worse.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.progress import Progress
from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.resolution import Resolution
from fastcrf._hmm.steps import Iterate, Problem, Steps, steps_for
from fastcrf._kernels.hmm.checks import alike_rows

_ALIKE = 1e-3  # between two states' profiles
# The limit on a guess's length begins at this, and moves by this factor as guesses at the limit
# succeed or any fails. A factor of 2 took as many passes on 65 fits of five series.
_STRIDE = 4.0
_CYCLE = 3  # updates: two plain ones and a guess
_HORIZON = 30  # cycles at its latest pace, in which a run must be able to catch its rival

_FEW = 2.5  # positions: a state that holds fewer is most likely one or two outliers
_FEW_CHARGE = 0.1  # for each position of the data, the gain that such a state must bring

Updates = Iterator[Iterate]  # those that are accepted


@dataclass(frozen=True, eq=False)
class Run:
    """One restart's result."""

    params: Params
    score: float  # the log posterior; or the held-out log-likelihood, scaled to the training data
    occupancy: Floats
    converged: bool
    history: list[dict[str, Any]]


def plain_updates(steps: Steps, iterate: Iterate, goes_on: Callable[[], bool]) -> Updates:
    """A pass that nothing `goes_on` from only measures, and is spared the counts."""
    while True:
        iterate = steps.advance(iterate, steps.maximise(iterate), goes_on())
        yield iterate


def squarem_updates(steps: Steps, first: Iterate, goes_on: Callable[[], bool]) -> Updates:
    longest = _STRIDE
    while True:
        second = steps.advance(first, steps.maximise(first), goes_on())
        yield second
        origin, following = second, steps.maximise(second)
        guess, length = steps.extrapolate((first.point, second.point, following), longest)
        if guess is not None:
            tried = steps.attempt(guess, goes_on())
            if tried.log_posterior >= second.log_posterior:
                yield tried
                origin, following = tried, steps.maximise(tried)
                longest *= _STRIDE if length == longest else 1
            else:
                longest = max(length / _STRIDE, 2)
        first = steps.advance(origin, following, goes_on())
        yield first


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
    def __init__(self, problem: Problem, model: HiddenChain, accelerates: bool) -> None:
        """The model's parameters are not read."""
        self.problem, self.model, self.accelerates = problem, model, accelerates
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
        for iterate in accepted:
            _, likelihood, value, _, is_conclusive = iterate
            gain = value - values[-1]
            values.append(value)
            scores = {"log_likelihood": likelihood, "log_posterior": value, "gain": gain}
            if not progress.note(scores, is_conclusive and abs(gain) < progress.tol, params):
                break
            if value < rival and is_hopeless(values, rival):
                break
        if progress.best is not None:
            found, score = progress.best, -progress.best_loss * steps.occupancy().sum()
        elif "validation_loss" in history[0]:
            raise ValueError("the validation data is impossible under every iterate of the model")
        else:
            found, score = params(), values[-1]
        return Run(found, score, steps.occupancy(), progress.converged, history)

    @functools.cached_property
    def _resolution(self) -> Resolution:
        return Resolution(self.model.family, self.problem.data.sample().data)

    def merit(self, run: Run) -> float:
        """The score by which runs are compared, without what degenerate states have gained."""
        n_few = np.count_nonzero(run.occupancy < _FEW * self.problem.least_weight)
        charges = self._resolution.excess(run.params) + _FEW_CHARGE * n_few
        return run.score - float(run.occupancy @ charges)

    def warnings(self, run: Run) -> list[str]:
        """Signs that the data does not support the model."""
        problem = self.problem
        found = [
            part.warning(run.params, problem.free) for part in (problem.m_step, problem.transitions)
        ]
        is_floored = problem.m_step.is_floored(run.params, problem.free)
        if is_floored and not self._resolution.explains_floors(run.params):
            found.append(
                "a state's spread fell to its floor, as it does on an outlier, collinear columns, "
                "an exact regression or too many states"
            )
        unused = (run.occupancy < problem.least_weight / 2).nonzero()[0]
        if names := [self.model.classes[state] for state in unused]:
            found.append(f"the data all but never visits the states {names!r:.200}")
        if (
            problem.transitions.names[-1] in problem.free
            and problem.k > 1
            and problem.data.longest() == 1
        ):
            found.append("every sequence has one position, so no transition was seen")
        if problem.data.overview.allowed is None and problem.learns_emissions:
            found.append(self._alike_states(run.params))
        return [warning for warning in found if warning]

    def _alike_states(self, params: Params) -> str | None:
        if (pair := alike_rows(self.problem.m_step.profiles(params), _ALIKE)) is None:
            return None
        a, b = (self.model.classes[state] for state in pair)
        return (
            f"states {a!r} and {b!r} emit alike and cannot separate; use fewer states, or a start "
            "in which they differ"
        )
