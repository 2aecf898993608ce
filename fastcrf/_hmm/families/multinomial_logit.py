"""Symbols whose probabilities depend on covariates, or on the symbols before them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm import logits
from fastcrf._hmm.clusters import Hints, memberships
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import Family, Masks, Scale, all_free
from fastcrf._hmm.families.built_in import BuiltIn
from fastcrf._hmm.parameters import LOGITS, STATE, SYMBOL, TERM, Param, Params
from fastcrf._hmm.regression import RUNAWAY, Standard

RARE = 1e-10  # the probability of an unseen symbol: below that of one seen once in any corpus
UNSEEN, IMPOSSIBLE = 0, 1  # the two places after the alphabet, in new data
_BLUR = 0.3  # of a start's rows go to all states alike, or each would keep its own symbols


class MultinomialLogit(BuiltIn, built_in=True):
    """The formulas of a `Categorical` that has lags or covariates.

    X holds places in the alphabet for the response and its lags, and then the covariates. Each lag
    is a factor, with an indicator for every symbol but the first.
    """

    _alphabet: Any
    _is_compiled = _is_exact = _is_linear = _is_joint = _is_ordered = False

    def _term_names(self) -> list[Any]:
        lags, covariates = self._terms()
        earlier = [f"lag {i + 1}={symbol}" for i in range(lags) for symbol in self._alphabet[1:]]
        return ["intercept", *earlier, *covariates]

    def _params(self, k: int, d: int) -> dict[str, Param]:
        axes = (STATE, k), (SYMBOL, len(self._alphabet)), (TERM, len(self._term_names()))
        coef = self._param("coef", LOGITS, *axes)["coef"]
        return {"coef": coef._replace(reference="the first symbol")}

    def _regressors(self, X: Floats) -> Floats:
        lags, others = self._terms()[0], np.arange(1, len(self._alphabet))
        indicators = X[:, 1 : 1 + lags, None] == others
        return np.hstack([indicators.reshape(len(X), lags * len(others)), X[:, 1 + lags :]])

    def _scale(self, block: Block, n_terms: int) -> Scale:
        return Scale(
            np.zeros(1), np.ones(1), Standard.of(self._regressors(block.present_rows()[1]))
        )

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        """A row that follows an unseen symbol is skipped, as one that follows a missing one is."""
        size, shares = len(self._alphabet), logits.log_shares(params["coef"], self._regressors(X))
        places = X[:, 0].astype(np.int64)
        found = shares[np.arange(len(X)), :, np.minimum(places, size - 1)]
        found[(X[:, 1 : 1 + self._terms()[0]] >= size).any(axis=1)] = 0
        found[places == size + UNSEEN], found[places == size + IMPOSSIBLE] = np.log(RARE), -np.inf
        return found.T

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        weights = memberships(groups, hints.k) + _BLUR / hints.k
        counts = weights @ (X[:, :1] == np.arange(len(self._alphabet))) + 0.5
        coef = np.zeros((*counts.shape, 1 + len(scale.terms.centre)))
        coef[..., 0] = np.log(counts / counts[:, :1])
        flat = {"coef": coef}
        free = all_free(flat)
        free["coef"][:, 0] = False  # the reference
        return self._maximise(self._statistics(X, weights, flat, scale), flat, free, scale, 0)

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        terms = self._regressors(X)
        counts = weights.T[..., None] * (X[:, :1, None] == np.arange(len(self._alphabet)))
        shares = logits.log_shares(params["coef"], terms)
        return logits.statistics(scale.terms.design(terms), shares, counts)

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        coef = params["coef"]
        shared = np.full(coef.shape[1:], "coef" in self.shared)
        shared[:, list(self._shared_terms)] = True
        is_visited = logits.curvatures(statistics).sum(axis=1, keepdims=True) > least
        moves = free["coef"].reshape(len(coef), -1) & (is_visited | shared.ravel())
        derivatives = statistics[:, -1], statistics[:, :-1]
        step = scale.terms.step(coef, *derivatives, moves, shared.ravel(), self._ridge)
        return {"coef": coef + step.reshape(coef.shape)}

    _update, _start_alone = Family._update, Family._start_alone
    _prediction_tables = Family._prediction_tables

    def _curvatures(self, statistics: Any) -> list[Floats]:
        return [logits.curvatures(statistics)]

    def _units(self, given: Params, scale: Scale) -> Params:
        return {"coef": scale.terms.units()}

    def _warning(self, params: Params, fixed: Collection[str], scale: Scale) -> str | None:
        if not fixed and scale.terms.largest_slope(params["coef"]) > RUNAWAY:
            return "a coefficient grows without limit, as it does where the outcome is certain"
        return None

    def _means(self, X: Floats, params: Params, column: int) -> Floats:
        """Return the probabilities as (states, rows, symbols)."""
        return np.exp(logits.log_shares(params["coef"], self._regressors(X))).swapaxes(0, 1)

    def _draw(self, X: Floats, states: Ints, params: Params, rng: np.random.Generator) -> Ints:
        edges = self._means(X, params, 0)[states, np.arange(len(X))].cumsum(axis=1)
        return (rng.random((len(X), 1)) * edges[:, -1:] >= edges[:, :-1]).sum(axis=1, keepdims=True)
