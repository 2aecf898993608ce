"""What a fitted model says of data, labels and parameters that its training never showed."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcrf import HMM, CategoricalHMM, GaussianHMM, InfeasibleError, PoissonHMM, load
from fastcrf import emissions as e
from tests.hmm_oracles import quiet_fit

RARE = np.log(1e-10)
SYMBOL_MODELS = [CategoricalHMM, lambda k=None: HMM(k, emissions=e.Categorical())]
LEVELS = np.random.default_rng(0).normal(np.repeat([0, 10, 0, 10], 50))


def coins(**options):
    chain = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.1, 0.9]]}
    emissions = {"emissionprob": [[0.9, 0.1, 0], [0.2, 0.8, 0]], "symbols": ["h", "t", "edge"]}
    return CategoricalHMM.from_params(**chain, **emissions, **options)


def test_every_score_charges_an_unseen_symbol_and_decoding_ignores_it():
    hmm, X, blanked = coins(), ["h", "?", "t", "edge", None], ["h", None, "t", None, None]
    expected, stream = hmm.score(blanked) + 2 * RARE, hmm.stream()
    assert_allclose([stream.update(x) for x in X], hmm.filter(blanked))
    scores = hmm.score(X), hmm.score_sequences(X)[0], hmm.chain(X).log_partition()
    assert_allclose([*scores, stream.log_likelihood, hmm.n_parameters_ - hmm.aic(X) / 2], expected)
    assert_allclose(hmm.bic(X), hmm.n_parameters_ * np.log(4) - 2 * expected)
    assert_allclose(hmm.predict_proba(X), hmm.predict_proba(blanked))
    assert hmm.predict(X) == hmm.predict(blanked)
    assert coins(unseen="missing").score(X) == hmm.score(blanked)


def test_a_long_run_of_unseen_symbols_does_not_underflow():
    assert_allclose(coins().score("h" + "?" * 5000), coins().score("h") + 5000 * RARE)


@pytest.mark.parametrize("kind", SYMBOL_MODELS)
def test_a_model_for_each_language_classifies_by_score(kind):
    rng, alphabets = np.random.default_rng(0), ["aeinst th", "aeinst äü", "aeinst éç"]

    def text(alphabet, n):
        return "".join(rng.choice(list(alphabet), n))

    models = [kind(1).fit(text(alphabet, 2000)) for alphabet in alphabets]
    for number, alphabet in enumerate(alphabets):
        texts = [text(alphabet, 60) for _ in range(20)]
        assert (np.argmax([m.score_sequences(texts) for m in models], axis=0) == number).all()


@pytest.mark.parametrize("symbol", ["?", "edge"])
def test_unseen_symbols_may_be_impossible_or_an_error(symbol, tmp_path):
    coins(unseen="impossible").save(tmp_path / "model")
    X, hmm = [["h", None], ["t", symbol]], load(tmp_path / "model")
    assert hmm.score_sequences(X).tolist() == [coins().score(X[0]), -np.inf]
    with pytest.raises(InfeasibleError, match=r"sequence 1 .* position 1"):
        hmm.predict(X)
    stream = hmm.stream()
    stream.update("h")
    with pytest.raises(InfeasibleError, match="position 1"):
        stream.update(symbol)
    for method in coins(unseen="error").score, coins(unseen="error").predict:
        with pytest.raises(ValueError, match=r"sequence 1, position 1: no state emits"):
            method(X)


@pytest.mark.parametrize("unseen", ["rare", "error"])
def test_held_out_data_may_hold_unseen_symbols(unseen):
    hmm = CategoricalHMM(2, unseen=unseen).fit("aabbab" * 9, validation=("ab?ba", None))
    best = min(entry["validation_loss"] for entry in hmm.history_)
    assert_allclose(best, -hmm.set_params(unseen="rare").score("ab?ba") / 5)


@pytest.mark.parametrize("kind", SYMBOL_MODELS)
def test_known_symbols_in_a_new_order_have_a_path(kind):
    hmm = kind(3).set_params(tol=0, max_iter=200)
    assert np.isfinite(quiet_fit(hmm, "abc" * 50).score("aacbb"))


def test_an_outcome_that_a_multinomial_never_saw_stays_possible():
    hmm = HMM(1, emissions=e.Multinomial()).fit(np.array([[1, 2, 0], [2, 1, 0]]))
    assert -np.inf < hmm.score(np.array([[1, 1, 1]])) < RARE


@pytest.mark.parametrize("hmm", [GaussianHMM(2), HMM(2, emissions=e.Gaussian())])
def test_new_data_may_begin_in_any_state(hmm):
    hmm.fit(LEVELS)
    assert hmm.predict([10] * 5) == [hmm.predict(LEVELS)[-1]] * 5
    assert_allclose(np.sort(hmm.startprob_), [0.25, 0.75])


def test_the_default_start_keeps_given_zeros_and_change_points():
    assert GaussianHMM(init={"startprob": [1, 0]}).fit(LEVELS).startprob_.tolist() == [1, 0]
    x = np.random.default_rng(0).normal(np.repeat([2, 0], [28, 72]))
    path = GaussianHMM(2).fit(x).predict(x)
    assert_allclose(np.flatnonzero(np.diff(path)), [27], atol=2)


@pytest.mark.parametrize("labels", ["DVN", "NVD", "VVV"])
@pytest.mark.parametrize("kind", SYMBOL_MODELS)
def test_held_out_labels_have_a_finite_score(kind, labels):
    held_out = list("abc"), list(labels)
    hmm = kind().fit([list("abca")] * 2, [list("DNVD")] * 2, validation=held_out)
    assert np.isfinite(hmm.score(*held_out))


def test_a_labelled_fit_keeps_a_move_that_was_given_as_zero():
    hmm = CategoricalHMM(init={"transmat": [[0.5, 0.5], [0, 1]]}).fit("aabb", "XXYY")
    assert hmm.score("ba", "YX") == -np.inf


def test_criteria_take_weights_as_repeats():
    X, weights = np.split(LEVELS, [120, 130, 160]), [3, 0, 1, 2]
    repeated = [x for x, weight in zip(X, weights, strict=True) for _ in range(weight)]
    weighted, plain = GaussianHMM(2).fit(X, sample_weight=weights), GaussianHMM(2).fit(repeated)
    assert_allclose(weighted.aic(X, sample_weight=weights), plain.aic(repeated))
    assert_allclose(weighted.bic(X, sample_weight=weights), plain.bic(repeated))
    assert_allclose(weighted.summary(X, sample_weight=weights).bic, plain.bic(repeated))


def test_sorting_keeps_the_meaning_of_numbered_labels(tmp_path):
    y = 1 * (LEVELS < 5)
    GaussianHMM().fit(LEVELS, y).save(tmp_path / "model")
    hmm = load(tmp_path / "model").sort_states("means")
    assert hmm.classes_ == [1, 0]
    assert (hmm.predict(LEVELS) == y).all()
    assert (hmm.sort_states("means").predict(LEVELS) == y).all()


def test_params_can_be_assigned_but_not_changed_in_place():
    hmm = PoissonHMM(2).fit([1, 0, 2, 1, 9, 12, 10, 11])
    for change in (
        lambda params: params.__setitem__("lambdas", [[1], [2]]),
        lambda params: params.update(lambdas=[[1], [2]]),
        lambda params: params.pop("lambdas"),
        lambda params: params["lambdas"].fill(3),
    ):
        with pytest.raises(ValueError, match="read-only"):
            change(hmm.params_)
    hmm.params_ = {"lambdas": [5, 5]}
    assert hmm.score([4]) == pytest.approx(np.log(5**4 / 24) - 5)
    with pytest.raises(ValueError, match="transmat"):
        hmm.params_ = {"lambdas": [1, 2], "transmat": [[1, 1], [1, 1]]}
    with pytest.raises(ValueError, match="no parameter 'means'"):
        hmm.params_ = {"means": [1, 2]}
    for own in (
        dict(hmm.params_),
        copy.deepcopy(hmm.params_),
        pickle.loads(pickle.dumps(hmm.params_)),
    ):
        assert own.pop("lambdas").tolist() == [[5], [5]]


@pytest.mark.parametrize(
    ("family", "params", "level"),
    [
        (e.Gaussian(lags=2), {"coef": [[100, 0.6, 0.3], [500, 0.5, 0]], "variance": [1, 1]}, 1000),
        (e.StudentT(lags=1), {"coef": [[10, 0.99]] * 2, "scale": [1, 1], "df": [9, 9]}, 1000),
        (e.Poisson(lags=1), {"coef": [[np.log(1e4) - 0.5, 5e-5]] * 2}, 10_000),
        (e.Gaussian(lags=1), {"coef": [[0, 1]] * 2, "variance": [1, 1]}, 0),
    ],
)
def test_a_sampled_autoregression_begins_at_its_long_run_mean(family, params, level):
    chain = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.2, 0.8]]}
    hmm = HMM.from_params(emissions=family, **chain, **params)
    assert_allclose([hmm.sample(3, seed)[0] for seed in range(5)], level, rtol=0.04, atol=8)
