"""Every example in the manual runs: a page's Python blocks share a namespace, and its commands a folder."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from tdlab.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ tdlab (.*)\n((?:[^$].*\n|\n)*)", re.MULTILINE)
NEEDS_TORCH = re.compile(r"import torch|tdlab\.nn|--model mlp|reproduce spiral")


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for script in ROOT.glob("examples/make_*.py"):
            runpy.run_path(str(script), run_name="__main__")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, example_files, tmp_path, monkeypatch, capfd):
    if any(NEEDS_TORCH.search(code) for _, code in BLOCK.findall(page.read_text())):
        pytest.importorskip("torch")
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "page"))
    namespace = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for arguments, shown in COMMAND.findall(code):
            capfd.readouterr()
            assert main(shlex.split(arguments)) == 0, arguments
            printed = " ".join(capfd.readouterr().out.split())
            for part in shown.split("..."):
                assert " ".join(part.split()) in printed
