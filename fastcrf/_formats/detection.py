"""Tell a file's format from its name and its first lines."""

import collections
import contextlib
import os
import re

from fastcrf._formats import conllu, jsonl, tagged
from fastcrf._formats.comments import may_be_comment
from fastcrf._formats.lines import BadLine, Line
from fastcrf._formats.texts import json_spans

_OBJECT = re.compile(r'\{\s*"[^"]*"\s*:|\[\s*(\{\s*"|".*",\s*\{)')
_ELEMENT = re.compile(r"<([^\W\d][\w.:-]*+)[^<>]*+>[^<]*+</\1>")
_USUAL_WIDTH = 3  # of a file of columns: word, part of speech and tag


def markup_of(name: str, head: list[Line]) -> str | None:
    """ "jsonl" or "xml", if it is either."""
    suffix = os.path.splitext(name.lower().removesuffix(".gz"))[1]
    first = next((line.strip() for _, line in head if line.strip()), "")
    if _OBJECT.match(first) or (suffix in (".json", ".jsonl") and first.startswith(("{", "["))):
        return "jsonl"
    has_elements = any(_ELEMENT.search(line) for _, line in head)
    if first.startswith("<?xml") or (suffix == ".xml" and (has_elements or first[:1] == "<")):
        return "xml"
    return "xml" if has_elements and first[0] + first[-1] == "<>" else None


def holds_texts(head: list[Line]) -> bool:
    """Whether JSON Lines are texts with spans, and not tokens with tags."""
    with contextlib.suppress(BadLine):  # reported when the line's turn comes
        for _, fields in jsonl.read_objects("", head):
            return json_spans.has_text(fields)
    return False


def layout_of(
    name: str, head: list[Line], labelled: bool, trained: str | None, trained_width: int
) -> str:
    """For a file of tokens. `trained` is the format that the model learned from, if it is known."""
    if ".conllu" in os.path.basename(name).lower() or conllu.is_conllu(head):
        return "conllu"
    lines = [line for _, line in head]
    widths = [len(line.split()) for line in lines if line.strip() and not may_be_comment(line)]
    if trained != "columns" and tagged.is_tagged(lines, is_expected=labelled):
        return "tagged"
    # A model of columns can be given word/TAG too, unless its own columns may all hold slashes.
    if trained == "columns" and len(set(widths)) > 1 and tagged.is_tagged(lines, is_expected=False):
        return "tagged"
    if labelled or not widths or any("\t" in line.strip() for line in lines):
        return "columns"
    if trained in ("tagged", "jsonl"):
        return "text" if max(widths) > 1 else "columns"
    is_text = _is_running_text(widths, trained_width if trained == "columns" else _USUAL_WIDTH)
    return "text" if trained is not None and is_text else "columns"


def _is_running_text(widths: list[int], most_columns: int) -> bool:
    """Whether most lines have more words than a row has columns, and no count is the rule."""
    ((_, n_alike),) = collections.Counter(widths).most_common(1)
    are_long = 2 * sum(width > most_columns for width in widths) > len(widths)
    return are_long and n_alike <= max(1, len(widths) // 2)
