"""`CRFCV`: a grid search over the two penalties, with `GridSearchCV`'s interface."""

from __future__ import annotations

import copy
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Sized
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.estimator import Configurable, dask_token
from fastcrf._core.arrays import is_ordered, offsets_of
from fastcrf._core.errors import ConvergenceWarning, NotFittedError, warn
from fastcrf._core.limits import non_negative
from fastcrf._core.partitions import Partitions
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._features.encoding import numbered
from fastcrf._features.labelled import Labelled
from fastcrf._linear.crf import CRF
from fastcrf._linear.estimator import sample_weights
from fastcrf._linear.fitting import fit_linear
from fastcrf._linear.search.folds import CustomScore, Fold, walk_grid
from fastcrf._linear.search.scoring import SCORES, PathScore, default_score
from fastcrf._linear.search.splits import is_splitter, pairs_from, splits_of
from fastcrf._linear.tagger import Allowed, SequenceTagger
from fastcrf._linear.training.examples import Partition
from fastcrf._linear.training.training_set import build_training_set

Scoring = str | Callable[[Any, Any, Any], float]


@dataclass(eq=False)
class CRFCV(Configurable):
    """Choose a CRF's penalties by cross-validation, and refit it with the best.

    It finds what scikit-learn's `GridSearchCV` would, but encodes X only once, and starts each fit
    from the optimum of the next stronger penalty. Nothing held out reaches a fold's model.
    Fits run side by side, one to a thread, so the scores do not depend on `n_jobs`, and all the
    folds are in memory at once.

    Parameters
    ----------
    estimator : CRF or MEMM
        Gives every other option, `n_jobs` included. It is left unchanged.
    c1, c2 : float or list of float
        The L1 and L2 penalties. Every pair of them is a candidate.
    cv : int, splitter or iterable of (train, test) indices
        A number makes that many folds of consecutive sequences, as `KFold` does.
    scoring : {"span_f1", "token_accuracy", "sequence_accuracy"} or callable, optional
        By default span F1 if every position has a tag such as B-PER or O, and otherwise token
        accuracy, also called "accuracy". A function takes (estimator, X, y); higher is better.

    Attributes
    ----------
    best_estimator_ : CRF or MEMM
        Fitted on all the data, with `best_params_`.
    best_params_ : dict
        The `c1` and `c2` of the highest mean score; of equals, the first.
    best_score_ : float
        That mean.
    best_index_ : int
        Their place in `cv_results_`.
    cv_results_ : dict
        With `GridSearchCV`'s keys, and its order of candidates: `c2` varies fastest.
    scoring_ : str or callable
        The score that was used.
    n_splits_ : int
    refit_time_ : float
        Seconds.

    Examples
    --------
    >>> X, y = [["the", "cat"], ["dogs", "bark"]] * 3, [["DET", "NOUN"], ["NOUN", "VERB"]] * 3
    >>> search = CRFCV(CRF(template="words"), c1=[10, 0.1], c2=[0.1, 1]).fit(X, y)
    >>> search.best_params_, search.predict([["the", "dogs"]])
    ({'c1': 0.1, 'c2': 0.1}, [['DET', 'NOUN']])
    """

    estimator: SequenceTagger
    _: KW_ONLY
    c1: float | Iterable[float] = (0, 0.1, 1)
    c2: float | Iterable[float] = (0.01, 0.1, 1)
    cv: Any = 3
    scoring: Scoring | None = None

    def fit(
        self,
        X: Iterable[Any],
        y: Iterable[Any],
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Score every candidate on every fold, and refit the best on all the data.

        Parameters
        ----------
        X, y
            As for `CRF.fit`, and read once. A splitter or a scoring function makes lists of them.
        sample_weight : array_like, optional
            How many times each sequence counts, in training and in the named scores. One of weight
            0 keeps its number in the splits, but is neither trained on nor scored.
        groups : array_like, optional
            For a splitter such as `GroupKFold`.

        Returns
        -------
        self
        """
        self._check_options(groups)
        c1, c2 = _penalties(self.c1, "c1"), _penalties(self.c2, "c2")
        params = [{"c1": a, "c2": b} for a, b in itertools.product(c1, c2)]
        candidates = [_clone(self.estimator).set_params(**own) for own in params]
        grid = np.arange(len(params)).reshape(len(c1), len(c2))
        grid = grid[np.ix_(np.argsort(c1)[::-1], np.argsort(c2)[::-1])].T
        weights, cv = sample_weights(sample_weight), self.cv
        if callable(self.scoring) or is_splitter(cv):
            X = _listed((x for _, x in numbered(X)), copies=not isinstance(X, Sized))
            y = _listed(y, copies=not isinstance(y, Sized)) if is_ordered(y) else y

        with Team(self.estimator.n_jobs) as team:
            whole = Partition.read(X, y, weights, self.estimator._structure(), team)
            whole.schema.dense_attributes()  # adds their names, which threads must not race to do
            n = len(whole.corpus.numbers if weights is None else weights)
            splits = splits_of(pairs_from(cv, X, y, groups) if is_splitter(cv) else cv, n)
            scoring = default_score(whole.labels) if self.scoring is None else self.scoring
            score = scoring if isinstance(scoring, str) else CustomScore(scoring, list(X), list(y))

            def make_fold(number: int) -> Fold:
                try:
                    return Fold(whole, splits[number], candidates, score)
                except ValueError as error:
                    raise ValueError(f"in fold {number}, {error}") from None

            scores, fit_times, score_times, cut_short = walk_grid(
                make_fold, len(splits), grid, team
            )

        results = _results(params, scores, fit_times, score_times)
        index, started = int(results["rank_test_score"].argmin()), time.perf_counter()
        best = candidates[index]
        fit_linear(best, functools.partial(build_training_set, Partitions([whole])), None, None)
        self.refit_time_ = time.perf_counter() - started
        self.best_estimator_ = best
        self.best_index_ = index
        self.best_params_ = params[index]
        self.best_score_ = float(results["mean_test_score"][index])
        self.cv_results_ = results
        self.scoring_ = scoring
        self.n_splits_ = len(splits)
        if cut_short.any():
            warn(
                f"{cut_short.sum():.0f} of the {cut_short.size} fits had not converged, such as "
                f"one with {params[cut_short.any(axis=1).argmax()]}; raise max_iter, tol or c2",
                ConvergenceWarning,
            )
        return self

    def predict(self, X: Iterable[Any], *, allowed: Allowed = None) -> list[list[Any]]:
        """Find the most probable labelling of each sequence, with `best_estimator_`.

        Parameters
        ----------
        X, allowed
            As for `CRF.predict`.

        Returns
        -------
        list of lists of labels
        """
        return self._best.predict(X, allowed=allowed)

    def predict_proba(self, X: Iterable[Any], *, allowed: Allowed = None) -> list[Floats]:
        """Compute the probability of each label at each position, with `best_estimator_`.

        Parameters
        ----------
        X, allowed
            As for `CRF.predict`.

        Returns
        -------
        list of ndarray
            Per sequence, an array of shape (positions, labels), with columns as in `classes_`.
        """
        return self._best.predict_proba(X, allowed=allowed)

    def score(self, X: Iterable[Any], y: Iterable[Any]) -> float:
        """Score `best_estimator_` as the search scored its candidates.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        float
        """
        best = self._best
        if not isinstance(self.scoring_, str):
            return float(self.scoring_(best, X, y))
        model, labelled = best._model, Labelled(X, y)
        path, lengths = model.decode_all(labelled, best.n_jobs)
        score = PathScore(self.scoring_, model.classes, labelled.coded(), offsets_of(lengths), None)
        return score(path)

    @property
    def classes_(self) -> list[Any]:
        """The labels of `best_estimator_`."""
        return self._best.classes_

    def __dask_tokenize__(self) -> Any:
        return dask_token(self, (self.get_params(), vars(self).get("best_estimator_")))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def __sklearn_tags__(self) -> Any:
        return CRF().__sklearn_tags__()

    @property
    def _best(self) -> SequenceTagger:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this CRFCV is not fitted yet; call fit first")
        return self.best_estimator_

    def _check_options(self, groups: ArrayLike | None) -> None:
        if not isinstance(self.estimator, SequenceTagger):
            raise ValueError(f"estimator must be a CRF or an MEMM, not {self.estimator!r:.40}")
        scoring = self.scoring
        is_named = isinstance(scoring, str) and scoring in SCORES
        if not (scoring is None or is_named or callable(scoring)):
            raise ValueError(
                f"scoring must be None, one of {SCORES} or a function of (estimator, X, y), "
                f"not {scoring!r:.40}"
            )
        if groups is not None and not is_splitter(self.cv):
            raise ValueError("groups needs a splitter as cv, such as scikit-learn's GroupKFold")


def _clone(estimator: SequenceTagger) -> SequenceTagger:
    params = estimator.get_params()
    params["random_state"] = copy.deepcopy(estimator.random_state)
    return type(estimator)(**params)


def _listed(sequences: Iterable[Any], *, copies: bool) -> list[Any]:
    """A generator may fill the same array again, so what it yields is copied."""
    return list(map(copy.copy, sequences) if copies else sequences)


def _penalties(given: Any, name: str) -> list[Any]:
    values = list(given) if is_ordered(given) else [given]
    if not values:
        raise ValueError(f"{name} must hold at least one penalty")
    for value in values:
        non_negative(value, name)
    return values


def _results(
    params: list[dict[str, Any]], scores: Floats, fit_times: Floats, score_times: Floats
) -> dict[str, Any]:
    """`cv_results_`, from (candidates, folds) arrays. A mean of NaN ranks last."""

    def summary(name: str, values: Floats) -> dict[str, Any]:
        with np.errstate(invalid="ignore"):  # a score may be infinite
            return {f"mean_{name}": values.mean(axis=1), f"std_{name}": values.std(axis=1)}

    results = summary("fit_time", fit_times) | summary("score_time", score_times)
    for name in "c1", "c2":
        results[f"param_{name}"] = np.ma.MaskedArray([own[name] for own in params], mask=False)
    results["params"] = params
    results |= {f"split{i}_test_score": column for i, column in enumerate(scores.T)}
    results |= summary("test_score", scores)
    losses = -results["mean_test_score"]
    results["rank_test_score"] = 1 + np.searchsorted(np.sort(losses), losses).astype(np.int32)
    return results
