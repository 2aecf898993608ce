"""The multinomial logit, as the start, the moves and regressions of symbols all use it.

Coefficients are (state, outcome, term), and P(outcome | state, z) ∝ exp(coef · (1, z)). An
intercept of -inf forbids an outcome. One outcome of each state is its reference, and has zeros:
the first, or for moves staying. If that is forbidden, the first that is not takes its place.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.limits import require_memory
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.families.base import MStepSettings
from fastcrf._hmm.parameters import NEXT_STATE, Slot
from fastcrf._hmm.regression import Standard
from fastcrf._kernels.hmm.updates import Update, logs


def log_shares(coef: Floats, terms: Floats) -> Floats:
    """Return the log probabilities for each row of terms, as (rows, states, outcomes)."""
    size = 48 * len(terms) * coef[..., 0].size
    require_memory(size, f"a table for each of {len(terms):,} rows", "use fewer rows or states")
    logits = coef[..., :1] + coef[..., 1:] @ terms.T  # rows last, for NumPy's inner loops
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return np.ascontiguousarray(logits.transpose(2, 0, 1))


def references(intercepts: Floats, of_moves: bool) -> tuple[Ints, Ints]:
    """Return the index of each state's reference."""
    is_allowed, states = intercepts != -np.inf, np.arange(len(intercepts))
    firsts = is_allowed.argmax(axis=1)
    return states, np.where(is_allowed.diagonal(), states, firsts) if of_moves else firsts


def of_shares(shares: Floats) -> Floats:
    """Return the intercepts of a start, or of a table of moves. Those of NaN are not known."""
    found = logs(np.atleast_2d(shares))
    at = references(found, shares.ndim == 2)
    found -= found[at][:, None]
    found[at], found[np.atleast_2d(shares == 0)] = 0, -np.inf
    return found.reshape(shares.shape)


def _regressions(coef: NDArray[Any]) -> NDArray[Any]:
    """Return a view of some coefficients as (regressions, outcomes, terms)."""
    return coef.reshape(-1, *coef.shape[-2:])


def require_references(slot: Slot, value: Floats) -> None:
    coef = _regressions(value)
    if (abs(coef[references(coef[..., 0], NEXT_STATE in slot.axes)]) > 0).any():
        raise ValueError(
            f"the coefficients of {slot.param.reference} in {slot.name} must be 0, since that is "
            "the reference; where it is forbidden, the first that is allowed takes its place"
        )


def rebase(slot: Slot, theta: Floats) -> None:
    """Subtract the references' coefficients from the others', in place."""
    coef = _regressions(slot.stored(theta))
    at = references(coef[..., 0], NEXT_STATE in slot.axes)
    coef -= coef[at][:, None] * (coef[..., :1] > -np.inf)


def hold(slots: Iterable[Slot], theta: Floats, free: Bools) -> None:
    """Mark the references and the forbidden outcomes of any logits as not learned."""
    for slot in slots:
        for copy in range(slot.copies if slot.param.reference else 0):
            coef, is_free = (_regressions(slot.stored(own, copy)) for own in (theta, free))
            is_free[references(coef[..., 0], NEXT_STATE in slot.axes)] = False
            is_free[coef[..., 0] == -np.inf] = False


def statistics(design: Floats, shares: Floats, counts: Floats) -> Floats:
    """Return for each state the information, and the gradient as one more row.

    The log shares and the expected counts are (rows, states, outcomes).
    """
    (n, k, m), p = counts.shape, len(design)
    require_memory(16 * m * p * (n + k * m * p), "a multinomial logit", "use fewer terms")
    shares, counts = np.exp(shares.transpose(1, 2, 0), order="C"), counts.transpose(1, 2, 0).copy()
    sums, others = np.empty((k, m * p + 1, m * p)), 1 - np.eye(m)
    for a in range(k):
        # 1 − P(b) is summed from the other outcomes, or it would round to 0 on a far covariate.
        mass, rest = counts[a].sum(axis=0), others @ shares[a]
        sums[a, -1] = ((counts[a] * rest - (others @ counts[a]) * shares[a]) @ design.T).ravel()
        spread = (shares[a][:, None] * design).reshape(m * p, n)
        sums[a, :-1] = -(weighted := spread * mass) @ spread.T
        for b, block in enumerate(weighted.reshape(m, p, n) * rest[:, None] @ design.T):
            sums[a, b * p : b * p + p, b * p : b * p + p] = block
    return sums


def curvatures(sums: Floats) -> Floats:
    return np.diagonal(sums, axis1=1, axis2=2)


class LogitUpdate(Update):
    """One Newton step of each regression in a slot, from sums in the form of `statistics`."""

    def __init__(self, slot: Slot, units: Standard, fitting: MStepSettings) -> None:
        super().__init__(None, 0)
        self._slot, self._units, self._fitting = slot, units, fitting

    def maximise(self, new: Floats, old: Floats, counts: Floats) -> None:
        coef = new[self._slot.span].reshape(len(counts), -1, self._slot.shape[-1])
        is_visited = curvatures(counts).sum(axis=1, keepdims=True) > self._fitting.least
        moves = self._fitting.free[self._slot.span].reshape(len(counts), -1) & is_visited
        coef += self._units.step(coef, counts[:, -1], counts[:, :-1], moves).reshape(coef.shape)

    def curvatures(self, counts: Floats) -> list[Floats]:
        return [curvatures(counts)]
