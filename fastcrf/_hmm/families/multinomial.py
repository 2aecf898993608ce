"""The multinomial distribution, for counts in several columns whose total is taken as given."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from fastcrf._core.limits import whole_number
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import PROBABILITIES
from fastcrf._hmm.emissions.poisson import not_counts
from fastcrf._hmm.families.base import BuiltIn, Family, Form, Scale, special
from fastcrf._hmm.families.scalar import LEAST_SHARE


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Multinomial(BuiltIn):
    """Counts in several columns, with the parameter `probabilities`. Totals may differ by row.

    Parameters
    ----------
    n_trials : int, optional
        The total of a row that is sampled or forecast. By default, the median in training.
    shared : list of str
        The parameters that all states have in common.
    """

    n_trials: int | None = None

    _is_ordered = False

    def __post_init__(self) -> None:
        if self.n_trials is not None:
            object.__setattr__(self, "n_trials", whole_number(self.n_trials, "n_trials", 1))
        super().__post_init__()

    def _forms(self, k: int, d: int) -> dict[str, Form]:
        return {"probabilities": Form((k, d), PROBABILITIES)}

    def _joint(self, d: int) -> Family:
        if d < 2:
            raise ValueError("a Multinomial needs a column for each outcome; give it a tuple")
        return self

    def _outside(self, x: Floats) -> tuple[Bools, str]:
        return not_counts(x)

    def _settled(self, X: Floats) -> Family:
        return self._with(n_trials=self.n_trials or max(int(np.median(X.sum(axis=1))), 1))

    def _features(self, X: Floats) -> Floats:
        return np.sqrt(X / np.maximum(X.sum(axis=1, keepdims=True), 1))

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        table, gammaln = params["probabilities"], special().gammaln
        logs = np.log(np.where(table > 0, table, 1)) @ X.T
        logs += gammaln(X.sum(axis=1) + 1) - gammaln(X + 1).sum(axis=1)
        return logs if table.all() else np.where((table == 0) @ X.T > 0, -np.inf, logs)

    def _start(self, X: Floats, weights: Floats, scale: Scale, rng: np.random.Generator) -> Params:
        counts = weights @ X + 1e-3
        counts += counts.mean(axis=0) * rng.gamma(2, 0.1, counts.shape)
        return {"probabilities": counts / counts.sum(axis=1, keepdims=True)}

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        return weights @ X

    def _update(
        self, statistics: Any, params: Params, fixed: Collection[str], scale: Scale, least: float
    ) -> Params:
        totals, old = statistics.sum(axis=1, keepdims=True), params["probabilities"]
        new = self._ratio("probabilities", statistics, totals, old, least)
        return {"probabilities": np.maximum(new, np.minimum(old, LEAST_SHARE))}

    def _draw(self, X: Floats, states: Any, params: Params, rng: np.random.Generator) -> Any:
        return rng.multinomial(self.n_trials or 1, params["probabilities"][states])

    def _means(self, X: Floats, params: Params, column: int) -> Any:
        return (self.n_trials or 1) * params["probabilities"][:, column, None]
