"""One training run: CRFsuite's choice of features, stopping rules and log, on fastcrf's solvers."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.partitions import Partitions
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.schema import Schema
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.constraints import neighbours
from fastcrf._linear.layout import Form, Layout, to_bits
from fastcrf._linear.model import LinearModel
from fastcrf._linear.solvers import mistake_driven
from fastcrf._linear.solvers.table import SOLVERS
from fastcrf._linear.training.examples import Examples
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._linear.training.statistics import Statistics
from fastcrf._linear.training.structure import FeatureSet, Structure, empty_tables, head_pattern
from fastcrf._linear.training.training_set import TrainingSet
from fastcrf._optimize.objective import Evaluation, Evaluator

Labelled = tuple[Corpus, Ints]

_TOL_PER_DELTA = 5  # for dual passes: delta bounds a period's fall, and tol all that is to come
_PASSES_PER_ITERATION = 5  # of dual ascent; measuring the figures of the log costs another
_SOLVERS = {"lbfgs": "auto", "l2sgd": "sgd", "ap": "perceptron", "pa": "pa", "arow": "arow"}


def _training_set(
    data: Labelled, schema: Schema, classes: list[str], params: dict[str, Any], team: Team
) -> TrainingSet:
    """Build the training set, with the features that CRFsuite would choose.

    A feature's frequency is the signed sum of its values, and an unseen feature's is 0.
    """
    corpus, gold = data
    k, least = len(classes), params["feature.minfreq"]
    none = np.zeros(0, np.int32)
    known = AllowedLabels(gold, np.ones((1, k), bool))
    statistics = Statistics.of(corpus, known, none, schema.size)
    if params["feature.possible_states"] and least <= 0:
        statistics.seen[statistics.counts > 0] = to_bits(np.ones(k, bool))
    values = corpus.values
    if least > 0 or (values is not None and values.min(initial=0) < 0):
        keys = corpus.attributes * np.int64(k) + np.repeat(gold, np.diff(corpus.starts))
        pairs, pair_of = np.unique(keys, return_inverse=True)
        attributes, labels = np.divmod(pairs[np.bincount(pair_of, values) < least], k)
        np.bitwise_and.at(
            statistics.seen, (attributes, labels >> 4), ~(1 << (labels & 15)).astype(np.uint16)
        )
    if values is not None:  # zeros have earned their weights, and from here on only cost time
        corpus.attributes = np.where(values == 0, np.int32(-1), corpus.attributes)
        corpus.values = None if np.isin(values, (0, 1)).all() else values
        statistics = Statistics.of(corpus, known, none, schema.size)._replace(seen=statistics.seen)
    structure = Structure(Form.SEQUENCE, all_transitions=params["feature.possible_transitions"])
    tables = empty_tables(k, none, structure)
    steps = np.bincount(
        neighbours(corpus.offsets, gold, k)[0] * np.int64(k) + gold, minlength=(k + 1) * k
    )
    tables = (tables | (steps > 0).reshape(-1, k)) & (steps >= least).reshape(-1, k)
    head = head_pattern(tables, structure, None)
    features = FeatureSet(k, statistics, none, none, head, Form.SEQUENCE, None)
    examples = Examples(corpus, known).with_features(features, team)
    parts = Partitions([examples])
    return TrainingSet(schema, classes, features, parts, len(corpus.offsets) - 1, len(gold))


def _settings(algorithm: str, params: dict[str, Any]) -> mistake_driven.Settings:
    for name in {"c", "gamma", "variance"} & params.keys():
        if not params[name] and params.get("type") != 0:  # which does not use c
            raise ValueError(f"{name} must be above 0")
    if algorithm == "ap":
        return mistake_driven.Settings(size=1.0)
    if algorithm == "arow":
        return mistake_driven.Settings(
            softness=params["gamma"], averages=False, variance=params["variance"]
        )
    size = params["c"] if params["type"] == 1 else math.inf
    softness = 1 / (2 * params["c"]) if params["type"] == 2 else 0.0
    return mistake_driven.Settings(size, softness, params["error_sensitive"], params["averaging"])


@dataclass
class Run:
    algorithm: str
    params: dict[str, Any]
    schema: Schema
    classes: list[str]
    held_out: Labelled | None
    message: Callable[[str], None]

    def say(self, *lines: str) -> None:
        for line in lines:
            self.message(f"{line}\n")

    def train(self, data: Labelled | None) -> LinearModel | None:
        started, params = time.perf_counter(), self.params
        shown = [f"{name}: {value}" for name, value in params.items()]
        self.say("Feature generation", "type: CRF1d", *shown[:3])
        with Team(None) as team:
            training = data and _training_set(data, self.schema, self.classes, params, team)
            for step in range(51):
                self.message("." if step % 5 else str(step // 5))
            count = int(training.layout.is_weight().sum()) if training else 0
            self.say(
                "",
                f"Number of features: {count}",
                f"Seconds required: {time.perf_counter() - started:.3f}",
            )
            solver = _SOLVERS[self.algorithm]
            started = time.perf_counter()
            self.say("", f"fastcrf, with algorithm={solver!r}", *shown[3:], "")
            model = self._solve(solver, training, team) if training else None
        self.say(f"Total seconds required for training: {time.perf_counter() - started:.3f}", "")
        return model

    def _solve(self, solver: str, data: TrainingSet, team: Team) -> LinearModel:
        params, rng = self.params, np.random.default_rng(0)
        objective = LinearObjective(data, params.get("c1", 0), params.get("c2", 0), team)
        progress, run = _LoggingProgress(self, objective), SOLVERS[solver].run
        if solver in mistake_driven.RULES:
            run = functools.partial(
                mistake_driven.correct, solver, settings=_settings(self.algorithm, params)
            )
        weights = run(objective, None, progress, rng)[0] if progress.max_iter else objective.zeros()
        self.say("Converged" if progress.converged else "Reached the maximum number of iterations")
        if not np.isfinite(weights).all():
            raise ValueError(f"{self.algorithm} diverged; scale the values down, or use lbfgs")
        return data.model(weights)

    def report(self, layout: Layout, weights: Floats) -> None:
        """Log the scores on the held-out group."""
        if self.held_out is None:
            return
        corpus, gold = self.held_out
        path = LinearModel(self.schema, self.classes, layout, weights).decode(corpus)
        right, k = path == gold, len(self.classes)
        counts = [np.bincount(labels, minlength=k).tolist() for labels in (gold[right], path, gold)]
        scores = [
            (match / (found or 1), match / (true or 1), 2 * match / (found + true or 1))
            for match, found, true in zip(*counts, strict=True)
        ]
        self.say("Performance by label (#match, #model, #ref) (precision, recall, F1):")
        for label, own, *numbers in zip(self.classes, scores, *counts, strict=True):
            cells = [f"{score:.4f}" if numbers[2] else "******" for score in own]
            self.say(f"    {label}: {tuple(numbers)} ({', '.join(cells)})")
        averages = ", ".join(f"{mean:f}" for mean in np.mean(scores, axis=0))
        self.say(f"Macro-average precision, recall, F1: ({averages})")
        whole = np.logical_and.reduceat(right, corpus.offsets[:-1])
        for name, flags in ("Item", right), ("Instance", whole):
            self.say(f"{name} accuracy: {flags.sum()} / {len(flags)} ({flags.mean():.4f})")


class _LoggingProgress(Progress):
    """A `Progress` that writes each iteration to the log, and stops by CRFsuite's rules."""

    def __init__(self, run: Run, minimised: LinearObjective) -> None:
        most = run.params["max_iterations"] or (2**31 if run.algorithm == "lbfgs" else 0)
        super().__init__(most, _TOL_PER_DELTA * run.params.get("delta", 0), False, None)
        self._run, self._objective, self._last = run, minimised, time.perf_counter()
        self._losses = [minimised.data.n_positions * math.log(minimised.data.layout.k)]  # at 0
        self._n_passes = 0

    @functools.cached_property
    def _evaluator(self) -> tuple[Evaluator, Floats, Floats]:
        weights, slope = self._objective.zeros(), self._objective.zeros()
        return Evaluator(self._objective, weights), weights, slope

    def _evaluate(self, current: Floats) -> Evaluation:
        evaluator, weights, slope = self._evaluator
        np.copyto(weights, current)
        return evaluator(slope, slope)

    def record(
        self,
        algorithm: str,
        objective: float | None,
        distance: float,
        weights: Callable[[], Floats],
        **details: float,
    ) -> bool:
        if algorithm == "sdca":  # it has no line search, and seldom measures the objective
            self._n_passes += 1
            if self._n_passes % _PASSES_PER_ITERATION and distance > self.tol:
                return True
            if "squared_slope" not in details:
                objective, _, details["squared_slope"] = self._evaluate(weights())
            details |= {"trials": 0, "length": 0}
        run, params, current = self._run, self._run.params, weights()
        loss = details["loss"] if objective is None else objective
        norm, number = math.sqrt(np.einsum("i,i", current, current)), len(self._losses)
        self._losses.append(loss)
        period = params.get("period", 0)
        done = 0 < period <= number and self._losses[-1 - period] - loss < params["delta"] * loss
        if algorithm == "sgd":
            run.say(f"***** Epoch #{number} *****", f"Loss: {loss:f}", f"Feature L2-norm: {norm:f}")
        else:
            run.say(
                f"***** Iteration #{number} *****", f"Loss: {loss:f}", f"Feature norm: {norm:f}"
            )
        if "squared_slope" in details:
            error = math.sqrt(details["squared_slope"])
            done |= error <= params["epsilon"] * max(1, norm)
            done |= algorithm == "sdca" and distance <= self.tol
            run.say(f"Error norm: {error:f}", f"Active features: {np.count_nonzero(current)}")
            run.say(
                f"Line search trials: {details['trials']}",
                f"Line search step: {details['length']:f}",
            )
        elif algorithm in mistake_driven.RULES:
            mean = loss / self._objective.n_examples
            done = mean <= params["epsilon"] if algorithm == "arow" else mean < params["epsilon"]
        run.say(f"Seconds required for this iteration: {time.perf_counter() - self._last:.3f}")
        run.report(self._objective.data.layout, current)
        run.say("")
        self._last = time.perf_counter()
        return self.note({}, done, weights)
