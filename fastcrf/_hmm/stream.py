"""Filtering one observation at a time."""

from typing import Any

import numpy as np

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.limits import whole_number
from fastcrf._core.types import Floats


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
        model = self._hmm._model
        joint = self._following + model.scores(self._hmm._observe_one(x), 0, 1)[0]
        top = joint.max()
        if top == -np.inf:
            raise InfeasibleError(
                f"no state that can be reached at position {self._position} emits {x!r:.40}"
            )
        joint -= top
        rest = np.logaddexp.reduce(joint)
        joint -= rest
        self._following = np.logaddexp.reduce(joint[:, None] + model.log_chain[1], axis=0)
        self.log_likelihood += float(top + rest)
        self._position += 1
        return np.exp(joint)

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
