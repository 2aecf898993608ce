"""The spaCy component, in real pipelines."""

import pickle
import re
import subprocess
import sys

import pytest

import fastcrf
from tests.test_docs import check_torch_section

spacy = pytest.importorskip("spacy")
pytestmark = [pytest.mark.slow, pytest.mark.unchecked]

TEXTS = ["We flew to Oslo.", "Lima is far.", "Is it far to New York?", "Ask Ann.", "Dose 10qx"]
SPANS = [
    [(11, 15, "CITY")],
    [(0, 4, "CITY")],
    [(13, 21, "CITY")],
    [(4, 7, 7)],
    [(5, 7, "DOSE"), (7, 9, "UNIT")],
]
NEW = ["👋 We  flew to Quito.\r\n", "", "  ", "Ask Ann. Is it far to New York?", "It is."]


@pytest.fixture(scope="module")
def tagger():
    return fastcrf.SpanTagger(fastcrf.CRF(c2=0.01)).fit(TEXTS, SPANS)


@pytest.fixture
def path(tagger, tmp_path):
    tagger.save(tmp_path / "model")
    return tmp_path / "model"


def pipeline(path, **config):
    nlp = spacy.blank("en")
    nlp.add_pipe("fastcrf", config={"path": str(path), **config})
    return nlp


def entities(docs):
    return [[(e.start_char, e.end_char, e.label_, e._.probability) for e in d.ents] for d in docs]


def expected(tagger, **options):
    found = tagger.predict(NEW, **options)
    assert sum(map(len, found)) >= 3
    return [[(a, b, str(x), pytest.approx(p)) for a, b, x, p in own] for own in found]


def test_entities_are_the_taggers_spans(tagger, path):
    nlp = pipeline(path)
    assert entities(map(nlp, NEW)) == expected(tagger)
    assert nlp("It is.").has_annotation("ENT_IOB", require_complete=True)
    assert nlp.pipe_labels == {"fastcrf": ["7", "CITY", "DOSE", "UNIT"]}


def test_a_threshold_finds_more(tagger, path):
    found = entities(pipeline(path, threshold=1e-9).pipe(NEW))
    assert found == expected(tagger, threshold=1e-9) != expected(tagger)


def test_pipe_calls_the_model_once_for_each_batch(tagger, path, monkeypatch):
    nlp, right, sizes = pipeline(path), expected(tagger), []
    predict = fastcrf.SpanTagger.predict

    def counted(self, texts, **options):
        sizes.append(len(texts))
        return predict(self, texts, **options)

    monkeypatch.setattr(fastcrf.SpanTagger, "predict", counted)
    assert entities(nlp.pipe(iter(NEW), batch_size=3)) == right
    assert sizes == [3, 2]


def test_a_span_group_has_scores_and_leaves_the_entities(tagger, path):
    docs = list(pipeline(path, spans_key="sc").pipe(NEW))
    stored = spacy.tokens.DocBin(docs=docs).to_bytes()
    for doc, right in zip(
        spacy.tokens.DocBin().from_bytes(stored).get_docs(spacy.Vocab()),
        expected(tagger),
        strict=True,
    ):
        scored = zip(doc.spans["sc"], doc.spans["sc"].attrs["scores"], strict=True)
        assert [(s.start_char, s.end_char, s.label_, p) for s, p in scored] == right
        assert not doc.ents


def test_spans_inside_one_token_are_widened_and_never_lost_in_silence(path):
    doc = pipeline(path, spans_key="sc")("Dose 10qx")
    group = doc.spans["sc"]
    assert [(span.text, span.label_) for span in group] == [("10qx", "DOSE"), ("10qx", "UNIT")]
    with pytest.warns(UserWarning, match="set spans_key"):
        (entity,) = pipeline(path)("Dose 10qx").ents
    assert entity._.probability == max(group.attrs["scores"])


def test_a_span_of_one_space_is_no_entity(tmp_path):
    tagger = fastcrf.SpanTagger(fastcrf.CRF(c2=0.01), tokenizer=re.compile("."))
    tagger.fit(["a b", "c d"], [[(1, 2, "GAP")]] * 2).save(tmp_path / "model")
    assert tagger.predict(["a b"])[0]
    assert pipeline(tmp_path / "model")("a b").ents == ()


@pytest.mark.parametrize(
    ("overwrite", "last"), [(False, ("York", "RULE")), (True, ("New York", "CITY"))]
)
def test_earlier_entities_stay_unless_overwritten(path, overwrite, last):
    nlp = pipeline(path, overwrite_ents=overwrite)
    patterns = [{"label": "RULE", "pattern": word, "id": word} for word in ("far", "York")]
    nlp.add_pipe("entity_ruler", first=True).add_patterns(patterns)
    found = nlp("Ask Ann. Is it far to New York?").ents
    assert [(e.text, e.label_) for e in found] == [("Ann", "7"), ("far", "RULE"), last]
    assert found[1].id_ == "far"


def test_a_saved_pipeline_holds_its_model(tagger, path, tmp_path):
    nlp = pipeline(path, threshold=1e-9)
    for _ in range(2):
        nlp.to_disk(tmp_path / "pipeline")
    fastcrf.SpanTagger().fit(["a b"], [[(0, 1, "OTHER")]]).save(path)
    copies = [spacy.load(tmp_path / "pipeline")]
    path.unlink()
    copies += [
        spacy.load(tmp_path / "pipeline"),
        type(nlp).from_config(nlp.config).from_bytes(nlp.to_bytes()),
        pickle.loads(pickle.dumps(nlp)),
    ]
    for copy in copies:
        assert entities(copy.pipe(NEW)) == expected(tagger, threshold=1e-9)


PROGRAM = """
import multiprocessing, sys
import spacy

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    nlp = spacy.blank("en")
    nlp.add_pipe("fastcrf", config={"path": "model"})
    for doc in nlp.pipe(["We flew to Oslo.", "Lima is far."] * 2, n_process=2, batch_size=1):
        print(*[(e.text, e._.probability > 0.5) for e in doc.ents])
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_fresh_process_finds_the_component_and_shares_it_out(path, method):
    (path.parent / "program.py").write_text(PROGRAM)
    command = [sys.executable, "program.py", method]
    result = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, timeout=120)
    assert result.stdout.splitlines() == ["('Oslo', True)", "('Lima', True)"] * 2, result.stderr


@pytest.mark.parametrize(("key", "score"), [(None, "ents_f"), ("sc", "spans_sc_f")])
def test_evaluate_scores_it(path, key, score):
    nlp = pipeline(path, spans_key=key)
    examples = [
        spacy.training.Example.from_dict(
            nlp.make_doc(text), {"entities": [span], "spans": {"sc": [span]}}
        )
        for text, span in [(TEXTS[0], (11, 15, "CITY")), (TEXTS[1], (8, 11, "CITY"))]
    ]
    assert nlp.evaluate(examples)[score] == pytest.approx(0.5)


def test_a_wrong_model_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        pipeline(tmp_path / "absent")("Oslo")
    with pytest.raises(FileNotFoundError, match="absent"):
        pipeline(tmp_path / "absent").to_disk(tmp_path / "pipeline")
    fastcrf.CRF(template="words").fit([["a", "b"]], [["B-X", "O"]]).save(tmp_path / "tokens")
    with pytest.raises(ValueError, match="holds a CRF; spaCy needs a SpanTagger"):
        list(pipeline(tmp_path / "tokens").pipe(["Oslo"]))
    with pytest.raises(ValueError, match="path"):
        spacy.blank("en").add_pipe("fastcrf")


def test_errors_go_to_the_pipelines_handler(path):
    nlp, errors = pipeline(path, threshold=2.0), []
    nlp.set_error_handler(lambda name, component, docs, error: errors.append((name, str(error))))
    assert list(nlp.pipe(NEW)) == []
    assert errors == [("fastcrf", 'threshold must be "best" or a number from 0 to 1, not 2.0')]


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_torch_section("spaCy")
