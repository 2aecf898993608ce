"""The numbered lines of a text file, and the sentences that readers make of them."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from fastcrf._core.files import name_of
from fastcrf._core.limits import MAX_LINE_CHARACTERS
from fastcrf._formats.streams import BAD_BYTES, BadStream, Source, opened_text

Line = tuple[int, str]
Lines = Iterable[Line]


@dataclass
class Sentence:
    """The tokens of a sentence, with what a tagged copy must keep of the rest."""

    rows: list[tuple[str, ...]] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # the line of each row
    asides: list[tuple[int, str]] = field(default_factory=list)  # (rows before it, other line)


class BadLine(ValueError):
    """Bad input on one line of a file."""

    def __init__(self, source: Any, number: int, cause: str) -> None:
        super().__init__(name_of(source), number, cause)

    def __str__(self) -> str:
        return "{}, line {}: {}".format(*self.args)


def not_text(encoding: str) -> str:
    return f"it is not {encoding} text; name the file's encoding with --encoding or encoding="


def check_comments(comments: Any) -> str | None:
    if comments is not None and not isinstance(comments, str):
        raise ValueError(f"comments must be what comment lines begin with, not {comments!r:.40}")
    return comments


def _ended_lines(text: IO[str]) -> Iterator[str]:
    """Python takes CR CR LF, which is CRLF written as text on Windows, for two ends. It is one."""
    is_after_cr, n_held = False, 0
    for line in iter(functools.partial(text.readline, MAX_LINE_CHARACTERS + 3), ""):
        if is_after_cr:
            if line == "\r":
                n_held += 1
                continue
            if line == "\r\n":
                is_after_cr, n_held = False, 0
                continue
            yield from ("\r" for _ in range(n_held))
        is_after_cr, n_held = line[-1] == "\r", 0
        yield line
    yield from ("\r" for _ in range(n_held))


def read_lines(source: Source, encoding: str, keeps_ends: bool = False) -> Iterator[Line]:
    """Lines are numbered from 1. A file that the caller opened stays open."""
    number = 0
    try:
        with opened_text(source, encoding, newline="") as text:
            for number, ended in enumerate(_ended_lines(text), 1):
                if number == 1:
                    ended = ended.removeprefix("\ufeff")
                line = ended.rstrip("\r\n")
                if BAD_BYTES in line:
                    raise UnicodeError
                if len(line) > MAX_LINE_CHARACTERS:
                    raise BadLine(source, number, f"it is over {MAX_LINE_CHARACTERS:,} characters")
                yield number, ended if keeps_ends else line
    except UnicodeError:
        raise BadLine(source, max(number, 1), not_text(encoding)) from None
    except BadStream as error:
        raise BadLine(source, number + 1, str(error)) from None
