"""A fitted `SpanTagger`: how it finds the spans of texts, and how it is saved."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastcrf._base.archive import Arrays, from_json, to_json
from fastcrf._base.estimator import construct, describe, fit_of, restore
from fastcrf._core.errors import BadPlace
from fastcrf._labels.alignment import BadText, Marked
from fastcrf._labels.schemes import tags_of
from fastcrf._labels.spans import Span, Threshold, check_threshold, without_overlaps
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.reader import Cut, Pair, Reader

_BATCH_CHARACTERS = 1 << 20  # tokenized at once


class Finder:
    """A fitted tagger of tokens, with what turns texts into its input and its output into spans."""

    def __init__(
        self,
        model: SequenceTagger,
        reader: Reader,
        labels: list[Any],
        threshold: Threshold,
        score: float | None,
    ) -> None:
        self.model, self.reader, self.labels = model, reader, sorted(labels, key=str)
        self.threshold = float(threshold) if check_threshold(threshold) else threshold
        self.score = score
        self.converged, self.history = model.converged_, fit_of(model).history
        linear = fit_of(model).model
        table, by_name = linear.span_table("auto", False, "O"), {str(x): x for x in labels}
        self.table = table._replace(names=[by_name[name] for name in table.names])
        self._template, self._tags = linear.schema.template, linear.classes
        self._openers = frozenset(itertools.compress(self._tags, ~table.continues.any(axis=0)))

    def spans(self, pairs: Iterable[Pair], threshold: float) -> Iterator[list[Span]]:
        """Find the spans of each text, given those that are known."""

        def find(X: Any, allowed: Any) -> list[list[Span]]:
            return self.model._spans(X, allowed, self.table, threshold)

        for (passage, starts, stops), known, by_token in self._run(find, pairs):
            spans = [
                Span(starts[at + a], stops[at + b - 1], label, probability)
                for at, own in zip(passage.bounds, by_token, strict=False)
                for a, b, label, probability in own
            ]
            if known:  # which come first, and so win even where the tokens or tags cannot hold them
                given = [Span(*span, 1.0) for span in known if span[2] is not None]
                spans = without_overlaps(given + spans)
            yield spans

    def confidences(self, pairs: Iterable[Pair]) -> list[float]:
        results = self._run(lambda X, held: self.model.predict_nbest(X, 1, allowed=held), pairs)
        return [math.exp(sum(best.score for (best,) in own)) for _, _, own in results]

    def _run(
        self, task: Callable[[Any, Any], list[Any]], pairs: Iterable[Pair]
    ) -> Iterator[tuple[Cut, list[Marked], list[Any]]]:
        """Cut the texts, and call task(X, allowed) on the sequences of a batch at a time.

        For each text this yields its cut, its known spans and the results of its sequences.
        """
        n_done, is_barred = 0, self.reader.lines == "fields"
        for batch in _batches(pairs):
            cuts, X, allowed, bounds = [], [], list[Any](), [0]
            for text, known in batch:
                cuts.append(cut := self.reader.cut(text))
                X += (own := cut.passage.sequences(self._template))
                bounds.append(len(X))
                if own and (known or (is_barred and cut.passage.gaps.count("line") > 1)):
                    allowed += cut.passage.cut(self._allowed(cut, known))
                else:
                    allowed += [None] * len(own)
            try:
                results = task(X, allowed if any(allowed) else None)
            except BadPlace as error:
                number = bisect.bisect_right(bounds, error.args[0]) - 1
                raise BadText(n_done + number, batch[number][0], error.args[2]) from None
            for i, (_, known) in enumerate(batch):
                yield cuts[i], known, results[bounds[i] : bounds[i + 1]]
            n_done += len(batch)

    def _allowed(self, cut: Cut, known: list[Marked]) -> list[Any]:
        """List the tags that each word may have, given line breaks and the known spans."""
        passage, starts, stops = cut
        is_barred = self.reader.lines == "fields"
        allowed: list[Any] = [
            self._openers if is_barred and gap == "line" else None for gap in passage.gaps
        ]
        runs, done = [], 0
        for start, stop, label in known:
            low = max(bisect.bisect_right(stops, start), done)
            high = bisect.bisect_left(starts, stop)
            if label is not None and low < high:
                runs.append((low, high, str(label)))
                done = high
        tags = tags_of(runs, len(starts), str(self.model.constraints), passage.bounds)
        for low, high, _ in runs:
            line = bisect.bisect_right(passage.bounds, low)
            if high <= passage.bounds[line] and set(tags[low:high]).issubset(self._tags):
                allowed[low:high] = tags[low:high]
                first, last = self._tags.index(tags[low]), self._tags.index(tags[high - 1])
                self._separate(allowed, low - 1, self.table.continues[:, first])
                self._separate(allowed, high, self.table.continues[last])
            elif "O" in self._tags:  # the model cannot spell it, but must find nothing else there
                allowed[low:high] = ["O"] * (high - low)
        return allowed

    def _separate(self, allowed: list[Any], j: int, would_join: Any) -> None:
        """Keep word j, if it is free, from the tags that would join it to a known span."""
        if 0 <= j < len(allowed) and allowed[j] is None and not would_join.all():
            allowed[j] = frozenset(itertools.compress(self._tags, ~would_join))

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        (document, arrays), reader = self.model._dump(), self.reader
        cuts = reader.inner_cuts
        return {
            **document,
            "tagger": describe(self.model, arrays),
            # Under one key, so that a release that knows no inner cuts refuses the file.
            "tokenizer": ["words", *cuts] if cuts else to_json(reader.tokenizer),
            "lines": reader.lines,
            "span_labels": self.labels,
            "threshold": self.threshold,
            "validation_score": self.score,
        }, arrays

    @staticmethod
    def restored(document: dict[str, Any], arrays: Arrays) -> Finder:
        model = construct(document["tagger"], arrays)
        if not isinstance(model, SequenceTagger) or document["template"] is None:
            raise ValueError("its tagger is not a CRF or an MEMM with a template")
        restore(model, document, arrays)
        labels, score = list(document["span_labels"]), document.get("validation_score")
        if not all(isinstance(label, str | int) for label in labels):
            raise ValueError("its labels are damaged")
        saved = from_json(document["tokenizer"])
        tokenizer, *inner_cuts = saved if isinstance(saved, list) else [saved]
        reader = Reader(tokenizer, inner_cuts, document.get("lines", "spaces"))
        threshold = document.get("threshold", "best")
        return Finder(model, reader, labels, threshold, score and float(score))


def _batches(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    batch, size = [], 0
    for pair in pairs:
        batch.append(pair)
        if (size := size + len(pair[0]) + 1) >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
