"""The spellings of time that live events may have."""

import subprocess
import sys

import pytest

from nextpick.runtime.users import read_user


@pytest.mark.parametrize(
    "time", ["2024-07-05 12:00 CEST", "5 Jul 2024 06:00 EDT", 1720173600000000, "202407051000"]
)
def test_an_event_is_stored_at_the_time_that_was_meant(site, time):
    site.send({"user": "newcomer", "item": "anything", "time": time})
    (event,) = read_user(site.runtime, "newcomer").events
    assert event.time == "2024-07-05T10:00:00Z"


def test_reading_a_time_does_not_load_duckdb():
    program = (
        "import sys; from nextpick.schemas.records import NewEvent; "
        "NewEvent(user='u', item='i', time='5 Jul 2024 12:00 Europe/London'); "
        "assert 'duckdb' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
