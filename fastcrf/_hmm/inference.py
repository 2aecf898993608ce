"""What a fitted model says of new data: how it reads it, and which passes answer for it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from fastcrf._core.limits import one_of
from fastcrf._core.threads import Team
from fastcrf._hmm.alphabets import UNSEEN_RULES, placed_for_model
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.data import lists
from fastcrf._hmm.data.reading import read
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import Labelling
from fastcrf._hmm.model import Model
from fastcrf._hmm.parts import alphabet_of
from fastcrf._hmm.passes.e_step import EStep
from fastcrf._hmm.passes.lattice import LatticeEStep
from fastcrf._hmm.passes.stays import StaysEStep


def observe(
    model: Model,
    X: Any,
    states: Any = None,
    lengths: ArrayLike | None = None,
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
        block
        if block.symbols is None
        else placed_for_model(block, factor, model, sequences, unseen)
        for factor, block in zip(model.factors, data.blocks, strict=True)
    ]
    allowed = None
    if states is not None:
        allowed = Labelling(states, sequences, name).allowed(model.classes, is_held_out=name == "y")
    return sequences, replace(data, blocks=blocks, allowed=allowed)


def e_step_for(model: Model, data: Data, *settings: Any) -> EStep:
    """Return the `EStep` that suits a model's chain."""
    if isinstance(model.transitions, Durations):
        return StaysEStep(model, data, *settings)
    is_plain = not model.roles.of_chain and not model.memory
    return (EStep if is_plain else LatticeEStep)(model, data, *settings)


def passes_over(model: Model, data: Data, n_jobs: int | None) -> EStep:
    """Return a fitted model on some data, with the threads that it is worth; use it in `with`."""
    return e_step_for(model, data, Team(n_jobs, len(data) * model.work))
