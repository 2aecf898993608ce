"""The Hessian at the current weights, among the few weights that a diagonal cannot serve.

One huge value, or a large mean, makes some directions 1e16 times steeper than others, and which
they are changes as the fit goes on. So the Hessian is found again and again, as a sum of squares:

    H = 2·c2 + Σ_j Σ_b u_j p_j(b) a_jb a_jbᵀ,    a_jb = φ_j(b) − Σ_c p_j(c) φ_j(c)

Here p_j are the marginals of position j, and φ_j(b) its features if it has label b between its gold
neighbours. That is exact for MaxEnt and the MEMM; for a CRF it takes positions for independent.
Where a CRF has edge weights, b is instead the pair of labels that ends at j. The terms are sampled
by their leverage, and summed by QR, since forming H would round the flat directions away.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._features.schema import Schema
from fastcrf._kernels import aligned_zeros
from fastcrf._labels.constraints import neighbours
from fastcrf._linear.layout import Layout
from fastcrf._linear.model import LinearModel
from fastcrf._linear.training.examples import Examples
from fastcrf._linear.training.training_set import TrainingSet

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_WEIGHTS = 768  # finding the Hessian of m weights takes about 20 m³ operations
MOST_PAIRS = 1 << 24  # whose marginals are held at once
TERMS_PER_WEIGHT, FEWEST_TERMS = 10, 2000  # in the sample
ROUNDING = 1e-13  # a direction this much flatter than its weights' own roots may be noise


class CoveredWeights(NamedTuple):
    """The weights that the Hessian covers. Label k stands for the start or the end."""

    attributes: Ints
    places: Ints  # in the vector
    columns: Ints  # each weight's attribute, as an index among those; -1 for the plain chain
    labels: Ints
    previous: Ints  # the label before, or -1 for a state weight
    by_pairs: bool  # whether some are a CRF's edge weights

    @staticmethod
    def of(data: TrainingSet, wanted: Ints) -> CoveredWeights | None:
        """Choose the first of these sets that is small enough, if any is.

        The sets are all the weights; those of the `wanted` attributes and of the chain; and those
        of the `wanted` attributes alone.
        """
        layout, k = data.layout, data.layout.k
        owners = layout.per_weight(np.arange(layout.n_attributes), -1)
        labels: NDArray[Any] = layout.labels()
        previous: NDArray[Any] = np.full(layout.size, -1)
        layout.tables(previous)[:], layout.starts(previous)[:] = np.arange(k)[:, None], k
        if layout.n_tables:
            layout.end(previous)[:], layout.end(labels)[:] = np.arange(k), k
        is_wanted, exists = np.isin(owners, wanted), layout.is_weight() > 0
        needs_pairs = (owners >= 0) & (previous >= 0) & (not layout.normalises_locally)
        if data.n_positions * k * k > MOST_PAIRS:
            exists &= ~needs_pairs
        for is_chosen in True, is_wanted | (owners < 0), is_wanted:
            places = np.flatnonzero(is_chosen & exists)
            if 0 < len(places) <= MOST_WEIGHTS:
                attributes = np.setdiff1d(owners[places], -1)
                columns = np.searchsorted(attributes, owners[places], "right") - 1
                by_pairs = bool(needs_pairs[places].any())
                return CoveredWeights(
                    attributes, places, columns, labels[places], previous[places], by_pairs
                )
        return None


class Hessian:
    """A `Block` that holds a triangular root R of H = RᵀR."""

    def __init__(
        self, data: TrainingSet, covered: CoveredWeights, c1: float, c2: float, unit: float
    ) -> None:
        self._data, self._choice, self.places = data, covered, covered.places
        # L1 alone curves nothing. It bounds the weights though, and so does this slight ridge.
        ridge = 2 * c2 + 1e-6 * c1**2 / (unit * data.n_positions)
        squares = data.layout.per_weight(data.statistics.squares)[self.places]
        least = ROUNDING**2 * unit * np.clip(squares, 1e-200, 1)
        self._ridges, self._least = ridge * (self.places >= data.layout.n_free), least

    def refresh(self, weights: Floats) -> None:
        """Estimate the Hessian again, at these weights."""
        data = self._data
        arguments = data.layout.unpadded(weights), self._choice, data.n_positions
        terms = data.parts.total(_sample, list.__add__, *arguments)
        self._terms, self._shares = map(np.concatenate, zip(*terms, strict=True))
        rows = self._terms * np.sqrt(self._shares)[:, None]
        diagonal = np.einsum("ij,ij->j", rows, rows)
        floors = self._least + ROUNDING**2 * diagonal
        if self._ridges.all():
            floors += self._ridges
        else:
            rows = _root(rows, self._ridges)
            floors += diagonal * (_redundant(rows) & (self._ridges == 0))
        self._root = _root(rows, floors)
        self._free: Bools = np.zeros(0, bool)  # so that the next `restrict` factorises

    def restrict(self, free: Bools) -> None:
        """Let only these weights move. The root is made triangular with those first."""
        if not np.array_equal(free, self._free):
            self._free, n, root = free, free.sum(), self._root
            if not free.all():
                root = _root(np.hstack([root[:, free], root[:, ~free]]))
            self._own, self._coupling = np.asfortranarray(root[:n, :n]), root[:n, n:]

    def solve(self, slope: Floats, fixed: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """Compute the step H⁻¹ slope, where weights that are not free step by `fixed`.

        Also returns what that step leaves of the slope at those weights, if they stay.
        """
        free, step, left = self._free, np.zeros_like(slope) + fixed, slope.copy()
        half = self._divide(slope[free], "T")
        step[free] = self._divide(half - self._coupling @ step[~free], "N")
        left[~free] -= half @ self._coupling
        return step, left

    def curvature(self, step: Floats) -> float:
        """Compute stepᵀ H step."""
        return float(np.square(self._root @ step).sum())

    def outlasts(self, step: Floats) -> bool:
        """Tell whether the curvature would survive this step, which is subtracted.

        It would not if the step halves the probabilities that some direction owes its curvature to.
        They may be tiny, and yet, with a huge value, hide how far the other positions want to go.
        """
        rounding = 1e-15 * abs(self._terms) @ abs(step)
        is_fading = self._terms @ step + rounding > 0.5
        rows = self._terms[is_fading][:, self._free] * np.sqrt(self._shares[is_fading, None])
        return bool(np.square(self._divide(rows.T, "T")).sum() < 0.25)  # their leverage

    def _divide(self, vectors: Floats, transposed: Literal["N", "T"]) -> Floats:
        from scipy.linalg import solve_triangular

        if not vectors.size:
            return vectors
        return solve_triangular(self._own, vectors, transposed, check_finite=False)


def _root(rows: Floats, diagonal: Floats | None = None) -> Floats:
    """Compute the triangular R for which RᵀR = rowsᵀ rows + diag(diagonal)."""
    if diagonal is not None:
        rows = np.vstack([rows, np.diag(np.sqrt(diagonal))])
    return cast("Floats", np.linalg.qr(rows, "r"))


def _redundant(root: Floats) -> Bools:
    """Flag the weights that only repeat what others can do. Left flat, they would drift."""
    from scipy.linalg import qr

    triangle, order = qr(root / (np.linalg.norm(root, axis=0) + 1e-200), mode="r", pivoting=True)
    return np.isin(np.arange(len(order)), order[abs(triangle.diagonal()) < ROUNDING / 10])


def _sample(
    parts: list[Examples], values: Floats, covered: CoveredWeights, n_positions: int
) -> list[tuple[Floats, Floats]]:
    """Sample the vectors a_jb in each partition, with the factor of each in the sum."""
    from scipy.sparse import csr_array, hstack

    layout = parts[0].features.layout
    samples: list[tuple[Floats, Floats]] = []
    for part in parts:
        n, weights = len(part.gold), layout.padded(values)
        p = (_pair_marginals if covered.by_pairs else _marginals)(part, weights)
        u = np.repeat(part.sample_weights, np.diff(part.offsets))[:, None]
        before, is_last = neighbours(part.sequence_offsets, part.gold, layout.k)
        own, ones = part.columns(covered.attributes), csr_array(np.ones((n, 1)))

        # What sets a position apart is its distance from the usual values, not from 0.
        usual = csr_array(np.median(own[:: 1 + n // 100].toarray(), axis=0, keepdims=True))
        indicators = csr_array((np.ones(n), before, np.arange(n + 1)), (n, layout.k + 1))
        squares = hstack([own - ones @ usual, indicators], "csr").power(2)
        # A partition takes its share of the sample, but enough to cover every weight.
        density = max(TERMS_PER_WEIGHT, FEWEST_TERMS / len(covered.places)) * n / n_positions
        chances = _chances(squares, u * p * (1 - p), 1 - p, max(density, 3))
        j, b = np.nonzero(np.random.default_rng(0).random(p.shape) < chances)

        # The indicator of b, less p_j. It must sum to 0 exactly, or flat directions would curve.
        changes, own_label = -p[j], (np.arange(len(j)), b)
        changes[own_label] = 0
        changes[own_label] = -changes.sum(axis=1)
        if covered.by_pairs:
            counts = _pair_counts(covered, changes, is_last[j], layout.k)
        else:
            after = np.where(is_last, layout.k, np.roll(part.gold, -1))
            counts = _label_counts(covered, changes, before[j], after[j], layout)
        terms = hstack([own, ones], "csr")[j].toarray()[:, covered.columns] * counts
        samples.append((terms, (u * p)[j, b] / chances[j, b]))
    return samples


def _label_counts(
    covered: CoveredWeights, changes: Floats, before: Ints, after: Ints, layout: Layout
) -> Floats:
    """Compute how each weight's count changes with a position's label, given its neighbours."""
    changes, (steps,) = np.pad(changes, [(0, 0), (0, 1)]), np.nonzero(covered.previous >= 0)
    counts, previous, following = (
        changes[:, covered.labels],
        covered.previous[steps],
        covered.labels[steps],
    )
    is_allowed = (
        ~np.zeros((layout.k + 1,) * 2, bool) if layout.forbidden is None else ~layout.forbidden
    )
    counts[:, steps] *= _beside(before, previous, following, is_allowed)
    if not layout.normalises_locally:  # the label also leads to the next one
        counts[:, steps] += changes[:, previous] * _beside(after, following, previous, is_allowed.T)
    return counts


def _pair_counts(covered: CoveredWeights, changes: Floats, is_last: Bools, k: int) -> Floats:
    """Compute how each weight's count changes with the pair of labels that ends at a position."""
    table = np.zeros((len(changes), k + 2, k + 1))  # with the end, and a last row for the states
    table[:, : k + 1, :k] = changes.reshape(-1, k + 1, k)
    table[:, -1] = table.sum(axis=1)
    table[:, :k, k] = table[:, -1, :k] * is_last[:, None]
    return table[:, covered.previous, covered.labels]


def _pair_marginals(part: Examples, weights: Floats) -> Floats:
    """Compute the probability of each (previous, next) pair. Previous is k at a first position."""
    layout, offsets = part.features.layout, part.sequence_offsets
    chain = LinearModel(Schema(), [], layout, weights).chain(part.corpus, 1)
    is_first = np.isin(np.arange(len(part.gold)), offsets)
    p = np.zeros((len(is_first), layout.k + 1, layout.k))
    p[~is_first, :-1], p[is_first, -1] = chain.pairwise_marginals(), chain.marginals()[is_first]
    return p.reshape(len(p), -1)


def _marginals(part: Examples, weights: Floats) -> Floats:
    """Compute the probability of each label at each position, from the gradient's residuals."""
    layout, n = part.features.layout, len(part.gold)
    kernel, gold = part.gradient(weights, layout.zeros()), (np.arange(n), part.gold)
    kernel.write_residuals_to(padded := aligned_zeros(n * layout.width))
    kernel.add(0, len(part.offsets) - 1)
    u = np.repeat(part.sample_weights, np.diff(part.offsets))[:, None]
    p = padded.reshape(n, -1)[:, : layout.k] / u
    p[gold] += 1
    return p.clip(0, 1)


def _chances(squares: csr_array[Any], variances: Floats, rest: Floats, density: float) -> Floats:
    """Compute each term's chance of being sampled: `density` times its share of the diagonal.

    Positions that dominate the diagonal would hide the others, and so are set aside in turn.
    """
    is_aside, budget = np.zeros(len(variances), bool), 2 * density * squares.shape[1]
    while True:
        diagonal = np.maximum(squares.T @ (variances * ~is_aside[:, None]), 1e-200)
        shares = variances * rest * (squares @ (1 / diagonal))
        dominates = (shares.max(axis=1) > 0.1) & ~is_aside
        is_aside |= dominates
        if not dominates.any() or is_aside.sum() > budget:
            return np.minimum(density * shares, 1)


def _beside(gold: Ints, outer: Ints, inner: Ints, is_allowed: Bools) -> Floats:
    """Tell, for each gold neighbour and pair of labels, whether the outer is that neighbour.

    Where the inner label cannot stand beside it, all those that it can stand beside share.
    """
    evenly = 1 / np.maximum(is_allowed.sum(axis=0), 1)[inner]
    return np.where(is_allowed[gold][:, inner], gold[:, None] == outer, evenly)
