"""The named scores, on label codes. What depends only on the true labels is computed once."""

from typing import Any

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.types import Floats, Ints
from fastcrf._labels.allowed import ANY, IGNORED
from fastcrf._labels.coding import Coded
from fastcrf._labels.schemes import Scheme

SCORES = ("span_f1", "token_accuracy", "accuracy", "sequence_accuracy")


def default_score(labels: Coded) -> str:
    """Choose span F1 if every position has one tag such as B-PER, and token accuracy if not."""
    classes = list(labels.labels())
    try:
        has_spans = bool(Scheme.of(classes, "auto", "").names)
    except ValueError:
        has_spans = False
    is_complete = not labels.allowed(classes).is_partial
    return "span_f1" if has_spans and is_complete else "token_accuracy"


class PathScore:
    """Scores paths, which index a model's `classes`, against the true labels of some sequences."""

    def __init__(
        self, name: str, classes: list[Any], labels: Coded, offsets: Ints, weights: Floats | None
    ) -> None:
        scored = [label for label in labels.labels() if label != IGNORED]
        every = list(dict.fromkeys([*classes, *scored]))  # the model may lack some
        self._name, self._offsets = name, offsets
        self._true = true = labels.allowed(every)
        self._weights = np.ones(len(offsets) - 1) if weights is None else weights
        self._position_weights = np.repeat(self._weights, np.diff(offsets))
        if (true.codes == ANY).all():
            raise ValueError("there is no data to score: no position has a label")
        if name in ("span_f1", "sequence_accuracy") and true.is_partial:
            raise ValueError(
                f'{name} needs every label, and y holds None or a set; use scoring="token_accuracy"'
            )
        if name == "span_f1":
            self._scheme = Scheme.of(every, "auto", 'use scoring="token_accuracy"')
            starts, stops, kinds = self._scheme.spans(true.codes, offsets)
            self._n_true = self._position_weights[starts].sum()
            self._span_at = np.full((2, len(true.codes)), -1)  # its stop and kind, by its start
            self._span_at[:, starts] = stops, kinds

    def __call__(self, path: Ints) -> float:
        if self._name == "span_f1":
            return self._span_f1(path)
        if self._name == "sequence_accuracy":
            mistakes = np.diff(offsets_of(path != self._true.codes)[self._offsets])
            return float(np.average(mistakes == 0, weights=self._weights))
        return self._true.accuracy(path, self._position_weights)

    def _span_f1(self, path: Ints) -> float:
        starts, stops, kinds = self._scheme.spans(path, self._offsets)
        is_right = (self._span_at[:, starts] == (stops, kinds)).all(axis=0)
        weights = self._position_weights[starts]
        total = weights.sum() + self._n_true
        return float(2 * weights[is_right].sum() / total) if total else 0.0
