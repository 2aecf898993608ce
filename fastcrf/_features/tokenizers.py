"""The ways to cut a text. Each gives the tokens, their starts and their stops."""

import functools
import re
from collections.abc import Callable, Collection, Iterable

from fastcrf._features.segmentation import INNER_CUTS, split_characters, split_words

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


def _inside_words(text: str, offsets: list[int]) -> set[int]:
    """Keep the offsets at which a letter or digit goes on with a token of "words"."""
    likely = {i for i in offsets if i and text[i : i + 1].isalnum() and not text[i - 1].isspace()}
    return likely.difference(split_words(text)[1]) if likely else likely


def inner_cuts_at(edges: Iterable[tuple[str, list[int]]]) -> list[str]:
    """Name the kinds of cut inside a word that some of these offsets into texts call for."""
    found: set[str] = set()
    for text, offsets in edges:
        if inner := _inside_words(text, offsets):
            for name in INNER_CUTS.keys() - found:
                if inner.intersection(split_words(text, INNER_CUTS[name])[1]):
                    found.add(name)
    return sorted(found)


def tokenizer_for(option: object, inner_cuts: Collection[str] = ()) -> Tokenizer:
    """Make the tokenizer that an option names. Only "words" can have `inner_cuts`."""
    split: Tokenizer
    if inner_cuts:
        bits = sum(INNER_CUTS[name] for name in set(inner_cuts))
        split = functools.partial(split_words, inner_cuts=bits)
    elif isinstance(option, re.Pattern) and isinstance(option.pattern, str):
        split = functools.partial(_split_by, option)
    elif isinstance(option, str) and option in TOKENIZERS:
        split = TOKENIZERS[option]
    else:
        raise ValueError(
            'tokenizer must be "words", "whitespace", "characters" or a compiled re.Pattern, '
            f"not {option!r:.60}"
        )
    # Half an emoji, as a text cut short in JavaScript has, cannot be encoded.
    return lambda text: split(text if text.isascii() else _SURROGATE.sub("\ufffd", text))
