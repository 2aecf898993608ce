"""Constraints on many labels make a sparse table, which the engine steps through as such."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import CRF, Chain
from tests.oracles import case_of, objective_of, toy_corpus

K = 96


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("algorithm", ["auto", "lbfgs"])
def test_a_fit_under_sparse_constraints_reaches_the_dense_optimum(algorithm):
    X, y = toy_corpus(300, K)
    y = [[f"{int(label[1:]):02}" for label in labels] for labels in y]
    pairs = {(f"{a:02}", f"{(a + step) % K:02}") for a in range(K) for step in (0, 1)}
    crf = CRF(constraints=pairs, algorithm=algorithm, tol=1e-6).fit(X, y)
    assert_allclose(crf.objective_, objective_of(crf, X, y), rtol=1e-9)
    assert len(crf.classes_) == K
    residuals = np.zeros((K, K))
    for items, labels, rows, path in zip(X, y, crf.predict_proba(X), crf.predict(X), strict=True):
        case = case_of(crf, items)  # with a table for each edge, so dense
        dense = Chain(case.scores, case.transitions, case.start, case.end)
        assert_allclose(rows, dense.marginals(), atol=1e-10)
        assert_array_equal(list(map(int, path)), dense.viterbi().path)
        gold = list(map(int, labels))
        residuals += dense.expected_transitions()
        np.subtract.at(residuals, (gold[:-1], gold[1:]), 1)
    slopes = residuals + 2 * crf.c2 * np.nan_to_num(crf.transitions_, neginf=0)
    assert abs(slopes).max() < 0.05
