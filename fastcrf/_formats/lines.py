"""A file that is being read, as bytes or numbered lines, and what readers make of it."""

import codecs
import functools
import io
import itertools
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastcrf._core.files import name_of
from fastcrf._core.limits import GZIP_ALLOWANCE, MAX_DOCUMENT, MAX_LINE_CHARACTERS
from fastcrf._formats.options import Options
from fastcrf._formats.streams import BadStream, Source, Stream, chunks_of, gunzipped

Row = tuple[str, ...]

HEAD_LINES = 100  # from which the layout is told; comments do not count
_LONGEST_HEAD = 10_000  # lines, if nearly all of them are comments
_LINE_END = re.compile("\r{1,3}\n|\r")  # CR CR LF is CRLF that was written as text on Windows

# Decoding runs ahead of the lines, so it marks bad bytes, and the line that has them is refused.
BAD_BYTES = "\0"
codecs.register_error("fastcrf.mark", lambda error: (BAD_BYTES, error.end))


@dataclass
class Sentence:
    """The tokens of a sentence, with what a tagged copy must keep of the rest."""

    rows: list[Row] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # the line of each row
    asides: list[tuple[int, str]] = field(default_factory=list)  # (rows before it, other line)
    items: list[dict[str, float]] = field(default_factory=list)  # CRFsuite's attributes
    weight: float = 1.0


class Document(NamedTuple):
    """A text with its spans, and the place in a file where it stands."""

    text: str
    spans: list[Any]
    place: str
    identifier: Any = None  # what a tagged copy keeps as "id"

    def error(self, cause: str) -> ValueError:
        return ValueError(f"{self.place}: {cause}")


def most(answers: Iterable[bool]) -> bool:
    answers = list(answers)
    return 2 * sum(answers) > len(answers)


def not_text(encoding: str) -> str:
    return f"it is not {encoding} text; name the file's encoding with --encoding or encoding="


class Input:
    """A file or a pipe. It is read once, but until then its beginning can be peeked at.

    `is_enough` may end the `head` early, and `on_wait` is called before a read that may block.
    """

    is_enough: Callable[[list[str]], bool] | None = None
    is_predicted = False  # whether its records have proved to be such as `tag` writes

    def __init__(
        self,
        source: Source,
        options: Options,
        on_wait: Callable[[], None] | None = None,
        allowance: int = GZIP_ALLOWANCE,
    ) -> None:
        self.is_path = isinstance(source, str | os.PathLike)
        if not (self.is_path or hasattr(source, "read")):
            raise ValueError(f"the source must be a path or an open file, not {source!r:.40}")
        is_text = not self.is_path and isinstance(source.read(0), str)  # type: ignore[union-attr]
        self.name, self.options = name_of(source), options
        self.suffix = os.path.splitext(self.name.lower().removesuffix(".gz"))[1]
        encoding = "utf-8" if is_text else codecs.lookup(options.encoding).name
        self.encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        self.unit = "line"  # what a place counts
        self.titles: list[str] = []  # the first lines that `skip` passed over
        self.last_line = ""  # if it has no line end, once all are read
        chunks = chunks_of(source, on_wait)
        weakref.finalize(self, chunks.close)  # an error leaves it half read, with its file open
        self._chunks = self._named(gunzipped(chunks, allowance))

    def _named(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except (BadStream, UnicodeError) as error:
            raise ValueError(f"{self.name}: {error}") from None

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def error(self, number: int, cause: str) -> ValueError:
        return ValueError(f"{self.place(number)}: {cause}")

    def undecodable(self, number: int) -> ValueError:
        if self.encoding != "utf-16" and self.start[:2] in (b"\xff\xfe", b"\xfe\xff"):
            return self.error(number, "it is UTF-16; pass --encoding utf-16 or encoding='utf-16'")
        return self.error(number, not_text(self.options.encoding))

    def _read(self, peeks: bool) -> Iterator[bytes]:
        chunks = self._chunks
        if peeks:
            self._chunks, chunks = itertools.tee(chunks)
        return chunks

    def binary(self, peeks: bool = False) -> io.BufferedReader:
        return io.BufferedReader(Stream(self._read(peeks)))

    def whole(self) -> bytes:
        """Read all the bytes, for a format that cannot be read a line at a time."""
        if len(data := self.binary().read(MAX_DOCUMENT + 1)) > MAX_DOCUMENT:
            raise ValueError(f"{self.name} is over {MAX_DOCUMENT:,} bytes; split it")
        return data

    def blocks(self, peeks: bool = False) -> Iterator[str]:
        """Yield the text as it arrives, with LF for every kind of line end."""
        held = ""
        try:
            for block in codecs.iterdecode(self._read(peeks), self.encoding, "fastcrf.mark"):
                block = held + block
                held = block[-3:][len(block[-3:].rstrip("\r")) :]  # an LF may yet follow these
                yield _LINE_END.sub("\n", block.removesuffix(held)) if "\r" in block else block
        except UnicodeError:  # UTF-16 without its BOM
            raise self.undecodable(1) from None
        yield "\n" * len(held)

    @functools.cached_property
    def start(self) -> bytes:
        """The first bytes of the first line that is not blank."""
        lines = iter(functools.partial(self.binary(peeks=True).readline, 64), b"")
        return next(filter(bytes.strip, itertools.islice(lines, HEAD_LINES)), b"")

    @property
    def opening(self) -> bytes:
        """`start` in ASCII, if the file is in UTF-8 or UTF-16, without a BOM or an indent."""
        return self.start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t")

    @functools.cached_property
    def head(self) -> list[str]:
        """The first lines, from which the format and the layout are told."""
        head, n_comments = [], 0
        for _, line in itertools.islice(self.lines(peeks=True), _LONGEST_HEAD):
            head.append(line)
            n_comments += line.startswith(("#", '"#'))
            if len(head) - n_comments >= HEAD_LINES or (self.is_enough and self.is_enough(head)):
                break
        return head

    def lines(self, peeks: bool = False) -> Iterator[tuple[int, str]]:
        """Yield each line after those that `skip` passes over, with its number from 1."""
        is_markup = self.opening.startswith((b"[", b"{", b"<"))  # which may be all on one line
        longest = MAX_DOCUMENT if is_markup else MAX_LINE_CHARACTERS
        first, skip = 1, self.options.skip
        for lines in self._split(peeks, longest):
            if max(map(len, lines)) > longest:
                raise self.error(first, f"it is over {longest:,} characters")
            for number, line in enumerate(lines, first):
                if BAD_BYTES in line:
                    raise self.undecodable(number)
                if line[:1] == "\ufeff" and (number == 1 or line[1:2].strip()):
                    line = line[1:]  # each of several joined files may have brought its BOM
                if number > skip:
                    yield number, line
                elif len(self.titles) < min(number, HEAD_LINES):
                    self.titles.append(line)
            first += len(lines)

    def _split(self, peeks: bool, longest: int) -> Iterator[list[str]]:
        """Yield the lines that end in each block. One that grows too long is not awaited."""
        unended = ""
        for block in self.blocks(peeks):
            first, *lines = block.split("\n")
            unended += first
            if lines or len(unended) > longest:
                yield [unended, *lines[:-1]]
                unended = lines[-1]
        self.last_line = unended
        yield from [[unended]] if unended else []
