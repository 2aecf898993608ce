"""Stochastic dual coordinate ascent with a moving proximal centre.

Each pass works on the objective plus (m − 1) c2 ‖w − centre‖², and then moves the centre to the
pass's average weights. The extra term vanishes at the minimum. Until then it makes the L2 term
m times as strong, which lets the duals take longer steps. docs/solver.md derives this.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcrf._core.progress import Progress
from fastcrf._core.types import Floats
from fastcrf._optimize.objective import Evaluator, MergeRule, Objective, Solution

SINGLE_PRECISION_TOL = 1e-5  # below this, float32 cannot see the objective fall
DAMPING = 1.1  # H is only an estimate of the curvature, and a step too long costs more
USUAL_RATIO = 0.12  # of the average's distance from the minimum to the gap; only says when to look
LEAST_RATIO = 0.04
MARGIN = 2.0  # the ratio drifts upwards between measurements


def coupling(objective: Objective) -> float:
    """A guess at s in γ = 1 / (1 + s / m): how hard the scores answer a change in the duals."""
    return objective.mean_square_norm * objective.unit / (8 * objective.c2)


def proximal_strength(coupling: float) -> float:
    """The m at which the duals' pace, γ = m / (m + s), equals the centre's, 1 / m."""
    return (1 + math.sqrt(1 + 4 * coupling)) / 2


class Pass(NamedTuple):
    gap: float  # an estimate of the duality gap, averaged over the pass
    step: float  # the mean γ
    gain: float  # about how much the dual rose


class Safeguard:
    """Shortens the steps when the gap does not fall as steps of their length promise."""

    def __init__(self) -> None:
        self.damping, self._gap, self._promised = DAMPING, math.inf, 1.0

    def observe(self, last: Pass) -> None:
        self._promised *= (1 - last.step) ** 2
        if last.gap < self._gap / 2:
            self._gap, self._promised = last.gap, 1.0
        elif self._promised < 0.02:
            self.damping *= 1.5
            self._gap, self._promised = last.gap, 1.0


class DualAscent:
    """`centre` holds the result of the last pass."""

    def __init__(
        self, objective: Objective, bits: int, rng: np.random.Generator, start: Floats | None
    ) -> None:
        self.objective = objective
        self.replicas = objective.online_steps("DUAL_ASCENT", bits, rng)
        self.centre = self.replicas.zeros()
        self.coupling = coupling(objective)
        if start is not None:
            self._start_from(start)

    def _start_from(self, start: Floats) -> None:
        """Set the duals to the marginals of these weights, and the weights to match the duals."""
        objective, m = self.objective, proximal_strength(self.coupling)
        self.replicas.assign(start)
        self.replicas.sweep(0, 0, 0, lambda done, step: MergeRule(0))  # at rate 0, γ is 1
        gradient = np.empty_like(start)
        Evaluator(objective, start)(gradient, np.empty_like(start))
        self.replicas.assign(start - gradient / (2 * objective.c2 * m))
        self.replicas.convert(start, self.centre)

    def iterate(self) -> Iterator[Pass]:
        objective, replicas, safeguard = self.objective, self.replicas, Safeguard()
        while True:
            m = proximal_strength(self.coupling)
            rate = 1 / (2 * objective.c2 * m)
            distance, progress = replicas.sweep(
                rate,
                objective.c1 * rate,
                safeguard.damping,
                lambda done, step: MergeRule(step / done),
            )
            step = progress / distance if distance else 1.0
            seen = m * (1 / max(step, 1e-12) - 1) * DAMPING / safeguard.damping
            self.coupling = math.sqrt(self.coupling * max(seen, 1e-3))
            moved = objective.over_weights(
                replicas.engine.recentre,
                *(replicas.copies, replicas.weights, replicas.average, self.centre),
                *(objective.c1 * rate, m, proximal_strength(self.coupling)),
                size=replicas.size,
            )
            last = Pass(distance / 2 + objective.c2 * (m - 1) ** 2 * moved, step, progress / 2)
            safeguard.observe(last)
            yield last

    def weights(self) -> Floats:
        return self.replicas.convert(self.centre, self.objective.zeros())


class Distance:
    """Estimates how far the centre is from the minimum, measuring the objective only a few times.

    The distance falls in step with the gap but is far smaller, since averaging removes the noise of
    single steps. Two measurements give the ratio: the objective's fall over the gap's.
    """

    def __init__(self, objective: Objective, centre: Floats, tol: float) -> None:
        self._objective, self._centre, self._tol = objective, centre, tol
        self._ratio = USUAL_RATIO
        self._measured: list[tuple[float, float]] = []  # gap and objective
        self._rise = 0.0  # of the dual, which tells the objective's size before it is measured

    def after(self, last: Pass) -> tuple[float | None, float]:
        """The objective, if it was worth measuring, and the relative distance."""
        self._rise += last.gain
        size = self._measured[-1][1] if self._measured else self._rise
        gap = self._objective.relative(last.gap, size)
        if self._ratio * gap > self._tol * (1 if self._measured else 8):
            return None, self._ratio * gap
        value = self._objective.value(self._centre)
        earlier = [pair for pair in self._measured if pair[0] >= 2 * last.gap > 0]
        self._measured.append((last.gap, value))
        gap = self._objective.relative(last.gap, value)
        if not earlier:
            return value, gap
        ratio = (earlier[-1][1] - value) / (earlier[-1][0] - last.gap)
        self._ratio = max(MARGIN * ratio, LEAST_RATIO) if ratio > 0 else 1.0
        return value, self._ratio * gap


def ascend(
    objective: Objective,
    start: Floats | None,
    progress: Progress,
    rng: np.random.Generator,
    slowest: float = math.inf,
) -> Solution:
    """Make passes until `progress` says to stop, or halving the gap takes `slowest` passes.

    In the second case, passes that got nowhere give back zeros, which are the better start.
    """
    bits = 32 if objective.fits_float32 and progress.tol >= SINGLE_PRECISION_TOL else 64
    solver = DualAscent(objective, bits, rng, start)
    estimate = Distance(objective, solver.centre, progress.tol)
    halved_gap, halved_at, halvings = math.inf, 0, -1
    for number, last in enumerate(solver.iterate()):
        if not progress.record("sdca", *estimate.after(last), solver.weights):
            break
        if last.gap <= halved_gap / 2:
            halved_gap, halved_at, halvings = last.gap, number, halvings + 1
        elif number - halved_at >= slowest:
            return solver.weights() if halvings >= 2 else objective.zeros(), None
    return solver.weights(), None
