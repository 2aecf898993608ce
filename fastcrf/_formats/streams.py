"""The bytes of a path or an open file, gunzipped if need be, as they arrive."""

import contextlib
import gzip
import io
import itertools
import os
import select
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import IO, Any

from fastcrf._core.limits import GZIP_ALLOWANCE, MAX_EXPANSION

Source = str | os.PathLike[str] | IO[Any]
GZIP = b"\x1f\x8b"

_CHUNK = 1 << 16


class BadStream(ValueError):
    """Compressed data is damaged, or expands too far."""


class Stream(io.RawIOBase):
    """A binary file that is made of chunks, and counts the bytes that were read."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._held, self.n_bytes = chunks, memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def readinto(self, out: Any) -> int:
        self._held = self._held or memoryview(next(self._chunks, b""))
        size = min(len(out), len(self._held))
        out[:size], self._held = self._held[:size], self._held[size:]
        self.n_bytes += size
        return size


def chunks_of(source: Any, on_wait: Callable[[], None] | None = None) -> Generator[bytes]:
    """Read a file, and call `on_wait` before any read that may block. Text comes as UTF-8."""
    with contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            source = stack.enter_context(open(source, "rb"))
        read = getattr(source, "read1", source.read)
        while True:
            if on_wait is not None and not _is_ready(source):
                on_wait()
            if not (chunk := read(_CHUNK)):
                return
            yield chunk.encode(errors="surrogatepass") if isinstance(chunk, str) else chunk


def _is_ready(file: Any) -> bool:
    try:
        return bool(select.select([file], [], [], 0)[0])
    except (OSError, ValueError):  # Windows cannot tell
        return False


def require_modest(n_bytes: int, n_packed: int, allowance: int = GZIP_ALLOWANCE) -> None:
    if n_bytes > MAX_EXPANSION * n_packed + allowance:
        raise BadStream(
            f"the data expands past the limit, {allowance >> 20} MiB and {MAX_EXPANSION} times "
            "its own size; if it is genuine, unpack it first"
        )


def gunzipped(chunks: Iterator[bytes], allowance: int = GZIP_ALLOWANCE) -> Iterator[bytes]:
    """Expand gzip data, and pass on any other data as it is."""
    if len(first := next(chunks, b"")) < len(GZIP):
        first += next(chunks, b"")
    chunks = itertools.chain([first], chunks)
    if not first.startswith(GZIP):
        yield from chunks
        return
    packed, held = Stream(chunks), []
    try:
        with gzip.open(io.BufferedReader(packed)) as file:
            while chunk := file.read1(_CHUNK):
                require_modest(file.tell(), packed.n_bytes, allowance)
                held.append(chunk)
                # Data that expands too well is held back, to be refused before it is slowly parsed.
                if file.tell() <= MAX_EXPANSION * packed.n_bytes:
                    yield from held
                    held = []
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadStream(f"the gzip data is damaged: {error}") from None
    yield from held


def unpacked(file: IO[bytes]) -> io.BufferedReader:
    """Wrap an open file, to read it from where it stands, gunzipped if need be."""
    return io.BufferedReader(Stream(gunzipped(chunks_of(file))), _CHUNK)
