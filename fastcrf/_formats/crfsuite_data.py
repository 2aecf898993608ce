"""CRFsuite's data format: a label and its attributes on each line, between tabs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fastcrf._core.limits import MAX_SAMPLE_WEIGHT, MAX_VALUE
from fastcrf._formats.lines import Input, Sentence

_NAME = re.compile(r"(?:[^\\:]+|\\[\\:]?)*+")
_ESCAPE = re.compile(r"\\([\\:])")


@dataclass
class Instance(Sentence):
    """Its `rows` are the fields as written."""

    items: list[dict[str, float]] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    weight: float = 1.0


def read_instances(file: Input) -> Iterator[Instance]:
    instance, comments = Instance(), file.options.comments
    for number, line in file.lines():
        if not line.strip(" \t"):
            if instance.rows:
                yield instance
                instance = Instance()
            continue
        if comments and line.startswith(comments):
            instance.asides.append((len(instance.rows), line))
            continue
        try:
            _add(instance, number, line)
        except ValueError as error:
            raise file.error(number, str(error)) from None
    if instance.rows:
        yield instance


def _add(instance: Instance, number: int, line: str) -> None:
    label, *fields = line.split("\t")
    if label.startswith("@weight:"):
        instance.weight = _number(label, label.removeprefix("@weight:"), 0, MAX_SAMPLE_WEIGHT)
        instance.asides.append((len(instance.rows), line))
        return
    if " " in label.strip() and not fields:
        raise ValueError("it has spaces but no tab; only tabs part a label from its attributes")
    item: dict[str, float] = {}
    for text in filter(None, fields):
        name, _, value = text.partition(":")
        if "\\" in text:
            end = _NAME.match(text).end()  # type: ignore[union-attr]
            name, value = _ESCAPE.sub(r"\1", text[:end]), text[end + 1 :]
        amount = _number(text, value, -MAX_VALUE, MAX_VALUE) if value else 1.0
        item[name] = item.get(name, 0) + amount
    instance.rows.append((label, *filter(None, fields)))
    instance.numbers.append(number)
    instance.items.append(item)
    instance.labels.append(_ESCAPE.sub(r"\1", label))


def _number(text: str, value: str, least: float, most: float) -> float:
    """CRFsuite reads junk as 0, which silently drops every attribute with an unescaped colon."""
    try:
        if least <= (number := float(value)) <= most:
            return number
    except ValueError:
        pass
    raise ValueError(
        f"in {text!r:.60}, what follows the colon must be a number from {least:g} to {most:g}; "
        "write a colon in a name as \\:"
    )
