"""Scores, against seqeval."""

import pickle

import pytest
import seqeval.metrics
import seqeval.scheme
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score

from fastcrf import CRF, metrics


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("scheme", "letters", "theirs"), [("BIO", "BI", "IOB2"), ("BIOES", "BIES", "IOBES")]
)
@given(data=st.data())
def test_span_scores_agree_with_seqeval(strict, scheme, letters, theirs, data):
    tags = st.sampled_from(["O", *(f"{letter}-{kind}" for letter in letters for kind in "XY")])
    pair = st.tuples(tags, tags) | tags.map(lambda tag: (tag, tag))
    rows = data.draw(st.lists(st.lists(pair, min_size=1), min_size=1, max_size=4))
    y = [[[pair[side] for pair in row] for row in rows] for side in (0, 1)]
    options = {"mode": "strict", "scheme": getattr(seqeval.scheme, theirs)} if strict else {}
    ours = metrics.span_scores(*y, strict=strict, scheme=scheme)
    for name, value in zip(("precision", "recall", "f1"), ours, strict=False):
        assert value == pytest.approx(
            getattr(seqeval.metrics, f"{name}_score")(*y, zero_division=0, **options)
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
