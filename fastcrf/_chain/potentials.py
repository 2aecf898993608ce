"""Potentials in, expected counts out: the engine's inference, as every model sees it.

`Potentials` trusts its arrays. `Chain` is its public face, which checks them first.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fastcrf._chain.lanes import SEARCHED_FROM, LanePasses, search_long_sequences
from fastcrf._chain.per_thread import per_thread
from fastcrf._core.arrays import offsets_of, realigned
from fastcrf._core.errors import InfeasibleError
from fastcrf._core.limits import require_memory, whole_number
from fastcrf._core.threads import LONGEST_CALL, WORTH_A_THREAD, Team, position_work, split, within
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._kernels import engine_for

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

Result = TypeVar("Result")

# Sums over ranges of sequences round alike at any thread count, because the ranges are fixed.
_MOST_RANGES = 16
_LEAST_RANGE = 2048  # positions
_FEW_RANGES = 4  # which a small batch of many labels is still worth,
_LEAST_OF_FEW = 64  # if each has this many positions
# A transition this many nats below the likeliest is too faint for float32's rescaled recursions,
# but not for float64's; see least_safe in chain/logspace.pxi.
_FAINT = 25, 300
_FEW_LABELS = 16  # With more, a short sequence that has no company would feel its empty lanes.
_FIRST_NBEST = 256  # paths; the room grows as needed, since n may be far more than there are


class Decoding(NamedTuple):
    """A labelling and its score.

    Attributes
    ----------
    path
        One label per position.
    score
        The path's score; one per sequence where the path spans several.
    """

    path: Any
    score: Any


@dataclass(eq=False, repr=False)
class Potentials:
    """The log scores of stacked sequences, all of one precision. `Chain` gives their formula."""

    scores: Floats  # (positions, k)
    tables: Floats  # (k, k), or one for each edge between neighbouring positions
    start: Floats
    end: Floats
    offsets: Ints  # sequence s is the rows from offsets[s] to offsets[s + 1]
    n_jobs: int | None = 1

    def __post_init__(self) -> None:
        # As `offsets`, for the edges.
        self.edges = offsets_of(np.maximum(self.offsets[1:] - self.offsets[:-1] - 1, 0))
        self.k = self.scores.shape[1]
        self.n_sequences = len(self.offsets) - 1

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(realigned(state))

    def restricted(self, allowed: Bools) -> Potentials:
        """Return these potentials with every label forbidden that is not `allowed`."""
        scores = np.where(allowed, self.scores, self.scores.dtype.type(-np.inf))
        return Potentials(scores, self.tables, self.start, self.end, self.offsets, self.n_jobs)

    def tables_between(self, s: int, first: int, stop: int) -> Floats:
        """Return the transitions among rows `first` to `stop` of sequence s."""
        edge = self.edges[s] + first - self.offsets[s]
        return self.tables if self.tables.ndim == 2 else self.tables[edge:][: stop - first - 1]

    def log_partition(self) -> Floats:
        return self._sum_product(None)

    def path_scores(self, path: Ints) -> Floats:
        return self.totals(lambda kernel, totals: kernel.score(totals, path), rescales=False)

    def viterbi(self) -> Decoding:
        path, scores = np.empty(len(self.scores), np.int64), np.zeros(self.n_sequences)
        is_left = None
        if self.tables.ndim == 2 and len(path) >= SEARCHED_FROM:
            engine, chain = engine_for(64, self.k), self._chain_in_float64()
            make = functools.partial(engine.GivenEmissions, self.scores)
            with Team(self.n_jobs, len(path) * position_work(self.k)) as team:
                is_left = search_long_sequences(
                    engine, chain, make, self.offsets, team, path, scores
                )
        self._run(lambda kernel: kernel.viterbi(scores, path), rescales=False, only=is_left)
        self.require_paths(scores == -np.inf)
        return Decoding(path, scores)

    def marginals(self) -> Floats:
        out = np.empty_like(self.scores)
        self.require_paths(self._sum_product(out) == -np.inf)
        return out

    def _sum_product(self, marginals: Floats | None) -> Floats:
        """Return log Z, and fill any marginals. The lanes take the sequences that they can."""
        log_z, is_left = self._in_lanes(marginals) or (np.zeros(self.n_sequences), None)
        if is_left is None or np.count_nonzero(is_left):
            if marginals is None:
                self._run(lambda kernel: kernel.log_partition(log_z), only=is_left)
            else:
                self._run(lambda kernel: kernel.marginals(log_z, marginals), only=is_left)
        return log_z

    def _in_lanes(self, marginals: Floats | None) -> tuple[Floats, Bools] | None:
        """Return log Z and which sequences were left; or None if no sequence suits the lanes."""
        engine, k, n = engine_for(64, self.k), self.k, len(self.scores)
        is_long = n > engine.LONGEST_WHOLE
        if self.tables.ndim == 3 or k > (engine.MOST_IN_LANES if is_long else _FEW_LABELS):
            return None
        whole = engine.LONGEST_WHOLE
        plan = engine.Stretches(self.offsets, None, k, whole, k <= _FEW_LABELS, False)
        if not plan.n_groups:
            return None
        start, table, end, removed = engine.factors_of(*self._chain_in_float64(), self.offsets)
        make = functools.partial(engine.GivenEmissions, self.scores)
        with Team(self.n_jobs, n * position_work(k)) as team:
            passes = LanePasses(engine, plan, position_work(k), team, keeps_buffers=False)
            log_z = passes.run((start, table, end), make, posteriors=marginals)[0]
        return log_z + removed, plan.is_left.astype(bool)

    def _chain_in_float64(self) -> tuple[Floats, Floats, Floats]:
        start, table, end = (np.asarray(a, np.float64) for a in (self.start, self.tables, self.end))
        return start, table, end

    def messages(self, *, forward: bool, shifted: bool = False) -> tuple[Floats, Floats]:
        """Compute log α or log β, and log Z. A `shifted` row is right only up to a constant."""
        out = np.empty_like(self.scores)
        return out, self.totals(lambda kernel, z: kernel.messages(z, out, forward, shifted), 4)

    def spans(self, path: Ints, table: Any, span_type: type[Result]) -> list[list[Result]]:
        """List the spans of a possible path, with probabilities. `table` is a `SpanTable`."""
        found = self._run(lambda kernel: kernel.spans(path, table, span_type), 4)
        return list(itertools.chain.from_iterable(found))

    def expected_counts(self, weights: Floats, *, with_marginals: bool) -> tuple[Any, Floats]:
        """Compute the marginals, if asked for, and Σ_j q_j, both weighted by sequence."""
        log_z = np.zeros(self.n_sequences)
        marginals = np.empty_like(self.scores) if with_marginals else None
        largest = float(abs(weights).max(initial=0)) or 1.0  # the kernel's range assumes at most 1
        factors = weights / largest

        def count_pairs(kernel: Engine.Chains) -> Floats:
            out = np.empty((self.k, self.k), self.scores.dtype)
            kernel.expected_counts(log_z, factors, marginals, out)
            return out

        pairs = sum(self._run(count_pairs), np.zeros((self.k, self.k)))
        self.require_paths(log_z == -np.inf)
        if marginals is not None and largest != 1:
            marginals *= largest
        return marginals, (largest * pairs).astype(self.scores.dtype)

    def nbest(self, n: int) -> list[list[Decoding]]:
        """Find each sequence's n best paths, or all of them if there are fewer."""
        n = whole_number(n, "n", 1)
        count, rows = self.n_sequences, len(self.scores)
        found = np.zeros(count, np.int64)
        room = min(n, _FIRST_NBEST)
        while True:
            require_memory(room * (8 * rows + 300 * count), f"nbest({n})", "ask for fewer paths")
            totals, paths = np.empty((count, room)), np.empty(room * rows, np.int64)
            search = operator.methodcaller("nbest", found, room, totals, paths)
            self._run(search, repeats=1 + 8 * room // self.k, rescales=False)
            if room == n or found.max(initial=0) < room:
                break
            room = n if self._surely_has_paths(n) else min(n, 16 * room)
        self.require_paths(found == 0)
        lists = []
        for s, (first, stop) in enumerate(itertools.pairwise(self.offsets.tolist())):
            block = paths[room * first : room * stop].reshape(room, stop - first)[: found[s]]
            lists.append(list(map(Decoding, block.copy(), totals[s, : found[s]].tolist())))
        return lists

    def likeliest(
        self, n: int, name: Callable[[int, Ints], Any], numbers: Sequence[int] | None = None
    ) -> list[list[Decoding]]:
        """Find the n best paths with their log probabilities.

        A path of sequence s is returned as name(s, path).
        """
        totals = self.log_partition()
        self.require_paths(totals == -np.inf, numbers)
        log_z = totals.tolist()
        return [
            [Decoding(name(s, path), min(score - log_z[s], 0.0)) for path, score in best]
            for s, best in enumerate(self.nbest(n))
        ]

    def _surely_has_paths(self, n: int) -> bool:
        arrays = self.scores, self.tables, self.start, self.end
        is_long = math.log(n) <= np.diff(self.offsets).max() * math.log(self.k)
        return is_long and all(array.min(initial=0) > -np.inf for array in arrays)

    @functools.cached_property
    def _needs_float64(self) -> bool:
        return self.scores.itemsize == 4 and self.tables.ndim == 2 and is_faint(self.tables)

    def _run(
        self,
        task: Callable[[Engine.Chains], Result],
        repeats: int = 1,
        *,
        rescales: bool = True,
        only: Bools | None = None,
    ) -> list[Result]:
        """Apply a task of about `repeats` recursions to ranges of all sequences, or `only` some."""
        rows = len(self.scores)
        work = repeats * rows * position_work(self.k)
        by_rows = max(rows // _LEAST_RANGE, min(rows // _LEAST_OF_FEW, _FEW_RANGES))
        parts = min(work // WORTH_A_THREAD, by_rows, _MOST_RANGES)
        ranges = within(split(self.offsets, max(parts, work // LONGEST_CALL)), only)
        chain = [self.tables, self.start, self.end]
        if rescales and self._needs_float64:
            chain = [logs.astype(np.float64) for logs in chain]
        tables, start, end = chain
        make = engine_for(8 * tables.itemsize, self.k).Chains
        own = per_thread(lambda: make(self.scores, tables, start, end, self.offsets, self.edges))

        def run(bounds: tuple[int, int]) -> Result:
            kernel = own()
            kernel.select(*bounds)
            return task(kernel)

        with Team(self.n_jobs, work) as team:
            return team.map(run, ranges)

    def totals(
        self,
        task: Callable[[Engine.Chains, Floats], None],
        repeats: int = 1,
        *,
        rescales: bool = True,
    ) -> Floats:
        """Run a task that writes a number per sequence. It `rescales` unless it only adds logs."""
        totals = np.zeros(self.n_sequences)
        self._run(lambda kernel: task(kernel, totals), repeats, rescales=rescales)
        return totals

    def feasible(self, task: Callable[[Engine.Chains, Floats], None], repeats: int = 1) -> Floats:
        """Run a task as `totals` does, and refuse any sequence whose result is -inf."""
        totals = self.totals(task, repeats)
        self.require_paths(totals == -np.inf)
        return totals

    def require_paths(self, lacking: Bools, numbers: Sequence[int] | None = None) -> None:
        """Refuse the first sequence that lacks a path. The caller knows them by `numbers`."""
        if np.count_nonzero(lacking):  # a short sequence would feel `any`
            s = int(lacking.argmax())
            raise self.infeasible(s, s if numbers is None else numbers[s])

    def infeasible(self, s: int, number: int) -> InfeasibleError:
        """Make the error that says where sequence s runs out of paths."""
        first, stop = self.offsets[s : s + 2]
        tables, offsets = self.tables_between(s, first, stop), offsets_of([stop - first])
        alone = Potentials(self.scores[first:stop], tables, self.start, self.end, offsets)
        dead = np.flatnonzero(alone.messages(forward=True)[0].max(axis=1) == -np.inf)
        if len(dead):
            cause = f"every label at position {dead[0]} is forbidden or cannot be reached"
        else:
            cause = f"no label that can be reached at position {stop - first - 1} may end it"
        return InfeasibleError(f"sequence {number} has no possible labelling: {cause}")


def is_faint(table: Floats) -> bool:
    """Tell whether most transitions into some label, or out of it, are very unlikely.

    In float32, sequences would then often go to the log-space kernel; float64 is far quicker.
    """
    top = float(table.max())
    if table.min() >= top - _FAINT[0]:
        return False
    faint = (table < top - _FAINT[0]) & (table > top - _FAINT[1])
    possible = table > top - _FAINT[1]
    for axis in 0, 1:
        count = faint.sum(axis=axis)
        if (2 * count >= np.maximum(possible.sum(axis=axis) - 1, 1)).any():
            return True
    return False
