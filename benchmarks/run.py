"""Run every speed benchmark, one after another, and write their tables into docs/benchmarks.md."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE, MARK = HERE.parent / "docs/benchmarks.md", "<!-- `make bench` writes all that follows. -->"
SCRIPTS = ["kernels.py", "sparse.py", "learners.py", "tiles.py", "commands.py"]

if __name__ == "__main__":
    tables = []
    for script in SCRIPTS:
        tables.append(
            subprocess.run([sys.executable, HERE / script], stdout=subprocess.PIPE, text=True, check=True).stdout
        )
        print(tables[-1], flush=True)
    PAGE.write_text(f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n\n{''.join(tables).rstrip()}\n")
