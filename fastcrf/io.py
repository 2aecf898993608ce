"""Read corpus files, a sentence at a time. Each may be gzipped.

A mistake in a file is a ValueError that names the file and the line.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from fastcrf._core.files import name_of
from fastcrf._core.limits import whole_number
from fastcrf._formats import columns, conllu, crfsuite_data, detection, fasta, jsonl, lines, tagged
from fastcrf._formats.streams import Source
from fastcrf._formats.texts import brat, inline_xml, json_spans
from fastcrf._formats.texts.offsets import UNITS

__all__ = [
    "read_columns",
    "read_conllu",
    "read_crfsuite",
    "read_fasta",
    "read_jsonl",
    "read_spans",
    "read_tagged",
]


def _lines(source: Source, encoding: str, skip: int) -> Iterator[lines.Line]:
    return itertools.islice(lines.read_lines(source, encoding), whole_number(skip, "skip", 0), None)


def read_columns(
    source: Source,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    skip: int = 0,
    sentence_column: int | None = None,
    comments: str | None = None,
    quotes: bool = True,
    header: bool = True,
) -> Iterator[list[tuple[str, ...]]]:
    """Read a CoNLL or CRF++ file: a token on each line, and blank lines between sentences.

    Parameters
    ----------
    source : path or open file
    encoding : str
    separator : str, optional
        What parts the columns. By default the first lines tell: tab, space, comma or semicolon.
    skip : int
        How many title lines to pass over. Joined files may repeat them.
    sentence_column : int, optional
        A column of sentence ids: a sentence begins where it has a new value, and only there. By
        default it is the one that a header names so, if any.
    comments : str, optional
        What comment lines begin with, or "" if there are none. By default a line that begins with
        # is a comment if it is not shaped like the rows.
    quotes : bool
        Remove a spreadsheet's quotes. With False, a quote is always data.
    header : bool
        Pass over a row of usual column names, such as ``word,tag``, and refuse a first row that
        seems to hold other names. With False, every row is a token.

    Yields
    ------
    list of tuples of str
        A sentence, with the columns of each token. Comments and ``-DOCSTART-`` lines are no tokens.
    """
    rest = lines.read_lines(source, encoding)
    titles = columns.read_titles(rest, whole_number(skip, "skip", 0))
    dialect = columns.Dialect(separator, comments, quotes, header, titles)
    table = columns.Table(source, columns.read_head(rest), rest, dialect)
    if sentence_column is not None and table.width:
        if whole_number(sentence_column, "sentence_column", 0) >= table.width:
            raise ValueError(f"sentence_column must be below {table.width}, the number of columns")
        table.sentence_column = sentence_column
    yield from (sentence.rows for sentence in table if sentence.rows)


def read_conllu(
    source: Source, *, encoding: str = "utf-8", skip: int = 0, quotes: bool = True
) -> Iterator[list[tuple[str, ...]]]:
    """Read the words of a CoNLL-U file, without comments, ranges and empty nodes.

    Parameters
    ----------
    source, encoding, skip, quotes
        As for `read_columns`.

    Yields
    ------
    list of tuples of str
        A sentence, with the columns of each word: FORM is column 1, UPOS 3 and XPOS 4, unless a
        ``# global.columns`` line declares others.
    """
    rest = _lines(source, encoding, skip)
    table = conllu.ConlluTable(
        source, columns.read_head(rest), rest, columns.Dialect(quotes=quotes)
    )
    yield from (sentence.rows for sentence in table if sentence.rows)


def read_crfsuite(
    source: Source, *, encoding: str = "utf-8", skip: int = 0, comments: str | None = None
) -> Iterator[tuple[list[dict[str, float]], list[str], float]]:
    """Read CRFsuite's data format: on each line a label, then ``name`` or ``name:value`` fields.

    Parameters
    ----------
    source, encoding, skip
        As for `read_columns`.
    comments : str, optional
        What comment lines begin with. The format itself has none.

    Yields
    ------
    items, labels, weight
        A sequence, as `fit` takes it in X, y and `sample_weight`.
    """
    for instance in crfsuite_data.read_instances(source, _lines(source, encoding, skip), comments):
        yield instance.items, instance.labels, instance.weight


def read_tagged(
    source: Source, *, encoding: str = "utf-8", skip: int = 0, comments: str | None = None
) -> Iterator[list[tuple[str, ...]]]:
    """Read a sentence from each line, such as ``The/DT dog/NN``. The last slash parts the two.

    Parameters
    ----------
    source, encoding, skip, comments
        As for `read_columns`.

    Yields
    ------
    list of (word, tag)
    """
    sentences = tagged.read_sentences(source, _lines(source, encoding, skip), comments)
    yield from (sentence.rows for sentence in sentences if sentence.rows)


def read_jsonl(
    source: Source, *, encoding: str = "utf-8", key: str | None = None
) -> Iterator[list[tuple[Any, ...]]]:
    """Read JSON Lines of tokens with tags, such as ``{"tokens": ["Oslo"], "tags": ["B-LOC"]}``.

    Parameters
    ----------
    source, encoding
        As for `read_columns`.
    key : str, optional
        That of the tags; by default "ner_tags", "tags" or "labels". The tokens are under "tokens"
        or "words".

    Yields
    ------
    list of (token, tag)
        A tag is a string or an integer, as in the file.
    """
    sentences = jsonl.read_sentences(source, lines.read_lines(source, encoding), key)
    yield from (sentence.rows for sentence in sentences if sentence.rows)


def read_spans(
    path: Source, format: str | None = None, *, encoding: str = "utf-8", offsets: str | None = None
) -> Iterator[tuple[str, list[tuple[int, int, Any]]]]:
    """Read texts with spans of characters, as annotation tools export them.

    Parameters
    ----------
    path : path or open file
        For BRAT, a folder or one ``.ann`` file.
    format : {"jsonl", "brat", "xml"}, optional
        By default, the path or the first lines tell.
    encoding : str
    offsets : {"code-points", "utf-16"}, optional
        What the file's offsets count. The two differ after a character such as an emoji. By
        default it is the one under which the spans fit the words, and an error if both do.

    Yields
    ------
    text, spans
        As `SpanTagger.fit` takes them: each span is (start, stop, label), in code points.
    """
    if format not in (None, "jsonl", "brat", "xml"):
        raise ValueError(f'format must be "jsonl", "brat" or "xml", not {format!r:.40}')
    if offsets not in (None, *UNITS):
        raise ValueError(f'offsets must be "code-points" or "utf-16", not {offsets!r:.40}')
    if format == "brat" or (format is None and brat.is_brat(path)):
        documents = brat.read_documents(path, encoding, True, offsets)
    else:
        head = columns.read_head(rest := lines.read_lines(path, encoding))
        format = format or detection.markup_of(name_of(path), head)
        if format is None and any(line.strip() for _, line in head):
            raise ValueError(f"{name_of(path)} looks like neither JSON Lines nor XML; give format=")
        if format == "xml":
            documents = inline_xml.read_documents(path, itertools.chain(head, rest), True)
        else:
            documents = json_spans.read_documents(path, itertools.chain(head, rest), True, offsets)
    yield from ((document.text, document.spans) for document in documents)


def read_fasta(source: Source, *, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """Read the records of a FASTA file, in little more memory than each one's letters.

    Parameters
    ----------
    source, encoding
        As for `read_columns`.

    Yields
    ------
    name, sequence : str
        The first word after ``>``, and the letters without white space, in the case that they have.
    """
    yield from fasta.read_records(source, encoding)
