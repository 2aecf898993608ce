"""Exact inference on chains of scores."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastcrf import _kernels, _threads
from fastcrf._arrays import (
    as_array,
    as_floats,
    as_indices,
    as_weights,
    generator,
    offsets_of,
    realigned,
)
from fastcrf._limits import MAX_LABELS, MAX_SCORE, require_memory, whole_number
from fastcrf._types import Floats, Ints

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Chains

Result = TypeVar("Result")

_CHECKED_AT_ONCE = 1 << 19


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


class InfeasibleError(ValueError):
    """Every labelling of a sequence is forbidden. The message names the place."""


class Chain:
    """A distribution over the labellings of one sequence, or of many.

    A labelling s of m positions has probability exp(score(s)) / Z, where::

        score(s) = start[s_1] + Σ_j scores[j, s_j] + Σ_{j>1} transitions_j[s_{j-1}, s_j] + end[s_m]

    Per-position results are stacked as `scores` is. Per-sequence results are float64, with one
    entry per sequence, or unwrapped when `lengths` is omitted.

    Parameters
    ----------
    scores : array_like of shape (n, k)
        The log score of each label at each position; ``-inf`` forbids, here and below.
        float32 is computed in float32, and anything else in float64.
    transitions : array_like of shape (k, k) or (edges, k, k)
        Indexed ``[previous, next]``: one table, or one per adjacent pair of positions.
    start, end : array_like of shape (k,), optional
        Added for the first and the last label of each sequence.
    lengths : array_like of int, optional
        The lengths of the sequences stacked in `scores`.
    n_jobs : int, optional
        Threads; by default, the CPUs that the process may use. Results do not depend on it.

    Notes
    -----
    Contiguous arrays of the right dtype are not copied, so do not change them afterwards.
    Methods that need a path raise `InfeasibleError` where a sequence has none.

    Examples
    --------
    >>> Chain([[0.0, 1.0], [2.0, 0.0]], [[0.5, 0.0], [0.0, 0.5]]).viterbi()
    Decoding(path=array([1, 0]), score=3.0)
    """

    def __init__(
        self,
        scores: ArrayLike,
        transitions: ArrayLike,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        n_jobs: int | None = None,
    ) -> None:
        _threads.check_n_jobs(n_jobs)
        self._n_jobs = n_jobs
        scores = as_array(scores, "scores", "biuf", "real numbers")
        self._bits = 32 if scores.dtype.type is np.float32 else 64
        self._dtype = np.dtype(f"float{self._bits}")
        if scores.ndim != 2 or not 1 <= scores.shape[1] <= MAX_LABELS:
            raise ValueError(
                f"scores must have shape (positions, labels), with 1 to {MAX_LABELS} labels, "
                f"not {scores.shape}; stack several sequences and pass lengths"
            )
        n, k = scores.shape
        self._k, self._single = k, lengths is None
        sizes = np.array([n]) if lengths is None else as_indices(lengths, "lengths", n + 1)
        self._offsets, self._edges = offsets_of(sizes), offsets_of(np.maximum(sizes - 1, 0))
        if self._offsets[-1] != n:
            raise ValueError(f"lengths sum to {self._offsets[-1]}, but scores has {n} rows")
        self._scores = self._logs(scores, "scores", (n, k))
        self._tables = self._logs(transitions, "transitions", (k, k), (int(self._edges[-1]), k, k))
        self._start = self._logs(np.zeros(k) if start is None else start, "start", (k,))
        self._end = self._logs(np.zeros(k) if end is None else end, "end", (k,))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(realigned(state))

    def __repr__(self) -> str:
        return (
            f"<Chain of {len(self._offsets) - 1} sequence(s), {len(self._scores)} positions "
            f"and {self._k} labels, {self._dtype}>"
        )

    def viterbi(self) -> Decoding:
        """Find the best labelling; ties go to the lowest label, from the last position backwards.

        Returns
        -------
        Decoding
            The stacked path, of shape (n,), and the score of each sequence.
        """
        path = np.empty(len(self._scores), np.int64)
        scores = self._feasible(lambda chains, totals: chains.viterbi(totals, path))
        return Decoding(path, self._unwrap(scores))

    def nbest(self, n: int) -> list[Any]:
        """Find the `n` best labellings of each sequence, or all if there are fewer.

        Parameters
        ----------
        n : int
            How many to find.

        Returns
        -------
        list
            Per sequence, a list of `Decoding`, best first. The first is Viterbi's.
        """
        n = whole_number(n, "n", 1)
        count, rows = len(self._offsets) - 1, len(self._scores)
        found = np.zeros(count, np.int64)
        room = min(n, 256)  # grown as needed, since n may be far more than there are paths
        while True:
            require_memory(room * (8 * rows + 300 * count), f"nbest({n})", "ask for fewer paths")
            totals, paths = np.empty((count, room)), np.empty(room * rows, np.int64)
            search = operator.methodcaller("nbest", found, room, totals, paths)
            self._run(search, repeats=1 + 8 * room // self._k)
            if room == n or found.max(initial=0) < room:
                break
            if math.log(n) <= np.diff(self._offsets).max() * math.log(self._k) and self._is_open():
                room = n
            room = min(n, 16 * room)
        self._require_paths(found == 0)
        lists = []
        for s, (first, stop) in enumerate(itertools.pairwise(self._offsets.tolist())):
            block = paths[room * first : room * stop].reshape(room, stop - first)[: found[s]]
            lists.append(list(map(Decoding, block.copy(), totals[s, : found[s]].tolist())))
        return lists[0] if self._single else lists

    def log_partition(self) -> Any:
        """Compute log Z.

        Returns
        -------
        float or ndarray
            One per sequence; ``-inf`` where no path is possible.
        """
        return self._unwrap(self._totals(lambda chains, log_z: chains.log_partition(log_z)))

    def forward(self) -> Floats:
        """Compute log α: the log total of all paths up to each label, its own score included.

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self._messages(forward=True, levelled=False)[0]

    def backward(self) -> Floats:
        """Compute log β: the log total of all ways to go on from each label, `end` included.

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self._messages(forward=False, levelled=False)[0]

    def marginals(self) -> Floats:
        """Compute p(s_j | all scores).

        Returns
        -------
        ndarray of shape (n, k)
        """
        out = np.empty_like(self._scores)
        self._feasible(lambda chains, log_z: chains.marginals(log_z, out))
        return out

    def filter(self) -> Floats:
        """Compute p(s_j | scores up to j), which looks neither ahead nor at `end`.

        Returns
        -------
        ndarray of shape (n, k)
        """
        out = np.empty_like(self._scores)
        self._feasible(lambda chains, log_z: chains.filter(log_z, out))
        return out

    def pairwise_marginals(self) -> Floats:
        """Compute q_j(a, b) = p(s_{j-1} = a, s_j = b | all scores).

        Returns
        -------
        ndarray of shape (edges, k, k)
        """
        shape = int(self._edges[-1]), self._k, self._k
        require_memory(
            math.prod(shape) * self._dtype.itemsize,
            "pairwise_marginals()",
            "take fewer sequences at a time, or use expected_transitions() for their sum",
        )
        out = np.empty(shape, self._dtype)
        self._feasible(lambda chains, log_z: chains.pairwise_marginals(log_z, out))
        return out

    def expected_transitions(self, weights: ArrayLike | None = None) -> Floats:
        """Compute Σ_j q_j over all sequences, without building the tables.

        Parameters
        ----------
        weights : array_like, optional
            A finite factor, of either sign, for each sequence.

        Returns
        -------
        ndarray of shape (k, k)
        """
        factors = np.ones(count := len(self._offsets) - 1)
        if weights is not None:
            factors = np.atleast_1d(as_floats(weights, "weights"))
            as_weights(abs(factors), "|weights|", MAX_SCORE[self._bits])
        if factors.shape != (count,):
            raise ValueError(f"weights has {len(factors)} entries for {count} sequences")
        return self._expected_counts(factors, with_rows=False)[1]

    def _expected_counts(self, weights: Floats, with_rows: bool) -> tuple[Any, Floats]:
        """The weighted marginals, if asked for, and Σ_j q_j, from one sweep."""
        log_z, rows = np.zeros(len(weights)), np.empty_like(self._scores) if with_rows else None
        largest = float(abs(weights).max(initial=0)) or 1.0  # the kernel's range assumes at most 1
        factors = weights / largest

        def partial_sum(chains: Chains) -> Floats:
            out = np.empty((self._k, self._k), self._dtype)
            chains.expected_counts(log_z, factors, rows, out)
            return out

        total = sum(self._run(partial_sum), np.zeros((self._k, self._k)))
        self._require_paths(log_z == -np.inf)
        if rows is not None and largest != 1:
            rows *= largest
        return rows, (largest * total).astype(self._dtype)

    def score(self, path: ArrayLike) -> Any:
        """Compute the score of a labelling.

        Parameters
        ----------
        path : array_like of int, of shape (n,)
            A label for every position.

        Returns
        -------
        float or ndarray
            One per sequence; ``-inf`` if it is forbidden.
        """
        return self._unwrap(self._path_scores(path))

    def log_probability(self, path: ArrayLike) -> Any:
        """Compute score(path) − log Z.

        Parameters
        ----------
        path : array_like of int, of shape (n,)
            A label for every position.

        Returns
        -------
        float or ndarray
            One per sequence; ``-inf`` if it is forbidden.
        """
        scores = self._path_scores(path)
        log_z = self._feasible(lambda chains, log_z: chains.log_partition(log_z))
        return self._unwrap(np.minimum(scores - log_z, 0))

    def entropy(self) -> Any:
        """Compute the entropy of the labelling, in nats.

        Returns
        -------
        float or ndarray
            One per sequence.
        """
        return self._unwrap(np.maximum(self._feasible(lambda chains, out: chains.entropy(out)), 0))

    def sample(self, n: int, random_state: Any = None) -> Ints:
        """Draw independent labellings from the exact distribution.

        Parameters
        ----------
        n : int
            How many to draw.
        random_state : int or numpy.random.Generator, optional
            The seed or source of the draws.

        Returns
        -------
        ndarray of shape (n, positions)
        """
        shape = whole_number(n, "n", 0), len(self._scores)
        require_memory(16 * math.prod(shape), f"sample({n})", "draw fewer at a time")
        uniforms = generator(random_state).random(shape)
        paths = np.empty(shape, np.int64)
        self._feasible(lambda chains, log_z: chains.sample(log_z, uniforms, paths), 1 + n // 4)
        return paths

    def constrain(self, allowed: ArrayLike) -> Chain:
        """Forbid some labels at some positions.

        Parameters
        ----------
        allowed : array_like of bool, of shape (n, k)
            Which labels remain possible.

        Returns
        -------
        Chain
            A new chain, whose log Z is that of the allowed paths.
        """
        mask = as_array(allowed, "allowed", "b", "booleans")
        if mask.shape != self._scores.shape:
            raise ValueError(f"allowed must have shape {self._scores.shape}, not {mask.shape}")
        scores = np.where(mask, self._scores, self._dtype.type(-np.inf))
        lengths = None if self._single else np.diff(self._offsets)
        return Chain(scores, self._tables, self._start, self._end, lengths, self._n_jobs)

    def span_probability(self, position: int, labels: ArrayLike) -> float:
        """Compute the probability that consecutive positions of one sequence take given labels.

        The first call runs forward-backward; later ones cost only the length of their span.

        Parameters
        ----------
        position : int
            The span's first row in the stacked scores.
        labels : array_like
            One label per position, or a (length, k) boolean mask of the labels that count.

        Returns
        -------
        float
        """
        first = whole_number(position, "position", 0)
        if first >= len(self._scores):
            raise ValueError(f"position is {first}, but there are {len(self._scores)} rows")
        mask = as_array(labels, "labels", "biu", "integers or booleans")
        if mask.ndim == 1:
            mask = as_indices(mask, "labels", self._k)[:, None] == np.arange(self._k)
        if mask.dtype != bool or mask.shape[1:] != (self._k,):
            raise ValueError(f"labels must be integers, or booleans of shape (length, {self._k})")
        s = int(np.searchsorted(self._offsets, first, side="right")) - 1
        stop = first + len(mask)
        if stop > self._offsets[s + 1]:
            raise ValueError(
                f"{len(mask)} labels from row {first} run past the end of sequence {s}"
            )
        alpha, log_z, beta = self._levelled_messages
        if log_z[s] == -np.inf:
            raise self._infeasible(s)
        if stop == first:
            return 1.0
        # The span is a chain of its own, in which α and β stand for all that lies outside.
        scores = np.concatenate([alpha[first : first + 1], self._scores[first + 1 : stop]])
        span = Chain(scores, self._tables_between(s, first, stop), end=beta[stop - 1])
        return math.exp(min(span.constrain(mask).log_partition() - span.log_partition(), 0))

    def _logs(self, value: ArrayLike, name: str, *shapes: tuple[int, ...]) -> Floats:
        array = as_floats(value, name, self._dtype)
        if array.shape not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ValueError(f"{name} must have shape {wanted}, not {array.shape}")
        flat, limit = array.reshape(-1), MAX_SCORE[self._bits]
        all_below = _kernels.engine_for(self._bits, MAX_LABELS).all_below
        with _threads.Team(self._n_jobs, 8 * flat.size) as team:
            fine = team.map(
                lambda i: all_below(flat[i : i + _CHECKED_AT_ONCE], limit),
                range(0, flat.size, _CHECKED_AT_ONCE),
            )
        if not all(fine):
            place = np.argwhere(~(array < limit))[0].tolist()
            raise ValueError(
                f"{name}{place} is {array[tuple(place)]}; it must be below {limit:g}, or -inf"
            )
        return array

    def _run(self, task: Callable[[Chains], Result], repeats: int = 1) -> list[Result]:
        """Apply `task` to ranges of sequences, which do not depend on the number of threads."""
        work = repeats * len(self._scores) * _threads.position_work(self._k)
        parts = min(work // _threads.WORTH_A_THREAD, len(self._scores) // 2048, 16)
        ranges = _threads.split(self._offsets, max(parts, work // _threads.LONGEST_CALL))
        chains = functools.partial(
            _kernels.engine_for(self._bits, self._k).Chains,
            *(self._scores, self._tables, self._start, self._end, self._offsets, self._edges),
        )
        with _threads.Team(self._n_jobs, work) as team:
            return team.map(lambda bounds: task(chains(*bounds)), ranges)

    def _totals(self, task: Callable[[Chains, Floats], None], repeats: int = 1) -> Floats:
        """Run a task that writes one number per sequence."""
        totals = np.zeros(len(self._offsets) - 1)
        self._run(lambda chains: task(chains, totals), repeats)
        return totals

    def _feasible(self, task: Callable[[Chains, Floats], None], repeats: int = 1) -> Floats:
        totals = self._totals(task, repeats)
        self._require_paths(totals == -np.inf)
        return totals

    def _unwrap(self, per_sequence: Floats) -> Any:
        return float(per_sequence[0]) if self._single else per_sequence

    def _path_scores(self, path: ArrayLike) -> Floats:
        labels = as_indices(path, "path", self._k)
        if len(labels) != len(self._scores):
            raise ValueError(f"path has {len(labels)} labels for {len(self._scores)} positions")
        return self._totals(lambda chains, totals: chains.score(totals, labels))

    def _messages(self, forward: bool, levelled: bool) -> tuple[Floats, Floats]:
        out = np.empty_like(self._scores)
        log_z = self._totals(lambda chains, z: chains.messages(z, out, forward, levelled), 4)
        return out, log_z

    @functools.cached_property
    def _levelled_messages(self) -> tuple[Floats, Floats, Floats]:
        alpha, log_z = self._messages(forward=True, levelled=True)
        return alpha, log_z, self._messages(forward=False, levelled=True)[0]

    def _is_open(self) -> bool:
        """Whether nothing is forbidden."""
        arrays = self._scores, self._tables, self._start, self._end
        return all(array.min(initial=0) > -np.inf for array in arrays)

    def _tables_between(self, s: int, first: int, stop: int) -> Floats:
        """The transitions among rows `first` to `stop` of sequence s."""
        edge = self._edges[s] + first - self._offsets[s]
        return self._tables if self._tables.ndim == 2 else self._tables[edge:][: stop - first - 1]

    def _require_paths(self, lacking: Any) -> None:
        if lacking.any():
            raise self._infeasible(int(lacking.argmax()))

    def _infeasible(self, s: int, number: int | None = None) -> InfeasibleError:
        """The error for sequence s, which the caller may know by another number."""
        first, stop = self._offsets[s : s + 2]
        alone = Chain(self._scores[first:stop], self._tables_between(s, first, stop), self._start)
        dead = np.flatnonzero(alone.forward().max(axis=1) == -np.inf)
        if len(dead):
            cause = f"every label at position {dead[0]} is forbidden or cannot be reached"
        else:
            cause = f"no label that can be reached at position {stop - first - 1} may end it"
        number = s if number is None else number
        return InfeasibleError(f"sequence {number} has no possible labelling: {cause}")
