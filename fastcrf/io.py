"""Read corpus files, a sentence at a time. Each may be gzipped.

A mistake in a file is a ValueError that names the file and the line.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fastcrf._core.limits import FASTA_GZIP_ALLOWANCE, one_of, whole_number
from fastcrf._formats import corpora, crfsuite_data, fasta, tagged
from fastcrf._formats.columns import Table
from fastcrf._formats.conllu import ConlluTable
from fastcrf._formats.header import Roles
from fastcrf._formats.lines import Input, Sentence
from fastcrf._formats.options import Options
from fastcrf._formats.streams import Source

__all__ = [
    "read_columns",
    "read_conllu",
    "read_crfsuite",
    "read_fasta",
    "read_jsonl",
    "read_spans",
    "read_tagged",
]


def _rows(sentences: Iterable[Sentence]) -> Iterator[list[tuple[Any, ...]]]:
    return (sentence.rows for sentence in sentences if sentence.rows)


def read_columns(
    source: Source,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    skip: int = 0,
    sentence_column: int | None = None,
    comments: str | Sequence[str] | None = None,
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
        How many lines to pass over, such as column names in another language. Joined files may
        repeat them.
    sentence_column : int, optional
        A column of sentence ids: a sentence begins where it has a new value, and only there. By
        default it is one of ids or of whole sentences, if the file has a header.
    comments : str or list of str, optional
        What comment lines begin with, or "" if there are none. By default a line that begins with
        # is a comment if it is not shaped like the rows.
    quotes : bool
        Remove a spreadsheet's quotes. With False, a quote is always data.
    header : bool
        Pass over a title, and a row of usual column names such as ``word,tag``, and refuse a row
        that seems to hold other names. With False, every row is a token.

    Yields
    ------
    list of tuples of str
        A sentence, with the columns of each token. Comments and ``-DOCSTART-`` lines are no tokens.
    """
    file = Input(source, Options(encoding, skip, separator, comments, quotes, header))
    if (found := corpora.format_of(file)) not in ("conllu", "tagged", "columns") and not separator:
        remedy = "use read_spans or read_jsonl, or if it does have columns, give separator="
        raise ValueError(f"{file.name} has the format {found}; {remedy}")
    table = Table(file)
    token, label, sentence = table.roles
    if sentence_column is None:
        sentence_column = sentence if table.header else None
    elif whole_number(sentence_column, "sentence_column", 0) >= table.width > 0:
        raise ValueError(f"sentence_column must be below {table.width}, the number of columns")
    yield from _rows(table.sentences(Roles(token, -1 if label is None else label, sentence_column)))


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
    table = ConlluTable(Input(source, Options(encoding, skip, quotes=quotes)))
    yield from _rows(table.sentences(table.roles))


def read_crfsuite(
    source: Source,
    *,
    encoding: str = "utf-8",
    skip: int = 0,
    comments: str | Sequence[str] | None = None,
) -> Iterator[tuple[list[dict[str, float]], list[str], float]]:
    """Read CRFsuite's data format: on each line a label, then ``name`` or ``name:value`` fields.

    Parameters
    ----------
    source, encoding, skip
        As for `read_columns`.
    comments : str or list of str, optional
        What comment lines begin with. The format itself has none.

    Yields
    ------
    items, labels, weight
        A sequence, as `fit` takes it in X, y and `sample_weight`.
    """
    file = Input(source, Options(encoding, skip, comments=comments))
    for own in crfsuite_data.read_sentences(file):
        yield own.items, list(map(crfsuite_data.label_of, own.rows)), own.weight


def read_tagged(
    source: Source,
    *,
    encoding: str = "utf-8",
    skip: int = 0,
    comments: str | Sequence[str] | None = None,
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
    file = Input(source, Options(encoding, skip, comments=comments))
    yield from _rows(tagged.read_sentences(file))


def read_jsonl(
    source: Source, *, encoding: str = "utf-8", key: str | None = None, text_key: str | None = None
) -> Iterator[list[tuple[Any, ...]]]:
    """Read records of tokens with tags, such as ``{"tokens": ["Oslo"], "tags": ["B-LOC"]}``.

    The file is JSON Lines, one JSON array, or Parquet.

    Parameters
    ----------
    source, encoding
        As for `read_columns`.
    key : str, optional
        The key of the tags; by default "ner_tags", "tags" or "labels".
    text_key : str, optional
        The key of the tokens; by default "tokens" or "words".

    Yields
    ------
    list of (token, tag)
        A tag is a string or an integer, as in the file. Parquet from Hugging Face gives names.
    """
    file = Input(source, Options(encoding, key=key, text_key=text_key))
    found = corpora.format_of(file)
    has_records = corpora.FORMATS[found].holds == "records"
    yield from _rows(corpora.read(file, found if has_records else "jsonl", "tokens")[1])


def read_spans(
    path: Source,
    format: str | None = None,
    *,
    encoding: str = "utf-8",
    offsets: str | None = None,
    key: str | None = None,
    text_key: str | None = None,
    record: str | None = None,
    label_attribute: str | Sequence[str] | None = None,
    offset_keys: Sequence[str] | None = None,
) -> Iterator[tuple[str, list[tuple[int, int, Any]]]]:
    """Read texts with spans of characters, as annotation tools export them.

    Parameters
    ----------
    path : path or open file
        For BRAT, a folder or one ``.ann`` file.
    format : {"jsonl", "brat", "xml", "webanno", "parquet", "spacy"}, optional
        By default, the path or the first lines tell. "jsonl" is any JSON.
    encoding : str
    offsets : {"code-points", "utf-16"}, optional
        What the file's offsets count. The two differ after a character such as an emoji. By
        default it is the one under which the spans fit the words, and an error if both do.
    key : str, optional
        Where the spans are: a record's key, spaCy's span group, Label Studio's ``from_name``, or
        WebAnno's layer, feature or ``layer:feature``.
    text_key : str, optional
        The key of a record's text.
    record : str, optional
        The name of the XML elements that are the texts.
    label_attribute : str or list of str, optional
        In XML, the attributes that refine an element's name, so that ``<title level="a">`` has the
        label "title:a". In a record, the key of a span's label, or its position in a list, as "3".
    offset_keys : pair of str, optional
        The keys or positions of a span's start and stop, as in ``("from", "to")``.

    Yields
    ------
    text, spans
        As `SpanTagger.fit` takes them: each span is (start, stop, label), in code points. Spans
        may overlap, if the file's do.
    """
    choices = tuple(name for name, own in corpora.FORMATS.items() if own.holds != "tokens")
    options = Options(
        encoding,
        key=key,
        text_key=text_key,
        offsets=offsets,
        record=record,
        label_attribute=label_attribute,
        offset_keys=offset_keys,
    )
    file = Input(path, options)
    found = corpora.format_of(file) if format is None else one_of(format, "format", choices)
    if found in choices:
        yield from ((own.text, own.spans) for own in corpora.read(file, found, "texts")[1])
    elif any(map(str.strip, file.head)):
        raise ValueError(f"{file.name} looks like none of {', '.join(choices)}; give format=")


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
    yield from fasta.read_records(Input(source, Options(encoding), None, FASTA_GZIP_ALLOWANCE))
