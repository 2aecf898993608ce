"""Emissions that are symbols from an alphabet."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.errors import warn
from fastcrf._core.limits import MAX_INDEX, require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Key, Roles
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._hmm.emissions.family import (
    RARE,
    Dirichlet,
    Domain,
    Family,
    Listener,
    MStep,
    distribution,
    draw_from_rows,
)
from fastcrf._hmm.emissions.responses import Response
from fastcrf._hmm.starts import Hints, Moves, Seeding, some_rows, symbol_groups
from fastcrf._kernels.hmm.extrapolation import Kind
from fastcrf._kernels.hmm.m_step import logs
from fastcrf._labels.coding import Coded
from fastcrf._labels.values import distinct_labels, in_order, label_array

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_SUSPICIOUS = 25  # positions, of which none is known
_MOST_GROUPED = 127  # symbols; the rarer ones are grouped as if they were one
_PAIRS = 1 << 18  # from which symbols are grouped
_PLAIN = frozenset(
    [str, bytes, int, float, bool, type(None), np.str_, np.int64, np.int32, np.uint8]
)


class Prepared(NamedTuple):
    table: Floats  # [symbol, state]; when predicting, a rare and an impossible symbol follow
    logs: Floats | None = None
    is_unseen: Any = None  # when predicting, for each symbol of the alphabet


@dataclass(frozen=True)
class Categorical(Family):
    symbols: list[Any]
    saved_keys = ("symbols",)
    distributions = ("emissionprob",)

    def __post_init__(self) -> None:
        distinct_labels(self.symbols, "symbols", MAX_INDEX)

    @staticmethod
    def of(symbols: Any) -> Categorical:
        """From an alphabet that the caller gave."""
        coded = read_symbols(Sequences.read(symbols, None, name="symbols"))
        return Categorical([coded.meanings[code] for code in coded.codes.tolist()])

    @staticmethod
    def covering(
        seen: Collection[Any], width: int | None, name: str = "emissionprob"
    ) -> Categorical:
        """The symbols seen; but integers stand for the columns of given emissions, if they can."""
        if width is not None and all(symbol in range(width) for symbol in _as_integers(seen)):
            return Categorical(list(range(width)))
        if width not in (None, len(seen)):
            raise ValueError(
                f"{name} has {width} columns, but X has {len(seen)} distinct symbols that "
                f"are not all integers from 0 to {width - 1}; name the columns with symbols="
            )
        return Categorical(in_order(seen))

    @functools.cached_property
    def index(self) -> dict[Any, int]:
        return {symbol: i for i, symbol in enumerate(self.symbols)}

    @functools.cached_property
    def _kinds(self) -> set[type]:
        return set(map(_kind, self.symbols))

    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        return np.asfortranarray(distribution(value, name, (k, len(self.symbols))))

    def adapt(self, data: Coded, X: Sequences) -> Coded:
        rows = map(self.index.get, data.meanings, itertools.repeat(-1))
        row_of = np.fromiter(rows, np.int32, len(data.meanings))
        # All unseen may be chance, but not if they are of another type. The head spares a pass.
        if (row_of[data.codes[:_SUSPICIOUS]] < 0).all() and (row_of[data.is_used] < 0).all():
            seen = list(data.used().values())
            if seen and self._kinds.isdisjoint(map(_kind, seen)):
                raise ValueError(
                    f"{X.name} holds symbols such as {seen[0]!r:.40}, but the model's are "
                    f"such as {self.symbols[0]!r:.40}"
                )
            if seen and len(data.codes) >= _SUSPICIOUS:
                warn(f"no symbol of {X.name}, such as {seen[0]!r:.40}, is in the alphabet")
        return data.placed(row_of)

    def prepare(self, params: Params, predicting: bool) -> Prepared:
        if not predicting:
            return Prepared(np.ascontiguousarray(params["emissionprob"].T))
        table = np.zeros((len(self.symbols) + 2, len(params["emissionprob"])))
        table[:-2] = params["emissionprob"].T
        is_unseen: Any = ~table[:-1].any(axis=1)
        table[:-1][is_unseen] = RARE
        return Prepared(table, logs(table), is_unseen[:-1])

    def kernels(
        self, engine: Engine, prepared: Prepared, data: Coded
    ) -> Callable[[], Engine.Emissions]:
        assert data.row_of is not None
        # Each row that no code needs would shorten the runs in which a genome is crossed.
        rows = max(len(self.symbols), int(data.row_of.max(initial=0)) + 1)
        tables = prepared.table[:rows], prepared.logs
        return functools.partial(engine.CategoricalEmissions, data.codes, data.row_of, *tables)

    @property
    def alphabet(self) -> list[Any]:
        return self.symbols

    def with_unseen(self, data: Coded, params: Params, X: Sequences, rule: str) -> Coded:
        assert data.row_of is not None
        is_unseen, size = data.row_of < 0, len(self.symbols)
        if rule != "rare":  # `prepare` has made those in the alphabet rare
            is_unseen |= params["emissionprob"].sum(axis=0)[data.row_of] == 0
        is_unseen[0] &= data.meanings[0] is not None
        if rule == "error" and (places := is_unseen[data.codes]).any():
            row = int(places.argmax())
            raise ValueError(
                f"{X.place(row)}: no state emits {data.meanings[data.codes[row]]!r:.40}, and "
                'unseen is "error"'
            )
        row = {"rare": size, "missing": -1}.get(rule, size + 1)
        return data.placed(np.where(is_unseen, np.int32(row), data.row_of))

    def listener(self, engine: Engine, prepared: Prepared) -> Listener:
        """Its data is the alphabet, and then a missing symbol."""
        size = len(self.symbols)
        codes = np.arange(size + 1, dtype=np.int32)
        data = Coded(codes, range(size + 1), np.where(codes < size, codes, np.int32(-1)))
        positions = dict(itertools.compress(self.index.items(), ~prepared.is_unseen)) | {None: size}

        def position(x: Any) -> int | None:
            return positions.get(x) if type(x) in _PLAIN else None

        return Listener(self.kernels(engine, prepared, data)(), position)

    def sample(self, params: Params, states: Ints, rng: np.random.Generator) -> NDArray[Any]:
        return label_array(self.symbols)[draw_from_rows(params["emissionprob"], states, rng)]

    def keys(self, roles: Roles) -> list[Key]:
        return roles.others(1)

    def responses(self, params: Params, data: Coded | None, roles: Roles) -> list[Response]:
        return [
            Response(self.keys(roles)[0], np.zeros(0), None, params["emissionprob"], self.symbols)
        ]

    def axis_names(self, name: str, roles: Roles) -> list[Any]:
        return [self.symbols]

    def size(self) -> int:
        return len(self.symbols)

    def widened(self, emissionprob: Floats, seen: Iterable[Any]) -> tuple[Categorical, Floats]:
        """An alphabet that holds the symbols seen too, with room for those that had none."""
        union = dict.fromkeys([*self.symbols, *seen])
        family = self if len(union) == len(self.symbols) else Categorical(in_order(union))
        table = np.zeros((len(emissionprob), len(family.symbols)))
        table[:, [family.index[symbol] for symbol in self.symbols]] = emissionprob
        needed = np.array([family.index[symbol] for symbol in seen], np.int64)
        table[:, needed[~table[:, needed].any(axis=0)]] = 1 / len(family.symbols)
        return family, table / table.sum(axis=1, keepdims=True)


def _kind(symbol: Any) -> type:
    return next((base for base in (str, bytes, tuple) if isinstance(symbol, base)), float)


def _as_integers(symbols: Iterable[Any]) -> Iterable[int]:
    """Each symbol as an integer, or -1."""
    return (int(s) if isinstance(s, int | float) and s == int(s) else -1 for s in symbols)


class CategoricalMStep(MStep):
    def __init__(self, family: Categorical, data: Coded, k: int, prior: ArrayLike) -> None:
        assert data.row_of is not None
        if len(strays := np.flatnonzero((data.row_of < 0) & data.is_used)):
            raise ValueError(
                f"X holds {data.meanings[strays[0]]!r:.40}, which is not in the alphabet; "
                "add it to symbols, or pass None in its place"
            )
        self._shape, self._data = (k, len(family.symbols)), data
        self._prior = Dirichlet(prior, "emissionprob_prior", self._shape)
        require_memory(
            100 * k * len(family.symbols),
            f"a fit of {k:,} states and {len(family.symbols):,} symbols",
            "use fewer states, or merge rare symbols",
        )

    def start(self, given: Params, hints: Hints) -> Params:
        """Each symbol's frequency times noise, and on top of that the counts that hints give."""
        (k, size), data = self._shape, self._data
        assert data.row_of is not None
        known = data.row_of >= 0
        frequencies = np.bincount(data.row_of[known], data.frequencies[known], size) + 1e-3
        if hints.style.seeding is Seeding.DISTINCT and not len(hints.rows):
            return self._start_from_pairs(frequencies, hints)
        table = frequencies[:, None] * hints.rng.gamma(1 if hints.at_random else 4, size=(size, k))
        symbols = data.row_of[data.codes[hints.rows]].astype(np.int64)
        counts = np.bincount((symbols * k + hints.states)[symbols >= 0], minlength=size * k)
        counts = counts.reshape(size, k)
        table *= (1 + counts.sum(axis=0) / 10) / table.sum(axis=0)
        table += counts
        return {"emissionprob": (table / table.sum(axis=0)).T}

    def _start_from_pairs(self, frequencies: Floats, hints: Hints) -> Params:
        """Each state favours a group of symbols, and may follow others as its group does."""
        k, data, rng = self._shape[0], self._data, hints.rng
        assert data.row_of is not None
        rank = np.minimum(np.argsort(np.argsort(-frequencies, kind="stable")), _MOST_GROUPED)
        n = int(rank.max()) + 1
        firsts = some_rows(len(data.codes) - 1, _PAIRS, rng)
        a, b = data.row_of[data.codes[firsts]], data.row_of[data.codes[firsts + 1]]
        cells = (rank[a] * n + rank[b])[(a >= 0) & (b >= 0)]
        pairs = np.bincount(cells, minlength=n * n).reshape(n, n) + 1 / n
        members = np.eye(k)[symbol_groups(pairs, k, rng)] + rng.gamma(4, 0.05 / k, (n, k))
        table = frequencies[:, None] * members[rank]
        start = {"emissionprob": (table / table.sum(axis=0)).T}
        if hints.style.moves is Moves.NOTHING:
            moves = members.T @ pairs @ members
            start["transmat"] = moves / moves.sum(axis=1, keepdims=True)
        return start

    def update(self, counts: Floats, old: Params, free: Collection[str], least: float) -> Params:
        return {"emissionprob": self._prior.transposed_mode(counts, old["emissionprob"], least)}

    def domains(self, start: Params) -> dict[str, Domain]:
        return {"emissionprob": Domain(Kind.COLUMNS)}

    def compiled(self, engine: Engine, free: Collection[str]) -> Engine.Update | None:
        return engine.CategoricalUpdate(*self._shape) if self._prior.is_flat else None

    def profiles(self, params: Params) -> Floats:
        return params["emissionprob"]

    def log_prior(self, params: Params) -> float:
        return self._prior.log_density(params["emissionprob"])
