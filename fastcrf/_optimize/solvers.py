"""The table of solvers, by the names that `algorithm=` takes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcrf._core.progress import Progress
from fastcrf._core.types import Floats
from fastcrf._optimize import dual_ascent, iterative_scaling, lbfgs, mistake_driven, sgd
from fastcrf._optimize.objective import Objective, Solution

# L-BFGS halves its distance from the minimum in about this many iterations, once past its start.
LBFGS_HALVING = 8
# Dual ascent wins by stepping many times a pass.
FEWEST_STEPS = 32


class Solver(NamedTuple):
    """run(objective, start, progress, rng) may overwrite `start`, which is None for zeros."""

    run: Callable[[Objective, Floats | None, Progress, np.random.Generator], Solution]
    needs_gradient_only: bool = False  # then it takes partial labels, and runs on Dask
    is_for_crf_only: bool = False
    is_rough: bool = False  # it stops after a few passes, and does not warn of that
    needs_l2: bool = False
    takes_l1: bool = True
    takes_negative_values: bool = True


def quickest(
    objective: Objective, start: Floats | None, progress: Progress, rng: np.random.Generator
) -> Solution:
    """Dual ascent while it outpaces L-BFGS, and then L-BFGS."""
    if start is None and suits_dual_ascent(objective):
        with contextlib.suppress(MemoryError):  # L-BFGS keeps nothing per position
            start, _ = dual_ascent.ascend(objective, None, progress, rng, LBFGS_HALVING)
            if progress.finished:
                return start, None
    return lbfgs.minimise(objective, start, progress, rng)


def suits_dual_ascent(objective: Objective) -> bool:
    """Whether its passes, which each cut the gap by about 2 / m, promise to beat L-BFGS."""
    return (
        objective.c2 > 0
        and objective.is_convex
        and objective.is_local
        and dual_ascent.proximal_strength(dual_ascent.coupling(objective)) <= 2 * LBFGS_HALVING
        and not objective.centring()
        and objective.n_dual_steps() >= FEWEST_STEPS
    )


def _mistake_driven(name: str) -> Solver:
    return Solver(
        functools.partial(mistake_driven.correct, name), is_for_crf_only=True, is_rough=True
    )


def _iterative_scaling(name: str) -> Solver:
    run = functools.partial(iterative_scaling.scale, name)
    return Solver(run, takes_l1=False, takes_negative_values=False)


SOLVERS = {
    "auto": Solver(quickest, needs_gradient_only=True, is_for_crf_only=True),
    "lbfgs": Solver(lbfgs.minimise, needs_gradient_only=True),
    "sdca": Solver(dual_ascent.ascend, is_for_crf_only=True, needs_l2=True),
    "sgd": Solver(sgd.descend, is_for_crf_only=True, is_rough=True),
    **{name: _mistake_driven(name) for name in mistake_driven.RULES},
    **{name: _iterative_scaling(name) for name in ("gis", "iis")},
}
