"""Which family models which columns, and where those lie in a `Table`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Columns, Key, Roles, as_keys
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.families.base import BuiltIn, Family, Form
from fastcrf._hmm.families.scalar import IDENTITY


@dataclass(frozen=True)
class Part:
    """In a table it has its responses, then the lags of each, then its covariates."""

    prefix: str  # of its parameters' names
    family: Family
    columns: tuple[Key, ...]
    covariates: tuple[Key, ...]
    shapes: dict[str, tuple[int, ...]] | None = None  # of a user's family, once they are known

    @property
    def lags(self) -> int:
        return self.family._terms()[0]

    @property
    def width(self) -> int:
        return len(self.columns) * (1 + self.lags) + len(self.covariates)

    @property
    def title(self) -> str:
        return f"the emissions of {self.prefix[:-1]!r}" if self.prefix else "the emissions"

    @functools.cached_property
    def joint(self) -> Family | None:
        """What models its columns together; None if each is modelled alone."""
        return self.family._joint(len(self.columns))

    def forms(self, k: int) -> dict[str, Form]:
        """By the family's own names. Columns that are modelled alone are the second axis."""
        family, d = self.joint or self.family, len(self.columns)
        if not isinstance(family, BuiltIn):
            shapes = self.shapes or {}
            return {name: Form(shape, None, shape[:1] == (k,)) for name, shape in shapes.items()}
        forms = family._forms(k, d)
        if self.joint or d == 1:
            return forms
        return {name: f._replace(shape=(k, d, *f.shape[1:])) for name, f in forms.items()}


@dataclass(frozen=True)
class Unit:
    """Columns that are modelled together: a part, or one column of it."""

    part: Part
    family: Family
    columns: tuple[Key, ...]
    places: Ints  # in the table, of the columns of its X
    index: int | None  # on the second axis of the parameters, if they have one for columns

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """From the family's names of the parameters to the model's."""
        return {name: self.part.prefix + name for name in self.part.forms(1)}

    @property
    def n_terms(self) -> int:
        return len(self.places) - len(self.columns)

    @property
    def is_linear(self) -> bool:
        """Whether a regression would give the mean itself, and not its log or logit."""
        return getattr(self.family, "_link", IDENTITY) is IDENTITY

    def own(self, params: Params) -> Params:
        """Its share of the model's parameters, by the family's names."""
        if self.index is None:
            return {name: params[full] for name, full in self.names.items()}
        return {name: params[full][:, self.index] for name, full in self.names.items()}

    def write(self, params: Params, own: Mapping[str, Floats]) -> None:
        """Put its own values into the model's, whose arrays are never changed."""
        for name, value in own.items():
            if self.index is not None:
                column, value = value, params[self.names[name]].copy()
                value[:, self.index] = column
            params[self.names[name]] = value


def units_of(parts: Iterable[Part]) -> list[Unit]:
    units, first = [], 0
    for part in parts:
        d, lags = len(part.columns), part.lags
        if part.joint:
            units.append(Unit(part, part.joint, part.columns, first + np.arange(d), None))
        for i, column in enumerate(() if part.joint else part.columns):
            own = [i, *range(d + i * lags, d + (i + 1) * lags), *range(d * (1 + lags), part.width)]
            units.append(
                Unit(part, part.family, (column,), first + np.array(own), i if d > 1 else None)
            )
        first += part.width
    return units


def parts_of(emissions: Any) -> list[Part]:
    """From the option. A bare family has no columns yet."""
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


def found_in(parts: list[Part], columns: Columns, roles: Roles) -> list[Part]:
    """With each column as the table calls it, and with all the others for a bare family."""
    found = []
    for part in parts:
        keys: Any = part.columns
        if not part.prefix and not (keys and isinstance(keys[0], str) and columns.names):
            keys = columns.others(roles.keys + part.covariates) if columns.n else keys or [0]
            if not keys:
                raise ValueError(f"{columns.X.name} has no column but ids and covariates")
            if part.columns and len(keys) != len(part.columns):
                sizes = f"{len(keys)} column(s) of responses, but the model has {len(part.columns)}"
                raise ValueError(f"{columns.X.name} has {sizes}")
        resolved = (tuple(map(columns.resolve, own)) for own in (keys, part.covariates))
        found.append(replace(part, columns=next(resolved), covariates=next(resolved)))
    require_one_role(found, roles)
    return found


def require_one_role(parts: list[Part], roles: Roles) -> None:
    taken = {*roles.keys, *(key for part in parts for key in part.covariates)}
    for part in parts:
        for key in part.columns:
            if key in taken:
                raise ValueError(
                    f"column {key!r} is a response of {part.title}, and so cannot also be another "
                    "response, a covariate or the id"
                )
            taken.add(key)
