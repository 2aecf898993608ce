"""Averaged stochastic gradient descent: a rough model in a few passes."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from fastcrf._solvers.objective import Value, evaluate
from fastcrf._solvers.problem import Problem
from fastcrf._solvers.progress import Progress, extrapolate
from fastcrf._solvers.replicas import Pooling, Replicas
from fastcrf._types import Floats


def _average(replicas: Replicas) -> Floats:
    layout = replicas.problem.data.layout
    return layout.copy(replicas.average, layout.zeros())


def descend(
    problem: Problem, start: Floats | None, progress: Progress, rng: np.random.Generator
) -> Floats:
    """SGD. The kernel shortens any step that would overshoot, so the rate needs no search."""
    replicas = Replicas(problem, "GRADIENT", 32 if problem.data.is_moderate else 64, rng)
    if start is not None:
        replicas.assign(start)
    value, values = Value(problem, replicas.average), []

    def pooling(passes: int, rate: float, done: float, step: float) -> Pooling:
        # The penalties act at the merges, and late merges weigh more in the average.
        blend = 1 - (1 - step / (passes + done)) ** 3
        return Pooling(blend, problem.c1 * rate * step, 1 / (1 + 2 * problem.c2 * rate * step))

    for passes in itertools.count():
        rate = 1 / (math.sqrt(1 + passes) / (4 * problem.unit_rate) + 2 * problem.c2 * passes)
        replicas.sweep(rate, 0, 1, functools.partial(pooling, passes, rate))
        values.append(value())
        distance = problem.relative(extrapolate(values, 5), values[-1])
        if distance <= progress.tol:  # SGD slows down long before the minimum, so ask for proof
            gap = evaluate(problem, _average(replicas)).gap
            distance = math.inf if gap is None else problem.relative(gap, values[-1])
        if not progress.record("sgd", values[-1], distance, lambda: _average(replicas)):
            break
    return _average(replicas)
