"""Dual ascent's steps on a cluster, where each worker keeps the duals of its partitions."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._kernels import aligned_zeros
from fastcrf._linear.solvers.online.batches import Batches
from fastcrf._linear.solvers.online.executors import ROUNDS, Executor, nth_part
from fastcrf._linear.solvers.online.rates import Rates, Sizes, Stiffness
from fastcrf._linear.training.examples import Examples
from fastcrf._linear.training.objective import LinearObjective

TURNS = 8  # that a worker's partitions take in a round, so that their batches mix


class Job(NamedTuple):
    """The settings that a worker needs for one visit to its partitions."""

    sizes: Sizes
    bits: int
    stiffness: Stiffness
    serial: int  # of this job; a partition that missed the one before has lost its duals
    seed: int
    round: int | None  # None visits every batch in order


class Report(NamedTuple):
    """The result of one visit by some workers. Reports add up field by field."""

    change: Floats  # of the weights, without padding
    distance: float  # ΣH
    n_threads: int
    n_lost: int

    def plus(self, other: Report) -> Report:
        return Report._make(map(operator.add, self, other))


class ClusterExecutor(Executor):
    """An executor that leaves each partition's duals on its worker, and sums all steps here.

    Dask cannot compute duals again, so a partition that has moved or died starts from duals of 0.
    """

    n_copies, n_rounds, rare_every = 1, ROUNDS, 1

    def __init__(self, objective: LinearObjective, bits: int) -> None:
        self.bits, self._serial, self._seed = bits, 0, 0
        self.n_threads = objective.data.parts.total(_one, int.__add__)

    def attach(self, objective: LinearObjective, copies: Floats, rates: Rates) -> None:
        self._data, self._copy, self._rates = objective.data, copies[0], rates
        self._sizes = Sizes(self._data.n_positions, self._data.n_sequences, self.n_threads, ROUNDS)

    def detach(self) -> None:
        del self._copy, self._rates

    def draw(self, rng: np.random.Generator) -> None:
        self._seed = int(rng.integers(2**63))

    def step(self, number: int, share: float) -> float:
        return self._visit(number, "step", share)

    def adopt(self, share: float) -> None:
        self._visit(None, "adopt", share)

    def replay(self) -> None:
        self._visit(None, "replay")
        self.has_lost_duals = False

    def _visit(self, number: int | None, method: str, *arguments: float) -> float:
        data, layout, self._serial = self._data, self._data.layout, self._serial + 1
        job = Job(self._sizes, self.bits, self._rates.stiffness, self._serial, self._seed, number)
        weights = layout.unpadded(self._copy)
        report = data.parts.total(_visit, Report.plus, weights, job, method, arguments)
        layout.copy(weights + report.change, self._copy)
        self.n_threads = report.n_threads
        self.has_lost_duals |= report.n_lost > 0
        return report.distance


def _one(parts: list[Examples]) -> int:
    return 1


class WorkerState:
    """The batches, duals and rates that a partition keeps on its worker between jobs."""

    def __init__(self, part: Examples, job: Job) -> None:
        self.batches = Batches(part, job.bits, job.sizes.n_positions, has_duals=True)
        self.serial, self.order = 0, np.zeros(0, np.int64)
        self.rates: dict[Sizes, Rates] = {}


def _visit(
    parts: list[Examples], weights: Floats, job: Job, method: str, arguments: tuple[float, ...]
) -> Report:
    """Run one thread's share of a round, on a worker."""
    features, layout = parts[0].features, parts[0].features.layout
    own = layout.copy(weights, aligned_zeros(layout.size_in(job.bits), weights.dtype))
    for part in parts:
        part.worker_state = part.worker_state or WorkerState(part, job)
    known = parts[0].worker_state.rates
    if job.sizes not in known:
        known[job.sizes] = Rates(features, job.sizes, job.bits, job.stiffness.c1 > 0)
    (rates := known[job.sizes]).set(job.stiffness)

    visits, n_lost = [], 0
    for part in parts:
        state, order = part.worker_state, np.arange(part.worker_state.batches.count)
        n_lost, state.serial = n_lost + (state.serial != job.serial - 1), job.serial
        if job.round == 0:
            (state.order,) = state.batches.draw(
                np.random.default_rng([job.seed, len(part.gold)]), 1
            )
        if job.round is not None:
            order = nth_part(state.order, job.round, ROUNDS)
        visits.append((getattr(state.batches.steps(part, own, rates), method), order))
    for turn in range(TURNS):
        for kernel, order in visits:
            kernel(nth_part(order, turn, TURNS), *arguments)
    for part in parts:
        part.worker_state.batches.pass_messages()
    distance = sum(float(part.worker_state.batches.distances.sum()) for part in parts)
    return Report(layout.unpadded(own) - weights, distance, 1, n_lost)
