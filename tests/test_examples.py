"""Each example does its job on the data that it makes up, and takes a path to real data."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastcrf

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def names_of(example):
    return runpy.run_path(str(EXAMPLES / f"{example}.py"))


def last_f1(output):
    return float(re.findall(r"F1:? ([\d.]+\d)", output)[-1])


def test_entities(run):
    output = run("entities")
    assert last_f1(output) > 0.95
    assert re.findall(r"  (\w+: .*) \(", output) == ["PLACE: San Juan", "DATE: 9 June"]


def test_addresses(run):
    sure, doubtful = run("addresses").splitlines()[1:]
    assert "'street': 'Cedar', 'kind': 'Way', 'town': 'Fargo', 'postcode': '58102'" in sure
    assert "check" in doubtful


@pytest.mark.parametrize("name", ["entities", "addresses"])
def test_spans_from_a_file(run, name):
    pairs = [(f"Gate {n} closes", [[5, 5 + len(str(n)), "GATE"]]) for n in range(50)]
    Path("own.jsonl").write_text("\n".join(json.dumps({"text": t, "label": s}) for t, s in pairs))
    assert last_f1(run(name, "own.jsonl")) == 1
    assert fastcrf.load(f"{name}.fastcrf").classes_ == ["GATE"]


def test_genome(run):
    rows = [line.split("\t") for line in run("genome").splitlines()]
    assert [int(row[2]) for row in rows] == pytest.approx([30e3, 35e3, 75e3, 83e3, 103e3], abs=300)
    Path("own.fa").write_text(f">one\n{'aatn' * 500}{'GCGA' * 500}\n>empty\n>two\n{'CGGC' * 100}\n")
    rows = [line.split("\t")[:3] for line in run("genome", "own.fa").splitlines()]
    assert rows == [["one", "0", "2000"], ["one", "2000", "4000"], ["two", "0", "400"]]


def test_genome_with_a_gap(run):
    bases = names_of("genome")["made_up"]()
    Path("own.fa").write_text(f">one\n{bases[:20_000]}{'N' * 9000}{bases[29_000:50_000]}\n")
    rows = [line.split("\t") for line in run("genome", "own.fa").splitlines()]
    assert [int(row[2]) for row in rows] == pytest.approx([30e3, 35e3, 50e3], abs=300)


def test_regimes(run):
    returns = names_of("regimes")["simulated"]()
    pd.DataFrame({"return": returns}).to_csv("own.csv")
    output = run("regimes")
    assert run("regimes", "own.csv") == output
    assert all(-4 < float(low) < -0.8 for low in re.search(r"below: \[(.*)\]", output)[1].split())
    assert Path("regimes.png").stat().st_size > 10_000


@pytest.mark.filterwarnings("ignore:some standard errors of startprob")  # all begin at rest
def test_movement(run):
    rng, simulated = np.random.default_rng(0), names_of("movement")["simulated"]
    pd.concat([simulated(rng, i) for i in range(4)]).to_csv("own.csv", index=False)
    for arguments in [], ["own.csv"]:
        shares = re.findall(r"(?m)^\d +(0\.\d+)$", run("movement", *arguments))
        assert len(shares) == 4
        assert all(0.15 < float(share) < 0.6 for share in shares)


@pytest.mark.slow
def test_neural(run):
    pytest.importorskip("torch")
    assert last_f1(run("neural")) > 0.95
    Path("own.txt").write_text("to O\nOslo B-CITY\n\nOslo B-CITY\nsleeps O\n\n" * 100)
    assert last_f1(run("neural", "own.txt")) == 1
