"""Tagging schemes: how labels such as B-PER and I-PER spell spans."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.types import Bools, Ints

# Each scheme's letters for: begin, inside, end, single. All have O, for outside.
SCHEMES = {"BIO": "BI", "BIOES": "BIES", "BMES": "BMES", "BILOU": "BILU"}
BEGIN, INSIDE, END, SINGLE, OUTSIDE = range(5)

_TAG = re.compile(r"([A-Z])(?:[-_](.+))?", re.DOTALL)


@dataclass(frozen=True)
class Scheme:
    """The role and kind of each of some labels. Spans follow conlleval: a stray I begins one."""

    roles: Ints
    kinds: Ints  # indices into `names`; -1 outside
    names: list[Any]
    has_ends: bool

    @staticmethod
    def of(labels: Sequence[Any], scheme: str, remedy: str) -> Scheme:
        """`scheme` is a key of SCHEMES, "auto" for the first that fits, or "runs"."""
        if scheme == "runs":
            return Scheme(np.full(len(labels), INSIDE), np.arange(len(labels)), list(labels), False)
        if scheme not in ("auto", *SCHEMES):
            raise ValueError(f"scheme must be one of {('auto', *SCHEMES, 'runs')}, not {scheme!r}")
        tags = [_TAG.fullmatch(label) if isinstance(label, str) else None for label in labels]
        misfits = {
            name: [
                label
                for label, tag in zip(labels, tags, strict=True)
                if label != "O" and not (tag and tag[1] in letters)
            ]
            for name, letters in SCHEMES.items()
            if scheme in ("auto", name)
        }
        name = min(misfits, key=lambda name: len(misfits[name]))
        if misfits[name]:
            raise ValueError(
                f"label {misfits[name][0]!r:.40} is not a {name} tag such as B-PER or O; {remedy}"
            )
        index: dict[str, int] = {}
        roles, kinds = np.full(len(labels), OUTSIDE), np.full(len(labels), -1)
        for i, tag in enumerate(tags):
            if tag and tag[0] != "O":
                roles[i] = SCHEMES[name].index(tag[1])
                kinds[i] = index.setdefault(tag[2] or "", len(index))
        return Scheme(roles, kinds, list(index), name != "BIO")

    def continues(self, previous: Any, following: Any) -> Bools:
        """Whether two labels in a row are of one span."""
        stays_open, goes_on = self.roles <= INSIDE, np.isin(self.roles, (INSIDE, END))
        alike = self.kinds[previous] == self.kinds[following]
        return stays_open[previous] & goes_on[following] & alike

    def forbidden(self) -> Bools:
        """The (previous, next) pairs that no well-formed labelling has; index k is the boundary."""
        k = len(self.roles)
        roles = np.append(self.roles, OUTSIDE)
        needs_one = np.isin(roles, (INSIDE, END)) | (self.has_ends & (roles <= INSIDE))[:, None]
        return needs_one & ~np.pad(self.continues(*np.ogrid[:k, :k]), (0, 1))

    def spans(self, path: Ints, offsets: Ints, strict: bool = False) -> tuple[Ints, Ints, Ints]:
        """The first row, stop row and kind of each span in stacked sequences."""
        joined = np.zeros(len(path) + 1, bool)
        joined[1:-1] = self.continues(path[:-1], path[1:])
        joined[offsets] = False
        inside = self.kinds[path] >= 0
        starts = np.flatnonzero(inside & ~joined[:-1])
        stops = np.flatnonzero(inside & ~joined[1:]) + 1
        if strict:
            whole = np.isin(self.roles[path[starts]], (BEGIN, SINGLE))
            if self.has_ends:
                whole &= np.isin(self.roles[path[stops - 1]], (END, SINGLE))
            starts, stops = starts[whole], stops[whole]
        return starts, stops, self.kinds[path[starts]]
