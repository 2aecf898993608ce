"""Encode a training set that is all in memory, on every thread.

Each thread takes a share of consecutive sequences, and numbers its attributes in a vocabulary of
its own. Merging those in order gives the numbers that one thread would have given.
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.threads import Team, split
from fastcrf._core.types import Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import read_pieces
from fastcrf._features.names import Vocabulary, renumber
from fastcrf._features.plain import PlainItems, read_together
from fastcrf._features.schema import Schema

SHARE_POSITIONS = 1 << 11  # fewer are not worth a thread
MAX_SHARES = 8  # the merge is serial, and grows with their number


class _Share:
    def __init__(self, sequences: tuple[Any, ...], offsets: Ints) -> None:
        self.sequences, self.offsets = sequences, offsets
        self.vocabulary = Vocabulary()
        self.pieces: list[Corpus] = []


def encode_in_shares(X: list[Any], schema: Schema, team: Team) -> Corpus | None:
    """Encode X as a corpus, whose attributes the new `schema` gains.

    It returns None if the sequences are few, unusual or faulty, and leaves them to `read_pieces`.
    """
    if not set(map(type, X)) <= {list, str} or (schema.template and schema.template.has_regex):
        return None
    offsets = offsets_of(list(map(len, X)))
    if offsets[-1] < SHARE_POSITIONS:
        return None
    shares = _share_out(X, offsets, team)
    if schema.template is None:
        if not _encode_plain(shares, team, holds_labels=False):
            return None
    elif not all(team.map(lambda share: _encode_tokens(share, schema, team), shares)):
        return None
    schema.vocabulary, corpus = _merge(shares, team)
    return corpus if schema.template else replace(corpus, offsets=offsets)


def number_strings(y: list[Any], offsets: Ints, team: Team) -> tuple[list[str], Ints] | None:
    """Find the distinct labels and each position's index among them, if y is lists of strings."""
    shares = _share_out(y, offsets, team)
    if not _encode_plain(shares, team, holds_labels=True):
        return None
    vocabulary, corpus = _merge(shares, team)
    return vocabulary.names.to_strings(), corpus.attributes


def _share_out(sequences: list[Any], offsets: Ints, team: Team) -> list[_Share]:
    ranges = split(offsets, min(team.size, MAX_SHARES, offsets[-1] // SHARE_POSITIONS))
    return [_Share(tuple(sequences[low:high]), offsets[low : high + 1]) for low, high in ranges]


def _merge(shares: list[_Share], team: Team) -> tuple[Vocabulary, Corpus]:
    vocabulary = shares[0].vocabulary
    pieces = [piece for share in shares for piece in share.pieces]
    new_numbers: list[Ints | None] = [None] * len(shares[0].pieces)
    for share in shares[1:]:
        new_numbers += [vocabulary.number(share.vocabulary.names, adds=True)] * len(share.pieces)
    bounds = offsets_of([len(piece.attributes) for piece in pieces])
    attributes = np.empty(bounds[-1], np.int32)

    def copy(span: tuple[int, int]) -> None:
        for i in range(*span):
            out = attributes[bounds[i] : bounds[i + 1]]
            if (new := new_numbers[i]) is None:
                out[:] = pieces[i].attributes
            else:
                renumber(pieces[i].attributes, new, out)

    team.map(copy, split(bounds, len(shares)))
    return vocabulary, Corpus.join(pieces, attributes)


def _encode_tokens(share: _Share, schema: Schema, team: Team) -> bool:
    own = replace(schema, vocabulary=share.vocabulary)
    try:
        for piece in read_pieces(enumerate(share.sequences), own, learns=True):
            if team.stopping:
                return False
            share.pieces.append(piece.encode())
    except (ValueError, MemoryError):  # an earlier share or label may hold the first mistake
        return False
    return True


def _encode_plain(shares: list[_Share], team: Team, *, holds_labels: bool) -> bool:
    """Fill each share's pieces, or return False. They may end mid-sequence, so have no offsets."""

    def number(job: tuple[_Share, PlainItems]) -> None:
        share, items = job
        attributes = share.vocabulary.number(items.names, adds=True)
        piece = Corpus(np.zeros(1, np.int64), items.starts(), attributes, items.values(), None)
        share.pieces.append(piece)

    if not getattr(sys, "_is_gil_enabled", lambda: True)():  # which `read_together` relies on
        return False
    jobs = [(share, PlainItems(share.sequences, share.offsets, holds_labels)) for share in shares]
    while jobs := [(share, items) for share, items in jobs if not items.is_finished]:
        if not read_together([items for _, items in jobs]):
            return False
        team.map(number, jobs)
    return True
