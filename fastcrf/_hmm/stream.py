"""Filtering one observation at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.limits import whole_number
from fastcrf._core.types import Floats
from fastcrf._hmm.emissions.family import Listener
from fastcrf._hmm.transitions.logit import log_tables
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.m_step import logs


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
        self._before: Floats | None = None  # what the next row's lags come from
        self._id: Any = None  # of the sequence, once a row has named it
        self.log_likelihood = 0.0
        self._connect()

    def _connect(self) -> None:
        """Make the kernel, which changes `_following` in place.

        With transition covariates, the next table is not known until its row arrives. The kernel
        then gets the identity, so that `_following` holds the present state and not the next.
        """
        model = self._hmm._model
        engine, self._following = engine_for(64, model.k), self._following.copy()
        listener = None if model.roles.keys else model.family.listener(engine, model.prepared)
        if listener is None:
            listener = Listener(engine.GivenEmissions(np.zeros((0, model.k))), lambda x: None)
        table = logs(np.eye(model.k)) if model.roles.covariates else model.log_chain[1]
        self._kernel = engine.Filter(listener.emissions, table, self._following)
        self._locate = listener.position

    def __getstate__(self) -> dict[str, Any]:
        names = "_hmm", "_position", "_following", "_before", "_id", "log_likelihood"
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def update(self, x: Any) -> Floats:
        """Take the next observation. If it is refused, the stream stays as it was.

        Parameters
        ----------
        x : symbol, number or row
            None or NaN if it is missing. A row of named columns may be a dict or a Series. It
            needs no id, and must not have another than the rows before it.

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
        model, observed = self._hmm._model, self._hmm._observe_next(x)
        row_id = model.roles.id_in(x)
        if row_id is not None and self._id is not None and row_id != self._id:
            raise ValueError(
                f"this stream follows the id {self._id!s:.40}, but the row has {row_id!s:.40}; "
                "begin a stream for each sequence"
            )
        data, before = model.family.continued(observed.data, self._before)
        observed, kept = replace(observed, data=data), self._following.copy()
        scores = model.scores(observed, 0, 1)[0]
        if self._position and observed.covariates is not None:
            (table,) = log_tables(model.params, observed.covariates)
            self._following[:] = np.logaddexp.reduce(kept[:, None] + table)
        if (now := self._kernel.update_by(scores)) is None:
            self._following[:] = kept
        else:
            self._before = before
            self._id = self._id if row_id is None else row_id
        return now

    def forecast(self, steps: int, *, future: Any = None) -> Floats:
        """Compute the probability of each state at each of the next positions.

        Parameters
        ----------
        steps : int
            How many positions.
        future : table, optional
            Their covariates, if the transitions have any.

        Returns
        -------
        ndarray of shape (steps, states)
        """
        model, steps = self._hmm._model, whole_number(steps, "steps", 0)
        (covariates,) = model.futures(future, steps, 1, of_chain=True)
        if model.roles.covariates:
            now = np.exp(self._following) if self._position else np.zeros(model.k)
            return model.onward(now, covariates, steps)[0]
        return model.carried(np.exp(self._following)[None], steps)[0]
