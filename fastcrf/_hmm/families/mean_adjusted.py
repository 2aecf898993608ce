"""Hamilton's autoregression, whose lags act on deviations from the earlier states' means:

x_t − μ(s_t) = Σ_l φ_l(s_t) (x_{t−l} − μ(s_{t−l})) + noise

Given the run of states s_t, s_{t−1}, ..., that is a plain regression. So the runs are the hidden
states, and `coef` holds μ and then φ for each of the model's own.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.families.base import NO_FIT, Factor, MStepSettings, Scale
from fastcrf._hmm.families.gaussian_regression import GaussianRegression
from fastcrf._hmm.parameters import Params
from fastcrf._kernels.hmm.mean_adjusted import MeanAdjustedUpdate


@functools.lru_cache
def _runs(k: int, lags: int) -> Ints:
    """Return the states of each run, the present one first, as (runs, 1 + lags)."""
    return np.arange(k ** (1 + lags))[:, None] // k ** np.arange(lags, -1, -1) % k


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MeanAdjusted(GaussianRegression, built_in=True):
    """It does the work of a `Gaussian` with `mean_adjusted`."""

    @property
    def _memory(self) -> int:  # type: ignore[override]
        return self.lags

    def _term_names(self) -> list[Any]:
        return ["mean", *super()._term_names()[1:]]

    def _in_hidden_states(self, params: Params) -> Params:
        runs = _runs(len(params["coef"]), self.lags)
        coef = params["coef"][runs[:, 0]]
        coef[:, 0] -= np.vecdot(coef[:, 1:], params["coef"][runs[:, 1:], 0])
        return {"coef": coef, "variance": params["variance"][runs[:, 0]]}

    def _start_from(self, X: Floats, weights: Floats, scale: Scale) -> Params:
        """The states begin at their groups' means, with lags that explain nothing."""
        shares = weights / weights.sum(axis=1, keepdims=True)
        coef = np.zeros((len(weights), 1 + self.lags))
        coef[:, 0] = shares @ X[:, 0]
        variance = np.vecdot(shares, np.square(X[:, 0] - coef[:, :1]))
        return {"coef": coef, "variance": variance + np.square(scale.spread / 10)}

    def _update(self, factor: Factor, scale: Scale | None, fitting: MStepSettings) -> Any:
        owners, free = np.full((factor.k, 1 + self.lags), -1, np.int64), fitting.free
        if fitting is not NO_FIT:
            entries = factor.slots["coef"].view(np.arange(len(free)), factor.copy)
            entries[:, list(self._shared_terms)] = entries[0, list(self._shared_terms)]
            owners[free[entries]] = np.unique(entries[free[entries]], return_inverse=True)[1]
        runs, setting = _runs(factor.k, self.lags), self._setting(factor, scale)
        return MeanAdjustedUpdate(free, fitting.least, runs, owners, *setting, self.penalty)
