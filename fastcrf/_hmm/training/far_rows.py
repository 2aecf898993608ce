"""Second starts for regressions in which a few rows have covariates far beyond the rest.

Such a row holds the slope of the state that emits it at whatever suits that one row. EM cannot
let go, though another state might take the row, or the other rows' slope might suit it as well.
So the fit is repeated without those rows, and that fit's coefficients are offered as starts.
"""

from dataclasses import replace

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.families.base import Scale
from fastcrf._hmm.model import Model
from fastcrf._hmm.parameters import TERM
from fastcrf._hmm.regression import Standard

_FAR = 10  # standard deviations of most rows


def _is_far(terms: Floats, units: Standard) -> Bools:
    return abs(terms - units.centre) > _FAR * units.spread


def without_far_rows(model: Model, data: Data, scales: list[Scale]) -> Data | None:
    """Return the data with those rows' responses missing; None if it has no such row.

    A move cannot be missing, so its far covariates are put at their centres.
    """
    near = data
    if data.covariates is not None:
        columns = data.covariates.copy()
        for name, own in model.transitions.terms_in(columns).items():
            units = model.transitions.regressions[name]
            own[:] = np.where(_is_far(own, units), units.centre, own)
        if not np.array_equal(columns, data.covariates, equal_nan=True):
            near = replace(near, covariates=columns)
    for i, (factor, block) in enumerate(zip(model.factors, data.blocks, strict=True)):
        terms = factor.family._regressors(block.values) if factor.n_terms else None
        if terms is not None and (is_far := _is_far(terms, scales[i].terms)).any():
            blocks, values = near.blocks.copy(), block.values.copy()
            values[is_far.any(axis=1), 0] = np.nan
            blocks[i] = replace(block, values=values)
            near = replace(near, blocks=blocks)
    return None if near is data else near


def with_one_state_from(model: Model, held: Floats, near: Floats, state: int) -> Floats:
    """Return the θ that is `held`, but with one state's coefficients from the `near` rows."""
    theta = held.copy()
    for slot in model.slots.values():
        is_own = not (slot.shared or slot.param.shared_terms)
        for copy in range(slot.copies if TERM in slot.axes and is_own else 0):
            slot.stored(theta, copy)[state] = slot.stored(near, copy)[state]
    return theta
