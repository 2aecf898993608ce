"""Parse addresses into fields, with a word list and regular expressions, and flag doubtful ones.

    python examples/addresses.py [labelled addresses: inline XML, JSON Lines or a BRAT folder]

Without a path it makes up addresses.
"""

import random
import sys

import fastcrf

STREETS = ["Elm", "Oak", "High", "Mill", "Station", "Old Harbor", "North Lake", "5th", "Park"]
KINDS = ["Street", "St", "Road", "Rd", "Avenue", "Ave", "Lane", "Drive", "Way", "Boulevard"]
TOWNS = ["Boise", "Salem", "Des Moines", "Santa Fe", "Tulsa", "Park City", "Reno", "Dayton"]
TEMPLATE = r"""
U00:%x[0,0]
U01:%x[-1,0]
U02:%x[1,0]
U03:%test[0,0,"^\d+$"]/%test[0,0,"^\d{5}$"]
U04:%test[1,0,"^\d{5}$"]
U05:%lexicon[0,0,kinds]
U06:%lexicon[1,0,kinds]
U07:%lexicon[-1,0,kinds]
B
"""


def made_up(rng):
    fields = [
        ("number", str(rng.randrange(1, 3000)), " "),
        ("street", rng.choice(STREETS), " "),
        ("kind", rng.choice(KINDS[:-2]), rng.choice([", ", " "])),
        ("town", rng.choice(TOWNS), " "),
        ("postcode", str(rng.randrange(10_000, 99_999)), ""),
    ]
    text, spans = "", []
    for label, words, gap in fields[rng.random() < 0.2 : rng.choice([3, 4, 5, 5])]:
        spans.append((len(text), len(text) + len(words), label))
        text += words + gap
    return text, spans


def main(path=None):
    rng = random.Random(0)
    pairs = list(fastcrf.io.read_spans(path)) if path else [made_up(rng) for _ in range(500)]
    rng.shuffle(pairs)
    texts, spans = zip(*pairs, strict=True)
    cut = len(texts) // 5

    template = fastcrf.Template(TEMPLATE, lexicons={"kinds": KINDS})
    parser = fastcrf.SpanTagger(fastcrf.CRF(template=template, c2=0.1))
    parser.fit(texts[cut:], spans[cut:])
    print(f"Held-out F1: {parser.score(texts[:cut], spans[:cut]):.2f}")
    parser.save("addresses.fastcrf")  # the word list goes with it

    new = ["12 Cedar Way, Fargo 58102", "Park 7"]
    for text, found in zip(new, parser.predict(new), strict=True):
        fields = {span.label: text[span.start : span.stop] for span in found}
        is_sure = found and min(span.probability for span in found) > 0.8
        print(fields, "" if is_sure else "(check this one)")


if __name__ == "__main__":
    main(*sys.argv[1:])
