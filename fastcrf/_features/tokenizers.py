"""The ways to cut a text. Each gives the tokens, their starts and their stops."""

import functools
import re
from collections.abc import Callable

from fastcrf._features.segmentation import split_characters, split_words

Cut = tuple[list[str], list[int], list[int]]
Tokenizer = Callable[[str], Cut]

_SURROGATE = re.compile("[\ud800-\udfff]")


def _split_by(pattern: re.Pattern[str], text: str) -> Cut:
    found = [match for match in pattern.finditer(text) if match[0]]
    return [m[0] for m in found], [m.start() for m in found], [m.end() for m in found]


TOKENIZERS: dict[str, Tokenizer] = {
    "words": split_words,
    "whitespace": functools.partial(_split_by, re.compile(r"\S+")),
    "characters": split_characters,
}


def tokenizer_for(option: object) -> Tokenizer:
    if isinstance(option, re.Pattern) and isinstance(option.pattern, str):
        split: Tokenizer = functools.partial(_split_by, option)
    elif isinstance(option, str) and option in TOKENIZERS:
        split = TOKENIZERS[option]
    else:
        raise ValueError(
            'tokenizer must be "words", "whitespace", "characters" or a compiled re.Pattern, '
            f"not {option!r:.60}"
        )
    # Half an emoji, as a text cut short in JavaScript has, cannot be encoded.
    return lambda text: split(text if text.isascii() else _SURROGATE.sub("\ufffd", text))
