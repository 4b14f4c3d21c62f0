"""MkDocs hooks: the README is the site's home page, and `::: MODULE.*` stands for each name that a module exports."""

import importlib
import re
from pathlib import Path

from mkdocs.structure.files import File

README = Path(__file__).parent.parent / "README.md"


def on_files(files, config):
    files.append(File.generated(config, "index.md", content=README.read_text("utf-8").replace("](docs/", "](")))


def on_page_markdown(markdown, **_):
    return re.sub(r"^::: ([\w.]+)\.\*$", lambda match: exports(match[1]), markdown, flags=re.MULTILINE)


def exports(path):
    """Each is looked up where it is defined, since `tdlab.fit`, for one, would be taken for the module of that name."""
    module = importlib.import_module(path)
    return "\n".join(
        f"::: {member.__module__}.{name}\n    options: {{heading: {path}.{name}, toc_label: {name}}}\n"
        for name in sorted(module.__all__, key=str.lower)
        if callable(member := getattr(module, name))
    )
