"""BRAT's standoff format: beside each NAME.txt, a NAME.ann with lines such as T1→LOC 3 7→Oslo."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fastcrf._core.errors import warn
from fastcrf._formats.lines import BAD_BYTES, Document, Input
from fastcrf._formats.options import UNITS, Options
from fastcrf._formats.texts.offsets import converter, require_quoted
from fastcrf._labels.alignment import Marked, checked_span

_RANGE = "[0-9]{1,12}[ \t][0-9]{1,12}"
_ENTITY = re.compile(rf"T\S*\t(\S+)[ \t]({_RANGE}(?:;{_RANGE})*+)(?:\t(.*))?", re.DOTALL)
_LIKE_AN_ENTITY = re.compile(rf"[^#\s]++\s++\S++\s++{_RANGE}")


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
        remedy = "for another format, name the files, as in folder/*.spacy"
        raise ValueError(f"{path} has no {suffix} file, as BRAT's folders do; {remedy}")
    texts = {stem: stem + own for stem, own in files if own.lower() == ".txt"}
    for stem, own in found:
        options = Options(file.options.encoding, offsets=file.options.offsets)
        saved, notes = Input(texts.pop(stem, f"{stem}.txt"), options), Input(stem + own, options)
        text = saved.whole().decode(saved.encoding.removesuffix("-sig"), "fastcrf.mark")
        if (at := text.find(BAD_BYTES)) >= 0:
            raise saved.undecodable(1 + text.count("\n", 0, at))
        text, spans = _located(notes, text) if file.options.labelled else (text, [])
        yield Document(text, spans, notes.name, os.path.basename(stem))
    if texts:  # which nobody has annotated, so they are no examples of a text without spans
        example = next(iter(texts.values()))
        warn(f"{len(texts):,} text(s) with no .ann file were left out, such as {example}")


def _located(notes: Input, saved: str) -> tuple[str, list[Marked]]:
    """Find the reading of the text, and of the offsets, under which every entity quotes rightly.

    The text may have been saved again with a BOM or CRLF since it was annotated.
    """
    lines, bare, errors = list(notes.lines()), saved.removeprefix("\ufeff"), []
    units = UNITS if notes.options.offsets is None else (notes.options.offsets,)
    for unit, text in itertools.product(units, (saved, bare, bare.replace("\r\n", "\n"))):
        convert, spans = converter(text, unit), []
        for number, line in lines:
            try:
                spans += _spans(line.lstrip(" \t\ufeff"), text, convert)
            except ValueError as error:
                errors.append((number, str(error)))
                break
        else:
            return text, spans
    raise notes.error(*max(errors, key=lambda own: own[0]))  # of the reading that got furthest


def _spans(line: str, text: str, convert: Callable[[int], int]) -> list[Marked]:
    """Read a T line, and join its parts: BRAT cuts a span at each line end."""
    if (entity := _ENTITY.fullmatch(line)) is None:
        if line.startswith("T") or _LIKE_AN_ENTITY.match(line):
            cause = "is not an id, a tab, a label with offsets, a tab and the text"
            raise ValueError(f"{line!r:.60} {cause}")
        return []  # it is a relation, an event, an attribute or a note
    ranges = (map(convert, map(int, part.split())) for part in entity[2].split(";"))
    parts = [checked_span(text, (*offsets, entity[1])) for offsets in ranges]
    require_quoted(" ".join(text[start:stop] for start, stop, _ in parts), entity[3])
    spans: list[Marked] = []
    for start, stop, label in sorted(parts):
        if spans and not text[spans[-1][1] : start].strip():
            start, stop = spans[-1][0], max(stop, spans.pop()[1])
        spans.append((start, stop, label))
    return spans
