"""Filtering one observation at a time."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.limits import whole_number
from fastcrf._core.types import Bools, Floats
from fastcrf._features.tables import is_pandas
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.data.named_tuples import as_row
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.families.base import StreamInput
from fastcrf._hmm.inference import observe, passes_over
from fastcrf._hmm.parts import is_symbols
from fastcrf._hmm.simulation import futures_of, log_tables, next_states
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs
from fastcrf._labels.values import label_array

_FAINTEST = 700  # in logs: a stay that is less likely than this is not kept
_CONNECTED = "_kernel", "_locate", "_stays"  # what a pickle leaves out, and makes again


class Stream:
    """The state of an `HMM` as observations arrive. It can be pickled, and does not grow.

    Attributes
    ----------
    log_likelihood : float
        Of all observations so far.
    """

    def __init__(self, hmm: Any) -> None:
        self._hmm, self._position = hmm, 0
        model = hmm._model
        # In logs, since a faint state may win later.
        self._following = model.hidden_starts(model.log_chain[0][None])[0]
        self._before: Floats | None = None  # the chain's columns in the last row
        self._remaining: Floats | None = None  # with durations, log P(state, rows left in its stay)
        self._lags = [np.full(f.n_lagged, np.nan) for f in model.factors]  # of the next row
        self._id: Any = None  # of the sequence, once a row has named it
        self.log_likelihood = 0.0
        self._connect()

    def _connect(self) -> None:
        """Make the kernel, which changes `_following` in place.

        Unless the chain is plain, a step is taken here, once its row has arrived. The kernel then
        gets the identity, so that `_following` holds the present state and not the next.
        """
        model = self._hmm._model
        k, self._following = model.n_hidden, self._following.copy()
        self._has_durations = isinstance(model.transitions, Durations)
        self._is_plain = not (model.roles.of_chain or self._has_durations or model.memory)
        engine, (factor, *others), short_cut = engine_for(64, k), model.factors, None
        if not others and not model.roles.keys and self._is_plain and not factor.n_terms:
            short_cut = factor.family._stream_input(engine, model.tables[0], len(factor.columns))
        if short_cut is None:
            short_cut = StreamInput(engine.GivenEmissions(np.zeros((0, k))), lambda x: None)
        table = model.log_chain[1] if self._is_plain else logs(np.eye(k))
        self._kernel = engine.Filter(short_cut.emissions, table, self._following)
        self._locate, self._columns = short_cut.position, factor.columns

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CONNECTED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def update(self, x: Any) -> Floats:
        """Take the next observation. If it is refused, the stream stays as it was.

        Parameters
        ----------
        x : symbol, number or row
            None or NaN if it is missing. A row of named columns may be a dict, a Series or a
            named tuple. It needs no id, and must not have another than the rows before it.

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
        model = self._hmm._model
        is_symbol = is_symbols(model.parts, model.roles)
        lengths = [1] if is_symbol else None  # with a length, even a long string is one symbol
        if is_symbol and not (is_pandas(x) or isinstance(x, Mapping)):
            is_wrapped = isinstance(x, np.ndarray | list) and np.size(x) == 1
            X = np.ravel(x) if is_wrapped else label_array([x])
        else:
            X = model.roles.one_row(x, [*model.columns, *model.emission_covariates])
        if self._position and model.transitions.of_start:  # only the first row needs those
            roles = replace(model.roles, start_covariates=())
            if isinstance(X, Mapping) or model.parts[0].prefix or model.roles.names:
                model = replace(model, roles=roles)
        data = observe(model, X, None, lengths, unseen=self._hmm.unseen)[1]
        if len(data) != 1:
            raise ValueError(f"update takes one observation, not {len(data)}")
        return data

    def _with_lags(self, data: Data) -> Data:
        """Fill in the lags of a row, which was read as if it began a sequence."""
        blocks = data.blocks.copy()
        for i, factor in enumerate(self._hmm._model.factors):
            if lags := factor.n_lagged:
                values, d = blocks[i].values.copy(), len(factor.columns)
                values[0, d : d + lags] = self._lags[i]
                is_absent = np.isnan(values[0, d:])
                if is_absent.any() and not is_absent[:lags].any():
                    key = factor.covariates[is_absent.argmax() - lags]
                    raise ValueError(f"column {key!r}: a covariate must not be missing")
                blocks[i] = replace(blocks[i], values=values)
        return replace(data, blocks=blocks)

    def _read_and_update(self, x: Any) -> Floats | None:
        """Take an observation that no short cut does, with every check."""
        model = self._hmm._model
        x = as_row(x, model.all_columns, is_symbols(model.parts, model.roles))
        data, row_id = self._with_lags(self._read(x)), model.roles.id_in(x)
        if row_id is not None and self._id is not None and row_id != self._id:
            raise ValueError(
                f"this stream follows the id {self._id!s:.40}, but the row has {row_id!s:.40}; "
                "begin a stream for each sequence"
            )
        scores, kept = passes_over(model, data, 1).hidden_scores()[0], self._following.copy()
        columns = np.zeros((1, 0)) if data.covariates is None else data.covariates
        columns = columns[:, : len(model.roles.of_steps) if self._position else None]
        remaining = None
        if self._has_durations:
            remaining = self._next_stays(self._remaining, columns)
            self._following[:] = np.logaddexp.reduce(remaining, axis=1)
        elif not self._is_plain:
            self._following[:] = self._next_states(columns, data.present())
        if (now := self._kernel.update_by(scores)) is None:
            self._following[:] = kept
            return None
        if remaining is not None:
            self._remaining = remaining + (scores - self._kernel.gained)[:, None]
        pairs = zip(model.factors, data.blocks, strict=True)
        self._lags = [block.values[0, : factor.n_lagged].copy() for factor, block in pairs]
        self._id = self._id if row_id is None else row_id
        self._before = columns[0, : len(model.roles.of_steps)]
        return model.own_states(now)

    def _next_states(self, columns: Floats, is_recorded: Bools) -> Floats:
        """Return the log probabilities of the hidden states at a row with these columns."""
        model = self._hmm._model
        if self._before is None:
            starts = model.transitions.log_starts(model.theta, columns)
            return model.hidden_starts(starts)[0]
        both = np.vstack([self._before, columns])
        table = model.hidden_tables(log_tables(model, both, np.array([1]), is_recorded.repeat(2)))
        return np.logaddexp.reduce(self._following[:, None] + table.reshape(table.shape[-2:]))

    @functools.cached_property
    def _stays(self) -> Floats:
        model = self._hmm._model
        return model.transitions.tables(model.theta, 1, _FAINTEST)

    def _next_stays(self, remaining: Floats | None, columns: Floats) -> Floats:
        """Return log P(state, rows left in its stay) at the next row. The last means any more."""
        model, (inner, last, first, only, _) = self._hmm._model, self._stays
        if remaining is None:
            (starts,) = model.transitions.log_starts(model.theta, columns)
            return starts[:, None] + np.column_stack([first[:, :-1], only[:, -1]])
        entering = np.logaddexp.reduce(remaining[:, :1] + model.log_chain[1])
        out = entering[:, None] + np.column_stack([inner[:, :-1], last[:, -1]])
        out[:, :-1] = np.logaddexp(out[:, :-1], remaining[:, 1:])
        return out

    def forecast(self, steps: int, *, future: Any = None) -> Floats:
        """Compute the probability of each state at each of the next positions.

        Parameters
        ----------
        steps : int
            How many positions.
        future : table, optional
            Their times and covariates, if the chain has any.

        Returns
        -------
        ndarray of shape (steps, states)
        """
        model, steps = self._hmm._model, whole_number(steps, "steps", 0)
        (own,) = futures_of(model, future, steps, 1, of_chain=True, begins=not self._position)
        ahead = np.exp(self._following)[None]
        if self._has_durations:
            first = np.array(
                [[own[key][0] for key in model.roles.of_chain if key in own and steps]]
            )
            out, remaining = np.empty((steps, model.k)), self._remaining
            for row in out:
                row[:] = np.exp(remaining := self._next_stays(remaining, first)).sum(axis=1)
            return out
        if not self._is_plain:
            before = None
            if self._before is not None:
                before = np.append(self._before, np.zeros(len(model.roles.start_covariates)))
            found = next_states(model, ahead * bool(self._position), before, own, steps)[0][0]
            return model.own_states(found)
        later = next_states(model, ahead, None, {}, max(steps - 1, 0))[0][0]
        return np.vstack([ahead / ahead.sum(), later])[:steps]
