"""Training on Dask: two one-thread workers against one, and the client's memory."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import dask.bag
import numpy as np
from distributed import Client, LocalCluster

import fastcrf.dask
from bench.corpora import CONLL, read_sentences
from bench.measure import Figure, duration, in_new_process, iteration, resident_megabytes
from bench.tokens import CHUNK_LINES
from fastcrf import CRF, ConvergenceWarning, Template

ITERATIONS = 100


def half(number: int) -> list[Any]:
    sentences = list(read_sentences(CONLL[0]))[number % 2 :: 2]
    return [([tuple(row[:2]) for row in rows], [row[2] for row in rows]) for rows in sentences]


def fit(workers: int, copies: int, iterations: int) -> tuple[float, float, float]:
    """Seconds in all, this process's peak megabytes, and the seconds of an iteration."""
    bag = dask.bag.from_delayed([dask.delayed(half)(i) for i in range(2 * copies)])
    model = CRF(template=Template("\n".join([*CHUNK_LINES, "B"])), max_iter=iterations, n_jobs=1)
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        started = time.perf_counter()
        fastcrf.dask.fit(model, bag, client)
        seconds = time.perf_counter() - started
    return seconds, resident_megabytes(), iteration(model)


def run() -> Iterator[Figure]:
    # In this order, a drift in the machine's speed hits both alike.
    runs = np.array([in_new_process(fit, workers, 10, ITERATIONS) for workers in (1, 2, 2, 1)])
    one, two = runs[[0, 3]].mean(axis=0), runs[[1, 2]].mean(axis=0)
    measured = f"{duration(two[0])} against {duration(one[0])}, **{one[0] / two[0]:.2f}×**"
    measured += f"; an iteration, {duration(two[2])} against {duration(one[2])}"
    work = f"{ITERATIONS} iterations on ten times `chunk`: two Dask workers against one"
    yield Figure(work, measured, "1.6×")
    small = in_new_process(fit, 2, 1, ITERATIONS)
    measured = f"{small[1]:.0f} MB for `chunk`, {two[1]:.0f} MB for ten times as much"
    yield Figure("peak memory of the Dask client and scheduler", measured, "no growth")
