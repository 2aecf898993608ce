"""Turn labels, sets of labels and an HMM's symbols into small integer codes."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastcrf._core.arrays import copy_if_iterator, is_ordered
from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import MAX_LABELS
from fastcrf._core.types import Bools, Ints
from fastcrf._labels.allowed import ANY, IGNORED, AllowedLabels
from fastcrf._labels.values import plain_label

CHUNK = 1 << 16  # values at a time, which bounds the temporary arrays
_EMPTY: frozenset[Any] = frozenset()


@dataclass(frozen=True)
class Coded:
    """Values as codes: position j holds `meanings[codes[j]]`.

    Some meanings may be unused, and the first may be None.
    """

    codes: Ints  # uint8 or int32
    meanings: Sequence[Any]

    def take(self, rows: Bools | Ints) -> Self:
        return replace(self, codes=self.codes[rows])

    @functools.cached_property
    def frequencies(self) -> Ints:
        total = np.zeros(len(self.meanings), np.int64)
        step = max(CHUNK, 4 * len(total))
        for i in range(0, len(self.codes), step):
            total += np.bincount(self.codes[i : i + step], minlength=len(total))
        return total

    @property
    def is_used(self) -> Bools:
        """Which codes occur and are not missing."""
        used = self.frequencies > 0
        used[0] &= self.meanings[0] is not None
        return used

    def used(self) -> dict[int, Any]:
        return {code: self.meanings[code] for code in np.flatnonzero(self.is_used).tolist()}

    @functools.cached_property
    def _members(self) -> dict[int, list[Any]]:
        return {
            code: sorted(meaning, key=repr) if isinstance(meaning, frozenset) else [meaning]
            for code, meaning in self.used().items()
        }

    def labels(self) -> dict[Any, None]:
        """Return the labels that occur, alone or in sets, in order, as the keys of a dict."""
        return dict.fromkeys(itertools.chain.from_iterable(self._members.values()))

    def first_unknown(self, classes: list[Any]) -> tuple[int, Any] | None:
        """Find a row that names a label outside `classes`, and return it with that label."""
        known = set(classes)
        for code, members in self._members.items():
            if unknown := [label for label in members if label not in known]:
                return int((self.codes == code).argmax()), unknown[0]
        return None

    def allowed(self, classes: list[Any], *, all_as_sets: bool = False) -> AllowedLabels:
        """Recode the labels as indices into `classes`.

        Any other label is left out, which may leave an empty set. But −100 then counts as None.
        """
        index = {label: i for i, label in enumerate(classes)}
        recoded = np.full(len(self.meanings), ANY, np.int32)
        sets = [np.ones(len(classes), bool)]
        for code, members in self._members.items():
            if members == [IGNORED] and IGNORED not in index:
                continue
            found = [index[label] for label in members if label in index]
            if len(found) == 1 and not all_as_sets:
                recoded[code] = found[0]
            else:
                recoded[code] = ~len(sets)
                sets.append(np.zeros(len(classes), bool))
                sets[-1][found] = True
        return AllowedLabels(recoded[self.codes], np.array(sets))


class NotALabel(Exception):
    """A value cannot be a label. The argument is its index, by which callers name the place."""


class Coder(dict[Any, int]):
    """A dict that numbers values by first appearance. None is 0, as is whatever `is_missing`."""

    def __init__(self, *, sets: bool, is_missing: Callable[[Any], bool] | None = None) -> None:
        super().__init__({None: 0})
        self._takes_sets, self._is_missing = sets, is_missing

    def __missing__(self, value: Any) -> int:
        if self._is_missing and self._is_missing(value):
            return 0
        if self._takes_sets and isinstance(value, frozenset):
            return self.setdefault(frozenset(map(plain_label, value)), len(self))
        return self.setdefault(plain_label(value), len(self))

    def encode(self, values: list[Any]) -> Ints:
        rest = iter(values)
        try:
            return np.fromiter(map(self.__getitem__, rest), np.int32, len(values))
        except TypeError:
            at = len(values) - operator.length_hint(rest) - 1
            if not isinstance(values[at], Set) or type(values[at]) is frozenset:
                raise NotALabel(at) from None
        # Only a frozen set can be a key.
        return self.encode([frozenset(v) if isinstance(v, Set) else v for v in values])


class LabelReader:
    """A reader of y, a sequence at a time. Each position has a label, a set of them, or None."""

    def __init__(self, name: str) -> None:
        self._name = name  # of the argument, for messages
        self._coder = Coder(sets=True)
        self._codes: list[Ints] = [np.zeros(0, np.int32)]

    def add(self, number: int, labels: Any, length: int) -> None:
        if labels is None:
            labels = [None] * length
        if type(labels) is not list:
            if not is_ordered(labels):
                raise ValueError(
                    f"{self._name}[{number}] is {labels!r:.40}, not a list of labels; "
                    "pass [x] and [labels] for a single sequence"
                )
            is_array = isinstance(labels, np.ndarray)
            labels = labels.tolist() if is_array else list(copy_if_iterator(labels))
        if len(labels) != length:
            where = "" if self._name == "y" else f" in {self._name}"
            raise ValueError(
                f"sequence {number} has {length} items but {len(labels)} labels{where}"
            )
        try:
            self._codes.append(codes := self._coder.encode(labels))
            if _EMPTY in self._coder:
                raise NotALabel(int((codes == self._coder[_EMPTY]).argmax()))
        except NotALabel as error:
            (position,) = error.args
            cause = (
                "cannot be a label; use a str, bytes, int, bool, finite float or a tuple of these, "
                "a set of one or more, or None"
            )
            raise BadPlace(number, position, f"{labels[position]!r:.40} {cause}") from None

    def coded(self) -> Coded:
        coded = Coded(np.concatenate(self._codes), list(self._coder))
        if len(coded.labels()) > MAX_LABELS:
            raise ValueError(f"{self._name} has more than {MAX_LABELS:,} distinct labels")
        return coded
