"""Tagging schemes: how labels such as B-PER and I-PER spell spans."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import flag
from fastcrf._core.types import Bools, Ints

# Each scheme's letters for: begin, inside, end, single. A dash is a role that it lacks.
_LETTERS = {
    "BIO": "BI--",
    "BIOES": "BIES",
    "BMES": "BMES",
    "BILOU": "BILU",
    "IOB1": "BI--",  # B only separates a span from one of its kind just before it
    "IOE2": "-IE-",
    "IOE1": "-IE-",  # E only separates a span from one of its kind just after it
}
_ALIASES = {"IOB2": "BIO", "IOBES": "BIOES", "BILUO": "BILOU"}
SCHEMES = (*_LETTERS, *_ALIASES)
BEGIN, INSIDE, END, SINGLE, OUTSIDE = range(5)

_PREFIXED = re.compile(r"(?P<letter>[A-Z])(?:[-_](?P<kind>.+))?", re.DOTALL)
_SUFFIXED = re.compile(r"(?:(?P<kind>.+)[-_])?(?P<letter>[A-Z])", re.DOTALL)


def _parsed(labels: Sequence[Any], suffix: bool) -> list[re.Match[str] | None]:
    pattern = _SUFFIXED if suffix else _PREFIXED
    return [pattern.fullmatch(label) if isinstance(label, str) else None for label in labels]


def _require_kinds(tags: list[re.Match[str]]) -> None:
    """Refuse a bare letter among tags that have kinds, since its span would have no name."""
    bare = [tag.string for tag in tags if not tag["kind"]]
    named = [tag.string for tag in tags if tag["kind"]]
    if bare and named:
        raise ValueError(
            f"label {bare[0]!r} has no kind, unlike {named[0]!r:.40}; give every tag its kind"
        )


def spelling_of(labels: Sequence[Any]) -> dict[str, Any]:
    """Infer the options `suffix` and `outside` from labels that are known to be tags.

    If there is no O, and just one label is not a tag, that label marks the outside.
    """
    letters = "".join(_LETTERS.values())
    n_prefixed = sum(tag["letter"] in letters for tag in _parsed(labels, False) if tag)
    n_suffixed = sum(tag["letter"] in letters for tag in _parsed(labels, True) if tag)
    suffix = n_suffixed > n_prefixed
    plain = [label for label, tag in zip(labels, _parsed(labels, suffix), strict=True) if not tag]
    has_other_outside = len(plain) == 1 < len(labels) and "O" not in labels
    return {"suffix": suffix, "outside": plain[0] if has_other_outside else "O"}


def tags_of(
    spans: Sequence[tuple[int, int, str]], n: int, scheme: str, bounds: Collection[int] = ()
) -> list[str]:
    """Write spans, which are in order and do not overlap, as the tags of n positions.

    Spans do not count as neighbours across `bounds`, where the tags will be cut into sequences.
    """
    name = _ALIASES.get(scheme, scheme)
    begin, inside, end, single = list(_LETTERS[name])
    cuts = set(bounds)
    firsts = {(start, kind) for start, _, kind in spans if start not in cuts}
    stops = {(stop, kind) for _, stop, kind in spans if stop not in cuts}
    tags = ["O"] * n
    for start, stop, kind in spans:
        tags[start:stop] = [f"{inside}-{kind}"] * (stop - start)
        if begin != "-" and (name != "IOB1" or (start, kind) in stops):
            tags[start] = f"{begin}-{kind}"
        if end != "-" and (name != "IOE1" or (stop, kind) in firsts):
            tags[stop - 1] = f"{single if single != '-' and stop - start == 1 else end}-{kind}"
    return tags


@dataclass(frozen=True)
class Scheme:
    """The role and kind of each of some labels. Spans follow conlleval: a stray I begins one."""

    roles: Ints
    kinds: Ints  # indices into `names`; -1 outside
    names: list[Any]
    name: str  # a key of _LETTERS, or "runs"

    @staticmethod
    def of(
        labels: Sequence[Any], scheme: str, remedy: str, *, suffix: bool = False, outside: Any = "O"
    ) -> Scheme:
        """Parse labels under a scheme.

        `scheme` is one of SCHEMES, "auto" for the first whose letters fit, or "runs".
        """
        if scheme == "runs":
            return Scheme(
                np.full(len(labels), INSIDE), np.arange(len(labels)), list(labels), scheme
            )
        if scheme not in ("auto", *SCHEMES):
            raise ValueError(f"scheme must be one of {('auto', *SCHEMES, 'runs')}, not {scheme!r}")
        tags = _parsed(labels, flag(suffix, "suffix"))
        misfits = {
            name: [
                label
                for label, tag in zip(labels, tags, strict=True)
                if label != outside and not (tag and tag["letter"] in letters)
            ]
            for name, letters in _LETTERS.items()
            if _ALIASES.get(scheme, scheme) in ("auto", name)
        }
        name = min(misfits, key=lambda name: len(misfits[name]))
        if misfits[name]:
            letter = _LETTERS[name].strip("-")[0]
            example = f"PER-{letter}" if suffix else f"{letter}-PER"
            raise ValueError(
                f"label {misfits[name][0]!r:.40} is not a {name if scheme == 'auto' else scheme} "
                f"tag such as {example} or {outside}; {remedy}"
            )
        _require_kinds([tag for tag in tags if tag and tag.string != outside])
        index: dict[str, int] = {}
        roles, kinds = np.full(len(labels), OUTSIDE), np.full(len(labels), -1)
        for i, tag in enumerate(tags):
            if tag and labels[i] != outside:
                roles[i] = _LETTERS[name].index(tag["letter"])
                kinds[i] = index.setdefault(tag["kind"] or "", len(index))
        return Scheme(roles, kinds, list(index), name)

    def alternatives(self) -> list[Scheme]:
        """List this scheme, and then the others that have all the roles of its labels."""
        used = set(self.roles.tolist()) - {OUTSIDE}
        others = [
            name
            for name in ("BIO", "IOB1", "IOE2", "IOE1")
            if name != self.name and all(_LETTERS[name][role] != "-" for role in used)
        ]
        return [self, *(replace(self, name=name) for name in others)]

    def continues(self, previous: Any, following: Any) -> Bools:
        """Tell whether two consecutive labels belong to one span."""
        stays_open, goes_on = self.roles <= INSIDE, np.isin(self.roles, (INSIDE, END))
        alike = self.kinds[previous] == self.kinds[following]
        return stays_open[previous] & goes_on[following] & alike

    def _forbids(self, previous: Ints, following: Ints) -> Bools:
        """Flag the pairs that no well-formed labelling has. Label k is the boundary."""
        roles, kinds = np.append(self.roles, OUTSIDE), np.append(self.kinds, -1)
        before, after = roles[previous], roles[following]
        alike = kinds[previous] == kinds[following]
        if self.name == "IOB1":
            return (after == BEGIN) & ~alike
        if self.name == "IOE1":
            return (before == END) & ~alike
        is_open, goes_on = before <= INSIDE, (after == INSIDE) | (after == END)
        must_continue = {"BIO": goes_on, "IOE2": is_open}.get(self.name, is_open | goes_on)
        return must_continue & ~(is_open & goes_on & alike)

    def forbidden(self) -> Bools:
        """Flag each (previous, next) that no well-formed labelling has. Index k is the boundary."""
        every = np.arange(len(self.roles) + 1)
        return self._forbids(every[:, None], every)

    def count_faults(self, path: Ints, offsets: Ints) -> int:
        """Count the forbidden transitions in stacked sequences."""
        bounded = np.insert(path, offsets, len(self.roles))
        return int(self._forbids(bounded[:-1], bounded[1:]).sum())

    def spans(self, path: Ints, offsets: Ints, strict: bool = False) -> tuple[Ints, Ints, Ints]:
        """Find the first row, the stop row and the kind of each span in stacked sequences."""
        joined = np.zeros(len(path) + 1, bool)
        joined[1:-1] = self.continues(path[:-1], path[1:])
        joined[offsets] = False
        inside = self.kinds[path] >= 0
        starts = np.flatnonzero(inside & ~joined[:-1])
        stops = np.flatnonzero(inside & ~joined[1:]) + 1
        if strict and self.name != "runs":
            kept = self._well_formed(path, offsets, starts, stops)
            return *kept, self.kinds[path[kept[0]]]
        return starts, stops, self.kinds[path[starts]]

    def _well_formed(
        self, path: Ints, offsets: Ints, starts: Ints, stops: Ints
    ) -> tuple[Ints, Ints]:
        """Keep the spans that seqeval's strict mode keeps, and the lone E that it loses in IOE1."""
        roles, kinds = np.append(self.roles[path], OUTSIDE), self.kinds[path]
        first, last = roles[starts], roles[stops - 1]
        is_edge = np.zeros(len(path) + 1, bool)
        is_edge[offsets] = True
        touches = ~is_edge  # whether a row is of the same kind as the one before it
        touches[1:-1] &= kinds[:-1] == kinds[1:]
        if self.name == "BIO":
            kept = first == BEGIN
        elif self.name == "IOE2":
            kept = last == END
        elif self.name == "IOB1":  # a needless B is passed over, and the span begins after it
            starts = starts + ((first == BEGIN) & ~touches[starts])
            before_stray = (roles[stops] == BEGIN) & ~is_edge[stops] & ~touches[stops]
            kept = (starts < stops) & ~((last == BEGIN) & before_stray)
        elif self.name == "IOE1":  # an E needs a span of its kind just after it
            kept = (last == INSIDE) | touches[stops]
        else:
            kept = np.isin(first, (BEGIN, SINGLE)) & np.isin(last, (END, SINGLE))
        return starts[kept], stops[kept]


def spans_in(y: list[list[Any]], scheme: str) -> list[list[tuple[int, int, str]]]:
    """Read the spans that tags spell. An unknown tag is outside them."""
    tags = ["O" if tag is None else tag for tag in itertools.chain.from_iterable(y)]
    index = {tag: i for i, tag in enumerate(dict.fromkeys(tags))}
    reading, offsets = Scheme.of(list(index), scheme, ""), offsets_of(list(map(len, y)))
    starts, stops, kinds = reading.spans(np.array([index[tag] for tag in tags], np.int64), offsets)
    owners = np.searchsorted(offsets, starts, "right") - 1
    found: list[list[tuple[int, int, str]]] = [[] for _ in y]
    columns = owners, starts - offsets[owners], stops - offsets[owners], kinds
    for owner, start, stop, kind in zip(*(own.tolist() for own in columns), strict=True):
        found[owner].append((start, stop, reading.names[kind]))
    return found
