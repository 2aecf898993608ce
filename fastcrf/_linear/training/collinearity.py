"""Find out, from a sample of positions, whether real-valued attributes are nearly collinear.

A large mean is one case of that: the attribute is nearly a multiple of a constant.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.partitions import Partitions
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._linear.training.statistics import Statistics

ROWS = 2048  # positions sampled: four for each of MOST_FACTORS
MOST_NUMBERS = 1 << 23  # in the sample
MOST_COLUMNS = 8192
LEAST_SHARE = 0.02  # of positions; the sample would show too little of a rarer attribute
MOST_SCREENED = 256  # columns, whose test takes a few milliseconds
MOST_FACTORS = 512
FEW_VALUES = 20
WELL_CONDITIONED = 100  # up to this condition number, a diagonal preconditioner does well


@dataclass(frozen=True)
class CollinearitySample:
    """The frequent attributes, and their values at some positions if they are nearly collinear."""

    attributes: Ints
    values: Floats | None = None  # a column for each, and then one of ones
    # The largest mean square among the attributes that the others all but determine. Such an
    # attribute's own variation, over all positions, adds up to less than FEW_VALUES of its values.
    flat_square: float = 0

    @staticmethod
    def of(
        parts: Partitions, statistics: Statistics, dense: Ints, n_positions: int
    ) -> CollinearitySample:
        """Sample positions from the partitions, and keep their values if they are collinear."""
        _, counts, squares, sums, _ = statistics
        (frequent,) = np.nonzero(counts >= LEAST_SHARE * n_positions)
        chosen = frequent[np.argsort(-squares[frequent], kind="stable")[:MOST_COLUMNS]]
        is_real = (squares != 1) | (sums != counts)

        def draw(attributes: Ints, n_rows: int) -> Floats:
            arguments = attributes, dense, len(counts), n_rows / n_positions
            return np.vstack(parts.reduce(_draw, list.__add__, *arguments))

        # Test the largest attributes and an even spread of the rest, with four rows for each.
        screened, half = chosen, min(MOST_SCREENED, max(n_positions // 4, 8)) // 2
        if len(chosen) > 2 * half:
            screened = chosen[np.r_[:half, np.linspace(half, len(chosen) - 1, half).astype(int)]]
        tested = np.append(is_real[screened], False)
        if not tested.any():
            return CollinearitySample(chosen)
        top, inflations = _collinearity(draw(screened, 4 * MOST_SCREENED), tested)
        if top * inflations.max() <= WELL_CONDITIONED:
            return CollinearitySample(chosen)
        is_flat = FEW_VALUES * inflations[:-1] > counts[screened]
        values = draw(chosen, min(ROWS, MOST_NUMBERS // len(chosen)))
        return CollinearitySample(chosen, values, squares[screened[is_flat]].max(initial=0))

    def is_beyond_factors(self) -> bool:
        """Tell whether the columns are nearer to collinear than `factors` sees, but not exactly."""
        assert self.values is not None
        sizes = np.linalg.svd(_normalised(self.values)[0], compute_uv=False)
        return bool(((sizes > 1e-13 * sizes[0]) & (sizes < 1e-4 * sizes[0])).any())

    def steady(self) -> Ints:
        """Find the attributes that vary too faintly for `factors` and, if any do, the constants."""
        if self.values is None:
            return self.attributes[:0]
        spreads = np.ptp(self.values[:, :-1], axis=0)
        is_steady = spreads < 1e-5 * abs(self.values[0, :-1])
        return self.attributes[is_steady & spreads[is_steady].any()]

    @functools.cached_property
    def factors(self) -> tuple[Floats, Floats]:
        """U and d such that U Uᵀ + diag(d) is near the second moments, in every direction."""
        assert self.values is not None
        columns, norms = _normalised(self.values)
        reduced = columns
        if min(columns.shape) > 2 * MOST_FACTORS:  # a randomised SVD, as in Halko et al. (2011)
            mixing = np.random.default_rng(0).normal(size=(columns.shape[1], MOST_FACTORS))
            reduced = np.linalg.qr(columns @ mixing)[0].T @ columns
        _, sizes, axes = np.linalg.svd(np.linalg.qr(reduced, "r"), full_matrices=False)
        rank = np.count_nonzero(sizes > 1e-9 * sizes[0])  # the rest is exact collinearity
        shares = np.square(axes[:rank].T * sizes[:rank])  # of each column's variance, by axis
        unshared = 1 / np.maximum(np.square(axes[:rank].T / sizes[:rank]).sum(axis=1), 1)
        # Take the axes that stand out, and more until the columns' rests are far from collinear.
        left = shares[:, ::-1].cumsum(axis=1)[:, ::-1]
        needed = (left > 10 * unshared[:, None]).any(axis=0)
        needed |= sizes[:rank] > 4 * sizes[3 * rank // 4]
        n_factors = min(max(np.count_nonzero(needed), 1), MOST_FACTORS)
        main = axes[:n_factors]
        rest = np.square(columns - columns @ main.T @ main).sum(axis=0)
        # A column that the factors explain in full still needs a diagonal: a tenth of the
        # variance that it shares with no other column.
        is_known = (rank == columns.shape[1]) | (rest < 1e-18)
        rest = np.maximum(rest + 0.1 * unshared * is_known, 1e-14)
        scales = norms / np.sqrt(len(columns))
        return main.T * sizes[:n_factors] * scales[:, None], rest * scales**2


def _draw(part: Any, chosen: Ints, dense: Ints, n_attributes: int, share: float) -> list[Floats]:
    """Gather the chosen attributes and a constant, at this share of a partition's positions."""
    corpus, n, width = part.corpus, part.corpus.n_positions, len(chosen) + 2
    rows = np.random.default_rng(0).choice(n, min(int(np.ceil(share * n)), n), replace=False)
    column_of = np.full(n_attributes + 1, width - 1)  # the last column takes all the others
    column_of[chosen] = np.arange(len(chosen))
    lengths = corpus.starts[rows + 1] - corpus.starts[rows]
    entries = np.repeat(corpus.starts[rows + 1] - lengths.cumsum(), lengths)
    entries += np.arange(len(entries))
    cells = np.repeat(np.arange(len(rows)) * width, lengths) + column_of[corpus.attributes[entries]]
    values = np.zeros((len(rows), width))
    np.add.at(values.reshape(-1), cells, 1.0 if corpus.values is None else corpus.values[entries])
    if corpus.dense is not None:
        (wanted,) = np.nonzero(column_of[dense] < len(chosen))
        values[:, column_of[dense[wanted]]] += corpus.dense[np.ix_(rows, wanted)]
    values[:, -2] = 1
    return [values[:, :-1]]


def _normalised(values: Floats) -> tuple[Floats, Floats]:
    norms = np.sqrt(np.einsum("ij,ij->j", values, values))
    norms[norms < 1e-100] = 1
    return values / norms, norms


def _collinearity(values: Floats, is_real: Bools) -> tuple[float, Floats]:
    """Find the real columns' top eigenvalue, and each one's variance inflation factor.

    The eigenvalue times the largest factor estimates their condition number.
    """
    columns, _ = _normalised(values)
    moments = columns.T @ columns
    is_real = is_real & (moments.diagonal() > 0.5)
    inflations = np.linalg.inv(moments + 1e-10 * np.eye(len(moments))).diagonal()
    eigenvalues = np.linalg.eigvalsh(moments[np.ix_(is_real, is_real)])
    return eigenvalues.max(initial=0), inflations * is_real
