import os
from pathlib import Path

import pandas as pd
import pytest

import tdlab as td


@pytest.fixture(autouse=True)
def _inputs(tdlab):
    log = pd.DataFrame({"state": ["A"], "action": ["x"], "reward": [1], "propensity": [1], "terminated": [1]})
    Path("parts").mkdir()
    log.to_parquet("parts/p0.parquet")
    log.to_csv("log.csv", index=False)
    os.link("log.csv", "twin.csv")
    Path("task.png").symlink_to("task.npz")
    td.tasks.baird().save("task.npz")
    tdlab("fit log.csv --discount 1 --out model.npz")


@pytest.mark.parametrize(
    "line",
    [
        "fit parts --discount 1 --out parts/p0.parquet",
        "fit parts/*.parquet --discount 1 --out parts/../parts/p0.parquet",
        "fit log.csv --discount 1 --out twin.csv",
        "predict model.npz log.csv --out log.csv",
        "predict model.npz parts --out parts/values.parquet",
        "predict model.npz parts/*.parquet --out parts/values.parquet",
        "stream log.csv --horizons 2 --out log.csv",
        "analyze task.npz --plot task.png",
        "sweep task.npz --method td --steps 10 --plot task.png",
    ],
)
def test_no_command_writes_over_or_into_its_input(tdlab, line):
    def contents():
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}

    before = contents()
    assert "would destroy an input" in tdlab(line, status=2)[1]
    assert contents() == before


def test_a_model_may_lie_beside_its_log(tdlab):
    for _ in range(2):
        assert tdlab("fit parts --discount 1 --out parts/model.npz --json")[0]["rows"] == 1
