"""The mistakes that `eval --errors` lists."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Any

from fastcrf._cli.predictors import Predictor
from fastcrf._formats.lines import Document
from fastcrf._labels.alignment import scored_spans
from fastcrf._labels.mistakes import Mistake, mistakes_in, span_confidence
from fastcrf._labels.schemes import spans_in

_LEAST_PROBABILITY = 1e-4  # of a span that counts as considered


def in_texts(predictor: Predictor, documents: list[Document], found: Any) -> Iterator[Mistake]:
    candidates = predictor.model.predict([own.text for own in documents], _LEAST_PROBABILITY)
    for own, spans, likely in zip(documents, found, candidates, strict=True):
        true, predicted = scored_spans(own.text, own.spans, spans)
        yield from mistakes_in(own.text, own.place, true, predicted, span_confidence(spans, likely))


def in_sentence(
    predictor: Predictor, x: list[Any], place: str, true: list[Any], predicted: list[str]
) -> Iterator[Mistake]:
    """List wrong spans, or else wrong labels, by the mean probability of the predicted labels."""
    if all(label in (None, guess) for label, guess in zip(true, predicted, strict=True)):
        return
    words = [str(token[0] if isinstance(token, tuple) else token) for token in x]
    starts = [0, *itertools.accumulate(len(word) + 1 for word in words)]
    names, rows = list(map(str, predictor.model.classes_)), predictor.model.predict_proba([x])[0]
    shares = [
        dict(zip(names, row, strict=True)).get(own, 0)
        for row, own in zip(rows, predicted, strict=True)
    ]

    def confidence(start: int, stop: int) -> float:
        own = shares[bisect.bisect_left(starts, start) : bisect.bisect_right(starts, stop)]
        return float(sum(own) / max(len(own), 1))

    sides = true, [label and guess for label, guess in zip(true, predicted, strict=True)]
    try:
        runs = spans_in(list(sides), "auto")
    except ValueError:
        runs = [[(j, j + 1, label) for j, label in enumerate(own) if label] for own in sides]
    wanted, found = ([(starts[a], starts[b] - 1, kind) for a, b, kind in own] for own in runs)
    yield from mistakes_in(" ".join(words), place, wanted, found, confidence)
