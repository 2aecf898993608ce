"""`Model`: an HMM's structure and parameters. `Fit` adds how they were found."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.limits import require_memory, whole_number
from fastcrf._core.threads import position_work
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm import logits
from fastcrf._hmm.chains.durations import Durations
from fastcrf._hmm.chains.transitions import Transitions
from fastcrf._hmm.data.columns import Key
from fastcrf._hmm.data.roles import Roles
from fastcrf._hmm.families.base import Factor, Tables
from fastcrf._hmm.parameters import Params, Slot
from fastcrf._hmm.parts import Part
from fastcrf._kernels.hmm.updates import logs
from fastcrf._labels.values import label_array

_MOST_HIDDEN = 4096


def summed_to(rows: Floats, k: int) -> Floats:
    """Add up each run of entries along the last axis, so that k are left."""
    if (size := rows.shape[-1]) == k:
        return rows
    return np.add.reduce(rows.reshape(*rows.shape[:-1], k, size // k), axis=-1)


@dataclass(frozen=True)
class Model:
    """An HMM's states, transitions and emissions, with the values of all their parameters."""

    classes: list[Any]  # the labels of the states
    transitions: Transitions
    roles: Roles
    parts: list[Part]
    factors: list[Factor]  # into which the parts divide; `Data` has a block for each
    slots: dict[str, Slot]
    memory: int  # on how many earlier states the emissions depend
    n_hidden: int  # the runs of that many states and the present one
    theta: Floats  # NaN where a parameter is not known yet

    @staticmethod
    def assemble(
        classes: list[Any],
        transitions: Transitions,
        roles: Roles,
        parts: list[Part],
        most: float = math.inf,
    ) -> Model:
        """Lay out θ, in at `most` so many numbers: the chain's parameters, then each part's."""
        k, factors, memory = len(classes), [], 0
        slots = transitions.slots.copy()
        size = max([slot.span.stop for slot in slots.values()])
        for part in parts:
            family, groups, own = part.worker, part.groups, part.slots(k, size)
            for slot in own.values():
                if slots.setdefault(slot.name, slot) is not slot:
                    raise ValueError("two parameters of the model have the same name; rename one")
                size = slot.span.stop
            memory = max(memory, family._memory)
            is_alone = len(parts) == len(groups) == 1
            for copy, keys in enumerate(groups):
                factors.append(Factor(family, keys, part.covariates, k, own, copy, is_alone))
        if memory and isinstance(transitions, Durations):
            raise ValueError("durations cannot be combined with mean_adjusted")
        if memory and k ** (1 + memory) > _MOST_HIDDEN:
            raise ValueError(
                f"mean_adjusted needs states ** (1 + lags) of at most {_MOST_HIDDEN:,}"
            )
        if size > most:
            raise ValueError(f"its parameters take {size:,} numbers, and it has {most:,}")
        structure = classes, transitions, roles, parts, factors, slots, memory, k ** (1 + memory)
        return Model(*structure, np.full(size, np.nan))

    @property
    def k(self) -> int:
        return len(self.classes)

    @property
    def names(self) -> list[str]:
        """The names of the parameters that can be learned."""
        return [name for name in self.slots if name not in self.transitions.derived]

    @property
    def public_names(self) -> list[str]:
        """The names in `params_`, which shows a stationary start too."""
        return [*dict.fromkeys(["startprob"] * self.transitions.stationary + self.names)]

    @property
    def is_built_in(self) -> bool:
        return all(factor.family._is_built_in for factor in self.factors)

    @property
    def emission_covariates(self) -> list[Key]:
        return [*dict.fromkeys(key for part in self.parts for key in part.covariates)]

    @functools.cached_property
    def columns(self) -> list[Key]:
        """The responses."""
        return [key for part in self.parts for key in part.columns] or [0]

    @functools.cached_property
    def all_columns(self) -> list[Key]:
        """Every column that it reads."""
        return self.roles.sources([*self.columns, *self.emission_covariates, *self.roles.keys])

    @functools.cached_property
    def work(self) -> int:
        """About how many multiply-adds a pass takes for each position."""
        each = sum([factor.family._work(len(factor.columns)) for factor in self.factors])
        return position_work(self.n_hidden) + self.k * each

    # The hidden states. Where emissions depend on earlier states, one is a run of those.

    def hidden_starts(self, starts: Floats) -> Floats:
        """Return the hidden states' log starts. State 0 stands for those before the first row."""
        if not self.memory:
            return starts
        out = np.full((len(starts), self.n_hidden), -np.inf)
        out[:, :: self.n_hidden // self.k] = starts
        return out

    def hidden_tables(self, tables: Floats) -> Floats:
        """Return log tables among the hidden states, each of which drops its oldest state."""
        if self.n_hidden == self.k:
            return tables
        require_memory(24 * tables.size * (self.n_hidden // self.k) ** 2, "the lags", "use fewer")
        before, present, after = self._hidden_moves
        out = np.full((*tables.shape[:-2], self.n_hidden, self.n_hidden), -np.inf)
        out[..., before, after] = tables[..., present, :]
        return out

    @functools.cached_property
    def _hidden_moves(self) -> tuple[Ints, Ints, Ints]:
        """Each hidden state, its present state, and the k hidden states that may follow it."""
        before, runs = np.arange(self.n_hidden), self.n_hidden // self.k
        return before[:, None], before // runs, runs * np.arange(self.k) + before[:, None] // self.k

    def own_states(self, rows: Floats) -> Floats:
        """Return the probabilities of the model's own states, from those of the hidden ones."""
        return summed_to(rows, self.k)

    def own_pairs(self, pairs: Floats) -> Floats:
        if self.n_hidden == self.k:
            return pairs
        return np.ascontiguousarray(self.own_states(self.own_states(pairs).mT).mT)

    def own_path(self, path: Ints) -> Ints:
        return path if self.n_hidden == self.k else path // (self.n_hidden // self.k)

    # Its parameters.

    def theta_with(self, values: Mapping[str, ArrayLike], may_lack: bool = False) -> Floats:
        """Return a copy of θ with these values of a user's, after checking them."""
        theta = self.theta.copy()
        for name, value in values.items():
            checked = self.slots[name].checked(value, may_lack)
            self.transitions.check(name, checked)
            if self.slots[name].param.reference:
                logits.require_references(self.slots[name], checked)
            self.slots[name].write(theta, checked)
        return theta

    def with_theta(self, theta: Floats) -> Model:
        """Return the same structure with another θ."""
        structure = self.classes, self.transitions, self.roles, self.parts, self.factors, self.slots
        return Model(*structure, self.memory, self.n_hidden, theta)

    def finished(self, theta: Floats) -> Model:
        """Return the finished model of these parameters, from which it derives the rest."""
        theta = theta.copy()
        self.transitions.complete(theta)
        for factor in self.factors:
            if factor.family._is_circular:
                factor.write(theta, factor.family._finished(factor.params(theta)))
        return self.with_theta(theta)

    def given_zeros(self, theta: Floats, names: Collection[str]) -> Bools:
        """Return which entries of θ are probabilities or rates of 0 among these parameters."""
        zeros = np.zeros(len(theta), bool)
        for name in names:
            if (slot := self.slots[name]).keeps_zeros and name not in self.transitions.derived:
                zeros[slot.span] = slot.forbids(theta[slot.span])
        return zeros

    def free(self, held: Bools, fixed: Collection[str]) -> Bools:
        """Return the mask of the entries of θ that a fit learns."""
        free = ~held
        for name in fixed:
            free[self.slots[name].span] = False
        self.transitions.hold(self.theta, free)
        logits.hold(self.slots.values(), self.theta, free)
        return free

    # What prediction needs, made on first use.

    @functools.cached_property
    def params(self) -> Params:
        return {name: slot.read(self.theta) for name, slot in self.slots.items()}

    @functools.cached_property
    def tables(self) -> list[Tables]:
        """Each factor's parameters as its kernel takes them for new data."""
        return [f.family._prediction_tables(f.tables(self.theta, None)) for f in self.factors]

    @functools.cached_property
    def log_chain(self) -> tuple[Floats, Floats]:
        return logs(self.params["startprob"]), logs(self.params["transmat"])

    @functools.cached_property
    def _labels(self) -> NDArray[Any] | None:
        numbered = all(type(label) is int and label == i for i, label in enumerate(self.classes))
        return None if numbered else label_array(self.classes)

    def labelled(self, path: Ints) -> NDArray[Any]:
        """Return the labels of these states."""
        return path if self._labels is None else self._labels[path]


@dataclass(frozen=True)
class Fit:
    """A model, what was held fixed in it, and how its training went."""

    model: Model
    zeros: Bools  # the entries of θ that were given as probabilities of 0
    held: Bools  # the single entries that masks in `fixed` name
    fixed: Sequence[str]
    labelled: bool = False  # whether `y` named the states, even if by the numbers from 0
    converged: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def free(self) -> Bools:
        return self.model.free(self.zeros | self.held, self.fixed)

    @property
    def n_constraints(self) -> int:
        """How many fewer numbers are free, as users' families state, than their shapes say."""
        count = 0
        for factor in self.model.factors:
            if (stated := getattr(factor.family, "n_parameters", None)) is not None:
                own = factor.params(self.model.theta)
                stated = whole_number(
                    stated(own) if callable(stated) else stated, "n_parameters", 0
                )
                count += sum(value.size for value in own.values()) - stated
        return count

    @property
    def n_parameters(self) -> int:
        free = self.free
        return max(
            sum(slot.n_free(free) for slot in self.model.slots.values()) - self.n_constraints, 0
        )
