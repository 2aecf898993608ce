from pathlib import Path

import pytest

from fastcrf._cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Writes the files named by keywords, runs a command, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, **files):
        for name, text in files.items():
            Path(name).write_text(text, "utf-8")
        main(line.split())
        return capsys.readouterr()

    return run


@pytest.fixture
def refusal(cli, capsys):
    """Runs a command that must fail, and returns its message."""

    def run(line, **files):
        with pytest.raises(SystemExit) as exit:
            cli(line, **files)
        assert exit.value.code == 1
        return capsys.readouterr().err.splitlines()[-1]

    return run
