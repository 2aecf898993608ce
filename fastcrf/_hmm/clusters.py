"""The styles of an HMM's starts, and the k-means by which they group rows into states."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._kernels.hmm.clusters import Seeds, assign, group_means

_LEAST_SAMPLE = 4096
_DISTANCES = 1 << 21  # from the sample to the centres, where there are many
_LLOYD_STEPS = 20
_ROWS_A_SUSPECT = 30  # in a random start; the others suspect two rows, or none
_BLUR = 0.01  # of a start's mass goes to all states alike, so that each sees a little of everything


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


class Hints(NamedTuple):
    """What one restart begins with: that these rows are, or are likely to be, in these states."""

    k: int
    rows: Ints
    states: Ints
    rng: np.random.Generator
    style: Style

    @property
    def at_random(self) -> bool:
        """Whether this start is to be unlike the others, and nothing is known that forbids it."""
        return self.style.seeding is Seeding.RANDOM and not len(self.rows)


def sample_size(k: int) -> int:
    """Return how many rows are enough to find k clusters."""
    return max(_LEAST_SAMPLE, min(128 * k, _DISTANCES // k), 4 * k)


def some_rows(n: int, most: int, rng: np.random.Generator) -> Ints:
    """Return all of n rows or, if they are too many, a sample of them in order."""
    return np.arange(n) if n <= most else np.sort(rng.integers(n, size=most))


def memberships(groups: Ints, k: int) -> Floats:
    """Return groups as (states, rows) posteriors, which rule nothing out."""
    return (groups == np.arange(k)[:, None]) + _BLUR / k**2


def trimmed(values: Floats, seeding: Seeding) -> Floats:
    """Draw outliers in to the rest of their columns, so that they take no state and widen none.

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


def k_means(
    points: Floats, k: int, rng: np.random.Generator, seeding: Seeding, known: Ints | None = None
) -> Ints:
    """Return the group of each point, which is `known` unless that is -1.

    The groups that nothing is known of are numbered in the order of their first coordinates.
    """
    known = np.full(len(points), -1, np.int64) if known is None else known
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
    """Choose centres for the `free` groups, and return all the centres and their cost."""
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


def nearest(points: Floats, centres: Floats) -> Ints:
    """Return the number of the centre that is nearest to each point."""
    groups = np.full(len(points), -1, np.int64)
    assign(_filled(points), np.ascontiguousarray(centres), groups.copy(), groups)
    return groups


def _filled(values: Floats) -> Floats:
    return np.ascontiguousarray(np.where(values == values, values, 0))
