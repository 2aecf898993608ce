"""The part of L-BFGS's preconditioner that undoes a large mean in the features.

Attributes with means μ far from 0 make the Hessian of each label about D + a μμᵀ: steep along μ
and, across it, only as curved as their variances D. A diagonal takes every direction for steep, so
the fit crawls and looks converged. Sherman and Morrison's formula inverts the sum instead. The
transitions into and out of a label, each moved by a half, act as one more attribute that is
always 1.
"""

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._linear.training.training_set import TrainingSet
from fastcrf._optimize.objective import Objective

_LEAST_VARIANCE = 1e-14  # of the squared mean; below it lies the rounding of their difference


def needs_centring(data: TrainingSet) -> bool:
    """Whether the attributes that vary lie, together, over four standard deviations from 0."""
    _, means, variances = data.off_centre
    varying = variances > _LEAST_VARIANCE * means**2
    return bool((means[varying] ** 2 / variances[varying]).sum() > 16)


class Centring:
    def __init__(self, data: TrainingSet, objective: Objective) -> None:
        self._objective = objective
        self._layout = layout = data.layout
        self._rows, means, variances = data.off_centre
        self._squares = means**2 + variances

        is_weight = layout.is_weight().astype(np.float64)
        # Which weights add up to a bias: in a local model, only those into a label.
        self._leaving = 0.0 if layout.local else 0.5
        self._bounded = bool(layout.starts(is_weight)[:1].all())
        whole = layout.n_tables > 0 and layout.tables(is_weight)[0].all()
        has_bias = np.full(layout.k, whole and not objective.c1)
        self._exists = np.vstack([layout.rows(is_weight)[self._rows], has_bias])
        self._levelled = self._exists.all(axis=1, keepdims=True) & (not objective.c1)
        lacking = 0 if self._bounded else data.n_sequences / data.n_positions
        self._means = np.append(means, max(1 - lacking, 0.5))[:, None]
        variances = np.append(variances, lacking)[:, None]
        self._variances = np.maximum(variances, _LEAST_VARIANCE * self._means**2)
        weights_in_bias = (1 - self._leaving) * layout.k + 1
        self._ridges = 2 * objective.c2 * np.append(np.ones(len(means)), weights_in_bias)[:, None]

    def refresh(self, curvatures: Floats) -> None:
        """Take each thread's diagonal of the Hessian. D and a are scaled as `precondition` does."""
        size, unit = self._layout.size, self._objective.unit
        rows = sum(self.part(own[:size]) for own in curvatures)
        per_label = (rows / self._squares[:, None]).mean(axis=0) + 1e-3 * unit
        ridges, variances = self._ridges, self._variances
        self._inverse = self._exists / np.sqrt(ridges + per_label * variances)
        self._inverse /= np.sqrt(ridges + unit * variances)
        self._curvature_along = np.sqrt(per_label * unit)

    def _inverse_at(self, weights: Floats) -> Floats:
        """D⁻¹. A weight that L1 may be holding at 0 cannot balance the others."""
        inverse = self._inverse.copy()
        if self._objective.c1:
            inverse[:-1] *= self.part(weights) != 0
        return inverse

    def _along(self, amounts: Floats, inverse: Floats) -> Floats:
        return amounts / (1 / self._curvature_along + (inverse * self._means**2).sum(axis=0))

    def _level(self, rows: Floats) -> Floats:
        """Adding the same to every label changes only the L2 term, which is least without it."""
        return rows - rows.mean(axis=1, keepdims=True) * self._levelled

    def solve(self, vector: Floats, weights: Floats) -> tuple[Floats, float]:
        """(D + a μμᵀ)⁻¹ times these attributes' part of a vector, and its product with that."""
        layout, inverse = self._layout, self._inverse_at(weights)
        table = layout.tables(vector)[0] if layout.n_tables else np.zeros((1, 1))
        into = table.sum(axis=0) + self._bounded * layout.starts(vector)[:1].sum(axis=0)
        out_of = table.sum(axis=1) + self._bounded * layout.end(vector)
        bias = (1 - self._leaving) * into + self._leaving * out_of
        part = self._level(np.vstack([self.part(vector), bias]))
        along = self._along((inverse * self._means * part).sum(axis=0), inverse)
        across = part - self._means * along
        product = (inverse * across**2).sum() + (along**2 / self._curvature_along).sum()
        return self._level(inverse * across), float(product)

    def rebalance(self, weights: Floats, intended: Floats, slope: Floats) -> float:
        """Undo what stopping weights at 0 did along μ. Returns slope · the change."""
        rows, inverse = self._layout.rows(weights), self._inverse_at(weights)
        stopped = rows[self._rows] - intended
        along = self._along((self._means[:-1] * stopped).sum(axis=0), inverse)
        change = -(inverse * self._means * along)[:-1]
        rows[self._rows] += change
        return float((self.part(slope) * change).sum())

    def part(self, vector: Floats) -> Floats:
        return self._layout.rows(vector)[self._rows]

    def add(self, vector: Floats, solved: Floats) -> None:
        layout = self._layout
        into, out_of = np.outer([1 - self._leaving, self._leaving], solved[-1])
        layout.rows(vector)[self._rows] += solved[:-1]
        layout.tables(vector)[:1] += into + out_of[:, None] if layout.n_tables else 0
        layout.starts(vector)[:1] += self._bounded * into
        layout.end(vector)[:] += self._bounded * out_of
