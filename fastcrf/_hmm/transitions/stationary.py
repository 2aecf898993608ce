"""A chain that starts from the stationary distribution of its table; see m_step.pxd."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Dirichlet
from fastcrf._hmm.transitions.plain import Transitions
from fastcrf._kernels.hmm.m_step import stationary_moves, stationary_start


class Stationary(Transitions):
    names = ("transmat",)
    derived = ("startprob",)
    is_exact = False

    def complete(self, params: Params) -> Params:
        return params | {"startprob": stationary_start(params["transmat"])}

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
        moves = stationary_moves(counts, old["startprob"], old["transmat"])
        return {"transmat": priors["transmat"].mode(moves, old["transmat"], least)}


def long_run(start: Floats, table: Floats) -> Floats:
    """The limit of start ((I + A) / 2)^t, by squaring, which neither cancels nor cycles."""
    power = (np.eye(len(table)) + table) / 2
    for _ in range(1100):  # 2^1100 steps outlast the smallest probability
        power, last = power @ power, power
        power /= power.sum(axis=1, keepdims=True)
        if (abs(power - last) <= 1e-13 * last).all():
            break
    return start @ power
