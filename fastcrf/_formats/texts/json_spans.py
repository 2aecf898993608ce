"""Records of texts with spans, as doccano, Prodigy, spaCy and Label Studio spell them."""

from collections.abc import Iterator
from typing import Any

from fastcrf._core.errors import warn
from fastcrf._formats.lines import Document, Input
from fastcrf._formats.options import Options
from fastcrf._formats.records import (
    TAG_KEYS,
    TEXT_KEYS,
    TOKEN_KEYS,
    Fields,
    Records,
    first_of,
    lacks,
)
from fastcrf._formats.texts.offsets import in_code_points

_SPAN_KEYS = ("spans", "entities", "label", "labels", "ents", "annotations")
_STARTS = ("start_char", "start", "start_offset", "begin")
_STOPS = ("end_char", "end", "end_offset", "stop")
_LABELS = ("label", "labels", "type", "entity_group", "entity", "tag_name", "tag")
_OTHER_KEYS = (*TOKEN_KEYS, "sents", "sentences", "meta", "metadata")  # whose offsets mark no spans
_DEEPEST = 5  # to which a record is searched for spans that would be lost
_KEY_FLAG, _LABEL_FLAG = "--label-column or key=", "--label-attribute or label_attribute="


def has_text(fields: Fields, options: Options) -> bool:
    """Tell a text with spans from tokens with tags, which may have a text too."""
    if options.text_key is not None:
        return isinstance(fields.get(options.text_key, fields.get("data")), str | dict)
    if isinstance(fields.get(first_of(fields, TEXT_KEYS) or "", []), list):
        return False
    tokens = fields.get(first_of(fields, TOKEN_KEYS) or "")
    if not (isinstance(tokens, list) and all(isinstance(token, str) for token in tokens)):
        return True
    if options.key is not None:
        return _holds_spans(fields.get(options.key))
    return ("spans" in fields or "entities" in fields) and not first_of(fields, TAG_KEYS)


def read(file: Input, records: Records) -> Iterator[Document]:
    return in_code_points(_as_written(file, records), file.options.offsets)


def _as_written(file: Input, records: Records) -> Iterator[Document]:
    """A record may lack the key for spans, as long as some other has it."""
    options, n_left_out, doubt, has_spans = file.options, 0, None, False
    keys = _SPAN_KEYS if options.key is None else (options.key,)
    for number, fields in records:
        if options.labelled and fields.get("answer") in ("reject", "ignore"):  # Prodigy's verdict
            continue
        is_task = isinstance(fields.get("data"), dict) and not isinstance(fields.get("text"), str)
        try:
            text = _text(fields["data"] if is_task else fields, options.text_key, is_task)
            find = _results if is_task and "annotations" in fields else _entries
            if (entries := find(fields, keys) if options.labelled else []) is None:
                n_left_out += 1
                continue
            spans = [span for entry in entries for span in _spans(entry, options.label_attribute)]
        except ValueError as error:
            raise file.error(number, str(error)) from None
        groups = fields["spans"] if isinstance(fields.get("spans"), dict) else {}
        if entries or (first_of(fields, keys) and not groups and fields.get("spans") != {}):
            has_spans = True
        elif doubt is None:
            doubt = file.error(number, lacks(groups or fields, keys, _KEY_FLAG))
        is_predicted = all(isinstance(own, dict) and "probability" in own for own in entries)
        yield Document(text, spans, file.place(number), fields.get("id"), is_predicted)
    if options.labelled and doubt is not None and not has_spans:
        raise doubt
    if n_left_out:  # they are no examples of a text without spans
        warn(f"{n_left_out:,} task(s) of {file.name} have no annotation, and were left out")


def _text(fields: Fields, key: str | None, is_task: bool) -> str:
    keys: tuple[str, ...] = TEXT_KEYS if key is None else (key,)
    if is_task and key is None and len(fields) == 1:
        keys = tuple(fields)  # Label Studio's users name it as they like
    if (key := first_of(fields, keys)) is None:
        remedy = "; io.read_jsonl reads tokens with tags" if first_of(fields, TOKEN_KEYS) else ""
        raise ValueError(lacks(fields, keys, "--columns or text_key=") + remedy)
    if not isinstance(fields[key], str):
        raise ValueError(f"{key!r} must be a string, not {fields[key]!r:.60}")
    return fields[key]


def _results(task: Fields, keys: tuple[str, ...]) -> list[Any] | None:
    """Find the spans of a task of Label Studio, or None if nobody has annotated it."""
    try:
        done = [own for own in task["annotations"] if not own.get("was_cancelled")]
        versions = {}
        for annotation in [own for own in done if own.get("ground_truth")] or done:
            results = [
                x
                for x in annotation["result"]
                if any(k.endswith("labels") for k in x.get("value", ()))
            ]
            values = [x["value"] for x in results if keys == _SPAN_KEYS or x["from_name"] in keys]
            versions[str(sorted(str(_spans(own, None)) for own in values))] = values
    except (AttributeError, KeyError, TypeError):
        raise ValueError("its 'annotations' are not as Label Studio exports them") from None
    if len(versions) > 1:
        raise ValueError("its annotations differ; keep one, or mark one as the ground truth")
    return next(iter(versions.values()), None)


def _entries(fields: Fields, keys: tuple[str, ...]) -> list[Any]:
    """Find a record's list of spans. It has none only if nothing in it looks like one."""
    if isinstance(groups := fields.get("spans"), dict) and not first_of(groups, _STARTS):
        # These are spaCy's span groups. Unless one is asked for, its entities come first.
        fields = groups | {key: value for key, value in fields.items() if key != "spans"}
        if "ents" in fields and keys == _SPAN_KEYS:
            keys, fields = ("ents",), {"ents": fields["ents"]}
        elif len(groups) == 1 and keys == _SPAN_KEYS:
            keys = tuple(groups)
    found = [key for key in keys if key in fields]
    if len(found) > 1:  # some may be empty, or hold the class of the whole text
        marked = [key for key in found if _holds_spans(fields[key])]
        if len({str(fields[key]) for key in marked}) > 1:
            cause = f"it has spans under both {marked[0]!r} and {marked[1]!r}"
            raise ValueError(f"{cause}; name one with {_KEY_FLAG}")
        found = marked or [key for key in found if fields[key] is not None] or found
    if (entries := fields[found[0]] if found else []) is None:
        cause = f"{found[0]!r} is null; write [] if the text has no spans"
        raise ValueError(f"{cause}, or remove the record if nobody has annotated it")
    if not isinstance(entries, list):
        raise ValueError(f"{found[0]!r} must be a list of spans, not {entries!r:.60}")
    for key, value in fields.items() if keys == _SPAN_KEYS and not entries else ():
        if key not in _OTHER_KEYS and _holds_spans(value):
            raise ValueError(f"{key!r:.40} seems to hold spans; name it with {_KEY_FLAG}")
    return entries


def _holds_spans(value: Any, depth: int = 0) -> bool:
    """Tell whether anything in a value has two offsets, as a span has."""
    if type(value) not in (dict, list) or depth > _DEEPEST:
        return False
    if isinstance(value, dict):
        if "span" in value or (first_of(value, _STARTS) and first_of(value, _STOPS)):
            return depth > 0 or first_of(value, _LABELS) is not None
        value = list(value.values())
    elif 3 <= len(value) <= 4 and depth:
        n_numbers = sum(type(x) in (int, float) or (type(x) is str and x.isdigit()) for x in value)
        if n_numbers >= 2 and (len(value) == 3 or n_numbers < 4):  # four numbers are a box
            return True
    return any(_holds_spans(part, depth + 1) for part in value)


def _spans(entry: Any, label_keys: tuple[str, ...] | None) -> list[tuple[int, int, Any, Any]]:
    """Read an entry as a span for each of its labels: start, stop, label and any quoted text."""
    if isinstance(entry, dict):
        fields = {key: value for key, value in entry.items() if value is not None}
        if isinstance(pair := fields.get("span"), list) and len(pair) == 2:
            fields = {"start": pair[0], "end": pair[1]} | fields
        values, quoted = [], fields.get("text")
        for keys, flag in (_STARTS, ""), (_STOPS, ""), (label_keys or _LABELS, _LABEL_FLAG):
            if (key := first_of(fields, keys)) is None:
                raise ValueError(f"as for the span {entry!r:.60}, {lacks(fields, keys, flag)}")
            values.append(fields[key])
    elif isinstance(entry, list) and len(entry) in (3, 4):
        values, quoted = entry[:3], None
    else:
        raise ValueError(f"a span is [start, stop, label] or an object, not {entry!r:.60}")
    start, stop, label = values
    if not all(type(x) is int or (type(x) is float and x.is_integer()) for x in (start, stop)):
        raise ValueError(f"the offsets of {entry!r:.60} must be integers")
    labels = label if isinstance(label, list) and label else [label]
    return [(int(start), int(stop), x, quoted if isinstance(quoted, str) else None) for x in labels]
