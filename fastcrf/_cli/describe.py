"""`fastcrf inspect`."""

import argparse
from typing import Any

import numpy as np

from fastcrf._base.estimator import fit_of
from fastcrf._cli.output import printable
from fastcrf._core.limits import non_negative, whole_number
from fastcrf._core.types import Floats
from fastcrf._linear.estimator import LogLinear
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._loading import load


def _largest(names: list[Any], values: Floats, n: int) -> list[tuple[Any, float]]:
    return [(names[i], values[i]) for i in np.argsort(-values, kind="stable")[:n]]


def run(options: argparse.Namespace) -> None:
    model, n = load(options.model, encoding=options.encoding), whole_number(options.top, "--top", 0)
    wanted = {options.label}
    if isinstance(model, SpanTagger):
        table = fit_of(model).table
        kinds = [i for i, name in enumerate(table.names) if str(name) == options.label]
        tags = zip(model.model_.classes_, table.kinds.tolist(), strict=True)
        wanted |= {tag for tag, kind in tags if kind in kinds}
        print(f"SpanTagger with the tokenizer {model.tokenizer!r}, around this model:")
        model = model.model_
    labels = list(model.classes_)
    shown = [i for i, label in enumerate(labels) if wanted & {None, str(label)}]
    if not shown:
        raise ValueError(f"{options.label!r} is not among the labels, {labels!r:.200}")
    print(f"{type(model).__name__} with {len(labels):,} labels")
    if isinstance(model, LogLinear):
        print(f"{len(model.attributes_):,} attributes, {model.state_weights_.nnz:,} state weights")
        if model.objective_ is not None:
            c1, c2 = non_negative(model.c1, "its c1"), non_negative(model.c2, "its c2")
            print(f"c1 {c1:g}, c2 {c2:g}, objective {model.objective_:.6g}")
        if template := fit_of(model).model.schema.template:
            print("", *map(printable, template.text.strip().splitlines()), sep="\n")
    table = getattr(model, "transitions_", getattr(model, "transmat_", None))
    for i in shown:
        parts = {}
        if isinstance(model, LogLinear):
            parts["attribute"] = model.top_features(labels[i], n)
        elif hasattr(model, "emissionprob_"):
            parts["emits"] = _largest(list(model.symbols_), model.emissionprob_[i], n)
        if table is not None and table.any():
            parts["before"] = _largest(labels, table[i], n)
        print(f"\n{printable(labels[i])}")
        for kind, entries in parts.items():
            for name, value in entries:
                print(f"  {value:8.3f}  {kind} {name!r}")
