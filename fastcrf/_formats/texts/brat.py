"""BRAT's standoff format: beside each NAME.txt, a NAME.ann with lines such as T1→LOC 3 7→Oslo."""

import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastcrf._core.errors import warn
from fastcrf._formats.lines import BadLine, read_lines, read_text
from fastcrf._formats.texts.document import Document
from fastcrf._formats.texts.offsets import UNITS, converter
from fastcrf._labels.alignment import Marked

_RANGE = "[0-9]{1,12} [0-9]{1,12}"
_ENTITY = re.compile(rf"T\S*\t(\S+) ({_RANGE}(?:;{_RANGE})*+)(?:\t(.*))?", re.DOTALL)
_LIKE_AN_ENTITY = re.compile(rf"[^#\s]++\s++\S++\s++{_RANGE}")

_Entity = tuple[int, str, list[tuple[int, int]], str | None]  # line, label, ranges, quoted text


def is_brat(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and (os.path.isdir(source) or Path(source).suffix.lower() == ".ann")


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


def read_documents(
    source: Any, encoding: str, needs_spans: bool, offsets: str | None
) -> Iterator[Document]:
    """Read a folder in the order of its files' names, or one pair of files."""
    if not isinstance(source, str | os.PathLike):
        raise ValueError("BRAT's format is a folder, so the source must be a path")
    path, suffix = Path(source), ".ann" if needs_spans else ".txt"
    os.stat(path)  # so that a path that does not exist says so
    files = files_of(path)
    found = [(stem, own) for stem, own in files if own.lower() == suffix]
    if not found:
        raise ValueError(f"{path} has no {suffix} file, as BRAT's format would")
    texts = {stem: stem + own for stem, own in files if own.lower() == ".txt"}
    for stem, own in found:
        text = read_text(texts.pop(stem, f"{stem}.txt"), encoding)
        spans: list[Marked] = []
        if needs_spans:
            text, spans = _located(stem + own, text, list(_entities(stem + own, encoding)), offsets)
        yield Document(text, spans, stem + own, 1, os.path.basename(stem))
    if texts:  # which nobody has annotated, so they are no examples of a text without spans
        example = next(iter(texts.values()))
        warn(f"{len(texts):,} text(s) with no .ann file were left out, such as {example}")


def _entities(path: str, encoding: str) -> Iterator[_Entity]:
    """Relations, events, attributes and notes are passed over."""
    for number, line in read_lines(path, encoding):
        line = line.lstrip(" \t\ufeff")
        if match := _ENTITY.fullmatch(line):
            pairs = (part.split() for part in match[2].split(";"))
            yield number, match[1], [(int(a), int(b)) for a, b in pairs], match[3]
        elif line.startswith("T") or _LIKE_AN_ENTITY.match(line):
            cause = f"{line!r:.60} is not an id, a tab, a label with offsets, a tab and the text"
            raise BadLine(path, number, cause)


def _misfit(text: str, entity: _Entity) -> str | None:
    _, _, ranges, quoted = entity
    if not all(0 <= start < stop <= len(text) for start, stop in ranges):
        return f"its offsets are reversed or out of range; the text has {len(text)} characters"
    found = " ".join(text[start:stop] for start, stop in ranges)
    if quoted is not None and "".join(found.split()) != "".join(quoted.split()):
        return f"the text at its offsets is {found!r:.40}, not {quoted!r:.40}"
    return None


def _converted(text: str, entities: list[_Entity], unit: str) -> list[_Entity]:
    if unit == "code-points":
        return entities
    convert = converter(text, unit)
    return [
        (number, label, [(convert(start), convert(stop)) for start, stop in ranges], quoted)
        for number, label, ranges, quoted in entities
    ]


def _located(
    path: str, saved: str, entities: list[_Entity], offsets: str | None
) -> tuple[str, list[Marked]]:
    """Find the reading of the text, and of the offsets, under which every entity quotes rightly.

    The text may have been saved again with a BOM or CRLF since it was annotated.
    """
    bare, units = saved.removeprefix("\ufeff"), UNITS if offsets is None else (offsets,)
    for unit, text in itertools.product(units, (saved, bare, bare.replace("\r\n", "\n"))):
        converted = _converted(text, entities, unit)
        if not any(_misfit(text, entity) for entity in converted):
            return text, [span for entity in converted for span in _joined(text, entity)]
    entities = _converted(saved, entities, units[0])
    entity = next(entity for entity in entities if _misfit(saved, entity))
    raise BadLine(path, entity[0], str(_misfit(saved, entity)))


def _joined(text: str, entity: _Entity) -> list[Marked]:
    """BRAT cuts a span at each line end. Parts with more than white space between stay apart."""
    _, label, ranges, _ = entity
    spans: list[Marked] = []
    for start, stop in sorted(ranges):
        if spans and not text[spans[-1][1] : start].strip():
            start, stop = spans[-1][0], max(stop, spans.pop()[1])
        spans.append((start, stop, label))
    return spans
