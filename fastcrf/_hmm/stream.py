"""Filtering one observation at a time."""

from typing import Any

import numpy as np

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.limits import whole_number
from fastcrf._core.types import Floats
from fastcrf._hmm.cautions import warn_of_forced_start
from fastcrf._hmm.emissions.family import Listener
from fastcrf._kernels import engine_for


class Stream:
    """The state of an `HMM` as observations arrive. It can be pickled, and does not grow.

    Attributes
    ----------
    log_likelihood : float
        Of all observations so far.
    """

    def __init__(self, hmm: Any) -> None:
        self._hmm, self._position = hmm, 0
        self._following = hmm._model.log_chain[0]  # in logs, since a faint state may win later
        self.log_likelihood = 0.0
        self._connect()

    def _connect(self) -> None:
        """Make the kernel, which changes `_following` in place."""
        model = self._hmm._model
        engine, self._following = engine_for(64, model.k), self._following.copy()
        listener = model.family.listener(engine, model.prepared)
        if listener is None:
            listener = Listener(engine.GivenEmissions(np.zeros((0, model.k))), lambda x: None)
        self._kernel = engine.Filter(listener.emissions, model.log_chain[1], self._following)
        self._locate = listener.position

    def __getstate__(self) -> dict[str, Any]:
        names = "_hmm", "_position", "_following", "log_likelihood"
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def update(self, x: Any) -> Floats:
        """Take the next observation. If it is refused, the stream stays as it was.

        Parameters
        ----------
        x : symbol, number or row
            None or NaN if it is missing.

        Returns
        -------
        ndarray of shape (states,)
            The probability of each state now, given all observations so far.
        """
        at = self._locate(x) if self._position else None
        now = self._read_and_update(x) if at is None else self._kernel.update(at)
        if now is None:
            raise InfeasibleError(
                f"no state that can be reached at position {self._position} emits {x!r:.40}"
            )
        self.log_likelihood += self._kernel.gained
        self._position += 1
        return now

    def _read_and_update(self, x: Any) -> Floats | None:
        """With every check, for the first observation and for any that is unusual."""
        observed = self._hmm._observe_one(x)
        if not self._position:
            warn_of_forced_start(self._hmm._fit, observed)
        return self._kernel.update_by(self._hmm._model.scores(observed, 0, 1)[0])

    def forecast(self, steps: int) -> Floats:
        """Compute the probability of each state at each of the next positions.

        Parameters
        ----------
        steps : int
            How many positions.

        Returns
        -------
        ndarray of shape (steps, states)
        """
        following = np.exp(self._following)[None]
        return self._hmm._model.forecast(following, whole_number(steps, "steps", 0))[0]
