"""BRAT's standoff format: beside each NAME.txt, a NAME.ann with lines such as T1→LOC 3 7→Oslo."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fastcrf._core.errors import warn
from fastcrf._formats.lines import BAD_BYTES, Document, Input, not_text
from fastcrf._formats.options import UNITS, Options
from fastcrf._formats.texts.offsets import converter, is_quoted
from fastcrf._labels.alignment import Marked

_RANGE = "[0-9]{1,12}[ \t][0-9]{1,12}"
_ENTITY = re.compile(rf"T\S*\t(\S+)[ \t]({_RANGE}(?:;{_RANGE})*+)(?:\t(.*))?", re.DOTALL)
_LIKE_AN_ENTITY = re.compile(rf"[^#\s]++\s++\S++\s++{_RANGE}")

_Entity = tuple[int, str, list[tuple[int, int]], str | None]  # line, label, ranges, quoted text


def is_brat(path: str) -> bool:
    return os.path.isdir(path) or path.lower().endswith(".ann")


def files_of(path: Path) -> list[tuple[str, str]]:
    """List the .txt and .ann files of a folder and those within it, or of one pair.

    Each is its path without the suffix, and the suffix, which may be in capitals.
    """
    if not path.is_dir():
        found = glob.glob(f"{glob.escape(str(path.with_suffix('')))}.???")
    else:
        found = []
        for folder, folders, names in os.walk(path):
            # What is hidden is an editor's stale copy, or what macOS adds to archives.
            folders[:] = [name for name in folders if not name.startswith(".")]
            found += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    found.sort(key=lambda own: own.split(os.sep))
    return [(own[:-4], own[-4:]) for own in found if own[-4:].lower() in (".txt", ".ann")]


def read(file: Input) -> Iterator[Document]:
    """Read a folder in the order of its files' names, or one pair of files."""
    if not file.is_path:
        raise ValueError("BRAT's format is a folder, so the source must be a path")
    path, suffix = Path(file.name), ".ann" if file.options.labelled else ".txt"
    os.stat(path)  # so that a path that does not exist says so
    files = files_of(path)
    found = [(stem, own) for stem, own in files if own.lower() == suffix]
    if not found:
        raise ValueError(f"{path} has no {suffix} file, as BRAT's format would")
    texts = {stem: stem + own for stem, own in files if own.lower() == ".txt"}
    for stem, own in found:
        options = Options(file.options.encoding, offsets=file.options.offsets)
        saved, notes = Input(texts.pop(stem, f"{stem}.txt"), options), Input(stem + own, options)
        text = saved.whole().decode(saved.encoding, "fastcrf.mark")
        if (at := text.find(BAD_BYTES)) >= 0:
            raise saved.error(1 + text.count("\n", 0, at), not_text(saved.encoding))
        text, spans = _located(notes, text) if file.options.labelled else (text, [])
        yield Document(text, spans, notes.name, os.path.basename(stem))
    if texts:  # which nobody has annotated, so they are no examples of a text without spans
        example = next(iter(texts.values()))
        warn(f"{len(texts):,} text(s) with no .ann file were left out, such as {example}")


def _entities(notes: Input) -> Iterator[_Entity]:
    """Read the T lines, and pass over relations, events, attributes and notes."""
    for number, line in notes.lines():
        line = line.lstrip(" \t\ufeff")
        if match := _ENTITY.fullmatch(line):
            pairs = (part.split() for part in match[2].split(";"))
            yield number, match[1], [(int(a), int(b)) for a, b in pairs], match[3]
        elif line.startswith("T") or _LIKE_AN_ENTITY.match(line):
            cause = f"{line!r:.60} is not an id, a tab, a label with offsets, a tab and the text"
            raise notes.error(number, cause)


def _located(notes: Input, saved: str) -> tuple[str, list[Marked]]:
    """Find the reading of the text, and of the offsets, under which every entity quotes rightly.

    The text may have been saved again with a BOM or CRLF since it was annotated.
    """
    written, bare, errors = list(_entities(notes)), saved.removeprefix("\ufeff"), []
    units = UNITS if notes.options.offsets is None else (notes.options.offsets,)
    for unit, text in itertools.product(units, (saved, bare, bare.replace("\r\n", "\n"))):
        convert = converter(text, unit)
        try:
            return text, [span for own in written for span in _spans(notes, own, text, convert)]
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _spans(notes: Input, entity: _Entity, text: str, convert: Callable[[int], int]) -> list[Marked]:
    """Check an entity, and join its parts: BRAT cuts a span at each line end."""
    number, label, written, quoted = entity
    ranges = [(convert(start), convert(stop)) for start, stop in written]
    if not all(0 <= start < stop <= len(text) for start, stop in ranges):
        cause = f"its offsets are reversed or out of range; the text has {len(text)} characters"
        raise notes.error(number, cause)
    found = " ".join(text[start:stop] for start, stop in ranges)
    if quoted is not None and not is_quoted(found, quoted):
        raise notes.error(number, f"the text at its offsets is {found!r:.40}, not {quoted!r:.40}")
    spans: list[Marked] = []
    for start, stop in sorted(ranges):
        if spans and not text[spans[-1][1] : start].strip():
            start, stop = spans[-1][0], max(stop, spans.pop()[1])
        spans.append((start, stop, label))
    return spans
