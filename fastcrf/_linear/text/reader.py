"""How a `SpanTagger` reads its input: checked texts and spans, cut into sequences of words."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fastcrf._core.arrays import is_ordered, unwrapped
from fastcrf._features.documents import gaps_of
from fastcrf._features.tokenizers import inner_cuts_at, tokenizer_for
from fastcrf._labels.alignment import Aligner, BadText, Marked, Overlaps, checked_spans
from fastcrf._linear.text.passages import Passage

Pair = tuple[str, list[Marked]]  # a text and its spans

LINE_RULES = ("sentences", "fields", "spaces")

_SENTENCE_END = re.compile(r"[.!?…。！？؟।][\s\"'”’»)\]]*$")
_LAST_CHARACTERS = 8  # of a line, which hold any such end


def checked_texts(texts: Any) -> Iterator[str]:
    if type(texts) is not list and not is_ordered(texts):
        raise ValueError(
            f"texts must be a list of strings, not {texts!r:.40}; for one, pass [text]"
        )
    for number, text in enumerate(unwrapped(texts)):
        if not isinstance(text, str):
            raise BadText(number, None, f"it must be a str, not {text!r:.40}")
        yield str.__str__(text)


def checked_pairs(
    texts: Any, spans: Any, overlaps: Overlaps, name: str = "spans"
) -> Iterator[Pair]:
    if not is_ordered(spans):
        raise ValueError(f"{name} must hold a list for each text, not {spans!r:.40}")
    missing: Any = object()
    pairs = itertools.zip_longest(checked_texts(texts), unwrapped(spans), fillvalue=missing)
    for number, (text, own) in enumerate(pairs):
        if text is missing or own is missing:
            shorter = "texts" if text is missing else name
            raise ValueError(f"texts and {name} differ in length: {shorter} has only {number}")
        yield text, checked_spans(number, text, own, overlaps)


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

    @staticmethod
    def learned(tokenizer: Any, pairs: list[Pair], scheme: str) -> Reader:
        """Learn from the spans where words are cut, and what a line break means."""
        edges = (
            (text, [i for span in own if span[2] is not None for i in span[:2]])
            for text, own in pairs
        )
        inner_cuts = inner_cuts_at(edges) if tokenizer == "words" else []
        return Reader(tokenizer, inner_cuts, line_rule(pairs, scheme))

    def extended(self, pairs: list[Pair], scheme: str) -> Reader:
        """Copy the reader, with only the changes that more spans need."""
        new = Reader.learned(self.tokenizer, pairs, scheme)
        lines = "spaces" if new.lines == "spaces" else self.lines
        return Reader(self.tokenizer, sorted({*new.inner_cuts, *self.inner_cuts}), lines)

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
