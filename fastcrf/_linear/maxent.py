"""The conditional maximum-entropy classifier."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._base.archive import Arrays
from fastcrf._core.arrays import read_only
from fastcrf._core.limits import flag
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import is_matrix, numbered
from fastcrf._features.labelled import Labelled
from fastcrf._labels.values import label_array
from fastcrf._linear.estimator import LogLinear, sample_weights
from fastcrf._linear.explanation import Explanation
from fastcrf._linear.fitting import fit_linear
from fastcrf._linear.layout import Form
from fastcrf._linear.samples import Samples, column_names
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import TrainingSet, read_training_set
from fastcrf._linear.training.validation import Validation


@dataclass(eq=False, repr=False, kw_only=True)
class MaxEnt(LogLinear, kind="MaxEnt"):
    """A maximum-entropy classifier, p(y | x) ∝ exp(w · f(x, y)): multinomial logistic regression.

    `fit` minimises −Σ_i log p(y_i | x_i) + c1‖w‖₁ + c2‖w‖².

    Parameters
    ----------
    algorithm : {"lbfgs", "gis", "iis"}
        The last two, iterative scaling, need c1 = 0 and values that are not negative.
    fit_intercept : bool
        Learn a weight for each label that every sample has, and that is not penalised.
    c1, c2, all_states, min_count, max_iter, tol, warm_start, random_state, verbose, n_jobs
        As for `CRF`.

    Examples
    --------
    >>> X = [{"verb": "eat", "with": "fork"}, {"verb": "eat", "with": "cheese"}]
    >>> MaxEnt().fit(X, ["verb", "noun"]).predict([{"with": "fork"}]).tolist()
    ['verb']
    """

    fit_intercept: bool = True

    _form = Form.SAMPLE
    _column_names = None  # of the data frame that it was fitted on

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: ArrayLike | None = None,
        validation: tuple[Any, Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn the weights.

        Parameters
        ----------
        X : iterable of items, or matrix
            A dict or a list of strings for each sample, read once; or a 2-D array, a sparse
            matrix or a data frame of numbers, with a row for each.
        y : iterable
            A label for each sample, or a set of candidates, or None.
        sample_weight : array_like, optional
            How many times each sample counts. One of weight 0 is left out altogether.
        validation : (X, y), optional
            Held-out data. Training stops when its loss no longer falls, and keeps the best weights.
        checkpoint : path, optional
            Progress is saved there, as a model file. If it exists, the fit goes on from it.

        Returns
        -------
        self
        """
        samples = Samples(X, _given(y), sample_weights(sample_weight))
        samples.require_learnable()
        names = column_names(X)
        if validation is not None and names is not None:
            _require_columns(next(iter(validation), None), names)

        def read(structure: Structure, team: Team) -> TrainingSet:
            with samples.naming():
                data = read_training_set(samples.items(), samples.labels(), None, structure, team)
            if (weights := samples.kept_weights()) is not None:
                data.local.sample_weights = weights
            return data

        fit_linear(self, read, validation, checkpoint, _hold_out)
        self._column_names = names
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Find the most probable label of each sample.

        Parameters
        ----------
        X : iterable of items, or matrix
            As for `fit`. Attributes that training did not meet are skipped.

        Returns
        -------
        ndarray of shape (samples,)
        """
        return self.classes_[self._apply(self._model.decode, X, np.zeros(0, np.int64))]

    def predict_proba(self, X: Any) -> Floats:
        """Compute the probability of each label for each sample.

        Parameters
        ----------
        X : iterable of items, or matrix
            As for `fit`.

        Returns
        -------
        ndarray of shape (samples, labels)
            With columns as in `classes_`.
        """
        model = self._model
        return self._apply(model.marginals, X, np.zeros((0, len(model.classes))))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the share of samples that `predict` labels correctly.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. A label that training did not meet counts as an error.

        Returns
        -------
        float
        """
        model = self._model
        _require_columns(X, self._column_names)
        samples = Samples(X, _given(y), sample_weights(sample_weight), model.schema)
        labelled = Labelled(samples.items(), samples.labels())
        with samples.naming():
            path, _ = model.decode_all(labelled, self.n_jobs)
        return labelled.coded().allowed(model.classes).accuracy(path, samples.kept_weights())

    def explain(self, x: Any, y: Any = None) -> Explanation:
        """Show which attributes decided the label of one sample.

        Parameters
        ----------
        x : item, or row of a matrix
        y : label, optional
            The true label, which is the rival of a wrong prediction.

        Returns
        -------
        Explanation
        """
        _require_columns(x, self._column_names)
        is_table = is_matrix(x) or hasattr(x, "columns")
        samples = Samples(x if is_table else [x], schema=self._model.schema)
        with samples.naming():
            gold = None if y is None else [y]
            found = [one for batch in samples.items() for one in self._explain(batch, gold)]
        if len(found) != 1:
            raise ValueError(f"explain takes one sample, not {len(found)}")
        return found[0]

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted where they compare. An array, as scikit-learn's scorers need."""
        return read_only(label_array(self._model.classes))

    @property
    def intercept_(self) -> Floats:
        """What is added to each label's score. These sum to 0; without `fit_intercept`, all are."""
        model = self._model
        return read_only(model.layout.end(model.weights).copy())

    @property
    def n_features_in_(self) -> int:
        """The columns of the matrix that it was fitted on. A model of items lacks this."""
        if (n_columns := self._model.schema.n_columns) is None:
            raise AttributeError("n_features_in_ is for a model of matrices; see attributes_")
        return n_columns

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of those columns, if it was fitted on a data frame."""
        if self._column_names is None:
            raise AttributeError("feature_names_in_ is for a model that was fitted on a data frame")
        return read_only(np.array(self._column_names, object))

    def _structure(self) -> Structure:
        return replace(super()._structure(), boundaries=flag(self.fit_intercept, "fit_intercept"))

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        document, arrays = super()._dump()
        if self._column_names is not None:
            document["column_names"] = self._column_names
        return document, arrays

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(document, arrays)
        if "options" in document and "fit_intercept" not in document["options"]:
            self.fit_intercept = False  # a file of version 0.1
        if "column_names" in document:
            self._column_names = list(map(str, document["column_names"]))

    def _apply(self, task: Callable[[Corpus], Any], X: Any, none: NDArray[Any]) -> NDArray[Any]:
        _require_columns(X, self._column_names)
        samples = Samples(X, schema=self._model.schema)
        with samples.naming():
            pieces = self._model.over_pieces(task, numbered(samples.items()), self.n_jobs)
            return np.concatenate([none, *pieces])

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.input_tags.two_d_array = tags.input_tags.sparse = tags.input_tags.dict = True
        return tags


def _hold_out(X: Any, y: Any, data: TrainingSet, team: Team) -> Validation:
    samples = Samples(X, _given(y), schema=data.schema)
    with samples.naming():
        return Validation.of(samples.items(), samples.labels(), data, team)


def _require_columns(X: Any, names: list[str] | None) -> None:
    if names is not None and (found := column_names(X, names)) not in (None, names):
        raise ValueError(f"X has the columns {found!r:.200}, but in fit they were {names!r:.200}")


def _given(y: Any) -> Any:
    if y is None:
        raise ValueError("y must hold a label for each sample, not None; y should be a 1d array")
    return y
