"""Train a BiLSTM with a CRF layer on top. It needs the extra `torch`.

    python examples/neural.py [CoNLL file, with the word first and a BIO tag last]

Without a path it makes up sentences.
"""

import random
import sys

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

import fastcrf
from fastcrf.torch import CRF

BATCH, EPOCHS, WIDTH = 32, 5, 64


def made_up(rng):
    first, *rest = rng.choice(["Oslo", "Lima", "New York", "La Paz", "Park City"]).split()
    place = [(first, "B-PLACE"), *((word, "I-PLACE") for word in rest)]
    before, after = rng.choice([("we fly to", "today"), ("New trains leave", ""), ("", "is far")])
    return [(word, "O") for word in before.split()] + place + [(w, "O") for w in after.split()]


def padded(lists):
    return pad_sequence(list(map(torch.tensor, lists)))


class Tagger(torch.nn.Module):
    def __init__(self, words, tags):
        super().__init__()
        self.numbers, self.tags = {word: i for i, word in enumerate(words, 1)}, tags
        self.embedding = torch.nn.Embedding(len(words) + 1, WIDTH)  # 0 is any unknown word
        self.lstm = torch.nn.LSTM(WIDTH, WIDTH, bidirectional=True)
        self.linear = torch.nn.Linear(2 * WIDTH, len(tags))
        self.crf = CRF(len(tags), constraints="BIO", labels=tags)

    def emissions(self, sentences):
        lengths = torch.tensor(list(map(len, sentences)))
        words = padded([[self.numbers.get(row[0], 0) for row in rows] for rows in sentences])
        if self.training:  # so that it learns what to do with an unknown word
            words = words * (torch.rand(words.shape) > 0.1)
        packed = pack_padded_sequence(self.embedding(words), lengths, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0])
        return self.linear(states), torch.arange(len(words))[:, None] < lengths

    def loss(self, sentences):
        emissions, mask = self.emissions(sentences)
        gold = padded([[self.tags.index(row[-1]) for row in rows] for rows in sentences])
        return -self.crf(emissions, gold, mask, reduction="token_mean")

    @torch.no_grad()
    def predict(self, sentences):
        paths = self.crf.decode(*self.emissions(sentences))
        return [[self.tags[tag] for tag in path] for path in paths]


def main(path=None):
    rng = random.Random(0)
    torch.manual_seed(0)
    sentences = list(fastcrf.io.read_columns(path)) if path else [made_up(rng) for _ in range(300)]
    test, train = sentences[: len(sentences) // 10], sentences[len(sentences) // 10 :]
    words = sorted({row[0] for rows in train for row in rows})
    tagger = Tagger(words, sorted({row[-1] for rows in train for row in rows}))
    optimizer = torch.optim.Adam(tagger.parameters(), lr=0.01)
    gold = [[row[-1] for row in rows] for rows in test]

    for epoch in range(1, EPOCHS + 1):
        rng.shuffle(train)
        tagger.train()
        for first in range(0, len(train), BATCH):
            optimizer.zero_grad()
            tagger.loss(train[first : first + BATCH]).backward()
            optimizer.step()
        f1 = fastcrf.metrics.span_f1(gold, tagger.eval().predict(test))
        print(f"Epoch {epoch}: held-out F1 {f1:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
