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

_Entity = tuple[int, str, list[tuple[int, int]], str | None]  # line, label, ranges, quoted text


def is_brat(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and (os.path.isdir(source) or Path(source).suffix.lower() == ".ann")


def files_of(path: Path) -> list[Path]:
    """List the .txt and .ann files of a folder and those within it, or of one pair.

    Hidden files and folders hold editors' stale copies, and what macOS adds to archives.
    """
    if path.is_dir():
        found = sorted(path.rglob("*.*"))
        found = [x for x in found if not any(n[0] == "." for n in x.parts[len(path.parts) :])]
    else:
        found = sorted(path.parent.glob(f"{glob.escape(path.stem)}.???"))
    return [own for own in found if own.suffix.lower() in (".txt", ".ann")]


def read_documents(
    source: Any, encoding: str, needs_spans: bool, offsets: str | None
) -> Iterator[Document]:
    """Read a folder in the order of its files' names, or one pair of files."""
    if not isinstance(source, str | os.PathLike):
        raise ValueError("BRAT's format is a folder, so the source must be a path")
    path, suffix = Path(source), ".ann" if needs_spans else ".txt"
    os.stat(path)  # so that a path that does not exist says so
    files = files_of(path)
    found = [own for own in files if own.suffix.lower() == suffix]
    if not found:
        raise ValueError(f"{path} has no {suffix} file, as BRAT's format would")
    texts = {own.with_suffix(""): own for own in files if own.suffix.lower() == ".txt"}
    for own in found:
        if needs_spans:
            saved = read_text(texts.pop(own.with_suffix(""), own.with_suffix(".txt")), encoding)
            text, spans = _located(own, saved, list(_entities(own, encoding)), offsets)
        else:
            text, spans = read_text(own, encoding), []
        yield Document(text, spans, own, 1, own.stem)
    if needs_spans and texts:  # which nobody has annotated, so they are no examples of "no span"
        example = next(iter(texts.values()))
        warn(f"{len(texts):,} text(s) with no .ann file were left out, such as {example}")


def _entities(path: Path, encoding: str) -> Iterator[_Entity]:
    """Relations, events, attributes and notes are passed over."""
    for number, line in read_lines(path, encoding):
        line = line.lstrip(" \t\ufeff")
        if match := _ENTITY.fullmatch(line):
            pairs = (part.split() for part in match[2].split(";"))
            yield number, match[1], [(int(a), int(b)) for a, b in pairs], match[3]
        elif line.startswith("T"):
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
    path: Path, saved: str, entities: list[_Entity], offsets: str | None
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
