"""Training and tagging against python-crfsuite. A fit is timed whole, from Python lists."""

import gc
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.corpora import TASKS, span_f1
from bench.measure import Curve, Figure, Result, Row, duration, once, race
from bench.peer import CRFsuite
from bench.synthetic import dense_sequences
from fastcrf import CRF, ConvergenceWarning

TOLERANCE = 1e-4  # how far above the peer's objective a fit may end
# CRFsuite takes half an hour on `morph`. These are the end of its full run.
MORPH_ITERATIONS, MORPH_OBJECTIVE = 73, 20720.570625
CHUNK_DENSE_OBJECTIVE = 7713.91  # where CRF++ stops


def timed_fits(X: Any, y: Any, rounds: int = 3, **options: Any) -> tuple[float, float, CRF]:
    """Median seconds on one thread and on all, and the model with the worse objective."""
    models = [CRF(boundaries=False, n_jobs=n_jobs, **options) for n_jobs in (1, None)]
    one, every = race(*(lambda model=model: model.fit(X, y) for model in models), rounds=rounds)
    return one, every, max(models, key=lambda model: model.objective_)


def outcome(model: CRF, reference: float) -> str:
    excess = model.objective_ / reference - 1
    verdict = "" if excess <= TOLERANCE else " **(too high)**"
    return f"{model.n_iter_} iterations, objective {excess:+.1e}{verdict}"


def held_out(name: str, model: Any) -> str:
    X, y = TASKS[name].load("test")
    predicted = model.predict(X)
    if name in ("chunk", "ner"):
        return f"F1 {span_f1(y, predicted):.2f}"
    flat = [np.concatenate(labels) for labels in (y, predicted)]
    return f"accuracy {100 * np.mean(flat[0] == flat[1]):.2f}"


def load(name: str) -> tuple[Any, Any]:
    data = TASKS[name].load("train")
    gc.freeze()  # or each collection would walk millions of lists, on either side's time
    return data


def tagging(name: str, model: CRF, peer: CRFsuite) -> Iterator[Row]:
    X, _ = TASKS[name].load("test")
    ours = [lambda n=n: model.set_params(n_jobs=n).predict(X) for n in (1, None)]
    yield Row(f"`predict` on `{name}`", "CRFsuite", *race(lambda: peer.predict(X), *ours), 6)
    short = [[x[:10]] for x in X if len(x) >= 10]
    calls = [lambda side=side: [side.predict(x) for x in short] for side in (peer, model)]
    theirs, own = (seconds / len(short) for seconds in race(*calls))
    yield Row(f"one 10-token `{name}` sentence a call", "CRFsuite", theirs, own, own, 2)


def curves(X: Any, y: Any, peer: CRFsuite, peer_time: float) -> Iterator[Curve]:
    """Each point of ours is a whole fit that was cut short."""
    least = CRF(boundaries=False, tol=1e-8).fit(X, y).objective_
    spent = np.cumsum([iteration["time"] for iteration in peer.iterations])
    excess = [iteration["loss"] / least - 1 for iteration in peer.iterations]
    yield Curve("CRFsuite", (spent + peer_time - spent[-1]).tolist(), excess)
    for algorithm, budgets in {
        "auto": [1, 2, 4, 6, 9, 12, 16],
        "lbfgs": [3, 10, 25, 50, 90, 140],
        "sgd": [1, 2, 5, 10, 30],
        "perceptron": [1, 2, 5, 10, 30],
    }.items():
        models = [CRF(algorithm=algorithm, boundaries=False, max_iter=n, tol=1e-5) for n in budgets]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds = [once(lambda model=model: model.fit(X, y))[0] for model in models]
        label = "auto, sdca" if algorithm == "auto" else algorithm
        yield Curve(label, seconds, [model.objective_ / least - 1 for model in models])


def corpus(name: str) -> Iterator[Result]:
    task, (X, y) = TASKS[name], load(name)
    peer_time, peer = once(lambda: CRFsuite(X, y, task.c1, task.c2))
    model = CRF(c1=task.c1, c2=task.c2, boundaries=False).fit(X, y)  # settings.py times this
    ours = model.state_weights_.nnz + np.count_nonzero(model.transitions_)
    theirs = peer.iterations[-1]["active_features"]
    beside = f"CRFsuite {theirs:,}, {held_out(name, peer)}, {len(peer.iterations)} iterations"
    yield Figure(f"non-zero weights on `{name}`", f"{ours:,}, {held_out(name, model)} ({beside})")
    if name in ("chunk", "pos"):
        yield from tagging(name, model, peer)
        one, every, model = timed_fits(X, y, algorithm="lbfgs")
        note = outcome(model, peer.objective)
        yield Row(f"L-BFGS `fit` on `{name}`", "CRFsuite", peer_time, one, every, 10, note)
    if name == "chunk":
        one, every, model = timed_fits(X, y, all_states=True, c2=0.5)
        note = f"{outcome(model, CHUNK_DENSE_OBJECTIVE)}, {held_out(name, model)}"
        yield Row("`fit` on `chunk-dense`", "CRFsuite on `chunk`", peer_time, one, every, 10, note)
        for algorithm in ("sgd", "perceptron"):
            one, every, model = timed_fits(X, y, algorithm=algorithm)
            yield Figure(f"`{algorithm}` on `chunk`", f"{duration(every)}, {held_out(name, model)}")
        yield from curves(X, y, peer, peer_time)


def morph() -> Iterator[Row]:
    X, y = load("morph")
    peer = CRFsuite(X, y, max_iterations=4)
    estimate = MORPH_ITERATIONS * min(iteration["time"] for iteration in peer.iterations)
    one, every, model = timed_fits(X, y)
    note = f"{outcome(model, MORPH_OBJECTIVE)}, {held_out('morph', model)}"
    yield Row("`fit` on `morph`", "CRFsuite, estimated,", estimate, one, every, 20, note)


def dense() -> Iterator[Row]:
    X, y = dense_sequences(2000, 25, 100, 22)
    names = [str(column) for column in range(100)]
    dicts = [[dict(zip(names, row, strict=True)) for row in x.tolist()] for x in X]
    peer_time, peer = once(lambda: CRFsuite(dicts, y))
    one, every, model = timed_fits(X, y)
    yield Row(
        "`fit` on `dense`", "CRFsuite", peer_time, one, every, 40, outcome(model, peer.objective)
    )


def run() -> Iterator[Result]:
    for name in "chunk", "pos", "ner", "ewt":
        yield from corpus(name)
    yield from morph()
    yield from dense()
