"""A model for each of many series, fitted on all threads."""

from __future__ import annotations

import collections
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fastcrf._core.arrays import copy_if_iterator
from fastcrf._core.errors import ConvergenceWarning, InfeasibleError, warn
from fastcrf._core.threads import Team
from fastcrf._hmm.model import Fit

_NAMED = 5  # series, in a warning that many share

FitOne = Callable[[Any, Any, int | None], tuple[Fit, list[str]]]  # of X and y, with this n_jobs


def named_series(X: Any, y: Any) -> dict[Any, tuple[Any, Any]]:
    """Return each series and its labels, by its key or else its number."""
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype != object:
        raise ValueError(
            "X has two axes, so either may run over the series; pass list(X) for a series in each "
            "row, or list(X.T) for one in each column"
        )
    if isinstance(X, str | bytes) or hasattr(X, "columns") or not isinstance(X, Iterable):
        raise ValueError(
            f"X must be a list or dict of series, not {type(X).__name__}; to cut a data frame by "
            'an id, pass dict(list(X.groupby("id")[columns]))'
        )
    series = dict(X.items() if isinstance(X, Mapping) else enumerate(copy_if_iterator(X)))
    labels = dict.fromkeys(series)
    if y is not None:
        labels = dict(y.items() if isinstance(y, Mapping) else enumerate(copy_if_iterator(y)))
    if labels.keys() != series.keys():
        raise ValueError(f"y must have an entry for each of the {len(series)} series, as X has")
    return {name: (x, labels[name]) for name, x in series.items()}


def fit_each(hmm: Any, fit_one: FitOne, series: dict[Any, tuple[Any, Any]]) -> list[Fit]:
    """Fit the series, and give each distinct warning once, with the series that it concerns."""
    failures: dict[int, Exception] = {}
    names = list(series)

    def attempt(number: int) -> tuple[Fit, list[str]] | None:
        try:
            return None if failures else fit_one(*series[names[number]], n_jobs)
        except (ValueError, MemoryError) as error:
            failures[number] = error
            return None

    with Team(hmm.n_jobs if _gains_from_threads(hmm) and len(names) > 1 else 1) as team:
        n_jobs = hmm.n_jobs if team.size == 1 else max(team.size // len(names), 1)
        results = team.map(attempt, range(len(names)))
    if failures:
        error = failures[first := min(failures)]
        kind = type(error) if isinstance(error, InfeasibleError | MemoryError) else ValueError
        raise kind(f"series {names[first]!r:.60}: {error}") from error
    concerned = collections.defaultdict(list)
    for name, (_, messages) in zip(names, filter(None, results), strict=True):
        for message in messages:
            concerned[message].append(f"{name!r:.60}")
    for message, own in concerned.items():
        more = f" and {len(own) - _NAMED:,} more" * (len(own) > _NAMED)
        warn(f"series {', '.join(own[:_NAMED])}{more}: {message}", ConvergenceWarning)
    return [fit for fit, _ in filter(None, results)]


def _gains_from_threads(hmm: Any) -> bool:
    """Return whether the fits run in compiled code, and share no generator or progress bar."""
    has_seed = hmm.random_state is None or isinstance(hmm.random_state, numbers.Integral)
    is_compiled = all(part.family._for_columns(1)._is_compiled for part in hmm._parts())
    return has_seed and is_compiled and not (hmm.verbose or hmm.transition_covariates)
