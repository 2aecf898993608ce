"""The multinomial distribution, for counts in several columns whose total is taken as given."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from fastcrf._core.limits import whole_number
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.clusters import Hints, memberships
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.families.base import Factor, Family, MStepSettings, Scale
from fastcrf._hmm.families.built_in import BuiltIn, outcomes_update, special
from fastcrf._hmm.families.poisson import Counts
from fastcrf._hmm.parameters import COLUMN, OUTCOMES, STATE, Param, Params

_LEAST_COUNT = 1e-12  # of an outcome, so that one that was never seen stays possible


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Multinomial(Counts, BuiltIn, built_in=True):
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
            self._set("n_trials", whole_number(self.n_trials, "n_trials", 1))
        super().__post_init__()

    def _params(self, k: int, d: int) -> dict[str, Param]:
        return self._param("probabilities", OUTCOMES, (STATE, k), (COLUMN, d))

    def _for_columns(self, d: int) -> Family:
        if d < 2:
            raise ValueError("a Multinomial needs a column for each outcome; give it a tuple")
        return self

    def _settled(self, block: Block) -> Family:
        totals = block.present_rows()[1].sum(axis=1)
        return dataclasses.replace(self, n_trials=self.n_trials or max(int(np.median(totals)), 1))

    def _features(self, X: Floats) -> Floats:
        return np.sqrt(X / np.maximum(X.sum(axis=1, keepdims=True), 1))

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        table, gammaln = params["probabilities"], special().gammaln
        logs = np.log(np.where(table > 0, table, 1)) @ X.T
        logs += gammaln(X.sum(axis=1) + 1) - gammaln(X + 1).sum(axis=1)
        return logs if table.all() else np.where((table == 0) @ X.T > 0, -np.inf, logs)

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        counts = memberships(groups, hints.k) @ X + 1e-3
        counts += counts.mean(axis=0) * hints.rng.gamma(2, 0.1, counts.shape)
        return {"probabilities": counts / counts.sum(axis=1, keepdims=True)}

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        return X.T @ weights.T

    def _update(self, factor: Factor, scale: Scale | None, fitting: MStepSettings) -> Any:
        concentration = 1 + max(fitting.smoothing, _LEAST_COUNT)
        return outcomes_update(factor, "probabilities", fitting, ("prior", concentration))

    def _draw(self, X: Floats, states: Any, params: Params, rng: np.random.Generator) -> Any:
        return rng.multinomial(self.n_trials or 1, params["probabilities"][states])

    def _means(self, X: Floats, params: Params, column: int) -> Any:
        return (self.n_trials or 1) * params["probabilities"][:, column, None]
