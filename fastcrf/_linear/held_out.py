"""Scores on held-out data, for early stopping."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import Piece, read_pieces
from fastcrf._features.labels import Labelled
from fastcrf._features.layout import Layout
from fastcrf._features.schema import Schema
from fastcrf._linear.model import LinearModel
from fastcrf._threads import Team
from fastcrf._types import Floats, Ints


class Validation:
    """Held-out sequences, encoded once. A call scores some weights on them."""

    def __init__(
        self, pair: Any, schema: Schema, classes: list[Any], layout: Layout, team: Team
    ) -> None:
        labelled = Labelled(*pair)
        corpora = list(team.pipeline(Piece.encode, read_pieces(labelled, schema, False)))
        gold = labelled.gold(classes)
        self._n_positions, self._n_known = len(gold), int((gold >= 0).sum())
        if not self._n_known:
            raise ValueError("no position has a label that occurs in training")
        ends = np.cumsum([corpus.n_positions for corpus in corpora])
        self._pieces = list(zip(corpora, np.split(gold, ends[:-1]), strict=True))
        self._schema, self._classes, self._layout, self._team = schema, classes, layout, team

    def __call__(self, weights: Floats) -> tuple[float, float]:
        """The mean of −log p(s_j = its label | x) where that label is known, and the accuracy."""
        model = LinearModel(self._schema, self._classes, self._layout, weights)

        def score(piece: tuple[Corpus, Ints]) -> tuple[float, int]:
            corpus, gold = piece
            (known,) = np.nonzero(gold >= 0)
            likelihoods = np.maximum(model.marginals(corpus)[known, gold[known]], 1e-300)
            return -np.log(likelihoods).sum(), (model.decode(corpus) == gold).sum()

        loss, correct = np.sum(self._team.map(score, self._pieces), axis=0).tolist()
        return loss / self._n_known, correct / self._n_positions
