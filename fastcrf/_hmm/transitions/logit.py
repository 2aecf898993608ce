"""Transitions that depend on covariates z of the row that they enter.

    P(b | a, z) ∝ exp(coef[a, b] · (1, z)), with coef[a, a] = 0

The M-step is one Newton step of each state's multinomial regression on the expected moves.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.limits import MAX_WEIGHT, require_memory
from fastcrf._core.types import Floats
from fastcrf._hmm.data.covariates import RUNAWAY, Standard, newton_step
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import PROBABILITIES, Dirichlet, Domain, shaped
from fastcrf._hmm.transitions.plain import Transitions
from fastcrf._kernels.hmm.extrapolation import Kind

COEF = "transition_coef"


@dataclass(frozen=True)
class Logit(Transitions):
    terms: Standard  # the covariates' means and standard deviations in the training data
    units: Standard  # in which a fit steps; they differ from those where there are outliers

    names = ("startprob", COEF)
    derived = ("transmat",)
    is_exact = False

    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        if name != COEF:
            return super().check(name, value, k)
        coef = shaped(value, name, (k, k, 1 + len(self.terms.centre)), -MAX_WEIGHT, MAX_WEIGHT)
        if np.diagonal(coef).any():
            raise ValueError(f"{COEF}[a, a] must be 0, since staying is the reference")
        return coef

    def complete(self, params: Params) -> Params:
        return params | {"transmat": np.exp(log_tables(params, self.terms.centre[None])[0])}

    def start(self, params: Params) -> Params:
        logs = np.log(params["transmat"])
        coef = np.zeros((*logs.shape, 1 + len(self.terms.centre)))
        coef[..., 0] = logs - logs.diagonal()[:, None]
        return params | {COEF: coef}

    def domains(self) -> dict[str, Domain]:
        coef = Domain(Kind.REAL, -MAX_WEIGHT, MAX_WEIGHT, self.units.units())
        return {"startprob": PROBABILITIES, COEF: coef}

    def statistics(self, covariates: Floats, logs: Floats, pairs: Floats) -> Floats:
        """For each state the information, and the gradient as one more row. All are per edge."""
        design, (n, k, _) = self.units.design(covariates), pairs.shape
        p = len(design)
        tables, pairs = np.exp(logs.transpose(1, 2, 0)), pairs.transpose(1, 2, 0).copy()
        sums, others = np.empty((k, k * p + 1, k * p)), 1 - np.eye(k)
        for a in range(k):
            # 1 − P(b) is summed from the other moves, or it would round to 0 on a far covariate.
            mass, rest = pairs[a].sum(axis=0), others @ tables[a]
            sums[a, -1] = ((pairs[a] * rest - (others @ pairs[a]) * tables[a]) @ design.T).ravel()
            spread = (tables[a][:, None] * design).reshape(k * p, n)
            sums[a, :-1] = -(weighted := spread * mass) @ spread.T
            for b, block in enumerate(weighted.reshape(k, p, n) * rest[:, None] @ design.T):
                sums[a, b * p : b * p + p, b * p : b * p + p] = block
        return sums

    def update(
        self,
        counts: Floats,
        statistics: Any,
        old: Params,
        priors: dict[str, Dirichlet],
        free: Collection[str],
        least: float,
    ) -> Params:
        new = super().update(counts, None, old, priors, free, least)
        if COEF in free:
            k, _, p = old[COEF].shape
            is_visited = counts[1:].sum(axis=1) > least
            moves = np.repeat(~np.eye(k, dtype=bool) & is_visited[:, None], p, axis=1)
            slopes = self.units.slopes(old[COEF]).reshape(k, -1)
            step = newton_step(statistics[:, -1], statistics[:, :-1], moves, 0, slopes)
            new[COEF] = old[COEF] + self.units.raw(step.reshape(k, k, p))
        return new

    def curvatures(self, statistics: Any) -> list[Floats]:
        return [np.diagonal(statistics, axis1=1, axis2=2)]

    def warning(self, params: Params, free: Collection[str]) -> str | None:
        if COEF in free and self.units.largest_slope(params[COEF]) > RUNAWAY:
            return f"{COEF} grows without limit, as it does where a covariate decides a move"
        return None


def log_tables(params: Params, covariates: Floats) -> Floats:
    """log P(next | previous) for each row of covariates, as (rows, previous, next)."""
    coef = params[COEF]
    n, k = len(covariates), len(coef)
    require_memory(48 * n * k * k, f"a table for each of {n:,} steps", "use fewer rows or states")
    logits = coef[..., :1] + coef[..., 1:] @ covariates.T  # rows last, for NumPy's inner loops
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return np.ascontiguousarray(logits.transpose(2, 0, 1))
