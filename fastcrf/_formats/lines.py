"""The numbered lines of a text file, plain or gzipped."""

import codecs
import contextlib
import functools
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from typing import IO, Any

from fastcrf._core.limits import MAX_LINE_CHARACTERS

Source = str | os.PathLike[str] | IO[Any]
GZIP = b"\x1f\x8b"

# Decoding runs ahead of the lines, so it marks bad bytes, and the line that has them is refused.
codecs.register_error("fastcrf.mark", lambda error: ("\0", error.end))


class BadLine(ValueError):
    """Bad input on one line of a file."""

    def __init__(self, source: Any, number: int, cause: str) -> None:
        super().__init__(name_of(source), number, cause)

    def __str__(self) -> str:
        return "{}, line {}: {}".format(*self.args)


def name_of(source: Any) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "<stream>"


def read_lines(source: Source, encoding: str) -> Iterator[tuple[int, str]]:
    """Lines are numbered from 1, and lose their ends. A file that the caller opened stays open."""
    number = 0
    with contextlib.ExitStack() as stack:
        text = _as_text(source, encoding, stack)
        try:
            lines = iter(functools.partial(text.readline, MAX_LINE_CHARACTERS + 2), "")
            for number, line in enumerate(lines, 1):
                line = line.rstrip("\r\n")
                if "\0" in line:
                    raise UnicodeError
                if len(line) > MAX_LINE_CHARACTERS:
                    raise BadLine(source, number, f"it is over {MAX_LINE_CHARACTERS:,} characters")
                yield number, line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError:
            remedy = "name the file's encoding with --encoding or encoding="
            raise BadLine(source, max(number, 1), f"it is not {encoding} text; {remedy}") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BadLine(source, number + 1, f"the gzip data is damaged: {error}") from None


def _as_text(source: Any, encoding: str, stack: contextlib.ExitStack) -> IO[str]:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding called {encoding!r}") from None
    if isinstance(source, str | os.PathLike):
        source = stack.enter_context(open(source, "rb"))  # noqa: SIM115
    if not hasattr(source, "read"):
        raise ValueError(f"the source must be a path or an open file, not {source!r:.40}")
    if isinstance(source.read(0), str):
        return source
    if not hasattr(source, "peek"):
        source = io.BufferedReader(source)
        stack.callback(source.detach)
    if source.peek(2).startswith(GZIP):
        source = stack.enter_context(gzip.open(source))  # noqa: SIM115
    text = io.TextIOWrapper(source, encoding, "fastcrf.mark")
    stack.callback(lambda: text.closed or text.detach())
    return text
