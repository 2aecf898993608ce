"""A text with its spans, and where in which file it stands."""

from typing import Any, NamedTuple

from fastcrf._formats.lines import BadLine
from fastcrf._labels.alignment import Marked


class Document(NamedTuple):
    text: str
    spans: list[Marked]
    source: Any
    line: int
    identifier: Any = None  # what a tagged copy keeps as "id"
    is_predicted: bool = False  # whether its spans have the probabilities that `tag` writes

    def error(self, cause: str) -> BadLine:
        return BadLine(self.source, self.line, cause)
