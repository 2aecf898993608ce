"""Training and tagging against python-crfsuite. A fit is timed whole, from Python lists."""

import gc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.corpora import TASKS, span_f1
from bench.estimates import cached, estimated_time
from bench.measure import Figure, Result, Row, duration, once, race
from bench.peer import CRFsuite
from bench.synthetic import dense_sequences
from bench.workloads import WORKLOADS
from fastcrf import CRF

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


def corpus(name: str) -> Iterator[Result]:
    """CRFsuite's fit is estimated. With c1 = 0 it has every weight at once, so tagging is equal."""
    work, (X, y) = WORKLOADS[name], load(name)
    record = cached("workloads", name, work)
    peer, peer_time = "CRFsuite, estimated,", estimated_time(work, record)
    model = CRF(boundaries=False).fit(X, y)  # settings.py times this
    yield Figure(f"`{name}`, held out", held_out(name, model))
    yield from tagging(name, model, CRFsuite(X, y, max_iterations=3))
    one, every, model = timed_fits(X, y, rounds=1, algorithm="lbfgs")
    note = outcome(model, record["objective"])
    yield Row(f"L-BFGS `fit` on `{name}`", peer, peer_time, one, every, 10, note)
    if name == "chunk":
        one, every, model = timed_fits(X, y, all_states=True, c2=0.5)
        note = f"{outcome(model, CHUNK_DENSE_OBJECTIVE)}, {held_out(name, model)}"
        yield Row("`fit` on `chunk-dense`, against `chunk`", peer, peer_time, one, every, 10, note)
        for algorithm in ("sgd", "perceptron"):
            seconds, model = once(partial(CRF(algorithm=algorithm, boundaries=False).fit, X, y))
            yield Figure(
                f"`{algorithm}` on `chunk`", f"{duration(seconds)}, {held_out(name, model)}"
            )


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
    for name in "chunk", "pos":
        yield from corpus(name)
    yield from morph()
    yield from dense()
