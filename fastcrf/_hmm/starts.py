"""Where Baum-Welch starts: from labels, from a left-to-right order, or from k-means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Observed, Params

_LEAST_SAMPLE = 4096
_DISTANCES = 1 << 21  # from the sample to the centres, where there are many
_MOST_CLUSTERS = 256
_ORDERED_SAMPLE = 1 << 18
_LLOYD_STEPS = 20


@dataclass(frozen=True)
class Hints:
    """What one restart knows: that these rows are, or are likely to be, in these states."""

    k: int
    rows: Ints
    states: Ints
    rng: np.random.Generator
    at_random: bool  # k-means finds the same clusters each time, so odd restarts skip it


def hints_for(
    observed: Observed, k: int, given: Params, restart: int, rng: np.random.Generator
) -> Hints:
    rows: Ints = np.zeros(0, np.int64)
    states = rows
    table, offsets = given.get("transmat"), observed.offsets
    if observed.allowed is not None:
        certain = observed.allowed.certain()
        rows = np.flatnonzero(certain >= 0)
        states = certain[rows]
    elif table is not None and np.triu(table, 1).any() and not np.tril(table, -1).any():
        # Left to right: the states share each sequence in turn, at first about equally.
        rows = _some(int(offsets[-1]), _ORDERED_SAMPLE, rng)
        s = np.searchsorted(offsets, rows, side="right") - 1
        ends = np.cumsum(rng.dirichlet(np.full(k, 2 if restart else 200)))
        states = np.searchsorted(ends[:-1], (rows - offsets[s] + 0.5) / np.diff(offsets)[s])
    return Hints(k, rows, states, rng, at_random=restart % 2 == 1)


def chain_start(observed: Observed, hints: Hints) -> Params:
    """Random transitions that favour staying, and on top of them any that the labels show."""
    k = hints.k
    table = np.eye(k) + hints.rng.dirichlet(np.full(k, 1 if hints.at_random else 5), k)
    if observed.allowed is not None:
        if len(hints.rows) == observed.offsets[-1]:  # a row that no pair counts stays as it starts
            table = np.ones((k, k))
        follows = (np.diff(hints.rows) == 1) & ~np.isin(hints.rows[1:], observed.offsets)
        pairs = hints.states[:-1][follows] * k + hints.states[1:][follows]
        table += np.bincount(pairs, minlength=k * k).reshape(k, k)
    return {"startprob": np.full(k, 1 / k), "transmat": table / table.sum(axis=1, keepdims=True)}


@dataclass(frozen=True)
class Clusters:
    """A sample of rows, in units of spread about the median, and a group for each."""

    rows: Ints
    points: Floats  # NaN where a value is missing
    groups: Ints

    @staticmethod
    def find(data: Numbers, hints: Hints, centres: Floats | None = None) -> Clusters:
        """Group by the hints, by the nearest of `centres` if there are any, or by k-means."""
        k, rng = hints.k, hints.rng
        size = max(_LEAST_SAMPLE, min(128 * k, _DISTANCES // k), 4 * k)
        hinted = _some(len(hints.rows), size, rng)
        rows, known = hints.rows[hinted], hints.states[hinted]
        if len(set(known.tolist())) < k:
            present = np.flatnonzero(data.present())
            more = present[_some(len(present), size, rng)]
            rows, known = np.append(rows, more), np.append(known, np.full(len(more), -1))
        median, spread = data.location()
        points = (data.values[rows] - median) / spread
        if centres is not None:
            groups = _nearest(points, (centres - median) / spread)
        else:
            groups = k_means(points, k, known, rng, hints.at_random)
        return Clusters(rows, points, np.where(known >= 0, known, groups))

    @staticmethod
    def find_mixtures(data: Numbers, hints: Hints, n_mix: int) -> Clusters:
        """The clusters of one state need not lie together, but the same things follow them all."""
        n = max(min(4 * hints.k * n_mix, _MOST_CLUSTERS), 2 * hints.k)  # so few straddle states
        median, spread = data.location()
        fine = Clusters.find(data, replace(hints, k=n))
        following = (data.values.take(fine.rows + 1, axis=0, mode="clip") - median) / spread
        next_groups = _nearest(following, group_means(fine.points, fine.groups, n)[0])
        counts = np.bincount(fine.groups * n + next_groups, minlength=n * n).reshape(n, n) + 1 / n
        profiles = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
        states = k_means(profiles, hints.k, np.full(n, -1), hints.rng, at_random=False)
        return replace(fine, groups=states[fine.groups])


def group_means(values: Floats, groups: Ints, k: int) -> tuple[Floats, Any]:
    """Each group's mean and count in each column; where it has no value, the mean of all."""
    cells = (groups[:, None] * values.shape[1] + np.arange(values.shape[1])).ravel()
    size = k * values.shape[1]
    sums = np.bincount(cells, _filled(values).ravel(), size).reshape(k, -1)
    counts = np.bincount(cells, (values == values).ravel(), size).reshape(k, -1)
    overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return np.where(counts, sums / np.maximum(counts, 1), overall), counts


def k_means(points: Floats, k: int, known: Ints, rng: np.random.Generator, at_random: bool) -> Ints:
    """The group of each point, which is `known` unless that is -1. Free groups come in order."""
    points, pinned = _filled(points), known >= 0
    if pinned.all():
        return known
    free = np.flatnonzero(np.bincount(known[pinned], minlength=k) == 0)
    n_tries = 1 if at_random or k < 4 else 3
    tries = [_seeds(points, k, known, free, rng, at_random) for _ in range(n_tries)]
    centres, groups = min(tries, key=lambda seeded: seeded[1])[0], known
    for _ in range(1 if at_random else _LLOYD_STEPS):
        nearest = np.where(pinned, known, _distances(points, centres).argmin(axis=1))
        if (nearest == groups).all():
            break
        groups, centres = nearest, group_means(points, nearest, k)[0]
    rank = np.arange(k)
    rank[free[np.argsort(centres[free, 0])]] = free
    return rank[groups]


def _seeds(
    points: Floats, k: int, known: Ints, free: Ints, rng: np.random.Generator, at_random: bool
) -> tuple[Floats, float]:
    """Centres for the `free` groups, by greedy k-means++ or `at_random`; and their cost."""
    centres: Floats = np.zeros((k, points.shape[1]))
    nearest = np.full(len(points), np.inf)
    if len(free) < k:
        centres = group_means(points[known >= 0], known[known >= 0], k)[0]
        nearest = _distances(points, np.delete(centres, free, axis=0)).min(axis=1)
    for group in free:
        if at_random or not 0 < nearest.max() < np.inf:
            picks = rng.integers(len(points), size=1)
        else:
            running = np.cumsum(nearest)
            picks = np.searchsorted(running, running[-1] * rng.random(2 + k.bit_length()))
        options = np.minimum(nearest[:, None], _distances(points, points[picks]))
        best = options.sum(axis=0).argmin()
        centres[group], nearest = points[picks[best]], options[:, best]
    return centres, float(nearest.sum())


def _nearest(points: Floats, centres: Floats) -> Ints:
    return _distances(_filled(points), centres).argmin(axis=1)


def _distances(points: Floats, centres: Floats) -> Floats:
    """Squared, from each point to each centre."""
    products = np.einsum("id,jd->ij", points, centres)  # BLAS's threads would spin on into EM
    norms = np.einsum("id,id->i", points, points)[:, None] + (centres * centres).sum(axis=1)
    return np.maximum(norms - 2 * products, 0)


def _filled(values: Floats) -> Floats:
    return np.where(values == values, values, 0)


def _some(n: int, most: int, rng: np.random.Generator) -> Ints:
    return np.arange(n) if n <= most else rng.integers(n, size=most)
