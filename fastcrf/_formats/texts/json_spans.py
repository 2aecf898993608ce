"""JSON Lines of texts with spans, as doccano, Prodigy, spaCy and Label Studio spell them."""

from collections.abc import Iterator
from typing import Any

from fastcrf._formats.jsonl import TOKEN_KEYS, first_of, lacks, read_objects
from fastcrf._formats.lines import BadLine, Lines
from fastcrf._formats.streams import Source
from fastcrf._formats.texts.document import Document
from fastcrf._labels.alignment import Marked, checked_span

_TEXT_KEYS = ("text", "data")
_SPAN_KEYS = ("spans", "entities", "label", "labels", "ents")
_FIELD_KEYS = (
    ("start", "start_offset", "begin"),
    ("end", "end_offset", "stop"),
    ("label", "labels", "type"),
)


def has_text(fields: dict[str, Any]) -> bool:
    """Whether it is a text with spans, and not tokens with tags, which may have a text too."""
    tokens = fields.get(first_of(fields, TOKEN_KEYS) or "")
    has_tokens = isinstance(tokens, list) and all(isinstance(token, str) for token in tokens)
    has_spans = "spans" in fields or "entities" in fields
    has_tags = not fields.keys().isdisjoint(("ner_tags", "tags", "labels"))
    is_tagged = has_tokens and (has_tags or not has_spans)
    return first_of(fields, _TEXT_KEYS) is not None and not is_tagged


def read_documents(source: Source, lines: Lines, needs_spans: bool) -> Iterator[Document]:
    """An object may lack the key for spans, as long as some other has it."""
    has_spans, unmarked = not needs_spans, None
    for number, fields in read_objects(source, lines):
        if needs_spans and fields.get("answer") in ("reject", "ignore"):  # Prodigy's verdict
            continue
        try:
            text = _text(fields)
            spans = _spans(text, fields) if needs_spans else []
        except ValueError as error:
            raise BadLine(source, number, str(error)) from None
        has_spans = has_spans or first_of(fields, _SPAN_KEYS) is not None
        unmarked = unmarked or BadLine(source, number, lacks(fields, _SPAN_KEYS))
        yield Document(text, spans, source, number, fields.get("id"))
    if unmarked is not None and not has_spans:
        raise unmarked


def _text(fields: dict[str, Any]) -> str:
    if (key := first_of(fields, _TEXT_KEYS)) is None:
        remedy = "; io.read_jsonl reads tokens with tags" if first_of(fields, TOKEN_KEYS) else ""
        raise ValueError(lacks(fields, _TEXT_KEYS[:1]) + remedy)
    if not isinstance(fields[key], str):
        raise ValueError(f"{key!r} must be a string, not {fields[key]!r:.60}")
    return fields[key]


def _spans(text: str, fields: dict[str, Any]) -> list[Marked]:
    if (key := first_of(fields, _SPAN_KEYS)) is None or fields[key] is None:
        return []
    if not isinstance(fields[key], list):
        raise ValueError(f"{key!r} must be a list of spans, not {fields[key]!r:.60}")
    return [_span(text, span) for span in fields[key]]


def _span(text: str, span: Any) -> Marked:
    if not isinstance(span, dict):
        return checked_span(text, span)
    values = []
    for keys in _FIELD_KEYS:
        if (key := first_of(span, keys)) is None:
            raise ValueError(f"as for the span {span!r:.60}, {lacks(span, keys)}")
        is_wrapped = key == "labels" and isinstance(span[key], list) and len(span[key]) == 1
        values.append(span[key][0] if is_wrapped else span[key])
    start, stop, label = checked_span(text, tuple(values))
    quoted = span.get("text")
    if isinstance(quoted, str) and quoted.split() != text[start:stop].split():
        raise ValueError(
            f"the span from {start} to {stop} is {text[start:stop]!r:.40}, not {quoted!r:.40}; "
            "offsets must count code points, not bytes or UTF-16 units"
        )
    return start, stop, label
