"""Files of word vectors, in the text form of word2vec, GloVe and fastText."""

import re

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._formats.lines import BadLine, read_lines
from fastcrf._formats.streams import Source

_HEADER = re.compile(r"\s*([0-9]{1,12})\s+([0-9]{1,9})\s*")
_DECIMAL = re.compile(r"-?[0-9]*\.[0-9]+(e[-+]?[0-9]+)?")


def read_vectors(source: Source, encoding: str) -> dict[str, Floats]:
    """Each line is a word and its numbers. The first may give their counts instead."""
    vectors: dict[str, Floats] = {}
    size = n_rows = n_declared = header_line = 0
    for number, line in read_lines(source, encoding):
        if not line.strip():
            continue
        if not size and (header := _HEADER.fullmatch(line)):
            n_declared, size, header_line = int(header[1]), max(int(header[2]), 1), number
            continue
        fields = line.replace("\t", " ").rstrip(" ").split(" ")
        if not all(fields):  # the line is indented or aligned, or else its word is a space
            fields = list(filter(None, fields))
            fields = [" ", *fields] if len(fields) == size and line[0] == " " else fields
        size = size or max(len(fields) - 1, 1)
        try:
            # A few of GloVe's words have spaces, but a word does not end in one number more.
            if len(fields) > size + 1 and _DECIMAL.fullmatch(fields[-size - 1]):
                raise ValueError
            with np.errstate(over="ignore"):  # the template refuses what is not finite
                vector = np.array(fields[1:][-size:], np.float32).reshape(size)
        except ValueError:
            raise BadLine(source, number, f"it is not a word and {size} number(s)") from None
        vectors.setdefault(" ".join(fields[:-size]), vector)
        n_rows += 1
    if n_rows < n_declared:
        cause = f"it declares {n_declared:,} words, but only {n_rows:,} follow"
        raise BadLine(source, header_line, f"{cause}; if it was cut on purpose, remove this line")
    return vectors
