"""Save a fit's progress as an ordinary model file, with a fingerprint of its data and options."""

import contextlib
import json
import numbers
import os
import pickle
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcrf._base.archive import Arrays, from_json, read_archive, refusing_damage, to_json
from fastcrf._base.estimator import Estimator, fit_of, restore, with_fit, write_model
from fastcrf._core.arrays import digest, unwrapped
from fastcrf._core.files import require_writable

# Options that may change between a fit and its resumption. A change in the first three is no reason
# to go on with a fit that has converged.
_WITHOUT_EFFECT = ("n_jobs", "verbose", "warm_start")
_MAY_CHANGE = (*_WITHOUT_EFFECT, "algorithm", "max_iter", "tol", "random_state", "n_init", "unseen")
_WORK_PER_SAVE = 20  # saving takes at most about a twentieth of the time
_CANNOT_SERIALISE = pickle.PicklingError, AttributeError, RecursionError, TypeError, ValueError


def _comparable(option: Any) -> Any:
    """Convert an option so that 1 equals 1.0, and the order of a set does not matter."""
    if isinstance(option, set | frozenset):
        return sorted(map(repr, option))
    return float(option) if isinstance(option, numbers.Real) else to_json(option)


def _json_stand_in(value: Any) -> Any:
    """Represent a set, an array or another object that JSON lacks by its contents."""
    if isinstance(value, set | frozenset):
        return _comparable(value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.tolist()
    return zlib.crc32(pickle.dumps(value)) if (plain := unwrapped(value)) is value else plain


def _checksum(validation: Any) -> int | None:
    """Compute a checksum of held-out data, or return None if it can be read only once.

    JSON is tried first, because a pickle also depends on which equal strings are one object.
    """
    for serialise in json.JSONEncoder(default=_json_stand_in).encode, pickle.dumps:
        with contextlib.suppress(*_CANNOT_SERIALISE):
            return digest(serialise(tuple(validation)))
    return None


@dataclass
class Checkpoint:
    """The state that a solver resumes from and leaves for the next save. A new fit's is empty."""

    fit: Any = None
    notes: dict[str, Any] = field(default_factory=dict)  # such as the number of the restart
    arrays: Arrays = field(default_factory=dict)  # such as the best parameters of earlier restarts


class CheckpointFile:
    """The file in which one estimator keeps its `checkpoint`."""

    def __init__(self, path: str | os.PathLike[str], estimator: Estimator) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path, not {path!r:.40}")
        require_writable(path)
        self._path, self._estimator = path, estimator
        self._next_save = 0.0  # by time.perf_counter
        self._fingerprint = 0
        self._held_out: dict[str, int | None] = {}
        self.checkpoint = Checkpoint()

    def resume(self, job: tuple[Any, ...], validation: Any) -> bool:
        """Read the checkpoint, if there is one, and return whether its fit is already finished.

        `job` identifies the training data.
        """
        if validation is not None:
            self._held_out = {"validation": _checksum(validation)}
        params = self._estimator.get_params()
        options = {name: _comparable(v) for name, v in params.items() if name not in _MAY_CHANGE}
        self._fingerprint = digest(self._estimator._kind, options, *job)
        if not os.path.exists(self._path) or not os.path.getsize(self._path):
            return False
        with open(self._path, "rb") as file, refusing_damage(self._path):
            document, arrays = read_archive(file)
            notes = dict(document.get("checkpoint", ()))
            if notes.pop("fingerprint", None) == self._fingerprint:
                restore(saved := with_fit(self._estimator, None), document, arrays)
                held_out = notes.pop("validation", None)
                best = {name: array for name, array in arrays.items() if name.startswith("best.")}
                self.checkpoint = Checkpoint(fit_of(saved), notes, best)
                return self._has_finished(document, held_out)
        raise ValueError(
            f"{os.fspath(self._path)} cannot be resumed: it is not a checkpoint of this data "
            "and these options, or is from an earlier release. It is left as it is; delete "
            "it, or choose another path"
        )

    def _has_finished(self, document: dict[str, Any], held_out: int | None) -> bool:
        """Tell whether the saved fit converged, with the same options and held-out data."""
        if self._held_out:
            if held_out is None or held_out != self._held_out["validation"]:
                return False
        elif any("validation_loss" in entry for entry in document["fit"]["history"]):
            return False
        before = {
            name: from_json(v) for name, v in document["options"].items() if name in _MAY_CHANGE
        }
        return document["fit"]["converged"] and all(
            _comparable(value) == _comparable(before[name])
            for name, value in self._estimator.get_params().items()
            if name in before and name not in _WITHOUT_EFFECT
        )

    def offer(self, fit: Callable[[], Any]) -> None:
        """Save `fit()` if a save is due."""
        if (started := time.perf_counter()) >= self._next_save:
            with contextlib.suppress(PermissionError):  # on Windows, while someone reads it
                self.save(fit(), self.checkpoint.arrays)
            self._next_save = started + _WORK_PER_SAVE * (time.perf_counter() - started)

    def save(self, fit: Any, arrays: Arrays) -> None:
        notes = {**self.checkpoint.notes, **self._held_out, "fingerprint": self._fingerprint}
        write_model(with_fit(self._estimator, fit), self._path, {"checkpoint": notes}, arrays)
