"""sklearn-crfsuite's estimator."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from fastcrf._base.estimator import dask_token
from fastcrf._core.errors import BadPlace, NotFittedError
from fastcrf._features.corpus import Corpus
from fastcrf._linear.model import LinearModel
from fastcrf.compat.pycrfsuite import Tagger
from fastcrf.compat.pycrfsuite._items import BadInput, as_list
from fastcrf.compat.sklearn_crfsuite._fileresource import FileResource
from fastcrf.compat.sklearn_crfsuite.metrics import flat_accuracy_score
from fastcrf.compat.sklearn_crfsuite.trainer import LinePerIterationTrainer

_NOT_FOR_TRAINER = ("algorithm", "verbose", "model_filename", "keep_tempfiles", "trainer_cls")
_RENAMED = {
    "min_freq": "feature.minfreq",
    "all_possible_states": "feature.possible_states",
    "all_possible_transitions": "feature.possible_transitions",
    "pa_type": "type",
}
_ENDED = object()
_Task = Callable[[LinearModel, Corpus], list[Any]]


@dataclass(eq=False, repr=False)
class CRF(BaseEstimator):
    """A CRF with sklearn-crfsuite's arguments. None is always CRFsuite's default.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd", "ap", "pa", "arow"}, optional
        "lbfgs", the default, takes the quickest way to the minimum that CRFsuite's L-BFGS seeks.
    min_freq, all_possible_states, all_possible_transitions, c1, c2, max_iterations, ...
        The parameters of `pycrfsuite.Trainer`. One that the algorithm lacks is an error in `fit`.
    verbose : bool
        Print a line for each iteration.
    model_filename : path, optional
        Where `fit` writes the model; one that is there already can be used without fitting.
    keep_tempfiles : bool
        Keep the file that ``modelfile.name`` makes.
    trainer_cls : type, optional
        A subclass of `pycrfsuite.Trainer`.

    Attributes
    ----------
    tagger_, classes_, attributes_, num_attributes_, size_, state_features_, transition_features_, \
training_log_
        All None before there is a model.
    """

    algorithm: str | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    num_memories: int | None = None
    epsilon: float | None = None
    period: int | None = None
    delta: float | None = None
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    verbose: bool = False
    model_filename: Any = None
    keep_tempfiles: bool = False
    trainer_cls: Any = None

    def __post_init__(self) -> None:
        self.modelfile, self.training_log_ = FileResource(self.model_filename), None

    def fit(self, X: Iterable[Any], y: Iterable[Any], X_dev: Any = None, y_dev: Any = None) -> Self:
        """Train.

        Parameters
        ----------
        X, y : iterables
            Sequences of items, and a list of labels for each.
        X_dev, y_dev : iterables, optional
            Held-out data, scored at each iteration in `training_log_`.

        Returns
        -------
        self
        """
        if (X_dev is None) != (y_dev is None):
            raise ValueError("pass both X_dev and y_dev, or neither")
        params = {
            _RENAMED.get(field.name, field.name.replace("calibration_", "calibration.")): value
            for field in fields(CRF)
            if field.name not in _NOT_FOR_TRAINER
            and (value := getattr(self, field.name)) is not None
        }
        make = self.trainer_cls or LinePerIterationTrainer
        trainer = make(algorithm=self.algorithm, params=params, verbose=self.verbose)
        for group, parts in enumerate([(X, y)] if X_dev is None else [(X, y), (X_dev, y_dev)]):
            for number, pair in enumerate(itertools.zip_longest(*parts, fillvalue=_ENDED)):
                if any(part is _ENDED for part in pair):
                    names = ("X_dev", "y_dev") if group else ("X", "y")
                    raise ValueError(
                        f"{names[0]} and {names[1]} differ in length: "
                        f"{names[pair[1] is _ENDED]} has only {number} sequences"
                    )
                try:
                    trainer.append(*pair, group)
                except (TypeError, ValueError) as error:
                    error.add_note(f"in sequence {number} of {'X_dev' if group else 'X'}")
                    raise
        with tempfile.TemporaryDirectory() as folder:
            path = self.model_filename or str(Path(folder, "model.crfsuite"))
            trainer.train(path, holdout=-1 if X_dev is None else 1)
            data = None if self.model_filename else Path(path).read_bytes()
        self.modelfile = FileResource(self.model_filename, data, self.keep_tempfiles)
        self.training_log_ = trainer.logparser
        self._opened: dict[str, Any] = {}
        return self

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        opened = self.__dict__.setdefault("_opened", {})
        if opened.get(name) is None:
            opened[name] = make()
        return opened[name]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def __dask_tokenize__(self) -> Any:
        is_absent = self.model_filename and not Path(self.model_filename).exists()
        return dask_token(self, (self.__getstate__(), None if is_absent else self.modelfile.read()))

    def __sklearn_is_fitted__(self) -> bool:
        return self.tagger_ is not None

    @property
    def tagger_(self) -> Any:
        def open_it() -> Tagger | None:
            if (data := self.modelfile.read()) is None:
                return None
            (tagger := Tagger()).open_inmemory(data)
            return tagger

        return self._cached("tagger", open_it)

    @property
    def _info(self) -> Any:
        return self.tagger_ and self._cached("info", self.tagger_.info)

    @property
    def classes_(self) -> list[str] | None:
        return self.tagger_ and self.tagger_.labels()

    @property
    def attributes_(self) -> list[str] | None:
        return self._info and list(self._info.attributes)

    @property
    def num_attributes_(self) -> int | None:
        return self._info and len(self._info.attributes)

    @property
    def size_(self) -> int | None:
        return self._info and int(self._info.header["size"])

    @property
    def state_features_(self) -> dict[tuple[str, str], float] | None:
        return self._info and self._info.state_features

    @property
    def transition_features_(self) -> dict[tuple[str, str], float] | None:
        return self._info and self._info.transitions

    def _require_model(self) -> LinearModel:
        model: LinearModel | None = self.tagger_ and self.tagger_._linear_model
        if model is None:
            raise NotFittedError("this CRF is not fitted yet, or was fitted on no data")
        return model

    def _predict_all(self, task: _Task, single: str, X: Iterable[Any]) -> NDArray[Any]:
        """Run the method named `single` on each sequence, in bulk unless it is overridden."""
        if getattr(type(self), single) is not getattr(CRF, single):
            return np.array(list(map(getattr(self, single), X)), dtype=object)
        model = self._require_model()
        model = replace(model, schema=replace(model.schema, as_crfsuite=True))
        try:
            sequences = enumerate(map(as_list, X))
            pieces = model.over_pieces(lambda corpus: task(model, corpus), sequences, None)
            return np.array([result for piece in pieces for result in piece], dtype=object)
        except BadPlace as error:
            raise BadInput(str(error)) from None

    def _predict_one(self, task: _Task, xseq: Any) -> list[Any]:
        model, corpus = self._require_model(), self.tagger_._set_sequence(xseq)
        return [] if corpus is None else task(model, corpus)[0]

    def predict(self, X: Iterable[Any]) -> NDArray[Any]:
        """Label sequences: an object array of lists, which is 2-D if all are of one length."""
        return self._predict_all(LinearModel.labels, "predict_single", X)

    def predict_single(self, xseq: Any) -> list[str]:
        """Label one sequence, which becomes the current one of `tagger_`."""
        return self._predict_one(LinearModel.labels, xseq)

    def predict_marginals(self, X: Iterable[Any]) -> NDArray[Any]:
        """Give each position a dict of the labels' probabilities, in the form of `predict`."""
        return self._predict_all(_marginals, "predict_marginals_single", X)

    def predict_marginals_single(self, xseq: Any) -> list[dict[str, float]]:
        """Give each position of one sequence a dict of the labels' probabilities."""
        return self._predict_one(_marginals, xseq)

    def score(self, X: Iterable[Any], y: Iterable[Any]) -> float:
        """Compute the share of positions that are labelled correctly."""
        return flat_accuracy_score(y, self.predict(X))


def _marginals(model: LinearModel, corpus: Corpus) -> list[list[dict[str, float]]]:
    rows = [dict(zip(model.classes, row, strict=True)) for row in model.marginals(corpus).tolist()]
    return [rows[a:b] for a, b in itertools.pairwise(corpus.offsets.tolist())]
