"""What a fit on Dask exchanges, as the partitions grow in number."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import dask.bag
import numpy as np
from distributed import Client

import fastcrf.dask
from bench.cluster import LOCAL, chunker, share
from bench.measure import Grid
from fastcrf._distributed.partitions import DaskPartitions


def traffic(n_partitions: int) -> list[str]:
    """With a thread for each partition, as if it were a machine. Counts need no cores."""
    sizes, total = [], DaskPartitions.total

    def counted(*arguments: Any) -> Any:
        result = total(*arguments)
        values = *arguments, *(result if isinstance(result, tuple) else [result])
        sizes.append(sum(value.nbytes for value in values if isinstance(value, np.ndarray)))
        return result

    pairs = dask.bag.from_sequence(data := share(0, 1), -(-len(data) // n_partitions))
    with (
        Client(
            processes=False,
            protocol="tcp://",
            n_workers=1,
            threads_per_worker=n_partitions,
            **LOCAL,
        ) as client,
        mock.patch.object(DaskPartitions, "total", counted),
    ):
        model = fastcrf.dask.fit(chunker(), pairs, client)
    megabytes = sum(sizes) / 1e6
    numbers = pairs.npartitions, model.n_iter_, len(sizes), megabytes, megabytes * pairs.npartitions
    return [*(f"{number:,.0f}" for number in numbers), f"{model.objective_:.1f}"]


def run() -> Iterator[Grid]:
    yield Grid(
        "`fit` on `chunk` on Dask, with a worker thread for each partition",
        ["Partitions", "Passes", "Rounds", "MB to and from each", "MB in all", "Objective"],
        [traffic(n) for n in (2, 4, 8, 16, 32, 64)],
    )
