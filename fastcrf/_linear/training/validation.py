"""Scores on held-out data, for early stopping."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.partitions import Partitions
from fastcrf._core.threads import Team
from fastcrf._core.types import Bools, Floats
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import Piece, read_pieces
from fastcrf._features.labelled import Labelled
from fastcrf._features.schema import Schema
from fastcrf._labels.allowed import ANY, AllowedLabels
from fastcrf._linear.model import LinearModel
from fastcrf._linear.training.structure import FeatureSet
from fastcrf._linear.training.training_set import TrainingSet


class HeldOut(NamedTuple):
    """A partition of the held-out data, with all of the model but its weights."""

    pieces: list[tuple[Corpus, AllowedLabels]]
    schema: Schema
    classes: list[Any]
    features: FeatureSet

    @staticmethod
    def read(
        pair: tuple[Any, Any], schema: Schema, classes: list[Any], features: FeatureSet, team: Any
    ) -> HeldOut:
        labelled = Labelled(*pair)
        pieces = read_pieces(labelled, schema, learns=False)
        corpora = list((team or Team(1)).pipeline(Piece.encode, pieces))
        labels = labelled.coded().allowed(classes)
        ends = np.cumsum([corpus.n_positions for corpus in corpora])
        own = [AllowedLabels(codes, labels.sets) for codes in np.split(labels.codes, ends[:-1])]
        return HeldOut(list(zip(corpora, own, strict=False)), schema, classes, features)

    def n_known(self) -> list[tuple[int, int]]:
        """Count the positions that enter the accuracy, and those that enter the loss."""
        known = sum(int((labels.codes != ANY).sum()) for _, labels in self.pieces)
        return [(known, sum(int(_counted(labels).sum()) for _, labels in self.pieces))]


def _counted(labels: AllowedLabels) -> Bools:
    """Flag the positions whose label is known, and can be one that occurs in training."""
    is_possible = labels.sets.any(axis=1).take(np.maximum(~labels.codes, 0))
    return (labels.codes != ANY) & is_possible


def _scores(parts: list[HeldOut], values: Floats, team: Team | None) -> Floats:
    """Sum the loss and count the right labels, under weights without padding."""
    _, schema, classes, features = parts[0]
    layout = features.layout
    model = LinearModel(schema, classes, layout, layout.padded(values))

    def score(piece: tuple[Corpus, AllowedLabels]) -> tuple[float, int]:
        corpus, labels = piece
        flags = labels.flags()
        likelihoods = (model.marginals(corpus) * flags).sum(axis=1)[_counted(labels)]
        is_right = flags[np.arange(len(flags)), model.decode(corpus)] & (labels.codes != ANY)
        return -np.log(np.maximum(likelihoods, 1e-300)).sum(), is_right.sum()

    pieces = [piece for part in parts for piece in part.pieces]
    return np.sum((team or Team(1)).map(score, pieces), axis=0)


class Validation:
    """Held-out sequences, encoded once. A call scores some weights on them."""

    def __init__(self, pairs: Partitions, data: TrainingSet, team: Team) -> None:
        """Encode the partitions of `pairs`, each of which is a pair (X, y)."""
        self._layout, self._team = data.layout, None if pairs.local is None else team
        parts = pairs.map(HeldOut.read, data.schema, data.classes, data.features, self._team)
        known, counted = zip(*parts.reduce(HeldOut.n_known, operator.add), strict=True)
        if not any(counted):
            raise ValueError("no position has a label that occurs in training")
        self._parts, self._sizes = parts.without_empty(known), (sum(counted), sum(known))

    @staticmethod
    def of(X: Any, y: Any, data: TrainingSet, team: Team) -> Validation:
        return Validation(Partitions([(X, y)]), data, team)

    def __call__(self, weights: Floats) -> tuple[float, float]:
        """Compute the mean of −log p(s_j = its label | x) over known labels, and the accuracy."""
        sums = self._parts.total(_scores, np.add, self._layout.unpadded(weights), self._team)
        loss, accuracy = (sums / self._sizes).tolist()
        return loss, accuracy
