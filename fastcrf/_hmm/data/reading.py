"""The one reader of X: from whatever the caller passed to `Data`, for some parts and roles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._features.tables import without_index
from fastcrf._hmm.data.columns import Columns, Key, as_table, common_names
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.data.roles import Roles, cut_by_ids
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._hmm.families.base import Family
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.parts import Part, alphabet_of, found_in
from fastcrf._labels.coding import Coded

_SMALL = 1 << 12


class Reading(NamedTuple):
    """What was read. Its symbols have no places in an alphabet yet."""

    X: Sequences  # the form in which results go back
    parts: list[Part]  # with their columns as X names them, as are the roles
    roles: Roles
    data: Data


def read(X: Any, lengths: ArrayLike | None, parts: Sequence[Part], roles: Roles) -> Reading:
    if roles.sequence_column is not None and lengths is not None:
        raise ValueError("sequence_column cuts X into sequences already, so leave out lengths")
    if type(X) is not np.ndarray:
        named = [*roles.keys, *(key for part in parts for key in part.columns + part.covariates)]
        X = as_table(without_index(X, named), "X")
    is_symbols = not roles.keys and alphabet_of(parts) is not None  # then a tuple is a symbol
    sequences = Sequences.read(X, lengths, list if is_symbols else list | tuple)
    if (
        is_symbols
        and parts[0].columns in ((), (0,), tuple(roles.names or ()))
        and _is_flat(sequences)
    ):
        data = Data([_symbol_block(read_symbols(sequences))], sequences.offsets)
        return Reading(
            sequences, [parts[0]._replace(columns=parts[0].columns or (0,))], roles, data
        )

    columns = Columns(sequences, roles.names, by_rows=bool(roles.keys or parts[0].prefix))
    roles = roles.found_in(columns)
    covariates = columns.covariates(roles.covariates) if roles.covariates else None
    if roles.sequence_column is not None:
        columns.X = cut_by_ids(columns, roles.sequence_column)
    parts, blocks = found_in(parts, columns, roles), []
    for part in parts:
        family, groups = part.factors()
        blocks += [_block(columns, family, keys, part.covariates) for keys in groups]
    return Reading(columns.X, parts, roles, Data(blocks, columns.X.offsets, None, None, covariates))


def _is_flat(X: Sequences) -> bool:
    """Return whether the sequences hold symbols themselves, and not rows of them."""
    first = next(filter(len, X.parts), "")
    if isinstance(first, list):
        return not isinstance(first[0], list)
    return common_names(X) is None and getattr(first, "shape", ())[1:] in ((), (1,))


def _symbol_block(coded: Coded) -> Block:
    return Block(coded.codes[:, None], False, coded.meanings)


def _block(
    columns: Columns, family: Family, keys: tuple[Key, ...], covariates: tuple[Key, ...]
) -> Block:
    if isinstance(family, Categorical):
        return _symbol_block(columns.symbols(keys[0]))
    values, lags, offsets = columns.numbers(keys), family._terms()[0], columns.X.offsets
    if (outside := family._outside(values)) is not None:
        columns.require(keys, values, *outside)
    if lags or covariates:
        require_memory(24 * columns.n * lags, "the lags", "use fewer")
        lagged = [_lagged(values[:, 0], lag + 1, offsets) for lag in range(lags)]
        unread = _first_rows(offsets, lags)
        values = np.column_stack([values, *lagged, columns.covariates(covariates, unread)])
    if family._is_compiled:
        is_small = values.size < _SMALL  # and then too quickly copied to be worth a check
        values = values.astype(np.float64, "C") if is_small else as_floats(values, columns.X.name)
    return Block(values, family._takes_gaps)


def _lagged(x: Floats, lag: int, offsets: Ints) -> Floats:
    out = np.full(len(x), np.nan)
    out[lag:] = x[: max(len(x) - lag, 0)]
    out[_first_rows(offsets, lag)] = np.nan
    return out


def _first_rows(offsets: Ints, count: int) -> Ints:
    """Return the first few rows of each sequence."""
    rows = offsets[:-1, None] + np.arange(count)
    return rows[rows < offsets[1:, None]]
