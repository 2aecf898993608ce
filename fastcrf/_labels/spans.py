"""Spans, each with its exact probability."""

import numbers
from typing import Any, Literal, NamedTuple

import numpy as np

from fastcrf._core.types import Bools, Ints
from fastcrf._labels.schemes import Scheme

_LEAST_THRESHOLD = 1e-12  # every stretch of a text is a span with some probability

Threshold = float | Literal["best"]


class Span(NamedTuple):
    """A run of positions with one meaning, such as a name.

    Attributes
    ----------
    start, stop : int
        The span is ``tokens[start:stop]`` or, from a `SpanTagger`, ``text[start:stop]``.
    label
        Its kind: "PER" for B-PER and I-PER.
    probability : float
        The total probability of the labellings in which these positions are a span of this kind.
    """

    start: int
    stop: int
    label: Any
    probability: float


class SpanTable(NamedTuple):
    """A scheme, as the engine's `SpanFinder` takes it."""

    kinds: Ints  # of each label; -1 outside
    members: Ints  # a row for each kind: its labels, and then -1
    continues: Bools
    names: list[Any]

    @staticmethod
    def of(scheme: Scheme) -> "SpanTable":
        is_member = scheme.kinds == np.arange(len(scheme.names))[:, None]
        most = is_member.sum(axis=1).max(initial=0)
        members = np.argsort(~is_member, axis=1, kind="stable")[:, :most]
        members[~np.take_along_axis(is_member, members, axis=1)] = -1
        every = np.arange(len(scheme.kinds))
        continues = scheme.continues(every[:, None], every)
        kinds = scheme.kinds.astype(np.int32)
        return SpanTable(kinds, np.ascontiguousarray(members, np.int32), continues, scheme.names)


def check_threshold(threshold: object) -> float:
    """Check a threshold. None and "best" become 0, which asks for the best labelling."""
    if threshold is None or (isinstance(threshold, str) and threshold == "best"):
        return 0.0
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if not (is_number and 0 <= threshold <= 1):  # type: ignore[operator]
        raise ValueError(f'threshold must be "best" or a number from 0 to 1, not {threshold!r:.40}')
    return max(float(threshold), _LEAST_THRESHOLD)  # type: ignore[arg-type]


def without_overlaps(spans: list[Span]) -> list[Span]:
    """Keep each span that overlaps no likelier kept one, and sort those by position."""
    if len(spans) < 2:
        return spans
    kept, taken = [], bytearray(max(span.stop for span in spans))
    for span in sorted(spans, key=lambda span: -span.probability):
        if taken.find(1, span.start, span.stop) < 0:
            taken[span.start : span.stop] = b"\1" * (span.stop - span.start)
            kept.append(span)
    return sorted(kept, key=lambda span: span.start)
