"""Run the solver that the user named, or choose the quickest."""

from __future__ import annotations

import contextlib

import numpy as np

from fastcrf._solvers import centring, dual, lbfgs, mistakes, scaling, sgd
from fastcrf._solvers.objective import Evaluation, evaluate
from fastcrf._solvers.problem import Problem
from fastcrf._solvers.progress import Progress
from fastcrf._solvers.replicas import batch_bounds
from fastcrf._types import Floats

ONLINE = {"sdca": dual.ascend, "sgd": sgd.descend}
ROUGH = ("sgd", *mistakes.RULES)
SCALING = ("gis", "iis")
ALGORITHMS = ("auto", "lbfgs", *ONLINE, *mistakes.RULES, *SCALING)

# L-BFGS halves its distance from the minimum in about this many iterations, once past its start.
LBFGS_HALVING = 8
# Dual ascent wins by stepping many times a pass.
FEWEST_STEPS = 32


def solve(
    problem: Problem,
    algorithm: str,
    start: Floats | None,
    progress: Progress,
    rng: np.random.Generator,
) -> tuple[Floats, Evaluation]:
    """The fitted weights and their exact evaluation. `start` may be overwritten."""
    if not problem.is_convex and algorithm not in ("auto", "lbfgs"):
        raise ValueError(
            f"algorithm={algorithm!r} needs every label, and y holds None or a set, which makes "
            'the objective non-convex; use "lbfgs"'
        )
    point = None
    if algorithm in ONLINE:
        weights = ONLINE[algorithm](problem, start, progress, rng)
    elif algorithm in mistakes.RULES:
        weights = mistakes.correct(problem, algorithm, start, progress, rng)
    else:
        if algorithm == "auto" and start is None and suits_dual_ascent(problem):
            with contextlib.suppress(MemoryError):  # L-BFGS keeps nothing per position
                start = dual.ascend(problem, None, progress, rng, LBFGS_HALVING)
        weights = problem.data.layout.zeros() if start is None else start
        if algorithm in SCALING:
            point = scaling.scale(problem, algorithm == "iis", weights, progress)
        elif not progress.finished:
            point = lbfgs.minimise(problem, weights, progress)
    if progress.best is not None:
        weights[:], point = progress.best, None
    return weights, point or evaluate(problem, weights)


def suits_dual_ascent(problem: Problem) -> bool:
    """Whether its passes, which each cut the gap by about 2 / m, promise to beat L-BFGS."""
    return (
        problem.c2 > 0
        and problem.is_convex
        and problem.data.elsewhere is None
        and dual.stiffening(dual.coupling(problem)) <= 2 * LBFGS_HALVING
        and not centring.is_needed(problem)
        and len(batch_bounds(problem, dual=True)) > FEWEST_STEPS
    )
