import subprocess
import sys

SCRIPT = """
import sys
import tdlab as td
from tdlab.cli import main

td.fit, td.load, td.GTD2
assert "torch" not in sys.modules
sys.modules["torch"] = None
assert main(["reproduce", "spiral"]) == 2
assert main(["fit", "log.csv", "--features", "x", "--discount", "1", "--model", "mlp"]) == 2
try:
    import tdlab.nn
except ImportError as error:
    print(error, file=sys.stderr)
"""


def test_pytorch_is_not_imported_and_what_needs_it_says_what_to_install(tmp_path):
    (tmp_path / "log.csv").write_text("episode,x,reward,terminated\n0,1,1,0\n0,2,1,1\n")
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stderr.count("tdlab[torch]") == 3
