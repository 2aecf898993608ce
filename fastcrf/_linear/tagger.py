"""The base class of the CRF and the MEMM, which label sequences."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.estimator import with_fit
from fastcrf._base.routing import PerSequence, joinable
from fastcrf._chain.chain import Chain
from fastcrf._chain.potentials import Decoding
from fastcrf._core.arrays import read_only
from fastcrf._core.limits import flag, whole_number
from fastcrf._core.read_only import ReadOnlyDict, ReadOnlyList
from fastcrf._core.types import Floats
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import numbered
from fastcrf._features.labelled import Labelled, Restriction
from fastcrf._features.templates.template import Template, compile_template
from fastcrf._labels.constraints import check_option, forbidden_by
from fastcrf._labels.spans import Span, SpanTable, Threshold, check_threshold
from fastcrf._linear.estimator import LogLinear, sample_weights
from fastcrf._linear.explanation import Explanation
from fastcrf._linear.fitting import fit_linear
from fastcrf._linear.model import LinearModel, Result
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import read_training_set
from fastcrf._linear.update import update

Allowed = Iterable[Any] | None


@dataclass(eq=False, repr=False, kw_only=True)
class SequenceTagger(LogLinear):
    """A log-linear model of label sequences. `CRF` documents the options."""

    all_transitions: bool = True
    boundaries: bool = True
    edge_features: Collection[str | bytes | int] | None = None
    template: Template | str | None = None
    constraints: str | Collection[tuple[Any, Any]] | None = None

    def fit(
        self,
        X: Iterable[Any],
        y: Iterable[Any],
        *,
        sample_weight: ArrayLike | None = None,
        validation: tuple[Iterable[Any], Iterable[Any]] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn the weights.

        Parameters
        ----------
        X : iterable of sequences
            Read once. A sequence is a list of items (dicts or lists of strings), or a 2-D array or
            sparse matrix with a row per position; with a `template`, a list of tokens.
        y : iterable of lists
            For each position of each sequence a label, a set of candidates, or None if unknown.
        sample_weight : array_like, optional
            How many times each sequence counts in the loss. One of weight 0 is left out.
        validation : (X, y), optional
            Held-out data. Training stops when its loss no longer falls, and keeps the best weights.
        checkpoint : path, optional
            Progress is saved there, as a model file. If it exists, the fit goes on from it.

        Returns
        -------
        self
        """
        read = functools.partial(read_training_set, X, y, sample_weights(sample_weight))
        fit_linear(self, read, validation, checkpoint)
        return self

    def partial_fit(
        self, X: Iterable[Any], y: Iterable[Any], *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from more data, without the earlier data. An unfitted model is simply fitted.

        Every attribute and label stays, and new ones are added whatever `min_count` and
        `all_transitions` say. `c1` and `c2` penalise the distance from the earlier weights, the
        more so the more often an attribute has been seen. `objective_` is that of this update.
        It runs L-BFGS, unless `c1` is 0 and `algorithm` is "auto" or "sdca".

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
        """
        if (earlier := self._fitted) is None:
            return self.fit(X, y, sample_weight=sample_weight)
        update(self, earlier, X, y, sample_weights(sample_weight))
        return self

    def predict(self, X: Iterable[Any], *, allowed: Allowed = None) -> list[list[Any]]:
        """Find the most probable labelling of each sequence.

        Parameters
        ----------
        X : iterable of sequences
            As for `fit`. Attributes that training did not meet are skipped.
        allowed : iterable of lists, optional
            Like `fit`'s y: the label, or set of labels, that each position is held to, or None.

        Returns
        -------
        list of lists of labels
        """
        model = self._model
        if allowed is None and (alone := model.encode_alone(X)):  # a quarter quicker than `_map`
            return PerSequence(model.labels(alone))
        return joinable(self._map(model.labels, X, allowed))

    def predict_proba(self, X: Iterable[Any], *, allowed: Allowed = None) -> list[Floats]:
        """Compute the probability of each label at each position.

        Parameters
        ----------
        X, allowed
            As for `predict`.

        Returns
        -------
        list of ndarray
            Per sequence, an array of shape (positions, labels), with columns as in `classes_`.
        """
        model = self._model

        def per_sequence(corpus: Corpus) -> list[Floats]:
            rows = model.marginals(corpus)
            return [rows[first:stop] for first, stop in itertools.pairwise(corpus.offsets.tolist())]

        return joinable(self._map(per_sequence, X, allowed), model.classes)

    def predict_nbest(
        self, X: Iterable[Any], n: int, *, allowed: Allowed = None
    ) -> list[list[Decoding]]:
        """Find the `n` most probable labellings of each sequence.

        Parameters
        ----------
        X, allowed
            As for `predict`.
        n : int
            How many to find; a short sequence may have fewer.

        Returns
        -------
        list of lists of Decoding
            Best first. `path` is a list of labels, and `score` the log of its probability.
        """
        search = functools.partial(self._model.nbest, n=whole_number(n, "n", 1))
        return self._map(search, X, allowed, holds_tables=True)

    def predict_spans(
        self,
        X: Iterable[Any],
        scheme: str = "auto",
        *,
        allowed: Allowed = None,
        suffix: bool = False,
        outside: Any = "O",
        threshold: Threshold | None = None,
    ) -> list[list[Span]]:
        """Find the spans of each sequence, with their exact probabilities.

        Parameters
        ----------
        X, allowed
            As for `predict`.
        scheme : str
            How labels spell spans: "BIO" or "IOB2", "IOB1", "IOE1", "IOE2", "BIOES" or "IOBES",
            "BILOU" or "BILUO", or "BMES". "auto" is whichever they fit. With "runs", each run of
            one label is a span.
        suffix : bool
            Tags are written PER-B, not B-PER.
        outside
            The label of positions in no span.
        threshold : float, optional
            Give the spans that are at least this probable, and of two that overlap the likelier.
            A low one trades precision for recall. By default, those of the best labelling.

        Returns
        -------
        list of lists of Span
        """
        table = self._model.span_table(scheme, suffix, outside)
        return self._spans(X, allowed, table, check_threshold(threshold))

    def _spans(
        self, X: Iterable[Any], allowed: Allowed, table: SpanTable, threshold: float
    ) -> list[list[Span]]:
        model = self._model
        return self._map(lambda corpus: model.spans(corpus, table, threshold), X, allowed)

    def with_constraints(self, constraints: str | Collection[tuple[Any, Any]] | None) -> Self:
        """Copy the fitted model, with other constraints and the same weights.

        Parameters
        ----------
        constraints : str, set of pairs, or None
            As the option. They replace any that the model has.

        Returns
        -------
        estimator
            Its `objective_` and `gap_` are None. This model is unchanged.
        """
        model = self._model
        forbidden = forbidden_by(check_option(constraints), model.classes)
        weights = model.to_weights()._replace(forbidden=forbidden)
        model = LinearModel.from_weights(weights, self._form)
        fit = replace(self._fit, model=model, objective=None, gap=None)
        return with_fit(self, fit).set_params(constraints=constraints)

    def explain(self, x: Any, y: Iterable[Any] | None = None) -> list[Explanation]:
        """Show which attributes decided each label of one prediction.

        Parameters
        ----------
        x : sequence
            One sequence, not a list of them.
        y : list of labels, optional
            Its true labels, with None for any not known. Where the prediction is wrong, its rival
            is then the true label, so the attributes that caused the mistake come first.

        Returns
        -------
        list of Explanation
            One for each position.
        """
        template = self._model.schema.template
        is_wrapped = type(x) is list and len(x) == 1 and type(x[0]) is list
        if template and is_wrapped and len(x[0]) > template.width:
            raise ValueError("explain takes one sequence, not a list of them")
        return self._explain(x, y)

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
        return model.chain(model.encode_by_name(numbered(X), self.n_jobs), self.n_jobs)

    def score(
        self, X: Iterable[Any], y: Iterable[Any], sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the share of positions that `predict` labels correctly.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. A label that training did not meet counts as wrong, and any
            candidate of a set as correct. None is left out, as is −100 unless the model has it.

        Returns
        -------
        float
        """
        model, counts = self._model, sample_weights(sample_weight)
        labelled = Labelled(X, y, counts)
        path, lengths = model.decode_all(labelled, self.n_jobs)
        weights = None if counts is None else np.repeat(counts[counts > 0], lengths)
        return labelled.coded().allowed(model.classes).accuracy(path, weights)

    @property
    def classes_(self) -> list[Any]:
        """The labels, sorted where they compare: the order of every array's columns."""
        return ReadOnlyList(self._model.classes)

    @property
    def transitions_(self) -> Floats:
        """The (previous, next) weights; -inf where `constraints` forbid, here and below."""
        return read_only(self._model.layout.chain_weights(self._model.weights)[0])

    @property
    def start_(self) -> Floats:
        """The weight of each label in first place; 0 without `boundaries`."""
        return read_only(self._model.layout.chain_weights(self._model.weights)[1])

    @property
    def end_(self) -> Floats:
        """The weight of each label in last place; 0 without `boundaries`, and in an MEMM."""
        return read_only(self._model.layout.chain_weights(self._model.weights)[2])

    @property
    def edge_weights_(self) -> dict[Any, Floats]:
        """For each edge attribute, its (previous, next) weights, with the start as a last row."""
        layout, weights = self._model.layout, self._model.weights
        tables = np.concatenate([layout.tables(weights), layout.starts(weights)[:, None]], axis=1)
        return ReadOnlyDict(zip(self._fit.edge_attributes, read_only(tables[1:]), strict=True))

    def _map(
        self,
        task: Callable[[Corpus], list[Result]],
        X: Iterable[Any],
        allowed: Allowed,
        holds_tables: bool = False,
    ) -> list[Result]:
        """Encode X in pieces, and list the results that the task gives for their sequences.

        A task that `holds_tables` keeps a transition table for every edge, and so gets smaller
        pieces.
        """
        model, sequences = self._model, numbered(X)
        pieces: Iterable[list[Result]] | None = None
        if allowed is not None:
            restriction = Restriction(allowed, model.classes)
            task, sequences = restriction.before(task), restriction.counting(sequences)
        elif alone := model.encode_alone(X):
            return task(alone)
        elif not holds_tables:
            pieces = model.over_tokens(task, X, self.n_jobs)
        pieces = pieces or model.over_pieces(task, sequences, self.n_jobs, holds_tables)
        return list(itertools.chain.from_iterable(pieces))

    def _structure(self) -> Structure:
        keys = () if self.edge_features is None else self.edge_features
        if isinstance(keys, str | bytes) or not isinstance(keys, Collection):
            raise ValueError(f"edge_features must be a list of keys or columns, not {keys!r}")
        return replace(
            super()._structure(),
            all_transitions=flag(self.all_transitions, "all_transitions"),
            boundaries=flag(self.boundaries, "boundaries"),
            edge_features=list(keys),
            template=compile_template(self.template),
            constraints=check_option(self.constraints),
        )
