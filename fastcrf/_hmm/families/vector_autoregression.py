"""Gaussian columns that are regressed together, on the earlier values of them all."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.limits import MAX_VARIANCE, require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.clusters import Hints, Moves, memberships, some_rows
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families import covariances
from fastcrf._hmm.families.base import LEAST_SPREAD, Masks, Peak, Scale
from fastcrf._hmm.families.built_in import BuiltIn, Regressed, special
from fastcrf._hmm.families.scalar import COEFFICIENTS
from fastcrf._hmm.parameters import COLUMN, STATE, TERM, Domain, Param, Params, prior
from fastcrf._hmm.regression import newton_step
from fastcrf._kernels.hmm.extrapolation import Kind

MATRICES = Domain(Kind.REAL, -MAX_VARIANCE, MAX_VARIANCE)
_WINDOW = 8  # neighbouring rows, which a start takes to be in one state
_MOST_NUMBERS = 1 << 23  # in the sums of all windows
_SPARE = 3  # clusters of windows for each state, so that no state goes without one
_ROUNDS = 12


def least_squares(
    family: BuiltIn, sums: Floats, params: Params, free: Masks, scale: Scale, least: float
) -> Params:
    """Take the M-step of `coef` and then of `variance`, for any number d of responses.

    `sums` is Σ γ u uᵀ for each state, where u is the design in standard units and the d residuals.
    """
    coef, (k, p) = params["coef"], (len(sums), params["coef"].shape[-1])
    variance = params["variance"].reshape(k, d := sums.shape[1] - p, d)
    gram, products, mass = sums[:, :p, :p], sums[:, p:, :p], sums[:, :1, :1]
    shared = np.full((d, p), "coef" in family.shared)
    shared[:, list(family._shared_terms)] = True
    if free["coef"].all() and not shared.any() and not family._ridge:  # each column for itself
        moves = np.broadcast_to(mass[:, 0] > least, (k, p))
        shifts = np.stack(
            [newton_step(own, gram, moves) for own in products.swapaxes(0, 1)], axis=1
        )
        step = scale.terms.raw(shifts)
    else:
        require_memory(40 * k * (d * p) ** 2, "a constrained autoregression", "use fewer lags")
        precision = np.linalg.inv(variance)
        information = np.einsum("kab,kij->kaibj", precision, gram).reshape(k, d * p, d * p)
        moves = free["coef"].reshape(k, -1) & ((mass[:, 0] > least) | shared.ravel())
        derivatives = (precision @ products).reshape(k, -1), information
        step = scale.terms.step(coef, *derivatives, moves, shared.ravel(), family._ridge, True)
        shifts = scale.terms.slopes(step := step.reshape(k, d, p))
        shifts[..., 0] = step[..., 0] + step[..., 1:] @ scale.terms.centre
    half = sums[:, p:, p:] / 2 - shifts @ products.mT + shifts @ gram @ shifts.mT / 2
    found = family._ratio("variance", half + half.mT, mass, variance, least)
    return {
        "coef": coef + step.reshape(coef.shape),
        "variance": found.reshape(params["variance"].shape),
    }


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class VectorAutoregression(Regressed, built_in=True):
    """It does the work of a `Gaussian` regression of d columns with a full or tied covariance."""

    d: int = 2
    is_tied: bool = False
    min_covar: ArrayLike | None = None

    def _term_names(self) -> list[Any]:
        earlier = [(lag + 1, column) for lag in range(self.lags) for column in range(self.d)]
        return ["intercept", *earlier, *self.covariates]

    def _params(self, k: int, d: int) -> dict[str, Param]:
        column, p = (COLUMN, self.d), len(self._term_names())
        require_memory(80 * k * (p + self.d) ** 2, "a vector autoregression", "use fewer lags")
        variance = self._param("variance", MATRICES, (STATE, k), column, column)["variance"]
        coef = self._param("coef", COEFFICIENTS, (STATE, k), column, (TERM, p))
        return coef | {"variance": variance._replace(tied=self.is_tied)}

    def _work(self, d: int) -> int:
        return d * (d + len(self._term_names()))

    def _regressors(self, X: Floats) -> Floats:
        return X[:, self.d :]

    def _residuals(self, X: Floats, coef: Floats) -> Floats:
        return X[:, : self.d] - coef[:, 0] - self._regressors(X) @ coef[:, 1:].T

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        roots, out = np.linalg.cholesky(params["variance"]), np.empty((k, len(X)))
        for row, coef, inverse in zip(out, params["coef"], np.linalg.inv(roots), strict=True):
            whitened = self._residuals(X, coef) @ inverse.T
            row[:] = np.log(inverse.diagonal()).sum() - np.vecdot(whitened, whitened) / 2
        return out - self.d * math.log(2 * math.pi) / 2

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        design, sums = scale.terms.design(self._regressors(X)).T, []
        for own, coef in zip(weights, params["coef"], strict=True):
            rows = own > 1e-16 * own.max(initial=0)  # with many states, most rows add nothing
            u = np.hstack([design[rows], self._residuals(X[rows], coef)])
            sums.append(u.T * own[rows] @ u)
        return np.array(sums)

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        return least_squares(self, statistics, params, free, scale, least)

    def _floor(self, scale: Scale) -> Floats:
        if self.min_covar is None:
            return np.square(LEAST_SPREAD**2 * scale.spread)
        return prior(self.min_covar, "min_covar", (self.d,), 0, MAX_VARIANCE) + 1 / MAX_VARIANCE

    def _clipped(self, params: Params, scale: Scale) -> Params:
        floor = self._floor(scale)
        return {
            "variance": np.array([covariances.floored(own, floor) for own in params["variance"]])
        }

    def _units(self, given: Params, scale: Scale) -> Params:
        spread = scale.spread
        coef, variance = np.outer(spread, scale.terms.units()), np.outer(spread, spread)
        return {"coef": coef.ravel(), "variance": variance.ravel()}

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        u, weights = self._standardised(X, scale), memberships(groups, hints.k)
        return self._from_sums(np.array([u.T * own @ u for own in weights]), scale)

    def _standardised(self, X: Floats, scale: Scale) -> Floats:
        design = scale.terms.design(self._regressors(X)).T
        return np.hstack([design, scale.standardised(X[:, : self.d])])

    def _from_sums(self, sums: Floats, scale: Scale) -> Params:
        slopes, variance = _regression(sums, self.d)
        coef = scale.terms.raw(slopes) * scale.spread[:, None]
        coef[..., 0] += scale.centre
        return {"coef": coef, "variance": variance * np.outer(scale.spread, scale.spread)}

    def _start_alone(self, block: Block, scale: Scale, hints: Hints) -> Params | None:
        """States may differ only in their dynamics, which no single row shows, but a window does.

        Windows are clustered by the regression that suits them, into more clusters than states.
        The clusters that are most alike are then merged.
        """
        X, k, rng = block.present_rows()[1], hints.k, hints.rng
        count, width = len(X) // _WINDOW, 1 + X.shape[1]
        if len(hints.rows) or hints.styles[0].moves is not Moves.STAYING or count < 2 * _SPARE * k:
            return None
        firsts = _WINDOW * some_rows(count, max(_MOST_NUMBERS // width**2, 2 * _SPARE * k), rng)
        u = self._standardised(X[(firsts[:, None] + np.arange(_WINDOW)).ravel()], scale)
        u = u.reshape(len(firsts), _WINDOW, width)
        windows, n_clusters = (u.mT @ u).reshape(len(u), -1), _SPARE * k
        groups = np.arange(len(u)) * n_clusters // len(u)
        groups = np.roll(groups, rng.integers(len(u)))
        for _ in range(_ROUNDS):
            sums = (np.eye(n_clusters)[groups].T @ windows).reshape(n_clusters, width, width)
            slopes, variance = _regression(sums, self.d)
            to_residuals = np.concatenate([-slopes, 0 * variance + np.eye(self.d)], axis=2)
            forms = to_residuals.mT @ np.linalg.solve(variance, to_residuals)
            costs = windows @ forms.reshape(n_clusters, -1).T
            groups = (costs + _WINDOW * np.linalg.slogdet(variance)[1]).argmin(axis=1)
        return self._from_sums(_merged(sums, self.d, k), scale)

    def _peaks(self, params: Params, scale: Scale) -> list[Peak]:
        floors = LEAST_SPREAD**2 * scale.spread
        deviations, floors = covariances.conditional_deviations(params["variance"][:, None], floors)
        return [Peak(None, deviations[..., i], floors[..., i]) for i in range(self.d)]

    def _means(self, X: Floats, params: Params, column: int) -> Floats:
        coef = params["coef"][:, column]
        return coef[:, :1] + coef[:, 1:] @ self._regressors(X).T

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        deviations = np.sqrt(params["variance"][:, column, column, None])
        return special().ndtr((X[:, column] - self._means(X, params, column)) / deviations)

    def _draw(self, X: Floats, states: Ints, params: Params, rng: np.random.Generator) -> Floats:
        out = rng.standard_normal((len(X), self.d))
        for state in np.unique(states):
            rows, coef = states == state, params["coef"][state]
            out[rows] = out[rows] @ np.linalg.cholesky(params["variance"][state]).T
            out[rows] += coef[:, 0] + self._regressors(X[rows]) @ coef[:, 1:].T
        return out


def _regression(sums: Floats, d: int) -> tuple[Floats, Floats]:
    """Return the coefficients and covariances of sums of u uᵀ, with a row of prior in each term."""
    sums = sums + np.eye(sums.shape[-1])
    slopes = np.linalg.solve(sums[:, :-d, :-d], sums[:, :-d, -d:]).mT
    scatter = sums[:, -d:, -d:] - slopes @ sums[:, :-d, -d:]
    return slopes, (scatter + scatter.mT) / 2 / sums[:, :1, :1]


def _merged(sums: Floats, d: int, k: int) -> Floats:
    """Merge the two clusters that lose the least likelihood by it, until k are left."""

    def costs(sums: Floats) -> Floats:
        return sums[:, 0, 0] * np.linalg.slogdet(_regression(sums, d)[1])[1]

    own, is_left = costs(sums), np.ones(len(sums), bool)
    losses = np.array([costs(one + sums) for one in sums]) - own - own[:, None]
    for _ in range(len(sums) - k):
        is_pair = is_left & is_left[:, None] & ~np.eye(len(sums), dtype=bool)
        a, b = divmod(int(np.where(is_pair, losses, np.inf).argmin()), len(sums))
        sums[a], is_left[b] = sums[a] + sums[b], False
        own[a] = costs(sums[a : a + 1])[0]
        losses[a] = losses[:, a] = costs(sums[a] + sums) - own - own[a]
    return sums[is_left]
