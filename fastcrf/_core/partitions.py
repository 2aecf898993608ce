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
    """The partitions of training data that is held in this process."""

    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts

    @property
    def local(self) -> Any:
        """The partition, if all the data is one partition in this process; otherwise None."""
        return self.parts[0] if len(self.parts) == 1 else None

    def map(self, function: Callable[..., Any], *arguments: Any) -> Partitions:
        """Make new partitions by calling function(part, *arguments) on each."""
        return Partitions([function(part, *arguments) for part in self.parts])

    def reduce(self, function: Callable[..., Any], merge: Merge, *arguments: Any) -> Any:
        """Apply a function as `map` does, and merge the results in order."""
        return functools.reduce(merge, self.map(function, *arguments).parts)

    def total(self, function: Callable[..., Any], merge: Merge, *arguments: Any) -> Any:
        """Reduce the partitions in the way that suits a call at every iteration.

        The function takes a list of partitions, so that each thread returns one result.
        """
        return function(self.parts, *arguments)

    def without_empty(self, sizes: Sequence[int]) -> Partitions:
        """Drop the empty partitions, given the number of positions in each."""
        return Partitions(list(itertools.compress(self.parts, sizes)))
