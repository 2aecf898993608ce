"""Spans as elements around their text: ``<Address><Number>12</Number> <Street>Elm</Street>…``."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from fastcrf._core.limits import MAX_NESTING
from fastcrf._formats.lines import BadLine, Lines
from fastcrf._formats.streams import Source
from fastcrf._formats.texts.document import Document
from fastcrf._labels.alignment import Marked

# What may stand only before the root. A DOCTYPE that declares entities is left, to be refused.
_PROLOGUE = re.compile(r"\s*+(<\?xml\s[^>]*+>)?(\s*+<!DOCTYPE[^>\[]*+>)?")


@dataclass(slots=True)
class _Element:
    tag: str
    label: str
    line: int
    start: int
    stop: int = 0
    has_own_text: bool = False
    children: list["_Element"] = field(default_factory=list)

    def spans(self) -> Iterator[Marked]:
        for child in self.children:
            yield child.start, child.stop, child.label
            yield from child.spans()


def read_documents(source: Source, lines: Lines) -> Iterator[Document]:
    """The texts are the elements that hold the spans. If there are none, each line is a text."""
    text, root = _parse(source, lines)
    for element in _lines(text, root) if root.has_own_text else _records(root):
        own = text[element.start : element.stop]
        first = element.start + len(own) - len(own.lstrip())
        own = own.strip()
        spans = [
            (max(start - first, 0), min(stop - first, len(own)), label)
            for start, stop, label in element.spans()
            if text[start:stop].strip()
        ]
        if own:
            yield Document(own, spans, source, element.line)


def _records(root: _Element) -> list[_Element]:
    """Go down through the elements that only collect others, which are all of one name."""
    level = root.children
    while not any(element.has_own_text for element in level):
        below = [child for element in level for child in element.children]
        holders = {element.tag for element in below if element.children}
        if len(holders) != 1 or len({element.tag for element in below}) > 1:
            break
        level = below
    return level


def _lines(text: str, root: _Element) -> Iterator[_Element]:
    """A line end within a span does not end the text."""
    line, done = _Element("", "", 1, 0), 0
    for child in [*root.children, _Element("", "", 0, len(text), len(text))]:
        while (end := text.find("\n", done, child.start)) >= 0:
            line.stop, done = end, end + 1
            yield line
            line = _Element("", "", line.line + text.count("\n", line.start, done), done)
        line.children.append(child)
        done = child.stop
    line.stop = len(text)
    yield line


def _parse(source: Source, lines: Lines) -> tuple[str, _Element]:
    """All the text, and a root of our own around the file's elements, of which it may have many."""
    parser = expat.ParserCreate()
    pieces: list[str] = []
    stack, size = [_Element("", "", 0, 0)], 0

    def begin(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > MAX_NESTING + 1:
            cause = f"its elements nest more than {MAX_NESTING} deep"
            raise BadLine(source, parser.CurrentLineNumber, cause)
        named = {name.lower(): value for name, value in attributes.items()}
        label = named.get("label") or named.get("type") or tag
        stack[-1].children.append(element := _Element(tag, label, parser.CurrentLineNumber, size))
        stack.append(element)

    def end(tag: str) -> None:
        stack.pop().stop = size

    def characters(text: str) -> None:
        nonlocal size
        pieces.append(text)
        size += len(text)
        stack[-1].has_own_text |= not text.isspace()

    parser.StartElementHandler, parser.EndElementHandler = begin, end
    parser.CharacterDataHandler = characters
    numbered = list(lines)
    markup = "\n" * (numbered[0][0] - 1 if numbered else 0) + "\n".join(x for _, x in numbered)
    markup = _PROLOGUE.sub(lambda match: "\n" * match[0].count("\n"), markup, count=1)
    try:
        parser.Parse(f"<_>{markup}</_>".encode("utf-8", "replace"), True)
    except expat.ExpatError as error:
        cause = f"it is not well-formed XML: {expat.ErrorString(error.code)}"
        if "<!ENTITY" in markup:
            cause += "; entities of its own are not read"
        elif error.code == expat.errors.codes[expat.errors.XML_ERROR_INVALID_TOKEN]:
            cause += "; in text, write & as &amp; and < as &lt;"
        raise BadLine(source, error.lineno, cause) from None
    return "".join(pieces), stack[0].children[0]
