"""The stand-ins, beside python-crfsuite and sklearn-crfsuite themselves."""

import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType

import numpy as np
import probablepeople
import pycrfsuite as real
import pytest
import sklearn_crfsuite as real_sklearn
import usaddress
from sklearn.model_selection import GridSearchCV

from fastcrf import compat
from fastcrf.compat import pycrfsuite as ours
from fastcrf.compat import sklearn_crfsuite
from fastcrf.compat.pycrfsuite._logparser import TrainLogParser
from fastcrf.compat.sklearn_crfsuite import scorers, utils
from tests.oracles import toy_corpus

X, Y = toy_corpus()
X = [[{**item, "short": len(item["word"]) < 5, "few": item["size"] > 2} for item in x] for x in X]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(module, algorithm=None, params=None, data=(X, Y), holdout=-1):
    trainer = module.Trainer(algorithm, params, verbose=False)
    for i, (x, y) in enumerate(zip(*data, strict=True)):
        trainer.append(x, y, i % 3)
    trainer.train("model", holdout)
    (tagger := real.Tagger()).open("model")
    return trainer.logparser, tagger.info()


def assert_same_weights(a, b, tolerance):
    assert a.labels == b.labels
    assert a.transitions == pytest.approx(b.transitions, abs=tolerance)
    assert a.state_features == pytest.approx(b.state_features, abs=tolerance)


@pytest.mark.parametrize("algorithm", [None, "lbfgs"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"feature.minfreq": 2, "feature.possible_transitions": True},
        {"feature.minfreq": -9, "c2": 0.3},
        {"feature.possible_states": True, "feature.possible_transitions": True},
    ],
)
def test_the_same_features_and_minimum(algorithm, params):
    params |= {"delta": 1e-10, "epsilon": 1e-6}
    (log, info), (their_log, theirs) = (
        trained(m, algorithm, params, holdout=1) for m in (ours, real)
    )
    assert log.featgen_num_features == their_log.featgen_num_features
    assert_same_weights(info, theirs, 2e-3)
    assert list(info.attributes) == sorted(theirs.attributes)
    assert log.last_iteration.keys() == their_log.last_iteration.keys()
    assert log.last_iteration["scores"] == their_log.last_iteration["scores"]
    for key in "loss", "avg_f1", "item_accuracy", "instance_accuracy":
        assert log.last_iteration[key] == pytest.approx(their_log.last_iteration[key], abs=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("ap", {}),
        ("arow", {"variance": 0.5, "gamma": 3}),
        *(("pa", {"type": kind, "c": 0.1}) for kind in range(3)),
        ("passive-aggressive", {"error_sensitive": False, "averaging": False}),
    ],
)
def test_online_steps_are_crfsuites_where_order_cannot_differ(algorithm, params):
    data = [[item for x in X[:9] for item in x]], [[label for y in Y[:9] for label in y]]
    params |= {"max_iterations": 4}
    (log, info), (their_log, theirs) = (trained(m, algorithm, params, data) for m in (ours, real))
    assert_same_weights(info, theirs, 2e-6)
    assert [i["loss"] for i in log.iterations] == pytest.approx(
        [i["loss"] for i in their_log.iterations]
    )


@pytest.mark.parametrize("algorithm", ["lbfgs", "l2sgd", "ap", "pa", "arow"])
def test_parameters_and_logs(algorithm):
    defaults = [list(m.Trainer(algorithm).get_params().items()) for m in (ours, real)]
    assert defaults[0] == defaults[1]
    params = {"max_iterations": 3} | ({"delta": 0} if algorithm == "lbfgs" else {})
    log, their_log = (trained(m, algorithm, params, holdout=0)[0] for m in (ours, real))
    assert log.last_iteration.keys() == their_log.last_iteration.keys()
    assert [event[0] for event in log.events] == [event[0] for event in their_log.events]
    again = ours._logparser.TrainLogParser()
    for line in their_log.log:
        again.feed(line)
    again.storing_seconds = again.storing_seconds or None  # the peer skips a time of 0
    assert vars(again) == vars(their_log)


@pytest.mark.parametrize("max_iterations", [1, 2, 5, 100])
@pytest.mark.parametrize(("c1", "c2"), [(0.1, 0.1), (0, 1), (0.1, 1e-3)])
def test_lbfgs_cut_short_ends_no_higher_than_the_peers(c1, c2, max_iterations):
    params = {"c1": c1, "c2": c2, "max_iterations": max_iterations}
    log, their_log = (trained(m, "lbfgs", params)[0] for m in (ours, real))
    assert len(log.iterations) <= max_iterations
    assert log.last_iteration["loss"] <= their_log.last_iteration["loss"] * (1 + 1e-4)


@pytest.mark.slow
def test_sgd_and_dual_passes_reach_the_minimum():
    data = toy_corpus(3000)
    least = trained(real, data=data)[0].last_iteration["loss"]
    for algorithm, excess in (None, 1e-4), ("l2sgd", 1e-2):
        assert trained(ours, algorithm, data=data)[0].last_iteration["loss"] < least * (1 + excess)


def test_items_follow_the_peers_rules():
    items = [
        "abc",
        MappingProxyType({"k": 5}),
        (b"b", "c"),
        {"a": {"b": ["c"], "d": False}, "e": ""},
    ]
    assert ours.ItemSequence(iter(items)).items() == real.ItemSequence(items).items()
    assert repr(ours.ItemSequence(items)) == repr(real.ItemSequence(items))
    with pytest.raises(TypeError, match="item 1"):
        ours.Trainer().append([{}, {"a": None}], ["x", "y"])


def test_the_tagger():
    trained(real)
    a, b = ours.Tagger(), real.Tagger()
    for tagger, name in (a, "a"), (b, "b"):
        tagger.open("model")
        tagger.dump(name)
    assert Path("a").read_text() == Path("b").read_text()
    assert vars(a.info()) == vars(b.info())
    assert a.tag(ours.ItemSequence(X[0])) == a.tag() == b.tag(X[0])
    assert a.probability(Y[0]) == pytest.approx(b.probability(Y[0]))
    for call, error in [
        (lambda: a.marginal("?", 0), RuntimeError),
        (lambda: a.marginal("L0", -1), ValueError),
        (lambda: a.probability([]), ValueError),
        (lambda: a.open("missing"), OSError),
        (lambda: a.open_inmemory(b"lCRF" * 99), ValueError),
        (lambda: ours.Tagger().tag([]), ValueError),
        (lambda: ours.Tagger().info(), RuntimeError),
        (lambda: ours.Trainer("ap").set("c1", 1), ValueError),
        (lambda: ours.Trainer().set("c1", "junk"), ValueError),
        (lambda: ours.Trainer().train("nowhere/model"), OSError),
    ]:
        with pytest.raises(error):
            call()
    assert (a.tag([]), a.probability([]), a.marginal("L0", 0)) == ([], 0, 0)
    ours.Trainer(verbose=False).train("empty")
    with a.open("empty"), b.open("empty"):
        assert a.labels() == b.labels() == []


def test_hooks_and_subclasses():
    class Impatient(ours.Trainer):
        def __init__(self):
            self.verbose = True

        def on_iteration(self, log, info):
            raise TimeoutError(info["num"])

    trainer = Impatient()
    trainer.append(X[0], Y[0])
    with pytest.raises(TimeoutError, match="1"):
        trainer.train("model")
    assert not Path("model").exists()


def test_a_subclass_may_use_any_private_name():
    class Trainer(ours.Trainer):
        def __init__(self):
            self._params = self._labels = self._sequences = self._algorithm = None

    class Tagger(ours.Tagger):
        def __init__(self):
            self.open("model")
            self._model = self._contents = self._open = "mine"

    (trainer := Trainer()).append(X[0], Y[0])
    trainer.train("model")
    assert len(Tagger().tag(X[0])) == len(X[0])


def test_a_file_that_is_held_open_gets_the_model():
    (trainer := ours.Trainer(verbose=False)).append(X[0], Y[0])
    with open("model", "w+b") as file:
        trainer.train(file.name)
        assert file.read(4) == b"lCRF"


def test_a_nul_ends_a_name_and_any_number_is_a_value():
    items = [{"a\0b": "c", "d": "e\0f", "g\0": Decimal(2), "h": np.array(3.0)}, ["i\0"]]
    data = [items], [["x\0y", "z"]]
    assert_same_weights(*(trained(module, data=data)[1] for module in (ours, real)), 1e-3)


def test_the_estimator_predicts_through_its_tagger_and_its_single_methods():
    class Shouting(sklearn_crfsuite.CRF):
        def predict_single(self, xseq):
            return [f"{label}!" for label in super().predict_single(xseq)]

    crf = Shouting().fit(X, Y)
    assert crf.predict(X[:3])[2] == [f"{label}!" for label in crf.tagger_.tag()]
    first = crf.predict_marginals_single(X[1])[0]
    assert first["L0"] == crf.tagger_.marginal("L0", 0)
    with pytest.raises(TypeError, match="sequence 1"):
        crf.predict_marginals([[], [{"a": None}]])
    with pytest.raises(TypeError, match="sequence 1"):
        crf.fit([[], [{"a": None}]], [[], ["x"]])


def test_the_estimator():
    a, b = (m.CRF(c1=0.1, delta=1e-9).fit(X, Y, X, Y) for m in (sklearn_crfsuite, real_sklearn))
    a = pickle.loads(pickle.dumps(a))
    assert list(a.get_params().items()) == list(b.get_params().items())
    assert (a.classes_, a.score(X, Y)) == (b.classes_, b.score(X, Y))
    assert a.predict([X[0]] * 2).shape == b.predict([X[0]] * 2).shape
    assert a.predict_marginals(X)[3][0] == pytest.approx(b.predict_marginals(X)[3][0], abs=1e-3)
    assert a.transition_features_ == pytest.approx(b.transition_features_, abs=1e-2)
    reopened = sklearn_crfsuite.CRF(model_filename=a.modelfile.name)
    assert reopened.predict_single(X[1]) == a.predict(X)[1]
    assert sklearn_crfsuite.CRF().classes_ is None
    scoring = sklearn_crfsuite.scorers.sequence_accuracy
    search = GridSearchCV(
        sklearn_crfsuite.CRF(verbose=True), {"c2": [1e4, 1]}, scoring=scoring, cv=2
    )
    assert search.fit(X, Y).best_params_ == {"c2": 1}
    true, found = [["a", "b"], ["a"], ["b"], ["b"]], [["a", "a"], ["a"], ["b"], ["b"]]
    assert sklearn_crfsuite.metrics.sequence_accuracy_score(true, found) == 0.75


def shuffled(words, count):
    rng = np.random.default_rng(0)
    texts = (" ".join(rng.choice(words.split(), rng.integers(1, 10))) for _ in range(count))
    return [[str, str.upper, str.lower][i % 3](text) for i, text in enumerate(texts)]


ADDRESSES = shuffled(
    "12 3½ 4500-B N. West Elm O'Hare St Ave, PO Box # Apt Ste 2nd & Cañon City, CO NY 60601 (rear)",
    2000,
)
NAMES = shuffled(
    'Dr. Mrs Ann J. Zoë van der Berg O\'Neil, Jr. III PhD & and "Bo" Acme Steel Co Inc. LLC of',
    2000,
)


@pytest.mark.parametrize(
    ("package", "path", "texts"),
    [
        (usaddress, usaddress.MODEL_PATH, ADDRESSES),
        (
            probablepeople,
            Path(probablepeople.__file__).with_name(probablepeople.MODEL_FILES["generic"]),
            NAMES,
        ),
    ],
    ids=["usaddress", "probablepeople"],
)
@pytest.mark.slow
def test_shipped_models_give_the_same_marginals(package, path, texts):
    a, b = ours.Tagger(), real.Tagger()
    with a.open(path), b.open(str(path)):
        for tokens in filter(None, map(package.tokenize, texts)):
            features = package.tokens2features(tokens)
            labels = a.tag(features)
            assert labels == b.tag(features)
            for j, label in enumerate(labels):
                assert abs(a.marginal(label, j) - b.marginal(label, j)) < 1e-9


PROGRAM = """
import pickle, sys
import fastcrf.compat
assert "pycrfsuite" not in sys.modules
fastcrf.compat.install()
import probablepeople, usaddress
from nltk.tag import CRFTagger
from sklearn_crfsuite.metrics import flat_f1_score

crf, X, addresses, names = pickle.load(open("in", "rb"))
for x in crf, usaddress.TAGGER, crf.training_log_:
    assert type(x).__module__.startswith("fastcrf")
tagger = CRFTagger()
tagger.train([[("dogs", "N"), ("bark", "V")], [("cats", "N"), ("purr", "V")]], "nltk.crf")
assert tagger.tag(["cats", "bark"]) == [("cats", "N"), ("bark", "V")]
parsed = [*map(usaddress.parse, addresses)], [*map(probablepeople.parse, names)]
pickle.dump((crf.predict(X).tolist(), *parsed), open("out", "wb"))
"""


@pytest.mark.slow
def test_real_programs_run_unchanged_after_install(monkeypatch, tmp_path):
    crf = real_sklearn.CRF().fit(X, Y, X, Y)
    Path("in").write_bytes(pickle.dumps((crf, X, ADDRESSES, NAMES)))
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))  # NLTK writes only within its data folders
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    parsed = list(map(usaddress.parse, ADDRESSES)), list(map(probablepeople.parse, NAMES))
    assert pickle.loads(Path("out").read_bytes()) == (crf.predict(X).tolist(), *parsed)


def small_trainer(algorithm="lbfgs", params=None):
    trainer = ours.Trainer(algorithm, params, verbose=False)
    trainer.append([["a"], ["b"]], ["A", "B"])
    return trainer


def test_a_label_ends_at_a_null(tmp_path):
    trainer = ours.Trainer(verbose=False)
    trainer.append([["a"], ["b"]], ["A\0x", "A\0y"])
    trainer.train(str(tmp_path / "model"))
    with ours.Tagger().open(str(tmp_path / "model")) as tagger:
        assert tagger.labels() == ["A"]


def test_a_model_of_no_data_tags_only_the_empty_sequence(tmp_path):
    ours.Trainer(verbose=False).train(str(tmp_path / "model"))
    with ours.Tagger().open(str(tmp_path / "model")) as tagger:
        assert tagger.tag([]) == []
        with pytest.raises(ValueError, match="has no labels"):
            tagger.tag([["a"]])


def test_holding_out_the_first_group_is_logged():
    trainer = small_trainer()
    trainer.append([["a"], ["b"]], ["A", "B"], group=1)
    trainer.train("", holdout=0)
    assert "Holdout group: 1\n" in trainer.logparser.log


def test_possible_states_yield_to_minfreq(tmp_path):
    trainer = small_trainer(params={"feature.possible_states": True, "feature.minfreq": 1})
    trainer.train(str(tmp_path / "model"))
    with ours.Tagger().open(str(tmp_path / "model")) as tagger:
        assert tagger.info().state_features.keys() == {("a", "A"), ("b", "B")}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ours.Trainer().select("lbfgs", "crf2d"), "no crf2d algorithm"),
        (lambda: small_trainer("pa", {"c": 0}).train(""), "c must be above 0"),
        (lambda: small_trainer("arow", {"gamma": 0}).train(""), "gamma must be above 0"),
        (lambda: sklearn_crfsuite.CRF().fit(X, Y, X_dev=X), "both X_dev and y_dev"),
    ],
)
def test_a_training_that_cannot_begin_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_state_features_and_the_model_file_come_with_a_fit():
    crf = sklearn_crfsuite.CRF()
    assert crf.state_features_ is None
    assert crf.modelfile.name is None
    crf.fit([[["a"], ["b"]]], [["A", "B"]])
    assert crf.state_features_.keys() == {("a", "A"), ("b", "B")}


def test_a_verbose_fit_on_no_data_has_no_scores_to_print(capsys):
    sklearn_crfsuite.CRF(verbose=True).fit([], [])
    assert "precision=" not in capsys.readouterr().out


def test_an_error_is_a_prepare_error_only_before_the_first_iteration():
    head = ["start\n", "Feature generation\n", "Seconds required: 0\n"]
    for between, event in [([], "prepare_error"), (["***** Iteration #1 *****\n", "\n"], None)]:
        parser = TrainLogParser()
        events = list(map(parser.feed, [*head, *between, "L-BFGS terminated with error code\n"]))
        assert events[-1] == event


def test_install_serves_only_the_modules_that_exist():
    finder = compat._Redirect(compat._CRFSUITE)
    assert finder.find_spec("sklearn_crfsuite.metrics").name == "sklearn_crfsuite.metrics"
    assert finder.find_spec("sklearn_crfsuite.nothing") is None


def test_the_scorers_count_tokens_or_whole_sequences():
    items = [[["a"], ["b"]]] * 2
    crf = sklearn_crfsuite.CRF().fit(items, [["A", "B"]] * 2)
    labels = [["A", "B"], ["A", "A"]]
    assert utils.flatten(labels) == ["A", "B", "A", "A"]
    assert scorers.flat_accuracy(crf, items, labels) == 3 / 4
    assert scorers.sequence_accuracy(crf, items, labels) == 1 / 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, Y[:2]), "X and y differ in length: y has only 2"),
        ((iter(X[:3]), Y), "X has only 3"),
        ((X, Y, X, Y[:1]), "y_dev has only 1"),
    ],
)
def test_data_and_labels_of_unequal_length_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        sklearn_crfsuite.CRF().fit(*data)
