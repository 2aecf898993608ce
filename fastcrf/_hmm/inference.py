"""What a fitted model says of new data: how it reads it, and which passes answer for it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.errors import warn
from fastcrf._core.limits import one_of
from fastcrf._core.threads import Team
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.data import lists
from fastcrf._hmm.data.reading import read
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import Labelling
from fastcrf._hmm.families.base import Factor
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.families.multinomial_logit import IMPOSSIBLE, UNSEEN
from fastcrf._hmm.model import Model
from fastcrf._hmm.parts import alphabet_of
from fastcrf._hmm.passes.e_step import EStep
from fastcrf._hmm.passes.lattice import LatticeEStep
from fastcrf._hmm.passes.stays import StaysEStep

UNSEEN_RULES = "rare", "missing", "impossible", "error"  # for a symbol that no state emits
_SUSPICIOUS = 25  # positions, of which none has a known symbol


def observe(
    model: Model,
    X: Any,
    lengths: ArrayLike | None = None,
    states: Any = None,
    name: str = "y",
    unseen: str = "rare",
) -> tuple[Sequences, Data]:
    """Read X for a model, with what the argument `name` says of its states."""
    one_of(unseen, "unseen", UNSEEN_RULES)
    if lists.may_be_ambiguous(X):
        width = len(model.all_columns)
        X = lists.for_model(X, states, lengths, alphabet_of(model.parts), width)
    sequences, _, _, data = read(X, lengths, model.parts, model.roles)
    blocks = [
        block if block.symbols is None else _placed(block, factor, model, sequences, unseen)
        for factor, block in zip(model.factors, data.blocks, strict=True)
    ]
    allowed = None
    if states is not None:
        allowed = Labelling(states, sequences, name).allowed(model.classes, is_held_out=name == "y")
    return sequences, replace(data, blocks=blocks, allowed=allowed)


def _placed(block: Block, factor: Factor, model: Model, X: Sequences, rule: str) -> Block:
    """Place symbols in the alphabet, and treat those that no state emits by the rule."""
    family, codes = factor.family, block.values[:, 0]
    assert isinstance(family, Categorical)
    places, symbols = family._placed(block).places, block.coded.meanings
    assert places is not None
    is_unseen, size = places < 0, len(family._alphabet)
    if is_unseen[codes[:_SUSPICIOUS]].all() and is_unseen[block.coded.is_used].all():
        _question_symbols(list(block.coded.used().values()), family, X)
    elif rule != "error" and family._is_dna and set("acgt") <= set(block.coded.used().values()):
        warn(f"the bases of {X.name} that are in lower case are ignored; pass it in upper case")
    if (
        rule != "rare" and not factor.n_terms
    ):  # the tables have made those within the alphabet rare already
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


def e_step_for(model: Model, data: Data, *settings: Any) -> EStep:
    """Return the `EStep` that suits a model's chain."""
    if isinstance(model.transitions, Durations):
        return StaysEStep(model, data, *settings)
    is_plain = not model.roles.of_chain and not model.memory
    return (EStep if is_plain else LatticeEStep)(model, data, *settings)


def passes_over(model: Model, data: Data, n_jobs: int | None) -> EStep:
    """Return a fitted model on some data, with the threads that it is worth; use it in `with`."""
    return e_step_for(model, data, Team(n_jobs, len(data) * model.work))
