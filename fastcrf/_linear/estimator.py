"""The base class of the CRF, the MEMM and MaxEnt, with their options and fitted attributes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays
from fastcrf._base.estimator import Estimator
from fastcrf._core.arrays import as_weights
from fastcrf._core.limits import MAX_SAMPLE_WEIGHT, flag, whole_number
from fastcrf._core.types import Floats
from fastcrf._features.encoding import numbered
from fastcrf._linear import fitted
from fastcrf._linear.explanation import Explanation, explain
from fastcrf._linear.fitted import Fit
from fastcrf._linear.layout import Form
from fastcrf._linear.model import LinearModel
from fastcrf._linear.training.structure import Structure

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def sample_weights(value: ArrayLike | None) -> Floats | None:
    return None if value is None else as_weights(value, "sample_weight", MAX_SAMPLE_WEIGHT)


@dataclass(eq=False, repr=False, kw_only=True)
class LogLinear(Estimator):
    """An estimator whose scores are linear in its weights. `CRF` documents the options."""

    algorithm: str = "lbfgs"
    c1: float = 0.0
    c2: float = 1.0
    all_states: bool = False
    min_count: int = 1
    max_iter: int | None = None
    tol: float = 1e-4
    warm_start: bool = False
    random_state: Any = 0
    verbose: bool = False
    n_jobs: int | None = None

    _form: ClassVar[Form]

    def top_features(self, label: Any, n: int = 10) -> list[tuple[Any, float]]:
        """List the attributes that speak most strongly for a label.

        Parameters
        ----------
        label
            One of `classes_`.
        n : int
            The most to list.

        Returns
        -------
        list of (attribute, weight)
            Those of positive weight, the largest first.
        """
        classes, n = self._model.classes, whole_number(n, "n", 0)
        if label not in classes:
            raise ValueError(f"{label!r:.40} is not among the labels, {classes!r:.200}")
        column = self.state_weights_[:, [classes.index(label)]].tocoo()
        best = np.argsort(-column.data, kind="stable")[: min(n, int((column.data > 0).sum()))]
        return [(self.attributes_[column.row[i]], float(column.data[i])) for i in best]

    def _explain(self, x: Any, y: Any = None) -> list[Explanation]:
        return explain(self._fit, self._model.encode_by_name(numbered([x])), y)

    @property
    def attributes_(self) -> list[Any]:
        """The attributes' names, or a matrix's column numbers: the rows of `state_weights_`."""
        return self._fit.attributes

    @property
    def state_weights_(self) -> csr_array[np.float64]:
        """The weights that are not 0, as a read-only sparse (attributes, labels) array."""
        return self._fit.state_weights

    @property
    def objective_(self) -> float | None:
        """The exact objective of the fitted weights; None for another tool's, or mid-fit."""
        return self._fit.objective

    @property
    def gap_(self) -> float | None:
        """A proven, often loose, bound on `objective_` minus its minimum, where there is one."""
        return self._fit.gap

    @property
    def _fit(self) -> Fit:
        return self._require_fit()

    @property
    def _model(self) -> LinearModel:
        return self._require_fit().model

    def _structure(self) -> Structure:
        """Check and collect the options that decide which weights exist."""
        all_states = flag(self.all_states, "all_states")
        return Structure(self._form, all_states, whole_number(self.min_count, "min_count", 0))

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        return fitted.dump(self._fit, prunes=bool(self.c1))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has its names sorted as a file has, but keeps those that have no weight."""
        return {**vars(self), "_fitted": self._fitted and fitted.dump(self._fit, prunes=False)}

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        self._fitted = fitted.restore(document, arrays, self._form)
