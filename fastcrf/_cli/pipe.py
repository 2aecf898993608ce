"""Input that arrives over time, so that `tag` can answer before it waits for more."""

import io
import os
import re
import select
import stat
from collections.abc import Callable
from typing import Any

from fastcrf._core.files import name_of
from fastcrf._formats.columns import HEAD_LINES
from fastcrf._formats.streams import GZIP

_CHUNK = 1 << 16
_PATIENCE = 0.05  # seconds; a writer that is silent for longer is waiting for an answer
_LONGEST_HEAD = 1 << 20
_WHOLE_SENTENCE = re.compile(rb'(?m)^(?!#|"#|-DOCSTART-)[ \t]*+[^\s][^\n]*+\n[ \t\r,;]*+\n')


def is_pipe(source: Any) -> bool:
    """Whether a path or an open file is anything but a regular file."""
    try:
        mode = os.stat(source if isinstance(source, str) else source.fileno()).st_mode
    except (OSError, ValueError):
        return False
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)


class Pipe(io.RawIOBase):
    """Calls `on_pause` before any read that may have to wait."""

    def __init__(self, source: Any, on_pause: Callable[[], None]) -> None:
        self.name, self._on_pause = name_of(source), on_pause
        self._is_ours = isinstance(source, str)
        self._file = open(source, "rb") if self._is_ours else source  # noqa: SIM115
        self._held = b""

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        if self._is_ours and hasattr(self, "_file"):
            self._file.close()
        super().close()

    def _has_more(self, patience: float) -> bool:
        try:
            return bool(select.select([self._file], [], [], patience)[0])
        except OSError:  # Windows cannot tell, for a pipe
            return False

    def lines_at_hand(self, skip: int, is_by_line: bool) -> int | None:
        """How many lines there are after `skip`, if the writer pauses after a few sentences.

        None if enough have come to tell the file's layout as usual.
        """
        while len(self._held) < _LONGEST_HEAD and (more := self._file.read1(_CHUNK)):
            self._held += more
            n_lines = self._held.count(b"\n") - skip
            if n_lines >= HEAD_LINES or self._held.startswith(GZIP):
                break
            is_whole = n_lines > 0 and (is_by_line or _WHOLE_SENTENCE.search(self._held))
            if is_whole and not self._has_more(_PATIENCE):
                return n_lines
        return None

    def readinto(self, out: Any) -> int:
        if not self._held and len(out):
            if not self._has_more(0):
                self._on_pause()
            self._held = self._file.read1(_CHUNK)
        data, self._held = self._held[: len(out)], self._held[len(out) :]
        out[: len(data)] = data
        return len(data)
