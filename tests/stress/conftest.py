import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import Phase, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=12, phases=[Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture
def python(tmp_path):
    """Start a script in a process of its own, in an empty folder. Its output is buffered, as a user's is."""
    started = []

    def start(script, *arguments, stdout=subprocess.PIPE, **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
        environment = inherited | {name: str(value) for name, value in variables.items()}
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
