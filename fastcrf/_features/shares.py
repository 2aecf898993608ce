"""Expand a template over a training set that is all in memory, on every thread.

Each thread takes a share of consecutive sequences, and numbers its attributes in a vocabulary of
its own. Merging those in order gives the numbers that one thread would have given.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.threads import Team, split
from fastcrf._core.types import Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import read_pieces
from fastcrf._features.names import Vocabulary, renumber
from fastcrf._features.schema import Schema

SHARE_POSITIONS = 1 << 11  # fewer are not worth a thread
MAX_SHARES = 8  # the merge is serial, and grows with their number


class _Share(NamedTuple):
    vocabulary: Vocabulary
    pieces: list[Corpus]


def encode_in_shares(X: list[Any], schema: Schema, team: Team) -> Corpus | None:
    """Encode X, and give its attributes to the new `schema`.

    The result is None if the sequences are few, unusual or faulty, or need the GIL throughout, as
    items and regular expressions do. They are then untouched, and `read_pieces` can read them.
    """
    if schema.template is None or schema.template.has_regex or set(map(type, X)) - {list, str}:
        return None
    offsets = offsets_of(list(map(len, X)))
    if offsets[-1] < SHARE_POSITIONS:
        return None
    ranges = split(offsets, min(team.size, MAX_SHARES, offsets[-1] // SHARE_POSITIONS))
    results = team.map(lambda bounds: _encode(X[slice(*bounds)], schema, team), ranges)
    shares = [share for share in results if share is not None]
    if len(shares) < len(ranges):
        return None
    schema.vocabulary, corpus = _merge(shares, team)
    return corpus


def _encode(sequences: list[Any], schema: Schema, team: Team) -> _Share | None:
    share = _Share(Vocabulary(), [])
    own = replace(schema, vocabulary=share.vocabulary)
    try:
        for piece in read_pieces(enumerate(sequences), own, learns=True):
            if team.stopping:
                return None
            share.pieces.append(piece.encode())
    except (ValueError, MemoryError):  # an earlier share or label may hold the first mistake
        return None
    return share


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
