"""A training set's negative log-likelihood, with penalties, as the solvers' `Objective`."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from fastcrf._core.limits import require_memory
from fastcrf._core.threads import LONGEST_CALL, WORTH_A_THREAD, Team, position_work, split
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._kernels import aligned_zeros
from fastcrf._linear.layout import SMALLER_MODEL
from fastcrf._linear.training.hessian import CoveredWeights, Hessian
from fastcrf._linear.training.loss import ThreadedLoss
from fastcrf._linear.training.statistics import LARGE_SQUARE
from fastcrf._linear.training.training_set import TrainingSet
from fastcrf._linear.training.whitening import Whitening
from fastcrf._optimize.objective import Loss, Objective

USUAL_VARIANCE = 0.02  # p (1 − p) at a position, in a fitted model
TAMING_PENALTY = 0.05  # the c2 that makes up for collinear features whose mean square is 1
# A Hessian takes twenty times this, or twenty passes, and still counts as cheap.
SMALL_WORK = 5 * 10**7


class LinearObjective(Objective):
    """−Σ_i u_i log p(s^i | x^i) + c1‖w‖₁ + c2‖w‖², where u_i is the weight of example i.

    The passes run on this machine's threads. `ClusterObjective` runs them on Dask.
    """

    is_local = True
    # In an update, the model's weights are origin + scales ⊙ the variables. See update.py.
    origin: Floats | None = None
    scales: Floats | None = None

    def __init__(self, data: TrainingSet, c1: float, c2: float, team: Team) -> None:
        self.data, self.c1, self.c2, self.team = data, c1, c2, team
        k, (_, counts, squares, *_) = data.layout.k, data.statistics
        weights = data.sample_weights
        self.size, self.n_examples = data.layout.size, weights.n
        self.n_free = data.layout.n_free
        self.unit = weights.total / weights.n
        self.value_at_zero = self.unit * data.n_positions * math.log(k + 1)  # roughly
        self.mean_square_norm = 1 + float((counts * squares).sum()) / data.n_positions
        self.n_attributes_at_once = 1 + float(counts.sum()) / data.n_positions  # on average
        self.is_convex = not data.is_partial
        has_range = squares.max(initial=1) < 1e12 and 1e-6 < weights.least <= weights.most < 1e6
        self.is_moderate = bool(has_range)
        self.gains_from_float32 = k > 8  # fewer labels fit a vector or two anyway
        self.work = data.n_positions * self._position_work() + 2 * int(counts.sum()) * max(k, 8)
        most = min(team.size, self.work // WORTH_A_THREAD, self.n_examples)
        self.n_threads = max(1, most)
        self.residuals: Floats | None = None

    def _position_work(self) -> int:
        """Count the multiply-adds of a pass at one position, apart from those of its attributes."""
        k = self.data.layout.k
        return 100 + 20 * k if self.data.local.design.separate else 3 * position_work(k)

    def _longest_sequence(self) -> int:
        return self.data.local.design.longest

    def weights_at(self, variables: Floats) -> Floats:
        """Convert the variables that a solver sees to the model's weights."""
        return variables

    def variables_at(self, weights: Floats) -> Floats:
        """Undo `weights_at`."""
        return weights

    def narrowed(self, kept: Bools) -> LinearObjective:
        """Copy the objective, with state weights for only these and the dense attributes."""
        kept[self.data.features.dense] = True
        data = self.data.with_pairs(self.data.statistics.seen * kept[:, None], self.team)
        return LinearObjective(data, self.c1, self.c2, self.team)

    @contextlib.contextmanager
    def keeping_residuals(self) -> Iterator[Floats]:
        """Within the block, a float64 gradient also leaves each position's padded residuals."""
        self.residuals = aligned_zeros(self.data.n_positions * self.data.layout.width)
        yield self.residuals
        self.residuals = None

    def over_examples(self, task: Callable[[int, int, int], float]) -> float:
        """Add up task(thread, first, stop). Each thread has a fixed share, so results repeat."""

        def add_share(thread: int) -> float:
            share = self._ranges[thread :: self.n_threads]
            return sum(task(thread, *bounds) for bounds in share if not self.team.stopping)

        return sum(self.team.map(add_share, range(self.n_threads)))

    @functools.cached_property
    def _ranges(self) -> list[tuple[int, int]]:
        calls = 1 + self.work // (self.n_threads * LONGEST_CALL)
        return split(self.data.local.offsets, self.n_threads * calls)

    def is_weight(self) -> Ints:
        return self.data.layout.is_weight()

    def require_vectors(self, count: float) -> None:
        longest = self._longest_sequence()
        lattices = 4 * self.n_threads * longest * self.data.layout.width
        what = f"training {self.size:,} weights on sequences of up to {longest:,} positions"
        require_memory(8 * (count * self.size + lattices), what, SMALLER_MODEL)

    def loss(self, weights: Floats, bits: int) -> Loss:
        return ThreadedLoss(self, weights, bits)

    def value(self, weights: Floats) -> float:
        examples, own = self.data.local, self.weights_at(weights)
        loss = self.over_examples(lambda _, *ends: examples.likelihood(own).loss(*ends))
        return loss + self.penalty(weights)

    def squares(self) -> Floats:
        squares = np.clip(self.data.statistics.squares * self.unit, 1e-30, 1e38)
        return self.data.layout.per_weight(squares.astype(np.float32))

    def exposure(self) -> Floats:
        """Sum the squares of each attribute's values, at the mean sample weight."""
        return self.data.statistics.counts * self.data.statistics.squares * self.unit

    def usual_diagonal(self) -> Floats:
        """Guess the Hessian's diagonal near the minimum, without a pass over the data."""
        totals = np.append(self.exposure(), self.unit * self.data.n_positions / self.data.layout.k)
        diagonal = np.clip(2 * self.c2 + USUAL_VARIANCE * totals, 1e-30, 1e38)
        return self.data.layout.per_weight(diagonal[:-1].astype(np.float32), diagonal[-1])

    def rescale(self, squares: Floats, curvature: Floats) -> None:
        if len(places := self.hidden_curvature) and len(self._heavy_tailed):
            statistics, layout = self.data.statistics, self.data.layout
            # An occurrence of x adds at most x² / 4, and nothing once its label is certain.
            seen = (
                4 * curvature[:, places].sum(axis=0) / layout.per_weight(statistics.counts)[places]
            )
            most = layout.per_weight(statistics.squares * self.unit)[places]
            squares[places] = np.clip(np.clip(seen, np.minimum(most, self.unit), most), 1e-30, 1e38)

    @property
    def is_collinear(self) -> bool:
        return self.data.sample.values is not None

    @property
    def is_tame(self) -> bool:
        """Whether dual ascent sees every direction in which the objective can still fall.

        Its steps shrink with the size of a feature's values. So they cannot see past a heavy tail,
        nor along the flat directions between collinear features, unless c2 curves those.
        """
        least_c2 = TAMING_PENALTY * self.unit * self.data.sample.flat_square
        return self.c2 >= least_c2 and not len(self._heavy_tailed)

    def whitening(self) -> Whitening:
        return Whitening(self.data, self.c2, self.unit)

    @functools.cached_property
    def _hessian_weights(self) -> CoveredWeights | None:
        """The weights that need the Hessian; None if there are none, or too many for it."""
        data, heavy_tailed = self.data, self._heavy_tailed
        if data.is_partial or not (self.is_collinear or len(heavy_tailed)):
            return None
        if not self.is_collinear:
            return CoveredWeights.of(data, heavy_tailed)
        # Where the frequent attributes are too many, those that are nearly constant matter most.
        frequent, steady = data.sample.attributes, data.sample.steady()
        covered = CoveredWeights.of(data, np.r_[heavy_tailed, frequent])
        if covered and (
            len(heavy_tailed) or len(data.layout.edges) or data.sample.is_beyond_factors()
        ):
            return covered
        return CoveredWeights.of(data, np.r_[heavy_tailed, steady]) if len(steady) else None

    @functools.cached_property
    def _heavy_tailed(self) -> Ints:
        return self.data.statistics.heavy_tailed()

    def hessian(self) -> Hessian | None:
        covered = self._hessian_weights
        return covered and Hessian(self.data, covered, self.c1, self.c2, self.unit)

    def small_hessian(self) -> Hessian | None:
        layout = self.data.layout
        n_weights = layout.n_state_weights + layout.head_rows * layout.k
        if self.data.is_partial or n_weights**3 > max(self.work, SMALL_WORK):
            return None
        covered = CoveredWeights.of(self.data, np.zeros(0, np.int64))
        return covered and Hessian(self.data, covered, self.c1, self.c2, self.unit)

    @functools.cached_property
    def hidden_curvature(self) -> Ints:
        data, layout = self.data, self.data.layout
        is_doubtful = data.statistics.squares > LARGE_SQUARE
        if not (self.is_collinear and self._hessian_weights):  # they are tame, or else whitened
            is_doubtful[np.setdiff1d(data.sample.attributes, layout.edges)] = False
        is_doubtful[self._heavy_tailed] = is_doubtful[data.sample.steady()] = True
        # Large biases can pass freely between the transitions into a label and those out of it.
        flags = layout.per_weight(is_doubtful, self.is_collinear and not layout.normalises_locally)
        if covered := self._hessian_weights:  # which sees that, unless it goes by pairs
            flags[covered.places[(covered.columns >= 0) | (not covered.by_pairs)]] = False
        return np.flatnonzero(flags)
