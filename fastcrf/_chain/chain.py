"""`Chain`: the public face of the engine. It checks the caller's scores, and asks `Potentials`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastcrf._chain.potentials import Decoding, Potentials
from fastcrf._core.arrays import (
    as_array,
    as_floats,
    as_indices,
    as_weights,
    generator,
    locate,
    offsets_of,
)
from fastcrf._core.limits import MAX_LABELS, MAX_SCORE, require_memory, whole_number
from fastcrf._core.threads import Team, check_n_jobs
from fastcrf._core.types import Floats, Ints
from fastcrf._kernels import engine_for

_CHECKED_AT_ONCE = 1 << 19  # numbers; Ctrl-C is seen between calls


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
        check_n_jobs(n_jobs)
        scores = as_array(scores, "scores", "biuf", "real numbers")
        if scores.ndim != 2 or not 1 <= scores.shape[1] <= MAX_LABELS:
            raise ValueError(
                f"scores must have shape (positions, labels), with 1 to {MAX_LABELS} labels, "
                f"not {scores.shape}; stack several sequences and pass lengths"
            )
        n, k = scores.shape
        sizes = np.array([n]) if lengths is None else as_indices(lengths, "lengths", n + 1)
        offsets = offsets_of(sizes)
        if offsets[-1] != n:
            raise ValueError(f"lengths sum to {offsets[-1]}, but scores has {n} rows")
        dtype = np.float32 if scores.dtype.type is np.float32 else np.float64
        check = functools.partial(_as_logs, dtype, n_jobs)
        self._single = lengths is None
        self._potentials = Potentials(
            check(scores, "scores", (n, k)),
            check(transitions, "transitions", (k, k), (n - int(np.count_nonzero(sizes)), k, k)),
            np.zeros(k, dtype) if start is None else check(start, "start", (k,)),
            np.zeros(k, dtype) if end is None else check(end, "end", (k,)),
            offsets,
            n_jobs,
        )

    def __repr__(self) -> str:
        scores = self._potentials.scores
        return (
            f"<Chain of {self._potentials.n_sequences} sequence(s), {len(scores)} positions "
            f"and {scores.shape[1]} labels, {scores.dtype}>"
        )

    def viterbi(self) -> Decoding:
        """Find the best labelling; ties go to the lowest label, from the last position backwards.

        Returns
        -------
        Decoding
            The stacked path, of shape (n,), and the score of each sequence.
        """
        path, scores = self._potentials.viterbi()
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
        lists = self._potentials.nbest(n)
        return lists[0] if self._single else lists

    def log_partition(self) -> Any:
        """Compute log Z.

        Returns
        -------
        float or ndarray
            One per sequence; ``-inf`` where no path is possible.
        """
        return self._unwrap(self._potentials.log_partition())

    def forward(self) -> Floats:
        """Compute log α: the log total of all paths up to each label, its own score included.

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self._potentials.messages(forward=True)[0]

    def backward(self) -> Floats:
        """Compute log β: the log total of all ways to go on from each label, `end` included.

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self._potentials.messages(forward=False)[0]

    def marginals(self) -> Floats:
        """Compute p(s_j | all scores).

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self._potentials.marginals()

    def filter(self) -> Floats:
        """Compute p(s_j | scores up to j), which looks neither ahead nor at `end`.

        Returns
        -------
        ndarray of shape (n, k)
        """
        out = np.empty_like(self._potentials.scores)
        self._potentials.feasible(lambda kernel, log_z: kernel.filter(log_z, out))
        return out

    def pairwise_marginals(self) -> Floats:
        """Compute q_j(a, b) = p(s_{j-1} = a, s_j = b | all scores).

        Returns
        -------
        ndarray of shape (edges, k, k)
        """
        potentials = self._potentials
        shape = int(potentials.edges[-1]), potentials.k, potentials.k
        require_memory(
            math.prod(shape) * potentials.scores.itemsize,
            "pairwise_marginals()",
            "take fewer sequences at a time, or use expected_transitions() for their sum",
        )
        out = np.empty(shape, potentials.scores.dtype)
        potentials.feasible(lambda kernel, log_z: kernel.pairwise_marginals(log_z, out))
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
        count = self._potentials.n_sequences
        weights = np.ones(count) if weights is None else weights
        factors = np.atleast_1d(as_floats(weights, "weights"))
        as_weights(abs(factors), "|weights|", MAX_SCORE[8 * self._potentials.scores.itemsize])
        if factors.shape != (count,):
            raise ValueError(f"weights has {len(factors)} entries for {count} sequences")
        return self._potentials.expected_counts(factors, with_marginals=False)[1]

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
        scores, log_z = self._path_scores(path), self._potentials.log_partition()
        self._potentials.require_paths(log_z == -np.inf)
        return self._unwrap(np.minimum(scores - log_z, 0))

    def entropy(self) -> Any:
        """Compute the entropy of the labelling, in nats.

        Returns
        -------
        float or ndarray
            One per sequence.
        """
        entropies = self._potentials.feasible(lambda kernel, out: kernel.entropy(out))
        return self._unwrap(np.maximum(entropies, 0))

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
        shape = whole_number(n, "n", 0), len(self._potentials.scores)
        require_memory(16 * math.prod(shape), f"sample({n})", "draw fewer at a time")
        uniforms = generator(random_state).random(shape)
        paths = np.empty(shape, np.int64)
        self._potentials.feasible(lambda kernel, z: kernel.sample(z, uniforms, paths), 1 + n // 4)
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
        if mask.shape != (shape := self._potentials.scores.shape):
            raise ValueError(f"allowed must have shape {shape}, not {mask.shape}")
        return chain_of(self._potentials.restricted(mask), single=self._single)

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
        potentials = self._potentials
        n, k = potentials.scores.shape
        first = whole_number(position, "position", 0)
        if first >= n:
            raise ValueError(f"position is {first}, but there are {n} rows")
        mask = as_array(labels, "labels", "biu", "integers or booleans")
        if mask.ndim == 1:
            mask = as_indices(mask, "labels", k)[:, None] == np.arange(k)
        if mask.dtype != bool or mask.shape[1:] != (k,):
            raise ValueError(f"labels must be integers, or booleans of shape (length, {k})")
        s, _ = locate(potentials.offsets, first)
        stop = first + len(mask)
        if stop > potentials.offsets[s + 1]:
            raise ValueError(
                f"{len(mask)} labels from row {first} run past the end of sequence {s}"
            )
        alpha, log_z, beta = self._shifted_messages
        if log_z[s] == -np.inf:
            raise potentials.infeasible(s, s)
        if stop == first:
            return 1.0
        # The span is a chain of its own, in which α and β stand for all that lies outside.
        scores = np.concatenate([alpha[first : first + 1], potentials.scores[first + 1 : stop]])
        span = Chain(scores, potentials.tables_between(s, first, stop), end=beta[stop - 1])
        return math.exp(min(span.constrain(mask).log_partition() - span.log_partition(), 0))

    def _unwrap(self, per_sequence: Floats) -> Any:
        return float(per_sequence[0]) if self._single else per_sequence

    def _path_scores(self, path: ArrayLike) -> Floats:
        n, k = self._potentials.scores.shape
        labels = as_indices(path, "path", k)
        if len(labels) != n:
            raise ValueError(f"path has {len(labels)} labels for {n} positions")
        return self._potentials.path_scores(labels)

    @functools.cached_property
    def _shifted_messages(self) -> tuple[Floats, Floats, Floats]:
        alpha, log_z = self._potentials.messages(forward=True, shifted=True)
        return alpha, log_z, self._potentials.messages(forward=False, shifted=True)[0]


def chain_of(potentials: Potentials, *, single: bool) -> Chain:
    """Wrap a model's own potentials in a `Chain`, without checking them."""
    chain = Chain.__new__(Chain)
    chain._potentials, chain._single = potentials, single
    return chain


def potentials_of(chain: Chain) -> Potentials:
    return chain._potentials


def _as_logs(
    dtype: DTypeLike, n_jobs: int | None, value: ArrayLike, name: str, *shapes: tuple[int, ...]
) -> Floats:
    """Convert a value to an array of valid log scores, which must have one of these shapes."""
    array = as_floats(value, name, dtype)
    if array.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {wanted}, not {array.shape}")
    bits = 8 * array.itemsize
    flat, limit = array.reshape(-1), MAX_SCORE[bits]
    all_below = engine_for(bits, MAX_LABELS).all_below
    if flat.size <= _CHECKED_AT_ONCE:
        fine = [all_below(flat, limit)]
    else:
        with Team(n_jobs, 8 * flat.size) as team:
            parts = np.split(flat, range(_CHECKED_AT_ONCE, flat.size, _CHECKED_AT_ONCE))
            fine = team.map(lambda part: all_below(part, limit), parts)
    if not all(fine):
        place = np.argwhere(~(array < limit))[0].tolist()
        found = array[tuple(place)]
        raise ValueError(f"{name}{place} is {found}; it must be below {limit:g}, or -inf")
    return array
