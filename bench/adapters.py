"""The CRFsuite stand-ins, against the packages that they replace."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pycrfsuite
import sklearn_crfsuite
import usaddress

import fastcrf.compat.pycrfsuite
import fastcrf.compat.sklearn_crfsuite
from bench.crf import load
from bench.measure import Row, once, race, threads

ADDRESSES = [
    "1600 Pennsylvania Avenue NW, Washington, DC 20500",
    "350 Fifth Ave Suite 3300 New York NY 10118",
    "PO Box 1142, Boise ID",
    "233 S. Wacker Dr.",
]


def fit(name: str, corpus: str, target: float, **options: Any) -> Row:
    X, y = load(corpus)
    peer, ours = sklearn_crfsuite.CRF(**options), fastcrf.compat.sklearn_crfsuite.CRF(**options)
    peer_time, _ = once(lambda: peer.fit(X, y))
    times = race(*(threads(n, lambda: ours.fit(X, y)) for n in (1, None)), rounds=3)
    losses = [model.training_log_.last_iteration["loss"] for model in (ours, peer)]
    note = f"objective {losses[0] / losses[1] - 1:+.1e}"
    return Row(f"{name} on `{corpus}`", "sklearn-crfsuite", peer_time, *times, target, note)


def addresses() -> Row:
    X = [usaddress.tokens2features(usaddress.tokenize(text)) for text in ADDRESSES * 500]
    taggers = pycrfsuite.Tagger(), fastcrf.compat.pycrfsuite.Tagger()
    for tagger in taggers:
        tagger.open(usaddress.MODEL_PATH)
    theirs, ours = np.array(race(*(lambda t=t: list(map(t.tag, X)) for t in taggers))) / len(X)
    return Row("`Tagger.tag` on one address", "CRFsuite", theirs, ours, ours, 3)


def run() -> Iterator[Row]:
    yield fit("`CRF().fit`", "chunk", 30)
    options = {"algorithm": "lbfgs", "c1": 0.1, "c2": 0.1, "max_iterations": 100}
    yield fit("100 elastic-net L-BFGS iterations", "pos", 10, **options)
    yield addresses()
