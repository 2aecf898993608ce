"""FASTA: a line that begins with >, and then the letters of a sequence, on any number of lines.

A chromosome may be one line, so the file is read in blocks.
"""

import io
import re
from collections.abc import Iterator

from fastcrf._core.limits import MAX_LINE_CHARACTERS, require_memory
from fastcrf._formats.lines import BAD_BYTES, Input, not_text

_BLOCK = 1 << 18
_MARKED = re.compile(r"(?m)^([>;#].*)")  # a name, or a comment
_LETTERS = bytes(range(ord("!"), ord("~") + 1)).translate(None, b"0123456789>;#")
_STRAY = re.compile("[^ -~\t\n]|[>;#]")
_LIKE_A_SEQUENCE = re.compile(r"(?m)^[ \t]*+([ACGTUNacgtun][ACGTUNacgtun \t]*+|[A-Z*-]++)$")


def _pieces(file: Input) -> Iterator[tuple[int, str, bool]]:
    """Yield each marked line, and the text between them, with its line and whether it is marked."""
    text = io.TextIOWrapper(file.binary(), file.encoding, "fastcrf.mark")
    number, before = 1, "\n"
    while block := text.read(_BLOCK):
        block = before + block  # a space, unless the block begins a line
        if _MARKED.match(block, block.rfind("\n") + 1):
            block += text.readline(MAX_LINE_CHARACTERS + 1)
        before = "\n" if block[-1] == "\n" else " "
        number -= block[0] == "\n"
        has_marks = any(mark in block for mark in ">;#")
        for i, piece in enumerate(_MARKED.split(block) if has_marks else [block]):
            yield number, piece, i % 2 == 1
            number += piece.count("\n")


def _letters(file: Input, number: int, lines: str) -> str:
    letters = lines.encode(errors="surrogatepass").translate(None, b" \t\n")
    if not letters.translate(None, _LETTERS):
        return letters.decode("ascii")
    if stray := _STRAY.search(lines):
        causes = {mark: f"{mark} must begin its line" for mark in ">;#"}
        causes[BAD_BYTES] = not_text(file.options.encoding)
        cause = causes.get(stray[0], f"{stray[0]!r} cannot be in a sequence")
    elif re.search("[A-Za-z]", lines) and (stray := re.search("[0-9]", lines)):
        cause = "it has numbers among its letters; if they count positions, as GenBank's do, "
        cause += "remove them, or export the record as FASTA"
    else:  # digits may make a sequence of their own, such as a mask
        return letters.decode("ascii")
    raise file.error(number + lines.count("\n", 0, stray.start()), cause)


def read_records(file: Input) -> Iterator[tuple[str, str]]:
    name, sequence, title = None, "", 0
    for number, piece, is_marked in _pieces(file):
        if (is_marked or name is None) and BAD_BYTES in piece:
            raise file.undecodable(number)
        if is_marked and len(piece) > MAX_LINE_CHARACTERS:
            raise file.error(number, f"it is over {MAX_LINE_CHARACTERS:,} characters")
        if is_marked and piece[0] == ">":
            if name is not None:
                yield name, sequence
            name, sequence = next(iter(piece[1:].split(maxsplit=1)), ""), ""
        elif not is_marked and name is not None:
            if len(sequence) > _BLOCK:
                require_memory(len(sequence) + len(piece), f"sequence {name!r:.40}", "split it")
            sequence += _letters(file, number, piece)  # in place; a join would double the memory
        elif not is_marked and piece.strip():
            title = title or number + piece.count("\n", 0, len(piece) - len(piece.lstrip()))
            if _LIKE_A_SEQUENCE.search(piece) or ">" in piece:
                break
    if name is not None:
        yield name, sequence
    elif title:
        raise file.error(title, "a FASTA record must begin with a line such as >name")
