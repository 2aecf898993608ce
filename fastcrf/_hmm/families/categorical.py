"""Symbols from an alphabet. In a family's X, each is its place there."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.limits import MAX_INDEX, require_memory
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.clusters import Hints, Moves, k_means, nearest_group, some_rows
from fastcrf._hmm.data.record import Block, lagged
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._hmm.families.base import (
    UNITLESS,
    Factor,
    Family,
    MStepSettings,
    Scale,
    StreamInput,
    Tables,
)
from fastcrf._hmm.families.built_in import Regressed, draw_from_rows, outcomes_update
from fastcrf._hmm.families.multinomial_logit import RARE, MultinomialLogit
from fastcrf._hmm.parameters import OUTCOMES, STATE, SYMBOL, Param, Params
from fastcrf._kernels.hmm.clusters import Seeding
from fastcrf._kernels.hmm.updates import logs
from fastcrf._labels.values import distinct_labels, in_order

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_MOST_FEATURES = 32
_MOST_GROUPED = 127  # symbols; the rarer ones are grouped as if they were one
_PAIRS = 1 << 18  # from which symbols are grouped
_PLAIN = frozenset(
    [str, bytes, int, float, bool, type(None), np.str_, np.int64, np.int32, np.uint8]
)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Categorical(Regressed, built_in=True):
    """Symbols, such as words or codes, with the parameter `probabilities`.

    Parameters
    ----------
    symbols : sequence, optional
        The alphabet, in the order of the last axis of `probabilities`. By default, the symbols in
        the data, sorted.
    emissionprob_prior : float or array_like, optional
        As for `CategoricalHMM`.
    covariates, lags, penalty, shared
        As for `Gaussian`. In a regression `coef` replaces `probabilities`: a multinomial logit of
        shape (states, symbols, terms), with the first symbol as the reference. Each lag is a
        factor, with a term for every symbol but the first.
    """

    symbols: Sequence[Any] | None = None
    emissionprob_prior: ArrayLike | None = None

    _is_compiled = True
    _is_joint = _is_ordered = False

    def __post_init__(self) -> None:
        if self.symbols is not None:
            coded = read_symbols(Sequences.read(self.symbols, None, name="symbols"))
            symbols = [coded.meanings[code] for code in coded.codes.tolist()]
            self._set("symbols", tuple(distinct_labels(symbols, "symbols", MAX_INDEX)))
        super().__post_init__()

    @property
    def _alphabet(self) -> Sequence[Any]:
        return self.symbols or ()

    @property
    def _has_prior(self) -> bool:
        return self.emissionprob_prior is not None

    def _for_columns(self, d: int) -> Family:
        if not any(self._terms()) or isinstance(self, CategoricalRegression):
            return self
        return self._as(CategoricalRegression)

    @functools.cached_property
    def _index(self) -> dict[Any, int]:
        """Each symbol's place. Genomes mark repeats by lower case, and mean the same bases."""
        index = {symbol: i for i, symbol in enumerate(self._alphabet)}
        if set("ACGT") <= index.keys() <= set("ACGTN"):
            index |= {base.lower(): i for base, i in index.items()}
        return index

    def _with_alphabet(self, symbols: Sequence[Any]) -> Categorical:
        """Return a copy with an alphabet that is known to be valid."""
        family = dataclasses.replace(self, symbols=None)
        family._set("symbols", tuple(symbols))
        return family

    def _covering(self, seen: Collection[Any], width: int | None, name: str) -> Categorical:
        """Return a copy for the symbols seen; integers stand for columns of a given table."""
        are_places = (isinstance(s, int | float) and s in range(width or 0) for s in seen)
        if width is not None and all(are_places):
            return self._with_alphabet(range(width))
        if width not in (None, len(seen)):
            raise ValueError(
                f"{name} has {width} columns, but X has {len(seen)} distinct symbols that "
                f"are not all integers from 0 to {width - 1}; name the columns with symbols="
            )
        return self._with_alphabet(in_order(seen))

    def _placed(self, block: Block) -> Block:
        """Return the block with each symbol's place in the alphabet, or -1."""
        assert block.symbols is not None
        places = map(self._index.get, block.symbols, itertools.repeat(-1))
        return block.with_places(np.fromiter(places, np.int32, len(block.symbols)))

    def _with_terms(self, block: Block, offsets: Ints) -> Block:
        """Return a placed block as its factor reads it; in a regression, that is as numbers."""
        if block.covariates is None:
            return block
        places = block.numbers()
        return Block(np.hstack([places, lagged(places, self.lags, offsets), block.covariates]))

    def _outside(self, x: NDArray[Any]) -> tuple[Bools, str]:
        size = len(self._alphabet)
        return ~np.isin(x, np.arange(size)), f"a place among the {size} given symbols"

    def _block(self, X: Floats) -> Block:
        places = np.arange(len(self._alphabet), dtype=np.int32)
        return Block(X.astype(np.int32), False, self._alphabet, places)

    def _params(self, k: int, d: int) -> dict[str, Param]:
        return self._param("probabilities", OUTCOMES, (STATE, k), (SYMBOL, len(self._alphabet)))

    def _scale(self, block: Block, n_terms: int) -> Scale:
        return UNITLESS

    def _kernel(self, engine: Engine, block: Block) -> Callable[..., Engine.Emissions]:
        codes, places = block.values[:, 0], block.places
        assert places is not None
        # Each row that no code needs would shorten the runs in which a genome is crossed.
        rows = max(len(self._alphabet), int(places.max(initial=0)) + 1)
        return lambda table, logs: engine.CategoricalEmissions(codes, places, table[:rows], logs)

    def _tables(self, factor: Factor, theta: Floats, scale: Scale | None) -> Tables:
        """θ holds the table as the kernel reads it, and a large one is slow to copy."""
        slot = factor.slots["probabilities"]
        table = np.ascontiguousarray(slot.view(theta, factor.copy).T)
        return table, None if factor.is_alone else logs(table)  # a product adds logs

    def _prediction_tables(self, tables: Tables) -> Tables:
        """Add the two places after the alphabet, and make the symbols that no state emits rare."""
        table = np.vstack([tables[0], np.zeros((2, tables[0].shape[1]))])
        table[:-1][~table[:-1].any(axis=1)] = RARE
        return table, logs(table)

    def _stream_input(self, engine: Engine, tables: Tables, d: int) -> StreamInput:
        """Its buffer is the alphabet, and then a missing symbol."""
        size = len(self._alphabet)
        codes = np.arange(size + 1, dtype=np.int32)
        block = Block(codes[:, None], False, None, np.where(codes < size, codes, np.int32(-1)))
        is_seen = (tables[0] != RARE).any(axis=1).tolist()
        positions = {symbol: i for symbol, i in self._index.items() if is_seen[i]} | {None: size}

        def position(x: Any) -> int | None:
            return positions.get(x) if type(x) in _PLAIN else None

        return StreamInput(self._kernel(engine, block)(*tables), position)

    def _update(self, factor: Factor, scale: Scale | None, fitting: MStepSettings) -> Any:
        size, k = len(self._alphabet), factor.k
        what = f"a fit of {k:,} states and {size:,} symbols"
        require_memory(100 * size * k, what, "use fewer states, or merge rare symbols")
        given = self.emissionprob_prior
        option = "emissionprob_prior", 1 + fitting.smoothing if given is None else given
        tables = np.empty((size, k)), None if factor.is_alone else np.empty((size, k))
        return outcomes_update(factor, "probabilities", fitting, option, tables=tables)

    def _features(self, X: Floats) -> Floats:
        return 1.0 * (np.arange(min(len(self._alphabet), _MOST_FEATURES)) == X % _MOST_FEATURES)

    def _start(self, X: Floats, groups: Ints, scale: Scale, hints: Hints) -> Params:
        places = X[:, 0].astype(np.int64)
        counts = np.hstack([self._counts(places, own, hints.k) for own in groups]) + 1e-3
        noise = hints.rng.gamma(2, 0.25, counts.shape)  # or each state would keep its own symbols
        return _shares(counts + counts.mean(axis=1, keepdims=True) * noise)

    def _start_alone(self, block: Block, scale: Scale, hints: Hints) -> Params | None:
        """Draw each symbol's frequency times noise, and add the counts that the hints give."""
        places, size, k = block.places, len(self._alphabet), hints.k
        assert places is not None
        is_known = places >= 0
        frequencies = np.bincount(places[is_known], block.coded.frequencies[is_known], size) + 1e-3
        if hints.styles[0].seeding is Seeding.DISTINCT and not len(hints.rows):
            return _start_from_pairs(block, frequencies, hints)
        table = frequencies[:, None] * hints.rng.gamma(1 if hints.at_random else 4, size=(size, k))
        counts = self._counts(places[block.values[hints.rows, 0]].astype(np.int64), hints.states, k)
        return _shares(table * ((1 + counts.sum(axis=0) / 10) / table.sum(axis=0)) + counts)

    def _counts(self, places: Ints, states: Ints, k: int) -> Ints:
        """Count each symbol in each state, as (symbols, states)."""
        size = len(self._alphabet)
        return np.bincount((places * k + states)[places >= 0], minlength=size * k).reshape(size, k)

    def _draw(self, X: Floats, states: Ints, params: Params, rng: np.random.Generator) -> Ints:
        return draw_from_rows(params["probabilities"], states, rng)

    def _means(self, X: Floats, params: Params, column: int) -> Floats:
        return params["probabilities"]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CategoricalRegression(MultinomialLogit, Categorical, built_in=True):
    """It does the work of a `Categorical` that has lags or covariates."""


def _shares(counts: Floats) -> Params:
    return {"probabilities": (counts / counts.sum(axis=0)).T}


def _start_from_pairs(block: Block, frequencies: Floats, hints: Hints) -> Params:
    """Let each state favour a group of symbols, and follow other states as its group does."""
    k, rng, places = hints.k, hints.rng, block.places
    assert places is not None
    rank = np.minimum(np.argsort(np.argsort(-frequencies, kind="stable")), _MOST_GROUPED)
    n, firsts = int(rank.max()) + 1, some_rows(len(block.values) - 1, _PAIRS, rng)
    a, b = places[block.values[firsts, 0]], places[block.values[firsts + 1, 0]]
    cells = (rank[a] * n + rank[b])[(a >= 0) & (b >= 0)]
    pairs = np.bincount(cells, minlength=n * n).reshape(n, n) + 1 / n
    members = np.eye(k)[_symbol_groups(pairs, k, rng)] + rng.gamma(4, 0.05 / k, (n, k))
    start = _shares(frequencies[:, None] * members[rank])
    if hints.styles[0].moves is Moves.NOTHING:
        moves = members.T @ pairs @ members
        start["transmat"] = moves / moves.sum(axis=1, keepdims=True)
    return start


def _symbol_groups(pairs: Floats, k: int, rng: np.random.Generator) -> Ints:
    """Group symbols by what comes before and after them, from the counts of neighbouring pairs.

    Under k states, the pairs depart from independence in at most k − 1 directions, whether the
    states persist or alternate. The symbols are clustered by their places along those.
    """
    shares = pairs / pairs.sum()
    first, second = np.sqrt(shares.sum(axis=1))[:, None], np.sqrt(shares.sum(axis=0))[:, None]
    left, sizes, right = np.linalg.svd(shares / (first * second.T) - first * second.T)
    rank = max(k - 1, 1)
    points = np.hstack([(left * sizes / first)[:, :rank], (right.T * sizes / second)[:, :rank]])
    # Drawn by frequency, so that rare symbols, whose places are mostly noise, get no group.
    drawn = points[rng.choice(len(pairs), 32 * k, p=shares.sum(axis=1))]
    return nearest_group(points, drawn, k_means(drawn, k, rng, Seeding.USUAL), k)
