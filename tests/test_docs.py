"""Every example in the manual runs: a page's Python blocks share a namespace, and its commands a folder."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from tdlab.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ tdlab (.*)\n((?:[^$].*\n|\n)*)", re.MULTILINE)
PRINT = re.compile(r"^ *print\(.*\)  # (.*)", re.MULTILINE)
NEEDS_TORCH = re.compile(r"import torch|tdlab\.nn|--model mlp|reproduce spiral")


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for script in ROOT.glob("examples/make_*.py"):
            runpy.run_path(str(script), run_name="__main__")
    return folder


def assert_shows(shown, printed):
    """What is shown was printed, in that order. Spacing is free, and `...` skips text."""
    rest = " ".join(printed.split())
    for part in filter(None, (" ".join(part.split()) for part in shown.split("..."))):
        assert part in rest
        rest = rest.partition(part)[2]


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(PAGES[page])], ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, example_files, tmp_path, monkeypatch, capfd):
    blocks = BLOCK.findall(PAGES[page])
    if any(NEEDS_TORCH.search(code) for _, code in blocks):
        pytest.importorskip("torch")
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "page"))
    namespace = {"__name__": "example"}
    for language, code in blocks:
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            assert_shows("...".join(PRINT.findall(code)), capfd.readouterr().out)
            continue
        for arguments, shown in COMMAND.findall(code):
            assert main(shlex.split(arguments)) == 0, arguments
            assert_shows(shown, capfd.readouterr().out)


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\((docs/[\w-]+\.md)\)", PAGES[ROOT / "README.md"])
    assert {ROOT / link for link in linked} == set(ROOT.glob("docs/*.md"))
