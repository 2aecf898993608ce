"""`Part`: which family models which columns, as the user wrote it and as the data settles it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcrf._hmm.clusters import STYLES, Hints, some_rows
from fastcrf._hmm.data.columns import Columns, Key, as_keys
from fastcrf._hmm.data.record import Block
from fastcrf._hmm.data.roles import Roles
from fastcrf._hmm.families.base import Family, Scale
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.parameters import OTHER, STATE, Param, Params, Slot

MAX_COLUMNS = 1 << 20  # that given or saved parameters may imply
_OF_CHAIN = "startprob", "transmat", "transition_coef", "transition_rates", "start_coef"
_TRIED_ROWS = 4096  # on which a user's family shows what parameters it has


class Part(NamedTuple):
    """An entry of `emissions`. A bare family has no prefix, and no columns until X is read."""

    prefix: str  # of its parameters' names
    family: Family
    columns: tuple[Key, ...]
    covariates: tuple[Key, ...]
    shapes: dict[str, tuple[int, ...]] | None = None  # of a user's family, once they are known
    names: Mapping[str, str] | None = None  # a preset's own names for the family's parameters

    @property
    def title(self) -> str:
        return f"the emissions of {self.prefix[:-1]!r}" if self.prefix else "the emissions"

    def name_of(self, own: str) -> str:
        """Return the model's name for one of the family's parameters."""
        return self.prefix + own if self.names is None else self.names[own]

    @property
    def worker(self) -> Family:
        """The family that does the work on this many columns."""
        layouts, d = self.family._layouts, len(self.columns)
        family = layouts.get(d) or self.family._for_columns(d)
        if family is not self.family:  # a cycle would keep a large alphabet until a collection
            layouts[d] = family
        return family

    @property
    def groups(self) -> list[tuple[Key, ...]]:
        """The columns of each of its factors."""
        return [self.columns] if self.worker._is_joint else [(key,) for key in self.columns]

    def slots(self, k: int, first: int) -> dict[str, Slot]:
        """Lay out its parameters in θ, from the entry `first` on, by the family's own names."""
        layouts = self.family._layouts
        if (key := (k, first, len(self.columns), self.prefix, self.names is None)) not in layouts:
            family, groups, slots = self.worker, self.groups, {}
            params = family._params(k, len(groups[0]))
            for name, shape in (self.shapes or {}).items():
                axes = [STATE if axis == 0 and n == k else OTHER for axis, n in enumerate(shape)]
                params[name] = Param(shape, tuple(axes), None)
            for name, param in params.items():
                slot = Slot(self.name_of(name), param, first, len(groups), self.names is not None)
                slots[name], first = slot, slot.span.stop
            layouts[key] = slots
        return layouts[key]


def parts_of(emissions: Any) -> list[Part]:
    """Read the option `emissions`."""
    if isinstance(emissions, Family):
        return [Part("", emissions, (), emissions._terms()[1])]
    if not isinstance(emissions, Mapping) or not emissions:
        raise ValueError(
            "emissions must be a family, such as fastcrf.emissions.Gaussian(), or a dict from "
            f"columns to families, not {emissions!r:.60}"
        )
    parts = []
    for key, family in emissions.items():
        if not isinstance(family, Family):
            raise ValueError(
                f"emissions[{key!r}] must be a family, such as Gaussian(), not {family!r:.60}"
            )
        if not (columns := as_keys(key, "emissions")):
            raise ValueError("a key of emissions must name a column")
        parts.append(Part("+".join(map(str, columns)) + ".", family, columns, family._terms()[1]))
    return parts


def of_blocks(parts: Sequence[Part]) -> list[Part]:
    """Return the part that each block of their data belongs to."""
    return [part for part in parts for _ in part.groups]


def alphabet_of(parts: Sequence[Part]) -> Sequence[Any] | None:
    """Return the symbols of a model of one column of them, or none if they are not known yet.

    For any other model it is None.
    """
    family = parts[0].family
    is_lone = len(parts) == 1 and len(parts[0].columns) <= 1 and not parts[0].covariates
    return family._alphabet if is_lone and isinstance(family, Categorical) else None


def is_symbols(parts: Sequence[Part], roles: Roles) -> bool:
    """Return whether a model reads just one column of symbols, so that a tuple is a symbol."""
    return not roles.keys and alphabet_of(parts) is not None


def found_in(parts: Sequence[Part], columns: Columns, roles: Roles) -> list[Part]:
    """Name each part's columns as a table does. A bare family takes all that have no role."""
    found = []
    for part in parts:
        keys: Sequence[Key] = part.columns
        if not part.prefix and not _is_found_by_name(part, columns):
            keys = columns.others(roles.keys + part.covariates) if columns.n else keys or [0]
            if not keys:
                raise ValueError(f"{columns.X.name} has no column but ids and covariates")
            expected = len(part.columns) or (
                part.names is not None and alphabet_of([part]) is not None
            )
            if expected and len(keys) != expected:
                sizes = f"{len(keys)} column(s) of responses, but the model has {expected:d}"
                raise ValueError(f"{columns.X.name} has {sizes}")
        resolved = [tuple(map(columns.resolve, own)) for own in (keys, part.covariates)]
        found.append(Part(part.prefix, part.family, *resolved, part.shapes, part.names))  # type: ignore[call-arg, arg-type]
    require_one_role(found, roles)
    return found


def _is_found_by_name(part: Part, columns: Columns) -> bool:
    """Return whether a bare family must have the columns that it was fitted on.

    One column of symbols may have any name, since its alphabet shows if it is the wrong one.
    """
    if not (part.columns and isinstance(part.columns[0], str) and columns.names):
        return False
    return part.columns[0] in columns.names or alphabet_of([part]) is None


def require_one_role(parts: Sequence[Part], roles: Roles) -> None:
    taken = {
        *roles.keys,
        *(key for part in parts for key in part.covariates),
        *(roles.levels or ()),
    }
    for part in parts:
        for key in part.columns:
            if key in taken:
                raise ValueError(
                    f"column {key!r} is a response of {part.title}, and so cannot also be another "
                    "response, a covariate or the id"
                )
            taken.add(key)


def settled_by_data(part: Part, block: Block, scale: Scale, k: int) -> Part:
    """Settle what else the training data decides. A user's family shows its parameters."""
    if part.family._is_built_in:
        family = part.family._settled(block)
        return part if family is part.family else part._replace(family=family)
    X, rng = block.present_rows()[1], np.random.default_rng(0)
    rows = some_rows(len(X), _TRIED_ROWS, rng)
    groups = rng.integers(k, size=len(rows))
    first = part.family._start(
        X[rows], groups[None], scale, Hints(k, rows, groups, rng, STYLES[:1])
    )
    return part._replace(shapes={name: value.shape for name, value in first.items()})


def settled_by_values(part: Part, given: Params, k: int, roles: Roles) -> Part:
    """Settle a part without data, from the values of its parameters."""
    names = {name: own for own, name in (part.names or {}).items()}
    of_durations = [] if part.prefix else ["duration"]
    own = {
        names.get(name, name.removeprefix(part.prefix)): value
        for name, value in given.items()
        if name.startswith(part.prefix)
        and name not in _OF_CHAIN
        and name.partition(".")[0] not in of_durations
    }
    if not part.family._is_built_in:
        part = part._replace(shapes={name: value.shape for name, value in own.items()})
    if part.columns or not part.family._shows_width:
        return part
    return part._replace(columns=tuple(roles.others(_width(part, own, k), part.covariates)))


def _width(part: Part, own: Params, k: int) -> int:
    """Return how many columns a bare family with these parameters has."""
    if not part.family._is_built_in:
        return max((value.shape[1] for value in own.values() if value.ndim > 1), default=1)
    if getattr(part.family, "_has_matrices", False) and any(part.family._terms()):
        return own["coef"].shape[1] if np.ndim(own.get("coef", 0)) == 3 else 1
    params = (part.family._for_columns(1) if any(part.family._terms()) else part.family)._params(
        k, 1
    )
    name = "mean" if "mean" in params else next(iter(params))
    size = own[name].size if name in own else 0
    return min(max(size // max(math.prod(params[name].shape), 1), 1), MAX_COLUMNS)
