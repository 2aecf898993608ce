"""What a solver minimises: loss(w) + c1‖w‖₁ + c2‖w‖², where the loss is a sum over examples."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastcrf._core.threads import Team, even_ranges
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._kernels import aligned_zeros
from fastcrf._kernels.optimize import lbfgs_steps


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
    mean_square_norm: float  # of the features at one position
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

    # The methods from here to `hidden_curvature` describe the curvature, for preconditioning.

    @abc.abstractmethod
    def squares(self) -> Floats:
        """Compute the mean square of each weight's feature, in float32."""

    @abc.abstractmethod
    def rescale(self, squares: Floats, curvature: Floats) -> None:
        """Correct `squares` from the threads' curvature, where a few values may dominate it."""

    @property
    @abc.abstractmethod
    def is_collinear(self) -> bool:
        """Whether frequent features have large means or common factors."""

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

    def zeros(self) -> Floats:
        return aligned_zeros(self.size)

    def penalty(self, weights: Floats) -> float:
        weights = weights[self.n_free :]
        l2 = self.c2 and self.c2 * float(np.einsum("i,i", weights, weights, dtype=float))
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
    return evaluate_with_slope(objective, weights)[0]


def evaluate_with_slope(objective: Objective, weights: Floats) -> tuple[Evaluation, Floats]:
    """Evaluate the weights, and also return the smallest subgradient."""
    evaluator, gradient = Evaluator(objective, weights), np.empty_like(weights)
    slope = np.empty_like(weights) if objective.c1 else gradient
    return evaluator.tightened(evaluator(gradient, slope), gradient), slope
