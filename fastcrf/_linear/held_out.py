"""Scores on held-out data, for early stopping."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcrf._features.corpus import Corpus, Marks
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
        self._marks = marks = labelled.marks(classes)
        self._counted = (marks.codes != -1) & (marks.codes != -len(marks.sets))
        if not self._counted.any():
            raise ValueError("no position has a label that occurs in training")
        ends = np.cumsum([corpus.n_positions for corpus in corpora])
        self._pieces = list(zip(corpora, np.split(marks.codes, ends[:-1]), strict=True))
        self._schema, self._classes, self._layout, self._team = schema, classes, layout, team

    def __call__(self, weights: Floats) -> tuple[float, float]:
        """The mean of −log p(s_j = its label | x) where that label is known, and the accuracy."""
        model = LinearModel(self._schema, self._classes, self._layout, weights)

        def score(piece: tuple[Corpus, Ints]) -> tuple[Floats, Ints]:
            corpus, codes = piece
            shares = model.marginals(corpus) * Marks(codes, self._marks.sets).flags()
            return shares.sum(axis=1), model.decode(corpus)

        scored = self._team.map(score, self._pieces)
        likelihoods, path = map(np.concatenate, zip(*scored, strict=True))
        loss = -np.log(np.maximum(likelihoods[self._counted], 1e-300)).mean()
        return float(loss), self._marks.accuracy(path)
