import json

import pytest

from tdlab.cli import main


@pytest.fixture
def tdlab(tmp_path, monkeypatch, capfd):
    """Run a command line in an empty folder. Gives its output, parsed if JSON, and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status, capfd.readouterr().err
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in line and not status else out, err

    return run
