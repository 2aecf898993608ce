"""`partial_fit`: move the weights from w₀ to w₀ + s ⊙ u, to minimise their loss + penalty(u).

A weight's s is 1 / √(1 + STIFFNESS · n), where n sums the squares of its attribute's values in the
earlier data. This stands in for the curvature of that data's loss: a few new examples teach new
words at once, but hardly move what thousands have settled. The solver sees only u, and only for
the attributes of the new data; the others keep their weights.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._base.estimator import with_fit
from fastcrf._base.fitting import run_fit
from fastcrf._core.partitions import Partitions
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._features.schema import Schema
from fastcrf._labels.values import find_labels
from fastcrf._linear.fitted import Fit, from_octaves, to_octaves
from fastcrf._linear.fitting import LinearTraining, Read
from fastcrf._linear.layout import Layout
from fastcrf._linear.model import LinearModel
from fastcrf._linear.training.examples import Partition
from fastcrf._linear.training.loss import ThreadedLoss
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import TrainingSet, build_training_set
from fastcrf._optimize.objective import Evaluation, Loss, evaluate

STIFFNESS = 0.03  # about p (1 − p) at a position of a fitted model
# That curvature holds only near w₀, and ample new data leads far from there. So n is also
# multiplied by this power of the earlier data's share in all of the attribute's values.
_YIELDING = 4


def update(
    estimator: Any, earlier: Fit, X: Any, y: Any, weights: Floats | None, start: Fit | None = None
) -> None:
    """Give an estimator the update of an `earlier` fit. The solver may `start` from a rough one."""
    read = functools.partial(read_update, earlier, X, y, weights)
    with Team(estimator.n_jobs) as team:
        run_fit(
            estimator, lambda _: UpdateTraining(estimator, read, team, start, earlier), None, None
        )


def read_update(
    earlier: Fit, X: Any, y: Any, weights: Floats | None, structure: Structure, team: Team
) -> TrainingSet:
    """Build a training set that has room for every earlier label, and every weight that counts."""
    old = earlier.model
    structure = replace(structure, template=old.schema.template, min_count=0, all_transitions=True)
    part = Partition.read(X, y, weights, structure, team)
    if part.corpus.n_positions:
        try:
            old.schema.merged(part.schema)
        except ValueError:
            raise ValueError("partial_fit needs the same kind of X as the model has had") from None
    data = build_training_set(Partitions([part]), structure, team, old.classes)
    attributes, labels, _ = old.layout.state_weights(old.weights)
    attributes = data.schema.find(old.schema)[attributes]
    labels = find_labels(old.classes, data.classes)[labels][attributes >= 0]
    seen, bits = data.statistics.seen.copy(), (1 << labels % 16).astype(np.uint16)
    np.bitwise_or.at(seen, (attributes[attributes >= 0], labels // 16), bits)
    return data.with_pairs(seen, team)


class _ShiftedLoss(ThreadedLoss):
    def __init__(self, objective: _ShiftedObjective, u: Floats, bits: int) -> None:
        super().__init__(objective, objective.zeros(), bits)
        self._u = u

    def __call__(self, curvature: Floats | None) -> float:
        scales = self._objective.scales
        self._weights[:] = self._objective.origin + scales * self._u
        loss = super().__call__(curvature)
        self.parts[:, : len(scales)] *= scales
        if curvature is not None:
            curvature[:, : len(scales)] *= scales * scales
        return loss


class _ShiftedObjective(LinearObjective):
    """The objective as a function of u. It offers no blocks, which are in terms of the weights."""

    origin: Floats
    scales: Floats
    is_collinear = False
    _hessian_weights = None

    def __init__(self, data: TrainingSet, c1: float, c2: float, team: Team, earlier: Fit) -> None:
        super().__init__(data, c1, c2, team)
        seen = _exposure(earlier, data.schema)
        seen *= (seen / (seen + self.exposure()).clip(1e-30)) ** _YIELDING
        n = data.layout.per_weight(seen, seen.max(initial=0) / len(earlier.model.classes))
        self.origin, self.scales = data.weights_of(earlier.model), 1 / np.sqrt(1 + STIFFNESS * n)

    def weights_at(self, variables: Floats) -> Floats:
        return np.add(self.origin, self.scales * variables, out=self.zeros())

    def variables_at(self, weights: Floats) -> Floats:
        return np.divide(weights - self.origin, self.scales, out=self.zeros())

    def loss(self, weights: Floats, bits: int) -> Loss:
        return _ShiftedLoss(self, weights, bits)

    def squares(self) -> Floats:
        return (super().squares() * self.scales**2).clip(1e-30).astype(np.float32)

    def usual_diagonal(self) -> Floats:
        return super().usual_diagonal() * self.scales**2 + 2 * self.c2 * (1 - self.scales**2)

    def small_hessian(self) -> None:
        return None


class UpdateTraining(LinearTraining):
    """One update of an `earlier` fit, which may start from the `last` try at that update."""

    _objective: _ShiftedObjective

    def __init__(
        self, estimator: Any, read: Read, team: Team, last: Fit | None, earlier: Fit
    ) -> None:
        # The online kernels apply L1 around 0, and only L-BFGS can apply it around w₀.
        is_online = estimator.algorithm in ("auto", "sdca") and not estimator.c1
        estimator = with_fit(estimator, None).set_params(algorithm="auto" if is_online else "lbfgs")
        super().__init__(estimator, read, team, last)
        penalties, self._earlier = (self._objective.c1, self._objective.c2), earlier
        self._objective = _ShiftedObjective(self._data, *penalties, team, earlier)

    def finish(self, weights: Floats, point: Evaluation | None, record: Progress) -> Fit:
        point = point or evaluate(self._objective, weights)
        weights *= self._objective.scales
        change = super().finish(weights, point, record)
        model = _sum(self._earlier.model, change.model)
        seen = _exposure(self._earlier, model.schema) + _exposure(change, model.schema)
        return replace(change, model=model, exposure=to_octaves(seen))


def _exposure(fit: Fit, schema: Schema) -> Floats:
    """Find how much a fit saw of each attribute of a schema. Another tool's model does not say."""
    if fit.exposure is None:
        return np.zeros(schema.size)
    return np.append(from_octaves(fit.exposure), 0)[fit.model.schema.find(schema)]


def _sum(old: LinearModel, change: LinearModel) -> LinearModel:
    """Add two models' weights, by name. The second has all the labels."""
    schema, classes, form = old.schema.merged(change.schema), change.classes, change.layout.form
    attributes, labels, edges = [], [], []
    for model in old, change:
        own, numbers = model.to_weights(), schema.find(model.schema)
        attributes.append(numbers[own.attributes])
        labels.append(find_labels(model.classes, classes)[own.labels])
        edges.append(numbers[own.edges])
    both = own._replace(
        schema=schema,
        attributes=np.concatenate(attributes, dtype=np.int32),
        labels=np.concatenate(labels, dtype=np.int32),
        edges=np.unique(np.concatenate(edges, dtype=np.int64)),
    )
    layout = Layout.holding(both, form)
    weights = old.transfer(schema, classes, layout)
    weights += change.transfer(schema, classes, layout)
    return LinearModel(schema, classes, layout, weights).compacted()
