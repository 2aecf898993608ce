"""The starts of the restarts. The first is the best of several styles, each tried briefly.

No one style suits all data. States may persist, take turns or be rare, and a few steps of EM tell
which at a small part of a fit's cost. After each round the worse half of the starts is dropped.
If the better half do not end close together, the likelihood has several peaks, and so a second
race of random starts looks for a higher one.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.arrays import generator, offsets_of
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.clusters import PERSISTENT_STYLES, RANDOM_STYLES, STYLES, Style
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.model import Model
from fastcrf._hmm.training.baum_welch import BaumWelch, Runs
from fastcrf._hmm.training.starts import Starts, rare_rows

_ROUNDS = 7, 13, 25  # updates: a first one, and whole cycles of SQUAREM
_LONGER_ROUNDS = 13, 25, 49  # for random starts, which have further to go
_CLOSE = 2.0  # in log-likelihood, as the limits of a 95% interval are
_MOST_ROWS = 1 << 15
_MOST_WORK = 10_000_000  # multiply-adds in a pass
_FEWEST_A_PARAMETER = 10  # rows; with fewer, an excerpt would choose by chance
_ENOUGH_A_PARAMETER = 2000  # rows, which show even a state that holds a hundredth of them
_RUN = 256  # neighbouring positions that stay together in an excerpt
_BLEND = 0.01


def restarts(
    em: BaumWelch, random_state: Any, count: int, keeps_progress: bool
) -> Iterator[Callable[[], Floats]]:
    """Yield for each restart what returns its first θ, with a row for each series.

    The numbers are drawn whether or not that is called, so a resumed fit has the same later starts.
    """
    model = em.problem.model
    if not np.count_nonzero(np.isnan(model.theta) & em.problem.fitting.free):
        yield lambda: np.where(np.isnan(model.theta), 0, model.theta)[None].repeat(
            em.n_series, axis=0
        )
        return
    starts = Starts(em, rng := generator(random_state))
    # Starts of every style are wanted if nothing says yet what the states are.
    order_matters = starts.order_matters
    is_open = order_matters or (not starts.has_some_emissions and em.sample.allowed is None)
    explores = em.problem.accelerates and is_open
    styles: Sequence[Style] = STYLES if explores else PERSISTENT_STYLES
    if order_matters:
        styles = [own for style in styles for own in (style, style._replace(is_reversed=True))]
    excerpt = (
        excerpt_of(model, em.sample) if explores and model.k > 1 and model.is_built_in else None
    )
    for number in range(count):
        if number == 0 and excerpt is not None:
            drawn, seed = starts.draw(styles, True), int(rng.random() * 2**53)
            yield functools.partial(_best_starts, em, drawn, seed, excerpt, keeps_progress)
        else:
            yield starts.draw([styles[number % len(styles)]], number == 0)[:, 0].copy


def excerpt_of(model: Model, data: Data) -> Data | None:
    """Return the data on which to try starts: all of it, or evenly spread runs; or else None."""
    n, size = len(data), len(model.theta)
    most = min(_MOST_ROWS, _MOST_WORK // model.work, _ENOUGH_A_PARAMETER * size)
    if _FEWEST_A_PARAMETER * size > most:
        return None
    if n <= most:
        return data
    run = min(_RUN, most)
    firsts = np.linspace(0, n - run, most // run).astype(np.int64)
    rows = (firsts[:, None] + np.arange(run)).ravel()
    if any(len(rare_rows(block, rows)) for block in data.blocks):  # all that happens is elsewhere
        return None
    sequences = np.searchsorted(data.offsets, rows, side="right") - 1
    is_first = (np.diff(sequences, prepend=-1) > 0) | (np.arange(len(rows)) % run == 0)
    begins = np.flatnonzero(is_first)
    weights = None if data.weights is None else data.weights[sequences[begins]]
    return data.take(rows, offsets_of(np.diff(begins, append=len(rows))), weights)


def _best_starts(
    em: BaumWelch, starts: Floats, seed: int, excerpt: Data, keeps_progress: bool
) -> Floats:
    """Return each series' most promising start or, if it `keeps_progress`, what that reached."""
    is_whole, model = len(excerpt) == em.size.positions, em.problem.model
    judge = em if is_whole else em.with_data(excerpt)
    start, reached, merit, lead = _race(judge, starts, _ROUNDS, np.zeros(len(starts), bool))
    if (is_contested := lead > _CLOSE).any():
        others = Starts(em, np.random.default_rng(seed)).draw(RANDOM_STYLES, False)
        second = _race(judge, others, _LONGER_ROUNDS, ~is_contested)
        is_better = is_contested & (second.merit > merit)
        start[is_better], reached[is_better] = second.start[is_better], second.reached[is_better]
    if not keeps_progress:
        return start
    for name, slot in () if is_whole else model.slots.items():
        if slot.is_distribution:  # what the excerpt lacked must stay possible
            share = 1 if name == "startprob" else _BLEND
            reached[:, slot.span] += share * (start[:, slot.span] - reached[:, slot.span])
    return reached


class _Winners(NamedTuple):
    """The outcome of a race, with a row for each series."""

    start: Floats
    reached: Floats
    merit: Floats
    lead: Floats  # over the last of the better half


def _race(em: BaumWelch, starts: Floats, rounds: tuple[int, ...], is_idle: Bools) -> _Winners:
    """Race the starts of each series that is not idle."""
    runs, series = Runs.starting_at(starts, em.problem.model), np.arange(len(starts))
    is_out, n_left = np.zeros(runs.scores.shape, bool), starts.shape[1]
    runs.is_done[is_idle] = True
    for updates in rounds:
        if not runs.is_done.all():
            em.loop.run(runs, updates)
            merits = em.merits(runs.thetas, runs.scores, runs.occupancies)
        order, n_left = np.lexsort((-merits, is_out)), (n_left + 1) // 2
        is_out[series[:, None], order[:, n_left:]] = True
        runs.is_done[is_out] = True
    first = series, order[:, 0]
    # An excerpt need not begin as a sequence must, and then it says nothing of the starts.
    is_possible = runs.scores[first] > -np.inf
    reached = np.where(is_possible[:, None], runs.thetas[first], starts[first])
    middle = np.sort(merits)[:, starts.shape[1] // 2]
    lead = np.subtract(merits[first], middle, where=is_possible, out=np.zeros(len(starts)))
    return _Winners(starts[first], reached, merits[first], lead)
