"""Time zones in files, and the agreement of the API with the file reader."""

import random
import re
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from nextpick.config.settings import Settings
from nextpick.data.events import SECOND, to_iso, to_micros
from nextpick.errors import InputError
from nextpick.schemas.records import ItemEdit, NewEvent
from nextpick_training.ingest.dataset import read_attribute_table
from nextpick_training.ingest.sources import choose_source
from tests.training.ingest.test_times import NINE, with_times

LAYOUTS = [
    "2024-07-25 12:00 {}",
    "2024-07-25T12:00:00.000{}",
    "2024/7/25 12:00:00 {}",
    "25 Jul 2024 12:00 {}",
    "July 25, 2024 at 12:00 PM {}",
    "25/07/2024 12:00 {}",
    "Thu, 25 Jul 2024 12:00:00 {}",
    "Thu Jul 25 12:00:00 {} 2024",
    "20240725T120000{}",
]
ZONES = {
    **dict.fromkeys(["UTC", "GMT", "utc", "Z", "+0000 UTC"], "12:00"),
    **dict.fromkeys(["CET", "GMT+1", "+01", "Europe/London", "+0100 BST"], "11:00"),
    **dict.fromkeys(["GMT+0100 (British Summer Time)", "+01:00[Europe/London]"], "11:00"),
    "CEST": "10:00",
    "EDT": "16:00",
    "EST": "17:00",
    "PDT": "19:00",
    "MSK": "09:00",
    "UTC+5:30": "06:30",
    "america/new_york": "16:00",
    "Etc/GMT+1": "13:00",
}


def posted(time):
    """Return the instant that the API reads a time as."""
    return to_iso(to_micros(NewEvent(user="u", item="i", time=time).time))


def in_row_order(result):
    rows = [int(item) for _, item in result.pairs]
    return [time for _, time in sorted(zip(rows, result.times, strict=True))]


def available_from(write, time, **settings):
    source = choose_source(write(f"item\tavailable_from\na\t{time}\n"), Settings())
    table = read_attribute_table(source, "item", Settings(**settings))
    return to_iso(table.values("available_from")[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zone_means_the_same_in_every_layout(read, layout):
    times = [layout.format(zone) for zone in ZONES]
    expected = [f"2024-07-25T{clock}:00Z" for clock in ZONES.values()]
    result = read(with_times(*times))
    assert in_row_order(result) == expected
    assert [posted(time) for time in times] == expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_ambiguous_zone_is_named_with_its_meanings(read, layout):
    message = r"BST is ambiguous.*British Summer Time \(\+01:00\) or Bangladesh.*Replace BST"
    with pytest.raises(InputError, match=message):
        read(with_times(*[NINE] * 20, layout.format("BST")))
    with pytest.raises(ValidationError, match=message):
        posted(layout.format("BST"))


@pytest.mark.parametrize("zone", ["IST", "CST", "PST", "AST", "SST", "bst"])
def test_other_ambiguous_zones_are_refused(read, zone):
    with pytest.raises(InputError, match=f"{zone} is ambiguous"):
        read(with_times(f"2024-07-25 12:00 {zone}"))


@pytest.mark.parametrize("zone", ["ACT", "NET", "Mars/Olympus", "localtime", "+25:00", "+01:99"])
def test_an_unknown_zone_is_not_guessed(read, zone):
    time = f"2024-07-25 12:00 {zone}".replace(" +", "+")
    assert read(with_times(*[NINE] * 20, time)).summary["skipped"] == {"unreadable time": 1}
    with pytest.raises(ValidationError, match=re.escape(f"{zone}' is unknown")):
        posted(time)


@pytest.mark.parametrize(
    ("layout", "time_format"),
    [
        ("05/07/24 12:00 {}", "%d/%m/%y %H:%M %Z"),
        ("12:00 pm ({}) on 5 July 24", "%I:%M %p (%Z) on %d %B %y"),
        ("{} 05.07.24 12.00", "%Z %d.%m.%y %H.%M"),
        ("05/07/24 12:00 {}", "%d/%m/%y %H:%M CET"),
    ],
)
def test_a_format_reads_zones_in_the_same_way(read, layout, time_format):
    times = [layout.format(zone) for zone in ("CET", "+01:00", "Europe/London", "EDT")]
    expected = ["2024-07-05T11:00:00Z"] * 3 + ["2024-07-05T16:00:00Z"]
    assert read(with_times(*times), time_format=time_format).times == expected
    with pytest.raises(InputError, match="BST is ambiguous"):
        read(with_times(layout.format("BST")), time_format=time_format)


def test_a_fixed_day_in_a_format_is_no_offset(read):
    assert read(with_times("24-07-01"), time_format="%y-%m-01").times == ["2024-07-01T00:00:00Z"]


def test_an_offset_in_a_format_settles_the_name_beside_it(read):
    result = read(with_times("05/07/24 12:00 BST +0100"), time_format="%d/%m/%y %H:%M %Z %z")
    assert result.times == ["2024-07-05T11:00:00Z"]


@pytest.mark.parametrize(
    "time", ["05/07/2024 12:00 CEST", "Fri 05/07/24 12:00 Europe/Amsterdam", "5.7.24 12:00+0200"]
)
def test_the_format_that_a_message_offers_keeps_the_zone(read, time):
    with pytest.raises(InputError, match="day-first") as refusal:
        read(with_times(time))
    offered = re.search("--time-format '(.*?)'", str(refusal.value))[1]
    assert read(with_times(time), time_format=offered).times == ["2024-07-05T10:00:00Z"]


def test_a_time_of_day_in_its_own_column_may_have_a_zone(read):
    assert read("user,item,Time,Date\nu,a,10:00 CET,2024-01-05\n").times == [NINE]


def test_item_times_follow_the_same_rules(write):
    assert available_from(write, "2024-01-05 10:00 CET") == NINE
    assert available_from(write, "99991231") == "9999-12-31T00:00:00Z"
    edit = ItemEdit(id="a", available_until="5 Jan 2024 04:00 EST")
    assert to_iso(to_micros(edit.available_until)) == NINE
    with pytest.raises(InputError, match="BST is ambiguous"):
        available_from(write, "2024-07-05 12:00 BST")


@pytest.mark.parametrize("time", ["2024-10-27 01:30", "2024-03-31 01:30"])
def test_files_and_the_api_agree_where_the_clocks_change(read, time):
    expected = time.replace(" ", "T") + ":00Z"
    assert read(with_times(f"{time} Europe/London")).times == [expected]
    assert posted(f"{time} Europe/London") == expected


DATES = [
    *("%Y-%m-%d", "%Y/%-m/%-d", "%Y.%m.%d", "%Y%m%d", "%-d %b %Y", "%d %B %Y", "%d-%b-%Y"),
    *("%b %-d, %Y", "%B %d, %Y", "%a %b %d %Y", "%A, %d %b %Y", "%d/%m/%Y", "%-d.%-m.%Y"),
]
CLOCKS = ["%H:%M:%S", "%-H:%M", "%H:%M:%S.%f", "%H:%M:%S,%f789", "%-I:%M:%S\u202f%p", "%I:%M%P"]
SOME_ZONES = [
    ("", UTC),
    (" %z", timezone(timedelta(hours=-3, minutes=-30))),
    (" GMT%z (India Standard Time)", ZoneInfo("Asia/Kolkata")),
    (" %Z", ZoneInfo("Europe/Paris")),
    (" %Z", ZoneInfo("Australia/Adelaide")),
    (" America/Sao_Paulo", ZoneInfo("America/Sao_Paulo")),
]


def random_spelling(rng):
    """A time as text or as a number, and the instant that it stands for."""
    micros = rng.randrange(1_000_000_000 * SECOND, 1_700_000_000 * SECOND)
    if rng.random() < 0.2:
        unit = rng.choice([1, 1000, SECOND])
        micros -= micros % unit
        number = micros * 1000 + 999 if unit == 1 and rng.random() < 0.5 else micros // unit
        return rng.choice([number, str(number)]), micros
    clock = rng.choice(CLOCKS)
    if "%f" not in clock:
        resolution = SECOND if "%S" in clock else 60 * SECOND
        micros -= micros % resolution
    zone_format, zone = rng.choice(SOME_ZONES)
    moment = datetime.fromisoformat(to_iso(micros)).astimezone(zone)
    date = rng.choice(DATES if moment.day > 12 else DATES[:-2])
    return moment.strftime(date + rng.choice([" ", "T", ", ", "  "]) + clock + zone_format), micros


@pytest.mark.parametrize("seed", range(3))
def test_files_and_the_api_read_any_spelling_as_the_same_instant(read, seed):
    rng = random.Random(seed)
    times, instants = zip(*(random_spelling(rng) for _ in range(1000)), strict=True)
    expected = [to_iso(instant) for instant in instants]
    result = read(with_times(*times))
    assert in_row_order(result) == expected
    assert [posted(time) for time in times] == expected


@pytest.mark.parametrize(
    "time",
    [
        *(20190616, "201906161230", 20190616123000, 20190616.0, "1704445200,25", 1704445200123.5),
        *(1.7044452e15, 1.7044452e18, "-86400", "5 Jan 2024", "2024-01-05 24:00:00", "1/25/2024"),
    ],
)
def test_files_and_the_api_agree_on_a_time_alone(read, time):
    assert read(with_times(time)).times == [posted(time)]


@pytest.mark.parametrize(
    "time",
    [
        *(
            "05/01/2024",
            "25/01/24",
            "2024-02-30 09:00 CET",
            "5 Jan 2024 13:00 PM",
            "soon",
            "",
            True,
        ),
        *("1e999", 10**30, float("nan"), "0001-01-01 00:00 Asia/Tokyo", "9999-12-31 24:00", [1]),
    ],
)
def test_the_api_refuses_what_is_no_clear_time(time):
    with pytest.raises(ValidationError):
        posted(time)
