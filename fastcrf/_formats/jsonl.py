"""JSON Lines: an object on each line. Here, those of tokens with their tags."""

import json
from collections.abc import Iterator
from typing import Any

from fastcrf._formats.lines import BadLine, Lines, Sentence
from fastcrf._formats.streams import Source

TOKEN_KEYS = ("tokens", "words")
_TAG_KEYS = ("ner_tags", "tags", "labels")


def read_objects(source: Source, lines: Lines) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = "it nests too deep" if isinstance(error, RecursionError) else str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"{error.msg.removesuffix(' at')} at character {error.colno}"
            remedy = "JSON Lines has one whole object on each line"
            raise BadLine(source, number, f"it is not JSON: {cause}; {remedy}") from None
        if _is_pair(value):
            value = {**value[1], "text": value[0]}
        if not isinstance(value, dict):
            cause = f"JSON Lines has one object on each line, not {line!r:.40}"
            raise BadLine(source, number, cause)
        yield number, value


def _is_pair(value: Any) -> bool:
    """As in spaCy's examples: ["To Oslo", {"entities": [[3, 7, "LOC"]]}]."""
    return isinstance(value, list) and list(map(type, value)) == [str, dict]


def first_of(fields: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if key in fields:
            return key
    return None


def lacks(fields: dict[str, Any], keys: tuple[str, ...]) -> str:
    return f"it has no key {' or '.join(map(repr, keys))}, only {list(fields)!r:.100}"


def read_sentences(
    source: Source, lines: Lines, key: str | None, needs_tags: bool = True
) -> Iterator[Sentence]:
    """`key` is that of the tags, if it is none of the usual."""
    tag_keys = _TAG_KEYS if key is None else (key,)
    for number, fields in read_objects(source, lines):
        try:
            rows = _rows(fields, tag_keys, needs_tags)
        except ValueError as error:
            raise BadLine(source, number, str(error)) from None
        yield Sentence(rows, [number] * len(rows))


def _rows(fields: dict[str, Any], tag_keys: tuple[str, ...], needs_tags: bool) -> list[Any]:
    if (token_key := first_of(fields, TOKEN_KEYS)) is None:
        remedy = "; io.read_spans reads texts with spans" if "text" in fields else ""
        raise ValueError(lacks(fields, TOKEN_KEYS) + remedy)
    tokens = fields[token_key]
    if not isinstance(tokens, list) or not set(map(type, tokens)) <= {str}:
        raise ValueError(f"{token_key!r} must be a list of strings, not {tokens!r:.60}")
    if (tag_key := first_of(fields, tag_keys)) is None:
        if needs_tags:
            raise ValueError(f"{lacks(fields, tag_keys)}; name one with --label-column or key=")
        return list(zip(tokens))
    tags = fields[tag_key]
    if not isinstance(tags, list) or not set(map(type, tags)) <= {str, int}:
        raise ValueError(f"{tag_key!r} must be a list of strings or integers, not {tags!r:.60}")
    if len(tags) != len(tokens):
        raise ValueError(f"it has {len(tokens)} tokens, but {len(tags)} tags")
    return list(zip(tokens, tags, strict=True))
