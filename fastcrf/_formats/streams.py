"""A path or an open file, plain or gzipped, as bytes or as text."""

import codecs
import collections
import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from typing import IO, Any

from fastcrf._core.limits import GZIP_ALLOWANCE, MAX_EXPANSION

Source = str | os.PathLike[str] | IO[Any]
GZIP = b"\x1f\x8b"

_CHUNK = 1 << 16

# Decoding runs ahead of the lines, so it marks bad bytes, and the line that has them is refused.
BAD_BYTES = "\0"
codecs.register_error("fastcrf.mark", lambda error: (BAD_BYTES, error.end))


class BadStream(ValueError):
    """The bytes cannot be had. Whoever reads them knows the place."""


class _Borrowed(io.RawIOBase):
    """A binary file, whose bytes are counted, and which stays open when this is closed."""

    def __init__(self, file: Any) -> None:
        self._read = getattr(file, "read1", file.read)
        self._head = b""
        self.n_bytes = 0

    def readable(self) -> bool:
        return True

    def begins_with(self, magic: bytes) -> bool:
        while len(self._head) < len(magic) and (more := self._read(len(magic) - len(self._head))):
            self._head += more
        return self._head == magic

    def readinto(self, out: Any) -> int:
        if self._head:
            data, self._head = self._head[: len(out)], self._head[len(out) :]
        else:
            data = self._read(len(out))
        out[: len(data)] = data
        self.n_bytes += len(data)
        return len(data)


class _Gunzipped:
    """What gzip data expands to, unless that is more than any real file does."""

    def __init__(self, packed: _Borrowed, allowance: int) -> None:
        self._packed, self._allowance = packed, allowance
        self._file = gzip.GzipFile(fileobj=io.BufferedReader(packed))
        self._ahead: collections.deque[bytes] = collections.deque()
        self._n_bytes = 0

    def read(self, size: int) -> bytes:
        if not self._ahead:
            self._expand()
        chunk = self._ahead.popleft()
        if len(chunk) > size:
            self._ahead.appendleft(chunk[size:])
        return chunk[:size]

    def _expand(self) -> None:
        """Run ahead while the data expands too well, to refuse it before it is slowly parsed."""
        while True:
            try:
                self._ahead.append(chunk := self._file.read1(_CHUNK))
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise BadStream(f"the gzip data is damaged: {error}") from None
            self._n_bytes += len(chunk)
            excess = self._n_bytes - MAX_EXPANSION * self._packed.n_bytes
            if excess > self._allowance:
                raise BadStream(
                    f"the gzip data expands past the limit, {self._allowance >> 20} MiB and "
                    f"{MAX_EXPANSION} times its own size; if it is genuine, unpack it first"
                )
            if excess <= 0 or not chunk:
                return


def unpacked(file: IO[bytes], allowance: int = GZIP_ALLOWANCE) -> io.BufferedReader:
    """The bytes of an open file from where it stands, gunzipped if need be."""
    raw = _Borrowed(file)
    if raw.begins_with(GZIP):
        raw = _Borrowed(_Gunzipped(raw, allowance))
    return io.BufferedReader(raw, _CHUNK)


@contextlib.contextmanager
def opened_text(
    source: Any, encoding: str, newline: str | None, allowance: int = GZIP_ALLOWANCE
) -> Iterator[IO[str]]:
    """A file that the caller opened stays open. `newline` is as for `open`."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding called {encoding!r}") from None
    with contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            source = stack.enter_context(open(source, "rb"))
        if not hasattr(source, "read"):
            raise ValueError(f"the source must be a path or an open file, not {source!r:.40}")
        if isinstance(source.read(0), str):
            yield source
        else:
            yield io.TextIOWrapper(unpacked(source, allowance), encoding, "fastcrf.mark", newline)
