"""CRFsuite's data format: a label and its attributes on each line, between tabs."""

import re
from collections.abc import Iterator

from fastcrf._core.limits import MAX_SAMPLE_WEIGHT, MAX_VALUE
from fastcrf._formats.lines import Input, Row, Sentence

_NAME = re.compile(r"(?:[^\\:]+|\\[\\:]?)*+")
_ESCAPE = re.compile(r"\\([\\:])")


def read_sentences(file: Input) -> Iterator[Sentence]:
    """Yield each sequence with its `items`. Its `rows` are the fields as written."""
    sentence, comments = Sentence(), file.options.comments or ()
    for number, line in file.lines():
        label, *fields = line.split("\t")
        try:
            if not line.strip(" \t"):
                if sentence.rows:
                    yield sentence
                    sentence = Sentence()
            elif line.startswith(comments):
                sentence.asides.append((len(sentence.rows), line))
            elif label.startswith("@weight:"):
                sentence.weight = _number(label, label.partition(":")[2], 0, MAX_SAMPLE_WEIGHT)
                sentence.asides.append((len(sentence.rows), line))
            elif " " in label.strip() and not fields:
                raise ValueError("it has spaces but no tab; only tabs may follow a label")
            else:
                sentence.items.append(_item(fields))
                sentence.rows.append((label, *filter(None, fields)))
                sentence.numbers.append(number)
        except ValueError as error:
            raise file.error(number, str(error)) from None
    if sentence.rows:
        yield sentence


def label_of(row: Row) -> str:
    return _ESCAPE.sub(r"\1", row[0])


def _item(fields: list[str]) -> dict[str, float]:
    item: dict[str, float] = {}
    for text in filter(None, fields):
        name, _, value = text.partition(":")
        if "\\" in text:
            end = _NAME.match(text).end()  # type: ignore[union-attr]
            name, value = _ESCAPE.sub(r"\1", text[:end]), text[end + 1 :]
        amount = _number(text, value, -MAX_VALUE, MAX_VALUE) if value else 1.0
        item[name] = item.get(name, 0) + amount
    return item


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
