"""Filtering one observation at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.limits import whole_number
from fastcrf._core.types import Floats
from fastcrf._features.tables import is_pandas
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.families.base import StreamInput
from fastcrf._hmm.inference import log_densities, observe
from fastcrf._hmm.parts import alphabet_of
from fastcrf._hmm.simulation import futures_of, next_states
from fastcrf._hmm.transitions import COEF, log_tables
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs
from fastcrf._labels.values import label_array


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
        self._lags = [
            np.full(factor.lags, np.nan) for factor in hmm._model.factors
        ]  # of the next row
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
        (factor, *others), short_cut = model.factors, None
        if not others and not model.roles.keys:
            short_cut = factor.family._stream_input(engine, model.tables[0], len(factor.columns))
        if short_cut is None:
            short_cut = StreamInput(engine.GivenEmissions(np.zeros((0, model.k))), lambda x: None)
        table = logs(np.eye(model.k)) if model.roles.covariates else model.log_chain[1]
        self._kernel = engine.Filter(short_cut.emissions, table, self._following)
        self._locate, self._columns = short_cut.position, factor.columns

    def __getstate__(self) -> dict[str, Any]:
        names = "_hmm", "_position", "_following", "_lags", "_id", "log_likelihood"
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
        at = self._locate(self._values_in(x) if type(x) is dict else x)
        now = self._read_and_update(x) if at is None else self._kernel.update(at)
        if now is None:
            raise InfeasibleError(
                f"no state that can be reached at position {self._position} emits {x!r:.40}"
            )
        self.log_likelihood += self._kernel.gained
        self._position += 1
        return now

    def _values_in(self, row: dict[Any, Any]) -> Any:
        """Return the responses in a dict, or else the dict, which no short cut takes."""
        values = [row.get(key, row) for key in self._columns]
        return values[0] if len(values) == 1 else values

    def _read(self, x: Any) -> Data:
        model, lengths = self._hmm._model, None
        is_row = is_pandas(x) or isinstance(x, Mapping) or model.roles.keys
        if not is_row and alphabet_of(model.parts) is not None:
            is_wrapped = isinstance(x, np.ndarray | list) and np.size(x) == 1
            # With a length, even a long string is one symbol.
            X, lengths = np.ravel(x) if is_wrapped else label_array([x]), [1]
        else:
            X = model.roles.one_row(x, [*model.columns, *model.emission_covariates])
        data = observe(model, X, lengths, unseen=self._hmm.unseen)[1]
        if len(data) != 1:
            raise ValueError(f"update takes one observation, not {len(data)}")
        return data

    def _with_lags(self, data: Data) -> Data:
        """Fill in the lags of a row, which was read as if it began a sequence."""
        blocks = data.blocks.copy()
        for i, factor in enumerate(self._hmm._model.factors):
            if lags := factor.lags:
                values = blocks[i].values.copy()
                values[0, 1 : 1 + lags] = self._lags[i]
                is_absent = np.isnan(values[0, 1:])
                if is_absent.any() and not is_absent[:lags].any():
                    key = factor.covariates[is_absent.argmax() - lags]
                    raise ValueError(f"column {key!r}: a covariate must not be missing")
                blocks[i] = replace(blocks[i], values=values)
        return replace(data, blocks=blocks)

    def _read_and_update(self, x: Any) -> Floats | None:
        """Take an observation that no short cut does, with every check."""
        model, data = self._hmm._model, self._with_lags(self._read(x))
        row_id = model.roles.id_in(x)
        if row_id is not None and self._id is not None and row_id != self._id:
            raise ValueError(
                f"this stream follows the id {self._id!s:.40}, but the row has {row_id!s:.40}; "
                "begin a stream for each sequence"
            )
        scores, kept = log_densities(model, data)[0], self._following.copy()
        if self._position and data.covariates is not None:
            (table,) = log_tables(model.params[COEF], data.covariates)
            self._following[:] = np.logaddexp.reduce(kept[:, None] + table)
        if (now := self._kernel.update_by(scores)) is None:
            self._following[:] = kept
        else:
            pairs = zip(model.factors, data.blocks, strict=True)
            self._lags = [block.values[0, : factor.lags].copy() for factor, block in pairs]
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
        (covariates,) = futures_of(model, future, steps, 1, of_chain=True)
        ahead = np.exp(self._following)[None]
        if model.roles.covariates:
            return next_states(model, ahead * bool(self._position), covariates, steps)[0][0]
        later = next_states(model, ahead, {}, max(steps - 1, 0))[0][0]
        return np.vstack([ahead / ahead.sum(), later])[:steps]
