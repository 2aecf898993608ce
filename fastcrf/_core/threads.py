"""Plain Python threads over coarse calls that release the GIL.

The only other threads in fastcrf are those of `_features/plain.pyx`, which never take it.
"""

import itertools
import numbers
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Self, TypeVar

import numpy as np

from fastcrf._core.machine import cpu_count
from fastcrf._core.types import Bools, Ints

Job = TypeVar("Job")
Result = TypeVar("Result")

# Work is counted in multiply-adds.
WORTH_A_THREAD = 2_000_000  # starting one takes about as long
LONGEST_CALL = 400_000_000  # Ctrl-C is seen between calls


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}")


def thread_count(n_jobs: int | None) -> int:
    """Turn `n_jobs` into a number of threads.

    None means every usable CPU within OMP_NUM_THREADS, -1 every CPU, -2 all but one, and so on.
    """
    check_n_jobs(n_jobs)
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cpus = cpu_count()
    if n_jobs is not None:
        return max(cpus + 1 + int(n_jobs), 1)
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(cap)) if cap.isdecimal() and int(cap) else cpus


def position_work(n_labels: int) -> int:
    """Estimate the multiply-adds in one step of a recursion."""
    return n_labels * n_labels + 100


def split(offsets: Ints, parts: int) -> list[tuple[int, int]]:
    """Cut the items that `offsets` delimits into at most `parts` ranges of about equal size."""
    count = len(offsets) - 1
    if parts <= 1 or count <= 1:
        return [(0, count)]
    middles = (offsets[:-1] + offsets[1:]) / 2
    cuts = np.searchsorted(middles, np.linspace(offsets[0], offsets[-1], min(parts, count) + 1))
    return list(itertools.pairwise(sorted({0, *cuts[1:-1].tolist(), count})))


def within(ranges: list[tuple[int, int]], is_wanted: Bools | None) -> list[tuple[int, int]]:
    """Narrow ranges to the runs of the items that are wanted, which by default all are."""
    if is_wanted is None:
        return ranges
    found: list[tuple[int, int]] = []
    for low, high in ranges:
        edges = low + np.flatnonzero(np.diff(is_wanted[low:high], prepend=False, append=False))
        found += zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True)
    return found


def even_ranges(low: int, high: int, parts: int) -> list[tuple[int, int]]:
    """Cut range(low, high) into `parts` ranges, whose sizes differ by at most 1."""
    return list(itertools.pairwise(low + (high - low) * i // parts for i in range(parts + 1)))


_helper = threading.local()  # on a thread of a team's pool, `team` is that team


def check_interrupt() -> None:
    """Let Ctrl-C end a long job, on any thread.

    On the main thread, Python raises as soon as it runs this function. Another thread learns of it
    only when its team stops.
    """
    if hasattr(_helper, "team") and _helper.team.stopping:
        raise CancelledError


class Team:
    """The calling thread and a pool of other threads, which end with the `with` block."""

    def __init__(self, n_jobs: int | None, work: float = np.inf) -> None:
        alone = work < 2 * WORTH_A_THREAD
        self.size = 1 if alone else int(min(thread_count(n_jobs), work / WORTH_A_THREAD))
        self.stopping = False  # long jobs look at this between calls
        self._helpers: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stopping = True
        if self._helpers is not None:
            self._helpers.shutdown()

    def _submit(self, call: Callable[[], Result]) -> Future[Result]:
        if self._helpers is None:
            self._helpers = ThreadPoolExecutor(
                self.size - 1, "fastcrf", setattr, (_helper, "team", weakref.proxy(self))
            )
        return self._helpers.submit(call)

    def map(self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        """Run each job on whichever thread is free, and return the results in order."""
        if self.size == 1 or len(jobs) <= 1:
            return [function(job) for job in jobs]
        results: dict[int, Result] = {}
        waiting = deque(enumerate(jobs))  # without a GIL, threads may not share an iterator

        def work() -> None:
            while not self.stopping:
                try:
                    index, job = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(job)

        helpers = [self._submit(work) for _ in range(min(self.size, len(jobs)) - 1)]
        work()
        for helper in helpers:
            helper.result()
        return [results[index] for index in range(len(jobs))]

    def pipeline(self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Run each job on a helper while this thread, holding the GIL, makes the next."""
        jobs = iter(jobs)
        yield from map(function, jobs if self.size == 1 else itertools.islice(jobs, 1))
        running: Future[Result] | None = None
        for job in jobs:
            finished = [running.result()] if running else []
            started = threading.Lock()
            started.acquire()

            def work(job: Job = job, started: threading.Lock = started) -> Result:
                started.release()
                return function(job)

            running = self._submit(work)
            started.acquire()  # or the helper would wait for the GIL until the next job is made
            yield from finished
        if running:
            yield running.result()
