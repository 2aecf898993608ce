"""The objective of a training set whose partitions stay on a cluster's workers."""

import operator

import numpy as np

from fastcrf._core.threads import Team, position_work
from fastcrf._core.types import Floats
from fastcrf._kernels import stacked_zeros
from fastcrf._linear.training.examples import Examples
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._linear.training.training_set import TrainingSet
from fastcrf._optimize.objective import Loss


class ClusterObjective(LinearObjective):
    """A `LinearObjective` that sends the weights to the workers, and adds up their answers."""

    is_local = False

    def __init__(self, data: TrainingSet, c1: float, c2: float, team: Team) -> None:
        super().__init__(data, c1, c2, team)
        self.n_threads, self.gains_from_float32 = 1, False

    def _position_work(self) -> int:
        return 3 * position_work(self.data.layout.k)

    def _longest_sequence(self) -> int:
        return 0  # the lattices are on the workers

    def loss(self, weights: Floats, bits: int) -> Loss:
        return RemoteLoss(self.data, weights)

    def value(self, weights: Floats) -> float:
        loss = self.data.parts.total(_loss_alone, operator.add, self.data.layout.unpadded(weights))
        return loss + self.penalty(weights)


class RemoteLoss:
    """A `Loss` that the workers compute. Padding varies by build, so it does not travel."""

    def __init__(self, data: TrainingSet, weights: Floats) -> None:
        self._data, self._weights = data, weights
        self.parts = stacked_zeros(1, len(weights))

    def __call__(self, curvature: Floats | None) -> float:
        places = self._data.features.places
        sums = self._data.parts.total(
            _loss_and_gradient, np.add, self._weights[places], curvature is not None
        )
        self.parts[0, places] = sums[1 : 1 + len(places)]
        if curvature is not None:
            curvature[0, places] = sums[1 + len(places) :]
        return float(sums[0])


def _loss_and_gradient(parts: list[Examples], values: Floats, with_curvature: bool) -> Floats:
    """Compute, on a worker, one vector of the loss, the gradient and the curvature."""
    layout, places = parts[0].features.layout, parts[0].features.places
    weights, gradient = layout.zeros(), layout.zeros()
    weights[places] = values
    curvature = layout.zeros() if with_curvature else None
    loss = sum(
        own.gradient(weights, gradient).add(0, len(own.offsets) - 1, curvature) for own in parts
    )
    return np.concatenate(
        [[loss], gradient[places], [] if curvature is None else curvature[places]]
    )


def _loss_alone(parts: list[Examples], values: Floats) -> float:
    """Compute the loss on a worker, from weights without padding."""
    layout = parts[0].features.layout
    weights = layout.padded(values)
    return sum(own.likelihood(weights).loss(0, len(own.offsets) - 1) for own in parts)
