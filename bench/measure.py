"""Timing, peak memory, and the rows of the results table."""

import gc
import itertools
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

LEAST_RUN = 0.03  # seconds; the collection before each timing empties the caches


@dataclass
class Row:
    """One comparison. Times are in seconds."""

    work: str
    peer: str
    peer_time: float
    one_thread: float
    all_threads: float
    target: float | None = None
    note: str = ""


@dataclass
class Figure:
    """A measurement that is not a race."""

    work: str
    measured: str
    target: str = ""


@dataclass
class Curve:
    """How far above the minimum a solver is (relative), against seconds."""

    name: str
    seconds: list[float]
    excess: list[float]
    corpus: str = "chunk"


@dataclass
class Grid:
    """A table of its own."""

    title: str
    head: list[str]
    body: list[list[str]]


Result = Row | Figure | Curve | Grid


def once(call: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def race(*calls: Callable[[], Any], rounds: int = 9) -> list[float]:
    """The median time of each call. They take turns, so a slow spell hits them all alike."""
    times = [[once(call)[0] for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def per_call(*calls: Callable[[], Any], rounds: int = 5) -> list[float]:
    """`race`, with each short call repeated."""
    counts = [1 + int(LEAST_RUN / once(call)[0]) for call in calls]
    runs = [lambda f=f, n=n: [f() for _ in range(n)] for f, n in zip(calls, counts, strict=True)]
    return [t / n for t, n in zip(race(*runs, rounds=rounds), counts, strict=True)]


def iteration(model: Any) -> float:
    times = [entry["seconds"] for entry in model.history_]
    return statistics.median(b - a for a, b in itertools.pairwise(times))


def threads(n: int | None, call: Callable[[], Any]) -> Callable[[], Any]:
    """The call on at most n threads, for an API that has no `n_jobs`."""
    return mock.patch.dict(os.environ, {"OMP_NUM_THREADS": str(n)} if n else {})(call)


def resident_megabytes(field: str = "VmHWM") -> float:
    """This process's peak, or with "VmRSS" current, memory. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def added_megabytes(call: Callable[[], Any]) -> tuple[float, Any]:
    """How far a call raises the memory above what is already in use."""
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, result = resident_megabytes("VmRSS"), call()
    return resident_megabytes() - before, result


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def duration(seconds: float) -> str:
    unit, scale = next(
        pair for pair in [("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)] if seconds * pair[1] >= 1
    )
    value = seconds * scale
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def ratio(value: float) -> str:
    return f"{value:,.0f}×" if value >= 20 else f"{value:.1f}×"


def table(results: list[Result]) -> str:
    """Markdown: the races, then the other figures, then the grids."""
    races = [
        [
            row.work,
            f"{row.peer} {duration(row.peer_time)}",
            f"{duration(row.one_thread)}, {ratio(row.peer_time / row.one_thread)}",
            f"{duration(row.all_threads)}, **{ratio(row.peer_time / row.all_threads)}**",
            f"{row.target:g}×" if row.target else "",
            row.note,
        ]
        for row in results
        if isinstance(row, Row)
    ]
    figures = [[row.work, row.measured, row.target] for row in results if isinstance(row, Figure)]
    parts = [
        (["Work", "Peer", "One thread", "All threads", "Target", "Result"], races),
        (["Work", "Measured", "Target"], figures),
    ]
    tables = [markdown(head, body) for head, body in parts if body]
    grids = [grid for grid in results if isinstance(grid, Grid)]
    tables += [f"{grid.title}\n\n{markdown(grid.head, grid.body)}" for grid in grids]
    return "\n\n".join(tables)


def markdown(head: list[str], body: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *body])
