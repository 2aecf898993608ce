"""Read corpus files, a sentence at a time. Each may be gzipped.

A mistake in a file is a ValueError that names the file and the line.
"""

import itertools
from collections.abc import Iterator

from fastcrf._core.limits import whole_number
from fastcrf._formats import columns, crfsuite_data, lines

__all__ = ["read_columns", "read_conllu", "read_crfsuite"]


def _lines(source: lines.Source, encoding: str, skip: int) -> columns.Lines:
    return itertools.islice(lines.read_lines(source, encoding), whole_number(skip, "skip", 0), None)


def read_columns(
    source: lines.Source,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    skip: int = 0,
    sentence_column: int | None = None,
) -> Iterator[list[tuple[str, ...]]]:
    """Read a CoNLL or CRF++ file: a token on each line, and blank lines between sentences.

    Parameters
    ----------
    source : path or open file
    encoding : str
    separator : str, optional
        What parts the columns. By default the first lines tell: tab, space, comma or semicolon.
    skip : int
        How many title lines to pass over.
    sentence_column : int, optional
        A column of sentence ids: a sentence also begins where it has a new value.

    Yields
    ------
    list of tuples of str
        A sentence, with the columns of each token. ``-DOCSTART-`` lines are no tokens.
    """
    table = columns.Table(source, _lines(source, encoding, skip), separator, conllu=False)
    if sentence_column is not None and table.width:
        if whole_number(sentence_column, "sentence_column", 0) >= table.width:
            raise ValueError(f"sentence_column must be below {table.width}, the number of columns")
        table.sentence_column = sentence_column
    yield from (sentence.rows for sentence in table if sentence.rows)


def read_conllu(
    source: lines.Source, *, encoding: str = "utf-8", skip: int = 0
) -> Iterator[list[tuple[str, ...]]]:
    """Read the words of a CoNLL-U file, without comments, ranges and empty nodes.

    Parameters
    ----------
    source, encoding, skip
        As for `read_columns`.

    Yields
    ------
    list of tuples of str
        A sentence, with the ten columns of each word: FORM is column 1, UPOS 3 and XPOS 4.
    """
    table = columns.Table(source, _lines(source, encoding, skip), None, conllu=True)
    yield from (sentence.rows for sentence in table if sentence.rows)


def read_crfsuite(
    source: lines.Source, *, encoding: str = "utf-8", skip: int = 0
) -> Iterator[tuple[list[dict[str, float]], list[str], float]]:
    """Read CRFsuite's data format: on each line a label, then ``name`` or ``name:value`` fields.

    Parameters
    ----------
    source, encoding, skip
        As for `read_columns`.

    Yields
    ------
    items, labels, weight
        A sequence, as `fit` takes it in X, y and `sample_weight`.
    """
    for instance in crfsuite_data.read_instances(source, _lines(source, encoding, skip)):
        yield instance.items, instance.labels, instance.weight
