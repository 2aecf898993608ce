"""Find places and dates in raw text, with a tagger that tunes itself.

    python examples/entities.py [texts with spans: JSON Lines, a BRAT folder or inline XML]

Without a path it makes up sentences about travel.
"""

import random
import sys

import fastcrf

FILLERS = {
    "PLACE": [
        *("Oslo", "Lima", "Quito", "Accra", "Hanoi", "Riga", "Dakar", "Perth", "Kyoto", "Porto"),
        *("New York", "Cape Town", "São Paulo", "La Paz", "Addis Ababa", "Kuala Lumpur"),
    ],
    "DATE": ["Monday", "Friday", *(f"{d} {m}" for d in (3, 14, 28) for m in ("May", "July"))],
}
PATTERNS = [
    "We fly to |PLACE| on |DATE|.",
    "By |DATE|, the train from |PLACE| was full.",
    "|PLACE| is far from |PLACE|, so leave early.",
    "It rained in |PLACE| until |DATE|.",
    "Nothing leaves on time.",
]


def made_up(rng):
    text, spans = "", []
    for part in rng.choice(PATTERNS).split("|"):
        words = rng.choice(FILLERS.get(part, [part]))
        if part in FILLERS:
            spans.append((len(text), len(text) + len(words), part))
        text += words
    return text, spans


def main(path=None):
    rng = random.Random(0)
    pairs = list(fastcrf.io.read_spans(path)) if path else [made_up(rng) for _ in range(400)]
    rng.shuffle(pairs)
    tenth = len(pairs) // 10
    parts = pairs[2 * tenth :], pairs[:tenth], pairs[tenth : 2 * tenth]
    train, dev, test = (tuple(zip(*part, strict=True)) for part in parts)

    # The dev set chooses the penalties, and how probable a span must be.
    ner = fastcrf.SpanTagger().fit(*train, validation=dev)
    print(f"Test F1: {ner.score(*test):.2f}, with threshold={ner.threshold_}")
    ner.save("entities.fastcrf")

    text = test[0][0] if path else "We fly to San Juan on 9 June."
    print(text)
    for span in ner.predict([text])[0]:
        print(f"  {span.label}: {text[span.start : span.stop]} ({span.probability:.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
