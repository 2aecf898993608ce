"""Pictures of fitted models. This module needs Matplotlib: ``pip install matplotlib``.

Each function draws on `ax`, or else on a new pyplot figure, and returns the axes.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastcrf._features.tables import is_pandas
from fastcrf._hmm.diagnostics import pictures
from fastcrf._hmm.estimator import HMM
from fastcrf._linear.tagger import SequenceTagger

try:
    import matplotlib as mpl
    from matplotlib.axes import Axes
    from matplotlib.colors import CenteredNorm, ListedColormap
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("fastcrf.plot needs Matplotlib: pip install matplotlib") from error

__all__ = [
    "densities",
    "history",
    "marginals",
    "residuals",
    "states",
    "transition_curves",
    "transitions",
]

_MOST_TICKS = 60
_STYLES = ("solid", "dashed", "dotted", "dashdot")
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$" is a common token


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _inches(ticks: int) -> float:
    return 2.5 + 0.22 * min(ticks, _MOST_TICKS)


def _shortened(name: Any) -> str:
    return text if len(text := str(name)) <= 24 else f"{text[:23]}…"


def _name_ticks(axis: Any, names: Iterable[Any], **style: Any) -> None:
    texts = list(map(_shortened, names))
    step = 1 + len(texts) // (_MOST_TICKS + 1)
    axis.set_ticks(range(0, len(texts), step), texts[::step], **_AS_TEXT, **style)


def _legend(ax: Axes, handles: list[Any], names: Iterable[Any]) -> Axes:
    """Put a legend of any handles above the axes, where it hides nothing, and return the axes."""
    if not handles:
        return ax
    legend = ax.legend(
        handles, ["-"] * len(handles), loc="lower left", bbox_to_anchor=(0, 1),
        ncols=min(len(handles), 6), frameon=False, borderaxespad=0.2,
    )  # fmt: skip
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=_shortened(name), **_AS_TEXT)  # `legend` would drop a name with a leading _
    return ax


def _require_kind(model: Any, *kinds: type, what: str) -> None:
    if not isinstance(model, kinds):
        raise ValueError(f"this plot is of {what}, not of {model!r:.60}")


def transitions(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the transition weights, or an HMM's probabilities. Forbidden pairs are grey.

    Parameters
    ----------
    model : CRF, MEMM or HMM
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    _require_kind(model, HMM, SequenceTagger, what="a CRF, an MEMM or an HMM")
    labels, is_hmm = model.classes_, isinstance(model, HMM)
    ax = _axes(ax, 1 + _inches(len(labels)), _inches(len(labels)))
    if is_hmm:
        image = ax.imshow(model.transmat_, cmap="Blues", vmin=0, vmax=1)
    else:
        colours = mpl.colormaps["RdBu"].with_extremes(bad="darkgrey")
        weights = np.ma.masked_invalid(model.transitions_)
        image = ax.imshow(weights, cmap=colours, norm=CenteredNorm())
        if np.ma.is_masked(weights):
            _legend(ax, [Patch(color="darkgrey")], ["forbidden"])
    ax.figure.colorbar(image, ax=ax, label="probability" if is_hmm else "weight", shrink=0.8)
    _name_ticks(ax.xaxis, labels, rotation=90)
    _name_ticks(ax.yaxis, labels)
    ax.set(xlabel="next", ylabel="previous")
    return ax


def marginals(
    model: Any, x: Any, *, tokens: Iterable[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the probability of each label along one sequence, and dot the best labelling.

    Parameters
    ----------
    model : CRF, MEMM or HMM
    x : sequence
        One sequence, not a list of them.
    tokens : iterable, optional
        A name for each position. By default, the tokens of `x` if it is made of such.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    _require_kind(model, HMM, SequenceTagger, what="a CRF, an MEMM or an HMM")
    if isinstance(model, HMM):
        rows, path = pictures.marginals(model, x), pictures.decoded(model, x)[0]
    else:
        chain = model.chain([x])
        rows, path = chain.marginals(), chain.viterbi().path
    labels = model.classes_
    if tokens is None and getattr(model, "template", None) is not None:
        tokens = [token if isinstance(token, str) else token[0] for token in x]
    elif tokens is None and isinstance(x, str | list) and all(isinstance(t, str) for t in x):
        tokens = x
    names = None if tokens is None else list(tokens)
    if not len(rows) or (names is not None and len(names) != len(rows)):
        raise ValueError(
            f"x has {len(rows)} positions; it needs at least one, and a token for each"
        )
    ax = _axes(ax, 2 + _inches(len(rows)), _inches(len(labels)))
    image = ax.imshow(rows.T, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability")
    _name_ticks(ax.yaxis, labels)
    if len(rows) <= 4 * _MOST_TICKS:
        _legend(ax, ax.plot(path, ".", color="darkorange"), ["best labelling"])
    if names is not None and len(names) <= _MOST_TICKS:
        _name_ticks(ax.xaxis, names, rotation=60, ha="right", rotation_mode="anchor")
    else:
        ax.set_xlabel("position")
    return ax


def states(hmm: HMM, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a series over bands of colour that show its most probable states.

    Parameters
    ----------
    hmm : HMM
    X : sequence
        One sequence, or the rows of one id. A pandas index of numbers or dates becomes the x axis;
        symbols get bands only.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    _require_kind(hmm, HMM, what="an HMM")
    (path, count), k = pictures.decoded(hmm, X), len(hmm.classes_)
    if count != 1 or not len(path):
        raise ValueError(
            f"X must be one sequence, of at least one position; it has {count} sequence(s)"
        )
    times = np.arange(len(path))
    if is_pandas(X) and X.index.dtype.kind in "iufM" and X.index.is_monotonic_increasing:
        times = (X.index.tz_localize(None) if X.index.dtype.kind == "M" else X.index).to_numpy()
    ax = _axes(ax, 9, 3)
    palette = mpl.colormaps["tab10" if k <= 10 else "turbo"]
    colours = ListedColormap(palette(np.arange(k) if k <= 10 else np.linspace(0, 1, k)))
    edges = np.concatenate([times[:1], times[:-1] + np.diff(times) / 2, times[-1:]])
    (changes,) = np.nonzero(np.diff(path, prepend=-1))
    handles: list[Any] = []
    columns, values = pictures.series(hmm, X)
    if not columns:
        ax.set_yticks([])
    else:
        handles += ax.plot(times, values, color="black", linewidth=0.8)
    names = _style_and_name(handles, X, columns)
    limits = ax.get_ylim()
    bands = ax.pcolormesh(
        np.append(edges[changes], edges[-1:]), limits, path[None, changes],
        cmap=colours, vmin=-0.5, vmax=k - 0.5, alpha=0.4, zorder=0,
    )  # fmt: skip
    ax.margins(x=0)
    if k <= 10:
        handles += [Patch(facecolor=colours(i), alpha=0.4) for i in range(k)]
        names += [f"state {label}" for label in hmm.classes_]
    else:
        _name_ticks(ax.figure.colorbar(bands, ax=ax, label="state").ax.yaxis, hmm.classes_)
    return _legend(ax, handles, names)


def _style_and_name(lines: list[Any], X: Any, keys: list[Any]) -> list[Any]:
    """Give each column's line a style, and return their names. With too many, list none."""
    if len(lines) > len(_STYLES):
        lines.clear()
    for line, style in zip(lines, _STYLES, strict=False):
        line.set_linestyle(style)
    if lines and isinstance(keys[0], str):  # in the model's order, which may not be the table's
        return keys
    if len(columns := list(getattr(X, "columns", ()))) == len(lines):
        return columns
    if len(lines) == 1:
        return [getattr(X, "name", None) or "observed"]
    return [f"column {i}" for i in range(len(lines))]


def densities(hmm: HMM, X: Any, column: str | int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each state's density, weighted by its share of the data, over a histogram.

    Parameters
    ----------
    hmm : HMM
    X : sequence or table, or a list of them
    column : name or number, optional
        The response; by default the first.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    _require_kind(hmm, HMM, what="an HMM")
    return _legend(*pictures.densities(hmm, X, column, lambda: _axes(ax, 6.5, 3.5)))


def residuals(hmm: HMM, X: Any, column: str | int | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the pseudo-residuals against normal quantiles, with a pointwise 95% band.

    Parameters
    ----------
    hmm : HMM
    X : sequence or table, or a list of them
    column : name or number, optional
        The response; by default all of them.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    _require_kind(hmm, HMM, what="an HMM")
    return _legend(*pictures.quantiles(hmm, X, column, lambda: _axes(ax, 5.5, 4.5)))


def transition_curves(
    hmm: HMM, X: Any, covariate: str | int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the probability of each move over a covariate's range, with the others at their means.

    Parameters
    ----------
    hmm : HMM
    X : sequence or table, or a list of them
    covariate : name or number, optional
        One of `transition_covariates`; by default the first.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    _require_kind(hmm, HMM, what="an HMM")
    return _legend(*pictures.transition_curves(hmm, X, covariate, lambda: _axes(ax, 6.5, 3.5)))


def history(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw what training measured against the iteration, with held-out loss on a second axis.

    Parameters
    ----------
    model : estimator
        Any fitted one. The default CRF solver measures its objective only near the end, so its
        estimated distance from the minimum is drawn.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    entries = model.history_
    measures = "log_likelihood", "objective", "distance"
    complete = [key for key in measures if all(e.get(key) is not None for e in entries)]
    keys = [key for key in [*complete[:1], "validation_loss"] if entries and key in entries[0]]
    if not keys:
        raise ValueError("this model has no curve to draw; fit it here, or with validation data")
    ax = _axes(ax, 6, 3.5)
    lines = []
    for key, colour in zip(keys, ("C0", "C1"), strict=False):
        side = ax if key == keys[0] else ax.twinx()
        values = np.array([entry[key] for entry in entries], float)
        lines += side.plot([entry["iteration"] for entry in entries], values, ".-", color=colour)
        side.set_ylabel(key.replace("_", " "), color=colour)
        if (values > 0).all() and values.max() > 20 * values.min():
            side.set_yscale("log")
    _legend(ax, lines, [key.replace("_", " ") for key in keys])
    ax.set_xlabel("iteration")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
