"""What every regression shares: standard units, a safe Newton step, and a collinearity test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.record import location

RIDGE = 1e-10  # of each diagonal entry, for what a state's own rows do not determine
RUNAWAY = 25  # a logit or a log rate that moves this far in a standard deviation of a covariate
_LONGEST_STEP = 2.0  # about, in a log or a logit
_COLLINEAR = 1e-7  # of a column's spread: what the earlier ones leave unexplained
_CONSTANT = 1e-12  # of its size
_INFLATED = 4  # times the spread of most rows: a standard deviation that outliers have made
_SAMPLE = 1024  # rows, which show the quartiles well enough


class Standard(NamedTuple):
    """The mean and standard deviation of each term. Coefficients begin with the intercept."""

    centre: Floats
    spread: Floats

    @staticmethod
    def plain(count: int) -> Standard:
        """Return the units that leave terms as they are."""
        return Standard(np.zeros(count), np.ones(count))

    @staticmethod
    def of(terms: Floats) -> Standard:
        """Measure some terms. Where outliers would make up a deviation, only the rest count."""
        if not terms.size:
            return NO_TERMS
        centre = np.add.reduce(terms) / len(terms)
        spread = np.sqrt(np.add.reduce(np.square(terms - centre)) / len(terms))
        some = np.sort(terms[:: 1 + len(terms) // _SAMPLE], axis=0)
        if (some[3 * len(some) // 4] - some[len(some) // 4] < spread / _INFLATED).any():
            median, robust = location(terms)
            is_inflated = spread > _INFLATED * robust
            centre, spread = np.where(is_inflated, (median, robust), (centre, spread))
        return Standard(centre, np.where(spread > 0, spread, 1))

    def design(self, terms: Floats) -> Floats:
        """Return the design as (1 + terms, rows): ones, and then each term in standard units."""
        out = np.ones((1 + len(self.centre), len(terms)))
        if len(self.centre):
            np.subtract(terms.T, self.centre[:, None], out[1:])
            out[1:] /= self.spread[:, None]
        return out

    def raw(self, coefficients: Floats) -> Floats:
        """Return coefficients of the design as those of the terms themselves."""
        out = coefficients.copy()
        out[..., 1:] /= self.spread
        out[..., 0] -= out[..., 1:] @ self.centre
        return out

    def units(self) -> Floats:
        """Return a typical size of each coefficient."""
        return np.concatenate([[1 + abs(self.centre / self.spread).sum()], 1 / self.spread])

    def slopes(self, coefficients: Floats) -> Floats:
        """Return the coefficients in standard units, with 0 for the intercept."""
        out = np.zeros(coefficients.shape)
        out[..., 1:] = coefficients[..., 1:] * self.spread
        return out

    def largest_slope(self, coefficients: Floats) -> float:
        return float(abs(self.slopes(coefficients)).max())

    def step(
        self,
        coef: Floats,
        gradient: Floats,
        information: Floats,
        moves: Bools,
        shared: Bools | None = None,
        penalty: float = 0,
        is_linear: bool = False,
    ) -> Floats:
        """Return a Newton step of each state's coefficients, and then of any other parameters.

        The derivatives are in standard units, and the step is in those of the terms themselves.
        `shared` flags what all states have in common, and `penalty` weighs the squared slopes.
        """
        (k, m), p = gradient.shape, coef.shape[-1]
        size = coef.size // k
        slopes, index = np.zeros((k, m)), np.arange(size).reshape(-1, p)
        slopes[:, :size] = self.slopes(coef).reshape(k, size)
        if penalty:
            pull = np.zeros(m)
            pull[index[:, 1:]] = 2 * penalty / self.spread**2
            pull /= 1 if shared is None else np.where(shared, k, 1)
            gradient, information = gradient - pull * slopes, information + np.diag(pull)
        turn = None
        is_pinned = ~moves[:, index[:, :1]] & moves[:, index[:, 1:]]
        if is_pinned.any():  # beside a fixed intercept, a slope turns about 0 and not the centre
            turn = np.tile(np.eye(m), (k, 1, 1))
            turn[:, index[:, :1], index[:, 1:]] = is_pinned * (self.centre / self.spread)
            gradient, information = (gradient[:, None] @ turn)[:, 0], turn.mT @ information @ turn
        step = newton_step(gradient, information, moves, size * is_linear, slopes, shared)
        if turn is not None:
            step = (turn @ step[..., None])[..., 0]
        step[:, :size] = self.raw(step[:, :size].reshape(k, -1, p)).reshape(k, size)
        return step * moves


NO_TERMS = Standard.plain(0)


def newton_step(
    gradient: Floats,
    information: Floats,
    moves: Bools | None = None,
    damped_from: int | None = None,
    slopes: Floats | float = 0,
    shared: Bools | None = None,
) -> Floats:
    """Return, for each state, information⁻¹ gradient in the coordinates that move.

    Those from `damped_from` on are logs or logits. Their steps are shortened while the gradient is
    large, which costs nothing near the optimum. Their present `slopes`, in standard units, may
    still double, or one that grows without limit would creep. All states take one step in the
    coordinates that are `shared`.
    """
    diagonal = np.diagonal(information, axis1=1, axis2=2)
    extra = RIDGE * diagonal
    if damped_from is not None:
        extra[:, damped_from:] += (abs(gradient) / (_LONGEST_STEP + np.abs(slopes)))[
            :, damped_from:
        ]
    is_sound = (diagonal + extra > 1e-300) & np.isfinite(diagonal + gradient)
    if shared is not None and shared.any():
        is_sound[:, shared] = np.isfinite(diagonal + gradient)[:, shared].all(axis=0)
        is_sound[:, shared] &= (diagonal + extra)[:, shared].sum(axis=0) > 1e-300
    moves = is_sound if moves is None else is_sound & moves
    if not moves.all():
        gradient, extra = np.where(moves, gradient, 0), np.where(moves, extra, 1)
        information = np.where(moves[:, None] & moves[..., None], information, 0)
    system = information + extra[..., None] * np.eye(gradient.shape[1])
    if shared is None or not shared.any():
        return np.linalg.solve(system, gradient[..., None])[..., 0]
    # Each state's own coordinates are eliminated, which leaves one system for the shared ones.
    own, step = ~shared, np.empty_like(gradient)
    sides = np.concatenate([system[..., shared], gradient[..., None]], axis=2)
    solved = np.linalg.solve(system[:, own][..., own], sides[:, own])
    left = (sides[:, shared] - system[:, shared][..., own] @ solved).sum(axis=0)
    step[:, shared] = common = np.linalg.solve(left[:, :-1], left[:, -1])
    step[:, own] = solved[..., -1] - solved[..., :-1] @ common
    return step


def triangle(terms: Floats, weights: Floats | None = None) -> Floats:
    """Return R of the QR factorisation of ones and the terms, which stands for all their rows."""
    rows = np.column_stack([np.ones(len(terms)), terms])
    return joined(rows if weights is None else rows * np.sqrt(weights)[:, None])


def joined(*triangles: Floats) -> Floats:
    width = triangles[0].shape[1]
    return np.asarray(np.linalg.qr(np.vstack([*triangles, np.zeros((width, width))]), mode="r"))


def require_independent(r: Floats, names: Sequence[str], owner: str) -> Floats:
    """Refuse collinear terms, given their triangle, and return their means."""
    if not names:
        return np.zeros(0)
    spreads, sizes = np.hypot.reduce(r[1:, 1:]), np.hypot.reduce(r[:, 1:])
    for i, name in enumerate(names):
        if spreads[i] <= _CONSTANT * sizes[i]:
            raise ValueError(
                f"{owner}: {name} is the same in every row, and so collinear with the intercept; "
                "drop it"
            )
        if abs(r[i + 1, i + 1]) <= max(_COLLINEAR * spreads[i], _CONSTANT * sizes[i]):
            shares = np.linalg.solve(r[1 : i + 1, 1 : i + 1], r[1 : i + 1, i + 1]) * spreads[:i]
            others = [names[j] for j in np.flatnonzero(abs(shares) > 1e-6 * spreads[i]).tolist()]
            raise ValueError(
                f"{owner}: in every row, {name} is collinear with {' and '.join(others)}; drop one"
            )
    return r[0, 1:] / r[0, 0]
