"""Where a command may write, and how text from a file or a model stays text there."""

import contextlib
import csv
import io
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastcrf._formats.cells import as_text
from fastcrf._formats.lines import Row
from fastcrf._formats.texts import brat

# What a terminal obeys and does not show: control codes, and marks that reverse the text.
_CONTROL = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_BREAKS = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})


def printable(line: object) -> str:
    """Spell out the control codes in one line, as JSON does, so that JSON stays valid."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", str(line))


def joined(row: Row, separator: str) -> str:
    """Make one line of a row, in which no cell can become two, nor a formula in CSV."""
    if separator != "\t":
        csv.writer(out := io.StringIO(), delimiter=separator).writerow(map(as_text, row))
        return out.getvalue().removesuffix("\r\n")
    line = "\t".join(row)
    if line.count("\t") < len(row) and "\n" not in line and "\r" not in line:
        return line
    return "\t".join(cell.translate(_BREAKS) for cell in row)


def _files_read(inputs: Iterable[str | None]) -> Iterator[os.stat_result]:
    for path in filter(None, inputs):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # reading will report it
            if path == "-":
                yield os.fstat(sys.stdin.fileno())
            elif brat.is_brat(path):
                paths = map("".join, brat.files_of(Path(path)))
                yield from map(os.stat, filter(os.path.exists, paths))
            else:
                yield os.stat(path)


def require_other_file(output: str | None, inputs: Iterable[str | None]) -> None:
    """Refuse to write into something that the command reads. None is standard output."""
    try:
        target = os.fstat(sys.stdout.fileno()) if output is None else os.stat(output)
    except (OSError, ValueError):  # there is no such file yet
        return
    is_read = any(os.path.samestat(target, own) for own in _files_read(inputs))
    if is_read and stat.S_ISREG(target.st_mode):  # a terminal is both, and loses nothing
        raise ValueError(f"the output {output or 'file'} is also an input")
