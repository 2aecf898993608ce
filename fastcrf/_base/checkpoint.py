"""`fit(checkpoint=)`: progress saved as an ordinary model file, with a note of whose it is."""

import contextlib
import numbers
import os
import pickle
import time
import zlib
from collections.abc import Callable
from typing import Any

from fastcrf._base.archive import Arrays, from_json, read_archive, refusing_damage, to_json
from fastcrf._base.estimator import Estimator, fit_of, restore, with_fit, write_model
from fastcrf._core.arrays import digest
from fastcrf._core.files import require_writable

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
    "unseen",
)
_INERT = ("n_jobs", "verbose", "warm_start")  # and these give no reason to train on
_WORK_PER_SAVE = 20  # saving takes at most about a twentieth of the time


def _comparable(option: Any) -> Any:
    if isinstance(option, set | frozenset):
        return sorted(map(repr, option))
    return float(option) if isinstance(option, numbers.Real) else to_json(option)


class _Checksum:
    """A file that keeps only the CRC of what is written to it."""

    value = 0

    def write(self, data: Any) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(data).raw(), self.value)


def _checksum(validation: Any) -> int | None:
    """What tells held-out data from other data; None if it can be read only once."""
    pickler = pickle.Pickler(checksum := _Checksum())
    pickler.fast = True  # or the bytes would depend on which equal strings are one object
    try:
        pickler.dump(tuple(validation))
    except (pickle.PicklingError, AttributeError, RecursionError, TypeError, ValueError):
        return None
    return checksum.value


class Checkpoint:
    """With no path, it finds nothing and saves nothing."""

    def __init__(self, path: str | os.PathLike[str] | None, estimator: Estimator) -> None:
        if path is not None:
            if not isinstance(path, str | os.PathLike):
                raise ValueError(f"checkpoint must be a path, not {path!r:.40}")
            require_writable(path)
        self._path, self._estimator = path, estimator
        self._due = 0.0  # the time of the next save
        self._fingerprint = 0
        self.fit: Any = None  # what `resume` found
        self.is_finished = False  # whether that converged, under the very same options
        self._held_out: dict[str, int | None] = {}
        self.notes: dict[str, Any] = {}  # with `arrays`, what else the solver needs to go on
        self.arrays: Arrays = {}

    def resume(self, job: Callable[[], tuple[Any, ...]], validation: Any = None) -> None:
        """Read the saved fit, if there is one. `job()` tells this data from other data."""
        if self._path is None:
            return
        if validation is not None:
            self._held_out = {"validation": _checksum(validation)}
        params = self._estimator.get_params()
        options = {name: _comparable(v) for name, v in params.items() if name not in _FREE}
        self._fingerprint = digest(self._estimator._kind, options, *job())
        if not os.path.exists(self._path) or not os.path.getsize(self._path):
            return
        saved = with_fit(self._estimator, None)
        with open(self._path, "rb") as file, refusing_damage(self._path):
            document, arrays = read_archive(file)
            self.notes = dict(document.get("checkpoint", ()))
            if is_ours := self.notes.pop("fingerprint", None) == self._fingerprint:
                restore(saved, document, arrays)
                self.is_finished = self._has_finished(document)
        if not is_ours:
            raise ValueError(
                f"{os.fspath(self._path)} cannot be resumed: it is not a checkpoint of this data "
                "and these options, or is from an earlier release. It is left as it is; delete "
                "it, or choose another path"
            )
        self.fit = fit_of(saved)
        self.arrays = {name: array for name, array in arrays.items() if name.startswith("best.")}

    def _has_finished(self, document: dict[str, Any]) -> bool:
        held_out = self.notes.pop("validation", None)
        if self._held_out:
            if held_out is None or held_out != self._held_out["validation"]:
                return False
        elif any("validation_loss" in entry for entry in document["fit"]["history"]):
            return False
        before = {name: from_json(v) for name, v in document["options"].items() if name in _FREE}
        return document["fit"]["converged"] and all(
            _comparable(value) == _comparable(before[name])
            for name, value in self._estimator.get_params().items()
            if name in before and name not in _INERT
        )

    def offer(self, fit: Callable[[], Any]) -> None:
        """Save `fit()` if a save is due."""
        if self._path is not None and (started := time.perf_counter()) >= self._due:
            with contextlib.suppress(PermissionError):  # on Windows, while someone reads it
                self.save(fit(), self.arrays)
            self._due = started + _WORK_PER_SAVE * (time.perf_counter() - started)

    def save(self, fit: Any, arrays: Arrays) -> None:
        if self._path is not None:
            notes = {
                "checkpoint": {**self.notes, **self._held_out, "fingerprint": self._fingerprint}
            }
            write_model(with_fit(self._estimator, fit), self._path, notes, arrays)
