"""Constraints, partial labels, `allowed`, spans and explanations, against enumeration."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from seqeval.metrics.sequence_labeling import get_entities

import fastcrf
from fastcrf import CRF, MEMM, InfeasibleError, MaxEnt
from fastcrf._core.threads import Team
from fastcrf._linear.layout import Form
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import read_training_set
from fastcrf._optimize.objective import Evaluator
from tests.oracles import Case, Enumeration, case_of, penalty_of, toy_corpus

X, PLAIN = toy_corpus(50, k=3, longest=4)
NEW = toy_corpus(8, k=3, longest=4, seed=1)[0]


def tagged(labels, letters):
    """Runs of L1 and of L2 as spans, with these letters for first, inner, last and lone."""
    tags = []
    for label, run in itertools.groupby(labels):
        n = len(list(run))
        roles = letters[3] if n == 1 else letters[0] + letters[1] * (n - 2) + letters[2]
        tags += ["O"] * n if label == "L0" else [f"{role}-{label}" for role in roles]
    return tags


BIO, BIOES = ([tagged(labels, letters) for labels in PLAIN] for letters in ("BIIB", "BIES"))


def blurred(y, seed=0):
    rng = np.random.default_rng(seed)
    return [[[s, s, None, {s, y[0][0]}][rng.integers(4)] for s in labels] for labels in y]


def truth_of(model, items):
    case = case_of(model, items)
    if isinstance(model, MEMM):
        scores = case.scores.copy()
        scores[0] += case.start
        scores[-1] += case.end
        steps = case.tables + scores[1:, None]
        with np.errstate(divide="ignore"):
            sums = np.nan_to_num(logsumexp(steps, axis=2, keepdims=True), neginf=0)
        case = Case(
            0 * case.scores, steps - sums, scores[0] - logsumexp(scores[0]), np.zeros(len(case.end))
        )
    return Enumeration(case)


def matching(truth, model, marks):
    def fits(label, mark):
        return mark is None or label == mark or (isinstance(mark, set) and label in mark)

    names = model.classes_
    return np.array([all(map(fits, (names[a] for a in path), marks)) for path in truth.paths])


@pytest.mark.parametrize("kind", [CRF, MEMM])
@pytest.mark.parametrize("edges", [None, ["shape"]])
@pytest.mark.parametrize(
    ("y", "constraints"),
    [(BIO, "BIO"), (BIOES, "BIOES"), (blurred(BIO), "BIO"), (blurred(PLAIN), None)],
)
def test_objective_and_predictions(kind, edges, y, constraints, every_build):
    model = kind(constraints=constraints, edge_features=edges, tol=1e-2).fit(X[:25], y[:25])
    loss = 0
    for items, marks in zip(X[:25], y, strict=False):
        truth = truth_of(model, items)
        loss -= logsumexp(truth.scores[matching(truth, model, marks)]) - (kind is CRF) * truth.log_z
    assert_allclose(model.objective_, loss + penalty_of(model), rtol=1e-10)
    for items, labels, rows in zip(NEW, model.predict(NEW), model.predict_proba(NEW), strict=True):
        truth = truth_of(model, items)
        assert labels == [model.classes_[a] for a in truth.best()]
        assert_allclose(rows, truth.marginals(), atol=1e-12)
        assert_allclose(model.chain([items]).marginals(), rows, atol=1e-12)


@pytest.mark.parametrize("form", Form)
@pytest.mark.parametrize("spread", [0.5, 150])
@pytest.mark.parametrize("y", [BIOES, blurred(BIOES)])
def test_gradient_agrees_with_finite_differences(form, spread, y, every_build):
    rng, chained = np.random.default_rng(0), form is not Form.SAMPLE
    structure = Structure(
        form,
        boundaries=chained,
        edge_features=["size"] * chained,
        constraints="BIOES" if chained else None,
    )
    data = read_training_set([[], *X], [[], *y], rng.uniform(0.5, 2, 51), structure, Team(1))
    w, is_weight = data.layout.zeros(), data.layout.is_weight()
    w[:] = rng.normal(0, spread, len(w)) * is_weight
    objective, slope, spare = (
        Evaluator(LinearObjective(data, 0, 0.2, Team(1)), w),
        w.copy(),
        w.copy(),
    )
    objective(slope, slope)
    for i in rng.choice(np.flatnonzero(is_weight), 40):
        w[i] += 1e-5
        above = objective(spare, spare).value
        w[i] -= 2e-5
        assert_allclose(
            slope[i], (above - objective(spare, spare).value) / 2e-5, atol=2e-10 * above
        )
        w[i] += 1e-5


@pytest.mark.parametrize(
    ("kind", "algorithm"), [(CRF, "sdca"), (CRF, "iis"), (MEMM, "gis"), (MEMM, "iis")]
)
def test_every_solver_honours_constraints(kind, algorithm):
    words = [[{"word": item["word"]} for item in x] for x in X]
    least = kind(constraints="BIOES", algorithm="lbfgs", tol=1e-9).fit(words, BIOES).objective_
    model = kind(constraints="BIOES", algorithm=algorithm, tol=1e-7).fit(words, BIOES)
    assert model.objective_ == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("algorithm", ["auto", "sgd", "perceptron"])
def test_a_tempting_forbidden_step_has_probability_zero(algorithm, tmp_path):
    words, tags = [["x"], ["New", "York"]] * 9, [["O"], ["B-X", "I-X"]] * 9
    CRF(template="words", constraints="BIO", algorithm=algorithm).fit(words, tags).save(
        tmp_path / "m"
    )
    crf = fastcrf.load(tmp_path / "m")
    assert crf.predict([["x", "York"]], allowed=[["O", None]])[0][1] != "I-X"
    assert crf.chain([["x", "York"]]).span_probability(0, [2, 1]) == 0
    assert crf.predict_proba([["York"]])[0][0, 1] == 0
    assert crf.transitions_[2, 1] == crf.start_[1] == -np.inf


def test_explicit_pairs_and_their_boundaries():
    pairs = {("a", "b"), ("b", "a"), ("b", "unmet"), (None, "a")}
    crf = CRF(constraints=pairs).fit([[{}] * 2], [["a", "b"]])
    assert crf.predict([[{}] * 3]) == [["a", "b", "a"]]
    crf.set_params(constraints=pairs | {("b", None)}).fit([[{}] * 2], [["a", "b"]])
    long = [[{}] * 2] * 9000 + [[{}] * 3]
    for call in crf.predict, crf.predict_proba, lambda X: crf.predict_nbest(X, 2):
        with pytest.raises(InfeasibleError, match="sequence 9000 "):
            call(long)


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"constraints": "BIO"}, ["O", "I-X"], "sequence 1, position 1.*'I-X' follow 'O'; convert"),
        ({"constraints": "BIO"}, ["I-X", "O"], "position 0.*come first"),
        ({"constraints": "BMES"}, ["S", "B"], "position 1.*end a sequence"),
        ({"constraints": "BIO"}, ["O", {"I-X", "I-Y"}], "sequence 1 has no possible.*position 1"),
        ({"constraints": "BIO"}, ["O", "VERB"], "'VERB' is not a BIO tag"),
        ({"constraints": "bio"}, ["O", "O"], "constraints must be"),
        ({"constraints": [([], "O")]}, ["O", "O"], "pairs of labels"),
        ({}, [None, None], "no position has a label"),
        *(
            ({"algorithm": name}, ["O", None], "non-convex")
            for name in ("sgd", "perceptron", "gis")
        ),
    ],
)
def test_bad_labels_are_named(options, labels, message):
    with pytest.raises(ValueError, match=message):
        CRF(**options).fit([[], [{}, {}]], [[], labels])


def test_unknown_labels_change_nothing_that_they_should_not():
    whole = CRF(all_states=True, tol=1e-10).fit(X, PLAIN)
    more = CRF(all_states=True, tol=1e-10).fit(X + X[:2], [*PLAIN, None, [None] * len(X[1])])
    assert more.objective_ == pytest.approx(whole.objective_, rel=1e-8)
    assert more.gap_ is None
    assert CRF().fit(X, [[{s} for s in labels] for labels in PLAIN]).gap_ is not None
    best = whole.predict(X)
    assert whole.score(X, blurred(best)) == 1
    assert CRF().fit(X, PLAIN, validation=(X, blurred(PLAIN))).history_[0]["validation_loss"] > 0
    maxent = MaxEnt().fit([["a"], ["b"], ["c"]], [{0, 1}, {1, 2}, None])
    assert maxent.predict([["a", "b"]]).tolist() == [1]


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_allowed_conditions_the_prediction(kind):
    model = kind().fit(X, PLAIN)
    allowed = blurred([["L2", "L0", "L1", "L1"][: len(x)] for x in NEW])
    found = model.predict(NEW, allowed=allowed), model.predict_proba(NEW, allowed=allowed)
    for items, marks, labels, rows in zip(NEW, allowed, *found, strict=True):
        truth = truth_of(model, items)
        truth.scores[~matching(truth, model, marks)] = -np.inf
        truth.log_z = logsumexp(truth.scores)
        assert labels == [model.classes_[a] for a in truth.best()]
        assert labels == model.predict_nbest([items], 2, allowed=[marks])[0][0].path
        assert_allclose(rows, truth.marginals(), atol=1e-12)
    for wrong, message in [
        ([[None, {"L0", "?"}]], "position 1: '\\?' is not"),
        ([[None]], "1 labels in allowed"),
        ([], "more sequences than allowed"),
        ([None, None], "allowed has more"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict([[{}, {}]], allowed=wrong)


@pytest.mark.parametrize("kind", [CRF, MEMM])
@pytest.mark.parametrize(
    ("y", "options"),
    [(BIO, {}), (BIO, {"constraints": "BIO"}), (BIOES, {"edge_features": ["size"]}), (PLAIN, {})],
)
def test_span_probabilities_count_both_boundaries(kind, y, options):
    def spans(path):
        labels = [("I-" if y is PLAIN else "") + model.classes_[a] for a in path]
        return [(start, last + 1, name) for name, start, last in get_entities(labels)]

    model = kind(**options).fit(X, y)
    found = model.predict_spans([[], *NEW], "runs" if y is PLAIN else "auto")
    assert found[0] == []
    assert any(found)
    for items, own in zip(NEW, found[1:], strict=True):
        truth = truth_of(model, items)
        assert [span[:3] for span in own] == spans(truth.best())
        every = list(map(spans, truth.paths))
        for span in own:
            assert span.probability == pytest.approx(truth.p[[span[:3] in s for s in every]].sum())


def test_plain_labels_are_not_read_as_tags():
    with pytest.raises(ValueError, match='scheme="runs"'):
        CRF().fit(X, PLAIN).predict_spans(NEW)


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_an_explanation_adds_up_to_the_margin(kind):
    model, items = kind(edge_features=["shape"]).fit(X, PLAIN), max(NEW, key=len)
    chain, explanations = model.chain([items]), model.explain(items)
    assert [e.label for e in explanations] == model.predict([items])[0]
    path, weights = chain.viterbi().path, model.state_weights_.toarray()
    for j, e in enumerate(explanations):
        other = path.copy()
        other[j] = model.classes_.index(e.rival)
        margin = chain.score(path)[0] - chain.score(other)[0]
        assert sum(share for _, share in e.features) + e.context == pytest.approx(margin)
        row = weights[model.attributes_.index("size")]
        assert dict(e.features)["size"] == pytest.approx(
            items[j]["size"] * (row[path[j]] - row[other[j]])
        )
    assert model.explain([]) == []
    assert model.top_features("L1", 1) == [
        (model.attributes_[weights[:, 1].argmax()], weights[:, 1].max())
    ]


def test_maxent_explains_a_sample():
    model = MaxEnt(all_states=True).fit(np.eye(2), ["a", "b"])
    label, p, rival, features, context = model.explain(np.array([[2.0, 0]]))
    assert (label, rival, context) == ("a", "b", 0)
    assert features == [(0, pytest.approx(np.log(p / (1 - p))))]


def test_the_context_of_a_maxent_sample_is_the_intercept():
    model = MaxEnt().fit([["x"]] * 8 + [["y"]] * 3, list("aaaaaaabbbc"))
    for item in ["x"], ["y"], ["new"]:
        why, logs = model.explain(item, y="c"), np.log(model.predict_proba([item])[0])
        label = model.classes_.tolist().index(why.label)
        assert why.context == pytest.approx(model.intercept_[label] - model.intercept_[2])
        assert why.context > 0.1
        total = sum(share for _, share in why.features) + why.context
        assert total == pytest.approx(logs[label] - logs[2])


def test_a_length_that_the_constraints_rule_out_is_infeasible():
    crf = CRF(constraints=[(None, "A"), ("A", "B"), ("B", None)]).fit([[{}, {}]], [["A", "B"]])
    for predict in (crf.predict, crf.predict_proba):
        with pytest.raises(InfeasibleError, match="sequence 1"):
            predict([[{}, {}], [{}]])
