"""What the user said of a file. The file itself tells the rest."""

from dataclasses import dataclass
from typing import Any

from fastcrf._core.limits import flag, one_of, whole_number

UNITS = ("code-points", "utf-16")


@dataclass
class Options:
    """The arguments of the readers in `fastcrf.io`, which describes them."""

    encoding: str = "utf-8"
    skip: int = 0
    separator: str | None = None
    comments: Any = None  # None, or else prefixes, which become a tuple
    quotes: bool = True
    header: bool = True
    key: str | None = None
    text_key: str | None = None
    offsets: str | None = None
    record: str | None = None
    label_attribute: Any = None  # None, or else names, which become a tuple
    offset_keys: Any = None  # likewise, of a span's start and stop
    sentence_column: int | str | None = None
    labelled: bool = True  # False for a file that is to be tagged

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError):
            raise ValueError(f"there is no text encoding called {self.encoding!r}") from None
        separator = self.separator
        is_character = isinstance(separator, str) and len(separator) == 1
        if separator is not None and (not is_character or separator in "\r\n"):
            raise ValueError(f"separator must be one character within a line, not {separator!r}")
        if self.offsets is not None:
            one_of(self.offsets, "offsets", UNITS)
        self.skip = whole_number(self.skip, "skip", 0)
        self.quotes, self.header = flag(self.quotes, "quotes"), flag(self.header, "header")
        self.comments = _strings(self.comments, "comments")
        self.label_attribute = _strings(self.label_attribute, "label_attribute")
        self.offset_keys = _strings(self.offset_keys, "offset_keys")
        if self.offset_keys is not None and len(self.offset_keys) != 2:
            raise ValueError(f"offset_keys must be two keys, not {self.offset_keys!r:.40}")


def _strings(value: Any, name: str) -> tuple[str, ...] | None:
    strings = value if isinstance(value, list | tuple) else [value]
    if value is not None and not all(isinstance(string, str) for string in strings):
        raise ValueError(f"{name} must be a string or a list of strings, not {value!r:.40}")
    return None if value is None else tuple(filter(None, strings))
