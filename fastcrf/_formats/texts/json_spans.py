"""Records of texts with spans, as doccano, Prodigy, spaCy and Label Studio spell them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fastcrf._core.errors import warn
from fastcrf._formats.lines import Document, Input
from fastcrf._formats.options import Options
from fastcrf._formats.records import KEY_FLAG, SPANS, TAGS, TEXT, TOKENS, Fields, Part, Records
from fastcrf._formats.texts.exports import COUNTS_TOKENS, flattened
from fastcrf._formats.texts.offsets import in_code_points

# The keys of a span that is a list are its positions.
_OFFSETS_FLAG = "--offset-keys or offset_keys="
_START = Part(("start_char", "start", "start_offset", "begin", "0"), _OFFSETS_FLAG)
_STOP = _START.named("end_char", "end", "end_offset", "stop", "1")
_RARER_LABELS = ("tag_name", "tag", "taxonomy", "entity", "2")
_LABEL = Part(
    ("label", "labels", "type", "entity_type", "entity_group", *_RARER_LABELS),
    "--label-attribute or label_attribute=",
)
_OTHER_KEYS = (*TOKENS.keys, "sents", "sentences", "meta", "metadata")  # with offsets, but no spans
_DEEPEST = 5  # to which a record is searched for spans that would be lost
_WITHIN_A_WORD = re.compile(r"\w\w")
_REJECTED = ("reject", "ignore")  # Prodigy's verdicts, on a text or on a span


def has_text(fields: Fields, options: Options) -> bool:
    """Tell a text with spans from tokens with tags, which may have a text too."""
    if options.text_key is not None:
        return isinstance(fields.get(options.text_key, fields.get("data")), str | dict)
    tokens = fields.get(TOKENS.key_in(fields))
    has_words = isinstance(tokens, list) and all(isinstance(token, str) for token in tokens)
    if not (has_words or isinstance(fields.get(TEXT.key_in(fields), []), list)):
        return True
    if options.key is not None:
        return _holds_spans(fields.get(options.key))
    return bool(fields.keys() & {"spans", "entities", "paragraphs"}) and not TAGS.key_in(fields)


def read(file: Input, records: Records) -> Iterator[Document]:
    return in_code_points(_as_written(file, records), file.options.offsets)


def _as_written(file: Input, records: Records) -> Iterator[Document]:
    """Read the records, and at the end refuse a file that shows that the keys were misread."""
    options, n_left_out, has_key, doubt = file.options, 0, False, None
    n_spans, signs = 0, defaultdict[str, list[int]](list)  # the places where each sign showed
    words, marks = TEXT.named(options.text_key), SPANS.named(options.key)
    for number, record in records:
        if options.labelled and record.get("answer") in _REJECTED:
            continue
        try:
            if (fields := flattened(record, options)) is None:
                n_left_out += 1
                continue
            if not isinstance(text := words.of(fields), str):
                raise ValueError(f"{words.key_in(fields)!r} must be a string, not {text!r:.60}")
            entries = _entries(fields, marks.keys) if options.labelled else []
            spans = [span for entry in entries for span in _spans(entry, options)]
        except ValueError as error:
            raise file.error(number, str(error)) from None
        if marks.key_in(fields):
            has_key = True
        elif doubt is None:
            doubt = file.error(number, marks.absence(fields))
        n_spans += len(spans)
        for sign in filter(None, (_misreading(own, text, fields, options) for own in spans)):
            signs[sign].append(number)
        if entries:
            are_scored = all(isinstance(own, dict) and "probability" in own for own in entries)
            file.is_predicted = are_scored and (file.is_predicted or n_spans == len(spans))
        yield Document(text, spans, file.place(number), fields.get("id"))
    if options.labelled and doubt is not None and not has_key:
        raise doubt
    for sign, places in signs.items():
        if 2 * len(places) > n_spans:
            raise file.error(places[0], sign)
    if n_left_out and not has_key:
        remedy = f"to learn a model's spans, name 'predictions' with {KEY_FLAG}"
        raise ValueError(f"no task of {file.name} has an annotation; {remedy}")
    if n_left_out:  # they are no examples of a text without spans
        warn(f"{n_left_out:,} task(s) of {file.name} have no annotation, and were left out")


def _misreading(span: Any, text: str, fields: Fields, options: Options) -> str | None:
    """Say what is wrong with a file in which most spans are like this one, if anything is."""
    start, stop, label, _ = span
    if options.label_attribute is None and len(str(label)) == stop - start and str(label) in text:
        remedy = f"name the label's key, or its position from 0 in a list, with {_LABEL.flag}"
        return f"its labels only repeat the text of their spans; {remedy}"
    tokens = fields.get(TOKENS.key_in(fields))
    if options.offsets is not None or not isinstance(tokens, list) or stop > len(tokens):
        return None
    if " " in text and any(_WITHIN_A_WORD.match(text[i - 1 : i + 1]) for i in (start, stop)):
        return f"{COUNTS_TOKENS}, or if they count characters, pass --offsets or offsets="
    return None


def _entries(fields: Fields, keys: tuple[str, ...]) -> list[Any]:
    """Find a record's list of spans. It has none only if nothing in it looks like one."""
    found = [key for key in keys if key in fields]
    if len(found) > 1:  # some may be empty, or hold the class of the whole text
        marked = [key for key in found if _holds_spans(fields[key])]
        if len({str(fields[key]) for key in marked}) > 1:
            cause = f"it has spans under both {marked[0]!r} and {marked[1]!r}"
            raise ValueError(f"{cause}; name one with {KEY_FLAG}")
        found = marked or sorted(found, key=lambda key: not _has_objects(fields[key]))
        found = [key for key in found if fields[key] is not None] or found
    if (entries := fields[found[0]] if found else []) is None:
        cause = f"{found[0]!r} is null; write [] if the text has no spans"
        raise ValueError(f"{cause}, or remove the record if nobody has annotated it")
    if not isinstance(entries, list):
        raise ValueError(f"{found[0]!r} must be a list of spans, not {entries!r:.60}")
    for key, value in fields.items() if keys == SPANS.keys and not entries else ():
        if key not in _OTHER_KEYS and _holds_spans(value):
            raise ValueError(f"{key!r:.40} seems to hold spans; name it with {KEY_FLAG}")
    return entries


def _has_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(own, dict) for own in value)


def _holds_spans(value: Any, depth: int = 0) -> bool:
    """Tell whether anything in a value has two offsets, as a span has."""
    if type(value) not in (dict, list) or depth > _DEEPEST:
        return False
    if isinstance(value, dict):
        if "span" in value or (_START.key_in(value) not in ("", "0") and _STOP.key_in(value)):
            return depth > 0 or bool(_LABEL.key_in(value))
        value = list(value.values())
    elif 3 <= len(value) <= 4 and depth:
        n_numbers = sum(type(x) in (int, float) or (type(x) is str and x.isdigit()) for x in value)
        if n_numbers >= 2 and (len(value) == 3 or n_numbers < 4):  # four numbers are a box
            return True
    return any(_holds_spans(part, depth + 1) for part in value)


def _spans(entry: Any, options: Options) -> list[tuple[int, int, Any, Any]]:
    """Read an entry as a span for each of its labels: start, stop, label and any quoted text."""
    if isinstance(entry, list) and len(entry) in (3, 4):
        fields = {str(i): value for i, value in enumerate(entry)}
    elif isinstance(entry, dict):
        fields = {key: value for key, value in entry.items() if value is not None}
    else:
        raise ValueError(f"a span is [start, stop, label] or an object, not {entry!r:.60}")
    if fields.get("answer") in _REJECTED:
        return []
    if isinstance(pair := fields.get("span"), list) and len(pair) == 2:
        fields = {"start": pair[0], "end": pair[1]} | fields
    keys = options.offset_keys or (None, None)
    start, stop = _START.named(keys[0]).of(fields), _STOP.named(keys[1]).of(fields)
    if not all(type(x) is int or (type(x) is float and x.is_integer()) for x in (start, stop)):
        remedy = f"if they stand elsewhere, name their keys or positions with {_OFFSETS_FLAG}"
        raise ValueError(f"the offsets of {entry!r:.60} must be integers; {remedy}")
    label = _LABEL.named(*options.label_attribute or ()).of(fields)
    labels = label if isinstance(label, list) and label else [label]
    labels = ["/".join(map(str, x)) if isinstance(x, list) else x for x in labels]  # a taxonomy's
    quoted = fields["text"] if isinstance(fields.get("text"), str) else None
    return [(int(start), int(stop), own, quoted) for own in labels]
