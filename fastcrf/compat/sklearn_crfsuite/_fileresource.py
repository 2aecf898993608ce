"""An estimator's model file. Pickles name this class, and hold its state in this form."""

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

_DATA = "__FILE_RESOURCE_DATA__"


class FileResource:
    """A file that the user named, or else bytes, which get a file only when one is asked for."""

    def __init__(
        self, filename: Any = None, data: bytes | None = None, keeps: bool = False
    ) -> None:
        self._name, self._data, self._keeps = filename, data, keeps

    @property
    def name(self) -> Any:
        if self._name is None and self._data is not None:
            descriptor, self._name = tempfile.mkstemp(".crfsuite", "model")
            with os.fdopen(descriptor, "wb") as file:
                file.write(self._data)
            if not self._keeps:
                weakref.finalize(self, Path(self._name).unlink, missing_ok=True)
        return self._name

    def read(self) -> bytes | None:
        return self._data if self._data or not self._name else Path(self._name).read_bytes()

    def __getstate__(self) -> dict[str, Any]:
        return {"name": None if self._data else self._name, _DATA: self._data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._data, self._keeps = state.get(_DATA), False
        self._name = None if self._data else state["name"]
