"""Preconditioned L-BFGS: which preconditioner a problem gets, and when its fit has converged."""

import itertools

from fastcrf._core.progress import Progress, extrapolate
from fastcrf._core.types import Floats
from fastcrf._optimize.block_lbfgs import NewtonLbfgs, WhitenedLbfgs
from fastcrf._optimize.objective import Evaluation, Objective, Solution
from fastcrf._optimize.quasi_newton import Lbfgs

STALL_TOL = 1e-9  # a smaller `tol` than this may lie below what float64 can confirm


def minimise(
    objective: Objective, start: Floats | None, progress: Progress, rng: object
) -> Solution:
    """Iterate until `progress` says to stop."""
    weights = objective.zeros() if start is None else start
    solver: Lbfgs
    if hessian := objective.hessian():
        solver = NewtonLbfgs(objective, weights, hessian)
    elif objective.is_collinear:
        solver = WhitenedLbfgs(objective, weights, objective.whitening())
    else:
        solver = Lbfgs(objective, weights)
    if _run(solver, progress) and (hessian := objective.small_hessian()):
        solver = NewtonLbfgs(objective, weights, hessian)
        _run(solver, progress)
    if solver.is_float32:
        solver.use_float64()
    return weights, solver.evaluator.tightened(solver.point, solver.gradient)


def _run(solver: Lbfgs, progress: Progress) -> bool:
    """Iterate to the end. Returns whether that is a plateau, for Newton's method to cross."""
    objective, values, tol = solver.objective, [], progress.tol
    for point in solver.iterate():
        values.append(point.value)
        estimate = solver.margin * extrapolate(values, 7)
        if solver.is_float32 and _distance(objective, point, estimate) <= tol:
            solver.use_float64()  # only an exact pass may end a fit
        if objective.relative(estimate, point.value) <= tol:  # or is this a plateau?
            estimate = max(estimate, solver.gain_left())
        point = solver.point
        distance = _distance(objective, point, estimate)
        is_plateau = distance <= tol and not isinstance(solver, NewtonLbfgs)
        if is_plateau:
            distance = max(distance, flat_distance(objective, solver.weights, point, tol))
            is_plateau = distance > tol
        details = {"squared_slope": point.squared_slope, **solver.last_search}
        if len(values) > 1 and not progress.record(
            "lbfgs", point.value, distance, lambda: solver.weights, **details
        ):
            return False
        if is_plateau:
            return True
    # No step lowers the objective, which at a minimum is because of rounding.
    distance = min(distance, _distance(objective, point, solver.gain_left(has_stalled=True)))
    progress.converged = distance <= max(tol, STALL_TOL)
    return False


def _distance(objective: Objective, point: Evaluation, estimate: float) -> float:
    """Turn an estimate of the distance left into a relative one, capped by what is proven."""
    proven = point.value if point.gap is None else point.gap
    return objective.relative(min(proven, estimate), point.value)


def flat_distance(objective: Objective, weights: Floats, point: Evaluation, tol: float) -> float:
    """Measure the relative distance left under L1 by two Newton steps, if those are cheap.

    Weights that cancel, such as an attribute's for all labels, leave directions in which only the
    penalty slopes. Under L1 that slope is slight and constant, and no other estimate sees its end.
    """
    if not objective.c1 or _distance(objective, point, point.value) <= tol:
        return 0
    if not (hessian := objective.small_hessian()):
        return 0
    trial = objective.zeros()
    trial[:] = weights
    *_, last = itertools.islice(NewtonLbfgs(objective, trial, hessian).iterate(), 3)
    return objective.relative(point.value - last.value, point.value)
