"""Spans of tokens against enumeration, and `SpanTagger`'s spans of characters."""

import collections
import itertools
import pickle
import re
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV

import fastcrf
from fastcrf import CRF, MEMM, MaxEnt, NotFittedError, SpanTagger, Template
from fastcrf._labels.schemes import SCHEMES, Scheme, tags_of

TEXTS = ["We flew to Oslo.", "👩🏽‍🚀 New York is far", "Is Bern\r\nfar?", "去北京了", "", "no"]
SPANS = [[(11, 15, "CITY")], [(5, 13, "CITY")], [(3, 7, "CITY")], [(1, 3, "城")], [], []]


def fitted(model=None, **options):
    return SpanTagger(model or CRF(c2=0.01), **options).fit(TEXTS, SPANS)


def bare(found):
    return [[span[:3] for span in spans] for spans in found]


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize(
    ("kind", "lines", "scheme", "constraints"),
    [
        (CRF, "B", "BIO", None),
        (CRF, "B\nB1%x[0,0]", "BIOES", "BIOES"),
        (MEMM, "B", "IOE2", "IOE2"),
        (CRF, "B", "runs", None),
    ],
)
def test_probabilities_and_thresholds_against_enumeration(kind, lines, scheme, constraints):
    marked = [[(0, 3, "X")], [(0, 1, "Y"), (1, 2, "X")], [(2, 3, "X")]]
    y = [tags_of(own, 3, "BIO" if scheme == "runs" else scheme) for own in marked]
    crf = kind(template=Template(f"U%x[0,0]\n{lines}"), constraints=constraints, c2=0.3)
    crf.fit([[*"abc"], [*"cab"], [*"bba"]], y)
    X, reading = [[*"abca"], [], ["c"], [*"bab"]], Scheme.of(crf.classes_, scheme, "")
    exact = []
    for paths in crf.predict_nbest(X, 10_000):
        exact.append(collections.Counter())
        for path, score in paths:
            codes = np.array([crf.classes_.index(label) for label in path], int)
            for a, b, own in zip(*reading.spans(codes, np.array([0, len(path)])), strict=True):
                exact[-1][a, b, reading.names[own]] += np.exp(score)
    for threshold in None, 0, 0.02, 0.2, 0.6, 1:
        found = crf.predict_spans(X, scheme, threshold=threshold)
        for spans, masses, best in zip(found, exact, crf.predict(X), strict=True):
            assert [s.probability for s in spans] == pytest.approx([masses[s[:3]] for s in spans])
            if threshold is None:
                codes = np.array([crf.classes_.index(label) for label in best], int)
                starts, stops, _ = reading.spans(codes, np.array([0, len(best)]))
                assert [s[:2] for s in spans] == list(zip(starts, stops, strict=True))
                continue
            kept = []
            for (a, b, label), mass in masses.most_common():
                if mass >= threshold and all(b <= c or d <= a for c, d, _ in kept):
                    kept.append((a, b, label))
            assert [s[:3] for s in spans] == sorted(kept)


def test_a_threshold_is_inclusive_and_obeys_allowed():
    crf, x = fitted().model_, ["to", "Oslo"]
    ((span,),) = crf.predict_spans([x])
    assert crf.predict_spans([x], threshold=span.probability) == [[span]]
    assert crf.predict_spans([x], threshold=0, allowed=[["O", "O"]]) == [[]]
    for threshold in None, 0.5:
        with pytest.raises(fastcrf.InfeasibleError, match="sequence 1"):
            crf.predict_spans([x, x], threshold=threshold, allowed=[None, ["O", "I-CITY"]])
    for wrong in -0.1, 30, np.nan, "0.3", True:
        with pytest.raises(ValueError, match="threshold must be"):
            crf.predict_spans([x], threshold=wrong)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_spells_spans_that_it_reads_back(scheme):
    spans = [(0, 1, "X"), (1, 4, "X"), (4, 6, "Y"), (7, 8, "Y"), (8, 9, "Y")]
    tags = tags_of(spans, 9, scheme)
    reading, path, offsets = Scheme.of(tags, scheme, ""), np.arange(9), np.array([0, 9])
    assert not reading.count_faults(path, offsets)
    found = zip(*reading.spans(path, offsets), strict=True)
    assert [(a, b, reading.names[kind]) for a, b, kind in found] == spans
    assert bare(fitted(CRF(c2=0.01, constraints=scheme)).predict(TEXTS)) == SPANS


@pytest.mark.parametrize(
    ("tokenizer", "text", "tokens"),
    [
        ("words", "Oslo's 3,4\r\nx_1", "Oslo ' s 3 , 4 x _ 1"),
        ("words", "\ufeffe\u0301te\u0301\u200bहिन्दी!", "e\u0301te\u0301 हिन्दी !"),
        ("words", "a👩🏽‍🚀🇳🇴🇸🇪❤️b", "a 👩🏽‍🚀 🇳🇴 🇸🇪 ❤️ b"),
        ("words", "東京でPython3を 서울에", "東 京 で Python3 を 서울에"),
        ("words", "a\ud83db", "a \ud83d b"),
        ("whitespace", " a,b\u00a0c\n", "a,b c"),
        ("characters", "ae\u0301 🇳🇴", "a e\u0301 🇳🇴"),
        (re.compile(r"(\d)+|[a-z]*"), "ab12-c", "ab 12 c"),
    ],
    ids=range(8),
)
def test_tokens(tokenizer, text, tokens):
    assert [text[a:b] for a, b in SpanTagger(tokenizer=tokenizer).tokenize(text)] == tokens.split()


@given(st.text() | st.text("a \u0301\u200d🇳❤東\ud800"))
def test_tokens_are_in_order_and_lose_no_letter(text):
    for tokenizer in "words", "characters":
        cuts = SpanTagger(tokenizer=tokenizer).tokenize(text)
        assert all(a < b <= c for (a, b), (c, _) in itertools.pairwise([*cuts, (len(text), 0)]))
        kept = "".join(text[a:b] for a, b in cuts)
        assert [*filter(str.isalnum, kept)] == [*filter(str.isalnum, text)]


@pytest.mark.parametrize("model", [None, MEMM(c2=0.01)])
@pytest.mark.parametrize("tokenizer", ["words", re.compile(r"[A-Z]+|\S", re.IGNORECASE)])
def test_texts_in_and_spans_out_in_one_saved_model(model, tokenizer):
    ner = fitted(model, tokenizer=tokenizer)
    assert bare(ner.predict(TEXTS)) == bare(ner.predict(iter(TEXTS), 0.5)) == SPANS
    assert ner.score(TEXTS, SPANS) == 1
    assert ner.score(TEXTS[:1], [[(10, 15, "CITY"), (0, 2, "CITY")]]) == pytest.approx(2 / 3)
    assert ner.classes_ == ["CITY", "城"]
    ner.save(saved := BytesIO())
    for copy in fastcrf.load(BytesIO(saved.getvalue())), pickle.loads(pickle.dumps(ner)):
        assert repr(copy) == repr(ner)
        assert copy.predict([*TEXTS, "a\ud83d"]) == ner.predict([*TEXTS, "a\ud83d"])
    assert not ner.model.__sklearn_is_fitted__()


def test_integer_labels_arrays_and_a_template_with_a_lexicon():
    template = Template("U%lexicon[0,0,city]", lexicons={"city": ["Oslo", "St. Louis"]})
    ner = SpanTagger(CRF(template=template, c2=0.01))
    ner.fit(np.array(["to St. Louis now", "to Oslo"]), np.array([[[3, 12, 7]], [[3, 7, 7]]]))
    ner.save(saved := BytesIO())
    assert bare(fastcrf.load(BytesIO(saved.getvalue())).predict(["Oslo x"])) == [[(0, 4, 7)]]


def test_one_warning_counts_the_spans_that_cut_tokens():
    texts, spans = ["to Oslo now", "Osloveien"], [[(2, 8, "CITY")], [(0, 4, "CITY")]]
    with pytest.warns(UserWarning, match="1 span.*text 1, 'Oslo' became 'Osloveien'") as caught:
        ner = SpanTagger(CRF(c2=0.01)).fit(texts, spans)
    assert len(caught) == 1
    assert bare(ner.predict(texts)) == [[(3, 7, "CITY")], [(0, 9, "CITY")]]


def test_a_dose_and_its_unit_are_both_learned_and_saved():
    texts = ["Dose 10mg", "Take 5ml now", "Give 250mg of B12", "Dose 20ml"]
    spans = [
        [(m.start(1), m.end(1), "DOSE"), (m.start(2), m.end(2), "UNIT")]
        for m in map(re.compile(r"(\d+)(m.)").search, texts)
    ]
    ner = SpanTagger().fit(texts, spans)
    ner.save(saved := BytesIO())
    for own in ner, fastcrf.load(BytesIO(saved.getvalue())), pickle.loads(pickle.dumps(ner)):
        assert bare(own.predict(["Dose 75mg"])) == [[(5, 7, "DOSE"), (7, 9, "UNIT")]]


@pytest.mark.parametrize(
    ("text", "cut", "tokens"),
    [
        ("10 mg", 2, "5kg B12 eBay"),
        ("10µg", 2, "5 kg B12 eBay"),
        ("Cafe\u030112", 5, "5kg B 12 eBay"),
        ("ElmRoad", 3, "5kg B12 e Bay"),
    ],
)
def test_words_are_cut_only_in_the_ways_that_training_spans_are(text, cut, tokens):
    ner = SpanTagger().fit([text], [[(0, cut, "A"), (cut, len(text), "B")]])
    new = "5kg B12 eBay"
    assert [new[a:b] for a, b in ner.tokenize(new)] == tokens.split()


@pytest.mark.parametrize(
    ("tokenizer", "spans", "message"),
    [
        ("words", [(5, 9, "CITY"), (9, 14, "ROAD")], "'veien', shares the token 'Osloveien'"),
        ("whitespace", [(0, 2, "N"), (2, 4, "UNIT")], "'mg', shares the token '10mg'"),
        ("words", [(4, 5, "GAP")], "' ', holds no token"),
    ],
)
def test_a_span_that_would_vanish_is_refused(tokenizer, spans, message):
    with pytest.raises(ValueError, match=f"text 1, .*{message}"):
        SpanTagger(tokenizer=tokenizer).fit(["a", "10mg Osloveien"], [[(0, 1, "A")], spans])


def test_held_out_spans_do_not_change_the_tokens():
    held_out = ["10mg"], [[(0, 2, "CITY"), (2, 4, "CITY")]]
    assert SpanTagger().fit(TEXTS, SPANS, validation=held_out).tokenize("10mg") == [(0, 4)]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(0, 4, "A"), (3, 7, "B")], "overlap; .* set overlaps"),
        ([(0, 2, "A"), (0, 2, 1)], "overlap"),
        ([(3, 8, "A")], "out of range"),
        ([(-1, 2, "A")], "out of range"),
        ([(2, 2, "A")], "empty"),
        ([(0.0, 2, "A")], "integers"),
        ([(0, 2, 1.5)], "label"),
        ([(0, 2)], "a span is"),
        ((0, 2, "A"), "a span is"),
        (None, "must be a list"),
    ],
)
def test_bad_spans_name_their_text(spans, message):
    with pytest.raises(ValueError, match=f"text 1, 'to Oslo': .*{message}"):
        SpanTagger().fit(["a", "to Oslo"], [[], spans])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SpanTagger().fit("text", [[]]), r"pass \[text\]"),
        (lambda: SpanTagger().fit([["a"]], [[]]), "text 0: it must be a str"),
        (lambda: SpanTagger().fit(TEXTS, SPANS[:2]), "spans has only 2"),
        (lambda: SpanTagger().fit(["a"], [[]]), "no span to learn"),
        (lambda: fitted(MaxEnt()), "must be a CRF"),
        (lambda: fitted(CRF(constraints={("O", "O")})), "name a scheme"),
        (lambda: fitted(CRF(constraints="IO")), "constraints must be"),
        (lambda: fitted(tokenizer=r"\w+"), "compiled re.Pattern"),
        (lambda: fitted().predict(["a", "a" * 2**21]), "text 1, 'aaa.*longer than"),
        (lambda: SpanTagger().fit(TEXTS, SPANS, validation=(["a"], [[1]])), "in the validation"),
    ],
)
def test_other_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_it_is_an_estimator():
    with pytest.raises(NotFittedError):
        SpanTagger().predict(TEXTS)
    search = GridSearchCV(SpanTagger(), {"model__c2": [1000, 0.01]}, cv=2).fit(TEXTS * 2, SPANS * 2)
    assert search.best_estimator_.model_.c2 == 0.01
    held_out = SpanTagger().fit(TEXTS, SPANS, validation=(TEXTS[:1], SPANS[:1]))
    assert "validation_loss" in held_out.history_[0]


def test_explain_sets_a_mistake_beside_the_true_label():
    crf, x = fitted(CRF(constraints="IOB1")).model_.with_constraints(None), ["to", "Oslo", "far"]
    (best,), gold = crf.predict([x]), [None, "I-城", "O"]
    plain, why = crf.explain(x), crf.explain(x, y=gold)
    assert [why[0], why[2]] == [plain[0], plain[2]]
    assert (why[1].label, why[1].rival) == (best[1], "I-城") != (plain[1].label, plain[1].rival)
    scores = {tuple(path): score for path, score in crf.predict_nbest([x], 100)[0]}
    fall = scores[tuple(best)] - scores[best[0], "I-城", best[2]]
    assert sum(share for _, share in why[1].features) + why[1].context == pytest.approx(fall)
    for wrong, message in [(["O"], "list of 3 labels"), (["O", "?", "O"], "position 1")]:
        with pytest.raises(ValueError, match=message):
            crf.explain(x, wrong)
    maxent = MaxEnt().fit([["a"], ["a", "b"], ["a"], ["c"]], [*"ABAC"])
    assert [maxent.explain(["a"], y).rival for y in (None, "C")] == ["B", "C"]


def test_a_threshold_that_thousands_of_overlapping_spans_reach_is_refused():
    """One span runs to the end, and each place is a little likelier to begin it than the next."""
    y = [["O"] * i + ["B-X"] + ["I-X"] * (100 - i) for i in [*range(100), *range(50)]]
    moves = {("O", "O"), ("O", "B-X"), ("B-X", "I-X"), ("I-X", "I-X")}
    crf = CRF(constraints=moves).fit([[[]] * 101] * len(y), y)
    x = [[]] * 5000
    with pytest.raises(ValueError, match=r"more than 2,000 spans .* overlap at position"):
        crf.predict_spans([x], threshold=1e-12)
