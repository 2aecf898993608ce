"""The alphabets of columns of symbols: how a fit settles them, and how new data is placed."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.errors import warn
from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.families.base import Factor
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.families.multinomial_logit import IMPOSSIBLE, UNSEEN
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import Params
from fastcrf._hmm.parts import Part, of_blocks
from fastcrf._labels.values import in_order

UNSEEN_RULES = "rare", "missing", "impossible", "error"  # for a symbol that no state emits
_SUSPICIOUS = 25  # positions, of which none has a known symbol
_LEAST_PROBABILITY = 1e-30  # too little to change any likelihood of the training data


def with_alphabet(part: Part, seen: Sequence[Any], given: Params) -> Part:
    """Settle the alphabet of a part of symbols, from its option, its given table or those seen."""
    family = part.family
    if not isinstance(family, Categorical):
        return part
    if family.symbols is None:
        if set("ACGTacgt") <= set(seen) <= set("ACGTNacgtn"):
            raise ValueError(
                f"{part.title}: X seems to be DNA whose repeats are in lower case, and the states "
                'would learn the case. Pass symbols="ACGT" to ignore it, or else "ACGTNacgtn"'
            )
        axis = -2 if any(family._terms()) else -1
        table = given.get(name := part.name_of("coef" if axis == -2 else "probabilities"))
        width = None if table is None or table.ndim < -axis else table.shape[axis]
        family = family._covering(seen, width, name)
    if strays := [symbol for symbol in seen if symbol not in family._index]:
        raise ValueError(
            f"{part.title}: X holds {strays[0]!r:.40}, which is not in the alphabet; add it to "
            'symbols, or pass unseen="missing"'
        )
    return part._replace(family=family)


def with_alphabets(
    parts: list[Part],
    symbols: list[dict[Any, None]],
    given: Params,
    last: Fit | None,
    fixed: Collection[str],
    unseen: str,
) -> tuple[list[Part], Params]:
    """Settle each alphabet from the symbols in each block. A warm start widens the last one."""
    found, blocks = [], iter(symbols)
    before = {part.prefix: part.family for part in last.model.parts} if last else {}
    for part in parts:
        seen = list({symbol: None for _ in part.groups for symbol in next(blocks)})
        family, old = part.family, before.get(part.prefix)
        if isinstance(family, Categorical) and family.symbols and unseen == "missing":
            seen = [symbol for symbol in seen if symbol in family._index] or seen
        if isinstance(family, Categorical) and isinstance(old, Categorical):
            alphabet = old._alphabet
            if not any(old._terms()) and (name := part.name_of("probabilities")) not in fixed:
                new = [s for s in seen if family.symbols is None or s in family._index]
                new = [alphabet[old._index[s]] if s in old._index else s for s in new]
                alphabet, table = _widened(old, given[name], new)
                given = given | {name: table}
            part = part._replace(family=family._with_alphabet(alphabet))
        found.append(with_alphabet(part, seen, given))
    return found, given


def _widened(old: Categorical, table: Any, seen: list[Any]) -> tuple[Sequence[Any], Any]:
    """Return an alphabet that has the symbols seen too, and a table that can emit them all."""
    union = dict.fromkeys([*old._alphabet, *seen])
    alphabet = old._alphabet if len(union) == len(old._alphabet) else in_order(union)
    index = {symbol: i for i, symbol in enumerate(alphabet)}
    wide = np.zeros((*table.shape[:-1], len(alphabet)))
    wide[..., [index[symbol] for symbol in old._alphabet]] = table
    is_needed = np.isin(np.arange(len(alphabet)), [index[symbol] for symbol in seen])
    wide += (is_needed & ~wide.any(axis=0)) / len(alphabet)
    return alphabet, wide / wide.sum(axis=-1, keepdims=True)


def placed(data: Data, parts: list[Part]) -> Data:
    """Return training data with each symbol's place in the alphabet of its part."""
    blocks = data.blocks.copy()
    for i, part in enumerate(of_blocks(parts)):
        if isinstance(family := part.family, Categorical):
            blocks[i] = family._with_terms(family._placed(blocks[i]), data.offsets)
    return replace(data, blocks=blocks)


def without_underflow(model: Model, theta: Floats, free: Bools) -> Floats:
    """Let every state emit each symbol that occurred, so that new data always has a path.

    EM shrinks the probabilities that it does not need, until rounding makes them 0.
    """
    theta = theta.copy()
    for factor in model.factors:
        if isinstance(factor.family, Categorical) and not factor.n_terms:
            slot = factor.slots["probabilities"]
            table = slot.stored(theta, factor.copy)
            is_learned = slot.stored(free, factor.copy) & table.any(axis=0)
            np.maximum(table, _LEAST_PROBABILITY, out=table, where=is_learned)
    return theta


def placed_for_model(block: Block, factor: Factor, model: Model, X: Sequences, rule: str) -> Block:
    """Place symbols in the alphabet, and treat those that no state emits by the rule."""
    family, codes = factor.family, block.values[:, 0]
    assert isinstance(family, Categorical)
    places, symbols = family._placed(block).places, block.coded.meanings
    assert places is not None
    is_unseen, size = places < 0, len(family._alphabet)
    if is_unseen[codes[:_SUSPICIOUS]].all() and is_unseen[block.coded.is_used].all():
        _question_symbols(list(block.coded.used().values()), family, X)
    # The tables have made those within the alphabet rare already.
    if rule != "rare" and not factor.n_terms:
        is_unseen |= factor.params(model.theta)["probabilities"].sum(axis=0)[places] == 0
    is_unseen[0] &= symbols[0] is not None
    if rule == "error" and (at := is_unseen[codes]).any():
        row = int(at.argmax())
        by_rows = model.parts[0].prefix and not X.nested
        place = f"{X.name}, row {row}, column {factor.columns[0]!r}" if by_rows else X.place(row)
        raise ValueError(
            f'{place}: no state emits {symbols[codes[row]]!r:.40}, and unseen is "error"'
        )
    target = {"rare": size + UNSEEN, "missing": -1}.get(rule, size + IMPOSSIBLE)
    placed = block.with_places(np.where(is_unseen, np.int32(target), places))
    return family._with_terms(placed, X.offsets)


def _question_symbols(seen: list[Any], family: Categorical, X: Sequences) -> None:
    """None of these symbols is known. That may be chance, but not if they are of another type."""

    def kind(symbol: Any) -> type:
        return next((base for base in (str, bytes, tuple) if isinstance(symbol, base)), float)

    if seen and set(map(kind, family._alphabet)).isdisjoint(map(kind, seen)):
        raise ValueError(
            f"{X.name} holds symbols such as {seen[0]!r:.40}, but the model's are "
            f"such as {family._alphabet[0]!r:.40}"
        )
    if seen and X.offsets[-1] >= _SUSPICIOUS:
        warn(f"no symbol of {X.name}, such as {seen[0]!r:.40}, is in the alphabet")
