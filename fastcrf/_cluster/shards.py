"""Partitions that stay on the workers, and sums over them.

Everything is a task, never scattered data, so Dask can make again whatever a dead worker held.
"""

from __future__ import annotations

import functools
import pickle
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

_FAN_IN = 4


class _Parcel:
    """A value that travels as one pickle: arrays that Dask sends apart arrive unaligned."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        from distributed.protocol.pickle import dumps

        return _run, (pickle.loads, dumps(self.value))

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


def _run(function: Callable[..., Any], *arguments: Any) -> _Parcel:
    return _Parcel(function(*(a.value if isinstance(a, _Parcel) else a for a in arguments)))


def fetch(future: Any) -> Any:
    return future.result().value


def _named(function: Callable[..., Any], number: int, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(f"in partition {number}, {error}") from None


def _fold(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return functools.reduce(merge, parts)


def _same(value: Any) -> Any:
    return value


class Shards:
    """A future for each partition, by its number. No function may change what it is given."""

    def __init__(self, client: Any, futures: dict[int, Any]) -> None:
        self.client, self.futures = client, futures

    @staticmethod
    def of(client: Any, bag: Any, encode: Callable[..., Any], *arguments: Any) -> Shards:
        from dask import delayed

        run = delayed(_run, pure=False, traverse=False)
        tasks = [
            run(_named, functools.partial(encode, *arguments), i, part)
            for i, part in enumerate(bag.to_delayed())
        ]
        return Shards(client, dict(enumerate(client.compute(tasks))))

    def submit(self, function: Callable[..., Any], *arguments: Any, **placing: Any) -> Any:
        key = f"{function.__name__}-{uuid.uuid4()}"  # Dask learns how long tasks take by name
        return self.client.submit(_run, function, *arguments, key=key, **placing)

    def share(self, value: Any) -> Any:
        """A future of a value, which each worker fetches once."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(_same, _Parcel(value))

    def map(self, function: Callable[..., Any], *shared: Any) -> Shards:
        futures = {
            i: self.submit(_named, function, i, own, *shared) for i, own in self.futures.items()
        }
        return Shards(self.client, futures)

    def only(self, numbers: list[int]) -> Shards:
        return Shards(self.client, {i: self.futures[i] for i in numbers})

    def reduce(self, merge: Callable[[Any, Any], Any]) -> Any:
        """A future of them all merged, in order, as a tree."""
        level = list(self.futures.values())
        while len(level) > 1:
            groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            level = [self.submit(_fold, merge, *group) for group in groups]
        return level[0]

    def total(
        self,
        function: Callable[..., Any],
        fixed: list[Any],
        value: Any,
        add: Callable[[Any, Any], Any],
    ) -> Any:
        """The sum of function(*fixed, value, *shards), one call for each thread with shards."""
        holders, threads = self.client.who_has(list(self.futures.values())), self.client.nthreads()
        held = defaultdict(list)
        for future in self.futures.values():
            held[min(holders.get(future.key, ()), default=None)].append(future)
        shared, sums = self.share(value), []
        for worker, futures in held.items():
            count = min(threads.get(worker, len(futures)), len(futures))
            placing = {"workers": [worker], "allow_other_workers": True} if worker else {}
            sums += [
                self.submit(function, *fixed, shared, *futures[i::count], **placing)
                for i in range(count)
            ]
        return fetch(Shards(self.client, dict(enumerate(sums))).reduce(add))
