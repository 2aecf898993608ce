"""Averaged stochastic gradient descent: a rough model in a few passes."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from fastcrf._core.progress import Progress, extrapolate
from fastcrf._core.types import Floats
from fastcrf._linear.solvers.online.executors import ThreadExecutor
from fastcrf._linear.solvers.online.rates import Stiffness
from fastcrf._linear.solvers.online.replicas import MergeRule, Replicas
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._optimize.objective import Solution, evaluate


def descend(
    objective: LinearObjective, start: Floats | None, progress: Progress, rng: np.random.Generator
) -> Solution:
    """Run SGD. The kernel shortens any step that would overshoot, so the rate needs no search."""
    executor = ThreadExecutor(objective, 32 if objective.is_moderate else 64, has_duals=False)
    replicas = Replicas(objective, executor, has_l1=False)
    if start is not None:
        replicas.assign(start)
    values = []

    def average() -> Floats:
        return replicas.layout.padded(replicas.average)

    def merge_rule(passes: int, rate: float, done: float, step: float) -> MergeRule:
        # The penalties act at the merges, and late merges weigh more in the average.
        blend = 1 - (1 - step / (passes + done)) ** 3
        return MergeRule(
            blend, objective.c1 * rate * step, 1 / (1 + 2 * objective.c2 * rate * step)
        )

    for passes in itertools.count():
        rate = 1 / (math.sqrt(1 + passes) / (4 * objective.unit_rate) + 2 * objective.c2 * passes)
        replicas.rates.set(Stiffness(0, 1 / rate))
        replicas.sweep(rng, functools.partial(merge_rule, passes, rate))
        values.append(objective.value(replicas.average))
        distance = objective.relative(extrapolate(values, 5), values[-1])
        if distance <= progress.tol:  # SGD slows down long before the minimum, so ask for proof
            gap = evaluate(objective, average()).gap
            distance = math.inf if gap is None else objective.relative(gap, values[-1])
        if not progress.record("sgd", values[-1], distance, average):
            break
    return average(), None
