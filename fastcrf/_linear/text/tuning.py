"""Choose a tagger's penalties, and the threshold of its spans, on held-out sequences."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastcrf._base.checkpoint import Checkpoint
from fastcrf._base.estimator import with_fit
from fastcrf._core.limits import non_negative
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._core.types import Bools, Floats
from fastcrf._labels.schemes import spans_in
from fastcrf._labels.spans import Threshold
from fastcrf._linear.fitted import Fit
from fastcrf._linear.fitting import LinearTraining
from fastcrf._linear.solvers.table import SOLVERS
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.passages import TaggedSequences
from fastcrf._linear.training.training_set import read_training_set
from fastcrf._linear.update import UpdateTraining, read_update, update

USUAL_PENALTIES = 0.0, 0.1  # (c1, c2), where there is too little data to choose them
USUAL_THRESHOLD = 0.25  # likewise; with so little data, the best labelling misses most spans
# Each starts from the fit of the one before.
_PENALTIES = [(0.0, 3.0), (0.0, 1.0), (0.0, 0.3), USUAL_PENALTIES, (0.1, 0.1)]
_SEARCH_TOL = 3e-3  # a closer fit would change no choice
_ENOUGH_SPANS, _ENOUGH_LABELS = 50, 500  # among the held-out data
_BLOCKS, _FOLDS = 25, 5  # whole blocks are held out, since neighbouring sentences share names

_THRESHOLDS = np.geomspace(0.005, 0.6, 30)
# F1 is jagged in the threshold, so a span counts by degrees while its log odds are about this near.
_SOFTNESS = 0.3
# Exact probabilities would give the best F1 at a threshold of half of it. Each factor of e away
# from there must gain this much, over the root of the number of true spans, so that noise does not
# choose where the curve is flat.
_CAUTION = 0.25


class Choice(NamedTuple):
    """The outcome of tuning. The score is F1, or for plain labels accuracy."""

    c1: float
    c2: float
    threshold: Threshold = "best"
    score: float | None = None


class Judge:
    """Scores models on held-out sequences: by their spans if there is a `scheme`, or by labels."""

    def __init__(
        self, X: list[Any], y: list[list[Any]], scheme: str | None, threshold: Threshold | None
    ) -> None:
        """A `threshold` of None is chosen for each model."""
        self._X, self._y, self._scheme, self._threshold = X, y, scheme, threshold
        self._true = list(map(set, spans_in(y, scheme))) if scheme else []
        self._n_true = sum(map(len, self._true))
        n_labels = sum(len(tags) - tags.count(None) for tags in y)
        self.is_enough = self._n_true >= _ENOUGH_SPANS if scheme else n_labels >= _ENOUGH_LABELS

    def __call__(self, model: SequenceTagger) -> tuple[float, Threshold, float]:
        """Return the figure by which models are compared, the threshold, and the score there."""
        if self._scheme is None:
            return (accuracy := model.score(self._X, self._y)), "best", accuracy
        least = float(_THRESHOLDS[0]) / 4 if self._threshold is None else self._threshold
        found = model.predict_spans(self._X, self._scheme, threshold=least)
        pairs = [
            (span.probability, span[:3] in true)
            for spans, true, tags in zip(found, self._true, self._y, strict=True)
            for span in spans
            if None not in tags[span.start : span.stop]
        ]
        probabilities, is_right = np.array(pairs, np.float64).reshape(-1, 2).T

        def f1(counts: Floats) -> float:
            return float(2 * (counts * is_right).sum() / max(counts.sum() + self._n_true, 1))

        if self._threshold is not None:
            return (score := f1(np.ones(len(pairs)))), self._threshold, score
        against = (1 - probabilities) / probabilities  # the odds against each span
        smooth = np.array(
            [f1(1 / (1 + (against * t / (1 - t)) ** (1 / _SOFTNESS))) for t in _THRESHOLDS]
        )
        merits = smooth - _CAUTION / self._n_true**0.5 * abs(
            np.log(2 * _THRESHOLDS / max(smooth.max(), 0.1))
        )
        threshold = float(f"{_THRESHOLDS[merits.argmax()]:.2g}")
        return float(merits.max()), threshold, f1(1.0 * (probabilities >= threshold))


def held_out_part(examples: TaggedSequences) -> Bools:
    """Flag a fifth of the sequences, with their copies, in blocks from all over the data."""
    originals = np.cumsum(~np.array(examples.is_copy, bool)) - 1
    n = originals.max(initial=0) + 1
    blocks = originals * min(_BLOCKS, n) // n
    return blocks % _FOLDS == _FOLDS // 2


def search(
    model: SequenceTagger,
    examples: TaggedSequences,
    weights: Floats,
    judge: Judge,
    earlier: Fit | None,
) -> tuple[Choice, Fit]:
    """Fit each pair of penalties roughly, or update `earlier` with it, and return the best."""
    solver = SOLVERS.get(model.algorithm) if isinstance(model.algorithm, str) else None
    takes_l1 = solver and solver.takes_l1 and earlier is None  # an update is slow under L1
    tol = max(non_negative(model.tol, "tol"), _SEARCH_TOL)
    results, last = [], None
    with Team(model.n_jobs) as team:
        given = examples.X, examples.y, weights, model._structure(), team
        data = read_training_set(*given) if earlier is None else read_update(earlier, *given)
        for c1, c2 in _PENALTIES:
            if c1 and not takes_l1:
                continue
            trial = with_fit(model, None).set_params(c1=c1, c2=c2, tol=tol)
            if earlier is None:
                training = LinearTraining(trial, lambda *_: data, team, last)
            else:
                training = UpdateTraining(trial, lambda *_: data, team, last, earlier)
            quiet = Progress(training.max_iter, tol, False, None, None)
            last, _ = training.solve(Checkpoint(), lambda quiet=quiet: quiet)  # type: ignore[misc]
            merit, threshold, score = judge(with_fit(trial, last))
            results.append((merit, Choice(c1, c2, threshold, score), last))
    _, choice, fit = max(results, key=lambda own: (own[0], own[1][:2] == USUAL_PENALTIES))
    return choice, fit


def fit_tuned(
    model: SequenceTagger,
    examples: TaggedSequences,
    held_out: TaggedSequences | None,
    scheme: str | None,
    threshold: Threshold | None = None,
    checkpoint: Any = None,
    earlier: Fit | None = None,
    usual: Threshold = USUAL_THRESHOLD,
) -> Choice:
    """Choose the penalties, and fit the model on all the examples, or update it from `earlier`.

    Without `held_out` data the choice is made on part of the examples. With too little, it is the
    usual penalties, or for an update the model's own, and the `usual` threshold.
    """
    weights = examples.weights
    if held_out is None:
        is_held = held_out_part(examples)
        rows = np.flatnonzero(is_held & ~np.array(examples.is_copy, bool))
        X, y = [examples.X[i] for i in rows], [examples.y[i] for i in rows]
        weights = weights * ~is_held
    else:
        X, y = held_out.X, held_out.y
    judge, start = Judge(X, y, scheme, threshold), None
    rest = list(itertools.compress(examples.y, weights))
    if judge.is_enough and rest and (scheme is None or any(spans_in(rest, scheme))):
        choice, start = search(model, examples, weights, judge, earlier)
    else:
        penalties = USUAL_PENALTIES if earlier is None else (model.c1, model.c2)
        usual = usual if scheme else "best"  # plain labels have no spans
        choice = Choice(*penalties, usual if threshold is None else threshold)
    model.set_params(c1=choice.c1, c2=choice.c2)
    if earlier is not None:
        update(model, earlier, examples.X, examples.y, examples.weights, start)
    elif start is None:
        examples.fit(model, held_out, checkpoint)
    else:
        final = with_fit(model, start).set_params(warm_start=True)
        examples.fit(final, None, checkpoint)
        model._fitted = final._fitted
    if held_out is None:
        return choice
    judge = judge if start is not None else Judge(X, y, scheme, choice.threshold)
    return Choice(choice.c1, choice.c2, *judge(model)[1:])
