"""Symbols from an alphabet. In X each is its place there, or one of the two places after it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions import categorical
from fastcrf._hmm.emissions.family import PROBABILITIES, RARE, draw_from_rows
from fastcrf._hmm.families.base import BuiltIn, Family, Form, Scale
from fastcrf._kernels.hmm.m_step import logs

UNSEEN, IMPOSSIBLE = 0, 1  # the places beyond the alphabet
_BEYOND = np.array([RARE, 0])  # and their probabilities
_MOST_FEATURES = 32


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Categorical(BuiltIn):
    """Symbols, such as words or codes, with the parameter `probabilities`.

    Parameters
    ----------
    symbols : sequence, optional
        The alphabet, in the order of the last axis of `probabilities`. By default, the symbols in
        the data, sorted.
    shared : list of str
        The parameters that all states have in common.
    """

    symbols: Sequence[Any] | None = None

    _is_ordered = False

    def __post_init__(self) -> None:
        if self.symbols is not None:
            object.__setattr__(
                self, "symbols", tuple(categorical.Categorical.of(self.symbols).symbols)
            )
        super().__post_init__()

    def _forms(self, k: int, d: int) -> dict[str, Form]:
        return {"probabilities": Form((k, len(self.symbols or ())), PROBABILITIES)}

    def _joint(self, d: int) -> Family | None:
        return None

    def _features(self, X: Floats) -> Floats:
        return 1.0 * (np.arange(min(len(self.symbols or ()), _MOST_FEATURES)) == X % _MOST_FEATURES)

    def _logs(self, X: Floats, params: Params, k: int) -> Floats:
        table = logs(np.hstack([params["probabilities"], np.tile(_BEYOND, (k, 1))]))
        return table[:, X[:, 0].astype(np.intp)]

    def _start(self, X: Floats, weights: Floats, scale: Scale, rng: np.random.Generator) -> Params:
        counts = self._statistics(X, weights, {}, scale) + 1e-3
        counts += counts.mean(axis=0) * rng.gamma(2, 0.25, counts.shape)  # or it splits the symbols
        return {"probabilities": counts / counts.sum(axis=1, keepdims=True)}

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        places, size = X[:, 0].astype(np.intp), len(self.symbols or ())
        return np.array([np.bincount(places, own, size)[:size] for own in weights], float)

    def _update(
        self, statistics: Any, params: Params, fixed: Collection[str], scale: Scale, least: float
    ) -> Params:
        totals, old = statistics.sum(axis=1, keepdims=True), params["probabilities"]
        return {"probabilities": self._ratio("probabilities", statistics, totals, old, least)}

    def _draw(self, X: Floats, states: Any, params: Params, rng: np.random.Generator) -> Any:
        return draw_from_rows(params["probabilities"], states, rng)[:, None]

    def _means(self, X: Floats, params: Params, column: int) -> Any:
        return params["probabilities"]
