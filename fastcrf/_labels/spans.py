"""Spans, each with its exact probability."""

import itertools
import numbers
from typing import Any, NamedTuple

import numpy as np

from fastcrf._chain.chain import Chain
from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._labels.schemes import Scheme

_LEAST_THRESHOLD = 1e-12  # every stretch of a text is a span with some probability


class Span(NamedTuple):
    """A run of positions with one meaning, such as a name.

    Attributes
    ----------
    start, stop : int
        It is ``tokens[start:stop]`` or, from a `SpanTagger`, ``text[start:stop]``.
    label
        Its kind: "PER" for B-PER and I-PER.
    probability : float
        That of all labellings in which just these positions are a span of this kind.
    """

    start: int
    stop: int
    label: Any
    probability: float


class SpanTable(NamedTuple):
    """A scheme, as the engine's `SpanFinder` takes it."""

    kinds: Ints
    members: Ints
    continues: Bools
    names: list[Any]

    @staticmethod
    def of(scheme: Scheme) -> "SpanTable":
        members, every = _members(scheme), np.arange(len(scheme.kinds))
        members[scheme.kinds[members] != np.arange(len(members))[:, None]] = -1
        continues = scheme.continues(every[:, None], every)
        kinds = scheme.kinds.astype(np.int32)
        return SpanTable(kinds, np.ascontiguousarray(members, np.int32), continues, scheme.names)


def _members(scheme: Scheme) -> Ints:
    """A row for each kind, which begins with its labels."""
    is_member = scheme.kinds == np.arange(len(scheme.names))[:, None]
    return np.argsort(~is_member, axis=1, kind="stable")[:, : is_member.sum(axis=1).max(initial=0)]


def check_threshold(threshold: object) -> float:
    """None becomes 0, which the engine takes for the best labelling."""
    if threshold is None:
        return 0.0
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if not (is_number and 0 <= threshold <= 1):  # type: ignore[operator]
        raise ValueError(f"threshold must be None or a number from 0 to 1, not {threshold!r:.40}")
    return max(float(threshold), _LEAST_THRESHOLD)  # type: ignore[arg-type]


def without_overlaps(spans: list[Span]) -> list[Span]:
    """Take them from the likeliest down, and return them in order."""
    if len(spans) < 2:
        return spans
    kept, taken = [], bytearray(max(span.stop for span in spans))
    for span in sorted(spans, key=lambda span: -span.probability):
        if taken.find(1, span.start, span.stop) < 0:
            taken[span.start : span.stop] = b"\1" * (span.stop - span.start)
            kept.append(span)
    return sorted(kept, key=lambda span: span.start)


def best_spans(potentials: Potentials, path: Ints, scheme: Scheme) -> list[list[Span]]:
    """The spans of a path under any potentials."""
    offsets = potentials.offsets
    starts, stops, kinds = scheme.spans(path, offsets)
    sequences = np.searchsorted(offsets, starts, "right") - 1
    logs = _log_masses(potentials, scheme, starts, stops, kinds, sequences)
    spans = map(
        Span,
        (starts - offsets[sequences]).tolist(),
        (stops - offsets[sequences]).tolist(),
        map(scheme.names.__getitem__, kinds.tolist()),
        np.exp(np.minimum(logs - potentials.log_partition()[sequences], 0)).tolist(),
    )
    counts = np.bincount(sequences, minlength=len(offsets) - 1).tolist()
    return [list(itertools.islice(spans, count)) for count in counts]


def _log_masses(
    potentials: Potentials, scheme: Scheme, starts: Ints, stops: Ints, kinds: Ints, sequences: Ints
) -> Floats:
    """Each span is a small chain over the labels of its kind, in which every step continues it.

    Its first row takes α through the steps that open it, and its last takes β through those that
    close it.
    """
    if not len(starts):
        return np.zeros(0)
    members, every = _members(scheme), np.arange(len(scheme.kinds))
    bounds = offsets_of(stops - starts)
    span_of = np.repeat(np.arange(len(starts)), stops - starts)
    rows = np.arange(bounds[-1]) + (starts - bounds[:-1])[span_of]
    own = members[kinds]  # the labels of each span's kind
    # From a row to the edge into it.
    shift = potentials.edges[sequences] - potentials.offsets[sequences] - 1

    def steps(spans: Ints, into: Ints, a: Any, b: Any, continuing: bool) -> Floats:
        """T(a, b) into these rows, for the pairs that continue a span, or that do not."""
        edge = (into + shift[spans])[:, None, None]
        tables = potentials.tables
        table = tables[a, b] if tables.ndim == 2 else tables[edge, a, b]
        return np.where(scheme.continues(a, b) == continuing, table, -np.inf)

    scores = potentials.scores[rows[:, None], own[span_of]]
    scores[scheme.kinds[own[span_of]] != kinds[span_of, None]] = -np.inf

    opening, closing = potentials.start[own], potentials.end[own]
    (s,) = np.nonzero(starts > potentials.offsets[sequences])
    before = potentials.messages(forward=True)[0][starts[s] - 1, :, None]
    into = steps(s, starts[s], every[:, None], own[s, None], continuing=False)
    opening[s] = _log_sum(before + into, 1)
    (s,) = np.nonzero(stops < potentials.offsets[sequences + 1])
    after = (potentials.messages(forward=False)[0] + potentials.scores)[stops[s], None]
    closing[s] = _log_sum(after + steps(s, stops[s], own[s, :, None], every, continuing=False), 2)
    scores[bounds[:-1]] += opening
    scores[bounds[1:] - 1] += closing

    (inner,) = np.nonzero(rows > starts[span_of])
    s = span_of[inner]
    tables = steps(s, rows[inner], own[s, :, None], own[s, None], continuing=True)
    return Chain(scores, tables, lengths=stops - starts, n_jobs=1).log_partition()


def _log_sum(logs: Floats, axis: int) -> Floats:
    top = np.maximum(logs.max(axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)
