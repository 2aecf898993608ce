"""Training on Dask: two one-thread workers against one, and the client's memory."""

import time
from collections.abc import Iterator
from typing import Any

import dask.bag
import numpy as np
from distributed import Client, LocalCluster

import fastcrf.dask
from bench.corpora import CONLL, read_sentences
from bench.measure import Figure, duration, in_new_process, resident_megabytes
from bench.tokens import CHUNK_LINES
from fastcrf import CRF, Template

LOCAL = {"host": "127.0.0.1", "dashboard_address": None}
COPIES = 10


def share(number: int, n_shares: int) -> list[Any]:
    sentences = list(read_sentences(CONLL[0]))[number % n_shares :: n_shares]
    return [([tuple(row[:2]) for row in rows], [row[2] for row in rows]) for rows in sentences]


def chunker(copies: int = 1) -> CRF:
    """The penalty grows with the copies of the data, so that the minimum stays where it is."""
    return CRF(template=Template("\n".join([*CHUNK_LINES, "B"])), c2=copies, n_jobs=1)


def fit(workers: int, copies: int) -> tuple[float, float, int]:
    """Seconds in all, this process's peak megabytes, and the passes."""
    bag = dask.bag.from_delayed([dask.delayed(share)(i, 2) for i in range(2 * copies)])
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        started = time.perf_counter()
        model = fastcrf.dask.fit(chunker(copies), bag, client)
        seconds = time.perf_counter() - started
    return seconds, resident_megabytes(), model.n_iter_


def run() -> Iterator[Figure]:
    # In this order, a drift in the machine's speed hits both alike.
    runs = np.array([in_new_process(fit, workers, COPIES) for workers in (1, 2, 2, 1)])
    one, two = runs[[0, 3]].mean(axis=0), runs[[1, 2]].mean(axis=0)
    measured = f"{duration(two[0])} against {duration(one[0])}, **{one[0] / two[0]:.2f}×**"
    measured += f"; {two[2]:.0f} passes against {one[2]:.0f}"
    yield Figure("`fit` on ten times `chunk`: two Dask workers against one", measured, "1.6×")
    small = in_new_process(fit, 2, 1)
    measured = f"{small[1]:.0f} MB for `chunk`, {two[1]:.0f} MB for ten times as much"
    yield Figure("peak memory of the Dask client and scheduler", measured, "no growth")
