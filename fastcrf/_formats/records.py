"""Files of records with named fields: JSON, JSON Lines, Parquet and spaCy's DocBin."""

import contextlib
import importlib
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from fastcrf._core.limits import GZIP_ALLOWANCE, MAX_DOCUMENT, MAX_EXPANSION
from fastcrf._formats.lines import Input, Sentence
from fastcrf._formats.streams import require_modest

Fields = dict[str, Any]
Records = Iterator[tuple[int, Fields]]

TEXT_KEYS = ("text", "data", "sentence", "content")
TOKEN_KEYS = ("tokens", "words")
TAG_KEYS = ("ner_tags", "tags", "labels")

_JSON = re.compile(r'[\s\[]*+\{\s*"[^"]*"\s*:|\s*\[[\s\[]*+"(?:[^"\\\n]|\\.)*+",')


def first_of(fields: Fields, keys: tuple[str, ...]) -> str | None:
    return next(filter(fields.__contains__, keys), None)


def lacks(fields: Fields, keys: tuple[str, ...], flag: str) -> str:
    found = f"it has no key {' or '.join(map(repr, keys))}, only {list(fields)!r:.100}"
    return f"{found}; name one with {flag}" if flag else found


def is_json(file: Input) -> bool:
    head = "\n".join(line[:10_000] for line in file.head)
    is_named = file.suffix in (".json", ".jsonl") and re.search(r"(?m)^ *[{\[]", head) is not None
    return is_named or _JSON.match(head) is not None


def _values(file: Input) -> Iterator[tuple[int, Any]]:
    """Parse a value on each line, or else, if the first line has no whole value, one in all."""
    lines, is_first = file.lines(), True
    for number, text in lines:
        if not text.strip():
            continue
        try:
            try:
                value = json.loads(text)
            except json.JSONDecodeError:
                if not is_first:
                    raise
                whole = io.StringIO()
                for _, line in itertools.chain([(number, text)], lines):
                    if whole.write(f"{line}\n") and whole.tell() > MAX_DOCUMENT:
                        raise ValueError(f"it is over {MAX_DOCUMENT:,} characters") from None
                value = json.loads(whole.getvalue().rstrip())
        except json.JSONDecodeError as error:
            cause = f"it is not JSON: {error.msg.removesuffix(' at')} at character {error.colno}"
            raise file.error(number + error.lineno - 1, cause) from None
        except (ValueError, RecursionError) as error:
            cause = "it nests too deep" if isinstance(error, RecursionError) else str(error)
            raise file.error(number, cause) from None
        yield number, value
        is_first = False


def _fields(value: Any) -> Any:
    """Turn spaCy's pair, ["To Oslo", {"entities": [[3, 7, "LOC"]]}], into one object."""
    is_pair = isinstance(value, list) and list(map(type, value)) == [str, dict]
    return {**value[1], "text": value[0]} if is_pair else value


def _array(value: Any, keys: tuple[str, ...]) -> list[Any] | None:
    """Find the records in an array, or in an object that has no text and wraps one such array."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if any(isinstance(value.get(key), str) or key in TOKEN_KEYS for key in value.keys() & keys):
        return None
    firsts = {key: _fields(own[0]) for key, own in value.items() if own and isinstance(own, list)}
    found = [key for key, own in firsts.items() if isinstance(own, dict) and first_of(own, keys)]
    return value[found[0]] if len(found) == 1 else None


def read_json(file: Input) -> Records:
    keys, count = (*TEXT_KEYS, *TOKEN_KEYS, file.options.text_key or ""), itertools.count(1)
    for number, value in _values(file):
        array = _array(value := _fields(value), keys)
        file.unit = file.unit if array is None else "record"
        for record in [value] if array is None else map(_fields, array):
            position = next(count)
            place = number if file.unit == "line" else position
            if isinstance(record, dict):
                yield place, record
            elif record is not None:  # which annotation tools write for a text that was skipped
                raise file.error(place, f"a record is a JSON object, not {record!r:.40}")


@contextlib.contextmanager
def _library(name: str, file: Input, kind: str) -> Iterator[tuple[Any, bytes]]:
    """Give a library and the bytes that it is to read, and report what goes wrong with either."""
    data, file.unit = file.whole(), "record"
    try:
        yield importlib.import_module(name), data
    except ImportError:
        remedy = f"pip install {name.partition('.')[0]}"
        raise ValueError(f"{file.name} is {kind}; to read it, run {remedy}") from None
    except Exception as error:  # neither library has one class for damage
        raise ValueError(f"{file.name} cannot be read as {kind}: {error}") from None


def read_parquet(file: Input) -> Records:
    """Read the rows of a table. A null is a key that the record lacks."""
    with _library("pyarrow.parquet", file, "Parquet") as (parquet, data):
        table, count, n_bytes = parquet.ParquetFile(io.BytesIO(data)), itertools.count(1), 0
        groups = [table.metadata.row_group(i) for i in range(table.num_row_groups)]
        n_values = sum(own.column(i).num_values for own in groups for i in range(own.num_columns))
        require_modest(n_values + sum(own.total_byte_size for own in groups), len(data))
        for batch in table.iter_batches(batch_size=64):
            require_modest(n_bytes := n_bytes + batch.nbytes, len(data))  # of repeated values
            for row in batch.to_pylist():
                yield next(count), {key: own for key, own in row.items() if own is not None}


def _listed(spans: Any) -> list[Fields]:
    return [{"span": [x.start_char, x.end_char], "label": x.label_, "text": x.text} for x in spans]


def read_docbin(file: Input) -> Records:
    """Read the entities and span groups of spaCy's documents."""
    with _library("spacy", file, "spaCy's DocBin") as (spacy, data):
        most = MAX_EXPANSION * len(data) + GZIP_ALLOWANCE
        require_modest(len(zlib.decompressobj().decompress(data, most + 1)), len(data))
        documents = spacy.tokens.DocBin().from_bytes(data).get_docs(spacy.vocab.Vocab())
        for number, own in enumerate(documents, 1):
            fields = {"text": own.text, "spans": {k: _listed(v) for k, v in own.spans.items()}}
            has_entities = own.has_annotation("ENT_IOB")
            yield number, fields | ({"ents": _listed(own.ents)} if has_entities else {})


def read_sentences(file: Input, records: Records) -> Iterator[Sentence]:
    """Read records of tokens with their tags."""
    options = file.options
    token_keys = TOKEN_KEYS if options.text_key is None else (options.text_key,)
    tag_keys = TAG_KEYS if options.key is None else (options.key,)
    for number, fields in records:
        if (token_key := first_of(fields, token_keys)) is None:
            remedy = "; io.read_spans reads texts with spans" if "text" in fields else ""
            raise file.error(number, lacks(fields, token_keys, "--columns or text_key=") + remedy)
        if (tag_key := first_of(fields, tag_keys)) is None and options.labelled:
            raise file.error(number, lacks(fields, tag_keys, "--label-column or key="))
        columns = [fields[key] for key in (token_key, tag_key) if key is not None]
        for key, column in zip((token_key, tag_key), columns, strict=False):
            kinds = {str, int} if key == tag_key else {str}
            if not isinstance(column, list) or not set(map(type, column)) <= kinds:
                name = "strings or integers" if key == tag_key else "strings"
                raise file.error(number, f"{key!r} must be a list of {name}, not {column!r:.60}")
        if len(columns[0]) != len(columns[-1]):
            raise file.error(number, f"it has {len(columns[0])} tokens, but {len(columns[1])} tags")
        yield Sentence(list(zip(*columns, strict=True)), [number] * len(columns[0]))
