"""Tell whether a file's offsets count code points, as Python does, or UTF-16 units.

Tools that run in a browser count UTF-16 units, of which an emoji has two. Until a document is
converted, each of its spans is (start, stop, label, the text that it quotes or None).
"""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from fastcrf._features.tokenizers import tokenizer_for
from fastcrf._formats.lines import Document
from fastcrf._formats.options import UNITS
from fastcrf._labels.alignment import checked_span

_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")
_MARGIN = 4  # a reading must fit this many times as many spans, as a few are marked carelessly
_ENOUGH = 20  # spans that fit only one reading, after which the rest of a file need not be seen


def converter(text: str, unit: str | None) -> Callable[[int], int]:
    """Return a function from an offset to code points. It gives -1 for the middle of one."""
    found = _TWO_UNITS.finditer(text) if unit == "utf-16" else ()
    middles = [match.end() + i for i, match in enumerate(found)]

    def convert(offset: int) -> int:
        n_before = bisect.bisect_left(middles, offset)
        return -1 if middles[n_before : n_before + 1] == [offset] else offset - n_before

    return convert if middles else int


def require_quoted(found: str, quoted: str | None) -> None:
    """Compare texts but for white space. Label Studio quotes a line break as backslash-n."""
    if quoted is None or found == quoted:
        return
    spellings = quoted, quoted.replace("\\n", "\n")
    if all("".join(found.split()) != "".join(own.split()) for own in spellings):
        raise ValueError(
            f"the text at a span's offsets is {found!r:.40}, not {quoted!r:.40}; "
            "offsets must all count code points or all UTF-16 units, and not bytes"
        )


def in_code_points(documents: Iterator[Document], unit: str | None) -> Iterator[Document]:
    """Convert a file's documents. From the first that depends on the unit, they wait for it."""
    for document in documents:
        held = [document]
        if unit is None and _depends_on_unit(document):
            unit, held = _unit_of(itertools.chain([document], documents))
        yield from (_converted(own, unit) for own in held)


def _depends_on_unit(document: Document) -> bool:
    first = None if document.text.isascii() else _TWO_UNITS.search(document.text)
    return first is not None and any(span[1] > first.start() for span in document.spans)


def _unit_of(documents: Iterator[Document]) -> tuple[str, list[Document]]:
    """Read on until the spans fit the words under one unit. Return it, and what was read."""
    votes, held = Counter(dict.fromkeys(UNITS, 0)), []
    for document in documents:
        held.append(document)
        votes.update(_sole_fits(document) if _depends_on_unit(document) else ())
        (best, most), (_, fewest) = votes.most_common()
        if most >= max(_MARGIN * fewest, _ENOUGH):
            break
    if most < max(_MARGIN * fewest, 1):
        raise held[0].error(
            "its offsets may count code points or UTF-16 units, which differ after an emoji; "
            'say which with --offsets or offsets=, as "code-points" (Python) or "utf-16" '
            "(doccano, and other tools in a browser)"
        )
    return best, held


def _sole_fits(document: Document) -> Iterator[str]:
    """For each span that fits under just one reading, yield that reading's unit."""
    text, convert = document.text, converter(document.text, "utf-16")
    starts, stops = map(set, tokenizer_for("words")(text)[1:])

    def fits(start: int, stop: int, quoted: str | None) -> bool:
        if not 0 <= start < stop <= len(text):
            return False
        found = text[start:stop]
        if quoted is not None:
            return quoted.replace("\\n", "\n").split() == found.replace("\\n", "\n").split()
        return stop - len(found.lstrip()) in starts and start + len(found.rstrip()) in stops

    for start, stop, _, quoted in document.spans:
        as_points, as_units = fits(start, stop, quoted), fits(convert(start), convert(stop), quoted)
        if as_points != as_units:
            yield UNITS[as_units]


def _converted(document: Document, unit: str | None) -> Document:
    text, convert, spans = document.text, converter(document.text, unit), []
    try:
        for start, stop, label, quoted in document.spans:
            if min(start, stop) >= 0 > min(convert(start), convert(stop)):
                raise ValueError("in UTF-16 units, one of its spans cuts a character in two")
            spans.append(span := checked_span(text, (convert(start), convert(stop), label)))
            require_quoted(text[span[0] : span[1]], quoted)
    except ValueError as error:
        raise document.error(str(error)) from None
    return document._replace(spans=spans)
