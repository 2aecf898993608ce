"""The examples of a clinical panel and of durations recover what they simulate."""

import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def printed(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]()
    return capsys.readouterr().out


def test_clinic(capsys):
    risk = re.search(r"early stage: ([\d.]+)", printed("clinic", capsys))[1]
    assert float(risk) == pytest.approx(0.358, abs=0.045)  # three standard errors


def test_bouts(capsys):
    output = printed("bouts", capsys)
    stays = re.search(r"state 0: (\S+) .* 1: (\S+) ", output).groups()
    assert list(map(float, stays)) == pytest.approx([13, 6], rel=0.15)
    assert int(re.search(r"AIC by (\d+)", output)[1]) > 20
