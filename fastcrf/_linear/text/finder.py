"""A fitted `SpanTagger`: how it cuts texts into sequences, and how it finds their spans."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fastcrf._base.estimator import fit_of
from fastcrf._core.errors import BadPlace
from fastcrf._features.documents import gaps_of
from fastcrf._features.tokenizers import tokenizer_for
from fastcrf._labels.alignment import Aligner, BadText, Marked
from fastcrf._labels.schemes import tags_of
from fastcrf._labels.spans import Span, Threshold, check_threshold, without_overlaps
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.passages import Passage

Pair = tuple[str, list[Marked]]  # a text and its spans

LINE_RULES = ("sentences", "fields", "spaces")

_SENTENCE_END = re.compile(r"[.!?…。！？؟।][\s\"'”’»)\]]*$")
_LAST_CHARACTERS = 8  # of a line, which hold any such end


def line_rule(pairs: list[Pair], scheme: str) -> str:
    """Learn what line breaks are in some training texts.

    They are "spaces" if a span crosses one. Otherwise no span may, and lines that look like
    "sentences" are labelled one by one. Lines that are "fields", as in an address or a form, stay
    one sequence, because their order says much.
    """
    n_lines = n_sentences = 0
    for text, spans in pairs:
        lines = [line.rstrip() for line in text.splitlines() if line.strip()][:-1]
        if lines and any(
            label is not None and len(text[start:stop].splitlines()) > 1
            for start, stop, label in spans
        ):
            return "spaces"
        n_lines += len(lines)
        n_sentences += sum(bool(_SENTENCE_END.search(own[-_LAST_CHARACTERS:])) for own in lines)
    can_bar = scheme not in ("IOB1", "IOE1", "IOE2")  # which have no tag that always begins a span
    return "fields" if can_bar and 2 * n_sentences < n_lines else "sentences"


class Cut(NamedTuple):
    """A text as a passage, with the offsets of its words."""

    passage: Passage
    starts: list[int]
    stops: list[int]


class Reader:
    """A tokenizer, with one of `LINE_RULES`."""

    def __init__(self, tokenizer: Any, inner_cuts: list[str], lines: str) -> None:
        if lines not in LINE_RULES:
            raise ValueError(f"its rule for lines is {lines!r:.40}; upgrade fastcrf")
        self.tokenizer, self.inner_cuts, self.lines = tokenizer, inner_cuts, lines
        self.split = tokenizer_for(tokenizer, inner_cuts)

    def cut(self, text: str) -> Cut:
        words, starts, stops = self.split(text)
        gaps, firsts = gaps_of(text, starts, stops)
        bounds = [*firsts, len(words)] if self.lines == "sentences" else [0, len(words)]
        return Cut(Passage(words, gaps, bounds, []), starts, stops)

    def tagged(self, pairs: Iterable[Pair], aligner: Aligner) -> list[Passage]:
        passages = []
        for number, (text, spans) in enumerate(pairs):
            passage, starts, stops = self.cut(text)
            tags = aligner.tags(number, text, spans, starts, stops, passage.bounds)
            passages.append(passage._replace(tags=tags))
        return passages


class Finder:
    """A fitted tagger of tokens, with what turns texts into its input and its output into spans.

    The methods take texts with their known spans, which errors number from `first`.
    """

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

    def spans(self, pairs: list[Pair], first: int, threshold: float) -> list[list[Span]]:
        cuts, by_token = self._run(
            lambda X, allowed: self.model._spans(X, allowed, self.table, threshold), pairs, first
        )
        found, results = [], iter(by_token)
        for (passage, starts, stops), (_, known) in zip(cuts, pairs, strict=True):
            spans = [
                Span(starts[at + a], stops[at + b - 1], label, probability)
                for at in passage.bounds[:-1]
                for a, b, label, probability in next(results)
            ]
            if known:  # which come first, and so win even where the tokens or tags cannot hold them
                given = [Span(*span, 1.0) for span in known if span[2] is not None]
                spans = without_overlaps(given + spans)
            found.append(spans)
        return found

    def log_confidences(self, pairs: list[Pair], first: int) -> list[float]:
        cuts, best = self._run(
            lambda X, allowed: self.model.predict_nbest(X, 1, allowed=allowed), pairs, first
        )
        results = iter(best)
        return [sum(next(results)[0].score for _ in cut.passage.bounds[1:]) for cut in cuts]

    def _run(
        self, task: Callable[[Any, Any], list[Any]], pairs: list[Pair], first: int
    ) -> tuple[list[Cut], list[Any]]:
        """Cut the texts, and call task(X, allowed) on all their sequences."""
        cuts, X, allowed = [], [], list[Any]()
        for text, known in pairs:
            cuts.append(cut := self.reader.cut(text))
            X += (own := cut.passage.sequences(self._template))
            is_held = known or (
                self.reader.lines == "fields" and cut.passage.gaps.count("line") > 1
            )
            allowed += (
                cut.passage.cut(self._allowed(cut, known)) if is_held and own else [None] * len(own)
            )
        try:
            return cuts, task(X, allowed if any(allowed) else None)
        except BadPlace as error:
            ends = list(itertools.accumulate(len(cut.passage.bounds) - 1 for cut in cuts))
            number = bisect.bisect_right(ends, error.args[0])
            raise BadText(first + number, pairs[number][0], error.args[2]) from None

    def _allowed(self, cut: Cut, known: list[Marked]) -> list[Any]:
        """List the tags that each word may have, given line breaks and the known spans."""
        passage, starts, stops = cut
        is_barred = self.reader.lines == "fields"
        allowed: list[Any] = [
            self._openers if is_barred and gap == "line" else None for gap in passage.gaps
        ]
        runs, done = [], 0
        for start, stop, label in known:
            low, high = (
                max(bisect.bisect_right(stops, start), done),
                bisect.bisect_left(starts, stop),
            )
            if label is not None and low < high:
                runs.append((low, high, str(label)))
                done = high
        tags = tags_of(runs, len(starts), str(self.model.constraints), passage.bounds)
        for low, high, _ in runs:
            line = bisect.bisect_right(passage.bounds, low)
            if high <= passage.bounds[line] and set(tags[low:high]).issubset(self._tags):
                allowed[low:high] = tags[low:high]
                self._part_from(
                    allowed, low - 1, self.table.continues[:, self._tags.index(tags[low])]
                )
                self._part_from(
                    allowed, high, self.table.continues[self._tags.index(tags[high - 1])]
                )
            elif "O" in self._tags:  # the model cannot spell it, but must find nothing else there
                allowed[low:high] = ["O"] * (high - low)
        return allowed

    def _part_from(self, allowed: list[Any], j: int, would_join: Any) -> None:
        """Keep word j, if it is free, from the tags that would join it to a known span."""
        if 0 <= j < len(allowed) and allowed[j] is None and not would_join.all():
            allowed[j] = frozenset(itertools.compress(self._tags, ~would_join))
