"""The adapter by which a subclass of `HMM` carries a log density and its M-step itself."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.families.base import Family
from fastcrf._hmm.parameters import Params


def parameter_names(cls: Any) -> tuple[str, ...]:
    """Return the arguments of a subclass's `log_density` that follow self and X."""
    return tuple(inspect.signature(cls.log_density).parameters)[2:]


class SubclassFamily(Family):
    """It calls the methods of an estimator, which take the parameters as arguments."""

    _merges_rows = _shows_width = False

    def __init__(self, hmm: Any) -> None:
        self._hmm, self._names = hmm, parameter_names(type(hmm))

    @property
    def _title(self) -> str:
        return type(self._hmm).__name__

    def log_density(self, X: Floats, params: Params) -> ArrayLike:
        return self._hmm.log_density(X, **params)

    def estimate(
        self, X: Floats, posteriors: Floats, params: Params | None, fixed: Collection[str]
    ) -> Mapping[str, ArrayLike]:
        found = self._hmm.estimate(X, posteriors)
        if not isinstance(found, Mapping) or found.keys() != set(self._names):
            raise ValueError(f"estimate must return a dict with the keys {self._names}")
        return {name: found[name] for name in self._names}

    def _draw(self, X: Floats, states: Ints, params: Params, rng: np.random.Generator) -> Any:
        if not hasattr(self._hmm, "draw"):
            raise NotImplementedError(f"to sample, give {self._title} draw(self, states, rng, ...)")
        return np.asarray(self._hmm.draw(states, rng, **{n: v.copy() for n, v in params.items()}))

    def _cdf(self, X: Floats, params: Params, k: int, column: int) -> Floats:
        raise NotImplementedError(
            "this needs a cdf; write the family as a fastcrf.emissions.Family"
        )
