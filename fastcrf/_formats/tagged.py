"""A sentence on each line, as in the Brown corpus: ``The/DT dog/NN 1/2/CD``."""

import re
from collections.abc import Iterator

from fastcrf._formats.lines import Input, Sentence

_TOKEN = re.compile("[^ \t]+")  # other spaces belong to a word
_COMMENT = re.compile("#+( |$)")  # with no slash, this is no token


def _has_tag(token: str) -> bool:
    return 0 < token.rfind("/") < len(token) - 1


def is_tagged(file: Input) -> bool:
    """Tell whether nearly all is word/TAG. A list of dates or links that is to be tagged is not."""
    lines = [_TOKEN.findall(line) for line in file.head if not _COMMENT.match(line)]
    has_tags = [_has_tag(token) for tokens in lines for token in tokens]
    is_plausible = file.options.labelled or any(len(tokens) > 1 for tokens in lines)
    return is_plausible and sum(has_tags) > 0.8 * len(has_tags)


def read_sentences(file: Input) -> Iterator[Sentence]:
    sentence, comments, is_first = Sentence(), file.options.comments, True
    for number, line in file.lines():
        tokens = _TOKEN.findall(line)
        is_title = is_first and len(tokens) > 1 and not any(map(_has_tag, tokens))
        if is_title or (_COMMENT.match(line) if comments is None else line.startswith(comments)):
            sentence.asides.append((0, line))
        elif wrong := [token for token in tokens if not _has_tag(token)]:
            raise file.error(number, f"{wrong[0]!r:.60} is not a word, a slash and a tag")
        elif tokens:
            rows = [token.rpartition("/")[::2] for token in tokens]
            yield Sentence(rows, [number] * len(rows), sentence.asides)
            sentence = Sentence()
        is_first = is_first and not tokens
    if sentence.asides:
        yield sentence
