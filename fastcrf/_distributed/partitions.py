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

from fastcrf._core.partitions import Merge, Partitions

_FAN_IN = 4  # results that one task merges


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


def _apply(function: Callable[..., Any], number: int, part: Any, arguments: tuple[Any, ...]) -> Any:
    return _named(function, number, part, *arguments)


def _apply_to_all(function: Callable[..., Any], arguments: tuple[Any, ...], *parts: Any) -> Any:
    return function(list(parts), *arguments)


def _named(function: Callable[..., Any], number: int, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(f"in partition {number}, {error}") from None


def _fold(merge: Merge, *parts: Any) -> Any:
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


class DaskPartitions(Partitions):
    """A future for each partition, by its number."""

    def __init__(self, client: Any, futures: dict[int, Any], sizes: Sequence[int] = ()) -> None:
        self._client, self._futures, self._sizes = client, futures, sizes

    @staticmethod
    def of(client: Any, read: Callable[..., Any], *bags: Any) -> DaskPartitions:
        """What `read` makes of each partition, which it takes from every bag."""
        from dask import delayed

        run = delayed(_run, pure=False, traverse=False)
        parts = zip(*(bag.to_delayed() for bag in bags), strict=True)
        tasks = [run(_named, read, i, *own) for i, own in enumerate(parts)]
        return DaskPartitions(client, dict(enumerate(client.compute(tasks))))

    @property
    def local(self) -> None:
        return None

    def map(self, function: Callable[..., Any], *arguments: Any) -> DaskPartitions:
        shared = self._share(arguments)
        futures = {
            i: self._submit(_apply, function, i, own, shared) for i, own in self._futures.items()
        }
        return DaskPartitions(self._client, futures, self._sizes)

    def reduce(self, function: Callable[..., Any], merge: Merge, *arguments: Any) -> Any:
        return self._merged(list(self.map(function, *arguments)._futures.values()), merge)

    def total(self, function: Callable[..., Any], merge: Merge, *arguments: Any) -> Any:
        shared, threads, sums = self._share(arguments), self._client.nthreads(), []
        for worker, numbers in self._spread(threads).items():
            futures = [self._futures[i] for i in numbers]
            count = min(threads.get(worker, len(futures)), len(futures))
            sums += [
                self._submit(_apply_to_all, function, shared, *futures[i::count], **_near(worker))
                for i in range(count)
            ]
        return self._merged(sums, merge)

    def without_empty(self, sizes: Sequence[int]) -> DaskPartitions:
        futures = {i: own for i, own in self._futures.items() if sizes[i]}
        return DaskPartitions(self._client, futures, sizes)

    def _submit(self, function: Callable[..., Any], *arguments: Any, **placing: Any) -> Any:
        key = f"{function.__name__}-{uuid.uuid4()}"  # Dask learns how long tasks take by name
        return self._client.submit(_run, function, *arguments, key=key, **placing)

    def _share(self, value: Any) -> Any:
        """A future of a value, which each worker fetches once."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._submit(_same, _Parcel(value))

    def _merged(self, futures: list[Any], merge: Merge) -> Any:
        """Merge in order, as a tree, and fetch the result."""
        while len(futures) > 1:
            groups = (futures[i : i + _FAN_IN] for i in range(0, len(futures), _FAN_IN))
            futures = [self._submit(_fold, merge, *group) for group in groups]
        return futures[0].result().value

    def _spread(self, threads: dict[str, int]) -> dict[str | None, list[int]]:
        """Each worker's partitions, evened out. Under None are those that no worker has yet."""
        holders = self._client.who_has(list(self._futures.values()))
        held: dict[Any, list[int]] = {worker: [] for worker in (None, *threads)}
        for i, future in self._futures.items():
            held[min(threads.keys() & holders.get(future.key, ()), default=None)].append(i)
        for i, worker in dict(even_out(held, threads, self._sizes)).items():
            self._futures[i] = self._submit(_same, self._futures[i], **_near(worker))
        return held
