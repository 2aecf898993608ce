"""The template that `train`'s flags name."""

import argparse
import os
import re

from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.templates.template import BUILT_IN, Template
from fastcrf._formats.lines import Input
from fastcrf._formats.options import Options
from fastcrf._linear.text.passages import vectors_from, with_vectors

_ONLY_WAPITI = re.compile(r"^[ub*]|%[tmXTM]\[|%x\[(@| |.*, )", re.MULTILINE)


def from_flags(
    options: argparse.Namespace, default: str, has_transitions: bool
) -> CompiledTemplate:
    own = _named(options.template or default, options)
    if has_transitions:
        return own
    return CompiledTemplate(_without_transitions(own.text, own.dialect), own.dialect, own.resources)


def _named(name: str, options: argparse.Namespace) -> CompiledTemplate:
    if name not in BUILT_IN and not os.path.exists(name):
        raise ValueError(f"--template is {', '.join(BUILT_IN)} or a file, and there is no {name}")
    vectors = None if options.vectors is None else vectors_from(options.vectors, options.encoding)
    if name in BUILT_IN:
        if options.dialect or options.lexicon:
            raise ValueError("--dialect and --lexicon go with a --template file")
        return with_vectors(Template(name).text, "fastcrf", None, vectors)
    text = "\n".join(line for _, line in Input(name, Options()).lines())
    lexicons = dict(_lexicon(flag, options.encoding) for flag in options.lexicon or ())
    errors = {}
    for dialect in [options.dialect] if options.dialect else ["fastcrf", "wapiti"]:
        try:
            return with_vectors(text, dialect, lexicons, vectors)
        except ValueError as error:
            errors[dialect] = error
    meant = options.dialect or ("wapiti" if _ONLY_WAPITI.search(text) else "fastcrf")
    raise ValueError(f"{name}: {errors[meant]}")


def _lexicon(flag: str, encoding: str) -> tuple[str, list[str]]:
    name, _, path = flag.partition("=")
    if not path:
        raise ValueError(f"--lexicon takes NAME=FILE, not {flag!r}")
    return name, [line for _, line in Input(path, Options(encoding)).lines()]


def _without_transitions(text: str, dialect: str) -> str:
    """The lines that weigh a label alone."""
    if dialect == "wapiti":
        return re.sub(r"(?m)^[ \t]*\*", "u*", re.sub(r"(?m)^[ \t]*[bB].*", "", text))
    return "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("B"))
