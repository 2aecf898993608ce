"""Tell whether a file's offsets count code points, as Python does, or UTF-16 units.

Tools that run in a browser count UTF-16 units, of which an emoji has two.
"""

import bisect
import re
from collections.abc import Callable, Iterator

from fastcrf._features.tokenizers import tokenizer_for
from fastcrf._formats.texts.document import Document
from fastcrf._labels.alignment import checked_span

UNITS = ("code-points", "utf-16")

# A document with the file's own offsets; what each span quotes, if any does; and whether the text
# has a character of two units.
Written = tuple[Document, list[str | None] | None, bool]

_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")
_MARGIN = 4  # a reading must fit this many times as many spans, as a few are marked carelessly
_ENOUGH = 20  # spans that fit only one reading, after which the rest of a file need not be seen


def longest_reading(text: str) -> str:
    """Pad a text to its length in UTF-16 units, which bounds the offsets under either reading."""
    n_units = 0 if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2
    return text.ljust(n_units) if n_units > len(text) else text


def converter(text: str, unit: str) -> Callable[[int], int]:
    """Return a function from an offset to code points. It gives -1 for the middle of one."""
    found = _TWO_UNITS.finditer(text) if unit == "utf-16" else ()
    middles = [match.end() + i for i, match in enumerate(found)]

    def convert(offset: int) -> int:
        n_before = bisect.bisect_left(middles, offset)
        return -1 if middles[n_before : n_before + 1] == [offset] else offset - n_before

    return convert


def in_code_points(written: Iterator[Written], unit: str | None) -> Iterator[Document]:
    """Convert a file's documents. From the first that depends on the unit, they wait for it."""
    held: list[Written] = []
    votes = dict.fromkeys(UNITS, 0)
    for own in written:
        document, quotes, is_wide = own
        if not (held or is_wide):
            yield document if quotes is None else _checked(document, quotes)
        elif unit is not None or not (held or _depends_on_unit(document)):
            yield _converted(own, unit or UNITS[0])
        else:
            held.append(own)
            for fitting in _sole_fits(document, quotes) if is_wide else ():
                votes[fitting] += 1
            if max(votes.values()) >= _ENOUGH and (unit := _winner(votes)):
                yield from (_converted(own, unit) for own in held)
                held = []
    if held:
        if (unit := _winner(votes)) is None:
            raise held[0][0].error(
                "its offsets may count code points or UTF-16 units, which differ after an emoji; "
                'say which with --offsets or offsets=, as "code-points" (Python) or "utf-16" '
                "(doccano, and other tools in a browser)"
            )
        yield from (_converted(own, unit) for own in held)


def _depends_on_unit(document: Document) -> bool:
    return bool(_TWO_UNITS.search(document.text, 0, max(stop for _, stop, _ in document.spans)))


def _winner(votes: dict[str, int]) -> str | None:
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] >= max(_MARGIN * min(votes.values()), 1) else None


def _sole_fits(document: Document, quotes: list[str | None] | None) -> Iterator[str]:
    """For each span that fits under just one reading, yield that reading's unit."""
    text = document.text
    starts, stops = map(set, tokenizer_for("words")(text)[1:])

    def fits(start: int, stop: int, quoted: str | None) -> bool:
        if not 0 <= start < stop <= len(text):
            return False
        found = text[start:stop]
        if quoted is not None:
            return quoted.split() == found.split()
        return stop - len(found.lstrip()) in starts and start + len(found.rstrip()) in stops

    convert = converter(text, "utf-16")
    for i, (start, stop, _) in enumerate(document.spans):
        quoted = quotes[i] if quotes else None
        as_points, as_units = fits(start, stop, quoted), fits(convert(start), convert(stop), quoted)
        if as_points != as_units:
            yield UNITS[as_units]


def _converted(written: Written, unit: str) -> Document:
    document, quotes, is_wide = written
    if is_wide and unit == "utf-16":
        convert = converter(document.text, unit)
        spans = [(convert(start), convert(stop), label) for start, stop, label in document.spans]
        if any(-1 in span[:2] for span in spans):
            raise document.error("in UTF-16 units, one of its spans cuts a character in two")
        document = document._replace(spans=spans)
    elif is_wide and (last := max(document.spans, key=lambda span: span[1]))[1] > len(
        document.text
    ):
        try:
            checked_span(document.text, last)
        except ValueError as error:
            raise document.error(str(error)) from None
    return document if quotes is None else _checked(document, quotes)


def _checked(document: Document, quotes: list[str | None]) -> Document:
    for (start, stop, _), quoted in zip(document.spans, quotes, strict=True):
        found = document.text[start:stop]
        if quoted is not None and quoted != found and quoted.split() != found.split():
            raise document.error(
                f"the span from {start} to {stop} is {found!r:.40}, not {quoted!r:.40}; "
                "offsets must all count code points or all UTF-16 units, and not bytes"
            )
    return document
