"""The rate of SGD."""

import pytest

from fastcrf import CRF
from tests.oracles import toy_corpus


@pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")
def test_a_few_passes_come_near_the_minimum():
    X, y = toy_corpus()
    rough = CRF(algorithm="sgd", max_iter=20, n_jobs=1, random_state=0).fit(X, y)
    assert rough.objective_ == pytest.approx(CRF().fit(X, y).objective_, rel=0.02)
