import pytest

from nextpick.errors import InputError

NINE = "2024-01-05T09:00:00Z"


def with_times(*times):
    return "user\titem\ttime\n" + "".join(f"u\t{n}\t{time}\n" for n, time in enumerate(times))


def test_spellings_of_one_time_agree(read):
    spellings = [
        *("2024-01-05 10:00:00 Europe/Berlin", "2024-01-05 09:00", NINE, "2024/1/5 9:00:00"),
        *("2024-01-05T11:00:00+02:00", "2024-01-05 04:00:00 -0500", "5 Jan 2024 09:00"),
        *("1704445200", "1704445200.0", "1704445200000", "1704445200000000"),
        *("1704445200000000000", "2024-01-05 9:00 AM", "20240105T090000Z"),
    ]
    assert read(with_times(*spellings)).times == [NINE] * len(spellings)


@pytest.mark.parametrize(
    ("text", "time", "resolution"),
    [
        ("20190616", "2019-06-16T00:00:00Z", "day"),
        ("20190616123000", "2019-06-16T12:30:00Z", "minute"),
        ("1704445200.123", "2024-01-05T09:00:00.123000Z", "millisecond"),
        ("1704445200123456789", "2024-01-05T09:00:00.123456Z", "microsecond"),
    ],
)
def test_numbers_are_read_to_their_resolution(read, text, time, resolution):
    summary = read(with_times(text)).summary
    assert (summary["first"], summary["time_resolution"]) == (time, resolution)


def test_parquet_times_are_native(read, write_parquet):
    kinds = ["TIMESTAMP_NS '2024-01-05 09:00'", "TIMESTAMPTZ '2024-01-05 10:00+01'"]
    kinds += ["DATE '2024-01-06'"]
    files = [write_parquet(f"SELECT 1 AS user, 1 AS item, {kind} AS time") for kind in kinds]
    assert read(*files).times == [NINE, NINE, "2024-01-06T00:00:00Z"]


def test_an_ambiguous_date_needs_the_format_that_the_message_offers(read):
    text = with_times("05/01/2024 9:00")
    with pytest.raises(InputError, match="--time-format '%d/%m/%Y %H:%M' or"):
        read(text)
    assert read(text, with_times(NINE), time_format="%d/%m/%Y %H:%M").times == [NINE, NINE]


def test_a_day_over_twelve_settles_the_order(read):
    expected = [NINE, "2024-01-25T21:00:00Z"]
    assert read(with_times("05.01.2024 09:00", "25.01.2024 21:00")).times == expected
    assert read(with_times("1/5/2024 9:00 AM", "1/25/2024 9:00 PM")).times == expected


@pytest.mark.parametrize("times", [("25/01/2024", "01/25/2024"), ("24/01/05",)])
def test_mixed_orders_and_short_years_are_not_guessed(read, times):
    with pytest.raises(InputError, match="--time-format"):
        read(with_times(*times))


@pytest.mark.parametrize("time_format", ["%Q", "%Y", "'); --"])
def test_a_wrong_format_is_refused(read, time_format):
    with pytest.raises(InputError, match="--time-format"):
        read(with_times("05/01/24"), time_format=time_format)


def test_a_date_and_a_time_of_day_are_joined(read):
    assert read("user,item,Time,Date\nu,a,09:00,2024-01-05\n").times == [NINE]


def test_a_few_bad_times_are_counted(read):
    result = read(with_times(*[NINE] * 36, "soon", "9999-12-31", "2024-02-30", ""))
    assert result.summary["skipped"] == {"no time": 1, "unreadable time": 3}
    assert "'soon'" in result.warnings
    assert "--time-format" in result.warnings


def test_more_than_a_tenth_of_bad_times_is_an_error(read):
    with pytest.raises(InputError, match=r"1 of 9 rows.*'soon'.*--time-format"):
        read(with_times(*[NINE] * 8, "soon"))


def test_ties_keep_row_order_and_are_counted_for_each_user(read):
    result = read("user,item,time\na,z,9\nb,y,9\na,x,9\na,w,5\n")
    assert result.pairs == [("a", "w"), ("a", "z"), ("a", "x"), ("b", "y")]
    assert result.summary["tied_share"] == 0.25


def test_events_without_times_come_first(read):
    result = read(with_times(NINE), "user,item\nu,old\n")
    assert result.pairs == [("u", "old"), ("u", "0")]
    assert result.summary["first"] == NINE
    assert "Only some files have times" in result.warnings
