"""Scores on held-out data, for early stopping."""

from typing import Any

import numpy as np

from fastcrf._core.threads import Team
from fastcrf._core.types import Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import Piece, read_pieces
from fastcrf._features.labelled import Labelled
from fastcrf._labels.allowed import ANY, AllowedLabels
from fastcrf._linear.training.training_set import TrainingSet


class Validation:
    """Held-out sequences, encoded once. A call scores some weights on them."""

    def __init__(self, X: Any, y: Any, data: TrainingSet, team: Team) -> None:
        labelled = Labelled(X, y)
        corpora = list(
            team.pipeline(Piece.encode, read_pieces(labelled, data.schema, learns=False))
        )
        self._labels = labels = labelled.coded().allowed(data.classes)
        is_possible = labels.sets.any(axis=1).take(np.maximum(~labels.codes, 0))
        self._counted = (labels.codes != ANY) & is_possible
        if not self._counted.any():
            raise ValueError("no position has a label that occurs in training")
        ends = np.cumsum([corpus.n_positions for corpus in corpora])
        self._pieces = list(zip(corpora, np.split(labels.codes, ends[:-1]), strict=True))
        self._data, self._team = data, team

    def __call__(self, weights: Floats) -> tuple[float, float]:
        """The mean of −log p(s_j = its label | x) where that label is known, and the accuracy."""
        model = self._data.model(weights)

        def score(piece: tuple[Corpus, Ints]) -> tuple[Floats, Ints]:
            corpus, codes = piece
            shares = model.marginals(corpus) * AllowedLabels(codes, self._labels.sets).flags()
            return shares.sum(axis=1), model.decode(corpus)

        scored = self._team.map(score, self._pieces)
        likelihoods, path = map(np.concatenate, zip(*scored, strict=True))
        loss = -np.log(np.maximum(likelihoods[self._counted], 1e-300)).mean()
        return float(loss), self._labels.accuracy(path)
