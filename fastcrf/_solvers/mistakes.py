"""The perceptron, passive-aggressive and AROW: rough models that ignore the penalties.

Each step depends on the one before, so they run on one thread. mistakes.pxi has their rules.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastcrf._solvers.problem import Problem
from fastcrf._solvers.progress import Progress
from fastcrf._threads import LONGEST_CALL
from fastcrf._types import Floats

RULES = {"perceptron": "PERCEPTRON", "pa": "PASSIVE_AGGRESSIVE", "arow": "AROW"}


class Settings(NamedTuple):
    size: float = math.inf
    softness: float = 0.0
    error_sensitive: bool = True
    averages: bool = True
    variance: float = 1.0  # AROW's first σ


def usual_settings(problem: Problem, algorithm: str) -> Settings:
    if algorithm == "perceptron":  # its rate changes no decision; this one keeps scores moderate
        return Settings(size=problem.unit_rate)
    return Settings(size=1.0) if algorithm == "pa" else Settings(softness=1.0, averages=False)


def correct(
    problem: Problem,
    algorithm: str,
    start: Floats | None,
    progress: Progress,
    rng: np.random.Generator,
    settings: Settings | None = None,
) -> Floats:
    """Make passes until one has no mistake, or `progress` says to stop."""
    data, settings = problem.data, settings or usual_settings(problem, algorithm)
    problem.require_vectors(6)
    weights, engine = data.layout.zeros() if start is None else start, data.layout.engine
    weighted = np.full_like(weights, settings.variance if algorithm == "arow" else 0)
    kernel = engine.Corrector(
        *(data.design, weights, data.gold, data.sample_weights),
        *(engine.Correction[RULES[algorithm]], settings[:3], weighted, data.layout.is_weight()),
    )

    def result() -> Floats:
        out = data.layout.zeros()
        out += weights - weighted / kernel.steps if settings.averages else weights
        return out

    while True:
        order = rng.permutation(len(data.sample_weights))
        loss = sum(map(kernel.visit, np.array_split(order, 1 + problem.work // LONGEST_CALL)))
        if not progress.record(algorithm, None, math.inf if loss else 0, result, loss=loss):
            return result()
