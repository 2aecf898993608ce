"""The `Chain` of an MEMM, whose edges are normalised one previous label at a time."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._chain.chain import Chain, potentials_of
from fastcrf._core.types import Floats


class LocalChain(Chain):
    """Leaving label a at position j costs `normalisers[j, a]`, the log sum over the next labels.

    The scores have that cost folded in, which gives every path its right score. Only the methods
    that look at a part of a path must move it back from the position to its outgoing edge.
    """

    _normalisers: Floats

    @staticmethod
    def of(chain: Chain, normalisers: Floats) -> LocalChain:
        local = LocalChain.__new__(LocalChain)
        vars(local).update(vars(chain), _normalisers=normalisers)
        return local

    def forward(self) -> Floats:
        return super().forward() + self._normalisers

    def backward(self) -> Floats:
        return super().backward() - self._normalisers

    def filter(self) -> Floats:
        alpha, log_z = potentials_of(self).messages(forward=True, shifted=True)
        potentials_of(self).require_paths(log_z == -np.inf)
        alpha += self._normalisers
        shares = np.exp(alpha - alpha.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def constrain(self, allowed: ArrayLike) -> Chain:
        return LocalChain.of(super().constrain(allowed), self._normalisers)
