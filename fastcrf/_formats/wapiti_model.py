"""Read Wapiti's models: a text file of patterns, labels, names and the weights that are not 0."""

import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import MAX_LABELS, MAX_WEIGHT, require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema, to_bytes, to_text
from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.templates.wapiti import TWIN
from fastcrf._features.weights import Weights
from fastcrf._formats.lines import not_text
from fastcrf._labels.values import distinct_labels

MAGIC = b"#mdl#", b"\xef\xbb\xbf#mdl#"
MEMM_MAGIC = tuple(magic + b"1#" for magic in MAGIC)

_MODEL = re.compile(rb"(?:\xef\xbb\xbf)?#mdl#(?:[012]#)?([0-9]{1,18})")
_READER = re.compile(rb"#rdr#([0-9]{1,9})/[0-9]{1,9}(?:/([01]))?")
_STRINGS = re.compile(rb"#qrk#([0-9]{1,18})")
_MOST_TABLE_ENTRIES = 1 << 24  # beyond what the file's own size bears out


def read(file: IO[bytes], encoding: str) -> Weights:
    n_weights = int(_heading(file, _MODEL, "#mdl#")[1])
    reader = _heading(file, _READER, "#rdr#")
    patterns = _strings(file, int(reader[1]), "patterns")
    labels = _strings(file, int(_heading(file, _STRINGS, "#qrk#")[1]), "labels")
    names = _strings(file, int(_heading(file, _STRINGS, "#qrk#")[1]), "feature names")
    places, values = _weights(file, n_weights)
    try:
        classes = distinct_labels([x.decode(encoding) for x in labels], "its labels", MAX_LABELS)
    except UnicodeError:
        raise ValueError(f"in its labels, {not_text(encoding)}") from None
    if len(set(names)) != len(names):
        raise ValueError("its feature names are repeated")
    adds_u = reader[2] == b"1"  # as `wapiti train --me` does, to the name of every feature
    template = _template([b"u" * adds_u + pattern for pattern in patterns], encoding)
    if "é".encode(encoding, "replace") != "é".encode():
        if template is not None and template.has_regex:
            raise ValueError(
                "its regular expressions work on bytes; load it without encoding=, and pass each "
                f"token as bytes in {encoding}"
            )
        names = [to_bytes(name.decode(encoding, "surrogateescape")) for name in names]
    if not names or len(classes) ** 2 > max(_MOST_TABLE_ENTRIES, 1000 * n_weights):
        raise ValueError("it has no features, or far more labels than weights")
    return _arranged(classes, names, places, values, template, adds_u)


def _heading(file: IO[bytes], pattern: re.Pattern[bytes], mark: str) -> re.Match[bytes]:
    line = file.readline(100).rstrip()
    if (match := pattern.fullmatch(line)) is None:
        raise ValueError(f"where Wapiti writes a {mark} line, it has {line!r:.40}")
    return match


def _strings(file: IO[bytes], count: int, what: str) -> list[bytes]:
    """Each is its length, a colon, its bytes and a comma."""
    strings = []
    for line in itertools.islice(file, count):
        size, _, rest = line.partition(b":")
        text, comma, end = rest.rpartition(b",")
        if not comma or size != b"%d" % len(text) or end.strip():
            raise ValueError(f"among its {what}, {line!r:.40} is not a string with its length")
        strings.append(text)
    if len(strings) < count:
        raise ValueError(f"it is cut short, in its {what}")
    return strings


def _weights(file: IO[bytes], count: int) -> tuple[Ints, Floats]:
    def entries() -> Iterator[tuple[int, float]]:
        for line in itertools.islice(file, count):
            if not line.endswith(b"\n"):
                raise ValueError("it is cut short, inside its last line")
            place, _, value = line.decode("latin-1").partition("=")
            value = value.replace(",", ".")  # as C writes it in some locales
            try:
                yield int(place), float.fromhex(value) if "x" in value.lower() else float(value)
            except (ValueError, OverflowError):
                raise ValueError(f"{line!r:.40} is not a weight") from None

    table = np.fromiter(entries(), [("place", np.int64), ("value", np.float64)])
    if len(table) < count:
        raise ValueError(f"it is cut short: it has {len(table):,} of its {count:,} weights")
    if any(line.strip() for line in file):
        raise ValueError("it goes on after its weights")
    if not (abs(table["value"]) <= MAX_WEIGHT).all():
        raise ValueError("a weight is not a finite number")
    return table["place"], table["value"]


def _template(patterns: list[bytes], encoding: str) -> CompiledTemplate | None:
    text = "\n".join(pattern.decode(encoding, "surrogateescape") for pattern in patterns)
    return CompiledTemplate(text, "wapiti") if patterns else None


def _arranged(
    classes: list[Any],
    names: list[bytes],
    places: Ints,
    values: Floats,
    template: CompiledTemplate | None,
    adds_u: bool,
) -> Weights:
    """A name owns k weights if it begins with u, k² if with b, and both if with *.

    Only the names with a weight are kept, which in a sparse model are few.
    """
    k = len(classes)
    kinds = np.array([name[:1] for name in names], "S1")
    n_states = np.where((kinds == b"u") | (kinds == b"*"), k, 0)
    firsts = offsets_of(n_states + np.where((kinds == b"b") | (kinds == b"*"), k * k, 0))
    if len(places) and (places[0] < 0 or places[-1] >= firsts[-1] or (np.diff(places) <= 0).any()):
        raise ValueError("a weight's index is out of range, or out of order")
    owners = np.searchsorted(firsts, places, "right") - 1
    within = places - firsts[owners]
    is_state = within < n_states[owners]
    states, attributes = np.unique(owners[is_state], return_inverse=True)
    edges, table_of = np.unique(owners[~is_state], return_inverse=True)
    require_memory(24 * (1 + len(edges)) * k * k, "the model's transitions", "use a larger machine")
    tables = np.zeros((1 + len(edges), k * k))
    tables[1 + table_of, (within - n_states[owners])[~is_state]] = values[~is_state]

    state_names, edge_names = [names[i] for i in states], [names[i] for i in edges]
    if template is not None:
        edge_names = [TWIN.encode() * name.startswith(b"*") + name for name in edge_names]
        if template.plain_line in (texts := list(map(to_text, edge_names))):
            tables[0] = tables[1 + (plain := texts.index(template.plain_line))]
            if not template.is_edge.any():  # or another line might spell the same name
                tables = np.delete(tables, 1 + plain, axis=0)
                del edge_names[plain]
    elif adds_u:
        state_names = [name[1:] for name in state_names]
    number = {name: i for i, name in enumerate(dict.fromkeys(edge_names + state_names))}
    return Weights(
        Schema(Vocabulary(number), template=template),
        classes,
        attributes=np.array([number[name] for name in state_names], np.int64)[attributes],
        labels=within[is_state],
        values=values[is_state],
        tables=tables.reshape(-1, k, k),
        edges=np.arange(len(edge_names)),
    )
