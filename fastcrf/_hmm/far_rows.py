"""Second starts for regressions in which a few rows have covariates far beyond the rest.

Such a row holds the slope of the state that emits it at whatever suits that one row. EM cannot
let go, though another state might take the row, or the other rows' slope might suit it as well.
So the fit is repeated without those rows, and that fit's coefficients are offered as starts.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.covariates import Standard
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.parts.joint import Parts
from fastcrf._hmm.transitions.logit import COEF, Logit

_FAR = 10  # standard deviations of most rows


def _is_far(terms: Floats, units: Standard) -> Bools:
    return abs(terms - units.centre) > _FAR * units.spread


def without_far_rows(observed: Observed, model: HiddenChain) -> Observed | None:
    """The data with those rows' responses missing; None if it has no such row.

    A move cannot be missing, so its far covariates are put at their centres.
    """
    near = observed
    if isinstance(model.transitions, Logit) and (covariates := observed.covariates) is not None:
        units = model.transitions.units
        if (is_far := _is_far(covariates, units)).any():
            near = replace(near, covariates=np.where(is_far, units.centre, covariates))
    if isinstance(model.family, Parts):
        for unit, scale in zip(model.family.units, model.family.scales, strict=True):
            values = near.data.values
            if unit.n_terms and (is_far := _is_far(values[:, unit.places[1:]], scale.terms)).any():
                values = values.copy()
                values[is_far.any(axis=1), unit.places[0]] = np.nan
                near = replace(near, data=replace(near.data, values=values))
    return None if near is observed else near


def released(
    model: HiddenChain, held: Params, near: Params, state: int, free: Collection[str]
) -> Params:
    """The `held` parameters, but with one state's coefficients as the `near` rows have them."""
    params = held.copy()
    for name in free:
        is_coef = name == COEF or name.rpartition(".")[2] == "coef"
        if is_coef and not model.family.is_shared(name):
            params[name] = held[name].copy()
            params[name][state] = near[name][state]
    return params
