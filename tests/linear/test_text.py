"""`SpanTagger` out of the box: tuning, documents, the annotation loop and updates."""

import pickle
import random
from io import BytesIO

import numpy as np
import pytest

import fastcrf
from fastcrf import CRF, CRFCV, MEMM, SpanTagger, Template, metrics

PATTERNS = {
    "PER": ["We asked _ today.", "_ said so.", "It was _ again."],
    "LOC": ["We flew to _ today.", "It rains in _.", "It was _ again."],
    None: ["It was _ again.", "We like _ here."],
}


def sentences(n, seed=0):
    """Make up names in contexts, one of which does not tell their kind."""
    rng, texts, spans = random.Random(seed), [], []
    for _ in range(n):
        pattern = rng.choice(PATTERNS[kind := rng.choice(list(PATTERNS))])
        name, start = "".join(rng.choices("bdkmaeiou", k=5)).title(), pattern.index("_")
        texts.append(pattern.replace("_", name))
        spans.append([(start, start + 5, kind)] if kind else [])
    return texts, spans


def reloaded(model):
    model.save(file := BytesIO())
    return fastcrf.load(BytesIO(file.getvalue()))


def bare(found):
    return [[span[:3] for span in spans] for spans in found]


TRAIN, DEV = sentences(450), sentences(150, 1)


@pytest.fixture(scope="module")
def ner():
    return SpanTagger().fit(*TRAIN, validation=DEV)


def test_tuning_is_saved_and_never_trains_on_validation(ner):
    assert 0 < ner.threshold_ < 1
    assert ner.validation_score_ == ner.score(*DEV) > 0.75
    for copy in reloaded(ner), pickle.loads(pickle.dumps(ner)):
        assert (copy.threshold_, copy.validation_score_) == (ner.threshold_, ner.validation_score_)
        assert copy.predict(DEV[0]) == ner.predict(DEV[0], ner.threshold_)
    assert ner.predict(DEV[0], "best") != ner.predict(DEV[0], 0.01)
    names = [text[a:b].lower() for text, own in zip(*DEV, strict=True) for a, b, _ in own]
    unseen = {f"Ulower:{name}" for name in names if name not in " ".join(TRAIN[0]).lower()}
    assert unseen
    assert unseen.isdisjoint(ner.model_.attributes_)


def test_without_validation_the_last_fit_has_all_the_texts():
    own = SpanTagger().fit(*TRAIN)
    assert 0.7 < own.validation_score_ < 1
    words = {f"Uword:{text[a:b]}" for text in TRAIN[0] for a, b in own.tokenize(text)}
    assert words.issubset(own.model_.attributes_)


def test_what_is_given_is_not_tuned():
    few = SpanTagger().fit(*sentences(20))
    assert (few.threshold_, few.validation_score_, few.model_.c2) == (0.25, None, 0.1)
    given = SpanTagger(CRF(c2=7)).fit(*TRAIN, validation=DEV)
    assert (given.threshold_, given.model_.c2, given.model_.template) == ("best", 7, "words")
    assert reloaded(SpanTagger(threshold=0.9).fit(*TRAIN)).threshold_ == 0.9
    search = SpanTagger(CRFCV(CRF(), c1=0, c2=[1e4, 0.5], cv=2)).fit(*DEV)
    assert reloaded(search).model_.c2 == 0.5
    with pytest.raises(ValueError, match="threshold must be"):
        SpanTagger(threshold="high").fit(*DEV)


@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_text_without_case(ner, spell):
    assert ner.score(list(map(spell, DEV[0])), DEV[1]) > 0.85 * ner.score(*DEV)


@pytest.mark.parametrize("model", [None, CRF(c2=0.1), CRF(c2=0.1, constraints="IOB1")])
@pytest.mark.parametrize("lines", ["Ask Ada King.", "Ada King\nand so on"])
def test_a_span_crosses_a_line_only_if_one_did_in_training(model, lines):
    start = lines.index("Ada")
    texts = [lines, "Bo Li Wu", "and so on"] * 3
    spans = [[(start, start + 8, "PER")], [(0, 8, "PER")], []] * 3
    own = reloaded(SpanTagger(model).fit(texts, spans))
    for new in "Bo Li\nAda King", "Bo\r\nLi", "Bo\u2028Li":
        for threshold in "best", 0.01:
            (found,) = own.predict([new], threshold)
            assert all(len(new[a:b].splitlines()) == 1 for a, b, _, _ in found)
        assert found
    own = SpanTagger(model).fit([*texts, "Bo\nLi"], [*spans, [(0, 5, "PER")]])
    assert bare(own.predict(["Bo\nLi"])) == [[(0, 5, "PER")]]


def test_the_order_of_fields_counts():
    rng = random.Random(0)
    texts = ["\n".join(f"{rng.randrange(1000):03}" for _ in range(3)) for _ in range(40)]
    spans = [[(0, 3, "A"), (4, 7, "B"), (8, 11, "C")]] * 40
    assert SpanTagger().fit(texts[:30], spans[:30]).score(texts[30:], spans[30:]) == 1


def test_white_space_and_other_mentions_are_features():
    own = SpanTagger().fit(["a-b", "a - b"] * 3, [[(0, 3, "X")], []] * 3)
    assert bare(own.predict(["a-b", "a - b"])) == [[(0, 3, "X")], []]
    texts, spans = [], []
    for i, text in enumerate(sentences(80)[0]):
        name, (before, kind) = f"Zq{i:03}", [("Ask", "PER"), ("Via", "LOC")][len(text) % 2]
        texts.append(f"{before} {name}.\nSo {name} it is.")
        spans.append([(4, 9, kind), (14, 19, kind)])
    assert SpanTagger().fit(texts[:60], spans[:60]).score(texts[60:], spans[60:]) == 1


def test_none_marks_a_stretch_as_not_annotated():
    texts = ["To Oslo now", "To Lima now", "To Lima now", "To Lima or Bern", "no, not now"]
    unknown = [
        [(3, 7, "LOC")],
        [(3, 7, None)],
        [(3, 7, None)],
        [(0, 15, None), (11, 15, "LOC")],
        [],
    ]
    own = SpanTagger().fit(texts, unknown)
    assert own.classes_ == ["LOC"]
    assert bare(own.predict(texts[1:2])) == [[(3, 7, "LOC")]]
    assert own.score(texts, unknown) == metrics.span_f1(unknown, own.predict(texts)) == 1
    without = [[span for span in spans if span[2]] for spans in unknown]
    assert SpanTagger().fit(texts, without).predict(texts[1:2]) == [[]]


@pytest.mark.parametrize(
    ("rule", "kept"), [("longest", (0, 12, "ORG")), ("shortest", (8, 12, "LOC"))]
)
def test_overlaps(rule, kept):
    texts, spans = ["Bank of Oslo"] * 2, [[(0, 12, "ORG"), (8, 12, "LOC")]] * 2
    with pytest.warns(UserWarning, match=r"2 span\(s\) were dropped"):
        own = SpanTagger(overlaps=rule).fit(texts, spans)
    assert bare(own.predict(texts[:1])) == [[kept]]
    assert reloaded(own).score(texts, spans) == 1


@pytest.mark.parametrize(
    "known",
    [[(7, 12, "PER")], [(7, 12, "LOC")], [(3, 12, "PER")], [(8, 10, "NEW")], [(7, 22, "LOC")]],
)
def test_results_contain_the_known_spans(ner, known):
    text = "It was Bakum again.\nWe asked Dekim today."
    for threshold in None, "best":
        found, empty = ner.predict([text, ""], threshold, known=[known, []])
        assert (found, empty) == ([(*known[0], 1.0), (29, 34, "PER", found[1][3])], [])


def test_known_spans_condition_the_others():
    own = SpanTagger(CRF(c2=0.1)).fit(
        ["a b"] * 2, [[(0, 1, "X"), (2, 3, "X")], [(0, 1, "Y"), (2, 3, "Y")]]
    )
    for label in "XY":
        assert own.predict(["a b"], known=[[(0, 1, label)]])[0][1].label == label


def test_confidence(ner):
    sure, unsure, both, empty = ner.confidence(
        [a := "We asked Bakum today.", b := "It was Dekim again.", f"{a}\n{b}", ""]
    )
    assert unsure < 0.7 < sure < empty == 1
    assert both == pytest.approx(sure * unsure)


def test_span_metrics_take_spans(ner):
    assert metrics.span_f1(DEV[1], ner.predict(DEV[0])) == ner.score(*DEV)
    report = metrics.span_report([[], [(0, 2, "A"), [3, 4, "B"]]], [[(0, 1, "A")], [(0, 2, "A")]])
    assert (report["A"], report["B"]) == ((0.5, 1, 2 / 3, 1), (0, 0, 0, 1))
    with pytest.raises(ValueError, match="text 0: a span is"):
        metrics.span_f1([[(0, 1, "A")]], [["B-A"]])


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_structs_are_read_as_dicts(library):
    module = pytest.importorskip(library)
    column = module.Series if library == "polars" else module.array
    spans = column([[{"start": 3, "end": 7, "label": "LOC"}], []])
    assert bare(SpanTagger().fit(["To Oslo", "no"], spans).predict(["To Oslo"])) == [
        [(3, 7, "LOC")]
    ]
    X, y = [[{"a": "x"}, {"b": 2.0}], [{"b": 1.0}]], [["A", "B"], ["B"]]
    structs = column([[{"a": None, "b": None} | item for item in x] for x in X])
    assert CRF().fit(structs, y).objective_ == CRF().fit(X, y).objective_


def test_a_low_threshold_inside_a_long_span_keeps_the_likeliest():
    crf = CRF(template=Template("U%x[0,0]\nB"), c2=1e-3)
    crf.fit([["a"] * 300 + ["."]], [["B-X"] + ["I-X"] * 299 + ["O"]])
    x = ["a"] * 5000
    ((likeliest, *_),) = crf.predict_spans([x], threshold=1e-9)
    assert [[likeliest]] == crf.predict_spans([x], threshold=0.1)
    assert likeliest.stop - likeliest.start > 4990


def test_partial_fit_learns_new_labels_and_keeps_the_old(ner):
    own = reloaded(ner).partial_fit(["We read Emma2 twice."] * 3, [[(8, 13, 5)]] * 3)
    assert own.classes_ == [5, "LOC", "PER"]
    assert bare(reloaded(own).predict(["We read Emma2 twice."])) == [[(8, 13, 5)]]
    assert own.threshold_ == ner.threshold_
    assert own.score(*DEV) > ner.score(*DEV) - 0.02
    assert set(own.model_.attributes_) > set(reloaded(ner).model_.attributes_)
    assert own.partial_fit(["Nothing here."], [[]]).classes_ == [5, "LOC", "PER"]
    assert own.partial_fit(*sentences(30, 2), validation=DEV).validation_score_ == own.score(*DEV)


@pytest.mark.parametrize("kind", [CRF, MEMM])
@pytest.mark.parametrize("form", ["items", "edges", "matrix"])
def test_an_update_reports_the_objective_of_its_weights_and_minimises_it(kind, form):
    rng = np.random.default_rng(0)

    def data(labels, words):
        X = rng.choice(list(words), (6, 4)).tolist()
        items = [[{"w": w, "v": rng.normal(size=2)} for w in x] for x in X]
        return list(rng.normal(size=(6, 4, 3))) if form == "matrix" else items, rng.choice(
            list(labels), (6, 4)
        ).tolist()

    options = {"edge_features": ["w"]} if form == "edges" else {}
    first, (X, y) = data("BD", "abc"), data("ABC", "bcd")
    old = kind(tol=1e-10, **options).partial_fit(*first)
    assert old.objective_ == kind(tol=1e-10, **options).fit(*first).objective_
    new = reloaded(old).partial_fit(X, y)
    assert new.classes_ == ["A", "B", "C", "D"]
    assert new.converged_
    assert new.objective_ == pytest.approx(
        pickle.loads(pickle.dumps(old)).partial_fit(X, y).objective_
    )
    paths = new.predict_nbest(X, 4**4)
    loss = -sum(s for own, true in zip(paths, y, strict=True) for path, s in own if path == true)
    assert 0.3 * new.objective_ < loss < new.objective_
    held = reloaded(old).set_params(c2=1e12).partial_fit(*first)
    assert np.allclose(held.predict_proba(X), old.predict_proba(X))
    with pytest.raises(ValueError, match="same kind of X"):
        new.partial_fit([np.ones((1, 7))], [["A"]])


@pytest.mark.parametrize("scheme", ["BIO", "BIOES", "IOB1", "IOE1"])
def test_spans_on_either_side_of_a_line_break_are_no_neighbours(scheme):
    texts, spans = ["Ada\nBo Li and"], [[(0, 3, "PER"), (4, 6, "PER"), (7, 9, "PER")]]
    own = SpanTagger(CRF(c2=0.01, constraints=scheme)).fit(texts, spans)
    assert bare(own.predict(texts)) == bare(own.predict(texts, known=spans)) == spans


def test_min_count_keeps_a_rare_word_out_of_the_model():
    own = SpanTagger(CRF(template="documents", c2=None, min_count=3))
    own.fit(["Ask Ada now"] * 3 + ["Ask Zed secret secret"], [[(4, 7, "PER")]] * 4)
    own.save(file := BytesIO())
    assert b"ada" in file.getvalue()
    assert b"zed" not in file.getvalue()
    assert b"secret" not in file.getvalue()


@pytest.mark.parametrize(("c2", "tol"), [(1, 1e-4), (0.01, 1e-4), (0.1, 1e-7)])
@pytest.mark.parametrize("edges", ["", "B1:%shape[0,0]"])
def test_a_large_update_runs_dual_ascent_to_the_minimum_that_lbfgs_finds(c2, tol, edges):
    template = Template(Template("words").text + edges)
    old = SpanTagger(CRF(template=template, c2=c2, tol=tol)).fit(*DEV)
    texts, spans = sentences(600, 3)
    spans = [[(a, b, kind.replace("LOC", "ORG")) for a, b, kind in own] for own in spans]
    exact = reloaded(old)
    exact.model_.set_params(algorithm="lbfgs", tol=1e-9)
    quick, exact = (own.partial_fit(texts, spans).model_ for own in (old, exact))
    assert (quick.history_[0]["algorithm"], exact.history_[0]["algorithm"]) == ("sdca", "lbfgs")
    assert quick.converged_
    assert quick.objective_ == pytest.approx(exact.objective_, rel=2 * tol)
    assert np.allclose(quick.transitions_, exact.transitions_, atol=0.1)


@pytest.mark.parametrize("n_texts", [3, 5, 10, 15])
def test_a_few_long_texts_are_enough_to_tune(n_texts):
    texts, spans = [], []
    for number in range(n_texts):
        lines, marked = sentences(100, number)
        starts = np.cumsum([0] + [len(line) + 1 for line in lines])
        texts.append(" ".join(lines))
        spans.append(
            [
                (at + a, at + b, kind)
                for at, own in zip(starts, marked, strict=False)
                for a, b, kind in own
            ]
        )
    assert SpanTagger().fit(texts, spans).validation_score_ > 0.7


def test_an_update_keeps_the_common_words_even_if_there_were_none():
    old = reloaded(SpanTagger().fit(["Ask Ada"], [[(4, 7, "PER")]]))
    template = old.model_.template
    assert old.partial_fit(*sentences(20)).model_.template == template


def test_nested_options():
    own = SpanTagger(CRFCV(CRF(template=Template("words"))))
    assert own.set_params(model__estimator__tol=0.5).get_params()["model__estimator__tol"] == 0.5
    assert "Template('words')" in repr(own)
    with pytest.raises(ValueError, match="tokenizer is 'words', which has no options"):
        own.set_params(tokenizer__c2=1)
    with pytest.raises(ValueError, match="CRFCV has no option 'c3'"):
        own.set_params(model__c3=1)
