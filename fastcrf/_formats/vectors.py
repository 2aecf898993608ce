"""Files of word vectors, in the text form of word2vec, GloVe and fastText."""

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._formats.lines import BadLine, read_lines
from fastcrf._formats.streams import Source


def read_vectors(source: Source, encoding: str) -> dict[str, Floats]:
    """Each line is a word and its numbers. The first may give their counts instead."""
    vectors: dict[str, Floats] = {}
    size = 0
    for number, line in read_lines(source, encoding):
        fields = line.replace("\t", " ").rstrip(" ").split(" ")
        if not line.strip() or (number == 1 and len(fields) == 2 and "".join(fields).isdecimal()):
            continue
        size = size or max(len(fields) - 1, 1)
        try:
            with np.errstate(over="ignore"):  # the template refuses what is not finite
                vector = np.array(fields[1:][-size:], np.float32).reshape(size)
        except ValueError:
            raise BadLine(source, number, f"it is not a word and {size} number(s)") from None
        vectors.setdefault(" ".join(fields[:-size]), vector)  # a few of GloVe's words have spaces
    return vectors
