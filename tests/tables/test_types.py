"""A value means the same in whichever type or spelling it comes."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tdlab.errors import InputError
from tdlab.tables import read_table

JANUARY, FEBRUARY = (datetime(2024, month, 1, tzinfo=UTC).timestamp() for month in (1, 2))


def times(source, **options):
    table = read_table(source, **options)
    time = table.cells.time(table.position("t"))
    staged, rows = table.stage({"time": f"{time.sql} / {time.per_second or 1}"})
    return table.fetch(staged, 0, rows)["time"].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        [20240101, 20240201],
        ["20240101", "20240201"],
        ["2024-01", "2024-02"],
        ["2024-01-01 01:00:00 +0100", "2024-01-31 19:00:00 -05:00"],
        ["2024-01-01 00:00 GMT", "2024-02-01 01:00 BST"],
        ["2024-01-01 01:00:00 CET", "2024-02-01 02:00:00 CEST"],
        ["2023-12-31 16:00 PST", "2024-01-31 19:00 EST"],
        ["2024-01-01 00:00 IST", "2024-02-01 00:00 IST"],
        ["2024-01-01T00:00:00Z", "2024-02-01 09:00:00 Asia/Tokyo"],
        pd.to_datetime(["2024-01-01", "2024-02-01"], utc=True).as_unit("ns").tz_convert("Asia/Tokyo"),
    ],
)
def test_times(tmp_path, cells):
    frame = pd.DataFrame({"t": cells, "band": pd.cut([1, 2], 2), "odd": [1j, 2j]})
    frame.to_csv(tmp_path / "log.csv")
    frame[["t"]].to_parquet(tmp_path / "log.parquet")
    frame[["t"]].to_feather(tmp_path / "log.feather")
    for source in (frame, *tmp_path.iterdir()):
        assert times(source) == [JANUARY, FEBRUARY]


def test_times_in_arrays_and_polars():
    days = np.array(["2024-01-01", "2024-02-01"], "datetime64[D]")
    zoned = pl.DataFrame({"t": days}).cast(pl.Datetime("ns", "UTC"))
    assert times({"t": days}) == times(zoned) == [JANUARY, FEBRUARY]


def test_periods_are_dates_except_in_parquet_which_holds_only_their_count(tmp_path):
    frame = pd.DataFrame({"t": pd.period_range("2024-01", periods=2, freq="M")})
    frame.to_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    assert times(frame) == times(frame.set_index("t")) == times(tmp_path / "log.csv") == [JANUARY, FEBRUARY]
    assert times(tmp_path / "log.parquet") == [12 * 54, 12 * 54 + 1]


def test_a_zone_in_a_given_format():
    cells = {"t": ["01/01/2024 00:00 GMT", "01/02/2024 01:00 BST"]}
    assert times(cells, time_format="%d/%m/%Y %H:%M %Z") == [JANUARY, FEBRUARY]


@pytest.mark.parametrize("zones", [("GMT", "IST"), ("IST", "GMT"), ("UTC", "CST")])
def test_zones_that_cannot_be_compared(zones):
    with pytest.raises(InputError, match=r"row 2.*\+01:00"):
        times({"t": [f"2024-01-01 10:00 {zone}" for zone in zones]})


def test_numbers_that_are_not_all_dates_stay_numbers():
    assert times({"t": [20240131, 20240132]}) == [20240131, 20240132]


@pytest.mark.parametrize("spelling", ["01/{:02}/{}", "{:02}/01/{}"])
def test_of_two_readings_in_one_order_the_more_even_is_taken(spelling):
    cells = {"t": [spelling.format(*month) for month in [(12, 2023), (1, 2024), (2, 2024)]]}
    assert times(cells)[1:] == [JANUARY, FEBRUARY]
    assert read_table(cells).cells.time(0).ambiguous


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
def test_no_label_is_a_blank(blank):
    cells = {"state": ["a", blank, "None"]}
    for source in (cells, pd.DataFrame(cells), pd.DataFrame(cells, dtype=object)):
        assert next(read_table(source).batches("state"))[0].tolist() == ["a", None, "None"]


def test_an_unnamed_index_is_a_leading_column(tmp_path):
    frame = pd.DataFrame({"x": [1, 2]}, index=[7, 7])
    frame.to_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, *tmp_path.iterdir()):
        table = read_table(source)
        assert (table.source.names, next(table.batches(numbers="*"))[1].tolist()) == (["", "x"], [[7, 1], [7, 2]])
    assert read_table(frame.reset_index(drop=True)).source.names == ["x"]
    assert read_table(frame.rename_axis("id")).source.names == ["id", "x"]


def test_categories_keep_their_order():
    cells, order = ["high", "it's low"], ["it's low", "high"]
    for frame in (pd.DataFrame({"a": pd.Categorical(cells, order)}), pl.DataFrame({"a": cells}, {"a": pl.Enum(order)})):
        table = read_table(frame)
        assert table.source.types == ["ENUM('it''s low', 'high')"]
        assert next(table.batches("a"))[0].tolist() == cells
