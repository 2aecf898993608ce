"""Turn the nested records of Label Studio and spaCy into flat ones, of a text and its spans."""

from typing import Any

from fastcrf._formats.options import Options
from fastcrf._formats.records import KEY_FLAG, SPANS, TEXT, TEXT_FLAG, TOKENS, Fields, Part

COUNTS_TOKENS = "its spans count tokens, as SpERT's do; write a list of tags beside the tokens"
_EXAMPLE = '{"text": "To Oslo", "spans": [[3, 7, "LOC"]]}'
_ANNOTATIONS = Part(("annotations", "completions"))  # the second is from before Label Studio 1.0


def _require_known(fields: Fields, key: str | None) -> None:
    """Refuse by name the layouts that no choice of keys can read."""
    has_text = isinstance(fields.get(TEXT.key_in(fields)), str)
    if "paragraphs" in fields and not has_text:
        raise ValueError("it is in spaCy 2's JSON format; make a .spacy file with spacy convert")
    if "content" in fields and "'points': [" in str(fields.get("annotation")):
        raise ValueError(f"it is Dataturks' JSON; add 1 to each end, and write it as {_EXAMPLE}")
    if TOKENS.key_in(fields) and fields.keys() & {"entities", "spans", key} and not has_text:
        raise ValueError(COUNTS_TOKENS)


def flattened(fields: Fields, options: Options) -> Fields | None:
    """Return a record with its text and its spans at the top, or None if nobody annotated it."""
    if isinstance(fields.get("data"), dict) and not isinstance(fields.get("text"), str):
        return _task(fields, options)
    if options.text_key not in fields and options.labelled:
        _require_known(fields, options.key)
    if options.labelled and fields.get("annotation_id", 0) in (None, ""):  # in JSON-MIN
        return None
    if not isinstance(groups := fields.get("spans"), dict) or "start" in groups:
        return fields
    # These are spaCy's span groups. Unless one is asked for, its entities come first.
    rest = {key: value for key, value in fields.items() if key != "spans"}
    if options.key is None and "ents" in rest:
        if not rest["ents"]:  # if no record has any, the error names the groups
            del rest["ents"]
            return {name: [] for name in groups} | rest
        return rest
    if options.key is None and len(groups) == 1:
        return rest | {"spans": next(iter(groups.values()))}
    return groups | rest


def _task(task: Fields, options: Options) -> Fields | None:
    """Flatten a task of Label Studio, whose users name its texts as they like."""
    data, key = task["data"], options.key
    text = TEXT.named(options.text_key or (next(iter(data)) if len(data) == 1 else None))
    flat = {"id": task.get("id"), options.text_key or "text": text.of(data)}
    source, name = (key, None) if key in (*_ANNOTATIONS.keys, "predictions") else ("", key)
    source = source or _ANNOTATIONS.key_in(task)
    has_spans = any(isinstance((data | task).get(own), list) for own in (key, *SPANS.keys))
    if not options.labelled or (not source and has_spans):  # it is no task after all
        return data | task | flat
    try:
        listed = task.get(source) or []
        done = [own for own in listed if not (own.get("was_cancelled") or own.get("skipped"))]
        others = data.keys() - {text.key_in(data)}
        versions = [
            _regions(own["result"], name, others, options.text_key is not None)
            for own in [own for own in done if own.get("ground_truth")] or done
        ]
        distinct = {str(sorted(map(_essence, spans))) for spans in versions}
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"its {source!r} are not as Label Studio exports them") from None
    if len(distinct) > 1:
        raise ValueError("its annotations differ; keep one, or mark one as the ground truth")
    if versions and (versions[0] or name is None):  # a name that no task has is an error later
        flat[key or "spans"] = versions[0]
    return flat if versions else None


def _essence(span: Fields) -> str:
    return str([span.get(key) for key in ("start", "end", "labels", "taxonomy")])


def _regions(results: list[Any], name: str | None, others: set[str], is_chosen: bool) -> list[Any]:
    """List the spans of one annotation. `others` are the task's texts that are not being read."""
    results = [own for own in results if name is None or own.get("from_name") == name]
    marked = [x for x in results if any(key.endswith("labels") for key in x.get("value", ()))]
    labelled = {own.get("id") for own in marked} - {None}  # a taxonomy only describes those
    marked += [
        own
        for own in results
        if own.get("value", {}).keys() >= {"start", "taxonomy"} and own.get("id") not in labelled
    ]
    if is_chosen and name is None:
        marked = [own for own in marked if own.get("to_name") not in others]
    targets = sorted({own.get("to_name") or "" for own in marked})
    if len(targets) > 1 or (others.intersection(targets) and not is_chosen):
        remedy = f"{TEXT_FLAG}, and if no key has its name, its from_name with {KEY_FLAG}"
        raise ValueError(f"it has several texts, and spans in {targets}; name one with {remedy}")
    return [own["value"] for own in marked]
