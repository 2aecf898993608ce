"""A model whose one part is a Gaussian of one column is fitted by a kernel of its own.

That is the economists' switching regression, whose series are so short that NumPy's overhead would
be nearly all of a fit. `families/gaussian.py` has the same steps in NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.covariates import RIDGE
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.families.base import Scale
from fastcrf._hmm.families.gaussian import Gaussian
from fastcrf._hmm.parts.part import Unit
from fastcrf._hmm.parts.table import Table

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine


class LoneRegression:
    def __init__(self, unit: Unit, scale: Scale) -> None:
        self._unit, self._scale = unit, scale

    @staticmethod
    def of(units: list[Unit], scales: tuple[Scale, ...]) -> LoneRegression | None:
        is_lone = len(scales) == 1 and isinstance(units[0].family, Gaussian)
        return LoneRegression(units[0], scales[0]) if is_lone else None

    def kernels(
        self, engine: Engine, params: Params, data: Table
    ) -> Callable[[], Engine.Emissions]:
        ((explained, X),), terms = data.dense().blocks, self._scale.terms
        rows = np.full((len(data), X.shape[1] + 1), np.nan)
        rows[explained, :-1], rows[explained, -1] = terms.design(X[:, 1:]).T, X[:, 0]
        return functools.partial(
            engine.RegressionEmissions, rows, *terms, *self._unit.own(params).values()
        )

    def statistics(self, counts: Floats) -> Floats:
        """The kernel's triangles, as the family's matrices."""
        rows, columns = np.indices((self._unit.n_terms + 2,) * 2)
        high, low = np.maximum(rows, columns), np.minimum(rows, columns)
        return counts.T[:, high * (high + 1) // 2 + low]

    def update(self, engine: Engine, k: int, free: Collection[str]) -> Engine.Update | None:
        family, shared = self._unit.family, set(self._unit.family._shared())
        if shared - {"variance"} or not set(free).issuperset(self._unit.names.values()):
            return None
        assert isinstance(family, Gaussian)
        floor = family._limits({}, self._scale)["variance"][0]
        return engine.RegressionUpdate(k, *self._scale.terms, floor, RIDGE, bool(shared))
