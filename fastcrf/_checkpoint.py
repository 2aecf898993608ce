"""`fit(checkpoint=)`: progress saved as an ordinary model file, with a note of whose it is."""

from __future__ import annotations

import numbers
import os
import time
from collections.abc import Callable
from typing import Any

from fastcrf import _archive
from fastcrf._archive import Arrays
from fastcrf._arrays import digest
from fastcrf._estimator import Estimator

# These may change between a fit and its resumption.
_FREE = (
    "algorithm",
    "max_iter",
    "tol",
    "n_jobs",
    "verbose",
    "warm_start",
    "random_state",
    "n_init",
)
_WORK_PER_SAVE = 20  # saving takes at most about a twentieth of the time


def _comparable(option: Any) -> Any:
    if isinstance(option, set | frozenset):
        return sorted(map(repr, option))
    return float(option) if isinstance(option, numbers.Real) else _archive.to_json(option)


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], estimator: Estimator) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path, not {path!r:.40}")
        _archive.require_writable(path)
        self._path, self._estimator, self._due = path, estimator, 0.0
        self._fingerprint = 0
        self.notes: dict[str, Any] = {}  # with `arrays`, what else the solver needs to go on
        self.arrays: Arrays = {}

    def resume(self, *data: Any) -> Any:
        """The saved fit, if there is one. `data` tell this job from others."""
        options = {
            name: _comparable(value)
            for name, value in self._estimator.get_params().items()
            if name not in _FREE
        }
        self._fingerprint = digest(self._estimator._kind, options, *data)
        if not os.path.exists(self._path) or not os.path.getsize(self._path):
            return None
        twin = self._estimator._twin(None)
        with open(self._path, "rb") as file, _archive.refusing_damage(self._path):
            document, arrays = _archive.read(file)
            self.notes = dict(document.get("checkpoint", ()))
            if is_ours := self.notes.pop("fingerprint", None) == self._fingerprint:
                twin._restore(document, arrays)
        if not is_ours:
            raise ValueError(
                f"{os.fspath(self._path)} is not a checkpoint of this data and these options; "
                "delete it, or choose another path"
            )
        self.arrays = {name: array for name, array in arrays.items() if name.startswith("best.")}
        return twin._fitted

    def offer(self, fit: Callable[[], Any]) -> None:
        if time.perf_counter() >= self._due:
            started = time.perf_counter()
            self.save(fit())
            self._due = started + _WORK_PER_SAVE * (time.perf_counter() - started)

    def save(self, fit: Any) -> None:
        notes = {"checkpoint": {**self.notes, "fingerprint": self._fingerprint}}
        self._estimator._twin(fit)._write(self._path, notes, self.arrays)
