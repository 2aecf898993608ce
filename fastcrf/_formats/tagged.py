"""A sentence on each line, as in the Brown corpus: ``The/DT dog/NN 1/2/CD``."""

import re
from collections.abc import Iterator

from fastcrf._formats.lines import BadLine, Lines, Sentence, check_comments
from fastcrf._formats.streams import Source

_TOKEN = re.compile("[^ \t]+")  # other spaces belong to a word
_COMMENT = re.compile("#+( |$)")  # with no slash, this is no token


def _has_tag(token: str) -> bool:
    return 0 < token.rfind("/") < len(token) - 1


def is_tagged(sample: list[str], is_expected: bool) -> bool:
    """Whether nearly all of some lines is word/TAG. Unless that `is_expected`, a list of dates or
    links is not: it has one token on each line.
    """
    lines = [_TOKEN.findall(line) for line in sample if not _COMMENT.match(line)]
    has_tags = [_has_tag(token) for tokens in lines for token in tokens]
    is_plausible = is_expected or any(len(tokens) > 1 for tokens in lines)
    return is_plausible and sum(has_tags) > 0.8 * len(has_tags)


def read_sentences(source: Source, lines: Lines, comments: str | None) -> Iterator[Sentence]:
    check_comments(comments)
    sentence = Sentence()
    for number, line in lines:
        if _COMMENT.match(line) if comments is None else comments and line.startswith(comments):
            sentence.asides.append((0, line))
            continue
        for token in _TOKEN.findall(line):
            if not _has_tag(token):
                raise BadLine(source, number, f"{token!r:.60} is not a word, a slash and a tag")
            word, _, tag = token.rpartition("/")
            sentence.rows.append((word, tag))
            sentence.numbers.append(number)
        if sentence.rows:
            yield sentence
            sentence = Sentence()
    if sentence.asides:
        yield sentence
