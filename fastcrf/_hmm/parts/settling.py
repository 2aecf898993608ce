"""From the parts that were asked for to a family: what the data, or given values, decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._hmm.data.columns import Roles
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions import categorical
from fastcrf._hmm.families.base import BuiltIn, Scale
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.parts.joint import Parts
from fastcrf._hmm.parts.part import Part, require_one_role
from fastcrf._hmm.parts.table import Table

_MOST_COLUMNS = 1 << 16  # that are tried for a bare family's given parameters


def settled(data: Table, given: Params, k: int, last: Any = None) -> Parts:
    """A warm start keeps the alphabets of the `last` family."""
    scales, blocks = [], {}
    for unit, (_, X) in zip(data.units, data.blocks, strict=True):
        if not len(X) or (unit.family._takes_gaps and np.isnan(X).all(axis=0).any()):
            cause = " after its lags" * bool(unit.part.lags)
            columns = " or ".join(map(repr, unit.columns))
            raise ValueError(f"column {columns} of X has no value{cause} to fit; drop it")
        scales.append(Scale.of(X, unit.n_terms))
        blocks[unit.part.prefix] = X, scales[-1]
    known = {p.prefix: p.family for p in last.parts} if isinstance(last, Parts) else {}
    parts = []
    for number, part in enumerate(data.parts):
        X, scale = blocks[part.prefix]
        if isinstance(part.family, Categorical):
            before = getattr(known.get(part.prefix), "symbols", None)
            part = _with_alphabet(part, data.symbols[number], given, before)
        elif isinstance(part.family, BuiltIn):
            part = replace(part, family=part.family._settled(X))
        else:  # only its first estimate tells what parameters it has
            rng = np.random.default_rng(0)
            first = part.family._start(X, rng.dirichlet(np.ones(k), len(X)).T, scale, rng)
            part = replace(part, shapes={name: value.shape for name, value in first.items()})
        parts.append(part)
    return _family(parts, k, tuple(scales))


def from_values(parts: list[Part], given: Params, k: int, roles: Roles) -> Parts:
    """Without data, the parameters must tell everything."""
    found = []
    for part in parts:
        own = {
            n.removeprefix(part.prefix): v for n, v in given.items() if n.startswith(part.prefix)
        }
        if isinstance(part.family, Categorical):
            part = _with_alphabet(part, [], given, None)
        if not isinstance(part.family, BuiltIn):
            part = replace(part, shapes={name: value.shape for name, value in own.items()})
        if not part.columns:
            part = replace(part, columns=tuple(roles.others(_width(part, own, k), part.covariates)))
        found.append(part)
    require_one_role(found, roles)
    return _family(found, k, ())


def _width(part: Part, own: Params, k: int) -> int:
    """How many columns a bare family with these parameters has."""
    if not isinstance(part.family, BuiltIn):
        return max((value.shape[1] for value in own.values() if value.ndim > 1), default=1)
    forms = part.family._forms(k, 1)
    name = "mean" if "mean" in forms else next(iter(forms))
    size = own[name].size if name in own else 0
    return min(max(size // max(int(np.prod(forms[name].shape)), 1), 1), _MOST_COLUMNS)


def _family(parts: list[Part], k: int, scales: tuple[Scale, ...]) -> Parts:
    family = Parts(parts, k, scales)
    if len(family.forms) < sum(len(part.forms(k)) for part in parts) or (
        family.forms.keys() & {"startprob", "transmat", "transition_coef"}
    ):
        raise ValueError("two parameters of the model have the same name; rename one")
    return family


def _with_alphabet(part: Part, seen: Sequence[Any], given: Params, before: Any) -> Part:
    assert isinstance(part.family, Categorical)
    if (symbols := part.family.symbols or before) is None:
        table = given.get(name := part.prefix + "probabilities")
        width = None if table is None or not table.ndim else table.shape[-1]
        symbols = categorical.Categorical.covering(seen, width, name).symbols
    known = set(symbols)
    if strays := [symbol for symbol in seen if symbol not in known]:
        raise ValueError(
            f"{part.title}: X holds {strays[0]!r:.40}, which is not in the alphabet; add it to "
            "symbols, or pass None in its place"
        )
    return replace(part, family=part.family._with(symbols=list(symbols)))
