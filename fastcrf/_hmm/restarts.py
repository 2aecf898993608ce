"""How far a fit's restarts have come, for a checkpoint: the current one, and the best before it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastcrf._checkpoint import Checkpoint
from fastcrf._hmm.family import Params
from fastcrf._hmm.model import check_parameter
from fastcrf._limits import whole_number


class Restarts:
    def __init__(
        self, saver: Checkpoint | None, job: Callable[[], Any], fit_of: Callable[[Params], Any]
    ) -> None:
        self._saver, self._fit_of, self.first = saver, fit_of, 0
        self._saved: list[Params] = []
        if saver is None:
            return
        if fit := saver.resume(*job()):
            model, self.first = fit.model, whole_number(saver.notes.get("restart"), "restart", 0)
            best = {
                name: check_parameter(model.family, name, array.reshape(value.shape), model.k)
                for name, value in model.params.items()
                if (array := saver.arrays.get(f"best.{name}.f64")) is not None
            }
            self._saved = [model.params | best, model.params] if best else [model.params]

    def starts(self, number: int, drawn: Params) -> list[Params]:
        """What to climb from at this restart. The saved best needs a step to show its merit."""
        if self._saver:
            self._saver.notes = {"restart": number}
        if number < self.first:
            return []
        return self._saved if number == self.first and self._saved else [drawn]

    def keep(self, params: Callable[[], Params]) -> None:
        if self._saver:
            self._saver.offer(lambda: self._fit_of(params()))

    def remember(self, best: Params) -> None:
        if self._saver:
            self._saver.arrays = {f"best.{name}.f64": value for name, value in best.items()}

    def conclude(self, fit: Any) -> None:
        if self._saver:
            self._saver.arrays = {}
            self._saver.save(fit)
