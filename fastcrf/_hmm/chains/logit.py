"""Moves that depend on covariates z of the row that they enter."""

from __future__ import annotations

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm import logits
from fastcrf._hmm.chains.transitions import COEF, Covariates, Steps, Transitions, as_intercepts
from fastcrf._hmm.families.base import MStepSettings
from fastcrf._hmm.parameters import LOGITS, NEXT_STATE, STATE, TERM, Param, Params
from fastcrf._kernels.hmm.updates import Update


class Logit(Transitions):
    """P(b | a, z) ∝ exp(coef[a, b] · (1, z)), with staying as the reference."""

    of_moves: Covariates
    varies, source = True, COEF

    def params(self, k: int) -> dict[str, Param]:
        shape = k, k, 1 + len(self.of_moves.centre)
        coef = Param(shape, (STATE, NEXT_STATE, TERM), LOGITS, reference="staying")
        return {COEF: coef} | super().params(k)

    def translated(self, given: Params) -> Params:
        given = super().translated(given)
        return as_intercepts(given, self.slots["transmat"], self.slots[COEF], logits.of_shares)

    def complete(self, theta: Floats) -> None:
        (at_means,) = self.log_tables(theta, Steps(self.of_moves.centre[None]))
        self.slots["transmat"].write(theta, np.exp(at_means))
        super().complete(theta)

    def log_tables(self, theta: Floats, steps: Steps) -> Floats:
        return logits.log_shares(self.slots[COEF].view(theta), steps.covariates)

    def start(self, thetas: Floats, tables: Floats, given: Floats) -> None:
        super().start(thetas, tables, given)
        is_allowed = self.slots[COEF].view(given)[..., 0] != -np.inf
        coef = self.slots[COEF].stored(thetas)
        coef[..., 0], coef[..., 1:] = [logits.of_shares(own * is_allowed) for own in tables], 0

    def moves_update(self, fitting: MStepSettings, extra: Floats | None) -> Update:
        return logits.LogitUpdate(self.slots[COEF], self.of_moves.units, fitting)

    def move_statistics(self, theta: Floats, steps: Steps, tables: Floats, pairs: Floats) -> Floats:
        return logits.statistics(self.of_moves.units.design(steps.covariates), tables, pairs)
