"""Moves that depend on covariates z of the row that they enter."""

from __future__ import annotations

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._hmm import logits
from fastcrf._hmm.chains.transitions import (
    COEF,
    Covariates,
    Slots,
    Steps,
    Transitions,
    as_intercepts,
)
from fastcrf._hmm.families.base import MStepSettings
from fastcrf._hmm.parameters import LOGITS, NEXT_STATE, STATE, TERM, Param, Params
from fastcrf._kernels.hmm.updates import Update


class Logit(Transitions):
    """P(b | a, z) ∝ exp(coef[a, b] · (1, z)), with staying as the reference."""

    of_moves: Covariates
    varies, source = True, COEF

    def params(self, k: int) -> dict[str, Param]:
        shape = k, k, 1 + len(self.of_moves.centre)
        return {COEF: Param(shape, (STATE, NEXT_STATE, TERM), LOGITS)} | super().params(k)

    def translated(self, slots: Slots, given: Params) -> Params:
        given = super().translated(slots, given)
        return as_intercepts(given, slots["transmat"], slots[COEF], logits.of_shares)

    def check(self, name: str, value: Floats) -> None:
        super().check(name, value)
        if name == COEF:
            logits.require_references(value, name, "staying", of_moves=True)

    def hold(self, slots: Slots, theta: Floats, free: Bools) -> None:
        super().hold(slots, theta, free)
        logits.hold(slots[COEF].stored(theta), slots[COEF].stored(free), of_moves=True)

    def complete(self, slots: Slots, theta: Floats) -> None:
        (at_means,) = self.log_tables(slots, theta, Steps(self.of_moves.centre[None]))
        slots["transmat"].write(theta, np.exp(at_means))
        super().complete(slots, theta)

    def log_tables(self, slots: Slots, theta: Floats, steps: Steps) -> Floats:
        return logits.log_shares(slots[COEF].view(theta), steps.covariates)

    def start(self, slots: Slots, thetas: Floats, tables: Floats, given: Floats) -> None:
        super().start(slots, thetas, tables, given)
        is_allowed, coef = slots[COEF].view(given)[..., 0] != -np.inf, slots[COEF].stored(thetas)
        coef[..., 0], coef[..., 1:] = [logits.of_shares(own * is_allowed) for own in tables], 0

    def moves_update(self, slots: Slots, fitting: MStepSettings, extra: Floats | None) -> Update:
        return logits.LogitUpdate(slots[COEF], self.of_moves.units, fitting)

    def move_statistics(
        self, slots: Slots, theta: Floats, steps: Steps, tables: Floats, pairs: Floats
    ) -> Floats:
        return logits.statistics(self.of_moves.units.design(steps.covariates), tables, pairs)
