"""Normal pseudo-residuals: Φ⁻¹ of where each value falls in its one-step forecast."""

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.diagnostics.responses import responses_of
from fastcrf._hmm.families.built_in import special
from fastcrf._hmm.passes.e_step import EStep

_LEAST_TAIL = 2.0**-53  # what a probability near 1 can resolve; residuals end at ±8.2


def residuals(passes: EStep, rng: np.random.Generator) -> tuple[list[Key], Floats]:
    model, data = passes.model, passes.data
    if model.transitions.exact:
        raise ValueError(
            "with exact_states the time of a row is an outcome too, so there are no residuals"
        )
    rng = np.random.default_rng(rng.integers(2**63))  # the same seed may have drawn the data
    responses = responses_of(model, data.blocks)
    responses = [own for own in responses if own.cdf is not None] or responses
    cdfs = [response.require_cdf("residuals") for response in responses]
    before = passes.predicted().T
    out = np.full((before.shape[1], len(responses)), np.nan)
    for column, response, cdf in zip(out.T, responses, cdfs, strict=True):
        is_present = ~np.isnan(response.values)
        x = np.where(is_present, response.values, 0)
        # The two differ only where the value has a mass of its own.
        low, high = ((before * cdf(at)).sum(axis=0) for at in (np.nextafter(x, -np.inf), x))
        shares = np.clip(low + rng.random(len(x)) * (high - low), _LEAST_TAIL, 1 - _LEAST_TAIL)
        column[is_present] = special().ndtri(shares[is_present])
    return [response.name for response in responses], out
