"""List a tagger's mistakes, each in its context."""

import bisect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fastcrf._labels.alignment import Marked

_CONTEXT = 30  # characters on each side


class Mistake(NamedTuple):
    """A span that is missed, false or wrongly labelled, with None for the label that it lacks."""

    confidence: float  # of the tagger, in what it did instead
    place: str
    true: Any
    predicted: Any
    before: str
    text: str
    after: str

    def __str__(self) -> str:
        what = f"{self.true} as {self.predicted}"
        if None in (self.true, self.predicted):
            what = f"false {self.predicted}" if self.true is None else f"missed {self.true}"
        context = " ".join(f"{self.before}[{self.text}]{self.after}".split())
        return f"{self.confidence:.3f}  {what}  {context}  ({self.place})"


def mistakes_in(
    text: str,
    place: str,
    true: list[Marked],
    predicted: list[Marked],
    confidence: Callable[[int, int], float],
) -> Iterator[Mistake]:
    """Compare the spans of one text. `confidence` takes the offsets of a mistake."""
    wanted, found = ({span[:2]: span[2] for span in own} for own in (true, predicted))
    for start, stop in sorted(wanted.keys() | found.keys()):
        labels = wanted.get((start, stop)), found.get((start, stop))
        if labels[0] != labels[1]:
            before, after = text[max(start - _CONTEXT, 0) : start], text[stop : stop + _CONTEXT]
            yield Mistake(confidence(start, stop), place, *labels, before, text[start:stop], after)


def span_confidence(found: list[Any], candidates: list[Any]) -> Callable[[int, int], float]:
    """Rate a found span by its probability, and a missed one by 1 less the likeliest over it."""
    probabilities = {span[:2]: span[3] for span in found}
    starts, stops = ([span[i] for span in candidates] for i in (0, 1))

    def confidence(start: int, stop: int) -> float:
        over = candidates[bisect.bisect_right(stops, start) : bisect.bisect_left(starts, stop)]
        return probabilities.get((start, stop), 1 - max((span[3] for span in over), default=0))

    return confidence
