"""Convert spans of characters to the tags of tokens."""

from __future__ import annotations

import bisect
import itertools
import numbers
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from fastcrf._core.arrays import unwrapped
from fastcrf._core.errors import warn
from fastcrf._labels.schemes import tags_of
from fastcrf._labels.scores import Report, report_of
from fastcrf._labels.spans import Span, without_overlaps

Marked = tuple[int, int, Any]  # start, stop, label

OVERLAP_RULES = ("error", "longest", "shortest")


class BadText(ValueError):
    """Bad input in one text, or in its spans."""

    def __init__(self, number: int, text: str | None, cause: str) -> None:
        super().__init__(number, text and text[:40], cause)

    def __str__(self) -> str:
        number, text, cause = self.args
        return f"text {number}{'' if text is None else f', {text!r}'}: {cause}"


def _is_integer(value: Any) -> bool:
    return not isinstance(value, bool) and isinstance(value, int | numbers.Integral)


def fields_of(span: Any) -> Marked:
    """Check a tuple, a `Span` or a dict, and return it as (start, stop, label)."""
    fields: Any
    if isinstance(span, Mapping):  # such as a struct, which has None for an absent key
        stop = span.get("end") if span.get("stop") is None else span["stop"]
        fields = (span.get("start"), stop, span["label"]) if "label" in span else ()
    else:
        fields = span[:3] if isinstance(span, Span) else unwrapped(span)
    if isinstance(fields, str) or not hasattr(fields, "__len__") or len(fields) != 3:
        raise ValueError(
            f"a span is (start, stop, label), or a dict with those keys, not {span!r:.60}"
        )
    start, stop, label = fields
    if not (_is_integer(start) and _is_integer(stop)):
        raise ValueError(f"the offsets of {span!r:.60} must be integers")
    if isinstance(label, str) and label:
        return int(start), int(stop), str.__str__(label)
    if label is not None and not _is_integer(label):
        raise ValueError(f"the label of {span!r:.60} must be an integer, or a string with text")
    return int(start), int(stop), None if label is None else int(label)


def checked_span(text: str, span: Any, may_be_unknown: bool = False) -> Marked:
    """Check one span of a text, and return it as (start, stop, label)."""
    start, stop, label = fields = fields_of(span)
    if label is None and not may_be_unknown:
        raise ValueError(f"the label of {span!r:.60} must be an integer, or a string with text")
    if not 0 <= start < stop <= len(text):
        cause = "is empty or reversed" if 0 <= stop <= start else "is out of range"
        raise ValueError(f"the span {span!r:.60} {cause}; the text has {len(text)} characters")
    return fields


def checked_spans(
    number: int, text: str, spans: Any, overlaps: Overlaps | None = None
) -> list[Marked]:
    """Check and sort a text's spans, trim their white space, and drop exact repeats.

    A caller that has a rule for `overlaps` also takes the label None. Such a span marks a stretch
    as not annotated, apart from any other spans in it.
    """
    if isinstance(spans, str | Mapping) or not isinstance(spans := unwrapped(spans), Iterable):
        raise BadText(number, text, f"its spans must be a list, not {spans!r:.40}")
    try:
        distinct = {_trimmed(text, *checked_span(text, own, bool(overlaps))) for own in spans}
    except ValueError as error:
        raise BadText(number, text, str(error)) from None
    ordered = sorted(distinct, key=lambda span: (*span[:2], str(span)))
    labelled = [span for span in ordered if span[2] is not None]
    for first, second in itertools.pairwise(labelled):
        if second[0] >= first[1]:
            continue
        if overlaps and overlaps.rule != "error":
            dropped = overlaps.losers(labelled)
            return [span for span in ordered if span not in dropped]
        remedy = '; to learn one of them, set overlaps or --overlaps to "longest" or "shortest"'
        cause = f"the spans {first} and {second} overlap{remedy if overlaps else ''}"
        raise BadText(number, text, cause)
    return ordered


class Overlaps:
    """A rule for which of two overlapping spans stays, with a count of those that it dropped."""

    def __init__(self, rule: object) -> None:
        if not isinstance(rule, str) or rule not in OVERLAP_RULES:
            raise ValueError(f"overlaps must be one of {OVERLAP_RULES}, not {rule!r:.40}")
        self.rule, self._n_dropped = rule, 0

    def losers(self, spans: list[Marked]) -> set[Marked]:
        """Choose the spans to drop. Of two as long, the earlier in the list stays."""
        sign = 1 if self.rule == "longest" else -1
        ranked = [Span(start, stop, label, sign * (stop - start)) for start, stop, label in spans]
        dropped = set(spans).difference(span[:3] for span in without_overlaps(ranked))
        self._n_dropped += len(dropped)
        return dropped

    def report(self) -> None:
        if self._n_dropped:
            warn(f"{self._n_dropped:,} span(s) were dropped, as overlaps is {self.rule!r}")


def _trimmed(text: str, start: int, stop: int, label: Any) -> Marked:
    if not (inner := text[start:stop].strip()):
        return start, stop, label
    start = text.index(inner, start)
    return start, start + len(inner), label


class Aligner:
    """A converter from spans to tags, which records the spans that do not fit the tokens."""

    def __init__(self, scheme: str) -> None:
        self._scheme = scheme
        self.labels: dict[str, Any] = {}  # by the name that they have in tags
        self._first_lost: BadText | None = None
        self._n_moved = 0
        self._first_moved = ""

    def tags(
        self,
        number: int,
        text: str,
        spans: list[Marked],
        starts: list[int],
        stops: list[int],
        bounds: Collection[int] = (),
    ) -> list[Any]:
        """Tag the tokens of one text. If two spans reach into one token, the first gets it.

        A token that only spans labelled None reach into gets None. `bounds` is as for `tags_of`.
        """
        runs, unknown, done = [], [], 0
        for start, stop, label in spans:
            if label is None:
                unknown.append(
                    range(bisect.bisect_right(stops, start), bisect.bisect_left(starts, stop))
                )
                continue
            if self.labels.setdefault(str(label), label) != label:
                raise BadText(number, text, f"the label {label} is both a string and an integer")
            reached = bisect.bisect_right(stops, start)
            first, end = max(reached, done), bisect.bisect_left(starts, stop)
            given = text[start:stop]
            if first >= end:
                cause = "holds no token; remove it, or choose another tokenizer"
                if reached < end:
                    cause = (
                        f"shares the token {text[starts[reached] : stops[reached]]!r:.40} with the "
                        'span before it; choose a tokenizer that parts them, such as "characters"'
                    )
                cause = f"the span {(start, stop, label)}, {given!r:.40}, {cause}"
                self._first_lost = self._first_lost or BadText(number, text, cause)
                continue
            if (starts[first], stops[end - 1]) != (start, stop):
                self._n_moved += 1
                moved = text[starts[first] : stops[end - 1]]
                example = f"in text {number}, {given!r:.40} became {moved!r:.60}"
                self._first_moved = self._first_moved or example
            runs.append((first, end, str(label)))
            done = end
        tags: list[Any] = tags_of(runs, len(starts), self._scheme, bounds)
        for j in itertools.chain.from_iterable(unknown):
            tags[j] = None if tags[j] == "O" else tags[j]
        return tags

    def require_learnable(self) -> None:
        """Refuse spans that got no token, and warn of those whose ends were moved."""
        if self._first_lost is not None:
            raise self._first_lost
        if not self.labels:
            raise ValueError("there is no span to learn from")
        if self._n_moved:
            warn(
                f"{self._n_moved:,} span(s) were moved to the edges of tokens: "
                f"{self._first_moved}. Another tokenizer may fit them"
            )


def scored_spans(
    text: str, true: list[Marked], found: Iterable[Any]
) -> tuple[list[Marked], list[Marked]]:
    """List the true and the predicted spans that count, without white space at their ends.

    A prediction that reaches into a stretch labelled None counts only if it meets a true span.
    """
    known = [span for span in true if span[2] is not None]
    guesses = [_trimmed(text, *span[:3]) if text else span[:3] for span in found]
    if len(known) < len(true):
        is_unknown, is_known = _coverage(set(true).difference(known)), _coverage(known)
        guesses = [span for span in guesses if is_known(span) or not is_unknown(span)]
    return known, guesses


def _coverage(spans: Iterable[Marked]) -> Callable[[Marked], bool]:
    """Make a test of whether a span overlaps any of these."""
    ordered = sorted(span[:2] for span in spans)
    starts = [start for start, _ in ordered]
    reach = list(itertools.accumulate((stop for _, stop in ordered), max, initial=0))
    return lambda span: reach[bisect.bisect_left(starts, span[1])] > span[0]


def exact_matches(examples: Iterable[tuple[str, list[Marked]]], found: Iterable[Any]) -> Report:
    """Score predicted spans against each text's true ones. A text that is not at hand is ""."""
    right, predicted, true = Counter[Any](), Counter[Any](), Counter[Any]()
    for example, spans in zip(examples, found, strict=True):
        gold, guesses = map(set, scored_spans(*example, spans))
        right.update(label for _, _, label in guesses & gold)
        predicted.update(label for _, _, label in guesses)
        true.update(label for _, _, label in gold)
    return report_of(
        {kind: (right[kind], predicted[kind], true[kind]) for kind in predicted | true}
    )
