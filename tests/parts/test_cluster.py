"""Every part on Dask, against the same fit on one machine."""

import dask.bag
import distributed
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastcrf.dask
from fastcrf import HMM, PoissonHMM
from tests.parts import chains
from tests.parts.models import CASES, options_of, sample, truth

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:the fit had not converged")]


@pytest.fixture(scope="module")
def client():
    with distributed.Client(**fastcrf.dask._PRIVATE_CLUSTER) as client:
        yield client


def bag_of(elements):
    return dask.bag.from_sequence(elements, npartitions=2)


def tables_of(name):
    X = sample(name, 1300)[0]
    return [X[:600], X[600:700], X[700:1000], X[1000:]]


@pytest.mark.parametrize("name", CASES)
def test_a_fit_with_weights_is_the_same(name, client):
    tables, weights = tables_of(name), [1, 0, 2, 0.5]
    local = truth(name, tol=0, max_iter=2).fit(tables, sample_weight=weights)
    remote = truth(name, tol=0, max_iter=2)
    fastcrf.dask.fit(remote, bag_of(tables), client, sample_weight=bag_of(weights))
    assert_allclose(remote.score(tables), local.score(tables), 1e-5)  # damping follows the scales
    score = remote.score(tables, sample_weight=weights)
    assert_allclose(remote.history_[-1]["log_likelihood"], score)


@pytest.mark.parametrize("name", ["zero-mass", "regression", "categorical"])
def test_a_default_start_finds_the_maximum(name, client):
    tables = tables_of(name)
    hmm = fastcrf.dask.fit(HMM(2, **options_of(name)), bag_of(tables), client)
    assert_allclose(hmm.score(tables), truth(name).fit(tables).score(tables), atol=0.01)


def test_validation_is_the_same(client):
    tables = [table.to_numpy() for table in tables_of("poisson")]
    hmm = PoissonHMM(init=PoissonHMM(2, tol=0, max_iter=1).fit(tables).params_, max_iter=3)
    local = hmm.fit(tables[:2], validation=(tables[2:], None)).history_
    remote = fastcrf.dask.fit(hmm, bag_of(tables[:2]), client, validation=bag_of(tables[2:]))
    losses = [[entry["validation_loss"] for entry in own] for own in (local, remote.history_)]
    assert_allclose(*np.array(losses))


@pytest.mark.parametrize("name", ["forbidden", "deaths", "stationary-stays", "hamilton", "symbols"])
def test_every_kind_of_chain_fits_the_same(name, client):
    tables = [table for _, table in chains.sample(name, 30, 24)[0].groupby("id")]
    remote = fastcrf.dask.fit(chains.truth(name), bag_of(tables), client)
    assert_allclose(remote.score(tables), chains.truth(name).fit(tables).score(tables), atol=0.01)
