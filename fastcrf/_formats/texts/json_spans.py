"""JSON Lines of texts with spans, as doccano, Prodigy, spaCy and Label Studio spell them."""

from collections.abc import Iterator
from typing import Any

from fastcrf._formats.jsonl import TOKEN_KEYS, first_of, lacks, read_objects
from fastcrf._formats.lines import BadLine, Lines
from fastcrf._formats.streams import Source
from fastcrf._formats.texts.document import Document
from fastcrf._formats.texts.offsets import Written, in_code_points, longest_reading
from fastcrf._labels.alignment import Marked, checked_span

_TEXT_KEYS = ("text", "data")
_SPAN_KEYS = ("spans", "entities", "label", "labels", "ents")
_FIELD_KEYS = (
    ("start", "start_offset", "begin"),
    ("end", "end_offset", "stop"),
    ("label", "labels", "type"),
)
_OTHER_KEYS = (*TOKEN_KEYS, "sents", "sentences", "meta", "metadata")  # whose offsets mark no spans
_DEEPEST = 5  # Label Studio's spans lie so far down


def has_text(fields: dict[str, Any]) -> bool:
    """Whether it is a text with spans, and not tokens with tags, which may have a text too."""
    tokens = fields.get(first_of(fields, TOKEN_KEYS) or "")
    has_tokens = isinstance(tokens, list) and all(isinstance(token, str) for token in tokens)
    has_spans = "spans" in fields or "entities" in fields
    has_tags = not fields.keys().isdisjoint(("ner_tags", "tags", "labels"))
    is_tagged = has_tokens and (has_tags or not has_spans)
    return first_of(fields, _TEXT_KEYS) is not None and not is_tagged


def read_documents(
    source: Source, lines: Lines, needs_spans: bool, offsets: str | None
) -> Iterator[Document]:
    """An object may lack the key for spans, as long as some other has it."""
    return in_code_points(_as_written(source, lines, needs_spans), offsets)


def _as_written(source: Source, lines: Lines, needs_spans: bool) -> Iterator[Written]:
    has_spans, unmarked = not needs_spans, None
    for number, fields in read_objects(source, lines):
        if needs_spans and fields.get("answer") in ("reject", "ignore"):  # Prodigy's verdict
            continue
        try:
            text = _text(fields)
            entries = _entries(fields) if needs_spans else []
            limit = longest_reading(text) if entries else text
            spans = [_span(limit, entry) for entry in entries]
        except ValueError as error:
            raise BadLine(source, number, str(error)) from None
        has_spans = has_spans or first_of(fields, _SPAN_KEYS) is not None
        unmarked = unmarked or BadLine(source, number, lacks(fields, _SPAN_KEYS))
        are_objects = bool(entries) and dict in map(type, entries)
        is_predicted = are_objects and all("probability" in entry for entry in entries)
        document = Document(text, spans, source, number, fields.get("id"), is_predicted)
        yield document, list(map(_quoted, entries)) if are_objects else None, limit is not text
    if unmarked is not None and not has_spans:
        raise unmarked


def _text(fields: dict[str, Any]) -> str:
    if (key := first_of(fields, _TEXT_KEYS)) is None:
        remedy = "; io.read_jsonl reads tokens with tags" if first_of(fields, TOKEN_KEYS) else ""
        raise ValueError(lacks(fields, _TEXT_KEYS[:1]) + remedy)
    if not isinstance(fields[key], str):
        raise ValueError(f"{key!r} must be a string, not {fields[key]!r:.60}")
    return fields[key]


def _entries(fields: dict[str, Any]) -> list[Any]:
    """Find an object's list of spans. It has none only if nothing in it looks like one."""
    keys = [key for key in _SPAN_KEYS if key in fields]
    if len(keys) > 1:  # some may be empty, or hold the class of the whole text
        marked = [key for key in keys if _holds_spans(fields[key])]
        if len({str(fields[key]) for key in marked}) > 1:
            raise ValueError(f"it has spans under both {marked[0]!r} and {marked[1]!r}; keep one")
        keys = marked or [key for key in keys if fields[key] is not None] or keys
    entries = fields[keys[0]] if keys else []
    if entries is None:
        cause = f"{keys[0]!r} is null; write [] if the text has no spans"
        raise ValueError(f"{cause}, or remove the line if nobody has annotated it")
    if not isinstance(entries, list):
        raise ValueError(f"{keys[0]!r} must be a list of spans, not {entries!r:.60}")
    if not entries:
        for key, value in fields.items():
            if value and key not in _OTHER_KEYS and _holds_spans(value):
                raise ValueError(f"{key!r:.40} seems to hold spans; put them in a list 'spans'")
    return entries


def _holds_spans(value: Any, depth: int = 0) -> bool:
    """Tell whether anything in a value has two offsets, as a span has."""
    if type(value) not in (dict, list) or depth > _DEEPEST:
        return False
    if isinstance(value, dict):
        if all(first_of(value, keys) for keys in _FIELD_KEYS[:2]):
            return depth > 0 or first_of(value, _FIELD_KEYS[2]) is not None
        value = list(value.values())
    elif 3 <= len(value) <= 4 and depth:
        n_numbers = sum(type(x) in (int, float) or (type(x) is str and x.isdigit()) for x in value)
        if n_numbers >= 2 and (len(value) == 3 or n_numbers < 4):  # four numbers are a box
            return True
    return any(_holds_spans(part, depth + 1) for part in value)


def _span(text: str, span: Any) -> Marked:
    if not isinstance(span, dict):
        return checked_span(text, span)
    values = []
    for keys in _FIELD_KEYS:
        if (key := first_of(span, keys)) is None:
            raise ValueError(f"as for the span {span!r:.60}, {lacks(span, keys)}")
        is_wrapped = key == "labels" and isinstance(span[key], list) and len(span[key]) == 1
        values.append(span[key][0] if is_wrapped else span[key])
    return checked_span(text, tuple(values))


def _quoted(span: Any) -> str | None:
    quoted = span.get("text") if isinstance(span, dict) else None
    return quoted if isinstance(quoted, str) else None
