"""The part of L-BFGS's preconditioner that undoes nearly collinear attributes.

Common factors and large means make a few directions steep. A diagonal takes every direction for
steep, so the fit crawls and looks converged. With second moments U Uᵀ + diag(d), the curvature
along a step with a column x_b for each label is about

    Σ_b x_bᵀ D_b x_b + min_m Σ_b a_b ‖Uᵀ x_b − m‖²,    D_b = 2·c2 + a_b diag(d)

where a_b is the label's total variance, and m is there since adding the same to every label's
score changes nothing. Woodbury's formula inverts this, for any subset of the weights.
"""

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._linear.training.training_set import TrainingSet

MOST_LABELS = 128  # whose transitions count as a constant attribute, at a cost of k⁴


class Whitening:
    """A `Block` over the sampled attributes' rows, and the plain transitions or the intercept."""

    def __init__(self, data: TrainingSet, c2: float, unit: float) -> None:
        self._data, self._unit = data, unit
        layout, k = data.layout, data.layout.k
        row_of = np.full(len(data.statistics.counts), -1)
        row_of[layout.row_attributes] = np.arange(layout.head_rows, layout.n_rows)
        rows = row_of[data.sample.attributes]
        self._columns = np.flatnonzero(rows >= 0)
        rows = rows[self._columns]
        self._has_constant = layout.n_tables > 0 and k <= MOST_LABELS
        if self._has_constant:
            rows = np.r_[rows, :k, layout.n_tables * k]
        self._ridges = np.full(len(rows), 2 * c2)
        if layout.n_free:
            rows, self._ridges = np.append(rows, 0), np.append(self._ridges, 0)
        self.places = np.arange(k)[:, None] + layout.width * rows
        self._free: Bools | None = None

    def refresh(self, curvature: Floats) -> None:
        """Take the Hessian's diagonal at `places`."""
        data, columns, k = self._data, self._columns, self._data.layout.k
        factors, rest = data.sample.factors
        self._n_shared = factors.shape[1]
        self._factors, diagonal = factors[columns], rest[columns]
        _, counts, squares, *_ = data.statistics
        squares = np.maximum((counts * squares)[data.sample.attributes[columns]], 1e-300)
        totals = (curvature[:, : len(columns)] / squares).sum(axis=1) / max(len(columns), 1)
        self._totals = totals[:, None] * data.n_positions + 1e-3 * self._unit
        if self._has_constant:
            # The transitions into a label are indicators of the label before, which add up to 1.
            first = min(data.n_sequences / data.n_positions, 0.99)
            shares = np.append(np.full(k, (1 - first) / k), first)
            spread = (np.eye(k + 1) - shares[:, None]) * np.sqrt(shares)
            above = np.pad(self._factors, [(0, 0), (0, k + 1)])
            self._factors = np.block([[above], [np.outer(shares, factors[-1]), spread]])
            diagonal = np.append(diagonal, shares * rest[-1])
        elif data.layout.n_free:
            self._factors = np.vstack([self._factors, factors[-1]])
            diagonal = np.append(diagonal, rest[-1])
        self._diagonal = self._ridges + self._totals * diagonal
        self._free = None

    def restrict(self, free: Bools) -> None:
        """Let only these weights move."""
        factors, n = self._factors, self._n_shared
        rank = factors.shape[1]
        if self._free is None:
            self._free, self._roots = ~free, np.empty((len(free), rank, rank))
        changed = np.flatnonzero((free != self._free).any(axis=1))
        self._free, self._inverse = free, free / self._diagonal
        for b in changed:  # RᵀR = I / a + Uᵀ D⁻¹ U, without squaring the condition number
            scaled = factors[free[b]] * np.sqrt(self._inverse[b, free[b], None])
            stacked = np.vstack([scaled, np.eye(rank) / np.sqrt(self._totals[b])])
            self._roots[b] = np.linalg.inv(np.linalg.qr(stacked, "r")).T
        if len(changed):
            self._level, _ = np.linalg.qr(self._roots[:, :, :n].reshape(-1, n))

    def solve(self, slope: Floats, fixed: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """Compute the step H⁻¹ slope, where weights that are not free step by `fixed`.

        Also returns what that step leaves of the slope at those weights.
        """
        moments = (self._inverse * slope + fixed) @ self._factors
        scaled = (self._roots @ moments[:, :, None]).reshape(-1)
        scaled -= self._level @ (scaled @ self._level)
        left = slope - (scaled.reshape(len(slope), 1, -1) @ self._roots)[:, 0] @ self._factors.T
        return self._inverse * left + fixed, left
