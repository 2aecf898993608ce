"""Whole runs of CRFsuite: its models beside ours, and each solver's way to the minimum."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.corpora import TASKS
from bench.crf import held_out, load
from bench.estimates import cached, estimated_time
from bench.measure import Curve, Figure, Result, once
from bench.peer import CRFsuite
from bench.workloads import WORKLOADS
from fastcrf import CRF, ConvergenceWarning


def curves(X: Any, y: Any, peer: CRFsuite, peer_time: float) -> Iterator[Curve]:
    """Each point of ours is a whole fit that was cut short."""
    least = CRF(boundaries=False, tol=1e-8).fit(X, y).objective_
    spent = np.cumsum([iteration["time"] for iteration in peer.iterations])
    excess = [iteration["loss"] / least - 1 for iteration in peer.iterations]
    yield Curve("CRFsuite", (spent + peer_time - spent[-1]).tolist(), excess)
    for algorithm, budgets in {
        "auto": [1, 2, 4, 6, 9, 12, 16],
        "lbfgs": [3, 10, 25, 60, 140],
        "sgd": [1, 2, 5, 10, 30],
        "perceptron": [1, 2, 5, 10, 30],
    }.items():
        models = [CRF(algorithm=algorithm, boundaries=False, max_iter=n, tol=1e-5) for n in budgets]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds = [once(lambda model=model: model.fit(X, y))[0] for model in models]
        label = "auto, sdca" if algorithm == "auto" else algorithm
        yield Curve(label, seconds, [model.objective_ / least - 1 for model in models])


def run() -> Iterator[Result]:
    for name in "ner", "chunk":
        (X, y), c1, c2 = load(name), TASKS[name].c1, TASKS[name].c2
        peer_time, peer = once(partial(CRFsuite, X, y, c1, c2))
        estimate = estimated_time(WORKLOADS[name], cached("workloads", name, WORKLOADS[name]))
        work = f"CRFsuite's estimated time on `{name}`, over that of a whole run"
        yield Figure(work, f"{estimate / peer_time:.2f}")
        model = CRF(c1=c1, c2=c2, boundaries=False).fit(X, y)
        ours = model.state_weights_.nnz + np.count_nonzero(model.transitions_)
        theirs = f"CRFsuite {peer.iterations[-1]['active_features']:,}, {held_out(name, peer)}"
        measured = f"{ours:,}, {held_out(name, model)} ({theirs})"
        yield Figure(f"non-zero weights on `{name}`", measured)
    yield from curves(X, y, peer, peer_time)
