"""Files of records with named fields: JSON, JSON Lines, Parquet and spaCy's DocBin."""

import contextlib
import importlib
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastcrf._core.limits import GZIP_ALLOWANCE, MAX_DOCUMENT, MAX_EXPANSION
from fastcrf._formats.lines import Input, Sentence
from fastcrf._formats.streams import require_modest

Fields = dict[str, Any]
Records = Iterator[tuple[int, Fields]]

TEXT_FLAG, KEY_FLAG = "--columns or text_key=", "--label-column or key="

_JSON = re.compile(r'[\s\[]*+\{\s*"[^"]*"\s*:|\s*\[[\s\[]*+"(?:[^"\\\n]|\\.)*+",')


class Part(NamedTuple):
    """A part of a record: the keys that it may have, and the flag that names another."""

    keys: tuple[str, ...]
    flag: str = KEY_FLAG

    def named(self, *keys: str | None) -> "Part":
        """Return the part under the keys that the user gave, if any."""
        return Part(tuple(filter(None, keys)), self.flag) if any(keys) else self

    def key_in(self, fields: Fields) -> str:
        return next(filter(fields.__contains__, self.keys), "")

    def absence(self, fields: Fields) -> str:
        found = f"it has no key {' or '.join(map(repr, self.keys))}, only {list(fields)!r:.100}"
        return f"{found}; if one of those holds the same, name it with {self.flag}"

    def of(self, fields: Fields) -> Any:
        if not (key := self.key_in(fields)):
            raise ValueError(self.absence(fields))
        return fields[key]


TEXT = Part(("text", "data", "sentence", "content"), f"{TEXT_FLAG}; io.read_jsonl reads tokens")
TOKENS = Part(("tokens", "words"), f"{TEXT_FLAG}; io.read_spans reads texts with spans")
TAGS = Part(("ner_tags", "tags", "labels"))
SPANS = Part(("spans", "entities", "label", "labels", "ents", "annotations"))


def is_json(file: Input) -> bool:
    head = "\n".join(line[:10_000] for line in file.head)
    is_named = file.suffix in (".json", ".jsonl") and re.search(r"(?m)^ *[{\[]", head) is not None
    return is_named or _JSON.match(head) is not None


def _values(file: Input) -> Iterator[tuple[int, Any]]:
    """Parse a value on each line, or else, if the first line has no whole value, one in all."""
    lines = file.lines()
    for i, (number, text) in enumerate(own for own in lines if own[1].strip()):
        try:
            try:
                yield number, json.loads(text)
            except json.JSONDecodeError:
                if i > 0:
                    raise
                whole = io.StringIO()
                for _, line in itertools.chain([(number, text)], lines):
                    if whole.write(f"{line}\n") and whole.tell() > MAX_DOCUMENT:
                        raise ValueError(f"it is over {MAX_DOCUMENT:,} characters") from None
                yield number, json.loads(whole.getvalue().rstrip())
        except json.JSONDecodeError as error:
            cause = f"it is not JSON: {error.msg.removesuffix(' at')} at character {error.colno}"
            raise file.error(number + error.lineno - 1, cause) from None
        except (ValueError, RecursionError) as error:
            cause = "it nests too deep" if isinstance(error, RecursionError) else str(error)
            raise file.error(number, cause) from None


def _fields(value: Any) -> Any:
    """Turn spaCy's pair, ["To Oslo", {"entities": [[3, 7, "LOC"]]}], into one object."""
    is_pair = isinstance(value, list) and list(map(type, value)) == [str, dict]
    return {**value[1], "text": value[0]} if is_pair else value


def _array(value: Any, keys: tuple[str, ...]) -> list[Any] | None:
    """Find the records in an array, or in an object that has no words and wraps one such array."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    firsts = {key: _fields(own[0]) for key, own in value.items() if own and isinstance(own, list)}
    if any(isinstance(firsts.get(key, value.get(key)), str) for key in keys):
        return None
    found = [key for key, own in firsts.items() if isinstance(own, dict) and own.keys() & keys]
    return value[found[0]] if len(found) == 1 else None


def read_json(file: Input) -> Records:
    keys, count = (*TEXT.keys, *TOKENS.keys, file.options.text_key or ""), itertools.count(1)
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


def _named(value: Any, feature: Any) -> Any:
    """Drop nulls, and give class numbers the names that Hugging Face's features have for them."""
    while isinstance(feature, list) or (feature and "_type" in feature and "feature" in feature):
        feature = feature[0] if isinstance(feature, list) else feature["feature"]
    if isinstance(value, dict):
        return {k: _named(v, feature.get(k, {})) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_named(own, feature) for own in value]
    is_class = type(value) is int and 0 <= value < len(feature.get("names", ()))
    return feature["names"][value] if is_class else value


def read_parquet(file: Input) -> Records:
    """Read the rows of a table. A null is a key that the record lacks."""
    with _library("pyarrow.parquet", file, "Parquet") as (parquet, data):
        table, count, n_bytes = parquet.ParquetFile(io.BytesIO(data)), itertools.count(1), 0
        groups = [table.metadata.row_group(i) for i in range(table.num_row_groups)]
        n_values = sum(own.column(i).num_values for own in groups for i in range(own.num_columns))
        require_modest(n_values + sum(own.total_byte_size for own in groups), len(data))
        notes = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = notes.get("info", {}).get("features") or {}
        for batch in table.iter_batches(batch_size=64):
            require_modest(n_bytes := n_bytes + batch.nbytes, len(data))  # of repeated values
            yield from ((next(count), _named(row, features)) for row in batch.to_pylist())


def _listed(spans: Any) -> list[Fields]:
    return [{"span": [x.start_char, x.end_char], "label": x.label_, "text": x.text} for x in spans]


def read_docbin(file: Input) -> Records:
    """Read the entities and span groups of spaCy's documents."""
    with _library("spacy", file, "spaCy's DocBin") as (spacy, data):
        most = MAX_EXPANSION * len(data) + GZIP_ALLOWANCE
        require_modest(len(zlib.decompressobj().decompress(data, most + 1)), len(data))
        docbin, vocabulary = spacy.tokens.DocBin().from_bytes(data), spacy.vocab.Vocab()
        has_entities = any(own.ents for own in docbin.get_docs(vocabulary))
        for number, own in enumerate(docbin.get_docs(vocabulary), 1):
            fields = {"text": own.text, "spans": {k: _listed(v) for k, v in own.spans.items()}}
            yield number, fields | ({"ents": _listed(own.ents)} if has_entities else {})


def _list_of(part: Part, fields: Fields, *kinds: type) -> list[Any]:
    if not isinstance(values := part.of(fields), list) or not set(map(type, values)) <= set(kinds):
        what = "strings or integers" if int in kinds else "strings"
        raise ValueError(f"{part.key_in(fields)!r} must be a list of {what}, not {values!r:.60}")
    return values


def read_sentences(file: Input, records: Records) -> Iterator[Sentence]:
    """Read records of tokens with their tags."""
    tokens, tags = TOKENS.named(file.options.text_key), TAGS.named(file.options.key)
    for number, fields in records:
        if "words" in fields and str(fields.get("tokens"))[:2] == "[[":  # whole rows, from `tag`
            file.is_predicted, fields = True, fields | {"tokens": fields["words"]}
        try:
            columns = [_list_of(tokens, fields, str)]
            if file.options.labelled or tags.key_in(fields):
                columns.append(_list_of(tags, fields, str, int))
            if len(columns[0]) != len(columns[-1]):
                raise ValueError(f"it has {len(columns[0])} tokens, but {len(columns[1])} tags")
        except ValueError as error:
            raise file.error(number, str(error)) from None
        yield Sentence(list(zip(*columns, strict=True)), [number] * len(columns[0]))
