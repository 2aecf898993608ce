"""Sequences of items, read by python-crfsuite's rules."""

import itertools
from collections.abc import Iterable
from typing import Any

from fastcrf._core.arrays import copy_if_iterator
from fastcrf._core.errors import BadPlace
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import encode_items
from fastcrf._features.items import Items
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import to_bytes, to_text


class BadInput(TypeError, ValueError):
    """Bad input, for which python-crfsuite raises TypeError and the rest of fastcrf ValueError."""


class ItemSequence:
    """A sequence of items, converted once to attributes and values.

    Parameters
    ----------
    pyseq : iterable
        Dicts, or lists of strings.
    """

    def __init__(self, pyseq: Iterable[Any]) -> None:
        vocabulary = Vocabulary()
        corpus = encode(pyseq, vocabulary, learns=True)
        names = vocabulary.names.to_strings()
        values = itertools.repeat(1.0) if corpus.values is None else corpus.values.tolist()
        entries = zip(corpus.attributes.tolist(), values, strict=False)
        self._items: list[dict[str, float]] = []
        for first, stop in itertools.pairwise(corpus.starts.tolist()):
            item: dict[str, float] = {}
            for attribute, value in itertools.islice(entries, stop - first):
                item[names[attribute]] = item.get(names[attribute], 0.0) + value
            self._items.append(item)

    def items(self) -> list[dict[str, float]]:
        """List the items.

        Returns
        -------
        list of dicts
            From each attribute's name to its value; repeats are added up.
        """
        return list(map(dict, self._items))

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"


def as_list(xseq: Any) -> list[Any]:
    return xseq._items if isinstance(xseq, ItemSequence) else list(copy_if_iterator(xseq))


def encode(xseq: Any, vocabulary: Vocabulary, learns: bool) -> Corpus:
    """Encode one sequence. Training keeps an attribute of value 0, which still earns a weight."""
    try:
        items = Items(None, True, learns)
        sequence = xseq if type(xseq) is list else as_list(xseq)
        return encode_items(items, sequence, vocabulary, learns)
    except BadPlace as error:
        raise BadInput("item {1}: {2}".format(*error.args)) from None


def as_labels(yseq: Iterable[Any]) -> list[str]:
    labels = list(copy_if_iterator(yseq))
    if set(map(type, labels)) <= {str} and "\0" not in "".join(labels):
        return labels
    if odd := [label for label in labels if not isinstance(label, str | bytes)]:
        raise BadInput(f"labels must be str or bytes, not {odd[0]!r:.40}")
    return [to_text(to_bytes(label).partition(b"\0")[0]) for label in labels]
