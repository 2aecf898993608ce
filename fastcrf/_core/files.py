"""Write a file so that a failure leaves the earlier one intact."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def _drafting(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, Path]]:
    """A new file beside the target, and the target. Errors name `path`."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to {os.fspath(path)}: it is not a regular file")
    draft = target.with_name(f".fastcrf-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file, target
    except OSError as error:
        if error.filename not in (None, draft, os.fspath(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def require_writable(path: str | os.PathLike[str]) -> None:
    with _drafting(path):
        pass


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Replace a file in one step, so that a failure leaves an earlier one intact."""
    with _drafting(path) as (file, target):
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        if target.exists():
            shutil.copymode(target, file.name)
        os.replace(file.name, target)
