"""What a solver minimises: loss(w) + c1‖w‖₁ + c2‖w‖², where the loss is a sum over examples."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from fastcrf._core.threads import Team, even_ranges
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._kernels import aligned_zeros
from fastcrf._kernels.optimize import lbfgs_steps

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine


class Loss(Protocol):
    """The loss at some weights, which the solver changes in place between calls."""

    parts: Floats  # a call adds each thread's share of the gradient to a row of its own

    def __call__(self, curvature: Floats | None) -> float:
        """Compute the loss. Each thread adds the Hessian's diagonal to its row of `curvature`."""


class Block(Protocol):
    """A model of the Hessian among some weights. `Whitening` describes the methods."""

    places: Ints  # of those weights; the methods' arrays have the same shape

    def refresh(self, state: Floats) -> None:
        """Update the model from the diagonal at `places` or, in an `ExactBlock`, the weights."""

    def restrict(self, free: Bools) -> None: ...
    def solve(self, slope: Floats, fixed: Floats | float = 0.0) -> tuple[Floats, Floats]: ...


class ExactBlock(Block, Protocol):
    """A block that holds however extreme the values are. `Hessian` describes the methods."""

    def curvature(self, step: Floats) -> float: ...
    def outlasts(self, step: Floats) -> bool: ...


class Duals(Protocol):
    """The dual variables of one proximal problem, and the weights that they imply.

    The problem is share · loss + penalties + ½ Σ σ_f (w_f − centre_f)². Each σ_f is `strength`
    times a number that suits weight f's feature.
    """

    def begin(self, start: Floats | None, strength: float, share: float) -> None:
        """Put the centre at `start`, and the duals at the gold labels."""

    def resume(self, start: Floats, strength: float, share: float) -> bool:
        """Put the duals at these weights' marginals instead. Returns whether that is better."""

    def sweep(
        self, rng: np.random.Generator, share: float, damping: float, merge_often: bool
    ) -> tuple[float, float]:
        """Make a pass. Returns ΣH, about twice the duality gap, and ΣγH, with γ a step's size.

        `merge_often` averages the weights more often, which takes longer and leaves less noise.
        """

    def recentre(self, strength: float, momentum: float) -> tuple[float, float]:
        """Take that pass's result, and move the centre. merge.pxi says what it returns."""

    def value(self) -> float:
        """Compute the objective of the last pass's result."""

    def weights(self) -> Floats:
        """Return the last pass's result, in the layout of the whole objective."""

    def examine(self, share: float) -> tuple[Evaluation, float] | None:
        """Evaluate the result exactly, as the function `examine` does.

        This returns None if the passes left out a weight that L1 does not hold at 0. They then take
        it in.
        """


class Objective(abc.ABC):
    """A function to minimise, of one flat vector of `size` numbers. Padding in it stays 0."""

    c1: float
    c2: float
    team: Team
    size: int
    n_free: int  # the first weights, an intercept, which have no penalty
    work: int  # the multiply-adds of one pass over the data
    n_threads: int  # that share a pass
    n_examples: int
    unit: float  # the mean weight of an example
    value_at_zero: float  # roughly
    mean_square_norm: float  # of the features at one position
    n_attributes_at_once: float  # at a position, on average
    is_convex: bool
    is_local: bool  # if not, a pass waits for other machines
    is_moderate: bool  # whether float32 has the range for the data
    gains_from_float32: bool

    @abc.abstractmethod
    def is_weight(self) -> Ints:
        """Mark each entry with 1 if it is a weight, and 0 if it is padding."""

    @abc.abstractmethod
    def require_vectors(self, count: float) -> None:
        """Refuse to start without room for this many float64 copies of the weights."""

    @abc.abstractmethod
    def loss(self, weights: Floats, bits: int) -> Loss:
        """Make the function that computes the loss and its gradient, in this precision."""

    @abc.abstractmethod
    def value(self, weights: Floats) -> float:
        """Compute the objective alone, at a third of the cost. Either precision will do."""

    # What only some solvers ask for. The classes that answer are in _linear/training.

    @abc.abstractmethod
    def squares(self) -> Floats:
        """Compute the mean square of each weight's feature, in float32."""

    @abc.abstractmethod
    def usual_diagonal(self) -> Floats:
        """Guess the Hessian's diagonal near the minimum, without a pass over the data."""

    @abc.abstractmethod
    def rescale(self, squares: Floats, curvature: Floats) -> None:
        """Correct `squares` from the threads' curvature, where a few values may dominate it."""

    @property
    @abc.abstractmethod
    def is_collinear(self) -> bool:
        """Whether frequent features have large means or common factors."""

    @property
    @abc.abstractmethod
    def is_extreme(self) -> bool:
        """Whether features are collinear or heavy-tailed, so that a diagonal misjudges them."""

    @abc.abstractmethod
    def hessian(self) -> ExactBlock | None:
        """Make the Hessian of the collinear and heavy-tailed features, unless none or too many."""

    @abc.abstractmethod
    def small_hessian(self) -> ExactBlock | None:
        """Make the Hessian of all the weights, if they are so few that it costs little."""

    @abc.abstractmethod
    def whitening(self) -> Block:
        """Make the block that undoes the means and factors of any number of collinear features."""

    @property
    @abc.abstractmethod
    def hidden_curvature(self) -> Ints:
        """The weights whose curvature neither a block nor a diagonal can be trusted to show."""

    @abc.abstractmethod
    def replicas(self, bits: int) -> Any:
        """`Replicas`, which take gradient steps through the examples on every thread."""

    @abc.abstractmethod
    def duals(self, bits: int) -> Duals:
        """What dual ascent steps."""

    @abc.abstractmethod
    def n_dual_steps(self) -> int:
        """How many steps dual ascent takes in a pass."""

    @abc.abstractmethod
    def mistake_steps(
        self, rule: str, settings: tuple[float, float, bool], weights: Floats, weighted: Floats
    ) -> Engine.MistakeDriven:
        """The kernel of a mistake-driven rule; mistakes.pxi explains the arguments."""

    @abc.abstractmethod
    def counts_by_total(self, weights: Floats, *, improved: bool) -> Any:
        """`CountsByTotal`, the expected counts as iterative scaling needs them."""

    def zeros(self) -> Floats:
        return aligned_zeros(self.size)

    def penalty(self, weights: Floats) -> float:
        weights = weights[self.n_free :]
        l2 = self.c2 and self.c2 * float(np.square(weights).sum())
        return l2 + (self.c1 and self.c1 * float(np.abs(weights).sum()))

    def gap(self, squared_slope: float) -> float | None:
        """Bound the distance above the minimum, if the objective is 2·c2-strongly convex."""
        is_strongly_convex = self.c2 and self.is_convex and not self.n_free
        return squared_slope / (4 * self.c2) if is_strongly_convex else None

    @property
    def unit_rate(self) -> float:
        """The rate at which a residual of 1 moves a typical position's score by 1."""
        return 1 / (self.mean_square_norm * self.unit)

    @property
    def fits_float32(self) -> bool:
        return self.is_moderate and 1e-9 < self.c1 + self.c2 < 1e9

    def relative(self, distance: float, value: float) -> float:
        """Express a distance from the minimum as a share of the objective, which `tol` bounds."""
        return distance / max(value, self.unit)

    def over_weights(self, kernel: Callable[..., Any], *arguments: Any, cost: int = 1) -> Any:
        """Run kernel(low, high, *arguments) over a weight vector, and add up what it returns."""
        size = self.size
        parts = max(1, min(self.team.size * cost, size * cost >> 16), size * cost >> 25)
        if parts == 1:
            return kernel(0, size, *arguments)
        results = self.team.map(lambda part: kernel(*part, *arguments), even_ranges(0, size, parts))
        return None if results[0] is None else np.sum(results, axis=0).tolist()


class Evaluation(NamedTuple):
    """The objective at some weights, and what is known of their distance from the minimum."""

    value: float
    gap: float | None  # a proven bound on value − minimum, where a penalty gives one
    squared_slope: float  # the squared norm of the smallest subgradient


Solution = tuple[Floats, Evaluation | None]  # a solver's weights, evaluated if it knows that


class Evaluator:
    """Evaluates an objective at `weights`, which the caller changes in place."""

    def __init__(self, objective: Objective, weights: Floats, bits: int = 64) -> None:
        objective.require_vectors(2 + objective.n_threads)
        self._objective, self._weights = objective, weights
        self._is_weight = objective.is_weight()
        self._loss = objective.loss(weights, bits)

    def __call__(
        self, gradient: Floats, slope: Floats, curvature: Floats | None = None
    ) -> Evaluation:
        """Write the smooth part's gradient and the smallest subgradient, which may be one array."""
        objective, c2 = self._objective, self._objective.c2
        loss = self._loss(curvature)
        inputs = self._loss.parts, self._is_weight, self._weights, objective.c1, c2
        penalty, squared_slope = objective.over_weights(
            lbfgs_steps.penalise, *inputs, objective.n_free, gradient, slope
        )
        return Evaluation(loss + penalty, objective.gap(squared_slope), squared_slope)

    def tightened(self, point: Evaluation, gradient: Floats) -> Evaluation:
        """Give the last evaluation the gap that the L1 term proves, if that is the smaller.

        With g the loss's gradient, the marginals p have the entropy loss − w · g. Entropy is
        concave, so θ p + (1 − θ) gold has at least θ times that, and its counts exceed the observed
        ones by θ g. If ‖θ g‖∞ ≤ c1, that entropy is its dual value, and so below the minimum.
        """
        weights, c1, c2 = self._weights, self._objective.c1, self._objective.c2
        if not c1 or not self._objective.is_convex or self._objective.n_free:
            return point
        g = gradient - 2 * c2 * weights
        entropy = point.value - float((weights * (g + c1 * np.sign(weights) + c2 * weights)).sum())
        gap = max(point.value - entropy * c1 / max(c1, float(abs(g).max())), 0.0)
        return point._replace(gap=gap if point.gap is None else min(gap, point.gap))


def evaluate(objective: Objective, weights: Floats) -> Evaluation:
    return _with_slope(objective, weights)[0]


def _with_slope(objective: Objective, weights: Floats) -> tuple[Evaluation, Floats]:
    evaluator, gradient = Evaluator(objective, weights), np.empty_like(weights)
    slope = np.empty_like(weights) if objective.c1 else gradient
    return evaluator.tightened(evaluator(gradient, slope), gradient), slope


def examine(objective: Objective, weights: Floats, share: float) -> tuple[Evaluation, float]:
    """Evaluate the weights, and measure what a scaled gradient step could gain from them.

    The gain is read off the parabola through one trial, which is at the lowest point if the gain
    is this `share` of the objective. So it is most exact where it decides.
    """
    point, slope = _with_slope(objective, weights)
    trial = np.divide(slope, objective.usual_diagonal(), out=objective.zeros())
    if not (steepness := float(np.einsum("i,i", slope, trial))) > 0:
        return point, 0
    length = 2 * share * max(point.value, objective.unit) / steepness
    line = trial, weights, trial, length, slope, objective.c1 > 0, objective.n_free
    expected = objective.over_weights(lbfgs_steps.move, *line)
    bend = objective.value(trial) - point.value - expected
    return point, expected and expected**2 / (4 * max(bend, abs(expected) / 20))


class Stiffness(NamedTuple):
    """The numbers that set the online rates.

    Weight f has the rate 1 / (strength · shape_f + ridge), and the threshold c1 · rate.
    """

    strength: float
    ridge: float
    c1: float = 0.0
    near: float = 0.0  # a weight counts in a step's size from this share of its threshold


class MergeRule(NamedTuple):
    """The averaging and penalties applied when threads' steps merge; merge.pxi has the formula."""

    blend: float
    threshold: float = 0.0
    decay: float = 1.0
