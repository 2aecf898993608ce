"""Long sequences: messages between segments, and calls short enough for Ctrl-C."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcrf import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf._hmm.data import record
from fastcrf._hmm.passes import forward_backward
from tests.hmm_oracles import assert_same_params, quiet_fit, random_model


@pytest.mark.parametrize("faint", [0.1, 1e-30])  # the second sends segments to logs
@pytest.mark.parametrize(("k", "size"), [(2, 2), (3, 4), (4, 9), (2, 30), (4, 60), (7, 4)])
def test_symbols_are_carried_in_runs_as_one_by_one(k, size, faint, monkeypatch, every_build):
    rng = np.random.default_rng(size)
    table = rng.dirichlet(np.ones(size), k) * np.where(np.arange(size), faint, 1)
    chain = {"startprob": rng.dirichlet(np.ones(k)), "transmat": rng.dirichlet(np.ones(k), k)}
    table /= table.sum(axis=1, keepdims=True)
    hmm = CategoricalHMM.from_params(emissionprob=table, max_iter=1, **chain)
    x = [None if rng.random() < 0.05 else symbol for symbol in rng.integers(size, size=2003)]
    whole, params = hmm.chain(x), quiet_fit(CategoricalHMM(**hmm.get_params()), x)
    monkeypatch.setattr(forward_backward, "LONGEST_WHOLE", 1)
    monkeypatch.setattr(forward_backward, "BLOCK", 1)
    assert_allclose(hmm.score(x), whole.log_partition(), 1e-12)
    assert_allclose(hmm.predict_proba(x), whole.marginals(), atol=1e-11)
    assert_same_params(quiet_fit(hmm, x), params)


@pytest.mark.parametrize("m", range(24, 30))
@pytest.mark.parametrize("kind", ["symbols", "diag"])
def test_a_narrow_model_at_every_phase_of_its_rescaling(kind, m, every_build):
    hmm = random_model(kind, 2)
    x = hmm.sample(m, 0)[0]
    assert_allclose(hmm.predict_proba(x), hmm.chain(x).marginals(), atol=1e-13)


@pytest.mark.parametrize(
    "hmm",
    [CategoricalHMM(3), PoissonHMM(3), GaussianHMM(3), GMMHMM(2, covariance_type="full", n_mix=2)],
    ids=lambda hmm: type(hmm).__name__,
)
def test_a_fit_on_one_huge_sequence_makes_only_short_calls(hmm, monkeypatch):
    """Ctrl-C is seen between calls. The limits are shrunk, so that this sequence is huge."""
    n, sizes, sort = 40_000, [], np.sort
    plan = forward_backward.ForwardBackward._calls

    def calls(self, offsets, low, high):
        found = plan(self, offsets, low, high)
        sizes.extend(offsets[b] - offsets[a] for a, b in found)
        return found

    monkeypatch.setattr(forward_backward, "LONGEST_CALL", 100_000)
    monkeypatch.setattr(forward_backward.ForwardBackward, "_calls", calls)
    monkeypatch.setattr(record, "_MOST_SORTED", 4096)
    monkeypatch.setattr(np, "sort", lambda a, **more: sizes.append(len(a)) or sort(a, **more))
    X = np.random.default_rng(0).poisson(3, n)
    quiet_fit(hmm.set_params(max_iter=1, algorithm="baum-welch"), X)
    assert 0 < max(sizes) <= n / 8
