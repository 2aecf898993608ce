"""Fit and score a grid of penalties on each fold, starting each fit from a neighbour's weights."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._base.estimator import with_fit
from fastcrf._core.partitions import Partitions
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats, Ints
from fastcrf._linear.fitting import LinearTraining
from fastcrf._linear.search.scoring import PathScore
from fastcrf._linear.search.splits import Split, subset
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.training.examples import Partition
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import TrainingSet, build_training_set


class Trial(NamedTuple):
    """One candidate on one fold."""

    score: float
    fit_time: float
    score_time: float
    is_cut_short: bool


class CustomScore:
    """The user's function, which takes a whole estimator and the sequences as they were given."""

    def __init__(self, function: Callable[..., Any], X: Sequence[Any], y: Sequence[Any]) -> None:
        self._function, self._X, self._y = function, X, y
        self._lock = threading.Lock()  # the function need not be safe for threads

    def __call__(self, estimator: SequenceTagger, numbers: Sequence[int]) -> float:
        X, y = [self._X[i] for i in numbers], [self._y[i] for i in numbers]
        with self._lock:
            score = self._function(estimator, X, y)
        if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
            raise ValueError(f"scoring must return one number, not {score!r:.40}")
        return float(score)


class Fold:
    """One split's training set and held-out corpus. Several threads may fit on it at once."""

    def __init__(
        self,
        whole: Partition,
        split: Split,
        candidates: list[SequenceTagger],
        scoring: str | CustomScore,
    ) -> None:
        self._candidates = candidates
        self.trials: dict[int, Trial] = {}

        def read(structure: Structure, team: Team) -> TrainingSet:
            if not hasattr(self, "_data"):
                # The schema names the held-out attributes too. Their count here is 0.
                structure = replace(structure, min_count=max(structure.min_count, 1))
                parts = Partitions([subset(whole, split[0])])
                self._data: TrainingSet = build_training_set(parts, structure, team)
            return self._data

        for candidate in candidates:  # refuse bad options before the first fit
            LinearTraining(candidate, read, Team(1), None)
        held_out = subset(whole, split[1])
        self._held_out = self._data.schema.adopt(held_out.corpus, whole.schema)
        self._score = (
            PathScore(
                scoring,
                self._data.classes,
                held_out.labels,
                held_out.corpus.offsets,
                held_out.weights,
            )
            if isinstance(scoring, str)
            else scoring
        )

    def run(self, index: int, neighbour: Floats | None, search: Team) -> Floats:
        """Fit a candidate on this thread, note its trial, and return its weights."""

        def stop_if_interrupted(_: object) -> None:
            if search.stopping:
                raise CancelledError

        started, candidate = time.perf_counter(), copy.copy(self._candidates[index])
        candidate.random_state = copy.deepcopy(candidate.random_state)
        training = LinearTraining(candidate, lambda *_: self._data, Team(1), None)
        start = None
        if neighbour is not None and training.forgets_its_start:
            start = self._data.layout.padded(neighbour)
        progress = Progress(training.max_iter, training.tol, keep=stop_if_interrupted)
        weights, point = training.minimise(start, progress)
        if not np.isfinite(weights).all():
            raise ValueError(
                f'algorithm={candidate.algorithm!r} diverged; raise c2, or use "lbfgs"'
            )
        fitted = time.perf_counter()
        if isinstance(self._score, PathScore):
            score = self._score(self._data.model(weights).decode(self._held_out))
        else:
            fit = training.finish(weights, point, progress)
            score = self._score(with_fit(candidate, fit), self._held_out.numbers)
        times = fitted - started, time.perf_counter() - fitted
        self.trials[index] = Trial(score, *times, training.is_cut_short(progress))
        return weights


def walk_grid(make_fold: Callable[[int], Fold], n_folds: int, grid: Ints, team: Team) -> Floats:
    """Run every trial, and return the fields of `Trial` as a (fields, candidates, folds) array.

    `grid` holds the candidates' numbers, with c2 falling down the rows and c1, which moves the
    optimum less, along them. Each fold first walks down the first column, and then every row of
    every fold is a job of its own. So no fit's start depends on the threads, and there are enough
    jobs to share among them evenly.
    """

    def first_column(number: int) -> list[tuple[Fold, list[int], Floats]]:
        fold, weights, rows = make_fold(number), None, []
        for first, *rest in grid.tolist():
            weights = fold.run(first, weights, team)
            rows.append((fold, rest, weights))
        return rows

    def rest_of_row(row: tuple[Fold, list[int], Floats]) -> None:
        fold, rest, weights = row
        for index in rest:
            weights = fold.run(index, weights, team)

    columns = team.map(first_column, range(n_folds))
    # Weak penalties take longest, so they go first.
    team.map(rest_of_row, [column[i] for i in reversed(range(len(grid))) for column in columns])
    folds = [column[0][0] for column in columns]
    return np.array([[fold.trials[i] for i in range(grid.size)] for fold in folds]).T
