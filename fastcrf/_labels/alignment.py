"""Convert spans of characters to the tags of tokens."""

import bisect
import itertools
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from fastcrf._core.arrays import unwrapped
from fastcrf._core.errors import warn
from fastcrf._labels.schemes import tags_of
from fastcrf._labels.scores import Report, report_of
from fastcrf._labels.spans import Span

Marked = tuple[int, int, Any]  # start, stop, label


class BadText(ValueError):
    """Bad input in one text, or in its spans."""

    def __init__(self, number: int, text: str | None, cause: str) -> None:
        super().__init__(number, text and text[:40], cause)

    def __str__(self) -> str:
        number, text, cause = self.args
        return f"text {number}{'' if text is None else f', {text!r}'}: {cause}"


def _is_integer(value: Any) -> bool:
    return not isinstance(value, bool) and isinstance(value, int | numbers.Integral)


def checked_span(text: str, span: Any) -> Marked:
    """Check one span of a text, and return it as (start, stop, label)."""
    fields = span[:3] if isinstance(span, Span) else unwrapped(span)
    if isinstance(fields, str | Mapping) or not hasattr(fields, "__len__") or len(fields) != 3:
        raise ValueError(f"a span is (start, stop, label), not {span!r:.60}")
    start, stop, label = fields
    if not (_is_integer(start) and _is_integer(stop)):
        raise ValueError(f"the offsets of {span!r:.60} must be integers")
    if not (_is_integer(label) or (isinstance(label, str) and label)):
        raise ValueError(f"the label of {span!r:.60} must be an integer, or a string with text")
    if not 0 <= start < stop <= len(text):
        cause = "is empty or reversed" if 0 <= stop <= start else "is out of range"
        raise ValueError(f"the span {span!r:.60} {cause}; the text has {len(text)} characters")
    return int(start), int(stop), str.__str__(label) if isinstance(label, str) else int(label)


def checked_spans(number: int, text: str, spans: Any) -> list[Marked]:
    """Check and sort a text's spans, trim their white space, and drop exact repeats."""
    if isinstance(spans, str | Mapping) or not isinstance(spans := unwrapped(spans), Iterable):
        raise BadText(number, text, f"its spans must be a list, not {spans!r:.40}")
    try:
        distinct = {checked_span(text, span) for span in spans}
    except ValueError as error:
        raise BadText(number, text, str(error)) from None
    ordered = sorted(distinct, key=lambda span: (*span[:2], str(span)))
    for first, second in itertools.pairwise(ordered):
        if second[0] < first[1]:
            raise BadText(number, text, f"the spans {first} and {second} overlap")
    return [_trimmed(text, *span) for span in ordered]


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
        self, number: int, text: str, spans: list[Marked], starts: list[int], stops: list[int]
    ) -> list[str]:
        """Tag the tokens of one text. If two spans reach into one token, the first gets it."""
        runs, done = [], 0
        for start, stop, label in spans:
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
        return tags_of(runs, len(starts), self._scheme)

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


def exact_matches(
    examples: Iterable[tuple[str, list[Marked]]], found: Iterable[list[Span]]
) -> Report:
    """Score predicted spans against each text's true ones, ignoring white space at their ends."""
    right, predicted, true = Counter[Any](), Counter[Any](), Counter[Any]()
    for (text, gold), spans in zip(examples, found, strict=True):
        guesses = {_trimmed(text, *span[:3]) for span in spans}
        right.update(label for _, _, label in guesses.intersection(gold))
        predicted.update(label for _, _, label in guesses)
        true.update(label for _, _, label in gold)
    return report_of(
        {kind: (right[kind], predicted[kind], true[kind]) for kind in predicted | true}
    )
