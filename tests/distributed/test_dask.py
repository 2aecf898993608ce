"""Fits on a real cluster of worker processes agree with local ones."""

import os
import signal

import dask.bag
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.sparse import csr_array
from sklearn.base import clone

import fastcrf.dask
from bench import hostile
from fastcrf import CRF, GMMHMM, MEMM, CategoricalHMM, GaussianHMM, MaxEnt, PoissonHMM
from fastcrf._core.progress import Progress
from fastcrf._distributed import partitions
from tests.linear.test_constraints import blurred, tagged
from tests.oracles import sent, toy_corpus

pytestmark = pytest.mark.slow

X, Y = toy_corpus(80, k=3)
WORDS = [[item["word"] for item in x] for x in X]
ARRAYS = [np.array([[item["size"], 1] for item in x]) for x in X]
EMBEDDED = [
    [{**item, f"v{i // 30}": np.array([item["size"], 1])} for item in x] for i, x in enumerate(X)
]
TAGS = [tagged(labels, "BIIB") for labels in Y]
STATES = np.random.default_rng(0).integers(2, size=(40, 6)).repeat(5, axis=1)
SERIES = list(6 * STATES + np.random.default_rng(1).poisson(2, STATES.shape))


@pytest.fixture(scope="module")
def client():
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def bag_of(X, y=None):
    """With an empty partition among the others."""
    elements = list(X if y is None else zip(X, y, strict=True))
    parts = elements[:25], [], elements[25:35], elements[35:]
    return dask.bag.from_delayed([dask.delayed(part, traverse=False) for part in parts])


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (CRF(c1=0.2, min_count=2, all_transitions=False, edge_features=["shape"]), EMBEDDED, Y),
        (MEMM(template="words", constraints="BIO"), WORDS, TAGS),
        (MEMM(), list(map(csr_array, ARRAYS)), Y[:40] + blurred(Y[40:])),
        (CRF(), [50 + x for x in ARRAYS], Y),
    ],
)
def test_taggers_match_a_local_fit(client, model, X, y):
    local = clone(model).set_params(tol=1e-8, c2=3).fit(X, y)
    remote = fastcrf.dask.fit(clone(local), bag_of(X, y), client)
    assert remote.objective_ == pytest.approx(local.objective_, rel=1e-6)
    assert (remote.classes_, remote.attributes_) == (local.classes_, local.attributes_)
    assert fastcrf.dask.predict(local, bag_of(X)).compute() == local.predict(X)


@pytest.mark.parametrize("options", [{}, {"c1": 0.3, "c2": 0}])
def test_a_crf_takes_dual_passes_with_sample_weights(client, options):
    X, y = toy_corpus(400)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    least = CRF(tol=1e-9, **options).fit(X, y, sample_weight=weights).objective_
    remote = fastcrf.dask.fit(CRF(**options), bag_of(X, y), client, sample_weight=bag_of(weights))
    assert {step["algorithm"] for step in remote.history_} == {"sdca"}
    assert remote.objective_ == pytest.approx(least, rel=2e-4)


@pytest.mark.parametrize("options", [{"c2": 0.1}, {"c1": 1, "c2": 0}])
def test_a_fit_on_five_partitions_ends_within_tol(client, options):
    X, y = toy_corpus(400)
    bag = dask.bag.from_sequence(list(zip(X, y, strict=True)), npartitions=5)
    remote = fastcrf.dask.fit(CRF(**options), bag, client)
    assert remote.converged_
    assert remote.objective_ <= (1 + 1e-4) * CRF(tol=1e-9, **options).fit(X, y).objective_


@pytest.mark.parametrize("seed", [s for s in range(8) if hostile.problem(s).model is not MaxEnt])
def test_hostile_problems_reach_the_minimum(client, seed):
    case = hostile.problem(seed)
    remote = fastcrf.dask.fit(case.model(**case.options), bag_of(*hostile.arguments(case)), client)
    assert remote.converged_
    assert hostile.excess(case, remote, hostile.minimum(case)) <= hostile.TOL


def test_maxent_predicts_with_its_intercept(client):
    maxent = MaxEnt().fit([["a"], ["b"], ["c"]], ["rare", "usual", "usual"])
    assert fastcrf.dask.predict(maxent, dask.bag.from_sequence([["new"]])).compute() == ["usual"]


def test_held_out_data_stops_a_fit(client):
    held_out = toy_corpus(60, k=3, seed=1)
    crf = CRF(c2=0.002, all_states=True)
    fastcrf.dask.fit(crf, bag_of(X, Y), client, validation=bag_of(*held_out))
    best = min(crf.history_, key=lambda step: step["validation_loss"])
    assert best["iteration"] + 5 == crf.n_iter_
    assert best["validation_accuracy"] == crf.score(*held_out)
    gold = [crf.classes_.index(label) for labels in held_out[1] for label in labels]
    likelihoods = np.concatenate(crf.predict_proba(held_out[0]))[np.arange(len(gold)), gold]
    assert best["validation_loss"] == pytest.approx(-np.log(likelihoods).mean())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1] * 80}, "sample_weight must be a dask.bag.Bag"),
        ({"sample_weight": dask.bag.range(80, 2)}, "has 2 partitions, and data has 4"),
        ({"sample_weight": dask.bag.range(80, 4)}, "in partition ., .*sample_weight"),
        ({"validation": bag_of(X)}, "in validation, in partition ., element . is not a pair"),
        ({"validation": bag_of([], [])}, "in validation, no position has a label"),
    ],
)
def test_bad_weights_and_held_out_data(client, arguments, message):
    with pytest.raises(ValueError, match=message):
        fastcrf.dask.fit(CRF(), bag_of(X, Y), client, **arguments)


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (GaussianHMM(2, covariance_type="full", n_init=2), SERIES, None),
        (PoissonHMM(2), SERIES, None),
        (GMMHMM(n_mix=1), SERIES, [*STATES[:30], *[None] * 10]),
        (CategoricalHMM(), WORDS, Y),
        (
            CategoricalHMM(2),
            [
                list(map("abcd".__getitem__, 2 * s + x % 2))
                for s, x in zip(STATES, SERIES, strict=True)
            ],
            None,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:X is read as 40 sequences")  # as it is meant
def test_hidden_models_match_a_local_fit(client, model, X, y):
    local = clone(model).set_params(tol=1e-6).fit(X, y)
    remote = fastcrf.dask.fit(clone(local), bag_of(X, y))
    assert remote.score(X, y) == pytest.approx(local.score(X, y), rel=1e-6)
    np.testing.assert_equal(fastcrf.dask.predict(local, bag_of(X)).compute(), local.predict(X))


@pytest.mark.parametrize("length", [50, 5000])
def test_starts_draw_on_every_partition(client, length, monkeypatch):
    monkeypatch.setattr("fastcrf._distributed.hmm._VALUES", 0)
    noise = np.random.default_rng(0).normal(size=(3, 10_000 // length, length))
    series = [50 * regime + x for regime in range(3) for x in noise[regime]]
    hmm = fastcrf.dask.fit(GaussianHMM(3), dask.bag.from_sequence(series, npartitions=3), client)
    assert sorted(hmm.means_.ravel()) == pytest.approx([0, 50, 100], abs=0.1)


def test_arrays_reach_the_kernels_aligned():
    assert not sent(STATES).flags.aligned
    assert sent(partitions._Parcel([STATES])).value[0].flags.aligned


@pytest.mark.parametrize(
    ("threads", "sizes", "loads"),
    [
        ({"a": 1, "b": 1}, [5] * 20, [50, 50]),
        ({"a": 1, "b": 3}, [5] * 20, [25, 75]),
        ({"a": 1, "b": 1, "c": 1}, [9, 4, 5, 3, 6], [9, 9, 9]),
        ({"a": 1, "b": 1}, [7], [7, 0]),
    ],
)
def test_partitions_are_evened_out_once(threads, sizes, loads):
    held = {worker: [] for worker in threads} | {"a": list(range(len(sizes)))}
    moves = dict(partitions.even_out(held, threads, sizes))
    assert [sum(sizes[i] for i in own) for own in held.values()] == loads
    assert all(i in held[worker] for i, worker in moves.items())
    assert not list(partitions.even_out(held, threads, sizes))


def test_an_idle_worker_is_given_its_share(client):
    client.wait_for_workers(2, timeout=120)
    first = min(client.nthreads())
    futures = {
        i: client.submit(partitions._Parcel, i, workers=[first], pure=False) for i in range(6)
    }
    client.gather(futures)
    parts = partitions.DaskPartitions(client, futures, [1] * 6)
    for _ in range(2):
        found = parts.total(lambda own: [own], list.__add__)
        assert sorted(map(len, found)) == [3, 3]
        assert sorted(i for own in found for i in own) == list(range(6))


def test_a_tuple_is_a_pair(client):
    pairs = dask.bag.from_sequence([("ACGT", "EEII"), ("GTAC", tuple("IIEE"))])
    hmm = fastcrf.dask.fit(CategoricalHMM(), pairs, client)
    assert hmm.classes_ == ["E", "I"]
    with pytest.raises(ValueError, match="pluck"):
        fastcrf.dask.predict(hmm, pairs).compute()


@pytest.mark.parametrize("model", [CRF(), CategoricalHMM()])
def test_a_checkpoint_knows_its_labels(client, model, tmp_path):
    X, path = WORDS if isinstance(model, CategoricalHMM) else ARRAYS, tmp_path / "progress"
    for _ in range(2):
        fastcrf.dask.fit(model, bag_of(X, Y), client, checkpoint=path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        fastcrf.dask.fit(model, bag_of(X, [y[::-1] for y in Y]), client, checkpoint=path)


@pytest.mark.parametrize(
    ("model", "X"), [(CRF(tol=1e-8), X), (PoissonHMM(init={"lambdas": [4, 5]}, tol=1e-6), SERIES)]
)
@pytest.mark.filterwarnings("ignore:X is read as 40 sequences")  # as it is meant
def test_a_worker_may_die_mid_fit(client, model, X, monkeypatch):
    y, note, victims = None if X is SERIES else Y, Progress.note, []
    local = clone(model).fit(X, y)

    def note_and_kill(self, *arguments):
        if len(self.history) == 2:
            client.wait_for_workers(2, timeout=120)
            busiest = max((held := client.has_what()), key=lambda worker: len(held[worker]))
            victims.append(client.run(os.getpid)[busiest])
            os.kill(victims[0], getattr(signal, "SIGKILL", signal.SIGTERM))
        return note(self, *arguments)

    monkeypatch.setattr(Progress, "note", note_and_kill)
    monkeypatch.setattr(Progress, "is_watched", True)  # or an HMM's loop would not call back
    remote = fastcrf.dask.fit(model, bag_of(X, y), client)
    assert victims
    if X is SERIES:
        assert remote.score(X, y) == pytest.approx(local.score(X, y), rel=1e-6)
    else:
        assert remote.objective_ == pytest.approx(local.objective_, rel=1e-6)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (CRF(), X, "must be a dask.bag.Bag"),
        (MaxEnt(), bag_of(X, Y), "takes a CRF"),
        (CRF(algorithm="sgd"), bag_of(X, Y), "algorithm must be"),
        (CRF(), bag_of([], []), "no data"),
        (CRF(), bag_of([[{}]]), "not a pair"),
        (
            CRF(),
            bag_of([*X[:26], [{"a": object()}]], [*Y[:26], ["L0"]]),
            "partition 2, sequence 1, position 0",
        ),
        (CRF(), bag_of(X[:25] + ARRAYS[25:], Y), "differ in their kind"),
        (GaussianHMM(2), bag_of([1.0, 2.0]), "must be a sequence"),
        (GaussianHMM(2), bag_of([]), "no data"),
    ],
)
def test_bad_input(client, model, data, message):
    with pytest.raises(ValueError, match=message):
        fastcrf.dask.fit(model, data, client)
