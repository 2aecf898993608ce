"""The CRF's objective and gradient, and what a fitted model computes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import CRF
from fastcrf._core.threads import Team
from fastcrf._linear.layout import Form
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import read_training_set
from fastcrf._optimize.objective import Evaluator
from tests.oracles import Enumeration, case_of, objective_of, toy_corpus

pytestmark = pytest.mark.usefixtures("every_build")


@pytest.mark.parametrize("k", [2, 5, 27])
@pytest.mark.parametrize("spread", [0.5, 150])  # the second needs the log-space kernel
@pytest.mark.parametrize(
    "structure",
    [
        Structure(Form.SEQUENCE, boundaries=True),
        Structure(Form.SEQUENCE, all_states=True, min_count=2, all_transitions=False),
        Structure(Form.SEQUENCE, boundaries=True, edge_features=["shape", "size"]),
        Structure(
            Form.SEQUENCE, all_transitions=False, boundaries=True, edge_features=["shape", "vector"]
        ),
    ],
)
def test_gradient_agrees_with_finite_differences(k, spread, structure):
    rng = np.random.default_rng(0)
    X, y = toy_corpus(40, k)
    X = [[{**item, "vector": rng.normal(size=2)} for item in x] for x in X]
    data = read_training_set([[], *X], [[], *y], rng.uniform(0.5, 2, 41), structure, Team(1))
    objective = LinearObjective(data, 0.3, 0.2, Team(1))
    w, is_weight = objective.zeros(), objective.is_weight()
    w[:] = rng.normal(0, spread, len(w)) * is_weight
    slope, value = np.empty_like(w), lambda: objective.value(w)
    assert_allclose(Evaluator(objective, w)(slope, slope).value, value(), rtol=1e-13)
    assert not slope[is_weight == 0].any()
    for i in rng.choice(np.flatnonzero(is_weight), 40):
        w[i] += 1e-5
        above = value()
        w[i] -= 2e-5
        assert_allclose(slope[i], (above - value()) / 2e-5, atol=2e-10 * above)
        w[i] += 1e-5


@pytest.mark.parametrize(
    "options", [{}, {"edge_features": ["shape", "size"]}, {"c1": 0.5, "boundaries": False}]
)
def test_predictions_agree_with_enumeration_over_the_public_weights(options):
    X, y = toy_corpus()
    crf, (new, _) = CRF(**options).fit(X, y), toy_corpus(12, longest=4, seed=1)
    assert_allclose(crf.objective_, objective_of(crf, X, y), rtol=1e-12)
    truths = [Enumeration(case_of(crf, items)) for items in new]
    assert crf.predict(new) == [[crf.classes_[a] for a in truth.best()] for truth in truths]
    assert_allclose(crf.chain(new).log_partition(), [truth.log_z for truth in truths], atol=1e-10)
    for truth, rows, best in zip(
        truths, crf.predict_proba(new), crf.predict_nbest(new, 3), strict=True
    ):
        assert_allclose(rows, truth.marginals(), atol=1e-10)
        assert_allclose(np.exp([d.score for d in best]), np.sort(truth.p)[::-1][:3], atol=1e-10)
        assert best[0].path == [crf.classes_[a] for a in truth.best()]


@pytest.mark.slow
def test_a_sequence_longer_than_sixteen_bits_of_positions():
    X, y = toy_corpus(400, k=17)
    items, labels = (
        [item for x in X for item in x] * 35,
        [label for some in y for label in some] * 35,
    )
    assert len(items) > 2**16
    crf = CRF(tol=1e-2).fit([items, *X], [labels, *y])
    assert_allclose(crf.objective_, objective_of(crf, [items, *X], [labels, *y]), rtol=1e-9)
    assert_array_equal(crf.predict([items])[0][-9:], crf.predict([items[-500:]])[0][-9:])
