"""The long-run mean of a column that is regressed on its own lags, at which a sample begins."""

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.parts.part import Unit
from fastcrf._hmm.transitions.stationary import long_run

_ITERATIONS = 200  # towards the level of a rate or a probability
_TRANSIENT = 1e-9  # a state's long-run share, below which the chain leaves it for good
_UNIT_ROOT = 1e-12  # a singular value, below which the column wanders and has no level


def long_run_mean(unit: Unit, params: Params, row: Floats, state: int) -> float:
    """The column's mean in this state, with the covariates held as in a `row` of the unit's X.

    It is 0 if there is none, as for a random walk.
    """
    own, lags, X = unit.own(params), unit.part.lags, row[None].copy()
    if not unit.is_linear:
        for _ in range(_ITERATIONS):
            X[0, 1 : 1 + lags] = unit.family._means(X, own, 0)[state, 0]
        return float(X[0, 1])
    # With m_b = E[x, and the state is b], shares π, intercepts c and the weights φ_l of lag l:
    #     m_b = π_b c_b + Σ_l φ_lb (m Aˡ)_b
    X[0, 1 : 1 + lags] = 0
    intercepts, table = unit.family._means(X, own, 0)[:, 0], params["transmat"]
    shares, identity = long_run(params["startprob"], table), np.eye(len(table))
    if shares[state] < _TRANSIENT:  # then its level is the one that it would hold for ever
        shares, table = identity[state], identity
    system, power = identity.copy(), identity
    for weights in own["coef"][:, 1 : 1 + lags].T:
        power = power @ table
        system -= power * weights
    joint = np.linalg.lstsq(system.T, shares * intercepts, rcond=_UNIT_ROOT)[0]
    return float(joint[state] / shares[state])
