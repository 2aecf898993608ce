"""Spans as elements around their text: ``<Address><Number>12</Number> <Street>Elm</Street>…``."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from fastcrf._core.limits import MAX_NESTING
from fastcrf._formats import vertical
from fastcrf._formats.lines import Document, Input, not_text

_CLOSED = re.compile(r"<([^\W\d][\w.:-]*+)[^<>]*+>[^<]*+</\1>")
_PROLOGUE = re.compile(rb"<\?xml\s[^<>]*+>|<!DOCTYPE[^<>\[]*+>")
_OFFSET = re.compile(r"(start|begin).*|.*offset|spans?")  # an attribute of standoff annotation
_LINE = "the line"  # an attribute that no file can have
_BREAKS = ("br", "lb", "pb")
_HEADINGS = ("title", "head", "header", "teiHeader", "meta", "metadata", "info", "description")
_TEI_RECORDS = ("bibl", "affiliation")
_TEI_TEXTS = (*_TEI_RECORDS, "author", "p", "s", "l", "ab", "head", "item")
_TEI_PLAIN = ("hi", "w", "pc", "c")  # typography and tokens, which are no spans


def is_xml(file: Input) -> bool:
    if file.opening.startswith(b"<" if file.suffix == ".xml" else b"<?xml"):
        return not vertical.has_rows(file)
    first = next(filter(None, map(str.strip, file.head)), " ")
    may_be_xml = file.suffix == ".xml" or first[0] + first[-1] == "<>"
    return may_be_xml and any(map(_CLOSED.search, file.head))


def read(file: Input) -> Iterator[Document]:
    """Yield each record, or each line, as a text. The elements in it are its spans."""
    root, refining, has_spans, first_line = _parse(file), file.options.label_attribute, False, 0
    is_tei = any(own.tag.lower() in ("tei", "listbibl") for own in root.iter())
    is_tei = is_tei or any(own.tag in _TEI_RECORDS and len(own) for own in root)
    if is_tei and refining is None:
        refining = ("type", "level", "unit")
    for record in _records(file, root, is_tei):
        marked = _marked(record, out := io.StringIO(), is_tei)
        text, spans = out.getvalue().strip(), []
        indent = len(out.getvalue()) - len(out.getvalue().lstrip())
        for start, stop, element, may_point in marked:
            offsets = (
                x for key, x in element.items() if x[:1].isdigit() and _OFFSET.fullmatch(key)
            )
            if may_point and next(offsets, None) not in (None, str(start - indent)):
                cause = f"<{element.tag:.40}> points to its span, and standoff XML is not read"
                raise file.error(_line(element), f"{cause}; convert it to JSON Lines or BRAT")
            start, stop = max(start - indent, 0), max(min(stop - indent, len(text)), 0)
            if text[start:stop].strip():
                spans.append((start, stop, _label(element, refining)))
        if text:
            has_spans, first_line = has_spans or bool(spans), first_line or _line(record)
            yield Document(text, spans, file.place(_line(record)))
    if first_line and file.options.labelled and not has_spans:
        raise file.error(
            first_line,
            "no text of the file has a span; write each text as an element around its spans, as "
            "in <s>To <LOC>Oslo</LOC></s>, or if each line is a token, use --format columns",
        )


def _line(element: Element) -> int:
    return int(element.get(_LINE, 1))


def _label(element: Element, refining: tuple[str, ...] | None) -> str:
    if refining is None and (label := element.get("label") or element.get("type")):
        return label
    values = (element.get(x.lower()) for x in (("level", "unit") if refining is None else refining))
    return ":".join([element.tag, *filter(None, values)])


def _has_own_text(element: Element) -> bool:
    return any(text and text.strip() for text in (element.text, *(own.tail for own in element)))


def _marked(
    parent: Element, out: io.StringIO, is_tei: bool
) -> list[tuple[int, int, Element, bool]]:
    """Write out an element's text. List each element in it, and whether no words surround it."""
    out.write("\n" if parent.tag in _BREAKS else "")
    out.write(parent.text or "")
    marked, is_bare = [], not _has_own_text(parent)
    for child in parent:
        start, inner = out.tell(), _marked(child, out, is_tei)
        # TEI's outer elements only group the inner ones.
        if child.tag not in _BREAKS and not (is_tei and (inner or child.tag in _TEI_PLAIN)):
            marked.append((start, out.tell(), child, is_bare))
        marked += inner
        out.write(child.tail or "")
    return marked


def _outermost(parent: Element, fits: Callable[[Element], bool]) -> Iterator[Element]:
    for child in parent:
        yield from [child] if fits(child) else _outermost(child, fits)


def _is_tei_text(element: Element) -> bool:
    """Tell whether an element is a text, and not one that only groups texts."""
    if element.tag in _TEI_RECORDS:
        return True
    if _has_own_text(element):
        return element.tag != "listBibl"
    return element.tag in _TEI_TEXTS and not any(own.tag in _TEI_TEXTS for own in element)


def _tei_records(root: Element) -> list[Element]:
    """The header describes the file, unless there is nothing else, as in some of GROBID's."""
    found = [own for own in _outermost(root, _is_tei_text) if "".join(own.itertext()).strip()]
    about = {own for header in root.iter("teiHeader") for own in header.iter()}
    about.update(root.iterfind(".//listBibl/head"))
    body = [own for own in found if own not in about]
    return body or [own for own in found if own.tag in (*_TEI_RECORDS, "author")]


def _records(file: Input, root: Element, is_tei: bool) -> list[Element]:
    """Find the elements that are the texts, by the rules in docs/files.md."""
    if (name := file.options.record) is not None:
        if found := list(_outermost(root, lambda own: own.tag == name)):
            return found
        raise ValueError(f"{file.name} has no element <{name}>")
    if is_tei and not _has_own_text(root) and (found := _tei_records(root)):
        return found
    level = list(root)
    share_a_line = any("\n" not in (own.tail or "") for own in level[:-1])
    are_spans = len({own.tag for own in level}) > 1 and (share_a_line or not any(map(len, level)))
    if are_spans or _has_own_text(root):
        return list(_lines(root))
    while not any(map(_has_own_text, level)):
        below = [child for own in level for child in own if child.tag not in _BREAKS]
        while len(level) == 1 and below and below[0].tag in _HEADINGS:
            del below[0]
        if len({own.tag for own in below}) == 1 and any(map(len, below)):
            level = below
            continue
        # Elements that have both words and spans, and fill the texts, may be texts themselves.
        mixed = [x for own in level for x in own.iterfind(".//*") if len(x) and _has_own_text(x)]
        sizes = [sum(len(x) for own in group for x in own.itertext()) for group in (mixed, level)]
        if len(mixed) > 1 and 2 * sizes[0] > sizes[1]:
            cause = f"each <{level[0].tag:.40}> may be a text, or each <{mixed[0].tag:.40}>"
            raise file.error(_line(level[0]), f"{cause}; name one with --record or record=")
        break
    return level


def _lines(root: Element) -> Iterator[Element]:
    """Make an element of each line. A line end within a span does not end the text."""
    line = Element("")
    for child in None, *root:
        first, *others = ((root.text if child is None else child.tail) or "").split("\n")
        if child is None:
            line.text, number = first, 1
        else:
            line.append(child)
            child.tail, number = first, _line(child) + "".join(child.itertext()).count("\n")
        for i, text in enumerate(others, 1):
            yield line
            line = Element("", {_LINE: str(number + i)})
            line.text = text
    yield line


def _parse(file: Input) -> Element:
    """Return a root around the file's elements, of which it may have many."""
    data, encoding, builder, depth = file.whole(), None, TreeBuilder(), 0
    with contextlib.suppress(UnicodeError):  # otherwise the parser goes by the declaration
        if "\0" not in (decoded := data.decode(file.encoding).removeprefix("\ufeff")):
            *titles, rest = decoded.split("\n", file.options.skip)
            data, encoding = ("\n" * len(titles) + rest).encode(), "utf-8"
    if is_wrapped := encoding is not None and b"<!ENTITY" not in data:
        data = b"<_>%b</_>" % _PROLOGUE.sub(lambda match: b"\n" * match[0].count(b"\n"), data)

    def begin(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_NESTING + is_wrapped:
            raise ValueError(f"its elements nest more than {MAX_NESTING} deep")
        named = {name.lower(): value for name, value in attributes.items()}
        builder.start(tag.removeprefix("tei:"), named | {_LINE: str(parser.CurrentLineNumber)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.removeprefix("tei:"))

    def refuse_entity(*_: object) -> None:
        raise ValueError("entities of its own are not read")

    parser = expat.ParserCreate(encoding)
    parser.StartElementHandler, parser.EndElementHandler = begin, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    builder.start("", {})
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        cause = str(error).partition(": line ")[0]
        if encoding is None:
            cause += f"; perhaps {not_text(file.options.encoding)}"
        elif "invalid token" in cause:
            cause += "; in text, write & as &amp; and < as &lt;"
        raise file.error(parser.CurrentLineNumber, f"its XML cannot be read: {cause}") from None
    root = builder.end("")
    return root[0] if is_wrapped else root
