"""What the CRF and the MEMM share: they label sequences."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._chain import Chain, Decoding
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import Piece, encode_alone, numbered
from fastcrf._features.labels import Labelled
from fastcrf._features.training import Structure, read_training_set
from fastcrf._limits import flag, whole_number
from fastcrf._linear.estimator import LogLinear, held_out_pair, sample_weights
from fastcrf._types import Floats


@dataclass(eq=False, repr=False, kw_only=True)
class SequenceTagger(LogLinear):
    all_transitions: bool = True
    boundaries: bool = True
    edge_features: Collection[str | bytes | int] | None = None

    def fit(
        self,
        X: Iterable[Any],
        y: Iterable[Any],
        *,
        sample_weight: ArrayLike | None = None,
        validation: tuple[Iterable[Any], Iterable[Any]] | None = None,
    ) -> Self:
        """Learn the weights.

        Parameters
        ----------
        X : iterable of sequences
            Read once. A sequence is a list of items (dicts or lists of strings), or a 2-D array or
            sparse matrix with a row per position.
        y : iterable of lists
            A label for each position of each sequence.
        sample_weight : array_like, optional
            How many times each sequence counts. One of weight 0 is left out altogether.
        validation : (X, y), optional
            Held-out data. Training stops when its loss no longer falls, and keeps the best weights.

        Returns
        -------
        self
        """
        read = functools.partial(read_training_set, X, y, sample_weights(sample_weight))
        self._train(read, held_out_pair(validation))
        return self

    def predict(self, X: Iterable[Any]) -> list[list[Any]]:
        """Find the most probable labelling of each sequence.

        Parameters
        ----------
        X : iterable of sequences
            As for `fit`. Attributes that training did not meet are skipped.

        Returns
        -------
        list of lists of labels
        """
        model, labellings = self._model, []
        if alone := encode_alone(X, model.schema):
            return model.labels(alone)
        for some in model.over_pieces(model.labels, numbered(X), self.n_jobs):
            labellings += some
        return labellings

    def predict_proba(self, X: Iterable[Any]) -> list[Floats]:
        """Compute the probability of each label at each position.

        Parameters
        ----------
        X : iterable of sequences
            As for `fit`.

        Returns
        -------
        list of ndarray
            Per sequence, an array of shape (positions, labels), with columns as in `classes_`.
        """
        model = self._model

        def per_sequence(corpus: Corpus) -> list[Floats]:
            rows = model.marginals(corpus)
            return [rows[first:stop] for first, stop in itertools.pairwise(corpus.offsets.tolist())]

        return [
            rows
            for some in model.over_pieces(per_sequence, numbered(X), self.n_jobs)
            for rows in some
        ]

    def predict_nbest(self, X: Iterable[Any], n: int) -> list[list[Decoding]]:
        """Find the `n` most probable labellings of each sequence.

        Parameters
        ----------
        X : iterable of sequences
            As for `fit`.
        n : int
            How many to find; a short sequence may have fewer.

        Returns
        -------
        list of lists of Decoding
            Best first. `path` is a list of labels, and `score` the log of its probability.
        """
        search = functools.partial(self._model.nbest, n=whole_number(n, "n", 1))
        pieces = self._model.over_pieces(search, numbered(X), self.n_jobs, holds_tables=True)
        return [best for some in pieces for best in some]

    def chain(self, X: Iterable[Any]) -> Chain:
        """Score the sequences, for any kind of inference.

        Parameters
        ----------
        X : iterable of sequences
            As for `fit`.

        Returns
        -------
        Chain
            Of all the sequences, stacked; its labels index `classes_`. With `edge_features` it
            holds a table for every edge.
        """
        model = self._model
        corpora = list(model.over_pieces(lambda corpus: corpus, numbered(X), self.n_jobs))
        return model.chain(
            Corpus.join(corpora or [Piece(model.schema, False).encode()]), self.n_jobs
        )

    def score(
        self, X: Iterable[Any], y: Iterable[Any], sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the share of positions that `predict` labels correctly.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. A label that training did not meet counts as an error.

        Returns
        -------
        float
        """
        model, counts = self._model, sample_weights(sample_weight)
        labelled = Labelled(X, y, counts)
        pieces = list(
            model.over_pieces(
                lambda c: (model.decode(c), np.diff(c.offsets)), labelled, self.n_jobs
            )
        )
        if not len(gold := labelled.gold(model.classes)):
            raise ValueError("there is no data to score: no sequence has an item")
        path, lengths = map(np.concatenate, zip(*pieces, strict=True))
        weights = None if counts is None else np.repeat(counts[counts > 0], lengths)
        return float(np.average(path == gold, weights=weights))

    @property
    def classes_(self) -> list[Any]:
        """The labels, sorted where they compare: the order of every array's columns."""
        return list(self._model.classes)

    @property
    def transitions_(self) -> Floats:
        """The (previous, next) weights."""
        return self._model.layout.tables(self._model.weights)[0, :].copy()

    @property
    def start_(self) -> Floats:
        """The weight of each label in first place; 0 without `boundaries`."""
        return self._model.layout.starts(self._model.weights)[0, :].copy()

    @property
    def end_(self) -> Floats:
        """The weight of each label in last place; 0 without `boundaries`, and in an MEMM."""
        return self._model.layout.end(self._model.weights).copy()

    @property
    def edge_weights_(self) -> dict[Any, Floats]:
        """For each edge attribute, its (previous, next) weights, with the start as a last row."""
        layout, weights = self._model.layout, self._model.weights
        tables = np.concatenate([layout.tables(weights), layout.starts(weights)[:, None]], axis=1)
        return dict(zip(self._fit.edge_attributes, tables[1:], strict=True))

    def _structure(self) -> Structure:
        keys = () if self.edge_features is None else self.edge_features
        if isinstance(keys, str | bytes) or not isinstance(keys, Collection):
            raise ValueError(f"edge_features must be a list of keys or columns, not {keys!r}")
        return replace(
            super()._structure(),
            all_transitions=flag(self.all_transitions, "all_transitions"),
            boundaries=flag(self.boundaries, "boundaries"),
            edge_features=list(keys),
        )
