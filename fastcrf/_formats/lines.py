"""The numbered lines of a text file, and the sentences that readers make of them."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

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


def read_lines(source: Source, encoding: str, keeps_ends: bool = False) -> Iterator[Line]:
    """Lines are numbered from 1. A file that the caller opened stays open.

    Python takes CR CR LF, which is CRLF written as text on Windows, for two ends. It is one.
    """
    number, is_after_cr, n_held = 0, False, 0
    lone_cr = "\r" if keeps_ends else ""
    try:
        with opened_text(source, encoding, newline="") as text:
            for ended in iter(functools.partial(text.readline, MAX_LINE_CHARACTERS + 3), ""):
                if is_after_cr:
                    if ended in ("\r", "\r\n"):
                        is_after_cr = ended == "\r"
                        n_held = n_held + 1 if is_after_cr else 0
                        continue
                    yield from ((number + 1 + i, lone_cr) for i in range(n_held))
                    number, n_held = number + n_held, 0
                is_after_cr = ended[-1] == "\r"
                if (number := number + 1) == 1:
                    ended = ended.removeprefix("\ufeff")
                line = ended.rstrip("\r\n")
                if BAD_BYTES in line:
                    raise UnicodeError
                if len(line) > MAX_LINE_CHARACTERS:
                    raise BadLine(source, number, f"it is over {MAX_LINE_CHARACTERS:,} characters")
                yield number, ended if keeps_ends else line
            yield from ((number + 1 + i, lone_cr) for i in range(n_held))
    except UnicodeError:
        raise BadLine(source, max(number, 1), not_text(encoding)) from None
    except BadStream as error:
        raise BadLine(source, number + 1, str(error)) from None


def read_text(source: Source, encoding: str) -> str:
    """All of it, with its line ends and any BOM as they are."""
    try:
        with opened_text(source, encoding, newline="") as file:
            text = file.read()
    except UnicodeError:
        text = BAD_BYTES
    except BadStream as error:
        raise BadLine(source, 1, str(error)) from None
    if (at := text.find(BAD_BYTES)) >= 0:
        raise BadLine(source, 1 + text.count("\n", 0, at), not_text(encoding))
    return text
