"""Files of word vectors, in the text form of word2vec, GloVe and fastText."""

import re

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._formats.lines import Input
from fastcrf._formats.options import Options
from fastcrf._formats.streams import Source

_HEADER = re.compile(r"\s*([0-9]{1,12})\s+([0-9]{1,9})\s*")
_BINARY = re.compile(rb"[0-9]+ [0-9]+\n[^ \n]+ (.*[\x80-\xff]|(?s:.*)[\0-\x08])")
_DECIMAL = re.compile(r"-?[0-9]*\.[0-9]+(e[-+]?[0-9]+)?")


def read_vectors(source: Source, encoding: str) -> dict[str, Floats]:
    """Each line is a word and its numbers. The first may give their counts instead."""
    file, vectors = Input(source, Options(encoding)), dict[str, Floats]()
    if _BINARY.match(file.binary(peeks=True).read(1 << 12)):
        remedy = "save it as text, as gensim's save_word2vec_format does with binary=False"
        raise ValueError(f"{file.name} is in word2vec's binary format; {remedy}")
    size = n_rows = n_declared = header_line = 0
    for number, line in file.lines():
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
            raise file.error(number, f"it is not a word and {size} number(s)") from None
        vectors.setdefault(" ".join(fields[:-size]), vector)
        n_rows += 1
    if n_rows < n_declared:
        cause = f"it declares {n_declared:,} words, but only {n_rows:,} follow"
        raise file.error(header_line, f"{cause}; if it was cut on purpose, remove this line")
    return vectors
