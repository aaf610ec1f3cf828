"""The table of zone abbreviations, against the IANA database."""

from collections import defaultdict
from datetime import datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo, available_timezones

from nextpick.data.time_zones import AMBIGUOUS_ZONES, UTC_OFFSET_HOURS


def test_abbreviations_mean_what_the_iana_database_says():
    offsets = defaultdict(set)
    for name, year, month in product(available_timezones(), (2019, 2024), (1, 7)):
        moment = datetime(year, month, 15, tzinfo=ZoneInfo(name))
        offsets[moment.tzname().upper()].add(moment.utcoffset() / timedelta(hours=1))
    fixed = UTC_OFFSET_HOURS.keys() & offsets.keys()
    assert len(fixed) > 30
    assert {name: offsets[name] for name in fixed} == {
        name: {UTC_OFFSET_HOURS[name]} for name in fixed
    }
    ambiguous = {name for name, hours in offsets.items() if len(hours) > 1}
    assert ambiguous <= AMBIGUOUS_ZONES.keys()
