"""One observed column as the model sees it, for residuals, forecasts and plots."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import Factor
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.families.von_mises import wrapped
from fastcrf._hmm.model import Model
from fastcrf._hmm.parameters import Params


class Response(NamedTuple):
    name: Key
    values: Floats  # in each row of the data; NaN where it adds no likelihood
    cdf: Callable[[Floats], Floats] | None  # from x to (states, len(x)); None if it is unordered
    means: Any  # (states, rows or 1), or with `symbols` (states, [rows,] symbols); None if unknown
    symbols: Sequence[Any] | None = None
    is_circular: bool = False  # then the means are E exp(ix)
    varies: bool = False  # from row to row, so that `cdf` needs an x for each
    lags: int = 0
    feedback: Floats | None = None  # (states, lags), if the mean is linear in them

    def require_cdf(self, purpose: str) -> Callable[[Floats], Floats]:
        if self.cdf is None:
            raise ValueError(f"column {self.name!r} has an unordered family, and so no {purpose}")
        return self.cdf


def responses_of(model: Model, blocks: Sequence[Block]) -> list[Response]:
    """Return a response for each column that the model emits. Its states are the hidden ones."""
    found, k = [], model.n_hidden
    for factor, block in zip(model.factors, blocks, strict=True):
        family, own, lags = factor.family, factor.hidden_params(model.theta, k), factor.lags
        is_exact = lags and family._is_linear and len(factor.columns) == 1
        values = np.where(block.present()[:, None], block.numbers(), np.nan)
        X = np.nan_to_num(block.numbers())
        for i, key in enumerate(factor.columns or model.roles.others(X.shape[1])):
            response = Response(
                name=key,
                values=wrapped(values[:, i]) if family._is_circular else values[:, i],
                cdf=functools.partial(_cdf, factor, X, own, k, i) if family._is_ordered else None,
                means=family._means(X, own, i),
                symbols=family.symbols if isinstance(family, Categorical) else None,
                is_circular=family._is_circular,
                varies=factor.n_terms > 0,
                lags=lags,
                feedback=own["coef"][:, 1 : 1 + lags] if is_exact else None,
            )
            found.append(response)
    return found


def _cdf(factor: Factor, X: Floats, own: Params, k: int, column: int, x: Floats) -> Floats:
    X = X.copy() if factor.n_terms else np.zeros((len(x), X.shape[1]))
    X[:, column] = x
    return factor.family._cdf(X, own, k, column)
