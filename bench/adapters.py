"""The CRFsuite stand-ins and the PyTorch layer, against the packages that they replace."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pycrfsuite
import sklearn_crfsuite
import torch
import torchcrf
import usaddress

import fastcrf.compat.pycrfsuite
import fastcrf.compat.sklearn_crfsuite
import fastcrf.torch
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


def layers(k: int) -> Iterator[Row]:
    """Each timing is of 20 calls. The peer gets whichever number of threads suits it."""
    torch.manual_seed(0)
    emissions, tags = torch.randn(32, 128, k, requires_grad=True), torch.randint(k, (32, 128))
    mask, every = torch.ones(32, 128, dtype=torch.bool), torch.get_num_threads()
    peer, ours = torchcrf.CRF(k, batch_first=True), fastcrf.torch.CRF(k, batch_first=True)
    for name, work in {
        "loss and backward": lambda layer: layer(emissions, tags, mask).backward(),
        "`decode`": torch.no_grad()(lambda layer: layer.decode(emissions, mask)),
    }.items():
        calls = [
            lambda n=n, layer=layer, work=work: (
                torch.set_num_threads(n),
                [work(layer) for _ in range(20)],
            )
            for layer in (peer, ours)
            for n in (1, every)
        ]
        times = np.array(race(*calls, rounds=5)) / 20
        yield Row(f"{name}, 32 × 128 × {k}", "pytorch-crf", min(times[:2]), *times[2:], 20)


def run() -> Iterator[Row]:
    yield fit("`CRF().fit`", "chunk", 30)
    options = {"algorithm": "lbfgs", "c1": 0.1, "c2": 0.1, "max_iterations": 100}
    yield fit("100 elastic-net L-BFGS iterations", "pos", 10, **options)
    yield addresses()
    for k in 9, 45:
        yield from layers(k)
