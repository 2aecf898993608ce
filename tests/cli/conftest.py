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
