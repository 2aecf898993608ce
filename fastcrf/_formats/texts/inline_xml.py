"""Spans as elements around their text: ``<Address><Number>12</Number> <Street>Elm</Street>…``."""

import itertools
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
_OFFSET = re.compile(r"(start|begin).*|.*offset|spans?")  # an attribute of standoff annotation


@dataclass(slots=True)
class _Element:
    tag: str
    label: str
    line: int
    start: int
    stop: int = 0
    has_own_text: bool = False
    offset: str | None = None  # where its attributes say that it starts
    children: list["_Element"] = field(default_factory=list)

    def spans(self) -> Iterator[Marked]:
        for child in self.children:
            yield child.start, child.stop, child.label
            yield from child.spans()


def read_documents(source: Source, lines: Lines, needs_spans: bool) -> Iterator[Document]:
    """The texts are the elements that hold the spans. If there are none, each line is a text."""
    text, root = _parse(source, lines)
    has_spans, first_line = not needs_spans, None
    for element in _lines(text, root) if _is_by_line(text, root) else _records(root):
        own = text[element.start : element.stop]
        first = element.start + len(own) - len(own.lstrip())
        own = own.strip()
        _refuse_standoff(source, element, first)
        spans = [
            (max(start - first, 0), min(stop - first, len(own)), label)
            for start, stop, label in element.spans()
            if text[start:stop].strip()
        ]
        if own:
            has_spans, first_line = has_spans or bool(spans), first_line or element.line
            yield Document(own, spans, source, element.line)
    if first_line and not has_spans:
        cause = "no text of the file has a span; write each text as an element around its spans"
        raise BadLine(source, first_line, f"{cause}, as in <s>To <LOC>Oslo</LOC></s>")


def _is_by_line(text: str, root: _Element) -> bool:
    """Tell whether the outermost elements are spans, with no element around each text."""
    top = root.children
    if root.has_own_text or len({element.tag for element in top}) < 2:
        return root.has_own_text
    share_a_line = any("\n" not in text[a.stop : b.start] for a, b in itertools.pairwise(top))
    return share_a_line or not any(element.children for element in top)


def _refuse_standoff(source: Source, parent: _Element, first: int) -> None:
    """Refuse an element that stands beside the text and points into it, which begins at `first`."""
    for child in parent.children:
        if child.offset not in (None, str(child.start - first)) and not parent.has_own_text:
            cause = f"<{child.tag:.40}> gives a span by its offsets, and standoff XML is not read"
            raise BadLine(source, child.line, f"{cause}; convert it to JSON Lines or BRAT")
        if child.children:
            _refuse_standoff(source, child, first)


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
    line, done = _Element("", "", 1, 0, has_own_text=root.has_own_text), 0
    for child in [*root.children, _Element("", "", 0, len(text), len(text))]:
        while (end := text.find("\n", done, child.start)) >= 0:
            line.stop, done = end, end + 1
            yield line
            number = line.line + text.count("\n", line.start, done)
            line = _Element("", "", number, done, has_own_text=root.has_own_text)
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
        stack[-1].children.append(element := _Element(tag, tag, parser.CurrentLineNumber, size))
        stack.append(element)
        if attributes:
            named = {name.lower(): value for name, value in attributes.items()}
            element.label = named.get("label") or named.get("type") or tag
            offsets = (
                x for name, x in named.items() if x[:1].isdigit() and _OFFSET.fullmatch(name)
            )
            element.offset = next(offsets, None)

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
