"""A chain that starts from the stationary distribution π of its table A.

The M-step maximises Σ n_ab log A_ab + Σ s_b log π_b, for moves n and starts s. With M = I − A + 1,
π = 1 M⁻¹, and the second sum has the derivative π_a v_b by A_ab, where v = M⁻¹ (s / π). So the
starts act as A_ab π_a (v_b − min v) more moves, and counting those too is a step uphill.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Dirichlet
from fastcrf._hmm.transitions.plain import Transitions

_LEAST_SOLVED = 1e-9  # a smaller share, or table entry, is lost in the rounding of an inverse


class Stationary(Transitions):
    names = ("transmat",)
    derived = ("startprob",)
    is_exact = False

    def complete(self, params: Params) -> Params:
        table, k = params["transmat"], len(params["transmat"])
        if table.min() > _LEAST_SOLVED:
            shares = np.linalg.solve((np.eye(k) - table + 1).T, np.ones(k))
            return params | {"startprob": abs(shares) / abs(shares).sum()}
        return params | {"startprob": long_run(np.full(k, 1 / k), table)}

    def update(
        self,
        counts: Floats,
        statistics: Any,
        old: Params,
        priors: dict[str, Dirichlet],
        free: Collection[str],
        least: float,
    ) -> Params:
        if "transmat" not in free:
            return {}
        start, table = old["startprob"], old["transmat"]
        pulls = np.divide(counts[0], start, out=np.zeros(len(start)), where=start > 0)
        v = np.linalg.lstsq(np.eye(len(start)) - table + 1, pulls)[0]
        moves = counts[1:] + table * start[:, None] * (v - v.min())
        return {"transmat": priors["transmat"].mode(moves, table, least)}


def long_run(start: Floats, table: Floats) -> Floats:
    """The limit of start ((I + A) / 2)^t, by squaring, which neither cancels nor cycles."""
    power = (np.eye(len(table)) + table) / 2
    for _ in range(1100):  # 2^1100 steps outlast the smallest probability
        power, last = power @ power, power
        power /= power.sum(axis=1, keepdims=True)
        if (abs(power - last) <= 1e-13 * last).all():
            break
    return start @ power
