"""Where Baum-Welch starts: from labels, from a left-to-right order, or from k-means."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._kernels.hmm.clusters import Seeds, assign, group_means

_LEAST_SAMPLE = 4096
_DISTANCES = 1 << 21  # from the sample to the centres, where there are many
_MOST_CLUSTERS = 256
_ORDERED_SAMPLE = 1 << 18
_MOST_EXCEPTIONS = 64
_LLOYD_STEPS = 20
_ROWS_A_SUSPECT = 30  # in a random start; the others suspect two rows, or none
_CYCLING = 9  # to 1, the odds of moving on to the next state in a start that cycles


class Moves(enum.Enum):
    """What a start's transitions favour."""

    STAYING = enum.auto()
    CYCLING = enum.auto()
    NOTHING = enum.auto()


class Seeding(enum.Enum):
    """How a start tells its states apart."""

    USUAL = enum.auto()
    RANDOM = enum.auto()  # since k-means finds the same clusters each time
    DISTINCT = enum.auto()  # as far apart as the data allows, which finds the rare ones


class Style(NamedTuple):
    moves: Moves
    seeding: Seeding


PERSISTENT_STYLES = Style(Moves.STAYING, Seeding.USUAL), Style(Moves.STAYING, Seeding.RANDOM)
STYLES = (
    *PERSISTENT_STYLES,
    Style(Moves.CYCLING, Seeding.USUAL),
    Style(Moves.NOTHING, Seeding.DISTINCT),
    Style(Moves.CYCLING, Seeding.RANDOM),
    Style(Moves.NOTHING, Seeding.USUAL),
    Style(Moves.STAYING, Seeding.DISTINCT),
    Style(Moves.NOTHING, Seeding.RANDOM),
)


@dataclass(frozen=True)
class Hints:
    """What one restart knows: that these rows are, or are likely to be, in these states."""

    k: int
    rows: Ints
    states: Ints
    rng: np.random.Generator
    style: Style

    @property
    def at_random(self) -> bool:
        return self.style.seeding is Seeding.RANDOM


def hints_for(
    observed: Observed, k: int, given: Params, restart: int, style: Style, rng: np.random.Generator
) -> Hints:
    rows: Ints = np.zeros(0, np.int64)
    states = rows
    table, offsets = given.get("transmat"), observed.offsets
    if observed.allowed is not None:
        certain = observed.allowed.certain()
        rows = np.flatnonzero(certain >= 0)
        states = certain[rows].astype(np.int64)
    elif table is not None and np.triu(table, 1).any() and not np.tril(table, -1).any():
        # Left to right: the states share each sequence in turn, at first about equally.
        rows = some_rows(int(offsets[-1]), _ORDERED_SAMPLE, rng)
        s = np.searchsorted(offsets, rows, side="right") - 1
        ends = np.cumsum(rng.dirichlet(np.full(k, 2 if restart else 200)))
        states = np.searchsorted(ends[:-1], (rows - offsets[s] + 0.5) / np.diff(offsets)[s])
    return Hints(k, rows, states, rng, style)


def chain_start(observed: Observed, hints: Hints) -> Params:
    """Random transitions in the hints' style, and on top of them any that the labels show."""
    k = hints.k
    table = hints.rng.dirichlet([1 if hints.at_random else 5] * k, k)
    if hints.style.moves is Moves.STAYING:
        table.flat[:: k + 1] += 1
    elif hints.style.moves is Moves.CYCLING:
        order = hints.rng.permutation(k)
        table[order[np.arange(-1, k - 1)], order] += _CYCLING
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
        rows, known = hints.rows, hints.states
        if len(rows) > size:
            hinted = some_rows(len(rows), size, rng)
            rows, known = rows[hinted], known[hinted]
        if len(set(known.tolist())) < k:
            more = with_exceptions(data, _some_present(data, size, rng))
            rows, known = np.concatenate([rows, more]), np.concatenate([known, _unknown(len(more))])
        median, spread = data.location()
        points = trimmed((data.values[rows] - median) / spread, hints.style.seeding)
        if centres is not None:
            return Clusters(rows, points, _nearest(points, (centres - median) / spread, known))
        return Clusters(rows, points, k_means(points, k, known, rng, hints.style.seeding))

    @staticmethod
    def find_mixtures(data: Numbers, hints: Hints, n_mix: int) -> Clusters:
        """The clusters of one state need not lie together, but the same things follow them all."""
        n = max(min(4 * hints.k * n_mix, _MOST_CLUSTERS), 2 * hints.k)  # so few straddle states
        median, spread = data.location()
        fine = Clusters.find(data, replace(hints, k=n))
        following = (data.values.take(fine.rows + 1, axis=0, mode="clip") - median) / spread
        centres = group_means(fine.points, fine.groups, n)[0]
        next_groups = _nearest(following, centres, _unknown(len(following)))
        counts = np.bincount(fine.groups * n + next_groups, minlength=n * n).reshape(n, n) + 1 / n
        profiles = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
        states = k_means(profiles, hints.k, _unknown(n), hints.rng, Seeding.USUAL)
        return replace(fine, groups=states[fine.groups])


def is_constant(data: Any) -> bool:
    """Whether the rows of `Numbers`, or of a `Table`, are all alike."""
    return not (np.fmin.reduce(data.values) < np.fmax.reduce(data.values)).any()


def with_exceptions(data: Any, rows: Ints) -> Ints:
    """These rows and, if they are all alike, some that are not: a signal may be seldom on."""
    if not len(rows) or not is_constant(some := data.take(rows)):
        return rows
    differs = (abs(data.values - np.fmax.reduce(some.values)) > 0).any(axis=1)
    codes = getattr(data, "codes", None)
    found = np.flatnonzero(differs if codes is None else differs[codes])
    return np.union1d(rows, found[:: 1 + len(found) // _MOST_EXCEPTIONS])


def trimmed(values: Floats, seeding: Seeding) -> Floats:
    """Rows whose outliers are drawn in to the rest, so that they take no state and widen none.

    An outlier lies further beyond the rest of its column than the rest is wide. Starts differ in
    how many they suspect at each end, since what looks like outliers may be a rare state.
    """
    if seeding is Seeding.DISTINCT or not values.size:
        return values
    ordered, counts = np.sort(values, axis=0), np.count_nonzero(values == values, axis=0)
    suspects = np.maximum(counts // _ROWS_A_SUSPECT if seeding is Seeding.RANDOM else 0, 2)
    suspects, columns = np.minimum(suspects, counts // 4), np.arange(values.shape[1])
    low, high = ordered[suspects, columns], ordered[counts - 1 - suspects, columns]
    is_far = (abs(values - (low + high) / 2) > 1.5 * (high - low)) & (high > low)
    return np.where(is_far, np.clip(values, low, high), values) if is_far.any() else values


def symbol_groups(pairs: Floats, k: int, rng: np.random.Generator) -> Ints:
    """Group symbols by what comes before and after them, from the counts of neighbouring pairs.

    Under k states, the pairs depart from independence in at most k − 1 directions, whether the
    states persist or alternate. The symbols are clustered by their places along those.
    """
    shares = pairs / pairs.sum()
    first, second = np.sqrt(shares.sum(axis=1))[:, None], np.sqrt(shares.sum(axis=0))[:, None]
    left, sizes, right = np.linalg.svd(shares / (first * second.T) - first * second.T)
    rank = max(k - 1, 1)
    places = np.hstack([(left * sizes / first)[:, :rank], (right.T * sizes / second)[:, :rank]])
    # Drawn by frequency, so that rare symbols, whose places are mostly noise, get no group.
    drawn = rng.choice(len(pairs), 32 * k, p=shares.sum(axis=1))
    groups = k_means(places[drawn], k, _unknown(len(drawn)), rng, Seeding.USUAL)
    return _nearest(places, group_means(places[drawn], groups, k)[0], _unknown(len(places)))


def k_means(
    points: Floats, k: int, known: Ints, rng: np.random.Generator, seeding: Seeding
) -> Ints:
    """The group of each point, which is `known` unless that is -1. Free groups come in order."""
    present = set(known.tolist()) if known.max() >= 0 else {-1}
    if -1 not in present:
        return known
    points, free = _filled(points), [group for group in range(k) if group not in present]
    n_tries = 3 if seeding is Seeding.USUAL and k >= 4 else 1
    tries = [_seeds(points, k, known, free, rng, seeding) for _ in range(n_tries)]
    centres, groups = min(tries, key=lambda seeded: seeded[1])[0], known.astype(np.int64)
    for _ in range(1 if seeding is Seeding.RANDOM else _LLOYD_STEPS):
        if not assign(points, centres, known, groups):
            break
        centres = group_means(points, groups, k)[0]
    rank, places = list(range(k)), centres[:, 0].tolist()
    for group, place in zip(sorted(free, key=places.__getitem__), free, strict=True):
        rank[group] = place
    return np.array(rank)[groups]


def _seeds(
    points: Floats, k: int, known: Ints, free: list[int], rng: np.random.Generator, seeding: Seeding
) -> tuple[Floats, float]:
    """Centres for the `free` groups, and their cost."""
    centres = group_means(points, known, k)[0]
    seeds = Seeds(points, centres)
    for group in set(range(k)).difference(free):
        seeds.keep(group)
    for group in free:
        if seeding is Seeding.RANDOM or not 0 < seeds.cost < np.inf:
            seeds.place(group, int(rng.integers(len(points))))
        elif seeding is Seeding.DISTINCT:
            seeds.place_farthest(group)
        else:
            seeds.place_greedily(group, rng.random(2 + k.bit_length()))
    return centres, seeds.cost


def _nearest(points: Floats, centres: Floats, known: Ints) -> Ints:
    groups = known.astype(np.int64)
    assign(_filled(points), np.ascontiguousarray(centres), known, groups)
    return groups


def _unknown(n: int) -> Ints:
    return np.full(n, -1, np.int64)


def _some_present(data: Numbers, most: int, rng: np.random.Generator) -> Ints:
    if not data.gaps:
        return some_rows(len(data.values), most, rng)
    present = np.flatnonzero(data.present())
    return present[some_rows(len(present), most, rng)]


def _filled(values: Floats) -> Floats:
    return np.ascontiguousarray(np.where(values == values, values, 0))


def some_rows(n: int, most: int, rng: np.random.Generator) -> Ints:
    return np.arange(n) if n <= most else rng.integers(n, size=most)
