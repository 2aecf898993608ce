"""The pictures by which an HMM is checked. `fastcrf.plot` gives them their axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm import simulation
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.diagnostics import residuals
from fastcrf._hmm.diagnostics.responses import Response, responses_of
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.families.built_in import special

Drawn = tuple[Any, list[Any], list[Any]]  # the axes, and the marks and names of a legend
NewAxes = Callable[[], Any]  # called last, so that a refusal leaves no empty figure
_AS_TEXT = {"parse_math": False, "usetex": False}
_POINTS = 200  # of a curve
_MOST_BINS = 80
_AVERAGED_ROWS = 1000  # over which a regression's density is averaged
_MOST_DOTS = 2000


def decoded(hmm: HMM, X: Any) -> tuple[Ints, int]:
    """Return the numbers of the most probable states, and how many sequences X has."""
    with hmm._observe(X)[1] as passes:
        return passes.best_paths(), len(passes.data.offsets) - 1


def marginals(hmm: HMM, X: Any) -> Floats:
    with hmm._observe(X)[1] as passes:
        return passes.posteriors()


def series(hmm: HMM, X: Any) -> tuple[list[Key], Floats]:
    """Return the names and values of the responses that are numbers."""
    responses = responses_of(hmm._model, hmm._observe(X)[1].data.blocks)
    numeric = [response for response in responses if response.symbols is None]
    return [r.name for r in numeric], np.transpose([r.values for r in numeric])


def densities(hmm: HMM, X: Any, column: Key | None, new_axes: NewAxes) -> Drawn:
    passes = hmm._observe(X)[1]
    model, data = passes.model, passes.data
    if model.n_hidden > model.k:
        raise ValueError("with mean_adjusted, a state has no density of its own to draw")
    responses = responses_of(model, data.blocks)
    number = _choice(column, [response.name for response in responses], "column")
    response = responses[number]
    cdf = response.require_cdf("density to draw")
    if not len(rows := np.flatnonzero(~np.isnan(response.values))):
        raise ValueError(f"column {response.name!r} has no value to draw")
    with passes:
        x, posteriors = response.values[rows], passes.posteriors()
    edges, is_whole = _edges(x, response)
    grid = edges if is_whole else np.linspace(edges[0], edges[-1], _POINTS + 1)
    if response.varies:
        rows = rows[:: 1 + len(rows) // _AVERAGED_ROWS]
        some = responses_of(model, [block.take(rows) for block in data.blocks])[number]
        cdf, shares = some.require_cdf(""), posteriors[rows].T
        masses = np.array([(shares * cdf(np.full(len(rows), at))).mean(axis=1) for at in grid])
    else:
        masses = cdf(grid).T * posteriors[rows].mean(axis=0)
    curves, middles = np.diff(masses, axis=0) / np.diff(grid)[:, None], (grid[1:] + grid[:-1]) / 2
    heights = np.histogram(x, edges)[0] / len(x) / np.diff(edges)
    ax, marker = new_axes(), "." * is_whole
    ax.stairs(heights, edges, fill=True, color="lightgrey")
    lines = ax.plot(middles, curves, marker=marker)
    lines += ax.plot(middles, curves.sum(axis=1), "--", marker=marker, color="black", linewidth=1)
    ax.set_xlabel(str(response.name), **_AS_TEXT)
    ax.set(ylabel="density", ylim=(0, min(ax.get_ylim()[1], 2 * heights.max())))
    return ax, lines, [*(f"state {state}" for state in model.classes), "total"]


def _edges(x: Floats, response: Response) -> tuple[Floats, bool]:
    """Return the edges of bins, without the farthest tails, and whether the values are whole."""
    count = min(max(int(2 * math.sqrt(len(x))), 8), _MOST_BINS)
    if response.is_circular:
        return np.linspace(-math.pi, math.pi, count // 3 + 2), False
    low, high = np.quantile(x, [0.002, 0.998], method="inverted_cdf")
    if (x == np.floor(x)).all() and max(-low, high) < 1e15:
        width = math.ceil((high - low + 1) / _MOST_BINS)
        return np.arange(low - 0.5, high + width, width), True
    margin = (low == high) * max(abs(low), 1) / 2
    return np.linspace(low - margin, high + margin, count + 1), False


def quantiles(hmm: HMM, X: Any, column: Key | None, new_axes: NewAxes) -> Drawn:
    with hmm._observe(X)[1] as passes:
        names, table = residuals.residuals(passes, np.random.default_rng(0))
    chosen = range(len(names)) if column is None else [_choice(column, names, "column")]
    columns = [np.sort(table[~np.isnan(table[:, i]), i]) for i in chosen]
    if not (n := max(map(len, columns))):
        raise ValueError("X has no value to draw")
    ax, dots, ndtri = new_axes(), [], special().ndtri
    ranks = _some_ranks(n)
    band = (ndtri(special().betaincinv(ranks + 1, n - ranks, q)) for q in (0.025, 0.975))
    ax.fill_between(ndtri((ranks + 0.5) / n), *band, color="lightgrey", linewidth=0)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
    for values in columns:
        ranks = _some_ranks(len(values))
        dots += ax.plot(ndtri((ranks + 0.5) / len(values)), values[ranks], ".", markersize=4)
    ax.set(xlabel="normal quantile", ylabel="pseudo-residual")
    return ax, dots, [names[i] for i in chosen]


def _some_ranks(n: int) -> Any:
    """Return all of a few ranks, or some that are evenly spread along the normal quantiles."""
    if n <= _MOST_DOTS:
        return np.arange(n)
    return np.unique((special().ndtr(np.linspace(-7, 7, _MOST_DOTS)) * n).astype(np.int64))


def transition_curves(hmm: HMM, X: Any, covariate: Key | None, new_axes: NewAxes) -> Drawn:
    model = hmm._model
    if (of_moves := model.transitions.of_moves) is None:
        raise ValueError("this plot is of an HMM with transition_covariates")
    number = _choice(covariate, model.roles.covariates, "covariate")
    seen = hmm._observe(X)[1].data.covariates
    if seen is None or not len(seen):
        raise ValueError("X has no value to draw")
    rows = np.tile(of_moves.centre, (_POINTS, 1))
    rows[:, number] = grid = np.linspace(
        np.nanmin(seen[:, number]), np.nanmax(seen[:, number]), _POINTS
    )
    before, after = np.nonzero(~np.eye(model.k, dtype=bool))
    ax, names = new_axes(), model.classes
    tables = np.array([simulation.table_for(model, 1.0, row) for row in rows])
    lines = ax.plot(grid, tables[:, before, after])
    ax.set_xlabel(str(model.roles.covariates[number]), **_AS_TEXT)
    ax.set(ylabel="probability", ylim=(0, 1))
    return ax, lines, [f"{names[a]} → {names[b]}" for a, b in zip(before, after, strict=True)]


def _choice(key: Key | None, keys: Sequence[Key], name: str) -> int:
    if key is not None and key not in keys:
        raise ValueError(f"{name} must be one of {list(keys)!r:.200}, not {key!r:.60}")
    return 0 if key is None else list(keys).index(key)
