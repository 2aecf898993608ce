"""The distribution of the observations that follow a sequence."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import require_memory
from fastcrf._core.types import Floats
from fastcrf._hmm import simulation
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.diagnostics.responses import Response, responses_of
from fastcrf._hmm.families.von_mises import wrapped
from fastcrf._hmm.model import Model
from fastcrf._hmm.passes.e_step import EStep

PATHS = 20_000  # that are simulated, where a forecast has no closed form
_WIDEST = 1e100


class Outlook:
    """The forecast of one sequence, from its next states' probabilities as (steps, k).

    `tables` lead from each step to the next, and `rows` are those to come, for each factor.
    With durations there are no such tables.
    """

    def __init__(self, model: Model, states: Floats, tables: Any, rows: list[Floats]) -> None:
        self._model, self._states, self._tables, self._rows = model, states, tables, rows
        self.responses = responses_of(model, list(map(Block, rows)))

    @functools.cached_property
    def _simulated(self) -> Floats:
        """Simulated observations as (paths, steps, responses), always from one seed."""
        model, (steps, k), rng = self._model, self._states.shape, np.random.default_rng(0)
        size = 8 * PATHS * (steps * (6 * len(self.responses) + 1) + 2 * k)
        require_memory(size, f"a simulated forecast of {steps:,} steps", "ask for fewer")
        paths = np.empty((PATHS, steps), np.int64)
        for j in range(steps):
            # Only lags tie one step's value to another's, and durations are refused with those.
            is_tied = j and self._tables is not None
            shares = self._tables[j - 1][paths[:, j - 1]] if is_tied else self._states[j : j + 1]
            edges = np.cumsum(shares, axis=1)
            paths[:, j] = (rng.random((PATHS, 1)) * edges[:, -1:] >= edges[:, :-1]).sum(axis=1)
        drawn = [
            simulation.simulate(
                factor, factor.hidden_params(model.theta, k), X, paths, rng
            ).reshape(PATHS, steps, -1)
            for factor, X in zip(model.factors, self._rows, strict=True)
        ]
        return np.concatenate(drawn, axis=2, dtype=float)

    def means(self) -> Floats:
        columns = [self._mean(i, response) for i, response in enumerate(self.responses)]
        return np.column_stack(columns)

    def _mean(self, i: int, response: Response) -> Floats:
        if response.symbols is not None and not response.varies:
            return self._states @ response.means
        if response.symbols is not None:
            shares = np.einsum("jb,bjx->jx", self._states, response.means)
            if response.lags and len(shares) > 1:
                drawn = self._simulated[:, 1:, i]
                shares[1:] = np.transpose(
                    [(drawn == x).mean(axis=0) for x in range(shares.shape[1])]
                )
            return shares
        if response.means is None:
            drawn = self._simulated
            return (drawn if len(self.responses) == 1 else drawn[..., i]).mean(axis=0)
        joint = self._states * response.means.T  # E[x, and the state is b]
        if response.feedback is not None:
            earlier = np.zeros(response.feedback.T.shape)  # E[each lag, and the state is b]
            for j in range(1, len(joint)):
                earlier = np.vstack([joint[j - 1], earlier[:-1]]) @ self._tables[j - 1]
                joint[j] += (response.feedback.T * earlier).sum(axis=0)
        mean = joint.sum(axis=1)
        if response.lags and response.feedback is None and len(mean) > 1:
            mean[1:] = self._simulated[:, 1:, i].mean(axis=0)
        return wrapped(np.angle(mean)) if response.is_circular else mean

    def quantiles(self, q: float) -> Floats:
        out = np.empty((len(self._states), len(self.responses)))
        for i, response in enumerate(self.responses):
            first_simulated = 1 if response.lags else len(out)
            try:
                out[:, i] = self._solve(response.require_cdf("quantiles"), q)
            except NotImplementedError:
                first_simulated = 0
            if first_simulated < len(out):
                drawn = self._simulated[:, first_simulated:, i]
                out[first_simulated:, i] = np.quantile(drawn, q, axis=0, method="inverted_cdf")
        return out

    def _solve(self, cdf: Callable[[Floats], Floats], q: float) -> Floats:
        """Return the least x with P(X <= x) >= q. Bisecting the floats ends on exact counts."""
        high = np.full(len(self._states), np.array(_WIDEST).view(np.int64))
        low = -high
        for _ in range(64):
            middle = low // 2 + high // 2 + (low % 2 & high % 2)
            is_enough = (self._states.T * cdf(_as_float(middle))).sum(axis=0) >= q
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return _as_float(high)


def _as_float(rank: Any) -> Floats:
    return np.sign(rank) * abs(rank).view(np.float64)


class Forecast:
    """What `HMM.forecast_observations` gives.

    Attributes
    ----------
    mean : ndarray of shape (steps, columns), or for several sequences (sequences, steps, columns)
        For an angle, its mean direction. A column of symbols gives the probability of each.
    columns : list
        The name of each of those: a response's, or for symbols (the response's, a symbol).
    """

    def __init__(self, outlooks: list[Outlook], single: bool) -> None:
        self._outlooks, self._single = outlooks, single
        self.columns: list[Key | tuple[Key, Any]] = []
        for name, symbols in ((r.name, r.symbols) for r in outlooks[0].responses):
            self.columns += [name] if symbols is None else [(name, symbol) for symbol in symbols]

    def _stacked(self, tables: list[Floats]) -> Floats:
        return tables[0] if self._single else np.array(tables)

    @functools.cached_property
    def mean(self) -> Floats:
        return self._stacked([outlook.means() for outlook in self._outlooks])

    def quantile(self, q: ArrayLike) -> Floats:
        """Compute the least value of each response that is not exceeded with probability `q`.

        Parameters
        ----------
        q : float or array_like
            Above 0 and below 1.

        Returns
        -------
        ndarray
            Shaped as `mean`, after the axes of `q`. Angles are counted from −π.
        """
        levels = as_floats(q, "q").reshape(np.shape(q))
        if not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"q must lie above 0 and below 1, not {q!r:.60}")
        found = [
            self._stacked([o.quantiles(float(level)) for o in self._outlooks])
            for level in levels.flat
        ]
        return np.reshape(found, levels.shape + found[0].shape)

    def __repr__(self) -> str:
        return f"<Forecast of {self.columns!r:.200} for {len(self._outlooks)} sequence(s)>"


def forecast_observations(passes: EStep, steps: int, future: Any, single: bool) -> Forecast:
    model, data = passes.model, passes.data
    if len(data.offsets) == 1:
        raise ValueError("X has no sequence to go on from")
    has_lags = any(factor.lags for factor in model.factors)
    if steps > 1 and has_lags and isinstance(model.transitions, Durations):
        raise ValueError(
            "with both durations and lags, observations are forecast for one step only"
        )
    found = simulation.forecasts(passes, steps, future, of_chain=False)
    outlooks = [
        Outlook(model, states, tables, simulation.rows_after(model, data, s, own, steps))
        for s, (states, tables, own) in enumerate(found)
    ]
    return Forecast(outlooks, single)
