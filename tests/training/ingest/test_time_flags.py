"""The flags that say how exactly a row's time is known."""

import numpy as np
import pytest

from nextpick.data.events import DATE_ONLY, NO_ZONE
from tests.training.ingest.test_times import NINE, with_times

DATE = DATE_ONLY + NO_ZONE


def flags_of(result):
    events = result.dataset.events
    return events.extra_column("flags")[np.argsort(events.items)].tolist()


@pytest.mark.parametrize(
    ("times", "flags"),
    [
        (["2024-01-05", "2024-01-06"], [DATE, DATE]),
        (["20190616", "20190617"], [DATE, DATE]),
        (["25/01/2024", "5 Jan 2024"], [DATE, DATE]),
        (["2024-01-05 00:00:00", "2024-01-06T00:00:00Z"], [DATE, DATE_ONLY]),
        (["2024-01-05T00:00:00+01:00", "5 Jul 2024 00:00 CEST"], [DATE_ONLY, DATE_ONLY]),
        (["1704412800", "1704499200000"], [DATE_ONLY, DATE_ONLY]),
        (["2024-01-05"] * 10 + ["9999-12-31 23:59:59"], [DATE] * 10),
        (["2024-01-05", "2024-01-05 09:00"], [NO_ZONE, NO_ZONE]),
        (["2024-01-05 10:00:00+00:00", "2024-01-05 00:00:00+00:00"], [0, 0]),
        (["20190616123000"], [NO_ZONE]),
        ([NINE, "2024-01-05 09:00", "1704445200"], [0, NO_ZONE, 0]),
        (["5 Jan 2024 9:00 AM", "5 Jan 2024 9:00 AM EST"], [NO_ZONE, 0]),
    ],
)
def test_flags_follow_the_spelling(read, times, flags):
    assert flags_of(read(with_times(*times))) == flags


@pytest.mark.parametrize(
    ("time", "time_format", "flag"),
    [
        ("05/01/24", "%d/%m/%y", DATE),
        ("05/01/24 09:00", "%d/%m/%y %H:%M", NO_ZONE),
        ("05/01/24 09:00+0100", "%d/%m/%y %H:%M%z", 0),
        ("05/01/24 09:00 CET", "%d/%m/%y %H:%M %Z", 0),
        ("05/01/24 09:00Z", "%d/%m/%y %H:%MZ", 0),
        (NINE, "%d/%m/%y %H:%M", 0),
    ],
)
def test_flags_follow_the_format(read, time, time_format, flag):
    assert flags_of(read(with_times(time), time_format=time_format)) == [flag]


def test_each_parquet_file_has_its_own_flags(read, write_parquet):
    kinds = ["TIMESTAMP '2024-01-05 09:00'", "TIMESTAMPTZ '2024-01-05 10:00+01'"]
    kinds += ["DATE '2024-01-06'"]
    files = [
        write_parquet(f"SELECT 1 AS user, {item} AS item, {kind} AS time")
        for item, kind in enumerate(kinds)
    ]
    result = read(*files, "user,item\n1,untimed\n")
    assert flags_of(result) == [NO_ZONE, 0, DATE, 0]
    assert result.dataset.events.extras["flags"].dtype == np.int8


@pytest.mark.parametrize("text", [with_times(NINE, "1704445200"), "user,item\nu,a\n"])
def test_there_is_no_column_where_no_row_has_a_flag(read, text):
    assert "flags" not in read(text).dataset.events.extras
