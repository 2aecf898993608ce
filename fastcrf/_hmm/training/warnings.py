"""Signs that the data does not support a fitted model."""

from collections.abc import Collection, Iterator

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.families.base import Factor
from fastcrf._hmm.model import Model
from fastcrf._hmm.training.baum_welch import BaumWelch, Run
from fastcrf._hmm.training.starts import rare_rows
from fastcrf._kernels.checks import alike_rows

_SPREADS = {"variance", "scale", "sd", "concentration"}  # the parameters that have a floor
_ALIKE = 1e-2  # between two states' log densities
_MOST_NUMBERS = 1 << 20  # of log densities, by which states that seem alike are compared


def warnings_of(em: BaumWelch, run: Run, model: Model, fixed: Collection[str]) -> Iterator[str]:
    """Yield a message for each sign. `model` has the run's parameters."""
    free, theta = em.problem.fitting.free, run.theta
    for factor, scale in zip(model.factors, em.problem.scales, strict=True):
        if factor.n_terms and (
            found := factor.family._warning(factor.params(theta), factor.fixed(free), scale)
        ):
            yield f"in {_columns(factor)}, {found}"
    met_floor = any(update.met_floor for update in em.problem.factor_updates)
    for factor in em.resolution.collapsed(theta) if met_floor else ():
        if getattr(factor.family, "min_covar", None) is None and not factor.fixed(free) & _SPREADS:
            yield (
                f"in {_columns(factor)}, a state's spread fell to its floor, as it does on an "
                "outlier, collinear columns, an exact regression or too many states"
            )
            break
    if model.roles.of_chain and (found := model.transitions.warning(model.params, fixed)):
        yield found
    least, occupancy = em.size.least_weight / 2, run.occupancy.tolist()
    if unused := [name for name, n in zip(model.classes, occupancy, strict=True) if n < least]:
        yield f"the data all but never visits the states {unused!r:.200}"
    learns_moves = model.k > 1 and model.transitions.source not in fixed
    if learns_moves and em.size.positions == em.size.sequences:
        yield "every sequence has one position, so no transition was seen"
    learns_emissions = np.count_nonzero(free[model.factors[0].first :])
    if em.sample.allowed is None and learns_emissions and (pair := _alike_states(em, run)):
        a, b = (model.classes[state] for state in pair)
        yield (
            f"states {a!r} and {b!r} emit alike and cannot separate; use fewer states, or a start "
            "in which they differ"
        )


def _columns(factor: Factor) -> str:
    return f"column {' or '.join(map(repr, factor.columns))}"


def may_be_alike(em: BaumWelch, theta: Floats, series: int = 0) -> bool:
    """Return whether the first few rows fail to tell some two states apart."""
    return alike_rows(em.first_densities(theta, series), _ALIKE) is not None


def _alike_states(em: BaumWelch, run: Run) -> tuple[int, int] | None:
    """Return two states that give every position much the same density, if there are any."""
    model, data, theta = em.problem.model, em.sample, run.theta
    if not may_be_alike(em, theta):
        return None
    rows = np.arange(0, len(data), 1 + len(data) * model.k // _MOST_NUMBERS)
    rows = np.concatenate([rows, *(rare_rows(block, rows) for block in data.blocks)])
    return alike_rows(em.log_densities(theta, rows).T, _ALIKE)
