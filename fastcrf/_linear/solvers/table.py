"""The table of solvers, by the names that `algorithm=` takes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcrf._core.progress import Progress
from fastcrf._core.types import Floats
from fastcrf._linear.solvers import iterative_scaling, mistake_driven
from fastcrf._linear.solvers.online import dual_ascent, sgd
from fastcrf._linear.solvers.online.batches import steps_per_pass
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._optimize import lbfgs
from fastcrf._optimize.objective import Solution

FEWEST_STEPS = 32  # dual ascent wins by stepping many times a pass
# With few weights L-BFGS is nearly Newton's method, and a weak penalty hardly slows it.
FEW_WEIGHTS = 2**13
LEAST_PENALTY, LEAST_FOR_FEW = 1e-6, 0.1  # of c1 + 2·c2, for dual ascent


class Solver(NamedTuple):
    """A solver's function, and the kinds of problem that it takes.

    run(objective, start, progress, rng) may overwrite `start`, which is None for zeros.
    """

    run: Callable[[LinearObjective, Floats | None, Progress, np.random.Generator], Solution]
    is_general: bool = False  # whether it takes partial labels, and runs on Dask
    is_for_crf_only: bool = False
    is_rough: bool = False  # it stops after a few passes, and does not warn of that
    takes_l1: bool = True
    takes_negative_values: bool = True


def dual_passes(
    objective: LinearObjective, start: Floats | None, progress: Progress, rng: np.random.Generator
) -> Solution:
    """Run dual ascent, and then L-BFGS if that did not reach the minimum."""
    weights, point = dual_ascent.ascend(objective, start, progress, rng)
    if progress.finished:
        return weights, point
    # With few weights, a fresh start is cheap and has no plateau to cross.
    is_large = objective.size > FEW_WEIGHTS
    if is_large and objective.value(weights) < objective.value(objective.zeros()):
        start = weights
    return lbfgs.minimise(objective, start, progress, rng)


def quickest(
    objective: LinearObjective, start: Floats | None, progress: Progress, rng: np.random.Generator
) -> Solution:
    """Run dual ascent where it suits the problem, and otherwise L-BFGS."""
    if suits_dual_ascent(objective):
        with contextlib.suppress(MemoryError):  # L-BFGS keeps nothing per position
            return dual_passes(objective, start, progress, rng)
    return lbfgs.minimise(objective, start, progress, rng)


def suits_dual_ascent(objective: LinearObjective) -> bool:
    """Tell whether dual ascent is likely to be quicker than L-BFGS.

    Without a penalty there may be no minimum. With many weights, dual ascent pays even where it can
    only give L-BFGS a start.
    """
    has_few = objective.size <= FEW_WEIGHTS
    least = LEAST_FOR_FEW if has_few else LEAST_PENALTY
    return (
        objective.c1 + 2 * objective.c2 >= least * objective.unit
        and steps_per_pass(objective.data) >= FEWEST_STEPS
        and (not has_few or objective.is_tame)
    )


def _mistake_driven(name: str) -> Solver:
    return Solver(
        functools.partial(mistake_driven.correct, name), is_for_crf_only=True, is_rough=True
    )


def _iterative_scaling(name: str) -> Solver:
    run = functools.partial(iterative_scaling.scale, name)
    return Solver(run, takes_l1=False, takes_negative_values=False)


SOLVERS = {
    "auto": Solver(quickest, is_general=True, is_for_crf_only=True),
    "lbfgs": Solver(lbfgs.minimise, is_general=True),
    "sdca": Solver(dual_passes, is_general=True, is_for_crf_only=True),
    "sgd": Solver(sgd.descend, is_for_crf_only=True, is_rough=True),
    **{name: _mistake_driven(name) for name in mistake_driven.RULES},
    **{name: _iterative_scaling(name) for name in ("gis", "iis")},
}
