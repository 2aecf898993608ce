"""Training data is a list of partitions, which answer map and reduce.

A fit on one machine has one partition. `DaskPartitions` keeps many on a cluster's workers, so a
function given to these methods must be picklable, and must not change what it is given.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

Merge = Callable[[Any, Any], Any]


class Partitions:
    """Partitions in this process."""

    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts

    @property
    def local(self) -> Any:
        """The partition, if all the data is one partition in this process; otherwise None."""
        return self.parts[0] if len(self.parts) == 1 else None

    def map(self, function: Callable[..., Any], *arguments: Any) -> Partitions:
        """New partitions: function(part, *arguments) for each."""
        return Partitions([function(part, *arguments) for part in self.parts])

    def reduce(self, function: Callable[..., Any], merge: Merge, *arguments: Any) -> Any:
        """The results of `map`, merged in order."""
        return functools.reduce(merge, self.map(function, *arguments).parts)

    def total(self, function: Callable[..., Any], merge: Merge, *arguments: Any) -> Any:
        """Like `reduce`, for what is asked at every iteration.

        The function takes a list of partitions, so that each thread returns one result.
        """
        return function(self.parts, *arguments)

    def without_empty(self, sizes: Sequence[int]) -> Partitions:
        """Those that hold any data, given the positions in each."""
        return Partitions(list(itertools.compress(self.parts, sizes)))
