"""A model for each of many series, fitted on all threads."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from fastcrf._base.checkpoint import Checkpoint
from fastcrf._base.estimator import with_fit
from fastcrf._core.arrays import copy_if_iterator
from fastcrf._core.errors import ConvergenceWarning, InfeasibleError, warn
from fastcrf._core.limits import flag
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._features.tables import is_pandas
from fastcrf._hmm.data.reading import read
from fastcrf._hmm.model import Fit
from fastcrf._hmm.training.cohort import can_lead, fit_cohort
from fastcrf._hmm.training.fitting import HMMTraining
from fastcrf._hmm.training.settling import expected_columns, training_data

_NAMED = 5  # series, in a warning that many share
_COHORT_POSITIONS = 1 << 15  # in the series that one thread fits together
_WORTH_A_THREAD = 2000  # positions; a shorter series' own fit is mostly Python

Outcome = tuple[Fit, list[str]]  # with the warnings about it
Series = dict[Any, tuple[Any, Any]]  # X and y, by each series' key or number


def by_key(X: Any) -> Any:
    """Turn the groups of a data frame, or a column that holds series, into a dict."""
    if type(X).__name__.endswith("GroupBy") and isinstance(X, Iterable):
        return {key[0] if isinstance(key, tuple) and len(key) == 1 else key: x for key, x in X}
    return dict(X.items()) if is_pandas(X) and X.ndim == 1 and X.index.is_unique else X


def named_series(X: Any, y: Any) -> Series:
    """Return each series and its labels, by its key or else its number."""
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype != object:
        raise ValueError(
            "X has two axes, so either may run over the series; pass list(X) for a series in each "
            "row, or list(X.T) for one in each column"
        )
    if isinstance(X, str | bytes) or hasattr(X, "columns") or not np.iterable(X):
        raise ValueError(
            f"X must be a list or dict of series, not {type(X).__name__}; to cut a data frame by "
            'an id, pass X.groupby("id")[columns]'
        )
    series = dict(X.items() if isinstance(X, Mapping) else enumerate(copy_if_iterator(X)))
    labels = dict.fromkeys(series)
    if y is not None:
        labels = dict(y.items() if isinstance(y, Mapping) else enumerate(copy_if_iterator(y)))
    if labels.keys() != series.keys():
        raise ValueError(f"y must have an entry for each of the {len(series)} series, as X has")
    return {name: (x, labels[name]) for name, x in series.items()}


def fit_each(hmm: Any, series: Series) -> list[Fit]:
    """Fit the series, and give each distinct warning once, with the series that it concerns."""
    # A generator of random numbers, or a progress bar, must serve one series at a time.
    has_seed = isinstance(hmm.random_state, numbers.Integral)
    is_shareable = (has_seed or hmm.random_state is None) and not hmm.verbose

    # A cohort draws once for all its series, as one seed would for each.
    outcomes = _in_cohorts(hmm, series) if is_shareable and has_seed else {}
    rest = {name: pair for name, pair in series.items() if name not in outcomes}
    _one_by_one(hmm, rest, outcomes, is_shareable and _gains_from_threads(hmm, rest))
    concerned = collections.defaultdict(list)
    for name in series:
        for message in outcomes[name][1]:
            concerned[message].append(f"{name!r:.60}")
    for message, own in concerned.items():
        more = f" and {len(own) - _NAMED:,} more" * (len(own) > _NAMED)
        warn(f"series {', '.join(own[:_NAMED])}{more}: {message}", ConvergenceWarning)
    return [outcomes[name][0] for name in series]


def _training(hmm: Any, x: Any, y: Any, n_jobs: int | None) -> HMMTraining:
    own = with_fit(hmm, hmm._fitted)
    own.n_jobs, last = n_jobs, hmm._fitted if flag(hmm.warm_start, "warm_start") else None
    return HMMTraining(own, training_data(hmm, x, y), last)


def _in_cohorts(hmm: Any, series: Series) -> dict[Any, Outcome]:
    """Fit the series that can go together with others of their type and shape."""
    alike, jobs = collections.defaultdict(list), []
    for name, (x, y) in series.items():
        if y is None and hasattr(x, "shape") and hmm.sequence_column is None:
            alike[type(x), x.shape].append(name)
    for names in alike.values():
        with contextlib.suppress(ValueError):  # a series' own fit will name its fault
            arrays = [series[name][0] for name in names]
            if len(names) > 1 and can_lead(leader := _training(hmm, arrays[0], None, 1)):
                (block,) = read(arrays, None, *expected_columns(hmm)).data.blocks
                values = block.values.reshape(len(names), len(arrays[0]), -1)
                whole = np.flatnonzero(~np.isnan(values).any(axis=(1, 2)))
                size = max(_COHORT_POSITIONS // values.shape[1], 1)
                for own in (whole[i : i + size] for i in range(0, len(whole), size)):
                    jobs.append(([names[i] for i in own], leader, values[own]))
    with Team(hmm.n_jobs) as team:
        found = team.map(lambda job: fit_cohort(job[1], hmm.random_state, job[2]), jobs)
    pairs = zip((name for job in jobs for name in job[0]), itertools.chain(*found), strict=True)
    return {name: outcome for name, outcome in pairs if outcome is not None}


def _one_by_one(hmm: Any, series: Series, outcomes: dict[Any, Outcome], uses_threads: bool) -> None:
    """Add each series' outcome as `fit` finds it, or raise the error of the first that fails."""
    failures: dict[Any, Exception] = {}

    def attempt(name: Any) -> Exception | None:
        try:
            training = _training(hmm, *series[name], n_jobs)
            progress = functools.partial(Progress, training.max_iter, training.tol, hmm.verbose)
            outcomes[name] = training.solve(Checkpoint(), progress)
        except (ValueError, MemoryError) as error:
            failures[name] = error
        return failures.get(name)

    with Team(hmm.n_jobs if uses_threads else 1) as team:
        n_jobs = hmm.n_jobs if team.size == 1 else max(team.size // len(series), 1)
        team.map(lambda name: failures or attempt(name), list(series))
    if not failures:
        return
    error = failures[first := next(name for name in series if name in failures)]
    if (
        len(series) > 1
        and not outcomes
        and all(str(attempt(name)) == str(error) for name in series)
    ):
        raise error  # all fail alike, so the fault lies in an option and in no one series
    kind = type(error) if isinstance(error, InfeasibleError | MemoryError) else ValueError
    raise kind(f"series {first!r:.60}: {error}") from error


def _gains_from_threads(hmm: Any, series: Series) -> bool:
    """Return whether several fits run in compiled code for long enough to share the GIL."""
    is_compiled = all(part.family._for_columns(1)._is_compiled for part in hmm._parts())
    lengths = [len(x) for x, _ in series.values() if isinstance(x, Sized) and np.iterable(x)]
    is_long = len(series) > 1 and sum(lengths) >= _WORTH_A_THREAD * len(series)
    return is_compiled and is_long and not expected_columns(hmm)[1].of_chain
