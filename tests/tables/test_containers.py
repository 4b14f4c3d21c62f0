"""Every row and column of a file is read once, as it is, or the file is refused as what it is."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import sqlite3
import sys
import zipfile
from contextlib import closing

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from tdlab.errors import InputError
from tdlab.streams.output import Writer
from tdlab.tables import read_table
from tdlab.tables.rows import LiveRows

FRAME = pl.DataFrame({"r": [1, 2], "R": [3.5, 4.0], "r_1": [5, 6]})
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "feather": lambda frame, file: frame.to_pandas().to_feather(file),
    "arrow": lambda frame, file: frame.write_ipc(file, compression="zstd"),
    "xlsx": lambda frame, file: workbook(file, [frame.columns, *frame.rows()]),
    "csv.gz": lambda frame, file: file.write_bytes(gzip.compress(frame.write_csv().encode())),
    "csv.bz2": lambda frame, file: file.write_bytes(bz2.compress(frame.write_csv().encode())),
    "jsonl.xz": lambda frame, file: file.write_bytes(lzma.compress(frame.write_ndjson().encode())),
}


def workbook(file, *sheets):
    with xlsxwriter.Workbook(file) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return file


def numbers(source, names="*"):
    return np.concatenate([cells for _, cells in read_table(source).batches(numbers=names)]).tolist()


def labels(source, name):
    return next(read_table(source).batches(name))[0].tolist()


def piped(file):
    with file.open("rb") as opened:
        return np.concatenate(list(LiveRows(opened.fileno(), "pipe"))).tolist()


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_container_from_a_file_and_from_standard_input(tmp_path, monkeypatch, suffix):
    WRITERS[suffix](FRAME, file := tmp_path / f"log.{suffix}")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
    for source in (file, "-"):
        assert numbers(source, "R,r,r_1") == [[3.5, 1, 5], [4, 2, 6]]


def test_columns_in_memory_that_differ_only_in_case():
    for source in (FRAME, FRAME.to_pandas(), FRAME.to_dict(as_series=False)):
        assert numbers(source, "R,r,r_1") == [[3.5, 1, 5], [4, 2, 6]]


@pytest.mark.parametrize("read", [read_table, piped])
@pytest.mark.parametrize(
    ("notes", "problem"),
    [
        ({501: '"oops'}, "row 501: a quote is never closed"),
        ({3: '"oops'}, "row 3: a quote is never closed"),
        ({500: '5" disk', 501: ' "a""b'}, "row 501: a quote is never closed"),
        ({1001: '"oops'}, "row 1001: a quote is never closed"),
        ({501: '"oops', 600: 'ten"'}, "row 501: a stray quote"),
        ({501: '"oops', 502: '"fine"'}, "row 501: a stray quote"),
    ],
)
def test_a_stray_quote_costs_no_row(saved, read, notes, problem):
    rows = "".join(f"{row},1,{notes.get(row, 'ok')}\n" for row in range(1, 1002))
    with pytest.raises(InputError, match=problem):
        read(saved(f"t,reward,note\n{rows}"))


@pytest.mark.parametrize("read", [read_table, piped])
def test_a_stray_quote_in_the_header_costs_no_row(saved, read):
    with pytest.raises(InputError, match="stray quote in the header"):
        read(saved('t,reward,"note\n' + "1,1,ok\n" * 200))


def test_quotes_that_are_meant(saved):
    assert labels(saved('note,x,y\n"a,b,c\nd",1,2\n'), "note") == ["a,b,c\nd"]
    file = saved('t,x,note\n1,1,"Dear Ann,\n\nyes, 2 please"\n2,1,5" disk\n3,1,"a ""b"""')
    notes = ["Dear Ann,\n\nyes, 2 please", '5" disk', 'a "b"']
    assert labels(file, "note") == [row[2] for row in piped(file)] == notes


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_only_folders_below_the_given_one_are_columns(tmp_path, suffix):
    root = tmp_path / "r_1=9" / "x=5" / "logs"
    for day in (1, 2):
        (folder := root / f"day={day}" / "r=7" / f"out.{suffix}").mkdir(parents=True)
        WRITERS[suffix](FRAME.drop("R")[day - 1], folder / f"part-0.{suffix}")
        (folder / "_SUCCESS").touch()
    for source in (root, root / "**" / f"*.{suffix}", root / "*/*/*/*"):
        assert read_table(source).columns == ("r", "r_1", "day")
        assert numbers(source) == [[1, 5, 1], [2, 6, 2]]
    assert numbers(folder) == numbers(folder / f"part-0.{suffix}") == [[2, 6]]


@pytest.mark.parametrize("text", ['"x","y"\n"1",5,6\n"2",7,8\n', "x y\n1 5 6\n2 7 8\n", "x\ty\na\t5\t6\nb\t7\t8\n"])
def test_r_writes_no_heading_over_row_names(saved, text):
    assert read_table(saved(text)).columns == ("column1", "x", "y")
    assert numbers(saved(text), "x,y") == [[5, 6], [7, 8]]


def test_a_workbook_with_a_title_and_several_sheets(tmp_path, caplog):
    rows = [["Report"], [], ["a", "b", "c"], [1, 2.5, True], [], [3, 4, False]]
    assert numbers(workbook(tmp_path / "log.xlsx", [], [["Notes"]], rows)) == [[1, 2.5, 1], [3, 4, 0]]
    assert "Reading the largest, 'Sheet3'" in caplog.text


def test_other_files_are_refused_as_what_they_are(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", FRAME.write_csv())
    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        connection.execute("CREATE TABLE log (reward)")
    (tmp_path / "log.pkl").write_bytes(pickle.dumps([1]))
    (tmp_path / "log.jsonl").touch()
    (tmp_path / "log.bz2").write_bytes(b"BZh9 and no more")
    (tmp_path / "log.arrow").write_bytes(b"ARROW1 and no more")
    causes = {"zip": "ZIP archive", "db": "SQLite", "pkl": "a pickle", "jsonl": "is empty"}
    for suffix, cause in (causes | {"bz2": "Can't read", "arrow": "Can't read"}).items():
        with pytest.raises(InputError, match=cause):
            read_table(tmp_path / f"log.{suffix}")


def test_records_in_json_lines_are_opened_out(saved):
    file = saved('{"obs": {"at": [1, 2], "fuel": 3}, "a/b": 7}\n{"obs": {"fuel": 0.5, "at": [4, 5]}, "a/b": 8}\n', "a")
    assert numbers(file, "obs,a/b") == [[1, 2, 3, 7], [4, 5, 0.5, 8]]


def test_rllib_batches_by_policy(saved):
    batch = {"obs": [[0, 1], [2, 3]], "rewards": [1, 4], "infos": [{}, {}]}
    line = {"type": "MultiAgentBatch", "count": 2, "policy_batches": {"default_policy": batch}}
    assert numbers(saved(f"{json.dumps(line)}\n" * 2, "out.json"), "obs,rewards") == [[0, 1, 1], [2, 3, 4]] * 2
    line["policy_batches"]["other"] = batch
    with pytest.raises(InputError, match="several policies"):
        read_table(saved(json.dumps(line), "out.json"))


def test_d3rlpy_files_with_late_rewards_are_refused(tmp_path):
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.update({"observations": [0, 1], "rewards": [0, 1], "terminals": [0, 1], "discrete_action": True})
    with pytest.raises(InputError, match=r"d3rlpy 0\.x"):
        read_table(tmp_path / "old.h5")


@pytest.mark.parametrize("sizes", [(5, 6), (5, 5)])
def test_minari_images_are_refused(tmp_path, sizes):
    images = [np.frombuffer(b"\xff\xd8\xff".ljust(size), np.uint8) for size in sizes]
    with h5py.File(tmp_path / "main_data.hdf5", "w") as file:
        file.update({f"episode_0/{name}": [1] for name in ("actions", "rewards", "terminations", "truncations")})
        kind = np.uint8 if sizes[0] == sizes[1] else h5py.vlen_dtype(np.uint8)
        file.create_dataset("episode_0/observations", data=images, dtype=kind)
    with pytest.raises(InputError, match="images"):
        read_table(tmp_path)


def test_many_columns_are_read_as_few_are(saved, tmp_path):
    names = [f"x{at}" for at in range(7_000)]
    rows = [names, [f"{at}.123456789012345" for at in range(7_000)], ["NA"] * 6_999 + ["−2"]]
    found = np.array(numbers(saved("\n".join(map(",".join, rows)))))
    assert found[0] == pytest.approx(np.arange(7_000) + 0.123456789012345)
    assert (np.isnan(found[1]).sum(), found[1, -1]) == (6_999, -2)
    rows[2][40] = "oops"
    file = saved("\n".join(",".join(row[:50]) for row in rows))
    with pytest.raises(InputError, match="row 2, column 'x40': 'oops'"):
        numbers(file, names[3:50])
    read_table(file).write_with({"value": [1, 2]}, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["x40"].tolist() == ["40.123456789012345", "oops"]


def test_a_terminal_is_shown_escape_codes_as_text(saved, monkeypatch):
    leader, follower = os.openpty()
    with os.fdopen(leader, "rb", buffering=0) as screen, os.fdopen(follower, "w") as terminal:
        monkeypatch.setattr(sys, "stdout", terminal)
        read_table(saved("a\x1b[1m\nb\x1b[2J\n")).write_with({"value": [1.0]})
        terminal.flush()
        Writer(terminal.buffer).write(np.array([["c\x07"]], object), np.ones((1, 1)))
        shown = [screen.readline().strip() for _ in range(3)]
    assert shown == [rb"a\x1b[1m,value", rb"b\x1b[2J,1.0", rb"c\x07,1.0"]
