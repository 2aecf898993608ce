"""FASTA: a line that begins with >, and then the letters of a sequence, on any number of lines.

A chromosome may be one line, so the file is read in blocks.
"""

import functools
import re
from collections.abc import Iterator
from typing import IO

from fastcrf._core.limits import FASTA_GZIP_ALLOWANCE, MAX_LINE_CHARACTERS, require_memory
from fastcrf._formats.lines import BadLine, not_text
from fastcrf._formats.streams import BAD_BYTES, BadStream, Source, opened_text

_BLOCK = 1 << 18
_SPACES = b" \t\r\n"
_MARK = re.compile("[>;#]")  # of a name, and of comments
_STRAY = re.compile("[^ -~\t\r\n]")
_LETTERS = bytes(range(ord("!"), ord("~") + 1)).translate(None, b"0123456789")
_DIGIT = re.compile("[0-9]")
_ALPHABETIC = re.compile("[A-Za-z]")


class _Parser:
    def __init__(self, source: Source, encoding: str) -> None:
        self._source, self._encoding = source, encoding
        self.number = 1  # of the line that it has reached

    def _refusal(self, cause: str) -> BadLine:
        return BadLine(self._source, self.number, cause)

    def parts(self, text: IO[str]) -> Iterator[tuple[bool, str]]:
        """(True, a name) or (False, some letters)."""
        is_line_start = True
        for i, block in enumerate(iter(functools.partial(text.read, _BLOCK), "")):
            if not i:
                block = block.removeprefix("\ufeff")
            has_marks, at = any(mark in block for mark in ">;#"), 0
            while has_marks and (mark := _MARK.search(block, at)):
                start = mark.start()
                yield from self._letters(block[at:start])
                if not (block[start - 1] in "\r\n" if start else is_line_start):
                    raise self._refusal(f"{mark[0]} must begin its line")
                at = block.find("\n", start) + 1
                if not at:
                    block += text.readline(MAX_LINE_CHARACTERS + 1)
                    at = len(block)
                name = self._first_word(block[start + 1 : at])
                if mark[0] == ">":
                    yield True, name
                self.number += 1
            yield from self._letters(block[at:])
            is_line_start = block[-1:] in "\r\n"

    def _first_word(self, line: str) -> str:
        if len(line) > MAX_LINE_CHARACTERS:
            raise self._refusal(f"it is over {MAX_LINE_CHARACTERS:,} characters")
        if BAD_BYTES in line:
            raise self._refusal(not_text(self._encoding))
        return next(iter(line.split(maxsplit=1)), "")

    def _letters(self, lines: str) -> Iterator[tuple[bool, str]]:
        letters = lines.encode(errors="surrogatepass").translate(None, _SPACES)
        if letters.translate(None, _LETTERS):
            self._refuse_strays(lines)
        last = self.number + lines.count("\n")
        if letters:
            self.number += lines.count("\n", 0, len(lines) - len(lines.lstrip()))
            yield False, letters.decode("ascii")
        self.number = last

    def _refuse_strays(self, lines: str) -> None:
        """Digits may make a sequence of their own, such as a mask, but do not mix with letters."""
        if stray := _STRAY.search(lines):
            is_bad = stray[0] == BAD_BYTES
            cause = not_text(self._encoding) if is_bad else f"{stray[0]!r} cannot be in a sequence"
        elif _ALPHABETIC.search(lines) and (stray := _DIGIT.search(lines)):
            cause = "it has numbers among its letters; if they count positions, as GenBank's do, "
            cause += "remove them, or export the record as FASTA"
        else:
            return
        self.number += lines.count("\n", 0, stray.start())
        raise self._refusal(cause)

    def records(self, text: IO[str]) -> Iterator[tuple[str, str]]:
        name, sequence = None, ""
        for is_name, part in self.parts(text):
            if is_name:
                if name is not None:
                    yield name, sequence
                name, sequence = part, ""
            elif name is None:
                raise self._refusal("a FASTA file must begin with a line such as >name")
            else:
                if len(sequence) > _BLOCK:
                    require_memory(len(sequence) + len(part), f"sequence {name!r:.40}", "split it")
                sequence += part  # which CPython does in place; joining would need twice the memory
        if name is not None:
            yield name, sequence


def read_records(source: Source, encoding: str) -> Iterator[tuple[str, str]]:
    parser = _Parser(source, encoding)
    try:
        with opened_text(source, encoding, None, FASTA_GZIP_ALLOWANCE) as text:
            yield from parser.records(text)
    except UnicodeError:
        raise BadLine(source, parser.number, not_text(encoding)) from None
    except BadStream as error:
        raise BadLine(source, parser.number, str(error)) from None
