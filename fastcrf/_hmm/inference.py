"""What a fitted model says of new data: how it reads it, and its likelihoods, states and paths."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._chain.potentials import Potentials
from fastcrf._core.errors import warn
from fastcrf._core.limits import one_of
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.data import lists
from fastcrf._hmm.data.reading import read
from fastcrf._hmm.data.record import Block, Data, entered_rows
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import Labelling
from fastcrf._hmm.families.base import Factor
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.families.multinomial_logit import IMPOSSIBLE, UNSEEN
from fastcrf._hmm.model import Model
from fastcrf._hmm.parts import alphabet_of
from fastcrf._hmm.passes.e_step import EStep, Point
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


@contextlib.contextmanager
def at_model(model: Model, data: Data, n_jobs: int | None) -> Iterator[tuple[EStep, Point]]:
    with Team(n_jobs, len(data) * model.work) as team:
        yield e_step_for(model, data, team), Point(model.theta, model.tables)


def log_likelihoods(model: Model, data: Data, n_jobs: int | None) -> Floats:
    """Return the log-likelihood of each sequence, which is -inf if it is impossible."""
    with at_model(model, data, n_jobs) as (e_step, point):
        return e_step.log_likelihoods(point)


def posteriors(model: Model, data: Data, n_jobs: int | None) -> Floats:
    """Return the probability of each state at each position."""
    with at_model(model, data, n_jobs) as (e_step, point):
        out = e_step.new_rows(len(data))
        e_step.require_paths(point, e_step.log_likelihoods(point, posteriors=out))
    return out


def last_posteriors(model: Model, data: Data, n_jobs: int | None) -> Floats:
    """Return the probability of each hidden state at each sequence's end; 0 if it is empty."""
    last = np.zeros((len(data.offsets) - 1, model.n_hidden))
    with at_model(model, data, n_jobs) as (e_step, point):
        e_step.require_paths(point, e_step.log_likelihoods(point, last=last))
    return last


def best_paths(model: Model, data: Data, n_jobs: int | None) -> Ints:
    with at_model(model, data, n_jobs) as (e_step, point):
        return e_step.best_paths(point)


def log_densities(model: Model, data: Data) -> Floats:
    """Return the log density of each position in each hidden state."""
    with at_model(model, data, 1) as (e_step, point):
        return e_step.hidden_scores(point)


def potentials(model: Model, data: Data, n_jobs: int | None) -> Potentials:
    with at_model(model, data, n_jobs) as (e_step, point):
        return replace(e_step.potentials(point), n_jobs=n_jobs)


def filtered(model: Model, data: Data, n_jobs: int | None) -> Floats:
    with at_model(model, data, n_jobs) as (e_step, point):
        return e_step.filtered(point)


def predicted(model: Model, data: Data, n_jobs: int | None) -> Floats:
    with at_model(model, data, n_jobs) as (e_step, point):
        return e_step.predicted(point)


def position_scores(model: Model, data: Data, n_jobs: int | None) -> Floats:
    """Return each position's log-likelihood given the earlier ones; -inf once it is impossible."""
    with at_model(model, data, n_jobs) as (e_step, point):
        so_far = np.logaddexp.reduce(e_step.log_forward(point), axis=1)
    entered = entered_rows(data.offsets)
    entered = entered[so_far[entered] > -np.inf]
    so_far[entered] -= so_far[entered - 1]
    return so_far
