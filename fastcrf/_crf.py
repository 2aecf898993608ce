"""The linear-chain conditional random field."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf import _model_format
from fastcrf._archive import Arrays
from fastcrf._arrays import as_weights, generator
from fastcrf._chain import Chain, Decoding
from fastcrf._estimator import ConvergenceWarning, Estimator
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import Piece, encode_alone, numbered
from fastcrf._features.labels import Labelled
from fastcrf._features.training import Structure, read_training_set
from fastcrf._held_out import Validation
from fastcrf._limits import MAX_SAMPLE_WEIGHT, flag, non_negative, whole_number
from fastcrf._model import LinearChain
from fastcrf._solvers.objective import Problem
from fastcrf._solvers.progress import Progress
from fastcrf._solvers.route import ALGORITHMS, solve
from fastcrf._threads import Team
from fastcrf._types import Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROUGH_PASSES = {"sgd": 10, "perceptron": 10}
_MAX_ITER = 2000


@dataclass(frozen=True)
class _Fit:
    """All that a fit leaves. It is set in one step, so an interrupted fit changes nothing."""

    model: LinearChain
    objective: float
    gap: float | None
    converged: bool
    history: list[dict[str, Any]]

    @functools.cached_property
    def attributes(self) -> list[Any]:
        return self.model.schema.names()

    @functools.cached_property
    def edge_attributes(self) -> list[Any]:
        names = self.model.schema.names()
        return [names[a] for a in self.model.layout.edges]

    @functools.cached_property
    def state_weights(self) -> csr_array[np.float64]:
        from scipy.sparse import csr_array

        attributes, labels, values = self.model.layout.state_weights(self.model.weights)
        shape = self.model.schema.size, len(self.model.classes)
        return csr_array((np.asarray(values, np.float64), (attributes, labels)), shape)


def _sample_weights(value: ArrayLike | None) -> Floats | None:
    return None if value is None else as_weights(value, "sample_weight", MAX_SAMPLE_WEIGHT)


class CRF(Estimator, kind="CRF"):
    """A linear-chain conditional random field.

    `fit` minimises −Σ_i log p(y_i | x_i) + c1‖w‖₁ + c2‖w‖², the scale that CRFsuite uses.

    Parameters
    ----------
    algorithm : {"auto", "lbfgs", "sdca", "sgd", "perceptron"}
        The first three reach the same minimum, and "auto" picks the quickest way. "sdca" needs
        c2 > 0. "sgd" and "perceptron", both averaged, give a rough model; the perceptron ignores
        `c1`, `c2` and `tol`.
    c1, c2 : float
        The L1 and L2 penalties.
    all_states : bool
        Give a weight to every (attribute, label), not only to pairs seen together.
    all_transitions : bool
        Give a weight to every (previous, next) pair of labels, not only to pairs seen. This goes
        for the tables of `edge_features` too.
    boundaries : bool
        Learn weights for the first and the last label. False is CRFsuite's model.
    min_count : int
        Drop attributes that occur less often, under any labels and whatever the sample weights.
    edge_features : list, optional
        Keys, or matrix columns, whose attributes also weigh (previous, next) pairs of labels.
        Key "pos" selects the attribute "pos" and all that start with "pos:".
    max_iter : int, optional
        The most iterations, or passes over the data. By default 2000, with a warning if they run
        out; for "sgd" and "perceptron", 10, without one.
    tol : float
        Stop when the objective is estimated to be within this share of its minimum.
    warm_start : bool
        Start from the last fit's weights, matched by attribute and label.
    random_state : int, numpy.random.Generator or None
        Orders the online solvers' passes. One seed and thread count give identical weights.
    verbose : bool
        Show a progress bar on standard error.
    n_jobs : int, optional
        Threads; by default, the CPUs that the process may use, capped by ``OMP_NUM_THREADS``.

    Examples
    --------
    >>> X = [[{"word": "the"}, {"word": "cat"}], [{"word": "a"}, {"word": "dog"}]]
    >>> crf = CRF().fit(X, [["DET", "NOUN"], ["DET", "NOUN"]])
    >>> crf.predict([[{"word": "a"}, {"word": "cat"}]])
    [['DET', 'NOUN']]
    """

    def __init__(
        self,
        *,
        algorithm: str = "auto",
        c1: float = 0.0,
        c2: float = 1.0,
        all_states: bool = False,
        all_transitions: bool = True,
        boundaries: bool = True,
        min_count: int = 1,
        edge_features: Collection[str | bytes | int] | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.c1 = c1
        self.c2 = c2
        self.all_states = all_states
        self.all_transitions = all_transitions
        self.boundaries = boundaries
        self.min_count = min_count
        self.edge_features = edge_features
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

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
        c1, c2 = non_negative(self.c1, "c1"), non_negative(self.c2, "c2")
        tol, structure, max_iter = non_negative(self.tol, "tol"), self._structure(), self._budget()
        warm, rng = flag(self.warm_start, "warm_start"), generator(self.random_state)
        if self.algorithm == "sdca" and not c2:
            raise ValueError('algorithm="sdca" needs c2 > 0; use "auto" or "lbfgs"')
        if validation is not None and not (
            isinstance(validation, tuple | list) and len(validation) == 2
        ):
            raise ValueError("validation must be a pair (X, y)")
        counts = _sample_weights(sample_weight)

        with Team(self.n_jobs) as team:
            schema, classes, data = read_training_set(X, y, counts, structure, team)
            space = schema, classes, data.layout
            start = self._model.transfer(*space) if warm and self._fitted else None
            validate = None if validation is None else Validation(validation, *space, team)
            with Progress(max_iter, tol, bool(self.verbose), validate) as progress:
                weights, point = solve(
                    Problem(data, c1, c2, team), self.algorithm, start, progress, rng
                )
        if not math.isfinite(point.value):
            raise ValueError(f'algorithm={self.algorithm!r} diverged; raise c2, or use "auto"')
        model = LinearChain(*space, weights).compacted()
        self._fitted = _Fit(model, point.value, point.gap, progress.converged, progress.history)
        if not progress.converged and (self.max_iter or self.algorithm not in _ROUGH_PASSES):
            message = f"the fit had not converged after max_iter={max_iter} iterations"
            warnings.warn(f"{message}; raise max_iter, tol or c2", ConvergenceWarning, stacklevel=2)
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
        model, counts = self._model, _sample_weights(sample_weight)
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
    def attributes_(self) -> list[Any]:
        """The attributes' names, or a matrix's column numbers: the rows of `state_weights_`."""
        return self._fit.attributes

    @property
    def state_weights_(self) -> csr_array[np.float64]:
        """The weights that are not 0, as a sparse (attributes, labels) array."""
        return self._fit.state_weights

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
        """The weight of each label in last place; 0 without `boundaries`."""
        return self._model.layout.end(self._model.weights).copy()

    @property
    def edge_weights_(self) -> dict[Any, Floats]:
        """For each edge attribute, its (previous, next) weights, with the start as a last row."""
        layout, weights = self._model.layout, self._model.weights
        tables = np.concatenate([layout.tables(weights), layout.starts(weights)[:, None]], axis=1)
        return dict(zip(self._fit.edge_attributes, tables[1:], strict=True))

    @property
    def objective_(self) -> float:
        """The exact objective of the fitted weights."""
        return self._fit.objective

    @property
    def gap_(self) -> float | None:
        """A proven, often loose, bound on `objective_` minus its minimum; None if c2 = 0."""
        return self._fit.gap

    @property
    def converged_(self) -> bool:
        """Whether `tol` or the validation data, rather than `max_iter`, ended the fit."""
        return self._fit.converged

    @property
    def n_iter_(self) -> int:
        """How many iterations the fit took."""
        return len(self._fit.history)

    @property
    def history_(self) -> list[dict[str, Any]]:
        """A dict for each iteration; docs/crf.md lists the keys."""
        return list(map(dict, self._fit.history))

    @property
    def _fit(self) -> _Fit:
        fit: _Fit = self._require_fit()
        return fit

    @property
    def _model(self) -> LinearChain:
        model: LinearChain = self._require_fit().model
        return model

    def _structure(self) -> Structure:
        keys = () if self.edge_features is None else self.edge_features
        if isinstance(keys, str | bytes) or not isinstance(keys, Collection):
            raise ValueError(f"edge_features must be a list of keys or columns, not {keys!r}")
        return Structure(
            flag(self.all_states, "all_states"),
            flag(self.all_transitions, "all_transitions"),
            flag(self.boundaries, "boundaries"),
            whole_number(self.min_count, "min_count", 0),
            list(keys),
        )

    def _budget(self) -> int:
        if self.algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {ALGORITHMS}, not {self.algorithm!r}")
        if self.max_iter is None:
            return _ROUGH_PASSES.get(self.algorithm, _MAX_ITER)
        return whole_number(self.max_iter, "max_iter", 1)

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        fit = self._fit
        document, arrays = _model_format.dump(fit.model)
        report = {name: getattr(fit, name) for name in ("objective", "gap", "converged", "history")}
        return {**document, "fit": report}, arrays

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        self._fitted = _Fit(_model_format.restore(document, arrays), **document["fit"])
