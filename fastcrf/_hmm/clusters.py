"""The styles of an HMM's starts, and the k-means by which they group rows into states."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.record import sorted_columns
from fastcrf._kernels.hmm.clusters import (
    KMeans,
    Seeding,
    group_moments,
    n_uniforms,
    nearest_centres,
    usual_range,
)

_LEAST_SAMPLE = 4096
_DISTANCES = 1 << 21  # from the sample to the centres, where there are many
_ROWS_A_SUSPECT = 30  # in a random start; the others suspect two rows, or none
_BLUR = 0.01  # of a start's mass goes to all states alike, so that each sees a little of everything


class Moves(enum.Enum):
    """What a start's transitions favour."""

    STAYING = enum.auto()
    CYCLING = enum.auto()
    NOTHING = enum.auto()


class Style(NamedTuple):
    moves: Moves
    seeding: Seeding
    is_reversed: bool = False  # whether the clusters become states from the highest down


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
RANDOM_STYLES = [Style(moves, Seeding.RANDOM) for moves in [Moves.STAYING, *Moves] * 2]


class Hints(NamedTuple):
    """What some starts begin with: that these rows are, or are likely to be, in these states."""

    k: int
    rows: Ints
    states: Ints
    rng: np.random.Generator
    styles: Sequence[Style]  # of each start

    @property
    def at_random(self) -> list[int]:
        """The starts that are to be unlike the others, if nothing is known that forbids it."""
        styles = () if len(self.rows) else self.styles
        return [i for i, style in enumerate(styles) if style.seeding is Seeding.RANDOM]

    def only(self, starts: Iterable[int]) -> Hints:
        return Hints(self.k, self.rows, self.states, self.rng, [self.styles[i] for i in starts])


def sample_size(k: int) -> int:
    """Return how many rows are enough to find k clusters."""
    return max(_LEAST_SAMPLE, min(128 * k, _DISTANCES // k), 4 * k)


def some_rows(n: int, most: int, rng: np.random.Generator) -> Ints:
    """Return all of n rows or, if they are too many, a sample of them in order."""
    return np.arange(n) if n <= most else np.sort(rng.integers(n, size=most))


def memberships(groups: Ints, k: int) -> Floats:
    """Return each start's groups as posteriors that rule nothing out: (starts × states, rows)."""
    return (groups[:, None] == np.arange(k)[:, None]).reshape(-1, groups.shape[1]) + _BLUR / k**2


def trimmed(values: Floats, seedings: Iterable[Seeding]) -> dict[Seeding, Floats]:
    """Draw outliers in to the rest of their columns, so that they take no state and widen none.

    Seedings differ in how many they suspect, since what looks like outliers may be a rare state.
    Where there are none, the result is the same array.
    """
    if not values.size:
        return dict.fromkeys(seedings, values)
    ordered, found = sorted_columns(values), dict.fromkeys(seedings, values)
    for seeding in found:
        rows_a_suspect = _ROWS_A_SUSPECT if seeding is Seeding.RANDOM else values.size + 1
        if seeding is not Seeding.DISTINCT and (
            (limits := usual_range(ordered, rows_a_suspect)) is not None
        ):
            low, high = limits.reshape(2, *values.shape[:-2], 1, -1)
            is_far = np.maximum(low - values, values - high) > high - low
            found[seeding] = np.where(is_far, np.clip(values, low, high), values)
    return found


def k_means(points: Floats, k: int, rng: np.random.Generator, seeding: Seeding) -> Ints:
    """Return the group of each point, in the order of the groups' first coordinates."""
    known, uniforms = np.full(len(points), -1, np.int64), rng.random(n_uniforms(k))
    return KMeans(k, known, uniforms).groups(filled(points), [seeding])[0]


def nearest_group(points: Floats, members: Floats, groups: Ints, k: int) -> Ints:
    """Return, for each point, the group whose members have the nearest mean."""
    return nearest_centres(filled(points), group_moments(members, groups[None], k)[0, 0])


def filled(points: Floats) -> Floats:
    """Return points in standard units, with what is missing at the centre."""
    return np.ascontiguousarray(np.where(points == points, points, 0))
