"""BRAT's standoff format: beside each NAME.txt, a NAME.ann with lines such as T1→LOC 3 7→Oslo."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastcrf._formats.lines import BadLine, read_lines, read_text
from fastcrf._formats.texts.document import Document
from fastcrf._labels.alignment import Marked

_RANGE = "[0-9]{1,12} [0-9]{1,12}"
_ENTITY = re.compile(rf"T\S*\t(\S+) ({_RANGE}(?:;{_RANGE})*+)(?:\t(.*))?", re.DOTALL)

_Entity = tuple[int, str, list[tuple[int, int]], str | None]  # line, label, ranges, quoted text


def is_brat(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and (os.path.isdir(source) or Path(source).suffix == ".ann")


def read_documents(source: Any, encoding: str, needs_spans: bool) -> Iterator[Document]:
    """Of a folder and those within it, in the order of their names; or of one pair of files."""
    if not isinstance(source, str | os.PathLike):
        raise ValueError("BRAT's format is a folder, so the source must be a path")
    path, suffix = Path(source), ".ann" if needs_spans else ".txt"
    os.stat(path)  # so that a path that does not exist says so
    found = [path.with_suffix(suffix)] if not path.is_dir() else sorted(path.rglob(f"*{suffix}"))
    found = [own for own in found if not own.name.startswith("._")]  # which macOS adds to archives
    if not found:
        raise ValueError(f"{path} is a folder with no {suffix} file, as BRAT's would have")
    for own in found:
        text = read_text(own.with_suffix(".txt"), encoding)
        spans: list[Marked] = []
        if needs_spans:
            text, spans = _located(own, text, list(_entities(own, encoding)))
        yield Document(text, spans, own, 1, own.stem)


def _entities(path: Path, encoding: str) -> Iterator[_Entity]:
    """Relations, events, attributes and notes are passed over."""
    for number, line in read_lines(path, encoding):
        if match := _ENTITY.fullmatch(line):
            pairs = (part.split() for part in match[2].split(";"))
            yield number, match[1], [(int(a), int(b)) for a, b in pairs], match[3]
        elif line.startswith("T"):
            cause = f"{line!r:.60} is not an id, a tab, a label with offsets, a tab and the text"
            raise BadLine(path, number, cause)


def _misfit(text: str, entity: _Entity) -> str | None:
    _, _, ranges, quoted = entity
    if not all(start < stop <= len(text) for start, stop in ranges):
        return f"its offsets are reversed or out of range; the text has {len(text)} characters"
    found = " ".join(text[start:stop] for start, stop in ranges)
    if quoted is not None and "".join(found.split()) != "".join(quoted.split()):
        return f"the text at its offsets is {found!r:.40}, not {quoted!r:.40}"
    return None


def _located(path: Path, saved: str, entities: list[_Entity]) -> tuple[str, list[Marked]]:
    """The text may have been saved again with a BOM or CRLF. What the entities quote tells."""
    bare = saved.removeprefix("\ufeff")
    for text in saved, bare, bare.replace("\r\n", "\n"):
        if not any(_misfit(text, entity) for entity in entities):
            return text, [span for entity in entities for span in _joined(text, entity)]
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
