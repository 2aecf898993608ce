"""The CRFsuite stand-ins, against the packages that they replace."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pycrfsuite
import sklearn_crfsuite
import usaddress

import fastcrf.compat.pycrfsuite
import fastcrf.compat.sklearn_crfsuite
from bench.estimates import cached, estimated_time
from bench.measure import Row, once, race, threads
from bench.workloads import WORKLOADS, training_data

ADDRESSES = [
    "1600 Pennsylvania Avenue NW, Washington, DC 20500",
    "350 Fifth Ave Suite 3300 New York NY 10118",
    "PO Box 1142, Boise ID",
    "233 S. Wacker Dr.",
]


def fit(
    name: str, corpus: str, target: float, peer_time: float, loss: float, **options: Any
) -> Row:
    X, y = training_data(corpus)
    ours = fastcrf.compat.sklearn_crfsuite.CRF(**options)
    times = race(*(threads(n, lambda: ours.fit(X, y)) for n in (1, None)), rounds=1)
    note = f"objective {ours.training_log_.last_iteration['loss'] / loss - 1:+.1e}"
    return Row(name, "sklearn-crfsuite", peer_time, *times, target, note)


def hundred_iterations(penalty: float) -> Iterator[Row]:
    """The options that its tutorial made usual."""
    options = {"c1": penalty, "c2": penalty, "max_iterations": 100}
    data, peer = training_data("ner"), sklearn_crfsuite.CRF(**options)
    seconds, _ = once(lambda: peer.fit(*data))
    loss = peer.training_log_.last_iteration["loss"]
    name = f'100 iterations on `ner`, c1 = c2 = {penalty}, `algorithm="lbfgs"`'
    yield fit(name, "ner", 25, seconds, loss, algorithm="lbfgs", **options)


def addresses() -> Row:
    X = [usaddress.tokens2features(usaddress.tokenize(text)) for text in ADDRESSES * 500]
    taggers = pycrfsuite.Tagger(), fastcrf.compat.pycrfsuite.Tagger()
    for tagger in taggers:
        tagger.open(usaddress.MODEL_PATH)
    theirs, ours = np.array(race(*(lambda t=t: list(map(t.tag, X)) for t in taggers))) / len(X)
    return Row("`Tagger.tag` on one address", "CRFsuite", theirs, ours, ours, 3)


def run() -> Iterator[Row]:
    record = cached("workloads", "chunk", work := WORKLOADS["chunk"])
    peer = estimated_time(work, record), record["objective"]
    name = "`fit` on `chunk`, with the peer's time estimated"
    yield fit(name, "chunk", 30, *peer, all_possible_transitions=True)
    for penalty in 0.01, 0.1:
        yield from hundred_iterations(penalty)
    yield addresses()
