"""Stochastic dual coordinate ascent inside an accelerated proximal-point loop.

At the minimum, w = shrink(observed − expected counts, c1) / 2·c2. Dual ascent keeps marginals μ for
each batch of a few sentences, and holds w to that equation with the counts taken under μ. It visits
the batches in random order, and moves μ towards the model's marginals by a Newton step on the dual.
The duals take up to about nine numbers for each position and label.

Those steps shrink with c2. So each pass works on the objective plus ½ Σ σ_f (w_f − centre_f)², and
then moves the centre to the pass's average weights and, with momentum, beyond. The extra term
vanishes at the minimum. Until then the duals see 2·c2 + σ_f where they saw 2·c2, so they take long
steps whatever the penalties are, and one solver serves pure L1 too.

μ is not kept between fits, so many short warm starts gain less than one long fit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcrf._core.progress import Progress
from fastcrf._core.types import Floats
from fastcrf._linear.solvers.online.duals import Duals
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._optimize.lbfgs import flat_distance
from fastcrf._optimize.objective import Evaluation, Solution

SINGLE_PRECISION_TOL = 1e-5  # below this, float32 cannot see the objective fall
PATIENCE = 20  # passes between measurements of the objective, or a quarter of all so far
MOST_PASSES = 1000  # which leaves L-BFGS half of the usual `max_iter`

# The numbers from here on are empirical. They decide how many passes a fit takes and when it stops,
# and not where the minimum is.
EASY_PENALTY = 0.6  # the loss is phased in from the share at which c1 + 2·c2 looks this strong
LEAST_SHARE = 1e-6
# σ starts at STRENGTH times the geometric mean of the penalty, at which the centre would hardly
# matter, and the attributes at a position, at which the duals would step about half the way.
STRENGTH = 0.1
BALANCE = 10  # the ratio of a pass's noise to its move, at which σ stays as it is
EASING = 0.15  # the change of log σ in a pass, for each factor of e by which that ratio is off
MOMENTUM = 0.4

# The distance left after pass n is NOISE_LEFT · noise + FALL_LEFT · n · fall.
NOISE_LEFT, FALL_LEFT = 0.06, 0.3
HEAD_START = 7  # passes added to n after a warm start, where c1 = 1 and c2 = 0
ONE_STEP = 3  # the distance is at least this many times what one gradient step would gain


class Pass(NamedTuple):
    """The measurements of one pass, which steer the schedule and estimate the distance left."""

    noise: float  # H / 2, about the duality gap of the pass's own problem
    move: float  # Σ σ (result − centre)²
    fall: float  # about how much the objective fell from the last result
    is_whole: bool  # whether it had the whole loss


class Schedule:
    """A schedule chooses each pass's share of the loss, and its σ.

    A pass leaves two errors. Its noise is how far the duals lag behind the weights, and a larger σ
    lets them take longer steps. Its move is how hard the centre holds the weights back, and a
    smaller σ lets them go. So σ changes until the two are in balance, as in ADMM.
    """

    def __init__(self, objective: LinearObjective, least_share: float) -> None:
        self._unit = objective.unit
        self._penalty = (objective.c1 + 2 * objective.c2) / objective.unit
        self.share = min(max(self._penalty / EASY_PENALTY, least_share), 1)
        # Values below 1, as in word vectors, count as parts of an attribute.
        self._n_attributes = min(objective.n_attributes_at_once, objective.mean_square_norm)
        self._ease = 1.0  # divides σ
        self._noise = math.inf  # of the pass before

    @property
    def strength(self) -> float:
        """The factor that all the σ_f have in the next pass."""
        penalty = max(self._penalty / self.share, LEAST_SHARE)
        usual = STRENGTH * math.sqrt(penalty * self._n_attributes)
        return usual * self.share * self._unit / self._ease

    def balance(self, last: Pass) -> None:
        """Lower σ if the last pass's move was the larger error, and raise it if its noise was.

        The noise answers σ only after some passes, so while it is falling it may be larger.
        """
        if last.move > 0 and last.noise > 0:
            imbalance = min(math.log(BALANCE * last.move / last.noise), 1)
            if imbalance < 0 and last.noise < self._noise:
                imbalance = min(imbalance + math.log(BALANCE), 0)
            self._ease = _within(self._ease * math.exp(EASING * imbalance), 1e-2, 1e2)
        self._noise = last.noise


def _within(value: float, low: float, high: float) -> float:
    return max(low, min(value, high))


class DualAscent:
    """The solver starts the duals, cold or warm, and makes passes over them by a `Schedule`."""

    def __init__(
        self, objective: LinearObjective, bits: int, start: Floats | None, max_passes: int
    ) -> None:
        self.duals = Duals(objective, bits)
        self._schedule = Schedule(objective, least_share=1)
        if start is not None and self.duals.resume(start, self._schedule.strength):
            return
        # A short fit that ended while phasing in would only lead a warm start back to the weights
        # of a stronger penalty, however often it was repeated. So it gets there by half way.
        least = 0 if start is None else 2.0 ** (1 - max_passes // 2)
        self._schedule = schedule = Schedule(objective, max(least, LEAST_SHARE))
        self.duals.begin(start, schedule.strength, schedule.share)

    def iterate(self, rng: np.random.Generator) -> Iterator[Pass]:
        """Make passes without end, and yield the measurements of each."""
        schedule, duals, momentum = self._schedule, self.duals, 0.0
        for number in itertools.count(1):
            is_whole = schedule.share == 1
            noise = duals.sweep(rng, schedule.share) / 2
            schedule.share = min(2 * schedule.share, 1)
            last = Pass(noise, *duals.recentre(schedule.strength, momentum), is_whole)
            if is_whole and number > 2:  # until then, the start says more than σ does
                schedule.balance(last)
                momentum = MOMENTUM
            yield last


class DistanceEstimate:
    """An estimate of how far a pass's result is from the minimum.

    Averaging leaves a small share of the noise of single steps. Apart from that, an objective that
    falls by f in pass n has a multiple of n·f left to fall. A long fit also measures the objective
    now and then, and has stalled once neither that nor the estimate falls.
    """

    def __init__(self, objective: LinearObjective, duals: Duals, tol: float, is_warm: bool) -> None:
        self._objective, self._duals, self._tol = objective, duals, tol
        self._falls: list[float] = []
        # Under L1, a warm start is left with the slow drift that a cold one meets only late.
        c1, penalty = objective.c1, objective.c1 + 2 * objective.c2
        self._head_start = is_warm * HEAD_START * c1 / penalty * math.sqrt(objective.unit / penalty)
        # The objective near the minimum, to which distances are relative. Measuring it costs half
        # a pass, so the value at zero stands in until the fit seems to be near.
        self._size, self._is_size_known = objective.value_at_zero, False
        self._due, self._last_value, self._last_distance = PATIENCE, math.inf, math.inf
        self._doubt = 1.0  # a factor on the estimate, which grows whenever a check refutes it
        self.has_stalled = False

    def after(self, last: Pass) -> tuple[float | None, float]:
        """Return the objective, if this pass had to measure it, and the relative distance."""
        self._falls.append(last.fall)
        n, relative, self.has_stalled = len(self._falls), self._objective.relative, False
        if not last.is_whole:
            return None, math.inf
        window = max(n // 4 - 2, 1)  # a long fit falls slowly and unevenly
        fall = abs(sum(self._falls[-window:])) / window
        distance = NOISE_LEFT * last.noise + FALL_LEFT * (self._head_start + n) * fall
        distance *= self._doubt
        is_near = relative(distance, self._size) <= self._tol
        if n < self._due and (self._is_size_known or not is_near):
            return None, relative(distance, self._size)

        value = self._duals.value()
        self._is_size_known = distance < value / 10
        self._size = value - distance if self._is_size_known else value
        if n >= self._due:
            is_falling = relative(self._last_value - value, value) > self._tol / 10
            self.has_stalled = not (is_falling or distance < self._last_distance)
            self._due = n + max(PATIENCE, n // 4)
            self._last_value, self._last_distance = value, distance
        return value, relative(distance, self._size)

    def checked(self, estimate: float) -> tuple[Evaluation | None, float]:
        """Evaluate the result exactly. Return that, and the relative distance corrected by it."""
        if (findings := self._duals.examine(self._tol / ONE_STEP)) is None:
            return None, math.inf
        point, gain = findings
        seen = min(ONE_STEP * gain, math.inf if point.gap is None else point.gap)
        seen = self._objective.relative(seen, point.value)
        if seen > self._tol:
            self._doubt *= min(seen / (estimate or seen), 2)
        return point, max(seen, estimate)


def ascend(
    objective: LinearObjective, start: Floats | None, progress: Progress, rng: np.random.Generator
) -> Solution:
    """Make passes until `progress` says to stop, or until they are of no more use.

    An exact pass checks each claim to be within `tol`. Unless the features are tame, not even
    that can be trusted, so the passes only give a start.
    """
    bits = 32 if objective.fits_float32 and progress.tol >= SINGLE_PRECISION_TOL else 64
    start = start if start is not None and start.any() else None
    solver = DualAscent(objective, bits, start, progress.max_iter)
    duals, tol = solver.duals, progress.tol
    estimate = DistanceEstimate(objective, duals, tol, is_warm=start is not None)
    is_tame = objective.is_tame
    most_passes = MOST_PASSES if is_tame else 2 * PATIENCE
    for number, last in enumerate(solver.iterate(rng), 1):
        value, distance = estimate.after(last)
        point, gives_up = None, estimate.has_stalled
        if distance <= tol and not is_tame:
            distance, gives_up = math.inf, True
        elif distance <= tol:
            point, distance = estimate.checked(distance)
            value, gives_up = point and point.value, gives_up and point is not None
            if point and distance <= tol:
                distance = max(distance, flat_distance(objective, duals.weights(), point, tol))
                gives_up = distance > tol
        gives_up |= number >= most_passes or not math.isfinite(last.noise + last.move)
        details = {"squared_slope": point.squared_slope} if point else {}
        if not progress.record("sdca", value, distance, duals.weights, **details) or gives_up:
            break
    return duals.weights(), point
