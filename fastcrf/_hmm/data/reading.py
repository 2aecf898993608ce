"""The one reader of X: from whatever the caller passed to `Data`, for some parts and roles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.arrays import as_floats
from fastcrf._core.types import Floats
from fastcrf._features.tables import without_index
from fastcrf._hmm.data.columns import Columns, Key, as_table, common_names, indicators_of
from fastcrf._hmm.data.named_tuples import as_tables
from fastcrf._hmm.data.record import Block, Data, first_rows, lagged
from fastcrf._hmm.data.roles import Roles, cut_by_ids
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import read_symbols
from fastcrf._hmm.families.base import Family
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.parts import Part, found_in, is_symbols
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
    are_symbols = is_symbols(parts, roles)
    if type(X) is not np.ndarray:
        named = [*roles.keys, *(key for part in parts for key in part.columns + part.covariates)]
        named = roles.sources(named)
        X = as_tables(as_table(without_index(X, named), "X"), "X", named, are_symbols)
    sequences = Sequences.read(X, lengths, list if are_symbols else list | tuple)
    if are_symbols and _is_flat(sequences, parts[0], roles):
        terms = np.zeros((sequences.offsets[-1], 0)) if parts[0].family._terms()[0] else None
        data = Data([_symbol_block(read_symbols(sequences), terms)], sequences.offsets)
        return Reading(
            sequences, [parts[0]._replace(columns=parts[0].columns or (0,))], roles, data
        )

    columns = Columns(sequences, roles.names, by_rows=bool(roles.keys or parts[0].prefix))
    if roles.of_chain or parts[0].covariates or len(parts) > 1:
        parts, roles = _with_factors(columns, parts, roles)
    roles = roles.found_in(columns)
    if roles.sequence_column is not None:
        columns.X = cut_by_ids(columns, roles.sequence_column)
    covariates = roles.chain_columns(columns) if roles.of_chain else None
    parts, blocks = found_in(parts, columns, roles), []
    for part in parts:
        blocks += [_block(columns, part.worker, keys, part.covariates) for keys in part.groups]
    return Reading(columns.X, parts, roles, Data(blocks, columns.X.offsets, None, None, covariates))


def _with_factors(
    columns: Columns, parts: Sequence[Part], roles: Roles
) -> tuple[list[Part], Roles]:
    """Put indicators in the place of each covariate that is a factor. A fit finds the levels."""
    levels = roles.levels
    own = [vars(part.family)["covariates"] if part.covariates else () for part in parts]
    if levels is None:
        named = map(columns.resolve, [*roles.covariates, *roles.start_covariates, *sum(own, ())])
        levels = {key: found for key in named if (found := columns.levels_of(key))}
    columns.indicators = indicators_of(levels)

    def expanded(keys: Sequence[Key]) -> tuple[Key, ...]:
        names = map(columns.resolve, keys)
        return tuple(n for key in names for n in indicators_of({key: levels.get(key, ())}) or [key])

    parts = list(parts)
    for i, keys in enumerate(own):
        if not levels.keys().isdisjoint(map(columns.resolve, keys)):
            family = replace(parts[i].family, covariates=expanded(keys))  # type: ignore[type-var]
            parts[i] = parts[i]._replace(family=family, covariates=family._terms()[1])
    of_moves, of_start = expanded(roles.covariates), expanded(roles.start_covariates)
    return parts, replace(roles, covariates=of_moves, start_covariates=of_start, levels=levels)


def _is_flat(X: Sequences, part: Part, roles: Roles) -> bool:
    """Return whether the sequences hold symbols themselves, and not rows of them."""
    if part.columns not in ((), (0,), tuple(roles.names or ())):
        return False
    first = next(filter(len, X.parts), "")
    if isinstance(first, list):
        return not isinstance(first[0], list)
    return common_names(X) is None and getattr(first, "shape", ())[1:] in ((), (1,))


def _symbol_block(coded: Coded, covariates: Floats | None) -> Block:
    return Block(coded.codes[:, None], False, coded.meanings, None, covariates)


def _block(
    columns: Columns, family: Family, keys: tuple[Key, ...], covariates: tuple[Key, ...]
) -> Block:
    lags, offsets, terms = family._terms()[0], columns.X.offsets, None
    if lags or covariates:
        terms = columns.covariates(covariates, first_rows(offsets, lags))
    if isinstance(family, Categorical):
        return _symbol_block(columns.symbols(keys[0]), terms)
    values = columns.numbers(keys)
    if (outside := family._outside(values)) is not None:
        columns.require(keys, values, *outside)
    if terms is not None:
        values = np.hstack([values, lagged(values, lags, offsets), terms])
    if family._is_compiled:
        is_small = values.size < _SMALL  # and then too quickly copied to be worth a check
        values = values.astype(np.float64, "C") if is_small else as_floats(values, columns.X.name)
    return Block(values, family._takes_gaps)
