"""Partitions that stay on the workers, and sums over them.

Everything is a task, never scattered data, so Dask can make again whatever a dead worker held.
"""

from __future__ import annotations

import functools
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

_FAN_IN = 4


class _Parcel:
    """A value whose arrays are copied on arrival, since Dask leaves them unaligned."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        from distributed.protocol.pickle import dumps

        buffers: list[pickle.PickleBuffer] = []
        head = dumps(self.value, buffer_callback=buffers.append)
        return _unpack, (head, *(np.asarray(buffer.raw()) for buffer in buffers))

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


def _unpack(head: bytes, *buffers: Any) -> _Parcel:
    return _Parcel(pickle.loads(head, buffers=[buffer.copy() for buffer in buffers]))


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


def _near(worker: str | None) -> dict[str, Any]:
    return {"workers": [worker], "allow_other_workers": True} if worker else {}


def even_out(
    held: dict[str, list[int]], threads: dict[str, int], sizes: Sequence[int]
) -> Iterator[tuple[int, str]]:
    """Move partitions within `held` while that relieves the slowest worker, and yield each move."""
    loads = {worker: sum(sizes[i] for i in held[worker]) for worker in threads}

    def time(worker: str, more: int = 0) -> float:
        return (loads[worker] + more) / threads[worker]

    while threads:
        slowest, quickest = max(threads, key=time), min(threads, key=time)
        movable = [i for i in held[slowest] if time(quickest, sizes[i]) < time(slowest)]
        if not movable:
            return
        moved = min(movable, key=lambda i: max(time(quickest, sizes[i]), time(slowest, -sizes[i])))
        held[slowest].remove(moved)
        held[quickest].append(moved)
        loads[slowest] -= sizes[moved]
        loads[quickest] += sizes[moved]
        yield moved, quickest


class Shards:
    """A future for each partition, by its number. No function may change what it is given."""

    def __init__(self, client: Any, futures: dict[int, Any], sizes: Sequence[int] = ()) -> None:
        self.client, self.futures, self._sizes = client, futures, sizes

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
        return Shards(self.client, futures, self._sizes)

    def filled(self, sizes: Sequence[int]) -> Shards:
        """Those that are not empty, given the positions in each."""
        return Shards(self.client, {i: own for i, own in self.futures.items() if sizes[i]}, sizes)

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
        shared, threads, sums = self.share(value), self.client.nthreads(), []
        for worker, numbers in self._spread(threads).items():
            futures = [self.futures[i] for i in numbers]
            count = min(threads.get(worker, len(futures)), len(futures))
            sums += [
                self.submit(function, *fixed, shared, *futures[i::count], **_near(worker))
                for i in range(count)
            ]
        return fetch(Shards(self.client, dict(enumerate(sums))).reduce(add))

    def _spread(self, threads: dict[str, int]) -> dict[str | None, list[int]]:
        """Each worker's partitions, evened out. Under None are those that no worker has yet."""
        holders = self.client.who_has(list(self.futures.values()))
        held: dict[Any, list[int]] = {worker: [] for worker in (None, *threads)}
        for i, future in self.futures.items():
            held[min(threads.keys() & holders.get(future.key, ()), default=None)].append(i)
        for i, worker in dict(even_out(held, threads, self._sizes)).items():
            self.futures[i] = self.submit(_same, self.futures[i], **_near(worker))
        return held
