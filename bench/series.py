"""The series on which whole HMM fits are timed, and simulated ones on which a start may fail."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.corpora import CONLL, read_sentences
from fastcrf import HMM, CategoricalHMM, GaussianHMM, PoissonHMM

Case = tuple[HMM, np.ndarray]  # a model at the start, and the observations
STEPS = 30_000


def _path(name: str) -> Path:
    return Path(os.environ["FASTCRF_DATA"], name)


def _chain(k: int) -> dict[str, object]:
    """With no prior on the start, as the peer has none."""
    table = 0.7 * np.eye(k) + 0.3 / k
    return {"startprob": np.full(k, 1 / k), "transmat": table, "startprob_prior": 1}


def _symbols(text: str, k: int) -> Case:
    codes = np.unique(list(text), return_inverse=True)[1]
    counts = np.bincount(codes)
    table = counts * np.random.default_rng(0).uniform(0.5, 1.5, (k, len(counts)))
    table /= table.sum(axis=1, keepdims=True)
    return CategoricalHMM.from_params(emissionprob=table, **_chain(k)), codes[:, None]


def _gaussian(name: str) -> Case:
    X = np.loadtxt(_path(name), delimiter=",", skiprows=1)[:, 1:].copy()
    means, covars = np.quantile(X, [1 / 6, 1 / 2, 5 / 6], axis=0), np.tile(X.var(axis=0), (3, 1))
    return GaussianHMM.from_params(means=means, covars=covars, **_chain(3)), X


def english() -> str:
    words = " ".join(row[0] for rows in read_sentences(CONLL[0]) for row in rows)
    return re.sub("[^a-z]+", " ", words.lower())[:50_000]


def phage() -> Case:
    return _symbols("".join(_path("dna/lambda_virus.fa").read_text().splitlines()[1:]), 2)


def quakes() -> Case:
    X = np.loadtxt(_path("series/earthquakes.txt"), int)[:, None]
    return PoissonHMM.from_params(lambdas=[10, 20, 30], **_chain(3)), X


WHOLE_FITS: dict[str, Callable[[], Case]] = {
    "lambda": phage,
    "letters": lambda: _symbols(english(), 4),
    "sp500": lambda: _gaussian("series/SP500.csv"),
    "geyser": lambda: _gaussian("series/geyser.csv"),
    "quakes": quakes,
}


def vowels(rng: np.random.Generator) -> Case:
    """Its start parts vowels and spaces from consonants."""
    text = english()
    symbols, counts = np.unique(list(text), return_counts=True)
    is_vowel = np.isin(symbols, list("aeiou "))
    table = counts * (0.05 + np.array([is_vowel, ~is_vowel]))
    table /= table.sum(axis=1, keepdims=True)
    chain = {"startprob": [0.5, 0.5], "transmat": [[0.3, 0.7], [0.7, 0.3]]}
    truth = CategoricalHMM.from_params(emissionprob=table, symbols=symbols.tolist(), **chain)
    return truth, np.array(list(text))


def simulated(kind: type[HMM], table: np.ndarray, rng: np.random.Generator, **more: object) -> Case:
    truth = kind.from_params(startprob=np.full(len(table), 1 / len(table)), transmat=table, **more)
    return truth, truth.sample(STEPS, rng)[0]


def codons(rng: np.random.Generator) -> Case:
    emissions = rng.dirichlet(np.full(4, 5), 3)
    return simulated(CategoricalHMM, np.roll(np.eye(3), 1, axis=1), rng, emissionprob=emissions)


def cycle(rng: np.random.Generator) -> Case:
    table = 0.9 * np.roll(np.eye(10), 1, axis=1) + 0.01
    return simulated(CategoricalHMM, table, rng, emissionprob=rng.dirichlet(np.full(15, 0.3), 10))


def rare(rng: np.random.Generator) -> Case:
    enter = 0.05 * 0.01 / 0.99  # so that the third state holds 1% of the time
    table = [[0.95, 0.05 - enter, enter], [0.05 - enter, 0.95, enter], [0.025, 0.025, 0.95]]
    return simulated(GaussianHMM, np.array(table), rng, means=[0, 3, 8], covars=np.ones(3))


def grid(rng: np.random.Generator) -> Case:
    means = 6.0 * np.indices((5, 5)).reshape(2, -1).T
    table = 0.8 * np.eye(25) + 0.2 / 25
    return simulated(GaussianHMM, table, rng, means=means, covars=np.ones((25, 2)))


HARD_STARTS = {"letters": vowels, "codons": codons, "cycle": cycle, "rare": rare, "grid": grid}
