"""Scores, against conlleval, seqeval and scikit-learn."""

import itertools
import pickle

import conlleval
import numpy as np
import pytest
import seqeval.scheme
import sklearn.metrics
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from seqeval.metrics.v1 import precision_recall_fscore_support
from sklearn.model_selection import cross_val_score

from fastcrf import CRF, MaxEnt, metrics
from fastcrf._labels.schemes import Scheme

SCHEMES = {"IOB1": "BI", "IOB2": "BI", "IOE1": "IE", "IOE2": "IE"}
SCHEMES |= {"IOBES": "BIES", "BILUO": "BILU", "BMES": "BMES"}
AS_IN_SEQEVAL = [scheme for scheme in SCHEMES if scheme != "IOE1"]  # there it loses a lone E


def labellings(scheme):
    tags = st.sampled_from(
        ["O", *(f"{letter}-{kind}" for letter in SCHEMES[scheme] for kind in "XY")]
    )
    pair = st.tuples(tags, tags) | tags.map(lambda tag: (tag, tag))
    return st.lists(st.lists(pair, min_size=1, max_size=6), min_size=1, max_size=3).map(
        lambda rows: [[[pair[side] for pair in row] for row in rows] for side in (0, 1)]
    )


def in_iobes(y):
    """The peers know fewer letters."""
    return [[tag.translate(str.maketrans("MLU", "IES")) for tag in row] for row in y]


def peer_scheme(scheme):
    return getattr(seqeval.scheme, "IOBES" if len(SCHEMES[scheme]) == 4 else scheme)


@pytest.mark.parametrize("scheme", AS_IN_SEQEVAL)
@settings(max_examples=25)
@given(data=st.data())
def test_strict_scores_agree_with_seqeval(scheme, data):
    y, average = data.draw(labellings(scheme)), data.draw(st.sampled_from(["micro", "macro"]))
    ours = metrics.span_scores(*y, strict=True, scheme=scheme, average=average)
    theirs = [seqeval.scheme.Entities(in_iobes(side), peer_scheme(scheme)) for side in y]
    assume(any(side.unique_tags for side in theirs))
    options = {"average": average, "scheme": peer_scheme(scheme), "zero_division": 0}
    assert ours == pytest.approx(precision_recall_fscore_support(*map(in_iobes, y), **options))


@pytest.mark.parametrize("scheme", AS_IN_SEQEVAL)
def test_every_short_labelling_has_seqevals_strict_spans(scheme):
    labels = ["O", *(f"{letter}-{kind}" for letter in SCHEMES[scheme] for kind in "XY")]
    n = 4 if len(labels) == 5 else 3
    paths = np.array(list(itertools.product(range(len(labels)), repeat=n)))
    reading = Scheme.of(labels, scheme, "")
    spans = reading.spans(paths.ravel(), np.arange(len(paths) + 1) * n, strict=True)
    theirs = seqeval.scheme.Entities(
        in_iobes(np.array(labels)[paths].tolist()), peer_scheme(scheme)
    )
    assert [(a, b, reading.names[kind]) for a, b, kind in zip(*spans, strict=True)] == [
        (n * e.sent_id + e.start, n * e.sent_id + e.end, e.tag)
        for own in theirs.entities
        for e in own
    ]


@pytest.mark.parametrize("scheme", SCHEMES)
@settings(max_examples=25)
@given(data=st.data())
def test_lenient_scores_agree_with_conlleval(scheme, data):
    y = data.draw(labellings(scheme))
    lines = [
        line
        for rows in zip(*map(in_iobes, y), strict=True)
        for line in [*(f"w {a} {b}" for a, b in zip(*rows, strict=True)), ""]
    ]
    counts = conlleval.evaluate(lines)["overall"]["chunks"]["stats"]
    right, found, true = counts["correct"], counts["pred"], counts["gold"]
    expected = right / max(found, 1), right / max(true, 1), 2 * right / max(found + true, 1), true
    assert metrics.span_scores(*y, scheme=scheme) == pytest.approx(expected)


@pytest.mark.parametrize(
    "tags", ["I-P I-P O I-L B-L", "I-P E-P O E-L E-L", "I-P E-P I-P O I-L", "B-P I-P O B-L B-L"]
)
def test_strict_scores_find_the_scheme_of_the_true_labels(tags):
    assert metrics.span_scores([tags.split()], [tags.split()], strict=True) == (1, 1, 1, 3)


@pytest.mark.parametrize(
    ("tags", "scheme", "message"),
    [
        ("I-P E-P", "IOB1", "'E-P' is not a IOB1 tag"),
        ("B-P I-P", "IOE2", "'B-P' is not a IOE2 tag such as I-PER"),
        ("I-P O " * 20, "IOB2", "ill-formed in BIO; they follow IOB1"),
        ("B-P O E-P O S-P", "auto", "ill-formed in BIOES"),
    ],
)
def test_labels_that_do_not_fit_the_scheme_are_refused(tags, scheme, message):
    with pytest.raises(ValueError, match=message):
        metrics.span_f1([tags.split()], [tags.split()], strict=True, scheme=scheme)


def test_integer_tags_with_their_names():
    names, true, predicted = ["O", "B-P", "I-P"], [[-100, 1, -100, 2, 0]], [[7, 1, 0, 2, 1]]
    for form in list, np.array:
        y = form(true), form(predicted)
        assert metrics.span_scores(*y, names=names) == (0.5, 1, 2 / 3, 1)
        assert metrics.token_accuracy(*y, names=names) == 2 / 3
        assert metrics.confusion_matrix(*y, names=names).tolist() == [
            [0, 1, 0],
            [0, 1, 0],
            [0, 0, 1],
        ]
    with pytest.raises(ValueError, match="names="):
        metrics.span_f1(true, predicted)
    with pytest.raises(ValueError, match="sequence 0, position 1: label -1 has none"):
        metrics.span_f1([[-100, -1]], [[0, 0]], names=names)


def test_tags_that_are_spelled_otherwise():
    y = [["A-B-B", "A-B-I", "none", "C-B"]], [["A-B-B", "A-B-I", "none", "none"]]
    report = metrics.span_report(*y, suffix=True, outside="none", strict=True)
    assert report == {"A-B": (1, 1, 1, 1), "C": (0, 0, 0, 1)}
    with pytest.raises(ValueError, match=r"suffix=True.*outside='none'"):
        metrics.span_f1(*y)


def test_confusions_and_averages_agree_with_scikit_learn():
    true, predicted = np.random.default_rng(0).choice(list("abcd"), (2, 5, 4)).tolist()
    predicted[0][0] = "e"
    flat = np.ravel(true), np.ravel(predicted)
    for options in (
        {},
        {"labels": list("caz")},
        *({"normalize": n} for n in ("true", "pred", "all")),
    ):
        expected = sklearn.metrics.confusion_matrix(*flat, **options)
        assert metrics.confusion_matrix(true, predicted, **options) == pytest.approx(expected)
    for average in "micro", "macro", "weighted":
        expected = sklearn.metrics.precision_recall_fscore_support(
            *flat, average=average, zero_division=0
        )
        assert metrics.label_report(true, predicted).average(average)[:3] == pytest.approx(
            expected[:3]
        )


def test_a_stray_inside_tag_is_right_only_under_conlleval():
    y = [["B-X", "I-X"]], [["I-X", "I-X"]]
    assert (metrics.span_f1(*y), metrics.span_f1(*y, strict=True)) == (1, 0)


def test_plain_labels():
    y = [["VERB", "VERB", "NOUN"], [], ["ADJ"]], [["VERB", "VERB", "X"], [], ["ADJ"]]
    assert (metrics.token_accuracy(*y), metrics.sequence_accuracy(*y)) == (3 / 4, 2 / 3)
    report = metrics.label_report(*y)
    assert report == {
        "ADJ": (1, 1, 1, 1),
        "NOUN": (0, 0, 0, 1),
        "VERB": (1, 1, 1, 2),
        "X": (0, 0, 0, 0),
    }
    assert str(report).splitlines()[-1].split() == ["overall", *["75.00%"] * 3, "4"]
    assert metrics.span_f1(*y, scheme="runs") == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="is not a BIO tag"):
        metrics.span_f1(*y)


@pytest.mark.parametrize(
    ("y_true", "y_pred", "message"),
    [
        (["O"], ["O"], "a list of labels for each"),
        ([["O"]], [], "1 sequences but"),
        ([["O"]], [["O", "O"]], "sequence 0 has 1"),
        ([[]], [[]], "no data"),
        ([[], [None]], [[], ["O"]], "sequence 1 holds None"),
    ],
)
def test_bad_input(y_true, y_pred, message):
    with pytest.raises(ValueError, match=message):
        metrics.token_accuracy(y_true, y_pred)


def test_scorers_work_in_scikit_learn():
    scorer = pickle.loads(pickle.dumps(metrics.scorer(metrics.span_f1, strict=True)))
    X, y = [["in", "Oslo"], ["Lima"]] * 4, [["O", "B-C"], ["B-C"]] * 4
    assert cross_val_score(CRF(template="words"), X, y, scoring=scorer, cv=2).tolist() == [1, 1]


def test_every_run_is_whole_even_if_strict():
    labels = [["a", "a", "b"]]
    strict = metrics.span_report(labels, labels, scheme="runs", strict=True)
    assert str(strict) == str(metrics.span_report(labels, labels, scheme="runs"))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_strict_scores_keep_every_span_of_a_well_formed_labelling(scheme):
    labels = ["O", *(f"{letter}-{kind}" for letter in SCHEMES[scheme] for kind in "XY")]
    crf = CRF().fit([[["a"]] * len(labels)], [labels]).with_constraints(scheme)
    y = [best.path for best in crf.predict_nbest([[["a"]] * 4], 10_000)[0]]
    reports = (metrics.span_report(y, y[::-1], strict=own, scheme=scheme) for own in (True, False))
    assert next(reports) == next(reports)


def test_strict_ioe1_counts_a_missed_span_and_no_needless_end():
    true = [["E-X", "I-X"]]
    assert metrics.span_scores(true, [["O", "I-X"]], strict=True, scheme="IOE1")[:2] == (1, 0.5)
    assert metrics.span_f1(true, [["E-X", "O"]], strict=True, scheme="IOE1") == 0


@pytest.mark.parametrize("form", [list, np.array, lambda y: np.array(y, float)])
def test_every_metric_leaves_out_minus_100(form):
    padded = form([[-100, 1, -100, 2], [-100] * 4, [0, 1, -100, -100]])
    predicted = form([[0, 1, 7, 2], [0] * 4, [0, 0, -100, 0]])
    bare = [[1, 2], [0, 1]], [[1, 2], [0, 0]]
    assert metrics.token_accuracy(padded, predicted) == 3 / 4
    assert metrics.sequence_accuracy(padded, predicted) == 1 / 2
    assert metrics.label_report(padded, predicted) == metrics.label_report(*bare)
    assert (metrics.confusion_matrix(padded, predicted) == metrics.confusion_matrix(*bare)).all()
    assert metrics.span_f1(padded, predicted, scheme="runs") == metrics.span_f1(
        *bare, scheme="runs"
    )


def test_minus_100_is_left_out_among_tags_and_by_score():
    assert metrics.span_f1([["B-X", -100, "I-X"]], [["B-X", "O", "I-X"]]) == 1
    x = [["a"], ["b"]]
    assert CRF().fit([x], [[0, 1]]).score([x], [[-100, 1]]) == 1
    assert MaxEnt().fit(x, [0, 1]).score(x, [-100, 1]) == 1
    assert MaxEnt().fit(x, [0, -100]).score(x, [-100, -100]) == 1 / 2  # here it is a class


def test_a_bare_letter_among_tags_with_kinds_is_refused():
    X, y = [["New", "York"]], [["B-LOC", "I"]]
    for call in (
        lambda: metrics.span_f1(y, y),
        lambda: metrics.span_f1([["LOC-B", "I"]], [["O", "O"]], suffix=True),
        lambda: CRF(template="words").fit(X, y).predict_spans(X),
        lambda: CRF(template="words", constraints="BIO").fit(X, y),
    ):
        with pytest.raises(ValueError, match="'I' has no kind, unlike"):
            call()
    assert metrics.span_f1([["B", "I", "O"]], [["B", "I", "O"]]) == 1
