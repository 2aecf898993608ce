"""Tune and run a tagger of tokens on documents that come as sentences, as files of tokens do."""

from __future__ import annotations

from typing import Any

from fastcrf._core.errors import BadPlace
from fastcrf._labels.schemes import SCHEMES, spans_in, tags_of
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.passages import Passage, TaggedSequences, completed_template
from fastcrf._linear.text.tuning import Choice, fit_tuned

_SAMPLE = 2000  # sentences, from which the scheme is told
_FAULTS = 0.01  # the share of them that may break it


def scheme_of(y: list[list[Any]]) -> str | None:
    """Name the scheme that writes these labels' spans back as they are, if they have any."""
    sample = [own for own in y[:: 1 + len(y) // _SAMPLE] if None not in own]
    faults = {}
    for scheme in SCHEMES:
        try:
            spans_in([list({tag for own in y for tag in own})], scheme)
        except ValueError:
            continue
        if any(spans := spans_in(sample, scheme)):
            pairs = zip(spans, sample, strict=True)
            faults[scheme] = sum(tags_of(own, len(tags), scheme) != tags for own, tags in pairs)
    best = min(faults, key=faults.__getitem__, default=None)
    return best if best and faults[best] <= _FAULTS * len(sample) else None


def fit_sentences(
    model: SequenceTagger, passages: list[Passage], held_out: list[Passage], checkpoint: Any
) -> tuple[Choice, str | None]:
    """Fit a model with tuned penalties. Return the choice, and the scheme of its spans.

    An error gives the number of the passage, and the position in that.
    """
    template = completed_template(model, passages)
    examples = TaggedSequences.of(passages, template, min_count=model.min_count)
    others = TaggedSequences.of(held_out, template) if held_out else None
    scheme = scheme_of(examples.y + (others.y if others else []))
    try:
        return fit_tuned(model, examples, others, scheme, checkpoint=checkpoint), scheme
    except BadPlace as error:
        raise examples.located(error) from None


def likely_tags(model: Any, X: list[Any], scheme: str, threshold: Any) -> list[list[str]]:
    """Label sentences with the tags of the spans that reach a threshold."""
    found = model.predict_spans(X, scheme, threshold=threshold)
    return [
        tags_of([span[:3] for span in spans], len(x), scheme)
        for x, spans in zip(X, found, strict=True)
    ]
