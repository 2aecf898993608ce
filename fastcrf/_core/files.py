"""Write a file so that a failure leaves the earlier one intact.

It is written as a draft beside its target, and renamed. The writer holds a lock on its draft, so
one that is not locked was left by a killed process, and the next save in that folder removes it.
"""

import contextlib
import io
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

FilePath = str | os.PathLike[str]
PathOrFile = FilePath | IO[bytes]

_DRAFT = re.compile(r"\.fastcrf-[0-9a-f]{16}\.tmp")
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)  # seconds, while Windows has the target open elsewhere
_SETTLED = 60  # seconds after which a closed draft on Windows is not about to be renamed


def name_of(source: Any) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "<stream>"


def require_binary(file: Any, method: str) -> None:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise ValueError(f"expected a path, or a file opened in binary mode, not {file!r:.60}")


def _is_windows() -> bool:
    return sys.platform == "win32"


def _lock(file: BinaryIO, waits: bool) -> None:
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))


def _clear_drafts(folder: Path) -> None:
    drafts = []
    with contextlib.suppress(OSError):  # a folder may be writable but not readable
        drafts = [folder / name for name in filter(_DRAFT.fullmatch, os.listdir(folder))]
    for draft in drafts:
        with contextlib.suppress(OSError):  # it is in use, or is another user's
            if _is_windows():  # which refuses to remove an open file
                if time.time() - draft.stat().st_mtime > _SETTLED:
                    draft.unlink()
            elif draft.is_file():
                with open(draft, "r+b") as file:
                    _lock(file, waits=False)
                    draft.unlink()


def _open_draft(draft: Path) -> BinaryIO:
    while True:
        file = open(draft, "xb")  # noqa: SIM115
        if not _is_windows():
            with contextlib.suppress(OSError):  # without locks, nobody clears it either
                _lock(file, waits=True)
        if draft.exists():  # another save may have cleared it just before the lock
            return file
        file.close()


@contextlib.contextmanager
def _drafting(path: FilePath) -> Iterator[tuple[BinaryIO, Path]]:
    """Open a new file beside the target, and yield it with the target. Errors name `path`."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to {os.fspath(path)}: it is not a regular file")
    _clear_drafts(target.parent)
    draft = target.with_name(f".fastcrf-{secrets.token_hex(8)}.tmp")
    try:
        with _open_draft(draft) as file:
            yield file, target
    except OSError as error:
        if error.filename not in (None, draft, os.fspath(draft)):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def require_writable(path: FilePath) -> None:
    with _drafting(path):
        pass


def _rename_on_windows(draft: str, target: Path) -> None:
    """Retry the rename, since an open target is refused, and virus scanners open each new file."""
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            number = error.errno
    raise PermissionError(number, "it is read-only, or open in another program")


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a loss of power, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Replace a file in one step, so that a failure leaves an earlier one intact."""
    with _drafting(path) as (file, target):
        yield file
        file.flush()
        os.fsync(file.fileno())
        if _is_windows():
            file.close()
            _rename_on_windows(file.name, target)
        else:
            if target.exists():
                shutil.copymode(target, file.name)
            os.replace(file.name, target)
            _sync_folder(target.parent)


@contextlib.contextmanager
def saving(target: PathOrFile) -> Iterator[BinaryIO]:
    """Yield a file that can seek, whose bytes replace a path's or are written to an open file."""
    if isinstance(target, str | bytes | os.PathLike):
        with replacing(os.fsdecode(target)) as file:
            yield file
        return
    require_binary(target, "write")
    yield (whole := io.BytesIO())
    whole.seek(0)
    shutil.copyfileobj(whole, target)
