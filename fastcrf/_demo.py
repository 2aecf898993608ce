"""Word segmentation on the prose of Python's own help pages."""

import itertools
import re
import time

from fastcrf._crf import CRF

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


def labels(sentence: str) -> list[int]:
    """Each character's place in its word, counted up to 3."""
    return [min(place, 3) for word in sentence.split() for place in range(len(word))]


def words(places: list[int]) -> set[tuple[int, int]]:
    starts = [j for j, place in enumerate(places) if place == 0 or j == 0]
    return set(itertools.pairwise([*starts, len(places)]))


def run() -> None:
    prose = sentences()
    held_out, training = prose[::10], [s for i, s in enumerate(prose) if i % 10]
    X, y = [features(s.replace(" ", "")) for s in training], [labels(s) for s in training]
    print(f"Learning where spaces go from {len(X):,} sentences ({sum(map(len, X)):,} characters).")
    started = time.perf_counter()
    crf = CRF(c2=0.1).fit(X, y)
    print(f"Training time:    {time.perf_counter() - started:.2f} s")

    texts = [sentence.replace(" ", "") for sentence in held_out]
    found = [words(places) for places in crf.predict(map(features, texts))]
    gold = [words(labels(sentence)) for sentence in held_out]
    correct = sum(len(a & b) for a, b in zip(found, gold, strict=True))
    print(f"Held-out word F1: {200 * correct / sum(map(len, found + gold)):.1f}")
    print(f"Given:            {texts[0]}")
    print(f"Restored:         {' '.join(texts[0][a:b] for a, b in sorted(found[0]))}")
