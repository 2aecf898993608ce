"""The perceptron, passive-aggressive and AROW, which learn only from their mistakes.

They ignore the penalties, and give a rough model. Each step depends on the one before, so they run
on one thread. mistakes.pxi has their rules.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastcrf._core.progress import Progress
from fastcrf._core.threads import LONGEST_CALL
from fastcrf._core.types import Floats
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._optimize.objective import Solution

RULES = {"perceptron": "PERCEPTRON", "pa": "PASSIVE_AGGRESSIVE", "arow": "AROW"}


class Settings(NamedTuple):
    """The constants of an update rule; mistakes.pxi explains the first three."""

    size: float = math.inf
    softness: float = 0.0
    error_sensitive: bool = True
    averages: bool = True
    variance: float = 1.0  # AROW's first σ


def usual_settings(objective: LinearObjective, algorithm: str) -> Settings:
    if algorithm == "perceptron":  # its rate changes no decision; this one keeps scores moderate
        return Settings(size=objective.unit_rate)
    return Settings(size=1.0) if algorithm == "pa" else Settings(softness=1.0, averages=False)


def correct(
    algorithm: str,
    objective: LinearObjective,
    start: Floats | None,
    progress: Progress,
    rng: np.random.Generator,
    settings: Settings | None = None,
) -> Solution:
    """Make passes until one has no mistake, or `progress` says to stop."""
    settings = settings or usual_settings(objective, algorithm)
    objective.require_vectors(6)
    weights = objective.zeros() if start is None else start
    weighted = np.full_like(weights, settings.variance if algorithm == "arow" else 0)
    engine, inputs = objective.data.layout.engine, objective.data.local.inputs(weights)
    rule = engine.UpdateRule[RULES[algorithm]]
    kernel = engine.MistakeDriven(*inputs, rule, settings[:3], weighted, objective.is_weight())

    def result() -> Floats:
        out = objective.zeros()
        out += weights - weighted / kernel.steps if settings.averages else weights
        return out

    while True:
        order = rng.permutation(objective.n_examples)
        loss = sum(map(kernel.visit, np.array_split(order, 1 + objective.work // LONGEST_CALL)))
        if not progress.record(algorithm, None, math.inf if loss else 0, result, loss=loss):
            return result(), None
