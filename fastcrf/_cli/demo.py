"""Word segmentation on the prose of Python's own help pages."""

import itertools
import re
import time
from collections.abc import Callable
from typing import Any

from fastcrf._hmm.presets import CategoricalHMM
from fastcrf._linear.crf import CRF, MEMM
from fastcrf._linear.maxent import MaxEnt

_SENTENCE = re.compile(r"(?<=\. )[A-Z][a-z]*(?:,? [a-z]+){7,40}\.")
_REACH = 4  # characters to either side of a gap
_WINDOWS = [(a, b) for a, b in itertools.combinations(range(2 * _REACH + 1), 2) if b - a <= 5]


def sentences() -> list[str]:
    """Distinct sentences of plain words; the pages repeat each other."""
    from pydoc_data.topics import topics

    text = " ".join(" ".join(topics.values()).split())
    return list(dict.fromkeys(_SENTENCE.findall(re.sub(r'["*“”]', "", text))))


def features(text: str) -> list[list[str]]:
    """For each character, the short strings around it."""
    padded = f"{'^' * _REACH}{text.lower()}{'$' * _REACH}"
    return [[f"{a}{padded[j + a : j + b]}" for a, b in _WINDOWS] for j in range(len(text))]


def symbols(text: str) -> list[str]:
    """Each character with its two neighbours: an HMM emits one thing at each position."""
    padded = f"^{text.lower()}$"
    return [padded[j : j + 3] for j in range(len(text))]


def labels(sentence: str) -> list[int]:
    """Each character's place in its word, counted up to 3."""
    return [min(place, 3) for word in sentence.split() for place in range(len(word))]


def words(places: list[int]) -> set[tuple[int, int]]:
    starts = [j for j, place in enumerate(places) if place == 0 or j == 0]
    return set(itertools.pairwise([*starts, len(places)]))


def fit_and_tag(
    model: Any, X: list[Any], y: list[Any], tests: list[Any]
) -> tuple[float, list[Any]]:
    """The seconds that the fit took, and the labels of the tests."""
    alone, started = isinstance(model, MaxEnt), time.perf_counter()  # it takes positions singly
    model.fit(*(itertools.chain.from_iterable(part) if alone else part for part in (X, y)))
    seconds = time.perf_counter() - started
    return seconds, [model.predict(x).tolist() for x in tests] if alone else model.predict(tests)


def run() -> None:
    prose = sentences()
    held_out, training = prose[::10], [s for i, s in enumerate(prose) if i % 10]
    texts, tests = ([s.replace(" ", "") for s in part] for part in (training, held_out))
    y, gold = list(map(labels, training)), [words(labels(sentence)) for sentence in held_out]
    print(f"Learning where spaces go from {len(y):,} sentences ({sum(map(len, y)):,} characters).")
    print("\nModel   Training time  Held-out word F1")
    models: list[tuple[Any, Callable[[str], list[Any]]]] = [
        (CategoricalHMM(), symbols),
        (MaxEnt(c2=0.1), features),
        (MEMM(c2=0.1), features),
        (CRF(c2=0.1), features),
    ]
    for model, encode in models:
        seconds, guesses = fit_and_tag(model, list(map(encode, texts)), y, list(map(encode, tests)))
        name, found = type(model).__name__.removeprefix("Categorical"), list(map(words, guesses))
        correct = sum(len(a & b) for a, b in zip(found, gold, strict=True))
        print(f"{name:6}  {seconds:11.2f} s  {200 * correct / sum(map(len, found + gold)):16.1f}")
    print(f"\nGiven:    {tests[0]}")
    print(f"Restored: {' '.join(tests[0][a:b] for a, b in sorted(found[0]))}")
