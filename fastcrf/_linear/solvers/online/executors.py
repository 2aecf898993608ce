"""Executors run the online steps: on this machine's threads or, in workers.py, on a cluster."""

from __future__ import annotations

import abc
from collections.abc import Sequence

import numpy as np

from fastcrf._core.threads import LONGEST_CALL
from fastcrf._core.types import Floats, Ints
from fastcrf._linear.solvers.online.batches import Batches
from fastcrf._linear.solvers.online.rates import Rates
from fastcrf._linear.training.objective import LinearObjective

ROUNDS = 4  # merges a pass; on one machine, two for each thread if that is more
MAX_THREADS = 16
WORTH_A_COPY = 4_000_000  # multiply-adds a pass; each further copy costs merges, and passes too


class Executor(abc.ABC):
    """An executor holds the batches with their duals, and steps copies of the weights on them.

    A pass over the batches is divided into rounds, and the copies are merged after each.
    """

    bits: int
    n_threads: int  # the threads that step at once, on any machine
    n_copies: int  # the copies of the weights on this machine
    n_rounds: int  # in a pass
    rare_every: int  # rounds between merges of the rare weights, which are most of the vector
    has_lost_duals = False  # since the last `replay`

    @abc.abstractmethod
    def attach(self, objective: LinearObjective, copies: Floats, rates: Rates) -> None:
        """From now on, step these copies of this objective's weights."""

    @abc.abstractmethod
    def detach(self) -> None:
        """Let go of the copies."""

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator) -> None:
        """Choose the visits of the next pass."""

    @abc.abstractmethod
    def step(self, number: int, share: float) -> float:
        """Make a round of that pass, and return the sum of H over each batch's last visit."""

    @abc.abstractmethod
    def adopt(self, share: float) -> None:
        """Set the duals to the residuals of the weights, under this share of the loss."""

    @abc.abstractmethod
    def replay(self) -> None:
        """Move the copies as they would have moved while the duals grew from 0."""


class ThreadExecutor(Executor):
    """An executor that gives each thread its own copy of the weights."""

    def __init__(self, objective: LinearObjective, bits: int, *, has_duals: bool) -> None:
        data, self.bits = objective.data, bits
        self.batches = batches = Batches(data.local, bits, data.n_positions, has_duals=has_duals)
        most = min(objective.n_threads, MAX_THREADS, batches.count // MAX_THREADS)
        self.n_threads = self.n_copies = max(1, min(most, objective.work // WORTH_A_COPY))
        self.n_rounds = min(max(ROUNDS, 2 * self.n_threads), batches.count)
        self.rare_every = max(1, self.n_rounds // 2)
        self._in_order = np.array_split(np.arange(batches.count), self.n_threads)

    def attach(self, objective: LinearObjective, copies: Floats, rates: Rates) -> None:
        self._team = objective.team
        self._per_call = max(1, LONGEST_CALL * self.batches.count // objective.work)
        self._kernels = [self.batches.steps(objective.data.local, own, rates) for own in copies]

    def detach(self) -> None:
        del self._kernels

    def draw(self, rng: np.random.Generator) -> None:
        self._orders = self.batches.draw(rng, self.n_threads)

    def step(self, number: int, share: float) -> float:
        orders = [nth_part(order, number, self.n_rounds) for order in self._orders]
        self._visit("step", orders, share)
        return float(self.batches.distances.sum())

    def adopt(self, share: float) -> None:
        cut = [order[self.batches.has_cut[order]] for order in self._in_order]
        for orders in cut, cut, self._in_order:  # the messages across cuts start out uniform
            self._visit("adopt", orders, share)

    def replay(self) -> None:
        self._visit("replay", self._in_order)

    def _visit(self, method: str, orders: Sequence[Ints], *arguments: float) -> None:
        def visit(thread: int) -> None:
            kernel, order = getattr(self._kernels[thread], method), orders[thread]
            for first in range(0, len(order), self._per_call):
                if not self._team.stopping:
                    kernel(order[first : first + self._per_call], *arguments)

        self._team.map(visit, range(len(orders)))
        self.batches.pass_messages()


def nth_part(order: Ints, number: int, n_parts: int) -> Ints:
    return order[len(order) * number // n_parts : len(order) * (number + 1) // n_parts]
